"""Patch `load_potential` on import, so that the jobs of a study use a metered model.

$METER_DIRECTORY receives the records. $METER_MODE is `record` to save a CPU's predictions there,
`simulate` to replay them on a simulated GPU, or `count` for a real GPU.
"""

import atexit
import json
import os
import pickle
import time
from contextlib import suppress
from pathlib import Path

from aedflow.potentials import devices, loader
from benchmarks.speed.simulated_gpu import hash_structure, make_simulated_gpu

RECORDS_DIRECTORY = Path(os.environ["METER_DIRECTORY"])
MODE = os.environ["METER_MODE"]


class RecordingPotential:
    """A potential that saves its predictions."""

    def __init__(self, potential):
        self.potential = potential
        self.batch_atoms = potential.batch_atoms

    def evaluate(self, structures, stress=False):
        predictions = self.potential.evaluate(structures, stress)
        recording = {
            hash_structure(atoms): (prediction.energy, prediction.forces)
            for atoms, prediction in zip(structures, predictions, strict=True)
        }
        with (RECORDS_DIRECTORY / f"{os.getpid()}.predictions").open("ab") as stream:
            pickle.dump(recording, stream)
        return predictions


class CountingPotential:
    """A potential that appends its totals to `processes.jsonl` when its process exits."""

    def __init__(self, potential):
        self.potential = potential
        self.batch_atoms = potential.batch_atoms
        self.start_time, self.start_cpu_time = time.time(), time.process_time()
        self.counts = {"batches": 0, "structures": 0, "atoms": 0}
        atexit.register(self.write_record)

    def evaluate(self, structures, stress=False):
        self.counts["batches"] += 1
        self.counts["structures"] += len(structures)
        self.counts["atoms"] += sum(map(len, structures))
        return self.potential.evaluate(structures, stress)

    def write_record(self):
        record = self.counts | {
            "start": self.start_time,
            "end": time.time(),
            "cpu_seconds": time.process_time() - self.start_cpu_time,
            "misses": getattr(self.potential, "miss_count", 0),
        }
        with (RECORDS_DIRECTORY / "processes.jsonl").open("a") as stream:
            print(json.dumps(record), file=stream)


def read_recording():
    recording = {}
    for file in RECORDS_DIRECTORY.glob("*.predictions"):
        with file.open("rb") as stream, suppress(EOFError):
            while True:
                recording |= pickle.load(stream)
    return recording


def load_metered_potential(*arguments, load_real_potential=loader.load_potential):
    if MODE == "record":
        return RecordingPotential(load_real_potential(*arguments))
    if MODE == "simulate":
        lock_stream = (RECORDS_DIRECTORY / "lock").open("w")
        return CountingPotential(make_simulated_gpu(read_recording(), lock_stream))
    return CountingPotential(load_real_potential(*arguments))


loader.load_potential = load_metered_potential
if MODE == "simulate":
    devices.get_driver_version = lambda: (13, 0)
    devices.check_gpu_available = devices.check_gpu_kernel = lambda: None

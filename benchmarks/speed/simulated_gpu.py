"""Simulate a GPU that runs 7net-0, by replaying recorded predictions after the measured delay.

All host work of `GpuPotential` runs, and the lookup of predictions counts as host work too.
"""

import fcntl
import hashlib
import time

from aedflow.potentials.base import ONLY_FREE_FORCES_KEY, Prediction
from aedflow.potentials.devices import MAX_BATCH_ATOMS
from aedflow.potentials.fused.architecture import Architecture
from aedflow.potentials.fused.potential import load_exported_model
from benchmarks.speed.cases import get_card, get_potential

# Of the device, including its neighbor search, on an H100 (docs/validation/speed.md).
SECONDS_PER_CALL = 0.7e-3
SECONDS_PER_ATOM = 2.2e-6


def hash_structure(atoms):
    arrays = [atoms.numbers, atoms.positions, atoms.cell.array]
    if atoms.info.get(ONLY_FREE_FORCES_KEY):
        arrays.append(atoms.arrays["tags"])  # skipping fixed atoms changes the forces' last digits
    return hashlib.md5(b"".join([array.tobytes() for array in arrays])).digest()


def make_simulated_gpu(recording, lock_stream=None):
    """Return a potential that replays `recording`, which maps hashes to (energy, forces).

    Its calls wait for the device's time, one process at a time, unless `lock_stream` is None.
    The CPU computes and records any missing prediction.
    """
    from aedflow.potentials.fused.gpu.potential import GpuPotential  # imports torch

    class SimulatedGpu(GpuPotential):
        batch_atoms = MAX_BATCH_ATOMS
        miss_count = 0

        def _run_network(self, workspace, atom_count):
            if lock_stream:
                fcntl.flock(lock_stream, fcntl.LOCK_EX)
                time.sleep(SECONDS_PER_CALL + SECONDS_PER_ATOM * atom_count)
                fcntl.flock(lock_stream, fcntl.LOCK_UN)

        def _predict(self, structures, stress):
            super()._predict(structures, stress)
            return [self._replay_prediction(atoms) for atoms in structures]

        def _replay_prediction(self, atoms):
            key = hash_structure(atoms)
            if key not in recording:
                self.miss_count += 1
                [prediction] = get_potential().evaluate([atoms])
                recording[key] = prediction.energy, prediction.forces
            return Prediction(*recording[key])

    card = get_card()
    arrays = load_exported_model(card, card.task)
    architecture = Architecture.model_validate_json(arrays["architecture"].item())
    return SimulatedGpu(card, architecture, arrays, "cpu")

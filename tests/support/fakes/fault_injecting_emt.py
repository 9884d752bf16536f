"""An EMT calculator that logs its calls and injects faults, for whole-study tests.

The directory in $FAULT_INJECTING_EMT_DIRECTORY contains `faults.json`, a list such as
[{"kind": "nan", "with": ["Pt"]}]. A fault applies to structures that contain all elements in
`with`. It skips the first `after` matching calls, and with `once` it is injected only once.

| kind   | Effect                                        |
|--------|-----------------------------------------------|
| nan    | the forces are NaN                            |
| raise  | ArithmeticError is raised                     |
| kill   | the process receives SIGKILL                  |
| slow   | the call sleeps for `seconds`                 |
| hang   | the call sleeps for 10 minutes                |
| block  | the call waits for the file `unblock`         |
| memory | `megabytes` are allocated for 8 seconds       |
"""

import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np

from support.vectorized_emt import VectorizedEMT

DIRECTORY_VARIABLE = "FAULT_INJECTING_EMT_DIRECTORY"
MODEL_SETTINGS = {
    "calculator": "support.fakes.fault_injecting_emt:FaultInjectingEMT",
    "energy": "total",
    "hubbard_u": False,
    "device": "cpu",
}
_match_counts = Counter()


class FaultInjectingEMT(VectorizedEMT):
    def calculate(self, atoms=None, *arguments, **options):
        super().calculate(atoms, *arguments, **options)
        directory = Path(os.environ[DIRECTORY_VARIABLE])
        with (directory / "calls").open("a") as call_log:
            call_log.write("-".join(sorted(set(self.atoms.symbols))) + "\n")
        for index, fault in enumerate(json.loads((directory / "faults.json").read_text())):
            if set(fault.get("with", ())) <= set(self.atoms.symbols):
                _match_counts[index] += 1
                marker_path = directory / f"injected-{index}"
                is_exhausted = fault.get("once") and marker_path.exists()
                if _match_counts[index] > fault.get("after", 0) and not is_exhausted:
                    marker_path.write_text(os.environ.get("SLURM_JOB_ID", ""))
                    self._inject_fault(fault)

    def _inject_fault(self, fault):
        match fault["kind"]:
            case "nan":
                self.results["forces"] = np.full((len(self.atoms), 3), np.nan)
            case "raise":
                raise ArithmeticError("injected calculator failure")
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "slow":
                time.sleep(fault["seconds"])
            case "hang":
                time.sleep(600)
            case "block":
                while not Path(os.environ[DIRECTORY_VARIABLE], "unblock").exists():
                    time.sleep(0.1)
            case "memory":
                allocation = b"x" * (fault["megabytes"] * 2**20)
                time.sleep(8)
                del allocation

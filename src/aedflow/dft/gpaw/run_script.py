"""Run one GPAW calculation, from request.json to result.json: `gpaw python run_script.py`.

Every MPI rank runs this in GPAW's interpreter, so it must not import aedflow.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms
from ase.io import write
from ase.optimize import BFGS
from gpaw import GPAW, KohnShamConvergenceError
from gpaw.mpi import world


def relax_cell(atoms: Atoms, fmax: float, steps: int) -> bool:
    """Relax the cell and atoms in place, and return whether they converged."""
    try:
        from ase.filters import UnitCellFilter
    except ImportError:  # ASE 3.22, which Debian 12 has
        from ase.constraints import UnitCellFilter
    optimizer = BFGS(UnitCellFilter(atoms), logfile="relax.log")
    optimizer.attach(lambda: write("CONTCAR", atoms, format="vasp"))  # restart geometry
    return bool(optimizer.run(fmax, steps))


def relax_positions(
    atoms: Atoms, fmax: float, steps: int, is_free: list[bool], hessian: list[list[float]]
) -> bool:
    """Relax the free atoms in place from the initial `hessian`, and return if they converged."""
    atoms.set_constraint(FixAtoms(mask=np.logical_not(is_free)))
    optimizer = BFGS(atoms, logfile="relax.log")
    optimizer.H0 = np.array(hessian)
    optimizer.attach(lambda: write("CONTCAR", atoms, format="vasp"))  # restart geometry
    converged = bool(optimizer.run(fmax, steps))
    atoms.set_constraint()  # or the forces on fixed atoms would be reported as zero
    return converged


def get_step_result(atoms: Atoms, has_spin: bool) -> dict[str, Any]:
    """Return the energy, forces and moments at the current geometry."""
    return {
        "energy": float(atoms.get_potential_energy()),
        "forces": atoms.get_forces().tolist(),
        "moments": atoms.get_magnetic_moments().tolist() if has_spin else None,
    }


def get_peak_memory_mb() -> Any:
    """Return the peak memory of this process, or None except on Linux.

    `getrusage` would include the memory of the parent process.
    """
    status_path = Path("/proc/self/status")
    if not status_path.exists():
        return None
    peak = re.search(r"VmHWM:\s*(\d+)", status_path.read_text())
    return int(peak[1]) / 1024 if peak else None


def run_calculation(request: dict[str, Any]) -> dict[str, Any]:
    """Run the calculation that `request` describes, and return the content of result.json."""
    atoms = Atoms(**request["atoms"], pbc=True)
    atoms.calc = GPAW(**request["parameters"], txt="gpaw.txt")
    has_spin = "magmoms" in request["atoms"]
    first_step = None
    converged = True
    try:
        if request.get("relax_positions"):
            first_step = get_step_result(atoms, has_spin)
            converged = relax_positions(atoms, **request["relax_positions"])
        elif request["relax"]:
            converged = relax_cell(atoms, **request["relax"])
        last_step = get_step_result(atoms, has_spin)
    except KohnShamConvergenceError:
        return {"converged": False, "reason": "the electrons did not converge", "energy": None}
    return {
        "converged": converged,
        "reason": "" if converged else "the cell and atoms did not converge",
        **last_step,
        "first_step": first_step,
        "stress": atoms.get_stress().tolist() if request.get("stress") else None,
        "cell": atoms.cell.tolist(),
        "positions": atoms.positions.tolist(),
        "potentials": {setup.symbol: setup.fingerprint for setup in atoms.calc.setups},
        "ranks": world.size,
        "memory_mb": get_peak_memory_mb(),
    }


if __name__ == "__main__":
    if world.rank == 0:
        print(f"running {world.size} mpi-ranks", flush=True)
    result = run_calculation(json.loads(Path("request.json").read_text()))
    if world.rank == 0:
        Path("result.json").write_text(json.dumps(result))

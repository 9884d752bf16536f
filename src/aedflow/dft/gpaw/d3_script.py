"""Relax a bulk, slab or molecule with GPAW and D3.

GPAW has no D3, and its Python need not have the library. So the optimizer runs in this process,
with one run of GPAW per step, whose SCF starts from scratch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.constraints import FixAtoms
from ase.filters import UnitCellFilter
from ase.optimize import BFGS
from typing_extensions import override

from aedflow.dft.results import UNCONVERGED_IONS, ConvergenceError, StepLimitError
from aedflow.potentials.adapters.d3 import compute_d3

RunGpaw = Callable[[Atoms], dict[str, Any]]


class GpawD3Calculator(Calculator):
    """The sum of the result of `run_gpaw` and the D3 correction for `functional`."""

    implemented_properties = ["energy", "free_energy", "forces", "stress"]  # noqa: RUF012

    def __init__(self, run_gpaw: RunGpaw, functional: str) -> None:
        super().__init__()
        self._run_gpaw = run_gpaw
        self._functional = functional
        self.gpaw_result: dict[str, Any] = {}

    @override
    def calculate(self, atoms: Any = None, *args: Any, **kwargs: Any) -> None:
        super().calculate(atoms, *args, **kwargs)
        self.gpaw_result = self._run_gpaw(atoms)
        correction = compute_d3(atoms, self._functional)
        energy = self.gpaw_result["energy"] + correction.energy
        self.results = {
            "energy": energy,
            "free_energy": energy,
            "forces": np.array(self.gpaw_result["forces"]) + correction.forces,
        }
        if self.gpaw_result["stress"]:
            self.results["stress"] = np.array(self.gpaw_result["stress"]) + correction.stress


def relax_with_d3(
    atoms: Atoms, run_gpaw: RunGpaw, functional: str, fmax: float, steps: int
) -> dict[str, Any]:
    """Relax the cell and atoms as run_script.py does, and return its result at the minimum."""
    atoms.calc = calculator = GpawD3Calculator(run_gpaw, functional)
    with BFGS(UnitCellFilter(atoms), logfile="relax.log") as optimizer:
        optimizer.attach(lambda: atoms.write("CONTCAR", format="vasp"))  # restart geometry
        if not optimizer.run(fmax, steps):
            raise ConvergenceError("GPAW: the cell and atoms did not converge")
    return calculator.gpaw_result | {"energy": atoms.get_potential_energy()}


def relax_positions_with_d3(
    atoms: Atoms,
    run_gpaw: RunGpaw,
    functional: str,
    fmax: float,
    steps: int,
    is_free: list[bool],
    hessian: list[list[float]],
) -> dict[str, Any]:
    """Relax the free atoms as run_script.py does, and return its result at the minimum."""
    atoms.calc = calculator = GpawD3Calculator(run_gpaw, functional)
    atoms.set_constraint(FixAtoms(mask=np.logical_not(is_free)))
    with BFGS(atoms, logfile="relax.log") as optimizer:
        optimizer.H0 = np.array(hessian)
        optimizer.attach(lambda: atoms.write("CONTCAR", format="vasp"))  # restart geometry
        if not optimizer.run(fmax, steps):
            raise StepLimitError(UNCONVERGED_IONS)
    forces = atoms.get_forces(apply_constraint=False).tolist()
    return calculator.gpaw_result | {"energy": atoms.get_potential_energy(), "forces": forces}

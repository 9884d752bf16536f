"""Copy `Atoms` without their constructor, which takes as long as an optimizer step."""

import copy
from typing import TypeVar

import numpy as np
from ase import Atoms
from ase.cell import Cell
from ase.constraints import FixAtoms, FixConstraint

from aedflow.potentials.base import ONLY_FREE_FORCES_KEY

Instance = TypeVar("Instance")


def copy_atoms(atoms: Atoms) -> Atoms:
    """Return the same as `atoms.copy()`: no data are shared, and the calculator is dropped."""
    clone = _copy_attributes(atoms)
    for name, value in vars(atoms).items():
        if isinstance(value, np.ndarray | Cell):
            vars(clone)[name] = value.copy()
    clone.arrays = {name: array.copy() for name, array in atoms.arrays.items()}
    clone.info = copy.deepcopy(atoms.info)
    clone.calc = None
    clone.constraints = [_copy_constraint(constraint) for constraint in atoms.constraints]
    return clone


def build_force_request(atoms: Atoms, positions: np.ndarray) -> Atoms:
    """Build a structure for a potential to read, which needs only the forces on its free atoms.

    It holds `positions` without copying them, and shares all other arrays with `atoms`.
    """
    request = _copy_attributes(atoms)
    request.arrays = atoms.arrays | {"positions": positions}
    request.info = atoms.info | {ONLY_FREE_FORCES_KEY: True}
    return request


def _copy_attributes(instance: Instance) -> Instance:
    clone = object.__new__(type(instance))
    vars(clone).update(vars(instance))
    return clone


def _copy_constraint(constraint: FixConstraint) -> FixConstraint:
    if type(constraint) is not FixAtoms:
        return copy.deepcopy(constraint)
    clone = _copy_attributes(constraint)
    clone.index = constraint.index.copy()
    return clone

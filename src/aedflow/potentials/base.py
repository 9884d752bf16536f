"""Define the interface of potentials, and the input checks that all adapters share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from aedflow.errors import InputError

FORCE_TOLERANCE = 1e-3  # eV/Å
ENERGY_TOLERANCE = 1e-3  # eV
# Å³; diamond has 5.7. The neighbor list of a collapsed cell would exhaust the memory.
MIN_VOLUME_PER_ATOM = 1.0
# Å. Larger values come from divergence, and overflow the neighbor list's cell indices.
MAX_COORDINATE = 1e6
ONLY_FREE_FORCES_KEY = "only_free_forces"
"""If true in a structure's `info`, a potential may return zero forces on its fixed atoms."""


@dataclass(frozen=True)
class Prediction:
    """The energy, forces and optional stress of one structure."""

    energy: float  # total, eV
    # (atoms, 3) float64, eV/Å; includes fixed atoms, but see ONLY_FREE_FORCES_KEY
    forces: np.ndarray
    stress: np.ndarray | None = None  # ASE's Voigt order and sign, eV/Å³

    def is_close_to(self, other: "Prediction") -> bool:
        """Return whether `other` agrees as closely as two implementations of one model must."""
        return bool(
            abs(self.energy - other.energy) < ENERGY_TOLERANCE
            and np.abs(self.forces - other.forces).max() < FORCE_TOLERANCE
        )


class Potential(Protocol):
    """A model that evaluates batches of structures."""

    batch_atoms: int
    """The preferred number of atoms per batch."""

    def evaluate(self, structures: Sequence[Atoms], stress: bool = False) -> list[Prediction]:
        """Predict each structure without modifying it.

        Raises MemoryError if the batch does not fit in memory.
        """
        ...


class InputCheckingPotential(ABC):
    """A base class that predicts NaN for an invalid geometry, without affecting its batch."""

    batch_atoms = 100  # on a CPU, larger torch batches are no faster and need much memory

    def __init__(self, elements: Iterable[str]) -> None:
        self._is_supported = np.zeros(len(chemical_symbols), dtype=bool)
        self._is_supported[[atomic_numbers[element] for element in elements]] = True

    @abstractmethod
    def _predict(self, structures: list[Atoms], stress: bool) -> list[Prediction]: ...

    def evaluate(self, structures: Sequence[Atoms], stress: bool = False) -> list[Prediction]:
        """Predict each structure. Raises InputError for an element that the model lacks."""
        if not structures:
            return []
        numbers = np.concatenate([atoms.numbers for atoms in structures])
        if not (is_supported := self._is_supported[numbers]).all():
            unsupported = sorted({chemical_symbols[number] for number in numbers[~is_supported]})
            raise InputError(f"the model does not cover {', '.join(unsupported)}")
        validity = _check_geometries(structures)
        valid_structures = [
            atoms for atoms, is_valid in zip(structures, validity, strict=True) if is_valid
        ]
        predictions = iter(self._predict(valid_structures, stress) if valid_structures else [])
        return [
            next(predictions) if is_valid else _make_nan_prediction(atoms, stress)
            for atoms, is_valid in zip(structures, validity, strict=True)
        ]


def copy_geometry(atoms: Atoms) -> Atoms:
    """Copy `atoms` without tags, constraints, magnetic moments, calculator or info."""
    return Atoms(numbers=atoms.numbers, positions=atoms.positions, cell=atoms.cell, pbc=atoms.pbc)


def _check_geometries(structures: Sequence[Atoms]) -> list[bool]:
    """Return whether each structure is valid, with a few array operations for the whole batch."""
    atom_counts = np.array([len(atoms) for atoms in structures])
    positions = np.concatenate([atoms.positions for atoms in structures])
    cells = np.array([atoms.cell.array for atoms in structures])
    is_valid = (np.abs(cells) < MAX_COORDINATE).all(axis=(1, 2))  # false for NaN
    invalid_atoms = np.flatnonzero(~(np.abs(positions) < MAX_COORDINATE)) // 3
    is_valid[np.searchsorted(atom_counts.cumsum(), invalid_atoms, side="right")] = False
    has_volume = is_valid & np.array([atoms.pbc for atoms in structures]).all(axis=1)
    volumes = np.abs(np.linalg.det(cells[has_volume]))
    is_valid[has_volume] = volumes > MIN_VOLUME_PER_ATOM * atom_counts[has_volume]
    return is_valid.tolist()


def _make_nan_prediction(atoms: Atoms, stress: bool) -> Prediction:
    forces = np.full((len(atoms), 3), np.nan)
    return Prediction(np.nan, forces, np.full(6, np.nan) if stress else None)

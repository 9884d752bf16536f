"""Describe a periodic cell for the neighbor searches of the CPU and GPU kernels."""

from functools import lru_cache

import numpy as np
from ase import Atoms

CELL_ROWS = 7


def get_cell_geometry(atoms: Atoms) -> np.ndarray:
    """Return the (CELL_ROWS, 3) description of the cell of `atoms`, which must not be modified.

    Its rows are three lattice vectors, three reciprocal vectors, and the lengths of the latter.
    All are zero for a nonperiodic axis.
    """
    return _compute_cell_geometry(atoms.cell.array.tobytes(), atoms.pbc.tobytes())


@lru_cache(maxsize=1024)
def _compute_cell_geometry(cell_bytes: bytes, pbc_bytes: bytes) -> np.ndarray:
    is_periodic = np.frombuffer(pbc_bytes, dtype=bool)[:, None]
    lattice = np.frombuffer(cell_bytes).reshape(3, 3) * is_periodic
    reciprocal = np.linalg.pinv(lattice).T * is_periodic
    return np.vstack([lattice, reciprocal, np.linalg.norm(reciprocal, axis=1)]).copy(order="C")

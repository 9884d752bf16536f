"""Two-dimensional lattices and the symmetry of a surface."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count, product

import numpy as np
from ase import Atoms

from aedflow.structures.symmetry import (
    find_symmetry_operations,
    get_pure_translations,
    to_cartesian_rotations,
)

SYMPREC = 0.02  # Å
LOOSE_SYMPREC = 0.08  # Å; typical deviation from symmetry after relaxing a soft slab


def reduce_basis(vectors: np.ndarray) -> np.ndarray:
    """Return the integer matrix that Gauss-reduces two lattice vectors to the shortest basis."""
    matrix = np.eye(2, dtype=int)
    while True:
        first, second = matrix @ vectors
        # The margins break ties consistently despite rounding errors.
        if second @ second < first @ first - 1e-4:
            matrix = matrix[::-1].copy()
        elif abs(overlap := first @ second / (first @ first)) > 0.5 + 1e-6:
            matrix[1] -= math.floor(overlap + 0.5 + 1e-6) * matrix[0]
        else:
            return matrix


def compute_shortest_vector_length(vectors: np.ndarray) -> float:
    """Compute the length of the shortest vector in the lattice spanned by two `vectors`."""
    return float(np.linalg.norm(reduce_basis(vectors)[0] @ vectors))


def find_smallest_supercell(lattice: np.ndarray, image_distance: float) -> np.ndarray:
    """Find the smallest (2, 2) supercell matrix with no vector shorter than `image_distance`."""
    min_area = math.sqrt(3) / 2 * image_distance**2  # of the hexagonal lattice
    for cell_count in count(max(1, int(min_area / abs(np.linalg.det(lattice))))):
        matrices = [
            np.array([[rows, 0], [shear, cell_count // rows]])
            for rows in range(1, cell_count + 1)
            if cell_count % rows == 0
            for shear in range(rows)
        ]
        best_matrix = max(
            matrices, key=lambda matrix: round(compute_shortest_vector_length(matrix @ lattice), 4)
        )
        if compute_shortest_vector_length(best_matrix @ lattice) >= image_distance:
            break
    matrix = reduce_basis(best_matrix @ lattice) @ best_matrix
    if np.linalg.det(matrix) <= 0:
        matrix[1] *= -1
    return matrix


def apply_minimum_image(offsets: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """Wrap `offsets` (..., 3) by the in-plane `lattice` (2, 3) into the cell around zero.

    In a reduced lattice, this gives the shortest image of any offset well under half a cell.
    """
    return offsets - np.rint(offsets[..., :2] @ _invert_lattice(*lattice[:, :2].flat)) @ lattice


@lru_cache(maxsize=1024)
def _invert_lattice(*components: float) -> np.ndarray:
    """Invert a flattened (2, 2) matrix. A search uses the same few lattices thousands of times."""
    return np.linalg.inv(np.reshape(components, (2, 2)))


def compute_periodic_distances(
    points: np.ndarray, others: np.ndarray, lattice: np.ndarray
) -> np.ndarray:
    """Compute exact minimum-image distances (points, others) in a reduced `lattice`."""
    offsets = apply_minimum_image(points[:, None] - others, lattice)
    translations = _list_cell_offsets(1, 1) @ lattice
    # With the translations on the first axis, the minimum is over a few long rows, which is faster.
    excess = 2 * translations @ offsets.reshape(-1, 3).T + (translations**2).sum(axis=1)[:, None]
    squares = np.einsum("ijk,ijk->ij", offsets, offsets)
    return np.sqrt(np.maximum(squares + excess.min(axis=0).reshape(squares.shape), 0))


def generate_periodic_images(
    positions: np.ndarray, lattice: np.ndarray, cutoff: float
) -> np.ndarray:
    """Return `positions` (n, 3), followed by enough images to surround them by `cutoff` (Å)."""
    widths = abs(np.linalg.det(lattice[:, :2])) / np.linalg.norm(lattice[::-1], axis=1)
    extents = np.ptp(positions[:, :2] @ np.linalg.inv(lattice[:, :2]), axis=0)
    limits = np.floor(cutoff / widths + extents).astype(int)
    return ((_list_cell_offsets(*limits.tolist()) @ lattice)[:, None] + positions).reshape(-1, 3)


@cache
def _list_cell_offsets(*limits: int) -> np.ndarray:
    """List the integer offsets within `limits` along each lattice vector, zero first."""
    return np.array(list(product(*(sorted(range(-n, n + 1), key=abs) for n in limits))), float)


@dataclass(frozen=True)
class SurfaceSymmetry:
    """The operations that preserve a slab and its top surface, independent of the supercell."""

    lattice: np.ndarray  # (2, 3) primitive, reduced
    rotations: np.ndarray  # (n, 3, 3) Cartesian
    translations: np.ndarray  # (n, 3)

    @classmethod
    def from_slab(cls, slab: Atoms, symprec: float = SYMPREC) -> "SurfaceSymmetry":
        """Find the symmetry of an upright slab, with the tolerance `symprec` (Å)."""
        shifts = get_pure_translations(
            *find_symmetry_operations(
                slab.cell[:], slab.get_scaled_positions(), slab.numbers, symprec
            )
        )
        lattice = _find_translation_basis(shifts[:, :2]) @ slab.cell[:2]
        lattice = reduce_basis(lattice) @ lattice
        # A supercell can have less symmetry than its surface, so repeat in the primitive cell.
        offsets = apply_minimum_image(slab.positions[:, None] - slab.positions, lattice)
        is_distinct = ~np.tril(np.linalg.norm(offsets, axis=2) < 0.3, -1).any(axis=1)
        cell = np.vstack([lattice, slab.cell[2]])
        fractions = slab.positions[is_distinct] @ np.linalg.inv(cell)
        rotations, translations = find_symmetry_operations(
            cell, fractions, slab.numbers[is_distinct], symprec
        )
        rotations = to_cartesian_rotations(rotations, cell)
        is_upright = rotations[:, 2, 2] > 0.99
        return cls(lattice, rotations[is_upright], translations[is_upright] * [1, 1, 0] @ cell)

    @classmethod
    def symmetrize_slab(cls, relaxed: Atoms) -> tuple["SurfaceSymmetry", Atoms]:
        """Return the symmetry of a relaxed slab, and a copy that has that symmetry exactly."""
        approximate = cls.from_slab(relaxed, LOOSE_SYMPREC)
        symmetrized = relaxed.copy()
        displacements = np.zeros((len(relaxed), 3))
        counts = np.zeros((len(relaxed), 1))
        for images in approximate.apply_operations(relaxed.positions):
            offsets = apply_minimum_image(images[:, None] - relaxed.positions, approximate.lattice)
            is_near = np.linalg.norm(offsets, axis=2, keepdims=True) < 4 * LOOSE_SYMPREC
            displacements = displacements + (offsets * is_near).sum(axis=0)
            counts = counts + is_near.sum(axis=0)
        symmetrized.positions += displacements / counts
        return cls.from_slab(symmetrized), symmetrized

    def get_site_symmetry(self, center: np.ndarray, lattice: np.ndarray) -> "SurfaceSymmetry":
        """Return the symmetry left by substituting the atom at `center` in each `lattice` cell.

        The supercell may have less symmetry than the isolated dopant that it models, so these
        operations hold only near `center`, and not near its periodic images.
        """
        is_invariant = self.compute_image_distances(center, center[None])[:, 0] < 5 * SYMPREC
        rotations = self.rotations[is_invariant]
        return SurfaceSymmetry(lattice, rotations, (center - rotations @ center) * [1, 1, 0])

    @property
    def area(self) -> float:
        """The area of the primitive surface cell, in Å²."""
        return float(abs(np.linalg.det(self.lattice[:, :2])))

    def apply_operations(self, points: np.ndarray) -> np.ndarray:
        """Map `points` (n, 3) to their images, with shape (operations, n, 3)."""
        return points @ self.rotations.transpose(0, 2, 1) + self.translations[:, None]

    def measure_symmetry_breaking(self, unrelaxed_slab: Atoms, *relaxed_slabs: Atoms) -> float:
        """Return the largest mismatch between displacements of equivalent atoms, in Å."""
        displacements = (
            np.array([slab.positions for slab in relaxed_slabs]) - unrelaxed_slab.positions
        )
        max_deviation = 0.0
        for rotation, images in zip(
            self.rotations, self.apply_operations(unrelaxed_slab.positions), strict=True
        ):
            offsets = apply_minimum_image(images[:, None] - unrelaxed_slab.positions, self.lattice)
            first, second = np.nonzero(np.linalg.norm(offsets, axis=2) < 5 * SYMPREC)
            deviations = displacements[:, first] @ rotation.T - displacements[:, second]
            max_deviation = max(max_deviation, np.linalg.norm(deviations, axis=2).max(initial=0))
        return float(max_deviation)

    def compute_image_distances(self, point: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Compute periodic distances (operations, others) from the images of `point`."""
        return np.linalg.norm(
            apply_minimum_image(self.apply_operations(point[None]) - others, self.lattice), axis=2
        )


def _find_translation_basis(shifts: np.ndarray) -> np.ndarray:
    """Find a fractional basis of the lattice spanned by the pure translations `shifts`."""
    size = len(shifts)
    steps = np.vstack([np.rint(shifts * size).astype(int) % size, [[size, 0], [0, size]]])
    along = steps[(steps[:, 1] == 0) & (steps[:, 0] > 0)]
    across = steps[steps[:, 1] > 0]
    return np.array([min(along.tolist()), min(across.tolist(), key=lambda s: s[::-1])]) / size

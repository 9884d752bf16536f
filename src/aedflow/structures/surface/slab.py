"""Orient, tag and repeat slabs by OC20's conventions."""

from collections.abc import Mapping, Sequence

import numpy as np
from ase import Atoms
from ase.build import make_supercell

from aedflow.structures.settings import SURFACE_DEPTH
from aedflow.structures.surface.lattice import find_smallest_supercell, reduce_basis
from aedflow.structures.surface.surface_atoms import get_exposed_mask, get_free_atom_mask
from aedflow.structures.tags import FIXED, SURFACE, build_tagged_atoms

LAYER_TOLERANCE = 0.1  # Å


def build_oriented_slab(
    numbers: np.ndarray,
    positions: np.ndarray,
    plane: np.ndarray,
    normal: np.ndarray,
    vacuum: float,
    bulk_coordination: Mapping[int, float] | None = None,
) -> Atoms:
    """Rotate the atoms so that `normal` is +z, add `vacuum` (Å), and assign OC20's tags."""
    first, second = reduce_basis(plane) @ plane
    second *= np.sign(np.cross(first, second) @ normal)
    x_axis = first / np.linalg.norm(first)
    rotation = np.array([x_axis, np.cross(normal, x_axis), normal]).T
    positions = positions @ rotation
    positions[:, 2] += vacuum / 2 - positions[:, 2].min()
    cell = np.diag([0.0, 0.0, positions[:, 2].max() + vacuum / 2])
    cell[:2, :2] = (np.array([first, second]) @ rotation)[:, :2]
    positions -= np.floor(positions @ np.linalg.inv(cell) + 1e-6) @ cell
    is_free = get_free_atom_mask(numbers, positions, cell[:2], SURFACE_DEPTH, bulk_coordination)
    return build_tagged_atoms(numbers, positions, cell, np.where(is_free, SURFACE, FIXED))


def build_supercell(slab: Atoms, image_distance: float) -> Atoms:
    """Build the smallest supercell whose periodic images are `image_distance` (Å) apart."""
    matrix = np.eye(3, dtype=int)
    matrix[:2, :2] = find_smallest_supercell(slab.cell[:2, :2], image_distance)
    # Unwrapped, so that a slab and its relaxed form list the same images in the same order.
    supercell = make_supercell(slab, matrix, wrap=False)
    return build_tagged_atoms(
        supercell.numbers, supercell.positions, supercell.cell[:], supercell.get_tags()
    )


def release_layers(slab: Atoms, unrelaxed_slab: Atoms, indices: Sequence[int]) -> Atoms | None:
    """Release the atoms at `indices`, and all that are at least as high in `unrelaxed_slab`.

    Returns None if no further atom is released. The bottom surface always stays fixed.
    """
    heights, tags = unrelaxed_slab.positions[:, 2], slab.get_tags()
    is_releasable = (tags == FIXED) & (heights > heights.min() + SURFACE_DEPTH)
    released_indices = [index for index in indices if is_releasable[index]]
    if not released_indices:
        return None
    tags[is_releasable & (heights > heights[released_indices].min() - LAYER_TOLERANCE)] = SURFACE
    return build_tagged_atoms(slab.numbers, slab.positions, slab.cell[:], tags)


def apply_free_depth(slab: Atoms, depth: float) -> Atoms:
    """Retag an unrelaxed slab with OC20's tags so that atoms are free down to `depth` (Å).

    Exposed atoms stay free, and the lowest layer stays fixed.
    """
    heights, is_free = slab.positions[:, 2], slab.get_tags() != FIXED
    is_within_depth = heights > heights.max() - depth - 1e-4
    if depth < SURFACE_DEPTH:
        is_free &= is_within_depth | get_exposed_mask(slab)
    else:
        is_free |= is_within_depth & (heights > heights.min() + LAYER_TOLERANCE)
    return apply_free_mask(slab, is_free)


def apply_free_mask(slab: Atoms, is_free: np.ndarray) -> Atoms:
    """Return a copy with the tag `SURFACE` on the atoms in `is_free`, and the others fixed."""
    return build_tagged_atoms(
        slab.numbers, slab.positions, slab.cell[:], np.where(is_free, SURFACE, FIXED)
    )

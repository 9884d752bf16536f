"""Measure the layers and the supercell of a slab, as a methods section states them."""

import numpy as np
from ase import Atoms

from aedflow.structures.surface.lattice import reduce_basis
from aedflow.structures.surface.surface_atoms import get_exposed_substrate_mask

MAX_LAYER_THICKNESS = 0.25  # Å; atoms within this range of heights form one buckled layer


def measure_slab_geometry(slab: Atoms, preadsorbed_indices: list[int]) -> dict[str, float]:
    """Return the columns `layers`, `surface_atoms` and `cell_length` (Å) of an unrelaxed slab."""
    heights = np.delete(slab.positions[:, 2], preadsorbed_indices)
    lattice = slab.cell[:2, :2]
    return {
        "layers": _count_layers(heights),
        "surface_atoms": int(get_exposed_substrate_mask(slab, preadsorbed_indices).sum()),
        "cell_length": float(np.linalg.norm(reduce_basis(lattice) @ lattice, axis=1).max()),
    }


def _count_layers(heights: np.ndarray) -> int:
    """Count layers by their thickness, since a high-index facet may have no wide gap at all."""
    layer_count, layer_bottom = 0, -np.inf
    for height in np.sort(heights):
        if height > layer_bottom + MAX_LAYER_THICKNESS:
            layer_count += 1
            layer_bottom = height
    return layer_count

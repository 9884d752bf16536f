"""Remove the initial configurations on a reconstructed slab that repeat those on regular sites."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from aedflow.structures.adsorbate.placement import InitialConfiguration
from aedflow.structures.surface.lattice import SurfaceSymmetry, apply_minimum_image
from aedflow.structures.tags import ADSORBATE

POSITION_TOLERANCE = 0.3  # Å, for every compared atom


def remove_repeated_configurations(
    configurations: Sequence[InitialConfiguration],
    regular_configurations: Sequence[InitialConfiguration],
    symmetry: SurfaceSymmetry,
) -> list[InitialConfiguration]:
    """Remove from `configurations` at most one symmetry image of each regular configuration.

    Another orientation on the same site is kept, since it may reach another minimum.
    """
    positions = np.array([_get_compared_positions(initial) for initial in configurations])
    is_removed = np.zeros(len(configurations), bool)
    for regular in regular_configurations:
        # Shape: (operations, configurations, atoms, 3).
        offsets = symmetry.apply_operations(_get_compared_positions(regular))[:, None] - positions
        first_offsets = offsets[:, :, :1]
        offsets -= first_offsets - apply_minimum_image(first_offsets, symmetry.lattice)
        distances = np.linalg.norm(offsets, axis=3).max(axis=2).min(axis=0)
        distances[is_removed] = np.inf
        if distances.min() < POSITION_TOLERANCE:
            is_removed[distances.argmin()] = True
    return list(compress(configurations, ~is_removed))


def _get_compared_positions(initial: InitialConfiguration) -> np.ndarray:
    """Return the adsorbate's positions, without H if two or more other atoms orient it."""
    is_adsorbate = initial.atoms.get_tags() == ADSORBATE
    is_heavy = is_adsorbate & (initial.atoms.numbers > 1)
    return initial.atoms.positions[is_heavy if is_heavy.sum() > 1 else is_adsorbate]

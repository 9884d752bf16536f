"""Test the layer count that the methods text states."""

import numpy as np
from ase.build import fcc111

from aedflow.structures.surface.slab_geometry import measure_slab_geometry


def test_buckled_layer_counts_once():
    slab = fcc111("Cu", (2, 2, 4), a=3.6, vacuum=10, periodic=True)
    slab.positions[::2, 2] += 0.2
    assert measure_slab_geometry(slab, [])["layers"] == 4


def test_closely_spaced_heights_do_not_merge_into_one_layer():
    slab = fcc111("Cu", (3, 3, 4), a=3.6, vacuum=10, periodic=True)
    slab.positions[:, 2] = 10 + 0.2 * np.arange(36)
    assert measure_slab_geometry(slab, [])["layers"] == 18

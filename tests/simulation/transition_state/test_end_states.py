"""The end states of a descent, from their geometry alone."""

import numpy as np
import pytest
from ase.build import add_adsorbate, fcc111
from support.crystals import prepare_slab
from support.dissociations import resolve_dissociation

from aedflow.simulation.transition_state.end_states import UNBOUND_FRAGMENT, check_end_states
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.tags import ADSORBATE


@pytest.mark.parametrize(
    ("hydrogen_offset", "expected"),
    [((0, 2.2, -0.2), ""), ((0, 0, 2.5), UNBOUND_FRAGMENT), ((2.5, 0, 1), "reacted")],
)
def test_hydrogen_must_end_on_the_metal(hydrogen_offset, expected):
    slab = fcc111("Cu", (4, 4, 2), vacuum=7)
    add_adsorbate(slab, "O", 1.2, "fcc")
    slab = prepare_slab(slab, 14)
    dissociation = resolve_dissociation(["OH*"], ["O*", "H*"])
    atoms = slab + dissociation.molecule
    atoms.set_tags([*slab.get_tags(), ADSORBATE, ADSORBATE])
    oxygen, hydrogen = len(slab) + np.array(dissociation.bond)
    atoms.positions[[oxygen, hydrogen]] = slab.positions[-1] - [2.55, 0, 0]
    end_positions = atoms.positions.copy()
    end_positions[hydrogen] += hydrogen_offset
    metadata = SurfaceMetadata(cover=[len(slab) - 1])
    assert check_end_states(atoms, end_positions[None], dissociation, metadata) == expected

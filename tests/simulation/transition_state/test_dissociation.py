"""The bond of a reaction step, and its initial structures."""

import numpy as np
import pytest
from ase.build import fcc111, fcc211
from support.crystals import prepare_slab
from support.dissociations import resolve_dissociation

from aedflow.errors import InputError
from aedflow.simulation.transition_state.placement import place_dissociation
from aedflow.structures.surface.metadata import SurfaceMetadata


@pytest.mark.parametrize(
    ("reactants", "products", "expected"),
    [
        (["H2"], ["H*", "H*"], "HH"),
        (["N2"], ["N*", "N*"], "NN"),
        (["N*", "H*"], ["NH*"], "NH"),
        (["NH2*", "H*"], ["NH3"], "NH"),
        (["CO2", "H*"], ["HCOO*"], "CH"),
        (["CO2", "H*"], ["COOH*"], "OH"),
        (["CH3OH"], ["OCH3*", "H*"], "OH"),
        (["CH3OH"], ["CH2OH*", "H*"], "CH"),
        (["H2COOH*"], ["H2CO*", "OH*"], "CO"),
    ],
)
def test_bond_is_derived_from_the_species(reactants, products, expected):
    dissociation = resolve_dissociation(reactants, products)
    assert "".join(dissociation.molecule.symbols[list(dissociation.bond)]) == expected


@pytest.mark.parametrize(
    ("reactants", "products"),
    [
        (["CO"], ["CO*"]),
        (["OH*", "OH*"], ["H2O", "O*"]),
        (["N*", "H2"], ["NH2*"]),
        (["HCOO*"], ["CO*", "OH*"]),
    ],
)
def test_other_steps_have_no_dissociation(reactants, products):
    assert resolve_dissociation(reactants, products) is None


def test_unknown_species_is_named():
    with pytest.raises(InputError, match="Xy"):
        resolve_dissociation(["Xy*"], ["H*", "H*"])


def test_initial_structures_touch_a_stepped_slab_without_overlap():
    slab = prepare_slab(fcc211("Cu", (3, 3, 3), vacuum=7), 14)
    dissociation = resolve_dissociation(["HCOO"], ["CO2", "H"])
    structures = place_dissociation(dissociation, slab, SurfaceMetadata(), [0])
    distances = [atoms.get_all_distances(mic=True)[-4:, :-4].min() for atoms in structures]
    assert len(structures) >= 8
    assert min(distances) > 1.4
    assert max(distances) < 2.1


def test_initial_structures_surround_the_dopant():
    slab = prepare_slab(fcc111("Cu", (4, 4, 2), vacuum=7), 14)
    slab.symbols[20] = "Pt"
    metadata = SurfaceMetadata(dopant=20, replaced=29)
    structures = place_dissociation(resolve_dissociation(["OH"], ["O", "H"]), slab, metadata, [0])
    distances = [atoms.get_distances(20, [-1, -2], mic=True).min() for atoms in structures]
    assert np.max(distances) < 2.8

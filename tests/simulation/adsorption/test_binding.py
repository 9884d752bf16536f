"""Binding sites, bonded atoms and weights in the configuration table."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bcc110, bulk, fcc100, fcc111, hcp0001
from ase.neighborlist import natural_cutoffs, neighbor_list
from support.crystals import BRASS, COPPER, attach_adsorbate, make_slab
from support.models import get_relaxer

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.binding import (
    BindingSite,
    classify_binding_site,
    compute_coordination_numbers,
)
from aedflow.simulation.adsorption.classification import find_anomaly
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.adsorption.table import tabulate_facet
from aedflow.simulation.results import Termination
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings

pytestmark = pytest.mark.filterwarnings("ignore:No tensor product accelerator")


def build_adslab(build, symbol, site, height, adsorbate="H"):
    """Build an adslab on one of ASE's named sites, which are an independent reference."""
    atoms = build(symbol, (3, 4, 4), vacuum=8, periodic=True)
    slab_atom_count = len(atoms)
    add_adsorbate(atoms, adsorbate, height, site)
    atoms.set_tags([1] * slab_atom_count + [2] * (len(atoms) - slab_atom_count))
    return atoms


def classify_site(atoms):
    return classify_binding_site(atoms, compute_coordination_numbers(atoms[atoms.get_tags() != 2]))


@pytest.mark.parametrize(
    ("build", "symbol", "site", "height", "expected"),
    [
        (fcc111, "Cu", "ontop", 1.5, BindingSite("top", "Cu", "H", 9)),
        (fcc111, "Cu", "bridge", 1.05, BindingSite("bridge", "Cu2", "H", 9)),
        (fcc111, "Cu", "fcc", 0.9, BindingSite("fcc", "Cu3", "H", 9)),
        (fcc111, "Cu", "hcp", 0.9, BindingSite("hcp", "Cu3", "H", 9)),
        (hcp0001, "Ru", "fcc", 1.05, BindingSite("fcc", "Ru3", "H", 9)),
        (hcp0001, "Ru", "hcp", 1.05, BindingSite("hcp", "Ru3", "H", 9)),
        (fcc100, "Cu", "hollow", 0.55, BindingSite("hollow", "Cu4", "H", 8)),
        (bcc110, "Fe", "hollow", 0.95, BindingSite("hollow", "Fe3", "H", 10)),
    ],
)
def test_site_names_match_ase(build, symbol, site, height, expected):
    atoms = build_adslab(build, symbol, site, height)
    assert classify_site(atoms) == expected
    atoms.positions[-1] += 3 * atoms.cell[0] - atoms.cell[1]
    assert classify_site(atoms) == expected


@pytest.mark.parametrize(
    ("build", "site", "height", "anomaly"),
    [
        (fcc100, "hollow", 0.1, None),
        (fcc100, "hollow", -0.3, None),
        (fcc111, "fcc", -1.04, "intercalated"),  # the octahedral hole
        (fcc111, "hcp", -0.55, "intercalated"),  # the tetrahedral one
    ],
)
def test_intercalated_means_below_the_surface(build, site, height, anomaly):
    atoms = build_adslab(build, "Cu", site, height, "C")
    assert find_anomaly(atoms, atoms.positions) == anomaly


def test_a_bcc_surface_that_relaxes_inwards_keeps_its_coordination():
    unrelaxed = make_slab(bulk("V", a=3.0), (1, 0, 0))
    relaxed = unrelaxed.copy()
    top = unrelaxed.positions[:, 2] > unrelaxed.positions[:, 2].max() - 0.1
    relaxed.positions[top, 2] -= 0.35

    assert set(compute_coordination_numbers(unrelaxed)[top]) == {9}
    assert (compute_coordination_numbers(relaxed) == compute_coordination_numbers(unrelaxed)).all()


def test_formate_on_two_atoms_is_on_a_bridge_and_bound_by_both_oxygens():
    slab = make_slab(COPPER, (1, 0, 0))
    formate = resolve_adsorbate("OCHO").atoms
    top = slab.positions[slab.positions[:, 2].argmax()]
    neighbor_vectors = slab.get_distances(
        slab.positions[:, 2].argmax(), range(len(slab)), True, True
    )
    direction = next(
        vector
        for vector in neighbor_vectors
        if abs(vector[2]) < 0.1 and 1 < np.linalg.norm(vector) < 3
    )
    formate.rotate([1, 0, 0], direction)

    result = classify_site(attach_adsorbate(slab, formate, top + 0.05 * direction + [0, 0, 2]))

    assert result == BindingSite("bridge", "Cu2", "O2", 8)


@pytest.fixture(scope="module")
def brass():
    """Search H and OH on CuZn(100), which has a Cu and a Zn termination."""
    relaxer, miller = get_relaxer("7net-0"), (1, 0, 0)
    terminations = choose_terminations(
        standardize_crystal(BRASS), miller, SlabSettings(), relaxer, True
    )
    adsorptions = {
        name: [
            search_adsorption_minima(
                resolve_adsorbate(name),
                termination.ideal,
                termination.relaxed,
                0,
                relaxer,
                SearchOptions(),
            )
            for termination in terminations
        ]
        for name in ("H", "OH")
    }
    return adsorptions, tabulate_facet(miller, terminations, adsorptions, DuplicateSettings())[1]


@pytest.mark.slow
def test_both_terminations_are_computed_by_default_and_share_weight(brass):
    rows = [row for row in brass[1] if row["status"] == "kept"]

    assert {(row["facet"], row["weight"]) for row in rows} == {("(100)a", 0.5), ("(100)b", 0.5)}
    assert {"Cu", "Zn"} <= {row["bonded_to"].rstrip("0123456789") for row in rows}


def test_bonded_to_matches_ase_neighbor_list(brass):
    adsorptions, rows = brass
    for row in (row for row in rows if row["status"] == "kept"):
        adsorption = adsorptions[row["adsorbate"]]["ab".index(row["facet"][-1])]
        atoms, slab_atom_count = adsorption.get_structure(row["start"]), len(adsorption.slab)
        first, second = neighbor_list("ij", atoms, natural_cutoffs(atoms, mult=1.25))
        bonded_indices = second[(first == slab_atom_count) & (second < slab_atom_count)]
        assert row["bonded_to"] == Atoms(atoms.numbers[bonded_indices]).get_chemical_formula()


def test_freeing_a_layer_leaves_one_hollow_per_surface_atom():
    slab = make_slab(bulk("Pd", a=4.02), (1, 0, 0), 5.5)
    result = search_adsorption_minima(
        resolve_adsorbate("C"), slab, slab, 0, get_relaxer("7net-0"), SearchOptions()
    )
    assert result.slab.get_tags().sum() > slab.get_tags().sum()

    rows = result.to_rows(DuplicateSettings(), Termination(slab, slab))
    rows = [row for row in rows if row["status"] == "kept"]

    assert min(rows, key=lambda row: row["energy"])["copies"] == pytest.approx(1)

"""Detection of anomalies and duplicates among relaxed configurations."""

import numpy as np
import pytest
from ase import Atoms
from support.crystals import COPPER, attach_adsorbate, get_top_atom_position, make_slab
from support.models import get_relaxer

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.classification import find_anomaly, find_distinct_configurations
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.adsorbate.sites import find_distinct_sites
from aedflow.structures.surface.lattice import SurfaceSymmetry

SLAB = make_slab(COPPER, (1, 1, 1))
SYMMETRY = SurfaceSymmetry.from_slab(SLAB)
UP = np.array([0, 0, 1.0])
TOP, BRIDGE, *HOLLOWS = (site.position for site in find_distinct_sites(SLAB, SYMMETRY))


def find_distinct(structures, energies=None, rule="site"):
    energies = energies or [0.0] * len(structures)
    return find_distinct_configurations(
        structures, energies, SYMMETRY, DuplicateSettings(rule=rule)
    )


def displace_atoms(atoms, indices, displacement):
    copy = atoms.copy()
    copy.positions[indices] += displacement
    return copy


def build_rotated_molecule(name, degrees, axis):
    molecule = resolve_adsorbate(name).atoms
    molecule.rotate(degrees, axis)
    return molecule


@pytest.mark.parametrize(
    ("indices", "displacement", "anomaly"),
    [
        (slice(-2, None), (1.2, 0, -0.3), None),
        (-1, (2, 0, -1), "dissociated"),
        (slice(-2, None), (0, 0, 2.5), "desorbed"),
        (slice(-2, None), (1.3, 0.7, -2.9), "intercalated"),
        (SLAB.positions[:, 2].argmax(), (0, 0, 3.5), "reconstructed"),
    ],
)
def test_each_anomaly_is_found_in_any_periodic_image(indices, displacement, anomaly):
    initial = attach_adsorbate(SLAB, "OH", get_top_atom_position(SLAB) + 1.9 * UP)
    final = displace_atoms(initial, indices, displacement)
    assert find_anomaly(initial, final.positions) == anomaly
    for atoms in (slice(-2, None), -1):
        assert (
            find_anomaly(initial, displace_atoms(final, atoms, 3 * SLAB.cell[0]).positions)
            == anomaly
        )


@pytest.mark.parametrize("rule", ["site", "literal"])
def test_moving_oh_by_three_cells_or_across_an_edge_changes_nothing(rule):
    corner = attach_adsorbate(
        SLAB, build_rotated_molecule("OH", 60, (1, 1, 0)), get_top_atom_position(SLAB) + 1.9 * UP
    )
    corner.translate(-get_top_atom_position(SLAB) * [1, 1, 0] + 1e-3 * SLAB.cell[:2].sum(axis=0))
    symmetry = SurfaceSymmetry.from_slab(corner[:-2])
    far, split = displace_atoms(corner, slice(-2, None), 3 * SLAB.cell[1]), corner.copy()
    split.wrap()
    assert split.get_distance(-1, -2) > 5
    structures = [corner, far, split]
    potential = get_relaxer("emt").potential
    energies = [prediction.energy for prediction in potential.evaluate(structures)]
    assert np.ptp(energies) < 1e-8
    assert [find_anomaly(corner, atoms.positions) for atoms in structures] == [None] * 3
    settings = DuplicateSettings(rule=rule)
    assert len(find_distinct_configurations(structures, energies, symmetry, settings)) == 1


def test_equivalent_hollows_are_duplicates_but_fcc_and_hcp_are_not():
    first, other = (attach_adsorbate(SLAB, "H", hollow + UP) for hollow in HOLLOWS)
    translated = displace_atoms(first, -1, np.array([2, 1]) @ SYMMETRY.lattice)
    assert list(find_distinct([first, translated])) == [0]
    assert list(find_distinct([first, translated, other])) == [0, 2]


def test_site_densities_match_site_multiplicities():
    structures = [
        attach_adsorbate(SLAB, "H", position + 1.2 * UP) for position in (TOP, BRIDGE, *HOLLOWS)
    ]
    per_atom = np.array(list(find_distinct(structures).values())) * 3.6**2 * 3**0.5 / 4
    np.testing.assert_allclose(per_atom, [1, 3, 1, 1])


def test_rotated_oh_is_duplicate_except_under_literal_rule():
    structures = [
        attach_adsorbate(SLAB, build_rotated_molecule("OH", 60, axis), TOP + 1.9 * UP)
        for axis in ("x", "y", "-x")
    ]
    assert list(find_distinct(structures, [0.02, 0.0, 0.01])) == [1]
    assert len(find_distinct(structures, rule="literal")) == 3


def test_same_site_with_different_energies_is_not_duplicate():
    structures = [attach_adsorbate(SLAB, "OH", TOP + 1.9 * UP)] * 2
    assert list(find_distinct(structures, [0.2, 0.0])) == [1, 0]


def test_formate_is_the_same_with_its_oxygens_swapped_but_not_on_one_oxygen():
    on_two = attach_adsorbate(SLAB, "OCHO", TOP + 2 * UP)
    swapped = on_two.copy()
    swapped.positions[[-4, -1]] = on_two.positions[[-1, -4]]
    on_one = attach_adsorbate(SLAB, build_rotated_molecule("OCHO", 70, "-y"), TOP + 2 * UP)
    assert list(find_distinct([on_two, swapped, on_one])) == [0, 2]


def test_molecule_longer_than_half_the_cell_is_unwrapped():
    chain = Atoms("C5", [(1.3 * n, 0, 0) for n in range(5)])
    lying = attach_adsorbate(SLAB, chain, TOP + 2 * UP)
    backwards = lying.copy()
    backwards.positions[-5:] = lying.positions[:-6:-1]
    assert list(find_distinct([lying, backwards])) == [0]

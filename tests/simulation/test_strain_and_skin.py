"""Strained slabs, skins, formation energies and segregation in alloys."""

import numpy as np
import pytest
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.neighborlist import neighbor_list
from ase.optimize import BFGS
from support.crystals import build_l12_crystal

from aedflow.optimize.runner import Relaxer
from aedflow.potentials.call_limit import LimitedPotential
from aedflow.simulation.adsorption.search import SearchOptions
from aedflow.simulation.alloy_segregation import compute_alloy_segregation
from aedflow.simulation.formation_energy import build_element_crystal, compute_formation_energy
from aedflow.simulation.surfaces import build_terminations, search_terminations
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.bulk.random_alloy import parse_random_alloy
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import RandomAlloySettings, SlabSettings
from aedflow.structures.surface.modification import find_top_layer
from aedflow.structures.surface.terminations import find_distinct_terminations
from aedflow.structures.surface.user_slab import prepare_user_slab

SETTINGS = SlabSettings(image_distance=5)


def search_111(source, adsorbate, relaxer, **modification):
    """Return the first termination and the results on its slabs, against a gas energy of 0."""
    terminations = build_terminations(source, (1, 1, 1), SETTINGS, relaxer, True, **modification)
    sampling = RandomAlloySettings(max_slabs=2)
    return terminations[0], search_terminations(
        terminations, resolve_adsorbate(adsorbate), 0, relaxer, SearchOptions(), sampling
    )


def find_lowest_energy(source, adsorbate, relaxer, **modification):
    _, [adsorption] = search_111(source, adsorbate, relaxer, **modification)
    return adsorption.configurations[adsorption.find_lowest_index()].energy


@pytest.mark.parametrize(
    ("miller", "count"), [((1, 1, 1), 4), ((1, 0, 0), 2), ((1, 1, 0), 4), ((2, 1, 1), 6)]
)
def test_top_layer_includes_small_atoms_beside_large_ones(miller, count):
    crystal = standardize_crystal(build_l12_crystal("Y", "Pt", 4.12))
    for termination in find_distinct_terminations(crystal, miller):
        for slab in termination.build_slabs(7, 20):
            assert sorted(find_top_layer(slab, [])) == sorted(
                slab.positions[:, 2].argsort()[-count:]
            )


def test_strain_scales_only_the_plane_and_keeps_the_supercell(emt):
    crystal = standardize_crystal(bulk("Cu", a=3.59))
    [plain], [strained] = (
        build_terminations(crystal, (2, 1, 1), SETTINGS, emt, True, strain) for strain in (0, -0.04)
    )
    scale = [0.96, 0.96, 1]
    assert np.allclose(strained.ideal.positions, plain.ideal.positions * scale)
    assert np.allclose(strained.relaxed.cell[:], plain.relaxed.cell[:] * scale)
    assert strained.relaxed.positions[:, 2].max() > plain.relaxed.positions[:, 2].max() + 0.01
    assert plain.surface_energy > 0
    assert strained.surface_energy is None


@pytest.mark.slow
def test_random_slabs_keep_their_skin(emt):
    _, adsorptions = search_111(parse_random_alloy("fcc:AgAu"), "H", emt, skin="Pt")
    for slab in (adsorption.slab for adsorption in adsorptions):
        symbols = list(slab.symbols[slab.positions[:, 2].argsort()])
        assert symbols[-4:] == ["Pt"] * 4
        assert set(symbols[:-4]) == {"Ag", "Au"}


@pytest.mark.slow
def test_compression_weakens_hydroxyl_on_platinum(sevennet):
    platinum = standardize_crystal(bulk("Pt", a=3.97))
    plain, compressed = (
        find_lowest_energy(platinum, "OH", sevennet, strain=strain) for strain in (0, -0.03)
    )
    assert compressed > plain + 0.03


@pytest.mark.slow
def test_skin_by_column_matches_the_slab_from_a_file(sevennet):
    slab = fcc111("Pd", (2, 2, 4), a=3.94, vacuum=10)
    slab.symbols[12:] = "Pt"
    expected = find_lowest_energy(prepare_user_slab(slab, SETTINGS, "top"), "O", sevennet)
    palladium = standardize_crystal(bulk("Pd", a=3.94))
    energy = find_lowest_energy(palladium, "O", sevennet, skin="Pt")
    assert energy == pytest.approx(expected, abs=0.02)


def test_formation_energy_matches_tight_ase_relaxations(emt):
    def compute_energy_per_atom(atoms):
        atoms.calc = EMT()
        BFGS(FrechetCellFilter(atoms), logfile=None).run(1e-4)
        return atoms.get_potential_energy() / len(atoms)

    energy = compute_formation_energy(build_l12_crystal("Au", "Cu", 3.8), emt.potential)
    crystals = build_l12_crystal("Au", "Cu", 3.8), bulk("Au"), bulk("Cu")
    expected = np.dot([1, -0.25, -0.75], [*map(compute_energy_per_atom, crystals)])
    assert energy == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("symbol", "atom_count", "volume", "bond_length"),
    [("Ga", 4, 19.6, 2.48), ("Mn", 29, 12.2, 2.26)],
)
def test_builds_crystals_that_ase_lacks(symbol, atom_count, volume, bond_length):
    atoms = build_element_crystal(symbol)
    assert len(atoms) == atom_count
    assert atoms.get_volume() / atom_count == pytest.approx(volume, abs=0.02)
    assert neighbor_list("d", atoms, 3).min() == pytest.approx(bond_length, abs=0.02)


@pytest.mark.slow
def test_carbon_monoxide_pulls_palladium_through_a_gold_skin(sevennet):
    palladium = standardize_crystal(bulk("Pd", a=3.94))
    termination, [adsorption] = search_111(palladium, "CO", sevennet, skin="Au")
    configurations = {"CO": (adsorption, adsorption.find_lowest_index())}
    segregation = compute_alloy_segregation(termination, configurations, sevennet)
    assert (segregation.element, segregation.adsorbate) == ("Pd", "CO")
    assert segregation.adsorbed < 0 < segregation.clean

    potential = LimitedPotential(sevennet.potential, max_calls=3)
    limited = Relaxer(potential, sevennet.settings)
    assert compute_alloy_segregation(termination, configurations, limited) is None
    assert potential.call_count <= 3

"""Lateral interactions from overlayers, and the overlayers that are rejected."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc100, fcc111
from ase.constraints import FixAtoms
from ase.optimize import BFGS
from support.crystals import prepare_slab

from aedflow.optimize.relaxation import RelaxationResult
from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.bulk import PotentialCalculator
from aedflow.simulation.overlayer import build_overlayer, compute_interactions, evaluate_overlayer
from aedflow.simulation.results import Adsorption, Configuration, Termination
from aedflow.simulation.surfaces import build_terminations
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings
from aedflow.structures.surface.lattice import SurfaceSymmetry

LATTICE_CONSTANT = 3.92
CARBON_MONOXIDE = Atoms("CO", [(0, 0, 1.85), (0, 0, 3.0)])  # relative to a surface atom


def make_surface(molecule, status="kept", size=4, build=fcc111, lattice_constant=LATTICE_CONSTANT):
    """Return a Pt slab with one unrelaxed configuration of `molecule`, at −1 eV."""
    slab = prepare_slab(build("Pt", (size, size, 2), a=lattice_constant, vacuum=7), 14)
    top_position = slab.positions[slab.positions[:, 2].argmax()]
    positions = np.vstack([slab.positions, molecule.positions + top_position])
    configuration = Configuration("top", status, "", -1.0, 0, positions)
    symmetry = SurfaceSymmetry.from_slab(slab)
    adsorption = Adsorption(slab, -100.0, -2.0, molecule.numbers, symmetry, [configuration])
    return Termination(slab, slab), adsorption


def relax_with_ase(atoms, potential):
    atoms.set_constraint(FixAtoms([0, 1, 2]))
    atoms.calc = PotentialCalculator(potential)
    BFGS(atoms, logfile=None).run(fmax=0.003)
    return atoms.get_potential_energy()


@pytest.mark.slow
def test_interaction_matches_a_monolayer_in_the_primitive_cell(sevennet):
    crystal = standardize_crystal(bulk("Pd", a=LATTICE_CONSTANT))
    [termination] = build_terminations(crystal, (1, 1, 1), SlabSettings(), sevennet, True)
    adsorption = search_adsorption_minima(
        resolve_adsorbate("H"), termination.ideal, termination.relaxed, 0, sevennet, SearchOptions()
    )
    slab = fcc111("Pd", (1, 1, 4), a=LATTICE_CONSTANT, vacuum=8, periodic=True)
    slab_energy = relax_with_ase(slab, sevennet.potential)
    lowest = adsorption.to_rows(DuplicateSettings())[adsorption.find_lowest_index()]
    add_adsorbate(slab, "H", 1.0, lowest["binding_site"])
    isolated_energy = lowest["energy"]
    expected = 2 * (relax_with_ase(slab, sevennet.potential) - slab_energy - isolated_energy)

    [result] = compute_interactions([(termination, adsorption)], sevennet)

    assert (result.status, result.coverage) == ("computed", 1)
    assert expected > 0.05
    assert result.interaction == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("molecule", "expected_count"),
    [(Atoms("H", [(0, 0, 1.55)]), 16), (CARBON_MONOXIDE, 8)],
)
def test_only_hydrogen_exceeds_half_a_monolayer(molecule, expected_count):
    overlayer = build_overlayer(*make_surface(molecule))
    assert overlayer.isolated_energies == [-1] * expected_count


@pytest.mark.parametrize("lattice_constant", [3.9, 4.1])  # the second layer is free, or fixed
def test_monolayer_of_fcc100_excludes_second_layer(lattice_constant):
    termination, adsorption = make_surface(
        CARBON_MONOXIDE, build=fcc100, lattice_constant=lattice_constant
    )

    [row] = adsorption.to_rows(DuplicateSettings(), termination)

    assert row["copies"] == pytest.approx(1)
    assert len(build_overlayer(termination, adsorption).positions) == 8


def test_half_monolayer_is_spread_evenly():
    overlayer = build_overlayer(*make_surface(CARBON_MONOXIDE))
    distances = overlayer.build_atoms(overlayer.positions)[32::2].get_all_distances(mic=True)
    neighbor_counts = (distances < 3).sum(axis=1) - 1
    assert neighbor_counts.mean() < 3  # the mean of a random half monolayer


def test_wide_molecules_do_not_touch():
    molecule = Atoms("OCO", [(0, 0, 2.0), (1.39, 0, 2.5), (2.77, 0, 2.0)])
    overlayer = build_overlayer(*make_surface(molecule))
    distances = overlayer.build_atoms(overlayer.positions)[32:].get_all_distances(mic=True)
    assert len(overlayer.positions) > 4
    assert ((distances < 2.4).sum(axis=1) <= 3).all()  # only the molecule's own atoms


def test_interaction_is_twice_the_mean_rise_over_the_same_sites():
    overlayer = build_overlayer(*make_surface(CARBON_MONOXIDE, size=2))
    overlayer = replace(overlayer, isolated_energies=[-1, -0.6])
    positions = overlayer.build_atoms(overlayer.positions).positions
    energy = -100 + 2 * -2 + sum(overlayer.isolated_energies) + 2 * 0.1

    result = evaluate_overlayer(overlayer, RelaxationResult(positions, energy, np.zeros((1, 3)), 1))

    assert (result.coverage, result.interaction) == pytest.approx((0.5, 0.2))


@pytest.mark.parametrize("expected", ["reacted", "dissociated", "desorbed", "reconstructed"])
def test_changed_overlayer_has_no_interaction(expected):
    overlayer = build_overlayer(*make_surface(CARBON_MONOXIDE, size=3))
    atoms = overlayer.build_atoms(overlayer.positions)
    positions = atoms.positions
    if expected == "reacted":
        positions[-2:] = positions[-4:-2] + np.array([1.4, 0, 0])
    elif expected == "dissociated":
        positions[-1, 2] += 2
    elif expected == "desorbed":
        positions[-2:, 2] += 2  # still near enough to count as physisorbed
    else:
        positions[atoms.get_tags() > 0] += [1, 0, 0]

    result = evaluate_overlayer(overlayer, RelaxationResult(positions, -130, np.zeros((1, 3)), 1))

    assert (result.status, result.interaction) == (expected, None)


def test_unconverged_overlayer_has_no_interaction():
    overlayer = build_overlayer(*make_surface(CARBON_MONOXIDE, size=2))
    positions = overlayer.build_atoms(overlayer.positions).positions

    result = evaluate_overlayer(overlayer, RelaxationResult(positions, -110, np.ones((1, 3)), 100))

    assert (result.status, result.interaction) == ("unconverged", None)


def test_no_force_call_without_two_chemisorbed_molecules(emt):
    surfaces = [
        make_surface(CARBON_MONOXIDE, status="dissociated"),
        make_surface(Atoms("CO", [(0, 0, 3.8), (0, 0, 4.95)])),
        make_surface(CARBON_MONOXIDE, size=1),
    ]

    results = compute_interactions(surfaces, emt)

    assert [result.status for result in results] == ["missing", "physisorbed", "sparse"]
    assert not any(result.force_calls for result in results)

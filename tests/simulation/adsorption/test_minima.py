"""Every kept configuration is a minimum, and no stable site is missed."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.spacegroup import crystal
from ase.vibrations import Vibrations
from support.crystals import attach_adsorbate, make_slab, prepare_slab
from support.models import get_relaxer

from aedflow.optimize.batch import run_batched
from aedflow.optimize.curvature import find_soft_modes
from aedflow.optimize.runner import copy_with_positions
from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.binding import BindingGeometry
from aedflow.simulation.adsorption.classification import find_anomaly
from aedflow.simulation.adsorption.minima import find_minima
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.bulk import PotentialCalculator, relax_cell
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.adsorbate.placement import place_adsorbate
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings, StartSettings
from aedflow.structures.surface.lattice import SurfaceSymmetry
from aedflow.structures.tags import FIXED

pytestmark = pytest.mark.filterwarnings("ignore:No tensor product accelerator")

MODEL = "7net-0"
COPPER = prepare_slab(fcc111("Cu", (3, 3, 2), a=3.62, vacuum=7), 14)


def find_kept_rows(adsorbate, slab, **start_options):
    """Return the kept rows, lowest first, each with its structure."""
    options = SearchOptions(StartSettings(**start_options))
    result = search_adsorption_minima(
        resolve_adsorbate(str(adsorbate)), slab, slab, 0, get_relaxer(MODEL), options
    )
    rows = [row for row in result.to_rows(DuplicateSettings()) if row["status"] == "kept"]
    rows.sort(key=lambda row: row["energy"])
    return [row | {"atoms": result.get_structure(row["start"])} for row in rows]


def compute_lowest_curvature(atoms, directory):
    atoms.calc = PotentialCalculator(get_relaxer(MODEL).potential)
    vibrations = Vibrations(atoms, np.flatnonzero(atoms.get_tags() != FIXED), str(directory))
    vibrations.run()
    return np.linalg.eigvalsh(vibrations.get_vibrations().get_hessian_2d())[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["H", "N", "OH", "OCHO", "OCH3"])
def test_kept_configurations_are_minima_by_ase_hessian(name, tmp_path):
    for index, row in enumerate(find_kept_rows(name, COPPER)):
        assert compute_lowest_curvature(row["atoms"], tmp_path / str(index)) > -0.05


def test_h_on_top_of_copper_is_a_saddle_point_and_ends_in_a_hollow(tmp_path):
    on_top = attach_adsorbate(COPPER, "H", COPPER.positions[-1] + [0, 0, 1.5])
    [saddle] = get_relaxer(MODEL).relax([on_top])
    [outcome] = find_minima([on_top], get_relaxer(MODEL), find_anomaly)

    on_top.positions = saddle.positions
    assert compute_lowest_curvature(on_top, tmp_path) < -0.1
    assert (outcome.status, len(BindingGeometry.from_atoms(outcome.atoms).slab_indices)) == (
        "kept",
        3,
    )
    assert outcome.result.energy < saddle.energy - 0.2


@pytest.mark.slow
def test_saddle_point_along_soft_slab_mode_is_detected(tmp_path):
    """H in a hollow of GaPt3(111) is itself stable, but twists the surrounding Pt atoms."""
    alloy = crystal(["Ga", "Pt"], [(0, 0, 0), (0.5, 0.5, 0)], spacegroup=221, cellpar=3.94)
    bulk_cell = standardize_crystal(relax_cell(alloy, get_relaxer(MODEL).potential))
    [termination] = choose_terminations(
        bulk_cell, (1, 1, 1), SlabSettings(), get_relaxer(MODEL), True
    )
    result = search_adsorption_minima(
        resolve_adsorbate("H"),
        termination.ideal,
        termination.relaxed,
        0,
        get_relaxer(MODEL),
        SearchOptions(),
    )
    on_platinum = [
        row["start"]
        for row in result.to_rows(DuplicateSettings())
        if (row["status"], row["bonded_to"]) == ("kept", "Pt3")
    ]

    assert on_platinum
    for start in on_platinum:
        assert compute_lowest_curvature(result.get_structure(start), tmp_path / str(start)) > -0.05


@pytest.mark.slow
def test_saddle_point_and_shoulder_of_hydroxyl_on_a_step_are_left(tmp_path):
    """The saddle point's mode moves O alone, which is stiff in the model Hessian."""
    copper = standardize_crystal(bulk("Cu", a=3.62))
    [step] = choose_terminations(copper, (2, 1, 1), SlabSettings(), get_relaxer(MODEL), True)
    symmetry = SurfaceSymmetry.from_slab(step.ideal)
    placed = list(
        place_adsorbate(resolve_adsorbate("OH"), step.ideal, step.relaxed, symmetry, 2, [0])
    )
    initial_structures = [placed[12].atoms, placed[35].atoms]
    saddle, shoulder = get_relaxer(MODEL).relax(initial_structures)

    outcomes = find_minima(
        initial_structures, get_relaxer(MODEL), find_anomaly, relaxation_results=[saddle, shoulder]
    )

    assert (
        compute_lowest_curvature(copy_with_positions(placed[12].atoms, saddle.positions), tmp_path)
        < -1
    )
    for outcome, stationary in zip(outcomes, (saddle, shoulder), strict=True):
        assert outcome.status == "kept"
        assert outcome.result.energy < stationary.energy - 0.1


@pytest.mark.slow
def test_saddle_point_along_stiff_slab_mode_is_detected(tmp_path):
    """OH destabilizes a mode of Ru(001) that is not among the clean slab's soft modes."""
    ruthenium = standardize_crystal(bulk("Ru", "hcp", a=2.733, c=4.314))
    [facet] = choose_terminations(ruthenium, (0, 0, 1), SlabSettings(), get_relaxer(MODEL), True)
    symmetry = SurfaceSymmetry.from_slab(facet.ideal)
    placed = list(
        place_adsorbate(resolve_adsorbate("OH"), facet.ideal, facet.relaxed, symmetry, 1, [0])
    )

    [outcome] = find_minima([placed[4].atoms], get_relaxer(MODEL), find_anomaly)

    assert outcome.displacement_count > 0
    assert compute_lowest_curvature(outcome.atoms, tmp_path) > -0.05


def test_soft_mode_search_handles_few_free_atoms():
    slab = prepare_slab(fcc111("Cu", (2, 2, 3), a=3.6, vacuum=7), 14)
    [clean] = get_relaxer(MODEL).relax([slab], is_reference=True)
    slab.positions = clean.positions

    [(_, result)] = run_batched(
        [(0, find_soft_modes(slab, clean.forces))], get_relaxer(MODEL).potential
    )

    assert 0 < result.force_calls <= clean.forces.size
    assert not result.failure


@pytest.mark.slow
def test_carbon_keeps_its_hollow_whether_or_not_the_layer_below_was_free():
    """On Pd(100) the second layer lies just within the free depth, or just beyond it."""
    slabs = [make_slab(bulk("Pd", a=a), (1, 0, 0), 5.5) for a in (3.98, 4.02)]
    assert (slabs[0].get_tags() != FIXED).sum() == 2 * (slabs[1].get_tags() != FIXED).sum()

    narrow, wide = (find_kept_rows("C", slab)[0] for slab in slabs)

    assert wide["energy"] == pytest.approx(narrow["energy"], abs=0.1)
    for row in (narrow, wide):
        assert (row["binding_site"], row["bonded_to"]) == ("hollow", "Pd5")
        assert (
            FIXED
            not in row["atoms"].get_tags()[BindingGeometry.from_atoms(row["atoms"]).slab_indices]
        )


def test_carbon_in_the_long_bridge_of_iron_is_on_the_surface():
    lowest = find_kept_rows("C", make_slab(bulk("Fe", a=2.86), (1, 1, 0), 5.5))[0]

    assert lowest["bonded_to"] in ("Fe4", "Fe5", "Fe6")
    assert (
        FIXED
        not in lowest["atoms"].get_tags()[BindingGeometry.from_atoms(lowest["atoms"]).slab_indices]
    )


@pytest.mark.slow
@pytest.mark.parametrize("orientations", [1, 2])
def test_physisorbed_molecule_is_one_configuration(orientations, tmp_path):
    ase.io.write(tmp_path / "CO2.xyz", molecule("CO2"))

    [row] = find_kept_rows(tmp_path / "CO2.xyz", COPPER, orientations=orientations)

    assert (row["binding_site"], row["bonded_to"], row["bound_by"]) == ("none", "", "")


@pytest.mark.slow
def test_benzene_lies_flat_on_a_bridge_of_platinum(tmp_path):
    ase.io.write(tmp_path / "benzene.xyz", molecule("C6H6"))
    slab = prepare_slab(fcc111("Pt", (3, 3, 3), a=3.97, vacuum=7), 14)

    lowest = find_kept_rows(tmp_path / "benzene.xyz", slab)[0]

    assert (lowest["binding_site"], lowest["bound_by"]) == ("bridge", "C6")
    assert np.ptp(lowest["atoms"].positions[lowest["atoms"].numbers == 6, 2]) < 0.3


def test_distant_radical_is_desorbed_but_closed_shell_molecule_is_not():
    def find_anomaly_at_height(atoms, height):
        initial = attach_adsorbate(COPPER, atoms, COPPER.positions[-1] + [0, 0, height])
        return find_anomaly(initial, initial.positions)

    carbon_monoxide = Atoms("CO", [(0, 0, 0), (0, 0, 1.14)])
    assert (
        find_anomaly_at_height("OH", 4.2)
        == find_anomaly_at_height(carbon_monoxide, 6)
        == "desorbed"
    )
    assert find_anomaly_at_height(carbon_monoxide, 4.2) is None

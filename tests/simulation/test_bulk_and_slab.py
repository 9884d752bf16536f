"""Relaxation of bulks, and the selection and relaxation of terminations."""

from dataclasses import replace

import numpy as np
import pytest
import spglib
from ase.build import bulk, fcc100, fcc111
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ase.spacegroup import crystal
from scipy.optimize import minimize_scalar
from support.crystals import COPPER, make_equivalent_crystal, make_on_top_adatom_slab, prepare_slab
from support.models import get_relaxer

from aedflow.optimize.runner import RelaxationError, Relaxer
from aedflow.optimize.settings import RelaxSettings
from aedflow.simulation import slab
from aedflow.simulation.bulk import relax_cell
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings

CUAU = bulk("CuAu", "cesiumchloride", a=3.09)
# Cu, Au, Au layers: a Cu-Au termination has two different sides, an Au-Au one equal sides.
CUAU2 = crystal(
    ["Cu", "Au"], [(0, 0, 0), (0.5, 0.5, 0.28)], spacegroup=123, cellpar=[2.8, 2.8, 6.5, 90, 90, 90]
)


@pytest.fixture(scope="module")
def emt():
    return get_relaxer("emt").potential


class NanPotential:
    batch_atoms = 100

    def __init__(self, potential):
        self.potential = potential

    def evaluate(self, structures, stress=False):
        predictions = self.potential.evaluate(structures, stress)
        return [
            replace(prediction, energy=np.nan, forces=prediction.forces * np.nan)
            for prediction in predictions
        ]


def compute_emt_energy(atoms):
    atoms.calc = EMT()
    return atoms.get_potential_energy()


def select_terminations(atoms, miller, potential, keep="lowest", seen_bulks=True):
    relaxer, settings = Relaxer(potential, RelaxSettings()), SlabSettings(terminations=keep)
    return choose_terminations(standardize_crystal(atoms), miller, settings, relaxer, seen_bulks)


def get_top_element(termination):
    return termination.ideal.symbols[termination.ideal.positions[:, 2].argmax()]


@pytest.mark.parametrize("initial_constant", [3.4, 3.9])
def test_a_bulk_relaxes_to_the_lattice_constant_of_lowest_energy(emt, initial_constant):
    best = minimize_scalar(lambda a: compute_emt_energy(bulk("Cu", a=a)), bounds=(3.4, 3.8)).x
    relaxed = relax_cell(standardize_crystal(bulk("Cu", a=initial_constant)).primitive, emt)
    np.testing.assert_allclose(relaxed.cell.lengths() * 2**0.5, best, atol=2e-3)


@pytest.mark.parametrize("atoms", [bulk("Cu", "bcc", a=2.9), bulk("Cu", "hcp", a=2.6, c=4), CUAU2])
def test_bulk_keeps_symmetry_and_facets_even_if_unstable(emt, atoms):
    def get_space_group(cell):
        return spglib.get_spacegroup(
            (cell.cell[:], cell.get_scaled_positions(), cell.numbers), 1e-4
        )

    standardized = standardize_crystal(atoms)
    relaxed = relax_cell(standardized.primitive, emt)
    assert get_space_group(relaxed) == get_space_group(atoms)
    assert replace(standardized, primitive=relaxed).get_distinct_millers(
        2
    ) == standardized.get_distinct_millers(2)
    assert compute_emt_energy(relaxed) < compute_emt_energy(standardized.primitive.copy())
    assert np.abs(relaxed.get_forces()).max() < 0.003
    assert np.abs(relaxed.get_stress()).max() < 3e-4


def test_non_finite_model_output_raises_relaxation_error(emt):
    with pytest.raises(RelaxationError, match="bulk could not be relaxed"):
        relax_cell(COPPER, NanPotential(emt))
    with pytest.raises(RelaxationError):
        select_terminations(COPPER, (1, 1, 1), NanPotential(emt))


def test_the_surface_energy_is_that_of_a_slab_relaxed_on_both_sides(emt):
    slab = fcc111("Cu", (1, 1, 8), a=3.6, vacuum=10)
    slab.calc = EMT()
    BFGS(slab, logfile=None).run(0.001)
    excess = slab.get_potential_energy() - 8 * compute_emt_energy(COPPER.copy())
    (result,) = select_terminations(COPPER, (1, 1, 1), emt)
    assert result.surface_energy == pytest.approx(excess / (2 * slab.cell.area(2)), rel=0.005)
    assert len(result.ideal) == 48
    displacements = np.linalg.norm(result.relaxed.positions - result.ideal.positions, axis=1)
    assert not displacements[result.ideal.get_tags() == 0].any()
    assert 0 < displacements.max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("atoms", "miller"), [(COPPER, (2, 1, 1)), (CUAU, (1, 0, 0))])
def test_incremental_bulk_energy_replaces_wrong_bulk_energy(emt, atoms, miller):
    class WrongForBulks:
        batch_atoms = emt.batch_atoms

        def evaluate(self, structures, stress=False):
            return [
                replace(
                    prediction,
                    energy=prediction.energy
                    + len(structure) * (structure.get_volume() < 16 * len(structure)),
                )
                for structure, prediction in zip(structures, emt.evaluate(structures), strict=True)
            ]

    expected = select_terminations(atoms, miller, emt)[0].surface_energy
    assert select_terminations(atoms, miller, WrongForBulks())[0].surface_energy != pytest.approx(
        expected, rel=0.1
    )
    result = select_terminations(atoms, miller, WrongForBulks(), seen_bulks=False)[0].surface_energy
    assert result == pytest.approx(expected, rel=0.005)


@pytest.mark.slow
def test_lowest_side_is_chosen_regardless_of_atom_order(emt):
    both = select_terminations(CUAU, (1, 0, 0), emt, "both_faces")
    assert sorted(map(get_top_element, both)) == ["Au", "Cu"]
    assert both[0].surface_energy == both[1].surface_energy
    assert compute_emt_energy(both[0].relaxed) < compute_emt_energy(both[1].relaxed)
    for atoms in (CUAU, CUAU[::-1], make_equivalent_crystal(CUAU, 3)):
        assert list(map(get_top_element, select_terminations(atoms, (1, 0, 0), emt))) == [
            get_top_element(both[0])
        ]


@pytest.mark.slow
def test_lowest_termination_is_chosen_regardless_of_order(emt, monkeypatch):
    all_terminations = select_terminations(CUAU2, (0, 0, 1), emt, "all")
    energies = [termination.surface_energy for termination in all_terminations]
    assert energies == sorted(energies)
    assert (len(energies), len(set(energies))) == (3, 2)
    lowest_cut = [
        termination
        for termination in all_terminations
        if termination.cut == all_terminations[0].cut
    ]
    assert len(select_terminations(CUAU2, (0, 0, 1), emt, "both_faces")) == len(lowest_cut)
    find_terminations = slab.find_distinct_terminations
    monkeypatch.setattr(
        slab, "find_distinct_terminations", lambda *arguments: find_terminations(*arguments)[::-1]
    )
    (chosen,) = select_terminations(CUAU2, (0, 0, 1), emt)
    np.testing.assert_allclose(
        chosen.relaxed.positions, all_terminations[0].relaxed.positions, atol=1e-6
    )


@pytest.mark.slow
def test_surface_energy_is_independent_of_slab_size(emt):
    relaxer, standardized = Relaxer(emt, RelaxSettings()), standardize_crystal(CUAU)
    small, large = (
        choose_terminations(standardized, (1, 1, 0), settings, relaxer, True)[0]
        for settings in (SlabSettings(), SlabSettings(min_thickness=14, image_distance=12))
    )
    assert len(large.ideal) > 3 * len(small.ideal)
    assert large.surface_energy == pytest.approx(small.surface_energy, rel=0.02)


def test_rattling_leaves_saddle_point_and_preserves_stable_slab(emt):
    relaxer, saddle_slab = Relaxer(emt, RelaxSettings()), make_on_top_adatom_slab()
    saddle_result = relaxer.relax([saddle_slab], is_reference=True)[0]

    rattled = slab.relax_with_rattling(saddle_slab, relaxer)

    assert compute_emt_energy(rattled) < saddle_result.energy - 0.3
    fixed = saddle_slab.get_tags() == 0
    np.testing.assert_array_equal(rattled.positions[fixed], saddle_slab.positions[fixed])
    flat = prepare_slab(fcc100("Cu", (2, 2, 2), a=3.6, vacuum=7), 14)
    displacements = slab.relax_with_rattling(flat, relaxer).positions - flat.positions
    assert np.abs(displacements[:, :2]).max() < 1e-4


@pytest.mark.slow
def test_copper_surface_energy_increases_from_111_to_100_to_110():
    potential = get_relaxer("7net-0").potential
    copper = relax_cell(standardize_crystal(COPPER).primitive, potential)
    assert copper.cell.lengths()[0] * 2**0.5 == pytest.approx(3.62, abs=0.03)  # PBE's
    facets = [(1, 1, 1), (1, 0, 0), (1, 1, 0)]
    joules = [
        16.02 * select_terminations(copper, miller, potential)[0].surface_energy
        for miller in facets
    ]
    assert 1.0 < joules[0] < joules[1] < joules[2] < 1.8

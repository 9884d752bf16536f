"""The search for the distinct minima of one adsorbate on one slab."""

from functools import cache

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.optimize import LBFGS
from scipy.stats import wasserstein_distance
from support.crystals import make_on_top_adatom_slab, prepare_slab
from support.models import build_library_calculator, get_model_card, get_relaxer

from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.runner import RelaxationError, Relaxer
from aedflow.optimize.settings import DuplicateSettings, RelaxSettings
from aedflow.simulation.adsorption.classification import find_distinct_configurations
from aedflow.simulation.adsorption.repeated_starts import remove_repeated_configurations
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.bulk import PotentialCalculator
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.adsorbate.molecule import Adsorbate, resolve_adsorbate
from aedflow.structures.adsorbate.placement import place_adsorbate
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings, StartSettings
from aedflow.structures.surface.lattice import SurfaceSymmetry, compute_periodic_distances
from aedflow.structures.tags import ADSORBATE, FIXED

pytestmark = pytest.mark.filterwarnings("ignore:No tensor product accelerator")

ADSORBATES = ["H", "OH", "OCHO", "OCH3"]
COPPER = prepare_slab(fcc111("Cu", (3, 3, 2), a=3.62, vacuum=7), 14)
OXYGEN = Adsorbate("O", Atoms("O"), [0], [])


@cache
def search_on_copper(name):
    return search_adsorption_minima(
        resolve_adsorbate(name), COPPER, COPPER, 0, get_relaxer("7net-0"), SearchOptions()
    )


@cache
def get_copper_facets():
    """Return the six facets within the paper's Miller index limit."""
    copper = standardize_crystal(bulk("Cu", a=3.62))
    return [
        choose_terminations(copper, miller, SlabSettings(), get_relaxer("7net-0"), True)[0]
        for miller in copper.get_distinct_millers(2)
    ]


def make_options(**start_options):
    return SearchOptions(StartSettings(**start_options))


def get_kept_energies(adsorption):
    rows = adsorption.to_rows(DuplicateSettings())
    return {row["start"]: row["energy"] for row in rows if row["status"] == "kept"}


def make_initial_configurations(name, orientations=1, seed=0):
    symmetry = SurfaceSymmetry.from_slab(COPPER)
    return list(
        place_adsorbate(resolve_adsorbate(name), COPPER, COPPER, symmetry, orientations, [seed])
    )


@pytest.mark.slow
def test_kept_structures_meet_fmax_with_reference_calculator():
    calculator = build_library_calculator(get_model_card("7net-0"))
    for result in map(search_on_copper, ADSORBATES):
        assert get_kept_energies(result)
        for start, energy in get_kept_energies(result).items():
            atoms = result.get_structure(start)
            assert (
                compute_max_norm(calculator.get_forces(atoms)[atoms.get_tags() != FIXED])
                < 0.03 + 1e-3
            )
            total = calculator.get_potential_energy(atoms)
            assert total - result.slab_energy == pytest.approx(energy, abs=1e-3)


# Formate has many shallow high-energy minima, which are found by chance. Its bound is the largest
# AED shift observed between seeds.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bound"), [("H", 0.03), ("OH", 0.03), ("OCH3", 0.03), ("OCHO", 0.08)]
)
def test_doubling_orientations_does_not_shift_aed(name, bound):
    def compute_aed(orientations):
        adsorptions = [
            search_adsorption_minima(
                resolve_adsorbate(name),
                termination.ideal,
                termination.relaxed,
                0,
                get_relaxer("7net-0"),
                make_options(orientations=orientations),
            )
            for termination in get_copper_facets()
        ]
        energies = [
            energy
            for adsorption in adsorptions
            for energy in get_kept_energies(adsorption).values()
        ]
        return energies, sum(len(adsorption.configurations) for adsorption in adsorptions)

    (single, count), (double, larger_count) = compute_aed(1), compute_aed(2)

    assert larger_count == 2 * count
    assert wasserstein_distance(single, double) < bound


@pytest.mark.slow
@pytest.mark.parametrize("name", ADSORBATES)
def test_early_stopping_predicts_the_same_duplicate_as_full_relaxation(name):
    step = get_copper_facets()[-2]
    early, complete = (
        search_adsorption_minima(
            resolve_adsorbate(name),
            step.ideal,
            step.relaxed,
            0,
            get_relaxer("7net-0"),
            SearchOptions(stop_early=stop),
        )
        for stop in (True, False)
    )

    stopped = [
        index
        for index, configuration in enumerate(early.configurations)
        if configuration.status == "duplicate"
    ]
    assert stopped
    assert "duplicate" not in {configuration.status for configuration in complete.configurations}
    converged = [
        configuration.energy
        for configuration in early.configurations
        if configuration.status == "kept"
    ]
    for start in stopped:
        short, long = early.configurations[start], complete.configurations[start]
        assert short.force_calls < long.force_calls
        assert short.energy in converged
        structures = [early.get_structure(start), complete.get_structure(start)]
        energies = [short.energy, long.energy]
        distinct = find_distinct_configurations(
            structures, energies, early.symmetry, DuplicateSettings()
        )
        assert len(distinct) == 1
    assert sorted(get_kept_energies(early).values()) == pytest.approx(
        sorted(get_kept_energies(complete).values()), abs=0.02
    )


@pytest.mark.slow
def test_early_stopping_is_independent_of_batch_size(monkeypatch):
    def run_search(batch_atoms):
        monkeypatch.setattr(get_relaxer("7net-0").potential, "batch_atoms", batch_atoms)
        result = search_adsorption_minima(
            resolve_adsorbate("OH"),
            COPPER,
            COPPER,
            0,
            get_relaxer("7net-0"),
            make_options(orientations=6),
        )
        return [
            (configuration.status, configuration.force_calls, configuration.energy)
            for configuration in result.configurations
        ]

    unbatched = run_search(1)

    assert "duplicate" in {status for status, _, _ in unbatched}
    assert run_search(70) == run_search(10_000) == unbatched


def test_lowest_energy_matches_lbfgs_with_half_the_force_calls():
    result = search_adsorption_minima(
        OXYGEN, COPPER, COPPER, 0, get_relaxer("emt"), SearchOptions()
    )

    initial_structures = [
        start.atoms
        for start in place_adsorbate(OXYGEN, COPPER, result.slab, result.symmetry, 1, [0])
    ]
    relaxations = get_relaxer("emt").relax(
        initial_structures
    )  # as LBFGS, these stop wherever the forces vanish
    energies, force_calls = [], 0
    for atoms in initial_structures:
        atoms.calc = build_library_calculator(get_model_card("emt"))
        optimizer = LBFGS(atoms, logfile=None)
        optimizer.run(0.03)
        energies.append(atoms.get_potential_energy() - result.slab_energy)
        force_calls += optimizer.nsteps + 1
    assert min(get_kept_energies(result).values()) < min(energies) + 0.002
    assert 2 * sum(relaxation.force_calls for relaxation in relaxations) < force_calls


@pytest.mark.slow
def test_energies_refer_to_lower_slab_found_via_adsorbate():
    slab = make_on_top_adatom_slab()
    metastable = get_relaxer("emt").relax([slab], is_reference=True)[0]

    result = search_adsorption_minima(OXYGEN, slab, slab, 0, get_relaxer("emt"), SearchOptions())

    assert result.slab_energy < metastable.energy - 0.3
    [prediction] = get_relaxer("emt").potential.evaluate([result.slab])
    assert prediction.energy == pytest.approx(result.slab_energy, abs=1e-6)


@pytest.mark.slow
def test_adsorbates_share_the_slab_of_a_nearly_unstable_facet():
    """On Zn(110), H drives the rattled slab over 1 eV lower, and formate does not."""
    zinc = standardize_crystal(bulk("Zn", a=2.65, c=5.0))
    relaxer = get_relaxer("7net-0")
    [termination] = choose_terminations(zinc, (1, 1, 0), SlabSettings(), relaxer, True)
    unrelaxed, relaxed = relaxer.potential.evaluate([termination.ideal, termination.relaxed])

    hydrogen = search_adsorption_minima(
        resolve_adsorbate("H"),
        termination.ideal,
        termination.relaxed,
        0,
        relaxer,
        make_options(every_site=False),
    )

    assert relaxed.energy < unrelaxed.energy - 1
    assert hydrogen.slab_energy == pytest.approx(relaxed.energy, abs=0.005)


@pytest.mark.slow
def test_every_site_adds_starts_only_where_the_slab_has_lost_its_symmetry():
    def run_search(slab):
        regular, extended = (
            search_adsorption_minima(
                OXYGEN, slab, slab, 0, get_relaxer("emt"), make_options(every_site=every_site)
            )
            for every_site in (False, True)
        )
        return [
            (
                len(adsorption.configurations),
                min(get_kept_energies(adsorption).values()) + adsorption.slab_energy,
            )
            for adsorption in (regular, extended)
        ]

    (count, lowest), (larger_count, lower) = run_search(make_on_top_adatom_slab())

    assert larger_count > count
    assert lower < lowest + 0.005
    assert len(set(run_search(COPPER))) == 1


@cache
def search_on_reconstructed_slab(every_site):
    """N on RuV(100), whose Ru slides by 0.4 Å and so closes the fourfold hollows."""
    crystal = standardize_crystal(bulk("RuV", "cesiumchloride", a=3.014))
    model = get_relaxer("7net-0")
    terminations = choose_terminations(
        crystal, (1, 0, 0), SlabSettings(image_distance=5), model, True
    )
    [termination] = [
        termination
        for termination in terminations
        if termination.ideal.symbols[termination.ideal.positions[:, 2].argmax()] == "Ru"
    ]
    nitrogen = resolve_adsorbate("N")
    return termination, search_adsorption_minima(
        nitrogen,
        termination.ideal,
        termination.relaxed,
        0,
        model,
        make_options(every_site=every_site),
    )


@pytest.mark.slow
def test_a_reconstructed_facet_gets_more_sites_and_no_more_weight():
    regular, default = (search_on_reconstructed_slab(every_site)[1] for every_site in (False, True))

    assert len(get_kept_energies(default)) > len(get_kept_energies(regular))
    assert default.weight * len(get_kept_energies(default)) == pytest.approx(
        len(get_kept_energies(regular))
    )


def test_an_adsorbate_can_undo_a_reconstruction():
    termination, result = search_on_reconstructed_slab(True)
    top = termination.ideal.positions[termination.ideal.positions[:, 2].argmax()]
    in_hollow = termination.ideal + Atoms("N", [top + np.array([1.507, 1.507, 0.5])])
    in_hollow.calc = PotentialCalculator(get_relaxer("7net-0").potential)
    LBFGS(in_hollow, logfile=None).run(0.03)

    assert compute_max_norm(termination.relaxed.positions - termination.ideal.positions) > 0.3
    assert (
        min(get_kept_energies(result).values()) + result.slab_energy
        < in_hollow.get_potential_energy() + 0.02
    )


def test_only_starts_with_the_same_site_and_orientation_are_repeats():
    def count_remaining(name, symmetry, seed):
        regular = make_initial_configurations(name)
        candidates = list(
            place_adsorbate(resolve_adsorbate(name), COPPER, COPPER, symmetry, 1, [seed])
        )
        remaining = remove_repeated_configurations(candidates, regular, symmetry)
        return len(candidates), len(regular), len(remaining)

    full_symmetry = SurfaceSymmetry.from_slab(COPPER)
    translations_only = SurfaceSymmetry(full_symmetry.lattice, np.eye(3)[None], np.zeros((1, 3)))

    # One top site, three bridges and two hollows, of which two bridges are new.
    assert count_remaining("H", translations_only, seed=1) == (6, 4, 2)
    assert count_remaining("OCHO", full_symmetry, seed=0)[2] == 0
    assert count_remaining("OCHO", full_symmetry, seed=1)[2] > 0


def test_unconverged_starts_are_counted_and_not_kept():
    one_step_relaxer = Relaxer(get_relaxer("emt").potential, RelaxSettings(max_steps=1))

    rows = search_adsorption_minima(
        OXYGEN, COPPER, COPPER, 0, one_step_relaxer, SearchOptions()
    ).to_rows(DuplicateSettings())

    assert {(row["status"], row["force_calls"]) for row in rows} == {("unconverged", 1)}


def test_a_model_that_fails_on_most_starts_fails_the_adsorbate():
    class OutOfMemoryPotential:
        batch_atoms = 1

        def evaluate(self, structures):
            if len(structures[0]) > len(COPPER):
                raise MemoryError
            return get_relaxer("emt").potential.evaluate(structures)

    with pytest.raises(RelaxationError, match="4 of 4 relaxations failed: out of memory"):
        search_adsorption_minima(
            OXYGEN,
            COPPER,
            COPPER,
            0,
            Relaxer(OutOfMemoryPotential(), RelaxSettings()),
            SearchOptions(),
        )


@pytest.mark.parametrize("name", ADSORBATES)
def test_initial_configurations_touch_slab_and_are_reproducible(name):
    first = make_initial_configurations(name)

    assert [start.atoms for start in make_initial_configurations(name, 2)[: len(first)]] == [
        start.atoms for start in first
    ]
    assert name == "H" or make_initial_configurations(name, seed=1)[0].atoms != first[0].atoms
    assert ("pair" in {start.site_kind for start in first}) == (name == "OCHO")
    for start in first:
        molecule = start.atoms.positions[start.atoms.get_tags() == ADSORBATE]
        nearest = compute_periodic_distances(molecule, COPPER.positions, COPPER.cell[:2]).min()
        assert nearest == pytest.approx(1.65 if name == "H" else 2.0, abs=0.2)

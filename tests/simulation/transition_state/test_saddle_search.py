"""Transition states compared with ASE's NEB and Vibrations, and the other results of a search."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import add_adsorbate, fcc111, hcp0001
from ase.mep import NEB
from ase.optimize import BFGS
from ase.vibrations import Vibrations
from support.crystals import prepare_slab
from support.dissociations import resolve_dissociation

from aedflow.io.journal import Journal
from aedflow.optimize.batch import run_batched
from aedflow.optimize.runner import copy_with_positions
from aedflow.potentials.base import Prediction
from aedflow.simulation.adsorption.search import SearchOptions
from aedflow.simulation.bulk import PotentialCalculator
from aedflow.simulation.transition_state import search
from aedflow.simulation.transition_state.results import NO_BARRIER, SEARCH_FAILED, VERIFIED
from aedflow.simulation.transition_state.search import search_transition_state
from aedflow.simulation.transition_state.verification import (
    NO_IMAGINARY_MODE,
    Verification,
    verify_saddle,
)
from aedflow.structures.surface.metadata import SurfaceMetadata

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:No tensor product accelerator"),
]

COPPER = prepare_slab(fcc111("Cu", (2, 2, 2), a=3.62, vacuum=7), 14)


class FaultInjectingPotential:
    """Counts force calls, raises after `max_calls`, and returns NaN above `max_atoms`."""

    def __init__(self, potential, max_calls=np.inf, max_atoms=np.inf):
        self.potential, self.batch_atoms = potential, potential.batch_atoms
        self.max_calls, self.max_atoms = max_calls, max_atoms
        self.call_count = 0

    def evaluate(self, structures, stress=False):
        if self.call_count >= self.max_calls:
            raise InterruptedError
        self.call_count += len(structures)
        if len(structures[0]) > self.max_atoms:
            return [Prediction(np.nan, np.zeros((len(atoms), 3))) for atoms in structures]
        return self.potential.evaluate(structures, stress)


def split_hydroxyl():
    return resolve_dissociation(["OH*"], ["O*", "H*"])


@pytest.fixture(scope="module")
def hydroxyl_saddle(sevennet):
    potential = FaultInjectingPotential(sevennet.potential)
    result = search_transition_state(
        split_hydroxyl(), COPPER, replace(sevennet, potential=potential)
    )
    assert result.status == VERIFIED
    assert result.force_calls == potential.call_count
    return result


@pytest.fixture(scope="module")
def adjacent_minima(hydroxyl_saddle, sevennet):
    minima = []
    for change in (-0.25, 0.25):
        atoms, bond = hydroxyl_saddle.atoms.copy(), hydroxyl_saddle.bond
        atoms.set_distance(*bond, change, fix=0, add=True)
        minima.append(copy_with_positions(atoms, sevennet.relax([atoms])[0].positions))
    return minima


@pytest.mark.slow
def test_energy_matches_climbing_image_neb(hydroxyl_saddle, adjacent_minima, sevennet):
    initial, final = adjacent_minima
    images = [initial.copy() for _ in range(4)] + [final.copy()]
    for image in images:
        image.calc = PotentialCalculator(sevennet.potential)
    band = NEB(images, climb=True, method="improvedtangent")
    band.interpolate("idpp", apply_constraint=True)
    assert BFGS(band, logfile=None).run(fmax=0.05, steps=150)
    highest = max(image.get_potential_energy() for image in images)
    assert hydroxyl_saddle.energy == pytest.approx(highest, abs=0.02)


def test_frequencies_match_ase(hydroxyl_saddle, sevennet, tmp_path):
    atoms = hydroxyl_saddle.atoms.copy()
    atoms.calc = PotentialCalculator(sevennet.potential)
    vibrations = Vibrations(atoms, indices=hydroxyl_saddle.bond, name=tmp_path / "vibrations")
    vibrations.run()
    imaginary, *real = vibrations.get_frequencies()
    assert hydroxyl_saddle.imaginary_frequency == pytest.approx(imaginary.imag, abs=2)
    assert hydroxyl_saddle.frequencies == pytest.approx(np.real(real), abs=2)


def test_minimum_is_rejected(adjacent_minima, sevennet):
    calculation = verify_saddle(adjacent_minima[0], split_hydroxyl())
    [(_, verification)] = run_batched([(0, calculation)], sevennet.potential)
    assert verification.rejection == NO_IMAGINARY_MODE


def test_interrupted_search_resumes_from_its_journal(hydroxyl_saddle, sevennet, tmp_path):
    def run_search(potential):
        relaxer = replace(sevennet, potential=potential, journal=Journal(tmp_path / "result"))
        return search_transition_state(split_hydroxyl(), COPPER, relaxer)

    with pytest.raises(InterruptedError):
        run_search(FaultInjectingPotential(sevennet.potential, max_calls=60))
    potential = FaultInjectingPotential(sevennet.potential)
    resumed = run_search(potential)
    assert resumed.energy == hydroxyl_saddle.energy
    assert resumed.force_calls == hydroxyl_saddle.force_calls
    assert potential.call_count < resumed.force_calls - 40
    replayed = run_search(FaultInjectingPotential(sevennet.potential, max_calls=0))
    assert np.array_equal(replayed.frequencies, hydroxyl_saddle.frequencies)


def test_hydrogen_has_a_barrier_on_copper(sevennet):
    result = search_transition_state(resolve_dissociation(["H2"], ["H*", "H*"]), COPPER, sevennet)
    assert result.status == VERIFIED
    assert 0.8 < result.atoms.get_distance(*result.bond) < 1.5


def test_oxygen_has_no_barrier_on_titanium(sevennet):
    titanium = prepare_slab(hcp0001("Ti", (2, 2, 2), vacuum=7), 14)
    result = search_transition_state(resolve_dissociation(["O2"], ["O*", "O*"]), titanium, sevennet)
    assert (result.status, result.atoms) == (NO_BARRIER, None)


def test_descent_from_far_above_the_molecule_is_not_barrierless(sevennet, monkeypatch):
    """Every climb stops at its first, strained structure, whose descent is taken as successful."""

    def accept_descent(atoms, _):
        yield atoms
        return Verification(1)

    monkeypatch.setattr(search, "CLIMB_STAGES", ((0.0, 1.0), (1.0, 1.0)))
    monkeypatch.setattr(search, "verify_barrierless", accept_descent)
    result = search_transition_state(split_hydroxyl(), COPPER, sevennet)
    assert result.status == SEARCH_FAILED
    assert "no maximum" in result.reason


def test_search_fails_at_the_force_call_limit(sevennet, monkeypatch):
    monkeypatch.setattr(search, "MAX_SEARCH_FORCE_CALLS", 20)
    result = search_transition_state(split_hydroxyl(), COPPER, sevennet)
    assert (result.status, result.atoms) == (SEARCH_FAILED, None)
    assert "force-call limit" in result.reason
    assert result.force_calls < 50


def test_preadsorbed_oxygen_on_a_random_alloy_is_a_spectator(sevennet):
    slab = fcc111("Cu", (3, 2, 2), a=3.62, vacuum=7)
    slab.symbols[[1, 4, 6, 8]] = "Ni"
    add_adsorbate(slab, "O", 1.2, "fcc")
    metadata = SurfaceMetadata(cover=[12], shares={"Cu": 2 / 3, "Ni": 1 / 3})
    result = search_transition_state(
        split_hydroxyl(), prepare_slab(slab, 14), sevennet, SearchOptions(metadata=metadata)
    )
    assert result.status == VERIFIED
    assert result.atoms.get_distances(12, list(result.bond), mic=True).min() > 2
    assert result.atoms.get_all_distances(mic=True)[np.ix_(result.bond, [6, 8])].min() < 2


def test_search_is_repeated_on_a_lower_clean_slab(sevennet):
    slab = fcc111("Cu", (2, 2, 2), a=3.62, vacuum=7)
    add_adsorbate(slab, "Cu", 2.3, "ontop")  # only symmetry keeps it from a hollow site
    slab = prepare_slab(slab, 14)
    [metastable] = sevennet.relax([slab], is_reference=True)
    result = search_transition_state(split_hydroxyl(), slab, sevennet)
    assert result.status == VERIFIED
    assert result.slab_energy < metastable.energy - 0.2
    [clean] = sevennet.potential.evaluate([result.slab])
    assert result.slab_energy == pytest.approx(clean.energy, abs=1e-3)


def test_model_failure_is_a_failed_search_without_an_energy(emt):
    potential = FaultInjectingPotential(emt.potential, max_atoms=len(COPPER))
    result = search_transition_state(split_hydroxyl(), COPPER, replace(emt, potential=potential))
    assert result.status == SEARCH_FAILED
    assert "not a number" in result.reason
    assert np.isnan(result.energy)

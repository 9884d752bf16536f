"""Batching, resuming and shared batches change no result, and failures are isolated."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import add_adsorbate, fcc111
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from aedflow.io.journal import Journal
from aedflow.optimize.batch import run_batched
from aedflow.optimize.relaxation import relax_structure
from aedflow.optimize.runner import (
    RelaxationError,
    Relaxer,
    compute_journal_key,
    copy_with_positions,
)
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.base import Prediction
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.structures.tags import FIXED, build_tagged_atoms

FMAX = 0.03


class RecordingPotential:
    """EMT that records batch sizes, limits its memory, and injects the faults in `info`."""

    def __init__(self, batch_atoms, max_atoms=np.inf):
        self.emt = load_potential(resolve_model_card(ModelSettings(name="emt")), "cpu")
        self.batch_atoms, self.max_atoms, self.batch_sizes = batch_atoms, max_atoms, []

    def evaluate(self, structures, stress=False):
        faults = [atoms.info.get("fault") for atoms in structures]
        if "memory" in faults or sum(map(len, structures)) > self.max_atoms:
            raise MemoryError
        for fault in faults:
            if isinstance(fault, BaseException):
                raise fault
        self.batch_sizes.append(len(structures))
        return [
            Prediction(actual.energy, actual.forces * np.nan) if fault == "nan" else actual
            for fault, actual in zip(faults, self.emt.evaluate(structures), strict=True)
        ]


def build_adslab(seed, size=(1, 1, 2), fault=None):
    """Build a rattled adslab whose fixed atoms keep large forces."""
    slab = fcc111("Cu", size, vacuum=6)
    add_adsorbate(slab, "H", 1.2, "fcc")
    slab.rattle(0.04 * (1 + seed % 4), seed=seed)
    atoms = build_tagged_atoms(
        slab.numbers, slab.positions, slab.cell, [*(slab.get_tags()[:-1] == 1), 2]
    )
    atoms.info["fault"] = fault
    return atoms


def build_unequal_adslabs():
    return [
        build_adslab(i, size) for i, size in enumerate([(2, 2, 3), (1, 1, 3), (2, 1, 4), (1, 2, 3)])
    ]


def relax_batched(structures, potential, max_steps=100):
    calculations = (relax_structure(atoms, FMAX, max_steps) for atoms in structures)
    results = dict(run_batched(enumerate(calculations), potential))
    return [results[index] for index in range(len(structures))]


def assert_same(actual, expected):
    for first, second in zip(actual, expected, strict=True):
        assert first.force_calls == second.force_calls
        assert first.energy == pytest.approx(second.energy, abs=1e-8)
        assert_allclose(first.positions, second.positions, atol=1e-6)


def test_batched_results_match_serial_results_and_keep_fixed_atoms():
    structures, batched = build_unequal_adslabs(), RecordingPotential(1000)

    results = relax_batched(structures, batched)

    assert batched.batch_sizes[0] == 4
    assert len({result.force_calls for result in results}) > 1
    assert_same(results, relax_batched(structures, RecordingPotential(1)))
    for atoms, original, result in zip(structures, build_unequal_adslabs(), results, strict=True):
        assert atoms == original
        fixed = atoms.get_tags() == FIXED
        assert_array_equal(result.positions[fixed], atoms.positions[fixed])
        atoms.positions[:] = result.positions
        forces = np.linalg.norm(batched.evaluate([atoms])[0].forces, axis=1)
        assert forces[~fixed].max() < FMAX < forces[fixed].max()


class HarmonicPotential:
    """Springs of unequal stiffness to the nearest point of a grid, independent of BLAS."""

    def __init__(self, batch_atoms):
        self.batch_atoms, self.batch_sizes = batch_atoms, []

    def evaluate(self, structures, stress=False):
        self.batch_sizes.append(len(structures))
        offsets = [atoms.positions - np.rint(atoms.positions) for atoms in structures]
        return [Prediction((x**2 * [1, 2, 5]).sum() / 2, -x * [1, 2, 5]) for x in offsets]


def test_results_are_bitwise_independent_of_batch_size_and_thread_count():
    structures = [build_adslab(seed, (7, 7, 2)) for seed in range(3)]
    with threadpool_limits(1):
        expected = relax_batched(structures, HarmonicPotential(1), max_steps=12)

    with threadpool_limits(2, "blas"):
        limits = threadpool_info()
        relaxer = Relaxer(HarmonicPotential(1000), RelaxSettings(max_steps=12))
        results = relaxer.relax(structures) + relaxer.run_concurrently(make_tasks(structures))
        assert threadpool_info() == limits

    for result, reference in zip(results, 2 * expected, strict=True):
        assert_array_equal(result.positions, reference.positions)


def test_probe_evaluates_its_modes_together_within_batch_size():
    atoms = build_adslab(0)
    [minimum] = relax_batched([atoms], HarmonicPotential(1))
    relaxed = [(copy_with_positions(atoms, minimum.positions), minimum.forces)]
    large, small = HarmonicPotential(1000), HarmonicPotential(1)

    [together], [separate] = (
        Relaxer(potential, RelaxSettings()).check_curvature(relaxed, np.empty((0, 0)))
        for potential in (large, small)
    )

    assert large.batch_sizes[0] == 3
    assert small.batch_sizes == [1] * together.force_calls
    assert separate.force_calls == together.force_calls
    assert_array_equal(relaxed[0][0].positions, minimum.positions)


@pytest.mark.slow
def test_nan_and_memory_failures_do_not_affect_other_structures():
    faults = {17: "nan", 60: "memory"}
    potential = RecordingPotential(90)

    results = relax_batched([build_adslab(i, fault=faults.get(i)) for i in range(100)], potential)

    assert [i for i, result in enumerate(results) if not result.max_force < FMAX] == [17, 60]
    assert "not a number" in results[17].failure
    assert "out of memory" in results[60].failure
    assert potential.batch_atoms == 90


def test_batch_size_shrinks_after_memory_errors():
    structures, potential = (
        [build_adslab(seed) for seed in range(8)],
        RecordingPotential(1000, max_atoms=7),
    )

    assert_same(
        relax_batched(structures, potential), relax_batched(structures, RecordingPotential(1))
    )
    assert potential.batch_atoms <= 7


def test_batch_stays_full_and_calculations_start_lazily():
    calculations = ((n, relax_structure(build_adslab(n), FMAX, 100)) for n in range(100))
    potential = RecordingPotential(12)
    completed = run_batched(calculations, potential)

    for _ in range(6):
        next(completed)

    assert set(potential.batch_sizes) == {4}
    assert next(calculations)[0] <= 6 + 4


def test_unconverged_relaxation_stops_at_max_steps_and_is_rejected():
    relaxer = Relaxer(RecordingPotential(1), RelaxSettings(max_steps=2))

    [result] = relaxer.relax(build_unequal_adslabs()[:1])

    assert (result.force_calls, result.failure) == (2, "")
    with pytest.raises(RelaxationError, match=r"the slab .* remains"):
        relaxer.require_converged(result, "the slab")


def test_restart_skips_journaled_relaxations(tmp_path):
    def make_relaxer():
        return Relaxer(RecordingPotential(1), RelaxSettings(), Journal(tmp_path / "result"))

    structures = build_unequal_adslabs()
    structures[2].info["fault"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        make_relaxer().relax(structures)

    resumed = make_relaxer()
    results = resumed.relax(build_unequal_adslabs())

    assert_same(results, relax_batched(build_unequal_adslabs(), RecordingPotential(1)))
    assert sum(resumed.potential.batch_sizes) == results[2].force_calls + results[3].force_calls


def test_journal_restores_results_exactly_from_base64_and_from_lists(tmp_path):
    structures = build_unequal_adslabs()[:2]
    journal = Journal(tmp_path / "result")
    expected = Relaxer(RecordingPotential(1), RelaxSettings(), journal).relax(structures)
    lists = {name: np.asarray(value).tolist() for name, value in vars(expected[0]).items()}
    journal.add(compute_journal_key(FMAX, structures[0]), lists)  # as in formats 1 and 2
    resumed = Relaxer(RecordingPotential(1), RelaxSettings(), Journal(tmp_path / "result"))

    results = resumed.relax(structures)

    assert not resumed.potential.batch_sizes
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_equal(vars(result), vars(reference))
        assert result.positions.flags.writeable


def test_early_stopped_result_is_reused_only_for_same_group(tmp_path):
    relaxer = Relaxer(RecordingPotential(1), RelaxSettings(), Journal(tmp_path / "result"))
    [minimum] = relax_batched(build_unequal_adslabs()[:1], RecordingPotential(1))

    def is_stopped_early(structures, known_minimum):
        return relaxer.relax(structures, early_stopping=lambda state: known_minimum)[
            0
        ].stopped_early

    assert is_stopped_early(build_unequal_adslabs()[:2], minimum)
    assert is_stopped_early(build_unequal_adslabs()[:2], None)
    assert not is_stopped_early(build_unequal_adslabs()[:1], None)


def make_tasks(structures):
    return [lambda relaxer, atoms=atoms: relaxer.relax([atoms])[0] for atoms in structures]


@pytest.mark.parametrize("max_atoms", [np.inf, 7])
def test_concurrent_tasks_share_batches_and_match_serial_results(max_atoms):
    structures, potential = (
        [build_adslab(seed) for seed in range(12)],
        RecordingPotential(1000, max_atoms),
    )

    results = Relaxer(potential, RelaxSettings()).run_concurrently(make_tasks(structures))

    assert_same(results, relax_batched(structures, RecordingPotential(1)))
    if max_atoms > 7:
        assert max(potential.batch_sizes) > 1
    else:
        assert potential.batch_atoms < 1000


def test_nested_tasks_share_batches():
    structures, potential = [build_adslab(seed) for seed in range(12)], RecordingPotential(1000)
    materials = [
        lambda relaxer, group=structures[first : first + 3]: relaxer.run_concurrently(
            make_tasks(group)
        )
        for first in range(0, 12, 3)
    ]

    results = Relaxer(potential, RelaxSettings()).run_concurrently(materials)

    assert_same(
        [result for group in results for result in group],
        relax_batched(structures, RecordingPotential(1)),
    )
    assert max(potential.batch_sizes) > 3


def test_concurrent_tasks_compute_soft_modes_of_one_slab_once():
    slab = build_adslab(0, (3, 3, 2))
    forces = HarmonicPotential(1).evaluate([slab])[0].forces[slab.get_tags() != FIXED]
    serial, shared = HarmonicPotential(1000), HarmonicPotential(1000)
    expected = Relaxer(serial, RelaxSettings()).get_soft_mode_forces(slab, forces)

    results = Relaxer(shared, RelaxSettings()).run_concurrently(
        3 * [lambda relaxer: relaxer.get_soft_mode_forces(slab, forces)]
    )

    assert sum(shared.batch_sizes) == sum(serial.batch_sizes) > 0
    for result in results:
        assert_array_equal(result, expected)


def test_failing_task_does_not_cancel_other_tasks(tmp_path):
    structures = [build_adslab(0, fault=ArithmeticError("broke")), *build_unequal_adslabs()]
    relaxer = Relaxer(RecordingPotential(1000), RelaxSettings(), Journal(tmp_path / "result"))

    with pytest.raises(ArithmeticError, match="broke"):
        relaxer.run_concurrently(make_tasks(structures))

    resumed = replace(relaxer, potential=RecordingPotential(1))
    resumed.relax(build_unequal_adslabs())
    assert not resumed.potential.batch_sizes


def test_keyboard_interrupt_cancels_all_tasks():
    structures = [build_adslab(0, fault=KeyboardInterrupt()), *map(build_adslab, range(1, 30))]
    potential = RecordingPotential(1)

    with pytest.raises(KeyboardInterrupt):
        Relaxer(potential, RelaxSettings()).run_concurrently(make_tasks(structures))

    assert len(potential.batch_sizes) < 100

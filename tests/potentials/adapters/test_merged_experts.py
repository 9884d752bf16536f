"""Merging UMA's experts per composition changes no prediction."""

from unittest.mock import Mock

import pytest
from numpy.testing import assert_allclose

from aedflow.potentials.loader import load_potential

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def fairchem_adapter():
    """The adapter's module, which loads each variant of the model once for all of these tests."""
    adapter = pytest.importorskip("aedflow.potentials.adapters.fairchem")
    load_unit, units = adapter._load_unit, {}

    def get_unit(card, device, **overrides):
        key = device, *overrides.items()
        if key not in units:
            units[key] = load_unit(card, device, **overrides)
        return units[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adapter, "_load_unit", get_unit)
        yield adapter


@pytest.fixture
def unmerged(models):
    potential = load_potential(models.get_card("uma"), "cpu")
    potential.can_merge = False
    return potential


@pytest.fixture
def batch(unequal_structures):
    """Two structures of each of two compositions, and one molecule."""
    terrace, water, step = unequal_structures
    rattled_copies = [terrace.copy(), step[::-1]]
    for atoms in rattled_copies:
        atoms.rattle(0.05, seed=5)
    return [terrace, water, step, *rattled_copies]


def assert_same(actual, expected):
    for first, second in zip(actual, expected, strict=True):
        assert first.energy == pytest.approx(second.energy, abs=1e-5)
        assert_allclose(first.forces, second.forces, atol=1e-6)


def test_large_groups_use_merged_units_and_others_share_a_batch(
    models, unmerged, batch, monkeypatch
):
    potential, runs = load_potential(models.get_card("uma"), "cpu"), []
    potential._merge_thresholds = 0, 10
    potential.evaluate(batch)
    run_unit = potential._run_unit

    def record_run(unit, structures, stress):
        runs.append((len(structures), getattr(unit.model.module.backbone, "num_experts", 0)))
        return run_unit(unit, structures, stress)

    monkeypatch.setattr(potential, "_run_unit", record_run)

    assert_same(potential.evaluate(batch), unmerged.evaluate(batch))
    assert runs == [(2, 0), (2, 0), (1, 2)]


def test_merging_starts_only_above_atom_thresholds(models, batch, monkeypatch, fairchem_adapter):
    monkeypatch.setitem(fairchem_adapter.FIRST_MERGE_ATOMS, "cpu", 1.5 * sum(map(len, batch)))
    monkeypatch.setitem(fairchem_adapter.NEXT_MERGE_ATOMS, "cpu", 10)
    potential, merged_counts = load_potential(models.get_card("uma"), "cpu"), []

    for _ in range(3):
        potential.evaluate(batch)
        merged_counts.append(potential._get_merged_unit.cache_info().currsize)

    assert (merged_counts[0], merged_counts[-1]) == (0, 2)  # never for the one small molecule


@pytest.mark.parametrize(
    ("atom_counts", "expected"),
    [([65], 1), ([3000, 2000], 2), ([3000, *[50] * 10], 1), ([50] * 20, 0)],
)
def test_gpu_merges_groups_unless_a_shared_call_is_faster(fairchem_adapter, atom_counts, expected):
    assert fairchem_adapter.count_groups_to_merge(atom_counts) == expected


def test_unmerged_batch_is_split_without_changing_predictions(
    unmerged, batch, monkeypatch, fairchem_adapter
):
    expected = unmerged.evaluate(batch)
    monkeypatch.setattr(fairchem_adapter, "MAX_UNMERGED_ATOMS", sum(map(len, batch)) - 1)
    run_unit = Mock(wraps=unmerged._run_unit)
    monkeypatch.setattr(unmerged, "_run_unit", run_unit)

    assert_same(unmerged.evaluate(batch), expected)
    assert run_unit.call_count == 2


@pytest.mark.parametrize("fault", ["no compiler", "other forces"])
def test_failed_merging_falls_back_to_unmerged_model(
    models, unmerged, batch, monkeypatch, caplog, fault
):
    potential = load_potential(models.get_card("uma"))
    potential.enable_immediate_merging()
    compute_outputs = potential._compute_outputs

    def inject_fault(unit, structures):
        actual = compute_outputs(unit, structures)
        if unit is potential._unmerged_unit:
            return actual
        if fault == "no compiler":
            raise RuntimeError(fault)
        return actual | {"forces": actual["forces"] + 0.01}

    monkeypatch.setattr(potential, "_compute_outputs", inject_fault)

    assert_same(potential.evaluate(batch), unmerged.evaluate(batch))
    assert caplog.text.count("without merged experts") == 1

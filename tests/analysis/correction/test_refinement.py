"""The selection of DFT relaxations, on tables with known true energies."""

from dataclasses import replace

import numpy as np
import pytest
from support.synthetic_dft import add_dft_samples, make_biased_rows
from support.synthetic_screening import make_alloy_names, make_screening, run_analysis

from aedflow.analysis.correction.lowest_states import list_leaders
from aedflow.analysis.correction.rate_weights import compute_rate_weights
from aedflow.analysis.correction.refinement import select_relaxations
from aedflow.dft.settings import RELAXATION_STEP_COUNT

NAMES = make_alloy_names(6)


@pytest.fixture(scope="module")
def rows():
    return add_dft_samples(make_biased_rows(NAMES, facets=2, sites=5)).assign(copies=1.0)


def analyze_rows(rows, relaxed_rows=(), **settings):
    table = rows.assign(relaxed_energy=rows["truth"][list(relaxed_rows)]).drop(columns="truth")
    return run_analysis(make_screening(table, needs_correction=True), **settings)


def refine_leaders(rows, leader_count, **settings):
    relaxed_rows = []
    while True:
        analysis = analyze_rows(rows, relaxed_rows, **settings)
        selected = select_relaxations(analysis, leader_count).index.tolist()
        if not selected:
            return analysis, rows.loc[relaxed_rows]
        assert not set(selected) & set(relaxed_rows)
        relaxed_rows += selected


@pytest.mark.slow
def test_leaders_are_references_and_first_of_the_ranking(rows):
    by_similarity = analyze_rows(rows, references=["Cu(111)"])
    candidates = by_similarity.tables["candidates"]["material"].tolist()
    assert list_leaders(by_similarity, 2) == ["Cu", *candidates[:2]]
    assert list_leaders(by_similarity, None) == ["Cu", *candidates]
    by_rate = analyze_rows(rows, references=["Cu"], reaction="her")
    fastest = by_rate.activity.materials.query("material != 'Cu'")["material"].tolist()
    assert list_leaders(by_rate, 3) == ["Cu", *fastest[:3]] != ["Cu", *candidates[:3]]
    assert list_leaders(analyze_rows(rows), 2) == NAMES


def test_rounds_end_with_the_true_lowest_states_of_the_leaders(rows):
    analysis, relaxed = refine_leaders(rows, 2, references=["Cu"])
    leaders = list_leaders(analysis, 2)
    keys = ["material", "adsorbate"]
    lowest = analysis.screening.configurations.groupby(keys)["energy"].min()[leaders]
    np.testing.assert_allclose(lowest, rows.groupby(keys)["truth"].min()[leaders], atol=1e-12)
    assert len(relaxed) <= 3 * len(lowest)


@pytest.mark.slow
def test_reaction_relaxes_only_states_that_control_the_rate(rows):
    analysis, relaxed = refine_leaders(rows, 2, reaction="her")
    assert set(relaxed["adsorbate"]) == {"H"}
    states = compute_rate_weights(analysis.activity, list_leaders(analysis, 2))
    relaxed_weight = states.loc[states["row"].isin(relaxed.index), "weight"].sum()
    assert relaxed_weight >= 0.8 * states["weight"].sum()


@pytest.mark.slow
def test_rate_weights_predict_the_change_of_the_rate(rows):
    table = rows.query("material == 'Cu'").assign(energy=rows["energy"] + 1.5)
    before, after = (
        run_analysis(make_screening(table.assign(energy=table["energy"] + shift)), reaction="her")
        for shift in (0, 0.05)
    )
    decades = (before.activity.materials["log_rate"] - after.activity.materials["log_rate"]).item()
    weight = compute_rate_weights(before.activity, ["Cu"])["weight"].sum()
    assert 0.05 * weight == pytest.approx(0.0592 * decades, rel=0.05)


@pytest.mark.parametrize(("step_budget", "expected_count"), [(0, 0), (2.9, 0), (3, 1), (6.5, 2)])
def test_cost_includes_steps_and_clean_slab_and_fits_budget(rows, step_budget, expected_count):
    analysis = analyze_rows(rows.query("facet == '(111)' and material == 'Cu'"))
    analysis = replace(
        analysis, screening=replace(analysis.screening, cost_estimator=lambda *_: 2.0)
    )
    selected = select_relaxations(analysis, 1, step_budget * RELAXATION_STEP_COUNT)
    assert (selected["cost"] / RELAXATION_STEP_COUNT).tolist() == [3, 2][:expected_count]


def test_excluded_rows_are_not_selected_again(rows):
    analysis = analyze_rows(rows, references=["Cu"])
    first = select_relaxations(analysis, 1).index
    assert len(first)
    assert select_relaxations(analysis, 1, excluded_rows=first).index.intersection(first).empty

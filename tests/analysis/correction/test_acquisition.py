"""The selection of DFT samples within a budget, on tables with known true energies."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.synthetic_dft import add_dft_samples, make_biased_rows, simulate_budget_rounds
from support.synthetic_screening import make_alloy_names, make_screening, run_analysis

from aedflow.analysis.correction.acquisition import (
    build_acquisition_targets,
    build_error_posterior,
    select_dft_samples,
)
from aedflow.analysis.correction.allocation import compute_single_point_budget
from aedflow.analysis.correction.gaussian_process import Posterior, TrainingSamples
from aedflow.report.html.page import render_page

NAMES = make_alloy_names(16)
DISTANT_MATERIALS = NAMES[8:]
LARGE_FACET = "(110)"


def estimate_core_hours(material, facet, adsorbate):
    return 6.0 if facet == LARGE_FACET else 1.0


@pytest.fixture(scope="module")
def rows():
    table = make_biased_rows(NAMES, sites=5)
    table[["energy", "truth"]] += (
        3.0 * table["material"].isin(DISTANT_MATERIALS).to_numpy()[:, None]
    )
    return table


@pytest.fixture(scope="module")
def unsampled(rows):
    return make_screening(rows.drop(columns="truth"), cost_estimator=estimate_core_hours)


def compute_total_cost(samples):
    slabs = samples.drop_duplicates(["material", "facet"])
    return sum(estimate_core_hours("", facet, "") for facet in [*samples["facet"], *slabs["facet"]])


@pytest.mark.parametrize("budget", [0, 1.9, 2, 7.5, 60])
def test_cost_of_samples_and_clean_slabs_is_within_budget(unsampled, budget):
    samples = select_dft_samples(run_analysis(unsampled, references=["Cu"]), budget).samples
    assert budget - 2 < compute_total_cost(samples) == samples["cost"].sum() <= budget
    assert samples.index.is_unique


@pytest.mark.slow
def test_selection_prefers_cheap_shared_slabs_and_resolves_top_ranks(rows, unsampled):
    dft_results = rows[["truth"]].set_axis(["dft_energy"], axis=1)
    paper_cost = compute_total_cost(add_dft_samples(rows).dropna(subset="dft_energy"))
    analysis = simulate_budget_rounds(unsampled, dft_results, paper_cost / 5, references=["Cu"])

    samples = analysis.tables["correction"]
    assert compute_total_cost(samples) <= paper_cost / 5
    assert (samples["facet"] == LARGE_FACET).mean() < 0.1
    assert samples["material"].isin(DISTANT_MATERIALS).mean() < 0.15
    assert len(samples) > 2 * len(samples.drop_duplicates(["material", "facet"]))
    true, raw, corrected = (
        result.tables["candidates"].set_index("material")["distance"]
        for result in (
            run_analysis(make_screening(rows.assign(energy=rows["truth"])), references=["Cu"]),
            run_analysis(unsampled, references=["Cu"]),
            analysis,
        )
    )
    top = true.index[:5]
    assert (corrected - true)[top].abs().mean() < (raw - true)[top].abs().mean() / 2


def test_single_points_find_lowest_state_that_model_puts_too_high():
    table = make_biased_rows(NAMES[:2], noise_std=0.1, adsorbates=["H"])
    table.loc[table["facet"] != "(111)", "energy"] += 1
    costly = table.query("material == 'Cu' and facet == @LARGE_FACET")
    hidden_row = costly.index[0]
    table.loc[hidden_row, "energy"] = table.query("material == 'Cu'")["energy"].min() + 0.01
    table["truth"] = table["energy"] + np.random.default_rng(0).normal(0, 0.1, len(table))
    table["dft_energy"] = table["truth"].where(table["facet"] == "(111)")
    screening = make_screening(
        table.drop(columns="truth"), needs_correction=True, cost_estimator=estimate_core_hours
    )
    analysis = run_analysis(screening, references=["Cu"])
    assert select_dft_samples(analysis, 12).samples["cost"].to_dict() == {hidden_row: 12}
    forecast = select_dft_samples(analysis, np.inf).samples
    assert forecast.index.is_unique
    assert hidden_row not in forecast.index[forecast["cost"].cumsum() <= 12]


@pytest.mark.parametrize(("budget", "expected"), [(20, 17), (40, 25), (100, 50), (400, 200)])
def test_small_budget_goes_to_single_points_first(budget, expected):
    assert compute_single_point_budget(budget, paper_cost=100) == pytest.approx(expected)


def test_predicted_error_matches_refitted_posterior(unsampled):
    analysis = run_analysis(unsampled, references=["Cu"])
    error_posterior = build_error_posterior(analysis.screening)
    samples = select_dft_samples(analysis, 30).samples
    targets = build_acquisition_targets(analysis, error_posterior, 100)
    prior = error_posterior.posterior
    points = samples.index.to_numpy()
    training_samples = TrainingSamples(
        prior.samples.features, points, 0.0 * points, 0 * points + error_posterior.target_std
    )
    updated = replace(
        error_posterior, posterior=Posterior(training_samples, prior.scales, prior.material_scales)
    )
    remaining_error = np.sqrt(targets.weights @ updated.compute_variances(targets.coefficients))
    # The fit retains each sample's noise, which the selection expects DFT to resolve.
    assert samples["error"].iloc[-1] == pytest.approx(remaining_error, rel=0.1)
    assert samples["error"].is_monotonic_decreasing


def test_reaction_selects_rate_model_sites_of_most_active_materials(unsampled):
    analysis = run_analysis(unsampled, reaction="her")
    samples = select_dft_samples(analysis, 30).samples
    assert samples.index.isin(analysis.activity.model.sites.rows.ravel()).mean() > 0.7
    assert (samples["adsorbate"] == "H").all()
    assert not samples["material"].isin(DISTANT_MATERIALS).any()


def test_without_a_ranking_every_material_gets_samples(unsampled):
    assert set(select_dft_samples(run_analysis(unsampled), 80).samples["material"]) == set(NAMES)


def test_reference_facet_is_sampled(unsampled):
    samples = select_dft_samples(run_analysis(unsampled, references=["Cu(100)"]), 60).samples
    assert samples.query("material == 'Cu'")["facet"].mode().item() == "(100)"


def test_facet_with_failed_sample_is_not_retried(unsampled):
    first = select_dft_samples(run_analysis(unsampled, references=["Cu"]), 2).samples
    failed = first.assign(dft_energy=np.nan, sample="chosen")
    retried = select_dft_samples(
        run_analysis(replace(unsampled, dft=failed), references=["Cu"]), 100
    ).samples
    assert len(retried)
    assert pd.merge(retried, first, on=["material", "facet"]).empty


@pytest.mark.parametrize("cost_estimator", [None, estimate_core_hours])
def test_report_forecasts_error_after_more_samples(rows, cost_estimator):
    table = add_dft_samples(rows).drop(columns="truth")
    analysis = run_analysis(
        make_screening(table, needs_correction=True, cost_estimator=cost_estimator),
        references=["Cu"],
    )
    [text] = re.findall(r'(?s)id="outlook">(.*?)</p>', render_page(analysis, {}))
    current_error, next_error, final_error = map(float, re.findall(r"(0\.\d+)\seV", text))
    assert current_error > next_error > final_error > 0
    assert ("core-hours" in text) == bool(cost_estimator)
    assert not any(f">{name}<" in text for name in DISTANT_MATERIALS)

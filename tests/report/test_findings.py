"""Test the quantities behind the reports' conclusions and caveats."""

from types import SimpleNamespace

import pandas as pd
import pytest
from support.synthetic_dft import add_dft_samples, make_biased_rows
from support.synthetic_screening import (
    make_alloy_names,
    make_energy_rows,
    make_screening,
    run_analysis,
)

from aedflow.nanoclusters.report.conclusion import describe_required_labels
from aedflow.nanoclusters.report.energy_error import EnergyError
from aedflow.nanoclusters.report.figures import mask_extrapolations, plot_learning_curves
from aedflow.nanoclusters.report.rank_sensitivity import add_rank_intervals
from aedflow.report.text.conclusion import build_conclusion
from aedflow.report.views.outliers import select_outlier_rows


def compute_rank_intervals(free_energies, error):
    points = pd.DataFrame(
        [
            (f"set/{name}", energy, 1)
            for name, energies in free_energies.items()
            for energy in energies
        ],
        columns=["cluster", "free_energy", "copies"],
    )
    ranking = points[["cluster"]].drop_duplicates().assign(rank=1)
    return add_rank_intervals(ranking, points, 0.1, {"set": EnergyError(error)}, seed=0)


def test_rank_intervals_widen_with_the_energy_error():
    sites = {"a": [0, 0, 0], "b": [0, 0.3, 0.3], "c": [0.3, 0.3, 0.3]}
    precise, noisy = compute_rank_intervals(sites, 0.01), compute_rank_intervals(sites, 1.0)
    assert precise["rank_low"].tolist() == precise["rank_high"].tolist() == [1, 2, 3]
    assert precise["chance_first"].tolist() == [1, 0, 0]
    assert noisy["chance_first"].tolist() == pytest.approx([1 / 3] * 3, abs=0.05)
    assert noisy["rank_high"].tolist() == [3, 3, 3]


@pytest.mark.parametrize(
    ("role", "expected"), [("site", [0.3, None, None]), ("train", [0.3, None, -0.6])]
)
def test_map_masks_flagged_predictions_and_those_below_every_site(role, expected):
    predictions = pd.DataFrame({"energy": [0.3, 1, -0.6], "extrapolation": [False, True, False]})
    points = pd.DataFrame({"role": ["train", role], "energy": [1.2, 0.37]})
    assert pd.Series(mask_extrapolations(predictions, points)).equals(pd.Series(expected))


def test_clusters_without_sites_in_the_window_tie_for_first_rank():
    table = compute_rank_intervals({"a": [2], "b": [-2]}, 0.01)
    assert table[["rank_low", "rank_high", "chance_first"]].to_numpy().tolist() == [[1, 2, 0.5]] * 2


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([0.09, 0.12, 0.05], "between 50 and 100"),
        ([0.09, 0.08, 0.05], "at most 30"),
        ([0.3, 0.09, 0.11], "would take more"),
    ],
)
def test_required_label_count_ignores_transient_error_minima(errors, expected):
    curve = {"size": [30, 50, 100], "error": errors}
    set_result = SimpleNamespace(name="a", model=True, experiments={"curve": curve})
    assert expected in describe_required_labels(set_result, 0.1)


@pytest.mark.parametrize("errors", [[0.15, 0.13, 0.12], [0.9, 0.2, 0.01]])
def test_learning_plots_have_a_legend_and_at_least_three_ticks(errors):
    curve = {"size": [30, 50, 64], "error": errors}
    similarity = {"distance": [0.5, 1], "mean": [0.1, 0.2], "std": [0.1, 0.1]}
    set_result = SimpleNamespace(
        learning_results={"soap": {"curve": curve, "similarity": similarity}},
        experiments={"sampling": {"random": curve}},
        rounds=[],
    )
    for axes in plot_learning_curves(set_result, 0.1).axes:
        assert axes.get_legend()
        for axis in (axes.xaxis, axes.yaxis):
            low, high = axis.get_view_interval()
            assert sum(low <= tick <= high for tick in axis.get_majorticklocs()) >= 3


def test_outlier_detection_tolerates_a_strongly_binding_material():
    rows = make_energy_rows(
        dict.fromkeys(make_alloy_names(20), 0) | {"Y": -2.5, "K": -9}, adsorbates=["H"]
    )
    analysis = run_analysis(make_screening(rows))
    assert set(select_outlier_rows(analysis.kept_configurations, analysis)["material"]) == {"K"}


def test_tested_material_is_ranked_but_not_proposed():
    screening = make_screening([("Cu", "H", 0), ("Ag", "H", 0.1), ("Au", "H", 0.3), ("Zn", "H", 1)])
    conclusion = build_conclusion(run_analysis(screening, references=["Cu"], tested=["Ag"]))
    [finding] = conclusion.findings
    assert finding.name == "Au"
    assert "It ranks 2 of 3, behind Ag" in finding.confidence_note
    assert "error is not known" in conclusion.remarks[-1]


def test_conclusion_names_the_adsorbates_that_the_stated_error_omits():
    rows = add_dft_samples(make_biased_rows(make_alloy_names(3)))
    rows.loc[rows["adsorbate"] == "OH", "dft_energy"] = None
    conclusion = build_conclusion(run_analysis(make_screening(rows, needs_correction=True)))
    assert conclusion.remarks[-1].endswith("The error of *OH was not sampled.")

"""Test the text on rates and stability: the conclusion, the terminal's summary and the methods."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support.synthetic_screening import make_screening, run_analysis

from aedflow.report.formatting import format_rate
from aedflow.report.text.barriers import tabulate_barrier_rules
from aedflow.report.text.caveats import collect_caveats, format_caveat_summary
from aedflow.report.text.conclusion import build_conclusion, format_best_candidates
from aedflow.report.text.methods import format_methods
from aedflow.report.text.rates import compare_with_reference, format_rate_with_interval
from aedflow.report.views.activity import compute_forward_barriers
from aedflow.report.views.rate_plots import build_rate_plots

COPPER_ENERGIES = {"H": -0.2, "OH": 0.2, "OCHO": -1.4, "OCH3": -2.0}  # eV


def make_rate_row(name, low, log_rate, high):
    row = {"material": name, "activity_rank_low": 1, "log_rate": log_rate}
    return row | {"log_rate_low": low, "log_rate_high": high}


def analyze_hydrogen_evolution(energies, **settings):
    screening = make_screening([(name, "H", energy) for name, energy in energies.items()])
    return run_analysis(screening, reaction="her", **settings)


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (2.54e-4, "2.5×10⁻⁴"),
        (9.97e-5, "1.0×10⁻⁴"),
        (0.031, "0.031"),
        (470, "470"),
        (3e5, "3.0×10⁵"),
    ],
)
def test_rate_has_two_significant_digits(rate, expected):
    assert format_rate(np.log10(rate)) == f"{expected} s⁻¹"


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((1.1, 2, 3), "faster than"),
        ((0.9, 2, 3), "overlap"),
        ((None, 2, 3), "overlap"),
        ((-4, -3, -1.1), "slower than"),
        ((-4, -3, None), "overlap"),
    ],
)
def test_rate_is_called_faster_only_if_the_intervals_are_disjoint(interval, expected):
    sentence = compare_with_reference(make_rate_row("Ag", *interval), make_rate_row("Cu", -1, 0, 1))
    assert [
        phrase for phrase in ("faster than", "slower than", "overlap") if phrase in sentence
    ] == [expected]


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((None, 1, 2), "10 s⁻¹ (90% interval up to 100)"),
        ((0, 1, None), "10 s⁻¹ (90% interval from 1 up)"),
        ((0, 1, 1), "10 s⁻¹ (an upper estimate; 90% interval 1 to 10)"),
        ((1, 1, 1), "10 s⁻¹ (90% interval 10 to 10)"),
    ],
)
def test_one_sided_interval_is_stated(interval, expected):
    assert format_rate_with_interval(make_rate_row("Ag", *interval)) == expected


def test_consumed_byproduct_is_stated_instead_of_a_selectivity():
    screening = make_screening([("Cu", name, energy) for name, energy in COPPER_ENERGIES.items()])
    without_co = run_analysis(screening, reaction="methanol")
    assert re.search(r"selectivity <?\d+%", format_best_candidates(without_co)[1])
    assert "selectivity" in build_rate_plots(without_co)
    with_co = run_analysis(screening, reaction={"name": "methanol", "pressures": {"CO": 100}})
    assert with_co.tables["materials"]["consumes_byproducts"].tolist() == [True]
    assert format_best_candidates(with_co)[1].count("selectivity undefined (consumes CO)") == 1
    assert build_conclusion(with_co).findings[0].detail == ""
    assert "selectivity" not in build_rate_plots(with_co)
    assert "No selectivity for 1 material" in [caveat.title for caveat in collect_caveats(with_co)]


def test_terminal_gives_intervals_and_passes_over_unstable_materials():
    analysis = analyze_hydrogen_evolution(
        {"Zn": -0.25, "Pt": -0.4, "Ir": -0.7, "Au": 0.4},
        references=["Ir"],
        resampling={"samples": 20, "model_error": 0.05},
    )
    assert analysis.activity.materials["material"][0] == "Zn"
    lines = format_best_candidates(analysis)
    assert lines[1].startswith("  2. Pt: ")
    assert "(90% interval" in lines[1]
    assert "overpotential" in lines[1]
    assert any("like Ir (90% interval: rank" in line for line in lines)
    assert "1 material unstable under reaction conditions" in format_caveat_summary(analysis)[0]
    assert [line.strip()[:16] for line in lines if "Zn" in line] == ["Zn: Zn dissolves"]
    conclusion = build_conclusion(analysis)
    assert [finding.name for finding in conclusion.findings] == ["Pt", "Pt"]
    assert "Zn" not in conclusion.headline
    assert "Zn: Zn dissolves" in conclusion.remarks[0]


def test_headline_says_that_the_best_candidate_is_slower_than_the_reference():
    resampling = {"samples": 10, "model_error": 0.01}
    analysis = analyze_hydrogen_evolution(
        {"Pt": -0.25, "Au": 0.6}, references=["Pt"], resampling=resampling
    )
    assert "However, Au is slower than Pt." in build_conclusion(analysis).headline


def test_nothing_is_recommended_if_every_material_is_unstable():
    conclusion = build_conclusion(analyze_hydrogen_evolution({"Zn": 0, "Mn": -0.5}))
    assert not conclusion.findings
    assert conclusion.headline.startswith("No material is recommended")


def test_material_of_unknown_stability_is_recommended_with_a_caveat():
    analysis = analyze_hydrogen_evolution({"sample 1": -0.25, "Au": 0.4})
    assert build_conclusion(analysis).findings[0].name == "sample 1"
    caveats = {caveat.title: caveat.materials for caveat in collect_caveats(analysis)}
    assert format_best_candidates(analysis)[1].endswith("stability unknown")
    assert caveats["1 material of unknown stability"] == [("sample 1", "it has no formula")]


def test_unsolved_facets_are_named():
    analysis = analyze_hydrogen_evolution({"Pt": -0.3, "Au": 0.4})
    unsolved = pd.DataFrame({"material": ["Au"], "facet": ["(211)"], "status": ["unsolved"]})
    analysis = replace(analysis, activity=replace(analysis.activity, unranked_facets=unsolved))
    assert "No steady state was found on Au(211)." in format_best_candidates(analysis)
    caveats = {caveat.title: caveat.materials for caveat in collect_caveats(analysis)}
    assert caveats["No steady state on 1 facet"] == [("Au", "(211)")]


def test_very_slow_material_stays_on_the_volcano_without_stretching_it():
    plot = build_rate_plots(analyze_hydrogen_evolution({"Pt": -0.3, "Au": 4}))["volcano"]
    assert [point.material for point in plot.points] == ["Pt", "Au"]
    assert 20 <= plot.points[0].y - plot.points[1].y < 21
    assert "1 slower material" in plot.notes[0]


def test_barrier_of_a_repeated_step_is_that_of_one_repetition():
    barriers = []
    for energy in (-1.2, -1.7):
        energies = {"H": -0.4, "N": -0.8, "NH": -0.9, "NH2": energy}
        screening = make_screening([("Ru", *item) for item in energies.items()])
        activity = run_analysis(screening, reaction="ammonia").activity
        barriers.append(compute_forward_barriers(activity)[0, -1])
    # Two NH2 are hydrogenated uphill, and each barrier follows the step's scaling line.
    [slope] = [line.slope for line in activity.reaction.steps[-1].barrier if line.site == "terrace"]
    assert barriers[1] - barriers[0] == pytest.approx(0.5 * slope, abs=1e-3)


def test_methods_name_the_sources_of_barriers_and_interactions(tmp_path):
    energies = {"H": -0.4, "N": -0.8, "NH": -0.9, "NH2": -0.7}
    rows = pd.DataFrame(
        {"material": "Ru", "adsorbate": list(energies), "energy": energies.values()}
    )
    default = run_analysis(make_screening(rows), reaction="ammonia")
    (tmp_path / "barriers.csv").write_text("material,step,barrier\nRu,N2 -> 2 N*,0.5\n")
    changed = run_analysis(
        make_screening(rows.assign(interaction=1.0)),
        reaction="ammonia",
        barriers=tmp_path / "barriers.csv",
    )
    default_text, changed_text = format_methods(default), format_methods(changed)
    for old, new in [("Forward barriers", "1 barrier"), ("typical values", "the table for")]:
        assert (old in default_text, new in default_text) == (True, False)
        assert (old in changed_text, new in changed_text) == (False, True)
    assert tabulate_barrier_rules(default.activity)[0][:3] == (
        "N₂ → 2 *N",
        "0.785 ΔE + 1.56",
        "steps",
    )
    assert tabulate_barrier_rules(changed.activity)[0][:2] == ("N₂ → 2 *N", "computed or tabulated")

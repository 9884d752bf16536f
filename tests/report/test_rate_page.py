"""Test the sections on rates, transition states and stability in Chromium."""

import re

import numpy as np
import pandas as pd
import pytest
from support.rate_tables import make_ammonia_rows
from support.report_pages import (
    ScreeningReport,
    get_table_cells,
    get_text,
    render_screening,
)
from support.synthetic_screening import (
    make_adslab,
    make_alloy_names,
    make_screening,
    make_synthetic_study,
    run_analysis,
)

from aedflow.analysis.names import format_material_label
from aedflow.report.figures.scatter import plot_scatter
from aedflow.report.formatting import COLORS, format_chemistry, format_number, format_rate
from aedflow.report.html.page import render_page
from aedflow.report.views.rate_plots import build_rate_plots
from aedflow.screening.compute.transition_state_table import build_transition_state_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def methanol_report():
    study = make_synthetic_study(make_alloy_names(12))
    study.configurations[["binding_site", "bonded_to"]] = ["fcc", "Cu3"]
    analysis = run_analysis(study, references=["Cu(211)"], reaction="methanol")
    return ScreeningReport(render_page(analysis, {}), analysis)


def test_facet_reference_is_the_default_overlay(open_report, methanol_report):
    page = open_report(methanol_report.html)
    assert page.input_value("#overlay-select") == "Cu(211)"  # and not the whole of Cu
    on_facet = methanol_report.analysis.kept_configurations.query(
        "material == 'Cu' and facet == '(211)' and adsorbate == 'H'"
    )
    assert get_table_cells(page, "#statistics")[1][2:4] == [
        str(len(on_facet)),
        format_number(on_facet.energy.min()),
    ]


def test_each_point_of_the_rate_plots_opens_its_own_material(open_report, methanol_report):
    page, materials = open_report(methanol_report.html), methanol_report.analysis.activity.materials
    labels = [format_material_label(name) for name in materials["material"]]
    assert page.locator("#scaling .card").count() == 3
    facets = methanol_report.analysis.activity.facets
    descriptor = methanol_report.analysis.activity.reaction.descriptor
    correlation = facets["free_energy_H"].corr(facets[f"free_energy_{descriptor}"])
    assert f"R² = {correlation**2:.2f}" in get_text(page, "#scaling .card:has-text('*H vs.')")
    assert page.locator("#rate_similarity .point").count() == len(labels) - 1
    for plot in ("#volcano", "#selectivity", "#tradeoff"):
        tooltips = page.locator(f"{plot} .point").all_text_contents()[::-1]  # the best is on top
        assert [tooltip.split(",")[0] for tooltip in tooltips] == [
            f"{label}: {format_rate(log_rate)}"
            for label, log_rate in zip(labels, materials["log_rate"], strict=True)
        ]
    assert set(labels[:3]) <= set(page.locator("#volcano text.name").all_text_contents())
    for point, label in zip(page.locator("#volcano .point").all(), labels[::-1], strict=True):
        point.dispatch_event("click")
        assert page.inner_text("#material-name") == label
    page.locator("#volcano .point").last.click()
    assert materials["limiting_step"].map(format_chemistry)[0] in get_text(page, "#material")


def test_facet_view_shows_barriers_coverages_and_sources(open_report, methanol_report):
    page, activity = open_report(methanol_report.html), methanol_report.analysis.activity
    name, facet = activity.materials.iloc[-1][["material", "best_facet"]]
    page.locator("#activity-table a[href*=facet]").last.click()
    page.reload()
    is_selected = f"material == {name!r} and facet == {facet!r}"
    [log_rate] = activity.facets.query(is_selected)["log_rate"]
    assert f"{facet}: {format_rate(log_rate)}" in get_text(page, "#diagram-body")
    assert {"CO₂ + 3 H₂", "CH₃OH + H₂O"} <= set(page.locator("#diagram text").all_text_contents())
    assert "Cu(211): " in get_text(page, "#diagram-body")
    assert [row[1:4] for row in get_table_cells(page, "#facet-species")] == [
        [
            format_number(round(row.coverage, 3)),
            format_number(round(row.free_energy, 3)),
            row.source,
        ]
        for row in activity.coverages.query(is_selected).itertuples()
    ]
    assert "scaling relation" in page.inner_text("#facet-species")
    assert [[row[0], row[2]] for row in get_table_cells(page, "#facet-steps")] == [
        [format_chemistry(row.step), row.source]
        for row in activity.rate_control.query(is_selected).itertuples()
    ]
    diagram = methanol_report.analysis.tables["diagrams"].query(is_selected)
    barriers = (diagram["highest_point"] - diagram["free_energy"].shift())[2:]
    labels = [float(text) for text in page.locator("#diagram .barrier").all_text_contents()]
    assert len(labels) > 3
    # The first step is repeated, so its peak is not its barrier.
    assert all((barriers - label).abs().min() < 0.007 for label in labels[1:])


def test_methods_describe_only_what_ran_and_tabulate_the_steps(open_report, methanol_report):
    page = open_report(methanol_report.html)
    rows = get_table_cells(page, "#barrier-table")
    steps = methanol_report.analysis.activity.reaction.steps
    assert [row[0] for row in rows if row[0]] == [format_chemistry(step.text) for step in steps]
    assert rows[1][1:] == ["0.74 ΔE + 0.81", "terraces", "4 barriers in CatApp"]
    methods = get_text(page, "#methods")
    assert "0.2 eV for *OCHO, *HCOOH, *H₂COOH and *COOH" in methods
    assert not re.search("Dopant|aqueous|Solvation|resamples|Transition states", methods)


def test_dominant_site_of_a_facet_opens_that_structure(open_report, methanol_report):
    facets = methanol_report.analysis.activity.facets
    facet = facets.query("responsible_adsorbate != 'H'").dropna(subset="responsible_start").iloc[-1]
    page = open_report(methanol_report.html, f"#facet={facet.material}{facet.facet}")
    page.click(f"#diagram a:text-is('{format_chemistry(facet.responsible_site)}')")
    energies = methanol_report.analysis.kept_configurations.set_index(
        ["material", "facet", "adsorbate", "start"]
    )["energy"]
    energy = energies[
        facet.material, facet.facet, facet.responsible_adsorbate, facet.responsible_start
    ]
    title = f"*{format_chemistry(facet.responsible_adsorbate)} on {facet.material} {facet.facet}"
    page.wait_for_selector(f"#structure h3:text-is('{title}, {format_number(energy, 3)} eV')")
    assert 0 < page.locator("#structure .scene").bounding_box()["y"] < 900


def test_crowded_leaders_are_resolved_by_zooming_and_named_in_the_saved_figure(open_report):
    energies = [*np.linspace(-0.27, -0.26, 14), *np.linspace(0.1, 1.5, 40), -1.5]
    names = [f"m{index}" for index in range(len(energies))]
    rows = [(name, "H", energy) for name, energy in zip(names, energies, strict=True)]
    analysis = run_analysis(make_screening(rows), reaction="her")
    leaders = analysis.activity.materials["material"][:12].tolist()
    figure = plot_scatter(build_rate_plots(analysis)["volcano"], "")
    assert {text.get_text() for text in figure.axes[1].texts} == set(leaders)

    page = open_report(render_page(analysis, {}))
    page.click(f"#volcano text:text-is('{leaders[3]}')")
    assert page.inner_text("#material-name") == leaders[3]
    page.click("#volcano :text('Zoom to the leaders')")
    for name in (leaders[5], leaders[11]):
        page.locator("#volcano .point", has_text=f"{name}:").click()  # fails if it is covered
        assert page.inner_text("#material-name") == name
    page.click("#volcano :text('Reset zoom')")
    assert page.locator("#volcano .point").count() == len(names)
    page.locator("#volcano svg").scroll_into_view_if_needed()
    box = page.locator("#volcano .point").last.bounding_box()
    page.mouse.move(box["x"] - 8, box["y"] - 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 16, box["y"] + 16)
    page.mouse.up()
    assert page.locator("#volcano .point").count() == 14


def test_transition_states_show_their_sources_structures_and_failures(open_report):
    verified = {"material": "Ru", "facet": "(111)", "status": "verified", "bond": "64 65"}
    verified |= {"imaginary_frequency": 900, "frequencies": "400 500 600 700 800"}
    searches = [
        verified | {"step": "*N + *H → *NH", "formula": "HN", "model_energy": 1.1},
        verified | {"step": "H2 → 2 *H", "formula": "H2", "model_energy": 0.1},
        verified | {"step": "N2 → 2 *N", "status": "search failed", "reason": "no imaginary mode"},
    ]
    screening = make_screening(
        pd.concat([make_ammonia_rows(name, "(111)") for name in ("Ru", "Rh")], ignore_index=True),
        transition_states=build_transition_state_table(searches),
        transition_state_loader=lambda _: make_adslab({"material": "Ru", "adsorbate": "OH"}),
    )
    html = render_screening(screening, reaction="ammonia", kinetics={"barriers": "computed"})
    page = open_report(html, "#facet=Rh(111)")
    solid_barriers = "#diagram polyline[stroke-dasharray=none]"
    solid_count = page.locator(solid_barriers).count()
    assert get_table_cells(page, "#facet-steps")[2][2] == "calibrated scaling line"
    page.select_option("#facet", "Ru(111)")
    assert page.locator(solid_barriers).count() == solid_count + 1
    assert [row[2:] for row in get_table_cells(page, "#facet-steps")[:3]] == [
        ["scaling line", "search failed"],
        ["fixed", "verified"],
        ["computed, model", "verified"],
    ]
    assert get_table_cells(page, "#transition-state-table")[0][3] == "1.20"  # above *N and *H
    page.click("#facet-steps a:text('search failed')")
    assert "no imaginary mode" in get_text(page, "#transition-state")
    page.click("#diagram a .barrier")
    page.reload()
    assert "*N + *H → *NH on Ru (111) Status verified" in get_text(page, "#transition-state")
    assert page.locator("#transition-state .bond.reacting").count() == 1
    caveats = get_text(page, "#caveats")
    assert "1 of 3 transition-state searches failed" in caveats
    assert "1 computed barrier not used in the rates Reason: the reaction file" in caveats
    assert "1 computed barrier entered the rates" in get_text(page, "#methods")


def test_unstable_material_is_passed_over_and_its_view_gives_the_cause(open_report):
    offsets = {"Cu": 0.6, "Pt": 0.9, "Au": 1.3}  # all on the weak side of the volcano
    rows = [
        (name, adsorbate, energy + bonds * offset)
        for name, offset in offsets.items()
        for adsorbate, energy, bonds in [("OH", 0.8, 1), ("O", 1.7, 2), ("OOH", 3.9, 1)]
    ]
    analysis = run_analysis(make_screening(rows), reaction="orr")
    page = open_report(render_page(analysis, {}), "#material=Cu")
    assert page.locator(".answer a").all_inner_texts() == ["Pt"]
    assert "Cu: Cu dissolves" in get_text(page, "#conclusion")
    assert "Its overpotential is" in get_text(page, "#conclusion")
    assert get_table_cells(page, "#activity-table")[0][1] == "Cu unstable"
    assert page.locator(f"#tradeoff .point[fill='{COLORS[1]}']").text_content().startswith("Cu:")
    assert "Pt Pareto-optimal" in get_text(page, "#stability-table")
    assert "unstable Cu dissolves" in get_text(page, "#material-stability")
    phases = page.locator("#material .phase").all_text_contents()
    expected = analysis.tables["surface_phases"].query("material == 'Cu'")["phase"].tolist()
    assert [phase.split(":")[0].lstrip("*") for phase in phases] == expected
    assert len(expected) > 1
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390

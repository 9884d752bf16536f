"""Test the sections on validation, correction and refinement in Chromium."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.report_pages import (
    RESAMPLING,
    ScreeningReport,
    get_table_cells,
    get_text,
    render_screening,
)
from support.synthetic_dft import add_dft_samples, make_biased_rows
from support.synthetic_screening import (
    PROVENANCE,
    make_alloy_names,
    make_screening,
    make_synthetic_study,
    run_analysis,
)

from aedflow.analysis.correction.residuals import merge_dft_samples
from aedflow.report.figures.validation import get_finished_samples
from aedflow.report.html.page import render_page

pytestmark = pytest.mark.slow


def test_dft_checks_are_shown_for_the_study_and_for_a_material(open_report, small_report):
    page, materials = (
        open_report(small_report.html, "#material=RhZn"),
        small_report.analysis.tables["materials"],
    )
    assert page.evaluate("document.querySelector('#validation img').naturalWidth") > 0
    [row] = [row for row in get_table_cells(page, "#validation") if row[0].startswith("RhZn")]
    emae = materials.set_index("material").loc["RhZn", "emae"] / 8
    assert (row[0], row[-1]) == ("RhZn passed", f"{emae:.2f}")
    assert page.locator("#validation td a").all_inner_texts()[:3] == ["Cu", "FeV", "AlNi"]
    assert page.locator("#material .card:has-text('Model vs. DFT') circle").count() == 12
    page.select_option("#material-select", "FeV")
    assert "1 check failed" in page.inner_text("#material")
    page.select_option("#material-select", "CuSn")
    assert "DFT: not validated" in page.inner_text("#material .facts")


def test_corrected_table_has_errors_by_material_and_an_error_bar_on_each_bin(open_report):
    rows = add_dft_samples(make_biased_rows(make_alloy_names(5)))
    screening = make_screening(rows, needs_correction=True)
    analysis = run_analysis(screening, references=["Cu"], resampling=RESAMPLING)
    page = open_report(render_page(analysis, {}))
    assert "corrected with 30 DFT calculations" in page.inner_text("#conclusion")
    assert "Corrected from 30 DFT samples" in page.inner_text("#correction")
    errors = analysis.tables["correction_errors"].sort_values("held_out_error", ascending=False)
    assert [[row[0], row[1], row[4]] for row in get_table_cells(page, "#correction-table")] == [
        [row.material, f"*{row.adsorbate}", f"{row.held_out_error:.2f}"]
        for row in errors.itertuples()
    ]
    worst = errors.iloc[0]
    assert f"largest for *{worst.adsorbate} on {worst.material}" in get_text(page, "#caveats")
    paths = [path.get_attribute("d") for path in page.locator("#aeds .error-bars").all()]
    assert "".join(paths).count("V") == page.locator("#aeds [data-bar*=null]").count() > 0
    aed = analysis.tables["aed"]
    assert aed["probability"].between(aed["band_low"], aed["band_high"]).all()
    assert len(get_finished_samples(analysis)) == 30  # the points of figures/validation.png


def test_samples_of_a_species_without_an_aed_are_shown(open_report):
    study = make_synthetic_study(["Cu"], facets=1, sites=3)
    study = replace(
        study,
        adsorbates=["H"],
        configurations=study.configurations.assign(in_aed=study.configurations["adsorbate"] == "H"),
    )
    page = open_report(render_screening(study))
    assert "*H *OH *OCHO *OCH₃" in get_text(page, "#material .card:has-text('Model vs. DFT')")
    assert "*OCH₃ Overall" in get_text(page, "#validation thead")


@pytest.fixture(scope="module")
def refined_report():
    """Render a study in which a second model relaxed three configurations, and one desorbed."""
    study = make_synthetic_study(["Cu", "CuZn", "CuPt"], facets=2, sites=3, rejected_fraction=0)
    samples = study.dft.assign(
        dft_energy=study.dft["energy"] + 0.3, gain=0.05, gain_uncertainty=0.02
    )
    relaxed = samples.query("sample == 'min' and adsorbate == 'H'").assign(
        status=["kept", "kept", "desorbed"], binding_site="fcc", model_site=["fcc", "top", "fcc"]
    )
    relaxed["relaxed_energy"] = relaxed["dft_energy"] - [0.06, 0.12, np.nan]
    samples["relaxed_energy"] = relaxed["relaxed_energy"]
    provenance = PROVENANCE | {
        "validation_model": {"name": "second", "theory": "PBE", "known_error": ""},
        "budget": {"core_hours": 0.02, "rounds": 3},
        "refinement": {"leaders": 2, "unrefined": ["CuPt"]},
    }
    study = replace(
        study,
        configurations=merge_dft_samples(study.configurations, samples),
        dft=samples,
        refinement=relaxed,
        provenance=provenance,
        needs_correction=True,
    )
    analysis = run_analysis(study, references=["Cu"])
    return ScreeningReport(render_page(analysis, {}), analysis)


def test_refinement_shows_sources_gains_and_failures(open_report, refined_report):
    page = open_report(refined_report.html, "#material=CuZn")
    assert "2 kept and 1 desorbed" in get_text(page, "#refinement")
    assert {row[0]: row[1:] for row in get_table_cells(page, "#source-table")} == {
        "Cu": ["1", "1", "7", "0"],
        "CuZn": ["1", "1", "7", "0"],
        "CuPt": ["1", "0", "8", "0"],
    }
    assert page.locator("#relaxation_energies .point").count() == 2
    assert "mean absolute difference is 0.040 eV" in get_text(page, "#relaxation_energies")
    page.wait_for_selector("#structure :text('Relaxed with second')")
    assert [row[2] for row in get_table_cells(page, "#listing")] == ["refined", *["corrected"] * 5]
    assert re.search(
        r"1 of 3 relaxations .* CuPt: \*H on \(1..\) desorbed", get_text(page, "#caveats")
    )
    assert "1 leading material not completely refined" in get_text(page, "#caveats")
    methods = get_text(page, "#methods")
    assert "3 configurations on 3 materials, and their clean slabs were relaxed" in methods
    assert "selected in 3 rounds" in methods
    assert "lowest, median and highest" not in get_text(page, "main")


def test_second_model_is_never_called_dft(open_report, refined_report):
    text = get_text(open_report(refined_report.html), "body")
    assert re.findall(r"\w+ DFT", text) == ["not DFT", "No DFT", "in DFT"]
    assert text.count("DFT") == 3

"""The browser and the reports that the page tests share. Figures are slow, so few have them."""

import re
from itertools import count

import numpy as np
import pytest
from support.chromium import CHROMIUM_EXECUTABLE, launch_offline_browser
from support.report_pages import (
    RESAMPLING,
    SMALL_STUDY_MATERIALS,
    ScreeningReport,
)
from support.synthetic_screening import (
    make_alloy_names,
    make_energy_rows,
    make_screening,
    make_synthetic_study,
    run_analysis,
)

from aedflow.report.html.page import render_page
from aedflow.report.writer import write_analysis


@pytest.fixture(scope="module")
def browser_tab():
    """Yield the shared page, and a list that collects its errors, requests and dialogs."""
    pytest.importorskip("playwright", reason="needs the package playwright")
    if CHROMIUM_EXECUTABLE is None:
        pytest.skip("Chromium is not on PATH")
    with launch_offline_browser() as context:
        page, browser_errors = context.new_page(), []
        allowed_url = re.compile(r"data:|blob:|file:.*/report-\d+\.html")

        def on_dialog(dialog):
            browser_errors.append(dialog.message)
            dialog.dismiss()

        def on_request(request):
            if not allowed_url.match(request.url):
                browser_errors.append(request.url)

        page.on("console", lambda message: browser_errors.append(message.text))
        page.on("pageerror", browser_errors.append)
        page.on("dialog", on_dialog)
        page.on("request", on_request)
        yield page, browser_errors


@pytest.fixture
def open_report(browser_tab, tmp_path):
    """Yield a function that opens HTML as a standalone file. Any browser error fails the test."""
    page, browser_errors = browser_tab
    file_numbers = count()

    def open_html(html, fragment=""):
        path = tmp_path / f"report-{next(file_numbers)}.html"
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri() + fragment)
        return page

    browser_errors.clear()
    yield open_html
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1400, "height": 900})
    assert browser_errors == []


@pytest.fixture(scope="session")
def small_report(tmp_path_factory):
    """Publish a study with DFT samples, a failed material and an excluded material."""
    study = make_synthetic_study(SMALL_STUDY_MATERIALS, sites=12, with_failures=True)
    study.configurations[["binding_site", "bonded_to", "bound_by"]] = ["fcc", "Cu3", "O"]
    settings = {"references": ["Cu", "CuZn"], "tested": ["FeV"], "windows": {"H": (-1, 0)}}
    resampling = RESAMPLING | {"model_error": 0.5}
    study.materials["emae"] *= 8  # so that the ranks overlap
    analysis = run_analysis(study, reaction="methanol", resampling=resampling, **settings)
    output_directory = tmp_path_factory.mktemp("small_report")
    write_analysis(analysis, output_directory)
    return ScreeningReport(
        (output_directory / "report.html").read_text(encoding="utf-8"), analysis, output_directory
    )


@pytest.fixture(scope="session")
def large_report():
    """Render the hydrogen energies of 101 materials, with 565 outliers beyond ±2 eV."""
    random = np.random.default_rng(0)
    offsets = dict(zip(make_alloy_names(101), random.normal(0, 0.2, 101), strict=True))
    rows = make_energy_rows(offsets, adsorbates=["H"], sites=20)
    outlier_rows = random.choice(len(rows), 565, replace=False)
    rows.loc[outlier_rows, "energy"] = random.choice([-1, 1], 565) * random.uniform(2.1, 9, 565)
    analysis = run_analysis(make_screening(rows), references=["Cu"])
    return ScreeningReport(render_page(analysis, {}), analysis)

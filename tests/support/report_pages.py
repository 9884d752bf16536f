"""Render reports, and read their pages in a browser."""

import re
from pathlib import Path
from typing import NamedTuple

from aedflow.analysis.pipeline import Analysis
from aedflow.report.html.page import render_page
from support.synthetic_screening import (
    run_analysis,
)

MATERIAL_LINKS = "#material-table tbody tr:not([hidden]) td:first-child a"
SMALL_STUDY_MATERIALS = [
    "Cu",
    "RhZn",
    "ZnPt3",
    "CuZn",
    "FeV",
    "AlNi",
    "CuSn",
]  # the last three fail or are excluded
RESAMPLING = {"samples": 20}
A4 = {"width": 703, "height": 1000}  # px, within the margins


class ScreeningReport(NamedTuple):
    html: str
    analysis: Analysis
    directory: Path | None = None


def render_screening(screening, **settings):
    return render_page(run_analysis(screening, **settings), {})


def get_text(page, selector):
    return " ".join(page.inner_text(selector).split())


def download_file(page, selector, directory):
    with page.expect_download() as download:
        page.locator(selector).first.click()
    path = directory / download.value.suggested_filename
    download.value.save_as(path)
    return path


def get_table_cells(page, table):
    rows = page.locator(f"{table} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(c => c.innerText.trim()))")


def find_clipped_in_print(page):
    """Apply the A4 print layout, and return the elements that are clipped or scrollable."""
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size(A4)
    return page.evaluate(
        """[...document.querySelectorAll("main *:not(svg *)")].filter((node) =>
            node.getBoundingClientRect().right > document.body.clientWidth + 1
            || (!node.matches("svg") && getComputedStyle(node).overflow !== "visible"
                && node.scrollHeight > node.clientHeight + 1)
        ).map((node) => node.outerHTML.slice(0, 80))"""
    )


def assert_terms_defined_before_use(page, terms):
    """Assert that each term is in the glossary, and is not used above it."""
    above = " ".join(page.text_content(part) for part in ("header", "nav", "#conclusion"))
    glossary = " ".join(page.locator("#terms dt").all_inner_texts())
    assert page.locator("main section").nth(1).get_attribute("id") == "terms"
    for term in terms:
        assert re.search(rf"\b{term}", glossary, re.IGNORECASE), term
        assert not re.search(rf"\b{term}", above, re.IGNORECASE), term

"""Test the nanocluster report in Chromium."""

import re
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import ase.io
import pandas as pd
import pytest
from support import synthetic_nanoclusters
from support.report_pages import (
    A4,
    assert_terms_defined_before_use,
    download_file,
    find_clipped_in_print,
    get_table_cells,
    get_text,
)
from support.synthetic_nanoclusters import write_synthetic_store

from aedflow.nanoclusters.report import writer
from aedflow.nanoclusters.report.conclusion import format_summary
from aedflow.nanoclusters.report.results import analyze_nanoclusters
from aedflow.store.tables import TABLE_SCHEMAS

pytestmark = pytest.mark.slow


ICOSAHEDRA = {"build": "aucu13", "gold": [4, 6], "isomers": 2, "points": 30}
FLAKE = {"build": "mos2", "edges": [5], "caps": [0], "coverages": [0], "points": 5}
FREE_ENERGIES = {"Au6Cu7-2": [0.02, -0.05, -0.3], "Au4Cu9-2": [0.08, 0.15, 0.15, 0.15, 0.15]}


class NanoclusterReport(NamedTuple):
    html: str
    ranking: pd.DataFrame
    directory: Path
    summary: list[str]


def publish_synthetic_nanoclusters(directory, section, **store_options):
    with chdir(directory):
        results = analyze_nanoclusters(*write_synthetic_store(section, **store_options))
        writer.write_results(
            results, lambda: [dict.fromkeys(TABLE_SCHEMAS["timings"].required_columns, 0)]
        )
    output_directory = directory / "results/nanoclusters"
    ranking = pd.read_csv(output_directory / "ranking.csv").set_index("cluster")
    return NanoclusterReport(
        (output_directory / "report.html").read_text(encoding="utf-8"),
        ranking,
        output_directory,
        format_summary(results),
    )


@pytest.fixture(scope="module")
def nanocluster_report(tmp_path_factory):
    sets = {"AuCu": ICOSAHEDRA, "MoS2": FLAKE}
    section = {"sets": sets, "descriptor": "cm_local", "compare": ["acsf_h"]}
    directory = tmp_path_factory.mktemp("clusters")
    return publish_synthetic_nanoclusters(
        directory, section, free_energies=FREE_ENERGIES, distorted=["Au4Cu9-2"]
    )


def test_conclusion_names_the_top_cluster_and_its_rank_sensitivity(open_report, nanocluster_report):
    page = open_report(nanocluster_report.html)
    best = nanocluster_report.ranking.loc["AuCu/Au6Cu7-2"]
    conclusion = get_text(page, "#conclusion")
    assert "AuCu/Au6Cu7-2 ranks first of 5 clusters for hydrogen evolution" in conclusion
    assert f"{best['sites']} sites, {best['near_zero']} (" in conclusion
    assert "mean absolute error is about 0.5 eV" in conclusion
    assert best["chance_first"] < 0.5
    assert f"may rank as low as {best['rank_high']} of 5" in conclusion
    assert "every ΔG were 0.1 eV lower AuCu/Au4Cu9-2" in get_text(page, "#what-if")
    assert page.inner_text("#cluster-name") == "AuCu/Au6Cu7-2"
    assert "Predictions for AuCu are off by over 0.1 eV" in get_text(page, "#caveats")
    summary = nanocluster_report.summary
    assert summary[2].endswith(f"(90% interval: ranks 1–{best['rank_high']})")
    assert summary[-1].startswith("Caveats: The energies are a force field's, not DFT;")
    assert_terms_defined_before_use(page, ["label", "descriptor", "window", "scan"])


def test_each_cluster_view_colors_sites_by_free_energy(open_report, nanocluster_report, tmp_path):
    page, ranking = open_report(nanocluster_report.html), nanocluster_report.ranking
    for name, row in ranking.iterrows():
        page.click(f"#ranking-table a:text-is('{name}')")
        assert page.evaluate("document.activeElement.innerText") == name
        sites = page.locator("#structure circle:has-text('ΔG')").evaluate_all(
            "sites => sites.map((site) => [site.textContent, site.getAttribute('fill')])"
        )
        near = {
            fill
            for tooltip, fill in sites
            if abs(float(tooltip.split()[1].replace("−", "-"))) <= 0.1
        }
        assert len(sites) == row["sites"]
        assert sum(fill in near for _, fill in sites) == row["near_zero"]
    page.select_option("#clusters", "AuCu/Au4Cu9-2")
    page.reload()
    assert "Changed shape on relaxing: an atom moved 2.5 Å" in get_text(page, "#cluster")
    assert page.locator("#ranking-table td:has(.tag) a").all_inner_texts() == ["AuCu/Au4Cu9-2"]
    atoms = ase.io.read(download_file(page, ":text('With H on its best site')", tmp_path))
    assert (atoms.get_chemical_formula(), atoms.info["adsorption_free_energy"]) == ("HAu4Cu9", 0.08)
    assert atoms.calc is None  # ASE takes a key named free_energy for a total energy
    page.locator("#sites tbody button").nth(1).click()
    selected = page.locator("#structure circle[fill*='255-221-0']")
    assert all("ΔG 0.15" in tooltip for tooltip in selected.all_text_contents())
    assert selected.count() == int(get_table_cells(page, "#sites")[1][2])
    front_site = page.locator("#structure svg.scene circle").last
    assert "255-221-0" in front_site.get_attribute("fill")
    assert find_clipped_in_print(page) == []


def test_report_describes_learning_results_clusters_and_versions(
    open_report, nanocluster_report, tmp_path
):
    page = open_report(nanocluster_report.html)
    curves = pd.read_csv(nanocluster_report.directory / "curves.csv")
    errors = curves[curves["labels"] == curves["labels"].max()].set_index("descriptor")["mae"]
    best = {"acsf_h": "ACSF on H", "cm_local": "local CM"}[errors.idxmin()]
    learning = get_text(page, "#learning")
    assert f"The best descriptor was {best}: its error is {errors.min():.3f} eV" in learning
    assert re.search(
        r"\d computed energies predict .* set AuCu with a mean absolute error", learning
    )
    assert "With 4 computed energies to learn from" in learning
    assert "triangle of 5 Mo a side, with no sulfur on its Mo edges" in get_text(page, "#ranking")
    assert re.search(r"aedflow \d.* dscribe \d", get_text(page, "#methods"))
    file = download_file(page, "#set-AuCu .download", tmp_path)
    assert (
        file.read_bytes()
        == (nanocluster_report.directory / "figures/AuCu-learning.pdf").read_bytes()
    )


def test_clustermap_of_many_clusters_fits_one_printed_page(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "generate_set_figures", lambda *_: ())
    many = {"build": "aucu13", "gold": [5, 6, 7, 8], "isomers": 16, "points": 1}
    section = {"sets": {"A": many, "B": FLAKE}, "descriptor": "cm_local", "compare": []}
    monkeypatch.setattr(synthetic_nanoclusters, "can_learn", lambda _: False)
    text, ranking, output_directory, _ = publish_synthetic_nanoclusters(
        tmp_path, section, free_energies=FREE_ENERGIES
    )
    page = open_report(text)
    assert page.locator("#ranking-table tbody tr:visible").count() == 12
    assert "−0.22 eV for A; and at −0.29 eV for B" in get_text(page, "#groups")
    file = download_file(page, ":text('Every name as PDF')", tmp_path)
    assert file.read_bytes() == (output_directory / "figures/aeds_named.pdf").read_bytes()
    page.set_viewport_size({"width": 390, "height": 800})
    fraction = page.locator("#ranking-table td.number b").first.bounding_box()
    assert fraction["x"] + fraction["width"] < 366  # within the section's margins
    assert find_clipped_in_print(page) == []
    assert page.locator("#ranking-table tbody tr:visible").count() == len(ranking) == 65
    assert page.locator("#groups").bounding_box()["height"] < A4["height"]


def test_cp2k_labels_and_rounds_of_active_learning(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "render_figures", lambda *_, **__: {})
    active = {"target": 0.01, "batch": 20, "checks": 20}
    section = {"sets": {"AuCu": ICOSAHEDRA}, "labels": "cp2k", "active": active}
    text, *_ = publish_synthetic_nanoclusters(
        tmp_path,
        section | {"descriptor": "cm_local", "compare": []},
        free_energies={},
        fragmented=["Au6Cu7-2"],
        smeared=["Au4Cu9-2"],
        rounds=[{"labels": 20, "error": 0.2}, {"labels": 40, "error": 0.05}],
    )
    page = open_report(text, "#cluster=AuCu/Au6Cu7-2")
    assert "No cluster has a site fit for hydrogen evolution." in page.inner_text("#conclusion")
    assert "assumed to be 0.1 eV" in get_text(page, "#conclusion")
    for expected in [
        "CP2K computed their energies",
        "1 cluster labeled without spin",
        "<b id=injected>no SCF</b>",
        "AuCu missed its target of 0.01 eV",
    ]:
        assert expected in get_text(page, "#caveats")
    assert get_table_cells(page, ".rounds") == [["1", "20", "0.200"], ["2", "40", "0.050"]]
    methods = get_text(page, "#methods")
    assert "cutoffs of 550 and 60 Ry" in methods
    assert "On 1 cluster, they had no spin polarization" in methods
    assert "After 2 rounds and 40 labels" in get_text(page, "#learning")
    assert "Not ranked: the cluster is in 2 pieces" in get_text(page, "#cluster")


def test_free_energies_and_ranks_of_metal_clusters_have_the_known_bias_removed(
    open_report, tmp_path, monkeypatch
):
    monkeypatch.setattr(writer, "render_figures", lambda *_, **__: {})
    monkeypatch.setattr(synthetic_nanoclusters, "can_learn", lambda _: False)
    card = synthetic_nanoclusters.SYNTHETIC_MODEL_CARD.model_copy(update={"name": "7net-0"})
    monkeypatch.setattr(synthetic_nanoclusters, "SYNTHETIC_MODEL_CARD", card)
    section = {"sets": {"AuCu": ICOSAHEDRA, "MoS2": FLAKE}, "descriptor": "cm_local", "compare": []}
    uncorrected = {"Au6Cu7-2": [0.05], "Au4Cu9-2": [-0.42, 2], "Au4Cu9-1": [-0.61]}
    report = publish_synthetic_nanoclusters(tmp_path, section, free_energies=uncorrected)
    lowest = report.ranking["min_free_energy"]
    assert lowest[["AuCu/Au4Cu9-2", "AuCu/Au6Cu7-2"]].tolist() == pytest.approx([0.08, 0.55])
    assert lowest.filter(like="MoS2").tolist() == pytest.approx([0.6])  # the bias is of metals
    page = open_report(report.html)
    conclusion = get_text(page, "#conclusion")
    assert "AuCu/Au4Cu9-2 ranks first" in conclusion
    assert re.search(r"energies, AuCu/Au4Cu9-1.* first more often", conclusion)
    assert "error is about 0.24 eV" in conclusion
    assert "0.5 eV too strongly. In AuCu, every ΔG" in get_text(page, "#caveats")
    assert "known bias were not removed AuCu/Au6Cu7-2" in get_text(page, "#what-if")
    assert "0.22 eV, minus the model's mean error of −0.50 eV" in get_text(page, "#methods")


def test_headline_is_qualified_if_the_nearest_site_is_within_the_error(tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic_nanoclusters, "can_learn", lambda _: False)
    monkeypatch.chdir(tmp_path)
    section = {"sets": {"MoS2": FLAKE}, "descriptor": "cm_local", "compare": []}
    headline = format_summary(analyze_nanoclusters(*write_synthetic_store(section, {})))[0]
    assert headline.endswith("But their error is large enough to change that.")

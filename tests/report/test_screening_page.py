"""Test the similarity ranking, the material view and the navigation in Chromium."""

import re
from xml.etree import ElementTree

import ase.io
import numpy as np
import pytest
from PIL import Image
from support.report_pages import (
    A4,
    MATERIAL_LINKS,
    SMALL_STUDY_MATERIALS,
    assert_terms_defined_before_use,
    download_file,
    find_clipped_in_print,
    get_table_cells,
    get_text,
    render_screening,
)
from support.synthetic_screening import (
    EDGE_CASE_NAMES,
    make_adslab,
    make_energy_rows,
    make_screening,
    make_synthetic_study,
    run_analysis,
)

from aedflow.analysis.names import format_material_label, parse_composition
from aedflow.report.formatting import format_number, format_rate
from aedflow.report.html import configurations
from aedflow.report.html.page import render_page

pytestmark = pytest.mark.slow


def test_conclusion_names_the_top_candidate_of_both_rankings(open_report, small_report):
    page = open_report(small_report.html)
    candidates = small_report.analysis.tables["candidates"].query("not tested")
    candidates = candidates[candidates["is_stable"].fillna(True)]
    active, similar = (candidates.sort_values(by).iloc[0] for by in ("activity_rank", "distance"))
    assert page.locator(".answer a").all_inner_texts() == [
        format_material_label(active["material"]),
        format_material_label(similar["material"]),
    ]
    conclusion = get_text(page, "#conclusion")
    assert f"is {format_rate(active['log_rate'])} (an upper estimate; 90% interval" in conclusion
    assert "Its rate is an upper estimate" in conclusion
    assert f"by {similar['distance']:.2f} eV on average" in conclusion
    assert f"from {similar['rank_low']} to {similar['rank_high']}" in conclusion
    assert page.locator("#conclusion").bounding_box()["y"] < 200


def test_url_fragment_restores_material_overlay_and_search(open_report, small_report):
    page = open_report(small_report.html)

    def get_state():
        fields = (page.input_value(selector) for selector in ("#overlay-select", "#search"))
        return page.inner_text("#material-name"), *fields

    first = get_state()
    page.click(f"{MATERIAL_LINKS}:text-is('FeV')")
    page.go_back()
    assert get_state() == first
    page.fill("#search", "Zn")
    page.click(f"{MATERIAL_LINKS}:text-is('ZnPt₃')")
    page.select_option("#overlay-select", "RhZn")
    link = page.url
    page.reload()
    assert get_state() == ("ZnPt₃", "RhZn", "Zn")
    page.click("nav a:text('Methods')")
    page.click(f"{MATERIAL_LINKS}:text-is('CuZn')")
    page.go_back()
    assert get_state() == ("ZnPt₃", "RhZn", "Zn")

    page = open_report(small_report.html, link[link.index("#") :])
    assert get_state() == ("ZnPt₃", "RhZn", "Zn")
    assert page.locator(MATERIAL_LINKS).count() == 3
    assert 0 < page.locator("#material").bounding_box()["y"] < 100
    assert "no material named Xe" in open_report(small_report.html, "#material=Xe").inner_text(
        "#material"
    )


def test_each_clustermap_label_links_to_its_material(open_report, large_report):
    page = open_report(large_report.html)
    names = page.locator("#overview a text").all()
    assert len(names) == 9
    for name in names:
        name.evaluate("node => node.scrollIntoView({block: 'center'})")
        box = name.bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert page.inner_text("#material-name") == name.text_content().removesuffix(" ★")
    page.check("#every-name")
    page.locator("#overview .hit").nth(3).click()
    assert (
        page.inner_text("#material-name") == page.locator("#overview a text").nth(3).text_content()
    )


def test_search_matches_element_symbols_and_formulas_in_any_order(open_report, small_report):
    page = open_report(small_report.html)
    for query, expected in {
        "Fe": ["FeV"],
        "V": ["FeV"],
        "al": ["AlNi"],
        "S": [],
        "CuS": [],
        "ZnRh": ["RhZn"],
        "znrh": ["RhZn"],
        "Zn-Rh": ["RhZn"],
        "Pt3Zn": ["ZnPt₃"],
        "PtZn3": [],
        "pt3": ["ZnPt₃"],
        "Zn reference": ["CuZn"],
        "excluded": ["AlNi"],
    }.items():
        page.fill("#search", query)
        assert page.locator(MATERIAL_LINKS).all_inner_texts() == expected, query


def test_materials_are_in_rank_order_until_sorted_and_the_address_keeps_the_order(
    open_report, small_report
):
    page = open_report(small_report.html)
    ranked = list(map(format_material_label, small_report.analysis.activity.materials["material"]))
    unranked = ["FeV", "AlNi", "CuSn"]  # without a rate, excluded and failed
    assert page.locator(MATERIAL_LINKS).all_inner_texts() == [*ranked, *unranked]
    for _ in range(2):
        page.click("#material-table th button:text('Lowest *H')")
    page.reload()
    lowest = small_report.analysis.tables["statistics"].query("adsorbate == 'H'")
    lowest = lowest.sort_values("min", ascending=False)
    assert page.locator(MATERIAL_LINKS).all_inner_texts()[:5] == list(
        map(format_material_label, lowest["material"])
    )


def test_print_layout_preserves_columns_rows_and_colors(open_report, small_report, large_report):
    many = make_energy_rows({"Cu": 0, "Pt": -1}, adsorbates=["H"], sites=14)
    many["adsorbate"] = "OCH3-" + many["start"].astype(str)
    for text in (
        small_report.html,
        render_screening(make_screening(many), references=["Cu"]),
        large_report.html,
    ):
        page = open_report(text)
        page.wait_for_selector("#listing table")
        assert find_clipped_in_print(page) == []
        keys = page.locator(".key").evaluate_all(
            "keys => keys.map((key) => getComputedStyle(key).printColorAdjust)"
        )
        assert set(keys) == {"exact"}
    for table, rows in {"#candidate-table": 100, "#material-table": 101}.items():
        assert page.locator(f"{table} tbody tr:visible").count() == rows
    assert page.locator("#caveats a:not(:visible)").count() == 0
    long_caveat = page.locator("#caveats li:has(details)").first
    assert long_caveat.bounding_box()["height"] < A4["height"]  # the 101 names are inline
    assert page.locator("#material-table th button:visible").count() == 0  # they print only once
    assert "Lowest *H" in page.inner_text("#material-table thead")


def test_caveat_links_to_a_material_view_that_repeats_it(open_report, small_report):
    page = open_report(small_report.html)
    top_candidate = page.locator(".answer a").last.inner_text()
    page.click(f"#caveats li:has-text('The ranking is not settled') a:text-is('{top_candidate}')")
    assert page.inner_text("#material-name") == top_candidate
    assert "Its rank is not settled: may rank as low as" in get_text(page, "#material .caveats")
    for name, expected, unexpected in [
        ("FeV", "May be magnetic", "Failed"),
        ("AlNi", "Excluded: EMAE above 0.25 eV", "Failed"),
        ("CuSn", "Failed: the bulk did not converge", "magnetic"),
    ]:
        page.locator(f"#caveats a:text-is('{name}')").first.click()
        assert expected in get_text(page, "#material .caveats")
        assert unexpected not in get_text(page, "#material .caveats")
    assert "logs/bulk.log" in page.inner_text("#material")
    methods = get_text(page, "#methods")
    assert "on 6 materials were computed" in methods
    assert "Of 7 listed materials, the analysis omits 1 failed and 1 excluded afterwards" in methods
    assert "(AEDs, after Pisal et al.) of 5 materials" in methods


def test_duplicates_cause_no_rejection_caveat(open_report):
    study = make_synthetic_study(["Cu", "CuZn"])
    study.configurations["status"] = np.resize(["kept", "duplicate"], len(study.configurations))
    assert "relaxation" not in open_report(render_screening(study)).inner_text("#caveats")


def test_outliers_are_listed_and_excluded_from_axis_ranges(open_report, large_report):
    page = open_report(large_report.html, "#material=CuZn")
    assert "565 energies far from all others" in get_text(page, "#caveats")
    assert "565 of *H outside −2 to 2 eV" in get_text(page, "#caveats")
    for axis in ("#overview svg + svg .axis:nth-of-type(2)", "#aeds .axis:nth-of-type(2)"):
        ticks = page.locator(f"{axis} text").all_text_contents()
        assert 0.4 < max(abs(float(tick.replace("−", "-"))) for tick in ticks) <= 2
    outliers = large_report.analysis.kept_configurations.query("material == 'CuZn' and energy > 2")
    page.locator("#aeds .hit:has-text('above')").click()
    page.wait_for_selector("#configurations h3:has-text('above')")
    assert [row[0] for row in get_table_cells(page, "#listing")] == [
        f"{energy:.3f}" for energy in sorted(outliers.energy)
    ]


def test_focus_moves_to_the_material_and_returns_on_back(open_report, small_report):
    page = open_report(small_report.html)
    page.focus("#candidate-table a")
    name = page.inner_text("#candidate-table a")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "material-name"
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.id") == "material-select"
    page.go_back()
    assert page.inner_text("#candidate-table a:focus") == name


def test_menus_are_sorted_and_overlay_defaults_to_the_nearest_reference(open_report, small_report):
    page, tables = (
        open_report(small_report.html, "#material=FeV&overlay=ZnPt3"),
        small_report.analysis.tables,
    )
    assert page.locator("#material-select option").all_inner_texts() == list(
        map(format_material_label, sorted(SMALL_STUDY_MATERIALS))
    )
    assert page.locator("#material .overlay").count() == 4
    assert f"is {tables['distances'].loc['FeV', 'ZnPt3']:.3f} eV" in page.inner_text("#material")
    material_row, overlay_row = get_table_cells(page, "#statistics")[:2]
    statistics = tables["statistics"].query("adsorbate == 'H'").set_index("material")
    for row, name in [(material_row, "FeV"), (overlay_row, "ZnPt3")]:
        assert row[3:6] == [
            format_number(statistics.loc[name, key]) for key in ("min", "median", "mean")
        ]
    shift = statistics.loc["FeV", "mean"] - statistics.loc["ZnPt3", "mean"]
    assert material_row[8].lstrip("+") == format_number(shift)

    page.select_option("#material-select", "RhZn")
    nearest = tables["candidates"].set_index("material").loc["RhZn", "nearest_reference"]
    assert page.input_value("#overlay-select") == nearest
    page.select_option("#material-select", "Cu")
    assert page.input_value("#overlay-select") == ""
    assert page.locator("#material .overlay").count() == 0


def test_clicking_a_bar_lists_its_configurations_with_pagination(open_report, small_report):
    page, kept = (
        open_report(small_report.html, "#material=RhZn"),
        small_report.analysis.kept_configurations,
    )
    aed_rows = kept.query("material == 'RhZn' and adsorbate == 'OH'").sort_values("energy")
    bin_center = aed_rows["energy"].round(1).mode()[0]
    bin_rows = aed_rows[aed_rows["energy"].round(1) == bin_center]
    page.locator(f"#aeds .hit[data-bar^='[1,null,{round(bin_center * 10)},']").click()
    page.wait_for_selector(f"#configurations h3:has-text('{len(bin_rows)} configurations of *OH')")
    expected = [[format_number(row.energy, 3), row.facet] for row in bin_rows.itertuples()]
    assert [row[:2] for row in get_table_cells(page, "#listing")] == expected[:10]
    page.locator("#listing td button").nth(1).click()
    assert "*OH on RhZn {1}, {0} eV".format(*expected[1]) in get_text(page, "#structure")

    page.select_option("#bar", label="all energies")
    page.click("#listing button:text('Next')")
    assert f"11 to 20 of {len(aed_rows)}, 10 to a page" in page.inner_text("#listing")
    assert get_table_cells(page, "#listing")[0][0] == format_number(aed_rows["energy"].iloc[10], 3)

    page.locator("#listing td button").nth(2).click()
    page.select_option("#overlay-select", "FeV")
    page.reload()
    page.wait_for_selector("#structure .scene")
    row = aed_rows.iloc[12]
    assert f"*OH on RhZn {row.facet}, {format_number(row.energy, 3)}" in get_text(
        page, "#structure"
    )
    assert page.input_value("#overlay-select") == "FeV"


def test_narrow_screen_shows_every_aed_of_a_material_named_with_subscripts(
    open_report, small_report, browser_tab
):
    browser_tab[0].set_viewport_size({"width": 390, "height": 800})
    page = open_report(small_report.html, "#material=ZnPt₃")
    assert page.inner_text("#material-name") == "ZnPt₃"
    assert page.locator("#material .alert").count() == 0
    edges = page.locator("#aeds .hit").evaluate_all(
        "bars => bars.map((bar) => bar.getBoundingClientRect().right)"
    )
    assert 0 < min(edges) < max(edges) < 390
    assert page.locator("#aeds svg").evaluate("svg => svg.getScreenCTM().a") > 0.9  # legible text


def test_truncated_report_covers_every_bin_and_notes_omissions(open_report, monkeypatch):
    monkeypatch.setattr(configurations, "MAX_CONFIGURATIONS", 100)
    monkeypatch.setattr(configurations, "MAX_STRUCTURES", 3)
    analysis = run_analysis(
        make_synthetic_study(["Cu", "CuZn"], rejected_fraction=0), references=["CuZn"]
    )
    page = open_report(render_page(analysis, {}), "#material=Cu")
    page.wait_for_selector("#structure .scene")
    assert "only the lowest configuration of each bar" in page.inner_text("#listing")
    assert (
        len(get_table_cells(page, "#listing"))
        == page.locator("#aeds [data-bar^='[0,null']").count()
    )
    page.locator("#listing td button").last.click()
    assert "aedflow export" in page.inner_text("#structure")
    page.select_option("#material-select", "CuZn")
    page.wait_for_selector("#configurations h3:has-text('24 configurations')")


def test_structure_view_shows_site_and_bonds_and_exports_extxyz(
    open_report, small_report, tmp_path
):
    page = open_report(small_report.html, "#material=ZnPt3")
    page.wait_for_selector("#structure .scene")
    page.select_option("#configurations select >> nth=0", label="*OCH₃")
    page.wait_for_selector("#structure h3:has-text('*OCH₃')")
    assert "fcc hollow of Cu₃, bound by O" in page.inner_text("#structure")
    assert page.locator("#structure .bond.binding").count() == 3
    assert page.locator("#structure .bond:not(.binding)").count() == 4

    atoms = ase.io.read(download_file(page, "#structure :text('Structure (extxyz)')", tmp_path))
    original = make_adslab({"material": "ZnPt3", "adsorbate": "OCH3"})
    assert atoms.get_chemical_symbols() == original.get_chemical_symbols()
    assert atoms.constraints[0].index.tolist() == np.flatnonzero(original.get_tags() == 0).tolist()
    indices = range(len(atoms))
    distances = [structure.get_distances(-1, indices, mic=True) for structure in (atoms, original)]
    np.testing.assert_allclose(*distances, atol=0.002)
    lowest = small_report.analysis.kept_configurations.query(
        "material == 'ZnPt3' and adsorbate == 'OCH3'"
    )["energy"].min()
    assert atoms.info["adsorption_energy"] == pytest.approx(lowest, abs=0.0005)

    for scene in page.locator("#material .scene").all():
        before = scene.element_handle().evaluate_handle("scene => scene.innerHTML")
        scene.press("ArrowLeft")
        changed = "([scene, before]) => scene.innerHTML !== before"
        page.wait_for_function(changed, arg=[scene.element_handle(), before])


def test_downloaded_figures_include_their_legends(open_report, small_report, tmp_path):
    page = open_report(small_report.html, "#material=RhZn&overlay=CuZn")
    svg_text = " ".join(
        ElementTree.parse(download_file(page, "#aeds :text('SVG')", tmp_path)).getroot().itertext()
    )
    assert all(label in svg_text for label in ("AEDs of RhZn", "CuZn", "Adsorption energy (eV)"))
    for figure in ("#aeds", "#structure"):
        path = download_file(page, f"{figure} :text('PNG')", tmp_path)
        pixels = np.asarray(Image.open(path))[..., :3]
        assert (np.ptp(pixels, axis=2) > 60).mean() > 0.005  # colored, so not blank
    assert re.search(r",_-\d\.\d+_eV\.png", path.name)
    for name, link in {"clusters": "#clusters .download", "volcano": ":text('Volcano as')"}.items():
        expected = (small_report.directory / f"figures/{name}.pdf").read_bytes()
        assert download_file(page, link, tmp_path).read_bytes() == expected


def test_glossary_terms_are_defined_before_use(open_report, small_report):
    terms = ["AED", "EMAE", "configuration", "tested", "candidate", "reference", "TOF", "resample"]
    assert_terms_defined_before_use(open_report(small_report.html), terms)


def test_names_are_escaped_in_the_page_and_in_downloads(open_report, tmp_path):
    study = make_synthetic_study(EDGE_CASE_NAMES, facets=2, sites=2)
    study.materials.loc[6, ["status", "reason"]] = ["excluded", "<b id=injected>why</b>"]
    references = [EDGE_CASE_NAMES[5], "<i id=injected>"]
    page = open_report(render_screening(study, references=references, reaction="methanol"))
    names = page.locator(MATERIAL_LINKS).all_inner_texts()
    assert sorted(names) == sorted(EDGE_CASE_NAMES)
    for link, name in zip(page.locator(MATERIAL_LINKS).all(), names, strict=True):
        link.click()
        assert page.inner_text("#material-name") == name
        assert page.locator("#injected, img[src=x]").count() == 0
        if name in (EDGE_CASE_NAMES[2], EDGE_CASE_NAMES[4]):
            file = download_file(page, "#structure :text('Structure (extxyz)')", tmp_path)
            assert ase.io.read(file).info["material"] == name
        if name == EDGE_CASE_NAMES[5]:
            drawing = ElementTree.parse(download_file(page, "#aeds :text('SVG')", tmp_path))
            assert drawing.find("{*}title").text == f"AEDs of {name}"
            assert not drawing.findall(".//{*}script") + drawing.findall(".//{*}img")
    page.fill("#search", EDGE_CASE_NAMES[4])
    page.reload()
    assert page.locator(MATERIAL_LINKS).all_inner_texts() == [EDGE_CASE_NAMES[4]]


def test_without_a_reference_the_page_says_how_to_get_a_ranking(open_report):
    study = make_synthetic_study(["Cu", "CuZn", "CuPt"], facets=2, sites=2)
    page = open_report(render_screening(study))
    assert "No known catalyst was named" in page.inner_text("#conclusion")
    assert "--reference" in page.inner_text("#candidates")
    assert parse_composition(page.inner_text("#material-name"))
    assert " is the most active." in open_report(
        render_screening(study, reaction="her")
    ).inner_text(".headline")


def test_report_renders_with_one_or_zero_usable_materials(open_report):
    screening = make_screening([("Cu", "H", -0.2)])
    page = open_report(render_screening(screening, references=["Cu"], reaction="her"))
    assert "nothing is left to rank" in page.inner_text("#conclusion")
    assert page.locator("#overview image").count() == page.locator("#volcano .point").count() == 1
    assert "−0.20" in page.inner_text("#statistics")
    screening.materials[["status", "reason"]] = ["excluded", "Hubbard U"]
    page = open_report(render_screening(screening, reaction="her"))
    assert "Excluded: Hubbard U" in page.inner_text("#material")
    assert "No material is usable" in page.inner_text("#conclusion")


def test_report_renders_an_adsorbate_without_kept_configurations(open_report):
    study = make_synthetic_study(["Cu", "CuZn"], facets=2, sites=2)
    study.configurations.loc[study.configurations["adsorbate"] == "OH", "status"] = "desorbed"
    page = open_report(
        render_screening(study, references=["Cu"], windows={"OH": (0, 1)}, reaction="methanol")
    )
    assert "OH is left out of the distances: no energy was kept" in page.inner_text("#caveats")
    assert "CuZn is the most like a known catalyst" in page.inner_text("#conclusion")
    assert "No material has a rate" in page.inner_text("#activity")
    assert "CuZn: no facet has a kept energy of every adsorbate" in get_text(page, "#caveats")
    assert page.locator("#overview image").count() == 3
    assert "nothing kept" in page.text_content("#aeds")

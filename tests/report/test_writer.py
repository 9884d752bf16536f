"""Test the files that `write_analysis` writes, including for degenerate studies."""

import html
import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from ase.build import fcc111
from support.synthetic_screening import (
    make_adslab,
    make_alloy_names,
    make_screening,
    make_synthetic_study,
    run_analysis,
)

from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.pipeline import analyze_screening
from aedflow.analysis.settings import AnalysisSettings
from aedflow.report.html.configurations import serialize_centered_structure
from aedflow.report.text.caveats import collect_caveats
from aedflow.report.text.methods import format_methods
from aedflow.report.views.clustermap import build_clustermap_layout
from aedflow.report.writer import write_analysis
from aedflow.store.tables import TABLE_SCHEMAS, read_table
from aedflow.structures.surface.slab_geometry import measure_slab_geometry


def publish_and_read_text(screening, output_directory, **settings):
    """Publish `screening`, assert that the declared figures exist, and return the page's text."""
    write_analysis(analyze_screening(screening, AnalysisSettings(**settings)), output_directory)
    for name in ("clusters", "candidates", "validation"):
        assert (output_directory / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (output_directory / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    body = page[page.index("<body>") : page.index("<script")]
    text = " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())
    assert not re.search(r"\b(nan|None of(?! the)|None[.,]|<NA>|inf)\b", text)
    return text


@pytest.mark.slow
def test_report_lists_caveats_and_republishing_removes_stale_tables(tmp_path):
    study = make_synthetic_study(
        ["Cu", "CuZn", "NiZn", "ZnRh", "ZnPt3", "FeCo"], with_failures=True
    )
    study.materials["source"] = "mp-1"
    text = publish_and_read_text(study, tmp_path, references=["Cu", "Pt3Zn"])
    is_rejected = study.configurations["status"].isin(["desorbed", "unconverged"])
    introduction = text[: text.index("Similarity to a known")]
    for expected in [
        "Its energies are random numbers",
        "1 material failed FeCo : the bulk did not converge",
        "1 material excluded ZnPt₃ : EMAE above",
        "The reference ZnPt3 was excluded and was left out",
        "3 passed, 1 rejected, 1 check failed and 1 not validated",
        "1 material may be magnetic",
        f"{is_rejected.sum()} of 480 relaxations",
    ]:
        assert expected in introduction
    assert "H₂O + * → *OH + ½ H₂" in text
    absent = {
        name for name, table in TABLE_SCHEMAS.items() if not (tmp_path / table.filename).exists()
    }
    reaction_tables = {"activity", "diagrams", "coverages", "rate_control", "surface_phases"}
    workflow_tables = {"bulks", "interactions", "timings"}
    unrequested_tables = {"correction", "correction_errors", "refinement", "transition_states"}
    assert absent == reaction_tables | workflow_tables | unrequested_tables
    assert (read_table(tmp_path, "materials")["source"] == "mp-1").all()

    text = publish_and_read_text(make_screening([("Cu", "H", 0.1)]), tmp_path)
    assert "No known catalyst was named" in text
    assert "DFT" not in text
    remaining = {
        name for name, table in TABLE_SCHEMAS.items() if (tmp_path / table.filename).exists()
    }
    assert remaining == {
        "materials",
        "lowest",
        "aed",
        "statistics",
        "features",
        "distances",
        "clusters",
        "candidates",
        "stability",
    }


@pytest.mark.slow
@pytest.mark.parametrize("weighting", ["configurations", "wulff"])
def test_report_is_written_when_all_materials_fail(tmp_path, weighting):
    study = make_synthetic_study(["Cu", "CuZn"])
    empty_tables = [
        pd.DataFrame(columns=table.columns)
        for table in (study.configurations, study.facets, study.dft)
    ]
    materials = study.materials.assign(
        status="failed", reason="no memory", validation="none", emae=None
    )
    screening = ScreeningData(
        study.adsorbates, materials, *empty_tables, provenance=study.provenance
    )
    settings = {"references": ["Cu"], "windows": {"H": (0, 1)}, "aed": {"weighting": weighting}}
    assert "No material is usable" in publish_and_read_text(screening, tmp_path, **settings)
    written = [
        name for name, table in TABLE_SCHEMAS.items() if (tmp_path / table.filename).exists()
    ]
    filled = [name for name in written if len(read_table(tmp_path, name))]
    assert filled == ["materials", "stability"]


@pytest.mark.slow
def test_report_is_written_when_all_materials_are_excluded(tmp_path):
    study = make_synthetic_study(["Cu", "CuZn"])
    study.materials[["status", "reason", "validation"]] = ["excluded", "EMAE", "rejected"]
    text = publish_and_read_text(study, tmp_path, references=["Cu"])
    assert "2 materials excluded" in text
    assert "DFT recomputed the lowest" in text


@pytest.mark.slow
def test_report_is_written_when_dft_samples_have_no_configuration(tmp_path):
    study = make_synthetic_study(["Cu", "CuZn"])
    study.materials[["status", "reason", "validation"]] = ["failed", "no VASP", "failed"]
    study.materials["emae"] = np.nan
    dft = study.dft.assign(facet=np.nan, start=np.nan, energy=np.nan, dft_energy=np.nan)
    assert "2 check failed" in publish_and_read_text(replace(study, dft=dft), tmp_path)
    assert read_table(tmp_path, "validation_summary")["checked"].sum() == 0


@pytest.mark.slow
def test_rendering_error_leaves_the_output_directory_unchanged(tmp_path):
    def raise_os_error(row):
        raise OSError("gone")

    (tmp_path / "validation.csv").write_text("earlier")
    analysis = run_analysis(make_screening([("Cu", "H", 0)], structure_loader=raise_os_error))
    with pytest.raises(OSError, match="gone"):
        write_analysis(analysis, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["validation.csv"]


def test_methods_text_reflects_the_settings():
    study = make_synthetic_study(make_alloy_names(4))
    default_text = format_methods(run_analysis(study))
    provenance = deepcopy(study.provenance)
    settings = provenance["settings"]
    settings["bulk"]["relax"], settings["vasp"] = "vasp", {"bulk_incar": {"GGA": "PE"}}
    settings["facets"]["terminations"], settings["duplicates"]["rule"] = "all", "literal"
    settings["facets"]["only"] = [[1, 1, 1], [2, 1, 1]]
    settings["relax"]["fmax"], settings["validation"]["code"] = 0.05, "none"
    changed = {
        "aed": {"weighting": "wulff", "bin_width": 0.05},
        "clustering": {"distance": "shape", "threshold": 0.002},
        "resampling": {"samples": 7},
    }
    changed_study = replace(study, provenance=provenance, dft=None)
    changed_text = format_methods(run_analysis(changed_study, **changed))
    for old, new in [
        ("relaxed with the model (PBE)", "0.17 Å⁻¹ apart; changed by GGA = PE)"),
        ("Miller indices up to 2", "were (111), (100), (110) and (211) for 4 materials"),
        ("both terminations of the cut", "every termination of every cut"),
        ("binding atoms agreed within 0.4 Å", "within 0.1 Å in each direction"),
        ("0.03 eV/Å", "0.05 eV/Å"),
        ("exceeded 0.25 eV", "not validated"),
        ("counted once", "Wulff shape"),
        ("bins of 0.1 eV", "bins of 0.05 eV"),
        ("silhouette", "cut at 0.002, "),
    ]:
        assert old in default_text
        assert old not in changed_text
        assert new not in default_text
        assert new in changed_text
    assert "relaxed with VASP (a custom functional, " in changed_text
    assert "bin heights" in changed_text
    assert "7 Bayesian" in changed_text


def test_methods_text_describes_only_what_was_computed():
    study = make_synthetic_study(["Cu", "CuZn", "CuPt"], facets=2, sites=2)
    study.materials.loc[2, ["status", "reason"]] = ["excluded", "Hubbard U"]
    slab = fcc111("Cu", (3, 3, 4), a=3.6, vacuum=10, periodic=True)
    study = replace(
        study,
        adsorbates=["H"],
        configurations=study.configurations.query("adsorbate == 'H' and material != 'CuPt'"),
        facets=study.facets.query("material != 'CuPt'").assign(
            image_distance=7.64, **measure_slab_geometry(slab, [])
        ),
        provenance=study.provenance | {"own_facets": ["Cu", "CuZn"]},
    )
    text = format_methods(run_analysis(study, references=["Cu"], resampling={"samples": 5}))
    for expected in [
        "of *H on 2 materials",
        "Of 3 listed materials, the analysis omits 1 excluded beforehand.",
        "The facets were (111) and (100) for 2 materials.",
        "Cu, a = 3.600",
        "4 atomic layers",
        "sides of 7.6 Å",
        "coverage of 0.11 ML",
        "5 Bayesian-bootstrap",
    ]:
        assert expected in text
    assert not re.search("Miller indices|orientations|reconstructed surface", text)


def test_methods_text_states_the_cutoff_of_the_validation_code():
    study = make_synthetic_study(["Cu"])
    provenance = deepcopy(study.provenance)
    provenance["settings"]["gpaw"]["cutoff"] = 300
    for code, expected in [
        ("vasp", "VASP (RPBE without spin polarization, 450 eV"),
        ("gpaw", "GPAW (RPBE without spin polarization, 300 eV"),
    ]:
        provenance["settings"]["validation"]["code"] = code
        assert expected in format_methods(run_analysis(replace(study, provenance=provenance)))


def test_spin_caveats_list_magnetic_and_antiferromagnetic_materials():
    study = make_synthetic_study(["Cu", "NiZn", "FeRh"])
    study.materials[["spin", "antiferromagnetic"]] = [
        [False, False],
        [True, False],
        [True, True],
    ]
    analysis = run_analysis(study)
    flagged = {caveat.title: caveat.materials for caveat in collect_caveats(analysis)}
    assert flagged["1 material may be antiferromagnetic"] == [("FeRh", "")]
    assert flagged["2 materials may be magnetic"][0] == ("NiZn", "checked with spin")
    assert "single points of 2 materials had collinear spin" in format_methods(analysis)
    assert "without spin" not in format_methods(analysis)


def test_facet_without_kept_configurations_is_flagged():
    study = make_synthetic_study(["Cu", "CuZn"])
    rows = study.configurations
    is_rejected = rows.eval("material == 'CuZn' and facet == '(110)' and adsorbate == 'OH'")
    rows.loc[is_rejected, "status"] = "reconstructed"
    flagged = {caveat.title: caveat.materials for caveat in collect_caveats(run_analysis(study))}
    assert flagged["1 material with nothing kept on a facet"] == [("CuZn", "*OH on (110)")]


def test_a_reconstructed_facet_is_flagged():
    study = make_synthetic_study(["Cu", "CuZn"])
    changed = study.facets.eval("material == 'CuZn' and facet == '(110)'")
    study.facets["reconstruction"] = changed * 0.6 + 0.01
    flagged = {caveat.title: caveat.materials for caveat in collect_caveats(run_analysis(study))}
    assert flagged["1 material with a reconstructed facet"] == [("CuZn", "(110)")]


def test_material_with_few_energies_is_flagged():
    titles = [
        caveat.title for caveat in collect_caveats(run_analysis(make_screening([("Cu", "H", 0)])))
    ]
    assert "1 material with few energies" in titles


@pytest.mark.parametrize(("error", "flagged"), [(0.01, False), (1.0, True)])
def test_a_ranking_within_the_models_error_is_flagged(error, flagged):
    screening = make_screening([(str(rank), "H", 0.2 * rank) for rank in range(6)])
    analysis = run_analysis(screening, references=["0"], resampling={"model_error": error})
    assert (
        "The ranking is not settled" in [caveat.title for caveat in collect_caveats(analysis)]
    ) == flagged


def test_heat_map_rows_match_the_dendrogram_leaves():
    analysis = run_analysis(make_synthetic_study(make_alloy_names(70)), references=["Cu"])
    layout = build_clustermap_layout(analysis)
    means = analysis.tables["statistics"].set_index(["adsorbate", "material"])
    for heat_map in layout.heat_maps:
        centers = np.linspace(
            heat_map.low + 0.05, heat_map.high - 0.05, heat_map.probability.shape[1]
        )
        expected = means.loc[heat_map.adsorbate].loc[layout.materials, "mean"]
        np.testing.assert_allclose(heat_map.probability @ centers, expected, atol=0.03)
    for link in layout.links:
        if link.heights == (0, 0):
            first, second = (layout.materials[int(row)] for row in link.rows)
            assert link.height == pytest.approx(analysis.tables["distances"].loc[first, second])
    assert np.diff([position for _, position in layout.highlights]).min() > 1


def test_adsorbate_across_the_cell_boundary_is_unwrapped():
    atoms = make_adslab({"material": "Cu", "adsorbate": "OCH3"})
    expected = np.reshape(serialize_centered_structure(atoms)["positions"], (-1, 3))
    atoms.positions[-2] += 3 * atoms.cell[0] - atoms.cell[1]
    wrapped = np.reshape(serialize_centered_structure(atoms)["positions"], (-1, 3))
    assert np.abs(wrapped - expected).max() <= 1
    assert np.ptp(expected[-5:], axis=0).max() < 2000
    assert expected[-5, :2] == pytest.approx(500 * atoms.cell[:2, :2].sum(axis=0), abs=1)

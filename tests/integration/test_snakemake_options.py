"""Tests of Snakemake's command-line options on a study."""

import json
import re

import ase.io
import pandas as pd
import pytest
from support.chromium import CHROMIUM_EXECUTABLE, launch_offline_browser
from support.fakes.fault_injecting_emt import MODEL_SETTINGS
from support.studies import (
    StudyHarness,
    assert_same_configurations,
    count_finished_rules,
    count_planned_rules,
)

from aedflow.io.atomic_files import read_json

CU_TABLE = "results/materials/Cu/configurations.parquet"


def test_dry_run_lists_affected_jobs_and_modifies_no_file(study):
    study.set_materials("Cu", "Pt", "Ag")
    (next(study.results.glob("store/Cu-*/111-H-*"))).write_bytes(b"")
    before = {path: path.stat().st_mtime_ns for path in study.results.rglob("*")}

    output = study.run_snakemake("--dry-run")

    jobs = {"plan": 1, "keep_bulk": 1, "relax_facets": 2, "collect": 2, "aggregate": 1, "all": 1}
    assert count_planned_rules(output) == jobs
    assert "3 materials, 6 facets" in output
    assert re.search(r"Ag +bulk, waiting", study.run("aedflow", "status"))
    assert {path: path.stat().st_mtime_ns for path in study.results.rglob("*")} == before


def test_until_and_omit_from_limit_the_executed_rules(tmp_path):
    study = StudyHarness(tmp_path / "study", bulk={"relax": "model"})
    rules = count_finished_rules(study.run_snakemake("--until", "relax_bulk"))
    assert rules == {"fetch_model": 1, "plan": 1, "relax_bulk": 2}

    study.set_materials("Cu", "Pt", "Ag")
    assert count_finished_rules(study.run_snakemake("plan")) == {"plan": 1}
    assert count_finished_rules(study.run_snakemake("--until", "relax_bulk")) == {"relax_bulk": 1}

    study.set_materials("Cu", "Au")
    rules = count_finished_rules(study.run_snakemake("--omit-from", "collect"))
    assert rules == {"plan": 1, "relax_bulk": 1, "relax_facets": 2}


def test_one_material_is_a_target_under_the_users_name(tmp_path, finished):
    study = StudyHarness(tmp_path / "study")
    table = study.directory / "config/materials.tsv"
    table.write_text(table.read_text().replace("Cu\t", "my copper\t"))
    # One material needs no validation, and so no DFT program.
    study.update_settings(validation={"code": "vasp"}, vasp={"command": "no_such_vasp"})
    material_directory = study.results / "materials/my_copper"

    output = study.run_snakemake("results/materials/my_copper/structures.extxyz")

    assert not any("Pt" in elements for elements in study.pop_force_calls())
    assert "wildcards: material=my_copper, facets=" in output
    assert not re.search(r"[0-9a-f]{10}", output.partition("Building DAG")[2])
    rows = pd.read_parquet(material_directory / "configurations.parquet").query("status == 'kept'")
    structures = ase.io.read(material_directory / "structures.extxyz", ":")
    assert {atoms.info["material"] for atoms in structures} == {"my copper"}
    assert [atoms.info["adsorption_energy"] for atoms in structures] == rows["energy"].tolist()
    expected_rows = finished.read_table("configurations").query(
        "material == 'Cu' and status == 'kept'"
    )
    assert rows["energy"].tolist() == pytest.approx(expected_rows["energy"].tolist())
    assert not list(finished.results.glob("materials/*/*.extxyz"))

    error_output = study.run_snakemake(CU_TABLE, expect_success=False)
    assert "no material Cu; in paths, its materials are my_copper, Pt" in error_output
    assert "Traceback" not in error_output


def test_forced_job_recomputes_and_keeps_previous_result_on_failure(study, finished):
    before = study.get_store_mtimes()
    study.set_faults({"kind": "raise", "with": ["Cu", "H"]})
    study.run_snakemake(CU_TABLE, "--forcerun", "relax_facets", expect_success=False)
    relaxed = {path: time for path, time in before.items() if path.suffix == ".parquet"}
    assert study.get_store_mtimes().items() >= relaxed.items()

    study.set_faults()
    study.pop_force_calls()
    study.run_snakemake(CU_TABLE)
    assert not study.pop_force_calls()

    study.run_snakemake("--forcerun", "relax_facets")
    assert {"Cu", "Cu-H", "Pt", "H-Pt"} <= set(study.pop_force_calls())
    rewritten_paths = {
        path for path, time in study.get_store_mtimes().items() if time != before.get(path)
    }
    assert rewritten_paths == {path for path in before if not path.name.startswith("bulk")}
    assert_same_configurations(study, finished)


def test_summary_and_dag_show_pending_jobs(study):
    next(study.results.glob("store/Pt-*/111-H-*")).unlink()

    lines = [line.split("\t") for line in study.run_snakemake("--summary").splitlines()]
    graph = study.run_snakemake("--dag")

    plan = {row[0]: row[-1] for row in lines if len(row) == 6}
    assert plan[CU_TABLE] == plan["results/jobs/materials/Pt/bulk.json"] == "no update"
    assert (
        plan[CU_TABLE.replace("Cu", "Pt")]
        == plan["results/configurations.parquet"]
        == "update pending"
    )
    styles = dict(re.findall(r'label = "(keep_bulk[^"]*|aggregate)".*style="(.*)"', graph))
    finished_styles = {rf"keep_bulk\nmaterial: {name}": "rounded,dashed" for name in ("Cu", "Pt")}
    assert styles == finished_styles | {"aggregate": "rounded"}


@pytest.mark.skipif(not CHROMIUM_EXECUTABLE, reason="Chromium is not installed")
def test_snakemake_report_contains_rules_and_results(study):
    study.run_snakemake("--report")

    timings = study.read_table("timings")
    with launch_offline_browser() as context:
        tab = context.new_page()
        tab.set_viewport_size({"width": 1280, "height": 800})
        tab.goto((study.directory / "report.html").as_uri())
        assert tab.wait_for_selector("#rulegraph :is(canvas, svg.marks)").bounding_box()["y"] >= 0
        assert tab.locator(".prose").bounding_box()["y"] >= 0
        rows = [row.locator("td").all_inner_texts() for row in tab.locator("tbody tr").all()]
        tab.set_viewport_size({"width": 390, "height": 800})
        assert 0 <= tab.locator(".prose").bounding_box()["x"] < 50
        tab.click("text=Summary")
        tab.locator("tr:has-text('report.html') a").first.click()
        assert tab.locator("iframe").get_attribute("src").startswith("blob:")  # of any size
        assert tab.frame_locator("iframe").locator("h1").inner_text().startswith("Catalyst")
    usage = {cells[0].split()[0]: cells[1:] for cells in rows}
    assert set(usage) == set(timings["rule"])
    job_count, seconds, core_count, gpu_count, _ = usage["relax_facets"]
    assert (job_count, core_count, gpu_count) == ("2", "1", "0")
    assert float(seconds) == pytest.approx(
        timings.query("rule == 'relax_facets'")["seconds"].sum(), abs=0.051
    )
    manifest_seconds = read_json(study.results / "jobs/aggregate.json")["timing"]["seconds"]
    assert timings["seconds"].iloc[-1] > 0.5 * manifest_seconds  # includes writing the report
    page = (study.directory / "report.html").read_text()
    for expected in (
        "screening.tasks.facets:RelaxFacetsTask",
        "on each of their sites",
        "Ward dendrogram",
    ):
        assert expected in page
    assert "clusters.png" in page and "timings.csv" in page
    assert "relax_facets" in page[page.index("var runtimes") :].partition("</script>")[0]
    assert list(timings) == [
        "rule",
        "material",
        "seconds",
        "cpu_seconds",
        "memory_mb",
        "cores",
        "gpus",
    ]
    assert set(timings.query("rule == 'relax_facets'")["material"]) == {"Cu", "Pt"}
    assert set(timings["rule"]) >= {"plan", "collect", "aggregate"}
    assert (timings[["seconds", "cpu_seconds"]] > 0).all(axis=None)
    assert timings["memory_mb"].between(20, 5000).all()


def test_delete_all_output_preserves_the_store(study, finished):
    before = study.get_store_mtimes()

    study.run_snakemake("--delete-all-output")

    assert not list(study.results.glob("*.csv")) and not (study.directory / CU_TABLE).exists()
    study.run_snakemake()
    assert not study.pop_force_calls()
    assert study.get_store_mtimes() == before
    assert_same_configurations(study, finished)


def test_set_resources_and_set_threads_reach_the_commands(study):
    study.update_settings(
        model=MODEL_SETTINGS | {"device": "auto"}, validation={"code": "gpaw", "refine": 0}
    )

    def get_jobs(*options):
        output = study.run_snakemake(
            "--dry-run", "--cores=8", "--forceall", "--config", "site={mpi: srun}", *options
        )
        return dict(re.findall(r"(?ms)^rule (\w+):$(.*?aedflow\.engine .*?)$", output))

    default_jobs = get_jobs()
    resources = ["relax_facets:gpu=0", "relax_facets:mem_mb=1234", "validate:tasks=3"]
    jobs = get_jobs("--set-threads", "relax_facets=4", "--set-resources", *resources)

    assert "gpu=1" in default_jobs["relax_facets"]
    assert '"device": "cuda", "threads": 1' in default_jobs["relax_facets"]
    assert "launcher" not in default_jobs["validate"]
    assert "mem_mb=1234" in jobs["relax_facets"]
    assert '"device": "cpu", "threads": 4' in jobs["relax_facets"]
    assert '"launcher": ["srun", "-n", "3"]' in jobs["validate"]


def test_changed_commands_and_params_of_our_rules_rerun_nothing(study):
    metadata_paths = list((study.directory / ".snakemake/metadata").iterdir())
    assert metadata_paths
    for path in metadata_paths:  # as if another release had run the study
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"code": "old command", "params": ["'old'"]}))

    assert "Nothing to be done" in study.run_snakemake()

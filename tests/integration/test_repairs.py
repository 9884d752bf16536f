"""A missing or damaged file is reported, and only that file is recomputed."""

import re

import pytest
from support.studies import assert_same_configurations, count_finished_rules, count_planned_rules

from aedflow.io.atomic_files import is_intact

FINAL_RULES = {"aggregate", "all"}


def delete_file(path):
    path.unlink()


def clear_file(path):
    path.write_bytes(b"")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-20])


def replace_digit(path):
    content = path.read_bytes()
    offset = re.compile(rb"[1-8]").search(content, len(content) // 2).start()
    path.write_bytes(content[:offset] + b"9" + content[offset + 1 :])


@pytest.mark.parametrize("corrupt", [delete_file, clear_file, truncate_file, replace_digit])
def test_is_intact_detects_corruption(study, corrupt):
    files = [*study.results.glob("store/Cu-*/*.json")]
    if corrupt is not replace_digit:
        files += study.results.glob("store/Cu-*/*.parquet")
    assert files
    for path in files:
        assert is_intact(path)
        corrupt(path)
        assert not is_intact(path), path


@pytest.mark.parametrize(
    ("pattern", "corrupt", "rules"),
    [
        ("configurations.parquet", delete_file, set()),
        ("candidates.csv", truncate_file, set()),
        ("figures/aeds.pdf", delete_file, set()),
        ("work/plan.json", delete_file, {"plan"}),
        ("work/model.json", clear_file, {"fetch_model", "plan"}),
        ("materials/Cu/configurations.parquet", truncate_file, {"collect"}),
        ("jobs/materials/Cu/facets-*.json", truncate_file, {"relax_facets", "collect"}),
        ("jobs/materials/Cu/bulk.json", clear_file, {"keep_bulk", "collect"}),
        ("store/Cu-*/bulk-*.json", replace_digit, {"keep_bulk", "collect"}),
    ],
)
def test_dry_run_names_corrupted_file_and_schedules_its_rule(study, pattern, corrupt, rules):
    [path] = study.results.glob(pattern)
    corrupt(path)

    output = study.run_snakemake("--dry-run")

    state = "missing" if corrupt is delete_file else "damaged"
    assert f"{path.relative_to(study.directory)} is {state}" in output
    assert count_planned_rules(output) == dict.fromkeys(rules | FINAL_RULES, 1)


def test_recomputes_only_corrupted_files(study, finished):
    patterns = "Cu-*/111-H-*", "Cu-*/100-????????????????.json", "Pt-*/100-H-*", "Pt-*/bulk-*"
    corrupted_paths = [next(study.results.glob(f"store/{pattern}")) for pattern in patterns]
    initial_mtimes = study.get_store_mtimes()
    for path, corrupt in zip(
        corrupted_paths, (delete_file, replace_digit, truncate_file, clear_file), strict=True
    ):
        corrupt(path)
    (study.results / "work/plan.json").unlink()
    (study.results / "candidates.csv").unlink()
    status = study.run("aedflow", "status")
    assert f"{corrupted_paths[0].relative_to(study.directory)} is missing" in status
    assert "delete" not in status

    study.run_snakemake()

    rewritten = {
        path for path, mtime in study.get_store_mtimes().items() if mtime != initial_mtimes[path]
    }
    assert rewritten == set(corrupted_paths)
    assert_same_configurations(study, finished)
    assert len(study.read_table("candidates"))
    assert "is up to date" in study.run("aedflow", "status")


def test_failed_repair_fails_only_affected_material(study):
    [path] = study.results.glob("store/Pt-*/111-H-*")
    clear_file(path)
    study.set_faults({"kind": "raise", "with": ["Pt"]})

    assert f"{path.name} is damaged" in study.run_snakemake(expect_success=False)

    assert study.read_materials()["status"].tolist() == ["ok", "failed"]
    assert "lacks work" in study.run("aedflow", "status")


def test_failed_preflight_preserves_report_and_status_marks_it_outdated(study):
    page = (study.results / "report.html").read_bytes()
    validation = {"code": "vasp", "refine": 0}
    study.update_settings(validation=validation, vasp={"command": "no_such_vasp"})

    assert not count_finished_rules(study.run_snakemake(expect_success=False))

    assert (study.results / "report.html").read_bytes() == page
    status = study.run("aedflow", "status")
    assert re.search(r"The report of \d{4}-\d\d-\d\d .* is older than the settings", status)
    assert "2 waiting" in status


def test_failed_aggregation_preserves_previous_report(study):
    page = (study.results / "report.html").read_bytes()
    study.update_settings(windows={"O": [0, 1]})  # not among the adsorbates

    study.run_snakemake(expect_success=False)

    assert (study.results / "report.html").read_bytes() == page
    assert len(study.read_table("candidates"))

"""The validity of a cached result does not depend on modification times."""

import math
import os
import shutil

import numpy as np
import pytest
from support.studies import StudyHarness

from aedflow.io.atomic_files import read_json, write_json
from aedflow.snakemake_adapter import migration
from aedflow.store import validity
from aedflow.store.layout import INVALIDATIONS_DIRECTORY, MANIFESTS_DIRECTORY, STORE_DIRECTORY
from aedflow.store.serialization import read_parquet_rows

GOLD_TABLE = "results/materials/Au/configurations.parquet"


def set_all_mtimes(directory, timestamp):
    for path in directory.rglob("*"):
        os.utime(path, (timestamp, timestamp))


def read_image_distance(study):
    return read_parquet_rows(study.directory / GOLD_TABLE)[1]["facets"][0]["image_distance"]


def test_results_downstream_of_a_forced_change_are_recomputed_at_any_mtime(tmp_path):
    """A later unforced run recomputes them if the forced run stopped early."""
    facets = {"only": [100], "image_distance": 5}
    study = StudyHarness(tmp_path / "study", ["Au"], bulk={"relax": "model"}, facets=facets)
    study.run_snakemake("--until", "relax_bulk")
    [bulk_path] = study.results.glob("store/*/bulk-*.json")
    crystal = read_json(bulk_path)  # as if its relaxation had gone wrong
    write_json(bulk_path, crystal | {"cell": (1.02 * np.array(crystal["cell"])).tolist()})
    study.run_snakemake(GOLD_TABLE)
    expected = read_image_distance(study) / 1.02
    set_all_mtimes(study.results / "store", 4e9)
    study.run_snakemake("--forcerun", "relax_bulk", "--until", "relax_bulk")
    set_all_mtimes(study.results / "store", 4e9)

    study.run_snakemake(GOLD_TABLE)
    assert read_image_distance(study) == pytest.approx(expected)
    assert "Nothing to be done" in study.run_snakemake(GOLD_TABLE)

    study.pop_force_calls()
    set_all_mtimes(study.results / "store", 1e9)
    shutil.rmtree(study.results / "jobs/materials")
    study.run_snakemake(GOLD_TABLE)
    assert not study.pop_force_calls()


def test_detects_and_repairs_footer_corruption_with_same_size_and_mtime(study):
    [path] = study.results.glob("store/Pt-*/100-H-*.parquet")
    expected = read_parquet_rows(path)[1]["surfaces"][0]["slab_energy"]
    status, content = path.stat(), bytearray(path.read_bytes())
    content[content.index(b".", content.index(b'"slab_energy"')) + 1] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    output = study.run_snakemake("results/materials/Pt/configurations.parquet")

    assert f"{path.name} is damaged" in output
    assert read_parquet_rows(path)[1]["surfaces"][0]["slab_energy"] == expected


def test_unstamped_replacement_keeps_later_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    invalidated, current = STORE_DIRECTORY / "void.json", STORE_DIRECTORY / "current.json"
    for path in (invalidated, current):
        write_json(path, {})
    write_json(INVALIDATIONS_DIRECTORY / "relax_bulk-1.json", {"time": 200.0})
    files = {str(invalidated): [0, 100 * 10**9, ""], str(current): [0, 300 * 10**9, ""]}
    write_json(MANIFESTS_DIRECTORY / "materials/Au/facets-100.json", {"files": files})

    migration.upgrade_replacements()
    assert validity.repair_replacements(run_start=400) == []

    assert validity.read_replacements() == {"relax_bulk-1": 200}
    assert validity.is_current(current, 200)
    assert not validity.is_current(invalidated, 200)


def test_damaged_replacement_record_still_invalidates_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = INVALIDATIONS_DIRECTORY / "relax_bulk-1.json"
    write_json(path, {"time": 200, "has_stamps": True})
    path.write_bytes(path.read_bytes().replace(b"200", b"100", 1))

    assert validity.read_replacements() == {"relax_bulk-1": math.inf}
    assert validity.repair_replacements(run_start=400) == [path]
    assert validity.read_replacements() == {"relax_bulk-1": 400}


def test_killed_forced_job_invalidates_results_after_first_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = STORE_DIRECTORY / "bulk.json"
    write_json(path, {"energy": 1})
    validity.begin_replacement("relax_bulk-1", [path], run_start=200)
    assert validity.read_replacements() == {}

    write_json(path, {"energy": 2})
    assert validity.read_replacements() == {"relax_bulk-1": 200}

    validity.finish_replacement("relax_bulk-1")
    write_json(path, {"energy": 1})
    assert validity.read_replacements() == {"relax_bulk-1": 200}

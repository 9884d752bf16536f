"""A study in format 1 continues in the current release without recomputing valid results.

stored/format-1-study is never regenerated. It contains H on Cu(111), with the bulk and the
validation from the fake VASP, and a scan of Au4Cu9. Its figures, pages and logs are omitted.
"""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.fakes import vasp
from support.studies import StudyHarness, count_planned_rules

from aedflow import load_study
from aedflow.io.atomic_files import read_json
from aedflow.snakemake_adapter.migration import PENDING_MIGRATION_FILE


@pytest.fixture
def legacy_study(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "stored/format-1-study", tmp_path / "study")
    study = StudyHarness(directory, **json.loads((directory / "config/config.yaml").read_text()))
    # The calculator's import path is hashed into the stored names, so it must still resolve.
    (directory / "stand_ins").mkdir()
    (directory / "stand_ins/troubled_emt.py").write_text(
        "from support.fakes.fault_injecting_emt import FaultInjectingEMT as TroubledEMT\n"
    )
    study.python_path += os.pathsep + str(directory)
    study.emt_directory.mkdir()
    study.set_faults()
    vasp.install_fake_vasp(directory / "vasp")
    return study


def test_screening_reports_cost_first_and_reuses_dft(legacy_study):
    mtimes_before = legacy_study.get_store_mtimes()
    dry_run = legacy_study.run_snakemake("--dry-run")
    for output in (dry_run, legacy_study.run("aedflow", "status")):
        assert "relaxes the adsorbates again" in output
        assert "CPU core-hours" in output
    assert count_planned_rules(dry_run)["relax_facets"] == 1
    assert len(list(load_study(legacy_study.directory).structures())) > 0

    output = legacy_study.run_snakemake()

    message_offsets = [
        output.index(text) for text in ("adsorbates again", "core-hours", "rule relax_facets")
    ]
    assert message_offsets == sorted(message_offsets)
    assert "Cu-H" in legacy_study.pop_force_calls()
    # The bulk, H2 and the clean slab are reused, although NELM is no longer in their cache keys.
    assert {call["formula"] for call in vasp.read_vasp_calls(legacy_study.directory / "vasp")} <= {
        "Cu16H",
        "HCu16",
    }
    assert legacy_study.get_store_mtimes().items() >= mtimes_before.items()
    assert legacy_study.read_materials()["validation"]["Cu"] == "passed"
    assert load_study(legacy_study.directory).provenance["format_version"] == 3
    assert "adsorbates again" not in legacy_study.run("aedflow", "status")
    assert not (legacy_study.directory / PENDING_MIGRATION_FILE).exists()


def test_unfinished_screening_is_migrated_after_its_plan_is_replaced(legacy_study):
    (legacy_study.results / "study.json").unlink()  # only the old plan still records format 1

    legacy_study.run_snakemake("--until", "relax_bulk_with_dft")

    assert len(list(legacy_study.results.glob("store/Cu-*/bulk-*.json"))) == 2
    assert not vasp.read_vasp_calls(legacy_study.directory / "vasp")


def test_nanoclusters_reuse_geometries_and_scan_labels(legacy_study):
    [totals_path] = legacy_study.results.glob("nanoclusters/store/AuCu-*/totals-0-0.json")
    record = read_json(totals_path)
    for entry in record["totals"]:  # a recomputed label would lose this offset
        if entry[0][0] == "adsorbed":
            entry[1] += 7
    totals_path.write_text(json.dumps(record))
    legacy_points = pd.DataFrame(read_json(totals_path.with_name("data.json"))["points"]).query(
        "role != 'site'"
    )

    output = legacy_study.run_snakemake("nanoclusters", "--until", "gather_labels")

    assert "relaxes the hydrogen sites again" in output
    assert "Au-Cu" not in legacy_study.pop_force_calls()
    [dataset_path] = totals_path.parent.glob("*/data.json")
    points = pd.DataFrame(read_json(dataset_path)["points"]).query("role != 'site'")
    assert points["energy"].tolist() == pytest.approx((legacy_points["energy"] + 7).tolist())

"""An interrupt, a killed Snakemake or an edit during a run loses no finished result."""

import os
import signal
import sys

import psutil
import pytest
from support.slurm_cluster import PROFILE_ARGUMENTS, SHARED_CLUSTER, needs_slurm
from support.studies import StudyHarness, wait_until

from aedflow.io.atomic_files import read_json

ONE_FACET = {"only": [111], "image_distance": 5}


def read_report_files(study):
    names = ["analysis.json", "study.json", *read_json(study.results / "analysis.json")["files"]]
    return {name: (study.results / name).read_bytes() for name in names}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_preserves_previous_report_and_tables(study, signal_number):
    expected = read_report_files(study)
    study.update_settings(adsorbates=["H", "N"])
    study.set_faults({"kind": "hang", "with": ["N", "Cu"]}, {"kind": "hang", "with": ["N", "Pt"]})
    study.uses_fork_server = False  # so that the signal reaches the jobs, as a terminal's does
    with study.run_in_background(
        "--cores=1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as snakemake:
        wait_until(lambda: any(study.emt_directory.glob("injected-*")), snakemake)
        os.killpg(snakemake.pid, signal_number)
        assert snakemake.wait(timeout=300)

    assert read_report_files(study) == expected
    assert "Interrupted" in study.read_console()


@pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked only on Linux")
def test_a_killed_snakemake_leaves_no_process_and_no_temporary_directory(tmp_path):
    study = StudyHarness(tmp_path / "study", ["Ni"], facets=ONE_FACET)
    temporary_directory = tmp_path / ("long" * 30)
    temporary_directory.mkdir()
    study.uses_fork_server, study.environment = False, {"TMPDIR": str(temporary_directory)}
    study.set_faults({"kind": "hang", "with": ["Ni", "H"]})
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write('\nshell.prefix("set -euo pipefail; umask 027; ")\n')

    with study.run_in_background() as snakemake:
        wait_until((study.emt_directory / "injected-0").exists, snakemake)
        children = psutil.Process(snakemake.pid).children(recursive=True)
        assert sum("aedflow.engine.fork_server" in child.cmdline() for child in children) >= 2
        snakemake.kill()
    _, survivors = psutil.wait_procs(children, timeout=20)
    survivors = [child for child in survivors if child.status() != psutil.STATUS_ZOMBIE]
    for survivor in survivors:
        survivor.kill()

    assert not survivors
    assert not list(temporary_directory.glob("aedflow-*"))
    [bulk_path] = study.results.glob("store/*/bulk-*.json")
    assert bulk_path.stat().st_mode & 0o777 == 0o640


def test_the_reaction_file_is_frozen_with_the_settings(study):
    reaction_path = study.directory / "config/volmer.yaml"
    text = 'title: Before\nsteps: ["H+ + e- -> H*", "H* + H+ + e- -> H2"]\n'
    reaction_path.write_text(text)
    study.update_settings(reaction="config/volmer.yaml")
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write("\nonstart:\n    shell(\"echo 'steps: [' > config/volmer.yaml\")\n")

    study.run_snakemake()

    analysis = read_json(study.results / "analysis.json")
    assert analysis["reaction"]["name"] == "Before"
    assert analysis["settings"]["reaction"]["file"] == "config/volmer.yaml"
    reaction_path.write_text(text.replace("Before", "After"))
    assert "rule aggregate" in study.run_snakemake("--dry-run")


@needs_slurm
def test_orphaned_slurm_jobs_do_not_modify_next_runs_results(tmp_path):
    """Of three orphaned jobs, one is cancelled, one finishes and one starts after the new ones."""
    study = SHARED_CLUSTER.configure_study(
        StudyHarness(tmp_path / "study", ["Ag", "Au", "Pd"], facets=ONE_FACET), retries=0
    )
    targets = [f"results/materials/{name}/configurations.parquet" for name in ("Ag", "Au", "Pd")]
    study.set_faults(
        {"kind": "hang", "with": ["Ag", "H"], "once": True},
        {"kind": "block", "with": ["Au", "H"], "once": True},
        {"kind": "hang", "with": ["Pd", "H"], "once": True},
    )
    markers = [study.emt_directory / f"injected-{index}" for index in range(3)]
    with study.run_in_background(*targets, *PROFILE_ARGUMENTS) as snakemake:
        wait_until(lambda: all(path.exists() and path.read_text() for path in markers), snakemake)
    cancelled_id, finishing_id, queued_id = (path.read_text() for path in markers)

    def read_results():
        paths = [*study.results.glob("jobs/**/*.json"), *study.get_store_mtimes()]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def wait_for_old_jobs():
        old_ids = {cancelled_id, finishing_id, queued_id}
        wait_until(lambda: old_ids.isdisjoint(SHARED_CLUSTER("squeue", "-h", "-o", "%i").split()))

    try:
        SHARED_CLUSTER("scontrol", "update", f"JobId={queued_id}", "Requeue=1")
        SHARED_CLUSTER("scontrol", "requeuehold", queued_id)
        study.run_snakemake("--unlock")
        study.run_snakemake(*targets, *PROFILE_ARGUMENTS)
        expected = read_results()

        SHARED_CLUSTER("scancel", cancelled_id)
        (study.emt_directory / "unblock").touch()
        SHARED_CLUSTER("scontrol", "release", queued_id)
        SHARED_CLUSTER("scontrol", "update", f"JobId={queued_id}", "StartTime=now")
        wait_for_old_jobs()
    finally:
        SHARED_CLUSTER("scancel", cancelled_id, finishing_id, queued_id)

    assert read_results() == expected
    assert "Nothing to be done" in study.run_snakemake(*targets)

"""Failed and killed jobs lose no finished results and do not block other materials."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from support.studies import (
    StudyHarness,
    assert_same_configurations,
    count_finished_rules,
    kill_process_tree,
    wait_until,
)


def test_failure_is_isolated_and_rerun_retries_only_failed_materials(study, finished):
    study.set_materials("Cu", "Pt", "Ag", "Au", "Pd")
    study.set_faults(
        {"kind": "kill", "with": ["Ag", "H"], "after": 12}, {"kind": "raise", "with": ["Au"]}
    )
    output = study.run_snakemake(expect_success=False)

    materials = study.read_materials()
    assert materials["status"].tolist() == ["ok", "ok", "failed", "failed", "ok"]
    assert "killed" in materials["reason"]["Ag"]
    assert "ArithmeticError: injected calculator failure" in materials["reason"]["Au"]
    assert "Traceback" in (study.directory / materials["log"]["Au"]).read_text()
    assert set(study.read_table("aed")["material"]) == {"Cu", "Pt", "Pd"}
    assert materials["log"]["Au"] in (study.results / "report.html").read_text()
    assert "Au failed at facets" in output
    status = study.run("aedflow", "status")
    assert "3 done, 2 failed" in status
    assert "injected calculator failure" in status

    study.set_faults()
    study.pop_force_calls()
    study.run_snakemake()
    assert set(study.pop_force_calls()) == {"H", "Ag", "Ag-H", "Au", "Au-H"}
    assert set(study.read_materials()["status"]) == {"ok"}
    assert_same_configurations(study, finished, ["Cu", "Pt"])


def test_reports_all_input_errors_before_any_job(tmp_path):
    study = StudyHarness(
        tmp_path / "study",
        adsorbates=["H", "Xx"],
        model={"path": "weights.pt"},
        bulk={"relax": "vasp"},
        vasp={"command": "no_such_vasp", "potcar_library": str(tmp_path)},
    )
    (study.directory / "config/Pt bulk.vasp").write_text("not a crystal")
    with (study.directory / "config/materials.tsv").open("a") as table:
        table.write("\nZn\tmp-79")
    study.environment = {"MP_API_KEY": "", "HOME": str(tmp_path)}

    check_output = study.run("aedflow", "check", expect_success=False)
    run_output = study.run_snakemake(expect_success=False)

    for output in (check_output, run_output):
        for expected in ("Xx", "weights.pt", "no_such_vasp", "Cu", "Pt bulk.vasp", "MP_API_KEY"):
            assert expected in output
        assert 'File "' not in output
    assert not count_finished_rules(run_output)


def test_random_kills_do_not_change_results(tmp_path, finished):
    study = StudyHarness(tmp_path / "study")
    rng = random.Random(0)
    call_log = study.emt_directory / "calls"

    def get_call_log_size():
        return call_log.stat().st_size if call_log.exists() else 0

    def find_job_processes(snakemake):
        processes = []
        for child in psutil.Process(snakemake.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "aedflow.engine" in child.cmdline():
                    processes.append(child)
        return processes

    # Slow enough that the study outlasts the kills.
    study.set_faults({"kind": "slow", "seconds": 0.1})
    for round_number in range(5):
        # Rounds 1 and 3 start a separate fork server, which is killed too.
        study.uses_fork_server = round_number not in (1, 3)
        with study.run_in_background("--retries", 20, via_fork_server=False) as snakemake:
            for _ in range(3):
                before = get_call_log_size()
                wait_until(lambda before=before: get_call_log_size() > before, snakemake)
                time.sleep(rng.uniform(0, 1.2))
                with suppress(psutil.NoSuchProcess):
                    rng.choice(wait_until(lambda: find_job_processes(snakemake), snakemake)).kill()
            time.sleep(rng.uniform(0, 2))
            assert snakemake.poll() is None
            if round_number == 3:
                # They detect their parent's exit within a second.
                orphans = find_job_processes(snakemake)
                os.kill(snakemake.pid, signal.SIGKILL)
                snakemake.wait()
            kill_process_tree(snakemake)
        study.uses_fork_server = True
        study.run_snakemake("--unlock")
    study.set_faults()
    study.run_snakemake()
    psutil.wait_procs(orphans, timeout=60)

    assert_same_configurations(study, finished)


def test_full_disk_preserves_finished_results(study, finished):
    store = study.results / "store"
    saved = store.rename(study.directory / "saved")
    store.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", store]).returncode:
        pytest.skip("a small file system can be mounted only by root")
    try:
        subprocess.run(["cp", "-a", f"{saved}/.", store], check=True)
        before = {path: path.read_bytes() for path in store.rglob("*.parquet")}
        filesystem_stats = os.statvfs(store)
        (store / "filler").write_bytes(
            bytes(filesystem_stats.f_bavail * filesystem_stats.f_frsize - 5 * 4096)
        )
        study.set_materials("Cu", "Pt", "Ag")

        assert "Traceback" not in study.run_snakemake(expect_success=False)
        assert "No space left" in study.read_materials()["reason"]["Ag"]
        assert all(path.read_bytes() == content for path, content in before.items())

        (store / "filler").unlink()
        study.run_snakemake()
        assert set(study.read_materials()["status"]) == {"ok"}
        assert_same_configurations(study, finished, ["Cu", "Pt"])
    finally:
        subprocess.run(["umount", store], check=True)


def test_read_only_or_full_filesystem_prints_no_traceback(finished, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", tmp_path]).returncode:
        pytest.skip("a small file system can be mounted only by root")
    try:
        study = finished.copy(tmp_path / "study")
        subprocess.run(["mount", "-o", "remount,ro", tmp_path], check=True)
        assert "Nothing to be done" in study.run_snakemake("--dry-run")
        outputs = {"Read-only file system": study.run_snakemake(expect_success=False)}

        subprocess.run(["mount", "-o", "remount,rw", tmp_path], check=True)
        study.update_settings(aed={"bin_width": 0.02})
        (tmp_path / "filler").write_bytes(bytes(shutil.disk_usage(tmp_path).free))
        outputs["No space left"] = study.run_snakemake(expect_success=False)
    finally:
        subprocess.run(["umount", tmp_path], check=True)

    for cause, output in outputs.items():
        assert "can't be read or written: [Errno" in output
        assert cause in output
        assert 'File "' not in output


def test_failed_first_report_does_not_attempt_restore(study):
    for path in study.results.glob("*.*"):
        path.unlink()
    study.update_settings(aed={"bin_width": 0.02})
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write('\nshell.prefix("ulimit -f 8; ")\n')  # too small for the report

    output = study.run_snakemake(expect_success=False)

    assert "Error in rule aggregate" in output
    assert "Cannot restore" not in output

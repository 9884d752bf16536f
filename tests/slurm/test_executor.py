"""Tests of the executor on a real Slurm, with a workflow of one rule."""

import re
import shutil
import signal

import pytest
from support.slurm_cluster import SHARED_CLUSTER, SingleRuleWorkflow, needs_slurm
from support.studies import wait_until

pytestmark = needs_slurm


def test_command_substitution_in_directory_name_is_not_executed(tmp_path):
    name = 'Jo\'s $(touch x) `touch x` "100%j"'
    (tmp_path / name).mkdir()
    workflow = SingleRuleWorkflow(tmp_path / name, "echo done > {output}")
    (workflow.directory / "more.yaml").write_text("a: 1")

    assert workflow.run("--configfile=more.yaml", "--config", "flags=it's $(touch x)") == 0

    assert (workflow.directory / "out").read_text() == "done\n"
    assert not list(tmp_path.rglob("x"))


def test_mpirun_inherits_slurm_variables_and_starts_two_ranks(tmp_path):
    (tmp_path / "size.py").write_text("from gpaw.mpi import world\nprint(world.size)")
    command = "mpirun -n 2 gpaw python size.py > {output}; echo $SLURM_MPI_TYPE >> {output}"
    workflow = SingleRuleWorkflow(tmp_path, command, mpi="mpirun", tasks=2, mem_mb=900)
    workflow.environment["SLURM_MPI_TYPE"] = "pmix"

    assert workflow.run("--set-resources", "work:mem_mb=3000") == 0

    assert (tmp_path / "out").read_text().split() == ["2", "2", "pmix"]
    [job] = SHARED_CLUSTER.get_study_jobs(workflow)
    assert (job["NumNodes"], job["NumTasks"], job["MinMemoryNode"]) == ("1", "2", "3000M")


def test_ranks_exceeding_one_node_are_distributed_evenly(tmp_path):
    resources = {"slurm_partition": "small", "mpi": "srun", "tasks": 4, "mem_mb": 6000}
    command = "srun -n 4 printenv SLURMD_NODENAME > {output}"
    assert SingleRuleWorkflow(tmp_path, command, **resources).run() == 0
    assert sorted((tmp_path / "out").read_text().split()) == ["small1"] * 2 + ["small2"] * 2


def test_job_is_not_resubmitted_after_sbatch_timeout(tmp_path):
    real_sbatch = shutil.which("sbatch", path=SHARED_CLUSTER.environment["PATH"])
    (tmp_path / "sbatch").write_text(
        f'#!/bin/sh\n{real_sbatch} "$@" >/dev/null\n'
        "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
    )
    (tmp_path / "sbatch").chmod(0o755)
    workflow = SingleRuleWorkflow(tmp_path, "touch {output}", slurm_partition="short", runtime=60)
    workflow.environment["PATH"] = f"{tmp_path}:{workflow.environment['PATH']}"

    assert workflow.run() == 0

    [job] = SHARED_CLUSTER.get_study_jobs(workflow)
    assert job["TimeLimit"] == "00:05:00"  # the partition's limit; a longer job would never start


@pytest.mark.parametrize(
    ("resources", "arguments", "expected"),
    [
        ({"constraint": "slow"}, [], "Slurm refused the job: .*Invalid feature specification"),
        ({}, ["--precommand=no-such-program"], "FAILED, NonZeroExitCode; .*no-such-program"),
    ],
)
def test_startup_failure_is_written_to_job_log(tmp_path, resources, arguments, expected):
    assert SingleRuleWorkflow(tmp_path, "touch {output}", **resources).run(*arguments) == 1
    assert re.search(f"failed: .*{expected}", (tmp_path / "work.log").read_text())


def test_sigint_cancels_jobs(tmp_path):
    workflow = SingleRuleWorkflow(tmp_path, "touch {output}", slurm_extra="--hold")
    with workflow.run_in_background(via_fork_server=False) as snakemake:
        wait_until(lambda: SHARED_CLUSTER.get_study_jobs(workflow), snakemake)
        snakemake.send_signal(signal.SIGINT)
        assert snakemake.wait(timeout=600)
    assert [job["JobState"] for job in SHARED_CLUSTER.get_study_jobs(workflow)] == ["CANCELLED"]

"""Tests of outages, preemption and limits on Slurm, which must not consume retries."""

import re
import signal
from contextlib import contextmanager

import pandas as pd
import pytest
from support.slurm_cluster import (
    PROFILE_ARGUMENTS,
    SingleRuleWorkflow,
    needs_slurm,
    start_strict_cluster,
)
from support.studies import StudyHarness, wait_until

pytestmark = [needs_slurm, pytest.mark.xdist_group("strict Slurm")]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_strict_cluster(tmp_path_factory.mktemp("slurm")) as strict_cluster:
        yield strict_cluster


@pytest.fixture
def study(cluster, tmp_path):
    return cluster.configure_study(StudyHarness(tmp_path / "study", ["Cu"]), retries=0)


@contextmanager
def apply_qos_limits(cluster, **values):
    def set_limits(limits):
        cluster("sacctmgr", "-i", "modify", "qos", "normal", "set", *map("=".join, limits.items()))

    set_limits(values)
    try:
        yield
    finally:
        set_limits(dict.fromkeys(values, "-1"))


def read_submitted_ids(study):
    return re.findall(r"submitted with SLURM jobid (\d+)", study.read_console())


def wait_for_faulted_job(study, snakemake, fault_index=0):
    marker_path = study.emt_directory / f"injected-{fault_index}"
    return wait_until(lambda: marker_path.exists() and marker_path.read_text(), snakemake)


def get_table_targets(*materials):
    """Return targets that omit the report, which is slow and runs on the login node."""
    return [f"results/materials/{name}/configurations.parquet" for name in materials]


def assert_matches_local_run(study, snakemake, finished, *materials):
    assert snakemake.wait(timeout=600) == 0, study.read_console()
    for table in get_table_targets(*materials):
        columns = ["facet", "adsorbate", "start", "status", "energy"]
        actual, expected = (
            pd.read_parquet(harness.directory / table, columns=columns)
            for harness in (study, finished)
        )
        assert len(actual)
        pd.testing.assert_frame_equal(actual, expected, atol=0.005, rtol=0)


def test_running_and_unsubmitted_jobs_survive_an_outage(cluster, study, finished):
    study.set_materials("Cu", "Pt")
    cluster.configure_study(study, jobs=1)
    study.set_faults({"kind": "slow", "seconds": 3, "once": True})

    def simulate_outage(snakemake):
        console_length = len(study.read_console())
        cluster.run_control_script("pause")
        try:
            wait_until(
                lambda: "Waiting for Slurm" in study.read_console()[console_length:], snakemake
            )
            assert "Unable to contact slurm controller" in study.run("aedflow", "status")
        finally:
            cluster.run_control_script("resume")

    with study.run_in_background(*get_table_targets("Cu", "Pt"), *PROFILE_ARGUMENTS) as snakemake:
        wait_until(
            lambda: (
                "rule plan" in study.read_console() or "checkpoint plan" in study.read_console()
            ),
            snakemake,
        )
        simulate_outage(snakemake)
        wait_for_faulted_job(study, snakemake)
        simulate_outage(snakemake)
        assert_matches_local_run(study, snakemake, finished, "Cu", "Pt")
    assert len(read_submitted_ids(study)) == 2


def test_srun_failure_during_outage_consumes_no_retry(cluster, tmp_path):
    wait = "echo >>tries; until test -e go; do sleep 0.1; done"
    command = wait + "; srun touch {output} || (touch failed; false)"
    workflow = SingleRuleWorkflow(tmp_path, command, cluster)
    with workflow.run_in_background() as snakemake:
        wait_until((tmp_path / "tries").exists, snakemake)
        cluster.run_control_script("pause")
        try:
            (tmp_path / "go").touch()
            wait_until(lambda: "Waiting for Slurm" in workflow.read_console(), snakemake)
            wait_until((tmp_path / "failed").exists, snakemake)
        finally:
            cluster.run_control_script("resume")
        assert snakemake.wait(timeout=600) == 0, workflow.read_console()
    assert (tmp_path / "tries").read_text() == "\n\n"


def test_preempted_job_is_resubmitted(cluster, study, finished):
    study.set_faults({"kind": "hang", "with": ["H", "Cu"], "after": 30, "once": True})
    with study.run_in_background(*get_table_targets("Cu"), *PROFILE_ARGUMENTS) as snakemake:
        preempted_id = wait_for_faulted_job(study, snakemake)
        cluster("sbatch", "--partition=urgent", "--ntasks=8", "--output=/dev/null", "--wrap=true")
        assert_matches_local_run(study, snakemake, finished, "Cu")
    assert f"job {preempted_id} was preempted" in study.read_console()
    assert "PREEMPTED" in cluster("sacct", "--jobs", preempted_id)


def test_purged_job_state_is_read_from_its_output(cluster, study, finished):
    study.set_materials("Cu", "Pt")
    cluster.configure_study(study, retries=1)
    study.set_faults(
        {"kind": "slow", "with": ["Cu"], "seconds": 3, "once": True},
        {"kind": "hang", "with": ["Pt"], "once": True},
    )
    arguments = [*get_table_targets("Cu", "Pt"), *PROFILE_ARGUMENTS]
    with study.run_in_background(*arguments, via_fork_server=False) as snakemake:
        wait_until(lambda: len(read_submitted_ids(study)) == 2, snakemake)
        snakemake.send_signal(signal.SIGSTOP)
        cancelled_id = wait_for_faulted_job(study, snakemake, 1)
        cluster("scancel", cancelled_id)
        wait_until(lambda: not cluster("squeue", "--states=all", "--noheader"), snakemake)
        snakemake.send_signal(signal.SIGCONT)
        assert_matches_local_run(study, snakemake, finished, "Cu", "Pt")
    assert len(read_submitted_ids(study)) == 3
    assert re.search(
        rf"was cancelled \(Slurm job {cancelled_id}: .*CANCELLED AT", study.read_console()
    )


def test_submission_waits_at_submit_limit(cluster, study, finished):
    study.set_materials("Cu", "Pt")
    with (
        apply_qos_limits(cluster, MaxSubmitJobsPerUser="1"),
        study.run_in_background(*get_table_targets("Cu", "Pt"), *PROFILE_ARGUMENTS) as snakemake,
    ):
        assert_matches_local_run(study, snakemake, finished, "Cu", "Pt")
    assert re.search("Waiting for Slurm: .*QOSMaxSubmitJobPerUserLimit", study.read_console())


def test_permanent_limits_fail_with_slurm_message(cluster, study):
    for limit, expected_pattern in [
        ({"MaxSubmitJobsPerUser": "0"}, "refused the job: .*QOSMaxSubmitJobPerUserLimit"),
        (
            {"MaxWall": "2"},
            "never start job .* QOSMaxWallDurationPerJobLimit; lower .* max_minutes",
        ),
    ]:
        with apply_qos_limits(cluster, **limit):
            study.run_snakemake(*get_table_targets("Cu"), *PROFILE_ARGUMENTS, expect_success=False)
        assert re.search(expected_pattern, study.run("aedflow", "status"))
        assert not cluster("squeue", "--noheader")


def test_drained_partition_queues_jobs_and_shows_the_reason(cluster, study, finished):
    cluster.configure_study(study, cpu_partition="small")
    nodes = ("scontrol", "update", "NodeName=small[1-2]")
    cluster(*nodes, "State=DRAIN", "Reason=maintenance")
    with study.run_in_background(*get_table_targets("Cu"), *PROFILE_ARGUMENTS) as snakemake:
        try:
            expected = "1 job is pending in Slurm: (Nodes required .* DRAINED|ReqNodeNotAvail)"
            wait_until(lambda: re.search(expected, study.read_console()), snakemake)
            assert re.search(expected, study.run("aedflow", "status"))
            assert cluster("squeue", "--noheader", "--format=%i").split() == read_submitted_ids(
                study
            )
        finally:
            cluster(*nodes, "State=RESUME")
        assert_matches_local_run(study, snakemake, finished, "Cu")


@pytest.mark.parametrize(
    ("limit", "resources", "expected"),
    [
        ("MaxMemPerNode=1200", {"mem_mb": 3000}, ["1", "1200"]),
        ("MaxMemPerNode=1200", {"mem_mb": 2000, "mpi": "srun", "tasks": 2}, ["2", "1000"] * 2),
        ("MaxMemPerCPU=500", {"mem_mb": 3000}, ["1", "1500"]),
        ("MaxMemPerCPU=500", {"mem_mb": 2400, "mpi": "srun", "tasks": 2}, ["2", "1200"] * 2),
    ],
)
def test_job_runs_within_partition_memory_limit(cluster, tmp_path, limit, resources, expected):
    command = "srun printenv SLURM_JOB_NUM_NODES SLURM_MEM_PER_NODE > {output}"
    workflow = SingleRuleWorkflow(tmp_path, command, cluster, slurm_partition="small", **resources)
    cluster("scontrol", "update", "PartitionName=small", limit)
    try:
        assert workflow.run() == 0
    finally:
        cluster("scontrol", "update", "PartitionName=small", "MaxMemPerNode=0")
    assert (tmp_path / "out").read_text().split() == expected


@pytest.mark.parametrize(
    ("entity", "limit", "value", "reason"),
    [
        (("qos", "normal"), "MaxTRESPerUser=cpu", 1, "QOSMaxCpuPerUserLimit"),
        (("qos", "normal"), "GrpTRES=mem", 500, "QOSGrpMemLimit"),
        (("account", "root"), "GrpTRES=cpu", 1, "AssocGrpCpuLimit"),
        (("account", "root"), "GrpTRESMins=cpu", 0, "AssocGrpCPUMinutesLimit"),
    ],
)
def test_unsatisfiable_limit_fails_the_job(cluster, tmp_path, entity, limit, value, reason):
    workflow = SingleRuleWorkflow(tmp_path, "touch {output}", cluster, tasks=2, mem_mb=2048)
    workflow.append_to_snakefile(
        "from aedflow.slurm import pending\npending.IDLE_TIMEOUT_SECONDS = 2\n"
    )
    cluster("sacctmgr", "-i", "modify", *entity, "set", f"{limit}={value}")
    try:
        assert workflow.run() == 1
    finally:
        cluster("sacctmgr", "-i", "modify", *entity, "set", f"{limit}=-1")
    assert re.search(rf"never start job \d+: {reason}", (tmp_path / "work.log").read_text())
    assert not cluster("squeue", "--noheader")


def test_job_waits_at_group_limit_that_another_job_fills(cluster, tmp_path):
    workflow = SingleRuleWorkflow(tmp_path, "touch {output}", cluster, mem_mb=900)
    with apply_qos_limits(cluster, **{"GrpTRES=mem": "1024"}):
        options = ["--parsable", "--mem=500", "--output=/dev/null", "--wrap=sleep 600"]
        other_id = cluster("sbatch", *options).strip()
        with workflow.run_in_background() as snakemake:
            try:
                wait_until(lambda: "in Slurm: QOSGrpMemLimit" in workflow.read_console(), snakemake)
            finally:
                cluster("scancel", other_id)
            assert snakemake.wait(timeout=600) == 0, workflow.read_console()


REMOTE_RULE = """
rule remote:
    output: "remote"
    resources: slurm_extra="-M second", runtime=60
    shell: "echo $SLURM_CLUSTER_NAME > {output}"

rule release:
    input: "remote"
    output: "released"
    localrule: True
    shell: "touch {output}"
"""


def test_jobs_are_tracked_per_cluster(cluster, tmp_path):
    cluster.run_control_script("add-cluster")
    command = "until test -e released; do sleep 0.1; done; echo $SLURM_CLUSTER_NAME > {output}"
    workflow = SingleRuleWorkflow(tmp_path, command, cluster)
    workflow.append_to_snakefile(REMOTE_RULE)

    # The job on the default cluster is still running when the other is seen to end.
    with workflow.run_in_background("out", "released", "--jobs=3", "--latency-wait=1") as snakemake:
        assert snakemake.wait(timeout=600) == 0, workflow.read_console()

    assert len(read_submitted_ids(workflow)) == 2
    assert (tmp_path / "out").read_text() == "aedflow\n"
    # It starts only within the 7 minutes of the second cluster's partition.
    assert (tmp_path / "remote").read_text() == "second\n"


def test_unknown_cluster_fails_the_job(cluster, tmp_path):
    workflow = SingleRuleWorkflow(tmp_path, "touch {output}", cluster, slurm_cluster="misspelled")
    assert workflow.run() == 1
    assert "No cluster 'misspelled' known" in (tmp_path / "work.log").read_text()

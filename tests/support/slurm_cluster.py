"""Run studies and single rules on the real Slurm that `.ci/slurm` starts."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from aedflow.template import TEMPLATE_ROOT
from support.studies import (
    FORK_SERVER_CLIENT_COMMAND,
    get_fork_server_environment,
    kill_process_tree,
)

_SHARED_DIRECTORY = os.environ.get("AEDFLOW_TEST_SLURM", "")
needs_slurm = pytest.mark.skipif(not _SHARED_DIRECTORY, reason="no test Slurm; .ci/run starts one")
PROFILE_ARGUMENTS = ("--profile", "slurm")
OPEN_MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",  # the only interface in the cluster's namespace
    "OMPI_MCA_mpi_yield_when_idle": "1",  # other tests need the cores too
}
EXECUTOR_OPTIONS = [
    "--executor=aedflow",
    "--jobs=1",
    "--aedflow-init-seconds-before-status-checks=1",
]
FAST_POLLING_SETTING = "aedflow-init-seconds-before-status-checks: 1\n"


class SlurmCluster:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.environment = {
            "PATH": f"{directory}/bin:{os.environ['PATH']}",
            "SLURM_CONF": f"{directory}/slurm.conf",
            **OPEN_MPI_ENVIRONMENT,
        }

    def run_control_script(self, action, *options):
        subprocess.run([TEMPLATE_ROOT / ".ci/slurm", action, self.directory, *options], check=True)

    def __call__(self, *command):
        return subprocess.check_output(command, text=True, env=os.environ | self.environment)

    def get_study_jobs(self, study):
        """Return Slurm's records of the study's jobs, in submission order."""
        lines = self("scontrol", "show", "jobs", "--oneliner").splitlines()
        study_lines = [line for line in lines if f" WorkDir={study.directory} " in line]
        return [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in study_lines]

    def configure_study(self, study, **site):
        """Set keys in the study's Slurm profile by editing their existing lines."""
        profile = study.directory / "profiles/slurm/config.yaml"
        text = profile.read_text().removesuffix(FAST_POLLING_SETTING)
        for key, value in site.items():
            text, match_count = re.subn(rf"(?m)^( *)(# )?{key}:.*$", rf"\g<1>{key}: {value}", text)
            assert match_count == 1
        profile.write_text(text + FAST_POLLING_SETTING)
        study.environment |= self.environment
        return study


SHARED_CLUSTER = SlurmCluster(_SHARED_DIRECTORY)
"""For tests that do not reconfigure the cluster."""


@contextmanager
def start_strict_cluster(directory):
    """Start a private cluster that a test may pause or set limits on."""
    cluster = SlurmCluster(directory)
    try:
        cluster.run_control_script("start", "strict")
        yield cluster
    finally:
        cluster.run_control_script("stop")


SNAKEFILE = """
rule work:
    output: "out"
    log: "work.log"
    resources: **{resources!r}
    shell: {command!r}
"""


class SingleRuleWorkflow:
    """A workflow of one rule, for testing the executor without a study."""

    def __init__(self, directory, command, cluster=SHARED_CLUSTER, **resources):
        self.directory = directory
        self.environment = os.environ | cluster.environment
        directory.mkdir(exist_ok=True)
        (directory / "Snakefile").write_text(SNAKEFILE.format(command=command, resources=resources))

    @contextmanager
    def run_in_background(self, *arguments, via_fork_server=True):
        """Run Snakemake, with its output in `console.log`."""
        command = FORK_SERVER_CLIENT_COMMAND if via_fork_server else [sys.executable, "-m"]
        with (self.directory / "console.log").open("w") as console:
            snakemake = subprocess.Popen(
                [*command, "snakemake", *EXECUTOR_OPTIONS, *arguments],
                cwd=self.directory,
                env=self.environment | get_fork_server_environment(),
                stderr=console,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            yield snakemake
        finally:
            kill_process_tree(snakemake)
            print(self.read_console())  # pytest shows it if the test fails

    def run(self, *arguments):
        with self.run_in_background(*arguments) as snakemake:
            return snakemake.wait(timeout=600)

    def read_console(self):
        return (self.directory / "console.log").read_text()

    def append_to_snakefile(self, text):
        with (self.directory / "Snakefile").open("a") as snakefile:
            snakefile.write(text)

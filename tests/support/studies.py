"""A harness that runs small studies through the real commands."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import ase.io
import pandas as pd
import psutil
from ase.build import bulk
from pytest import MonkeyPatch

import aedflow
from aedflow.cli.study import init
from aedflow.config.study import Settings
from aedflow.engine import fork_server
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import TaskContext
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.screening.planning.builder import build_screening_plan, plan_material
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.store.tables import read_table
from aedflow.structures.bulk.standard_cell import standardize_crystal
from support.fakes.fault_injecting_emt import DIRECTORY_VARIABLE, MODEL_SETTINGS

BIN_DIRECTORY = Path(sys.executable).parent
# Includes the imported aedflow, because the installed one may belong to another checkout.
PYTHON_PATH = os.pathsep.join(
    map(str, [Path(__file__).parents[1], Path(aedflow.__file__).parents[1]])
)
MINIMAL_SETTINGS = {
    "materials": "config/materials.tsv",
    "adsorbates": ["H"],
    "model": MODEL_SETTINGS,
    "bulk": {"relax": "none"},
    "facets": {"only": [111, 100], "image_distance": 5},
    "validation": {"code": "none"},
    "references": ["Cu"],
    "resampling": {"samples": 10},
}

FORK_SERVER_CLIENT_COMMAND = [
    sys.executable,
    "-Pc",
    "from aedflow.engine.fork_server import submit_to_fork_server; "
    "submit_to_fork_server('support.fork_server_commands', []); exit(99)",
]


@cache
def get_fork_server_environment():
    """Start one fork server for all studies of this process, and return its environment."""
    with MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", PYTHON_PATH)
        fork_server.start_fork_server()
    socket_path = os.environ.pop(fork_server.SOCKET_VARIABLE, None)
    return {} if socket_path is None else {fork_server.SOCKET_VARIABLE: socket_path}


class StudyHarness:
    """A study directory with the fault-injecting EMT as its default model."""

    uses_fork_server = True
    """If False, each program starts in a new interpreter, which is several seconds slower."""
    full_log = True
    """Whether Snakemake prints every job instead of only the progress."""

    def __init__(self, directory, materials=("Cu", "Pt"), **settings):
        self.directory = Path(directory)
        self.settings = MINIMAL_SETTINGS | settings
        self.environment = {}
        self.python_path = PYTHON_PATH
        self.results = self.directory / "results"
        self.emt_directory = self.directory / "emt"
        if not self.directory.exists():
            init(self.directory)
            self.emt_directory.mkdir()
            self.set_materials(*materials)
            self.set_faults()
        self.update_settings()

    def copy(self, directory):
        shutil.copytree(self.directory, directory, symlinks=True)
        return StudyHarness(directory, **self.settings)

    def update_settings(self, **settings):
        self.settings |= settings
        (self.directory / "config/config.yaml").write_text(json.dumps(self.settings))

    def set_materials(self, *elements):
        rows = ["name\tsource"]
        for element in elements:
            ase.io.write(self.directory / f"config/{element} bulk.vasp", bulk(element))
            rows.append(f"{element}\tconfig/{element} bulk.vasp")
        (self.directory / "config/materials.tsv").write_text("\n".join(rows))

    def set_faults(self, *faults):
        (self.emt_directory / "faults.json").write_text(json.dumps(faults))

    def pop_force_calls(self):
        """Return and reset the force call counts, keyed by the elements of the structure."""
        calls = self.emt_directory / "calls"
        counts = Counter(calls.read_text().split()) if calls.exists() else Counter()
        calls.unlink(missing_ok=True)
        return counts

    def start(self, program, *arguments, via_fork_server=True, **options):
        """Start a program. To signal it or to list its children, pass `via_fork_server=False`."""
        # Libraries read these two variables at import time, so a forked process would ignore them.
        overrides_imports = "HOME" in self.environment or "PYTHONPATH" in self.environment
        fork_server_environment = {}
        if self.uses_fork_server and not overrides_imports:
            fork_server_environment = get_fork_server_environment()
        if via_fork_server and fork_server_environment:
            command = [*FORK_SERVER_CLIENT_COMMAND, program]
        else:
            command = [BIN_DIRECTORY / program]
        if program == "snakemake" and self.full_log:
            command.append("--printshellcmds")
        environment = os.environ | {
            "PYTHONPATH": self.python_path,
            DIRECTORY_VARIABLE: str(self.emt_directory),
        }
        return subprocess.Popen(
            [*command, *map(str, arguments)],
            cwd=self.directory,
            env=environment | fork_server_environment | self.environment,
            text=True,
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options,
        )

    def run(self, program, *arguments, expect_success=True):
        process = self.start(program, *arguments)
        try:
            output = process.communicate(timeout=900)[0]
        finally:
            kill_process_tree(process)
        assert (process.returncode == 0) == expect_success, output
        return output

    def run_snakemake(self, *arguments, expect_success=True):
        return self.run("snakemake", *arguments, expect_success=expect_success)

    def run_cluster_job(self, rule, expect_success=True, **wildcards):
        """Run one job with the command that an executor submits, which reparses the Snakefile."""
        target = f"{rule}:" + ",".join(f"{name}={value}" for name, value in wildcards.items())
        options = ["--mode", "remote", "--force", "--nolock", "--no-hooks", "--ignore-incomplete"]
        options += ["--cores", "1"]
        options += ["--target-files-omit-workdir-adjustment", "--allowed-rules", rule]
        with MonkeyPatch.context() as patch:
            # No scheduler monitors this process, so it may run on the fork server too.
            patch.setenv(fork_server.PRELOAD_VARIABLE, "")
            output = self.run_snakemake(
                "--target-jobs", target, *options, expect_success=expect_success
            )
        assert f"rule {rule}:" in output.replace("checkpoint", "rule"), output

    @contextmanager
    def run_in_background(self, *arguments, **options):
        """Run Snakemake in the background, with its output in `console.log`."""
        with (self.directory / "console.log").open("a") as console:
            process = self.start("snakemake", *arguments, stdout=console, **options)
            try:
                yield process
            finally:
                kill_process_tree(process)

    def read_console(self):
        return (self.directory / "console.log").read_text()

    def get_store_mtimes(self):
        """Return the modification time of each cached file, in nanoseconds."""
        files = self.results.glob("**/store/**/*")
        return {
            path: path.stat().st_mtime_ns
            for path in files
            if path.suffix in (".json", ".parquet", ".npz")
        }

    def read_table(self, name):
        return read_table(self.results, name)

    def read_materials(self):
        return self.read_table("materials").set_index("material")


def kill_process_tree(process):
    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def wait_until(condition, process=None, timeout=600):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert process is None or process.poll() is None, "process exited before the condition held"
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.05)
    return value


def count_finished_rules(output):
    finished_lines = [line for line in output.splitlines() if line.startswith("Finished jobid")]
    return Counter(line.split("Rule: ")[1].rstrip(")") for line in finished_lines)


def count_planned_rules(dry_run_output):
    return Counter(re.findall(r"(?m)^(?:local)?(?:rule|checkpoint) (\w+):", dry_run_output))


def make_screening_context(crystals, **settings):
    """Return the context of a planned screening in the working directory, without Snakemake."""
    context = TaskContext(RunRecord(settings=Settings(**settings)))
    materials = {
        name: plan_material(standardize_crystal(atoms), context.settings.facets)
        for name, atoms in crystals.items()
    }
    card = resolve_model_card(context.settings.model)
    context.get(PlanScreeningTask).plan = build_screening_plan(context.settings, card, materials)
    return context


def assert_same_configurations(study, other, materials=None):
    tables = [harness.read_table("configurations") for harness in (study, other)]
    if materials:
        tables = [table[table["material"].isin(materials)] for table in tables]
    columns = ["material", "facet", "adsorbate", "start", "status", "energy"]
    actual, expected = (table[columns].reset_index(drop=True) for table in tables)
    assert len(actual)
    pd.testing.assert_frame_equal(actual, expected, atol=0.005, rtol=0)

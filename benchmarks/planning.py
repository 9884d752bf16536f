"""Time Snakemake and `aedflow status` on a large study, without running any calculation.

    python -m benchmarks.planning [MATERIALS] [--validation]
    python -m benchmarks.planning 5000 --only-plan

Each material is an orthorhombic alloy with 20 facets and four adsorbates. The plan is real; the
finished study is simulated with an empty file for each result and log. Facet chunks are sized for
a CPU, so they are smaller and more numerous than on a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from itertools import product
from pathlib import Path

import ase.io
from ase import Atoms

from aedflow.cli.study import init
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import Task, TaskContext, collect_upstream_tasks
from aedflow.io.atomic_files import write_json
from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.store.layout import RESULTS_DIRECTORY
from aedflow.store.manifest import Manifest, get_file_state

BIN_DIRECTORY = Path(sys.executable).parent
FACETS = [*(list(miller) for miller in product(range(3), repeat=3) if 1 in miller), [3, 1, 1]]


def create_study(formulas: list[str], validation: bool) -> None:
    """Create a study with a distinct alloy for each of `formulas` in the working directory."""
    init(Path())
    rows = ["name\tsource"]
    for index, formula in enumerate(formulas):
        cell = [2.8 + index / 20_000, 3.3, 3.7]
        alloy = Atoms(formula, scaled_positions=[[0] * 3, [0.5] * 3], cell=cell, pbc=True)
        ase.io.write(f"config/{index}.vasp", alloy)
        rows.append(f"alloy {index}\tconfig/{index}.vasp")
    Path("config/materials.tsv").write_text("\n".join(rows))
    settings = {
        "materials": "config/materials.tsv",
        "model": {"name": "7net-l3i5", "device": "cpu"},
        "bulk": {"relax": "model"},
        "facets": {"only": FACETS},
        "validation": {"code": "vasp" if validation else "none"},
    }
    Path("config/config.yaml").write_text(json.dumps(settings))


def time_command(label: str, program: str, *arguments: str, expected: str) -> str:
    """Print a command's times and peak memory, and return its output if that has `expected`."""
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        process = subprocess.Popen([BIN_DIRECTORY / program, *arguments], stdout=log, stderr=log)
        _, wait_status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        log.seek(0)
        output = log.read()
    if expected and (wait_status or expected not in output):
        sys.exit(
            f"{label}: expected exit status 0 and {expected!r} in the output:\n{output[-3000:]}"
        )
    print_usage(label, wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
    return output


def print_usage(label: str, wall_seconds: float, cpu_seconds: float, memory_mb: float) -> None:
    """Print one row of a benchmark's table."""
    print(
        f"{label:32}{wall_seconds:7.1f} s{cpu_seconds:7.1f} s of CPU{memory_mb:7.0f} MB", flush=True
    )


def list_task_files(task: Task) -> list[Path]:
    """List the cache files of `task`, and its plain output if it has one."""
    return [*task.cache_files, Path(task.output)] if task.OUTPUT else task.cache_files


def write_manifest(task: Task) -> None:
    """Mark `task` as finished with the files that are on disk."""
    states = {str(file): get_file_state(file) for file in list_task_files(task)}
    write_json(Path(task.manifest_file), vars(Manifest(task.manifest_key, states, {}, {})))


def write_placeholder_outputs() -> int:
    """Make the study appear finished, and return the number of its tasks."""
    summary = subprocess.check_output([BIN_DIRECTORY / "snakemake", "--summary"], text=True)
    rows = [line.split("\t") for line in summary.splitlines()]
    report_files = [Path(row[0]) for row in rows if row[2:3] == ["aggregate"]]
    tasks = collect_upstream_tasks([TaskContext(RunRecord.read()).get(AggregateTask)])
    for task in tasks:
        if not task.rerun_reason:
            continue
        for file in [*list_task_files(task), Path(task.LOG.format(**task.wildcards))]:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        write_manifest(task)
    for file in report_files:  # last, so that none is older than an input
        file.parent.mkdir(exist_ok=True)
        file.touch()
    return len(tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("materials", type=int, nargs="?", default=216)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--only-plan", action="store_true", help="stop after checking and planning")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        create_study(["CuZn"] * options.materials, options.validation)
        check_message = "" if options.validation else "ready to run"  # VASP may not be installed
        facet_count = len(FACETS) * options.materials
        time_command("check", "aedflow", "check", expected=check_message)
        time_command("plan", "snakemake", "plan", expected=f"{facet_count:,} facets")
        time_command("check, none changed", "aedflow", "check", expected=check_message)
        time_command("plan, none changed", "snakemake", "plan", expected="Nothing to be done")
        if options.only_plan:
            return
        time_command("dry run", "snakemake", "--dry-run", expected="relax_facets")
        task_count = write_placeholder_outputs()
        time_command("nothing to do", "snakemake", expected="Nothing to be done")
        time_command("status", "aedflow", "status", expected=f"{options.materials} done")
        file_count = sum(len(names) for _, _, names in os.walk(RESULTS_DIRECTORY))
        # Snakemake keeps a metadata file for each output.
        print(f"{task_count:,} jobs, {file_count + task_count:,} files")


if __name__ == "__main__":
    main()

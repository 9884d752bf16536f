"""Execute a job batch: the leader's job also computes the members, in shared model batches."""

import logging
import math
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from aedflow.engine.logs import configure_logging
from aedflow.engine.orphans import exit_with_process
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import Task, TaskContext
from aedflow.io.atomic_files import compute_cache_key, read_json
from aedflow.store.layout import WORK_DIRECTORY

if TYPE_CHECKING:
    from aedflow.engine.runner import TaskRunner
    from aedflow.potentials.base import Potential

logger = logging.getLogger(__name__)

# Enough facets to fill a process's batches. The rest stay unclaimed, for whichever is free first.
MAX_GROUPS_PER_PROCESS = 8


def get_batch_members_path(leader: Task) -> Path:
    """Return the path of a batch's member list, keyed by run so a stale list is never read."""
    return (
        WORK_DIRECTORY
        / "companies"
        / f"{compute_cache_key(leader.manifest_file, leader.context.run.started)}.json"
    )


def read_batch_members(leader: Task) -> list[Task]:
    """Return the tasks that the scheduler batched with `leader`."""
    if not (leader.is_batchable and get_batch_members_path(leader).exists()):
        return []
    return [
        leader.context.get(type(leader), **wildcards)
        for wildcards in read_json(get_batch_members_path(leader))["guests"]
    ]


def compute_job_batch(leader: "TaskRunner", members: list[Task]) -> None:
    """Compute the leader's and the members' results, raising only the leader's errors.

    Each CPU gets a process with its own model, since Python is the bottleneck with a fast GPU.
    """
    logger.info("also computing for %s", ", ".join(member.subject_name for member in members))
    if leader.task.runs_second_model:
        _compute_sequentially(leader, members)
        return
    tasks = [leader.task, *sorted(members, key=lambda task: -task.workload.atom_evaluation_count)]
    process_count = min(leader.threads, len(tasks))
    atom_evaluation_count = sum(task.planned_atom_evaluation_count for task in tasks)
    if process_count > 1:
        _compute_in_processes(leader, tasks, process_count)
    else:
        _compute_in_threads(leader, tasks)
    leader.record_timing(atom_evaluation_count, process_count)


def _compute_sequentially(leader: "TaskRunner", members: list[Task]) -> None:
    """Compute one task at a time: in threads, a lock on a shared result would block the batch."""
    leader.task.compute(leader)
    for member in members:
        runner = _copy_runner(leader, member, leader.shared_potential)
        _try_compute_missing_files(runner, member.cache_files)
        leader.shared_potential = runner.shared_potential


def _compute_in_threads(leader: "TaskRunner", tasks: list[Task]) -> None:
    from aedflow.potentials.batching import run_with_shared_batches

    def compute_task(task: Task, potential: "Potential") -> None:
        compute = _compute_missing_files if task is leader.task else _try_compute_missing_files
        compute(_copy_runner(leader, task, potential), task.cache_files)

    run_with_shared_batches(leader.get_potential(), tasks, compute_task)


def _compute_in_processes(leader: "TaskRunner", tasks: list[Task], process_count: int) -> None:
    """Let each process claim groups of files as it finishes others.

    A fixed assignment would be unbalanced: a reconstruction multiplies the cost of a facet.
    """
    wildcards = [task.wildcards for task in tasks]
    context = get_context("spawn")
    with (
        TemporaryDirectory() as claims_directory,
        ProcessPoolExecutor(process_count, context, _initialize_worker, (os.getpid(),)) as pool,
    ):
        arguments = Path(claims_directory), process_count
        for _ in range(process_count - 1):
            pool.submit(
                _compute_in_subprocess, type(leader.task), wildcards, leader.device, *arguments
            )
        potential = _compute_unclaimed_groups(leader, tasks, *arguments)
    # Repeats the groups that failed or whose process was killed, and raises their error.
    _compute_missing_files(_copy_runner(leader, leader.task, potential), leader.task.cache_files)


def _initialize_worker(leader_pid: int) -> None:
    configure_logging()
    exit_with_process(leader_pid)  # a killed leader's workers would keep the GPU's memory


def _compute_in_subprocess(
    task_class: type[Task],
    wildcards: list[dict],
    device: str,
    claims_directory: Path,
    process_count: int,
) -> None:
    from aedflow.engine.runner import TaskRunner

    context = TaskContext(RunRecord.read())
    tasks = [context.get(task_class, **task_wildcards) for task_wildcards in wildcards]
    try:
        runner = TaskRunner(tasks[0], device)
        _compute_unclaimed_groups(runner, tasks, claims_directory, process_count)
    except Exception:
        logger.exception("a process of the job batch failed; the others continue")


def _compute_unclaimed_groups(
    base_runner: "TaskRunner", tasks: list[Task], claims_directory: Path, process_count: int
) -> "Potential":
    """Compute the groups of files that no other process claims first, and return the potential."""
    from threadpoolctl import threadpool_limits

    from aedflow.potentials.batching import run_with_shared_batches

    groups = [(task, files) for task in tasks for files in task.cache_file_groups]

    def compute_group(index: int, shared_potential: "Potential") -> None:
        try:
            (claims_directory / str(index)).touch(exist_ok=False)
        except FileExistsError:
            return
        task, files = groups[index]
        _try_compute_missing_files(_copy_runner(base_runner, task, shared_potential), files)

    potential = base_runner.get_potential()
    potential.batch_atoms = max(1, potential.batch_atoms // process_count)  # shared GPU memory
    thread_count = min(MAX_GROUPS_PER_PROCESS, math.ceil(len(groups) / process_count))
    with threadpool_limits(1):  # Snakemake sets each process's limit to that of the whole job
        run_with_shared_batches(potential, range(len(groups)), compute_group, thread_count)
    return potential


def _copy_runner(runner: "TaskRunner", task: Task, potential: "Potential | None") -> "TaskRunner":
    return replace(
        runner, task=task, output_files=set(), shared_potential=potential, _stale_results={}
    )


def _compute_missing_files(runner: "TaskRunner", files: list[Path]) -> None:
    runner.missing_files = [file for file in files if not runner.has_valid_result(file)]
    if runner.missing_files:
        runner.task.compute(runner)
        runner.stamp_rewritten()


def _try_compute_missing_files(runner: "TaskRunner", files: list[Path]) -> None:
    """Do as `_compute_missing_files`, but only log an error."""
    try:
        _compute_missing_files(runner, files)
    except Exception:
        logger.exception(
            "%s failed in the job batch, and will be retried", runner.task.subject_name
        )

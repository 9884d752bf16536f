"""Run one task: decide which cached results it can reuse, and write its manifest.

The command line is `MODULE:CLASS ARGUMENTS`. `ARGUMENTS` is JSON with the task's wildcards and the
job's device, threads or MPI launcher.
"""

import gc
import json
import logging
import os
import resource
import socket
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from aedflow.engine import resources
from aedflow.engine.batching import compute_job_batch, read_batch_members
from aedflow.engine.environment_modules import restore_module_environment
from aedflow.engine.fetch_model import FetchModelTask
from aedflow.engine.logs import (
    FAILED_MARKER,
    FINISHED_MARKER,
    SLURM_JOB_MARKER,
    configure_logging,
    format_error,
    is_storage_error,
)
from aedflow.engine.orphans import exit_with_parent
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import Task, TaskContext, collect_upstream_tasks
from aedflow.errors import InputError
from aedflow.io.atomic_files import (
    compute_cache_key,
    compute_file_hash,
    read_json,
    write_bytes,
    write_json,
)
from aedflow.io.ownership import is_superseded, require_ownership
from aedflow.store import validity
from aedflow.store.manifest import FileState, Manifest, get_file_state, has_file_changed

if TYPE_CHECKING:
    from aedflow.potentials.base import Potential

logger = logging.getLogger("aedflow")


@dataclass
class TaskRunner:
    """The execution state of one task, which is passed to `Task.compute`."""

    task: Task
    device: str = "cpu"
    threads: int = 1
    launcher: list[str] = field(default_factory=list)
    """The command prefix that starts a DFT program on MPI ranks. It ends with their number."""
    started: float = field(default_factory=time.time)
    output_files: set[Path] = field(default_factory=set)
    """The files that the task wrote or reused, for its manifest."""
    missing_files: list[Path] = field(default_factory=list)
    """The subset of `task.cache_files` that must be computed."""
    shared_potential: "Potential | None" = None
    """The potential, if another task of the job batch has loaded it."""
    _model_load_time: float = 0
    """The reading of `_read_calibration_clock` when the model was loaded."""
    _source_states: dict[str, FileState] = field(default_factory=dict)
    _stale_results: dict[Path, tuple[float, list[int]]] = field(default_factory=dict)
    """The invalidation time and the write ID of each result that was found stale."""

    def has_valid_result(self, result: Path) -> bool:
        """Return whether `result` is reusable. If not, overwrite it only after recomputing it."""
        valid_from = self.task.invalidation_time
        if self.has_calculation(result) and validity.is_current(result, valid_from):
            return True
        if valid_from:
            # Stamped in advance, so that the new result stays valid if the job is then killed.
            self._stale_results[result] = valid_from, _get_write_id(result)
            validity.write_stamp(
                result, valid_from, compute_file_hash(result) if result.exists() else None
            )
        return False

    def has_calculation(self, result: Path) -> bool:
        """Return whether `result`, which is keyed by its structure as in DFT, is reusable."""
        self.output_files.add(result)
        if self.task.is_forced and not self._is_rewritten(result):
            return False
        return validity.is_usable(result)

    def _is_rewritten(self, result: Path) -> bool:
        """Return whether `result` was written since a forced job of this run first asked for it."""
        record_path = (
            self.task.context.run.forced_directory / f"{compute_cache_key(str(result))}.json"
        )
        if not record_path.exists():
            write_json(record_path, {"write_id": _get_write_id(result)})
        return bool(read_json(record_path)["write_id"] != _get_write_id(result))

    def stamp_rewritten(self) -> None:
        """Mark as current the stale results that were recomputed, even to identical bytes."""
        for result, (valid_from, write_id) in self._stale_results.items():
            if _get_write_id(result) != write_id:
                validity.write_stamp(result, valid_from)

    def get_potential(self) -> "Potential":
        """Return the study's potential on `device`, loading it unless it is shared."""
        from aedflow.potentials.loader import load_potential

        if self.shared_potential:
            return self.shared_potential
        potential = load_potential(self.task.plan.card, self.device, self.threads)
        gc.freeze()  # otherwise each full collection traverses the objects of torch
        self._model_load_time = _read_calibration_clock()
        return potential

    def record_timing(self, atom_evaluation_count: float, process_count: int = 1) -> None:
        """Record the time since the model was loaded, to calibrate later estimates."""
        if atom_evaluation_count and self._model_load_time and not self.shared_potential:
            use_gpu = self.device == "cuda"
            seconds = _read_calibration_clock() - self._model_load_time
            card = self.task.plan.card
            if use_gpu:  # as if the job had all the processes that fill a GPU
                seconds *= min(1, process_count / resources.count_gpu_processes(card))
            else:
                seconds *= self.threads
            resources.record_model_timing(card, use_gpu, seconds, atom_evaluation_count)

    def write_summary(self, *lines: str) -> None:
        """Write a report's summary, which is printed when the run ends."""
        lines += (f"The report is {Path(self.task.output).absolute()}",)
        write_bytes(self.task.summary_path, "\n".join(lines).encode(errors="replace"))

    def track_source_files(self, files: Iterable[Path]) -> None:
        """Record `files` so that a change triggers a rerun. Call this before reading them."""
        for file in files:
            frozen_path = self.task.context.run.get_frozen_path(file)
            if frozen_path.is_file():
                self._source_states[str(file)] = get_file_state(frozen_path)

    def run(self) -> None:
        """Compute the task's missing results, and write its manifest."""
        task = self.task
        require_ownership(Path(task.manifest_file))
        Path(task.manifest_file).unlink(missing_ok=True)
        if task.compute_kind == "model":
            changed_paths = task.context.get(FetchModelTask).find_changed_sources()
            if changed_paths:
                raise InputError(
                    f"{changed_paths[0]}: the weights have changed since this run was planned"
                )
        self.track_source_files(task.source_files)
        if task.cache_files:
            validity.finish_replacement(task.id)  # left pending by a killed forced job
        if task.cache_files and task.is_forced:
            validity.begin_replacement(task.id, task.cache_files, task.context.run.started)
        self.missing_files = [file for file in task.cache_files if not self.has_valid_result(file)]
        try:
            if members := read_batch_members(task):
                compute_job_batch(self, members)
            elif self.missing_files or task.has_additional_outputs or not task.cache_files:
                task.compute(self)
        finally:
            self.stamp_rewritten()
            if task.cache_files and task.is_forced:
                validity.finish_replacement(task.id)
        if task.invalidation_time and task.cache_files:
            for file in self.output_files - self._stale_results.keys() - set(task.cache_files):
                validity.write_stamp(file, task.invalidation_time)
        for source, state in self._source_states.items():
            frozen_path = task.context.run.get_frozen_path(Path(source))
            if has_file_changed(str(frozen_path), state, is_source=True):
                raise InputError(f"{source} changed while it was read; run Snakemake again")
        output_paths = sorted({*self.output_files, Path(task.output)})
        files = {str(file): get_file_state(file) for file in output_paths if file.exists()}
        manifest = Manifest(task.manifest_key, files, self._source_states, self._measure_usage())
        require_ownership(Path(task.manifest_file))
        write_json(Path(task.manifest_file), vars(manifest))

    def collect_timings(self) -> list[dict[str, str | float]]:
        """Return the rows of timings.csv: all finished upstream tasks, then this one so far."""
        *upstream_tasks, current_task = collect_upstream_tasks([self.task])
        upstream_timings = [
            (task, task.manifest.timing)
            for task in upstream_tasks
            if task.manifest and not task.rerun_reason
        ]
        return [
            {"rule": task.rule, "material": task.subject_name, **timing}
            for task, timing in [*upstream_timings, (current_task, self._measure_usage())]
        ]

    def _measure_usage(self) -> dict[str, float]:
        """Measure the job's resource usage so far, including its child processes on this node."""
        self_usage, child_usage = map(
            resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        rss_units_per_mb = 1e6 if sys.platform == "darwin" else 1e6 / 1024
        return {
            "seconds": round(time.time() - self.started, 3),
            "cpu_seconds": round(
                sum(usage.ru_utime + usage.ru_stime for usage in (self_usage, child_usage)), 3
            ),
            "memory_mb": round(max(self_usage.ru_maxrss, child_usage.ru_maxrss) / rss_units_per_mb),
            "cores": int(self.launcher[-1]) if self.launcher else self.threads,
            "gpus": int(self.device == "cuda"),
        }


def _read_calibration_clock() -> float:
    """Return the time in seconds, stopped while kernels compile, which later jobs do not repeat."""
    from aedflow.potentials.numba_cache import get_compilation_seconds

    return time.time() - get_compilation_seconds()


def _get_write_id(path: Path) -> list[int]:
    """Return a value that differs after `path` is replaced. It is only compared for equality."""
    if not path.exists():
        return []
    status = path.stat()
    return [status.st_ino, status.st_mtime_ns]


def main() -> int:
    """Run the task that `sys.argv` names, log the outcome, and return the exit status."""
    start_time = time.time()
    task_spec, arguments = sys.argv[1:]
    exit_with_parent()
    restore_module_environment()
    configure_logging()
    module_name, _, class_name = task_spec.partition(":")
    options = json.loads(arguments)
    wildcards = options.pop("wildcards")
    slurm_job_id = os.environ.get("SLURM_JOB_ID")
    slurm_suffix = f", {SLURM_JOB_MARKER}{slurm_job_id}" if slurm_job_id else ""
    logger.info(
        "%s on %s%s",
        " ".join([class_name, *wildcards.values()]),
        socket.gethostname(),
        slurm_suffix,
    )
    try:
        context = TaskContext(RunRecord.read().freeze_reaction())
        task = context.get(
            getattr(import_module(f"aedflow.{module_name}"), class_name), **wildcards
        )
        TaskRunner(task, started=start_time, **options).run()
    except Exception as error:
        if is_superseded():  # FAILED_MARKER would be attributed to the later run's job
            logger.info("stopped, since its run has ended: %s", format_error(error))
            return 1
        if not (isinstance(error, InputError) or is_storage_error(error)):
            logger.exception("the job raised an error")
        logger.error("%s%s", FAILED_MARKER, format_error(error))
        return 1
    logger.info(FINISHED_MARKER)
    return 0

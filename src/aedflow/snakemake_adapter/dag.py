"""Extend Snakemake's DAG with the tasks' manifests. Only this module uses Snakemake's internals.

Snakemake accepts any output that exists, and ignores a missing file if the downstream files exist.
`StudyDAG` checks each job's manifest against the settings and the store before Snakemake decides
what runs. It deletes nothing, so a dry run or a rejected run leaves the study unchanged.

A `job` is Snakemake's object, and a `task` is ours.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import snakemake.workflow
from snakemake.common import overwrite_function_params
from snakemake.dag import DAG
from snakemake.exceptions import (
    IncompleteCheckpointException,
    InputFunctionException,
    WorkflowError,
)
from snakemake.io import is_flagged
from snakemake.iocontainers import InputFiles
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.persistence import NO_PARAMS_CHANGE
from snakemake.persistence.file import FilePersistence
from snakemake.resources import Resource
from snakemake_interface_common.exceptions import ApiError
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from typing_extensions import override

from aedflow.engine.logs import is_storage_error
from aedflow.engine.task import RerunReason, Task
from aedflow.errors import InputError
from aedflow.io.ownership import is_superseded
from aedflow.screening.tasks.aggregate import ChooseSamplesTask
from aedflow.snakemake_adapter.batching import JobBatcher
from aedflow.store.validity import record_damage

if TYPE_CHECKING:
    from aedflow.snakemake_adapter.session import Session


def install_main_process_hooks(session: "Session") -> None:
    """Make Snakemake use `StudyDAG` and `StudyPersistence`, and call `session` around a run."""
    workflow = session.workflow
    execute = workflow.execute
    create_report = workflow.create_report

    def execute_study(executor_plugin: Any, **options: Any) -> Any:
        if executor_plugin.name == "slurm":
            # The official executor misreads our resources. Both have the same settings class.
            executor_plugin = ExecutorPluginRegistry().get_plugin("aedflow")
        session.install_interrupt_handler()
        with convert_input_errors():
            return execute(executor_plugin=executor_plugin, **options)

    def create_study_report(*arguments: Any, **options: Any) -> None:
        session.prepare_report()
        create_report(*arguments, **options)

    workflow.execute = execute_study
    workflow.create_report = create_study_report
    snakemake.workflow.DAG = partial(StudyDAG, session)
    snakemake.workflow.FilePersistence = partial(StudyPersistence, session)
    cache_signature(Resource.evaluate)


def install_cluster_job_hooks() -> None:
    """Keep a cluster job's Snakemake from deleting, restoring or recording a dead run's outputs."""
    if is_superseded():
        raise WorkflowError("The run that submitted this job has ended, so the job does nothing.")
    postprocess = Job.postprocess

    async def postprocess_unless_superseded(job: Any, *arguments: Any, **options: Any) -> None:
        if not (_get_task_class(job) and is_superseded()):
            await postprocess(job, *arguments, **options)

    Job.postprocess = postprocess_unless_superseded


def cache_signature(function: Callable) -> Callable:
    """Store the parameters of `function` on it, and return it.

    Otherwise Snakemake inspects it for each job and resource, which takes a third of a dry run.
    """
    overwrite_function_params(function, signature(function).parameters)
    return function


@contextmanager
def convert_input_errors() -> Iterator[None]:
    """Convert input and storage errors to ApiError, which Snakemake prints without a traceback."""
    try:
        yield
    except (InputError, InputFunctionException) as error:
        cause = error if isinstance(error, InputError) else error.__context__
        if not isinstance(cause, InputError):
            raise
        raise ApiError(str(cause)) from None
    except OSError as error:
        if not is_storage_error(error):
            raise
        raise ApiError(f"the study's files can't be read or written: {error}") from None


def _get_task_class(job: Any) -> type[Task] | None:
    if not job.output.get("manifest"):
        return None
    return Task.classes_by_rule.get(job.rule.name)


def _is_round(job: Any) -> bool:
    return _get_task_class(job) is ChooseSamplesTask


def _list_group_members(job: Any) -> list[Any]:
    return list(job) if job.is_group() else [job]


class StudyPersistence(FilePersistence):
    """Snakemake's metadata in `.snakemake`, adapted to tasks and to read-only studies."""

    def __init__(self, session: "Session", **options: Any) -> None:
        """Use a temporary directory if no job will run and the study is read-only."""
        directory = ".snakemake" if Path(".snakemake").exists() else "."
        if session.is_dry_run and not os.access(directory, os.W_OK):
            options["path"] = session.workflow.snakemake_tmp_dir / "persistence"
        super().__init__(**options)

    @override
    def restore_output(self, path: Path) -> bool:
        # Snakemake would warn about each output of a failed job that never existed.
        return bool(self._get_backup_path(path).exists() and super().restore_output(path))

    # A task's cache key covers its settings and its method's version. Its command and `params`
    # change with the release, the site and the resources, none of which invalidates a result.

    @override
    def _code_changed(self, job: Any, file: Any = None) -> bool:
        return not _get_task_class(job) and super()._code_changed(job, file)

    @override
    def params_changed(self, job: Any, file: Any = None) -> Any:
        if _get_task_class(job):
            return NO_PARAMS_CHANGE
        return super().params_changed(job, file)

    @override
    def _input_changed(self, job: Any, file: Any = None) -> bool:
        # A round's selection is final. A further round considers new or repaired inputs.
        return not _is_round(job) and super()._input_changed(job, file)


class StudyDAG(DAG):
    """A DAG that takes rerun reasons from manifests, and batches small GPU jobs."""

    depending: dict[Any, dict[Any, Any]]  # job -> downstream job -> the files that it reads

    def __init__(self, session: "Session", *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.session = session
        # Read now, since Snakemake later also forces the jobs that a kill left incomplete.
        self.forced_targets = {rule.name for rule in self.forcerules} | set(self.forcefiles)
        self._logged_warnings: set[str] = set()
        self._batcher = JobBatcher(self)
        session.clear_cache()

    # Queries of the session and the batcher

    def get_task(self, job: Any) -> Task | None:
        """Return the task of `job`, or None for a user's rule."""
        task_class = _get_task_class(job)
        return self.session.context.get(task_class, **job.wildcards_dict) if task_class else None

    def list_tasks(self) -> list[Task]:
        """Return the tasks of all jobs, including those that are up to date."""
        return [task for job in self.jobs if (task := self.get_task(job))]

    def list_remaining_tasks(self) -> list[Task | None]:
        """Return the task of each job still to run; None if it has none, or unknown inputs."""
        return [
            None if self.is_waiting_for_checkpoint(job) else self.get_task(job)
            for job in self.needrun_jobs()
        ]

    def list_waiting_tasks(self) -> list[Task | None]:
        """Return the task of each job that waits for a checkpoint; None for a user's rule."""
        return [self.get_task(job) for job in self.jobs if self.is_waiting_for_checkpoint(job)]

    def is_waiting_for_checkpoint(self, job: Any) -> bool:
        """Return whether the inputs of `job` are unknown until a checkpoint has run."""
        return any(is_flagged(file, "checkpoint_target") for file in job.input)

    def has_remaining_job(self, rule_name: str) -> bool:
        """Return whether a job of `rule_name` needs to run and has not finished."""
        return any(job.rule.name == rule_name for job in self.needrun_jobs())

    def has_downstream_job(self, rule: Any, active_jobs: set[Any]) -> bool:
        """Return whether a job of `rule` that needs to run is downstream of `active_jobs`."""
        roots = [job for job in active_jobs if not job.is_group()]
        return any(
            job.rule is rule and job not in active_jobs and self.needrun(job)
            for job in self.bfs(self.depending, *roots)
        )

    @property
    def has_only_lock(self) -> bool:
        """Whether no other Snakemake process holds a lock on the study."""
        return len(list(Path(self.workflow.persistence.path).glob("locks/*.output.lock"))) == 1

    @property
    def was_terminated(self) -> bool:
        """Whether the scheduler received SIGTERM."""
        return bool(self.workflow.scheduler._user_kill)

    # Which jobs run

    @property
    @override
    def ready_jobs(self) -> set[Any]:
        scheduler = self.workflow.scheduler
        if scheduler and scheduler.failed and not (scheduler.running or self._ready_jobs):
            self._release_blocked_round()
        jobs: set[Any] = super().ready_jobs
        uses_batches = self.session.run.gpu or self.session.settings.second_model
        if self.session.is_dry_run or not scheduler or not uses_batches:
            return jobs
        return self._batcher.select_ready_jobs(set(jobs), set(scheduler.running))

    def _release_blocked_round(self) -> None:
        """Make the next round ready without the inputs that failed jobs did not write.

        No job is running or ready, so every unfinished dependency is failed or blocked. The edges
        stay, since Snakemake would otherwise drop the failed jobs, and later run them again.
        """
        unfinished_jobs = set(self.needrun_jobs())
        for job in filter(_is_round, unfinished_jobs - self.workflow.scheduler.failed):
            dependencies = self.dependencies[job]
            blocked_jobs = unfinished_jobs.intersection(dependencies)
            if not any(dependency.is_checkpoint for dependency in blocked_jobs):
                missing_files = {file for blocked in blocked_jobs for file in dependencies[blocked]}
                job.input = InputFiles([file for file in job.input if file not in missing_files])
                self._ready_jobs.add(job)

    @override
    async def init(self, progress: bool = False) -> None:
        with convert_input_errors():
            await super().init(progress)

    @override
    def update_conda_envs(self) -> None:
        # A task's environment is fixed per rule. Snakemake would evaluate each job's resources.
        for job in filter(self.get_task, self.jobs):
            job._conda_env_spec = job.rule.expand_conda_env(job.wildcards_dict)
        super().update_conda_envs()

    @override
    async def update_needrun(self, create_inventory: bool = False) -> None:
        for job in self.jobs:
            if self.finished(job) or self.reason(job) or self.is_waiting_for_checkpoint(job):
                continue
            if task := self.get_task(job):
                with suppress(IncompleteCheckpointException):
                    self._set_reason(task, self.reason(job))
                    self._report_damage(task)
        # Only its manifest decides whether a cached result is valid. Snakemake would run its job
        # if an `ancient` input is missing, and ignore the job's own reason if one is rebuilt.
        all_edges = self.depending
        self.depending = defaultdict(dict)
        for job, consumers in all_edges.items():
            for consumer, files in consumers.items():
                if not (all(file.is_ancient for file in files) and self.get_task(consumer)):
                    self.depending[job][consumer] = files
        try:
            await super().update_needrun(create_inventory)
        finally:
            self.depending = all_edges

    def _set_reason(self, task: Task, reason: Any) -> None:
        rerun_reason = task.rerun_reason
        if task.is_forced_transitively:
            reason.forced = True
        elif rerun_reason and rerun_reason.kind == "outdated":
            reason.params_changed = "the settings or the input files"
        elif rerun_reason:
            reason.missing_output.update(rerun_reason.files or [task.manifest_file])

    def _report_damage(self, task: Task) -> None:
        """Warn once about each missing or damaged file, and record the damage in a real run."""
        damaged_paths = task.find_damaged_files()
        reasons = []
        unreported_files = tuple(map(str, damaged_paths))
        if task.rerun_reason and task.rerun_reason.files:
            reasons.append(task.rerun_reason)
            reported_files = task.rerun_reason.files
            unreported_files = tuple(f for f in unreported_files if f not in reported_files)
        if unreported_files:
            reasons.append(RerunReason("damaged", unreported_files))
        for message in map(str, reasons):
            if message not in self._logged_warnings:
                self._logged_warnings.add(message)
                logger.warning(f"{message}; the rule {task.rule} makes that again.")
        if self.workflow.is_main_process and not self.session.is_dry_run:
            for path in damaged_paths:
                record_damage(path)

    @override
    async def update_checkpoint_dependencies(self, jobs: Any = None) -> bool:
        if jobs is None and not any(map(self.is_waiting_for_checkpoint, self.jobs)):
            return False  # the graph is complete, and Snakemake would only build it again
        if jobs and any(job.is_checkpoint for job in jobs):
            self.session.clear_cache()
        with convert_input_errors():
            return bool(await super().update_checkpoint_dependencies(jobs))

    # Snakemake applies --until and --omit-from before checkpoints have added their jobs, and then
    # finds nothing to do. These two overrides keep the jobs that wait for a checkpoint.

    @override
    def set_until_jobs(self) -> None:
        if self.untilrules or self.untilfiles:
            until_jobs = set(self.until_jobs())
            downstream_jobs = set(self.bfs(self.depending, *until_jobs))
            waiting_jobs = set(filter(self.is_waiting_for_checkpoint, self.jobs))
            self.targetjobs = until_jobs | (waiting_jobs - downstream_jobs)
            self.targetfiles.update(file for job in until_jobs for file in job.output)

    @override
    def downstream_of_omitfrom(self) -> set[Any]:
        omitted_jobs = set(super().downstream_of_omitfrom())
        waiting_jobs = [
            job
            for job in filter(self.is_waiting_for_checkpoint, self.jobs)
            if any(
                dependency.is_checkpoint and dependency not in omitted_jobs
                for dependency in self.dependencies[job]
            )
        ]
        return omitted_jobs - set(self.bfs(self.depending, *waiting_jobs))

    # The start and end of a run. These leave onstart, onsuccess and onerror to the user.

    @override
    async def postprocess(self, *arguments: Any, **options: Any) -> None:
        await super().postprocess(*arguments, **options)
        if options.get("check_initial"):  # true once, with the study locked
            with convert_input_errors():
                self.session.clean_up()
                if len(self):
                    self.session.start_run(self)

    @override
    async def finish(self, job: Any, *arguments: Any, **options: Any) -> None:
        members = _list_group_members(job)
        with convert_input_errors():
            for member in members:  # before a checkpoint's jobs are added
                self.session.upgrade_planned_results(member.rule.name)
        await super().finish(job, *arguments, **options)
        if self.session.has_brief_output:
            for member in members:
                task = self.get_task(member)
                self.session.progress.record_finished_task(task, self.list_remaining_tasks)

    @override
    def cleanup_workdir(self) -> None:
        super().cleanup_workdir()
        self.session.finish_run(self)

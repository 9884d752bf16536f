"""Hold a study's state in one Snakemake process, and start and finish its run."""

import gc
import logging
import os
import signal
import subprocess
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
from snakemake.logging import logger

from aedflow.config.site import SLURM_PROFILE, ClusterConfig
from aedflow.config.study import CONFIG_FILE, load_settings
from aedflow.dft.vasp.licensed_files import remove_licensed_files
from aedflow.engine import fork_server, orphans
from aedflow.engine.resources import ModelWorkload
from aedflow.engine.run_record import RunRecord, supersede_dead_runs
from aedflow.engine.task import PlannerTask, Task, TaskContext
from aedflow.io.yaml_loader import validate_settings
from aedflow.nanoclusters.tasks import ReportNanoclustersTask
from aedflow.potentials.devices import choose_device
from aedflow.screening.planning.protocol import resolve_protocol
from aedflow.screening.tasks.aggregate import AggregateTask, ChooseSamplesTask
from aedflow.screening.tasks.budget import make_example_record
from aedflow.screening.tasks.model_check import TryModelTask
from aedflow.screening.tasks.plan import PlanScreeningTask, make_example_plan
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.transition_states import ValidateTransitionStateTask
from aedflow.screening.tasks.validation import ValidateTask
from aedflow.slurm.profile import read_cluster_config
from aedflow.snakemake_adapter import job_command, migration
from aedflow.snakemake_adapter.console import ConsoleEvent, ConsoleHandler
from aedflow.snakemake_adapter.dag import (
    StudyDAG,
    convert_input_errors,
    install_cluster_job_hooks,
    install_main_process_hooks,
)
from aedflow.snakemake_adapter.progress import ProgressReporter, log_notice
from aedflow.store.layout import STORE_DIRECTORY
from aedflow.store.validity import repair_replacements


class Session:
    """The settings, run record and tasks behind the rules.

    `workflow` and `checkpoints` are the Snakefile's globals of those names.
    """

    def __init__(self, workflow: Any, checkpoints: Any) -> None:
        self.workflow = workflow
        self.batch_workloads: dict[str, ModelWorkload] = {}  # by the batch leader's manifest file
        self.progress = ProgressReporter()
        self._checkpoints = checkpoints
        self._overrides = dict(workflow.config_settings.config or {})
        self._uses_example_plan = bool(self._overrides.pop("only_graph", False))
        self._raw_cluster_config = self._overrides.pop("site", None)
        self._is_creating_report = False
        self._is_interrupted = False
        if workflow.is_main_process:
            self._set_up_main_process()
        else:
            os.environ.pop(orphans.PARENT_PID_VARIABLE, None)  # it names a process on another host
            install_cluster_job_hooks()
            self.settings = self.run.settings
        workflow.config.update(self.settings.model_dump(mode="json"))

    def _set_up_main_process(self) -> None:
        workflow = self.workflow
        logging.raiseExceptions = False  # on a full disk, each message would print a traceback
        gc.set_threshold(fork_server.GC_THRESHOLD)  # a large DAG produces little garbage
        with convert_input_errors():
            config_files = [CONFIG_FILE, *workflow.overwrite_configfiles]
            self.settings = load_settings(config_files, self._overrides)
            self._reaction_content = self._read_reaction()
        install_main_process_hooks(self)
        if self.has_brief_output:
            logger.addFilter(self.progress)
        if workflow.resource_settings.nodes is None:
            # On one machine without these limits, one job per core would load the model.
            limits = {"gpu": 1, "mem_mb": psutil.virtual_memory().total // 10**6}
            for name in limits.keys() - set(workflow.global_resources):
                workflow.register_resource(name, limits[name])

    def _read_reaction(self) -> bytes | None:
        """Return the content of the user's reaction file. The preflight reports a missing one."""
        reaction = self.settings.reaction
        if reaction and reaction.file and reaction.file.is_file():
            return reaction.file.read_bytes()
        return None

    @property
    def on_cluster(self) -> bool:
        """Whether jobs run on other hosts. Valid only after the Snakefile has been parsed."""
        return bool(self.workflow.non_local_exec or not self.workflow.is_main_process)

    @property
    def uses_conda(self) -> bool:
        """Whether the run has `--sdm conda`."""
        methods = self.workflow.deployment_settings.deployment_method
        return any(method.name == "CONDA" for method in methods)

    @property
    def is_dry_run(self) -> bool:
        """Whether Snakemake will run no job, as with --dry-run, --dag or --summary."""
        return self.workflow.executor_plugin is None or self.workflow.dryrun or self.workflow.touch

    @cached_property
    def has_brief_output(self) -> bool:
        """Whether the logger plugin is active and hides Snakemake's output for each job."""
        return any(
            isinstance(handler, ConsoleHandler) and handler.allows_brief_output
            for handler in self.workflow.logger_manager.get_log_handlers()
        )

    @property
    def slurm_settings(self) -> Any:
        """The executor's settings if jobs go to Slurm, else None. Valid once the run begins."""
        plugin = self.workflow.executor_plugin
        return self.workflow.executor_settings if plugin and plugin.name == "aedflow" else None

    @cached_property
    def run(self) -> RunRecord:
        """The record of this run. A cluster job reads the one that the main process wrote."""
        if not self.workflow.is_main_process:
            return RunRecord.read()
        cluster_config = self._read_cluster_config()
        previews_cluster = self.is_dry_run and self._raw_cluster_config is not None
        use_gpu = cluster_config.can_use_gpu(self.settings.model)
        if use_gpu and not (self.on_cluster or previews_cluster):
            use_gpu = choose_device("auto") == "cuda"
        return RunRecord(
            settings=self.settings,
            configfiles=self.workflow.overwrite_configfiles,
            overrides=self._overrides,
            site=cluster_config,
            gpu=use_gpu,
            forced=self.workflow.dag.forced_targets,
        )

    def _read_cluster_config(self) -> ClusterConfig:
        """Read the `site` block, from the profile's file if `--config` has replaced it."""
        if self._raw_cluster_config is not None:
            return validate_settings(ClusterConfig, self._raw_cluster_config, "the profile's site")
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--profile")
        profile = parser.parse_known_args()[0].profile or os.environ.get("SNAKEMAKE_PROFILE")
        if profile in (None, "none"):
            profile = SLURM_PROFILE if self.slurm_settings else None
        return read_cluster_config(Path(profile)) if profile else ClusterConfig()

    @cached_property
    def context(self) -> TaskContext:
        """The tasks of this process."""
        return TaskContext(self.run, self._wait_for_checkpoint)

    def clear_cache(self) -> None:
        """Discard all tasks and what they have read, as after a checkpoint has written a plan."""
        vars(self).pop("context", None)

    def _wait_for_checkpoint(self, task: Task) -> Any:
        """Raise if the checkpoint `task` has yet to run, or return a substitute for its result."""
        if self._uses_example_plan and isinstance(task, PlanScreeningTask):
            return make_example_plan()
        if self._uses_example_plan and isinstance(task, ChooseSamplesTask):
            return make_example_record(task, task.ranking_key)
        if self.workflow.is_main_process and task.needs_run:
            if self.is_dry_run and isinstance(task, PlannerTask) and task.preview_plan:
                return task.preview_plan
            getattr(self._checkpoints, task.rule).get(**task.wildcards)
        return None

    # Input functions

    def make_input_function(self, task_class: type[Task], name: str) -> Callable:
        """Return the function for a rule's input `name`: `plan`, or a key of `Task.inputs`."""

        def get_files(wildcards: Any) -> list[str]:
            if not self.workflow.is_main_process:
                return []  # the main process has checked them
            planner = self.context.get(task_class.planner) if task_class.planner else None
            if planner and planner.plan and name == "plan":
                return [planner.output]
            return [task.output for task in self.context.get(task_class, **wildcards).inputs[name]]

        return get_files

    def expand_materials(self, pattern: str) -> Callable:
        """Return an input function that formats `pattern` for every included material."""

        def get_files(wildcards: Any) -> list[str]:
            materials = self.context.get(PlanScreeningTask).plan.included_materials
            return [pattern.format(**{**wildcards, "material": name}) for name in materials]

        return get_files

    def get_report_targets(self, wildcards: Any) -> list[str]:
        """Return the default target: the screening's report or, for --report, all existing ones."""
        pages = [AggregateTask.OUTPUT, ReportNanoclustersTask.OUTPUT]
        existing_pages = [page for page in pages if Path(page).exists()]
        if self._is_creating_report and existing_pages:
            return existing_pages
        return [AggregateTask.OUTPUT]

    # Called by the hooks in dag.py

    def prepare_report(self) -> None:
        """Switch to `snakemake --report`, whose first page lists the rules that ran."""
        from aedflow.snakemake_adapter.rule_usage import summarize_rule_usage  # loads pandas

        logger.info("Collecting the results.", extra={"console_event": ConsoleEvent.REPORT_STARTED})
        self._is_creating_report = True
        vars(self).pop("run", None)  # with --report-after-run, nothing is forced any more
        purposes = {rule.name: rule.docstring for rule in self.workflow.rules}
        self.workflow.config["rules"] = summarize_rule_usage(purposes)

    def install_interrupt_handler(self) -> None:
        """Record a Ctrl-C, after which Snakemake exits exactly as it does after a failure."""

        def handle_sigint(*_: Any) -> None:
            self._is_interrupted = True
            raise KeyboardInterrupt

        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            with suppress(ValueError):  # raised outside the main thread
                signal.signal(signal.SIGINT, handle_sigint)

    def clean_up(self) -> None:
        """Remove the licensed files that previous runs left, even if no job needs to run."""
        if not self.is_dry_run:
            remove_licensed_files(STORE_DIRECTORY, self.settings.vasp.scratch)

    def start_run(self, dag: StudyDAG) -> None:
        """Log the run's cost, raise if it cannot succeed, and record it for its jobs."""
        for task in dag.list_tasks():
            if isinstance(task, PlannerTask):
                for line in migration.get_migration_notice(task.rule):
                    logger.warning(line)
                if "plan" in vars(task):  # otherwise the planner's job prints the summary
                    logger.warning(task.format_summary())
        if self.is_dry_run:
            return
        from aedflow.snakemake_adapter.preflight import run_preflight_checks

        run_preflight_checks(
            self.run,
            pending_tasks=[task for task in dag.list_remaining_tasks() if task],
            waiting_tasks=dag.list_waiting_tasks(),
            on_cluster=self.on_cluster,
            uses_conda=self.uses_conda,
            slurm_settings=self.slurm_settings,
        )
        if self.uses_conda:
            job_command.link_library()
        self._allow_dft_retry()
        has_only_lock = dag.has_only_lock
        supersede_dead_runs(has_only_lock)
        self.run.record_start(self._reaction_content)
        migration.upgrade_study(self.run, has_only_lock)
        for path in repair_replacements(self.run.started):
            logger.warning(f"{path} is damaged; the results that it invalidates are recomputed.")
        os.environ[orphans.PARENT_PID_VARIABLE] = str(os.getpid())
        fork_server.start_fork_server()
        if self.has_brief_output:
            for log_file in self.workflow.logger_manager.get_logfile():
                log_notice(f"The full log is {os.path.relpath(log_file)}; -p shows it here.")

    def _allow_dft_retry(self) -> None:
        """Give the DFT jobs that the rounds select a second attempt, which records a crash.

        The directive `retries` would also lower a higher number from the profile.
        """
        rule_names = [RefineTask.rule, ValidateTransitionStateTask.rule]
        if resolve_protocol(self.settings.validation).has_rounds:
            rule_names.append(ValidateTask.rule)
        for rule in self.workflow.rules:
            if rule.name in rule_names:
                rule.restart_times = max(1, rule.restart_times)

    def upgrade_planned_results(self, rule_name: str) -> None:
        """Migrate the results that need the plan, if a job of `rule_name` has just written it."""
        if rule_name == PlanScreeningTask.rule and not self.is_dry_run:
            migration.upgrade_planned_results(self.run)

    def finish_run(self, dag: StudyDAG) -> None:
        """Write the report if a failure made Snakemake skip it, and log the summaries.

        After an interrupt the previous report stays, since unfinished materials have not failed.
        """
        if not self.run.started:
            return
        is_interrupted = self._is_interrupted or dag.was_terminated
        needs_partial_report = (
            dag.has_remaining_job(AggregateTask.rule)
            and not is_interrupted
            and not TaskContext(self.run).get(PlanScreeningTask).rerun_reason
        )
        if needs_partial_report:
            Path(AggregateTask.LOG).parent.mkdir(parents=True, exist_ok=True)
            command = job_command.format_task_command(AggregateTask)
            subprocess.run(["bash", "-c", command], check=False)
        for task_class in (ReportNanoclustersTask, AggregateTask, TryModelTask):
            summary_path = self.context.get(task_class).summary_path
            if summary_path.exists() and summary_path.stat().st_mtime >= self.run.started:
                log_notice(summary_path.read_text())
            elif task_class is AggregateTask and needs_partial_report:
                self.progress.log_failure(task_class.rule, task_class.LOG)
        if is_interrupted:
            log_notice("Interrupted. Finished work is kept; the same command resumes.")
        self.run.record_end()

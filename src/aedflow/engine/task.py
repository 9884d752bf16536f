"""Define the base classes of a study's tasks.

A stage is a subclass of `Task` and a rule of the same name. The class declares one task's inputs,
its cache file names and its computation. Snakemake's main process, the job and `aedflow status` all
use that class, so a result's name cannot diverge from its settings.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel
from typing_extensions import override

from aedflow.engine.logs import LogReader
from aedflow.engine.run_record import RunRecord
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key, is_verified, read_json, write_json
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.store.layout import LOGS_DIRECTORY, MANIFESTS_DIRECTORY
from aedflow.store.manifest import Manifest, has_file_changed
from aedflow.store.validity import is_current, read_replacements

if TYPE_CHECKING:
    from aedflow.engine.runner import TaskRunner

CachedObject = TypeVar("CachedObject")
Plan = TypeVar("Plan", bound=BaseModel)


@dataclass(frozen=True)
class RerunReason:
    """The reason that a task's results cannot be reused."""

    kind: Literal["not run", "outdated", "missing", "damaged"]
    files: tuple[str, ...] = ()  # those that are missing or damaged

    def __str__(self) -> str:
        verb = "are" if len(self.files) > 1 else "is"
        return f"{', '.join(self.files)} {verb} {self.kind}"


class TaskContext:
    """The run record and the task instances that one process shares.

    `wait_for` is called before a task's results are read to discover further tasks. It may raise if
    they are pending, or return a substitute plan.
    """

    def __init__(self, run: RunRecord, wait_for: Callable[[Any], Any] = lambda task: None) -> None:
        self.run = run
        self.settings = run.settings
        self.wait_for = wait_for
        self._instances: dict[Any, Any] = {}

    def get(self, task_class: Callable[..., CachedObject], **wildcards: str) -> CachedObject:
        """Return the memoized instance of `task_class`, so its cache keys are computed once."""
        key = (task_class, *sorted(wildcards.items()))
        if key not in self._instances:
            self._instances[key] = task_class(self, **wildcards)
        return self._instances[key]  # type: ignore[no-any-return]

    @cached_property
    def log_reader(self) -> LogReader:
        """The shared reader of task logs."""
        return LogReader()

    @cached_property
    def invalidation_times(self) -> dict[str, float]:
        """The time at which a forced run changed a task's cached results, by task ID."""
        return read_replacements()


class Task:
    """One unit of work of a stage. A subclass sets `rule` and `name`, and defines `compute`."""

    rule: ClassVar[str]
    name: ClassVar[str]
    """The stem of the manifest and log paths, with the rule's wildcards in braces."""
    version: ClassVar[int] = 1
    """The version of the stage's method. Increment it with any change of its numerical results."""
    compute_kind: Literal["model", "dft", "python"] = "python"
    runs_second_model: bool = False
    """Whether the model that it evaluates is `validation.model`."""
    has_additional_outputs: ClassVar[bool] = False
    """Whether it has results besides `cache_files`, so `compute` runs even if none is missing."""
    is_batchable: bool = False
    """Whether one GPU job may compute the `cache_files` of other small tasks of the stage."""
    cluster_cpus: ClassVar[int] = 1
    """The CPU count of a cluster job that runs neither the model nor DFT."""
    stage: ClassVar[str] = ""
    """The stage's name in `aedflow status`, if that differs from `rule`."""
    planner: ClassVar["type[PlannerTask] | None"] = None
    """The task whose plan defines this task's wildcard values."""
    OUTPUT: ClassVar[str] = ""
    """The path pattern of an uncached output file, which later rules take as input."""
    MANIFEST: ClassVar[str]
    LOG: ClassVar[str]
    classes_by_rule: ClassVar[dict[str, type["Task"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if hasattr(cls, "name"):
            cls.MANIFEST = f"{MANIFESTS_DIRECTORY}/{cls.name}.json"
            cls.LOG = f"{LOGS_DIRECTORY}/{cls.name}.log"
        if "rule" in vars(cls):
            Task.classes_by_rule[cls.rule] = cls

    def __init__(self, context: TaskContext, **wildcards: str) -> None:
        self.context = context
        self.settings = context.settings
        self.wildcards = wildcards
        self.manifest_file = self.MANIFEST.format(**wildcards)
        self.output = self.OUTPUT.format(**wildcards) or self.manifest_file

    # Defined by subclasses

    @cached_property
    def inputs(self) -> dict[str, list["Task"]]:
        """The tasks whose results this task reads, by the name of the rule's input."""
        return {}

    @cached_property
    def cache_key(self) -> str:
        """A hash of all that determines the results. Override it if no file name covers that."""
        if self.cache_files:
            return compute_cache_key(self.version, [str(path) for path in self.cache_files])
        return compute_cache_key(self.version, [task.cache_key for task in self.upstream_tasks])

    @cached_property
    def cache_files(self) -> list[Path]:
        """The results in the store, which Snakemake never deletes. Each name includes a hash."""
        return []

    @cached_property
    def source_files(self) -> list[Path]:
        """The external input files. A changed file triggers a rerun; a deleted one does not."""
        return []

    @cached_property
    def workload(self) -> Any:
        """The task's size, which determines a cluster job's time limit and memory."""
        raise NotImplementedError

    @property
    def planned_atom_evaluation_count(self) -> float:
        """Atoms times force calls if the task's timing calibrates later estimates, and else 0."""
        return 0

    @property
    def cache_file_groups(self) -> list[list[Path]]:
        """A partition of `cache_files` into groups that separate processes can compute."""
        return [self.cache_files]

    def compute(self, runner: "TaskRunner") -> None:
        """Compute the results, of `cache_files` only those in `runner.missing_files`."""
        raise NotImplementedError

    # Derived from the above

    @cached_property
    def plan(self) -> Any:
        """The plan written by `planner`."""
        assert self.planner
        return self.context.get(self.planner).plan

    @property
    def subject_name(self) -> str:
        """The user's name for the task's material or cluster."""
        return ""

    @property
    def log_files(self) -> list[str]:
        """The log paths, starting with the task's own."""
        return [self.LOG.format(**self.wildcards)]

    @property
    def summary_path(self) -> Path:
        """The file to which a report task writes its summary for the terminal."""
        return Path(self.log_files[0]).with_suffix(".txt")

    @property
    def upstream_tasks(self) -> list["Task"]:
        """The tasks in `inputs`, flattened."""
        return [task for tasks in self.inputs.values() for task in tasks]

    @property
    def is_forced(self) -> bool:
        """Whether the user forced this task's rule, output or manifest."""
        return not self.context.run.forced.isdisjoint([self.rule, self.output, self.manifest_file])

    @cached_property
    def is_forced_transitively(self) -> bool:
        """Whether this task, or one that it depends on, is forced."""
        if not self.context.run.forced:
            return False
        return self.is_forced or any(task.is_forced_transitively for task in self.upstream_tasks)

    @cached_property
    def invalidation_time(self) -> float:
        """The time at which a forced run last changed an upstream result; older ones are stale."""
        times = self.context.invalidation_times
        if not times:
            return 0
        return max(
            (max(times.get(task.id, 0), task.invalidation_time) for task in self.upstream_tasks),
            default=0,
        )

    @property
    def id(self) -> str:
        """An identifier that is unique to the rule and the cache key."""
        return f"{self.rule}-{self.cache_key}"

    @property
    def manifest_key(self) -> str:
        """The key that an up-to-date manifest has."""
        if self.invalidation_time:
            return compute_cache_key(self.cache_key, self.invalidation_time)
        return self.cache_key

    @cached_property
    def manifest(self) -> Manifest | None:
        """The manifest on disk, or None if it is missing or damaged."""
        try:
            record = read_json(Path(self.manifest_file))
            return Manifest(record["key"], record["files"], record["sources"], record["timing"])
        except (FileNotFoundError, InputError, KeyError):
            return None

    def get_required_files(self, manifest: Manifest) -> Iterable[str] | None:
        """Return the files of `manifest` that the task needs, or None if its key is outdated."""
        return manifest.files if manifest.key == self.manifest_key else None

    def find_changed_sources(self) -> list[str]:
        """Return the source files whose content differs from the manifest's record."""
        recorded_states = self.manifest.sources if self.manifest else {}
        paths = sorted({*recorded_states, *map(str, self.source_files)})
        return [
            path
            for path in paths
            if has_file_changed(path, recorded_states.get(path), is_source=True)
        ]

    @cached_property
    def rerun_reason(self) -> RerunReason | None:
        """The reason to rerun, or None if the manifest and all of its files are up to date."""
        if not self.manifest:
            if Path(self.manifest_file).exists():
                return RerunReason("damaged", (self.manifest_file,))
            return RerunReason("not run")
        files = self.get_required_files(self.manifest)
        if files is None or self.find_changed_sources():
            return RerunReason("outdated")
        changes = {file: has_file_changed(file, self.manifest.files[file]) for file in files}
        if missing_files := tuple(file for file, change in changes.items() if change is None):
            return RerunReason("missing", missing_files)
        changed_files = tuple(file for file, change in changes.items() if change)
        damaged_files = tuple(
            file for file in changed_files if not (self.cache_files and is_verified(Path(file)))
        )
        if damaged_files:
            return RerunReason("damaged", damaged_files)
        # A duplicate job, or a task that shares the file, rewrote it.
        return RerunReason("outdated") if changed_files else None

    def find_damaged_files(self) -> list[Path]:
        """Return the cache files that differ from the manifest, even if its key is outdated."""
        if not self.cache_files or not self.manifest:
            return []
        if not (self.rerun_reason or self.is_forced_transitively):
            return []
        files = self.manifest.files
        changed_files = (Path(file) for file in files if has_file_changed(file, files[file]))
        return [file for file in changed_files if not is_verified(file)]

    @cached_property
    def needs_run(self) -> bool:
        """Whether this run must execute the task. Cached results survive an upstream repair."""
        if self.rerun_reason or self.is_forced_transitively:
            return True
        return not self.cache_files and any(task.needs_run for task in self.upstream_tasks)

    @cached_property
    def is_cached(self) -> bool:
        """Whether the task has nothing to compute, and would only write its manifest."""
        if not self.cache_files or self.is_forced_transitively:
            return False
        if self.rerun_reason and self.rerun_reason.files:
            return False
        return all(is_current(file, self.invalidation_time) for file in self.cache_files)


class PlannerTask(Task, Generic[Plan]):
    """A task that reads a study's inputs and writes the plan that defines all other tasks."""

    plan_class: type[Plan]

    def build_plan(self, card: ModelCard, watch: Callable[[Iterable[Path]], None]) -> Plan:
        """Build the plan, calling `watch` with each user file before it is read."""
        raise NotImplementedError

    def format_summary(self) -> str:
        """Describe the size of the study."""
        raise NotImplementedError

    def can_preview(self) -> bool:
        """Return whether all inputs of `build_plan` are available without running a task."""
        raise NotImplementedError

    @cached_property
    def plan(self) -> Plan:
        """The plan on disk, or the substitute that `context.wait_for` returns."""
        if substitute_plan := self.context.wait_for(self):
            return substitute_plan  # type: ignore[no-any-return]
        return self.plan_class.model_validate(read_json(Path(self.output)))

    @cached_property
    def preview_plan(self) -> Plan | None:
        """The plan that the task would write, or None if that needs a write or a download."""
        try:
            card = self._model_task.preview_card() if self.can_preview() else None
            return self.build_plan(card, lambda files: None) if card else None
        except InputError as error:
            print(f"The rule {self.rule} will fail: {error}", file=sys.stderr)
            return None

    @override
    def compute(self, runner: "TaskRunner") -> None:
        runner.track_source_files([Path(self._model_task.output)])
        self.plan = self.build_plan(self._model_task.card, runner.track_source_files)
        write_json(Path(self.output), self.plan.model_dump(mode="json"))
        print(self.format_summary(), flush=True)

    @property
    def _model_task(self) -> Any:
        return self.inputs["model"][0]


class NotPlannedError(InputError):
    """Some tasks are unknown until Snakemake has run the checkpoint that lists them."""

    def __init__(self, task: Task) -> None:
        super().__init__(f"the rule {task.rule} has to run first")
        self.task = task


def get_preview_plan(task: Task) -> Any:
    """Implement `TaskContext.wait_for` for a process that cannot run tasks."""
    if not task.needs_run:
        return None
    if isinstance(task, PlannerTask) and task.preview_plan:
        return task.preview_plan
    raise NotPlannedError(task)


def collect_upstream_tasks(tasks: Iterable[Task]) -> list[Task]:
    """Return `tasks` and their transitive dependencies, deduplicated, in topological order."""
    visited: dict[Task, None] = {}

    def visit_tasks(candidates: Iterable[Task]) -> None:
        for task in candidates:
            if task not in visited:
                visit_tasks(task.upstream_tasks)
                visited[task] = None

    visit_tasks(tasks)
    return list(visited)

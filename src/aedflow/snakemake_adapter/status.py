"""Format a study's progress for `aedflow status`."""

import time
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pydantic import ValidationError

from aedflow.config.study import CONFIG_FILE, Settings, load_settings
from aedflow.engine.logs import SLURM_WAITING_FILE
from aedflow.engine.progress import StageProgress, format_duration, get_stage_progress
from aedflow.engine.resources import estimate_seconds_per_atom
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import NotPlannedError, Task, TaskContext, get_preview_plan
from aedflow.errors import InputError
from aedflow.io.atomic_files import is_intact, read_json
from aedflow.nanoclusters.tasks import PlanNanoclustersTask, ReportNanoclustersTask
from aedflow.screening.planning.materials import list_materials
from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.screening.tasks.transition_states import SearchTransitionStatesTask
from aedflow.snakemake_adapter import migration
from aedflow.store.layout import (
    LOGS_DIRECTORY,
    NANOCLUSTERS_DIRECTORY,
    PROVENANCE_FILE,
    STORE_DIRECTORY,
)


def format_study_status() -> str:
    """Describe the study under the active run's settings or, if none is active, the next run's."""
    last_run = None
    with suppress(FileNotFoundError, InputError, ValidationError):
        last_run = RunRecord.read()
    is_running = bool(last_run and last_run.is_alive)
    run = last_run if last_run and is_running else _predict_next_run(last_run)
    context = TaskContext(run.model_copy(update={"forced": set()}), get_preview_plan)
    has_nanoclusters = any(
        directory.exists()
        for directory in (NANOCLUSTERS_DIRECTORY, LOGS_DIRECTORY / NANOCLUSTERS_DIRECTORY.name)
    )
    has_screening = (
        not has_nanoclusters
        or run.settings.materials != Settings().materials
        or STORE_DIRECTORY.exists()
    )
    failures: list[str] = []
    lines = []
    if has_screening:
        lines += _format_screening(context, is_running, failures)
    if has_nanoclusters:
        lines += _format_nanoclusters(context, is_running, failures)
    if failures:
        lines += ["Failures, which Snakemake retries or the next run does:", *failures, ""]
    if not is_running:
        return "\n".join([*lines, "Snakemake is not running."])
    lines.append(f"Snakemake is running on {run.host}.")
    if SLURM_WAITING_FILE.exists():
        lines += SLURM_WAITING_FILE.read_text().splitlines()
    return "\n".join(lines)


def _format_screening(context: TaskContext, is_running: bool, failures: list[str]) -> list[str]:
    planner = context.get(PlanScreeningTask)
    _format_stage("The plan", get_stage_progress([planner], is_running), failures)
    notice = migration.get_migration_notice(planner.rule)
    try:
        lines = [
            *_format_materials(context, is_running, failures),
            *_format_relaxations(planner, is_running),
            *notice,
        ]
        if notice:
            lines.append(planner.format_summary())
        lines += _format_budget(context.get(AggregateTask))
        lines += _format_transition_states(context.get(AggregateTask))
        _add_round_failure(context.get(AggregateTask), failures)
    except NotPlannedError:
        lines = [f"{row.name}  not planned yet" for row in list_materials(context.settings).rows]
        lines += [*notice, "`snakemake plan` fetches what the study needs, and tells its cost."]
    return [*lines, _format_report_state(context.get(AggregateTask), planner), ""]


def _format_budget(task: AggregateTask) -> list[str]:
    if not task.protocol.has_rounds:
        return []
    line = str(task.budget_ledger)
    if task.rounds[-1].needs_run:
        line += " A further round is still to come."
    return [line]


def _add_round_failure(task: AggregateTask, failures: list[str]) -> None:
    if task.rounds and (cause := task.rounds[-1].read_failure()):
        failures.append(f"The next round: {cause}")


def _format_transition_states(task: AggregateTask) -> list[str]:
    if not task.transition_state_protocol.steps:
        return []
    if not task.searched_facets and task.rounds[-1].needs_run:
        return ["Transition states: the leaders are not chosen yet."]
    total_count = remaining_count = cost = 0
    for search_task in dict.fromkeys(task.inputs["transition_states"]):
        if isinstance(search_task, SearchTransitionStatesTask):
            total_count += len(search_task.searches)
            remaining_count += len(search_task.remaining_searches)
            cost += sum(search.cost for search in search_task.remaining_searches)
    line = f"Transition states: {total_count - remaining_count}/{total_count} searches done"
    if cost:
        use_gpu = task.context.run.gpu
        seconds = cost * estimate_seconds_per_atom(task.plan.card, use_gpu)
        line += f"; about {format_duration(seconds)} on {'a GPU' if use_gpu else 'one core'} left"
    return [f"{line}."]


def _format_nanoclusters(context: TaskContext, is_running: bool, failures: list[str]) -> list[str]:
    report_task = context.get(ReportNanoclustersTask)
    planner = context.get(PlanNanoclustersTask)
    try:
        progress = get_stage_progress([report_task], is_running)
    except NotPlannedError as error:
        progress = get_stage_progress([error.task], is_running)
    stage = _format_stage("Nanoclusters", progress, failures)
    return [
        f"Nanoclusters: {stage}",
        *migration.get_migration_notice(planner.rule),
        _format_report_state(report_task, planner),
        "",
    ]


def _format_stage(subject: str, progress: StageProgress | None, failures: list[str]) -> str:
    """Return a stage and its state, and append the cause to `failures` if it failed."""
    if progress is None:
        return "done"
    if progress.cause:
        failures.append(f"{subject}, {progress}")
        return f"{progress.stage}, failed"
    state = "running" if progress.is_running else "waiting"
    return f"{progress.stage}, {state}"


def _predict_next_run(last_run: RunRecord | None) -> RunRecord:
    """Return the record of `last_run` with the current content of its config files."""
    if last_run is None:
        return RunRecord(settings=load_settings())
    files = [CONFIG_FILE, *(file for file in last_run.configfiles if file.exists())]
    return RunRecord(**{**dict(last_run), "settings": load_settings(files, last_run.overrides)})


def _format_materials(context: TaskContext, is_running: bool, failures: list[str]) -> list[str]:
    rows = [
        ("material", "stage", "facets", context.settings.validation.method_name, "in the store")
    ]
    state_counts: Counter[str] = Counter()
    for material in context.get(PlanScreeningTask).plan.materials:
        if material.exclusion:
            state_counts["excluded"] += 1
            rows.append((material.name, "excluded", "", "", material.exclusion))
            continue
        tasks_by_input = context.get(AggregateTask).get_material_tasks(material.label)
        progress = get_stage_progress(chain.from_iterable(tasks_by_input.values()), is_running)
        stage = _format_stage(material.name, progress, failures)
        state_counts[stage.split()[-1]] += 1
        cache_paths = context.get(PlanScreeningTask).cache_paths_by_label[material.computed_as]
        validation_tasks = tasks_by_input["validations"]
        facets = f"{cache_paths.remaining_costs.count(0)}/{len(material.facets)}"
        finished_tasks = [task for task in validation_tasks if not task.rerun_reason]
        validations = f"{len(finished_tasks)}/{len(validation_tasks)}" if validation_tasks else ""
        rows.append((material.name, stage, facets, validations, str(cache_paths.directory)))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    table = ["  ".join(map(str.ljust, row, [*widths, 0])) for row in rows]
    totals = ", ".join(f"{count} {state}" for state, count in state_counts.items())
    return [*table, "", f"Materials: {totals}"]


def _format_relaxations(planner: PlanScreeningTask, is_running: bool) -> list[str]:
    """Estimate the remaining time, from this run's throughput once it has finished a result."""
    plan = planner.plan
    run = planner.context.run
    remaining_cost = sum(sum(paths.remaining_costs) for paths in planner.distinct_cache_paths)
    if not remaining_cost:
        return []
    finished_cost = _sum_finished_cost(planner) if is_running else 0
    if finished_cost:
        seconds = remaining_cost / finished_cost * (time.time() - run.started)
        estimate = f"{format_duration(seconds)} at this rate"
    else:
        seconds = remaining_cost * estimate_seconds_per_atom(plan.card, run.gpu)
        device = "a GPU" if run.gpu else "one core"
        estimate = f"{format_duration(seconds)} on {device}"
    return [f"Relaxations: {1 - remaining_cost / plan.total_cost:.0%} done; about {estimate} left."]


def _sum_finished_cost(planner: PlanScreeningTask) -> float:
    """Sum the planned atom evaluations of the results written since the run started."""
    plan = planner.plan
    return sum(
        plan.estimate_cost(facet, adsorbate)
        for paths in planner.distinct_cache_paths
        for facet, files in zip(paths.material.facets, paths.facet_files, strict=True)
        for adsorbate, file in zip(plan.species, files.adsorption_files, strict=True)
        if file.exists() and file.stat().st_mtime >= planner.context.run.started
    )


def _format_report_state(task: AggregateTask | ReportNanoclustersTask, planner: Task) -> str:
    if not is_intact(file := Path(task.output).with_name(PROVENANCE_FILE.name)):
        return "There is no report yet."
    provenance = read_json(file)
    is_plan_outdated = planner.rerun_reason and planner.rerun_reason.kind == "outdated"
    report = f"The report of {provenance.get('date', 'an earlier aedflow')}"
    if provenance["settings"] != task.reported_settings or is_plan_outdated:
        return f"{report} is older than the settings or the input files; the next run renews it."
    with suppress(NotPlannedError):
        if not task.needs_run:
            return f"{report} is up to date."
        if task.rerun_reason and task.rerun_reason.files:
            return f"{report} is incomplete: {task.rerun_reason}; the next run makes that again."
    return f"{report} lacks work that is still to be done."

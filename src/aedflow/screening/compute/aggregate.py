"""Aggregate the cached results of a study into its tables and report."""

import pandas as pd

from aedflow.analysis.activity.transition_states import format_transition_state_summary
from aedflow.analysis.correction.refinement import select_relaxations
from aedflow.analysis.pipeline import Analysis, analyze_screening
from aedflow.engine.runner import TaskRunner
from aedflow.io.atomic_files import write_json
from aedflow.optimize.settings import VALID_STATUSES
from aedflow.report.text.caveats import format_caveat_summary
from aedflow.report.text.conclusion import format_best_candidates
from aedflow.report.writer import write_analysis
from aedflow.screening.compute.bulk_properties import build_bulk_table
from aedflow.screening.compute.study_results import StudyResults
from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.store.layout import PROVENANCE_FILE, RESULTS_DIRECTORY
from aedflow.store.provenance import build_provenance
from aedflow.store.serialization import Record
from aedflow.store.tables import TABLE_SCHEMAS, write_table
from aedflow.structures.gas_stoichiometry import format_adsorption_reaction
from aedflow.text import format_count, format_truncated_list

MAX_FAILURES_SHOWN = 10  # in the terminal


class IncompleteStudyError(RuntimeError):
    """Raised after the tables and report are written, if a material or a DFT round failed."""


def aggregate_results(task: AggregateTask, runner: TaskRunner) -> None:
    """Analyze the study and write its tables, report and provenance."""
    results = StudyResults(task)
    provenance = _build_study_provenance(task)
    analysis = analyze_screening(results.build_screening(provenance), task.settings)
    if task.protocol.is_refining:
        provenance["refinement"] = _summarize_refinement(task, analysis)
    # A table that does not apply is written empty, so that a user's rule can always request it.
    tables = {
        name: pd.DataFrame(columns=list(schema.required_columns))
        for name, schema in TABLE_SCHEMAS.items()
    }
    tables["bulks"] = build_bulk_table(task)
    runner.output_files.update(
        write_analysis(analysis, RESULTS_DIRECTORY, **tables), [PROVENANCE_FILE]
    )
    write_json(PROVENANCE_FILE, provenance | {"materials": results.refined.sources})
    # Written last, so that this job's own row includes the analysis and the report.
    write_table(RESULTS_DIRECTORY, "timings", pd.DataFrame(runner.collect_timings()))
    failure_lines = results.failures[:MAX_FAILURES_SHOWN]
    omitted_count = len(results.failures) - MAX_FAILURES_SHOWN
    if omitted_count > 0:
        failure_lines.append(f"{omitted_count:,} more failed; `aedflow status` lists them.")
    runner.write_summary(
        *format_best_candidates(analysis),
        *_describe_second_model(task),
        *_describe_rounds(task),
        *_describe_refinement(task, analysis),
        *format_transition_state_summary(analysis.tables.get("transition_states")),
        *format_caveat_summary(analysis),
        *failure_lines,
    )
    if results.failures:
        raise IncompleteStudyError(
            f"{len(results.failed_names)} of {len(task.plan.materials)} materials failed"
        )
    if task.rounds and task.rounds[-1].rerun_reason:
        raise IncompleteStudyError("a round of samples could not be chosen")


def _build_study_provenance(task: AggregateTask) -> Record:
    plan = task.plan
    reactions = {
        adsorbate.name: format_adsorption_reaction(adsorbate.name, adsorbate.symbols)
        for adsorbate in plan.species
    }
    provenance = build_provenance(task.reported_settings, plan.card.description) | {
        "reactions": reactions
    }
    if plan.validation_card:
        provenance["validation_model"] = plan.validation_card.description
    if names := [material.name for material in plan.materials if material.has_own_facets]:
        provenance["own_facets"] = names
    if task.protocol.has_rounds:
        round_count = sum(1 for round_task in task.rounds if round_task.record["purchases"])
        provenance["budget"] = {"core_hours": task.budget_ledger.core_hours, "rounds": round_count}
    return provenance


def _describe_second_model(task: AggregateTask) -> list[str]:
    if not (card := task.plan.validation_card):
        return []
    return [f"The energies were checked against a second model, {card.name}, and not against DFT."]


def _describe_rounds(task: AggregateTask) -> list[str]:
    lines = [str(task.budget_ledger)] if task.protocol.has_rounds else []
    if task.rounds and task.rounds[-1].rerun_reason:
        cause = task.rounds[-1].read_failure() or "its job did not finish"
        lines.append(f"The next round could not be chosen: {cause}")
    return lines


def _summarize_refinement(task: AggregateTask, analysis: Analysis) -> Record:
    """Return the number of leaders, and the names of those that still have states to relax."""
    leader_count = task.protocol.leader_count
    return {
        "leaders": "all" if leader_count is None else leader_count,
        "unrefined": select_relaxations(analysis, leader_count)["material"].unique().tolist(),
    }


def _describe_refinement(task: AggregateTask, analysis: Analysis) -> list[str]:
    if (table := analysis.screening.refinement) is None:
        return []
    lines = []
    statuses = table.loc[~table["status"].isin(VALID_STATUSES), "status"].value_counts()
    if len(statuses):
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        lines.append(
            f"{statuses.sum()} of {format_count(len(table), 'relaxation')} gave no energy: "
            f"{counts}. refinement.csv has the reasons."
        )
    if names := analysis.screening.provenance["refinement"]["unrefined"]:
        line = f"Not completely refined: {format_truncated_list(names, MAX_FAILURES_SHOWN)}"
        if task.protocol.budget or task.protocol.has_default_limit:
            line += ". A higher validation.budget relaxes more"
        lines.append(f"{line}.")
    return lines

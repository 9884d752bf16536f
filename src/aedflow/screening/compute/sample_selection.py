"""Select one round of single points, transition states or relaxations, from the results so far."""

import logging
from dataclasses import asdict, dataclass, field
from functools import cached_property

import pandas as pd

from aedflow.analysis.correction.acquisition import select_dft_samples
from aedflow.analysis.correction.allocation import generate_allocations
from aedflow.analysis.correction.refinement import select_relaxations
from aedflow.analysis.names import find_materials, split_reference
from aedflow.analysis.pipeline import Analysis
from aedflow.analysis.selection import get_searchable_formulas
from aedflow.dft.results import DftError
from aedflow.io.atomic_files import write_json
from aedflow.screening.compute.refined_rows import find_abandoned_rows
from aedflow.screening.compute.round_budget import RoundBudget
from aedflow.screening.compute.sample_import import list_cached_samples
from aedflow.screening.compute.study_results import StudyResults
from aedflow.screening.compute.transition_state_selection import (
    list_transition_state_samples,
    select_searched_facets,
)
from aedflow.screening.planning.transition_states import SearchedFacet
from aedflow.screening.tasks.aggregate import ChooseSamplesTask
from aedflow.screening.tasks.budget import SelectedSample
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.validation import CHOSEN_SAMPLE_KIND, REFINED_SAMPLE_KIND, ValidateTask
from aedflow.store.serialization import Record

logger = logging.getLogger(__name__)

# The rounds stop if this many calculations of one kind failed, and none succeeded.
MAX_INITIAL_FAILURES = 3


@dataclass(frozen=True)
class _Selection:
    round_limit: float
    samples: list[SelectedSample] = field(default_factory=list)
    facets: list[SearchedFacet] = field(default_factory=list)


def write_sample_round(task: ChooseSamplesTask) -> None:
    """Select the calculations of this round, and write `ChooseSamplesTask.record`.

    Each round but the last selects something that no earlier one did, so the rounds terminate.
    """
    results = StudyResults(task)
    for failure in results.failures:
        logger.warning("%s", failure)
    budget = RoundBudget(results)
    previous_limit = task.rounds[-1].record["end"] if task.rounds else 0.0
    selection = _RoundSelector(results, budget).select_round(previous_limit)
    cost = sum(sample.core_hours for sample in selection.samples)
    logger.info("selected %d samples, for %.3g core-hours", len(selection.samples), cost)
    record = {
        "purchases": [asdict(sample) for sample in selection.samples],
        "end": selection.round_limit,
        "overrun": budget.overrun,
        "facets": [asdict(facet) for facet in selection.facets],
        "ranking_key": task.ranking_key,
        "is_complete": not (selection.samples or selection.facets),
        "failed_run": task.context.run.started if results.failures else None,
    }
    write_json(task.cache_files[0], record)


class _RoundSelector:
    """Tries each kind of calculation in the order of `generate_allocations`."""

    def __init__(self, results: StudyResults, budget: RoundBudget) -> None:
        self.task = results.task
        self.results = results
        self.budget = budget

    def select_round(self, round_limit: float) -> _Selection:
        """Return the first selection that is not empty, or else an empty one."""
        if not self.results.sources:
            return _Selection(round_limit)
        if samples := self.budget.charge(list_cached_samples(self.results), 0):
            return _Selection(round_limit, samples)
        if self.task.protocol.has_rounds:
            self._check_dft_succeeds()
        for allocation in generate_allocations(self.budget.get_state(round_limit)):
            round_limit = allocation.round_limit
            if allocation.kind == "single points":
                samples = self._select_single_points(allocation.max_cost)
            elif allocation.kind == "transition states":
                if facets := select_searched_facets(self.results, self._analysis):
                    return _Selection(round_limit, facets=facets)
                tasks = list_transition_state_samples(self.task, self._analysis)
                requests = map(self.budget.price_transition_state, tasks)
                samples = self.budget.charge(requests, max(0, allocation.max_cost))
            elif self._is_reference_missing():
                break  # the rest of the budget is for the leaders, which are unknown without it
            else:
                samples = self._select_relaxations(allocation.max_cost)
            if samples:
                return _Selection(round_limit, samples)
        return _Selection(round_limit)

    @cached_property
    def _analysis(self) -> Analysis:
        """The ranking of the report, with the computed barriers."""
        return self.results.analyze_without_intervals()

    @cached_property
    def _analysis_without_exclusions(self) -> Analysis:
        """The ranking with the materials whose error is too large, which DFT may reduce."""
        if (self._analysis.screening.materials["validation"] != "rejected").all():
            return self._analysis
        return self.results.analyze_without_intervals(exclude_by_error=False)

    def _is_reference_missing(self) -> bool:
        """Return whether the ranking is by similarity, and every reference has failed."""
        analysis = self._analysis_without_exclusions
        if analysis.activity or analysis.reference_catalysts.names:
            return False
        formulas = get_searchable_formulas(analysis.screening.materials)
        missing_names = {material.name for material in self.results.missing_materials}
        return any(
            missing_names.intersection(
                find_materials(split_reference(query, formulas)[0], formulas)
            )
            for query in self.task.settings.references
        )

    def _select_single_points(self, max_cost: float) -> list[SelectedSample]:
        available = max_cost - self.budget.estimate_uncharged_gas_cost(CHOSEN_SAMPLE_KIND)
        rows = select_dft_samples(self._analysis_without_exclusions, available).samples
        return self.budget.charge(self.budget.price_rows(rows, CHOSEN_SAMPLE_KIND), max_cost)

    def _select_relaxations(self, max_cost: float) -> list[SelectedSample]:
        if not self.task.protocol.is_refining:
            return []
        samples = self._select_leader_states(self._analysis_without_exclusions, max_cost)
        if not samples and self._analysis is not self._analysis_without_exclusions:
            # An exclusion may promote another material to a leader.
            samples = self._select_leader_states(self._analysis, max_cost)
        return samples

    def _select_leader_states(self, analysis: Analysis, max_cost: float) -> list[SelectedSample]:
        table = analysis.screening.configurations
        excluded_rows = find_abandoned_rows(analysis.screening)
        for row in self.results.unfinished_relaxations:  # the next run resumes those jobs
            is_pending = table["material"].eq(row["material"])
            is_pending &= table["adsorbate"].eq(row["adsorbate"])
            excluded_rows += table.index[is_pending].tolist()
        available = max_cost - self.budget.estimate_uncharged_gas_cost(REFINED_SAMPLE_KIND)
        leader_count = self.task.protocol.leader_count
        rows = select_relaxations(analysis, leader_count, available, excluded_rows)
        return self.budget.charge(self.budget.price_rows(rows, REFINED_SAMPLE_KIND), max_cost)

    def _check_dft_succeeds(self) -> None:
        """Raise DftError if all single points, or all relaxations, have failed so far."""
        samples, relaxations = self.results.samples, self.results.relaxations
        if all(pd.isna(row["dft_energy"]) for row in samples):
            self._raise_on_failures(samples, "samples", ValidateTask.rule)
        # A relaxation that ran to its end has steps, even if its result was rejected.
        if all(row["status"] == "failed" and "steps" not in row for row in relaxations):
            failures = relaxations + self.results.unfinished_relaxations
            self._raise_on_failures(failures, "relaxations", RefineTask.rule)

    def _raise_on_failures(self, failures: list[Record], noun: str, rule: str) -> None:
        """Raise DftError unless `failures` are few, or may be due to one of several materials."""
        material_count = len({row["material"] for row in failures})
        is_general = material_count > 1 or len(self.results.sources) == 1
        if len(failures) >= MAX_INITIAL_FAILURES and is_general:
            raise DftError(
                f"all {len(failures)} {noun} so far failed, so the rounds stopped. "
                f"Fix the cause, and run with `--forcerun {rule}`: {failures[0]['reason']}"
            )

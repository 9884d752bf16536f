"""The tasks that search the leaders' transition states, and check some of them with DFT."""

import itertools
import math
from functools import cached_property
from pathlib import Path
from typing import Any

from typing_extensions import override

from aedflow.engine.resources import DftWorkload, ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import Task, TaskContext
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key
from aedflow.screening.planning.transition_states import (
    PlannedSearch,
    TransitionStateProtocol,
    resolve_transition_state_protocol,
)
from aedflow.screening.tasks.collect import PostCollectTask
from aedflow.screening.tasks.dft import ComputeGasTask, DftTask
from aedflow.screening.tasks.plan import MaterialTask, PlanScreeningTask
from aedflow.store.validity import is_current
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry

STAGE = "transition states"
SAMPLE_FILE_PREFIX = "saddle_sample"


class SearchTransitionStatesTask(PostCollectTask):
    """Searches the transition states of one facet that a round selected.

    The round is not among its `inputs`, since the results outlive any ranking.
    """

    rule = "search_transition_states"
    name = "materials/{material}/transition_states-{facet}"
    compute_kind = "model"
    stage = STAGE
    is_batchable = True

    @cached_property
    def searches(self) -> dict[str, PlannedSearch]:
        """The searches, by key."""
        # Imported here because that module imports this one.
        from aedflow.screening.tasks.aggregate import ChooseSamplesTask

        # Not `StudyLevelTask.rounds`, which would also wait for the rounds that need this task.
        for index in itertools.count():
            round_task = self.context.get(ChooseSamplesTask, round=str(index))
            for facet in round_task.selected_facets:
                if facet.wildcards == self.wildcards:
                    return {search.key: search for search in facet.searches}
            if round_task.record["end"] == math.inf:
                break
        raise InputError(
            f"no round has selected facet {self.wildcards['facet']} of {self.material.name}; "
            "raise kinetics.transition_states and run the default target"
        )

    @cached_property
    def cache_files(self) -> list[Path]:
        """One file per step, so that another ranking or reaction repeats none."""
        return [self.cache_paths.directory / search.filename for search in self.searches.values()]

    @cached_property
    def remaining_searches(self) -> list[PlannedSearch]:
        """The searches without a current result."""
        return [
            search
            for search, path in zip(self.searches.values(), self.cache_files, strict=True)
            if not is_current(path, self.invalidation_time)
        ]

    @cached_property
    @override
    def workload(self) -> ModelWorkload:
        searches = self.remaining_searches
        if not searches or self.is_forced_transitively:
            searches = list(self.searches.values())
        max_atom_count = max(search.atom_count + len(search.symbols) for search in searches)
        return ModelWorkload(
            self.plan.card, sum(search.cost for search in searches), max_atom_count
        )

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.transition_states import search_transition_states

        search_transition_states(self, runner)


class ValidateTransitionStateTask(DftTask, MaterialTask):
    """Computes the DFT energy of the transition state of the search `key`."""

    rule = "validate_transition_state"
    name = "materials/{material}/transition_state-{facet}-{key}"

    @property
    @override
    def physical_settings(self) -> dict[str, Any]:
        return self.get_physical_settings(self.material.elements)

    @cached_property
    def search_task(self) -> SearchTransitionStatesTask:
        """The task that finds the structure."""
        return self.context.get(
            SearchTransitionStatesTask,
            material=self.wildcards["material"],
            facet=self.wildcards["facet"],
        )

    @property
    def search(self) -> PlannedSearch:
        """The search that the wildcard selects."""
        return self.search_task.searches[self.wildcards["key"]]

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        gases = get_gas_stoichiometry(self.search.symbols)
        return {
            "search": [self.search_task],
            "gases": [self.context.get(ComputeGasTask, gas=name) for name in gases],
        }

    @cached_property
    def cache_files(self) -> list[Path]:
        """One file, whose name ends with the search's key."""
        method_key = compute_cache_key(
            self.version, self.plan.card.identity, self.physical_settings
        )
        filename = f"{SAMPLE_FILE_PREFIX}-{method_key}-{self.wildcards['key']}.json"
        return [self.cache_paths.directory / filename]

    @cached_property
    def workload(self) -> DftWorkload | ModelWorkload:
        """The transition state and its clean slab."""
        return self.get_slab_workload(self.material, self.search.atom_count, self.search.symbols, 2)

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.transition_state_validation import validate_transition_state

        validate_transition_state(self, runner)


def get_transition_state_protocol(context: TaskContext) -> TransitionStateProtocol:
    """Return the protocol of the study; `context.get` memoizes it."""
    settings = context.run.freeze_reaction().settings
    plan = context.get(PlanScreeningTask).plan
    try:
        return resolve_transition_state_protocol(settings, plan)
    except InputError:  # the preflight check reports an invalid reaction with all other errors
        return TransitionStateProtocol([])

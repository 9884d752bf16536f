"""Study-level tasks: the rounds that select DFT and transition states, and the report."""

import math
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from typing_extensions import override

from aedflow.analysis.settings import AnalysisSettings
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import NotPlannedError, Task, TaskContext
from aedflow.io.atomic_files import compute_cache_key, compute_file_hash, read_json
from aedflow.screening.planning.cache_keys import ADSORPTION_VERSION, SLAB_VERSION
from aedflow.screening.planning.protocol import DftProtocol, resolve_protocol
from aedflow.screening.planning.transition_states import SearchedFacet, TransitionStateProtocol
from aedflow.screening.tasks.alloy_stability import get_alloy_tasks
from aedflow.screening.tasks.budget import BudgetLedger
from aedflow.screening.tasks.collect import CollectTask
from aedflow.screening.tasks.interactions import get_interaction_tasks
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.screening.tasks.transition_states import get_transition_state_protocol
from aedflow.screening.tasks.validation import get_validation_tasks
from aedflow.screening.tasks.vibrations import get_vibration_tasks
from aedflow.store.layout import RESULTS_DIRECTORY, STORE_DIRECTORY

# The settings that decide the leaders and their states, besides those of the configurations.
RANKING_SETTINGS = {*AnalysisSettings.model_fields, "validation"} - {"resampling", "features"}


def compute_ranking_key(context: TaskContext) -> str:
    """Hash all that decides the leaders, except the results of the rounds."""
    settings = context.run.freeze_reaction().settings
    reaction = settings.reaction
    paths = [reaction.path if reaction and reaction.file else None, settings.barriers]
    labels = context.get(PlanScreeningTask).plan.included_materials
    return compute_cache_key(
        context.settings.model_dump(mode="json", include=RANKING_SETTINGS),
        [compute_file_hash(path) for path in paths if path and path.is_file()],
        [context.get(CollectTask, material=label).cache_key for label in labels],
        context.get(get_transition_state_protocol).search_version,
    )


class StudyLevelTask(Task):
    """A task that reads the results of all materials."""

    planner = PlanScreeningTask

    def get_material_tasks(self, material: str) -> dict[str, list[Task]]:
        """Return the final tasks of `material` by input name. Register a new stage here."""
        collect = self.context.get(CollectTask, material=material)
        if self.protocol.has_rounds:
            validations = self.budget_ledger.get_validation_tasks(collect)
        else:
            validations = get_validation_tasks(collect)
        return {
            "configurations": [collect],
            "frequencies": [*get_vibration_tasks(collect)],
            "interactions": [*get_interaction_tasks(collect)],
            "validations": [*validations],
            "alloys": [*get_alloy_tasks(collect)],
            "transition_states": self.budget_ledger.get_transition_state_tasks(
                collect, self.searched_facets.get(collect.material.computed_as, [])
            ),
        }

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        inputs: dict[str, list[Task]] = {"plan": [self.context.get(PlanScreeningTask)]}
        inputs |= {"configurations": [], "frequencies": [], "interactions": [], "validations": []}
        inputs |= {"alloys": [], "transition_states": []}
        for material in self.plan.included_materials:
            for name, tasks in self.get_material_tasks(material).items():
                inputs.setdefault(name, []).extend(tasks)
        gases = (gas for task in inputs["validations"] for gas in task.inputs["gases"])
        return inputs | {"gases": list(dict.fromkeys(gases)), "rounds": [*self.rounds]}

    @cached_property
    def protocol(self) -> DftProtocol:
        """How the study selects its DFT samples and relaxations."""
        return resolve_protocol(self.settings.validation)

    @property
    def transition_state_protocol(self) -> TransitionStateProtocol:
        """Which transition states the study searches."""
        return self.context.get(get_transition_state_protocol)

    @property
    def ranking_key(self) -> str:
        """The result of `compute_ranking_key`."""
        return self.context.get(compute_ranking_key)

    @cached_property
    def rounds(self) -> list["ChooseSamplesTask"]:
        """The preceding rounds, up to the first that ends the selection or has not yet run."""
        rounds: list[ChooseSamplesTask] = []
        is_finished = not (self.protocol.has_rounds or self.transition_state_protocol.steps)
        while not is_finished and str(len(rounds)) != self.wildcards.get("round"):
            rounds.append(self.context.get(ChooseSamplesTask, round=str(len(rounds))))
            is_finished = self._is_last_round(rounds[-1].record)
        return rounds

    def _is_last_round(self, record: dict[str, Any]) -> bool:
        if record["end"] == math.inf:
            return True
        has_leaders = self.protocol.is_refining or self.transition_state_protocol.steps
        if not has_leaders and record["end"] >= self.protocol.budget:
            return True
        # After a change of the ranking, a further round checks whether the leaders are new.
        if not record.get("is_complete") or record["ranking_key"] != self.ranking_key:
            return False
        # A later run retries the failed jobs, and their results need a further round.
        return record["failed_run"] in (None, self.context.run.started)

    @cached_property
    def searched_facets(self) -> dict[str, list[SearchedFacet]]:
        """The facets whose transition states `rounds` selected, by `computed_as` label."""
        facets = defaultdict(list)
        for round_task in self.rounds:
            for facet in round_task.selected_facets:
                facets[facet.material].append(facet)
        return facets

    @cached_property
    def budget_ledger(self) -> BudgetLedger:
        """The samples that `rounds` selected, and their cost."""
        return BudgetLedger((round_task.record for round_task in self.rounds), self.protocol)


class ChooseSamplesTask(StudyLevelTask):
    """Selects one round of single points, transition states or relaxations.

    It runs even if jobs of its inputs failed, and selects from the results of the others.
    """

    rule = "choose_samples"
    name = "budget/round-{round}"
    stage = "validation"
    invalidation_time = 0  # a selection stays valid even if a forced run changes a material

    @cached_property
    def cache_files(self) -> list[Path]:
        """The round's record, keyed only by settings that would change every sample."""
        settings = self.settings
        validation = self.settings.validation
        methods = settings.model_dump(mode="json", include={"bulk", "facets", "relax", "starts"})
        methods["stops_early"] = settings.duplicates.can_stop_early
        del methods["facets"]["only"], methods["facets"]["max_miller"]
        if code := validation.dft_code:
            dft_settings = settings.get_dft_settings(code)
            dft_method: Any = dft_settings.get_physical_settings("single_point"), validation.spin
        elif validation.code == "model":
            dft_method = self.plan.validation_card.identity
        else:
            dft_method = None
        versions = self.version, SLAB_VERSION, ADSORPTION_VERSION
        key = compute_cache_key(versions, self.plan.card.identity, methods, dft_method)
        return [STORE_DIRECTORY / "budget" / f"round-{self.wildcards['round']}-{key}.json"]

    @cached_property
    @override
    def is_forced_transitively(self) -> bool:
        return self.is_forced

    @cached_property
    def record(self) -> dict[str, Any]:
        """The round's selection. Format 2 has only the first two keys.

        purchases
            The fields of each `SelectedSample`.
        end
            `BudgetState.round_limit`; infinite if the round has not yet run, so that none follows.
        overrun
            `BudgetLedger.overrun`, from the relaxations of earlier rounds.
        facets
            The fields of each `SearchedFacet`.
        ranking_key, is_complete
            The ranking for which the round selected, and whether nothing was left to select.
        failed_run
            The start time of the run if a job of the inputs had failed in it, or else None.
        """
        with suppress(NotPlannedError):
            if substitute := self.context.wait_for(self):
                return dict(substitute)
        is_chosen = not self.rerun_reason or self.is_cached
        return read_json(self.cache_files[0]) if is_chosen else {"purchases": [], "end": math.inf}

    @cached_property
    def selected_facets(self) -> list[SearchedFacet]:
        """The facets that the round selected, unless that was for another ranking.

        Unlike DFT samples they are not carried over, so that rates do not depend on past settings.
        """
        if not self.record.get("facets") or self.record["ranking_key"] != self.ranking_key:
            return []
        return [SearchedFacet.from_record(fields) for fields in self.record["facets"]]

    def read_failure(self) -> str:
        """Return the cause and the log if the round failed in the latest run, or else `""`.

        `get_stage_progress` would report a failed input instead, which does not stop a round.
        """
        [log_file] = self.log_files
        status = self.context.log_reader.read_exit_status(log_file)
        if status and status.cause and status.mtime >= self.context.run.started:
            return f"{status.cause} (log: {log_file})"
        return ""

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.sample_selection import write_sample_round

        write_sample_round(self)


class AggregateTask(StudyLevelTask):
    """Analyzes the results of all materials and writes the tables and the report."""

    rule = name = "aggregate"
    version = 3
    OUTPUT = f"{RESULTS_DIRECTORY}/report.html"

    @cached_property
    def reported_settings(self) -> dict[str, Any]:
        """The settings that the provenance records."""
        return self.settings.model_dump(mode="json", exclude={"nanoclusters", "user"})

    @cached_property
    @override
    def cache_key(self) -> str:
        return compute_cache_key(
            self.version, self.reported_settings, [task.cache_key for task in self.upstream_tasks]
        )

    @cached_property
    @override
    def source_files(self) -> list[Path]:
        reaction = self.settings.reaction
        paths = [reaction.file if reaction else None, self.settings.barriers]
        return [path for path in paths if path]

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.aggregate import aggregate_results

        aggregate_results(self, runner)

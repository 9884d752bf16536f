"""Track the DFT single points and relaxations that the rounds have selected, and their cost.

The record of a round stays valid when the references, the reaction or the materials change, so
further DFT only ever adds to it. Snakemake imports this module, so it must import fast.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from aedflow.engine.task import Task
from aedflow.report.formatting import format_significant_digits
from aedflow.screening.planning.protocol import DftProtocol
from aedflow.screening.planning.transition_states import PlannedSearch, SearchedFacet
from aedflow.screening.tasks.plan import MaterialTask
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.transition_states import (
    SearchTransitionStatesTask,
    ValidateTransitionStateTask,
    get_transition_state_protocol,
)
from aedflow.screening.tasks.validation import CHOSEN_SAMPLE_KIND, REFINED_SAMPLE_KIND, ValidateTask
from aedflow.text import format_count

SADDLE_SAMPLE_PREFIX = "saddle_"  # followed by the key of a search


@dataclass(frozen=True)
class SelectedSample:
    """One selected sample and its estimated cost. The field names are serialized."""

    folder: str  # the material's store directory
    adsorbate: str  # the adsorbate label at the time of selection; empty for a transition state
    sample: str  # the `sample` wildcard of its task, or `SADDLE_SAMPLE_PREFIX` and a key
    origin: str  # its source cache filename; the sample is dropped if that key changes
    core_hours: float  # including the calculations in `shared`
    shared: list[str]  # the clean slabs and gases that no previous sample required

    @property
    def is_relaxation(self) -> bool:
        """Whether the sample is relaxed with DFT, as opposed to a single point."""
        return self.sample.startswith(REFINED_SAMPLE_KIND)

    @property
    def is_transition_state(self) -> bool:
        """Whether the sample is the single point of a transition state."""
        return self.sample.startswith(SADDLE_SAMPLE_PREFIX)

    @property
    def is_single_point(self) -> bool:
        """Whether the sample is the single point of an adsorption minimum."""
        return not (self.is_relaxation or self.is_transition_state)

    @property
    def is_imported(self) -> bool:
        """Whether the sample is a single point that was computed without rounds."""
        return self.is_single_point and not self.sample.startswith(CHOSEN_SAMPLE_KIND)


class BudgetLedger:
    """The samples of all rounds in order, truncated at the budget, which may have been lowered."""

    def __init__(self, records: Iterable[dict[str, Any]], protocol: DftProtocol) -> None:
        self.selected_samples: list[SelectedSample] = []
        self.core_hours = 0.0
        self.overrun = 0.0  # of `core_hours`: from relaxations with more or fewer steps than priced
        self.is_truncated = False  # if so, the samples of any further round are dropped too
        self.protocol = protocol
        self._samples_by_directory: dict[str, list[SelectedSample]] = defaultdict(list)
        self._saddle_samples: set[tuple[str, str]] = set()
        budget = protocol.budget or math.inf
        for record in records:
            overrun = record.get("overrun", self.overrun)
            self.core_hours += overrun - self.overrun
            self.overrun = overrun
            for sample in (SelectedSample(**fields) for fields in record["purchases"]):
                if sample.core_hours and self.core_hours + sample.core_hours > budget:
                    self.is_truncated = True
                    return
                self._add_sample(sample)

    def _add_sample(self, sample: SelectedSample) -> None:
        self.core_hours += sample.core_hours
        self.selected_samples.append(sample)
        if sample.is_transition_state:
            self._saddle_samples.add((sample.folder, sample.sample))
        elif self.protocol.is_refining or not sample.is_relaxation:
            self._samples_by_directory[sample.folder].append(sample)

    def list_obsolete_samples(self, current_origins: Container[str]) -> list[SelectedSample]:
        """List the samples of materials, facets and species that the study no longer has."""
        return [sample for sample in self.selected_samples if sample.origin not in current_origins]

    def __str__(self) -> str:
        relaxation_count = sum(sample.is_relaxation for sample in self.selected_samples)
        counts = format_count(len(self.selected_samples) - relaxation_count, "sample")
        if self.protocol.is_refining or relaxation_count:
            counts += f" and {format_count(relaxation_count, 'relaxation')}"
        cost = format_significant_digits(self.core_hours, 3)
        name, budget = self.protocol.method_name, self.protocol.budget
        if budget:
            name, cost = f"{name} budget", f"{cost} of {budget:g}"
        return f"{name}: {counts} so far, for an estimated {cost} core-hours."

    def get_validation_tasks(self, task: MaterialTask) -> list[ValidateTask]:
        """Return the tasks of the selected samples of `task.material`."""
        labels = [species.label for species in task.plan.species]
        validations: dict[ValidateTask, None] = {}
        for sample in self._samples_by_directory[task.material.folder]:
            # The adsorbate may have been renamed: try its recorded label first, then the others.
            for label in sorted(labels, key=sample.adsorbate.__ne__):
                validation = task.context.get(
                    RefineTask if sample.is_relaxation else ValidateTask,
                    material=task.material.computed_as,
                    adsorbate=label,
                    sample=sample.sample,
                )
                if sample.origin in validation.origin_filenames:
                    validations[validation] = None
                    break
        return list(validations)

    def has_sample(self, task: MaterialTask, search: PlannedSearch) -> bool:
        """Return whether a round selected the result of `search` on `task.material` as a sample."""
        return (task.material.folder, SADDLE_SAMPLE_PREFIX + search.key) in self._saddle_samples

    def get_transition_state_tasks(
        self, task: MaterialTask, facets: list[SearchedFacet]
    ) -> list[Task]:
        """Return the tasks that search the `facets` of `task.material`, and their samples."""
        context = task.context
        tasks: list[Task] = []
        for facet in facets:
            tasks.append(context.get(SearchTransitionStatesTask, **facet.wildcards))
            if context.get(get_transition_state_protocol).has_samples:
                tasks += [
                    context.get(ValidateTransitionStateTask, **facet.wildcards, key=search.key)
                    for search in facet.searches
                    if self.has_sample(task, search)
                ]
        return tasks


def make_example_record(task: Task, ranking_key: str) -> dict[str, Any]:
    """Return a round's record for the placeholder plan, so that the rule graph has every rule."""
    [(label, material)] = task.plan.included_materials.items()
    [adsorbate] = task.plan.adsorbates
    samples = []
    for kind in (CHOSEN_SAMPLE_KIND, REFINED_SAMPLE_KIND):
        sample = f"{kind}_{material.facets[0].label}_0"
        validation = task.context.get(
            ValidateTask, material=label, adsorbate=adsorbate.label, sample=sample
        )
        [origin] = validation.origin_filenames
        samples.append(SelectedSample(material.folder, adsorbate.label, sample, origin, 0, []))
    search = PlannedSearch("0", "(111)", "", ["H", "H"], [], [0, 1], [], 0, 1)
    facets = []
    if task.context.get(get_transition_state_protocol).steps:
        facets.append(SearchedFacet(label, label, [search]))
        sample = SADDLE_SAMPLE_PREFIX + search.key
        samples.append(SelectedSample(material.folder, "", sample, "", 0, []))
    return {
        "end": math.inf,
        "purchases": [asdict(sample) for sample in samples],
        "facets": [asdict(facet) for facet in facets],
        "ranking_key": ranking_key,
    }

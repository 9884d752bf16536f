"""Determine what a round may spend, and charge each sample for the calculations that it adds."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import pandas as pd
from ase import Atoms

from aedflow.analysis.correction.allocation import (
    TRANSITION_STATE_FRACTION,
    BudgetState,
    compute_single_point_budget,
)
from aedflow.analysis.correction.refinement import SLAB_STEP_FRACTION
from aedflow.dft.settings import RELAXATION_STEP_COUNT
from aedflow.io.atomic_files import compute_cache_key, is_intact, read_json
from aedflow.screening.compute.study_results import StudyResults
from aedflow.screening.planning.dft_cost import DftCostModel
from aedflow.screening.tasks.budget import SADDLE_SAMPLE_PREFIX, SelectedSample
from aedflow.screening.tasks.transition_states import ValidateTransitionStateTask
from aedflow.screening.tasks.validation import REFINED_SAMPLE_KIND, format_sample_wildcard
from aedflow.store.layout import STORE_DIRECTORY
from aedflow.store.serialization import (
    Record,
    deserialize_slab,
    locate_configuration,
    read_adsorptions,
)
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry

# The estimated steps of the relaxation of a clean slab or a gas.
REFERENCE_STEP_COUNT = SLAB_STEP_FRACTION * RELAXATION_STEP_COUNT
RELAXED_KEY_PREFIX = f"{REFINED_SAMPLE_KIND}-"  # in `SelectedSample.shared`


class SampleRequest(NamedTuple):
    """A sample that is not yet charged. The first four fields are those of `SelectedSample`."""

    folder: str
    adsorbate: str
    sample: str
    origin: str
    cost: float  # core-hours, of the adslab alone
    shared_costs: dict[str, float]  # of its clean slab and gases, which only one sample pays


class RoundBudget:
    """The core-hours of the study at the start of a round, and the prices of further samples."""

    def __init__(self, results: StudyResults) -> None:
        self.results = results
        self.task = task = results.task
        self.protocol = task.protocol
        self.ledger = task.budget_ledger
        self.cost_model = DftCostModel(task.settings, task.plan)
        self._materials = {material.name: material for material in task.plan.materials}
        self._species = {species.name: species for species in task.plan.species}
        self._atom_counts = {
            (row["material"], row["facet"]): row["n_atoms"] for row in results.facets
        }
        samples = self.ledger.selected_samples
        self._charged_keys = {key for sample in samples for key in sample.shared}
        self._selected_ids = {(sample.origin, sample.sample) for sample in samples}

    def get_state(self, round_limit: float) -> BudgetState:
        """Return the limits and the costs so far, after rounds that ended at `round_limit`."""
        samples = self.ledger.selected_samples
        budget, single_point_budget = self._compute_limits()
        return BudgetState(
            budget,
            single_point_budget,
            round_limit,
            sum(sample.core_hours for sample in samples if sample.is_single_point),
            sum(sample.core_hours for sample in samples if sample.is_transition_state),
            self.ledger.core_hours - self.ledger.overrun + self.overrun,
        )

    def _compute_limits(self) -> tuple[float, float]:
        """Return the core-hours of all calculations, and of the single points that come first.

        The share of a material without configurations is withheld until its jobs succeed.
        """
        protocol = self.protocol
        if not protocol.has_rounds:
            return math.inf, 0.0
        failed_labels = {material.label for material in self.results.missing_materials}
        default_limit = self.cost_model.estimate_samples_cost(failed_labels)
        if protocol.budget:
            budget = protocol.budget * (default_limit / self.cost_model.estimate_samples_cost())
            if protocol.is_refining:
                return budget, compute_single_point_budget(budget, default_limit)
            if self.task.transition_state_protocol.has_samples:
                return budget, (1 - TRANSITION_STATE_FRACTION) * budget
            return budget, budget
        # The default limit is derived from the current materials, so it must be available to them.
        obsolete_samples = self._list_obsolete_samples()
        single_point_budget = compute_single_point_budget(default_limit, default_limit) + sum(
            sample.core_hours for sample in obsolete_samples if sample.is_single_point
        )
        if any(sample.is_imported for sample in self.ledger.selected_samples):
            single_point_budget = 0.0
        if not protocol.has_default_limit:
            return math.inf, single_point_budget
        obsolete_cost = sum(sample.core_hours for sample in obsolete_samples)
        return default_limit + obsolete_cost, single_point_budget

    def _list_obsolete_samples(self) -> list[SelectedSample]:
        origins = {
            filename
            for source in self.results.sources.values()
            for facet in source["facets"].values()
            for filename in facet["files"].values()
        }
        return self.ledger.list_obsolete_samples(origins)

    @cached_property
    def overrun(self) -> float:
        """The core-hours by which the finished relaxations exceed their price."""
        if not self.protocol.is_refining:
            return self.ledger.overrun
        overruns: dict[object, float] = {}  # by calculation, which several rows may share
        for row in self.results.relaxations:
            # A relaxation that failed has at most the steps of its adslab.
            step_count = row.get("steps", RELAXATION_STEP_COUNT)
            for name, count in row.get("evaluation_counts", {"adslab": step_count}).items():
                if name == "adslab":
                    cost = self._estimate_slab_cost(row, self._species[row["adsorbate"]].symbols)
                    overruns[row["filename"]] = (count - RELAXATION_STEP_COUNT) * cost
                elif name == "slab":
                    key = self._materials[row["material"]].folder, row["slab_energy"]
                    overruns[key] = (count - REFERENCE_STEP_COUNT) * self._estimate_slab_cost(row)
                else:
                    cost = self.cost_model.estimate_gas_cost(name)
                    overruns[name] = (count - REFERENCE_STEP_COUNT) * cost
        return sum(overruns.values())

    def estimate_uncharged_gas_cost(self, kind: str) -> float:
        """Estimate the core-hours of the gases that samples of `kind` may still require."""
        costs = self._price_gases(self.cost_model.gas_costs, kind == REFINED_SAMPLE_KIND)
        return sum(cost for key, cost in costs.items() if key not in self._charged_keys)

    def charge(self, requests: Iterable[SampleRequest], max_cost: float) -> list[SelectedSample]:
        """Select the new samples among `requests`, in order, for at most `max_cost` core-hours."""
        if self.ledger.is_truncated:  # it would drop them, and every round would select them again
            return []
        samples = []
        for folder, adsorbate, sample, origin, adslab_cost, shared_costs in requests:
            shared = [key for key in shared_costs if key not in self._charged_keys]
            cost = adslab_cost + sum(shared_costs[key] for key in shared)
            if cost <= max_cost and (origin, sample) not in self._selected_ids:
                max_cost -= cost
                self._charged_keys.update(shared)
                self._selected_ids.add((origin, sample))
                samples.append(SelectedSample(folder, adsorbate, sample, origin, cost, shared))
        return samples

    def price_rows(self, rows: pd.DataFrame, kind: str) -> Iterator[SampleRequest]:
        """Price `rows` of the configurations as samples of `kind`.

        The analysis assumes one clean slab per facet. Here each has the slab that it requires.
        """
        is_relaxation = kind == REFINED_SAMPLE_KIND
        for row in rows.to_dict("records"):
            folder = self._materials[row["material"]].folder
            species = self._species[row["adsorbate"]]
            source = self.results.sources[row["material"]]["facets"][row["facet"]]
            slab_key = read_clean_slab_key(folder, source, species.name, row["start"])
            cost = self._estimate_slab_cost(row, species.symbols)
            shared_costs = self._price_gases(species.gases, is_relaxation)
            if is_relaxation:
                cost *= RELAXATION_STEP_COUNT
                slab_cost = REFERENCE_STEP_COUNT * self._estimate_slab_cost(row)
                shared_costs[RELAXED_KEY_PREFIX + slab_key] = slab_cost
            else:
                shared_costs[slab_key] = self._estimate_slab_cost(row)
            sample = format_sample_wildcard(row["facet"], row["start"], kind)
            origin = source["files"][species.name]
            yield SampleRequest(folder, species.label, sample, origin, cost, shared_costs)

    def price_transition_state(self, task: ValidateTransitionStateTask) -> SampleRequest:
        """Price the single point of `task`, which is free if it is cached."""
        material, search = task.material, task.search
        cost, shared_costs = 0.0, {}
        if not is_intact(task.cache_files[0]):
            slab = deserialize_slab(read_json(task.cache_paths.directory / search.filename)["slab"])
            cost = self.cost_model.estimate_slab_cost(material, search.atom_count, search.symbols)
            shared_costs = self._price_gases(get_gas_stoichiometry(search.symbols), False)
            slab_cost = self.cost_model.estimate_slab_cost(material, search.atom_count)
            shared_costs[_compute_slab_key(material.folder, slab)] = slab_cost
        sample, origin = SADDLE_SAMPLE_PREFIX + search.key, search.adsorption_files[0]
        return SampleRequest(material.folder, "", sample, origin, cost, shared_costs)

    def _price_gases(self, names: Iterable[str], is_relaxation: bool) -> dict[str, float]:
        costs = {}
        for name in names:
            costs[name] = self.cost_model.estimate_gas_cost(name)
            if is_relaxation:
                costs[RELAXED_KEY_PREFIX + name] = REFERENCE_STEP_COUNT * costs[name]
        return costs

    def _estimate_slab_cost(self, row: Record, symbols: Iterable[str] = ()) -> float:
        atom_count = self._atom_counts[row["material"], row["facet"]]
        material = self._materials[row["material"]]
        return self.cost_model.estimate_slab_cost(material, atom_count, list(symbols))


def read_clean_slab_key(directory_name: str, source: Record, adsorbate: str, start: int) -> str:
    """Return a key that two starts share only if they have the same clean-slab calculation."""
    filename, slab_index, _ = locate_configuration(source, adsorbate, start)
    slab = read_adsorptions(STORE_DIRECTORY / directory_name / filename)[slab_index].slab
    return _compute_slab_key(directory_name, slab)


def _compute_slab_key(directory_name: str, slab: Atoms) -> str:
    return compute_cache_key(
        directory_name, slab.numbers.tolist(), slab.positions.round(5).tolist()
    )

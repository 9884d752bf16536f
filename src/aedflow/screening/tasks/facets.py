"""The task that builds slabs and relaxes adsorbates, and the partition of facets into chunks."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from pathlib import Path

from typing_extensions import override

from aedflow.engine.resources import ModelWorkload, get_min_chunk_cost, partition_by_cost
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import Task, TaskContext
from aedflow.io.atomic_files import compute_cache_key
from aedflow.io.journal import list_journal_files
from aedflow.screening.planning.cache_keys import FacetFiles
from aedflow.screening.planning.plan import PlannedFacet
from aedflow.screening.tasks.bulk import get_bulk_task
from aedflow.screening.tasks.plan import MaterialTask, PlanScreeningTask
from aedflow.store.layout import list_filenames
from aedflow.store.manifest import Manifest
from aedflow.store.validity import is_current


class RelaxFacetsTask(MaterialTask):
    """Relaxes all adsorbates on one chunk of facets.

    The wildcard `facets` is a single facet (`111`) or a range in plan order (`111_to_210`).
    """

    rule = "relax_facets"
    compute_kind = "model"
    stage = "facets"
    name = "materials/{material}/facets-{facets}"
    is_batchable = True

    @cached_property
    def facet_indices(self) -> range:
        """Indices into `material.facets`; empty if the plan no longer contains the chunk."""
        labels = [facet.label for facet in self.material.facets]
        endpoints = self.wildcards["facets"].split("_to_")
        if not set(endpoints) <= set(labels):
            return range(0)
        return range(labels.index(endpoints[0]), labels.index(endpoints[-1]) + 1)

    @property
    def facet_files(self) -> list[FacetFiles]:
        """The cache files of each facet in the chunk."""
        return [self.cache_paths.facet_files[index] for index in self.facet_indices]

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        host_tasks: list[Task] = []
        if self.material.dopant:
            facets = [self.material.facets[index] for index in self.facet_indices]
            host_tasks += _get_chunks_with_facets(self.context, self.material.host, facets)
        return {"bulk": [get_bulk_task(self)], "host": host_tasks}

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        return [file for facet in self.facet_files for file in facet.files]

    @property
    @override
    def cache_file_groups(self) -> list[list[Path]]:
        return [facet.files for facet in self.facet_files]

    @cached_property
    @override
    def cache_key(self) -> str:
        return compute_cache_key([facet.terminations_file.name for facet in self.facet_files])

    def get_required_files(self, manifest: Manifest) -> Iterable[str] | None:
        """Return the cache files if `manifest` covers them; it may also list removed adsorbates."""
        files = list(map(str, self.cache_files))
        is_valid = manifest.key == self.manifest_key and manifest.files.keys() >= set(files)
        return files if is_valid else None

    @property
    def log_files(self) -> list[str]:
        """The logs of all chunks of the material; a failed run may have chunked differently."""
        return list(map(str, Path(super().log_files[0]).parent.glob("facets-*.log")))

    @cached_property
    @override
    def workload(self) -> ModelWorkload:
        facets = [self.material.facets[index] for index in self.facet_indices]
        cost = sum(self.cache_paths.remaining_costs[index] for index in self.facet_indices)
        if not cost or self.is_forced_transitively or self.invalidation_time:
            # Cached files are recomputed.
            cost = self.plan.estimate_facets_cost(facets)
        return ModelWorkload(self.plan.card, cost, max(facet.atoms for facet in facets))

    @property
    def remaining_work(self) -> float:
        """The cost of the missing, invalidated or forced results, in atoms times force calls."""
        cost = 0.0
        for index, files in zip(self.facet_indices, self.facet_files, strict=True):
            for adsorbate, path in zip(self.plan.species, files.adsorption_files, strict=True):
                if self.is_forced or not is_current(path, self.invalidation_time):
                    cost += self.plan.estimate_cost(self.material.facets[index], adsorbate)
        return cost

    @property
    @override
    def planned_atom_evaluation_count(self) -> float:
        if any(map(list_journal_files, self.cache_files)):  # a resumed run is no valid timing
            return 0
        return sum(self.cache_paths.remaining_costs[index] for index in self.facet_indices)

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.facets import relax_facets

        cost = self.planned_atom_evaluation_count
        relax_facets(self, runner)
        runner.record_timing(cost)


def get_facet_chunk_tasks(task: MaterialTask) -> list[RelaxFacetsTask]:
    """Return the tasks that relax the facets of `task.material`, and of its host if doped."""
    material = task.material
    owners = dict.fromkeys([material.host, material.relaxed_as])
    return [
        chunk
        for label in owners
        for chunk in _get_chunks_with_facets(task.context, label, material.facets)
    ]


def estimate_remaining_work(planner: PlanScreeningTask) -> tuple[float, float]:
    """Return the remaining cost, and the additional cost if forced tasks change their results."""
    context = planner.context
    if not (context.run.forced or context.invalidation_times):
        return sum(
            sum(cache_paths.remaining_costs) for cache_paths in planner.distinct_cache_paths
        ), 0.0
    certain_cost = conditional_cost = 0.0
    for material in planner.plan.relaxed_materials:
        for chunk in context.get(_partition_facets, material=material.label):
            cost = chunk.remaining_work
            certain_cost += cost
            if chunk.is_forced_transitively and not chunk.is_forced:
                facets = [material.facets[index] for index in chunk.facet_indices]
                conditional_cost += planner.plan.estimate_facets_cost(facets) - cost
    return certain_cost, conditional_cost


def _get_chunks_with_facets(
    context: TaskContext, material: str, facets: list[PlannedFacet]
) -> list[RelaxFacetsTask]:
    """Return the chunks of the material with label `material` that contain any of `facets`."""
    millers = {facet.miller for facet in facets}
    return [
        chunk
        for chunk in context.get(_partition_facets, material=material)
        if any(chunk.material.facets[index].miller in millers for index in chunk.facet_indices)
    ]


def _partition_facets(context: TaskContext, material: str) -> list[RelaxFacetsTask]:
    """Return chunks that cover each facet of `material` exactly once.

    Finished chunks are preserved. The remaining facets are partitioned for the current device.
    """

    def get_chunk(label: str) -> RelaxFacetsTask:
        return context.get(RelaxFacetsTask, material=material, facets=label)

    empty_chunk = get_chunk("")
    plan = empty_chunk.plan
    facets = empty_chunk.material.facets
    chunks = []
    unassigned = set(range(len(facets)))
    for filename in sorted(list_filenames(Path(empty_chunk.manifest_file).parent)):
        match = re.fullmatch(r"facets-(.+)\.json", filename)
        if not match:
            continue
        chunk = get_chunk(match[1])
        if not chunk.facet_indices:
            continue
        is_outdated = chunk.rerun_reason and chunk.rerun_reason.kind == "outdated"
        if not is_outdated and unassigned.issuperset(chunk.facet_indices):
            chunks.append(chunk)
            unassigned.difference_update(chunk.facet_indices)
    for is_unassigned, consecutive_indices in groupby(range(len(facets)), unassigned.__contains__):
        if is_unassigned:
            min_cost = get_min_chunk_cost(plan.card, context.run.gpu, plan.total_cost)
            costs = empty_chunk.cache_paths.remaining_costs
            for indices in partition_by_cost(consecutive_indices, costs, min_cost):
                endpoints = dict.fromkeys(
                    facets[index].label for index in (indices[0], indices[-1])
                )
                chunks.append(get_chunk("_to_".join(endpoints)))
    return sorted(chunks, key=lambda chunk: chunk.facet_indices[0])

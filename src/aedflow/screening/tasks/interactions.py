"""The task that computes the lateral interactions of a reaction's rate model."""

import logging
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from typing_extensions import override

from aedflow.engine.resources import ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import Task
from aedflow.io.atomic_files import compute_cache_key, write_json
from aedflow.screening.tasks.facets import get_facet_chunk_tasks
from aedflow.screening.tasks.plan import MaterialTask, PlanScreeningTask
from aedflow.store.layout import list_filenames

logger = logging.getLogger(__name__)

TYPICAL_FORCE_CALLS = 20  # per facet and species, with all terminations


class RelaxOverlayersTask(MaterialTask):
    """Relaxes an overlayer of each species on each facet of one undoped material.

    Any chemisorbed species covers the surface under some conditions, so all are computed, and the
    results depend on neither the reaction nor its conditions.
    """

    rule = "relax_overlayers"
    name = "materials/{material}/interactions"
    version = 2
    compute_kind = "model"
    stage = "interactions"
    is_batchable = True

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        return {"facets": [*get_facet_chunk_tasks(self)]}

    @cached_property
    @override
    def cache_files(self) -> list[Path]:
        """One file per species, so that adding one repeats none of the others."""
        paths = []
        for index, species in enumerate(self.plan.species):
            filenames = [path.name for path in self._get_adsorption_files(index)]
            key = compute_cache_key(self.version, filenames)
            paths.append(self.cache_paths.resolve_path(f"interactions-{species.label}-{key}.json"))
        return paths

    def _get_adsorption_files(self, species_index: int) -> list[Path]:
        return [facet.adsorption_files[species_index] for facet in self.cache_paths.facet_files]

    @property
    def cost_per_species(self) -> float:
        """The estimated cost of one cache file, in atoms times force calls."""
        return TYPICAL_FORCE_CALLS * sum(facet.atoms for facet in self.material.facets)

    @cached_property
    @override
    def workload(self) -> ModelWorkload:
        cost = self.cost_per_species * len(self.plan.species)
        max_atom_count = max(facet.atoms for facet in self.material.facets)
        return ModelWorkload(self.plan.card, cost, 2 * max_atom_count)  # with the overlayer

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.optimize.runner import Relaxer
        from aedflow.simulation.overlayer import compute_interactions
        from aedflow.store.serialization import read_adsorptions, read_terminations

        relaxer = Relaxer(runner.get_potential(), self.settings.relax)
        facet_terminations = [
            read_terminations(facet.terminations_file) for facet in self.cache_paths.facet_files
        ]
        for path in runner.missing_files:
            species_index = self.cache_files.index(path)
            adsorption_files = self._get_adsorption_files(species_index)
            surfaces = {}
            for file, terminations in zip(adsorption_files, facet_terminations, strict=True):
                adsorptions = read_adsorptions(file)
                # A random alloy has one termination, so its first slab represents it.
                for index, termination in enumerate(terminations):
                    surfaces[file.name, index] = termination, adsorptions[index]
            interactions = compute_interactions(list(surfaces.values()), relaxer)
            records = [
                {"file": filename, "slab": index} | asdict(interaction)
                for (filename, index), interaction in zip(surfaces, interactions, strict=True)
            ]
            write_json(path, {"overlayers": records})
            logger.info(
                "%s: %d force calls for overlayers",
                self.plan.species[species_index].name,
                sum(interaction.force_calls for interaction in interactions),
            )


def get_interaction_tasks(task: MaterialTask) -> list[RelaxOverlayersTask]:
    """Return the task for `task.material`, or no task if the study has no reaction.

    A dopant is dilute, so a doped material has the interactions of its host.
    """
    if not task.settings.reaction:
        return []
    return [task.context.get(RelaxOverlayersTask, material=task.material.host)]


def estimate_interaction_cost(planner: PlanScreeningTask) -> float:
    """Estimate the cost of the overlayers that are not cached, in atoms times force calls."""
    if not planner.settings.reaction:
        return 0
    cost = 0.0
    for host in dict.fromkeys(material.host for material in planner.plan.relaxed_materials):
        task = planner.context.get(RelaxOverlayersTask, material=host)
        missing_count = len(planner.plan.species)
        if filenames := list_filenames(task.cache_paths.directory):  # a new study needs no keys
            missing_count = sum(path.name not in filenames for path in task.cache_files)
        cost += missing_count * task.cost_per_species
    return cost

"""The task that computes an alloy's formation energy and its segregation under adsorbates."""

from functools import cached_property
from pathlib import Path

from typing_extensions import override

from aedflow.engine.resources import ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import TaskContext
from aedflow.io.atomic_files import compute_cache_key
from aedflow.screening.tasks.collect import PostCollectTask
from aedflow.screening.tasks.plan import MaterialTask, PlanScreeningTask

MAX_FORCE_CALL_FRACTION = 0.1  # relative to the force calls of the material's relaxations
MAX_FORCE_CALLS = 1000


class AssessAlloyTask(PostCollectTask):
    """Computes what the stability analysis needs from the model.

    The results depend on the reaction's species, but not on its conditions.
    """

    rule = "assess_alloy"
    name = "materials/{material}/stability"
    compute_kind = "model"
    stage = "stability"

    @cached_property
    def species_indices(self) -> list[int]:
        """The indices of the reaction's species in `plan.species`."""
        return self.context.get(_find_reaction_species)

    @cached_property
    def cache_files(self) -> list[Path]:
        """One file, keyed by the results of the reaction's species only."""
        filenames = sorted(
            facet.adsorption_files[index].name
            for facet in self.cache_paths.facet_files
            for index in self.species_indices
        )
        key = compute_cache_key(self.version, filenames, self.cache_paths.lattice_needs_spin)
        return [self.cache_paths.directory / f"stability-{key}.json"]

    def get_first_filenames(self) -> dict[str, str]:
        """Return, by species name, the least of the names of its adsorption files."""
        facets = self.cache_paths.facet_files
        return {
            species.name: min(facet.adsorption_files[index].name for facet in facets)
            for index, species in enumerate(self.plan.species)
        }

    @cached_property
    @override
    def workload(self) -> ModelWorkload:
        facets = self.material.facets
        atom_count = 2 * max(facet.atoms for facet in facets)  # the slab is thickened
        cost = 2 * MAX_FORCE_CALL_FRACTION * self.plan.estimate_facets_cost(facets)
        return ModelWorkload(
            self.plan.card, min(cost, MAX_FORCE_CALLS * atom_count), atom_count, fills_batches=False
        )

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.alloy_stability import assess_alloy

        assess_alloy(self, runner)


def get_alloy_tasks(task: MaterialTask) -> list[AssessAlloyTask]:
    """Return the task of `task.material` if it is an alloy and the study has a reaction."""
    if not (task.settings.reaction and task.material.is_alloy):
        return []
    return [task.context.get(AssessAlloyTask, material=task.material.computed_as)]


def _find_reaction_species(context: TaskContext) -> list[int]:
    from aedflow.thermo.reaction import load_reaction

    assert context.settings.reaction
    names = [species.name for species in context.get(PlanScreeningTask).plan.species]
    reaction = load_reaction(context.settings.reaction, names)
    return [index for index, name in enumerate(names) if name in reaction.species]

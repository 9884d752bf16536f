"""The task that validates a sample of adsorption energies with DFT, or with a second model."""

from functools import cached_property
from pathlib import Path
from typing import Any

from typing_extensions import override

from aedflow.dft.settings import SAMPLE_KINDS
from aedflow.engine.resources import DftWorkload, ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import Task
from aedflow.io.atomic_files import compute_cache_key
from aedflow.screening.planning.plan import PlannedAdsorbate, PlannedFacet
from aedflow.screening.tasks.collect import PostCollectTask
from aedflow.screening.tasks.dft import ComputeGasTask, DftTask
from aedflow.screening.tasks.plan import MaterialTask

CHOSEN_SAMPLE_KIND = "chosen"
REFINED_SAMPLE_KIND = "refined"


class ValidateTask(DftTask, PostCollectTask):
    """Computes DFT adsorption energies of one adsorbate on one material.

    The wildcard `sample` is `min`, `median`, `max`, a sample selected in a round such as
    `chosen_111_a7`, or `full_111` for all configurations of a facet except those first three.
    """

    rule = "validate"
    name = "materials/{material}/dft-{adsorbate}-{sample}"
    version = 2

    @property
    @override
    def physical_settings(self) -> dict[str, Any]:
        return self.get_physical_settings(self.material.elements)

    @cached_property
    def adsorbate(self) -> PlannedAdsorbate:
        """The adsorbate that the wildcard selects."""
        return {adsorbate.label: adsorbate for adsorbate in self.plan.species}[
            self.wildcards["adsorbate"]
        ]

    @property
    def sample_kind(self) -> str:
        """The first component of the `sample` wildcard."""
        return self.wildcards["sample"].partition("_")[0]

    @property
    def facet(self) -> PlannedFacet | None:
        """The facet in the `sample` wildcard, or None if the sample may be on any facet."""
        labels = self.wildcards["sample"].split("_")[1:]
        if not labels:
            return None
        return {facet.label: facet for facet in self.material.facets}[labels[0]]

    @cached_property
    def adsorption_filenames(self) -> list[str]:
        """The names of the cache files from which the samples are selected."""
        index = self.plan.species.index(self.adsorbate)
        return [facet.adsorption_files[index].name for facet in self.cache_paths.facet_files]

    @property
    def origin_filenames(self) -> list[str]:
        """The values of `SelectedSample.origin` that identify this sample."""
        if self.sample_kind in (CHOSEN_SAMPLE_KIND, REFINED_SAMPLE_KIND):
            return self.adsorption_filenames
        return [self.cache_files[0].name]

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        gases: list[Task] = [
            self.context.get(ComputeGasTask, gas=name) for name in self.adsorbate.gases
        ]
        return {"configurations": [self.collect_task], "gases": gases}

    @cached_property
    def cache_files(self) -> list[Path]:
        """The result file, keyed by this adsorbate only, so that adding another preserves it."""
        selection = self.collect_task.selection_criteria, self.wildcards["sample"]
        key = compute_cache_key(
            self.version, self.adsorption_filenames, selection, self.physical_settings
        )
        return [
            self.cache_paths.resolve_path(
                f"dft-{self.adsorbate.label}-{self.sample_kind}-{key}.json"
            )
        ]

    @property
    def manifest_key(self) -> str:
        """The manifest key, which includes that of `collect_task` if there is no result file.

        An excluded material has no result file, and its exclusion depends on all adsorbates.
        """
        [result_path] = self.cache_files
        key = super().manifest_key
        has_result = (
            str(result_path) in self.manifest.files if self.manifest else result_path.exists()
        )
        return key if has_result else compute_cache_key(key, self.collect_task.manifest_key)

    @cached_property
    def workload(self) -> DftWorkload | ModelWorkload:
        """The adslabs plus one clean slab, on the largest facet if none is specified."""
        facet = self.facet or max(self.material.facets, key=lambda candidate: candidate.atoms)
        is_full = self.sample_kind == "full"
        configuration_count = (
            self.plan.estimate_start_count(facet, self.adsorbate) / 2 if is_full else 1
        )
        return self.get_slab_workload(
            self.material, facet.atoms, self.adsorbate.symbols, configuration_count + 1
        )

    @override
    def compute(self, runner: TaskRunner) -> None:
        from aedflow.screening.compute.validation import run_validation

        run_validation(self, runner)


def format_sample_wildcard(facet: str, start: int, kind: str = CHOSEN_SAMPLE_KIND) -> str:
    """Return the `sample` wildcard of a configuration: `chosen_111_a7` for start 7 on (111)a."""
    return f"{kind}_{facet.removeprefix('(').replace(')', '_')}{start}"


def get_validation_tasks(task: MaterialTask) -> list[ValidateTask]:
    """Return the validation tasks of `task.material` in a study without rounds."""
    if task.settings.validation.code == "none":
        return []
    material = task.plan.get_material(task.material.computed_as)
    samples: list[str] = list(SAMPLE_KINDS)
    if material.fully_validated:
        samples += [f"full_{facet.label}" for facet in material.facets]
    return [
        task.context.get(
            ValidateTask, material=material.label, adsorbate=adsorbate.label, sample=sample
        )
        for adsorbate in task.plan.adsorbates
        for sample in samples
    ]

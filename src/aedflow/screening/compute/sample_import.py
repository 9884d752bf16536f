"""Find the samples that a study computed without rounds, which the rounds take over at no cost."""

from collections.abc import Iterator
from itertools import product

from aedflow.dft.settings import SAMPLE_KINDS
from aedflow.io.atomic_files import read_json
from aedflow.screening.compute.round_budget import SampleRequest, read_clean_slab_key
from aedflow.screening.compute.study_results import StudyResults
from aedflow.screening.planning.plan import PlannedMaterial
from aedflow.screening.tasks.validation import ValidateTask
from aedflow.store.layout import STORE_DIRECTORY, list_filenames


def list_cached_samples(results: StudyResults) -> Iterator[SampleRequest]:
    """Yield the cached samples of the paper's protocol, and those of `validation.full`."""
    if not results.task.protocol.has_rounds:
        return
    for label, material in results.plan.included_materials.items():
        if material.computed_as == label and material.name in results.sources:
            yield from _list_material_samples(results, material)


def _list_material_samples(
    results: StudyResults, material: PlannedMaterial
) -> Iterator[SampleRequest]:
    filenames = list_filenames(STORE_DIRECTORY / material.folder)
    if not any(name.startswith("dft-") for name in filenames):
        return
    sources = results.sources[material.name]["facets"]
    samples = [*SAMPLE_KINDS, *(f"full_{facet.label}" for facet in material.facets)]
    for adsorbate, sample in product(results.plan.adsorbates, samples):
        [path] = results.task.context.get(
            ValidateTask, material=material.label, adsorbate=adsorbate.label, sample=sample
        ).cache_files
        if path.name not in filenames:
            continue
        starts = {point["facet"]: point["start"] for point in read_json(path)["points"]}
        slab_keys = [
            read_clean_slab_key(material.folder, sources[facet], adsorbate.name, start)
            for facet, start in starts.items()
        ]
        shared_costs = dict.fromkeys([*adsorbate.gases, *slab_keys], 0.0)
        yield SampleRequest(material.folder, adsorbate.label, sample, path.name, 0.0, shared_costs)

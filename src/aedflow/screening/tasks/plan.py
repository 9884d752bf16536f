"""Tasks that precede all calculations: downloading the materials and planning the screening."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from typing_extensions import override

from aedflow import __version__
from aedflow.analysis.settings import AnalysisSettings
from aedflow.engine.fetch_model import FetchModelTask
from aedflow.engine.resources import estimate_seconds_per_atom
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import PlannerTask, Task
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.report.formatting import format_significant_digits
from aedflow.screening.planning.cache_keys import MaterialCachePaths
from aedflow.screening.planning.materials import (
    MAX_MATERIALS,
    MaterialEntry,
    MaterialList,
    describe_missing_references,
    list_materials,
    read_crystals,
)
from aedflow.screening.planning.plan import (
    PlannedAdsorbate,
    PlannedFacet,
    PlannedMaterial,
    ScreeningPlan,
)
from aedflow.screening.planning.second_model import check_second_model
from aedflow.screening.planning.shared_work import assign_shared_tasks
from aedflow.screening.planning.transition_states import SAMPLES_PER_STEP, estimate_search_cost
from aedflow.store.layout import DOWNLOADS_DIRECTORY, WORK_DIRECTORY
from aedflow.text import format_count, format_truncated_list

MAX_NOTES_SHOWN = 10


class FetchMaterialsTask(Task):
    """Downloads structures from the Materials Project."""

    rule = name = "fetch_materials"

    @cached_property
    def material_list(self) -> MaterialList:
        """The parsed `materials` setting, or an empty list if it is invalid."""
        with suppress(InputError):  # the preflight check reports it with all other errors
            return list_materials(self.settings)
        return MaterialList([], [])

    @cached_property
    @override
    def cache_key(self) -> str:
        return compute_cache_key(
            self.version,
            self.material_list.elements,
            self.material_list.mp_ids,
            self.material_list.ternaries,
        )

    def download_structures(self) -> list[tuple[str, Path]]:
        """Return the name and path of each structure, downloading those that are not on disk."""
        from aedflow.structures.materials_project.cache import download_materials

        if not self.material_list.needs_download:
            return []
        downloads = download_materials(*self.material_list.download_arguments)
        if len(downloads) > MAX_MATERIALS:
            raise InputError(
                f"the search finds {len(downloads):,} materials, above the maximum of "
                f"{MAX_MATERIALS:,}; search fewer elements"
            )
        return downloads

    @override
    def compute(self, runner: TaskRunner) -> None:
        runner.output_files.update(
            [file for _, file in self.download_structures()], [DOWNLOADS_DIRECTORY / "index.json"]
        )


class PlanScreeningTask(PlannerTask[ScreeningPlan]):
    """Reads the inputs of a screening and writes its plan."""

    rule = "plan"
    name = "plan"
    version = 4
    plan_class = ScreeningPlan
    OUTPUT = f"{WORK_DIRECTORY}/plan.json"

    @cached_property
    @override
    def inputs(self) -> dict[str, list[Task]]:
        fetch = self.context.get(FetchMaterialsTask)
        downloads: list[Task] = [fetch] if fetch.material_list.needs_download else []
        return {"model": [self.context.get(FetchModelTask)], "downloads": downloads}

    @cached_property
    @override
    def cache_key(self) -> str:
        unused_settings = dict.fromkeys(
            [*AnalysisSettings.model_fields, "nanoclusters", "user"], True
        )
        exclude = unused_settings | {"validation": {"max_emae"}}
        settings = self.settings.model_dump(mode="json", exclude=exclude)
        return compute_cache_key(self.version, __version__, settings, self._list_further_species())

    def _list_further_species(self) -> list[str]:
        """List the reaction's part in the plan, so that new conditions do not repeat it."""
        reaction = self.context.run.freeze_reaction().settings.reaction
        if not reaction:
            return []
        from aedflow.thermo.reaction import load_reaction  # imports NumPy

        with suppress(InputError):  # the preflight check reports it with all other errors
            species = load_reaction(reaction, self.settings.adsorbates).species
            return [name for name in species if name not in self.settings.adsorbates]
        return []

    @cached_property
    @override
    def source_files(self) -> list[Path]:
        paths = [Path(entry) for entry in self.settings.adsorbates]
        if isinstance(self.settings.materials, Path):
            paths.append(self.settings.materials)
        return paths

    @override
    def can_preview(self) -> bool:
        from aedflow.structures.materials_project.cache import is_downloaded

        material_list = list_materials(self.settings)
        return not material_list.needs_download or is_downloaded(*material_list.download_arguments)

    @override
    def build_plan(self, card: ModelCard, watch: Callable[[Iterable[Path]], None]) -> ScreeningPlan:
        from aedflow.screening.planning.builder import build_screening_plan

        rows = list_materials(self.settings).rows
        downloads = self.context.get(FetchMaterialsTask).download_structures()
        search_results = downloads[: len(downloads) - sum(row.is_mp_id for row in rows)]
        id_downloads = iter(downloads[len(search_results) :])
        local_rows = [
            replace(row, source=str(next(id_downloads)[1])) if row.is_mp_id else row for row in rows
        ]
        local_rows += self._list_search_entries(search_results)
        watch(row.path for row in local_rows if not row.is_random_alloy)
        materials = read_crystals(local_rows, self.settings)
        # An unusable download is only excluded, because the user cannot fix it.
        errors = [
            materials[row.name].exclusion
            for row in rows
            if not row.is_mp_id and materials[row.name].exclusion
        ]
        if errors:
            raise InputError("\n".join(errors))
        plan = build_screening_plan(self.settings, card, materials)
        if self.settings.second_model:
            plan.validation_card = self.context.get(FetchModelTask).get_second_card()
            if not plan.validation_card:  # a preview, before the download
                return plan
            check_second_model(plan.validation_card, plan)
        if self.settings.validation.code != "none" and self.settings.validation.budget:
            from aedflow.screening.planning.dft_cost import DftCostModel

            DftCostModel(self.settings, plan).check_budget()
        return plan

    def _list_search_entries(self, search_results: list[tuple[str, Path]]) -> list[MaterialEntry]:
        """Return the results of a Materials Project search, less `materials.exclude`."""
        search = self.settings.materials
        excluded_names = [] if isinstance(search, Path) else search.exclude
        found_names = {name for name, _ in search_results}
        if unknown_names := [name for name in excluded_names if name not in found_names]:
            raise InputError(
                f"materials.exclude: the search finds no {', '.join(unknown_names)}; "
                "use the names in materials.csv"
            )
        return [
            MaterialEntry(name, str(file))
            for name, file in search_results
            if name not in excluded_names
        ]

    @cached_property
    def cache_paths_by_label(self) -> dict[str, MaterialCachePaths]:
        """The cache paths of each material, keyed by its `computed_as` label."""
        distinct = (
            material
            for label, material in self.plan.materials_by_label.items()
            if material.computed_as == label
        )
        return {
            material.label: MaterialCachePaths(self.settings, self.plan, material)
            for material in distinct
        }

    @property
    def distinct_cache_paths(self) -> list[MaterialCachePaths]:
        """The cache paths of `plan.relaxed_materials`, which contain each file once."""
        return [
            self.cache_paths_by_label[material.label] for material in self.plan.relaxed_materials
        ]

    def format_summary(self) -> str:
        """Describe the size of the study and the cost of the remaining calculations."""
        plan = self.plan
        facets = [facet for material in plan.relaxed_materials for facet in material.facets]
        start_count = sum(
            plan.estimate_start_count(facet, adsorbate)
            for facet in facets
            for adsorbate in plan.species
        )
        formulas = {material.name: material.formula for material in plan.materials}
        return "\n".join(
            [
                f"{format_count(len(plan.included_materials), 'material')}, "
                f"{format_count(len(facets), 'facet')} and "
                f"about {format_significant_digits(start_count)} initial configurations: "
                f"{self._format_relaxation_cost()}.",
                *self._format_reaction_work(),
                *self._format_dft_cost(),
                *format_exclusions(plan),
                *format_notes(plan.materials),
                *describe_missing_references(self.settings.references, formulas),
            ]
        )

    def _format_relaxation_cost(self) -> str:
        # Imported here because that module imports this one.
        from aedflow.screening.tasks.facets import estimate_remaining_work

        certain_cost, conditional_cost = estimate_remaining_work(self)
        remaining_cost = certain_cost + conditional_cost
        if not remaining_cost:
            return "none is left to relax"
        text = self._format_model_time(remaining_cost)
        fraction = remaining_cost / (self.plan.total_cost or 1)
        if fraction < 0.995:
            text += f", for the {fraction:.0%} that are not in the store"
        if conditional_cost > 1:  # above rounding noise
            text += ", if the forced jobs change their results"
        return text

    def _format_model_time(self, cost: float) -> str:
        card = self.plan.card
        gpu_hours, cpu_hours = (
            format_significant_digits(cost * estimate_seconds_per_atom(card, use_gpu) / 3600)
            for use_gpu in (True, False)
        )
        return f"roughly {gpu_hours} GPU-hours with {card.name}, or {cpu_hours} CPU core-hours"

    def _format_reaction_work(self) -> list[str]:
        # Imported here because that module imports this one.
        from aedflow.screening.tasks.interactions import estimate_interaction_cost

        lines = []
        if names := [species.name for species in self.plan.further_species]:
            lines.append(f"That includes the low states of {', '.join(names)}, for the reaction.")
        if cost := estimate_interaction_cost(self):
            lines.append(f"Lateral interactions: {self._format_model_time(cost)}.")
        return lines + self._format_transition_state_work() + self.plan.notes

    def _format_transition_state_work(self) -> list[str]:
        # Imported here because that module imports this one.
        from aedflow.screening.tasks.transition_states import get_transition_state_protocol

        protocol = self.context.get(get_transition_state_protocol)
        count, cost = estimate_search_cost(protocol, self.plan, len(self.settings.references))
        if not count:
            return []
        line = (
            f"Transition states, from scratch: about {count:,} on the leading materials, "
            f"{self._format_model_time(cost)}."
        )
        if protocol.has_samples:
            line += (
                f" Up to {min(count, SAMPLES_PER_STEP * len(protocol.steps))} of them get a single "
                f"point with {self.settings.validation.method_name}."
            )
        return [line]

    def _format_dft_cost(self) -> list[str]:
        relaxes_with_dft = self.settings.bulk.relax not in ("model", "none")
        if self.settings.validation.code == "none" and not relaxes_with_dft:
            return []
        from aedflow.screening.planning.dft_cost import DftCostModel

        return DftCostModel(self.settings, self.plan).format_summary()


class MaterialTask(Task):
    """Base class of the tasks with a `material` wildcard."""

    planner = PlanScreeningTask
    plan: ScreeningPlan

    @cached_property
    def material(self) -> PlannedMaterial:
        """The material that the wildcard selects."""
        return self.plan.get_material(self.wildcards["material"])

    @cached_property
    def cache_paths(self) -> MaterialCachePaths:
        """The cache paths of `material`."""
        return self.context.get(PlanScreeningTask).cache_paths_by_label[self.material.computed_as]

    @property
    @override
    def subject_name(self) -> str:
        return self.material.name


def make_example_plan() -> ScreeningPlan:
    """Return a placeholder plan, for commands that need only the rule graph."""
    from aedflow.potentials.registry.weights import resolve_model_card
    from aedflow.potentials.settings import ModelSettings

    facet = PlannedFacet(miller=(1, 1, 1), atoms=1, sites=1)
    crystal = {"numbers": [29], "positions": [[0, 0, 0]], "cell": [[3, 0, 0], [0, 3, 0], [0, 0, 3]]}
    material = PlannedMaterial(
        name="any", label="any", crystal=crystal, facets=[facet], is_alloy=True
    )
    assign_shared_tasks([material], set())
    adsorbate = PlannedAdsorbate(
        name="H", label="H", symbols=["H"], positions=[], anchors=[0], together=[]
    )
    card = resolve_model_card(ModelSettings(name="emt"))
    return ScreeningPlan(
        card=card, validation_card=card, adsorbates=[adsorbate], materials=[material]
    )


def format_exclusions(plan: ScreeningPlan) -> list[str]:
    """Return one sentence for each excluded material, with the cause."""
    excluded = [material for material in plan.materials if material.exclusion]
    return [f"{material.name} is excluded: {material.exclusion}." for material in excluded]


def format_notes(materials: list[PlannedMaterial]) -> list[str]:
    """Return a line per material with notes, but only one for all notes on Miller indices."""
    from aedflow.structures.bulk.standard_cell import MILLER_NOTE_PREFIX  # imports NumPy

    lines, reindexed_names = [], []
    for material in materials:
        notes = [note for note in material.notes if not note.startswith(MILLER_NOTE_PREFIX)]
        if notes:
            lines.append(f"{material.name}: {' '.join(notes)}")
        if len(notes) < len(material.notes):
            reindexed_names.append(material.name)
    omitted_count = len(lines) - MAX_NOTES_SHOWN
    if omitted_count > 0:
        lines[MAX_NOTES_SHOWN:] = [f"The report has such notes on {omitted_count:,} more."]
    if reindexed_names:
        lines.append(
            f"The Miller indices of {format_truncated_list(reindexed_names)} are those of the "
            "standard cell, not of the input file's cell. The report lists both."
        )
    return lines

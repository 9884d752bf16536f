"""Load the cached results of all materials, as the input of the analysis."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from aedflow.analysis.correction.residuals import merge_dft_samples
from aedflow.analysis.inputs import CrystalLattice, ScreeningData
from aedflow.analysis.pipeline import Analysis, analyze_screening
from aedflow.dft.magnetism import can_be_antiferromagnetic, is_magnetic
from aedflow.dft.validation import get_validation_status
from aedflow.engine.progress import StageProgress, get_stage_progress
from aedflow.engine.task import Task
from aedflow.io.atomic_files import read_json
from aedflow.screening.compute.bulk_properties import read_alloy_fields
from aedflow.screening.compute.interactions import INTERACTION_COLUMNS, read_interaction_rows
from aedflow.screening.compute.refined_rows import RefinedConfigurations
from aedflow.screening.compute.transition_state_table import (
    build_transition_state_table,
    read_transition_state_rows,
)
from aedflow.screening.planning.dft_cost import DftCostModel
from aedflow.screening.planning.plan import PlannedMaterial
from aedflow.screening.tasks.aggregate import StudyLevelTask
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.validation import ValidateTask
from aedflow.store.layout import RESULTS_DIRECTORY
from aedflow.store.serialization import Record, read_parquet_rows
from aedflow.store.structures import StructureStore
from aedflow.store.transition_states import read_transition_state
from aedflow.thermo.harmonic import format_frequencies

_SAMPLE_COLUMNS = (
    "material adsorbate facet start sample energy dft_energy gain gain_uncertainty reason"
)
# The minimal schemas that the analysis requires if every material failed.
_FACET_COLUMNS = "material facet h k l cut n_atoms image_distance surface_energy reconstruction"
_EMPTY_CONFIGURATIONS = pa.schema(
    {
        **dict.fromkeys(["material", "facet", "adsorbate", "status", "reason"], pa.string()),
        **dict.fromkeys(["start", "force_calls"], pa.int64()),
        **dict.fromkeys(["energy", "site_density"], pa.float64()),
    }
).empty_table()


class StudyResults:
    """The results that the tasks of all materials have produced so far."""

    def __init__(self, task: StudyLevelTask) -> None:
        self.task = task
        self.plan = task.plan
        self.materials: list[Record] = []
        self.facets: list[Record] = []
        self.samples: list[Record] = []
        self.relaxations: list[Record] = []
        self.unfinished_relaxations: list[Record] = []  # whose jobs failed
        self.interactions: list[Record] = []
        self.transition_states: list[Record] = []
        self.tables: list[pa.Table] = []
        self.lattices: dict[str, CrystalLattice] = {}
        self.sources: Record = {}
        self.unexposed_elements: dict[str, list[str]] = {}
        self.alloy_fields: dict[str, Record] = {}
        self.failures: list[str] = []  # one line per failed stage
        self.failed_names: set[str] = set()
        self.missing_materials: list[PlannedMaterial] = []  # whose bulk or facets failed
        for material in self.plan.materials:
            self._add_material(material)

    def _add_material(self, material: PlannedMaterial) -> None:
        row: dict[str, Any] = {"material": material.name, "formula": material.formula}
        row |= {"status": "ok", "reason": ""}
        row |= {"validation": "none", "log": "", "notes": " ".join(material.notes)}
        if material.exclusion:
            outcome = _make_exclusion_fields(material.exclusion)
        else:
            outcome = self._load_results(material)
        row |= {"strain": material.strain, "skin": material.skin}
        row |= self.alloy_fields.get(material.name, {})
        row["unexposed"] = " or ".join(self.unexposed_elements.get(material.name, []))
        self.materials.append(
            row | {"emae": np.nan} | self._get_magnetism_fields(material) | outcome
        )

    @cached_property
    def refined(self) -> RefinedConfigurations:
        """The configurations of all materials, with the results of their DFT relaxations."""
        table = pa.concat_tables(
            self.tables or [_EMPTY_CONFIGURATIONS], promote_options="permissive"
        )
        duplicates = self.task.settings.duplicates
        return RefinedConfigurations(table.to_pandas(), self.relaxations, self.sources, duplicates)

    def build_screening(self, provenance: Record) -> ScreeningData:
        """Return the input of the analysis."""
        adsorbates = [adsorbate.name for adsorbate in self.plan.adsorbates]
        configurations = self.refined.configurations
        configurations = configurations.assign(in_aed=configurations["adsorbate"].isin(adsorbates))
        interactions = pd.DataFrame(self.interactions, columns=INTERACTION_COLUMNS)
        interactions = interactions.astype({"interaction": float, "coverage": float})
        samples = pd.DataFrame(self.samples, columns=_SAMPLE_COLUMNS.split())
        samples = samples.astype({"dft_energy": float})
        validation = self.task.settings.validation
        needs_correction = validation.correct and samples["dft_energy"].notna().any()
        if needs_correction:
            configurations = merge_dft_samples(configurations, samples)
        return ScreeningData(
            adsorbates=adsorbates,
            materials=pd.DataFrame(self.materials),
            configurations=configurations,
            facets=pd.DataFrame(
                self.facets, columns=None if self.facets else _FACET_COLUMNS.split()
            ),
            dft=None if validation.code == "none" else samples,
            refinement=self.refined.to_table() if self.task.protocol.is_refining else None,
            interactions=interactions if self.task.settings.reaction else None,
            transition_states=build_transition_state_table(self.transition_states),
            transition_state_loader=partial(read_transition_state, RESULTS_DIRECTORY, self.sources),
            lattices=self.lattices,
            structure_loader=StructureStore(RESULTS_DIRECTORY, self.refined.sources).get_structure,
            provenance=provenance,
            cost_estimator=None if validation.code == "none" else self.make_cost_estimator(),
            needs_correction=needs_correction,
            max_error=validation.max_emae,
        )

    def analyze_without_intervals(self, exclude_by_error: bool = True) -> Analysis:
        """Rank the materials without resampling, to select further calculations."""
        screening = self.build_screening({})
        if not exclude_by_error:
            screening = replace(screening, max_error=np.inf)
        settings = self.task.settings
        resampling = settings.resampling.model_copy(update={"samples": 0})
        return analyze_screening(screening, settings.model_copy(update={"resampling": resampling}))

    def make_cost_estimator(self) -> Callable[[str, str, str], float]:
        """Return a function for the core-hours of an adslab, or of the clean slab for `""`."""
        cost_model = DftCostModel(self.task.settings, self.plan)
        materials = {material.name: material for material in self.plan.materials}
        symbols = {adsorbate.name: adsorbate.symbols for adsorbate in self.plan.species}
        atom_counts = {(row["material"], row["facet"]): row["n_atoms"] for row in self.facets}

        def estimate_core_hours(name: str, facet: str, adsorbate: str) -> float:
            estimate = partial(
                cost_model.estimate_slab_cost, materials[name], atom_counts[name, facet]
            )
            if materials[name].is_random_alloy:  # its samples rarely share a clean slab
                return estimate() + estimate(symbols[adsorbate]) if adsorbate else 0.0
            return estimate(symbols[adsorbate]) if adsorbate else estimate()

        return estimate_core_hours

    def _get_magnetism_fields(self, material: PlannedMaterial) -> Record:
        settings = self.task.settings
        elements = material.elements
        code = settings.validation.dft_code
        return {
            "magnetic": is_magnetic(elements),
            "antiferromagnetic": can_be_antiferromagnetic(elements),
            "spin": code is not None
            and settings.get_dft_settings(code, elements).has_spin("single_point"),
        }

    def _load_results(self, material: PlannedMaterial) -> Record:
        """Load the results of `material`, and return the status fields of its table row."""
        name = material.name
        tasks = self.task.get_material_tasks(material.label)
        if progress := get_stage_progress(tasks["configurations"]):
            self.missing_materials.append(material)
            return self._record_failure(name, progress)
        table, header = read_parquet_rows(Path(tasks["configurations"][0].output))
        self.tables.append(self._append_frequencies(name, table, tasks["frequencies"]))
        if progress := get_stage_progress(tasks["alloys"]):
            self._record_failure(name, progress)
        self.alloy_fields[name], segregations = read_alloy_fields(tasks["alloys"])
        self.facets += [
            {"material": name} | facet | segregations.get(facet["facet"], {})
            for facet in header["facets"]
        ]
        if "cell" in header:
            self.lattices[name] = CrystalLattice(
                np.array(header["cell"]), np.array(header["rotations"])
            )
        self.unexposed_elements[name] = header["unexposed"]
        self.sources[name] = header["sources"]
        self._add_interactions(name, tasks["interactions"])
        self._add_transition_states(name, tasks["transition_states"])
        if header["exclusion"]:
            return _make_exclusion_fields(header["exclusion"])
        if not tasks["validations"]:
            return {}
        samples = [
            {"material": name} | row
            for task in tasks["validations"]
            if not isinstance(task, RefineTask)
            for row in _read_sample_rows(task)
        ]
        relaxations = self._read_relaxations(name, tasks["validations"])
        # The first step of a relaxation is a single point.
        samples += [row | {"reason": ""} for row in relaxations if "dft_energy" in row]
        self.samples += samples
        self.relaxations += relaxations
        progress = get_stage_progress(tasks["validations"])
        failure_fields = self._record_failure(name, progress) if progress else {}
        if self.task.protocol.has_rounds:
            return _summarize_chosen_samples(samples) | {"log": failure_fields.get("log", "")}
        settings = self.task.settings.validation
        # With a correction, the analysis applies max_emae to the corrected energies instead.
        max_emae = np.inf if settings.correct else settings.max_emae
        validation, emae, reason = get_validation_status(
            pd.DataFrame(samples), max_emae, settings.method_name
        )
        if validation == "failed":
            return failure_fields | {"status": "failed", "validation": validation, "reason": reason}
        outcome = _make_exclusion_fields(reason) if validation == "rejected" else {}
        return outcome | {
            "validation": validation,
            "emae": emae,
            "log": failure_fields.get("log", ""),
        }

    def _read_relaxations(self, name: str, tasks: list[Task]) -> list[Record]:
        """Return the rows of the material `name`, and record the tasks that have no result."""
        rows = []
        for task in tasks:
            if not isinstance(task, RefineTask):
                continue
            [path] = task.cache_files
            fields = {"material": name, "adsorbate": task.adsorbate.name}
            if progress := get_stage_progress([task]):
                self.unfinished_relaxations.append(fields | {"reason": progress.failure_message})
            else:
                fields |= {"sample": task.sample_kind, "filename": path.name}
                rows += [fields | point for point in read_json(path)["points"]]
        return rows

    def _append_frequencies(self, name: str, table: pa.Table, tasks: list[Task]) -> pa.Table:
        """Return `table` with a `frequencies` column, if the vibration task has finished.

        A material whose vibration task failed is still ranked, with values imputed from the other
        materials.
        """
        if progress := get_stage_progress(tasks):
            self._record_failure(name, progress)
        if progress or not tasks:
            return table
        frequencies = {
            (adsorbate.name, record["facet"], record["start"]): format_frequencies(
                record["frequencies"]
            )
            for adsorbate, path in zip(self.plan.species, tasks[0].cache_files, strict=True)
            for record in read_json(path)["configurations"]
        }
        keys = zip(*table.select(["adsorbate", "facet", "start"]).to_pydict().values(), strict=True)
        return table.append_column(
            "frequencies", pa.array([frequencies.get(key, "") for key in keys])
        )

    def _add_interactions(self, name: str, tasks: list[Task]) -> None:
        """Add the rows of the material `name`. If its task failed, it gets typical values."""
        if progress := get_stage_progress(tasks):
            self._record_failure(name, progress)
            return
        for task in tasks:
            rows = read_interaction_rows(task, self.sources[name]["facets"])
            self.interactions += [{"material": name} | row for row in rows]

    def _add_transition_states(self, name: str, tasks: list[Task]) -> None:
        """Add the rows of the leader `name`. If a task failed, it keeps its estimated barriers."""
        if progress := get_stage_progress(tasks):
            self._record_failure(name, progress)
        rows = read_transition_state_rows(tasks)
        self.transition_states += [{"material": name} | row for row in rows]

    def _record_failure(self, name: str, progress: StageProgress) -> Record:
        self.failed_names.add(name)
        self.failures.append(f"{name} failed at {progress}")
        return {
            "status": "failed",
            "reason": f"{progress.stage}: {progress.failure_message}",
            "log": progress.log_file,
        }


def _read_sample_rows(task: Task) -> list[Record]:
    assert isinstance(task, ValidateTask)
    common_fields = {"adsorbate": task.adsorbate.name, "sample": task.sample_kind}
    if progress := get_stage_progress([task]):
        return [
            common_fields
            | {"energy": np.nan, "dft_energy": np.nan, "reason": progress.failure_message}
        ]
    return [
        common_fields | {"reason": ""} | point for point in read_json(task.cache_files[0])["points"]
    ]


def _summarize_chosen_samples(samples: list[Record]) -> Record:
    """Return the validation fields of a material whose samples were selected in rounds.

    They leave many materials unvalidated, so failed samples do not fail the material.
    """
    errors = pd.DataFrame(samples, columns=["energy", "dft_energy"], dtype=float).diff(axis=1)
    emae = errors["dft_energy"].abs().mean()
    if samples and np.isnan(emae):
        return {"validation": "failed", "reason": samples[0]["reason"]}
    return {"emae": emae}


def _make_exclusion_fields(reason: str) -> Record:
    return {"status": "excluded", "reason": reason}

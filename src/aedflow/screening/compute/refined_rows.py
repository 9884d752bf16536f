"""Merge the results of DFT relaxations into the configurations table."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.selection import ANOMALY_STATUSES
from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.refinement import Assignment, assign_relaxed_structures
from aedflow.store.layout import RESULTS_DIRECTORY
from aedflow.store.serialization import Record, locate_configuration
from aedflow.store.structures import RELAXED_SOURCES_KEY, StructureStore

GROUP_COLUMNS = ["material", "facet", "adsorbate"]
REFINEMENT_DTYPES = {
    **dict.fromkeys(GROUP_COLUMNS, "str"),
    "start": "Int64",
    **dict.fromkeys(["status", "reason"], "str"),
    **dict.fromkeys(["model_energy", "dft_energy", "gain", "relaxed_energy"], "float64"),
    "steps": "Int64",
    **dict.fromkeys(["model_site", "binding_site"], "str"),
    "final_start": "Int64",
}
FAILED_STATUSES = ["unconverged", "failed"]
MAX_FAILURES_PER_ADSORBATE = 2  # on one facet; its other configurations are then not tried


def find_abandoned_rows(screening: ScreeningData) -> list[int]:
    """Return the index labels of the configurations that no further relaxation should try."""
    if screening.refinement is None:
        return []
    failed = screening.refinement[screening.refinement["status"].isin(FAILED_STATUSES)]
    failure_counts = failed.groupby(GROUP_COLUMNS)["start"].transform("size")
    abandoned_groups = failed[failure_counts >= MAX_FAILURES_PER_ADSORBATE]
    table = screening.configurations

    def match_rows(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
        keys = list(rows[columns].itertuples(index=False, name=None))
        return pd.MultiIndex.from_frame(table[columns]).isin(keys)

    is_failed = match_rows(failed, [*GROUP_COLUMNS, "start"])
    return table.index[is_failed | match_rows(abandoned_groups, GROUP_COLUMNS)].tolist()


class RefinedConfigurations:
    """The configurations of a study after its DFT relaxations.

    `relaxations` are the points of the `RefineTask`s, each with its `material`, `adsorbate` and
    `filename`. `sources` locates the model's structures, by material.
    """

    def __init__(
        self,
        configurations: pd.DataFrame,
        relaxations: list[Record],
        sources: Record,
        duplicates: DuplicateSettings,
    ) -> None:
        self.configurations = configurations
        if relaxations:
            self.configurations = configurations.assign(relaxed_energy=np.nan)
        self.sources = {name: dict(source) for name, source in sources.items()}
        """A copy of `sources` that also locates the relaxed structures."""
        self._duplicates = duplicates
        self._store = StructureStore(RESULTS_DIRECTORY, sources)
        self._rows: list[Record] = []
        points_by_slab = defaultdict(list)
        for point in relaxations:
            group = tuple(point[column] for column in GROUP_COLUMNS)
            points_by_slab[group, self._locate_slab(point)].append(point)
        is_candidate = (configurations["status"] == "kept") & configurations["material"].isin(
            {point["material"] for point in relaxations}
        )
        groups = configurations[is_candidate].groupby(GROUP_COLUMNS)
        for (group, slab), points in sorted(points_by_slab.items(), key=lambda item: item[0]):
            rows = groups.get_group(group).to_dict("index")
            labels = {
                row["start"]: label for label, row in rows.items() if self._locate_slab(row) == slab
            }
            self._merge_slab({point["start"]: point for point in points}, labels)

    def to_table(self) -> pd.DataFrame:
        """Return the table `refinement`, with one row per relaxation."""
        return pd.DataFrame(self._rows, columns=[*REFINEMENT_DTYPES]).astype(REFINEMENT_DTYPES)

    def _locate_slab(self, row: Mapping) -> tuple[str, int]:
        source = self.sources[row["material"]]["facets"][row["facet"]]
        return locate_configuration(source, row["adsorbate"], row["start"])[:2]

    def _merge_slab(self, points: dict[int, Record], labels: dict[int, int]) -> None:
        """Merge the relaxations on one slab. `labels` has the index of each kept row, by start."""
        table = self.configurations
        assignments = self._assign_points(points, labels)
        for start, point in sorted(points.items()):
            label, status, reason = labels[start], point["status"], point["reason"]
            if status in ANOMALY_STATUSES:
                table.loc[label, ["status", "reason", "energy"]] = [status, reason, np.nan]
                self._register_structure(point, start)
            elif status == "kept" and start not in assignments:
                status = "duplicate"
                reason = "its refinement ended at the minimum of another configuration"
            elif status == "kept" and assignments[start].start != start:
                status = "duplicate"
                reason = (
                    f"its refinement ended at the site of configuration {assignments[start].start}"
                )
            if status == "duplicate":
                table.loc[label, ["status", "reason"]] = [status, reason]
            self._rows.append(
                point
                | {"status": status, "reason": reason, "model_energy": point["energy"]}
                | {"model_site": table.loc[label, "binding_site"]}
                | {"binding_site": point.get("site", {}).get("binding_site", "")}
                | {"final_start": assignments[start].start if start in assignments else None}
            )
        for start, assignment in assignments.items():
            self._update_row(labels[assignment.start], points[start], assignment)

    def _assign_points(
        self, points: dict[int, Record], labels: dict[int, int]
    ) -> dict[int, Assignment]:
        valid_points = {
            start: point for start, point in points.items() if point["status"] == "kept"
        }
        if not valid_points:
            return {}
        first_start, first_point = next(iter(valid_points.items()))
        adsorption, first_index = self._store.find_adsorption(first_point)
        initial = {
            start: adsorption.get_structure(start - first_start + first_index)
            for start in labels
            if start not in points or points[start]["status"] not in ANOMALY_STATUSES
        }
        relaxed = {start: initial[start].copy() for start in valid_points}
        for start, atoms in relaxed.items():
            atoms.positions = valid_points[start]["positions"]
        energies = {start: point["relaxed_energy"] for start, point in valid_points.items()}
        return assign_relaxed_structures(
            initial, relaxed, energies, adsorption.symmetry, self._duplicates
        )

    def _update_row(self, label: int, point: Record, assignment: Assignment) -> None:
        """Give the row `label` the energy, site and structure of the relaxation `point`."""
        table = self.configurations
        fields = {"status": "kept", "reason": "", "relaxed_energy": point["relaxed_energy"]}
        for column, value in (fields | point["site"]).items():
            table.loc[label, column] = np.nan if value is None else value
        table.loc[label, ["site_density", "copies"]] *= assignment.density_ratio
        self._register_structure(point, assignment.start)

    def _register_structure(self, point: Record, start: int) -> None:
        files = self.sources[point["material"]].setdefault(RELAXED_SOURCES_KEY, {})
        by_start = files.setdefault(point["facet"], {}).setdefault(point["adsorbate"], {})
        by_start[str(start)] = point["filename"]

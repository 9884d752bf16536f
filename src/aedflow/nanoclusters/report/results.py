"""Collect the results that the nanocluster report presents."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.names import format_material_label
from aedflow.analysis.pipeline import MAX_MATERIALS, Analysis, analyze_screening
from aedflow.analysis.settings import AedSettings, AnalysisSettings, ResamplingSettings
from aedflow.config.nanoclusters import ClusterSet, NanoclusterSettings
from aedflow.config.study import Settings
from aedflow.nanoclusters.plan import NanoclusterPlan
from aedflow.nanoclusters.report import tables
from aedflow.nanoclusters.report.energy_error import EnergyError
from aedflow.nanoclusters.report.rank_sensitivity import add_rank_intervals
from aedflow.nanoclusters.report.tables import ClusterSetResult
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.report.html.base import to_records
from aedflow.text import format_count

DEFAULT_TARGET_ERROR = 0.1  # eV, the paper's
REARRANGEMENT_DISTANCE = 1.0  # Å; a larger displacement of any atom counts as a change of shape


def describe_cluster(name: str, cluster_set: ClusterSet) -> str:
    """Describe how a cluster was built, by expanding its `name`."""
    numbers = re.findall(r"\d+", name)
    if cluster_set.build == "mos2":
        edge, cap, coverage = map(int, numbers)
        corners = f", {format_count(cap, 'row')} cut off each corner" if cap else ""
        sulfur = f"{coverage}% sulfur" if coverage else "no sulfur"
        return f"a MoS₂ triangle of {edge} Mo a side{corners}, with {sulfur} on its Mo edges"
    if cluster_set.build == "aucu13":
        return "an icosahedron of {} Au and {} Cu (random isomer {})".format(*numbers)
    if cluster_set.build == "au40cu40":
        return "80 atoms on an fcc lattice, half of them Au at random"
    if cluster_set.build == "wulff":
        return f"a particle of {cluster_set.material} in its equilibrium shape"
    return "from your own file"


@dataclass(frozen=True)
class NanoclusterResults:
    """All results that the report presents."""

    card: ModelCard
    settings: NanoclusterSettings
    set_results: list[ClusterSetResult]
    points: pd.DataFrame
    ranking: pd.DataFrame
    errors: dict[str, EnergyError]  # by set
    aed_analysis: Analysis | None  # of the ranked clusters

    @cached_property
    def clusters(self) -> dict[str, dict[str, Any]]:
        """The ranking's rows by cluster name, with additional display fields."""
        rows = {}
        for row in to_records(self.ranking):
            set_name, _, cluster_name = row["cluster"].partition("/")
            rows[row["cluster"]] = row | {
                "set": set_name,
                "formula": format_material_label(row["formula"]),
                "description": describe_cluster(cluster_name, self.settings.sets[set_name]),
                "changed_shape": (row["largest_move"] or 0) > REARRANGEMENT_DISTANCE,
            }
        return rows

    @property
    def ranked_clusters(self) -> list[dict[str, Any]]:
        """The rows of the clusters that have a rank, best first."""
        return [row for row in self.clusters.values() if row["rank"]]

    @property
    def most_frequent_leaders(self) -> list[dict[str, Any]]:
        """The clusters that rank first in more trials than the best one does, most often first."""
        best, *others = self.ranked_clusters
        rows = [row for row in others if row["chance_first"] > best["chance_first"]]
        return sorted(rows, key=lambda row: -row["chance_first"])

    @property
    def target_error(self) -> float:
        """The target mean absolute error of the surrogate, in eV."""
        return self.settings.active.target or DEFAULT_TARGET_ERROR

    @property
    def is_labeled_by_model(self) -> bool:
        """Whether the potential computed the energies of any set."""
        return self.settings.labels == "model" and any(
            result.planned.clusters for result in self.set_results
        )


def analyze_nanoclusters(plan: NanoclusterPlan, settings: Settings) -> NanoclusterResults:
    """Read the results of every set, rank the clusters and group them by their AEDs."""
    cluster_settings = settings.nanoclusters
    window = cluster_settings.window
    set_results = tables.read_set_results(plan, cluster_settings)
    errors = {set_result.name: set_result.energy_error for set_result in set_results}
    points = tables.build_point_table(set_results)
    ranking = tables.build_ranking_table(set_results, points, window)
    ranking = add_rank_intervals(ranking, points, window, errors, cluster_settings.seed)
    analysis = _compare_aeds(ranking, points, settings)
    groups = analysis.tables["materials"].set_index("material")["cluster"] if analysis else {}
    ranking["aed_cluster"] = ranking["cluster"].map(groups).astype("Int64")
    return NanoclusterResults(
        plan.card, cluster_settings, set_results, points, ranking, errors, analysis
    )


def _compare_aeds(
    ranking: pd.DataFrame, points: pd.DataFrame, settings: Settings
) -> Analysis | None:
    """Run the screening analysis with each ranked cluster as a material."""
    names = ranking.loc[ranking["reason"] == "", "cluster"]
    sites = points[points["cluster"].isin(names) & points["free_energy"].notna()]
    if not 0 < len(names) <= MAX_MATERIALS:
        return None
    materials = pd.DataFrame({"material": names.sort_values().to_numpy()}).assign(
        status="ok", reason="", validation="none", emae=float("nan")
    )
    configurations = sites[["energy"]].assign(
        material=sites["cluster"], weight=sites["copies"].astype(float)
    )
    return analyze_screening(
        ScreeningData(["H"], materials, configurations.assign(adsorbate="H", status="kept")),
        AnalysisSettings(
            aed=AedSettings(bin_width=settings.aed.bin_width),
            clustering=settings.clustering,
            resampling=ResamplingSettings(samples=0),
        ),
    )

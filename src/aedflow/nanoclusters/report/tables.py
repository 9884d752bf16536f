"""Read the cached results of each cluster set, and build the output tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms

from aedflow.config.nanoclusters import NanoclusterSettings
from aedflow.io.atomic_files import read_json
from aedflow.nanoclusters.plan import NanoclusterPlan, PlannedSet
from aedflow.nanoclusters.report.energy_error import ASSUMED_ERROR, EnergyError, get_model_error
from aedflow.nanoclusters.surrogate.dataset import POSITION_COLUMNS, Dataset
from aedflow.nanoclusters.surrogate.model import Surrogate
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.structures.symmetry import PointGroup

TEST_POINTS_LABEL = "test points"
HELD_OUT_CLUSTERS_LABEL = "clusters held out whole"
RELAXED_SITES_LABEL = "relaxed sites"
# eV. DFT can put a scanned point below the sites, which are where the model has its minima.
MISSED_MINIMUM_TOLERANCE = 0.1


@dataclass
class ClusterSetResult:
    """The dataset, learning results and model of one cluster set."""

    name: str
    planned: PlannedSet
    data: Dataset
    learning_results: dict[str, dict[str, Any]]  # by descriptor; empty with too few labels
    rounds: list[dict[str, Any]]  # of active learning: labels, error
    energy_error: EnergyError
    model: Surrogate | None = None
    parity_tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by subset label

    @property
    def free_energy_shift(self) -> float | None:
        """ΔG − ΔE in eV, which also removes the known bias of ΔE; None if it is not defined."""
        shift = self.planned.free_energy_shift
        return None if shift is None else shift - self.energy_error.bias

    @cached_property
    def relaxation_results(self) -> dict[str, dict[str, Any]]:
        """The relaxed geometry and sites by cluster; empty for user-labeled sets."""
        return {
            name: read_json(cluster.result_path) for name, cluster in self.planned.clusters.items()
        }

    @cached_property
    def unpolarized_clusters(self) -> set[str]:
        """The clusters that CP2K labeled with smearing, and so without spin."""
        if not (self.planned.clusters and self.planned.labels.startswith("CP2K")):
            return set()
        clusters = set()
        for round_index in range(len(self.rounds) + 1):
            for batch in read_json(self.planned.get_round_path(round_index))["jobs"]:
                total_energies = read_json(self.planned.get_total_energies_path(batch))["totals"]
                for (_, cluster, _), result in total_energies:
                    if isinstance(result, dict) and "ELECTRONIC_TEMPERATURE" in result["used"]:
                        clusters.add(cluster)
        return clusters

    @property
    def experiments(self) -> dict[str, Any]:
        """The learning results of the primary descriptor."""
        return self.learning_results.get(self.planned.descriptors[0], {})


def read_set_results(
    plan: NanoclusterPlan, settings: NanoclusterSettings
) -> list[ClusterSetResult]:
    """Read every set's results, and evaluate each model on the test points of compatible sets."""
    labeling_model = plan.card if settings.labels == "model" else None
    set_results = [
        _read_set_result(name, planned, labeling_model) for name, planned in plan.sets.items()
    ]
    for set_result in set_results:
        for other in set_results:
            has_same_source = other.planned.labels == set_result.planned.labels
            has_supported_elements = set(other.data.elements) <= set(set_result.data.elements)
            test = other.data.select_labeled("test")
            if (
                set_result.model
                and other is not set_result
                and has_same_source
                and has_supported_elements
                and len(test)
            ):
                set_result.parity_tables[f"test points of {other.name}"] = (
                    set_result.model.evaluate_dataset(test)
                )
    return set_results


def _read_set_result(
    name: str, planned_set: PlannedSet, labeling_model: ModelCard | None
) -> ClusterSetResult:
    learning_results = {
        descriptor: read_json(planned_set.get_learning_result_path(descriptor))
        for descriptor in planned_set.descriptors
    }
    rounds: list[dict[str, Any]] = []
    while planned_set.clusters and not (rounds and rounds[-1]["last"]):
        rounds.append(read_json(planned_set.get_round_path(len(rounds))))
    curves = {
        descriptor: result for descriptor, result in learning_results.items() if "curve" in result
    }
    dataset, error = Dataset.read(planned_set.dataset_path), ASSUMED_ERROR
    if labeling_model and planned_set.clusters:
        error = get_model_error(labeling_model, dataset.elements)
    set_result = ClusterSetResult(name, planned_set, dataset, curves, rounds[1:], error)
    if curves:
        model = Surrogate.load(planned_set.model_path)
        set_result.parity_tables[TEST_POINTS_LABEL] = model.evaluate_dataset(
            dataset.select_labeled("test")
        )
        if "transfer" in set_result.experiments:
            set_result.parity_tables[HELD_OUT_CLUSTERS_LABEL] = pd.DataFrame(
                set_result.experiments["transfer"]
            )
        if len(sites := dataset.select_labeled("site")):
            set_result.parity_tables[RELAXED_SITES_LABEL] = model.evaluate_dataset(sites)
        metadata = {
            "labels": planned_set.labels,
            "points": len(dataset.select_labeled("train")),
            "test_error": compute_accuracy_metrics(set_result.parity_tables[TEST_POINTS_LABEL])[
                "mae"
            ],
            "free_energy_shift": set_result.free_energy_shift,
        }
        set_result.model = replace(model, metadata=metadata)
    return set_result


def compute_accuracy_metrics(parity: pd.DataFrame) -> dict[str, Any]:
    """Summarize the errors and uncertainties of a table of predictions and labels."""
    errors = (parity["energy"] - parity["label"]).abs()
    return {
        "points": len(parity),
        "mae": float(errors.mean()),
        "uncertainty": float(parity["uncertainty"].mean()),
        "within_uncertainty": float((errors <= parity["uncertainty"]).mean()),
        "extrapolation": float(parity["extrapolation"].mean()),
    }


def build_error_table(set_results: list[ClusterSetResult]) -> pd.DataFrame:
    """Build the table of accuracy metrics by set and predicted subset."""
    rows = [
        {"set": set_result.name, "predicted": label} | compute_accuracy_metrics(parity)
        for set_result in set_results
        for label, parity in set_result.parity_tables.items()
    ]
    columns = "set predicted points mae uncertainty within_uncertainty extrapolation"
    return pd.DataFrame(rows, columns=columns.split())


def build_curve_table(set_results: list[ClusterSetResult]) -> pd.DataFrame:
    """Build the table of learning curves by set, descriptor and sampling strategy."""
    rows = []
    for set_result in set_results:
        primary_strategy = "active" if set_result.rounds else "random"
        curves = {
            (name, primary_strategy): result["curve"]
            for name, result in set_result.learning_results.items()
        }
        for strategy, curve in set_result.experiments.get("sampling", {}).items():
            curves.setdefault((set_result.planned.descriptors[0], strategy), curve)
        for key, curve in curves.items():
            rows += [(set_result.name, *key, *point) for point in zip(*curve.values(), strict=True)]
    return pd.DataFrame(rows, columns=["set", "descriptor", "sampling", "labels", "mae"])


def build_point_table(set_results: list[ClusterSetResult]) -> pd.DataFrame:
    """Build the table of all points.

    Cluster names are prefixed with the set name, so a spreadsheet cannot read one as a formula.
    """
    tables = []
    for set_result in set_results:
        points, shift = set_result.data.points, set_result.free_energy_shift
        is_site = points["role"] == "site"
        multiplicities = {
            (name, *site["position"]): site["copies"]
            for name, result in set_result.relaxation_results.items()
            for site in result.get("sites", [])
            if site["status"] == "kept"
        }
        point_keys = points[["cluster", *POSITION_COLUMNS]].itertuples(index=False)
        tables.append(
            points.assign(
                cluster=f"{set_result.name}/" + points["cluster"],
                free_energy=points["energy"].where(is_site) + (np.nan if shift is None else shift),
                copies=pd.array([multiplicities.get(key, 1) for key in point_keys], "Int64"),
            )
        )
        tables[-1]["copies"] = tables[-1]["copies"].where(is_site)
    return pd.concat(tables, ignore_index=True)


def iter_site_images(cluster: Atoms, sites: pd.DataFrame) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each site's ΔG and its symmetry-equivalent positions."""
    symmetry = PointGroup.from_cluster(cluster) if (sites["copies"] > 1).any() else None
    rows = sites[[*POSITION_COLUMNS, "free_energy", "copies"]].to_numpy(float)
    for *position, free_energy, multiplicity in rows:
        if symmetry and multiplicity > 1:
            yield free_energy, symmetry.get_equivalent_positions(np.array(position))
        else:
            yield free_energy, np.array([position])


def build_ranking_table(
    set_results: list[ClusterSetResult], points: pd.DataFrame, window: float
) -> pd.DataFrame:
    """Rank clusters by the fraction of sites near ΔG = 0, weighted by symmetry multiplicity.

    A cluster whose sites are not a representative sample gets a `reason` instead of a rank.
    """
    sites = points[points["role"] == "site"]
    free_energies = sites.loc[sites.index.repeat(sites["copies"])].groupby("cluster")["free_energy"]
    distinct_sites, scans = sites.groupby("cluster"), points.drop(sites.index).groupby("cluster")
    statistics = pd.DataFrame(
        {
            "sites": free_energies.count(),
            "distinct_sites": distinct_sites["free_energy"].count(),
            "unlabelled": distinct_sites.size() - distinct_sites["free_energy"].count(),
            "near_zero": free_energies.agg(lambda energies: (energies.abs() <= window).sum()),
            "min_free_energy": free_energies.min(),
            "median_free_energy": free_energies.median(),
            "missed": distinct_sites["energy"].min() - scans["energy"].min(),
        }
    )
    table = pd.DataFrame(
        row for set_result in set_results for row in _iter_cluster_rows(set_result)
    )
    table = table.join(statistics, on="cluster")
    count_columns = ["sites", "distinct_sites", "unlabelled", "near_zero"]
    table[count_columns] = table[count_columns].astype(float).fillna(0).astype(int)
    table["lost"] += table.pop("unlabelled")
    initial_counts = table["distinct_sites"] + table["lost"] + table.pop("duplicates")
    exclusions = {
        "most of its sites were rejected or have no energy": 2 * table["lost"] > initial_counts,
        "no relaxed site": table["sites"] == 0,
        "a scanned point lies below its lowest site": table.pop("missed").astype(float)
        > MISSED_MINIMUM_TOLERANCE,
    }
    for reason, applies in exclusions.items():
        table.loc[applies & (table["reason"] == ""), "reason"] = reason
    table["share"] = (table["near_zero"] / table["sites"]).where(table["reason"] == "")
    table.insert(0, "rank", table["share"].rank(method="min", ascending=False).astype("Int64"))
    return table.sort_values(["rank", "near_zero"], ascending=[True, False], ignore_index=True)


def _iter_cluster_rows(set_result: ClusterSetResult) -> Iterator[dict[str, Any]]:
    for name in set_result.relaxation_results or set_result.data.clusters:
        result = set_result.relaxation_results.get(name, {})
        statuses = Counter(site["status"] for site in result.get("sites", []))
        atoms = set_result.data.clusters.get(name)
        yield {
            "cluster": f"{set_result.name}/{name}",
            "formula": atoms.get_chemical_formula() if atoms else "",
            "reason": result.get("reason", ""),
            "largest_move": result.get("largest_move", np.nan),
            "without_spin": name in set_result.unpolarized_clusters,
            "duplicates": statuses["duplicate"],
            "lost": statuses.total() - statuses["kept"] - statuses["duplicate"],
        }

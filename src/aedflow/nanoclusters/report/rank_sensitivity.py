"""Estimate the sensitivity of the cluster ranking to errors in the energies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from aedflow.analysis.bootstrap import MAE_TO_STD, compute_rank_intervals
from aedflow.nanoclusters.report.energy_error import EnergyError

TRIAL_COUNT = 1000


@dataclass(frozen=True)
class RankedSites:
    """The distinct relaxed sites of the ranked clusters."""

    clusters: pd.Index
    cluster_indices: np.ndarray  # of each site, as an index into `clusters`
    free_energy: np.ndarray
    multiplicities: np.ndarray

    @classmethod
    def from_ranking(cls, ranking: pd.DataFrame, points: pd.DataFrame) -> "RankedSites":
        """Collect the sites in `points` of the clusters that have a rank."""
        clusters = pd.Index(ranking.dropna(subset="rank")["cluster"])
        sites = points[points["cluster"].isin(clusters) & points["free_energy"].notna()]
        energies, multiplicities = (
            sites[name].to_numpy(float) for name in ("free_energy", "copies")
        )
        return cls(clusters, clusters.get_indexer(sites["cluster"]), energies, multiplicities)

    def compute_window_fractions(
        self, window: float, energy_shift: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return each cluster's fraction of sites with abs(ΔG + `energy_shift`) ≤ `window`."""
        is_in_window = np.abs(self.free_energy + energy_shift) <= window
        site_counts = np.bincount(self.cluster_indices, self.multiplicities)
        window_counts = np.bincount(self.cluster_indices, self.multiplicities * is_in_window)
        return window_counts / site_counts

    def get_biases(self, errors: dict[str, EnergyError]) -> np.ndarray:
        """Return the bias of each site's energy, given the `errors` of each set."""
        biases = np.array([errors[name.split("/")[0]].bias for name in self.clusters])
        return biases[self.cluster_indices]

    def find_top_clusters(self, window: float, energy_shift: np.ndarray | float = 0.0) -> list[str]:
        """Return the clusters tied for first, or none if no site is within `window`."""
        fractions = self.compute_window_fractions(window, energy_shift)
        return self.clusters[(fractions == fractions.max()) & (fractions > 0)].tolist()


def add_rank_intervals(
    ranking: pd.DataFrame,
    points: pd.DataFrame,
    window: float,
    errors: dict[str, EnergyError],
    seed: int,
) -> pd.DataFrame:
    """Add `rank_low`, `rank_high` and `chance_first`, given each set's `errors`.

    The errors are correlated, so their variance is split equally between the set, the cluster and
    the site. A tie counts for both ends of an interval.
    """
    sites, rng = RankedSites.from_ranking(ranking, points), np.random.default_rng(seed)
    intervals = pd.DataFrame(np.nan, sites.clusters, ["rank_low", "rank_high", "chance_first"])
    if len(sites.clusters):
        set_indices, set_names = pd.factorize(
            pd.Index([name.split("/")[0] for name in sites.clusters])
        )
        group_indices = [
            set_indices[sites.cluster_indices],
            sites.cluster_indices,
            np.arange(len(sites.cluster_indices)),
        ]
        component_std = (
            np.array([errors[name].mean_absolute for name in set_names])[group_indices[0]]
            * MAE_TO_STD
            / np.sqrt(3)
        )
        fractions = np.empty((TRIAL_COUNT, len(sites.clusters)))
        for trial in fractions:
            components = [rng.standard_normal(group.max() + 1)[group] for group in group_indices]
            trial[:] = sites.compute_window_fractions(
                window, component_std * np.sum(components, axis=0)
            )
        best_ranks, worst_ranks = (
            rankdata(-fractions, method, axis=1) for method in ("min", "max")
        )
        observed = rankdata(-sites.compute_window_fractions(window), "min")
        is_first = best_ranks == 1
        intervals["rank_low"] = compute_rank_intervals(observed, best_ranks)[0]
        intervals["rank_high"] = compute_rank_intervals(observed, worst_ranks)[1]
        intervals["chance_first"] = (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0)
    return ranking.join(intervals.astype({"rank_low": "Int64", "rank_high": "Int64"}), on="cluster")

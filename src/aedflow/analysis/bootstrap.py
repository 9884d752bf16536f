"""Estimate the uncertainty of clusters and ranks by resampling facets and energy errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd
from ase.data import chemical_symbols
from scipy.cluster.hierarchy import fcluster

from aedflow.analysis.aed.histograms import AedHistograms, normalize_counts
from aedflow.analysis.aed.weights import strip_termination_suffix
from aedflow.analysis.correction.correction import Correction
from aedflow.analysis.settings import AnalysisSettings
from aedflow.analysis.similarity.candidates import rank_candidates
from aedflow.analysis.similarity.clustering import Clustering, compute_ward_linkage
from aedflow.analysis.similarity.distances import (
    compute_distance_matrix,
    compute_paired_distances,
    embed_aeds,
)

MIN_JACCARD_INDEX = 0.75  # above it, a cluster counts as recovered in a resample
INTERVAL_QUANTILES = (0.05, 0.95)
MIN_CONCENTRATION = 0.05  # for two units; at zero the weights would vanish
MAE_TO_STD = np.sqrt(np.pi / 2)  # of a normal distribution
BAND_DRAW_COUNT = 50
MAX_GRID_MARGIN = 3.0  # eV beyond the grid, at which perturbed energies are clipped


@dataclass(frozen=True)
class BootstrapResult:
    """The bootstrap support of each cluster and the rank interval of each candidate."""

    cluster_support: np.ndarray  # of each cluster; NaN if not estimated
    rank_intervals: np.ndarray  # (candidate, 2); NaN if not estimated


def run_bootstrap(
    kept: pd.DataFrame,
    aeds: AedHistograms,
    distances: np.ndarray,
    clustering: Clustering,
    is_reference: np.ndarray,
    errors: np.ndarray,
    settings: AnalysisSettings,
    correction: Correction | None = None,
) -> BootstrapResult:
    """Estimate cluster support and rank intervals.

    `errors` is each material's mean absolute error in eV. It is ignored if `correction` is set.
    """
    support = np.full(clustering.cluster_count, np.nan)
    intervals = np.full(((~is_reference).sum(), 2), np.nan)
    has_clusters = clustering.cluster_count > 1
    has_ranks = is_reference.any() and not is_reference.all()
    if not settings.resampling.samples or not (has_clusters or has_ranks):
        return BootstrapResult(support, intervals)

    is_recovered = []
    ranks = []
    for vectors, displacements in _generate_resamples(kept, aeds, errors, settings, correction):
        resampled_distances = compute_distance_matrix(vectors)
        if has_clusters:
            is_recovered.append(
                _find_recovered_clusters(clustering, distances, resampled_distances, displacements)
            )
        if has_ranks:
            ranks.append(rank_candidates(resampled_distances, is_reference))
    if has_clusters:
        support = np.mean(is_recovered, axis=0)
    if has_ranks:
        intervals = compute_rank_intervals(rank_candidates(distances, is_reference), ranks).T
    return BootstrapResult(support, intervals)


def compute_rank_intervals(
    observed: np.ndarray, trials: Sequence[np.ndarray] | np.ndarray
) -> np.ndarray:
    """Compute the central rank intervals of `trials`, shape (2, item), widened to `observed`."""
    low = np.quantile(trials, INTERVAL_QUANTILES[0], 0, method="lower")
    high = np.quantile(trials, INTERVAL_QUANTILES[1], 0, method="higher")
    return np.array([np.minimum(observed, low), np.maximum(observed, high)], float)


def compute_shift_stds(errors: np.ndarray, adsorbates: list[str], seed_error: float) -> np.ndarray:
    """Convert mean absolute `errors` to the σ of AED shifts in eV, (material, adsorbate)."""
    is_molecule = np.array([name not in chemical_symbols for name in adsorbates])
    return MAE_TO_STD * np.hypot(errors[:, None], seed_error * is_molecule)


def compute_uncertainty_bands(
    kept: pd.DataFrame,
    aeds: AedHistograms,
    correction: Correction | None,
    settings: AnalysisSettings,
) -> dict[str, np.ndarray]:
    """Compute each bin's mean ± σ over draws of the correction's errors, widened to its height."""
    if correction is None or kept.empty or not settings.resampling.samples:
        return {}
    margin = _compute_bin_margin(kept, aeds)
    padded_aeds = aeds.pad_bins(margin)
    weights = kept["weight"].to_numpy(float)
    mean, mean_square = np.zeros((2, *aeds.probability.shape))
    draws = correction.sample_errors(
        kept["row"].to_numpy(), BAND_DRAW_COUNT, settings.resampling.seed
    )
    for flat_indices in _generate_perturbed_indices(kept, padded_aeds, draws):
        counts = np.bincount(flat_indices, weights, padded_aeds.probability.size).reshape(
            padded_aeds.probability.shape
        )
        heights = normalize_counts(counts)[:, :, margin : margin + mean.shape[2]]
        mean += heights / BAND_DRAW_COUNT
        mean_square += heights**2 / BAND_DRAW_COUNT
    std = np.sqrt((mean_square - mean**2).clip(0))
    return {
        "band_low": np.minimum(mean - std, aeds.probability).clip(0),
        "band_high": np.maximum(mean + std, aeds.probability).clip(0, 1),
    }


def _generate_resamples(
    kept: pd.DataFrame,
    aeds: AedHistograms,
    errors: np.ndarray,
    settings: AnalysisSettings,
    correction: Correction | None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each resample's embedded AEDs and their distances from the observed ones.

    This is the Bayesian bootstrap: a unit gets a random weight instead of a random multiplicity, so
    no resample leaves an AED empty.
    """
    rng = np.random.default_rng(settings.resampling.seed)
    resample_count = settings.resampling.samples
    units = _assign_resampling_units(kept)
    weights = kept["weight"].to_numpy(float)
    concentration = _compute_concentrations(kept, units)
    if correction:
        aeds = aeds.pad_bins(_compute_bin_margin(kept, aeds))
        errors = 0 * errors  # the correction's draws replace them
        draws = correction.sample_errors(
            kept["row"].to_numpy(), resample_count, settings.resampling.seed
        )
        index_draws = _generate_perturbed_indices(kept, aeds, _center_errors(draws, kept))
    else:
        index_draws = repeat(aeds.get_flat_indices(kept), resample_count)
    distance = settings.clustering.distance
    shape = aeds.probability.shape
    shift_std = (
        compute_shift_stds(errors, aeds.adsorbates, settings.resampling.seed_error) / aeds.bin_width
    )
    if distance == "shape":
        # This distance is shift-invariant, so a shift would only add the blur of interpolation.
        shift_std *= 0
    margin = int(np.ceil(min(4 * shift_std.max(), 4 * shape[2])))
    observed = embed_aeds(
        shift_histograms(aeds.probability, np.zeros(shape[:2]), margin), aeds.bin_width, distance
    )
    for flat_indices in index_draws:
        resampled_weights = weights * rng.gamma(concentration)[units]
        counts = np.bincount(flat_indices, resampled_weights, aeds.probability.size)
        shifts = (shift_std * rng.standard_normal(shape[:2])).clip(-margin, margin)
        probability = shift_histograms(normalize_counts(counts.reshape(shape)), shifts, margin)
        vectors = embed_aeds(probability, aeds.bin_width, distance)
        yield vectors, compute_paired_distances(vectors, observed)


def _compute_bin_margin(kept: pd.DataFrame, aeds: AedHistograms) -> int:
    """Return the number of bins by which a perturbed energy may exceed the grid."""
    return int(np.ceil(np.fmin(4 * kept["uncertainty"].max(), MAX_GRID_MARGIN) / aeds.bin_width))


def _center_errors(draws: Iterator[np.ndarray], kept: pd.DataFrame) -> Iterator[np.ndarray]:
    """Subtract each adsorbate's mean error, which shifts all materials and changes no distance."""
    adsorbates = pd.factorize(kept["adsorbate"])[0]
    sizes = np.bincount(adsorbates)
    return (errors - (np.bincount(adsorbates, errors) / sizes)[adsorbates] for errors in draws)


def _generate_perturbed_indices(
    kept: pd.DataFrame, aeds: AedHistograms, draws: Iterator[np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield the configurations' indices in the flattened `probability` for each error draw."""
    bin_count = aeds.probability.shape[2]
    aed_offsets = aeds.get_flat_indices(kept) // bin_count * bin_count
    bin_positions = (
        (kept["energy"].to_numpy(float) / aeds.bin_width).round(9) + 0.5 - aeds.first_bin
    )
    for errors in draws:
        yield aed_offsets + (bin_positions + errors / aeds.bin_width).clip(0, bin_count - 1).astype(
            int
        )


def _assign_resampling_units(kept: pd.DataFrame) -> np.ndarray:
    """Return each row's resampling unit: its facet, or the row itself in a single-facet AED."""
    # The terminations of a facet are resampled together.
    kept = kept.assign(facet=strip_termination_suffix(kept["facet"]))
    facets = kept.groupby(["material", "facet"]).ngroup().to_numpy()
    has_multiple_facets = (
        kept.groupby(["material", "adsorbate"])["facet"].transform("nunique").to_numpy() > 1
    )
    # Sorted, so that the order of the rows does not change the draws.
    sort_rank = np.lexsort((kept["energy"], kept.groupby("adsorbate").ngroup(), facets)).argsort()
    return np.unique(
        np.where(has_multiple_facets, facets, len(kept) + sort_rank), return_inverse=True
    )[1]


def _compute_concentrations(kept: pd.DataFrame, units: np.ndarray) -> np.ndarray:
    """Compute the Dirichlet parameter of each unit's weight.

    With the standard value of 1, a mean over n units has (n − 1) / (n + 1) of its true variance:
    half, with three facets. The value (n − 2) / n gives the full variance.
    """
    aed_unit_counts = (
        kept.assign(unit=units).groupby(["material", "adsorbate"])["unit"].transform("nunique")
    )
    unit_counts = aed_unit_counts.groupby(units).max().to_numpy()
    return np.maximum((unit_counts - 2) / unit_counts, MIN_CONCENTRATION)


def shift_histograms(probability: np.ndarray, shifts: np.ndarray, margin: int) -> np.ndarray:
    """Shift each AED by a real number of bins up to `margin`, on a grid padded by `margin`."""
    bin_count = probability.shape[2]
    integer_shifts = np.floor(shifts).astype(int)
    fractional_shifts = (shifts - integer_shifts)[:, :, None]
    shifted = np.zeros((*probability.shape[:2], bin_count + 2 * margin + 1))
    np.put_along_axis(
        shifted, integer_shifts[:, :, None] + margin + np.arange(bin_count), probability, axis=2
    )
    return (1 - fractional_shifts) * shifted + fractional_shifts * np.roll(shifted, 1, axis=2)


def _find_recovered_clusters(
    clustering: Clustering,
    distances: np.ndarray,
    resampled_distances: np.ndarray,
    displacements: np.ndarray,
) -> np.ndarray:
    """Return whether each cluster recurs when the resampled tree is cut into as many clusters."""
    cluster_count = clustering.cluster_count
    intersections = np.zeros((cluster_count, cluster_count))
    labels = fcluster(compute_ward_linkage(resampled_distances), cluster_count, "maxclust")
    np.add.at(intersections, (clustering.labels - 1, labels - 1), 1)
    sizes = intersections.sum(axis=1)
    unions = sizes[:, None] + intersections.sum(axis=0) - intersections
    # Any two sets that hold nearly all materials overlap, so their complements must agree too.
    complement_jaccard = (len(labels) - unions) / (len(labels) - intersections)
    is_recovered = (
        np.minimum(intersections / unions, complement_jaccard).max(axis=1) > MIN_JACCARD_INDEX
    )
    # A low threshold gives singletons in any resample. So a singleton's distance to each other
    # material must also exceed the sum of their displacements in the resample.
    for material in np.flatnonzero(sizes[clustering.labels - 1] == 1):
        is_separated = distances[material] > displacements[material] + displacements
        is_recovered[clustering.labels[material] - 1] &= np.delete(is_separated, material).all()
    return (
        np.full(2, is_recovered.all()) if cluster_count == 2 else is_recovered
    )  # two clusters are one split

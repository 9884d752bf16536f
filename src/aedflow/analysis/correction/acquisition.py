"""Select the DFT samples that most reduce the top candidates' uncertainty per unit cost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from ase.units import kB
from scipy import sparse

from aedflow.analysis.activity.free_energies import FACET_KEY_COLUMNS
from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.correction.correction import get_material_formulas
from aedflow.analysis.correction.features import build_error_features
from aedflow.analysis.correction.gaussian_process import Posterior, build_prior
from aedflow.analysis.correction.lowest_states import (
    AED_KEY_COLUMNS,
    MIN_ENERGY_STD,
    compute_leader_rate_weights,
    list_leaders,
    tabulate_lowest_states,
)
from aedflow.analysis.correction.rate_weights import compute_rate_weights
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.pipeline import Analysis

DEFAULT_TARGET_STD = 0.05  # eV, of a sample's relaxation energy, before there are samples
TOP_RANK_COUNT = 5  # the number of top ranks to resolve
MIN_CANDIDATE_WEIGHT = 0.0005  # the weight of a distant candidate; a top candidate's is 1
# The part of a round that may go to the leaders' lowest states grows with the number of samples,
# as the leaders settle. It is the whole round from this many samples per material.
SETTLED_SAMPLES_PER_MATERIAL = 5
MIN_LOWEST_STATE_BENEFIT = 0.005  # eV, of the expected decrease that a single point would reveal
RIVAL_BENEFIT_FACTOR = 0.8  # per selected state of the same AED, which may turn out to be lower
HALF_AED_COLUMNS = ["material", "adsorbate", "is_upper"]
# The cumulative budget fraction at the end of each round. Each round uses all earlier samples.
ROUND_BUDGET_FRACTIONS = (0.15, 0.4, 0.7, 1.0)
MAX_CANDIDATE_COUNT = 250
MAX_POOL_SIZE = 2000  # configurations from which a round selects
MAX_SAMPLES_PER_ROUND = 1000
MIN_VARIANCE_REDUCTION = 1e-4**2  # eV², of the targets' weighted variance


@dataclass(frozen=True)
class ErrorPosterior:
    """The joint distribution of a screening's energy errors, given the DFT samples so far."""

    posterior: Posterior
    point_indices: np.ndarray  # per configuration: its index in `posterior`, or -1
    target_std: float  # eV, the expected σ of a new sample's target
    irreducible_std: sparse.csr_array  # (row, AED): the σ that single points cannot reduce

    @property
    def is_uncertain(self) -> np.ndarray:
        """Whether each row is kept and has no accepted DFT sample."""
        return self.point_indices >= 0

    @property
    def row_count(self) -> int:
        """The number of rows in the configurations table."""
        return len(self.point_indices)

    def predict_target_stds(self, rows: np.ndarray) -> np.ndarray:
        """Predict the σ of a single point's target at `rows`; it grows with the model's error."""
        scales = self.posterior.samples.features.point_scales[self.point_indices[rows]]
        return np.asarray(self.target_std * scales**2)

    def build_selection_matrix(self, rows: np.ndarray) -> sparse.csr_array:
        """Build the coefficient matrix whose i-th row selects the configuration `rows[i]`."""
        return sparse.eye_array(self.row_count, format="csr")[rows]

    def compute_covariance(self, coefficients: sparse.csr_array) -> np.ndarray:
        """Compute the covariance of linear combinations of errors, given as (combination, row)."""
        rows = np.flatnonzero(self.is_uncertain)
        shape = self.row_count, len(self.posterior.samples.features.material_indices)
        points = sparse.csr_array((np.ones(len(rows)), (rows, self.point_indices[rows])), shape)
        return self.posterior.compute_covariance(coefficients @ points)

    def compute_variances(self, coefficients: sparse.csr_array) -> np.ndarray:
        """Compute the variance of each linear combination, including the irreducible part."""
        return np.asarray(
            self.compute_covariance(coefficients).diagonal().clip(0)
            + self.compute_irreducible_variances(coefficients)
        )

    def compute_irreducible_variances(self, coefficients: sparse.csr_array) -> np.ndarray:
        """Compute the variance of each linear combination that no further sample can reduce."""
        return np.asarray((coefficients @ self.irreducible_std).power(2).sum(axis=1))


def build_error_posterior(screening: ScreeningData) -> ErrorPosterior:
    """Build the error posterior of `screening`, which is corrected or has no samples yet."""
    correction = screening.correction
    table = screening.configurations
    if correction and correction.posterior and correction.point_indices is not None:
        target_std = np.nan_to_num(
            correction.samples.query("not is_relaxed")["gain_uncertainty"].median(),
            nan=DEFAULT_TARGET_STD,
        )
        indices = np.arange(len(table)), correction.aed_indices
        irreducible_std = sparse.csr_array((correction.aed_std, indices))
        return ErrorPosterior(
            correction.posterior, correction.point_indices, target_std, irreducible_std
        )
    is_kept = (table["status"] == "kept").to_numpy()
    features = build_error_features(table[is_kept], get_material_formulas(screening))
    point_indices = np.where(is_kept, is_kept.cumsum() - 1, -1)
    return ErrorPosterior(
        build_prior(features), point_indices, DEFAULT_TARGET_STD, sparse.csr_array((len(table), 1))
    )


@dataclass(frozen=True)
class AcquisitionTargets:
    """The linear combinations of errors whose weighted variance the samples should reduce."""

    coefficients: sparse.csr_array  # (target, configuration)
    weights: np.ndarray  # (target,), summing to 1


def build_acquisition_targets(
    analysis: Analysis, error_posterior: ErrorPosterior, candidate_count: int
) -> AcquisitionTargets:
    """Build targets for the ranking of the best `candidate_count` materials.

    The ranking is by rate if there is a reaction, or else by AED similarity. If the study has
    neither, the AEDs of the least sampled materials get equal weights.
    """
    kept = analysis.kept_configurations
    ranked = analysis.tables["candidates"].dropna(subset="distance").head(candidate_count)
    activity = analysis.activity
    if activity and len(activity.materials):
        names = activity.materials["material"].head(candidate_count).tolist()
        rate_weights = compute_rate_weights(activity, names)
        return _build_activity_targets(activity, rate_weights, error_posterior)
    if len(ranked):
        return _build_similarity_targets(analysis, kept, ranked, error_posterior)
    counts = kept.reindex(columns=["dft_energy"])["dft_energy"].groupby(kept["material"]).count()
    kept = kept[kept["material"].isin(counts.nsmallest(candidate_count).index)]
    halves, coefficients = _split_aeds(kept, error_posterior.row_count)
    return AcquisitionTargets(coefficients, np.full(len(halves), 1 / len(halves)))


def _build_similarity_targets(
    analysis: Analysis, kept: pd.DataFrame, ranked: pd.DataFrame, error_posterior: ErrorPosterior
) -> AcquisitionTargets:
    """Approximate each AED distance by the differences between the means of the AED halves."""
    references = analysis.reference_catalysts
    nearest = ranked.set_index("material")["nearest_reference"]
    names = [*nearest.index, *map(references.get_material, nearest.unique())]
    kept = kept[kept["material"].isin(names) & kept["adsorbate"].isin(analysis.compared_adsorbates)]
    halves, coefficients = _split_aeds(
        pd.concat([kept, references.select_facet_rows(kept)]), error_posterior.row_count
    )
    candidate_halves = halves[halves["material"].isin(nearest.index)]
    reference_halves = candidate_halves.assign(material=candidate_halves["material"].map(nearest))
    indices = pd.MultiIndex.from_frame(halves).get_indexer(
        pd.MultiIndex.from_frame(reference_halves)
    )
    coefficients = coefficients[candidate_halves.index.to_numpy()] - coefficients[indices]
    materials = candidate_halves["material"].to_numpy()
    distances = ranked.set_index("material")["distance"]
    gaps = (distances - distances.head(TOP_RANK_COUNT).max())[materials].to_numpy()
    stds = _compute_candidate_stds(error_posterior.compute_variances(coefficients), materials)
    weights = _compute_gap_weights(gaps, stds)
    return AcquisitionTargets(coefficients, weights / weights.sum())


def _build_activity_targets(
    activity: ActivityResults, states: pd.DataFrame, error_posterior: ErrorPosterior
) -> AcquisitionTargets:
    """Approximate each material's rate by each species' energies, weighted by rate control."""
    log_rates = activity.materials.set_index("material")["log_rate"]
    targets = states.groupby(["material", "species"])
    coefficients = sparse.csr_array(
        (states["weight"], (targets.ngroup(), states["row"])),
        (targets.ngroups, error_posterior.row_count),
    )
    materials = targets.size().index.get_level_values("material").to_numpy()
    energy_per_decade = kB * activity.reaction.temperature * np.log(10)
    gaps = energy_per_decade * (log_rates.head(TOP_RANK_COUNT).min() - log_rates[materials].values)
    stds = _compute_candidate_stds(error_posterior.compute_variances(coefficients), materials)
    # The expected loss of rate grows with σ, not σ². Weighting the variance alone would spend the
    # budget on the materials on which the model is worst.
    weights = _compute_gap_weights(gaps, stds) / stds.clip(MIN_ENERGY_STD)
    return AcquisitionTargets(coefficients, weights / weights.sum())


def _split_aeds(kept: pd.DataFrame, row_count: int) -> tuple[pd.DataFrame, sparse.csr_array]:
    """Return the keys of each AED's lower and upper half, and the coefficients of their means.

    The median configuration is split between both halves.
    """
    kept = kept[kept["weight"] > 0].sort_values("energy", kind="stable", ignore_index=True)
    aeds = kept.groupby(HALF_AED_COLUMNS[:2])
    aed_indices = aeds.ngroup().to_numpy()
    fraction = 2 * kept["weight"] / aeds["weight"].transform("sum")
    upper_fraction = (fraction.groupby(aed_indices).cumsum() - 1).clip(0, fraction)
    indices = np.concatenate([2 * aed_indices, 2 * aed_indices + 1]), np.tile(kept["row"], 2)
    coefficients = sparse.csr_array(
        (np.concatenate([fraction - upper_fraction, upper_fraction]), indices),
        (2 * aeds.ngroups, row_count),
    )
    coefficients.eliminate_zeros()
    names = aeds.size().index.to_frame(index=False)
    return names.merge(pd.Series([False, True], name="is_upper"), "cross"), coefficients


def _compute_candidate_stds(variances: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Compute, for each target, the RMS σ of all targets of its candidate."""
    return np.sqrt(pd.Series(variances).groupby(candidates).transform("mean").to_numpy())


def _compute_gap_weights(gaps: np.ndarray, stds: np.ndarray) -> np.ndarray:
    """Weight targets by their candidate's `gaps` to the top ranks, in units of its `stds`."""
    z_scores = gaps.clip(0) / (stds + 1e-6)
    return np.asarray(np.exp(-(z_scores**2) / 2) + MIN_CANDIDATE_WEIGHT)


@dataclass(frozen=True)
class SampleSelection:
    """The selected DFT samples and the expected decrease of the error."""

    samples: pd.DataFrame
    """Rows of the configurations, in the order of selection. `cost` includes the clean slab for the
    first sample on a facet, and `error` is the expected remaining error after the sample."""

    initial_error: float
    """The weighted RMS error of the acquisition targets before any of `samples`, in eV."""


def get_round_budget_limit(budget: float, previous_limit: float) -> float:
    """Return the cumulative cost limit of the round after the one with `previous_limit`."""
    for fraction in ROUND_BUDGET_FRACTIONS:
        if fraction * budget > previous_limit:
            return fraction * budget
    return budget


def select_dft_samples(
    analysis: Analysis,
    remaining_budget: float,
    max_sample_count: int = MAX_SAMPLES_PER_ROUND,
    candidate_count: int = MAX_CANDIDATE_COUNT,
    pool_size: int = MAX_POOL_SIZE,
) -> SampleSelection:
    """Select possible lowest states of the leaders, then the largest variance reductions per cost.

    The variance reduction of a sample does not depend on its result, so all selected samples can be
    computed concurrently.

    Parameters
    ----------
    remaining_budget
        In core-hours, or in samples if the screening has no `cost_estimator`. If it is
        infinite, as in a forecast, only the variance reduction counts.
    max_sample_count
        The maximum number of samples to select.
    candidate_count
        The number of top candidates whose errors are to be reduced.
    pool_size
        The maximum number of configurations to select from.
    """
    table = analysis.screening.configurations
    if not analysis.aeds.materials:
        return SampleSelection(table[:0].assign(cost=0.0, error=0.0), 0.0)
    error_posterior = build_error_posterior(analysis.screening)
    targets = build_acquisition_targets(analysis, error_posterior, candidate_count)
    # A configuration is relevant if it, or another of its material, contributes to the targets.
    relevance = pd.Series(abs(targets.coefficients).T @ targets.weights)
    relevance += relevance.groupby(table["material"].to_numpy()).transform("mean")
    pool = _build_sample_pool(analysis.screening, error_posterior.is_uncertain)
    pool = pool[pool["cost"] + pool["slab_cost"] <= remaining_budget]
    lowest_rows = pd.Index([], int)
    if np.isfinite(remaining_budget):
        lowest_rows = _select_lowest_states(analysis, error_posterior, pool, remaining_budget)
    sampling_weights = relevance[pool.index] / (pool["cost"] + pool["slab_cost"] / 2) ** 2
    sampling_weights = sampling_weights[sampling_weights > 0]
    draws = np.random.default_rng(0).exponential(size=len(sampling_weights))
    pool = pool.loc[(draws / sampling_weights).nsmallest(pool_size).index.union(lowest_rows)]
    selected, error = _select_greedily(
        error_posterior, targets, pool, lowest_rows, remaining_budget, max_sample_count
    )
    samples = table.iloc[selected.index]
    return SampleSelection(samples.assign(**selected.set_axis(samples.index)), error)


def _select_lowest_states(
    analysis: Analysis, error_posterior: ErrorPosterior, pool: pd.DataFrame, budget: float
) -> pd.Index:
    """Select the rows of `pool` that may lower the leaders' lowest energies most per cost.

    A single point finds most states that the model puts too high, far cheaper than a relaxation.
    """
    correction = analysis.screening.correction
    if correction is None or pool.empty:
        return pd.Index([], int)
    settled_count = SETTLED_SAMPLES_PER_MATERIAL * len(analysis.aeds.materials)
    budget *= min(len(correction.samples) / settled_count, 1)
    leaders = list_leaders(analysis, TOP_RANK_COUNT)
    states = tabulate_lowest_states(
        analysis, leaders, compute_leader_rate_weights(analysis, leaders)
    )
    states = states.join(pool, how="inner")
    target_stds = error_posterior.predict_target_stds(states.index.to_numpy())
    benefits = states["expected_decrease"] / (1 + (target_stds / states["std"]) ** 2)
    states = states[benefits > MIN_LOWEST_STATE_BENEFIT]
    benefits = benefits[states.index].to_numpy(copy=True)
    aed_indices = states.groupby(AED_KEY_COLUMNS).ngroup().to_numpy()
    sample_cost, slab_cost, slab = states[["cost", "slab_cost", "slab"]].to_numpy(copy=True).T
    selected: list[int] = []
    for _ in range(min(len(states), MAX_SAMPLES_PER_ROUND)):
        costs = sample_cost + slab_cost
        benefits[costs > budget] = 0
        best = int((benefits / costs).argmax())
        if not benefits[best]:
            break
        selected.append(best)
        budget -= costs[best]
        benefits[best] = 0
        benefits[aed_indices == aed_indices[best]] *= RIVAL_BENEFIT_FACTOR
        slab_cost[slab == slab[best]] = 0
    return states.index[selected]


def _build_sample_pool(screening: ScreeningData, is_uncertain: np.ndarray) -> pd.DataFrame:
    """Tabulate the costs of the uncertain rows that can get a single point.

    A facet is not eligible if a sample on it has failed and so has its replacement.
    """
    table = screening.configurations
    is_sampled = table.reindex(columns=["dft_energy", "relaxed_energy"]).notna().any(axis=1)
    is_eligible = is_uncertain & ~is_sampled & (table.get("weight", 1) > 0)
    if screening.dft is not None:
        failed = screening.dft.loc[screening.dft["dft_energy"].isna(), FACET_KEY_COLUMNS]
        facets = table.reindex(columns=FACET_KEY_COLUMNS).fillna("")
        is_eligible &= ~pd.MultiIndex.from_frame(facets).isin([*failed.itertuples(False)])
    return tabulate_costs(screening, is_eligible.to_numpy(), is_sampled)


def tabulate_costs(
    screening: ScreeningData, is_eligible: np.ndarray, is_computed: pd.Series
) -> pd.DataFrame:
    """Tabulate each eligible row's single-point `cost`, clean `slab` index and `slab_cost`.

    The index is the row's position. A clean slab is free if a row on its facet `is_computed`.
    """
    table = screening.configurations.reset_index(drop=True)
    rows = table.reindex(columns=[*FACET_KEY_COLUMNS, "adsorbate"]).fillna("")
    slab = rows.groupby(FACET_KEY_COLUMNS).ngroup()
    rows = rows[is_eligible]
    estimate_cost = screening.cost_estimator or _get_unit_cost
    distinct_keys = rows.drop_duplicates()
    costs = [
        (estimate_cost(material, facet, adsorbate), estimate_cost(material, facet, ""))
        for material, facet, adsorbate in distinct_keys.itertuples(index=False)
    ]
    key_index = rows.groupby([*rows.columns], sort=False).ngroup().to_numpy()
    pool = pd.DataFrame(np.reshape(costs, (-1, 2))[key_index], rows.index, ["cost", "slab_cost"])
    pool["slab"] = slab[is_eligible]
    pool.loc[pool["slab"].isin(slab[is_computed.to_numpy()]), "slab_cost"] = 0.0
    return pool


def _get_unit_cost(material: str, facet: str, adsorbate: str) -> float:
    return 1.0 if adsorbate else 0.0


def _select_greedily(
    error_posterior: ErrorPosterior,
    targets: AcquisitionTargets,
    pool: pd.DataFrame,
    first_rows: pd.Index,
    remaining_budget: float,
    max_sample_count: int,
) -> tuple[pd.DataFrame, float]:
    """Return the `cost` and `error` of each selected row, and the initial error.

    The selection starts with `first_rows`, which must fit `remaining_budget`.
    """
    weighted = sparse.diags_array(np.sqrt(targets.weights)) @ targets.coefficients
    rows = error_posterior.build_selection_matrix(pool.index.to_numpy())
    target_count = weighted.shape[0]
    joint_covariance = error_posterior.compute_covariance(sparse.vstack([weighted, rows], "csr"))
    remaining_variance = initial_variance = (
        joint_covariance.diagonal()[:target_count].sum()
        + error_posterior.compute_irreducible_variances(weighted).sum()
    )
    cross_covariance = joint_covariance[:target_count, target_count:].copy()
    pool_covariance = joint_covariance[target_count:, target_count:]
    target_stds = error_posterior.predict_target_stds(pool.index.to_numpy())
    variances = pool_covariance.diagonal() + target_stds**2 + 1e-8
    slab = pool["slab"].to_numpy()
    sample_cost, slab_cost = pool[["cost", "slab_cost"]].to_numpy(float, copy=True).T
    # The pivoted Cholesky factor of `pool_covariance`, with one row per selected sample.
    factor = np.empty((min(max_sample_count, len(pool)), len(pool)))
    selected: dict[int, tuple[float, float]] = {}
    is_selected = np.zeros(len(pool), bool)
    first_indices = pool.index.get_indexer(first_rows)
    for step in range(len(factor)):
        costs = sample_cost + slab_cost
        variance_reductions = np.einsum("ij,ij->j", cross_covariance, cross_covariance) / variances
        if step < len(first_rows):
            best = first_indices[step]
        else:
            is_useful = (costs <= remaining_budget) & (variance_reductions > MIN_VARIANCE_REDUCTION)
            is_useful &= ~is_selected
            if not is_useful.any():
                break
            best = (is_useful * variance_reductions / costs).argmax()
        remaining_budget -= costs[best]
        remaining_variance -= variance_reductions[best]
        selected[pool.index[best]] = costs[best], np.sqrt(max(remaining_variance, 0))
        is_selected[best] = True
        slab_cost[slab == slab[best]] = 0
        std = np.sqrt(variances[best])
        factor[step] = (pool_covariance[best] - factor[:step, best] @ factor[:step]) / std
        cross_covariance -= np.outer(cross_covariance[:, best] / std, factor[step])
        variances = (variances - factor[step] ** 2).clip(1e-8)
    samples = pd.DataFrame(
        [*selected.values()], pd.Index([*selected], int), ["cost", "error"], float
    )
    return samples, float(np.sqrt(max(initial_variance, 0)))

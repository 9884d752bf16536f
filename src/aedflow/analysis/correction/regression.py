"""Predict the errors of all rows from those of a few, with calibrated uncertainties."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aedflow.analysis.correction.features import build_error_features
from aedflow.analysis.correction.gaussian_process import Posterior, TrainingSamples
from aedflow.analysis.correction.outliers import compute_held_out_residuals, fit_robustly

MIN_SAMPLE_COUNT = 3
# The held-out error must be below the model's error by this many standard errors.
MIN_IMPROVEMENT_STANDARD_ERRORS = 1.5
# eV, divided by √(sample count): the improvement that a few samples can show by chance.
CHANCE_IMPROVEMENT_MARGIN = 0.1
MAX_OUTLIER_STD = 1.0  # eV, for a row whose sample is an outlier
MAX_FITTED_SAMPLES = 300  # per material; the cost of a fit is cubic in this count
ONE_SIGMA_COVERAGE = 0.683
CALIBRATION_PRIOR_COUNT = 15  # the weight, in samples, of a calibration factor of 1
CALIBRATION_FACTOR_BOUNDS = (0.5, 3.0)


@dataclass(frozen=True)
class ErrorEstimate:
    """The predicted error of each row. Units are eV."""

    shift: np.ndarray  # to be added to the row's energy
    std: np.ndarray  # of the error that remains after `shift`
    independent_std: np.ndarray  # the part of `std` that `posterior` does not draw
    is_applied: bool  # false if the held-out error shows no improvement; only samples then shift
    posterior: Posterior
    calibration_factor: float  # already included in all σ
    # Each array has one element per sample, in the order of the rows.
    held_out_residuals: np.ndarray
    held_out_stds: np.ndarray
    is_outlier: np.ndarray


def regress_errors(
    table: pd.DataFrame,
    errors: np.ndarray,
    error_stds: np.ndarray,
    formulas: Mapping[str, str],
    point_scales: np.ndarray | None = None,
) -> ErrorEstimate:
    """Fit the Gaussian process to `errors`, and predict the error of every row of `table`.

    Parameters
    ----------
    table
        The columns that `build_error_features` reads.
    errors, error_stds
        Each row's measured error, NaN if it is not a sample, and the σ of that measurement.
    formulas
        The formula of each material whose name is not one.
    point_scales
        The relative size of each row's own error, if it is known to vary.
    """
    errors = np.asarray(errors, float)
    points = np.flatnonzero(np.isfinite(errors))
    target_stds = np.broadcast_to(np.asarray(error_stds, float), errors.shape)[points]
    features = build_error_features(table, formulas, point_scales)
    samples = TrainingSamples(features, points, errors[points], target_stds)

    is_fitted = _subsample_per_material(samples.material_indices)
    is_outlier = np.zeros(len(points), bool)
    adsorbates = table["adsorbate"].iloc[points].to_numpy()[is_fitted]
    posterior, is_outlier[is_fitted] = fit_robustly(samples.select_subset(is_fitted), adsorbates)
    residuals, residual_stds = compute_held_out_residuals(
        posterior, samples, is_fitted & ~is_outlier
    )
    is_applied = _is_improvement(samples.targets[~is_outlier], residuals[~is_outlier])
    measurement_fractions = ((target_stds / residual_stds) ** 2).clip(max=1)
    factor = compute_calibration_factor(residuals / residual_stds, 1 - measurement_fractions)
    posterior = _scale_uncertainty(posterior, factor)

    all_points = np.arange(len(table))
    means, variances = posterior.predict(all_points)
    shift = means.copy() if is_applied else np.zeros_like(means)
    variances += (means - shift) ** 2
    independent_std = posterior.compute_noise_stds(all_points)
    independent_std[points[is_outlier]] = np.abs(residuals[is_outlier]).clip(max=MAX_OUTLIER_STD)
    # A sampled row takes its target, minus the part of the residual due to the target's variance.
    accepted = points[~is_outlier]
    shift[accepted] = (samples.targets - measurement_fractions * residuals)[~is_outlier]
    independent_std[accepted] = (target_stds * np.sqrt(1 - measurement_fractions))[~is_outlier]
    variances[accepted] = 0
    held_out_stds = factor * residual_stds
    if not is_applied:
        held_out_stds = np.hypot(held_out_stds, samples.targets - residuals)
        residuals = samples.targets
    return ErrorEstimate(
        shift,
        np.sqrt(variances + independent_std**2),
        independent_std,
        is_applied,
        posterior,
        factor,
        residuals,
        held_out_stds,
        is_outlier,
    )


def compute_calibration_factor(z_scores: np.ndarray, weights: np.ndarray) -> float:
    """Compute the factor on σ with which 68% of `z_scores` lie within ±1, shrunk toward 1.

    A quantile is used because the errors have heavy tails, for which the RMS gives a σ that is too
    wide for most and still too narrow for the rest.
    """
    if not weights.sum():
        return 1.0
    # A new error exceeds the k-th smallest of n with a probability of 1 − k / (n + 1).
    level = min(ONE_SIGMA_COVERAGE * (1 + 1 / weights.sum()), 1)
    quantile = np.quantile(np.abs(z_scores), level, method="inverted_cdf", weights=weights)
    exponent = weights.sum() / (weights.sum() + CALIBRATION_PRIOR_COUNT)
    return float(np.clip(quantile, *CALIBRATION_FACTOR_BOUNDS) ** exponent)


def _scale_uncertainty(posterior: Posterior, factor: float) -> Posterior:
    """Return the posterior with the same mean, and `factor` times the σ."""
    samples = replace(posterior.samples, target_stds=factor * posterior.samples.target_stds)
    return Posterior(samples, factor * posterior.scales, posterior.material_scales)


def _subsample_per_material(materials: np.ndarray) -> np.ndarray:
    """Return a mask of the samples to fit: at most `MAX_FITTED_SAMPLES` per material, at random."""
    random_keys = pd.Series(np.random.default_rng(0).random(len(materials)))
    return (random_keys.groupby(materials).rank(method="first") <= MAX_FITTED_SAMPLES).to_numpy()


def _is_improvement(raw_errors: np.ndarray, held_out_errors: np.ndarray) -> bool:
    improvements = np.abs(raw_errors) - np.abs(held_out_errors)
    if len(improvements) < MIN_SAMPLE_COUNT:
        return False
    return bool(
        improvements.mean()
        > (MIN_IMPROVEMENT_STANDARD_ERRORS * improvements.std(ddof=1) + CHANCE_IMPROVEMENT_MARGIN)
        / np.sqrt(len(improvements))
    )

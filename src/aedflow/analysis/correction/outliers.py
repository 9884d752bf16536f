"""Fit the Gaussian process to the samples without their outliers."""

import numpy as np
import pandas as pd

from aedflow.analysis.correction.gaussian_process import Posterior, TrainingSamples
from aedflow.analysis.correction.scale_fitting import fit_gaussian_process

SUSPECT_Z_SCORE = 3.0
OUTLIER_Z_SCORE = 4.0
# A poor model has heavy-tailed errors, so an outlier must also far exceed the median residual.
OUTLIER_MEDIAN_RESIDUAL_RATIO = 10
MIN_OUTLIER_RESIDUAL = 0.15  # eV
MAX_OUTLIER_THRESHOLD = 1.0  # eV
MAX_OUTLIER_ROUNDS = 2  # each round rejects at most one sample per material
MAD_TO_STD = 1.48  # for a normal distribution
POOLING_SAMPLE_COUNT = 8  # the weight, in samples, of the prior on each material's scale
MIN_SUPPORTING_SAMPLES = 2  # with fewer other samples of its material, an outlier may be correct


def fit_robustly(samples: TrainingSamples, adsorbates: np.ndarray) -> tuple[Posterior, np.ndarray]:
    """Return the posterior fitted without outliers, and the mask of those outliers.

    An outlier inflates the fitted scales and thereby masks itself, so suspects are tested against a
    fit without them. Only one suspect per material is tested at a time, so that mutually consistent
    samples, such as those of a magnetic material, are all retained.
    """
    deviations = _compute_median_deviations(samples.targets, adsorbates)
    robust_std = 0.0
    if len(deviations) > MIN_SUPPORTING_SAMPLES:
        robust_std = MAD_TO_STD * np.median(deviations)
    is_outlier = np.zeros(len(deviations), bool)
    posterior = fit_gaussian_process(samples)
    for _ in range(MAX_OUTLIER_ROUNDS):
        residuals, stds = compute_held_out_residuals(posterior, samples, ~is_outlier)
        is_suspect = _is_above_threshold(residuals, SUSPECT_Z_SCORE * stds)
        is_suspect |= _is_above_threshold(deviations, SUSPECT_Z_SCORE * robust_std)
        scores = pd.Series(np.abs(residuals) / stds * deviations)[is_suspect & ~is_outlier]
        suspects = scores.groupby(samples.material_indices[scores.index]).idxmax().to_numpy(int)
        if not len(suspects):
            break
        is_trusted = ~is_outlier
        is_trusted[suspects] = False
        residuals, stds = compute_held_out_residuals(
            fit_gaussian_process(samples.select_subset(is_trusted), posterior.scales),
            samples,
            is_trusted,
        )
        median_residual = (
            np.median(np.abs(residuals[is_trusted]))
            if is_trusted.sum() > MIN_SUPPORTING_SAMPLES
            else 0
        )
        thresholds = np.maximum(
            OUTLIER_Z_SCORE * stds,
            min(OUTLIER_MEDIAN_RESIDUAL_RATIO * median_residual, MAX_OUTLIER_THRESHOLD),
        )
        outliers = suspects[_is_above_threshold(residuals, thresholds)[suspects]]
        if not len(outliers):
            break
        is_outlier[outliers] = True
        posterior = fit_gaussian_process(samples.select_subset(~is_outlier), posterior.scales)
    material_scales = _estimate_material_scales(posterior, samples, is_outlier)
    return Posterior(posterior.samples, posterior.scales, material_scales), is_outlier


def compute_held_out_residuals(
    posterior: Posterior, samples: TrainingSamples, is_fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute each target minus a prediction made without it, and the σ of that residual."""
    residuals, stds = np.empty((2, len(is_fitted)))
    residuals[is_fitted], stds[is_fitted] = posterior.compute_leave_one_out_residuals()
    held_out = samples.select_subset(~is_fitted)
    means, variances = posterior.predict(held_out.point_indices)
    residuals[~is_fitted] = held_out.targets - means
    variances += posterior.compute_noise_stds(held_out.point_indices) ** 2 + held_out.target_stds**2
    stds[~is_fitted] = np.sqrt(variances)
    return residuals, stds


def is_isolated_outlier(materials: np.ndarray, is_outlier: np.ndarray) -> np.ndarray:
    """Return whether each sample is its material's only outlier, among enough other samples."""
    groups = pd.Series(is_outlier).groupby(materials)
    is_only_outlier = (groups.transform("sum") == 1) & (
        groups.transform("size") > MIN_SUPPORTING_SAMPLES
    )
    return is_outlier & is_only_outlier.to_numpy()


def _compute_median_deviations(targets: np.ndarray, adsorbates: np.ndarray) -> np.ndarray:
    """Compute the deviations from each adsorbate's median, which includes one zero as a prior."""
    medians = (
        pd.Series(targets).groupby(adsorbates).transform(lambda values: np.median([0, *values]))
    )
    return np.abs(targets - medians.to_numpy())


def _is_above_threshold(residuals: np.ndarray, thresholds: np.ndarray | float) -> np.ndarray:
    return np.abs(residuals) > np.maximum(thresholds, MIN_OUTLIER_RESIDUAL)


def _estimate_material_scales(
    posterior: Posterior, samples: TrainingSamples, is_outlier: np.ndarray
) -> np.ndarray:
    """Estimate the ratio of each material's residuals to the σ that the fit predicts."""
    residuals, stds = compute_held_out_residuals(posterior, samples, ~is_outlier)
    z_scores = np.where(
        is_isolated_outlier(samples.material_indices, is_outlier), SUSPECT_Z_SCORE, residuals / stds
    )
    material_count = len(posterior.material_scales)
    squares = np.bincount(samples.material_indices, z_scores**2, material_count)
    sample_counts = np.bincount(samples.material_indices, minlength=material_count)
    return np.sqrt((POOLING_SAMPLE_COUNT + squares) / (POOLING_SAMPLE_COUNT + sample_counts))

"""Fit the scale of each effect of the Gaussian process to the samples."""

import math

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize

from aedflow.analysis.correction.gaussian_process import Posterior, TrainingSamples

# The prior σ of the logarithm of a factor on all scales, and of a factor on each. A few samples
# show how large a model's errors are, but not how they divide among the effects.
COMMON_LOG_SCALE_STD = 1.0
EFFECT_LOG_SCALE_STD = 0.8
LOG_SCALE_BOUNDS = (-4.0, 4.0)  # of log(scale / prior scale)
MAX_TUNING_SAMPLES = 900  # with more, the scales are fitted to a subset of the materials


class MarginalLikelihood:
    """The likelihood of the samples' targets as a function of the effects' scales."""

    def __init__(self, samples: TrainingSamples) -> None:
        self._samples = samples
        features = samples.features
        count = len(samples.point_indices)
        noise = sparse.diags_array(features.point_scales[samples.point_indices])
        values = sparse.hstack([features.matrix[samples.point_indices], noise], "coo", float)
        effect_count = len(features.prior_scales)
        effects = np.concatenate([features.effect_indices, np.full(count, effect_count - 1)])
        # With one block of rows per effect, the product has each effect's covariance as a block.
        stacked = sparse.csr_array(
            (values.data, (effects[values.col] * count + values.row, values.col)),
            (effect_count * count, values.shape[1]),
        )
        blocks = (stacked @ stacked.T).tocoo()
        self._kernels = sparse.csr_array(  # one flattened block per row
            (blocks.data, (blocks.row // count, blocks.row % count * count + blocks.col % count)),
            (effect_count, count**2),
        )

    def compute_log_likelihood(self, scales: np.ndarray) -> tuple[float, np.ndarray]:
        """Compute the log likelihood, less a constant, and its gradient in the log scales."""
        targets = self._samples.targets
        covariance = (scales**2 @ self._kernels).reshape(len(targets), len(targets))
        factor = cholesky(covariance + np.diag(self._samples.target_stds**2), lower=True)
        inverse = lapack.dpotri(factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        duals = inverse @ targets
        gradient = scales**2 * (self._kernels @ (np.outer(duals, duals) - inverse).ravel())
        return -duals @ targets / 2 - np.log(factor.diagonal()).sum(), gradient


def fit_gaussian_process(
    samples: TrainingSamples, initial_scales: np.ndarray | None = None
) -> Posterior:
    """Fit the maximum a posteriori scales, under a log-normal prior around `prior_scales`."""
    prior_scales = samples.features.prior_scales
    material_scales = np.ones(samples.features.material_indices.max() + 1)
    if not len(samples.point_indices):
        return Posterior(samples, prior_scales, material_scales)
    stride = math.ceil(len(samples.point_indices) / MAX_TUNING_SAMPLES)
    material_ranks = np.unique(samples.material_indices, return_inverse=True)[1]
    likelihood = MarginalLikelihood(samples.select_subset(material_ranks % stride == 0))
    prior_precision = np.linalg.inv(
        COMMON_LOG_SCALE_STD**2 + EFFECT_LOG_SCALE_STD**2 * np.eye(len(prior_scales))
    )

    def compute_loss(log_scales: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = likelihood.compute_log_likelihood(prior_scales * np.exp(log_scales))
        prior_gradient = prior_precision @ log_scales
        return log_scales @ prior_gradient / 2 - value, prior_gradient - gradient

    if initial_scales is None:
        initial_scales = prior_scales
    result = minimize(
        compute_loss,
        np.log(initial_scales / prior_scales),
        jac=True,
        method="L-BFGS-B",
        bounds=[LOG_SCALE_BOUNDS] * len(prior_scales),
        options={"ftol": 1e-5, "gtol": 0.02, "maxfun": 60},
    )
    return Posterior(samples, prior_scales * np.exp(result.x), material_scales)

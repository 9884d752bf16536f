"""A Gaussian process whose kernel is a sum of shared and per-material effects.

Each effect is a set of features with independent normal weights of one scale. Given the shared
weights, the materials are independent, so the cost is linear in their number. A million points can
be predicted with variances and drawn jointly, which neither scikit-learn's Gaussian process nor the
nanoclusters' kernel ridge regression can do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, lapack

ROWS_PER_CHUNK = 1200
DRAWS_PER_CHUNK = 16


@dataclass(frozen=True)
class ErrorFeatures:
    """The sparse features of all points. The features shared by all materials come first."""

    matrix: sparse.csr_array  # (points, features)
    material_indices: np.ndarray  # (points,) numbered from 0
    effect_indices: np.ndarray  # (features,) the effect that each belongs to
    shared_count: int  # the number of shared features
    owner_indices: np.ndarray  # the material of each per-material feature
    prior_scales: np.ndarray  # (effects + 1,); the last is the scale of the per-point noise
    point_scales: np.ndarray  # (points,) factors of the noise and the per-material features

    def to_dense(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features that `points` use, and their values as (point, used feature)."""
        submatrix = self.matrix[points]
        used = _find_used_columns(submatrix)
        positions = np.empty(self.matrix.shape[1], submatrix.indices.dtype)
        positions[used] = np.arange(len(used))
        indices = positions.take(submatrix.indices)
        shape = len(points), len(used)
        return used, sparse.csr_array(
            (submatrix.data, indices, submatrix.indptr), shape, float
        ).toarray()


class _Block(NamedTuple):
    """The samples of one material."""

    material: int
    samples: np.ndarray  # indices among all samples
    shared: np.ndarray  # indices into `TrainingSamples.shared_features`
    shared_values: np.ndarray
    local: np.ndarray  # the indices of the per-material features
    local_values: np.ndarray


@dataclass(frozen=True)
class TrainingSamples:
    """The observed targets at a subset of the points."""

    features: ErrorFeatures
    point_indices: np.ndarray
    targets: np.ndarray
    target_stds: np.ndarray  # the measurement σ of each target

    def select_subset(self, mask: np.ndarray) -> "TrainingSamples":
        """Return the samples selected by the boolean array `mask`."""
        return TrainingSamples(
            self.features,
            self.point_indices[mask],
            self.targets[mask],
            self.target_stds[mask],
        )

    @cached_property
    def material_indices(self) -> np.ndarray:
        """The material of each sample."""
        return self.features.material_indices[self.point_indices]

    @cached_property
    def shared_features(self) -> np.ndarray:
        """The sorted indices of the shared features that occur in the samples."""
        used = np.unique(self.features.matrix[self.point_indices].indices)
        return used[used < self.features.shared_count]

    @cached_property
    def blocks(self) -> list[_Block]:
        """The samples and their dense features, grouped by material."""
        blocks = []
        for material, samples in _group_indices(self.material_indices):
            used, values = self.features.to_dense(self.point_indices[samples])
            shared_count = used.searchsorted(self.features.shared_count)
            indices = self.shared_features.searchsorted(used[:shared_count])
            blocks.append(
                _Block(
                    material,
                    samples,
                    indices,
                    values[:, :shared_count],
                    used[shared_count:],
                    values[:, shared_count:],
                )
            )
        return blocks


class Posterior:
    """The posterior at all points, given the samples and the scale of each effect.

    `material_scales` has one factor per material, which multiplies the scales of its per-material
    effects and of its noise.
    """

    def __init__(
        self, samples: TrainingSamples, scales: np.ndarray, material_scales: np.ndarray
    ) -> None:
        self.samples = samples
        self.scales = scales
        self.material_scales = material_scales
        self._noise = np.hypot(self.compute_noise_stds(samples.point_indices), samples.target_stds)
        self._blocks = {block.material: self._scale_block(block) for block in samples.blocks}
        self._inverses = {}  # of each material's covariance, conditional on the shared weights
        precision = np.eye(len(samples.shared_features))
        information = np.zeros(len(samples.shared_features))
        for material, block in self._blocks.items():
            noise = np.diag(self._noise[block.samples] ** 2)
            covariance = block.local_values @ block.local_values.T + noise
            inverse = self._inverses[material] = np.linalg.inv(covariance)
            weighted = inverse @ block.shared_values
            precision[np.ix_(block.shared, block.shared)] += block.shared_values.T @ weighted
            information[block.shared] += samples.targets[block.samples] @ weighted
        factor = cholesky(precision, lower=True)
        self._root = lapack.dtrtri(factor, lower=True)[0].T if len(factor) else factor
        self._covariance = self._root @ self._root.T  # of the shared weights, in scale units
        self._mean = self._covariance @ information

    def compute_noise_stds(self, points: np.ndarray) -> np.ndarray:
        """Compute the σ of the error that each of `points` shares with no other point."""
        features = self.samples.features
        material_scales = self.material_scales[features.material_indices[points]]
        return np.asarray(self.scales[-1] * material_scales * features.point_scales[points])

    def _scale_block(self, block: _Block) -> _Block:
        return block._replace(
            shared_values=block.shared_values
            * self._get_feature_scales(self.samples.shared_features[block.shared]),
            local_values=block.local_values
            * self._get_feature_scales(block.local)
            * self.material_scales[block.material],
        )

    def _get_feature_scales(self, features: np.ndarray) -> np.ndarray:
        return self.scales[self.samples.features.effect_indices[features]]

    def _solve_blocks(self) -> Iterator[tuple[_Block, np.ndarray, np.ndarray]]:
        """Yield each block with its part of K⁻¹y and of K⁻¹, where K is the samples' covariance."""
        for material, block in self._blocks.items():
            inverse = self._inverses[material]
            weighted = inverse @ block.shared_values
            duals = inverse @ self.samples.targets[block.samples]
            duals -= weighted @ self._mean[block.shared]
            shared = self._covariance[np.ix_(block.shared, block.shared)]
            yield block, duals, inverse - weighted @ shared @ weighted.T

    def compute_leave_one_out_residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute each target minus its leave-one-out prediction, and the σ of that residual."""
        residuals, stds = np.empty((2, len(self.samples.point_indices)))
        for block, duals, inverse in self._solve_blocks():
            residuals[block.samples] = duals / inverse.diagonal()
            stds[block.samples] = inverse.diagonal() ** -0.5
        return residuals, stds

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predict the mean and variance at `points`, excluding the per-point noise."""
        means, variances = np.empty((2, len(points)))
        features = self.samples.features
        for material, indices in _group_indices(features.material_indices[points]):
            used, mean, covariance = self._compute_weight_posterior(material, points[indices])
            # The first feature is the adsorbate. Its points use few of the material's features.
            first_features = features.matrix.indices[features.matrix.indptr[points[indices]]]
            indices = indices[first_features.argsort(kind="stable")]
            for chunk in np.split(indices, range(ROWS_PER_CHUNK, len(indices), ROWS_PER_CHUNK)):
                chunk_used, values = features.to_dense(points[chunk])
                columns = used.searchsorted(chunk_used)
                means[chunk] = values @ mean[columns]
                weighted = values @ covariance[np.ix_(columns, columns)]
                variances[chunk] = np.einsum("ij,ij->i", weighted, values)
        return means, variances.clip(0)

    def _compute_weight_posterior(
        self, material: int, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the features of `points` and the material's samples, and their weights' moments.

        The mean and the covariance include the scales.
        """
        features = self.samples.features
        block = self._blocks.get(material)
        sampled = self.samples.point_indices[block.samples] if block else np.empty(0, int)
        used = _find_used_columns(features.matrix[np.concatenate([sampled, points])])
        is_local = used >= features.shared_count
        scales = self._get_feature_scales(used) * np.where(
            is_local, self.material_scales[material], 1
        )
        mean = np.zeros(len(used))
        covariance = np.eye(len(used))
        observed = np.flatnonzero(np.isin(used, self.samples.shared_features))
        indices = self.samples.shared_features.searchsorted(used[observed])
        mean[observed] = self._mean[indices]
        covariance[np.ix_(observed, observed)] = self._covariance[np.ix_(indices, indices)]
        if block:  # the same update as in `generate_draws`
            sample_values = np.zeros((len(sampled), len(used)))
            shared_columns = used.searchsorted(self.samples.shared_features[block.shared])
            sample_values[:, shared_columns] = block.shared_values
            sample_values[:, used.searchsorted(block.local)] = block.local_values
            gain = (sample_values * is_local).T @ self._inverses[material]
            mean += gain @ (self.samples.targets[block.samples] - sample_values @ mean)
            noise = gain * self._noise[block.samples]
            covariance -= gain @ (sample_values @ covariance)
            covariance += noise @ noise.T - (covariance @ sample_values.T) @ gain.T
        return used, scales * mean, covariance * np.outer(scales, scales)

    def compute_covariance(self, coefficients: sparse.csr_array) -> np.ndarray:
        """Compute the covariance of linear combinations of points, including the noise.

        `coefficients` has the shape (combination, point).
        """
        samples = self.samples
        features = self.samples.features
        scales = sparse.diags_array(self._get_all_scales())
        values = (coefficients.astype(np.float32) @ features.matrix) @ scales
        all_points = np.arange(len(features.material_indices))
        noise = coefficients @ sparse.diags_array(self.compute_noise_stds(all_points))
        unobserved_features = np.setdiff1d(
            np.arange(len(features.effect_indices)), samples.shared_features
        )
        prior_factor = sparse.hstack([values[:, unobserved_features], noise], "csr")
        covariance = (prior_factor @ prior_factor.T).toarray()
        if not self._blocks:
            return covariance
        # A material's samples constrain its weights only through the residual of the shared ones.
        sample_values = (
            features.matrix[samples.point_indices[samples.material_indices.argsort(kind="stable")]]
            @ scales
        )
        local_covariance = (
            values[:, features.shared_count :] @ sample_values[:, features.shared_count :].T
        )
        local_gain = local_covariance @ sparse.block_diag(list(self._inverses.values()), "csr")
        shared = (
            values[:, samples.shared_features]
            - local_gain @ sample_values[:, samples.shared_features]
        ) @ self._root
        return covariance - (local_gain @ local_covariance.T).toarray() + shared @ shared.T

    def _get_all_scales(self) -> np.ndarray:
        features = self.samples.features
        scales = self.scales[features.effect_indices]
        scales[features.shared_count :] *= self.material_scales[features.owner_indices]
        return scales

    def generate_draws(self, points: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield joint posterior draws at `points` indefinitely, excluding the per-point noise.

        The shared weights are drawn from their posterior. Per-material weights are drawn from their
        prior and then updated with the draw's residuals at the samples (Matheron's rule).
        """
        samples = self.samples
        features = self.samples.features
        scales = self._get_all_scales()[:, None]
        blocks = list(self._blocks.values())
        local_features = np.array([feature for block in blocks for feature in block.local], int)
        order = samples.material_indices.argsort(kind="stable")
        gains = [block.local_values.T @ self._inverses[block.material] for block in blocks]
        gain = sparse.block_diag(gains or [np.empty((0, 0))], "csr")
        sample_values = features.matrix[samples.point_indices]
        noise = self._noise[:, None]
        selection: slice | np.ndarray
        if 2 * len(points) < len(features.material_indices):
            matrix = features.matrix[points]
            selection = slice(None)
        else:  # a copy of most rows would take too much memory
            matrix = features.matrix
            selection = points
        while True:
            weights = rng.standard_normal((len(scales), DRAWS_PER_CHUNK))
            weights[samples.shared_features] = (
                self._mean[:, None] + self._root @ weights[samples.shared_features]
            )
            residuals = rng.normal(
                samples.targets[:, None] - sample_values @ (weights * scales), noise
            )
            weights[local_features] += gain @ residuals[order]
            draws = matrix @ (weights * scales).astype(np.float32)
            for draw in draws.T:
                yield draw[selection]


def build_prior(features: ErrorFeatures) -> Posterior:
    """Build the distribution without any samples."""
    no_samples = TrainingSamples(features, np.empty(0, int), np.empty(0), np.empty(0))
    return Posterior(
        no_samples, features.prior_scales, np.ones(features.material_indices.max() + 1)
    )


def _find_used_columns(matrix: sparse.csr_array) -> np.ndarray:
    """Return the sorted columns with a stored value. This is several times faster than sorting."""
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    return np.flatnonzero(is_used)


def _group_indices(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value of `labels` with the indices at which it occurs."""
    order = labels.argsort(kind="stable")
    distinct, group_starts = np.unique(labels[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, group_starts[1:]), strict=False)

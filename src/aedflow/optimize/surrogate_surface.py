"""Model the energy around the current point from the last few energies and gradients.

Coordinates are scaled so that the model Hessian is the identity (their unit is √eV). The energy is
that harmonic model plus a Gaussian process with a Matérn 5/2 kernel. Unlike a quasi-Newton update,
this uses all points at once, and can follow a curved or steepening valley.
"""

from typing import NamedTuple

import numpy as np

from aedflow.optimize.compilation import compile_entry_point, kernel
from aedflow.optimize.linear_algebra import (
    add_scaled,
    combine_rows,
    compute_dot,
    copy_vector,
    factorize_cholesky,
    solve_cholesky,
)

KERNEL_DECAY_RATE = 5**0.5 / 4  # length scale of 4 √eV
PRIOR_CURVATURE = 0.8  # of the harmonic part; the model Hessian is too stiff far from the minimum
ENERGY_ERROR = 1e-3  # eV; small float32 energy differences are less reliable than gradients
GRADIENT_ERROR = 0.01  # relative to the current gradient
DIFFERENCE_STEP = 1e-4  # √eV


class Surrogate(NamedTuple):
    """An energy surface in eV, relative to that of the current point, which is the origin."""

    points: np.ndarray  # (points, dimensions)
    weights: np.ndarray  # (points, 1 + dimensions), of each point's energy and gradient
    linear: np.ndarray  # (dimensions,), the gradient of the harmonic part
    quadratic: np.ndarray  # (dimensions, dimensions), its Hessian


@kernel
def _evaluate_matern(squared_distance: float) -> tuple[float, float, float]:
    """Evaluate the kernel k(r) and the results of applying -(1/r) d/dr to it once and twice."""
    scaled = KERNEL_DECAY_RATE * np.sqrt(squared_distance)
    decay = np.exp(-scaled)
    squared_rate = KERNEL_DECAY_RATE * KERNEL_DECAY_RATE
    return (
        (1 + scaled + scaled * scaled / 3) * decay,
        squared_rate / 3 * (1 + scaled) * decay,
        squared_rate * squared_rate / 3 * decay,
    )


@kernel
def _factorize_covariances(
    points: np.ndarray, span: int, gradient_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Factorize the covariances of the data at `points`, which are zero beyond `span` dimensions.

    The first matrix is of each point's energy and first `span` gradient components. Each further
    component is independent of all others, and has the second matrix, of shape (points, points).
    """
    point_count, block_size = len(points), 1 + span
    coupled = np.zeros((point_count * block_size, point_count * block_size))
    transverse = np.zeros((point_count, point_count))
    offset = np.zeros(span)
    for i in range(point_count):
        row = i * block_size
        for j in range(i, point_count):
            column = j * block_size
            for a in range(span):
                offset[a] = points[i, a] - points[j, a]
            value, slope, curvature = _evaluate_matern(compute_dot(offset, offset))
            coupled[row, column], transverse[i, j] = value, slope
            if i == j:
                coupled[row, column] += ENERGY_ERROR * ENERGY_ERROR
                transverse[i, j] += gradient_variance
            for a in range(span):
                coupled[row, column + 1 + a] = slope * offset[a]
                coupled[row + 1 + a, column] = -slope * offset[a]
                for b in range(span):
                    coupled[row + 1 + a, column + 1 + b] = -curvature * offset[a] * offset[b]
                coupled[row + 1 + a, column + 1 + a] += transverse[i, j]
    factorize_cholesky(coupled)
    factorize_cholesky(transverse)
    return coupled, transverse


@kernel
def _solve_weights(points: np.ndarray, residuals: np.ndarray, gradient_variance: float) -> None:
    """Overwrite `residuals`, of shape (points, 1 + dimensions), with the process's weights."""
    point_count, dimension_count = points.shape
    span = 0
    for point in range(point_count):
        for dimension in range(span, dimension_count):
            if points[point, dimension] != 0:
                span = dimension + 1
    coupled, transverse = _factorize_covariances(points, span, gradient_variance)
    solution = np.zeros(len(coupled))
    for point in range(point_count):
        for column in range(1 + span):
            solution[point * (1 + span) + column] = residuals[point, column]
    solve_cholesky(coupled, solution)
    for point in range(point_count):
        for column in range(1 + span):
            residuals[point, column] = solution[point * (1 + span) + column]
    for column in range(1 + span, 1 + dimension_count):
        for point in range(point_count):
            solution[point] = residuals[point, column]
        solve_cholesky(transverse, solution)
        for point in range(point_count):
            residuals[point, column] = solution[point]


@kernel
def fit_surrogate(
    points: np.ndarray,
    energies: np.ndarray,
    gradients: np.ndarray,
    current_index: int,
    prior_hessian: np.ndarray,
) -> Surrogate:
    """Fit a surrogate to rows of points and gradients; the one at `current_index` is the origin."""
    point_count, dimension_count = points.shape
    linear = gradients[current_index]
    weights = np.zeros((point_count, 1 + dimension_count))
    for point in range(point_count):
        harmonic = combine_rows(points[point], prior_hessian)
        prior_energy = compute_dot(points[point], linear) + compute_dot(points[point], harmonic) / 2
        weights[point, 0] = (energies[point] - energies[current_index]) - prior_energy
        for a in range(dimension_count):
            weights[point, 1 + a] = gradients[point, a] - linear[a] - harmonic[a]
    gradient_variance = GRADIENT_ERROR * GRADIENT_ERROR * compute_dot(linear, linear) + 1e-12
    _solve_weights(points, weights, gradient_variance)
    return Surrogate(points, weights, linear, prior_hessian)


@kernel
def _predict(surrogate: Surrogate, position: np.ndarray, gradient: np.ndarray) -> float:
    """Return the energy at `position`, and write its gradient to `gradient`."""
    points, weights, linear, quadratic = surrogate
    energy = 0.0
    for a in range(len(position)):
        component = linear[a]
        for b in range(len(position)):
            component += quadratic[a, b] * position[b]
        gradient[a] = component
        energy += position[a] * (linear[a] + component) / 2
    for i in range(len(points)):
        projection = squared_distance = 0.0
        for a in range(len(position)):
            offset = position[a] - points[i, a]
            squared_distance += offset * offset
            projection += weights[i, 1 + a] * offset
        value, slope, curvature = _evaluate_matern(squared_distance)
        energy += value * weights[i, 0] + slope * projection
        radial = slope * weights[i, 0] + curvature * projection
        for a in range(len(position)):
            gradient[a] += slope * weights[i, 1 + a] - radial * (position[a] - points[i, a])
    return energy


@kernel
def minimize_surrogate(surrogate: Surrogate) -> tuple[np.ndarray, float]:
    """Find the minimum nearest to the origin by Barzilai-Borwein steps, and the energy decrease."""
    size = len(surrogate.linear)
    position, gradient = np.zeros(size), np.zeros(size)
    trial, trial_gradient = np.zeros(size), np.zeros(size)
    initial_energy = energy = _predict(surrogate, position, gradient)
    step_size = 0.5
    squared_tolerance = 1e-5 * compute_dot(gradient, gradient)
    for _ in range(100):
        copy_vector(trial, position)
        add_scaled(trial, -step_size, gradient)
        trial_energy = _predict(surrogate, trial, trial_gradient)
        if not trial_energy < energy + 0.05 * (initial_energy - energy):
            step_size /= 3
            continue
        squared_norm = compute_dot(gradient, gradient)
        overlap = compute_dot(gradient, trial_gradient)
        copy_vector(position, trial)
        copy_vector(gradient, trial_gradient)
        energy = trial_energy
        if compute_dot(gradient, gradient) <= squared_tolerance:
            break
        step_size *= squared_norm / max(squared_norm - overlap, 0.1 * squared_norm)
    return position, initial_energy - energy


@compile_entry_point
def build_surrogate(
    points: np.ndarray,
    energies: np.ndarray,
    gradients: np.ndarray,
    current_index: int,
    prior_hessian: np.ndarray,
) -> Surrogate:
    """Call the kernel `fit_surrogate` from Python."""
    return fit_surrogate(points, energies, gradients, current_index, prior_hessian)


@compile_entry_point
def predict_derivatives(
    surrogate: Surrogate, position: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Predict the energy, the gradient and, by forward differences, the Hessian at `position`."""
    size = len(position)
    gradient, displaced, hessian = np.zeros(size), np.zeros(size), np.zeros((size, size))
    energy = _predict(surrogate, position, gradient)
    for a in range(size):
        copy_vector(displaced, position)
        displaced[a] += DIFFERENCE_STEP
        _predict(surrogate, displaced, hessian[a])
        add_scaled(hessian[a], -1.0, gradient)
    for a in range(size):
        for b in range(a + 1):
            hessian[a, b] = hessian[b, a] = (hessian[a, b] + hessian[b, a]) / (2 * DIFFERENCE_STEP)
    return energy, gradient, hessian

"""Find the saddle point of a surrogate along a given direction, within a trust radius.

Vectors are in the surrogate's coordinates. "Transverse" means orthogonal to the direction.
"""

import numpy as np

from aedflow.optimize.compilation import compile_entry_point
from aedflow.optimize.linear_algebra import (
    add_scaled,
    combine_rows,
    compute_dot,
    compute_max_length,
    copy_vector,
    factorize_cholesky,
    solve_cholesky,
)
from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.surrogate_surface import Surrogate, predict_derivatives

MIN_TRANSVERSE_CURVATURE = 0.02  # relative to the model Hessian


def find_surrogate_saddle(
    surrogate: Surrogate,
    direction: np.ndarray,
    basis: np.ndarray,
    trust_radius: float,
    max_climb: float,
) -> np.ndarray:
    """Maximize along the unit vector `direction` within ±`max_climb`, and minimize transversely.

    Uses Newton's method, with a restraint on all atoms that grows until the step nearly fits
    `trust_radius`, in Å. `basis` has the Cartesian displacement of each coordinate as a row.
    """
    direction = np.array(direction, order="C")
    along = np.outer(direction, direction)
    transverse = np.eye(len(direction)) - along
    transverse_basis = transverse @ basis
    metric = transverse_basis @ transverse_basis.T
    position, restraint = np.zeros(len(direction)), 0.0
    for _ in range(5):
        _, gradient, hessian = predict_derivatives(surrogate, position)
        # `along` makes the matrix regular, and does not affect a transverse solution.
        curvatures, modes = np.linalg.eigh(transverse @ hessian @ transverse + along)
        convex = (modes * np.maximum(np.abs(curvatures), MIN_TRANSVERSE_CURVATURE)) @ modes.T
        trial, restraint = _take_newton_step(
            (position, gradient, hessian),
            (direction, convex, metric),
            basis,
            restraint,
            float(trust_radius),
            float(max_climb),
        )
        change, position = trial - position, trial
        if change @ change < 0.03**2 * (position @ position):
            break
    return position * trust_radius / max(trust_radius, compute_max_norm(position @ basis))


@compile_entry_point
def _take_newton_step(
    expansion: tuple[np.ndarray, np.ndarray, np.ndarray],
    subspaces: tuple[np.ndarray, np.ndarray, np.ndarray],
    basis: np.ndarray,
    restraint: float,
    trust_radius: float,
    max_climb: float,
) -> tuple[np.ndarray, float]:
    """Return the next position, and the increased `restraint`, in eV/Å², with which it fits."""
    position, gradient, hessian = expansion
    direction, transverse_hessian, transverse_metric = subspaces
    size = len(position)
    coupling = combine_rows(direction, hessian)
    slope, curvature = compute_dot(direction, gradient), compute_dot(direction, coupling)
    add_scaled(coupling, -curvature, direction)
    climbed = compute_dot(direction, position)
    factor = np.zeros((size, size))
    relaxation, response, trial = np.zeros(size), np.zeros(size), np.zeros(size)
    for _ in range(9):
        for row in range(size):
            copy_vector(factor[row], transverse_hessian[row])
            add_scaled(factor[row], restraint, transverse_metric[row])
            relaxation[row] = gradient[row] - slope * direction[row]
            relaxation[row] += restraint * compute_dot(transverse_metric[row], position)
        factorize_cholesky(factor)
        solve_cholesky(factor, relaxation)
        copy_vector(response, coupling)
        solve_cholesky(factor, response)
        # The slope and the curvature along `direction`, with the transverse coordinates relaxed.
        relaxed_slope = slope - compute_dot(coupling, relaxation)
        relaxed_curvature = curvature - compute_dot(coupling, response)
        target = climbed + relaxed_slope / max(-relaxed_curvature, 0.03)
        climb = min(max(target, -max_climb), max_climb) - climbed
        for row in range(size):
            trial[row] = position[row] + climb * (direction[row] - response[row]) - relaxation[row]
        if compute_max_length(combine_rows(trial, basis)) < 1.2 * trust_radius:
            break
        restraint = max(0.03, 3 * restraint)
    return trial, restraint

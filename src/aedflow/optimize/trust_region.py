"""Step a batch of structures, each to the minimum of its surrogate within a trust radius."""

from typing import NamedTuple

import numpy as np

from aedflow.optimize.compilation import cache_numba_type, compile_entry_point, kernel
from aedflow.optimize.history import History, Projection, decompose_gradient, project_history
from aedflow.optimize.linear_algebra import (
    add_scaled,
    combine_rows,
    compute_dot,
    compute_max_length,
)
from aedflow.optimize.model_hessian import ModelHessian, follow_curvilinear_step, linearize_model
from aedflow.optimize.surrogate_surface import PRIOR_CURVATURE, fit_surrogate, minimize_surrogate

# Points. It exceeds the five consecutive rejections that lead from the max to the min radius.
HISTORY_LENGTH = 8
# Å, max displacement of an atom.
INITIAL_TRUST_RADIUS = 0.4
MIN_TRUST_RADIUS = 0.03
MAX_TRUST_RADIUS = 0.8
ENERGY_NOISE = 3e-4  # eV
MAX_ENERGY_INCREASE = 0.02  # eV; a step that raises the energy by more is rejected


class StepState(NamedTuple):
    """The scalar state of a relaxation after a step."""

    step_count: int = 0  # step k overwrites the row k % HISTORY_LENGTH of the history
    accepted_index: int = 0  # the row from which the last step started
    trust_radius: float = INITIAL_TRUST_RADIUS
    step_length: float = 0.0  # Å
    predicted_decrease: float = 0.0  # eV; NaN if no finite step exists
    drift: float = 0.0  # Å, max displacement of an atom from the model Hessian's origin


@cache_numba_type
class StepInput(NamedTuple):
    """One structure's arguments of `step_structures`."""

    model: ModelHessian
    history: History  # updated in place
    is_model_new: bool  # if true, the history's gradients are decomposed again
    state: StepState
    positions: np.ndarray  # (atoms, 3) Å, updated in place
    energy: float  # eV
    forces: np.ndarray  # (atoms, 3) eV/Å


@kernel
def _update_trust_radius(state: StepState, energy_change: float) -> float:
    """Return the trust radius after a step that changed the energy by `energy_change`."""
    if energy_change > ENERGY_NOISE:
        return max(MIN_TRUST_RADIUS, state.step_length / 2)
    if (
        energy_change < -0.5 * state.predicted_decrease
        and state.step_length > 0.7 * state.trust_radius
    ):
        return min(MAX_TRUST_RADIUS, 2 * state.trust_radius)
    return state.trust_radius


@kernel
def _compute_restrained_step(
    projection: Projection, energies: np.ndarray, current_index: int, trust_radius: float
) -> tuple[np.ndarray, float]:
    """Increase a restraint on all atoms until the step nearly fits `trust_radius`.

    Returns the Cartesian step and the predicted energy decrease without that restraint.
    """
    basis, points, gradients = projection
    hessian = np.zeros((len(basis), len(basis)))
    for a in range(len(basis)):
        hessian[a, a] = PRIOR_CURVATURE if len(points) > 1 else 1.0
    surrogate = fit_surrogate(points, energies, gradients, current_index, hessian)
    restraint = 0.0  # eV/Å²
    while True:
        minimum, decrease = minimize_surrogate(surrogate)
        step = combine_rows(minimum, basis)
        if not 1.3 * trust_radius < compute_max_length(step) < np.inf:
            return step, decrease + restraint * compute_dot(step, step) / 2
        increment = max(0.03, 3 * restraint) - restraint
        restraint += increment
        for a in range(len(basis)):
            for b in range(a + 1):
                surrogate.quadratic[a, b] += increment * compute_dot(basis[a], basis[b])
                surrogate.quadratic[b, a] = surrogate.quadratic[a, b]


@kernel
def _step_structure(structure: StepInput) -> StepState:
    """Record a force call, accept or reject the step that led to it, and take the next."""
    model, history, is_model_new, state, positions, energy, forces = structure
    row = state.step_count % HISTORY_LENGTH
    point_count = min(state.step_count + 1, HISTORY_LENGTH)
    current_index, trust_radius = row, state.trust_radius
    if state.step_count:
        energy_change = energy - history.energies[state.accepted_index]
        # Steps at the min radius are always accepted: the forces may not be the energy's gradient.
        if energy_change >= MAX_ENERGY_INCREASE and trust_radius != MIN_TRUST_RADIUS:
            current_index = state.accepted_index
        trust_radius = _update_trust_radius(state, energy_change)

    history.energies[row] = energy
    for index, atom in enumerate(model.free_indices):
        for axis in range(3):
            history.x[row, 3 * index + axis] = positions[atom, axis]
            history.gradients[row, 3 * index + axis] = -forces[atom, axis]
    coordinates = decompose_gradient(model, history, row)
    for index in range(point_count):
        if is_model_new and index != row:
            decompose_gradient(model, history, index)
    if current_index != row:
        coordinates = linearize_model(model, history.x[current_index])

    no_rows = np.zeros((0, 0))
    projection = project_history(model, history, point_count, current_index, coordinates, no_rows)
    linear_step, decrease = _compute_restrained_step(
        projection, history.energies, current_index, trust_radius
    )
    length = compute_max_length(linear_step)
    scale = trust_radius / max(length, trust_radius)
    for index in range(len(linear_step)):
        linear_step[index] *= scale
    x = follow_curvilinear_step(model, coordinates, linear_step)
    if np.isfinite(compute_dot(x, x) + decrease):
        for index, atom in enumerate(model.free_indices):
            for axis in range(3):
                positions[atom, axis] = x[3 * index + axis]
    else:
        decrease = np.nan
    add_scaled(x, -1.0, model.origin)
    drift = compute_max_length(x)
    return StepState(
        state.step_count + 1, current_index, trust_radius, scale * length, scale * decrease, drift
    )


@compile_entry_point
def step_structures(structures: list[StepInput]) -> list[StepState]:
    """Take one step of each structure, independently of the others."""
    return [_step_structure(structure) for structure in structures]

"""Climb to the saddle point at which one bond breaks, without end points.

Each step maximizes the surrogate energy along a reaction coordinate and minimizes it in all other
directions. The coordinate is the bond length. For a short bond it includes the approach to the
surface, because H2 and formate pass their saddle points before the bond stretches.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from aedflow.optimize.atoms_copies import build_force_request
from aedflow.optimize.batch import Calculation, PredictionError
from aedflow.optimize.hessian_terms import build_hessian_terms
from aedflow.optimize.history import allocate_history, project_new_history
from aedflow.optimize.model_hessian import apply_curvilinear_step, build_model_hessian
from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.surrogate_saddle import find_surrogate_saddle
from aedflow.optimize.surrogate_surface import (
    PRIOR_CURVATURE,
    build_surrogate,
    predict_derivatives,
)
from aedflow.structures.tags import FIXED

RUNNING, CONVERGED, UNCONVERGED = "running", "converged", "unconverged"
# The energy still rises at the shortest or at the longest bond length.
BOND_FORMED, BOND_BROKEN = "bond formed", "bond broken"

SADDLE_FMAX = 0.05  # eV/Å
MAX_FORCE_CALLS = 50
HISTORY_LENGTH = 10  # points
H2_BOND_LENGTH = 0.76  # Å; the covalent radii give only 0.62
MAX_BOND_EXTENSION = 1.8  # Å
# eV/Å², of the breaking bond in the model Hessian and in the surrogate's prior.
BOND_STIFFNESS = 10.0
BOND_CURVATURE = -4.0
MIN_RELATIVE_CURVATURE = -0.5  # of the prior, relative to the model Hessian
HEIGHT_WEIGHT_RANGE = 0.6  # Å of bond extension over which `height_weight` falls to zero
# Å, max displacement of an atom.
INITIAL_TRUST_RADIUS = 0.3
MIN_TRUST_RADIUS = 0.08
MAX_TRUST_RADIUS = 0.4
MAX_COORDINATE_STEP = 0.2  # Å
DAMPED_STEP_COUNT = 2  # the slope along the coordinate is unreliable in an unrelaxed structure
MODE_FOLLOWING_START = 20  # force calls; then the surrogate's negative mode is the coordinate
MODE_FOLLOWING_TRUST_RADIUS = 0.15


@dataclass(frozen=True)
class ClimbState:
    """The complete state of a climb between force calls. Field names are serialized in journals."""

    positions: np.ndarray  # of the next force call if running, and otherwise of the last one
    # The last few force calls: coordinates and gradients of the free atoms, and total energies.
    coordinates: np.ndarray
    gradients: np.ndarray
    energies: np.ndarray
    status: str = RUNNING
    force_calls: int = 0
    trust_radius: float = INITIAL_TRUST_RADIUS
    predicted_change: float = 0.0  # eV, from the last force call to `positions`
    failure: str = ""
    height_weight: float = 1.0  # in the reaction coordinate of an unstretched bond
    min_extension: float = 0.0  # Å; a shorter bond has formed

    @classmethod
    def from_atoms(cls, atoms: Atoms) -> "ClimbState":
        """Build the state before the first force call."""
        no_rows = np.empty((0, 3 * int((atoms.get_tags() != FIXED).sum())))
        return cls(atoms.positions.copy(), no_rows, no_rows, np.empty(0))

    @property
    def energy(self) -> float:
        """The total energy at `positions` in eV, which is a prediction while running."""
        return float(self.energies[-1] + self.predicted_change)


def measure_bond_extension(atoms: Atoms, bond: tuple[int, int]) -> float:
    """Return the length of `bond` minus that of a single bond, in Å, ignoring periodic images."""
    single_bond_length = max(covalent_radii[atoms.numbers[list(bond)]].sum(), H2_BOND_LENGTH)
    return float(math.dist(atoms.positions[bond[0]], atoms.positions[bond[1]]) - single_bond_length)


def climb_to_saddle(
    initial_atoms: Atoms, bond: tuple[int, int], state: ClimbState, force_calls: int
) -> Calculation[ClimbState]:
    """Continue the running climb `state` of `initial_atoms` for at most `force_calls`."""
    atoms = build_force_request(initial_atoms, initial_atoms.positions.copy())
    free = atoms.get_tags() != FIXED
    for _ in range(force_calls):
        atoms.positions = state.positions
        state = replace(state, force_calls=state.force_calls + 1)
        try:
            prediction = yield atoms
        except PredictionError as error:
            return replace(state, status=UNCONVERGED, failure=str(error))
        state = _record_force_call(
            state, atoms.positions[free], float(prediction.energy), prediction.forces[free]
        )
        if (status := _get_status(state, measure_bond_extension(atoms, bond))) != RUNNING:
            return replace(state, status=status)
        try:
            state = _apply_step(atoms, bond, state)
        except np.linalg.LinAlgError:
            return replace(state, status=UNCONVERGED)
    return state


def _record_force_call(
    state: ClimbState, free_positions: np.ndarray, energy: float, forces: np.ndarray
) -> ClimbState:
    """Append a force call to the history, and adapt the trust radius to the prediction error."""
    trust_radius = state.trust_radius
    if len(state.energies):
        if abs(energy - state.energy) > 0.05 + 0.5 * abs(state.predicted_change):
            trust_radius = max(MIN_TRUST_RADIUS, 0.6 * trust_radius)
        else:
            trust_radius = min(MAX_TRUST_RADIUS, 1.3 * trust_radius)
    return replace(
        state,
        coordinates=np.vstack([state.coordinates, free_positions.ravel()])[-HISTORY_LENGTH:],
        gradients=np.vstack([state.gradients, -forces.ravel()])[-HISTORY_LENGTH:],
        energies=np.append(state.energies, energy)[-HISTORY_LENGTH:],
        trust_radius=trust_radius,
        predicted_change=0.0,
    )


def _get_status(state: ClimbState, bond_extension: float) -> str:
    # Beyond lies the repulsive wall, where models are unreliable.
    if bond_extension < state.min_extension:
        return BOND_FORMED
    if compute_max_norm(state.gradients[-1]) < SADDLE_FMAX:
        return CONVERGED
    if bond_extension > MAX_BOND_EXTENSION:
        return BOND_BROKEN
    return UNCONVERGED if state.force_calls >= MAX_FORCE_CALLS else RUNNING


def _compute_coordinate_gradient(
    atoms: Atoms, bond: tuple[int, int], height_weight: float
) -> np.ndarray:
    """Compute the gradient (atoms, 3) of the bond length minus a weighted height."""
    indices = list(bond)
    vector = atoms.positions[bond[1]] - atoms.positions[bond[0]]
    gradient = np.zeros((len(atoms), 3))
    gradient[indices] = np.outer([-1, 1], vector / np.linalg.norm(vector))
    extension = measure_bond_extension(atoms, bond)
    weight = height_weight * max(0, 1 - extension / HEIGHT_WEIGHT_RANGE)
    inverse_masses = 1 / atoms.get_masses()[indices]  # the lighter atom moves to the surface
    gradient[indices, 2] -= weight * inverse_masses / inverse_masses.sum()
    return gradient


def _apply_step(atoms: Atoms, bond: tuple[int, int], state: ClimbState) -> ClimbState:
    """Fit the surrogate around `atoms`, the last point of `state`, and step toward its saddle."""
    # Bonds form and break during a climb, so the model Hessian is rebuilt at each step.
    terms = build_hessian_terms(atoms).replace_pair(bond, BOND_STIFFNESS)
    model = build_model_hessian(atoms, terms)
    history = allocate_history(model, state.coordinates, state.energies, state.gradients)
    coordinate_gradient = _compute_coordinate_gradient(atoms, bond, state.height_weight)
    coordinate_gradient = coordinate_gradient[model.free_indices].ravel()
    coordinates, (basis, points, gradients) = project_new_history(
        model, history, coordinate_gradient[None]
    )
    direction = basis @ coordinate_gradient
    scale = np.linalg.norm(direction)  # Å of the coordinate per unit of the basis
    direction /= scale
    curvature = max(BOND_CURVATURE * scale**2, MIN_RELATIVE_CURVATURE)
    prior_hessian = PRIOR_CURVATURE * np.eye(len(basis))
    prior_hessian += (curvature - PRIOR_CURVATURE) * np.outer(direction, direction)
    surrogate = build_surrogate(points, state.energies, gradients, len(points) - 1, prior_hessian)

    trust_radius = state.trust_radius
    max_climb = min(MAX_COORDINATE_STEP, trust_radius) / scale
    if state.force_calls <= DAMPED_STEP_COUNT:
        max_climb /= 4
    origin_energy, _, hessian = predict_derivatives(surrogate, np.zeros(len(basis)))
    if state.force_calls > MODE_FOLLOWING_START:
        curvatures, modes = np.linalg.eigh(hessian)
        overlaps = np.abs(direction @ modes) * (curvatures < 0)
        if overlaps.max() > 0.1:
            direction = modes[:, overlaps.argmax()]
        trust_radius = min(trust_radius, MODE_FOLLOWING_TRUST_RADIUS)
    step = find_surrogate_saddle(surrogate, direction, basis, trust_radius, max_climb)
    if not np.isfinite(step).all():
        raise np.linalg.LinAlgError("the step is not a number")
    positions = atoms.positions.copy()
    positions[model.free_indices] = apply_curvilinear_step(
        model, coordinates, step @ basis
    ).reshape(-1, 3)
    return replace(
        state,
        positions=positions,
        trust_radius=trust_radius,
        predicted_change=predict_derivatives(surrogate, step)[0] - origin_energy,
    )

"""Distinguish minima from saddle points by the curvature along the softest modes.

A full Hessian would cost three force calls per atom. Instead, only the few adsorbate modes that are
soft in the model Hessian (including the slab's response) are measured, together with any mode in
which the clean slab is nearly unstable. Unless these are clearly stable, the response to the
remaining forces follows: a relaxation leaves those mostly in the modes that the model misjudges.
Further modes are added until the Newton step has converged and the residuals indicate no lower
curvature (Davidson's method).

Vectors are over the Cartesian coordinates of the free atoms.
"""

import math
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from scipy.linalg.lapack import dpotrs, dsygv

from aedflow.optimize.atoms_copies import build_force_request
from aedflow.optimize.batch import Calculation, PredictionError
from aedflow.optimize.compilation import compile_entry_point
from aedflow.optimize.linear_algebra import add_scaled, compute_dot, copy_vector, solve_cholesky
from aedflow.optimize.model_hessian import (
    apply_curvilinear_step,
    build_model_hessian,
    compute_local_coordinates,
)
from aedflow.structures.tags import ADSORBATE, FIXED

FINITE_DIFFERENCE_STEP = 0.01  # Å, max displacement of an atom
# eV/Å²; the residual force on a freely rotating group can cause a spurious curvature of this size.
CURVATURE_TOLERANCE = 0.015
# eV/Å² in the model Hessian; includes translations, rotations and torsions, but no bending modes.
SOFT_ADSORBATE_CURVATURE = 3.0
SOFT_SLAB_CURVATURE = 0.7  # eV/Å²
MIN_MODE_COUNT = 3
MAX_MODE_COUNT = 12
MAX_DAVIDSON_ITERATIONS = 9
# Unmeasured modes are assumed to be softer than in the model Hessian by at most this factor.
SOFTENING_FACTOR = 5
INITIAL_SOFTENING_FACTOR = 10  # before the response to the remaining forces is measured
NEWTON_TOLERANCE = 0.4  # the forces predicted after a Newton step, relative to the current ones
SLAB_LANCZOS_STEPS = 14  # force calls per clean slab
MAX_SLAB_MODE_COUNT = 2
SADDLE_DISPLACEMENT = 0.3  # Å, max displacement of an atom
# A mode may be a shoulder if its Newton step exceeds both of these.
MIN_SHOULDER_DISPLACEMENT = 0.06  # Å, max displacement of an atom
MIN_SHOULDER_ENERGY = 0.001  # eV


@dataclass(frozen=True)
class CurvatureResult:
    """The result of a curvature check. Field names are serialized in journals."""

    force_calls: int
    # Displaced positions from which to continue the relaxation; None at a minimum.
    way_down: np.ndarray | None = None
    failure: str = ""


@dataclass(frozen=True)
class SoftModes:
    """The modes of a clean slab that are soft enough for an adsorbate to destabilize.

    Field names are serialized in journals.
    """

    force_calls: int
    loads: np.ndarray  # (modes, free coordinates): the model Hessian times each mode
    failure: str = ""


def compute_hessian_products(
    atoms: Atoms, forces: np.ndarray, modes: np.ndarray
) -> Calculation[np.ndarray]:
    """Compute the Hessian times each row of `modes` by forward differences, in one batch.

    `forces` are those on the free atoms, of shape (free atoms, 3), in eV/Å.
    """
    free_indices = np.flatnonzero(atoms.get_tags() != FIXED)
    vectors = modes.reshape(len(modes), -1, 3)
    scales = FINITE_DIFFERENCE_STEP / np.sqrt(np.vecdot(vectors, vectors).max(axis=1))
    positions = atoms.positions[None].repeat(len(modes), axis=0)
    positions[:, free_indices] += scales[:, None, None] * vectors
    predictions = yield [build_force_request(atoms, displaced) for displaced in positions]
    all_forces = np.array([prediction.forces for prediction in predictions])
    differences = forces - all_forces.take(free_indices, axis=1)
    return differences.reshape(modes.shape) / scales[:, None]


def estimate_lowest_curvature(
    atoms: Atoms, forces: np.ndarray, slab_mode_forces: np.ndarray
) -> Calculation[CurvatureResult]:
    """Check whether a relaxed structure is a minimum and, if not, find a downhill displacement.

    `slab_mode_forces` is `SoftModes.loads` of the clean slab.
    """
    subspace = _Subspace(atoms, forces)
    free = subspace.model.free_indices
    in_adsorbate = atoms.get_tags()[free] == ADSORBATE
    padded_slab_forces = np.zeros((len(slab_mode_forces), forces.size))
    if len(slab_mode_forces):
        padded_slab_forces[:, ~in_adsorbate.repeat(3)] = slab_mode_forces
    try:
        soft_mode_forces = _compute_soft_mode_forces(subspace, in_adsorbate)
        yield from subspace.measure_modes(np.concatenate([soft_mode_forces, padded_slab_forces]))
        for iteration in range(MAX_DAVIDSON_ITERATIONS + 1):
            curvatures, modes = subspace.compute_eigenmodes()
            displacement = _find_downhill_displacement(curvatures, modes, forces.ravel())
            if displacement is not None:
                free_positions = apply_curvilinear_step(
                    subspace.model, subspace.coordinates, displacement
                )
                positions = atoms.positions.copy()
                positions[free] = free_positions.reshape(-1, 3)
                return CurvatureResult(subspace.force_calls, positions)
            if iteration == 0:
                force_vector = None if subspace.is_clearly_stable() else forces.ravel()
            else:
                force_vector = subspace.select_next_mode(curvatures, modes)
            if force_vector is None or iteration == MAX_DAVIDSON_ITERATIONS:
                break
            yield from subspace.measure_modes(force_vector[None])
    except PredictionError as error:
        return CurvatureResult(subspace.force_calls, failure=str(error))
    return CurvatureResult(subspace.force_calls)


def find_soft_modes(slab: Atoms, forces: np.ndarray) -> Calculation[SoftModes]:
    """Find the softest modes of a relaxed clean slab by Lanczos iteration from a random vector."""
    subspace = _Subspace(slab, forces)
    force_vector = np.random.default_rng(0).normal(size=forces.size)
    try:
        for _ in range(SLAB_LANCZOS_STEPS):
            yield from subspace.measure_modes(force_vector[None])
            force_vector = subspace.hessian_products[-1]
    except PredictionError as error:
        return SoftModes(subspace.force_calls, subspace.force_vectors[:0], str(error))
    curvatures, eigenvectors = _solve_eigenproblem(*subspace.compute_matrices())
    force_vectors = (eigenvectors.T @ subspace.force_vectors)[curvatures < SOFT_SLAB_CURVATURE]
    return SoftModes(subspace.force_calls, force_vectors[:MAX_SLAB_MODE_COUNT])


class _Subspace:
    """The modes whose curvature has been measured, orthonormal under the model Hessian."""

    def __init__(self, atoms: Atoms, forces: np.ndarray) -> None:
        self.model = build_model_hessian(atoms)
        self.coordinates = compute_local_coordinates(self.model, self.model.origin)
        self._atoms = atoms
        self._forces = forces
        self.force_vectors, self.basis, self.hessian_products = np.empty((3, 0, forces.size))
        self.force_calls = 0

    def solve(self, force_vectors: np.ndarray) -> np.ndarray:
        """Compute the model's displacement under each row of `force_vectors`."""
        return dpotrs(self.coordinates.factor.T, force_vectors.T, lower=True)[0].T

    def measure_modes(self, force_vectors: np.ndarray) -> Calculation[None]:
        """Add the model's displacement under each row, orthogonalized to the known modes."""
        known_count = len(self.basis)
        self.force_vectors, self.basis = _extend_basis(
            self.coordinates.factor,
            self.force_vectors,
            self.basis,
            np.array(force_vectors, order="C"),
        )
        if len(self.basis) > known_count:
            self.force_calls = len(self.basis)
            products = yield from compute_hessian_products(
                self._atoms, self._forces, self.basis[known_count:]
            )
            self.hessian_products = np.concatenate([self.hessian_products, products])

    def compute_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the Hessian in the subspace and the Cartesian overlap matrix of its modes."""
        measured = self.hessian_products @ self.basis.T
        return (measured + measured.T) / 2, self.basis @ self.basis.T

    def compute_eigenmodes(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the curvatures in eV/Å², ascending, and their modes as rows of unit length."""
        curvatures, eigenvectors = _solve_eigenproblem(*self.compute_matrices())
        return curvatures, eigenvectors.T @ self.basis

    def is_clearly_stable(self) -> bool:
        """Return whether the residuals of all modes are too small to hide a negative curvature."""
        hessian, overlaps = self.compute_matrices()
        softening = INITIAL_SOFTENING_FACTOR * self._compute_residuals()[1]
        return bool(_solve_eigenproblem(hessian - softening, overlaps)[0][0] > -CURVATURE_TOLERANCE)

    def _compute_residuals(self) -> tuple[np.ndarray, np.ndarray]:
        """Compute the Hessian products' parts outside the subspace, and their overlap matrix."""
        residuals = (
            self.hessian_products - self.hessian_products @ self.basis.T @ self.force_vectors
        )
        return residuals, residuals @ self.solve(residuals).T

    def select_next_mode(self, curvatures: np.ndarray, modes: np.ndarray) -> np.ndarray | None:
        """Return the force vector of the next mode to measure, or None if none is needed.

        `curvatures` and `modes` are the result of `compute_eigenmodes`.
        """
        residuals, residual_overlaps = self._compute_residuals()
        forces = self._forces.ravel()
        newton_step = (modes @ forces / np.maximum(curvatures, CURVATURE_TOLERANCE)) @ modes
        coefficients = self.force_vectors @ newton_step
        tolerance = NEWTON_TOLERANCE * np.linalg.norm(self.basis @ forces)
        if coefficients @ residual_overlaps @ coefficients > tolerance**2:
            return coefficients @ residuals
        hessian, overlaps = self.compute_matrices()
        lower_bounds, combinations = _solve_eigenproblem(
            hessian - SOFTENING_FACTOR * residual_overlaps, overlaps
        )
        if lower_bounds[0] > -CURVATURE_TOLERANCE:
            return None
        return combinations[:, 0] @ residuals


@compile_entry_point
def _extend_basis(
    factor: np.ndarray, known_forces: np.ndarray, known_modes: np.ndarray, new_forces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Append each independent row of `new_forces`; return all force vectors and their modes."""
    count = len(known_modes)
    shape = (count + len(new_forces), len(factor))
    force_vectors, modes = np.zeros(shape), np.zeros(shape)
    for row in range(count):
        copy_vector(force_vectors[row], known_forces[row])
        copy_vector(modes[row], known_modes[row])
    for new_row in range(len(new_forces)):
        force_vector, mode = force_vectors[count], modes[count]
        copy_vector(force_vector, new_forces[new_row])
        threshold = 1e-12 * compute_dot(force_vector, force_vector)
        for _ in range(2):  # a single pass leaves rounding errors that resemble a new mode
            for row in range(count):
                add_scaled(force_vector, -compute_dot(modes[row], force_vector), force_vectors[row])
        if compute_dot(force_vector, force_vector) > threshold:
            copy_vector(mode, force_vector)
            solve_cholesky(factor, mode)
            norm = np.sqrt(compute_dot(force_vector, mode))
            for index in range(len(mode)):
                force_vector[index] /= norm
                mode[index] /= norm
            count += 1
    return force_vectors[:count], modes[:count]


def _solve_eigenproblem(matrix: np.ndarray, overlaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do as `scipy.linalg.eigh`, whose checks take longer than the solution at these sizes."""
    eigenvalues, eigenvectors, status = dsygv(matrix, overlaps)
    if status:
        raise np.linalg.LinAlgError(f"dsygv failed with status {status}")
    return eigenvalues, eigenvectors


def _compute_soft_mode_forces(subspace: _Subspace, in_adsorbate: np.ndarray) -> np.ndarray:
    """Compute the force vectors on the adsorbate (rows) with the largest model compliance."""
    unit_forces = np.eye(3 * len(in_adsorbate))[in_adsorbate.repeat(3)]
    compliances, eigenvectors = np.linalg.eigh(subspace.solve(unit_forces) @ unit_forces.T)
    soft_count = int(np.count_nonzero(compliances > 1 / SOFT_ADSORBATE_CURVATURE))
    mode_count = min(max(soft_count, MIN_MODE_COUNT), MAX_MODE_COUNT)
    return eigenvectors.T[-mode_count:] @ unit_forces


def _find_downhill_displacement(
    curvatures: np.ndarray, modes: np.ndarray, forces: np.ndarray
) -> np.ndarray | None:
    """Find a displacement off a saddle point or down a shallow slope; None at a minimum."""
    vectors = modes.reshape(len(modes), -1, 3)
    max_lengths = np.sqrt(np.vecdot(vectors, vectors).max(axis=1))
    slopes = modes @ forces
    max_amplitudes = SADDLE_DISPLACEMENT / max_lengths
    newton_amplitudes = np.abs(slopes) / np.maximum(curvatures, 1e-9)
    amplitudes = np.minimum(newton_amplitudes, max_amplitudes)
    energy_decreases = amplitudes * np.abs(slopes) - curvatures * amplitudes**2 / 2
    # On a shoulder the curvature is positive, but vanishes before the slope does.
    may_be_shoulder = (energy_decreases > MIN_SHOULDER_ENERGY) & (
        amplitudes * max_lengths > MIN_SHOULDER_DISPLACEMENT
    )
    is_saddle = curvatures < -CURVATURE_TOLERANCE
    if not (is_saddle | may_be_shoulder).any():
        return None
    softest = (is_saddle | may_be_shoulder).argmax()
    amplitude = max_amplitudes[softest]
    if not is_saddle[softest]:  # a longer displacement could leave a true, shallow minimum
        amplitude = min(amplitude, 2 * amplitudes[softest])
    return modes[softest] * math.copysign(amplitude, slopes[softest])

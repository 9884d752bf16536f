"""Evaluate the model Hessian at one geometry, and its curvilinear coordinates.

With q the internal coordinates of the terms, B their Jacobian and T the diagonal restraints, the
Hessian is H = T + BᵀB. Vectors are over the Cartesian coordinates of the free atoms.
"""

from typing import NamedTuple

import numpy as np
from ase import Atoms

from aedflow.optimize.compilation import compile_entry_point, kernel
from aedflow.optimize.hessian_terms import NO_ATOM_INDEX, ModelHessianTerms, build_hessian_terms
from aedflow.optimize.linear_algebra import (
    add_scaled,
    copy_vector,
    factorize_cholesky,
    solve_cholesky,
)
from aedflow.structures.tags import FIXED

MIN_CURVILINEAR_STEP = 0.02  # Å; the curvilinear correction of a shorter step is negligible


class ModelHessian(NamedTuple):
    """The model Hessian terms of a structure, restricted to its free atoms."""

    free_indices: np.ndarray  # (free atoms,)
    origin: np.ndarray  # (coordinates,) Å, at which the terms were built
    restraints: np.ndarray  # (coordinates,) eV/Å², the diagonal of T
    # (terms, 4): the index of each atom's first coordinate; negative for a fixed or absent atom
    coordinate_offsets: np.ndarray
    shifts: np.ndarray  # (terms, 4, 3) Å, to each atom's image; includes a fixed atom's position
    parameters: np.ndarray  # as in ModelHessianTerms


class LocalCoordinates(NamedTuple):
    """Linearized coordinates around `x`, in which a molecule's rotation is a straight line."""

    x: np.ndarray  # (coordinates,) Å
    values: np.ndarray  # (terms,) √eV, the internal coordinates q
    jacobian: np.ndarray  # (terms, 4, 3) √eV/Å, the nonzero elements of B
    factor: np.ndarray  # (coordinates, coordinates), the Cholesky factor of H


_FIXED_OFFSET, _ABSENT_OFFSET = -1, -2


def build_model_hessian(atoms: Atoms, terms: ModelHessianTerms | None = None) -> ModelHessian:
    """Build the model Hessian of a tagged structure, by default with its standard `terms`."""
    terms = terms or build_hessian_terms(atoms)
    free_indices = np.flatnonzero(atoms.get_tags() != FIXED)
    # The last rows are for NO_ATOM_INDEX.
    offsets = np.full(len(atoms) + 1, _FIXED_OFFSET)
    offsets[free_indices] = np.arange(0, 3 * len(free_indices), 3)
    offsets[NO_ATOM_INDEX] = _ABSENT_OFFSET
    fixed_positions = np.zeros((len(atoms) + 1, 3))
    fixed_positions[:-1] = atoms.positions
    fixed_positions[free_indices] = 0
    return ModelHessian(
        free_indices,
        atoms.positions.take(free_indices, axis=0).ravel(),
        terms.restraints[free_indices].repeat(3),
        offsets.take(terms.atom_indices),
        terms.shifts + fixed_positions.take(terms.atom_indices, axis=0),
        terms.parameters,
    )


@kernel
def _fill_internal_coordinates(
    model: ModelHessian, x: np.ndarray, values: np.ndarray, jacobian: np.ndarray
) -> None:
    """Fill `values` with q and `jacobian` with B."""
    offsets, shifts, parameters = model.coordinate_offsets, model.shifts, model.parameters
    vectors = np.empty((4, 3))
    for term in range(len(offsets)):
        atom_count = 2 if offsets[term, 2] == _ABSENT_OFFSET else 4
        for member in range(atom_count):
            for axis in range(3):
                position = shifts[term, member, axis]
                if offsets[term, member] >= 0:
                    position += x[offsets[term, member] + axis]
                vectors[member, axis] = position - vectors[0, axis] if member else position
        weight, decay_onset, decay = parameters[term, 0], parameters[term, 1], parameters[term, 2]
        if atom_count == 2:
            distance = np.sqrt(vectors[1, 0] ** 2 + vectors[1, 1] ** 2 + vectors[1, 2] ** 2)
            values[term] = weight * distance
            if distance > decay_onset:
                damping = np.exp(0.5 * decay * (decay_onset - distance))
                values[term] = weight * (decay_onset + 2 * (1 - damping) / decay)
                weight *= damping
            weight /= distance
            for axis in range(3):
                jacobian[term, 1, axis] = weight * vectors[1, axis]
                jacobian[term, 0, axis] = -weight * vectors[1, axis]
            continue
        values[term] = 0
        for axis in range(3):
            u, v = (axis + 1) % 3, (axis + 2) % 3
            jacobian[term, 0, axis] = 0
            for member in range(1, 4):
                left, right = member % 3 + 1, (member + 1) % 3 + 1
                cross = vectors[left, u] * vectors[right, v] - vectors[left, v] * vectors[right, u]
                jacobian[term, member, axis] = weight * cross
                jacobian[term, 0, axis] -= weight * cross
            values[term] += vectors[1, axis] * jacobian[term, 1, axis]


@kernel
def _add_terms_to_hessian(offsets: np.ndarray, jacobian: np.ndarray, hessian: np.ndarray) -> None:
    """Add BᵀB to the upper triangle of `hessian`."""
    for term in range(len(offsets)):
        for left in range(4):
            row = offsets[term, left]
            if row < 0:
                continue
            for right in range(4):
                column = offsets[term, right]
                if column < row:
                    continue
                x, y = jacobian[term, right, 0], jacobian[term, right, 1]
                z = jacobian[term, right, 2]
                for axis in range(3):
                    factor = jacobian[term, left, axis]
                    hessian[row + axis, column] += factor * x
                    hessian[row + axis, column + 1] += factor * y
                    hessian[row + axis, column + 2] += factor * z


@kernel
def multiply_jacobian(
    offsets: np.ndarray, jacobian: np.ndarray, displacement: np.ndarray, q_changes: np.ndarray
) -> None:
    """Fill `q_changes` with B @ `displacement`."""
    for term in range(len(offsets)):
        change = 0.0
        for member in range(4):
            offset = offsets[term, member]
            if offset >= 0:
                for axis in range(3):
                    change += jacobian[term, member, axis] * displacement[offset + axis]
        q_changes[term] = change


@kernel
def add_jacobian_transpose_product(
    offsets: np.ndarray, jacobian: np.ndarray, internal_rows: np.ndarray, rows: np.ndarray
) -> None:
    """Add `internal_rows` @ B, of shape (rows, coordinates), to the first `rows`."""
    for term in range(len(offsets)):
        for member in range(4):
            offset = offsets[term, member]
            if offset >= 0:
                x, y = jacobian[term, member, 0], jacobian[term, member, 1]
                z = jacobian[term, member, 2]
                for row in range(len(internal_rows)):
                    weight = internal_rows[row, term]
                    rows[row, offset] += weight * x
                    rows[row, offset + 1] += weight * y
                    rows[row, offset + 2] += weight * z


@kernel
def linearize_model(model: ModelHessian, x: np.ndarray) -> LocalCoordinates:
    """Evaluate q and B at `x`, and factorize H."""
    term_count = len(model.parameters)
    values, jacobian = np.zeros(term_count), np.zeros((term_count, 4, 3))
    _fill_internal_coordinates(model, x, values, jacobian)
    hessian = np.zeros((len(x), len(x)))
    for index in range(len(x)):
        hessian[index, index] = model.restraints[index]
    _add_terms_to_hessian(model.coordinate_offsets, jacobian, hessian)
    factorize_cholesky(hessian)
    return LocalCoordinates(x, values, jacobian, hessian)


@kernel
def follow_curvilinear_step(
    model: ModelHessian, coordinates: LocalCoordinates, step: np.ndarray
) -> np.ndarray:
    """Return the coordinates at which q changes as the linear `step` predicts.

    They are found by one Gauss-Newton iteration.
    """
    x = np.zeros(len(step))
    copy_vector(x, coordinates.x)
    add_scaled(x, 1.0, step)
    is_short = True
    for component in step:
        is_short &= abs(component) < MIN_CURVILINEAR_STEP
    if is_short:
        return x
    offsets = model.coordinate_offsets
    after_linear_step = linearize_model(model, x)
    q_residuals, correction = np.zeros((1, len(offsets))), np.zeros((1, len(x)))
    multiply_jacobian(offsets, coordinates.jacobian, step, q_residuals[0])
    add_scaled(q_residuals[0], 1.0, coordinates.values)
    add_scaled(q_residuals[0], -1.0, after_linear_step.values)
    add_jacobian_transpose_product(offsets, after_linear_step.jacobian, q_residuals, correction)
    solve_cholesky(after_linear_step.factor, correction[0])
    add_scaled(x, 1.0, correction[0])
    return x


@compile_entry_point
def compute_local_coordinates(model: ModelHessian, x: np.ndarray) -> LocalCoordinates:
    """Call the kernel `linearize_model` from Python."""
    return linearize_model(model, x)


@compile_entry_point
def apply_curvilinear_step(
    model: ModelHessian, coordinates: LocalCoordinates, step: np.ndarray
) -> np.ndarray:
    """Call the kernel `follow_curvilinear_step` from Python."""
    return follow_curvilinear_step(model, coordinates, step)


def compute_hessian_matrix(atoms: Atoms) -> np.ndarray:
    """Compute the model Hessian over the coordinates of the free atoms, in eV/Å²."""
    model = build_model_hessian(atoms)
    factor = compute_local_coordinates(model, model.origin).factor
    return np.triu(factor).T @ np.triu(factor)

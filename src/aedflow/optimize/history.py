"""Store the last force calls of a structure, and project them onto the subspace that they span."""

from typing import NamedTuple

import numpy as np

from aedflow.optimize.compilation import compile_entry_point, kernel
from aedflow.optimize.linear_algebra import (
    add_scaled,
    copy_vector,
    orthonormalize_rows,
    solve_cholesky,
    solve_triangular,
)
from aedflow.optimize.model_hessian import (
    LocalCoordinates,
    ModelHessian,
    add_jacobian_transpose_product,
    linearize_model,
    multiply_jacobian,
)


class History(NamedTuple):
    """Evaluated geometries, one per row.

    The last three fields depend on the model Hessian. They split each gradient into components
    that can be transported to another geometry.
    """

    x: np.ndarray  # (points, coordinates) Å
    energies: np.ndarray  # (points,) eV
    gradients: np.ndarray  # (points, coordinates) eV/Å
    values: np.ndarray  # (points, terms) √eV, the internal coordinates
    responses: np.ndarray  # (points, coordinates) Å, H⁻¹ times the gradient
    internal_gradients: np.ndarray  # (points, terms) √eV, B times the response


class Projection(NamedTuple):
    """A history in a basis that is orthonormal under H, with the current point as the origin."""

    basis: np.ndarray  # (dimensions, coordinates) Å/√eV
    points: np.ndarray  # (points, dimensions) √eV; zero from the column `points` - 1 on
    gradients: np.ndarray  # (points, dimensions) √eV


def allocate_history(
    model: ModelHessian, x: np.ndarray, energies: np.ndarray, gradients: np.ndarray
) -> History:
    """Build a history on the given arrays, whose rows `decompose_gradient` must complete."""
    shape = (len(x), len(model.parameters))
    return History(x, energies, gradients, np.empty(shape), np.empty(x.shape), np.empty(shape))


@kernel
def decompose_gradient(model: ModelHessian, history: History, index: int) -> LocalCoordinates:
    """Complete the row `index` of `history`, and return the coordinates around its point."""
    coordinates = linearize_model(model, history.x[index])
    copy_vector(history.values[index], coordinates.values)
    response = history.responses[index]
    copy_vector(response, history.gradients[index])
    solve_cholesky(coordinates.factor, response)
    multiply_jacobian(
        model.coordinate_offsets, coordinates.jacobian, response, history.internal_gradients[index]
    )
    return coordinates


@kernel
def project_history(
    model: ModelHessian,
    history: History,
    point_count: int,
    current_index: int,
    coordinates: LocalCoordinates,
    extra_gradients: np.ndarray,
) -> Projection:
    """Project the first `point_count` rows onto their span with `extra_gradients` (rows).

    `coordinates` are those of the point at `current_index`.
    """
    # The rows are H times each displacement, each gradient, and the extra directions.
    row_count = 2 * point_count + 1 + len(extra_gradients)
    rows = np.zeros((row_count, len(coordinates.x)))
    internal_rows = np.zeros((2 * point_count, len(coordinates.values)))
    for point in range(point_count):
        for index in range(len(coordinates.x)):
            restraint = model.restraints[index]
            rows[point, index] = restraint * (history.x[point, index] - coordinates.x[index])
            rows[point_count + point, index] = restraint * history.responses[point, index]
        if point != current_index:
            copy_vector(internal_rows[point], history.values[point])
            add_scaled(internal_rows[point], -1.0, coordinates.values)
        copy_vector(internal_rows[point_count + point], history.internal_gradients[point])
    add_jacobian_transpose_product(
        model.coordinate_offsets, coordinates.jacobian, internal_rows, rows
    )
    # This direction separates soft from stiff modes if the step must be shortened.
    copy_vector(rows[2 * point_count], history.responses[current_index])
    for extra in range(len(extra_gradients)):
        copy_vector(rows[2 * point_count + 1 + extra], extra_gradients[extra])

    solve_triangular(coordinates.factor, rows, False)
    coefficients = np.zeros((row_count, row_count))
    rank = orthonormalize_rows(rows, coefficients)
    basis = rows[:rank]
    solve_triangular(coordinates.factor, basis, True)
    points, gradients = np.zeros((point_count, rank)), np.zeros((point_count, rank))
    for point in range(point_count):
        for dimension in range(rank):
            points[point, dimension] = coefficients[point, dimension]
            gradients[point, dimension] = coefficients[point_count + point, dimension]
    return Projection(basis, points, gradients)


@compile_entry_point
def project_new_history(
    model: ModelHessian, history: History, extra_gradients: np.ndarray
) -> tuple[LocalCoordinates, Projection]:
    """Complete all rows of `history`, and project them around the last."""
    point_count = len(history.x)
    for index in range(point_count - 1):
        decompose_gradient(model, history, index)
    coordinates = decompose_gradient(model, history, point_count - 1)
    return coordinates, project_history(
        model, history, point_count, point_count - 1, coordinates, extra_gradients
    )

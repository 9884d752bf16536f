"""Provide dense linear algebra to the kernels, on C-contiguous float64 arrays.

A symmetric matrix is stored in its upper triangle, which LAPACK reads as the lower one.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from aedflow.optimize.compilation import kernel

_LEFT, _LOWER, _NON_UNIT = ord("L"), ord("L"), ord("N")
_PLAIN, _TRANSPOSED = ord("N"), ord("T")
# A vector is linearly dependent if its squared residual is below this fraction of its squared norm.
DEPENDENCE_TOLERANCE = 1e-9


def _bind_fortran_routine(library: str, name: str) -> Any:
    """Bind a routine of SciPy's BLAS or LAPACK by symbol, so that its callers can be cached.

    The binding takes a tuple of arrays, integers and floats, and passes each by reference. It
    returns the final value of the last integer, which in LAPACK is the status.
    """
    symbol = f"aedflow_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def generate_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for index, value_type in enumerate(signature.args[0]):
            value = builder.extract_value(values[0], index)
            if isinstance(value_type, types.Array):
                pointer = context.make_array(value_type)(context, builder, value).data
            elif isinstance(value_type, types.Integer):
                value = context.cast(builder, value, value_type, types.int32)
                pointer = status = cgutils.alloca_once_value(builder, value)
            else:
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        routine_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, routine_type, symbol), pointers)
        return builder.load(status)

    return intrinsic(lambda _, arguments: (types.int32(arguments), generate_call))


_dpotrf = _bind_fortran_routine("lapack", "dpotrf")
_dtrsm = _bind_fortran_routine("blas", "dtrsm")
_dtrsv = _bind_fortran_routine("blas", "dtrsv")


@kernel
def factorize_cholesky(matrix: np.ndarray) -> None:
    """Overwrite `matrix` = L·Lᵀ with L. If it is not positive definite, all solutions are NaN."""
    size = len(matrix)
    if size and _dpotrf((_LOWER, size, matrix, size, 0)):
        matrix[0, 0] = np.nan


@kernel
def solve_cholesky(factor: np.ndarray, vector: np.ndarray) -> None:
    """Multiply `vector` by (L·Lᵀ)⁻¹ in place."""
    size = len(factor)
    _dtrsv((_LOWER, _PLAIN, _NON_UNIT, size, factor, max(size, 1), vector, 1))
    _dtrsv((_LOWER, _TRANSPOSED, _NON_UNIT, size, factor, max(size, 1), vector, 1))


@kernel
def solve_triangular(factor: np.ndarray, rows: np.ndarray, is_transposed: bool) -> None:
    """Multiply each of `rows` in place by L⁻¹, or by its transpose."""
    size, stride = len(factor), max(len(factor), 1)
    operation = _TRANSPOSED if is_transposed else _PLAIN
    _dtrsm(
        (_LEFT, _LOWER, operation, _NON_UNIT, size, len(rows), 1.0, factor, stride, rows, stride)
    )


@kernel
def compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    """Compute the scalar product of two vectors."""
    first = second = third = fourth = 0.0  # independent sums hide the latency of an addition
    for block in range(len(left) // 4):
        first += left[4 * block] * right[4 * block]
        second += left[4 * block + 1] * right[4 * block + 1]
        third += left[4 * block + 2] * right[4 * block + 2]
        fourth += left[4 * block + 3] * right[4 * block + 3]
    for index in range(len(left) // 4 * 4, len(left)):
        first += left[index] * right[index]
    return (first + second) + (third + fourth)


@kernel
def add_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    """Add `scale` times the vector `source` to `target`."""
    for index in range(len(source)):
        target[index] += scale * source[index]


@kernel
def copy_vector(target: np.ndarray, source: np.ndarray) -> None:
    """Copy the vector `source` to the start of `target`."""
    for index in range(len(source)):
        target[index] = source[index]


@kernel
def combine_rows(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Compute `weights` @ `rows`."""
    total = np.zeros(rows.shape[1])
    for row in range(len(rows)):
        add_scaled(total, weights[row], rows[row])
    return total


@kernel
def compute_max_length(components: np.ndarray) -> float:
    """Compute the max norm of the consecutive 3-vectors in `components`, ignoring NaN."""
    max_squared = 0.0
    for offset in range(0, len(components), 3):
        x, y, z = components[offset], components[offset + 1], components[offset + 2]
        if x * x + y * y + z * z > max_squared:
            max_squared = x * x + y * y + z * z
    return np.sqrt(max_squared)


@kernel
def orthonormalize_rows(rows: np.ndarray, coefficients: np.ndarray) -> int:
    """Overwrite the first `rows` with an orthonormal basis of them all, and return its size.

    `coefficients`, of shape (rows, rows) and initially zero, receives each original row in that
    basis. By Gram-Schmidt's construction, the first k rows need at most k basis vectors.
    """
    rank = 0
    for index in range(len(rows)):
        row = rows[index]
        threshold = DEPENDENCE_TOLERANCE * compute_dot(row, row)
        for previous in range(rank):
            coefficients[index, previous] = compute_dot(row, rows[previous])
            add_scaled(row, -coefficients[index, previous], rows[previous])
        squared_residual = compute_dot(row, row)
        if not squared_residual <= threshold < np.inf:  # NaN and overflow reach the result
            coefficients[index, rank] = np.sqrt(squared_residual)
            scale = 1 / coefficients[index, rank]
            for column in range(len(row)):
                rows[rank, column] = scale * row[column]
            rank += 1
    return rank

"""Convert edge vectors to kernel inputs, and edge gradients to forces."""

import numpy as np

from aedflow.potentials.fused.cpu.arguments import Graph
from aedflow.potentials.fused.cpu.neighbors import Edges
from aedflow.potentials.fused.cpu.simd import MAX_LANES
from aedflow.potentials.fused.monomials import differentiate_polynomials, find_lower_monomials
from aedflow.potentials.numba_cache import compile_lazily

# The loops below index element by element, with edges innermost, which numba compiles fastest and
# vectorizes.


@compile_lazily(
    "void(f8[:,::1], f8, i4[::1], f8[:,:,::1], i4[:,::1], i4[::1], f4[:,::1], f4[:,::1])"
)
def _fill_edge_arrays(  # type: ignore[no-untyped-def]
    vectors, cutoff, first_rows, row_polynomials, factor_indices, first_row, row_factors, monomials
) -> None:
    """Fill in each edge's spline rows and factors, and the monomials of its unit vector."""
    intervals_per_angstrom = len(first_rows) / cutoff
    for edge in range(len(vectors)):
        distance = np.sqrt(vectors[edge, 0] ** 2 + vectors[edge, 1] ** 2 + vectors[edge, 2] ** 2)
        interval = min(int(distance * intervals_per_angstrom), len(first_rows) - 1)
        t = distance * intervals_per_angstrom - interval
        first_row[edge] = first_rows[interval]
        for row in range(4):
            p = row_polynomials[interval, row]
            row_factors[edge, row] = p[0] + t * (p[1] + t * (p[2] + t * p[3]))
            row_factors[edge, 4 + row] = (
                p[1] + t * (2 * p[2] + t * 3 * p[3])
            ) * intervals_per_angstrom
        monomials[0, edge] = 1
        for axis in range(3):
            monomials[3 - axis, edge] = vectors[edge, axis] / distance
    for index in range(4, len(factor_indices)):
        left, right = monomials[factor_indices[index, 0]], monomials[factor_indices[index, 1]]
        result = monomials[index]
        for edge in range(len(vectors)):
            result[edge] = left[edge] * right[edge]


@compile_lazily("void(f4[:,::1], f4[:,::1], f4[:,::1])")
def _add_products(polynomials, monomials, values) -> None:  # type: ignore[no-untyped-def]
    """Add `polynomials @ monomials` to `values`, skipping the many zero coefficients."""
    for row in range(polynomials.shape[0]):
        for column in range(polynomials.shape[1]):
            coefficient = polynomials[row, column]
            if coefficient != 0:
                for edge in range(monomials.shape[1]):
                    values[row, edge] += coefficient * monomials[column, edge]


@compile_lazily("void(f4[:,:,::1], f4[:,::1], f4[:,::1], f4[:,::1])")
def _add_direction_gradient(  # type: ignore[no-untyped-def]
    derivatives, monomials, edge_gradient, direction_gradient
) -> None:
    """Add the gradient by each edge's unit vector, from that by its harmonics."""
    edge_count = len(edge_gradient)
    column = np.empty(edge_count, np.float32)
    for harmonic in range(1, derivatives.shape[1]):
        for edge in range(edge_count):
            column[edge] = edge_gradient[edge, harmonic]
        for axis in range(3):
            for index in range(derivatives.shape[2]):
                coefficient = derivatives[axis, harmonic, index]
                if coefficient != 0:
                    result, monomial = direction_gradient[axis], monomials[index]
                    for edge in range(edge_count):
                        result[edge] += coefficient * monomial[edge] * column[edge]


@compile_lazily(
    "void(i4[::1], i4[::1], i4[::1], f8[:,::1], f4[:,::1], f4[:,::1], f8[:,::1], f8[:,::1])"
)
def _add_forces(  # type: ignore[no-untyped-def]
    first_edge, first_static_edge, sender, vectors, edge_gradient, directional, forces, virial
) -> None:
    for atom in range(len(forces)):
        for edge in range(first_edge[atom], first_static_edge[atom]):
            squared = vectors[edge, 0] ** 2 + vectors[edge, 1] ** 2 + vectors[edge, 2] ** 2
            inverse_distance = 1 / np.sqrt(squared)
            # The harmonics depend only on the displacement perpendicular to the edge.
            projection = 0.0
            for axis in range(3):
                projection += directional[axis, edge] * vectors[edge, axis]
            radial = edge_gradient[edge, 0] - projection * inverse_distance * inverse_distance
            for axis in range(3):
                gradient = directional[axis, edge] + radial * vectors[edge, axis]
                gradient *= inverse_distance
                forces[atom, axis] += gradient
                forces[sender[edge], axis] -= gradient
                for other in range(3):
                    virial[axis, other] += gradient * vectors[edge, other]


class EdgeGeometry:
    """The spline factors and spherical harmonics of edges.

    The harmonics are polynomials of an edge's unit vector, stored as rows of coefficients.
    """

    def __init__(self, cutoff: float, max_harmonic: int, arrays: dict[str, np.ndarray]) -> None:
        self._splines = cutoff, arrays["first_rows"], arrays["row_polynomials"]
        degree = max(max_harmonic, 1)
        # Each monomial is a lower one times a component, whose own index is 3 - axis.
        lower = find_lower_monomials(degree)
        factor_indices = np.column_stack([lower.max(axis=1), 3 - lower.argmax(axis=1)])
        self._factor_indices = factor_indices.astype(np.int32)
        self._harmonics = arrays["harmonics"].astype(np.float32)
        derivatives = differentiate_polynomials(arrays["harmonics"], degree)
        self._derivatives = derivatives.astype(np.float32)

    def build_graph(
        self, run_species: np.ndarray, first_atom: np.ndarray, edges: Edges
    ) -> tuple[Graph, np.ndarray]:
        """Build the graph, and the monomials that `compute_forces` needs."""
        edge_count = len(edges.sender)
        first_row = np.empty(edge_count, dtype=np.int32)
        row_factors = np.empty((edge_count, 8), dtype=np.float32)
        monomials = np.zeros((len(self._factor_indices), edge_count + MAX_LANES), dtype=np.float32)
        _fill_edge_arrays(
            edges.vectors, *self._splines, self._factor_indices, first_row, row_factors, monomials
        )
        harmonics = np.zeros((len(self._harmonics), monomials.shape[1]), dtype=np.float32)
        _add_products(self._harmonics, monomials, harmonics)
        graph = Graph(
            atom_count=len(edges.first_static_edge),
            species_count=len(run_species),
            harmonics_stride=harmonics.shape[1],
            run_species=run_species,
            first_atom=first_atom,
            first_edge=edges.first_edge,
            first_static_edge=edges.first_static_edge,
            sender=edges.sender,
            first_row=first_row,
            row_factors=row_factors.ravel(),
            harmonics=harmonics.ravel(),
            harmonics_by_edge=harmonics.T.ravel(),
        )
        return graph, monomials

    def compute_forces(
        self, edges: Edges, monomials: np.ndarray, edge_gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the forces in eV/Å and the derivative of the energy by strain in eV."""
        direction_gradient = np.zeros((3, len(edges.sender)), dtype=np.float32)
        _add_direction_gradient(self._derivatives, monomials, edge_gradient, direction_gradient)
        forces, virial = np.zeros((len(edges.first_static_edge), 3)), np.zeros((3, 3))
        _add_forces(*edges, edge_gradient, direction_gradient, forces, virial)
        return forces, virial

"""Generate the linear maps between convolutions as register-tiled matrix products.

The matrices are small and constant. Packing them once, rather than on every call as BLAS does,
nearly doubles the speed.
"""

from math import gcd

import numpy as np

from aedflow.potentials.fused.architecture import Block, Layout, Matrix
from aedflow.potentials.fused.cpu.arguments import Graph
from aedflow.potentials.fused.cpu.simd import MAX_LANES, Accumulator, Index, Pointer, SimdBuilder

TILE_ROWS = 6


def get_atom_pointer(graph: Graph, buffer: Pointer, block: Block, atom: Index | int) -> Pointer:
    """Return a pointer to the values of `atom` in `block` of `buffer`."""
    return buffer + graph.atom_count * block.offset + atom * block.size


def get_panel_width(columns: int) -> int:
    """Return the columns per panel of a packed matrix."""
    return gcd(columns, MAX_LANES)


def pack_matrix(matrix: np.ndarray) -> np.ndarray:
    """Reorder (..., rows, columns) to (..., panels, rows, panel columns), the order of access."""
    return matrix.reshape(*matrix.shape[:-1], -1, get_panel_width(matrix.shape[-1])).swapaxes(
        -2, -3
    )


class DenseWriter:
    """A code generator for the linear maps of one layer."""

    def __init__(self, simd: SimdBuilder, graph: Graph, weights: Pointer) -> None:
        self.simd, self.graph, self.weights = simd, graph, weights

    def clear(self, buffer: Pointer, layout: Layout) -> None:
        """Emit code that zeroes the blocks of `layout` in `buffer`."""
        for block in layout:
            values = get_atom_pointer(self.graph, buffer, block, 0)
            with self.simd.emit_loop(
                0, self.graph.atom_count * block.size, self.simd.lanes
            ) as offset:
                values[offset] = self.simd.make_constant(0.0)

    def assign(
        self, matrices: tuple[Matrix, ...], source: Pointer, target: Pointer, layout: Layout
    ) -> None:
        """Emit target = source @ matrices, where `target` has this `layout`."""
        written_blocks = {matrix.target for matrix in matrices}
        self.clear(target, tuple(block for block in layout if block not in written_blocks))
        for matrix in matrices:
            self._multiply(matrix, source, target, add=False)

    def add(self, matrices: tuple[Matrix, ...], source: Pointer, target: Pointer) -> None:
        """Emit target += source @ matrices."""
        for matrix in matrices:
            self._multiply(matrix, source, target, add=True)

    def _multiply(self, matrix: Matrix, source: Pointer, target: Pointer, add: bool) -> None:
        graph, weights = self.graph, self.weights + matrix.offset
        source = get_atom_pointer(graph, source, matrix.source, 0)
        target = get_atom_pointer(graph, target, matrix.target, 0)
        if not matrix.per_species:
            self._multiply_atoms(matrix, weights, source, target, (0, graph.atom_count), add)
            return
        with self.simd.emit_loop(0, graph.species_count) as run:
            size = matrix.source.channels * matrix.target.channels
            species_weights = weights + graph.run_species.load_integer(run) * size
            atom_range = graph.first_atom.load_integer(run), graph.first_atom.load_integer(run + 1)
            self._multiply_atoms(matrix, species_weights, source, target, atom_range, add)

    def _multiply_atoms(
        self,
        matrix: Matrix,
        weights: Pointer,
        source: Pointer,
        target: Pointer,
        atom_range: tuple[Index | int, Index],
        add: bool,
    ) -> None:
        """Emit the product for a range of atoms; each component of each atom is a row."""
        simd, depth, columns = self.simd, matrix.source.channels, matrix.target.channels
        max_vectors = (simd.registers - 1) // (TILE_ROWS + 1)
        vector_count = gcd(columns // simd.lanes, max_vectors)
        start, stop = (
            atom_range[0] * matrix.source.components,
            atom_range[1] * matrix.source.components,
        )
        with simd.emit_loop(start, stop, TILE_ROWS) as first:
            # The last tile repeats the last row, and writes the same result more than once.
            rows = [(first + row).clip_upper(stop - 1) for row in range(TILE_ROWS)]
            with simd.emit_loop(0, columns, vector_count * simd.lanes) as column:
                self._emit_tile(
                    matrix,
                    weights,
                    [source + row * depth for row in rows],
                    [target + row * columns for row in rows],
                    [column + vector * simd.lanes for vector in range(vector_count)],
                    add,
                )

    def _emit_tile(
        self,
        matrix: Matrix,
        weights: Pointer,
        sources: list[Pointer],
        targets: list[Pointer],
        columns: list[Index],
        add: bool,
    ) -> None:
        simd, depth, width = (
            self.simd,
            matrix.source.channels,
            get_panel_width(matrix.target.channels),
        )
        sums = [[Accumulator(simd, row[c] if add else None) for c in columns] for row in targets]
        panels = [weights + (c // width * (depth * width) + c % width) for c in columns]
        unroll_count = gcd(depth, 4)
        with simd.emit_loop(0, depth, unroll_count) as first:
            for k in (first + step for step in range(unroll_count)):
                factors = [panel[k * width] for panel in panels]
                for source, row_sums in zip(sources, sums, strict=True):
                    value = source.load_broadcast(k)
                    for accumulator, factor in zip(row_sums, factors, strict=True):
                        accumulator.total += value * factor
        for target, row_sums in zip(targets, sums, strict=True):
            for column, accumulator in zip(columns, row_sums, strict=True):
                if matrix.bias_offset is not None:
                    accumulator.total += self.weights[column + matrix.bias_offset]
                target[column] = accumulator.total

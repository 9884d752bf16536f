"""Find the edges of a structure in the order that the CPU kernels need.

Testing all pairs is faster than a cell list for slabs, and keeps no state between calls.
"""

from typing import NamedTuple

import numpy as np

from aedflow.potentials.numba_cache import compile_lazily

INITIAL_EDGES_PER_ATOM = 64


class Edges(NamedTuple):
    """Edges in both directions, sorted by receiver. The fields are those of `Graph`."""

    first_edge: np.ndarray
    first_static_edge: np.ndarray
    sender: np.ndarray
    vectors: np.ndarray  # (edges, 3), from the receiver to the sender, in Å


def find_edges(
    positions: np.ndarray, cell_geometry: np.ndarray, cutoff: float, is_static: np.ndarray
) -> Edges:
    """Find all pairs within `cutoff`. `cell_geometry` is from `get_cell_geometry`."""
    first_edge = np.empty(len(positions) + 1, dtype=np.int32)
    first_static_edge = np.empty(len(positions), dtype=np.int32)
    capacity = INITIAL_EDGES_PER_ATOM * len(positions)
    while True:
        edges = Edges(
            first_edge, first_static_edge, np.empty(capacity, np.int32), np.empty((capacity, 3))
        )
        edge_count = _fill_edges(positions, cell_geometry, cutoff, is_static, *edges)
        if edge_count <= capacity:
            return edges._replace(
                sender=edges.sender[:edge_count], vectors=edges.vectors[:edge_count]
            )
        capacity = edge_count


@compile_lazily("i8(f8[:,::1], f8[:,::1], f8, b1[::1], i4[::1], i4[::1], i4[::1], f8[:,::1])")
def _fill_edges(  # type: ignore[no-untyped-def]
    positions, cell, cutoff, is_static, first_edge, first_static_edge, sender, vectors
) -> int:
    """Store the edges that fit in `sender`, and return the count of all edges."""
    atom_count, count = len(positions), 0
    fractional = np.empty((3, atom_count))
    for axis in range(3):
        for atom in range(atom_count):
            fractional[axis, atom] = (
                positions[atom, 0] * cell[3 + axis, 0]
                + positions[atom, 1] * cell[3 + axis, 1]
                + positions[atom, 2] * cell[3 + axis, 2]
            )
    # The inclusive ranges of each atom's periodic images that may lie within the cutoff.
    low, high = np.empty((3, atom_count), np.int64), np.empty((3, atom_count), np.int64)
    for atom in range(atom_count):
        for axis in range(3):
            center, radius = fractional[axis, atom], cutoff * cell[6, axis]
            for other in range(atom_count):
                low[axis, other] = np.ceil(center - fractional[axis, other] - radius)
                high[axis, other] = np.floor(center - fractional[axis, other] + radius)
        first_edge[atom] = count
        for is_static_pass in (False, True):
            if is_static_pass:
                first_static_edge[atom] = count
            for other in range(atom_count):
                if (is_static[atom] and is_static[other]) != is_static_pass:
                    continue
                dx = positions[other, 0] - positions[atom, 0]
                dy = positions[other, 1] - positions[atom, 1]
                dz = positions[other, 2] - positions[atom, 2]
                for c in range(low[2, other], high[2, other] + 1):
                    for b in range(low[1, other], high[1, other] + 1):
                        for a in range(low[0, other], high[0, other] + 1):
                            x = dx + (a * cell[0, 0] + b * cell[1, 0] + c * cell[2, 0])
                            y = dy + (a * cell[0, 1] + b * cell[1, 1] + c * cell[2, 1])
                            z = dz + (a * cell[0, 2] + b * cell[1, 2] + c * cell[2, 2])
                            # Stored before the test, since a branch on it is unpredictable.
                            if count < len(sender):
                                sender[count] = other
                                vectors[count, 0], vectors[count, 1], vectors[count, 2] = x, y, z
                            is_self = other == atom and a == 0 and b == 0 and c == 0
                            count += (x * x + y * y + z * z < cutoff * cutoff) & (not is_self)
    first_edge[atom_count] = count
    return count

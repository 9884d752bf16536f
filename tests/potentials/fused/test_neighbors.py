"""The neighbor searches of the CPU and GPU kernels find the same edges as ASE."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.neighborlist import neighbor_list
from numpy.testing import assert_allclose, assert_array_equal

from aedflow.potentials.devices import choose_device
from aedflow.potentials.fused.cells import get_cell_geometry
from aedflow.potentials.fused.cpu.neighbors import find_edges

CUTOFF = 5.0
MAX_NEIGHBORS = 128


def build_structure(name):
    if name == "sheared":  # with more neighbors than the initial capacity
        atoms = bulk("C")
        atoms.cell[1] -= atoms.cell[0]
    elif name == "open slab":  # with a zero lattice vector; atom 0 has neighbors in two GPU blocks
        atoms = fcc111("Au", (4, 4, 5))[np.r_[70, :70, 71:80]]
    else:
        atoms = Atoms("H4", [(0, 0, 0), (1, 0, 0), (0, 4, 0), (9, 9, 9)], cell=[3] * 3, pbc=False)
    atoms.rattle(0.05, seed=0)
    atoms.positions[0] += 3 * atoms.cell[0] * atoms.pbc[0]
    return atoms


def find_edges_on_cpu(atoms):
    is_static = np.zeros(len(atoms), dtype=bool)
    edges = find_edges(atoms.positions, get_cell_geometry(atoms), CUTOFF, is_static)
    return np.diff(edges.first_edge), edges.sender, edges.vectors


def find_edges_on_gpu(atoms):
    """Search only for the first atom, since Triton's interpreter is slow."""
    pytest.importorskip("triton")
    import torch

    from aedflow.potentials.fused.gpu import edge_kernels

    arrays = [
        atoms.positions,
        np.zeros(len(atoms), dtype=np.int32),
        np.array([0, len(atoms)], dtype=np.int32),
        get_cell_geometry(atoms),
        np.zeros(len(atoms), dtype=np.int32),
        np.zeros(MAX_NEIGHBORS, dtype=np.int32),
        np.zeros((MAX_NEIGHBORS, 3), dtype=np.float32),
        np.zeros((len(atoms), edge_kernels.OUTPUT_WIDTH.value)),
    ]
    tensors = [torch.tensor(array, device=choose_device("auto")) for array in arrays]
    edge_kernels.find_neighbors[1,](*tensors, MAX_NEIGHBORS, CUTOFF)
    last_edge, sender, vectors, _ = (tensor.cpu().numpy() for tensor in tensors[4:])
    return last_edge[:1], sender[: last_edge[0]], vectors[: last_edge[0]]


def sort_edges(receivers, senders, vectors):
    order = np.lexsort([vectors @ [1, np.e, np.pi], senders, receivers])
    return np.column_stack([receivers, senders, vectors])[order]


@pytest.mark.parametrize("name", ["sheared", "open slab", "molecule"])
@pytest.mark.parametrize(
    "search", [find_edges_on_cpu, pytest.param(find_edges_on_gpu, marks=pytest.mark.slow)]
)
def test_edges_match_ase(search, name):
    atoms = build_structure(name)

    counts, senders, vectors = search(atoms)

    actual = sort_edges(np.repeat(np.arange(len(counts)), counts), senders, vectors)
    expected = sort_edges(*neighbor_list("ijD", atoms, CUTOFF))
    assert_allclose(actual, expected[expected[:, 0] < len(counts)], atol=1e-6)


def test_edges_between_static_atoms_follow_the_others():
    atoms = build_structure("open slab")
    is_static = np.arange(len(atoms)) % 3 > 0

    edges = find_edges(atoms.positions, get_cell_geometry(atoms), CUTOFF, is_static)

    receivers = np.repeat(np.arange(len(atoms)), np.diff(edges.first_edge))
    assert_array_equal(
        np.arange(len(receivers)) >= edges.first_static_edge[receivers],
        is_static[receivers] & is_static[edges.sender],
    )

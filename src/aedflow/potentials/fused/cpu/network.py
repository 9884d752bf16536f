"""Evaluate a fused network on a CPU: one structure's energy, then its gradient by layer."""

import threading
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress

from aedflow.potentials.base import ONLY_FREE_FORCES_KEY, Prediction
from aedflow.potentials.fused.architecture import Architecture, count_floats_per_atom
from aedflow.potentials.fused.cells import get_cell_geometry
from aedflow.potentials.fused.compiler import compile_layer
from aedflow.potentials.fused.cpu.arguments import Buffers, Graph
from aedflow.potentials.fused.cpu.convolution import (
    count_edge_gradient_columns,
    count_scratch_floats,
)
from aedflow.potentials.fused.cpu.geometry import EdgeGeometry
from aedflow.potentials.fused.cpu.neighbors import find_edges
from aedflow.structures.tags import FIXED

CACHE_LINE_BYTES = 64
MAX_CACHED_COMPOSITIONS = 16


def _allocate_aligned(float_count: int) -> np.ndarray:
    """Allocate an uninitialized float32 array in which no vector spans two cache lines."""
    raw = np.empty(float_count + CACHE_LINE_BYTES // 4, dtype=np.float32)
    return raw[-raw.ctypes.data % CACHE_LINE_BYTES // 4 :][:float_count]


def _copy_aligned(values: np.ndarray) -> np.ndarray:
    copy = _allocate_aligned(len(values))
    copy[:] = values
    return copy


class _Workspace(threading.local):
    """A thread's buffers, reused between calls because new memory incurs page faults."""

    capacity = (0, 0, 0)  # atom count, edge count, max edges per atom
    buffers: list[Buffers]


class _Composition(NamedTuple):
    """The inputs that depend only on the atomic numbers, with atoms sorted by species."""

    order: np.ndarray
    inverse_order: np.ndarray
    run_species: np.ndarray
    first_atom: np.ndarray
    embedded: np.ndarray  # the first layer's inputs
    output_gradient: np.ndarray  # of the energy by the last layer's outputs
    shift: float  # eV


class Network:
    """The compiled kernels and the weights of an exported model."""

    def __init__(self, architecture: Architecture, arrays: dict[str, np.ndarray]) -> None:
        self._cutoff, self._layers = architecture.cutoff, architecture.layers
        self._forward = [compile_layer("forward", layer) for layer in self._layers]
        self._backward = [compile_layer("backward", layer) for layer in self._layers]
        self._parameters = [
            (_copy_aligned(arrays[f"{index}.weights"]), _copy_aligned(arrays[f"{index}.table"]))
            for index in range(len(self._layers))
        ]
        self._species, self._embedding = arrays["species"], arrays["embedding"]
        self._readout, self._scale, self._shift = (
            arrays[name] for name in ("readout", "scale", "shift")
        )
        convolution = self._layers[0].convolution
        self._geometry = EdgeGeometry(self._cutoff, convolution.max_harmonic, arrays)
        self._edge_columns = count_edge_gradient_columns(convolution)
        self._workspace = _Workspace()
        self._get_composition = lru_cache(MAX_CACHED_COMPOSITIONS)(self._build_composition)

    def predict(self, atoms: Atoms, stress: bool) -> Prediction:
        """Predict the energy and forces of `atoms`, and its stress if `stress` is true."""
        composition = self._get_composition(atoms.numbers.astype(np.uint8).tobytes())
        order = composition.order
        if atoms.info.get(ONLY_FREE_FORCES_KEY, False) and not stress:
            is_static = atoms.get_tags().take(order) == FIXED
        else:
            is_static = np.zeros(len(order), dtype=bool)
        edges = find_edges(
            atoms.positions.take(order, axis=0), get_cell_geometry(atoms), self._cutoff, is_static
        )
        graph, monomials = self._geometry.build_graph(
            composition.run_species, composition.first_atom, edges
        )
        layer_buffers = self._get_buffers(graph)
        state = layer_buffers[0].state
        edge_gradient = layer_buffers[0].edge_gradient[: len(edges.sender) * self._edge_columns]
        edge_gradient.fill(0)

        state[: len(composition.embedded)] = composition.embedded
        for kernel, buffers in zip(self._forward, layer_buffers, strict=True):
            kernel(graph + buffers)

        outputs = state[: len(composition.output_gradient)]
        energy = (outputs * composition.output_gradient).sum() + composition.shift  # in float64

        outputs[:] = composition.output_gradient
        for kernel, buffers in zip(reversed(self._backward), reversed(layer_buffers), strict=True):
            kernel(graph + buffers)
        sorted_forces, virial = self._geometry.compute_forces(
            edges, monomials, edge_gradient.reshape(-1, self._edge_columns)
        )
        sorted_forces[is_static] = 0
        forces = sorted_forces.take(composition.inverse_order, axis=0)
        voigt_stress = full_3x3_to_voigt_6_stress(virial / atoms.cell.volume) if stress else None
        return Prediction(float(energy), forces, voigt_stress)

    def _build_composition(self, atomic_numbers: bytes) -> _Composition:
        unsorted_species = self._species[list(atomic_numbers)]
        order = np.argsort(unsorted_species, kind="stable")
        species = unsorted_species[order]
        if species[0] < 0:
            raise ValueError(f"the network has no weights for Z = {atomic_numbers[order[0]]}")
        run_species, first_atom = np.unique(species, return_index=True)
        return _Composition(
            order=order,
            inverse_order=np.argsort(order),
            run_species=run_species.astype(np.int32),
            first_atom=np.append(first_atom, len(species)).astype(np.int32),
            embedded=self._embedding[species].ravel(),
            output_gradient=np.outer(self._scale[species], self._readout).ravel(),
            shift=self._shift[species].sum(),
        )

    def _get_buffers(self, graph: Graph) -> list[Buffers]:
        workspace = self._workspace
        neighbor_counts = graph.first_edge[1:] - graph.first_edge[:-1]
        required_sizes = graph.atom_count, len(graph.sender), max(neighbor_counts.tolist())
        if any(
            required > capacity
            for required, capacity in zip(required_sizes, workspace.capacity, strict=True)
        ):
            atom_count, edge_count, max_neighbors = (
                max(capacity, required + required // 4)
                for required, capacity in zip(required_sizes, workspace.capacity, strict=True)
            )
            workspace.buffers = self._allocate_buffers(atom_count, edge_count, max_neighbors)
            workspace.capacity = atom_count, edge_count, max_neighbors
        return workspace.buffers

    def _allocate_buffers(
        self, atom_count: int, edge_count: int, max_neighbors: int
    ) -> list[Buffers]:
        layers = self._layers
        state_size = max(
            count_floats_per_atom(layout)
            for layer in layers
            for layout in (layer.inputs, layer.outputs)
        )
        shared = {
            "state": _allocate_aligned(atom_count * state_size),
            "feature_gradient": _allocate_aligned(atom_count * state_size),
            "messages": _allocate_aligned(
                atom_count * max(count_floats_per_atom(layer.messages) for layer in layers)
            ),
            "scratch": _allocate_aligned(
                max(count_scratch_floats(layer.convolution, max_neighbors) for layer in layers)
            ),
            "edge_gradient": _allocate_aligned(edge_count * self._edge_columns),
        }
        return [
            Buffers(
                weights=weights,
                table=table,
                features=_allocate_aligned(atom_count * count_floats_per_atom(layer.inputs)),
                mixed=_allocate_aligned(atom_count * count_floats_per_atom(layer.mixed)),
                **shared,
            )
            for layer, (weights, table) in zip(layers, self._parameters, strict=True)
        ]

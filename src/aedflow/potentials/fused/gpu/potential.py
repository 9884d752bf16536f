"""Evaluate batches on a GPU, by replaying one CUDA graph per batch size."""

import numpy as np
import torch
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress
from triton import next_power_of_2
from typing_extensions import override

from aedflow.potentials.base import InputCheckingPotential, Prediction
from aedflow.potentials.devices import convert_memory_errors
from aedflow.potentials.fused.architecture import Architecture
from aedflow.potentials.fused.cells import get_cell_geometry
from aedflow.potentials.fused.gpu import edge_kernels
from aedflow.potentials.fused.gpu.network import GpuNetwork
from aedflow.potentials.fused.gpu.workspace import Workspace
from aedflow.potentials.registry.model_card import ModelCard

INITIAL_MAX_NEIGHBORS = 64
GRAPHS_PER_DOUBLING = 8  # of the atom count, so at most an eighth of a batch is padding


class GpuPotential(InputCheckingPotential):
    """A SevenNet potential that runs in Triton kernels, including its neighbor search."""

    def __init__(
        self,
        card: ModelCard,
        architecture: Architecture,
        arrays: dict[str, np.ndarray],
        device: str,
    ) -> None:
        super().__init__(card.elements)
        self._architecture, self._device = architecture, device
        self._species, self._shift = arrays["species"], arrays["shift"]
        self._network = GpuNetwork(architecture, arrays, device)
        self._workspace: Workspace | None = None
        self._max_neighbors = INITIAL_MAX_NEIGHBORS

    @override
    def _predict(self, structures: list[Atoms], stress: bool) -> list[Prediction]:
        offsets = np.cumsum([0, *map(len, structures)])
        species = self._species[np.concatenate([atoms.numbers for atoms in structures])]
        with convert_memory_errors():
            outputs = self._compute_outputs(structures, species, offsets)
        atom_energies = outputs[:, edge_kernels.ENERGY_COLUMN.value] + self._shift[species]
        energies = np.add.reduceat(atom_energies, offsets[:-1]).tolist()
        force_column = edge_kernels.FORCE_COLUMN.value
        forces = outputs[:, force_column : force_column + 3]
        stresses = [None] * len(structures)
        if stress:
            virials = np.add.reduceat(outputs[:, edge_kernels.VIRIAL_COLUMN.value :], offsets[:-1])
            stresses = [
                full_3x3_to_voigt_6_stress(virial.reshape(3, 3) / atoms.cell.volume)
                for atoms, virial in zip(structures, virials, strict=True)
            ]
        return [
            Prediction(energy, forces[offsets[index] : offsets[index + 1]].copy(), stresses[index])
            for index, energy in enumerate(energies)
        ]

    def _compute_outputs(
        self, structures: list[Atoms], species: np.ndarray, offsets: np.ndarray
    ) -> np.ndarray:
        """Return a view of the output rows, after a retry if an atom had too many neighbors."""
        atom_count, structure_count = len(species), len(structures)
        granularity = max(1, next_power_of_2(atom_count) // (2 * GRAPHS_PER_DOUBLING))
        padded_count = atom_count + -atom_count % granularity
        workspace = self._get_workspace(padded_count)
        np.concatenate(
            [atoms.positions for atoms in structures], out=workspace.positions.array[:atom_count]
        )
        workspace.species.array[:atom_count] = species
        workspace.cells.array[:structure_count] = [get_cell_geometry(atoms) for atoms in structures]
        # The padding atoms refer to an empty structure after the last one, and so have no edges.
        workspace.first_atom.array[: structure_count + 1] = offsets
        workspace.first_atom.array[structure_count + 1 : structure_count + 2] = atom_count
        workspace.structure_index.array[:padded_count] = np.repeat(
            np.arange(structure_count + 1), np.diff(offsets, append=padded_count)
        )
        self._run_network(workspace, padded_count)
        outputs = workspace.outputs.array[:atom_count]
        neighbor_count = int(outputs[:, edge_kernels.NEIGHBOR_COUNT_COLUMN.value].max())
        if neighbor_count <= workspace.max_neighbors:
            return outputs
        self._max_neighbors = next_power_of_2(neighbor_count)
        del workspace
        return self._compute_outputs(structures, species, offsets)

    def _get_workspace(self, atom_count: int) -> Workspace:
        if (
            self._workspace is None
            or self._workspace.max_atoms < atom_count
            or self._workspace.max_neighbors < self._max_neighbors
        ):
            # Both are reset first: the old buffers must be freed, and the allocation may fail.
            max_neighbors, self._max_neighbors = self._max_neighbors, INITIAL_MAX_NEIGHBORS
            self._workspace = None
            self._workspace = Workspace(
                self._architecture, next_power_of_2(atom_count), max_neighbors, self._device
            )
            self._max_neighbors = max_neighbors
        return self._workspace

    def _run_network(self, workspace: Workspace, atom_count: int) -> None:
        """Evaluate the inputs in `workspace`, and wait for its outputs."""
        if self._device != "cuda":  # Triton's interpreter
            self._network.launch(workspace, atom_count)
            return
        if graph := workspace.graphs.get(atom_count):
            graph.replay()
        else:
            # Launched directly first, since kernels cannot be compiled during a capture.
            self._network.launch(workspace, atom_count)
            workspace.graphs[atom_count] = self._capture_graph(workspace, atom_count)
        torch.cuda.current_stream().synchronize()

    def _capture_graph(self, workspace: Workspace, atom_count: int) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Unlike `torch.cuda.graph`, this does not flush the allocator's cache, which is slow.
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._network.launch(workspace, atom_count)
            finally:
                graph.capture_end()
        return graph

"""Allocate the buffers of a batch. Their addresses are constant, as CUDA graphs require."""

import torch

from aedflow.potentials.fused.architecture import Architecture, count_floats_per_atom
from aedflow.potentials.fused.cells import CELL_ROWS
from aedflow.potentials.fused.gpu.edge_kernels import OUTPUT_WIDTH


class TransferBuffer:
    """A device tensor, and a pinned copy on the host."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: str) -> None:
        self.device = torch.zeros(shape, dtype=dtype, device=device)
        self.host = torch.zeros(shape, dtype=dtype, pin_memory=device == "cuda")
        self.array = self.host.numpy()

    def upload(self, row_count: int) -> None:
        """Queue a copy of the first rows to the device."""
        self.device[:row_count].copy_(self.host[:row_count], non_blocking=True)

    def download(self, row_count: int) -> None:
        """Queue a copy of the first rows to the host."""
        self.host[:row_count].copy_(self.device[:row_count], non_blocking=True)


class Workspace:
    """The buffers for up to `max_atoms` atoms with `max_neighbors` edges each.

    They have the meanings in `fused.cpu.arguments`, but one row per atom.
    """

    def __init__(
        self, architecture: Architecture, max_atoms: int, max_neighbors: int, device: str
    ) -> None:
        self.max_atoms, self.max_neighbors = max_atoms, max_neighbors
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}  # by padded atom count
        self.positions = TransferBuffer((max_atoms, 3), torch.float64, device)
        self.species = TransferBuffer((max_atoms,), torch.int32, device)
        self.structure_index = TransferBuffer((max_atoms,), torch.int32, device)
        self.first_atom = TransferBuffer((max_atoms + 1,), torch.int32, device)
        self.cells = TransferBuffer((max_atoms, CELL_ROWS, 3), torch.float64, device)
        self.outputs = TransferBuffer((max_atoms, OUTPUT_WIDTH.value), torch.float64, device)

        def allocate(width: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
            return torch.empty(max_atoms * width, dtype=dtype, device=device)

        layers = architecture.layers
        harmonic_count = layers[0].convolution.harmonic_count
        self.first_edge = torch.arange(max_atoms, dtype=torch.int32, device=device) * max_neighbors
        self.last_edge = allocate(1, torch.int32)
        self.sender = allocate(max_neighbors, torch.int32)
        self.first_row = allocate(max_neighbors, torch.int32)
        self.vectors = allocate(max_neighbors * 3)
        self.row_factors = allocate(max_neighbors * 8)
        self.harmonics = allocate(max_neighbors * harmonic_count)
        self.edge_gradient = allocate(max_neighbors * harmonic_count)
        state_width = max(
            count_floats_per_atom(layout)
            for layer in layers
            for layout in (layer.inputs, layer.outputs)
        )
        self.state = allocate(state_width)
        self.feature_gradient = allocate(state_width)
        self.messages = allocate(max(count_floats_per_atom(layer.messages) for layer in layers))
        self.features = [allocate(count_floats_per_atom(layer.inputs)) for layer in layers]
        self.mixed = [allocate(count_floats_per_atom(layer.mixed)) for layer in layers]

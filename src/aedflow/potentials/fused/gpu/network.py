"""Launch the kernels of a fused network on a GPU, from the positions to the forces."""

import numpy as np
import torch
from triton import next_power_of_2

from aedflow.potentials.fused.architecture import Architecture, Layer
from aedflow.potentials.fused.gpu import dense_kernels, edge_kernels
from aedflow.potentials.fused.gpu.convolution import GpuConvolution, build_convolutions
from aedflow.potentials.fused.gpu.dense import GpuGates, GpuLinear
from aedflow.potentials.fused.gpu.workspace import Workspace
from aedflow.potentials.fused.monomials import differentiate_polynomials, get_monomial_powers

MIN_DOT_WIDTH = 16  # of the matrices in Triton's `dot`


class GpuNetwork:
    """The weights of an exported model on a device."""

    def __init__(
        self, architecture: Architecture, arrays: dict[str, np.ndarray], device: str
    ) -> None:
        def upload(values: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(np.ascontiguousarray(values), device=device)

        layers = architecture.layers
        self._cutoff = architecture.cutoff
        self._embedding, self._scale, self._readout, self._first_rows = (
            upload(arrays[name]) for name in ("embedding", "scale", "readout", "first_rows")
        )
        self._row_polynomials = upload(arrays["row_polynomials"].astype(np.float32))

        degree = max(layers[0].convolution.max_harmonic, 1)
        harmonics = arrays["harmonics"]
        harmonic_width, monomial_width = (
            max(MIN_DOT_WIDTH, next_power_of_2(size)) for size in harmonics.shape
        )
        powers = np.zeros((monomial_width, 3), dtype=np.int32)
        powers[: harmonics.shape[1]] = get_monomial_powers(degree)
        polynomials = np.zeros((4, harmonic_width, monomial_width), dtype=np.float32)
        polynomials[:, : len(harmonics), : harmonics.shape[1]] = [
            harmonics,
            *differentiate_polynomials(harmonics, degree),
        ]
        self._harmonic_tables = upload(powers), upload(polynomials.swapaxes(1, 2))
        self._harmonic_sizes = degree, monomial_width, len(harmonics), harmonic_width

        tables = [upload(arrays[f"{index}.table"]) for index in range(len(layers))]
        self._layers = [
            _GpuLayer(index, layers[index], upload(arrays[f"{index}.weights"]), convolution, device)
            for index, convolution in enumerate(build_convolutions(layers, tables))
        ]

    def launch(self, workspace: Workspace, atom_count: int) -> None:
        """Queue the evaluation of the first `atom_count` atoms, from host inputs to host outputs.

        Neither allocates memory nor synchronizes, so that a CUDA graph can capture it.
        """
        geometry = workspace.positions, workspace.structure_index, workspace.first_atom
        for buffer in (*geometry, workspace.cells, workspace.species):
            buffer.upload(atom_count + 1)
        species, outputs = workspace.species.device[:atom_count], workspace.outputs.device
        edge_kernels.find_neighbors[atom_count,](
            *(buffer.device for buffer in (*geometry, workspace.cells)),
            workspace.last_edge,
            workspace.sender,
            workspace.vectors,
            outputs,
            workspace.max_neighbors,
            self._cutoff,
            num_warps=1,
        )
        edge_arguments = (
            workspace.last_edge,
            workspace.vectors,
            workspace.edge_gradient,
            workspace.max_neighbors,
            *self._harmonic_tables,
        )
        edge_kernels.prepare_edges[atom_count,](
            *edge_arguments,
            self._first_rows,
            self._row_polynomials,
            workspace.first_row,
            workspace.row_factors,
            workspace.harmonics,
            len(self._first_rows),
            len(self._first_rows) / self._cutoff,
            *self._harmonic_sizes,
            num_warps=1,
        )
        embedded = workspace.state[: atom_count * self._embedding.shape[1]].view(atom_count, -1)
        torch.index_select(self._embedding, 0, species, out=embedded)
        for layer in self._layers:
            layer.launch_forward(workspace, species)
        dense_kernels.read_out_energy[atom_count,](
            species,
            self._scale,
            self._readout,
            workspace.state,
            outputs,
            len(self._readout),
            next_power_of_2(len(self._readout)),
            num_warps=1,
        )
        for layer in reversed(self._layers):
            layer.launch_backward(workspace, species)
        edge_kernels.accumulate_forces[atom_count,](
            *edge_arguments, workspace.sender, outputs, *self._harmonic_sizes, num_warps=1
        )
        workspace.outputs.download(atom_count)


class _GpuLayer:
    """One layer, with the same sequence of operations as `fused.cpu.layer`."""

    def __init__(
        self,
        index: int,
        layer: Layer,
        weights: torch.Tensor,
        convolution: GpuConvolution,
        device: str,
    ) -> None:
        self._index, self._convolution = index, convolution
        self._gates = GpuGates(layer, device)
        inputs, messages, mixed = layer.inputs, layer.messages, layer.mixed
        self._before = GpuLinear(layer.before.forward, weights, inputs, inputs)
        self._after = GpuLinear(layer.after.forward, weights, messages, mixed)
        self._skip = GpuLinear(layer.skip.forward, weights, inputs, mixed, accumulate=True)
        self._before_gradient = GpuLinear(layer.before.backward, weights, inputs, inputs)
        self._after_gradient = GpuLinear(layer.after.backward, weights, mixed, messages)
        self._skip_gradient = GpuLinear(
            layer.skip.backward, weights, mixed, inputs, accumulate=True
        )

    def launch_forward(self, workspace: Workspace, species: torch.Tensor) -> None:
        """Replace the layer's inputs in `workspace.state` with its outputs."""
        features, mixed = workspace.features[self._index], workspace.mixed[self._index]
        self._before.launch(species, workspace.state, features)
        self._convolution.launch_forward(workspace, len(species), features)
        self._after.launch(species, workspace.messages, mixed)
        self._skip.launch(species, workspace.state, mixed)
        self._gates.launch(len(species), mixed, workspace.state)

    def launch_backward(self, workspace: Workspace, species: torch.Tensor) -> None:
        """Backpropagate the gradient in `workspace.state` through the layer."""
        features, mixed = workspace.features[self._index], workspace.mixed[self._index]
        self._gates.launch(len(species), mixed, workspace.state, is_backward=True)
        self._after_gradient.launch(species, mixed, workspace.messages)
        self._convolution.launch_backward(workspace, len(species), features)
        if self._convolution.has_source_gradient:
            self._before_gradient.launch(species, workspace.feature_gradient, workspace.state)
            self._skip_gradient.launch(species, mixed, workspace.state)

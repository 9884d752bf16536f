"""Run the per-atom parts of a layer, each in one launch: linear maps and gates.

Every buffer has one row per atom. A task table gives each program its columns.
"""

from collections.abc import Sequence

import torch

from aedflow.potentials.fused.architecture import Layer, Layout, Matrix, count_floats_per_atom
from aedflow.potentials.fused.cpu.dense import get_panel_width
from aedflow.potentials.fused.gpu import dense_kernels

ATOM_TILE, COLUMN_TILE = dense_kernels.ATOM_TILE.value, dense_kernels.COLUMN_TILE.value


def count_atom_tiles(atom_count: int) -> int:
    """Count the tiles that cover `atom_count` atoms."""
    return -(-atom_count // ATOM_TILE)


class GpuLinear:
    """An equivariant linear map, which overwrites its target unless `accumulate` is true."""

    def __init__(
        self,
        matrices: Sequence[Matrix],
        weights: torch.Tensor,
        source_layout: Layout,
        target_layout: Layout,
        accumulate: bool = False,
    ) -> None:
        self._weights, self._accumulate = weights, int(accumulate)
        self._widths = count_floats_per_atom(source_layout), count_floats_per_atom(target_layout)
        matrix_by_target = {matrix.target: matrix for matrix in matrices}
        tasks = []
        for block in target_layout:
            # A block without a matrix is an empty sum.
            depth, source_offset, weight_offset, species_stride, bias_offset = 0, 0, 0, 0, -1
            if matrix := matrix_by_target.get(block):
                depth, source_offset = matrix.source.channels, matrix.source.offset
                weight_offset = matrix.offset
                species_stride = depth * block.channels if matrix.per_species else 0
                bias_offset = -1 if matrix.bias_offset is None else matrix.bias_offset
            tasks += [
                (
                    source_offset + component * depth,
                    depth,
                    block.offset + component * block.channels,
                    block.channels,
                    first_column,
                    weight_offset,
                    get_panel_width(block.channels),
                    species_stride,
                    bias_offset,
                )
                for component in range(block.components)
                for first_column in range(0, block.channels, COLUMN_TILE)
            ]
        self._tasks = weights.new_tensor(tasks, dtype=torch.int32)

    def launch(self, species: torch.Tensor, source: torch.Tensor, target: torch.Tensor) -> None:
        """Map the first `len(species)` rows of `source` to those of `target`."""
        grid = count_atom_tiles(len(species)), len(self._tasks)
        dense_kernels.multiply_blocks[grid](
            self._tasks,
            self._weights,
            species,
            source,
            target,
            len(species),
            *self._widths,
            self._accumulate,
        )


class GpuGates:
    """The nonlinearities of a layer."""

    def __init__(self, layer: Layer, device: str) -> None:
        self._widths = count_floats_per_atom(layer.mixed), count_floats_per_atom(layer.outputs)
        tasks, scales = [], []
        for gating in layer.gatings:
            source_offset = gating.source.offset + gating.first_channel
            for first_column in range(0, gating.target.channels, COLUMN_TILE):
                scales.append(gating.scale)
                tasks.append(
                    (
                        source_offset,
                        gating.source.channels,
                        gating.gates.offset + gating.first_gate if gating.gates else source_offset,
                        gating.target.offset,
                        gating.target.channels,
                        first_column,
                        gating.target.components if gating.gates else 0,
                        int(gating.activation == "tanh"),
                    )
                )
        self._tasks = torch.tensor(tasks, dtype=torch.int32, device=device)
        self._scales = torch.tensor(scales, dtype=torch.float32, device=device)

    def launch(
        self, atom_count: int, mixed: torch.Tensor, state: torch.Tensor, is_backward: bool = False
    ) -> None:
        """Fill `state` from `mixed`, or replace `mixed` with its gradient given that in `state`."""
        grid = count_atom_tiles(atom_count), len(self._tasks)
        dense_kernels.apply_gates[grid](
            self._tasks, self._scales, mixed, state, atom_count, *self._widths, is_backward
        )

"""Load and launch the generated kernels of the convolution."""

import runpy
from collections.abc import Sequence
from math import gcd
from typing import Any

import torch

from aedflow.io.atomic_files import compute_cache_key, write_bytes
from aedflow.potentials.fused.architecture import Layer, count_floats_per_atom
from aedflow.potentials.fused.gpu import codegen
from aedflow.potentials.fused.gpu.workspace import Workspace
from aedflow.potentials.registry.cache import get_cache_directory

WARP_SIZE = 32  # threads


class GpuConvolution:
    """The convolution of one layer, with one program per atom and task."""

    def __init__(self, kernels: dict[str, Any], tasks: Any, table: Any, layer: Layer) -> None:
        self._kernels, self._tasks, self._table = kernels, tasks, table
        self._feature_width = count_floats_per_atom(layer.inputs)
        self._message_width = count_floats_per_atom(layer.messages)
        self.has_source_gradient = layer.convolution.source_gradient

    def launch_forward(self, workspace: Workspace, atom_count: int, features: torch.Tensor) -> None:
        """Fill `workspace.messages` from `features`."""
        self._launch("forward", workspace, atom_count, features)

    def launch_backward(
        self, workspace: Workspace, atom_count: int, features: torch.Tensor
    ) -> None:
        """Backpropagate `workspace.messages` to the gradients of the features and the edges."""
        workspace.feature_gradient[: atom_count * self._feature_width].zero_()
        gradients = workspace.feature_gradient, workspace.edge_gradient
        self._launch(
            "backward", workspace, atom_count, features, *gradients, int(self.has_source_gradient)
        )

    def _launch(
        self, name: str, workspace: Workspace, atom_count: int, features: Any, *arguments: Any
    ) -> None:
        self._kernels[name][atom_count, len(self._tasks)](
            *(getattr(workspace, parameter) for parameter in codegen.GRAPH_PARAMETERS),
            self._tasks,
            self._table,
            features,
            self._feature_width,
            workspace.messages,
            self._message_width,
            *arguments,
            num_warps=1,
        )


def build_convolutions(
    layers: Sequence[Layer], tables: Sequence[torch.Tensor]
) -> list[GpuConvolution]:
    """Build the layers' convolutions. Triton compiles and caches their kernels on first use."""
    branches = codegen.find_distinct_paths(layer.convolution for layer in layers)
    lanes = gcd(WARP_SIZE, *(block.channels for layer in layers for block in layer.inputs))
    source = codegen.generate_kernel_source(branches, layers[0].convolution.harmonic_count, lanes)
    # Triton reads source from files only.
    path = get_cache_directory() / "kernels" / f"{compute_cache_key(source)}.py"
    write_bytes(path, source.encode())
    kernels = runpy.run_path(str(path))
    tasks = (codegen.build_kernel_tasks(layer.convolution, branches, lanes) for layer in layers)
    return [
        GpuConvolution(kernels, table.new_tensor(rows, dtype=torch.int32), table, layer)
        for layer, rows, table in zip(layers, tasks, tables, strict=True)
    ]

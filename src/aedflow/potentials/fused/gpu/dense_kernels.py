# mypy: ignore-errors
"""Define the Triton kernels of `fused.gpu.dense`. Each program handles a tile of atoms."""

import triton
import triton.language as tl

from aedflow.potentials.fused.gpu.edge_kernels import ENERGY_COLUMN, OUTPUT_WIDTH

ATOM_TILE = tl.constexpr(32)
COLUMN_TILE = tl.constexpr(32)
_DEPTH_TILE = tl.constexpr(32)
_NO_MATRIX = tl.constexpr(2**31 - 1)


@triton.jit(do_not_specialize=["atom_count", "source_width", "target_width", "accumulate"])
def multiply_blocks(
    tasks, weights, species, source, target, atom_count, source_width, target_width, accumulate
):
    """Compute a tile of one component of one target block, from matrices packed in panels."""
    task = tasks + 9 * tl.program_id(1)
    source_offset, depth = tl.load(task), tl.load(task + 1)
    target_offset, column_count = tl.load(task + 2), tl.load(task + 3)
    column = tl.load(task + 4) + tl.arange(0, COLUMN_TILE)[None, :]
    weight_offset, panel_width = tl.load(task + 5), tl.load(task + 6)
    species_stride, bias_offset = tl.load(task + 7), tl.load(task + 8)
    atom = tl.program_id(0) * ATOM_TILE + tl.arange(0, ATOM_TILE)
    is_atom, is_column = atom < atom_count, column < column_count
    sources = source + atom[:, None].to(tl.int64) * source_width + source_offset
    targets = target + atom[:, None].to(tl.int64) * target_width + target_offset + column
    panels = column // panel_width * depth * panel_width + column % panel_width

    total = tl.zeros((ATOM_TILE, COLUMN_TILE), tl.float32)
    if accumulate != 0:
        total = tl.load(targets, mask=is_atom[:, None] & is_column, other=0.0)
    if bias_offset >= 0:
        total += tl.load(weights + bias_offset + column, mask=is_column, other=0.0)
    # One pass per distinct matrix among the tile's atoms.
    matrix_offset = tl.load(species + atom, mask=is_atom, other=0) * species_stride
    matrix_offset = tl.where(is_atom, matrix_offset, _NO_MATRIX)
    current = tl.min(matrix_offset)
    while current < _NO_MATRIX:
        matrix = weights + weight_offset + current + panels
        is_selected = (matrix_offset == current)[:, None]
        start = depth * 0
        while start < depth:
            k = start + tl.arange(0, _DEPTH_TILE)
            left = tl.load(sources + k[None, :], mask=is_selected & (k[None, :] < depth), other=0.0)
            right = tl.load(
                matrix + k[:, None] * panel_width, mask=is_column & (k[:, None] < depth), other=0.0
            )
            total = tl.dot(left, right, total, input_precision="ieee")
            start += _DEPTH_TILE
        current = tl.min(tl.where(matrix_offset > current, matrix_offset, _NO_MATRIX))
    tl.store(targets, total, mask=is_atom[:, None] & is_column)


@triton.jit(do_not_specialize=["atom_count", "mixed_width", "state_width"])
def apply_gates(
    tasks, scales, mixed, state, atom_count, mixed_width, state_width, is_backward: tl.constexpr
):
    """Activate scalars, or scale the components of a block by activated gates."""
    task = tasks + 8 * tl.program_id(1)
    source_stride, channel_count = tl.load(task + 1), tl.load(task + 4)
    gated_component_count, is_tanh = tl.load(task + 6), tl.load(task + 7) != 0
    column = tl.load(task + 5) + tl.arange(0, COLUMN_TILE)[None, :]
    atom = (tl.program_id(0) * ATOM_TILE + tl.arange(0, ATOM_TILE)[:, None]).to(tl.int64)
    mask = (atom < atom_count) & (column < channel_count)
    source = mixed + atom * mixed_width + tl.load(task) + column
    argument = mixed + atom * mixed_width + tl.load(task + 2) + column
    output = state + atom * state_width + tl.load(task + 3) + column

    x, scale = tl.load(argument, mask=mask, other=0.0), tl.load(scales + tl.program_id(1))
    sigmoid = tl.sigmoid(tl.where(is_tanh, 2 * x, x))
    activated = scale * tl.where(is_tanh, 2 * sigmoid - 1, sigmoid * x)
    is_scalar = mask & (tl.zeros_like(column) == gated_component_count)
    if is_backward:
        activation_gradient = tl.load(output, mask=is_scalar, other=0.0)
    else:
        tl.store(output, activated, mask=is_scalar)
    component = channel_count * 0
    while component < gated_component_count:
        values = tl.load(source + component * source_stride, mask=mask, other=0.0)
        if is_backward:
            gradient = tl.load(output + component * channel_count, mask=mask, other=0.0)
            activation_gradient += gradient * values
            tl.store(source + component * source_stride, activated * gradient, mask=mask)
        else:
            tl.store(output + component * channel_count, activated * values, mask=mask)
        component += 1
    if is_backward:
        slope = scale * sigmoid * tl.where(is_tanh, 4 * (1 - sigmoid), 1 + x * (1 - sigmoid))
        tl.store(argument, slope * activation_gradient, mask=mask)


@triton.jit
def read_out_energy(
    species, scale, readout, state, outputs, channel_count: tl.constexpr, width: tl.constexpr
):
    """Write one atom's energy in float64, and replace its features with their gradient."""
    atom, channel = tl.program_id(0), tl.arange(0, width)
    mask = channel < channel_count
    gradient = tl.load(scale + tl.load(species + atom)) * tl.load(readout + channel, mask, 0.0)
    features = state + atom * channel_count + channel
    energy = tl.sum(tl.load(features, mask, 0.0).to(tl.float64) * gradient)
    tl.store(outputs + atom * OUTPUT_WIDTH + ENERGY_COLUMN, energy)
    tl.store(features, gradient.to(tl.float32), mask)

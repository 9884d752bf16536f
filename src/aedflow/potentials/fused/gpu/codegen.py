"""Generate the Triton source of the convolution and of its gradient.

The sum is that of `fused.cpu.convolution`. Each GPU program runs one task: it accumulates a range
of channels of one path over all edges of one atom. Paths with the same Clebsch-Gordan coefficients
share a branch of the kernel, and a task table gives each program its data offsets. A model
therefore has two kernels, regardless of its layers.

In the generated source, x is a sender's feature, y a harmonic of the edge and m the message.
"""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent
from typing import NamedTuple

from aedflow.potentials.fused.architecture import Convolution, TensorProductPath
from aedflow.potentials.fused.cpu.convolution import (
    SPLINE_ROWS,
    get_contraction_terms,
    get_harmonic_indices,
)

GRAPH_PARAMETERS = ("first_edge", "last_edge", "sender", "first_row", "row_factors", "harmonics")
SHARED_PARAMETERS = (
    f"{', '.join(GRAPH_PARAMETERS)}, tasks, table, features, feature_width, messages, message_width"
)


class KernelTask(NamedTuple):
    """One row of the task table. Offsets refer to the task's first channel, in floats."""

    branch: int
    feature_offset: int
    channels: int
    table_offset: int
    message_offset: int
    message_channels: int


def find_distinct_paths(convolutions: Iterable[Convolution]) -> list[TensorProductPath]:
    """Find one path per set of coupling coefficients, and so per branch of the kernels."""
    return list(
        {path.coupling: path for convolution in convolutions for path in convolution.paths}.values()
    )


def build_kernel_tasks(
    convolution: Convolution, branches: Sequence[TensorProductPath], lanes: int
) -> list[KernelTask]:
    """Split each path of `convolution` into tasks of `lanes` channels."""
    couplings = [path.coupling for path in branches]
    return [
        KernelTask(
            couplings.index(path.coupling),
            path.source.offset + channel,
            path.source.channels,
            path.first_weight * convolution.table_rows + channel,
            path.target.offset + path.first_channel + channel,
            path.target.channels,
        )
        for path in convolution.paths
        for channel in range(0, path.source.channels, lanes)
    ]


def generate_kernel_source(
    branches: Sequence[TensorProductPath], harmonic_count: int, lanes: int
) -> str:
    """Generate a module with the kernels `forward` and `backward`.

    `forward` fills the messages. `backward` takes their gradient, and adds to the gradients of the
    features and the edges.
    """
    forward = [_generate_forward_branch(path, harmonic_count, lanes) for path in branches]
    backward = [_generate_backward_branch(path, harmonic_count) for path in branches]
    gradients = "feature_gradient, edge_gradient, source_gradient"
    return "\n\n".join(
        [
            "import triton\nimport triton.language as tl",
            *_generate_kernel("forward", SHARED_PARAMETERS, forward, lanes),
            *_generate_kernel("backward", f"{SHARED_PARAMETERS}, {gradients}", backward, lanes),
        ]
    )


def _generate_kernel(
    name: str, arguments: str, bodies: Sequence[Iterable[str]], lanes: int
) -> Iterator[str]:
    """Generate one function per branch, since Triton's compile time is quadratic in its length."""
    task = f"task = tasks + tl.program_id(1) * {len(KernelTask._fields)}"
    prologue = [
        task,
        *(f"{field} = tl.load(task + {column})" for column, field in enumerate(KernelTask._fields)),
        f"atom, lane = tl.program_id(0), tl.arange(0, {lanes})",
        "edge, last = tl.load(first_edge + atom), tl.load(last_edge + atom)",
        "message = messages + atom.to(tl.int64) * message_width + message_offset + lane",
    ]
    dispatch = [task, "branch = tl.load(task)"]
    for index, body in enumerate(bodies):
        call = f"{name}{index}({arguments})"
        yield _format_block(f"@triton.jit(noinline=True)\ndef {call}:", [*prologue, *body])
        dispatch.append(_format_block(f"if branch == {index}:", [call]))
    # Otherwise Triton recompiles for each new alignment or special value of these arguments.
    unspecialized = ["feature_width", "message_width", "source_gradient"]
    yield _format_block(
        f"@triton.jit(do_not_specialize={unspecialized})\ndef {name}({arguments}):", dispatch
    )


def _format_block(header: str, body: Iterable[str]) -> str:
    return "\n".join([header, *(indent(line, "    ") for line in body)])


def _format_edge_loop(loop_body: Iterable[str]) -> str:
    return _format_block("while edge < last:", [*loop_body, "edge += 1"])


def _format_sum(terms: Iterable[str]) -> str:
    return "(" + " + ".join(terms) + ")"


def _format_linear_combination(terms: list[tuple[int, float]], name: str) -> str:
    return _format_sum(f"{value} * {name}{index}" for index, value in terms)


def _format_spline(first_factor: int) -> str:
    return _format_sum(
        f"tl.load(factors + {first_factor + k}) * row{k}" for k in range(SPLINE_ROWS)
    )


def _generate_edge_loads(path: TensorProductPath, harmonic_count: int) -> Iterator[str]:
    yield "source_index = tl.load(sender + edge) * feature_width + feature_offset + lane"
    yield "rows = table + table_offset + tl.load(first_row + edge) * channels + lane"
    yield f"factors = row_factors + edge * {2 * SPLINE_ROWS}"
    for k in range(SPLINE_ROWS):
        yield f"row{k} = tl.load(rows + {k} * channels)"
    yield f"weight = {_format_spline(0)}"
    for a in range(path.source.components):
        yield f"x{a} = tl.load(features + source_index + {a} * channels)"
    for b, column in enumerate(get_harmonic_indices(path)):
        yield f"y{b} = tl.load(harmonics + edge * {harmonic_count} + {column})"


def _generate_forward_branch(
    path: TensorProductPath, harmonic_count: int, lanes: int
) -> Iterator[str]:
    components = range(path.target.components)
    entries = get_contraction_terms(path, axis=1)
    loop_body = list(_generate_edge_loads(path, harmonic_count))
    for c in components:
        terms = (
            f"{_format_linear_combination(terms, 'y')} * x{a}"
            for (a, target_component), terms in entries.items()
            if target_component == c
        )
        loop_body.append(f"m{c} += weight * {_format_sum(terms)}")
    yield from (f"m{c} = tl.zeros(({lanes},), tl.float32)" for c in components)
    yield _format_edge_loop(loop_body)
    yield from (f"tl.store(message + {c} * message_channels, m{c})" for c in components)


def _generate_backward_branch(path: TensorProductPath, harmonic_count: int) -> Iterator[str]:
    """Generate a backward branch. Column 0 of `edge_gradient` is for the distance, since Y₀ = 1."""
    sources = range(path.source.components)
    entries = get_contraction_terms(path, axis=2)
    loop_body = list(_generate_edge_loads(path, harmonic_count))
    for a in sources:
        loop_body.append(
            f"grad_x{a} = " + _format_sum(f"contracted{a}_{b} * y{b}" for i, b in entries if i == a)
        )
    scatter = (
        _format_atomic_add(
            f"feature_gradient + source_index + {a} * channels", f"weight * grad_x{a}"
        )
        for a in sources
    )
    loop_body.append(_format_block("if source_gradient != 0:", scatter))
    gradient_by_column = {
        0: _format_spline(SPLINE_ROWS) + " * " + _format_sum(f"x{a} * grad_x{a}" for a in sources)
    }
    if path.harmonic:
        for b, column in enumerate(get_harmonic_indices(path)):
            products = (f"contracted{a}_{b} * x{a}" for a, j in entries if j == b)
            gradient_by_column[column] = "weight * " + _format_sum(products)
    for column, value in gradient_by_column.items():
        loop_body.append(
            _format_atomic_add(
                f"edge_gradient + edge * {harmonic_count} + {column}", f"tl.sum({value})"
            )
        )
    for c in range(path.target.components):
        yield f"grad_m{c} = tl.load(message + {c} * message_channels)"
    yield from (
        f"contracted{a}_{b} = {_format_linear_combination(terms, 'grad_m')}"
        for (a, b), terms in entries.items()
    )
    yield _format_edge_loop(loop_body)


def _format_atomic_add(pointer: str, value: str) -> str:
    return f'tl.atomic_add({pointer}, {value}, sem="relaxed")'

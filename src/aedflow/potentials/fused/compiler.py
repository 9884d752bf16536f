"""Compile a layer's generated kernels for the host CPU."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import types
from numba.extending import intrinsic

from aedflow.potentials.fused.architecture import Layer
from aedflow.potentials.fused.cpu.arguments import Buffers, Graph
from aedflow.potentials.fused.cpu.layer import count_usable_lanes, write_backward, write_forward
from aedflow.potentials.fused.cpu.simd import Index, Pointer, SimdBuilder
from aedflow.potentials.numba_cache import compile_cached, get_host_cpu

_WRITERS = {"forward": write_forward, "backward": write_backward}
_TYPES = {"Count": types.int64, "Integers": types.int32[::1], "Floats": types.float32[::1]}
_ARGUMENTS = types.Tuple(
    [
        _TYPES[annotation.__forward_arg__]
        for fields in (Graph, Buffers)
        for annotation in fields.__annotations__.values()
    ]
)


@cache
def compute_source_hash() -> str:
    """Hash the sources of this package outside `gpu`, to key cached kernels and exported models."""
    package = Path(__file__).parent
    files = sorted([*package.glob("*.py"), *package.glob("cpu/*.py")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def detect_simd_capabilities() -> tuple[int, int]:
    """Return the host CPU's floats per SIMD register and its number of registers."""
    features = get_host_cpu()[1].split(",")
    if "+avx512f" in features:
        return 16, 32
    if "+avx" in features:
        return 8, 16
    if "+neon" in features:
        return 4, 32
    return 4, 16


def compile_layer(direction: str, layer: Layer) -> Callable[[tuple[Any, ...]], None]:
    """Compile the "forward" or "backward" kernel, which takes the tuple `(*graph, *buffers)`."""
    return _compile_layer(direction, layer.model_dump_json(), *detect_simd_capabilities())


@cache
def _compile_layer(
    direction: str, layer_json: str, lanes: int, registers: int
) -> Callable[..., None]:
    kernel_spec = f"{direction} {lanes} {registers} {layer_json}"

    def run_layer(arguments: tuple[Any, ...]) -> None:
        _write_inline(kernel_spec, arguments)

    return compile_cached(run_layer, (_ARGUMENTS,), kernel_spec, compute_source_hash())


@intrinsic(prefer_literal=True)
def _write_inline(_: Any, kernel_spec: Any, arguments: Any) -> Any:
    """Emit the code of a layer in place of this call, when numba compiles the caller."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        direction, lanes, registers, layer_json = kernel_spec.literal_value.split(maxsplit=3)
        layer = Layer.model_validate_json(layer_json)
        simd = SimdBuilder(builder, count_usable_lanes(layer, int(lanes)), int(registers))
        unpacked: list[Index | Pointer] = []
        for position, argument_type in enumerate(arguments):
            value = builder.extract_value(values[1], position)
            if isinstance(argument_type, types.Array):
                value = context.make_array(argument_type)(context, builder, value).data
                unpacked.append(Pointer(simd, value))
            else:
                unpacked.append(Index(builder, value))
        graph_field_count = len(Graph._fields)
        _WRITERS[direction](
            simd,
            layer,
            Graph(*unpacked[:graph_field_count]),
            Buffers(*unpacked[graph_field_count:]),
        )
        return context.get_dummy_value()

    return types.none(kernel_spec, arguments), emit_code

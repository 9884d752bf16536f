"""Compile the optimizer's numerical functions with numba.

Kernels use loops and no array expressions, which would multiply the compile time.
"""

import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaPendingDeprecationWarning
from numba.extending import register_jitable, typeof_impl

from aedflow.io.atomic_files import compute_file_hash
from aedflow.potentials.numba_cache import compile_cached

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Make `function` callable from compiled code. Python calls it via `compile_entry_point`."""
    # With fastmath, rounding would depend on whether a loop runs in its scalar or its vector form.
    register_jitable(error_model="numpy")(function)
    return function


def compile_entry_point(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Compile or load `function` on its first call, for the argument types of that call.

    The compiled function releases the GIL. Its arrays must be C-contiguous and writable.
    """
    compiled: Any = None

    def call_compiled(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            signature = tuple(numba.typeof(argument) for argument in arguments)
            with global_compiler_lock, warnings.catch_warnings():
                # The typed list that numba recommends would be compiled anew in every process.
                warnings.simplefilter("ignore", NumbaPendingDeprecationWarning)
                compiled = compile_cached(function, signature, str(signature), _hash_sources())
        return compiled(*arguments)

    return call_compiled  # type: ignore[return-value]


def cache_numba_type(tuple_class: type[Result]) -> type[Result]:
    """Infer the numba type of a named tuple class once, from its first instance.

    numba otherwise inspects every array in every element of a list, which takes longer than a step.
    The caller must ensure that each field always has the same dtype, rank and layout.
    """
    numba_type = None

    @typeof_impl.register(tuple_class)
    def get_numba_type(value: Any, context: Any) -> Any:
        nonlocal numba_type
        if numba_type is None:
            numba_type = typeof_impl.dispatch(tuple)(value, context)
        return numba_type

    return tuple_class


@cache
def _hash_sources() -> list[str]:
    """Hash the modules that define kernels, since an entry point includes those that it calls."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return [compute_file_hash(path) for path in paths if b"@kernel" in path.read_bytes()]

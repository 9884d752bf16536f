"""Compile numba kernels through a disk cache that CPU types and installations can share."""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock

from aedflow.io.atomic_files import compute_cache_key, compute_file_hash
from aedflow.potentials.registry.cache import get_cache_directory, lock_cache_entry

JIT_OPTIONS = {"nogil": True, "error_model": "numpy"}
_compilation_durations: list[float] = []


@cache
def get_host_cpu() -> tuple[str, str]:
    """Return the name and the feature string of the host CPU."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def get_compilation_seconds() -> float:
    """Return the wall time that this process has spent compiling, awaiting and loading kernels."""
    return sum(_compilation_durations)


class KernelCacheLocator(UserProvidedCacheLocator):
    """Locate a kernel in its own directory, whatever the path and the age of its source file."""

    @classmethod
    def from_function(cls, function: Any, source_path: str) -> "KernelCacheLocator":
        """Return the locator of a function that `compile_cached` has given a directory."""
        locator = cls(function, source_path)
        locator.directory = function.cache_directory
        return locator

    def get_cache_path(self) -> str:
        """Return the directory of numba's index and data files."""
        return str(self.directory)

    def get_source_stamp(self) -> str:
        """Return the cache key, which covers the source."""
        return str(self.directory.name)


@global_compiler_lock  # numba's locator is a global, and threads may call this concurrently
def compile_cached(function: Any, signature: Any, *variant: Any) -> Callable[..., Any]:
    """Compile `function`, or load it if a job of any installation has done so for this CPU type.

    Each directory holds one kernel and is keyed by all of its inputs, so no job replaces a file
    that another reads. numba writes files atomically, so a killed job leaves no partial file. The
    lock makes concurrent jobs wait for a single compilation.
    """
    start_time = time.monotonic()
    source = compute_file_hash(Path(function.__code__.co_filename)), _collect_constants(function)
    toolchain = numba.__version__, JIT_OPTIONS, sys.version, get_host_cpu()
    key = compute_cache_key(function.__name__, variant, source, toolchain)
    directory = get_cache_directory() / "kernels" / key
    # Kernels loaded into one process must not share a symbol, whichever processes compiled them.
    renamed_function = FunctionType(
        function.__code__, function.__globals__, closure=function.__closure__
    )
    renamed_function.__qualname__ = f"{function.__name__}_{key}"
    vars(renamed_function)["cache_directory"] = directory
    jit = numba.njit(signature, cache=True, **JIT_OPTIONS)
    previous_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{KernelCacheLocator.__name__}"
    try:
        if any(directory.glob("*.nbc")):
            with suppress(EOFError, UnpicklingError):  # truncated by a node crash
                return jit(renamed_function)
            shutil.rmtree(directory, ignore_errors=True)
        with lock_cache_entry(directory):
            return jit(renamed_function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = previous_locators
        _compilation_durations.append(time.monotonic() - start_time)


def _collect_constants(function: FunctionType) -> dict[str, float]:
    """Collect the global numbers that numba freezes into `function`, its callees' included."""
    constants = {}
    functions = [function]
    for caller in functions:
        for name in caller.__code__.co_names:
            value = caller.__globals__.get(name)
            if isinstance(value, int | float):
                constants[f"{caller.__module__}.{name}"] = value
            elif isinstance(value, FunctionType) and value not in functions:
                functions.append(value)
    return constants


def compile_lazily(signature: str) -> Callable[[Any], Callable[..., Any]]:
    """Return a decorator that compiles or loads a function on its first call.

    The function must not call another function with this decorator.
    """

    def wrap_function(function: Any) -> Callable[..., Any]:
        compiled = cache(lambda: compile_cached(function, signature))
        return lambda *arguments: compiled()(*arguments)

    return wrap_function

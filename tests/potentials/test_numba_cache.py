"""Kernels are cached by content, and their compile time is kept apart from a job's timing."""

import importlib.util
import sys

import pytest

from aedflow.potentials.numba_cache import compile_cached, get_compilation_seconds

KERNEL_SOURCE = """
from numba.extending import register_jitable

@register_jitable
def scale(value):
    return FACTOR * value

def call_scale(value):
    return scale(value)
"""


@pytest.fixture
def compile_copy(tmp_path, monkeypatch):
    """Return a function that compiles a copy of the source, with FACTOR as if imported."""
    monkeypatch.setenv("AEDFLOW_CACHE", str(tmp_path / "cache"))

    def compile_in_directory(directory_name, factor):
        path = tmp_path / directory_name / "scaling.py"
        path.parent.mkdir()
        path.write_text(KERNEL_SOURCE)
        spec = importlib.util.spec_from_file_location("scaling", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "scaling", module)
        spec.loader.exec_module(module)
        module.FACTOR = factor
        return compile_cached(module.call_scale, "f8(f8)")

    return compile_in_directory


def test_installations_share_a_kernel_unless_a_constant_differs(compile_copy):
    seconds_before = get_compilation_seconds()

    kernels = [compile_copy("first", 2), compile_copy("second", 2), compile_copy("third", 3)]

    assert [kernel(1.0) for kernel in kernels] == [2, 2, 3]
    assert [len(kernel.stats.cache_hits) for kernel in kernels] == [0, 1, 0]
    assert get_compilation_seconds() > seconds_before

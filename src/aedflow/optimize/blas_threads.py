"""Run SciPy's OpenBLAS in one thread while any thread takes optimizer steps.

At these matrix sizes further threads only add latency, and their number changes the rounding.
threadpoolctl does not serve here: it lets only one Python thread change the limit.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock

from scipy.linalg import cython_blas

_lock = Lock()
_previous_counts: list[int] = []  # one per active limit; the first is the original count


@cache
def _find_thread_count_accessors() -> tuple[Callable[[], int], Callable[[int], None]]:
    """Return OpenBLAS's getter and setter, or no-ops if SciPy links another library."""
    library = ctypes.PyDLL(cython_blas.__file__)
    for prefix in ("scipy_openblas", "openblas"):
        if hasattr(library, f"{prefix}_set_num_threads"):
            return library[f"{prefix}_get_num_threads"], library[f"{prefix}_set_num_threads"]
    return lambda: 1, lambda _: None


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so the last to leave restores it."""
    get_thread_count, set_thread_count = _find_thread_count_accessors()
    with _lock:
        _previous_counts.append(get_thread_count())
        set_thread_count(1)
    try:
        yield
    finally:
        with _lock:
            set_thread_count(_previous_counts.pop())

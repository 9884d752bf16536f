"""Choose the compute device, diagnose an unusable GPU, and fit batches to its memory.

Snakemake loads this module, so torch and ASE are imported only inside functions.
"""

import gc
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CDLL, byref, c_int
from typing import TYPE_CHECKING

from aedflow.errors import InputError

if TYPE_CHECKING:
    from aedflow.potentials.base import Potential


logger = logging.getLogger(__name__)

MAX_BATCH_ATOMS = 8000  # a GPU is saturated well below this
CUDA_13_MIN_COMPUTE_CAPABILITY = (7, 5)  # a V100 has 7.0
INSTALL_HINT = "reinstall aedflow with torch's {} build (docs/how-to/models.md, under Devices)"


def get_driver_version() -> tuple[int, int] | None:
    """Return the newest CUDA version that the NVIDIA driver supports, or None without a driver.

    Does not import torch.
    """
    version = c_int()
    try:
        CDLL("libcuda.so.1").cuDriverGetVersion(byref(version))
    except OSError:
        return None
    return divmod(version.value // 10, 100) if version.value else None


def check_gpu_available() -> str | None:
    """Return why torch finds no GPU, or None if it finds one. Allocates no GPU memory."""
    import torch

    driver, build = get_driver_version(), _get_torch_cuda_major_version()
    if driver and torch.cuda.is_available():
        return None
    if driver is None:
        remedy = "check that the job asks for a GPU, in a partition that has them"
    elif driver < (12, 0):
        remedy = "ask for a driver that runs CUDA 12 or later"
    elif build is None or build > driver[0]:
        remedy = INSTALL_HINT.format(f"CUDA {min(driver[0], 13)}")
    else:
        visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", "unset") or "empty"
        remedy = f"check that the job asks for a GPU (CUDA_VISIBLE_DEVICES is {visible_devices})"
    return _format_diagnosis(remedy)


def check_gpu_kernel() -> str | None:
    """Run one kernel on the GPU, and return why it failed, or None.

    torch also reports GPUs as available for which its build has no kernels.
    """
    import torch

    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).cpu()  # the copy synchronizes, which raises any asynchronous error
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "no kernel image" not in cause:
            return f"{cause}. " + _format_diagnosis(
                "run again, and report the node if it fails again"
            )
        is_old = torch.cuda.get_device_capability() < CUDA_13_MIN_COMPUTE_CAPABILITY
        remedy = INSTALL_HINT.format("CUDA 12" if is_old else "CUDA 13")
        return f"torch has no code for the {torch.cuda.get_device_name()}. " + _format_diagnosis(
            remedy
        )
    return None


def _get_torch_cuda_major_version() -> int | None:
    """Return torch's major CUDA version. A driver supports builds up to its own major version."""
    import torch

    return int(torch.version.cuda.partition(".")[0]) if torch.version.cuda else None


def _format_diagnosis(remedy: str) -> str:
    import torch

    version = get_driver_version()
    if version is None:
        driver = "has no NVIDIA driver"
    else:
        driver = f"has a driver for CUDA {version[0]}.{version[1]}"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPUs only"
    return (
        f"This node {driver}, and torch {torch.__version__} is built for {build}. "
        f"To fix this, {remedy}; or set `model: {{device: cpu}}`"
    )


def choose_device(requested_device: str) -> str:
    """Resolve `requested_device` to "cpu" or "cuda".

    Does not initialize the GPU, so the Snakemake process may call it.
    """
    if requested_device not in ("auto", "cpu", "cuda"):
        raise InputError(f"model.device must be auto, cpu or cuda, not {requested_device!r}")
    # Without a driver, this avoids importing torch, which takes seconds.
    if requested_device == "cpu" or (requested_device == "auto" and get_driver_version() is None):
        return "cpu"
    if not (cause := check_gpu_available()):
        return "cuda"
    if requested_device == "cuda":
        raise InputError(f"model.device is 'cuda', but this job sees no usable GPU. {cause}")
    logger.warning("The model runs on the CPU, because torch sees no usable GPU. %s", cause)
    return "cpu"


def choose_verified_device(requested_device: str) -> str:
    """Resolve `requested_device` as `choose_device` does, and run a test kernel on a GPU."""
    device = choose_device(requested_device)
    if device == "cuda" and (cause := check_gpu_kernel()):
        raise InputError(f"model: this job's GPU does not work: {cause}")
    return device


def measure_batch_atoms(potential: "Potential", element: str) -> int:
    """Estimate the number of atoms that fit in GPU memory from the peak usage of a test cell.

    The cell is as dense as nickel, which few slabs are. A third of the free memory is reserved for
    denser slabs and for lazily loaded weights.
    """
    import torch
    from ase.build import bulk

    unit_cell = bulk(element, "fcc", a=3.5, cubic=True)
    test_cell = unit_cell.repeat(3)
    # Moves lazily loaded weights to the GPU, and is too small to leave buffers for the test cell.
    potential.evaluate([unit_cell])
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes = torch.cuda.memory_allocated()
    free_bytes, _ = torch.cuda.mem_get_info()
    potential.evaluate([test_cell])
    bytes_per_atom = (torch.cuda.max_memory_allocated() - allocated_bytes) / len(test_cell)
    logger.info("The model takes %.2f MB of the GPU's memory per atom", bytes_per_atom / 1e6)
    return max(1, min(MAX_BATCH_ATOMS, int(free_bytes * 2 / 3 / bytes_per_atom)))


@contextmanager
def convert_memory_errors() -> Iterator[None]:
    """Convert torch's out-of-memory errors to MemoryError, and release the memory."""
    try:
        yield
    except RuntimeError as error:
        # TorchScript and the CPU allocator raise plain RuntimeErrors.
        if not any(
            fragment in str(error) for fragment in ("out of memory", "can't allocate memory")
        ):
            raise
        traceback.clear_frames(error.__traceback__)  # the frames reference the batch's tensors
        gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        raise MemoryError("the model ran out of memory") from None

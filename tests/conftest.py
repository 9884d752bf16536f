"""Configure threads, markers and the handling of skips for all tests."""

import gc
import os
from pathlib import Path

import pytest

from aedflow.engine.fork_server import GC_THRESHOLD
from aedflow.potentials.devices import get_driver_version

pytest_plugins = ["support.fixtures"]

# The modules of each of these directories share session fixtures that are slow to build.
GROUPED_DIRECTORIES = ("potentials", "report")

gc.set_threshold(GC_THRESHOLD)
# The tests already run in parallel.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
# Snakemake's Slurm plugin runs scontrol on import, which without a file searches the network.
os.environ.setdefault("SLURM_CONF", os.devnull)
if get_driver_version() is None:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one worker more than there are cores, since the Slurm tests mostly wait."""
    return os.cpu_count() + 1


def _get_grouped_directory(item):
    directory = item.path.relative_to(Path(__file__).parent).parts[0]
    return directory if directory in GROUPED_DIRECTORIES else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the integration tests, and group the others so that one worker builds their fixtures.

    The long groups and the integration tests run first, so that no worker ends with one.
    """
    for item in items:
        if item.path.parent.name in ("integration", "slurm"):
            item.add_marker("integration")
        else:
            group = _get_grouped_directory(item) or f"{item.path.parent.name}_{item.path.stem}"
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: item.get_closest_marker("integration") is None)
    items.sort(key=lambda item: _get_grouped_directory(item) is None)


def pytest_collection_finish():
    """Exclude the imported libraries from all later garbage collections."""
    gc.freeze()


def _forbid_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.getenv("AEDFLOW_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))

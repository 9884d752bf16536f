"""Terminate local jobs whose Snakemake process was killed."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

PARENT_PID_VARIABLE = "AEDFLOW_PARENT_PID"  # an environment variable, which only local jobs see
POLL_SECONDS = 0.5


def exit_with_parent() -> None:
    """Terminate this local job and its child processes once Snakemake has exited."""
    if pid := os.environ.pop(PARENT_PID_VARIABLE, ""):
        exit_with_process(int(pid))


def exit_with_process(pid: int) -> None:
    """Terminate this process and its children once the process `pid` has exited."""
    threading.Thread(target=_watch_parent, args=[pid], daemon=True).start()


def _watch_parent(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.terminate()
    os.kill(os.getpid(), signal.SIGTERM)

"""Describe a finished task's input files, output files and resource usage."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from aedflow.io.atomic_files import compute_file_hash

LARGE_FILE_BYTES = 10_000_000


class FileState(NamedTuple):
    """A file's size, change time and hash."""

    size: int
    mtime_ns: int  # st_ctime_ns, which any write or copy changes and no program can set
    sha256: str


@dataclass
class Manifest:
    """The record that a task writes when it finishes."""

    key: str
    """A hash of all that determined the task's results."""
    files: Mapping[str, FileState]
    """The files that the task wrote or reused."""
    sources: Mapping[str, FileState]
    """Files that the task read and that no key covers, such as the user's structures."""
    timing: dict[str, float]


def get_file_state(path: Path) -> FileState:
    """Return the current state of `path`."""
    status = path.stat()
    return FileState(status.st_size, status.st_ctime_ns, compute_file_hash(path))


def has_file_changed(path: str, recorded: FileState | None, is_source: bool = False) -> bool | None:
    """Return whether the content of `path` differs from `recorded`, or None if it is missing.

    Hashing is skipped only for a large source with an unchanged ctime, such as the weights that
    every model job checks.
    """
    try:
        status = os.stat(path)  # noqa: PTH116  # pathlib is too slow for a large study
    except (FileNotFoundError, NotADirectoryError):
        return None
    if recorded is None or status.st_size != recorded[0]:
        return True
    if is_source and status.st_size > LARGE_FILE_BYTES and status.st_ctime_ns == recorded[1]:
        return False
    return compute_file_hash(path) != recorded[2]

"""Launch and monitor a DFT program, and manage its run directory."""

import os
import re
import shutil
import subprocess
import tarfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Self

import psutil
from monty.io import zopen

from aedflow.dft.checks import parse_command
from aedflow.dft.results import DftError
from aedflow.errors import InputError
from aedflow.io.atomic_files import write_atomically

# How VASP 5, VASP 6, CP2K and run_script.py report their ranks, near the top of their output.
_RANK_COUNT_PATTERN = re.compile(
    r"running (?:on)? *(\d+) (?:total cores|mpi-ranks)|message passing processes +(\d+)"
)
_HEADER_BYTES = 20_000  # of each output file
# The interval grows, to limit the load on a cluster's file system.
_MIN_POLL_SECONDS = 0.2
_MAX_POLL_SECONDS = 30.0
# Large or licensed files. Custodian's backups, error.N.tar.gz, contain none of these.
_ARCHIVE_EXCLUDES = (
    "WAVECAR*",
    "CHG*",
    "AECCAR*",
    "POTCAR*",
    "vasp*.h5*",
    "*.gpw",
    "*.wfn*",
    "*.lock",
)


@dataclass(frozen=True)
class MpiCommand:
    """The command line of a DFT program, and its expected MPI rank count."""

    arguments: list[str]
    ranks: int

    @classmethod
    def from_launcher(cls, launcher: list[str], command: str) -> Self:
        """Prefix `command` with `launcher`, such as `srun -n 32`, or empty for one rank."""
        counts = re.findall(r" -np? (\d+)(?!\S)", " ".join(launcher))
        return cls([*launcher, *parse_command(command)], int(counts[-1]) if counts else 1)

    @contextmanager
    def check_mpi_ranks(self, directory: Path) -> Iterator[None]:
        """Terminate the runs under `directory` as soon as one reports too few MPI ranks.

        A program built for a different MPI than its launcher starts as independent processes, which
        all run the whole calculation and write to the same files. Raises `InputError`.
        """
        low_counts: list[int] = []

        def check_outputs() -> None:
            low_counts.extend(count for count in _read_rank_counts(directory) if count < self.ranks)
            if low_counts:
                terminate_processes_in(directory)

        try:
            with poll_in_background(check_outputs):
                yield
        finally:
            if low_counts:  # this is the root cause of any other error
                raise InputError(
                    f"`{' '.join(self.arguments)}` started separate copies of the program: it "
                    f"reports {low_counts[0]} of {self.ranks} MPI ranks. Use a build for this "
                    "cluster's MPI, or set the site's `mpi` to the launcher that suits it, such as "
                    "`srun --mpi=pmix` or `mpirun`"
                ) from None


def run_program(command: list[str], output: Path) -> int:
    """Run `command` in the directory of `output`, log to `output`, and return the exit code."""
    with output.open("w") as stream:
        # Not subprocess.call: at Ctrl-C it kills the launcher, which then can't stop its ranks.
        process = subprocess.Popen(
            command,
            cwd=output.parent,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=subprocess.STDOUT,
            env={"OMP_NUM_THREADS": "1", **os.environ},  # or each rank takes every core
        )
    return process.wait()


@contextmanager
def poll_in_background(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` at growing intervals while the context is open, and once on exit."""
    stop_event = threading.Event()

    def poll_until_stopped() -> None:
        interval = _MIN_POLL_SECONDS
        while not stop_event.wait(interval):
            with suppress(OSError):  # the run creates and deletes files concurrently
                callback()
            interval = min(1.1 * interval, _MAX_POLL_SECONDS)

    thread = threading.Thread(target=poll_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        with suppress(OSError):
            callback()


def terminate_processes_in(directory: Path) -> None:
    """Terminate the descendants of this process whose working directory is in `directory`."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if Path(child.cwd()).is_relative_to(directory):
                child.terminate()


def _read_rank_counts(directory: Path) -> Iterator[int]:
    for output in directory.glob("*/*.out*"):
        # atomate2 may be compressing the files of a finished job concurrently.
        with suppress(OSError, EOFError), zopen(output, "rb") as stream:
            header = bytes(stream.read(_HEADER_BYTES))  # type: ignore[arg-type]
            if match := _RANK_COUNT_PATTERN.search(header.decode(errors="replace")):
                yield int(match[1] or match[2])


@contextmanager
def create_run_directory(archive: Path, scratch: str | None) -> Iterator[Path]:
    """Yield a unique run directory, which a requeued copy of this job cannot share.

    On success it is packed into `archive` and removed. If the calculation fails, it is kept and
    named in the error.
    """
    archive = archive.resolve()
    name = archive.name.removesuffix(".tar.gz")
    parent = get_scratch_directory(scratch) if scratch else archive.parent
    directory = parent / f"{name}.run-{uuid.uuid4().hex[:12]}"
    directory.mkdir(parents=True)
    try:
        yield directory
    except InputError:  # nothing worth keeping has been computed
        shutil.rmtree(directory, ignore_errors=True)
        raise
    except Exception as error:  # custodian and the parsers raise many exception types
        cause = str(error) if isinstance(error, DftError) else f"{type(error).__name__}: {error}"
        error_class = type(error) if isinstance(error, DftError) else DftError
        raise error_class(f"{cause}; its files are kept in {directory}") from error
    except BaseException:
        # Custodian starts VASP in a new session, which Ctrl-C does not reach.
        terminate_processes_in(directory)
        raise
    with (
        write_atomically(archive) as temporary_path,
        tarfile.open(temporary_path, "w:gz", compresslevel=6) as tar,
    ):
        tar.add(directory, arcname=name, filter=_filter_archive_member)
    shutil.rmtree(directory, ignore_errors=True)  # NFS may hold a file open for a while


def get_scratch_directory(scratch: str) -> Path:
    """Return the absolute path of the setting `scratch`, with its variables expanded."""
    expanded = os.path.expandvars(scratch)
    if "$" in expanded:
        raise InputError(f"scratch={scratch!r} contains a variable that is not set in this job")
    return Path(expanded).expanduser().resolve()


def _filter_archive_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    name = Path(member.name).name
    is_excluded = member.isfile() and any(fnmatch(name, pattern) for pattern in _ARCHIVE_EXCLUDES)
    return None if is_excluded else member

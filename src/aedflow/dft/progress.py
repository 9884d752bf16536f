"""Persist the state of a calculation, so that the next job can resume after a timeout."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from ase import Atoms
from ase.io import read

from aedflow.dft.results import UNCONVERGED_SCF, ConvergenceError, StepLimitError
from aedflow.io.atomic_files import read_json, write_json

Result = TypeVar("Result")

_SLOW_SCF_STEP_COUNT = 60  # about twice what a slab that converges is estimated to need
_SCF_STEP_PATTERN = re.compile(r"^[A-Z ]{3}: ", re.MULTILINE)  # such as "DAV:" or "RMM:"


@dataclass
class RestartState:
    """The restart state, stored next to the archive because scratch may be node-local."""

    path: Path
    failures: list[str] = field(default_factory=list)
    """The error message of each finished attempt."""

    geometry: dict[str, Any] | None = None
    """The `cell` and `fractions` that the current relaxation attempt has reached."""

    step_count: int = 0
    """The steps that led to `geometry`, in the relaxation of a slab or molecule."""

    @classmethod
    def from_archive_path(cls, archive: Path) -> "RestartState":
        """Load the state for `archive`, or return an empty state if none is readable."""
        path = archive.resolve().with_name(archive.name.replace(".tar.gz", "") + ".progress.json")
        with suppress(OSError, ValueError, KeyError):  # a lost state only costs time
            record = read_json(path)
            legacy_failures = [record["failure"]] if record.get("failure") else []
            failures = record.get("failures", legacy_failures)
            return cls(path, failures, record["geometry"], record.get("step_count", 0))
        return cls(path)

    def run_attempts(
        self, attempt: Callable[[list[str]], Result], can_retry: Callable[[list[str]], bool]
    ) -> Result:
        """Call `attempt` with the failures so far, until it converges or `can_retry` is false."""
        while True:
            try:
                return attempt(self.failures)
            except StepLimitError:
                self._save(self.failures)
                raise
            except ConvergenceError as error:
                self.failures = [*self.failures, str(error)]
                self.geometry = None  # the forces that led there may be wrong
                self.step_count = 0
                if not can_retry(self.failures):
                    self.discard()  # a rerun with new settings starts from the first attempt
                    raise
                self._save(self.failures)

    def record_slow_scf(self, run_directory: Path) -> None:
        """Make the next job skip VASP's first attempt, should it be killed this late in its SCF."""
        if self.failures or self.path.exists():
            return
        for log_path in run_directory.glob("*/OSZICAR"):
            step_count = len(_SCF_STEP_PATTERN.findall(log_path.read_text(errors="replace")))
            if step_count >= _SLOW_SCF_STEP_COUNT:
                self._save([f"{UNCONVERGED_SCF}: the job ended after at least {step_count} steps"])

    def save_latest_geometry(self, directory: Path, excluded_directories: set[Path]) -> None:
        """Save the newest CONTCAR under `directory`, ignoring `excluded_directories`."""
        files = [
            path for path in directory.glob("*/CONTCAR") if path.parent not in excluded_directories
        ]
        if not files:
            return
        atoms = _read_complete_geometry(max(files, key=lambda path: path.stat().st_mtime))
        if atoms is not None:
            geometry = {
                "cell": atoms.cell.tolist(),
                "fractions": atoms.get_scaled_positions(wrap=False).tolist(),
            }
            if geometry != self.geometry:
                self.geometry = geometry
                self._save(self.failures)

    def discard(self) -> None:
        """Delete the state file."""
        self.path.unlink(missing_ok=True)

    def _save(self, failures: list[str]) -> None:
        record = {"failures": failures, "geometry": self.geometry, "step_count": self.step_count}
        write_json(self.path, record)


def _read_complete_geometry(contcar: Path) -> Atoms | None:
    """Read `contcar`, or return None if it is empty or partially written."""
    text = contcar.read_text()
    with suppress(ValueError, IndexError, RuntimeError):
        if text.endswith("\n"):
            return read(StringIO(text), format="vasp")  # type: ignore[return-value]
    return None

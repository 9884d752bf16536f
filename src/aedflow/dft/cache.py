"""Cache the calculations of any DFT code in a directory that parallel jobs share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from aedflow.dft.results import Relaxation, SinglePoint
from aedflow.dft.settings import RELAXATION_STEP_COUNT
from aedflow.io.atomic_files import (
    acquire_file_lock,
    compute_cache_key,
    is_intact,
    read_json,
    write_json,
)

logger = logging.getLogger(__name__)

LOCK_TIMEOUT_SECONDS = 3600  # for another job's single point

PhysicalSettings = dict[str, Any]


def format_cache_name(atoms: Atoms, molecule: bool, *settings: Any) -> str:
    """Return the name of the entry of a calculation on `atoms` that `settings` determine."""
    geometry = np.rint(np.vstack([atoms.positions, atoms.cell]) * 1e5).astype(int).tolist()
    key = compute_cache_key(atoms.numbers.tolist(), geometry, molecule, *settings)
    return f"{atoms.get_chemical_formula()}-{key}"


class CalculationLockedError(Exception):
    """Another job holds the lock on the calculation."""


@dataclass(frozen=True)
class DftCache:
    """A directory with each result as `NAME.json`, next to the archive of its run."""

    directory: Path
    is_reusable: Callable[[Path], bool] = Path.exists
    """Whether a result file exists and may be reused. Otherwise the result is recomputed, and the
    old file is kept until the new one replaces it.
    """

    costs_file: Path | None = None
    """The study's log of the runtime and memory of finished calculations."""

    def get_result_path(self, name: str) -> Path:
        """Return the path of the JSON result of the entry `name`."""
        return self.directory / f"{name}.json"

    def get_archive_path(self, name: str) -> Path:
        """Return the path of the archived run directory of the entry `name`."""
        return self.directory / f"{name}.tar.gz"

    def find(self, name: str) -> SinglePoint | None:
        """Return the cached result for `name`, or None if there is no reusable one."""
        if not self.is_reusable(self.get_result_path(name)):
            return None
        record = read_json(self.get_result_path(name))
        # format 1 nests CP2K results under "result"
        return SinglePoint.model_validate(record.get("result", record))

    def get_or_compute(
        self, name: str, compute: Callable[[Path], SinglePoint], wait: bool = True
    ) -> SinglePoint:
        """Return the cached result for `name`, or call `compute` with the archive path.

        If `wait` is false, raises `CalculationLockedError` while another job computes it.
        """
        if result := self.find(name):
            return result
        with self.lock_entry(name, wait):
            if not (result := self.find(name)):
                result = compute(self.get_archive_path(name))
                write_json(self.get_result_path(name), result.model_dump(mode="json"))
            return result

    def get_or_compute_relaxation(
        self, name: str, compute: Callable[[Path], Relaxation], wait: bool = True
    ) -> Relaxation:
        """Do for a relaxation what `get_or_compute` does for a single point."""
        path = self.get_result_path(name)
        if not self.is_reusable(path):
            with self.lock_entry(name, wait, RELAXATION_STEP_COUNT):
                if not self.is_reusable(path):
                    write_json(path, compute(self.get_archive_path(name)).model_dump(mode="json"))
        return Relaxation.model_validate(read_json(path))

    @contextmanager
    def lock_entry(self, name: str, wait: bool = True, step_count: int = 1) -> Iterator[None]:
        """Hold the lock on the entry `name`. The timeout is that of `step_count` single points."""
        timeout_seconds = step_count * LOCK_TIMEOUT_SECONDS if wait else 0
        lock_path = self.get_result_path(name).with_suffix(".lock")
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        with acquire_file_lock(lock_path, timeout_seconds) as is_acquired:
            if not is_acquired and not wait:
                raise CalculationLockedError
            yield

    def add_alias(
        self, physical_settings: PhysicalSettings, legacy_settings: PhysicalSettings
    ) -> None:
        """Make results keyed by `legacy_settings` reusable for `physical_settings`.

        `legacy_settings` may include numerical settings, which only affect convergence.
        """
        aliases = self.read_aliases(physical_settings)
        if legacy_settings not in [physical_settings, *aliases]:
            write_json(
                self._get_alias_path(physical_settings), {"aliases": [*aliases, legacy_settings]}
            )

    def read_aliases(self, physical_settings: PhysicalSettings) -> list[PhysicalSettings]:
        """Read the legacy settings whose results are reusable for `physical_settings`."""
        path = self._get_alias_path(physical_settings)
        if is_intact(path):
            return read_json(path)["aliases"]
        if path.exists():
            logger.warning("%s is damaged and is ignored", path)
        return []

    def _get_alias_path(self, physical_settings: PhysicalSettings) -> Path:
        return self.get_result_path(f"aliases-{compute_cache_key(physical_settings)}")

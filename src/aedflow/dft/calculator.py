"""Compute single points and relaxations with VASP or GPAW, through a cache that jobs share."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms

from aedflow.dft.cache import CalculationLockedError, DftCache, format_cache_name
from aedflow.dft.relaxation import relax_with_dft
from aedflow.dft.results import Relaxation, SinglePoint
from aedflow.dft.runner import add_archived_forces, run_single_point
from aedflow.dft.settings import DftCode, GpawSettings, RelaxationCriteria, VaspSettings
from aedflow.structures.tags import FIXED


@dataclass(frozen=True)
class CachedDftCalculator:
    """A VASP or GPAW calculator that reuses the results in `cache`."""

    cache: DftCache
    code: DftCode
    settings: VaspSettings | GpawSettings
    launcher: list[str]
    d3_functional: str | None = None
    """The functional whose D3 correction every result includes. D3 depends on the geometry alone,
    so the cache holds single points without it, which serve both levels of theory."""

    criteria: RelaxationCriteria = RelaxationCriteria()  # noqa: RUF009

    @property
    def has_spin(self) -> bool:
        """Whether the calculations are spin-polarized."""
        return self.settings.has_spin("single_point")

    def get_single_point(
        self,
        atoms: Atoms,
        molecule: bool = False,
        match: SinglePoint | None = None,
        wait: bool = True,
        moments: list[float] | None = None,
    ) -> SinglePoint:
        """Return the cached single point of `atoms`, or compute and cache it.

        If `wait` is false, raises `CalculationLockedError` while another job computes it. `moments`
        (μB) are only the initial guess of a spin-polarized run, so they are not part of the cache
        key.
        """
        cache_names = self._list_single_point_names(atoms, molecule, match)

        def compute(archive: Path) -> SinglePoint:
            arguments = (archive, self.launcher, molecule, match, self.cache.costs_file, moments)
            return run_single_point(atoms, self.code, self.settings, *arguments)

        for cache_name in cache_names:
            if cached := self.cache.find(cache_name):
                archive = self.cache.get_archive_path(cache_name)
                result = cached if molecule else add_archived_forces(cached, atoms, archive)
                return self._add_d3(result, atoms)
        return self._add_d3(self.cache.get_or_compute(cache_names[0], compute, wait), atoms)

    def get_relaxation(
        self,
        atoms: Atoms,
        molecule: bool = False,
        match: SinglePoint | None = None,
        wait: bool = True,
        moments: list[float] | None = None,
    ) -> Relaxation:
        """Return the cached relaxation of `atoms`, or compute it and cache it with its first step.

        Atoms with the tag `FIXED` do not move. The arguments are those of `get_single_point`.
        """
        name = format_cache_name(
            atoms,
            molecule,
            self.settings.get_physical_settings("single_point"),
            match.get_shared_settings(molecule) if match else None,
            self.d3_functional,
            self.criteria.fmax,
            (atoms.get_tags() == FIXED).tolist(),
        )

        def compute(archive: Path) -> Relaxation:
            arguments = (archive, self.launcher, molecule, match, moments, self.d3_functional)
            relaxation, first_step = relax_with_dft(
                atoms, self.code, self.settings, self.criteria, *arguments
            )
            names = self._list_single_point_names(atoms, molecule, match)
            if first_step and not any(map(self.cache.find, names)):
                with suppress(CalculationLockedError):  # another job is computing it
                    self.cache.get_or_compute(names[0], lambda _: first_step, wait=False)
            return relaxation

        return self.cache.get_or_compute_relaxation(name, compute, wait)

    def _list_single_point_names(
        self, atoms: Atoms, molecule: bool, match: SinglePoint | None
    ) -> list[str]:
        """List the cache name of a single point, followed by its names in older formats."""
        physical_settings = self.settings.get_physical_settings("single_point")
        shared_settings = match.get_shared_settings(molecule) if match else None
        return [
            format_cache_name(atoms, molecule, [candidate, shared_settings])
            for candidate in [physical_settings, *self.cache.read_aliases(physical_settings)]
        ]

    def _add_d3(self, result: SinglePoint, atoms: Atoms) -> SinglePoint:
        if not self.d3_functional:
            return result
        from aedflow.potentials.adapters.d3 import compute_d3  # loads the dftd3 library

        correction = compute_d3(atoms, self.d3_functional)
        forces = None
        if result.forces:
            forces = list(map(tuple, (np.array(result.forces) + correction.forces).tolist()))
        energy = result.energy + correction.energy
        return result.model_copy(update={"energy": energy, "forces": forces})

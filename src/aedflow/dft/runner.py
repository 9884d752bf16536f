"""Run bulk relaxations and single points with VASP or GPAW.

jobflow changes the working directory, so a process runs one calculation at a time.
"""

import logging
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from ase import Atoms
from ase.spacegroup.symmetrize import prep_symmetry, symmetrize_rank1, symmetrize_rank2
from pymatgen.core import Structure

from aedflow.dft.cost.estimates import CalculationCost
from aedflow.dft.cost.system_size import compute_plane_wave_size
from aedflow.dft.flows import CalculationAttempt
from aedflow.dft.process import MpiCommand, create_run_directory, poll_in_background
from aedflow.dft.progress import RestartState
from aedflow.dft.results import DftError, SinglePoint
from aedflow.dft.settings import SYMPREC, DftCode, GpawSettings, VaspSettings

logger = logging.getLogger(__name__)

_MAX_ASYMMETRY = 0.05  # Å
_RETRY_NAMES = ("second attempt", "third attempt", "fourth attempt")


def relax_bulk_with_dft(
    atoms: Atoms,
    code: DftCode,
    settings: VaspSettings | GpawSettings,
    archive: Path,
    launcher: list[str],
    costs_file: Path | None = None,
) -> Atoms:
    """Relax a primitive cell, preserving its atom order, lattice basis and symmetry.

    Resumes from the last geometry of a killed job with the same `archive`. An unconverged
    relaxation is restarted with a higher cutoff. The cost is appended to `costs_file`. With spin,
    the result carries its moments as `initial_magmoms`.
    """
    command = MpiCommand.from_launcher(launcher, settings.command)
    system = compute_plane_wave_size(atoms, "bulk", settings)
    order = np.argsort(atoms.numbers, kind="stable")
    sorted_atoms = atoms[order]
    restart_state = RestartState.from_archive_path(archive)
    is_resumed = restart_state.path.exists()
    backend = import_backend(code)

    def run_attempt(failures: list[str]) -> Structure:
        initial_atoms = sorted_atoms
        if restart_state.geometry:
            # start from the input if the saved geometry broke the symmetry
            with suppress(DftError):
                initial_atoms = _apply_relaxed_geometry(
                    sorted_atoms, *map(np.array, restart_state.geometry.values())
                )
                logger.info("resuming from the geometry saved by a previous job")
        existing_directories = set(directory.iterdir())
        with poll_in_background(
            lambda: restart_state.save_latest_geometry(directory, existing_directories)
        ):
            attempt = CalculationAttempt(system, command, directory, failures)
            return backend.relax_bulk(
                to_structure(initial_atoms), sorted_atoms.cell[:], settings, attempt
            )

    start_time = time.monotonic()
    with (
        create_run_directory(archive, settings.scratch) as directory,
        command.check_mpi_ranks(directory),
    ):
        relaxed = restart_state.run_attempts(run_attempt, backend.can_retry)
        restart_state.discard()
        result = _apply_relaxed_geometry(
            atoms, relaxed.lattice.matrix, relaxed.frac_coords[np.argsort(order)]
        )
    moments = relaxed.site_properties["magmom"] if settings.has_spin("bulk") else None
    result.set_initial_magnetic_moments(reorder_values(moments, np.argsort(order)))
    if not is_resumed:
        minutes = (time.monotonic() - start_time) / 60
        CalculationCost(system, command.ranks, minutes, None).append_to(costs_file)
    return result


def run_single_point(
    atoms: Atoms,
    code: DftCode,
    settings: VaspSettings | GpawSettings,
    archive: Path,
    launcher: list[str],
    molecule: bool = False,
    match: SinglePoint | None = None,
    costs_file: Path | None = None,
    moments: list[float] | None = None,
) -> SinglePoint:
    """Compute the energy and forces of a slab, or of a `molecule` in a periodic box.

    An unconverged run is retried with more conservative density mixing. With `match`, the run
    starts from the final physical settings of that result. Custodian may change them again, so
    callers must still check `find_settings_mismatch`. The cost is appended to `costs_file`. With
    spin, the initial moments are `moments` (μB), or else the element defaults.
    """
    if match and match.code != code:
        raise ValueError(f"a {code} calculation cannot reuse {match.code} settings")
    command = MpiCommand.from_launcher(launcher, settings.command)
    system = compute_plane_wave_size(atoms, "molecule" if molecule else "slab", settings)
    order = np.argsort(atoms.numbers, kind="stable")
    restart_state = RestartState.from_archive_path(archive)
    backend = import_backend(code)

    def run_attempt(failures: list[str]) -> SinglePoint:
        attempt = CalculationAttempt(
            system, command, directory, failures, reorder_values(moments, order)
        )
        with poll_in_background(lambda: restart_state.record_slow_scf(directory)):
            return backend.run_single_point(to_structure(atoms[order]), settings, attempt, match)

    start_time = time.monotonic()
    with (
        create_run_directory(archive, settings.scratch) as directory,
        command.check_mpi_ranks(directory),
    ):
        result = restart_state.run_attempts(run_attempt, backend.can_retry)
        restart_state.discard()
    minutes = (time.monotonic() - start_time) / 60
    CalculationCost(system, command.ranks, minutes, result.memory_mb).append_to(costs_file)
    return restore_atom_order(result, order, restart_state)


def restore_atom_order(
    result: SinglePoint, order: np.ndarray, restart_state: RestartState
) -> SinglePoint:
    """Undo the permutation `order` of the atoms, and list the retries among the corrections."""
    per_atom_fields = {
        name: reorder_values(getattr(result, name), np.argsort(order))
        for name in ("forces", "moments")
    }
    corrections = [*_RETRY_NAMES[: len(restart_state.failures)], *result.corrections]
    return result.model_copy(update=per_atom_fields | {"corrections": corrections})


def add_archived_forces(result: SinglePoint, atoms: Atoms, archive: Path) -> SinglePoint:
    """Add the forces in `archive` to a VASP result that has none. Older GPAW runs saved none."""
    if result.forces or result.code != "vasp":
        return result
    from aedflow.dft.vasp.outputs import read_archived_forces  # slow to import

    order = np.argsort(atoms.numbers, kind="stable")
    try:
        forces = read_archived_forces(archive, to_structure(atoms[order]), result.energy)
    except Exception as error:  # the energy is valid even if the archive is damaged
        logger.warning("no forces could be read from %s: %s", archive, error)
        return result
    return result.model_copy(update={"forces": reorder_values(forces, np.argsort(order))})


def reorder_values(values: list[Any] | None, order: np.ndarray) -> list[Any] | None:
    """Return the per-atom `values` in `order`, or None if there are none."""
    return [values[index] for index in order] if values else None


def to_structure(atoms: Atoms) -> Structure:
    """Convert only the geometry: moments would enable spin, and no run needs the constraints."""
    return Structure(atoms.cell[:], atoms.symbols, atoms.positions, coords_are_cartesian=True)


def import_backend(code: DftCode) -> ModuleType:
    """Import the module that runs the jobs of `code`."""
    return import_module(f"aedflow.dft.{code}.jobs")  # each takes seconds to import


def _apply_relaxed_geometry(atoms: Atoms, cell: np.ndarray, fractions: np.ndarray) -> Atoms:
    """Return `atoms` in the relaxed geometry, without rotation, drift or symmetry breaking."""
    initial_cell = atoms.cell[:]
    inverse = np.linalg.inv(initial_cell)
    rotations, translations, images = prep_symmetry(atoms, SYMPREC)

    deformation = inverse @ cell
    eigenvalues, eigenvectors = np.linalg.eigh(deformation @ deformation.T)
    stretch = (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T
    symmetric_stretch = symmetrize_rank2(initial_cell, inverse, stretch, rotations)

    initial_fractions = atoms.get_scaled_positions(wrap=False)
    displacements = (
        fractions - initial_fractions - np.round(fractions - initial_fractions)
    ) @ initial_cell
    displacements -= displacements.mean(axis=0)
    symmetric_displacements = symmetrize_rank1(
        initial_cell, inverse, displacements, rotations, translations, images
    )

    asymmetry = max(
        np.abs(displacements - symmetric_displacements).max(),
        np.abs(initial_cell @ (stretch - symmetric_stretch)).max(),
    )
    if asymmetry > _MAX_ASYMMETRY:
        raise DftError(f"the relaxation broke the crystal's symmetry by {asymmetry:.2f} Å")
    relaxed = atoms.copy()
    relaxed.set_cell(initial_cell @ symmetric_stretch)
    relaxed.set_scaled_positions(initial_fractions + symmetric_displacements @ inverse)
    return relaxed

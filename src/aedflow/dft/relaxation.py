"""Relax a slab or molecule in its fixed cell with VASP or GPAW, resuming after a timeout."""

import logging
from pathlib import Path

import numpy as np
from ase import Atoms

from aedflow.dft.cost.system_size import compute_plane_wave_size
from aedflow.dft.flows import CalculationAttempt, RelaxationOutcome, RelaxationRequest
from aedflow.dft.process import MpiCommand, create_run_directory, poll_in_background
from aedflow.dft.progress import RestartState
from aedflow.dft.results import ConvergenceError, Relaxation, SinglePoint, StepLimitError
from aedflow.dft.runner import (
    import_backend,
    reorder_values,
    restore_atom_order,
    to_structure,
)
from aedflow.dft.settings import DftCode, GpawSettings, RelaxationCriteria, VaspSettings
from aedflow.structures.tags import FIXED

logger = logging.getLogger(__name__)

MIN_STEPS_PER_RUN = 2  # with NSW = 1, pymatgen reports every run as converged


def relax_with_dft(
    atoms: Atoms,
    code: DftCode,
    settings: VaspSettings | GpawSettings,
    criteria: RelaxationCriteria,
    archive: Path,
    launcher: list[str],
    molecule: bool = False,
    match: SinglePoint | None = None,
    moments: list[float] | None = None,
    d3_functional: str | None = None,
) -> tuple[Relaxation, SinglePoint | None]:
    """Relax the atoms without the tag `FIXED`, with the settings of `run_single_point`.

    Also returns the first step, if it equals the single point of `atoms`. Resumes from the last
    geometry of a killed job with the same `archive`, or of one that had a lower step limit. The
    energy and forces include the D3 correction for `d3_functional`.
    """
    command = MpiCommand.from_launcher(launcher, settings.command)
    system = compute_plane_wave_size(atoms, "molecule" if molecule else "slab", settings)
    # VASP needs the atoms grouped by element.
    order = np.argsort(atoms.numbers, kind="stable") if code == "vasp" else np.arange(len(atoms))
    sorted_atoms = atoms[order]
    state = RestartState.from_archive_path(archive)
    backend = import_backend(code)
    step_limit_message = (
        f"{atoms.get_chemical_formula()} did not relax to {criteria.fmax:g} eV/Å within "
        f"validation.refine_max_steps={criteria.max_steps}"
    )
    if state.step_count >= criteria.max_steps:  # an earlier job ran those steps
        raise ConvergenceError(step_limit_message)

    def run_attempt(failures: list[str]) -> RelaxationOutcome:
        initial_atoms = sorted_atoms
        is_resumed = state.geometry is not None
        if state.geometry:
            initial_atoms = _move_free_atoms(sorted_atoms, np.array(state.geometry["fractions"]))
            logger.info("resuming the relaxation after %d steps", state.step_count)
        previous_step_count = state.step_count
        existing_directories = set(directory.iterdir())

        def save_progress() -> None:
            job_directories = filter(Path.is_dir, set(directory.iterdir()) - existing_directories)
            state.step_count = previous_step_count + sum(map(backend.count_steps, job_directories))
            state.save_latest_geometry(directory, existing_directories)

        max_steps = max(MIN_STEPS_PER_RUN, criteria.max_steps - previous_step_count)
        request = RelaxationRequest(initial_atoms, criteria.fmax, max_steps, d3_functional)
        attempt = CalculationAttempt(
            system, command, directory, failures, reorder_values(moments, order)
        )
        try:
            with poll_in_background(save_progress):
                outcome: RelaxationOutcome = backend.relax_atoms(
                    to_structure(initial_atoms), settings, attempt, match, request
                )
        except StepLimitError as error:
            raise StepLimitError(step_limit_message) from error
        return outcome._replace(first=None) if is_resumed or d3_functional else outcome

    with (
        create_run_directory(archive, settings.scratch) as directory,
        command.check_mpi_ranks(directory),
    ):
        outcome = state.run_attempts(run_attempt, backend.can_retry)
    state.discard()
    relaxed = _move_free_atoms(atoms, outcome.fractions[np.argsort(order)])
    relaxation = Relaxation(
        **restore_atom_order(outcome.last, order, state).model_dump(),
        positions=relaxed.positions.tolist(),
        step_count=state.step_count,
        includes_single_point=outcome.first is not None,
    )
    return relaxation, outcome.first and restore_atom_order(outcome.first, order, state)


def _move_free_atoms(atoms: Atoms, fractions: np.ndarray) -> Atoms:
    """Return a copy of `atoms` with each free atom at its nearest image of `fractions`."""
    shifts = fractions - atoms.get_scaled_positions(wrap=False)
    is_free = atoms.get_tags() != FIXED
    moved = atoms.copy()
    moved.positions[is_free] += ((shifts - np.round(shifts)) @ atoms.cell[:])[is_free]
    return moved

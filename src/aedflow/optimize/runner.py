"""Relax lists of structures with one potential and one criterion, resuming from a journal."""

import base64
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
from ase import Atoms

from aedflow.io.atomic_files import compute_cache_key
from aedflow.io.journal import Journal
from aedflow.optimize.atoms_copies import copy_atoms
from aedflow.optimize.batch import Calculation, run_batched
from aedflow.optimize.curvature import (
    CurvatureResult,
    SoftModes,
    estimate_lowest_curvature,
    find_soft_modes,
)
from aedflow.optimize.relaxation import EarlyStoppingCallback, RelaxationResult, relax_structure
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.base import Potential
from aedflow.potentials.batching import acquire_task_lock, run_with_shared_batches

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Outcome = TypeVar("Outcome", bound="JournalledResult")

PROGRESS_INTERVAL_SECONDS = 30
# The error of a clean slab or a gas molecule enters every energy, so these converge more tightly.
REFERENCE_FMAX_DIVISOR = 3
MIN_REFERENCE_STEP_LIMIT = 300


class JournalledResult(Protocol):
    """A dataclass of numbers, strings and arrays."""

    @property
    def failure(self) -> str:
        """The reason why the model gave no usable prediction, or an empty string."""
        ...


class RelaxationError(RuntimeError):
    """Raised if a structure that other results depend on cannot be relaxed."""


@dataclass(frozen=True)
class Relaxer:
    """A runner of batched relaxations and curvature checks that records results in `journal`."""

    potential: Potential
    settings: RelaxSettings
    journal: Journal | None = None
    # Shared between copies of a relaxer, because the adsorbates of a facet use one clean slab.
    soft_mode_cache: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)

    def relax(
        self,
        structures: Sequence[Atoms],
        is_reference: bool = False,
        early_stopping: EarlyStoppingCallback | None = None,
    ) -> list[RelaxationResult]:
        """Relax each structure, with tighter convergence if `is_reference`."""
        fmax = self.settings.fmax
        max_steps = self.settings.max_steps
        if is_reference:
            fmax /= REFERENCE_FMAX_DIVISOR
            max_steps = max(max_steps, MIN_REFERENCE_STEP_LIMIT)
        keys = [compute_journal_key(fmax, atoms) for atoms in structures]
        if early_stopping:  # a result then depends on the other structures too
            group_key = compute_cache_key(keys)
            keys = [compute_cache_key(key, group_key) for key in keys]
        calculations = [
            relax_structure(atoms, fmax, max_steps, early_stopping) for atoms in structures
        ]
        return self.run_calculations(calculations, keys, RelaxationResult)

    def check_curvature(
        self, relaxed: Sequence[tuple[Atoms, np.ndarray]], slab_mode_forces: np.ndarray
    ) -> list[CurvatureResult]:
        """Check whether each pair of a relaxed structure and its forces is a minimum."""
        keys = [compute_journal_key("probe", atoms) for atoms, _ in relaxed]
        calculations = [
            estimate_lowest_curvature(atoms, forces, slab_mode_forces) for atoms, forces in relaxed
        ]
        return self.run_calculations(calculations, keys, CurvatureResult)

    def get_soft_mode_forces(self, slab: Atoms, forces: np.ndarray) -> np.ndarray:
        """Return the `slab_mode_forces` of a relaxed clean slab, computing them on first use."""
        key = compute_journal_key("soft", slab)
        with acquire_task_lock(self.potential, key):  # a facet's adsorbates all ask at once
            if key not in self.soft_mode_cache:
                calculation = find_soft_modes(slab, forces)
                [soft_modes] = self.run_calculations([calculation], [key], SoftModes)
                if soft_modes.failure:
                    raise RelaxationError(
                        f"the soft-mode search on the clean slab failed: {soft_modes.failure}"
                    )
                self.soft_mode_cache[key] = soft_modes.loads
        return self.soft_mode_cache[key]

    def run_sequentially(self, tasks: Sequence[Callable[["Relaxer"], Result]]) -> list[Result]:
        """Call each task with this relaxer, in order."""
        return [task(self) for task in tasks]

    def run_concurrently(self, tasks: Sequence[Callable[["Relaxer"], Result]]) -> list[Result]:
        """Run `tasks` in threads, so that their structures share batches.

        One adsorbate on one facet leaves a GPU mostly idle while its last relaxations finish. All
        tasks complete before the first error among them is raised.
        """
        return run_with_shared_batches(
            self.potential, tasks, lambda task, shared: task(replace(self, potential=shared))
        )

    def is_converged(self, result: RelaxationResult) -> bool:
        """Return whether the max force of `result` is below `settings.fmax`."""
        return result.max_force < self.settings.fmax

    def require_converged(self, result: RelaxationResult, description: str) -> RelaxationResult:
        """Return `result`, or raise a RelaxationError that names `description` if unconverged."""
        if not self.is_converged(result):
            cause = result.failure or f"a force of {result.max_force:.3f} eV/Å remains"
            raise RelaxationError(f"{description} could not be relaxed: {cause}")
        return result

    def run_calculations(
        self,
        calculations: Sequence[Calculation[Outcome]],
        keys: list[str],
        result_class: type[Outcome],
    ) -> list[Outcome]:
        """Run the calculations that are not in the journal, and return all results in order."""
        results = {
            index: result_class(**{name: _decode_field(value) for name, value in record.items()})
            for index, key in enumerate(keys)
            if self.journal and (record := self.journal.get(key))
        }
        if results:
            logger.info("resuming after %d of %d structures", len(results), len(keys))
        pending = [
            (index, calculation)
            for index, calculation in enumerate(calculations)
            if index not in results
        ]
        last_log_time = time.monotonic()
        for index, result in run_batched(pending, self.potential):
            results[index] = result
            if self.journal and not result.failure:  # failures are retried in the next run
                record = {name: _encode_field(value) for name, value in vars(result).items()}
                self.journal.add(keys[index], record)
            if time.monotonic() - last_log_time > PROGRESS_INTERVAL_SECONDS:
                logger.info("finished %d of %d structures", len(results), len(keys))
                last_log_time = time.monotonic()
        return [results[index] for index in range(len(keys))]


def compute_journal_key(discriminator: float | str, atoms: Atoms) -> str:
    """Compute the key of the calculation that `discriminator` names, started from `atoms`."""
    positions = np.rint(atoms.positions * 1e5).astype(int)
    return compute_cache_key(
        discriminator, atoms.numbers.tolist(), atoms.get_tags().tolist(), positions.tolist()
    )


def _encode_field(value: Any) -> Any:
    """Convert a result's field to JSON. Arrays are in base64, since decimals are slow to write."""
    array = np.asarray(value)
    if array.ndim and array.dtype == "<f8":
        return {"shape": array.shape, "float64": base64.b64encode(array.tobytes()).decode()}
    return array.tolist()


def _decode_field(value: Any) -> Any:
    if isinstance(value, dict):
        values = np.frombuffer(base64.b64decode(value["float64"]), "<f8")
        return values.reshape(value["shape"]).copy()
    return np.array(value) if isinstance(value, list) else value


def copy_with_positions(atoms: Atoms, positions: np.ndarray) -> Atoms:
    """Return a copy of `atoms` at `positions`."""
    copy = copy_atoms(atoms)
    copy.positions = positions
    return copy

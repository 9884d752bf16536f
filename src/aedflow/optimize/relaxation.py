"""Relax one structure to a local minimum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from ase import Atoms

from aedflow.optimize.atoms_copies import build_force_request
from aedflow.optimize.batch import Calculation, PredictionError
from aedflow.optimize.optimizer import TrustRegionOptimizer, compute_max_norm
from aedflow.structures.tags import FIXED


@dataclass(frozen=True)
class RelaxationResult:
    """The final state of a relaxation. Field names are serialized in journals."""

    positions: np.ndarray
    energy: float  # total, eV; NaN after a failure
    forces: np.ndarray  # (free atoms, 3), eV/Å
    force_calls: int
    failure: str = ""
    # if true, all fields but `force_calls` come from another relaxation
    stopped_early: bool = False

    @property
    def max_force(self) -> float:
        """The max force on a free atom in eV/Å, or NaN after a failure."""
        return np.nan if self.failure else compute_max_norm(self.forces)


class OptimizerState(NamedTuple):
    """The state of a relaxation between two force calls."""

    atoms: Atoms  # geometry of the next force call
    energy: float  # eV, from the last force call
    predicted_decrease: float  # eV, expected between the two calls


EarlyStoppingCallback = Callable[[OptimizerState], RelaxationResult | None]
"""Returns the known minimum to which a relaxation is converging, or None to continue."""


def relax_structure(
    initial_atoms: Atoms,
    fmax: float,
    max_steps: int,
    early_stopping: EarlyStoppingCallback | None = None,
) -> Calculation[RelaxationResult]:
    """Relax a copy of `initial_atoms` until the max force is below `fmax`, in eV/Å.

    Atoms tagged `FIXED` do not move. At most `max_steps` force calls are made.
    """
    atoms = build_force_request(initial_atoms, initial_atoms.positions.copy())
    free_indices = np.flatnonzero(initial_atoms.get_tags() != FIXED)
    optimizer = None
    force_calls = 0
    try:
        while True:
            force_calls += 1
            prediction = yield atoms
            energy, forces = float(prediction.energy), prediction.forces.take(free_indices, axis=0)
            if compute_max_norm(forces) < fmax or force_calls >= max_steps:
                return RelaxationResult(atoms.positions, energy, forces, force_calls)
            if optimizer is None:
                optimizer = TrustRegionOptimizer(atoms)
            yield from optimizer.apply_batched_step(energy, prediction.forces)
            if early_stopping:
                known_minimum = early_stopping(
                    OptimizerState(atoms, energy, optimizer.predicted_decrease)
                )
                if known_minimum:
                    return replace(known_minimum, force_calls=force_calls, stopped_early=True)
    except PredictionError as error:
        failure = str(error)
    except np.linalg.LinAlgError:
        failure = "the model's forces are too erratic to follow"
    return RelaxationResult(atoms.positions, np.nan, np.empty((0, 3)), force_calls, failure)

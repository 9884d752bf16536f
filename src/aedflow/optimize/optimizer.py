"""Hold the arrays of one structure's relaxation between its compiled steps."""

import math

import numpy as np
from ase import Atoms

from aedflow.optimize.batch import Calculation, KernelCall
from aedflow.optimize.history import allocate_history
from aedflow.optimize.model_hessian import build_model_hessian
from aedflow.optimize.trust_region import HISTORY_LENGTH, StepInput, StepState, step_structures

HESSIAN_REBUILD_DISTANCE = 1.5  # Å; an atom that has moved further has new neighbors


def compute_max_norm(components: np.ndarray) -> float:
    """Compute the max norm of the per-atom vectors in a flat or (atoms, 3) array."""
    vectors = components.reshape(-1, 3)
    return math.sqrt(np.maximum.reduce(np.vecdot(vectors, vectors), initial=0.0))


class TrustRegionOptimizer:
    """An optimizer that moves the free atoms of `atoms`, in place, toward the nearest minimum."""

    def __init__(self, atoms: Atoms) -> None:
        self._atoms = atoms
        self._model = build_model_hessian(atoms)
        x, gradients = np.empty((2, HISTORY_LENGTH, len(self._model.origin)))
        self._history = allocate_history(self._model, x, np.empty(HISTORY_LENGTH), gradients)
        self._state = StepState()

    @property
    def predicted_decrease(self) -> float:
        """The energy decrease expected from the last step, in eV."""
        return self._state.predicted_decrease

    def apply_step(self, energy: float, forces: np.ndarray) -> None:
        """Take one step, given the current `energy` in eV and the `forces` on all atoms in eV/Å.

        Raises LinAlgError if no finite step exists.
        """
        step_input = self._prepare_step(energy, forces)
        self._finish_step(step_input, step_structures([step_input])[0])

    def apply_batched_step(self, energy: float, forces: np.ndarray) -> Calculation[None]:
        """Do as `apply_step`, in one compiled call with the other structures of the batch."""
        step_input = self._prepare_step(energy, forces)
        self._finish_step(step_input, (yield KernelCall(step_structures, step_input)))

    def _prepare_step(self, energy: float, forces: np.ndarray) -> StepInput:
        is_model_new = self._state.drift > HESSIAN_REBUILD_DISTANCE
        if is_model_new:
            self._model = build_model_hessian(self._atoms)
            x, energies, gradients = self._history[:3]
            self._history = allocate_history(self._model, x, energies, gradients)
        positions = np.array(self._atoms.positions, order="C")
        forces = np.array(forces, float, order="C")
        if forces.shape != positions.shape:  # kernels do not check bounds
            raise ValueError(f"forces have shape {forces.shape}, expected {positions.shape}")
        return StepInput(
            self._model, self._history, is_model_new, self._state, positions, float(energy), forces
        )

    def _finish_step(self, step_input: StepInput, state: StepState) -> None:
        if math.isnan(state.predicted_decrease):
            raise np.linalg.LinAlgError("the step is not a number")
        self._state = state
        self._atoms.positions = step_input.positions

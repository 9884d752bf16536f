"""Load the potential that a model card describes.

Loading never uses the network, and imports only the libraries that the model needs.
"""

import logging
from collections.abc import Sequence

import numpy as np
from ase import Atoms

from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_file_hash
from aedflow.potentials.base import Potential, Prediction, copy_geometry
from aedflow.potentials.devices import choose_verified_device, measure_batch_atoms
from aedflow.potentials.registry.model_card import ModelCard

logger = logging.getLogger(__name__)

MIN_SUPERCELL_ATOMS = 128  # an error of 0.1 eV per cell is then below 1 meV per atom


def load_potential(
    card: ModelCard, device: str = "auto", threads: int = 1, for_bulks: bool = False
) -> Potential:
    """Load the model of `card`, with D3 if the card adds it. `for_bulks` selects its bulk task."""
    potential = _load_base_potential(card, device, threads, for_bulks)
    functional = card.bulk_d3_functional if for_bulks else card.d3_functional
    if functional:
        from aedflow.potentials.adapters.d3 import D3Potential

        return D3Potential(potential, functional)
    return potential


def _load_base_potential(card: ModelCard, device: str, threads: int, for_bulks: bool) -> Potential:
    device = choose_verified_device(device)
    task = _select_task(card, for_bulks)
    if card.family == "ase":
        from aedflow.potentials.adapters.ase import AsePotential

        return AsePotential(card)
    _check_weights(card)
    potential = _load_network(card, task, device, threads)
    if device == "cuda":
        potential.batch_atoms = measure_batch_atoms(potential, card.elements[-1])
    return potential


def _load_network(card: ModelCard, task: str | None, device: str, threads: int) -> Potential:
    if card.family == "fairchem":
        from aedflow.potentials.adapters.fairchem import FairchemPotential

        return FairchemPotential(card, str(task), device, threads)
    if card.accelerate:
        from aedflow.potentials.fused.potential import load_fused_potential

        if fused := load_fused_potential(card, task, device, threads):
            return fused
    from aedflow.potentials.adapters.sevennet import SevenNetPotential

    return SevenNetPotential(card, task, device, threads)


def _select_task(card: ModelCard, for_bulks: bool) -> str | None:
    if for_bulks and card.bulk_theory is None:
        raise InputError(
            f"model: {card.name} has no task that was trained on bulks and their stress; "
            "set `bulk: {relax: ...}` to vasp, gpaw or none"
        )
    return card.bulk_task if for_bulks else card.task


def _check_weights(card: ModelCard) -> None:
    """Verify the weights against `card.sha256`, which keys cached results and kernels."""
    if card.path is None or not card.path.is_file():
        raise InputError(
            f"{card.path}: the weights of {card.name} are missing; "
            "they must be on a file system that the compute nodes see"
        )
    if compute_file_hash(card.path) != card.sha256:
        raise InputError(f"{card.path}: the weights have changed since this run was planned")


def ensure_extensive(potential: Potential, test_cells: Sequence[Atoms]) -> Potential:
    """Return `potential`, wrapped to evaluate supercells if it is not extensive on `test_cells`.

    A model is extensive if a doubled periodic cell has twice the energy and the same forces.
    UMA-S-1.2 is not. Its error is nearly the same for all large cells, so it cancels between a slab
    with and without an adsorbate. It does not cancel against a bulk cell, a primitive slab or a gas
    molecule, which have only a few atoms.
    """
    for atoms in test_cells:
        single = _evaluate_supercell(potential, atoms, (1, 1, 1))
        double = _evaluate_supercell(potential, atoms, (2, 1, 1))
        if np.isfinite(single.energy) and not single.is_close_to(double):
            logger.info(
                "the model is not extensive (doubling %s changes its energy by %.3f eV per cell), "
                "so small cells are repeated to at least %d atoms",
                atoms.get_chemical_formula(),
                double.energy - single.energy,
                MIN_SUPERCELL_ATOMS,
            )
            return _SupercellPotential(potential)
    return potential


class _SupercellPotential:
    """A wrapper that evaluates each cell as a supercell of at least MIN_SUPERCELL_ATOMS atoms."""

    def __init__(self, potential: Potential) -> None:
        self._potential = potential
        self.batch_atoms = potential.batch_atoms

    def evaluate(self, structures: Sequence[Atoms], stress: bool = False) -> list[Prediction]:
        return [
            _evaluate_supercell(self._potential, atoms, _choose_repetitions(atoms), stress)
            for atoms in structures
        ]


def _choose_repetitions(atoms: Atoms) -> list[int]:
    """Choose the repetitions per lattice vector from the atom count alone.

    They are independent of the cell lengths, and so stay constant during a cell relaxation.
    """
    repetitions = np.ones(3, dtype=int)
    while repetitions.prod() * len(atoms) < MIN_SUPERCELL_ATOMS:
        repetitions[repetitions.argmin()] += 1
    return repetitions.tolist()


def _evaluate_supercell(
    potential: Potential, atoms: Atoms, repetitions: Sequence[int], stress: bool = False
) -> Prediction:
    """Evaluate a supercell of `atoms`, and return the prediction per original cell."""
    [supercell_prediction] = potential.evaluate([copy_geometry(atoms).repeat(repetitions)], stress)
    forces = supercell_prediction.forces.reshape(-1, len(atoms), 3)
    return Prediction(
        supercell_prediction.energy / len(forces), forces.mean(axis=0), supercell_prediction.stress
    )

"""Verify that a stationary point is the transition state of the intended step."""

from dataclasses import dataclass, field

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from aedflow.optimize.batch import Calculation, PredictionError
from aedflow.optimize.optimizer import TrustRegionOptimizer, compute_max_norm
from aedflow.optimize.saddle import measure_bond_extension
from aedflow.potentials.base import ONLY_FREE_FORCES_KEY
from aedflow.simulation.transition_state.dissociation import Dissociation
from aedflow.simulation.vibrations import FORCE_CALLS_PER_ATOM, compute_normal_modes
from aedflow.structures.adsorbate.molecule import BOND_TOLERANCE, compute_bond_matrix
from aedflow.structures.surface.lattice import compute_periodic_distances
from aedflow.structures.tags import ADSORBATE, FIXED

# cm⁻¹. Residual forces make a nearly free rotation or translation imaginary by up to the second.
MIN_REACTION_FREQUENCY = 50.0
MAX_SECOND_IMAGINARY_FREQUENCY = 100.0
# Å, max displacement of an atom. Along a soft mode, a converged point can be far from the maximum.
MODE_DISPLACEMENT = 0.15
SOFT_MODE_DISPLACEMENT = 0.35
MAX_SOFT_FREQUENCY = 150.0  # cm⁻¹
MIN_BOND_CUTOFF = 1.0  # Å; chemisorbed H2 is longer than the covalent radii allow
# Å of bond extension; a descent ends below the first, or beyond the second and the saddle point.
FORMED_EXTENSION = 0.1
BROKEN_EXTENSION = 0.7
DESCENT_FMAX = 0.03  # eV/Å
# Until an atom has moved this far, small forces may only mean that the saddle point is flat.
MIN_DESCENT_DISTANCE = 0.5  # Å
FLAT_DESCENT_FMAX = 0.005  # eV/Å
MIN_DESCENT_CALLS = 4
MAX_DESCENT_CALLS = 60
HESSIAN_REBUILD_CALLS = 12  # a descent stalls with the bonds of the saddle point

NO_IMAGINARY_MODE = "no imaginary mode"
SECOND_IMAGINARY_MODE = "second imaginary mode"
OTHER_REACTION = "other reactants or products"


@dataclass(frozen=True)
class Verification:
    """The result of a verification. Field names are serialized in journals."""

    force_calls: int
    rejection: str = ""  # empty if verified
    frequencies: np.ndarray = field(default_factory=lambda: np.empty(0))  # cm⁻¹, ascending
    # After SECOND_IMAGINARY_MODE: the positions, displaced along that mode.
    restart_positions: np.ndarray | None = None
    # (descents, atoms, 3): where the descents ended.
    end_positions: np.ndarray = field(default_factory=lambda: np.empty(0))
    failure: str = ""


def verify_saddle(atoms: Atoms, dissociation: Dissociation) -> Calculation[Verification]:
    """Check for one imaginary mode, which leads to the molecule and to the two fragments."""
    force_calls = FORCE_CALLS_PER_ATOM * len(dissociation.molecule)
    try:
        frequencies, modes = yield from compute_normal_modes(atoms)
        if frequencies[0] > -MIN_REACTION_FREQUENCY:
            return Verification(force_calls, NO_IMAGINARY_MODE)
        if frequencies[1] < -MAX_SECOND_IMAGINARY_FREQUENCY:
            restart_positions = _displace_adsorbate(atoms, modes[1], frequencies[1]).positions
            return Verification(force_calls, SECOND_IMAGINARY_MODE, frequencies, restart_positions)
        bond = get_adslab_bond(atoms, dissociation)
        saddle_extension = measure_bond_extension(atoms, bond)
        states, end_positions = set(), []
        for mode in (modes[0], -modes[0]):
            displaced = _displace_adsorbate(atoms, mode, frequencies[0])
            force_calls += yield from _descend(displaced, bond, saddle_extension)
            states.add(classify_bonds(displaced, dissociation))
            end_positions.append(displaced.positions)
    except PredictionError as error:
        return Verification(force_calls, str(error), failure=str(error))
    rejection = "" if states == {"molecule", "fragments"} else OTHER_REACTION
    return Verification(force_calls, rejection, frequencies, end_positions=np.array(end_positions))


def verify_barrierless(atoms: Atoms, dissociation: Dissociation) -> Calculation[Verification]:
    """Check that a relaxation leads from the molecule to the fragments, or the reverse."""
    atoms = atoms.copy()
    bond = get_adslab_bond(atoms, dissociation)
    states = {classify_bonds(atoms, dissociation)}
    try:
        force_calls = yield from _descend(atoms, bond, measure_bond_extension(atoms, bond))
    except PredictionError as error:
        return Verification(0, str(error), failure=str(error))
    states.add(classify_bonds(atoms, dissociation))
    rejection = "" if states == {"molecule", "fragments"} else "no maximum"
    return Verification(force_calls, rejection, end_positions=atoms.positions[None])


def get_adslab_bond(atoms: Atoms, dissociation: Dissociation) -> tuple[int, int]:
    """Return the indices of the breaking bond in `atoms`, whose last atoms are the molecule."""
    offset = len(atoms) - len(dissociation.molecule)
    return offset + dissociation.bond[0], offset + dissociation.bond[1]


def _displace_adsorbate(atoms: Atoms, mode: np.ndarray, frequency: float) -> Atoms:
    distance = SOFT_MODE_DISPLACEMENT if abs(frequency) < MAX_SOFT_FREQUENCY else MODE_DISPLACEMENT
    displaced = atoms.copy()
    displaced.positions[atoms.get_tags() == ADSORBATE] += distance * mode / compute_max_norm(mode)
    return displaced


def _descend(atoms: Atoms, bond: tuple[int, int], initial_extension: float) -> Calculation[int]:
    """Relax `atoms` in place until `bond` has formed or broken; return the force calls."""
    atoms.info[ONLY_FREE_FORCES_KEY] = True
    free = atoms.get_tags() != FIXED
    initial_positions = atoms.positions.copy()
    min_extension = min(FORMED_EXTENSION, initial_extension - 0.1)
    max_extension = max(BROKEN_EXTENSION, initial_extension + 0.5)
    lowest_energy = np.inf
    for call_index in range(MAX_DESCENT_CALLS):
        prediction = yield atoms
        # A step that raises the energy has overshot, and its bond length decides nothing.
        is_decided = prediction.energy < lowest_energy and not (
            min_extension < measure_bond_extension(atoms, bond) < max_extension
        )
        lowest_energy = min(lowest_energy, float(prediction.energy))
        has_moved = compute_max_norm(atoms.positions - initial_positions) > MIN_DESCENT_DISTANCE
        fmax = DESCENT_FMAX if has_moved else FLAT_DESCENT_FMAX
        is_converged = compute_max_norm(prediction.forces[free]) < fmax
        if is_converged or (is_decided and call_index + 1 >= MIN_DESCENT_CALLS):
            break
        if call_index % HESSIAN_REBUILD_CALLS == 0:
            optimizer = TrustRegionOptimizer(atoms)
        try:
            optimizer.apply_step(float(prediction.energy), prediction.forces)
        except np.linalg.LinAlgError:
            raise PredictionError("the model's forces are too erratic to follow") from None
    return call_index + 1


def classify_bonds(atoms: Atoms, dissociation: Dissociation) -> str:
    """Return "molecule" or "fragments" if the adsorbate has their bonds, and otherwise "other"."""
    positions = atoms.positions[atoms.get_tags() == ADSORBATE]
    radii = covalent_radii[dissociation.molecule.numbers]
    cutoffs = np.maximum(BOND_TOLERANCE * (radii[:, None] + radii), MIN_BOND_CUTOFF)
    bonds = compute_periodic_distances(positions, positions, atoms.cell[:2]) < cutoffs
    np.fill_diagonal(bonds, False)
    if np.array_equal(bonds, compute_bond_matrix(dissociation.molecule)):
        return "molecule"
    if np.array_equal(bonds, dissociation.compute_fragment_bonds()):
        return "fragments"
    return "other"

"""Run Sella and ASE's climbing-image NEB from the published end points, with aedflow's model."""

from itertools import permutations
from typing import ClassVar, NamedTuple

import numpy as np
from ase.calculators.calculator import Calculator
from ase.mep import NEB
from ase.optimize import BFGS

from aedflow.optimize.batch import run_batched
from aedflow.optimize.saddle import SADDLE_FMAX, measure_bond_extension
from aedflow.potentials.base import ONLY_FREE_FORCES_KEY
from aedflow.simulation.transition_state.verification import (
    classify_bonds,
    get_adslab_bond,
    verify_saddle,
)
from aedflow.structures.adsorbate.molecule import unwrap_molecule
from aedflow.structures.tags import ADSORBATE
from benchmarks.speed.cases import cache_on_disk
from benchmarks.transition_states.cases import get_relaxer, read_steps, relax_atoms

GUESS_IMAGE_COUNT = 8  # between the end points
NEB_IMAGE_COUNT = 5
MAX_SELLA_STEPS = 150
MAX_NEB_STEPS = 200
MAX_NEB_STEP_LENGTH = 0.1  # Å
BOND_DISPLACEMENT = 0.4  # Å, from the published transition state to each side
RATTLE_STDEV = 0.02  # Å
SPRING_CONSTANT = 1.0  # eV/Å²
CLIMBING_FMAX = 0.5  # eV/Å, below which the highest image climbs


class PeerResult(NamedTuple):
    is_verified: bool
    energy: float  # total, eV
    force_calls: int  # without the relaxation of the end points and the verification


class CountingCalculator(Calculator):
    implemented_properties: ClassVar = ["energy", "forces"]

    def __init__(self):
        super().__init__()
        self.call_count = 0

    def calculate(self, atoms, *arguments):
        super().calculate(atoms, *arguments)
        self.call_count += 1
        self.atoms.info[ONLY_FREE_FORCES_KEY] = True
        [prediction] = get_relaxer().potential.evaluate([self.atoms])
        self.results = {"energy": prediction.energy, "forces": prediction.forces}


def find_atom_order(step):
    """Find the indices that put the adsorbate's atoms in the order of aedflow's molecule."""
    dissociation = step.get_dissociation()
    is_adsorbate = step.initial.get_tags() == ADSORBATE
    candidates = []
    for adsorbate_order in permutations(np.flatnonzero(is_adsorbate)):
        order = np.array([*np.flatnonzero(~is_adsorbate), *adsorbate_order])
        final = step.final[order]
        has_same_bond = set(order[list(get_adslab_bond(final, dissociation))]) == set(step.bond)
        if has_same_bond and list(final.symbols[is_adsorbate]) == list(
            dissociation.molecule.symbols
        ):
            candidates.append(order)
    # In a few published final states, no order gives the bonds of the fragments.
    return max(
        candidates, key=lambda order: classify_bonds(step.final[order], dissociation) == "fragments"
    )


@cache_on_disk
def relax_initial_state(name):
    step = read_steps()[name]
    return relax_atoms(step.initial[find_atom_order(step)])


def relax_adjacent_minima(name):
    """Relax the published transition state to both sides, so that no diffusion lies between."""
    step = read_steps()[name]
    saddle = step.saddle[find_atom_order(step)]
    bond = get_adslab_bond(saddle, step.get_dissociation())
    unwrap_adsorbate(saddle)
    saddle.rattle(RATTLE_STDEV, seed=0)  # a band on a mirror plane ends at a second-order saddle
    extension = measure_bond_extension(saddle, bond)
    masses = saddle.get_masses()[list(bond)]
    minima = []
    for change in (-min(BOND_DISPLACEMENT, extension), BOND_DISPLACEMENT):
        atoms = saddle.copy()
        atoms.set_distance(*bond, change, fix=masses[1] / masses.sum(), add=True)
        minima.append(relax_atoms(atoms)[0])
    return minima


def has_valid_end_points(name):
    """Return whether the adjacent minima have the bonds of the molecule and of the fragments."""
    dissociation = read_steps()[name].get_dissociation()
    states = [classify_bonds(atoms, dissociation) for atoms in relax_adjacent_minima(name)]
    return states == ["molecule", "fragments"]


def build_band(initial, final, image_count):
    images = [initial.copy() for _ in range(image_count + 1)] + [final]
    band = NEB(images, SPRING_CONSTANT, method="improvedtangent")
    band.interpolate("idpp", apply_constraint=True)
    for image in images:
        image.calc = CountingCalculator()
    return band


def unwrap_adsorbate(atoms):
    in_adsorbate = atoms.get_tags() == ADSORBATE
    offsets = atoms[in_adsorbate].get_all_distances(mic=True, vector=True)
    atoms.positions[in_adsorbate] = atoms.positions[in_adsorbate][0] + unwrap_molecule(offsets)


def get_highest_image(band):
    return max(band.images[1:-1], key=lambda image: image.get_potential_energy())


def verify_result(name, band, atoms, is_converged):
    """Apply aedflow's verification to a peer's saddle point."""
    energy = atoms.get_potential_energy()
    force_calls = sum(image.calc.call_count for image in band.images[1:-1])
    if not is_converged:
        return PeerResult(False, energy, force_calls)
    atoms = atoms.copy()
    unwrap_adsorbate(atoms)
    calculation = verify_saddle(atoms, read_steps()[name].get_dissociation())
    [(_, verification)] = run_batched([(0, calculation)], get_relaxer().potential)
    return PeerResult(not verification.rejection, energy, force_calls)


@cache_on_disk
def run_sella(name):
    """Start Sella from the highest image of the interpolated band."""
    from sella import Sella

    step = read_steps()[name]
    final = relax_atoms(step.final[find_atom_order(step)])[0]
    band = build_band(relax_initial_state(name)[0], final, GUESS_IMAGE_COUNT)
    atoms = get_highest_image(band)
    is_converged = Sella(atoms, logfile=None).run(SADDLE_FMAX, MAX_SELLA_STEPS)
    return verify_result(name, band, atoms, is_converged)


@cache_on_disk
def run_neb(name):
    """Run a climbing-image NEB between the minima adjacent to the published transition state."""
    band = build_band(*relax_adjacent_minima(name), NEB_IMAGE_COUNT)
    optimizer = BFGS(band, logfile=None, maxstep=MAX_NEB_STEP_LENGTH)
    optimizer.run(CLIMBING_FMAX, MAX_NEB_STEPS // 2)
    band.climb = True
    is_converged = optimizer.run(SADDLE_FMAX, MAX_NEB_STEPS - optimizer.nsteps)
    return verify_result(name, band, get_highest_image(band), is_converged)

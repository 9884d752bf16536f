"""Check the states on the two sides of a step, and compute their energies."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from aedflow.optimize.runner import Relaxer, copy_with_positions
from aedflow.simulation.adsorption.binding import is_closed_shell
from aedflow.simulation.adsorption.low_states import LowStateLimits
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.transition_state.dissociation import Dissociation
from aedflow.simulation.transition_state.placement import HYDROGEN_RADIUS, tag_exposed_atoms
from aedflow.simulation.transition_state.verification import classify_bonds
from aedflow.structures.adsorbate.molecule import (
    Adsorbate,
    find_inequivalent_atoms,
)
from aedflow.structures.surface.lattice import compute_periodic_distances
from aedflow.structures.surface.metadata import SurfaceMetadata

LOW_STATE_LIMITS = LowStateLimits(screening_force_calls=4, fraction=0.25, min_count=2)
MAX_RADICAL_BOND_RATIO = 1.25  # distance to the slab over the sum of the radii
UNBOUND_FRAGMENT = "unbound fragment"


def check_end_states(
    atoms: Atoms, end_positions: np.ndarray, dissociation: Dissociation, metadata: SurfaceMetadata
) -> str:
    """Return a rejection if a descent reacted with pre-adsorbed atoms or released a radical.

    `atoms` has the molecule on the clean slab, and `end_positions` has one entry per descent.
    """
    for positions in end_positions:
        if metadata.has_reacted(atoms, positions):
            return "reacted"
        end_state = copy_with_positions(atoms, positions)
        is_dissociated = classify_bonds(end_state, dissociation) == "fragments"
        if is_dissociated and _has_unbound_radical(end_state, dissociation):
            return UNBOUND_FRAGMENT
    return ""


def _has_unbound_radical(atoms: Atoms, dissociation: Dissociation) -> bool:
    slab_size = len(atoms) - len(dissociation.molecule)
    slab = atoms[:slab_size]
    for indices in dissociation.find_fragment_indices():
        fragment = atoms[slab_size + indices]
        distances = compute_periodic_distances(fragment.positions, slab.positions, atoms.cell[:2])
        radii = covalent_radii[fragment.numbers].clip(HYDROGEN_RADIUS)
        bond_lengths = radii[:, None] + covalent_radii[slab.numbers]
        is_bound = (distances < MAX_RADICAL_BOND_RATIO * bond_lengths).any()
        if not is_bound and not is_closed_shell(fragment.numbers):
            return True
    return False


def compute_state_energy(
    species: Sequence[Atoms], slab: Atoms, relaxer: Relaxer, options: SearchOptions
) -> tuple[float, int]:
    """Compute the energy in eV that `species` add to `slab`, each alone at its lowest minimum.

    The energy is infinite if one has no minimum. The second value is the number of force calls.
    """
    options = replace(options, low_states=LOW_STATE_LIMITS)
    energy, force_calls = 0.0, 0
    for molecule in species:
        heavy_indices = np.flatnonzero(molecule.numbers > 1).tolist() or [0]
        binding_indices = find_inequivalent_atoms(molecule, heavy_indices)
        adsorbate = Adsorbate(molecule.get_chemical_formula(), molecule, binding_indices, [])
        adsorption = search_adsorption_minima(
            adsorbate, tag_exposed_atoms(slab, options.metadata), slab, 0.0, relaxer, options
        )
        configurations = adsorption.configurations
        force_calls += sum(configuration.force_calls for configuration in configurations)
        index = adsorption.find_lowest_index()
        energy += np.inf if index is None else configurations[index].energy
    return energy, force_calls

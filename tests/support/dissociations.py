"""Build the dissociation of a reaction step from the names of its species."""

from ase import Atoms

from aedflow.simulation.transition_state.dissociation import find_dissociation
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.adsorbate.names import strip_stars


def resolve_dissociation(reactants, products):
    """Resolve a step in either direction, or return None unless it breaks or forms one bond.

    Each name, of a gas or an adsorbate, is listed once per molecule.
    """
    molecule_names, fragment_names = sorted([reactants, products], key=len)
    if (len(molecule_names), len(fragment_names)) != (1, 2):
        return None
    molecule, *fragments = map(_resolve_molecule, [*molecule_names, *fragment_names])
    return find_dissociation(molecule, fragments)


def _resolve_molecule(name):
    if strip_stars(name) == "H2":  # a gas, and not in the library of adsorbates
        return Atoms("H2", [(0, 0, 0), (0.75, 0, 0)])
    return resolve_adsorbate(name).atoms

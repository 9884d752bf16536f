"""Find the bond whose breaking splits a molecule into the fragments of a reaction step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from scipy.sparse.csgraph import connected_components

from aedflow.structures.adsorbate.molecule import compute_bond_matrix


@dataclass(frozen=True)
class Dissociation:
    """A molecule and the bond whose breaking splits it into two fragments."""

    molecule: Atoms
    bond: tuple[int, int]

    def compute_fragment_bonds(self) -> np.ndarray:
        """Compute the boolean bond matrix of the molecule without the breaking bond."""
        bonds = compute_bond_matrix(self.molecule)
        bonds[self.bond] = bonds[self.bond[::-1]] = False
        return bonds

    def find_fragment_indices(self) -> list[np.ndarray]:
        """Find the indices of the atoms that stay connected to each atom of the bond."""
        _, labels = connected_components(self.compute_fragment_bonds())
        return [np.flatnonzero(labels == labels[index]) for index in self.bond]


def find_dissociation(molecule: Atoms, fragments: Sequence[Atoms]) -> Dissociation | None:
    """Find a bond of `molecule` whose breaking gives the two `fragments`, or return None."""
    for first, second in np.argwhere(compute_bond_matrix(molecule)).tolist():
        dissociation = Dissociation(molecule, (first, second))
        parts = [molecule[indices] for indices in dissociation.find_fragment_indices()]
        is_in_ring = len(parts[0]) == len(molecule)
        if not is_in_ring and len(fragments) == 2 and all(map(_is_same_isomer, parts, fragments)):
            return dissociation
    return None


def _is_same_isomer(first: Atoms, second: Atoms) -> bool:
    from aedflow.structures.adsorbate.smiles import find_isomorphisms  # RDKit is slow to import

    if sorted(first.numbers) != sorted(second.numbers):
        return False
    first_graph, second_graph = (
        (list(atoms.symbols), compute_bond_matrix(atoms)) for atoms in (first, second)
    )
    return bool(find_isomorphisms(first_graph, second_graph))

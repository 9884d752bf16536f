"""Compute the gas-phase reference energies of adsorbates with a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ase import Atoms

from aedflow.optimize.runner import Relaxer, copy_with_positions
from aedflow.potentials.loader import ensure_extensive
from aedflow.structures.gas_stoichiometry import (
    GAS_CELL,
    GAS_GEOMETRIES,
    compute_gas_reference_energy,
    get_gas_stoichiometry,
)
from aedflow.structures.tags import ADSORBATE


def build_gas_molecule(name: str) -> Atoms:
    """Build the reference molecule `name`, centered in a periodic box."""
    molecule = Atoms(name, GAS_GEOMETRIES[name], cell=GAS_CELL, pbc=True)
    molecule.set_tags(ADSORBATE)
    molecule.center()
    return molecule


def relax_gas_molecules(names: Sequence[str], relaxer: Relaxer) -> dict[str, tuple[Atoms, float]]:
    """Relax the reference molecules `names`, and return each with its total energy in eV."""
    molecules = [build_gas_molecule(name) for name in names]
    relaxer = replace(relaxer, potential=ensure_extensive(relaxer.potential, molecules))
    results = relaxer.relax(molecules, is_reference=True)
    relaxed = {}
    for name, molecule, result in zip(names, molecules, results, strict=True):
        converged = relaxer.require_converged(result, name)
        relaxed[name] = copy_with_positions(molecule, converged.positions), converged.energy
    return relaxed


def compute_reference_energies(
    adsorbates: Mapping[str, Sequence[str]],
    relaxer: Relaxer,
    atom_references: dict[str, float] | None,
) -> dict[str, float]:
    """Compute each adsorbate's reference energy (eV) from the model's `atom_references`.

    If those are None, the reference molecules are relaxed with `relaxer`.
    """
    gases = sorted(
        {gas for symbols in adsorbates.values() for gas in get_gas_stoichiometry(symbols)}
    )
    if atom_references is not None:
        return {
            name: sum(atom_references[symbol] for symbol in symbols)
            for name, symbols in adsorbates.items()
        }
    energies = {gas: energy for gas, (_, energy) in relax_gas_molecules(gases, relaxer).items()}
    return {
        name: compute_gas_reference_energy(symbols, energies)
        for name, symbols in adsorbates.items()
    }

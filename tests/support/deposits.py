"""Read the structures of a deposit, independently of the code that wrote them."""

import ase.io
import pytest


def compute_deposited_energy(adslab_path, calculator_class):
    """Return the adsorption energy of H, after checking each total energy with the calculator."""
    slab_path = adslab_path.parents[1] / "empty_slab.traj"
    energies = []
    for path in (adslab_path, slab_path, adslab_path.parents[3] / "gas/H2.traj"):
        atoms = ase.io.read(path)
        energies.append(atoms.get_potential_energy())
        assert calculator_class().get_potential_energy(atoms) == pytest.approx(
            energies[-1], abs=1e-4
        )
    return energies[0] - energies[1] - energies[2] / 2

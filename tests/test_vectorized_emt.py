"""The tests' faster EMT gives the results of ASE's."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111, molecule
from ase.calculators.emt import EMT
from support.vectorized_emt import VectorizedEMT


def test_energy_forces_and_stress_match_ase():
    adslab = fcc111("Cu", (2, 2, 3), vacuum=6)
    adslab.symbols[::3] = "Pt"
    add_adsorbate(adslab, molecule("CH3O"), 3.0, "fcc")
    with_isolated_atom = Atoms("N2Au", [(0, 0, 0), (0, 0, 1.1), (9, 0, 0)])
    calculator = VectorizedEMT()

    for atoms in (adslab, bulk("Al"), bulk("NiAg", "rocksalt", a=5), with_isolated_atom):
        atoms.rattle(0.05, seed=0)
        names = ["energy", "forces", "stress"] if atoms.pbc.any() else ["energy", "forces"]
        for name in names:
            expected = np.array(EMT().get_property(name, atoms))
            assert calculator.get_property(name, atoms) == pytest.approx(expected, abs=1e-10)

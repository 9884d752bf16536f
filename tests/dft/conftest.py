"""Fixtures for the DFT tests."""

import pytest
from ase.build import add_adsorbate, fcc111
from ase.constraints import FixAtoms
from support.fakes.vasp import install_fake_vasp
from support.studies import get_fork_server_environment

from aedflow.dft.settings import VaspSettings


@pytest.fixture
def vasp(tmp_path, monkeypatch):
    """Return a factory for the settings of a fake VASP in `tmp_path` with given faults."""
    for name, value in get_fork_server_environment().items():  # saves the imports of each run
        monkeypatch.setenv(name, value)

    def make_settings(*faults, **options):
        faults = [{"kind": fault} if isinstance(fault, str) else fault for fault in faults]
        return VaspSettings(**install_fake_vasp(tmp_path, faults) | options)

    return make_settings


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "results" / "run.tar.gz"


@pytest.fixture
def slab():
    """Return a slab of alternating Ni and Pt, with initial magnetic moments."""
    atoms = fcc111("Ni", (2, 2, 2), a=3.7, vacuum=8, periodic=True)
    atoms.symbols[::2] = "Pt"
    atoms.set_initial_magnetic_moments([0.6] * len(atoms))
    atoms.set_constraint(FixAtoms(range(4)))
    return atoms


@pytest.fixture
def adslab(slab):
    atoms = slab.copy()
    add_adsorbate(atoms, "H", 1.0, "fcc")
    return atoms

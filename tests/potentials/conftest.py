"""Fixtures of models and structures for the tests of potentials."""

from functools import cache

import pytest
from ase.build import add_adsorbate, bulk, fcc111, fcc211, molecule
from ase.constraints import FixAtoms
from support import tiny_models
from support.models import build_library_calculator

from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings


class ModelCache:
    """A cache of the test models, each built and loaded at most once."""

    def __init__(self, directory, device):
        self.directory, self.device = directory, device
        self.get_path = cache(self._write_checkpoint)
        self.get_card = cache(self._resolve_card)
        self.get_potential = cache(self._load_potential)
        self.get_calculator = cache(self._build_calculator)

    def _write_checkpoint(self, name):
        path = self.directory / f"{name}.pt"
        if name == "uma":
            pytest.importorskip("fairchem.core")
            return tiny_models.write_tiny_uma(path)
        if name == "omni":
            return tiny_models.write_tiny_omni(path)
        # The fused path has no readout by a neural network, so this runs through the library.
        assert name == "unfused"
        return tiny_models.write_tiny_single_task_sevennet(
            path, readout_as_fcn=True, readout_fcn_hidden_neurons=[8], readout_fcn_activation="silu"
        )

    def _resolve_card(self, name):
        if name in ("uma", "omni"):
            return resolve_model_card(ModelSettings(path=self.get_path(name)))
        if name == "unfused":
            return resolve_model_card(ModelSettings(path=self.get_path(name), energy="total"))
        return resolve_model_card(ModelSettings(name=name))

    def _load_potential(self, name, for_bulks=False):
        return load_potential(self.get_card(name), self.device, for_bulks=for_bulks)

    def _build_calculator(self, name, for_bulks=False):
        return build_library_calculator(self.get_card(name), for_bulks=for_bulks)


@pytest.fixture(scope="session")
def models_on(tmp_path_factory):
    return cache(lambda device: ModelCache(tmp_path_factory.mktemp("models"), device))


@pytest.fixture(scope="session")
def models(models_on):
    return models_on("cpu")


@pytest.fixture
def unequal_structures():
    """Two adsorbates on tagged, partly fixed slabs, and a molecule in a box."""
    terrace = fcc111("Cu", (2, 2, 2), vacuum=7, periodic=True)
    terrace.symbols[::3] = "Pt"
    add_adsorbate(terrace, molecule("OH")[::-1], 2.4, "fcc")
    step = fcc211("Pt", (3, 1, 2), vacuum=7)
    add_adsorbate(step, "H", 1.2, (0.3, 1.2))
    water = molecule("H2O", vacuum=5)
    for seed, atoms in enumerate((terrace, step, water)):
        atoms.pbc = True
        atoms.rattle(0.06, seed=seed)
    for slab in (terrace, step):
        slab.set_constraint(FixAtoms([0, 1, 2]))
    return [terrace, water, step]


@pytest.fixture
def strained_bulks():
    """Build a one-atom primitive cell and an alloy, sheared so that all six stresses differ."""
    alloy = bulk("CuPt", "cesiumchloride", a=3.0)
    alloy.rattle(0.05, seed=0)
    strain = [[1.02, 0.03, -0.01], [0.03, 0.97, 0.05], [-0.01, 0.05, 1.0]]
    bulks = [bulk("Cu"), alloy]
    for atoms in bulks:
        atoms.set_cell(atoms.cell.array @ strain, scale_atoms=True)
    return bulks

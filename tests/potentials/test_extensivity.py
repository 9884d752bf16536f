"""Supercell evaluation removes the size dependence of a model that is not extensive."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from support import tiny_models
from support.crystals import COPPER

from aedflow.optimize.runner import Relaxer
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.loader import ensure_extensive, load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.simulation.bulk import relax_cell
from aedflow.simulation.gas_references import compute_reference_energies
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings


class SizeDependentPotential:
    """A wrapper that adds -0.1 / (N + 1) eV per atom and `pressure` / (N + 1), for N atoms."""

    batch_atoms = 1000

    def __init__(self, potential, pressure=0.0):
        self.potential, self.pressure = potential, pressure

    def evaluate(self, structures, stress=False):
        return [self._add_size_error(atoms, stress) for atoms in structures]

    def _add_size_error(self, atoms, stress):
        [actual] = self.potential.evaluate([atoms], stress)
        fraction = 1 / (len(atoms) + 1)
        pressure = self.pressure * fraction
        return replace(
            actual,
            energy=actual.energy - 0.1 * len(atoms) * fraction - pressure * atoms.get_volume(),
            stress=actual.stress - pressure * np.array([1, 1, 1, 0, 0, 0]) if stress else None,
        )


@pytest.mark.slow
@pytest.mark.parametrize("seen_bulks", [True, False])
@pytest.mark.parametrize(
    ("atoms", "miller"), [(COPPER, (1, 1, 1)), (bulk("CuAu", "cesiumchloride", a=3.09), (1, 0, 0))]
)
def test_surface_energies_are_independent_of_size_error(models, atoms, miller, seen_bulks):
    def compute_surface_energy(potential):
        relaxer, crystal = Relaxer(potential, RelaxSettings()), standardize_crystal(atoms)
        actual = choose_terminations(crystal, miller, SlabSettings(), relaxer, seen_bulks)
        return actual[0].surface_energy

    emt = models.get_potential("emt")
    assert compute_surface_energy(SizeDependentPotential(emt)) == pytest.approx(
        compute_surface_energy(emt), abs=2e-4
    )


def test_gas_references_are_independent_of_size_error(models):
    emt = models.get_potential("emt")
    expected, actual = (
        compute_reference_energies({"H": "H", "N": "N"}, Relaxer(potential, RelaxSettings()), None)
        for potential in (emt, SizeDependentPotential(emt))
    )
    assert actual == pytest.approx(expected, abs=1e-3)  # 0.033 eV off in a single box


def test_bulk_lattice_is_independent_of_size_error(models):
    emt = models.get_potential("emt")
    expected, actual = (
        relax_cell(COPPER, potential)
        for potential in (emt, SizeDependentPotential(emt, pressure=0.04))
    )
    # Without supercells it would be 0.8% larger.
    assert actual.cell.lengths() == pytest.approx(expected.cell.lengths(), rel=5e-4)


@pytest.mark.parametrize("name", ["emt", "7net-0", "omni"])
def test_extensive_model_is_not_wrapped(models, name, strained_bulks, unequal_structures):
    potential = models.get_potential(name)
    assert ensure_extensive(potential, [*strained_bulks, *unequal_structures]) is potential


@pytest.mark.slow
def test_uma_s_1p2_is_detected_as_not_extensive(tmp_path, strained_bulks):
    pytest.importorskip("fairchem.core")

    def load_uma(model_id):
        path = tiny_models.write_tiny_uma(
            tmp_path / f"{model_id}.pt", model_id=model_id, offset=0.0, scale=150.0
        )
        return load_potential(resolve_model_card(ModelSettings(path=path)), "cpu", for_bulks=True)

    extensive = load_uma("UMA-S-1.2.1")
    non_extensive = load_uma("UMA-S-1.2")
    alloy = strained_bulks[1]
    [small], [large] = (non_extensive.evaluate([atoms], True) for atoms in (alloy, alloy.repeat(4)))

    [actual] = ensure_extensive(non_extensive, [alloy]).evaluate([alloy], True)

    assert ensure_extensive(extensive, strained_bulks) is extensive
    assert abs(small.energy - large.energy / 64) > 1e-3
    assert actual.energy == pytest.approx(large.energy / 64, abs=1e-4)
    np.testing.assert_allclose(actual.forces, large.forces[:2], atol=1e-3)
    np.testing.assert_allclose(actual.stress, large.stress, atol=1e-4)

"""The GPU kernels agree with SevenNet's code. Without a GPU, Triton interprets them."""

import numpy as np
import pytest
from ase import Atoms
from numpy.testing import assert_allclose

from aedflow.potentials.adapters.sevennet import SevenNetPotential
from aedflow.potentials.devices import choose_device
from aedflow.potentials.fused import potential as fused
from aedflow.potentials.fused.architecture import Architecture
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings

pytestmark = pytest.mark.filterwarnings("ignore:No tensor product accelerator")


@pytest.mark.slow
def test_batch_matches_sevennet(models, monkeypatch):
    pytest.importorskip("triton")
    from aedflow.potentials.fused.gpu import potential as gpu

    # The batch is then padded to eight atoms, and overflows the first neighbor buffers.
    monkeypatch.setattr(gpu, "GRAPHS_PER_DOUBLING", 1)
    monkeypatch.setattr(gpu, "INITIAL_MAX_NEIGHBORS", 1)
    card, device = models.get_card("omni"), choose_device("auto")
    arrays = fused.load_exported_model(card, card.task)
    architecture = Architecture.model_validate_json(arrays["architecture"].item())
    batch = [
        Atoms("CuO", [(0, 0, 0), (1, 1.2, 0.7)], cell=[9] * 3, pbc=True),
        Atoms("PtHCuN", [(0, 0, 0), (1, 0.2, 0.7), (0, -2, 1), (6, 6, 6)], cell=[12] * 3, pbc=True),
    ]

    potential = gpu.GpuPotential(card, architecture, arrays, device)
    predictions = potential.evaluate(batch, stress=True)

    expected = SevenNetPotential(card, card.task, "cpu", threads=1).evaluate(batch, stress=True)
    for actual, reference in zip(predictions, expected, strict=True):
        assert actual.energy == pytest.approx(reference.energy, abs=1e-5)
        assert_allclose(actual.forces, reference.forces, atol=1e-3 * np.abs(reference.forces).max())
        assert_allclose(actual.stress, reference.stress, atol=1e-3 * np.abs(reference.stress).max())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["7net-0", "omni"])
def test_fused_kernels_are_used_on_available_device(models_on, name):
    potential = models_on(choose_device("auto")).get_potential(name)

    assert not isinstance(potential, SevenNetPotential)


@pytest.mark.slow
def test_accelerate_false_disables_fused_kernels_and_merging(models):
    omni, uma = (
        resolve_model_card(ModelSettings(path=models.get_path(name), accelerate=False))
        for name in ("omni", "uma")
    )

    assert isinstance(load_potential(omni), SevenNetPotential)
    assert not load_potential(uma).can_merge
    assert omni.identity == models.get_card("omni").identity

"""The lattice of an OC20 task is fitted from slabs alone."""

from dataclasses import replace

import pytest
from ase.build import bulk
from support.models import get_relaxer

from aedflow.optimize.runner import RelaxationError
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.report.text.methods import describe_bulk_method
from aedflow.simulation import bulk as bulks
from aedflow.simulation.bulk import fit_lattice_scale, scale_structure
from aedflow.structures.bulk.standard_cell import standardize_crystal

pytestmark = pytest.mark.slow


EMT = resolve_model_card(ModelSettings(name="emt"))
TWO_TASKS = EMT.model_copy(
    update={"task": "oc20", "theory": "RPBE", "bulk_task": "omat", "bulk_theory": "PBE"}
)
HEXAGONAL = standardize_crystal(bulk("Cu", "hcp", a=2.6, c=4))


class SlabOnlyPotential:
    """EMT with all lengths scaled by `stretch`, which rejects bulks."""

    batch_atoms = 1000

    def __init__(self, stretch):
        self.stretch, self.emt = stretch, load_potential(EMT)

    def evaluate(self, structures, stress=False):
        assert not stress
        assert all(atoms.get_volume() / len(atoms) > 20 for atoms in structures)
        return self.emt.evaluate([scale_structure(atoms, 1 / self.stretch) for atoms in structures])


def relax_with_slab_task(monkeypatch, card, stretch, is_magnetic=False):
    def load_fake_potential(card, device, threads, for_bulks=False):
        return load_potential(EMT) if for_bulks else SlabOnlyPotential(stretch)

    monkeypatch.setattr(bulks, "load_potential", load_fake_potential)
    return bulks.relax_bulk_with_model(HEXAGONAL, card, "cpu", 1, is_magnetic)


def test_slabs_give_the_scale_of_the_bulk_with_real_weights():
    potential = get_relaxer("7net-l3i5").potential
    for atoms in (bulk("Cu"), bulk("Pt"), bulk("ZnRh", "cesiumchloride", a=3.02)):
        crystal = standardize_crystal(atoms)
        too_small = scale_structure(bulks.relax_cell(crystal.primitive, potential), 1 / 1.015)
        scale = fit_lattice_scale(replace(crystal, primitive=too_small), potential)
        assert scale == pytest.approx(1.015, rel=1e-3)


@pytest.mark.parametrize("stretch", [0.984, 1.019])
def test_only_an_oc20_task_scales_the_pbe_cell(monkeypatch, stretch):
    pbe = relax_with_slab_task(monkeypatch, EMT, stretch)
    scaled = relax_with_slab_task(monkeypatch, TWO_TASKS, stretch)

    assert pbe == bulks.relax_cell(HEXAGONAL.primitive, load_potential(EMT))
    assert scaled.cell.lengths() == pytest.approx(stretch * pbe.cell.lengths(), rel=2e-4)
    assert scaled.get_scaled_positions() == pytest.approx(pbe.get_scaled_positions())


@pytest.mark.parametrize(("stretch", "scale"), [(0.955, 1), (1.019, 1.019)])
def test_a_task_without_spin_never_shrinks_a_magnet(monkeypatch, stretch, scale):
    pbe = relax_with_slab_task(monkeypatch, EMT, stretch)
    scaled = relax_with_slab_task(monkeypatch, TWO_TASKS, stretch, is_magnetic=True)
    assert scaled.cell.lengths() == pytest.approx(scale * pbe.cell.lengths(), rel=2e-4)


@pytest.mark.parametrize(
    ("stretch", "side"), [(0.955, "smaller"), (1.045, "larger"), (1.1, "larger")]
)
def test_excessive_scale_change_raises_relaxation_error(monkeypatch, stretch, side):
    with pytest.raises(RelaxationError, match=f"over 4% {side} than its PBE lattice.*vasp or gpaw"):
        relax_with_slab_task(monkeypatch, TWO_TASKS, stretch)


def test_only_a_scaled_bulk_is_stored_under_a_new_name_and_reported_as_scaled():
    def describe_method(card):
        return describe_bulk_method(
            {"settings": {"bulk": {"relax": "model"}}, "model": card.description}
        )

    for card in (EMT, TWO_TASKS.model_copy(update={"task": "oc22"})):
        format_1_identity = card.model_dump(include={"family", "sha256", "task", "bulk_task"})
        assert card.bulk_identity == format_1_identity
        assert "scaled" not in describe_method(card)
    assert TWO_TASKS.bulk_identity != TWO_TASKS.identity
    assert "(PBE), then scaled uniformly to the model's RPBE lattice" in describe_method(TWO_TASKS)

"""Load each named model once, and build its library's own calculator as a reference."""

from functools import cache

from aedflow.optimize.runner import Relaxer
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.adapters.ase import build_calculator
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings


@cache
def get_model_card(name):
    return resolve_model_card(ModelSettings(name=name))


@cache
def get_relaxer(name):
    """Return a shared relaxer on the CPU, with the default settings."""
    return Relaxer(load_potential(get_model_card(name), "cpu"), RelaxSettings())


def build_library_calculator(card, device="cpu", for_bulks=False):
    """Build the ASE calculator that the model's library provides, without added D3."""
    task = card.bulk_task if for_bulks else card.task
    if card.family == "ase":
        return build_calculator(card)
    if card.family == "fairchem":
        from fairchem.core import FAIRChemCalculator

        from aedflow.potentials.adapters.fairchem import _load_unit

        return FAIRChemCalculator(_load_unit(card, device), task_name=task)
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator(str(card.path), device=device, modal=task)

"""Look up the bias and the random error of a cluster set's energies."""

from collections.abc import Iterable
from dataclasses import dataclass

from aedflow.potentials.registry.catalog import BUNDLED_MODELS
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.structures.elements import STRICT_NONMETALS


@dataclass(frozen=True)
class EnergyError:
    """The expected error of a set's energies, in eV."""

    mean_absolute: float  # after the bias is removed
    bias: float = 0.0  # computed minus true; ΔG has it removed, and ΔE does not
    is_measured: bool = True


ASSUMED_ERROR = EnergyError(0.1, is_measured=False)  # for DFT, and if no error was measured


def get_model_error(card: ModelCard, elements: Iterable[str]) -> EnergyError:
    """Return the error of the model `card` for H on clusters of `elements`."""
    if not (model := BUNDLED_MODELS.get(card.name)):
        return EnergyError(card.error) if card.error else ASSUMED_ERROR
    # The bias was measured on metals, and without D3.
    is_metallic = set(elements).isdisjoint(set(STRICT_NONMETALS) - {"H"})
    if is_metallic and not card.d3_functional:
        return EnergyError(model.hydrogen_scatter, model.hydrogen_bias)
    return EnergyError(model.errors["H"])

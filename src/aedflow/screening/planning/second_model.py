"""Check that `validation.model` can stand in for DFT on the materials of a plan."""

from collections import defaultdict

from aedflow.errors import InputError
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.screening.planning.plan import ScreeningPlan
from aedflow.text import format_truncated_list

MAX_NAMES_SHOWN = 5


def check_second_model(card: ModelCard, plan: ScreeningPlan) -> None:
    """Raise InputError if `card` is the screening's own model, or is unfit for a material."""
    if card.identity == plan.card.identity:
        raise InputError(
            f"validation.model: {card.name} has the same weights and task as `model`, so it would "
            "confirm every energy; choose another model"
        )
    names_by_reason = defaultdict(list)
    for material in plan.included_materials.values():
        for species in plan.species:
            elements = [*material.elements, *species.symbols]
            if reason := card.get_unsupported_reason(elements, material.is_oxide):
                names_by_reason[reason].append(material.name)
                break
    errors = [
        f"validation.model cannot check {format_truncated_list(names, MAX_NAMES_SHOWN)}: {reason}"
        for reason, names in names_by_reason.items()
    ]
    if errors:
        raise InputError("\n".join(errors))

"""Decide how many materials get transition states, and define the record of one search."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from aedflow.config.study import Settings
from aedflow.potentials.registry.barrier_errors import TYPICAL_LINE_ERROR, get_barrier_error
from aedflow.screening.planning.plan import ScreeningPlan
from aedflow.screening.planning.protocol import DEFAULT_LEADER_COUNT, resolve_protocol

if TYPE_CHECKING:
    from aedflow.thermo.steps import Step

TYPICAL_FORCE_CALLS = 250  # per search, with its verification
TYPICAL_FACET_COUNT = 2  # per leader
SAMPLES_PER_STEP = 3


@dataclass(frozen=True)
class PlannedSearch:
    """The search for one step's transition state on one facet. The field names are serialized."""

    key: str  # a hash of all that determines the result
    facet: str
    step: str
    symbols: list[str]  # of the intact molecule
    positions: list[list[float]]
    bond: list[int]
    adsorption_files: list[str]  # of the step's adsorbates; the lowest of their slabs is searched
    termination: int
    atom_count: int  # of the slab

    @property
    def filename(self) -> str:
        """The name of the result in the material's store directory."""
        return f"saddle-{self.key}.json"

    @property
    def cost(self) -> int:
        """The estimated cost of the search, in atoms times force calls."""
        return TYPICAL_FORCE_CALLS * (self.atom_count + len(self.symbols))


@dataclass(frozen=True)
class SearchedFacet:
    """The searches of all steps on one facet of a leader. The field names are serialized."""

    material: str  # the leader's `computed_as` label
    owner: str  # the label whose tasks compute them: materials of one crystal share their files
    searches: list[PlannedSearch]

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> Self:
        """Deserialize the result of `dataclasses.asdict`."""
        searches = [PlannedSearch(**search) for search in fields["searches"]]
        return cls(fields["material"], fields["owner"], searches)

    @property
    def name(self) -> str:
        """The name of the facet, such as `(111)a`."""
        return self.searches[0].facet

    @property
    def wildcards(self) -> dict[str, str]:
        """The wildcards of the task that runs the searches."""
        return {"material": self.owner, "facet": self.name.replace("(", "").replace(")", "")}


@dataclass(frozen=True)
class TransitionStateProtocol:
    """The settings of `kinetics`, with `auto` resolved."""

    steps: list["Step"]  # those to search; empty if the study has no transition states
    leader_count: int | None = 0  # None for all materials
    has_samples: bool = False  # whether `validation.code` checks some of them
    search_version: int = 0


def resolve_transition_state_protocol(
    settings: Settings, plan: ScreeningPlan
) -> TransitionStateProtocol:
    """Return the protocol of the study in the working directory.

    `auto` spends DFT only in a study that relaxes with DFT, and so never on a finished older one.
    """
    count, validation = settings.kinetics.transition_states, settings.validation
    has_samples = validation.code != "none" and validation.correct
    if count == "auto":
        has_samples = resolve_protocol(validation).is_refining
        model_error = get_barrier_error(plan.card.name, plan.card.task) or float("inf")
        is_useful = {
            "auto": has_samples or model_error < TYPICAL_LINE_ERROR,
            "computed": True,
            "estimated": False,
        }[settings.kinetics.barriers]
        count = DEFAULT_LEADER_COUNT if is_useful else 0
    if not (count and settings.reaction):
        return TransitionStateProtocol([])
    # Both import NumPy.
    from aedflow.simulation.transition_state.results import SEARCH_VERSION
    from aedflow.thermo.reaction import load_reaction

    names = [species.name for species in plan.species]
    steps = [
        step
        for step in load_reaction(settings.reaction, names).steps
        if step.whole and not step.is_spectator and step.adsorbates.keys() <= set(names)
    ]
    return TransitionStateProtocol(
        steps, None if count == "all" else int(count), has_samples and bool(steps), SEARCH_VERSION
    )


def estimate_search_cost(
    protocol: TransitionStateProtocol, plan: ScreeningPlan, reference_count: int
) -> tuple[int, float]:
    """Estimate the number of searches, and their cost in atoms times force calls."""
    materials = list(plan.included_materials.values())
    if not (materials and protocol.steps):
        return 0, 0.0
    material_count = len(materials)
    if protocol.leader_count is not None:
        material_count = min(material_count, protocol.leader_count + reference_count)
    facets = [facet for material in materials for facet in material.facets]
    facet_count = min(TYPICAL_FACET_COUNT, len(facets) / len(materials))
    search_count = round(material_count * facet_count) * len(protocol.steps)
    mean_atom_count = sum(facet.atoms for facet in facets) / len(facets)
    return search_count, search_count * TYPICAL_FORCE_CALLS * mean_atom_count

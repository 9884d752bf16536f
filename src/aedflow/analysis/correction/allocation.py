"""Divide a DFT budget among the rounds of single points, transition states and relaxations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from aedflow.analysis.correction.acquisition import get_round_budget_limit
from aedflow.analysis.correction.refinement import SINGLE_POINT_FRACTION

TRANSITION_STATE_FRACTION = 0.15  # of the budget; their samples precede the relaxations
REMAINDER_ROUND_FRACTION = 0.25  # of the budget, per round that spends what relaxations left
# Of the cost of the paper's sampling. With fewer single points, the leaders are too uncertain for
# their relaxations to improve the ranking or the lowest energies.
MIN_SINGLE_POINT_COST_FRACTION = 0.25


class Allocation(NamedTuple):
    """The kind of calculation that a round may select, and the maximum cost of the selection."""

    kind: Literal["single points", "transition states", "relaxations"]
    max_cost: float
    round_limit: float  # the next round's `BudgetState.round_limit`


@dataclass(frozen=True)
class BudgetState:
    """A study's limits and its costs so far, all in one unit such as core-hours."""

    budget: float  # may be infinite
    single_point_budget: float  # the part that is spent before any other calculation
    round_limit: float = 0  # the part of `single_point_budget` that earlier rounds were allocated
    single_point_cost: float = 0
    transition_state_cost: float = 0
    total_cost: float = 0


def compute_single_point_budget(budget: float, paper_cost: float) -> float:
    """Compute the part of `budget` that is spent before the first relaxation.

    `paper_cost` is the cost of three single points per AED, in the unit of `budget`.
    """
    minimum = min(
        MIN_SINGLE_POINT_COST_FRACTION * paper_cost, (1 - TRANSITION_STATE_FRACTION) * budget
    )
    return max(SINGLE_POINT_FRACTION * budget, minimum)


def generate_allocations(state: BudgetState) -> Iterator[Allocation]:
    """Yield the options of the next round, by priority.

    The round takes the first option that selects anything. If none does, the rounds are complete.
    """
    remaining = state.budget - state.total_cost
    limit = state.round_limit
    # Single points beyond `round_limit` came from the remainder, and not from their own budget.
    single_point_cost = min(state.single_point_cost, limit)
    while limit < state.single_point_budget:
        limit = get_round_budget_limit(state.single_point_budget, limit)
        yield Allocation("single points", min(limit - single_point_cost, remaining), limit)
    reserved = TRANSITION_STATE_FRACTION * state.budget - state.transition_state_cost
    yield Allocation("transition states", min(reserved, remaining), limit)
    yield Allocation("relaxations", remaining, limit)
    if state.single_point_budget < state.budget < math.inf:
        yield Allocation("transition states", remaining, limit)
        # Only a part at first, since the results can promote a material that needs relaxations.
        part = REMAINDER_ROUND_FRACTION * state.budget
        if part < remaining:
            yield Allocation("single points", part, limit)
        yield Allocation("single points", remaining, limit)

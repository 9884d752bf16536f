"""The order in which the rounds spend a DFT budget."""

import math

import pytest

from aedflow.analysis.correction.allocation import BudgetState, generate_allocations

UNIT_COSTS = {"single points": 1, "relaxations": 15}


def spend_budget(state, needed_relaxation_count):
    """Run rounds with unlimited candidates for single points, and return each kind and count."""
    rounds = []
    while True:
        for kind, max_cost, round_limit in generate_allocations(state):  # noqa: B007
            count = max_cost // UNIT_COSTS.get(kind, math.inf)
            if kind == "relaxations":
                count = min(count, needed_relaxation_count)
                needed_relaxation_count -= count
            if count > 0:
                break
        else:
            return rounds
        rounds.append((kind, count))
        cost = count * UNIT_COSTS[kind]
        single_point_cost = state.single_point_cost + (cost if kind == "single points" else 0)
        limits = state.budget, state.single_point_budget, round_limit
        state = BudgetState(*limits, single_point_cost, 0, state.total_cost + cost)


@pytest.mark.parametrize(
    ("budget", "needed_count", "expected_count"), [(12, 5, 0), (100, 5, 3), (100, 1, 1)]
)
def test_single_points_get_what_relaxations_leave(budget, needed_count, expected_count):
    rounds = spend_budget(BudgetState(budget, budget / 2), needed_count)

    assert sum(count for kind, count in rounds if kind == "relaxations") == expected_count
    assert sum(count * UNIT_COSTS[kind] for kind, count in rounds) == budget
    assert len(rounds) <= 8


def test_added_material_gets_single_points_before_relaxations():
    spent_state = BudgetState(140, 70, round_limit=50, single_point_cost=85, total_cost=100)

    assert spend_budget(spent_state, 5)[0] == ("single points", 20)

"""Select the configurations that DFT relaxes: the leaders' rate-controlling or lowest states."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from aedflow.analysis.correction.acquisition import tabulate_costs
from aedflow.analysis.correction.lowest_states import (
    AED_KEY_COLUMNS,
    compute_leader_rate_weights,
    get_energy_stds,
    list_leaders,
    tabulate_lowest_states,
)
from aedflow.analysis.pipeline import Analysis
from aedflow.dft.settings import RELAXATION_STEP_COUNT

SINGLE_POINT_FRACTION = 0.5  # of the budget; it is spent before the first relaxation
SLAB_STEP_FRACTION = 0.5  # the steps of a clean slab's relaxation, relative to an adslab's
ROUND_BUDGET_FRACTION = 0.4  # of the remaining budget
MIN_ROUND_SIZE = 6  # relaxations, if that many are needed and fit the remaining budget
# The states with the largest weights are relaxed, up to this fraction of a material's total.
RATE_WEIGHT_FRACTION = 0.8
MIN_EXPECTED_DECREASE = 0.015  # eV, of an AED's lowest energy by one more relaxation
MAX_LOWEST_STATE_COUNT = 8  # relaxations per AED, after which only its lowest state is relaxed
LOWEST_STATES_PER_ROUND = 2  # per AED


def select_relaxations(
    analysis: Analysis,
    leader_count: int | None,
    remaining_budget: float = np.inf,
    excluded_rows: Collection[int] = (),
) -> pd.DataFrame:
    """Select the next round of relaxations, by decreasing benefit per cost.

    The result has rows of the configurations, with their estimated `cost`. It is empty if the
    leaders are all refined, or if no further relaxation fits the budget.

    Parameters
    ----------
    leader_count
        As in `list_leaders`.
    remaining_budget
        In core-hours, or in single points if the screening has no `cost_estimator`. A round takes
        only a part of it, because its results can change the leaders.
    excluded_rows
        The index labels of configurations not to select, such as those whose relaxation failed.
    """
    table = analysis.screening.configurations
    is_relaxed = table.reindex(columns=["relaxed_energy"])["relaxed_energy"].notna()
    leaders = list_leaders(analysis, leader_count)
    benefits = _compute_benefits(analysis, leaders, is_relaxed, excluded_rows)
    pool = tabulate_costs(analysis.screening, table.index.isin(benefits.index), is_relaxed)
    pool["cost"] *= RELAXATION_STEP_COUNT
    pool["slab_cost"] *= RELAXATION_STEP_COUNT * SLAB_STEP_FRACTION
    priorities = benefits[table.index[pool.index]].to_numpy() / (pool["cost"] + pool["slab_cost"])
    pool = pool.loc[priorities.sort_values(ascending=False, kind="stable").index]

    costs: dict[int, float] = {}
    charged_slabs = set()
    spent = 0.0
    for row, adslab_cost, slab_cost, slab in pool[["cost", "slab_cost", "slab"]].itertuples():
        if len(costs) >= MIN_ROUND_SIZE and spent >= ROUND_BUDGET_FRACTION * remaining_budget:
            break
        cost = adslab_cost if slab in charged_slabs else adslab_cost + slab_cost
        if spent + cost <= remaining_budget:
            costs[row] = cost
            charged_slabs.add(slab)
            spent += cost
    return table.iloc[list(costs)].assign(cost=np.array(list(costs.values()), float))


def _compute_benefits(
    analysis: Analysis, leaders: list[str], is_relaxed: pd.Series, excluded_rows: Collection[int]
) -> pd.Series:
    """Return the error in eV that relaxing would remove, for each row that still needs it."""
    table = analysis.screening.configurations
    is_eligible = ~is_relaxed & ~table.index.isin(excluded_rows)
    benefits = []
    rate_weights = compute_leader_rate_weights(analysis, leaders)
    if rate_weights is not None:
        states = rate_weights.set_index("row").sort_values("weight", ascending=False, kind="stable")
        weights = states.groupby("material")["weight"]
        preceding_fractions = (weights.cumsum() - states["weight"]) / weights.transform("sum")
        states = states[preceding_fractions < RATE_WEIGHT_FRACTION]
        benefits.append(states["weight"] * get_energy_stds(analysis.screening)[states.index])

    states = tabulate_lowest_states(analysis, leaders, rate_weights)
    aeds = [states[name] for name in AED_KEY_COLUMNS]
    relaxed_counts = is_relaxed[states.index].groupby(aeds).transform("sum")
    is_rival = states["expected_decrease"] > MIN_EXPECTED_DECREASE
    is_rival &= relaxed_counts < MAX_LOWEST_STATE_COUNT
    states = states[is_eligible[states.index] & (states["is_lowest"] | is_rival)]
    states = states.sort_values(["is_lowest", "expected_decrease"], ascending=False)
    states = states.groupby(AED_KEY_COLUMNS).head(LOWEST_STATES_PER_ROUND)
    benefits.append(states["std"].where(states["is_lowest"], states["expected_decrease"]))
    totals = pd.concat(benefits).groupby(level=0).sum()
    return totals[is_eligible[totals.index]]

"""Evaluate the correction and the refinement on 40 crystals, with 7net-l3i5 as a proxy for DFT.

    python -m benchmarks.correction_crystals [split] [search]

The first run computes the data, which takes up to two hours on one core and resumes if stopped.
The true rankings and AEDs are those of a whole search with the proxy, and the true energy of one
configuration is that of its relaxation. The proxy relaxes each bulk, as DFT does by default.
A relaxed structure keeps its row even if it ends on another site, whereas a study merges the two.
"""

import sys
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from aedflow.analysis.correction.acquisition import TOP_RANK_COUNT, select_dft_samples
from aedflow.analysis.correction.allocation import (
    BudgetState,
    compute_single_point_budget,
    generate_allocations,
)
from aedflow.analysis.correction.lowest_states import list_leaders
from aedflow.analysis.correction.refinement import select_relaxations
from benchmarks.correction_data import (
    DESIGN_MATERIALS,
    SEARCH_COLUMNS,
    build_crystal_table,
    list_test_materials,
    search_with_proxy,
    tabulate_proxy_results,
)
from tests.support.synthetic_dft import AED_KEY_COLUMNS, add_dft_samples
from tests.support.synthetic_screening import make_screening, run_analysis

SINGLE_POINT_COLUMNS = ["dft_energy", "gain", "gain_uncertainty"]
FACET_COLUMNS = ["material", "facet"]
BUDGET_FRACTIONS = (1.0, 0.5, 0.2)  # of the core-hours of the paper's sampling
SINGLE_POINT_FRACTIONS = (0.25, 0.5, 0.75)  # compared on the design half
FIXED_CLUSTERING = {"clustering": {"threshold": 0.2}}  # saves time; clusters are not scored
REFERENCE_STRIDE = 4  # every fourth material is the reference of one study
REACTION_STUDY_COUNT = 6  # each lacks another random fifth of the materials


@cache
def load_rows():
    """Return the fast model's configurations, with the proxy's results and their costs."""
    return build_crystal_table([*DESIGN_MATERIALS, *list_test_materials()], tabulate_proxy_results)


@cache
def load_searched_rows():
    """Return the configurations of a whole search with the proxy model."""
    return build_crystal_table([*DESIGN_MATERIALS, *list_test_materials()], search_with_proxy)


def select_materials(rows, materials):
    return rows[rows["material"].isin(materials)].reset_index(drop=True)


def split_by_design(rows):
    is_design = rows["material"].isin(DESIGN_MATERIALS)
    return {"design": rows[is_design], "other": rows[~is_design]}


def choose_paper_samples(rows):
    """Return the index of each AED's lowest, median and highest row."""
    return add_dft_samples(rows)["dft_energy"].dropna().index


def compute_cost(rows, single_points, relaxations=()):
    """Compute the core-hours of these rows and their clean slabs, each step as a single point."""
    steps = rows[["step_count", "slab_step_count"]].copy()
    steps[~rows.index.isin(relaxations)] = 1
    computed = rows.assign(**steps).loc[sorted({*single_points, *relaxations})]
    slab_costs = (computed["slab_cost"] * computed["slab_step_count"]).groupby(
        [computed[name] for name in FACET_COLUMNS]
    )
    return (computed["cost"] * computed["step_count"]).sum() + slab_costs.max().sum()


def make_sampled_screening(rows, single_points=(), relaxations=()):
    """Build the screening in which only these rows have results of the proxy model."""
    table = rows[["material", *SEARCH_COLUMNS]].assign(status="kept")
    table = table.join(rows.loc[sorted({*single_points, *relaxations}), SINGLE_POINT_COLUMNS])
    relaxed = rows.loc[list(relaxations)]
    is_anomalous = relaxed["anomaly"] != ""
    table["relaxed_energy"] = relaxed.loc[~is_anomalous, "relaxed_energy"]
    table.loc[relaxed.index[is_anomalous], "status"] = relaxed["anomaly"]
    costs = rows.groupby([*FACET_COLUMNS, "adsorbate"])["cost"].first().to_dict()
    for facet_key, slab_cost in rows.groupby(FACET_COLUMNS)["slab_cost"].first().items():
        costs[*facet_key, ""] = slab_cost
    return make_screening(table, needs_correction=True, cost_estimator=lambda *key: costs[key])


def simulate_study(rows, settings, budget, single_point_budget):
    """Run the rounds of a study, and return its analysis, single points and relaxations."""
    single_points, relaxations = [], []
    round_limit = 0
    while True:
        screening = make_sampled_screening(rows, single_points, relaxations)
        analysis = run_analysis(screening, **settings)
        state = BudgetState(
            budget,
            single_point_budget,
            round_limit,
            single_point_cost=compute_cost(rows, single_points),
            total_cost=compute_cost(rows, single_points, relaxations),
        )
        for allocation in generate_allocations(state):
            selected = []
            if allocation.kind == "single points":
                selected = [*select_dft_samples(analysis, allocation.max_cost).samples.index]
                single_points += selected
            elif allocation.kind == "relaxations":
                selected = [
                    *select_relaxations(analysis, TOP_RANK_COUNT, allocation.max_cost).index
                ]
                relaxations += selected
            if selected:
                round_limit = allocation.round_limit
                break
        else:
            return analysis, single_points, relaxations


def generate_studies(materials):
    """Yield the ranking, materials and settings of each study that the scores average over."""
    for reference in materials[::REFERENCE_STRIDE]:
        yield "similarity", materials, {"references": [reference], **FIXED_CLUSTERING}
    rng = np.random.default_rng(0)
    for _ in range(REACTION_STUDY_COUNT):
        subset = rng.permutation(materials)[len(materials) // 5 :].tolist()
        yield "her", subset, {"reaction": "her", **FIXED_CLUSTERING}


def score_aeds(rows, analysis, true_analysis):
    """Return the error and the coverage of unsampled energies, and the AEDs that got worse.

    An AED is worse if its Wasserstein distance from the true one grew by more than its mean
    uncertainty.
    """
    table = analysis.screening.configurations.assign(truth=rows["truth"])[rows["anomaly"] == ""]
    unsampled = table[table["dft_energy"].isna()]
    unsampled = unsampled.assign(error=(unsampled["energy"] - unsampled["truth"]).abs())
    scores = {"unseen_error": unsampled["error"].mean(), "worse_aeds": 0}
    for half, half_rows in split_by_design(unsampled).items():
        scores[f"within_σ_{half}"] = (half_rows["error"] <= half_rows["uncertainty"]).mean()
    true_aeds = true_analysis.kept_configurations.groupby(AED_KEY_COLUMNS)
    for key, aed in analysis.kept_configurations.groupby(AED_KEY_COLUMNS):
        true_aed = true_aeds.get_group(key)
        before, after = (
            wasserstein_distance(aed[name], true_aed["energy"], aed["weight"], true_aed["weight"])
            for name in ("model_energy", "energy")
        )
        uncertainty = np.average(aed["uncertainty"], weights=aed["weight"])
        scores["worse_aeds"] += int(after - before > uncertainty)
    return scores


def score_leaders(analysis, true_analysis):
    """Compare a study's leaders and their lowest energies with those of `true_analysis`.

    `regret` is by how much the leaders' mean true score is worse than the true leaders', and `gap`
    separates the true fifth from the sixth. Both are in eV of AED distance, or in decades of rate.
    """
    leaders = list_leaders(analysis, TOP_RANK_COUNT)
    lowest, true_lowest = (
        result.kept_configurations.groupby(AED_KEY_COLUMNS)["energy"].min()
        for result in (analysis, true_analysis)
    )
    lowest_errors = (lowest - true_lowest).abs().unstack().loc[leaders]
    if analysis.activity:
        lowest_errors = lowest_errors[analysis.activity.reaction.species_names]
        true_scores = -true_analysis.activity.materials.set_index("material")["log_rate"]
    else:
        true_scores = true_analysis.tables["candidates"].set_index("material")["distance"]
    found, best = true_scores[leaders[-TOP_RANK_COUNT:]], true_scores.head(TOP_RANK_COUNT)
    return {
        "found": len(found.index.intersection(best.index)),
        "regret": found.mean() - best.mean(),
        "gap": true_scores.iloc[TOP_RANK_COUNT] - best.iloc[-1],
        "lowest_error": lowest_errors.to_numpy().mean(),
    }


def generate_results(rows, settings, protocols):
    """Yield the label, analysis, single points and relaxations of each way to spend DFT.

    `protocols` maps a label to a budget and its part for single points, as fractions of the cost
    of the paper's sampling.
    """
    paper_samples = choose_paper_samples(rows)
    paper_cost = compute_cost(rows, paper_samples)
    for label, samples in {"no DFT": (), "paper": paper_samples}.items():
        yield label, run_analysis(make_sampled_screening(rows, samples), **settings), samples, ()
    for label, fractions in protocols.items():
        yield label, *simulate_study(rows, settings, *(paper_cost * np.array(fractions)))
    relaxed = rows.assign(energy=rows["relaxed_energy"]).query("anomaly == ''")
    screening = make_screening(
        select_materials(relaxed[["material", *SEARCH_COLUMNS]], rows["material"])
    )
    yield "all relaxed", run_analysis(screening, **settings), (), rows.index


def compare_protocols(materials, protocols):
    """Print the mean scores of each result of `generate_results`."""
    results = []
    for ranking, study_materials, settings in generate_studies(materials):
        rows = select_materials(load_rows(), study_materials)
        true_screening = make_screening(select_materials(load_searched_rows(), study_materials))
        true_analysis = run_analysis(true_screening, **settings)
        paper_cost = compute_cost(rows, choose_paper_samples(rows))
        for label, analysis, single_points, relaxations in generate_results(
            rows, settings, protocols
        ):
            scores = {
                "ranking": ranking,
                "protocol": label,
                "cost": compute_cost(rows, single_points, relaxations) / paper_cost,
                "single_points": len(single_points),
                "relaxations": len(relaxations),
            }
            scores |= score_leaders(analysis, true_analysis)
            if analysis.screening.correction:
                scores |= score_aeds(rows, analysis, true_analysis)
            results.append(scores)
            print(pd.Series(scores).to_json(double_precision=3), file=sys.stderr)
    groups = pd.DataFrame(results).groupby(["ranking", "protocol"], sort=False)
    print(groups.mean().assign(found_sem=groups["found"].sem()).round(3).to_string())


def compare_splits():
    protocols = {f"{part:.0%} for single points": (1, part) for part in SINGLE_POINT_FRACTIONS}
    compare_protocols(DESIGN_MATERIALS, protocols)


def compare_budgets():
    protocols = {
        f"{budget:.0%}": (budget, compute_single_point_budget(budget, paper_cost=1))
        for budget in BUDGET_FRACTIONS
    }
    compare_protocols(load_rows()["material"].unique().tolist(), protocols)


PARTS = {"split": compare_splits, "search": compare_budgets}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

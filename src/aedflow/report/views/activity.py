"""Prepare the results of the microkinetic model for the HTML report and the figures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aedflow.analysis.activity.computed_barriers import CALIBRATED_SOURCE
from aedflow.analysis.activity.observables import UNSOLVED
from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.correction.residuals import CONFIGURATION_KEY_COLUMNS
from aedflow.analysis.names import format_facet_label, format_material_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import (
    format_adsorbate_label,
    format_chemistry,
    format_number,
    format_percent,
    format_power_of_ten,
    format_rate,
)
from aedflow.report.html.base import to_records
from aedflow.report.views.stability import is_unstable
from aedflow.text import format_list

LOG_RATE_LABEL = "log₁₀(TOF / s⁻¹)"
MAX_EMBEDDED_FACETS = 2000  # the fastest, besides each material's best; activity.csv is complete
TOP_RANK_COUNT = 5  # maximum number of top candidates compared between rankings
MIN_CORRELATION_POINTS = 5
MIN_BARRIER = 0.005  # eV above both states, for a transition state to be drawn


def get_facet_labels(activity: ActivityResults) -> list[str]:
    """Return a label such as "Cu(211)" for each row of `activity.facets`."""
    return [
        format_facet_label(format_material_label(material), facet)
        for material, facet in activity.facets[["material", "facet"]].to_numpy()
    ]


def get_state_labels(activity: ActivityResults) -> list[str]:
    """Return the labels of a diagram's states. A clean surface at either end names its gases."""
    labels = list(activity.reaction.state_names)
    for index, gases in zip((0, -1), activity.reaction.equation.split(" → "), strict=True):
        if labels[index] == "*":
            labels[index] = gases
    return list(map(format_chemistry, labels))


def has_selectivity(activity: ActivityResults) -> bool:
    """Return whether the mechanism branches to other products."""
    return bool(activity.reaction.byproducts)


def format_selectivity(activity: ActivityResults, row: dict[str, Any]) -> str:
    """Format the selectivity of a material or facet, or return "" if it has none.

    Without a net byproduct the selectivity is 100% by definition, so the cause is stated instead.
    """
    if not has_selectivity(activity):
        return ""
    if row["consumes_byproducts"]:
        return f"undefined (consumes {format_byproducts(activity)})"
    return format_percent(row["selectivity"])


def format_byproducts(activity: ActivityResults) -> str:
    """List the reaction's byproducts."""
    return format_list([format_chemistry(gas) for gas in activity.reaction.byproducts])


def format_conditions(activity: ActivityResults) -> str:
    """Format the temperature, the partial pressures, and any potential and pH."""
    reaction = activity.reaction
    conditions = [f"{reaction.temperature:g} K"]
    conditions += [
        f"{_format_pressure(pressure)} bar {format_chemistry(gas)}"
        for gas, pressure in reaction.pressures.items()
    ]
    if reaction.is_electrochemical:
        conditions += [f"pH {reaction.ph:g}", f"{format_number(reaction.potential)} V vs. RHE"]
    return format_list(conditions)


def _format_pressure(pressure: float) -> str:
    mantissa, _, exponent = f"{pressure:g}".partition("e")
    if not exponent:
        return mantissa
    return f"{mantissa}×{format_power_of_ten(int(exponent))}".removeprefix("1×")


def format_diagram_axis_label(activity: ActivityResults) -> str:
    """Return the label of a free-energy diagram's energy axis."""
    if not activity.reaction.is_electrochemical:
        return "Free energy (eV)"
    return f"Free energy at {format_number(activity.reaction.potential)} V vs. RHE (eV)"


def select_ranked_materials(analysis: Analysis) -> pd.DataFrame:
    """Return the rows of the materials table that have an activity rank, the best first."""
    ranked = analysis.tables["materials"].dropna(subset="activity_rank")
    return ranked.sort_values("activity_rank", kind="stable")


def find_reference_material(analysis: Analysis) -> dict[str, Any] | None:
    """Return the row of the most active reference material, or None if none is ranked."""
    ranked = select_ranked_materials(analysis)
    return next(iter(to_records(ranked[ranked["reference"].astype(bool)].head(1))), None)


def find_reference_facet(analysis: Analysis) -> int | None:
    """Return the row of the most active reference facet, or None if there is none."""
    assert analysis.activity
    facets = analysis.activity.facets[["material", "facet"]].to_numpy()
    for row, (material, facet) in enumerate(facets):
        if analysis.reference_catalysts.contains_facet(material, facet):
            return row
    return None


def select_embedded_facets(analysis: Analysis) -> list[int]:
    """Return the rows of `activity.facets` that the report embeds, in ascending order."""
    assert analysis.activity
    fastest = range(min(len(analysis.activity.facets), MAX_EMBEDDED_FACETS))
    reference = find_reference_facet(analysis) or 0
    return sorted({*fastest, reference, *analysis.activity.best_facet_rows})


def select_responsible_configurations(analysis: Analysis) -> pd.DataFrame:
    """Return the keys of the AEDs' configurations that the embedded facets' views link to."""
    keys, activity = CONFIGURATION_KEY_COLUMNS, analysis.activity
    if not activity or activity.facets.empty or not analysis.screening.structure_loader:
        return pd.DataFrame(columns=keys)
    facets = activity.facets.iloc[select_embedded_facets(analysis)]
    facets = facets.rename(columns=lambda name: name.removeprefix("responsible_"))
    kept = analysis.kept_configurations
    return kept.loc[kept["facet_weight"] > 0, keys].merge(
        facets[keys].dropna().astype({"start": int})
    )


def select_unsolved_facets(activity: ActivityResults) -> pd.DataFrame:
    """Return the facets on which no steady state was found."""
    return activity.unranked_facets[activity.unranked_facets["status"] == UNSOLVED]


def find_estimated_species(activity: ActivityResults) -> list[str]:
    """Return the species whose energy comes from a scaling relation on any facet."""
    table = activity.coverages
    return list(table.loc[table["source"] == "scaling relation", "species"].unique())


def pivot_by_facet(activity: ActivityResults, column: str, is_by_step: bool) -> np.ndarray:
    """Return a column of `rate_control` or `coverages` with the shape (facet, step or species)."""
    reaction = activity.reaction
    table, key, names = activity.coverages, "species", reaction.species_names
    if is_by_step:
        table, key, names = activity.rate_control, "step", [step.text for step in reaction.steps]
    values = table.pivot(index=["material", "facet"], columns=key, values=column)
    index = pd.MultiIndex.from_frame(activity.facets[["material", "facet"]])
    return values.reindex(index=index, columns=names).to_numpy()


def get_transition_state_energies(activity: ActivityResults) -> np.ndarray:
    """Return the diagrams' peaks in eV, with the shape (facet, route step); NaN if barrierless."""
    states, peaks = activity.diagram.state_energies, activity.diagram.peak_energies
    return np.where(peaks > np.maximum(states[:, :-1], states[:, 1:]) + MIN_BARRIER, peaks, np.nan)


def compute_forward_barriers(activity: ActivityResults) -> np.ndarray:
    """Compute the barrier in eV of one repetition of each route step; NaN if barrierless."""
    states = activity.diagram.state_energies
    counts = np.array([abs(float(count)) for _, count in activity.reaction.route])
    # The peak of a repeated uphill step is that of its last repetition.
    earlier_rises = np.diff(states).clip(min=0) * (counts - 1) / counts
    return np.asarray(get_transition_state_energies(activity) - states[:, :-1] - earlier_rises)


def is_estimated_barrier(activity: ActivityResults, sources: np.ndarray) -> np.ndarray:
    """Return which barrier `sources` are the reaction's rules, not values for that surface."""
    return np.isin(sources, get_rule_sources(activity))


def get_rule_sources(activity: ActivityResults) -> list[str]:
    """Return the sources of the barriers that follow the reaction's own rules."""
    return sorted({CALIBRATED_SOURCE, *(step.barrier_source for step in activity.reaction.steps)})


@dataclass(frozen=True)
class RankingAgreement:
    """The agreement between the similarity ranking and the activity ranking."""

    top_count: int  # number of top candidates compared
    shared_candidates: list[str]  # among the top candidates of both rankings, and not unstable
    correlation: float | None  # Spearman's, between both ranks


def compare_rankings(analysis: Analysis) -> RankingAgreement | None:
    """Compare both rankings, or return None if fewer than two candidates have both ranks."""
    if not analysis.activity:
        return None
    candidates = analysis.tables["candidates"].dropna(subset=["rank", "activity_rank"])
    if len(candidates) < 2:
        return None
    top_count = min(TOP_RANK_COUNT, len(candidates) // 2)
    values = candidates[["distance", "activity_rank"]].astype(float).round(9)
    ranks = values.rank(method="min")
    is_shared = (ranks <= top_count).all(axis=1) & ~is_unstable(candidates)
    shared = candidates.loc[is_shared, "material"].tolist()
    correlation = None
    if len(candidates) >= MIN_CORRELATION_POINTS and (ranks.nunique() > 1).all():
        correlation = float(values["distance"].corr(values["activity_rank"], "spearman"))
    return RankingAgreement(top_count, shared, correlation)


def build_activity_data(analysis: Analysis) -> dict[str, Any] | None:
    """Return the input of activity.js. Lists are indexed by species, step, state or route step."""
    activity = analysis.activity
    if not activity or activity.facets.empty:
        return None
    reaction, rows = activity.reaction, select_embedded_facets(analysis)
    numbers = {
        "stateEnergies": activity.diagram.state_energies,
        "transitionStateEnergies": get_transition_state_energies(activity),
        "barriers": compute_forward_barriers(activity),
        "coverages": pivot_by_facet(activity, "coverage", is_by_step=False),
        "freeEnergies": pivot_by_facet(activity, "free_energy", is_by_step=False),
        "interactions": pivot_by_facet(activity, "interaction", is_by_step=False),
        "rateControl": pivot_by_facet(activity, "degree_of_rate_control", is_by_step=True),
    }
    texts = {
        "energySources": pivot_by_facet(activity, "source", is_by_step=False),
        "interactionSources": pivot_by_facet(activity, "interaction_source", is_by_step=False),
        "barrierSources": pivot_by_facet(activity, "source", is_by_step=True),
    }
    columns = {key: to_rounded_list(values[rows]) for key, values in numbers.items()}
    columns |= {key: values[rows].tolist() for key, values in texts.items()}
    labels = get_facet_labels(activity)
    structure_ids = {
        (row["material"], row["facet"]): f"{row['adsorbate']}:{row['facet']}:{row['start']}"
        for row in to_records(select_responsible_configurations(analysis))
    }
    records = to_records(activity.facets.iloc[rows])
    facets = [
        _serialize_facet(activity, record)
        | {"label": labels[row], "limitingStep": int(activity.limiting_step_indices[row])}
        | {"structureId": structure_ids.get((record["material"], record["facet"]))}
        | {key: values[index] for key, values in columns.items()}
        for index, (row, record) in enumerate(zip(rows, records, strict=True))
    ]
    reference = find_reference_facet(analysis)
    return {
        "facets": facets,
        "reference": None if reference is None else rows.index(reference),
        "species": list(map(format_adsorbate_label, reaction.species_names)),
        "states": get_state_labels(activity),
        "steps": [format_chemistry(step.text) for step in reaction.steps],
        "route": [index for index, _ in reaction.route],
        "estimatedSources": get_rule_sources(activity),
        "axisLabel": format_diagram_axis_label(activity),
    }


def _serialize_facet(activity: ActivityResults, row: dict[str, Any]) -> dict[str, Any]:
    reaction = activity.reaction
    orders = [
        f"{format_chemistry(gas)} {format_number(order)}"
        for gas in reaction.pressures
        if (order := row.get(f"order_{gas}")) is not None
    ]
    return {
        "name": format_facet_label(row["material"], row["facet"]),
        "material": row["material"],
        "rate": format_rate(row["log_rate"]),
        "rateFraction": row["rate_share"],
        "selectivity": format_selectivity(activity, row),
        "overpotential": row.get("overpotential"),
        "activationEnergy": row["apparent_activation_energy"],
        "orders": ", ".join(orders),
        "binding": row["binding"],
        "site": format_chemistry(row["responsible_site"] or ""),
        "kind": row["facet_kind"] if activity.is_structure_sensitive else None,
    }


def to_rounded_list(values: np.ndarray) -> list[Any]:
    """Round `values` to three decimals for JSON, with None for values that are not finite."""
    rounded = values.astype(float).round(3) + 0.0  # adding 0.0 converts -0.0 to 0.0
    return list(np.ma.masked_invalid(rounded).tolist())

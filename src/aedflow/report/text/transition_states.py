"""Generate the caveats and methods on the computed transition states."""

from collections.abc import Iterator

import pandas as pd

from aedflow.analysis.activity.computed_barriers import CALIBRATED_SOURCE
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_chemistry
from aedflow.report.html.base import Caveat, group_remarks, to_records
from aedflow.report.text.dft import get_validation_method
from aedflow.simulation.transition_state.results import SEARCH_FAILED
from aedflow.text import format_count, format_list


def generate_transition_state_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Yield the caveats on failed searches, and on unused and unchecked barriers."""
    if (table := analysis.tables.get("transition_states")) is None:
        return
    has_failed = table["status"] == SEARCH_FAILED
    if has_failed.any():
        searches = format_count(len(table), "transition-state search", "transition-state searches")
        yield Caveat(
            "warn",
            f"{has_failed.sum():,} of {searches} failed",
            "Those steps keep their estimated or stated barriers.",
            _list_steps_by_material(table[has_failed]),
            "A transition-state search failed",
        )
    for reason, rows in table[~has_failed & ~table["is_used"]].groupby("reason", sort=False):
        yield Caveat(
            "fine" if rows["source"].isin(["fixed", "table"]).all() else "warn",
            f"{format_count(len(rows), 'computed barrier')} not used in the rates",
            f"Reason: {reason}.",
            _list_steps_by_material(rows),
            "A computed barrier is not used",
        )
    if len(rows := table[table["source"] == "model"]):
        yield Caveat(
            "warn",
            f"{format_count(len(rows), 'barrier')} from the model alone",
            f"They enter the rates without a {get_validation_method(analysis)} correction.",
            [(name, "") for name in rows["material"].unique()],
            "Has uncorrected barriers",
        )


def describe_transition_state_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the methods paragraph on the transition states that were searched."""
    if (table := analysis.tables.get("transition_states")) is None:
        return
    outcomes = [f"{count:,} {status}" for status, count in table["status"].value_counts().items()]
    yield (
        f"Transition states of {format_count(table['step'].nunique(), 'step')} were searched with "
        f"the model on {format_count(len(table.drop_duplicates(['material', 'facet'])), 'facet')} "
        f"of {format_count(table['material'].nunique(), 'material')} ({format_list(outcomes)}), "
        "by saddle-point optimization from several pairs of adjacent sites. The lowest saddle "
        "point was accepted that had one imaginary mode, along which relaxations led to the "
        "step's reactants and products."
    )
    if sample_count := int(table["dft_energy"].notna().sum()):
        yield (
            f"{get_validation_method(analysis)} single points of "
            f"{format_count(sample_count, 'transition state')} entered their correction."
        )
    if not (used_count := int(table["is_used"].sum())):
        yield "None of the computed barriers entered the rates."
        return
    yield (
        f"{format_count(used_count, 'computed barrier')} entered the rates, with harmonic free "
        "energies, on each facet's most strongly binding site class; its other classes followed "
        "the slope of the step's scaling line."
    )
    if (analysis.tables["rate_control"]["source"] == CALIBRATED_SOURCE).any():
        yield "On other facets, that line was shifted by the computed barriers' median offset."


def _list_steps_by_material(table: pd.DataFrame) -> list[tuple[str, str]]:
    return group_remarks(
        (row["material"], f"{format_chemistry(row['step'])} on {row['facet']}")
        for row in to_records(table)
    )

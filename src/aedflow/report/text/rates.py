"""Format a material's rate with its interval, and compare two materials' rates."""

from collections.abc import Callable
from functools import partial
from typing import Any

from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.names import format_material_label
from aedflow.report.formatting import (
    format_number,
    format_rate,
    format_scientific,
)
from aedflow.report.views.activity import format_selectivity

Record = dict[str, Any]  # a row of the materials table, with None for missing values
MIN_INTERVAL_WIDTH = 0.1  # decades, of an interval that is called one-sided


def is_upper_estimate(row: Record) -> bool:
    """Return whether the interval ends at the stated rate, as over 95% of the draws are slower."""
    low, high = row["log_rate_low"], row["log_rate_high"]
    return bool(high == row["log_rate"] and (low is None or low < high - MIN_INTERVAL_WIDTH))


def format_rate_with_interval(row: Record) -> str:
    """Format the turnover frequency, followed by its interval if there is one."""
    rate = format_rate(row["log_rate"])
    if row["activity_rank_low"] is None:
        return rate
    qualifier = "an upper estimate; " if is_upper_estimate(row) else ""
    return f"{rate} ({qualifier}90% interval {_format_interval(row, format_scientific)})"


def format_log_rate_interval(row: Record) -> str:
    """Format the interval of `log_rate`."""
    return _format_interval(row, partial(format_number, digits=1))


def _format_interval(row: Record, format_bound: Callable[[float], str]) -> str:
    """Format the bounds of a rate. Unsolved or unproductive draws leave it open-ended."""
    low, high = row["log_rate_low"], row["log_rate_high"]
    if low is None and high is None:
        return "unbounded"
    if low is None:
        return f"up to {format_bound(high)}"
    if high is None:
        return f"from {format_bound(low)} up"
    return f"{format_bound(low)} to {format_bound(high)}"


def format_activity_summary(activity: ActivityResults, row: Record) -> str:
    """Format the rate with its interval, and any selectivity and overpotential."""
    parts = [format_rate_with_interval(row)]
    if selectivity := format_selectivity(activity, row):
        parts.append(f"selectivity {selectivity}")
    if row.get("overpotential") is not None:
        parts.append(f"overpotential {format_number(row['overpotential'])} V")
    return ", ".join(parts)


def compare_with_reference(row: Record, reference: Record) -> str:
    """Compare two rates. Either is called faster only if their intervals are disjoint."""
    name = format_material_label(reference["material"])
    rate = format_rate_with_interval(reference)
    if row["activity_rank_low"] is None:
        return f"The known catalyst {name} reaches {rate}."
    if is_interval_above(row, reference):
        return f"That is faster than the known catalyst {name}, at {rate}."
    if is_interval_above(reference, row):
        return f"That is slower than the known catalyst {name}, at {rate}."
    return f"The known catalyst {name} reaches {rate}; the two intervals overlap."


def is_interval_above(row: Record, other: Record) -> bool:
    """Return whether the interval of the rate in `row` lies wholly above that in `other`."""
    low, other_high = row["log_rate_low"], other["log_rate_high"]
    return low is not None and other_high is not None and bool(low > other_high)

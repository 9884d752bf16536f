"""Describe the barriers of the microkinetic model, as sentences and as a table of its steps."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from aedflow.analysis.activity.computed_barriers import CALIBRATED_SOURCE
from aedflow.analysis.activity.results import ActivityResults
from aedflow.kinetics.barriers import TRANSFER_COEFFICIENT
from aedflow.report.formatting import format_chemistry, format_number
from aedflow.text import format_count, format_list
from aedflow.thermo.bonds import ELECTROCHEMICAL_BARRIER
from aedflow.thermo.steps import BepLine, Step


class BarrierRule(NamedTuple):
    """A row of the table of elementary steps."""

    step: str
    barrier: str
    sites: str = ""
    source: str = ""


def describe_barrier_methods(activity: ActivityResults) -> Iterator[str]:
    """Yield the methods sentences on the kinds of barrier that the facets used."""
    if count := int((activity.rate_control["source"] == "table").sum()):
        yield f"An input table gave {format_count(count, 'barrier')} of individual facets."
    uses_rule = _get_rule_mask(activity)
    used_steps = set(activity.rate_control.loc[uses_rule, "step"])
    steps = [step for step in activity.reaction.steps if step.text in used_steps]
    if any(step.barrier for step in steps):
        subject = "Forward" if uses_rule.all() else "Other forward"
        yield (
            f"{subject} barriers were the constants or Brønsted–Evans–Polanyi relations listed "
            "with the steps, in which ΔE is the step's reaction energy."
        )
    if any(step.barrier_source == "generic electrochemical" for step in steps):
        yield (
            f"Electron transfers without a stated barrier had one of {ELECTROCHEMICAL_BARRIER:g} "
            f"eV at ΔG = 0, with a transfer coefficient of {TRANSFER_COEFFICIENT:g}; the "
            "free-energy diagrams omit it."
        )


def tabulate_barrier_rules(activity: ActivityResults) -> list[BarrierRule]:
    """Return the rows of every step. A rule that no facet used is omitted."""
    table = activity.rate_control
    replaced_steps = set(table["step"]) - set(table.loc[_get_rule_mask(activity), "step"])
    rules = []
    for step in activity.reaction.steps:
        if step.text in replaced_steps:
            rules.append(BarrierRule(format_chemistry(step.text), "computed or tabulated"))
        else:
            rules += _iter_step_rules(step)
    return rules


def _get_rule_mask(activity: ActivityResults) -> pd.Series:
    """Return which rows of `activity.rate_control` have the barrier of their step's rule."""
    table = activity.rate_control
    rule_sources = {step.text: step.barrier_source for step in activity.reaction.steps}
    is_calibrated = table["source"] == CALIBRATED_SOURCE
    return (table["source"] == table["step"].map(rule_sources)) | is_calibrated


def _iter_step_rules(step: Step) -> Iterator[BarrierRule]:
    label = format_chemistry(step.text)
    if step.barrier_source == "generic electrochemical":
        yield BarrierRule(label, f"{ELECTROCHEMICAL_BARRIER:.2f} at ΔG = 0", source="assumed")
    elif not step.barrier:
        yield BarrierRule(label, "none beyond ΔG", source="assumed")
    sites_by_line = defaultdict(list)
    for line in step.barrier:
        sites_by_line[_format_bep_line(line), line.source].append(f"{line.site}s")
    for (formula, source), sites in sites_by_line.items():
        yield BarrierRule(
            label, formula, "all" if len(sites_by_line) == 1 else format_list(sites), source
        )


def _format_bep_line(line: BepLine) -> str:
    if not line.slope:
        return format_number(line.intercept)
    sign = "−" if line.intercept < 0 else "+"
    return f"{line.slope:.3g} ΔE {sign} {abs(line.intercept):.2f}"

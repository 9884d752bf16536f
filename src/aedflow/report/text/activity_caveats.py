"""Generate the caveats on the microkinetic model."""

from collections.abc import Iterator
from typing import get_args

import pandas as pd

from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.names import format_facet_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_adsorbate_label, format_chemistry
from aedflow.report.html.base import Caveat, group_remarks, to_records
from aedflow.report.text.activity import describe_solvation
from aedflow.report.text.rates import is_upper_estimate
from aedflow.report.views.activity import (
    find_estimated_species,
    format_byproducts,
    get_rule_sources,
    select_unsolved_facets,
)
from aedflow.text import format_count, format_list
from aedflow.thermo.steps import FacetKind

MIN_INTERACTING_COVERAGE = 0.1  # below it, an interaction hardly changes a rate


def generate_activity_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Yield the caveats on missing rates, barriers, interactions, solvation and frequencies."""
    if not (activity := analysis.activity):
        return
    yield from _generate_missing_rate_caveats(activity)
    if len(activity.facets):
        yield from _generate_interval_caveats(activity)
        yield from _generate_selectivity_caveats(activity)
        yield from _generate_barrier_caveats(analysis, activity)
        yield from _generate_energy_caveats(activity)
    if default_adsorbates := activity.free_energies.default_frequency_adsorbates:
        labels = [format_adsorbate_label(name) for name in default_adsorbates]
        yield Caveat(
            "warn",
            f"Typical frequencies for {format_list(labels)}",
            "There were no frequencies or free energies, so every site got the same correction. It "
            "takes the energies to be relative to H₂, H₂O, CO and N₂.",
        )


def _generate_missing_rate_caveats(activity: ActivityResults) -> Iterator[Caveat]:
    if reasons := activity.unranked_materials:
        title = f"{format_count(len(reasons), 'material')} without a rate"
        yield Caveat("warn", title, "", list(reasons.items()), "Not ranked by activity")
    if len(unsolved := select_unsolved_facets(activity)):
        yield Caveat(
            "bad",
            f"No steady state on {format_count(len(unsolved), 'facet')}",
            "The solver did not converge there. A material that exposes one is not ranked.",
            _list_facets_by_material(unsolved.assign(remark="")),
            "No steady state was found",
        )
    if len(incomplete := activity.incomplete_facets):
        yield Caveat(
            "warn",
            f"{format_count(len(incomplete), 'facet')} without a rate",
            "A facet needs an energy of every adsorbate. The material's rate is that of its other "
            "facets.",
            _list_facets_by_material(incomplete.assign(remark="lacks " + incomplete["missing"])),
            "A facet's rate is unknown",
        )


def _generate_interval_caveats(activity: ActivityResults) -> Iterator[Caveat]:
    rows = to_records(activity.materials.dropna(subset="activity_rank_low"))
    if names := [row["material"] for row in rows if is_upper_estimate(row)]:
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'rate')} probably overestimated",
            "Over 95% of the resamples are slower, so the interval ends at the stated rate: an "
            "error in any one energy or barrier can slow a mechanism, but seldom speeds it up.",
            [(name, "") for name in names],
            "Its rate is an upper estimate",
        )
    if names := [row["material"] for row in rows if row["log_rate_low"] is None]:
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'rate')} without a lower bound",
            "At least 5% of the resamples have no net production of "
            f"{format_chemistry(activity.reaction.product)}, or no steady state: within the "
            "uncertainty, the surface may be inactive.",
            [(name, "") for name in names],
            "Its rate has no lower bound",
        )


def _generate_selectivity_caveats(activity: ActivityResults) -> Iterator[Caveat]:
    if len(names := activity.materials.query("consumes_byproducts")["material"]):
        byproducts = format_byproducts(activity)
        yield Caveat(
            "warn",
            f"No selectivity for {format_count(len(names), 'material')}",
            f"Selectivity counts net products, and here the feed's {byproducts} is consumed. To "
            f"compare selectivities, lower the pressure of {byproducts}.",
            [(name, "") for name in names],
            f"Consumes {byproducts}",
        )


def _list_facets_by_material(table: pd.DataFrame) -> list[tuple[str, str]]:
    return group_remarks(
        (material, f"{format_facet_label('', facet)} {remark}".strip())
        for material, facet, remark in table[["material", "facet", "remark"]].to_numpy()
    )


def _generate_barrier_caveats(analysis: Analysis, activity: ActivityResults) -> Iterator[Caveat]:
    reaction = activity.reaction
    controlling = activity.facets.merge(
        activity.rate_control,
        left_on=["material", "facet", "limiting_step"],
        right_on=["material", "facet", "step"],
    )
    estimated_count = int(controlling["source"].isin(get_rule_sources(activity)).sum())
    if reaction.is_electrochemical and estimated_count:
        yield Caveat(
            "warn",
            "Electrochemical rates are relative",
            "Electron transfers have assumed barriers, and the double layer and mass transport are "
            "left out. Compare materials with each other, and not with a measured current.",
        )
    elif estimated_count:
        yield Caveat(
            "warn",
            "Barriers are estimated",
            f"On {estimated_count:,} of {format_count(len(activity.facets), 'facet')}, the barrier "
            "of the rate-controlling step was not computed for that surface. Trends between "
            "materials are more reliable than absolute rates.",
        )
    if not activity.is_structure_sensitive:
        return
    facet_kinds = analysis.kept_configurations.reindex(columns=["facet_kind"])["facet_kind"]
    if not facet_kinds.isin(get_args(FacetKind)).all():
        step_count = int((activity.facets["facet_kind"] == "step").sum())
        yield Caveat(
            "warn",
            f"{step_count:,} of {format_count(len(activity.facets), 'facet')} taken to be steps",
            "Barriers differ between steps and terraces. Where no column facet_kind tells them "
            "apart, their names and coordinations do; activity.csv has the outcome.",
        )
    for step in reaction.steps:
        uses_line = (controlling["step"] == step.text) & (
            controlling["source"] == step.barrier_source
        )
        is_unfitted = ~controlling["facet_kind"].isin([line.site for line in step.barrier])
        if "scaling line" in step.barrier_source and len(
            facets := controlling[uses_line & is_unfitted]
        ):
            yield Caveat(
                "warn",
                f"{format_count(len(facets), 'facet')} unlike the barrier's site",
                f"Their rate-controlling step is {format_chemistry(step.text)}, whose scaling line "
                f"was fitted on {step.barrier[0].site}s only.",
                _list_facets_by_material(facets.assign(remark="")),
                "A barrier was fitted on another type of site",
            )


def _generate_energy_caveats(activity: ActivityResults) -> Iterator[Caveat]:
    if estimated := find_estimated_species(activity):
        labels = format_list([format_adsorbate_label(name) for name in estimated])
        yield Caveat(
            "warn",
            "Energies estimated by scaling relations",
            f"Where a facet has no energy of {labels}, it was estimated from the other adsorbates. "
            "The column source of coverages.csv marks each estimate.",
        )
    table = activity.coverages
    is_typical = table["interaction_source"] == "typical"
    if len(rows := table[is_typical & (table["coverage"] > MIN_INTERACTING_COVERAGE)]):
        labels = format_list([format_adsorbate_label(name) for name in rows["species"].unique()])
        facet_count = len(rows.drop_duplicates(["material", "facet"]))
        yield Caveat(
            "warn",
            f"Typical lateral interactions for {labels}",
            f"On {format_count(facet_count, 'facet')}, the rate depends on an interaction that was "
            "not computed for that material.",
        )
    if solvation := describe_solvation(activity.reaction):
        yield Caveat(
            "warn",
            "The same solvation on every surface",
            f"{solvation} The typical values are those of Pt(111). `solvation: false` under "
            "`reaction`, or --no-solvation, omits all terms.",
        )

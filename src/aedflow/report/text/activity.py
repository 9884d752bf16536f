"""Generate the methods paragraph on the microkinetic model."""

from collections import defaultdict
from collections.abc import Iterator

from aedflow.analysis.activity.averaging import MIN_STEP_FRACTION
from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.activity.sites import METAL, SITE_CLASS_COUNT
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_adsorbate_label, format_chemistry, format_number
from aedflow.report.text.barriers import describe_barrier_methods
from aedflow.report.views.activity import (
    find_estimated_species,
    format_byproducts,
    format_conditions,
    has_selectivity,
)
from aedflow.text import format_count, format_list
from aedflow.thermo.harmonic import MIN_FREQUENCY
from aedflow.thermo.reaction import Reaction

INTERACTION_DESCRIPTIONS = {
    "computed": "computed with the model from a saturated layer",
    "table": "read from the table",
}


def describe_activity_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the sentences of the methods paragraph on the microkinetic model."""
    if not (activity := analysis.activity):
        return
    reaction = activity.reaction
    yield (
        f"The turnover frequency of {format_chemistry(reaction.equation)} at "
        f"{format_conditions(activity)} was the steady state of a mean-field microkinetic model "
        "with the elementary steps in the table below."
    )
    if reaction.source:
        yield f"Mechanism: {reaction.source.strip()}"
    yield (
        "Rate constants followed transition-state theory with the prefactor kT/h, and "
        "adsorption was limited by the collision frequency. Reverse rate constants followed from "
        "the equilibrium constants."
    )
    if reaction.is_electrochemical:
        yield (
            "The potential entered by the computational hydrogen electrode; the equilibrium "
            f"potential was {format_number(reaction.equilibrium_potential)} V vs. RHE. The "
            "overpotential is thermodynamic, and averaged over the sites by their weight in the "
            "rate."
        )
        yield describe_solvation(reaction) or "No solvation was added."
    yield from _describe_free_energies(activity)
    yield (
        "Gas-phase free energies were experimental (McBride, Gordon and Reno, NASA TM-4513), "
        "relative to H₂, H₂O, CO and N₂."
    )
    if corrections := _group_by_energy(
        {name: species.correction for name, species in reaction.species.items()}
    ):
        yield f"For consistency with them, corrections added {format_list(corrections)}."
    if estimated := find_estimated_species(activity):
        labels = format_list([format_adsorbate_label(name) for name in estimated])
        yield f"Missing energies of {labels} were estimated by scaling relations."
    yield from _describe_interactions(activity)
    yield from describe_barrier_methods(activity)
    yield from _describe_averaging(activity)
    if has_selectivity(activity):
        quantity = "current" if reaction.is_electrochemical else "net conversion"
        yield (
            f"Selectivity is the fraction of the {quantity} that gave "
            f"{format_chemistry(reaction.product)} rather than {format_byproducts(activity)}."
        )
    if activity.materials["activity_rank_low"].notna().any():
        yield (
            "Intervals span the nominal value and the central 90% of "
            f"{analysis.settings.resampling.samples} steady states with drawn errors of the "
            "energies and barriers, correlated between similar materials."
        )


def describe_solvation(reaction: Reaction) -> str:
    """Return a sentence with the solvation energies that were added, or "" if there are none."""
    if not reaction.is_electrochemical:
        return ""
    terms = _group_by_energy(
        {name: species.solvation for name, species in reaction.species.items()}
    )
    return f"Solvation added {format_list(terms)}." if terms else ""


def _group_by_energy(energies: dict[str, float]) -> list[str]:
    """Return a phrase such as "0.2 eV for *OCHO and *COOH" for each distinct nonzero energy."""
    labels = defaultdict(list)
    for name, energy in energies.items():
        if energy:
            labels[f"{energy:g}".replace("-", "−")].append(format_adsorbate_label(name))
    return [f"{energy} eV for {format_list(group)}" for energy, group in labels.items()]


def _describe_averaging(activity: ActivityResults) -> Iterator[str]:
    yield (
        "The configurations on each facet were paired by free-energy quantile into "
        f"{SITE_CLASS_COUNT} site classes. The logarithm of their steady-state rates was averaged "
        "over sites and facets, by Wulff area fraction where known and otherwise equally."
    )
    if (activity.model.sites.components != METAL).any():
        yield "Dopant, host and support sites were averaged separately and summed by area."
    if activity.is_structure_sensitive and activity.facets["facet_kind"].nunique() > 1:
        yield (
            f"Steps (at least {MIN_STEP_FRACTION:.0%} of the area) and terraces were averaged "
            "separately and summed by area."
        )


def _describe_free_energies(activity: ActivityResults) -> Iterator[str]:
    sources = activity.free_energies
    if sources.computed_count:
        yield (
            f"Harmonic frequencies of {format_count(sources.computed_count, 'configuration')} gave "
            "their free energies."
        )
    if sources.provided_count:
        count = format_count(sources.provided_count, "configuration")
        yield f"The table gave the free energies of {count}."
    if sources.computed_count or sources.provided_count:
        yield "Other configurations had the vibrational correction of the most similar site."
    for name in sources.default_frequency_adsorbates:
        modes = ", ".join(f"{mode:g}" for mode in activity.reaction.species[name].frequencies)
        yield f"{format_adsorbate_label(name)} was given the typical frequencies {modes} cm⁻¹."
    if sources.computed_count or sources.default_frequency_adsorbates:
        yield f"Modes below {MIN_FREQUENCY:g} cm⁻¹, and imaginary ones, were set to that frequency."


def _describe_interactions(activity: ActivityResults) -> Iterator[str]:
    table, reaction = activity.coverages, activity.reaction
    clauses: list[str] = []
    for source, description in INTERACTION_DESCRIPTIONS.items():
        if len(names := table.loc[table["interaction_source"] == source, "species"].unique()):
            labels = [format_adsorbate_label(name) for name in names]
            clauses.append(f"{description} for {format_list(labels)}")
    names = table.loc[table["interaction_source"] == "typical", "species"].unique()
    if values := _group_by_energy({name: reaction.species[name].interaction for name in names}):
        prefix = "otherwise " if clauses else ""
        clauses.append(f"{prefix}given the typical values {format_list(values)}")
    if clauses:
        yield (
            "Adsorption energies rose linearly with coverage, with geometric means as cross "
            f"terms. The self-interactions were {', and '.join(clauses)}."
        )

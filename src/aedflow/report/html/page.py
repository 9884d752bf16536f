"""Select the sections of a screening's report, and build their template context."""

from math import inf
from typing import Any

from aedflow.analysis.correction.residuals import OVERALL_LABEL
from aedflow.analysis.names import format_facet_label, format_material_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.figures.validation import get_max_emae
from aedflow.report.formatting import format_adsorbate_label, format_chemistry
from aedflow.report.html.base import Page, PageSection, render_html, to_records
from aedflow.report.html.glossary import build_glossary
from aedflow.report.html.page_data import build_page_data
from aedflow.report.text import dft
from aedflow.report.text.barriers import tabulate_barrier_rules
from aedflow.report.text.caveats import collect_caveats, get_unranked_reason
from aedflow.report.text.conclusion import build_conclusion
from aedflow.report.text.methods import describe_bulk_method, format_methods
from aedflow.report.text.rates import format_log_rate_interval
from aedflow.report.text.refinement import format_relaxation_outcomes
from aedflow.report.views.activity import (
    compare_rankings,
    format_conditions,
    format_selectivity,
    select_ranked_materials,
)
from aedflow.report.views.ranking import estimate_sampling_forecast, sort_materials_by_rank
from aedflow.report.views.rate_plots import build_rate_plots
from aedflow.report.views.refinement import build_gain_plot, count_energy_sources, get_relaxations
from aedflow.report.views.stability import has_stability_section
from aedflow.text import format_count, format_list

SCRIPTS = [
    "search.js",
    "clustermap.js",
    "aed.js",
    "configurations.js",
    "scatter.js",
    "activity.js",
    "transition_states.js",
    "stability.js",
    "material.js",
]


def render_page(analysis: Analysis, figures: dict[str, bytes]) -> str:
    """Render the HTML report of `analysis`, embedding `figures` (content by file name)."""
    tables = analysis.tables
    provenance = analysis.screening.provenance
    activity = analysis.activity
    rows = {row["material"]: row for row in to_records(tables["materials"])}
    materials = {name: rows[name] for name in sort_materials_by_rank(analysis)}
    validation_method = dft.get_validation_method(analysis)
    candidates = to_records(tables["candidates"].dropna(subset="rank"))
    plots = build_rate_plots(analysis)
    if gain_plot := build_gain_plot(analysis):
        plots[gain_plot.name] = gain_plot
    refinement = _build_refinement_context(analysis)
    errors = _build_error_table(analysis)
    correction = _build_correction_context(analysis)
    sections = {
        PageSection("activity", "Activity"): activity is not None,
        PageSection("transition_states", "Transition states"): "transition_states" in tables,
        PageSection("stability", "Stability"): has_stability_section(analysis),
        PageSection("candidates", "Similarity"): True,
        PageSection("clusters", "Clusters"): len(analysis.aeds.materials) > 0,
        PageSection("materials", "All materials"): True,
        PageSection("material", "One material"): True,
        PageSection("correction", "Correction"): bool(correction),
        PageSection("refinement", "Refinement"): bool(refinement),
        PageSection("validation", "Validation"): bool(errors),
        PageSection("methods", "Methods"): True,
    }
    title = "Catalyst screening"
    if activity:
        title += f": {format_chemistry(activity.reaction.title)}"
    page = Page(
        title=title,
        facts=_format_header_facts(analysis),
        subject="material",
        labels={name: format_material_label(name) for name in materials},
        conclusion=build_conclusion(analysis),
        glossary=build_glossary(analysis),
        caveats=collect_caveats(analysis),
        sections=[section for section, is_included in sections.items() if is_included],
        scripts=SCRIPTS,
        data=build_page_data(analysis, plots),
        figures=figures,
    )
    return render_html(
        page,
        analysis=analysis,
        settings=analysis.settings,
        provenance=provenance,
        adsorbates=analysis.aeds.adsorbates,
        materials=materials,
        candidates=candidates,
        ranks={row["material"]: row["rank"] for row in candidates},
        unranked_reason=get_unranked_reason(analysis),
        most_active=to_records(select_ranked_materials(analysis)) if activity else [],
        conditions=format_conditions(activity) if activity else "",
        plots=plots,
        stability_rows=_select_stability_rows(analysis),
        format_log_rate_interval=format_log_rate_interval,
        format_selectivity=format_selectivity,
        agreement=compare_rankings(analysis),
        format_facet_label=format_facet_label,
        minima=tables["statistics"].set_index(["material", "adsorbate"])["min"].dropna().to_dict(),
        has_rejected_configurations=(tables["materials"]["anomaly_share"] > 0).any(),
        errors=errors,
        correction=correction,
        refinement=refinement,
        validation_method=validation_method,
        max_emae=get_max_emae(analysis),
        methods=format_methods(analysis),
        barrier_rules=tabulate_barrier_rules(activity) if activity else [],
        bulk_theory=describe_bulk_method(provenance) if analysis.is_study else "",
        overall_label=OVERALL_LABEL,
    )


def _format_header_facts(analysis: Analysis) -> list[str]:
    usable_count, total_count = len(analysis.aeds.materials), len(analysis.tables["materials"])
    energies = format_count(int(analysis.tables["statistics"]["count"].sum()), "energy", "energies")
    adsorbates = format_list(
        [format_adsorbate_label(name)[1:] for name in analysis.aeds.adsorbates]
    )
    return [
        format_count(total_count, "material")
        + (f", {usable_count:,} usable" if usable_count < total_count else ""),
        f"{energies} of adsorbed {adsorbates}",
        analysis.screening.provenance.get("date", ""),
    ]


def _select_stability_rows(analysis: Analysis) -> list[dict[str, Any]]:
    """Return the usable materials' rows of the stability table, the most active first."""
    if not has_stability_section(analysis):
        return []
    ranked = analysis.activity.materials["material"] if analysis.activity else []
    rows = {row["material"]: row for row in to_records(analysis.tables["stability"])}
    return [rows[name] for name in dict.fromkeys([*ranked, *analysis.aeds.materials])]


def _build_correction_context(analysis: Analysis) -> dict[str, Any]:
    if dft.get_correction_samples(analysis).empty:
        return {}
    return {
        "summary": dft.summarize_correction(analysis),
        "errors": to_records(dft.sort_correction_errors(analysis)),
        "forecast": estimate_sampling_forecast(analysis),
    }


def _build_refinement_context(analysis: Analysis) -> dict[str, Any]:
    if get_relaxations(analysis).empty:
        return {}
    return {
        "outcomes": format_relaxation_outcomes(analysis),
        "sources": count_energy_sources(analysis),
    }


def _build_error_table(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """Return the errors by material and adsorbate, as in Table 1 of Pisal et al.

    Fully validated materials come first. Within each group, materials without an EMAE precede
    the others, which are sorted by descending EMAE.
    """
    table: dict[str, dict[str, Any]] = {}
    if (summary := analysis.tables.get("validation_summary")) is not None:
        for row in to_records(summary):
            table.setdefault(row["material"], {})[row["adsorbate"]] = row

    def get_sort_key(name: str) -> tuple[bool, float]:
        emae = table[name][OVERALL_LABEL]["emae"]
        return table[name][OVERALL_LABEL]["mae"] is None, -inf if emae is None else -emae

    return {name: table[name] for name in sorted(table, key=get_sort_key)}

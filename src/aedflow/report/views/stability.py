"""Prepare the stability assessment and the surface phase diagrams for the report."""

from typing import Any

import pandas as pd

from aedflow.analysis.pipeline import Analysis
from aedflow.analysis.stability.surface_phases import CLEAN_SURFACE
from aedflow.report.formatting import (
    COLORS,
    format_adsorbate_label,
    format_chemistry,
    format_number,
    format_significant_digits,
)
from aedflow.report.html.base import to_records

MAX_PHASE_DIAGRAM_FACETS = 12  # per material; surface_phases.csv is complete
CLEAN_SURFACE_COLOR = "#e9eef2"
PHASE_COLORS = [*COLORS, "#882255", "#999933", "#332288", "#44AA99", "#5c6b7a"]
CONVERSION_ENERGY_LABELS = {
    "oxidation_energy": "Oxide formation",
    "nitridation_energy": "Nitride formation",
    "carburization_energy": "Carbide formation",
    "hydrogenation_energy": "Hydride formation",
}
POTENTIAL_LABELS = {
    "dissolution_potential": "Dissolution potential (1 mol/L)",
    "corrosion_potential": "Corrosion potential (10⁻⁶ mol/L)",
}


def is_unstable(table: pd.DataFrame) -> pd.Series:
    """Return which rows are known to be unstable; unknown stability does not count."""
    is_stable = table.reindex(columns=["is_stable"])["is_stable"].astype("boolean")
    return ~is_stable.fillna(True).astype(bool)


def get_stability_reasons(analysis: Analysis) -> dict[str, str]:
    """Return, by material, a clause on why it is unstable, or why that is unknown."""
    table = analysis.tables.get("stability", pd.DataFrame(columns=["material", "reason"]))
    return dict(zip(table["material"], map(format_chemistry, table["reason"]), strict=True))


def has_stability_section(analysis: Analysis) -> bool:
    """Return whether the stability of any material is known."""
    table = analysis.tables.get("stability")
    return table is not None and bool(table["is_stable"].notna().any())


def build_stability_records(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """Return each material's verdict and its quantities as [label, text] pairs."""
    if "stability" not in analysis.tables:
        return {}
    return {
        row["material"]: {
            "isStable": row["is_stable"],
            "reason": format_chemistry(row["reason"]),
            "quantities": list(_format_quantities(row).items()),
        }
        for row in to_records(analysis.tables["stability"])
    }


def _format_quantities(row: dict[str, Any]) -> dict[str, str]:
    quantities = {}
    for column, label in CONVERSION_ENERGY_LABELS.items():
        if row[column] is not None:
            quantities[label] = f"ΔG = {format_number(row[column])} eV per atom"
    for column, label in POTENTIAL_LABELS.items():
        if row[column] is not None:
            quantities[label] = f"{format_number(row[column])} V vs. RHE"
    if row["formation_energy"] is not None:
        quantities["Formation energy"] = f"{format_number(row['formation_energy'])} eV per atom"
    if row["segregation_energy"] is not None:
        quantities["Segregation energy"] = (
            f"{format_number(row['segregation_energy'])} eV for {row['segregating_element']} "
            f"under {format_adsorbate_label(row['segregation_adsorbate'])}"
        )
    if row["melting_point"] is not None:
        error = f" ± {row['melting_point_error']:.0f}" if row["melting_point_error"] else ""
        quantities["Melting point"] = f"{row['melting_point']:.0f}{error} K"
        warning = "; exceeded, so sintering is expected" if row["is_above_tammann"] else ""
        quantities["Tammann temperature"] = f"{row['tammann_temperature']:.0f} K{warning}"
    if row["cost"] is not None:
        cost = format_significant_digits(row["cost"])
        quantities["Cost of the elements"] = f"{cost} USD/kg ({row['cost_date']})"
    if row["supply_risk"] is not None:
        quantities["Supply risk"] = f"{row['supply_risk']:,.0f} of 10,000 (HHI of production)"
    return quantities


def build_phase_diagrams(analysis: Analysis) -> dict[str, list[dict[str, Any]]]:
    """Return each material's surface phase diagrams, one per variable."""
    table = analysis.tables.get("surface_phases")
    if table is None:
        return {}
    adsorbates = [phase for phase in table["phase"].unique() if phase != CLEAN_SURFACE]
    styles = {CLEAN_SURFACE: {"label": "clean", "color": CLEAN_SURFACE_COLOR}}
    for index, name in enumerate(adsorbates):
        color = PHASE_COLORS[index % len(PHASE_COLORS)]
        styles[name] = {"label": format_adsorbate_label(name), "color": color}
    diagrams: dict[str, dict[str, Any]] = {}
    for row in to_records(table.round(3)):
        diagram = diagrams.setdefault(row["material"], {}).setdefault(
            row["variable"],
            {
                "axisLabel": _format_variable_label(row["variable"]),
                "operatingValue": row["operating_value"],
                "facets": [],
                "phases": [],
                "intervals": [],  # each [facet index, phase index, lower, upper]
            },
        )
        facets, phases, style = diagram["facets"], diagram["phases"], styles[row["phase"]]
        if row["facet"] not in facets:
            if len(facets) == MAX_PHASE_DIAGRAM_FACETS:
                diagram["isTruncated"] = True
                continue
            facets.append(row["facet"])
        if style not in phases:
            phases.append(style)
        diagram["intervals"].append(
            [facets.index(row["facet"]), phases.index(style), row["lower"], row["upper"]]
        )
    return {name: list(by_variable.values()) for name, by_variable in diagrams.items()}


def _format_variable_label(variable: str) -> str:
    if variable == "potential":
        return "Potential (V vs. RHE)"
    return f"log₁₀({format_chemistry(variable)} pressure / bar)"

"""Build the stability table, and join its columns to the other tables."""

from collections.abc import Mapping
from math import isnan, nan
from typing import Any

import pandas as pd
from ase.data import atomic_numbers

from aedflow.analysis.names import parse_composition
from aedflow.analysis.stability import conversion, cost
from aedflow.analysis.stability.conversion import ElementReactivity, Verdict
from aedflow.analysis.stability.environment import Environment, build_environment
from aedflow.analysis.stability.formation_energy import compute_formation_bounds
from aedflow.analysis.stability.melting import TAMMANN_FRACTION, estimate_melting_point
from aedflow.analysis.stability.pareto import find_pareto_optimal
from aedflow.structures.elements import NONMETALS
from aedflow.thermo.reaction import Reaction

ENERGY_COLUMNS = {
    "oxide": "oxidation_energy",
    "nitride": "nitridation_energy",
    "carbide": "carburization_energy",
    "hydride": "hydrogenation_energy",
}
COLUMN_DTYPES = {
    "material": "str",
    "formula": "str",
    "is_stable": "boolean",
    "failure_mode": "str",
    "reason": "str",
    **dict.fromkeys(ENERGY_COLUMNS.values(), "float64"),
    "dissolution_potential": "float64",
    "corrosion_potential": "float64",
    "formation_energy": "float64",
    "segregating_element": "str",
    "segregation_adsorbate": "str",
    "segregation_energy": "float64",
    "melting_point": "float64",
    "melting_point_error": "float64",
    "tammann_temperature": "float64",
    "is_above_tammann": "boolean",
    "cost": "float64",
    "cost_date": "str",
    "supply_risk": "float64",
}
MAX_TRACE_FRACTION = 0.011  # a study appends a dopant or a skin to the formula as 0.01 atoms


def assess_stability(
    materials: pd.DataFrame, reaction: Reaction | None, facets: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Build the stability table, with a row per row of `materials`.

    `materials` has `material` and `formula`, and optionally `formation_energy` (eV/atom) and
    `skin`. `facets` optionally has the segregation energies. Without `reaction`, only melting
    points and costs are known.
    """
    environment = build_environment(reaction) if reaction else None
    segregation = _select_segregation(facets)
    reactivities: dict[str, ElementReactivity] = {}
    rows = []
    for material in materials.to_dict("records"):
        formula, skin = (_get_text(material, column) for column in ("formula", "skin"))
        composition = parse_composition(formula)
        row = {"material": material["material"], "formula": formula}
        row |= segregation.get(material["material"], {})
        if composition:
            row["cost"] = cost.compute_cost(composition)
            row["cost_date"] = cost.get_cost_date(composition)
            row["supply_risk"] = cost.compute_supply_risk(composition)
        composition = _remove_trace(composition, skin)
        elements = [*composition, skin] if skin else list(composition)
        if nonmetals := [element for element in elements if atomic_numbers[element] in NONMETALS]:
            verdict = Verdict.from_unknown(f"compounds of {nonmetals[0]} are not covered")
        elif not composition:
            verdict = Verdict.from_unknown("it has no formula")
        else:
            row |= _build_bulk_columns(composition, material.get("formation_energy"))
            verdict = Verdict.from_unknown("no reaction gives the conditions")
            if environment:
                for element in set(elements) - reactivities.keys():
                    reactivities[element] = conversion.compute_reactivity(element, environment)
                row |= _build_condition_columns(row, composition, environment, reactivities)
                verdict = _assess_material(row, composition, skin, environment, reactivities)
        rows.append(row | vars(verdict))
    table = pd.DataFrame(rows, columns=list(COLUMN_DTYPES))
    empty_text = {column: "" for column, dtype in COLUMN_DTYPES.items() if dtype == "str"}
    return table.astype(object).fillna(empty_text).astype(COLUMN_DTYPES)


def join_stability_columns(
    stability: pd.DataFrame, materials: pd.DataFrame, candidates: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add `is_stable`, `failure_mode`, `cost` and `is_pareto_optimal` to both tables.

    The Pareto front is that of all `materials` with a `log_rate`, references included.
    """
    columns = stability.set_index("material")[["is_stable", "failure_mode", "cost"]]
    objectives = materials.set_index("material").filter(["log_rate", "selectivity"]).join(columns)
    columns = columns.assign(is_pareto_optimal=find_pareto_optimal(objectives))
    materials, candidates = (
        table.drop(columns=columns.columns, errors="ignore").join(columns, on="material")
        for table in (materials, candidates)
    )
    return materials, candidates


def _build_bulk_columns(composition: Mapping[str, float], formation_energy: Any) -> dict[str, Any]:
    """Build the columns that do not depend on the conditions."""
    if len(composition) == 1:
        formation_energy = 0.0
    elif pd.isna(formation_energy) or min(composition.values()) < MAX_TRACE_FRACTION:
        formation_energy = nan  # that of the host says nothing about a dopant
    melting_point, melting_point_error = estimate_melting_point(composition)
    return {
        "formation_energy": float(formation_energy),
        "melting_point": melting_point,
        "melting_point_error": melting_point_error,
        "tammann_temperature": TAMMANN_FRACTION * melting_point,
    }


def _build_condition_columns(
    row: Mapping[str, Any],
    composition: Mapping[str, float],
    environment: Environment,
    reactivities: Mapping[str, ElementReactivity],
) -> dict[str, Any]:
    """Build the columns that depend on the conditions, from the bulk columns in `row`."""
    formation_energy = row["formation_energy"] if row["formation_energy"] < 0 else 0.0
    columns: dict[str, Any] = {
        column: conversion.compute_conversion_energy(
            composition, formation_energy, reactivities, mode
        )
        for mode, column in ENERGY_COLUMNS.items()
    }
    if environment.electrode_potential is not None:
        for column, concentration in [
            ("dissolution_potential", 1.0),
            ("corrosion_potential", conversion.CORROSION_CONCENTRATION),
        ]:
            columns[column] = conversion.compute_dissolution_potential(
                composition, formation_energy, environment, concentration
            )
    if not isnan(row["tammann_temperature"]):
        columns["is_above_tammann"] = environment.temperature > row["tammann_temperature"]
    return columns


def _assess_material(
    row: Mapping[str, Any],
    composition: Mapping[str, float],
    skin: str,
    environment: Environment,
    reactivities: Mapping[str, ElementReactivity],
) -> Verdict:
    """Combine the verdicts on the bulk, the skin and melting: the first of the worst decides."""
    temperature = environment.temperature
    bounds = compute_formation_bounds(composition, row["formation_energy"], temperature)
    verdicts = [conversion.assess_conversion(composition, bounds, reactivities)]
    if skin:
        skin_verdict = conversion.assess_conversion({skin: 1.0}, (0.0, 0.0), reactivities)
        if verdicts[0].is_stable is False and skin_verdict.is_stable is not False:
            reason = f"{verdicts[0].reason}, unless the {skin} skin protects it"
            verdicts = [Verdict.from_unknown(reason)]
        verdicts.append(skin_verdict)
    verdicts.append(_assess_melting(row["melting_point"], row["melting_point_error"], temperature))
    return min(verdicts, key=lambda verdict: [False, None, True].index(verdict.is_stable))


def _assess_melting(melting_point: float, standard_error: float, temperature: float) -> Verdict:
    if isnan(melting_point):
        return Verdict.from_unknown("its melting point cannot be estimated")
    if temperature > melting_point + 2 * standard_error:
        return Verdict(False, "melting", f"it melts at about {melting_point:.0f} K")
    if temperature > melting_point - 2 * standard_error:
        return Verdict.from_unknown(f"it may melt ({melting_point:.0f} ± {standard_error:.0f} K)")
    return Verdict(True)


def _select_segregation(facets: pd.DataFrame | None) -> dict[Any, dict[Any, Any]]:
    """Return each material's most favorable adsorbate-induced segregation."""
    columns = ["segregating_element", "segregation_adsorbate", "segregation_energy_adsorbed"]
    if facets is None or not set(columns) <= set(facets):
        return {}
    rows = facets[facets["segregating_element"].fillna("") != ""].dropna(subset=columns[-1])
    rows = rows.sort_values(columns[-1]).drop_duplicates("material").set_index("material")
    return rows[columns].rename(columns={columns[-1]: "segregation_energy"}).to_dict("index")


def _remove_trace(composition: dict[str, float], element: str) -> dict[str, float]:
    """Return `composition` without `element` if that is only a trace."""
    if composition.get(element, 1.0) > MAX_TRACE_FRACTION:
        return composition
    others = {symbol: fraction for symbol, fraction in composition.items() if symbol != element}
    return {symbol: fraction / sum(others.values()) for symbol, fraction in others.items()}


def _get_text(row: Mapping[Any, Any], column: str) -> str:
    value = row.get(column)
    return value if isinstance(value, str) else ""

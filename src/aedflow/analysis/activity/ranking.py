"""Rank facets and materials by the steady-state rate of a reaction."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from aedflow.analysis.activity.free_energies import FACET_KEY_COLUMNS
from aedflow.analysis.activity.intervals import EnergyErrors, resample_log_rates
from aedflow.analysis.activity.observables import (
    CONSUMES_PRODUCT,
    UNSOLVED,
    SiteObservables,
    SurfaceObservables,
)
from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.activity.scaling import fit_scaling_relations
from aedflow.analysis.activity.site_rates import solve_site_rates
from aedflow.analysis.activity.surface_model import SurfaceModel, build_surface_model
from aedflow.analysis.bootstrap import INTERVAL_QUANTILES, compute_rank_intervals
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.settings import AnalysisSettings
from aedflow.kinetics.diagram import FreeEnergyDiagram, compute_free_energy_diagram

MIN_WULFF_COVERAGE = 0.5  # of a material's area, on facets that have every adsorbate
_MATERIAL_COLUMNS = [
    "selectivity",
    "consumes_byproducts",
    "limit",
    "overpotential",
    "binding",
    "limiting_step",
]
_UNRANKED_FACET_COLUMNS = [
    "turnover_frequency",
    "status",
    "covered_by",
    "facet_kind",
    "wulff_share",
    "area_fraction",
]


def compute_activity(
    screening: ScreeningData,
    material_names: list[str],
    settings: AnalysisSettings,
    errors: EnergyErrors | None = None,
) -> ActivityResults:
    """Compute the rates of the materials and their facets, and rank them.

    The ranks have intervals only if `errors` is given.
    """
    model = build_surface_model(screening, material_names, settings)
    reaction = model.reaction
    site_rates = solve_site_rates(reaction, model.surfaces)
    observables = SiteObservables(model, site_rates, screening.configurations)
    by_facet = observables.average_over(model.facet_average)
    by_material = observables.average_over(model.material_average)

    facets = _build_facet_table(model, by_facet, by_material, screening.configurations)
    is_complete = model.sites.facets["missing"] == ""
    facets = _sort_by_rate(facets[is_complete])
    ranked_facets = facets[facets["status"] == "ok"]
    unranked_facets = facets[facets["status"] != "ok"]
    solved_facets = facets[facets["status"] != UNSOLVED]

    unranked_materials = _explain_unranked_materials(model, by_material)
    materials = _build_material_table(model, by_material, ranked_facets)
    materials = _sort_by_rate(materials[~materials["material"].isin(unranked_materials)])
    draws = resample_log_rates(model, site_rates, errors, settings.resampling)
    names = pd.Index(materials["material"])

    site_diagram = compute_free_energy_diagram(reaction, model.surfaces)
    facet_weights = by_facet.rates.weights[ranked_facets.index.to_numpy()]
    return ActivityResults(
        model,
        ranked_facets.reset_index(drop=True),
        unranked_facets[[*FACET_KEY_COLUMNS, *_UNRANKED_FACET_COLUMNS]].reset_index(drop=True),
        model.sites.facets.loc[~is_complete, [*FACET_KEY_COLUMNS, "missing"]],
        _insert_ranks(materials, draws[:, materials.index] / np.log(10)),
        unranked_materials,
        _build_coverage_table(model, by_facet, solved_facets, screening),
        _build_rate_control_table(model, by_facet, solved_facets),
        pd.DataFrame(by_material.coverages[materials.index], names, reaction.species_names),
        pd.DataFrame(
            by_material.rate_control[materials.index], names, [step.text for step in reaction.steps]
        ),
        by_material.rates.weights[materials.index.to_numpy()],
        FreeEnergyDiagram(
            facet_weights @ site_diagram.state_energies, facet_weights @ site_diagram.peak_energies
        ),
        fit_scaling_relations(model, by_facet.free_energies[ranked_facets.index]),
    )


def _sort_by_rate(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("log_rate", kind="stable", key=lambda rates: -rates.round(6))


def _build_facet_table(
    model: SurfaceModel,
    by_facet: SurfaceObservables,
    by_material: SurfaceObservables,
    configurations: pd.DataFrame,
) -> pd.DataFrame:
    sites = model.sites
    site_shares = by_material.rates.weights.sum(axis=0)
    table = sites.facets[FACET_KEY_COLUMNS].join(by_facet.table)
    table = table.assign(
        **_build_responsible_columns(model, by_facet, configurations),
        facet_kind=sites.facets["facet_kind"],
        wulff_share=sites.facets["wulff_share"],
        area_fraction=model.area_fractions,
        rate_share=np.bincount(sites.facet_indices, site_shares, len(table)),
    )
    table[[f"free_energy_{name}" for name in model.reaction.species_names]] = by_facet.free_energies
    return table


def _find_dominant_sites(model: SurfaceModel, by_facet: SurfaceObservables) -> np.ndarray:
    """Return the site with the largest weight in each facet's rate, or -1."""
    weights = pd.Series(by_facet.rates.weights.sum(axis=0)).fillna(0).round(9)
    dominant = weights.groupby(model.sites.facet_indices).idxmax()
    return dominant.reindex(model.sites.facets.index, fill_value=-1).to_numpy(int)


def _build_responsible_columns(
    model: SurfaceModel, by_facet: SurfaceObservables, configurations: pd.DataFrame
) -> dict[str, Any]:
    """Identify the dominant site of the species that binds too strongly, as in "*N on hcp Ru3".

    On the weak side of the volcano, that species is the descriptor.
    """
    reaction = model.reaction
    species_indices = np.where(
        by_facet.table["binding"] == "strong",
        by_facet.coverages.argmax(axis=1),
        reaction.species_names.index(reaction.descriptor),
    )
    rows = [
        model.sites.rows[site, species] if site >= 0 else -1
        for site, species in zip(
            _find_dominant_sites(model, by_facet), species_indices, strict=True
        )
    ]
    site_fields = configurations.filter(["binding_site", "bonded_to"]).reindex(rows).fillna("")
    sites = [" ".join(fields).strip() for fields in site_fields.to_numpy()]
    names = [reaction.species_names[species] for species in species_indices]
    starts = configurations.reindex(index=rows, columns=["start"])["start"]
    return {
        "responsible_site": [
            f"*{name}" + (f" on {site}" if site else "")
            for name, site in zip(names, sites, strict=True)
        ],
        "responsible_adsorbate": names,
        "responsible_start": pd.to_numeric(starts, errors="coerce").round().astype("Int64").array,
    }


def _explain_unranked_materials(
    model: SurfaceModel, by_material: SurfaceObservables
) -> dict[str, str]:
    """Return the reason why each material without a valid rate is not ranked."""
    facets = model.sites.facets
    complete = facets[facets["missing"] == ""]
    wulff_coverage = complete.groupby("material")["wulff_share"].sum()
    wulff_coverage /= facets.groupby("material")["wulff_share"].sum()
    complete_materials = set(complete["material"])
    reasons = {}
    for name, status in zip(model.material_names, by_material.table["status"], strict=True):
        if name not in complete_materials:
            reasons[name] = "no facet has a kept energy of every adsorbate"
        elif wulff_coverage[name] < MIN_WULFF_COVERAGE - 1e-9:
            reasons[name] = (
                f"the facets with every adsorbate are only {wulff_coverage[name]:.0%} of its "
                "Wulff shape"
            )
        elif status == UNSOLVED:
            reasons[name] = "the steady state of one of its sites was not found"
        elif status == CONSUMES_PRODUCT:
            reasons[name] = f"it makes no net {model.reaction.product} under these conditions"
    return reasons


def _build_material_table(
    model: SurfaceModel, by_material: SurfaceObservables, ranked_facets: pd.DataFrame
) -> pd.DataFrame:
    reaction = model.reaction
    best = ranked_facets.drop_duplicates("material").set_index("material")
    best = best.reindex(model.material_names).reset_index(drop=True)
    descriptor_index = reaction.species_names.index(reaction.descriptor)
    table = by_material.table.filter(["log_rate", *_MATERIAL_COLUMNS, "covered_by"]).assign(
        descriptor_energy=by_material.free_energies[:, descriptor_index],
        best_facet=best["facet"],
        best_facet_share=best["wulff_share"],
    )
    table.insert(0, "material", pd.array(model.material_names, "str"))
    return table


def _rank_rates(log_rates: np.ndarray) -> np.ndarray:
    """Rank along the last axis, the fastest first; ties get the lower rank."""
    return np.asarray(rankdata(-log_rates.round(6), method="min", axis=-1))


def _insert_ranks(materials: pd.DataFrame, draws: np.ndarray) -> pd.DataFrame:
    """Insert the rank, and the intervals from `draws` of log10(rate), shape (draw, material)."""
    table = materials.reset_index(drop=True)
    log_rates = table["log_rate"].to_numpy()
    ranks = _rank_rates(log_rates)
    rank_bounds, rate_bounds = np.full((2, 2, len(table)), np.nan)
    if draws.size:
        # An unsolved draw counts toward both ends, so that it can only widen an interval.
        slowest = np.where(np.isnan(draws), -np.inf, draws)
        fastest = np.where(np.isnan(draws), np.inf, draws)
        rate_bounds[0] = np.quantile(slowest, INTERVAL_QUANTILES[0], 0, method="lower")
        rate_bounds[1] = np.quantile(fastest, INTERVAL_QUANTILES[1], 0, method="higher")
        rate_bounds = np.array(
            [np.minimum(rate_bounds[0], log_rates), np.maximum(rate_bounds[1], log_rates)]
        )
        rate_bounds[np.isinf(rate_bounds)] = np.nan
        rank_bounds[0] = compute_rank_intervals(ranks, _rank_rates(fastest))[0]
        rank_bounds[1] = compute_rank_intervals(ranks, _rank_rates(slowest))[1]
    table.insert(1, "activity_rank", pd.array(ranks, "Int64"))
    table.insert(2, "activity_rank_low", pd.array(rank_bounds[0], "Int64"))
    table.insert(3, "activity_rank_high", pd.array(rank_bounds[1], "Int64"))
    table.insert(5, "log_rate_low", rate_bounds[0])
    table.insert(6, "log_rate_high", rate_bounds[1])
    return table


def _build_coverage_table(
    model: SurfaceModel,
    by_facet: SurfaceObservables,
    facets: pd.DataFrame,
    screening: ScreeningData,
) -> pd.DataFrame:
    """Build one row per facet and species, with the sources of its energy and interaction."""
    sites = _find_dominant_sites(model, by_facet)[facets.index]
    rows = model.sites.rows[sites].ravel()
    energies = screening.configurations.reindex(
        rows, columns=["energy", "model_energy", "relaxed_energy"]
    )
    is_corrected = (energies["energy"] - energies["model_energy"]).abs().to_numpy(float) > 0
    source = "model" if "model" in screening.provenance else "table"
    species = pd.Series(model.reaction.species_names, name="species")
    table = facets[FACET_KEY_COLUMNS].merge(species, "cross")
    assert model.surfaces.interactions is not None
    return table.assign(
        coverage=by_facet.coverages[facets.index].ravel(),
        free_energy=by_facet.free_energies[facets.index].ravel(),
        source=np.select(
            [rows < 0, energies["relaxed_energy"].notna().to_numpy(), is_corrected],
            ["scaling relation", "refined", "corrected"],
            source,
        ),
        interaction=model.surfaces.interactions[sites].ravel(),
        interaction_source=model.interaction_sources[facets.index].ravel(),
    )


def _build_rate_control_table(
    model: SurfaceModel, by_facet: SurfaceObservables, facets: pd.DataFrame
) -> pd.DataFrame:
    """Build one row per facet and step, with the source of its barrier."""
    sites = _find_dominant_sites(model, by_facet)[facets.index]
    steps = pd.Series([step.text for step in model.reaction.steps], name="step")
    table = facets[FACET_KEY_COLUMNS].merge(steps, "cross")
    return table.assign(
        degree_of_rate_control=by_facet.rate_control[facets.index].ravel(),
        source=model.barrier_sources[sites].ravel().astype(str),
    )

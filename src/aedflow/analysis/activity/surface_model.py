"""Collect the energies, interactions, barriers and areas of all sites."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aedflow.analysis.activity.averaging import SurfaceAverage, compute_area_fractions
from aedflow.analysis.activity.barrier_table import (
    BARRIER_COLUMNS,
    assign_barriers,
    read_barrier_table,
)
from aedflow.analysis.activity.computed_barriers import ComputedBarriers, assign_transition_states
from aedflow.analysis.activity.free_energies import (
    FACET_KEY_COLUMNS,
    FreeEnergies,
    compute_free_energies,
)
from aedflow.analysis.activity.sites import COMPONENTS, Sites, build_sites
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.settings import AnalysisSettings
from aedflow.kinetics.barriers import get_barrier_scatter, get_barrier_sources
from aedflow.kinetics.surface_energies import Estimates, SurfaceEnergies, estimate_missing_species
from aedflow.thermo.reaction import Reaction, load_reaction


@dataclass(frozen=True)
class SurfaceModel:
    """The input of the rate model. Each array has one row per site."""

    reaction: Reaction
    free_energies: FreeEnergies
    sites: Sites
    surfaces: SurfaceEnergies  # with the estimated species
    species_stds: np.ndarray  # (site, species), eV: the scatter of an estimate, or zero
    barrier_stds: np.ndarray  # (site, step), eV
    barrier_sources: np.ndarray  # (site, step)
    computed_barriers: ComputedBarriers | None  # their shifts are already in `surfaces`
    interaction_sources: np.ndarray  # (facet, species)
    is_structure_sensitive: bool  # whether steps and terraces are separate groups
    material_names: list[str]
    area_fractions: np.ndarray  # (facet,)
    facet_average: SurfaceAverage
    material_average: SurfaceAverage


def build_surface_model(
    screening: ScreeningData, materials: list[str], settings: AnalysisSettings
) -> SurfaceModel:
    """Build the sites of `materials` for `settings.reaction`."""
    assert settings.reaction
    configurations = screening.configurations
    reaction = load_reaction(settings.reaction, screening.species_names)
    free_energies = compute_free_energies(configurations, reaction)
    configurations = configurations.assign(
        free_energy=free_energies.values, facet=configurations.get("facet", "")
    )
    kept = configurations[
        (configurations["status"] == "kept") & configurations["material"].isin(materials)
    ]
    sites = build_sites(kept, reaction, reaction.adsorbates)
    estimates = _estimate_site_energies(kept, reaction, sites)
    # A species that cannot be estimated is required too.
    is_required = np.isnan(estimates.surfaces.energies).any(axis=0)
    if is_required.any():
        required = [*reaction.adsorbates, *np.array(reaction.species_names)[is_required].tolist()]
        sites = build_sites(kept, reaction, required)
        estimates = _estimate_site_energies(kept, reaction, sites)
    facets = sites.facets

    barriers = _read_stated_barriers(screening, configurations, reaction, settings)
    positions = assign_barriers(barriers, facets, reaction)[sites.facet_indices]
    has_barrier = positions >= 0

    def get_barrier_column(name: str) -> np.ndarray:
        return barriers[name].reindex(positions.ravel()).to_numpy().reshape(positions.shape)

    interactions, interaction_sources = _assign_interactions(screening, kept, facets, reaction)
    surfaces = replace(
        estimates.surfaces,
        barriers=get_barrier_column("barrier").astype(float),
        interactions=interactions[sites.facet_indices],
    )

    barrier_stds = np.where(
        has_barrier, get_barrier_column("uncertainty"), get_barrier_scatter(reaction, surfaces)
    ).astype(float)
    barrier_sources = get_barrier_sources(reaction, surfaces)
    computed = assign_transition_states(
        screening, reaction, sites, surfaces, settings.kinetics.barriers
    )
    if computed:
        surfaces = replace(surfaces, barrier_shifts=computed.compute_shifts(reaction, surfaces))
        barrier_stds = computed.get_stds(barrier_stds)
        barrier_sources = computed.get_sources(barrier_sources)

    is_structure_sensitive = bool(np.isin(barrier_sources, ["table", "computed"]).any()) or any(
        len({(line.slope, line.intercept) for line in step.barrier}) > 1 for step in reaction.steps
    )
    area_fractions = compute_area_fractions(facets, is_structure_sensitive)
    material_indices, material_names = pd.factorize(facets["material"])
    site_materials = material_indices[sites.facet_indices]
    kind_groups = 2 * site_materials + (is_structure_sensitive & (surfaces.facet_kinds == "step"))
    return SurfaceModel(
        reaction,
        free_energies,
        sites,
        surfaces,
        estimates.is_estimated * estimates.scatter,
        barrier_stds,
        barrier_sources,
        computed,
        interaction_sources,
        is_structure_sensitive,
        material_names.tolist(),
        area_fractions,
        SurfaceAverage(
            len(facets),
            sites.facet_indices,
            len(COMPONENTS) * sites.facet_indices + sites.components,
            sites.fractions,
        ),
        SurfaceAverage(
            len(material_names),
            site_materials,
            len(COMPONENTS) * kind_groups + sites.components,
            sites.fractions * area_fractions[sites.facet_indices],
        ),
    )


def _estimate_site_energies(kept: pd.DataFrame, reaction: Reaction, sites: Sites) -> Estimates:
    surfaces = SurfaceEnergies(
        sites.get_values(kept["free_energy"]),
        sites.get_values(kept["energy"]),
        sites.facets["facet_kind"].to_numpy(str)[sites.facet_indices],
    )
    return estimate_missing_species(reaction, surfaces)


def _read_stated_barriers(
    screening: ScreeningData,
    configurations: pd.DataFrame,
    reaction: Reaction,
    settings: AnalysisSettings,
) -> pd.DataFrame:
    """Read the user's table of barriers, or return an empty one."""
    if not settings.barriers:
        return pd.DataFrame(columns=BARRIER_COLUMNS)
    facets = screening.materials[["material"]].merge(
        configurations[FACET_KEY_COLUMNS].drop_duplicates(), "left"
    )
    return read_barrier_table(settings.barriers, reaction, facets)


def _assign_interactions(
    screening: ScreeningData, kept: pd.DataFrame, facets: pd.DataFrame, reaction: Reaction
) -> tuple[np.ndarray, np.ndarray]:
    """Return each facet's self-interactions in eV and their sources, shape (facet, species).

    A facet without a value takes its material's mean, or else the typical value.
    """
    rows, source = kept, "table"
    if screening.interactions is not None:
        rows, source = screening.interactions, "computed"
    rows = rows.reindex(columns=[*FACET_KEY_COLUMNS, "adsorbate", "interaction"])
    rows = rows.dropna(subset="interaction").astype({"interaction": float})
    means = rows.groupby([*FACET_KEY_COLUMNS, "adsorbate"])["interaction"].mean()
    keys = facets[FACET_KEY_COLUMNS].merge(
        pd.Series(reaction.species_names, name="adsorbate"), "cross"
    )
    material_means = means.groupby(["material", "adsorbate"]).mean()
    values = means.reindex(pd.MultiIndex.from_frame(keys)).to_numpy()
    fallbacks = material_means.reindex(pd.MultiIndex.from_frame(keys[["material", "adsorbate"]]))
    values = np.where(np.isnan(values), fallbacks, values).reshape(-1, len(reaction.species))
    values[:, [species.fixed_interaction for species in reaction.species.values()]] = np.nan
    typical_values = [species.interaction for species in reaction.species.values()]
    # A mean field cannot describe the islands that attractive adsorbates form.
    return (
        np.where(np.isnan(values), typical_values, values.clip(0)),
        np.where(np.isnan(values), "typical", source),
    )

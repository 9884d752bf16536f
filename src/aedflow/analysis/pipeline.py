"""Run the analysis of a screening and build its tables."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aedflow.analysis import bootstrap, selection
from aedflow.analysis.activity.intervals import EnergyErrors
from aedflow.analysis.activity.ranking import compute_activity
from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.aed.histograms import (
    AedHistograms,
    build_aed_histograms,
    build_facet_aed_table,
    build_feature_table,
    compute_aed_statistics,
)
from aedflow.analysis.aed.weights import (
    assign_weights,
    find_low_coverage_materials,
    find_materials_without_wulff_shape,
)
from aedflow.analysis.aed.wulff import WulffShape, build_wulff_shape, has_low_index_facets
from aedflow.analysis.correction import residuals
from aedflow.analysis.correction.correction import apply_correction
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.lowest_energy import select_lowest_configurations
from aedflow.analysis.material_properties import PROPERTY_COLUMNS
from aedflow.analysis.settings import AnalysisSettings, validate_analysis_settings
from aedflow.analysis.similarity.candidates import build_candidate_table, compute_window_fraction
from aedflow.analysis.similarity.clustering import (
    Clustering,
    build_cluster_table,
    cluster_materials,
)
from aedflow.analysis.similarity.distances import compute_distance_matrix, embed_aeds
from aedflow.analysis.similarity.facet_ranking import (
    ReferenceCatalysts,
    build_facet_candidate_table,
    mark_references,
    rank_against_facets,
)
from aedflow.analysis.stability.assessment import assess_stability, join_stability_columns
from aedflow.analysis.stability.surface_phases import compute_surface_phases
from aedflow.errors import InputError

MAX_MATERIALS = 5_000
MAX_ADSORBATES = 100


@dataclass(frozen=True)
class Analysis:
    """The results of analyzing a screening."""

    screening: ScreeningData
    settings: AnalysisSettings
    tables: dict[str, pd.DataFrame]  # keyed by the table names of `store.tables`
    aeds: AedHistograms  # of the usable materials
    compared_adsorbates: list[str]  # the adsorbates that enter the distances
    clustering: Clustering
    wulff_shapes: dict[str, WulffShape]
    assumed_error: float | None  # eV, for materials without an EMAE
    notes: list[str]  # settings that could not be applied
    reference_catalysts: ReferenceCatalysts
    reference_aeds: AedHistograms  # of the reference materials and facets
    activity: ActivityResults | None  # if there is a reaction
    kept_configurations: pd.DataFrame  # the rows of the AEDs, with `weight` and `facet_weight`

    @property
    def is_study(self) -> bool:
        """Whether the energies come from an aedflow study; external ones have no known method."""
        return "model" in self.screening.provenance

    @property
    def references(self) -> list[str]:
        """The names of the usable reference materials."""
        materials = self.tables["materials"]
        return selection.get_usable_materials(materials[materials["reference"]])


def analyze_screening(screening: ScreeningData, settings: AnalysisSettings) -> Analysis:
    """Correct the energies, then build the AEDs, clusters, rankings and output tables."""
    if settings_errors := validate_analysis_settings(
        settings, screening.adsorbates, screening.species_names
    ):
        raise InputError("; ".join(settings_errors))
    if len(screening.materials) > MAX_MATERIALS:
        raise InputError(f"{len(screening.materials):,} materials; the limit is {MAX_MATERIALS:,}")
    if len(screening.adsorbates) > MAX_ADSORBATES:
        raise InputError(f"{len(screening.adsorbates)} adsorbates; the limit is {MAX_ADSORBATES}")
    screening = apply_correction(screening)
    settings = settings.with_adsorbate_names(screening.adsorbates)
    is_in_aed = screening.configurations["adsorbate"].isin(screening.adsorbates)
    materials = selection.fill_material_columns(
        screening.materials, screening.configurations.loc[is_in_aed, ["material", "status"]]
    )
    shapes, facets, configurations = _add_wulff_fractions(screening)
    if "model_energy" in configurations:
        configurations = configurations.assign(source=_get_energy_sources(configurations))
    kept, compared_adsorbates = _select_configurations(
        configurations, materials, screening.adsorbates, settings
    )
    material_names = selection.get_usable_materials(materials)
    references, notes = mark_references(materials, kept, compared_adsorbates, settings)
    notes += _describe_omitted_adsorbates(kept, screening.adsorbates, compared_adsorbates)

    weighted = kept[kept["weight"] > 0]
    aeds = build_aed_histograms(
        weighted, material_names, screening.adsorbates, settings.aed.bin_width
    )
    compared_aeds = aeds.select_adsorbates(compared_adsorbates)
    metric = settings.clustering.distance
    distances = compute_distance_matrix(
        embed_aeds(compared_aeds.probability, aeds.bin_width, metric)
    )
    clustering = cluster_materials(distances, settings.clustering.threshold)

    assumed_error = settings.resampling.model_error
    if assumed_error is None:
        assumed_error = screening.provenance.get("model", {}).get("error")
    usable_materials = materials[materials["status"] == "ok"]
    is_reference = usable_materials["reference"].to_numpy(bool)
    errors = usable_materials.set_index("material")["emae"].fillna(assumed_error or 0)
    bootstrap_result = bootstrap.run_bootstrap(
        weighted[weighted["adsorbate"].isin(compared_adsorbates)],
        compared_aeds,
        distances,
        clustering,
        is_reference,
        errors.to_numpy(float),
        settings,
        screening.correction,
    )

    labels = clustering.labels
    materials["cluster"] = pd.Series(labels, usable_materials.index, dtype="Int64")
    materials["cluster_support"] = pd.Series(
        bootstrap_result.cluster_support[labels - 1], usable_materials.index, dtype=float
    )
    candidates = build_candidate_table(
        compared_aeds, distances, is_reference, bootstrap_result.rank_intervals, metric
    )
    if references.facets:
        candidates = rank_against_facets(
            kept, compared_adsorbates, references, errors, settings, screening.correction
        )
    formulas = dict(zip(material_names, usable_materials["formula"], strict=True))
    activity = None
    if settings.reaction:
        activity = compute_activity(
            replace(screening, configurations=configurations),
            material_names,
            settings,
            EnergyErrors(errors, screening.correction, formulas),
        )
        configurations = configurations.assign(free_energy=activity.free_energies.values)
        materials, candidates = map(activity.join_activity_columns, (materials, candidates))
    stability = assess_stability(materials, activity.reaction if activity else None, facets)
    materials, candidates = join_stability_columns(stability, materials, candidates)
    for adsorbate, window in settings.windows.items():
        window_fraction = compute_window_fraction(weighted, adsorbate, window)
        for table in (materials, candidates):
            table[f"window_{adsorbate}"] = table["material"].map(window_fraction).astype(float)
    material_columns = [
        "formula",
        "tested",
        "cluster",
        "cluster_support",
        "validation",
        "emae",
        "magnetic",
    ]
    materials_by_name = materials.set_index("material")
    statistics = compute_aed_statistics(weighted, material_names, screening.adsorbates)
    tables = {
        "materials": materials,
        "lowest": select_lowest_configurations(configurations, material_names),
        "aed": aeds.to_table(
            **bootstrap.compute_uncertainty_bands(weighted, aeds, screening.correction, settings)
        ),
        "statistics": statistics,
        "features": build_feature_table(statistics, formulas, settings.features.magpie),
        "distances": pd.DataFrame(
            distances, pd.Index(material_names, name="material"), material_names
        ),
        "clusters": build_cluster_table(
            clustering, distances, material_names, bootstrap_result.cluster_support
        ),
        "stability": stability,
        "candidates": candidates.join(materials_by_name.filter(material_columns), on="material"),
    }
    if "facet" in configurations:
        facet_rows = kept[kept["facet_weight"] > 0]
        tables["aed_facets"] = build_facet_aed_table(facet_rows, aeds.bin_width)
        tables["facet_candidates"] = build_facet_candidate_table(
            facet_rows, compared_adsorbates, references, settings, activity
        )
    if activity:
        tables |= activity.to_tables()
        tables["surface_phases"] = compute_surface_phases(
            activity.build_species_table(), activity.reaction
        )
    if screening.interactions is not None:
        tables["interactions"] = screening.interactions
    if facets is not None:
        tables["facets"] = facets
    if facets is not None or "model_energy" in configurations:
        if activity:
            # Omit free energies from default frequencies: a later analysis would treat them as
            # computed values, at any temperature.
            has_default_frequencies = configurations["adsorbate"].isin(
                activity.free_energies.default_frequency_adsorbates
            )
            configurations["free_energy"] = configurations["free_energy"].mask(
                has_default_frequencies
            )
        # These columns make the file sufficient for a later analysis.
        if screening.interactions is not None:
            keys = ["material", "facet", "adsorbate"]
            interactions = screening.interactions.set_index(keys)["interaction"]
            configurations = configurations.join(interactions, on=keys)
        if not is_in_aed.all():
            configurations = configurations.assign(in_aed=is_in_aed)
        tables["configurations"] = configurations.assign(
            formula=configurations["material"].map(materials_by_name["formula"]),
            material_status=configurations["material"].map(materials_by_name["status"]),
            **{
                name: configurations["material"].map(values)
                for name, values in materials_by_name.filter(PROPERTY_COLUMNS).items()
            },
        )
    if screening.correction and len(screening.correction.samples):
        tables["correction"] = screening.correction.samples
        tables["correction_errors"] = residuals.summarize_held_out_errors(tables["correction"])
    if screening.refinement is not None:
        tables["refinement"] = screening.refinement
    if screening.dft is not None:
        tables["validation"] = residuals.add_error_column(screening.dft)
        tables["validation_summary"] = residuals.summarize_validation(tables["validation"])
    return Analysis(
        screening,
        settings,
        tables,
        aeds,
        compared_adsorbates,
        clustering,
        shapes,
        assumed_error,
        notes,
        references,
        references.build_aeds(kept, screening.adsorbates, aeds.bin_width),
        activity,
        kept,
    )


def _get_energy_sources(configurations: pd.DataFrame) -> np.ndarray:
    """Return whether each corrected row's energy is `refined`, `corrected` or the `model`'s."""
    energies = configurations.reindex(columns=["energy", "model_energy", "relaxed_energy"])
    is_kept = configurations["status"] == "kept"
    is_relaxed = is_kept & energies["relaxed_energy"].notna()
    is_corrected = is_kept & (energies["energy"] != energies["model_energy"])
    return np.select([is_relaxed, is_corrected], ["refined", "corrected"], "model")


def _add_wulff_fractions(
    screening: ScreeningData,
) -> tuple[dict[str, WulffShape], pd.DataFrame | None, pd.DataFrame]:
    """Build the Wulff shapes, and add `wulff_share` to the facets and configurations."""
    if screening.facets is None:
        return {}, None, screening.configurations
    shapes = {
        str(name): shape
        for name, rows in screening.facets.groupby("material")
        if name in screening.lattices
        and (shape := build_wulff_shape(screening.lattices[name], rows))
        and has_low_index_facets(screening.lattices[name], rows)
    }
    area_fractions = {
        (material, facet): fraction
        for material, shape in shapes.items()
        for facet, fraction in shape.area_fractions.items()
    }

    def add_area_fractions(table: pd.DataFrame) -> pd.DataFrame:
        keys = zip(table["material"].tolist(), table["facet"].tolist(), strict=True)
        return table.assign(wulff_share=np.array([area_fractions.get(key, np.nan) for key in keys]))

    return (
        shapes,
        add_area_fractions(screening.facets),
        add_area_fractions(screening.configurations),
    )


def _select_configurations(
    configurations: pd.DataFrame,
    materials: pd.DataFrame,
    adsorbates: list[str],
    settings: AnalysisSettings,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the weighted configurations and the adsorbates to compare.

    Materials that cannot be compared are marked as excluded in `materials`, in place.
    """
    kept = configurations.assign(row=configurations.index)[
        (configurations["status"] == "kept")
        & configurations["material"].isin(selection.get_usable_materials(materials))
        & configurations["adsorbate"].isin(adsorbates)
    ].reset_index(drop=True)
    if len(invalid := kept[~np.isfinite(kept["energy"].to_numpy(float))]):
        raise InputError(f"a kept configuration of {invalid['material'].iloc[0]} has no energy")
    kept = assign_weights(
        kept if "facet" in kept else kept.assign(facet=""), settings.aed.weighting
    )
    if settings.aed.weighting == "wulff" and len(kept):
        reason = "no Wulff shape to weight by: a facet or a positive surface energy is missing"
        selection.exclude_materials(
            materials, dict.fromkeys(find_materials_without_wulff_shape(kept), reason)
        )
    material_names = selection.get_usable_materials(materials)
    weighted = kept[(kept["weight"] > 0) & kept["material"].isin(material_names)]
    compared_adsorbates, reasons = selection.select_shared_adsorbates(
        weighted, material_names, adsorbates
    )
    if settings.aed.weighting == "wulff" and len(kept):
        reasons |= find_low_coverage_materials(
            kept[kept["adsorbate"].isin(compared_adsorbates)], configurations
        )
    selection.exclude_materials(materials, reasons)
    return kept[
        kept["material"].isin(selection.get_usable_materials(materials))
    ], compared_adsorbates


def _describe_omitted_adsorbates(
    kept: pd.DataFrame, adsorbates: list[str], compared_adsorbates: list[str]
) -> list[str]:
    present = set(kept["adsorbate"].unique())
    return [
        f"{name} is left out of the distances: "
        + ("at most half of the materials have it." if name in present else "no energy was kept.")
        for name in adsorbates
        if compared_adsorbates and name not in compared_adsorbates
    ]

"""Generate the methods paragraphs from the settings and the results of a run."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from ase.data import chemical_symbols

from aedflow.analysis.bootstrap import MIN_JACCARD_INDEX
from aedflow.analysis.correction.residuals import select_distinct_samples
from aedflow.analysis.names import format_material_label
from aedflow.analysis.pipeline import Analysis
from aedflow.dft import settings
from aedflow.optimize.settings import RECONSTRUCTION_THRESHOLD, STOPPED_EARLY
from aedflow.potentials.dispersion import describe_dispersion
from aedflow.report.formatting import format_adsorbate_label, format_significant_digits
from aedflow.report.text import dft
from aedflow.report.text.activity import describe_activity_methods
from aedflow.report.text.dft import describe_spin_methods, get_flagged_materials
from aedflow.report.text.refinement import describe_refinement_methods
from aedflow.report.text.slabs import describe_slab_methods, select_crystal_facets
from aedflow.report.text.stability import describe_stability_methods
from aedflow.report.text.surfaces import describe_surface_methods
from aedflow.report.text.transition_states import describe_transition_state_methods
from aedflow.text import format_count, format_list

DUPLICATE_RULE_DESCRIPTIONS = {
    "site": "their binding atoms agreed within {distance:g} Å, allowing for symmetry, and their "
    "energies within {energy:g} eV",
    "literal": "their adsorbate atoms agreed within 0.1 Å in each direction",
}
WEIGHTING_DESCRIPTIONS = {
    "configurations": "Each unique configuration counted once, times any weight that it had.",
    "sites": "Each configuration was weighted by its copies per area. All facets had the same "
    "area, divided equally where a facet has several terminations.",
    "wulff": "Each configuration was weighted by its copies per area and by its facet's area on "
    "the Wulff shape. The two terminations of an alloy's cut share one surface energy, so those "
    "that were kept divided that area equally; other cuts got none.",
}


def format_methods(analysis: Analysis) -> str:
    """Return one line per paragraph, for each stage that ran."""
    generators = (
        _describe_energies,
        _describe_validation,
        _describe_distributions,
        _describe_uncertainty,
        describe_activity_methods,
        describe_transition_state_methods,
        describe_stability_methods,
    )
    paragraphs = (" ".join(describe(analysis)) for describe in generators)
    return "\n".join(paragraph for paragraph in paragraphs if paragraph)


def describe_bulk_method(provenance: dict[str, Any]) -> str:
    """Return a phrase that states how the bulk crystals were relaxed."""
    method = provenance["settings"]["bulk"]["relax"]
    if method == "none":
        return "used as given, without relaxation"
    if method == "model":
        model = provenance["model"]
        text = f"relaxed with the model ({model['bulk_theory']})"
        if model.get("own_lattice"):
            text += (
                f", then scaled uniformly to the model's {model['theory']} lattice, at which a "
                "layer added to a slab has the lowest energy"
            )
        return text
    return f"relaxed with {_describe_dft_settings(provenance, method, 'bulk')}"


def _describe_dft_settings(
    provenance: dict[str, Any], code: str, calculation_type: str, has_spin: bool = False
) -> str:
    """Describe the DFT settings, including user overrides, which may alter the level of theory."""
    code_settings = provenance["settings"].get(code, {})
    overrides = code_settings.get(
        f"{calculation_type}_incar" if code == "vasp" else f"{calculation_type}_parameters", {}
    )
    functional = "RPBE-D3 (zero damping)" if provenance["model"].get("d3") else "RPBE"
    if not overrides.keys().isdisjoint(settings.FUNCTIONAL_KEYS):
        functional = "a custom functional"
    if calculation_type == "bulk":
        cutoff = code_settings.get("bulk_cutoff", settings.BULK_CUTOFF)
        text = (
            f"{functional}, {cutoff:g} eV or, if that did not converge, "
            f"{cutoff + settings.RETRY_CUTOFF_STEP:g} eV, and k-points at most "
            f"{code_settings.get('bulk_kspacing', settings.BULK_KSPACING):g} Å⁻¹ apart"
        )
    else:
        kpoint_length = code_settings.get("kpoint_length", settings.KPOINT_LENGTH)
        text = (
            f"{functional}{'' if has_spin else ' without spin polarization'}, "
            f"{code_settings.get('cutoff', settings.CUTOFF):g} eV, and "
            f"{kpoint_length:g}/a × {kpoint_length:g}/b × 1 k-points for a cell of a × b Å"
        )
    override_labels = [
        f"{key} unset" if value is None else f"{key} = {value}" for key, value in overrides.items()
    ]
    override_labels += [
        f"the potential {name}" for name in code_settings.get("potcars", {}).values()
    ]
    if override_labels:
        text += f"; changed by {format_list(override_labels)}"
    return f"{code.upper()} ({text})"


def _describe_material_counts(analysis: Analysis) -> Iterator[str]:
    materials = analysis.tables["materials"]
    is_computed = materials["material"].isin(analysis.screening.configurations["material"])
    is_excluded = materials["status"] == "excluded"
    groups = {
        "excluded beforehand": is_excluded & ~is_computed,
        "failed": materials["status"] == "failed",
        "excluded afterwards": is_excluded & is_computed,
    }
    if counts := [f"{mask.sum():,} {name}" for name, mask in groups.items() if mask.any()]:
        yield (
            f"Of {format_count(len(materials), 'listed material')}, the analysis omits "
            f"{format_list(counts)}."
        )


def _describe_energies(analysis: Analysis) -> Iterator[str]:
    screening, provenance = analysis.screening, analysis.screening.provenance
    computed_species = set(screening.configurations["adsorbate"].unique())
    species = [name for name in screening.species_names if name in computed_species]
    adsorbates = format_list([format_adsorbate_label(name) for name in species])
    tool = f"aedflow {provenance.get('packages', {}).get('aedflow', '')}".strip()
    if not species:
        yield "No adsorption energy was computed."
        return
    materials = format_count(screening.configurations["material"].nunique(), "material")
    yield f"Adsorption energies of {adsorbates} on {materials}"
    if not analysis.is_study:
        yield f"were read from {provenance.get('source', 'a table')} and analyzed with {tool}."
        yield from _describe_material_counts(analysis)
        return
    model, settings = provenance["model"], provenance["settings"]
    relax, duplicates = settings["relax"], settings["duplicates"]
    level = model["theory"] + (f", task {model['task']}" if model.get("task") else "")
    yield f"were computed with {tool} and the potential {model['name']} ({level})."
    yield from _describe_material_counts(analysis)
    if dispersion := describe_dispersion(model):
        yield dispersion
    if len(select_crystal_facets(analysis)):
        yield f"Bulk crystals were {describe_bulk_method(provenance)}."
    yield from describe_slab_methods(analysis)
    yield (
        "Adsorbates were placed on the symmetry-distinct top, bridge and hollow sites, with "
        f"{format_count(settings['starts']['orientations'], 'initial configuration')} "
        "per site and binding mode, and "
        f"relaxed with the surface atoms to {relax['fmax']:g} eV/Å in at most "
        f"{relax['max_steps']} steps."
    )
    yield (
        "Each distinct result was tested for negative curvature, and relaxed further from any "
        "saddle point. A fixed atom to which an adsorbate bonded was freed."
    )
    facets = analysis.tables.get("facets", pd.DataFrame()).reindex(columns=["reconstruction"])
    has_reconstruction = (facets["reconstruction"] > RECONSTRUCTION_THRESHOLD).any()
    if settings["starts"]["every_site"] and has_reconstruction:
        yield (
            "On a facet that reconstructed, all sites of the reconstructed surface were sampled, "
            "without changing the facet's weight."
        )
    yield (
        "Dissociated, desorbed, intercalated, reconstructed and unconverged results were "
        "discarded, as was a material that lost more than half the relaxations of an adsorbate."
    )
    duplicate_rule = DUPLICATE_RULE_DESCRIPTIONS[duplicates["rule"]].format(**duplicates)
    yield f"Results were merged where {duplicate_rule}."
    if (screening.configurations.filter(["reason"]) == STOPPED_EARLY).any(axis=None):
        yield (
            "A relaxation that approached an already converged configuration was stopped, and "
            "counted as its duplicate."
        )
    yield from describe_surface_methods(analysis)


def _describe_validation(analysis: Analysis) -> Iterator[str]:
    """Yield the paragraph on the single points, the relaxations and the correction that ran."""
    samples = analysis.tables.get("validation")
    if samples is not None and samples["error"].notna().any():
        yield from _describe_single_points(analysis, samples)
    elif analysis.is_study:
        yield f"The energies were not validated against {dft.get_validation_method(analysis)}."
    if analysis.is_study:
        yield from describe_spin_methods(analysis)
    yield from describe_refinement_methods(analysis)
    yield from dft.describe_correction_methods(analysis)


def _describe_single_points(analysis: Analysis, samples: pd.DataFrame) -> Iterator[str]:
    screening, provenance = analysis.screening, analysis.screening.provenance
    validation = provenance["settings"]["validation"]
    if second_model := provenance.get("validation_model"):
        code = f"a second model, {second_model['name']} ({second_model['theory']}), and not in DFT"
    else:
        has_spin = bool(get_flagged_materials(screening.materials, "spin"))
        code = _describe_dft_settings(provenance, validation["code"], "single_point", has_spin)
    finished = select_distinct_samples(samples)
    yield (
        f"Single points of {format_count(len(finished), 'configuration')} on "
        f"{format_count(finished['material'].nunique(), 'material')} were computed in {code}."
    )
    if budget := provenance.get("budget"):
        yield (
            f"The calculations were selected in {format_count(budget['rounds'], 'round')}, by the "
            "variance that they would remove from the leading candidates' energies per core-hour, "
            f"and took an estimated {format_significant_digits(budget['core_hours'])} core-hours."
        )
    else:
        yield "They were the lowest, median and highest configurations of each adsorbate."
    fully_validated = samples.loc[samples["sample"] == "full", "material"].unique()
    if labels := list(map(format_material_label, fully_validated)):
        yield f"Every kept configuration of {format_list(labels)} was included."
    if not screening.correction and not budget:
        passed_count = (screening.materials["validation"] == "passed").sum()
        yield (
            "A material whose mean absolute error on its samples (EMAE) exceeded "
            f"{validation['max_emae']:g} eV was rejected; {passed_count} passed."
        )


def _describe_distributions(analysis: Analysis) -> Iterator[str]:
    settings, aeds, clustering = analysis.settings, analysis.aeds, analysis.clustering
    if not aeds.materials:
        yield "No material remained to be analyzed."
        return
    energies = format_count(int(analysis.tables["statistics"]["count"].sum()), "energy", "energies")
    yield (
        f"Adsorption energy distributions (AEDs, after Pisal et al.) of "
        f"{format_count(len(aeds.materials), 'material')} were built from {energies} in bins of "
        f"{aeds.bin_width:g} eV, normalized per adsorbate. "
        f"{WEIGHTING_DESCRIPTIONS[settings.aed.weighting]}"
    )
    if len(aeds.materials) < 2:
        return
    compared = format_list([format_adsorbate_label(name) for name in analysis.compared_adsorbates])
    is_shape = settings.clustering.distance == "shape"
    yield (
        "Materials were compared by the first Wasserstein distance between "
        + ("the bin heights of " if is_shape else "")
        + f"their concatenated AEDs of {compared}"
        + (", which ignores position on the energy axis," if is_shape else "")
        + " and clustered with Ward's linkage."
    )
    if clustering.threshold is None:
        yield "The materials were too few or too similar to choose a cut of the dendrogram."
    else:
        criterion = ", the widest gap among the cuts with nearly the best silhouette"
        yield (
            f"The dendrogram was cut at {clustering.threshold:.3g}{'' if is_shape else ' eV'}"
            f"{criterion if settings.clustering.threshold is None else ''}, "
            f"giving {format_count(clustering.cluster_count, 'cluster')}."
        )
    if analysis.tables["candidates"]["rank"].notna().any():
        references = format_list(
            [format_material_label(name) for name in analysis.reference_catalysts.names]
        )
        nearest = "the nearest of " if len(analysis.reference_catalysts.names) > 1 else ""
        yield f"Candidates were ranked by their distance to {nearest}{references}."
    for name, (low, high) in settings.windows.items():
        limits = f"{low:g} to {high:g}".replace("-", "−")
        yield f"The Sabatier window of {format_adsorbate_label(name)} was {limits} eV."


def _describe_uncertainty(analysis: Analysis) -> Iterator[str]:
    tables, settings = analysis.tables, analysis.settings
    has_support = tables["clusters"]["support"].notna().any()
    has_intervals = tables["candidates"]["rank_low"].notna().any()
    if not (has_support or has_intervals):
        return
    units = "facets (or, in an AED of one facet, its configurations)"
    yield (
        f"Uncertainty was estimated from {settings.resampling.samples} Bayesian-bootstrap "
        f"resamples of each material's {units if 'aed_facets' in tables else 'configurations'}, "
        "with the weights' variance corrected for small samples."
    )
    emae = tables["materials"].query("status == 'ok'")["emae"]
    sources = ["the material's EMAE"] if emae.notna().any() else []
    if analysis.assumed_error and emae.isna().any():
        sources.append(f"{analysis.assumed_error:g} eV")
    if analysis.screening.correction:
        yield (
            "In each, all energies were also drawn jointly from the correction's posterior."
            if "correction" in tables
            else "In each, every AED's energies also moved together, by their stated uncertainties."
        )
    elif sources and settings.clustering.distance != "shape":
        yield (
            "In each, every AED was also shifted by an independent normal error whose mean "
            f"absolute value was {' or, without one, '.join(sources)}."
        )
    has_molecules = not set(analysis.compared_adsorbates) <= set(chemical_symbols)
    seed_error = settings.resampling.seed_error
    if has_molecules and seed_error and settings.clustering.distance != "shape":
        yield f"Molecules had a further error of {seed_error:g} eV, for their initial orientations."
    if has_support:
        yield (
            "A cluster's support is the fraction of resamples in which it was found again "
            f"(Jaccard index above {MIN_JACCARD_INDEX}, "
            "both of its members and of the other materials)."
        )
    if has_intervals:
        yield "A rank's interval spans the central 90% of the resamples and the observed rank."

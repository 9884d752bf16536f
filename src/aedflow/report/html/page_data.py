"""Build the JSON data that the report's scripts read. Lists are indexed by adsorbate."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.image import imsave

from aedflow.analysis.aed.histograms import AedHistograms, compute_aed_statistics, get_bin_indices
from aedflow.analysis.names import format_material_label, parse_composition
from aedflow.analysis.pipeline import Analysis
from aedflow.analysis.selection import STATUSES
from aedflow.report import formatting
from aedflow.report.figures.validation import get_finished_samples
from aedflow.report.html.base import encode_data_url, to_records
from aedflow.report.html.configurations import pack_configurations
from aedflow.report.html.transition_states import serialize_transition_states
from aedflow.report.text.dft import get_validation_method
from aedflow.report.text.rates import format_activity_summary
from aedflow.report.views.activity import build_activity_data, to_rounded_list
from aedflow.report.views.clustermap import MAX_LABELED_ROWS, build_clustermap_layout
from aedflow.report.views.outliers import compute_inlier_ranges
from aedflow.report.views.ranking import sort_materials_by_rank
from aedflow.report.views.rate_plots import build_scaling_plots
from aedflow.report.views.scatter import ScatterPlot
from aedflow.report.views.stability import build_phase_diagrams, build_stability_records

MAX_DISTANCE_ROWS = 500  # the matrix size is quadratic; distances.csv is always complete
MAX_FACETS = 150  # per material
PROBABILITY_UNIT = 1e-4
FACET_COLUMNS = ["surface", "layers", "surface_energy", "wulff_share"]  # optional in facets.csv


def build_page_data(analysis: Analysis, plots: dict[str, ScatterPlot]) -> dict[str, Any]:
    """Return the JSON-serializable data of all interactive views."""
    aeds, inlier_ranges = analysis.aeds, compute_inlier_ranges(analysis)
    materials = {row["name"]: row for row in _iter_material_records(analysis)}
    for row, name in enumerate(aeds.materials):
        materials[name] |= {"row": row, "aeds": _encode_histograms(aeds, row)}
    for name, configurations in pack_configurations(analysis).items():
        materials[name]["configurations"] = configurations
    for name, stability in build_stability_records(analysis).items():
        materials[name]["stability"] = stability
    for name, diagrams in build_phase_diagrams(analysis).items():
        materials[name]["phaseDiagrams"] = diagrams
    _add_bands(materials, analysis)
    _add_statistics(materials, analysis)
    _add_facets(materials, analysis)
    _add_dft_samples(materials, analysis)
    _add_steady_states(materials, analysis)
    distances = analysis.tables["distances"].to_numpy()
    return {
        "adsorbates": [
            {
                "name": name,
                "label": formatting.format_adsorbate_label(name),
                "color": formatting.get_color(index),
                "window": analysis.settings.windows.get(name),
                "inlierRange": inlier_ranges.get(name),
            }
            for index, name in enumerate(aeds.adsorbates)
        ],
        "speciesLabels": list(
            map(formatting.format_adsorbate_label, analysis.screening.species_names)
        ),
        "materials": [materials[name] for name in sort_materials_by_rank(analysis)],
        "validationMethod": get_validation_method(analysis),
        "validationLabels": formatting.VALIDATION_STATUS_LABELS if analysis.is_study else {},
        "transitionStates": serialize_transition_states(analysis),
        "referenceFacets": list(_iter_reference_facets(analysis)),
        "hasStructures": analysis.screening.structure_loader is not None,
        "binWidth": aeds.bin_width,
        "probabilityUnit": PROBABILITY_UNIT,
        "distances": distances.round(6).tolist() if len(distances) <= MAX_DISTANCE_ROWS else None,
        "distanceUnit": " eV" if analysis.settings.clustering.distance == "wasserstein" else "",
        "clustermap": _serialize_clustermap(analysis),
        "activity": build_activity_data(analysis),
        "scatterPlots": [asdict(plot) for plot in plots.values()],
        "scalingPlots": [asdict(plot) for plot in build_scaling_plots(analysis)],
    }


def _iter_material_records(analysis: Analysis) -> Iterator[dict[str, Any]]:
    columns = ["material", "formula", "status", "reason", "validation", "emae", "log"]
    columns += ["reference", "tested", "cluster", "cluster_support", "held_out_error"]
    columns += ["activity_rank", "activity_rank_low", "activity_rank_high"]
    rank_columns = ["material", "rank", "rank_low", "rank_high", "nearest_reference", "distance"]
    table = analysis.tables["materials"].filter(columns)
    for row in to_records(
        table.merge(analysis.tables["candidates"][rank_columns], "left", "material")
    ):
        name = row.pop("material")
        yield (
            row
            | _build_labels(name)
            | {
                "formula": format_material_label(row["formula"]),
                "composition": _infer_composition(name, row["formula"]),
                "log": str(row.get("log") or ""),
            }
        )


def _build_labels(name: str) -> dict[str, str]:
    return {
        "name": name,
        "label": format_material_label(name),
        "shortLabel": formatting.format_short_label(name),
    }


def _infer_composition(name: str, formula: str) -> dict[str, float]:
    """Return the composition for the search: from `formula`, else elements in `name` at zero."""
    tokens = [token.rstrip("0123456789") for token in re.findall(r"[A-Za-z\d]+", name)]
    name_elements = {symbol: 0.0 for token in tokens for symbol in parse_composition(token)}
    return parse_composition(formula) or name_elements


def _iter_reference_facets(analysis: Analysis) -> Iterator[dict[str, Any]]:
    """Yield facet references such as Cu(211), which can be overlaid like a material."""
    references, aeds = analysis.reference_catalysts, analysis.reference_aeds
    for name in references.facets:
        table = compute_aed_statistics(
            references.select_facet_rows(analysis.kept_configurations), [name], aeds.adsorbates
        )
        histograms = _encode_histograms(aeds, aeds.materials.index(name))
        yield _build_labels(name) | {"aeds": histograms, "statistics": _serialize_statistics(table)}


def _serialize_statistics(table: pd.DataFrame) -> list[dict[str, Any]]:
    return to_records(table.drop(columns=["adsorbate", "q25", "q75"]).round(6))


def _encode_histograms(aeds: AedHistograms, row: int) -> list[list[int] | None]:
    bins = aeds.first_bin + np.arange(aeds.probability.shape[2])
    return [_encode_histogram(bins, probability) for probability in aeds.probability[row]]


def _encode_histogram(bins: np.ndarray, probability: np.ndarray) -> list[int] | None:
    """Return the first occupied bin, then the heights, rounded up so that none becomes zero."""
    occupied = probability > 0
    if not occupied.any():
        return None
    first_bin = int(bins[occupied][0])
    heights = np.bincount(bins[occupied] - first_bin, probability[occupied]) / PROBABILITY_UNIT
    return [first_bin, *np.ceil(heights - 1e-9).astype(int).tolist()]


def _add_bands(materials: dict[str, Any], analysis: Analysis) -> None:
    """Add the lower and upper edge of each AED's uncertainty band, as histograms."""
    table, aeds = analysis.tables["aed"], analysis.aeds
    if "band_low" not in table:
        return
    bins = get_bin_indices(table["energy"], aeds.bin_width)
    edges = table[["band_low", "band_high"]].to_numpy().T
    groups: Any = table.groupby(["material", "adsorbate"]).indices
    for (name, adsorbate), rows in groups.items():
        bands = materials[name].setdefault("bands", [None] * len(aeds.adsorbates))
        bands[aeds.adsorbates.index(adsorbate)] = [
            _encode_histogram(bins[rows], edge[rows]) for edge in edges
        ]


def _add_statistics(materials: dict[str, Any], analysis: Analysis) -> None:
    table, adsorbates = analysis.tables["statistics"], analysis.aeds.adsorbates
    for row in _serialize_statistics(table):
        materials[row.pop("material")].setdefault("statistics", []).append(row)
    configurations = analysis.screening.configurations
    if (configurations["status"] == "kept").all():
        return
    counts = configurations.groupby(["material", "adsorbate", "status"]).size().to_dict()
    for name, material in materials.items():
        material["statusCounts"] = [
            ", ".join(
                f"{counts[name, adsorbate, status]} {status}"
                for status in STATUSES
                if (name, adsorbate, status) in counts
            )
            for adsorbate in adsorbates
        ]


def _add_facets(materials: dict[str, Any], analysis: Analysis) -> None:
    adsorbates = analysis.aeds.adsorbates
    facets: dict[str, dict[str, Any]] = defaultdict(dict)
    if (surfaces := analysis.tables.get("facets")) is not None:
        for row in to_records(surfaces.filter(["material", "facet", *FACET_COLUMNS])):
            row["surface"] = formatting.format_chemistry(row.get("surface") or "")
            facets[row.pop("material")][row["facet"]] = row | {"aeds": [None] * len(adsorbates)}
    if (table := analysis.tables.get("aed_facets")) is not None:
        bins = get_bin_indices(table["energy"], analysis.aeds.bin_width)
        heights = table["probability"].values
        groups: Any = table.groupby(["material", "facet", "adsorbate"]).indices
        for (name, facet, adsorbate), rows in groups.items():
            empty_record = {"facet": facet, "aeds": [None] * len(adsorbates)}
            histograms = facets[name].setdefault(facet, empty_record)["aeds"]
            histograms[adsorbates.index(adsorbate)] = _encode_histogram(
                bins[rows], np.asarray(heights[rows])
            )
    if analysis.activity:
        log_rates = analysis.activity.facets[["material", "facet", "log_rate"]]
        for name, facet, log_rate in log_rates.to_numpy():
            if facet in facets.get(name, {}):
                facets[name][facet]["logRate"] = round(log_rate, 3)
    for name, by_facet in facets.items():
        materials[name]["facets"] = list(by_facet.values())[:MAX_FACETS]
        materials[name]["facetCount"] = len(by_facet)
    for name, shape in analysis.wulff_shapes.items():
        materials[name]["wulff"] = {
            "faces": [[facet, corners.round(3).tolist()] for facet, corners in shape.faces],
            "areaFractions": [item for item in shape.area_fractions.items() if item[1] > 0],
        }


def _add_steady_states(materials: dict[str, Any], analysis: Analysis) -> None:
    if not (activity := analysis.activity) or activity.materials.empty:
        return
    names = activity.materials["material"]
    steps = [step.text for step in activity.reaction.steps]
    coverages = activity.material_coverages.loc[names, activity.reaction.species_names]
    rate_control = activity.material_rate_control.loc[names, steps]
    for index, row in enumerate(to_records(activity.materials)):
        materials[row["material"]] |= {
            "activitySummary": f"TOF {format_activity_summary(activity, row)}",
            "coverages": to_rounded_list(coverages.to_numpy()[index]),
            "rateControl": to_rounded_list(rate_control.to_numpy()[index]),
        }


def _add_dft_samples(materials: dict[str, Any], analysis: Analysis) -> None:
    if "validation" not in analysis.tables:
        return
    species_names = analysis.screening.species_names
    for row in to_records(get_finished_samples(analysis).round(4)):
        point = [species_names.index(row["adsorbate"]), row["dft_energy"], row["energy"]]
        materials[row["material"]].setdefault("dftSamples", []).append(point)
    samples = analysis.tables["validation"]
    for row in to_records(samples[samples["error"].isna()]):
        failure = f"{formatting.format_adsorbate_label(row['adsorbate'])} {row['sample']}: "
        failure += row.get("reason") or "failed"
        materials[row["material"]].setdefault("failedDftSamples", []).append(failure)


def _serialize_clustermap(analysis: Analysis) -> dict[str, Any] | None:
    if not analysis.aeds.materials:
        return None
    layout = build_clustermap_layout(analysis)
    heat_maps = []
    for heat_map in layout.heat_maps:
        image = BytesIO()
        imsave(image, heat_map.colormap(layout.color_norm(heat_map.probability)), format="png")
        heat_maps.append(
            {
                "adsorbate": analysis.aeds.adsorbates.index(heat_map.adsorbate),
                "range": [heat_map.low, heat_map.high],
                "image": encode_data_url(image.getvalue(), "png"),
                "overflowEdges": heat_map.overflow_edges,
            }
        )
    return {
        "materials": layout.materials,
        "links": [asdict(link) for link in layout.links],
        "bands": to_records(pd.DataFrame(layout.bands)),
        "heatMaps": heat_maps,
        "highlights": layout.highlights,
        "heightTicks": layout.height_ticks,
        "threshold": analysis.clustering.threshold,
        "maxLabeledRows": MAX_LABELED_ROWS,
        "maxProbability": float(layout.color_norm.vmax or 1),
    }

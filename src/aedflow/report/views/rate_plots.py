"""Build the scatter plots of rates, which have one point per material, and of scaling relations."""

from collections.abc import Iterator
from dataclasses import replace
from math import floor
from typing import Any

import numpy as np
import pandas as pd

from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.names import format_facet_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import (
    COLORS,
    MUTED_COLOR,
    PALE_COLOR,
    format_adsorbate_label,
    format_chemistry,
    format_distance_label,
    format_number,
    format_power_of_ten,
    format_rate,
    format_short_label,
    format_significant_digits,
)
from aedflow.report.html.base import to_records
from aedflow.report.views.activity import (
    LOG_RATE_LABEL,
    find_reference_material,
    format_byproducts,
    format_selectivity,
    get_facet_labels,
    has_selectivity,
    select_embedded_facets,
    select_ranked_materials,
)
from aedflow.report.views.outliers import select_outlier_rows
from aedflow.report.views.ranking import find_most_active
from aedflow.report.views.scatter import Curve, Point, ScatterPlot, Series
from aedflow.report.views.stability import has_stability_section, is_unstable
from aedflow.text import format_count

BINDING_REGIMES = ["strong", "weak"]
BINDING_SERIES = [Series("strong binding", COLORS[1]), Series("weak binding", COLORS[0])]
STABILITY_COLORS = {"stable": COLORS[2], "unknown": MUTED_COLOR, "unstable": COLORS[1]}
TRADEOFF_SERIES = [
    *(Series(f"Pareto-optimal, {name}", color) for name, color in STABILITY_COLORS.items()),
    *(Series(name, color, is_hollow=True) for name, color in STABILITY_COLORS.items()),
]
MAX_LOG_RATE_RANGE = 20  # decades; slower materials are drawn at the lower end of the axis
AXIS_MARGIN = 3  # decades below the slowest material
MAX_LABEL_CANDIDATES = 10
LEADER_COUNT = 12  # the fastest materials, which get a magnified view
MAX_INTERVALS = 12  # error bars, of the fastest materials
CURVE_MARGIN = 0.3  # eV that a volcano curve extends beyond the outermost points
MAX_SCALING_RELATIONS = 8
MAX_OUTLIER_LABELS = 5


def build_rate_plots(analysis: Analysis) -> dict[str, ScatterPlot]:
    """Return the plots that have data, by name."""
    activity = analysis.activity
    if not activity or activity.materials.empty:
        return {}
    ranked = select_ranked_materials(analysis)
    plots = [_build_volcano(analysis, activity, ranked)]
    if has_selectivity(activity):
        plots.append(_build_selectivity_plot(analysis, activity, ranked))
    plots.append(_build_similarity_plot(analysis, ranked))
    if has_stability_section(analysis):
        plots.append(_build_tradeoff_plot(analysis, ranked))
    return {plot.name: plot for plot in plots if plot.points}


def _get_min_log_rate(ranked: pd.DataFrame) -> int:
    return floor(ranked["log_rate"].max() - MAX_LOG_RATE_RANGE)


def _get_axis_minimum(ranked: pd.DataFrame) -> int:
    """Return the log rate at which error bars and curves end."""
    return max(_get_min_log_rate(ranked), floor(ranked["log_rate"].min() - AXIS_MARGIN))


def _build_rate_plot(
    analysis: Analysis, table: pd.DataFrame, name: str, title: str, x_label: str
) -> ScatterPlot:
    """Plot `log_rate` against the column `x`, colored by binding regime.

    `table` is sorted by rank. Its optional columns `series` and `size` set the points' style.
    """
    table = table[np.isfinite(table["x"].to_numpy(float))]
    min_log_rate = _get_min_log_rate(select_ranked_materials(analysis))
    rows = to_records(table)
    points = [
        Point(
            x=round(row["x"], 4),
            y=round(max(row["log_rate"], min_log_rate), 3),
            material=row["material"],
            label=format_short_label(row["material"])
            + (" ↓" if row["log_rate"] < min_log_rate else ""),
            tooltip=_format_tooltip(analysis, row),
            series=row["series"] if "series" in row else BINDING_REGIMES.index(row["binding"]),
            is_reference=bool(row["reference"]),
            size=row.get("size", 1),
        )
        for row in rows
    ]
    notes = []
    if clipped_count := int((table["log_rate"] < min_log_rate).sum()):
        notes.append(
            f"Drawn at {format_power_of_ten(min_log_rate)} s⁻¹: "
            f"{format_count(clipped_count, 'slower material')}."
        )
    top_candidate = find_most_active(analysis)
    reference = find_reference_material(analysis)
    first_names = {top_candidate and top_candidate.name, reference and reference["material"]}
    label_order = sorted(
        range(len(points)), key=lambda index: points[index].material not in first_names
    )
    return ScatterPlot(
        name,
        title,
        x_label,
        LOG_RATE_LABEL,
        points,
        BINDING_SERIES,
        label_order[:MAX_LABEL_CANDIDATES],
        notes=notes,
        leader_count=LEADER_COUNT if len(points) > LEADER_COUNT else 0,
    )


def _format_tooltip(analysis: Analysis, row: dict[str, Any]) -> str:
    assert analysis.activity
    details = [format_rate(row["log_rate"])]
    if selectivity := format_selectivity(analysis.activity, row):
        details.append(f"selectivity {selectivity}")
    if row.get("overpotential") is not None:
        details.append(f"overpotential {format_number(row['overpotential'])} V")
    if row.get("cost") is not None:
        details.append(f"{format_significant_digits(row['cost'])} USD/kg")
    return f"{format_short_label(row['material'])}: {', '.join(details)}"


def _build_volcano(
    analysis: Analysis, activity: ActivityResults, ranked: pd.DataFrame
) -> ScatterPlot:
    x_label = _format_free_energy_label(activity.reaction.descriptor)
    table = ranked.assign(x=ranked["descriptor_energy"])
    plot = _build_rate_plot(analysis, table, "volcano", "Volcano", x_label)
    min_log_rate = _get_axis_minimum(ranked)
    leaders = ranked.head(MAX_INTERVALS).dropna(subset="log_rate_high")
    lower_bounds = leaders["log_rate_low"].fillna(min_log_rate).clip(lower=min_log_rate)
    upper_bounds = leaders["log_rate_high"].clip(lower=min_log_rate)
    bounds = zip(lower_bounds.round(2), upper_bounds.round(2), strict=True)
    intervals = dict(zip(leaders["material"], bounds, strict=True))
    notes = []
    if intervals:
        subject = f" of the first {MAX_INTERVALS}" if len(ranked) > MAX_INTERVALS else ""
        is_cut = (lower_bounds == min_log_rate).any()
        suffix = ", cut off at the bottom" if is_cut else ""
        notes.append(f"Bars are the 90% intervals{subject}{suffix}.")
    return replace(
        plot,
        points=[replace(point, interval=intervals.get(point.material)) for point in plot.points],
        curves=list(_generate_volcano_curves(activity, table)),
        notes=notes + plot.notes,
    )


def _generate_volcano_curves(activity: ActivityResults, table: pd.DataFrame) -> Iterator[Curve]:
    """Yield the curves of the scaling relations, cropped to the region of the points."""
    if not activity.scaling:
        return
    min_log_rate = _get_axis_minimum(table)
    curves = activity.scaling.volcano_curves.items()
    for (facet_kind, curve), color in zip(curves, (MUTED_COLOR, COLORS[3]), strict=False):
        x, y = curve
        is_visible = (
            (x >= table["x"].min() - CURVE_MARGIN)
            & (x <= table["x"].max() + CURVE_MARGIN)
            & (y >= min_log_rate)
        )
        if is_visible.sum() > 1:
            label = f"{facet_kind or 'surface'} on the scaling relations"
            yield Curve(label, color, curve[:, is_visible].T.round(3).tolist())


def _build_selectivity_plot(
    analysis: Analysis, activity: ActivityResults, ranked: pd.DataFrame
) -> ScatterPlot:
    x_label = f"Selectivity to {format_chemistry(activity.reaction.product)} (%)"
    is_undefined = ranked["consumes_byproducts"].astype(bool)
    table = ranked.assign(x=100 * ranked["selectivity"].mask(is_undefined))
    plot = _build_rate_plot(analysis, table, "selectivity", "Rate vs. selectivity", x_label)
    if not is_undefined.any():
        return plot
    count = format_count(int(is_undefined.sum()), "material")
    note = f"Not drawn: {count} with a net consumption of {format_byproducts(activity)}."
    return replace(plot, notes=[*plot.notes, note])


def _build_similarity_plot(analysis: Analysis, ranked: pd.DataFrame) -> ScatterPlot:
    distances = analysis.tables["candidates"].set_index("material")["distance"]
    table = ranked.assign(x=ranked["material"].map(distances))
    x_label = format_distance_label(
        "AED distance to the nearest reference", analysis.settings.clustering.distance
    )
    plot = _build_rate_plot(analysis, table, "rate_similarity", "Rate vs. AED similarity", x_label)
    reference = find_reference_material(analysis)
    if not reference or not plot.points:
        return plot
    y = max(reference["log_rate"], _get_min_log_rate(ranked))
    line = [[0, y], [max(point.x for point in plot.points), y]]
    label = f"rate of {format_short_label(reference['material'])}"
    return replace(plot, curves=[Curve(label, MUTED_COLOR, line)])


def _build_tradeoff_plot(analysis: Analysis, ranked: pd.DataFrame) -> ScatterPlot:
    """Plot rate against cost, with selectivity as the size and stability as the color."""
    assert analysis.activity
    is_optimal = ranked["is_pareto_optimal"].fillna(False).to_numpy(bool)
    stability_indices = np.select([ranked["is_stable"].isna(), is_unstable(ranked)], [1, 2], 0)
    table = ranked.assign(
        x=np.log10(ranked["cost"].astype(float)),
        series=stability_indices + np.where(is_optimal, 0, len(STABILITY_COLORS)),
    )
    notes = ["Color is stability; hollow points are dominated."]
    if has_selectivity(analysis.activity):
        table["size"] = (0.7 + 0.9 * table["selectivity"].fillna(0).clip(0, 1)).round(2)
        notes.append("Larger points are more selective.")
    if unpriced_count := int(table["x"].isna().sum()):
        notes.append(f"Not drawn: {format_count(unpriced_count, 'material')} without a price.")
    title, x_label = (
        "Rate, selectivity, stability and cost",
        "log₁₀(cost of the elements / USD kg⁻¹)",
    )
    plot = _build_rate_plot(analysis, table, "tradeoff", title, x_label)
    optimal = [
        index
        for index, point in enumerate(plot.points)
        if not TRADEOFF_SERIES[point.series].is_hollow
    ]
    return replace(
        plot,
        series=TRADEOFF_SERIES,
        label_order=list(dict.fromkeys(optimal + plot.label_order))[:MAX_LABEL_CANDIDATES],
        notes=notes + plot.notes,
    )


def build_scaling_plots(analysis: Analysis) -> list[ScatterPlot]:
    """Plot each adsorbate's free energy against the descriptor's, with one point per facet."""
    activity = analysis.activity
    if not activity or not activity.scaling:
        return []
    reaction, scaling, facets = activity.reaction, activity.scaling, activity.facets
    embedded_rows = np.array(select_embedded_facets(analysis))
    rows = embedded_rows[_get_inlier_mask(analysis, activity)[embedded_rows]]
    if not len(rows):
        return []
    notes = []
    if omitted_count := len(embedded_rows) - len(rows):
        notes.append(
            f"Not drawn: {format_count(omitted_count, 'facet')} with energies far from all others."
        )
    labels, keys = get_facet_labels(activity), facets[["material", "facet"]].to_numpy()
    x = facets[f"free_energy_{reaction.descriptor}"].round(3).to_numpy()
    adsorbates = [name for name in reaction.adsorbates if name != reaction.descriptor]
    plots = []
    for name in adsorbates[:MAX_SCALING_RELATIONS]:
        column = reaction.adsorbates.index(name)
        y = facets[f"free_energy_{name}"].round(3).to_numpy()
        slope, intercept = scaling.slopes[column], scaling.intercepts[column]
        r_squared = 1 - np.var(y - slope * x) / np.var(y) if np.ptp(y) else 1
        points = [
            Point(
                x[row],
                y[row],
                keys[row, 0],
                format_short_label(labels[row]),
                labels[row],
                series=int(scaling.is_outlier[row, column]),
                facet=format_facet_label(*keys[row]),
            )
            for row in rows
        ]
        line = Curve(
            f"slope {format_number(slope)}, intercept {format_number(intercept)} eV, "
            f"R² = {format_number(r_squared)}",
            MUTED_COLOR,
            [[end, slope * end + intercept] for end in (x[rows].min(), x[rows].max())],
        )
        outliers = [index for index, point in enumerate(points) if point.series]
        plots.append(
            ScatterPlot(
                "scaling",
                f"{format_adsorbate_label(name)} vs. {format_adsorbate_label(reaction.descriptor)}",
                _format_free_energy_label(reaction.descriptor),
                _format_free_energy_label(name),
                points,
                [Series("", PALE_COLOR), Series("outlier", COLORS[3])],
                outliers[:MAX_OUTLIER_LABELS],
                [line],
                notes,
            )
        )
    return plots


def _get_inlier_mask(analysis: Analysis, activity: ActivityResults) -> np.ndarray:
    """Return a facet mask that omits outliers, which would stretch the axes."""
    outliers = select_outlier_rows(analysis.tables["lowest"], analysis)
    outliers = outliers[outliers["adsorbate"].isin(activity.reaction.adsorbates)]
    keys = [name for name in ("material", "facet") if name in outliers]
    return ~activity.facets.set_index(keys).index.isin(outliers.set_index(keys).index)


def _format_free_energy_label(adsorbate: str) -> str:
    return f"ΔG({format_adsorbate_label(adsorbate)}) (eV)"

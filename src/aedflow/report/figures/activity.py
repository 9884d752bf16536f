"""Plot the rates, coverages, degrees of rate control, free-energy diagrams and scaling."""

import math
from collections.abc import Iterator
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aedflow.analysis.activity.results import ActivityResults
from aedflow.analysis.pipeline import Analysis
from aedflow.report.figures.scatter import draw_scatter, plot_scatter
from aedflow.report.formatting import (
    COLORS,
    MUTED_COLOR,
    PALE_COLOR,
    TEXT_COLOR,
    format_adsorbate_label,
    format_chemistry,
    format_number,
    format_rate,
    format_short_label,
)
from aedflow.report.views import activity as activity_view
from aedflow.report.views.rate_plots import build_rate_plots, build_scaling_plots
from aedflow.report.views.scatter import ScatterPlot

ACTIVITY_FIGURES = [
    "volcano",
    "selectivity",
    "rate_similarity",
    "tradeoff",
    "coverages",
    "diagrams",
    "scaling",
]
TITLE_WIDTH = 70  # characters
MAX_DIAGRAMS = 4
MAX_COVERAGE_ROWS = 12  # the most active materials, besides the references
MIN_ANNOTATED_VALUE = 0.005


def generate_activity_figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    """Yield the name and figure of each activity plot that has data."""
    activity = analysis.activity
    if not activity or activity.materials.empty:
        return
    title = format_chemistry(f"{activity.reaction.title}\n")
    title += fill(activity_view.format_conditions(activity), TITLE_WIDTH)
    for name, plot in build_rate_plots(analysis).items():
        yield name, plot_scatter(plot, title)
    yield "coverages", _plot_coverages_and_rate_control(analysis, activity)
    yield "diagrams", _plot_diagrams(activity, activity_view.find_reference_facet(analysis))
    if scaling_plots := build_scaling_plots(analysis):
        yield "scaling", _plot_scaling_relations(scaling_plots)


def _plot_coverages_and_rate_control(analysis: Analysis, activity: ActivityResults) -> Figure:
    """Plot both quantities as heat maps, for the leading materials and references."""
    ranked = activity_view.select_ranked_materials(analysis)
    references = ranked.loc[ranked["reference"].astype(bool), "material"]
    names = list(
        dict.fromkeys([*ranked["material"][:MAX_COVERAGE_ROWS], *references[:MAX_COVERAGE_ROWS]])
    )
    coverages = activity.material_coverages.loc[names].rename(columns=format_adsorbate_label)
    coverages["free sites"] = 1 - coverages.sum(axis=1)
    rate_control = activity.material_rate_control.loc[names].rename(columns=format_chemistry)
    panels = {"Coverage": coverages, "Degree of rate control": rate_control}
    panels = {title: _drop_negligible_columns(table) for title, table in panels.items()}
    figure = Figure(figsize=(7.2, 1.6 + 0.2 * len(names)), layout="constrained")
    widths = [max(table.shape[1], 3) for table in panels.values()]
    grid = figure.subplots(1, 2, sharey=True, width_ratios=widths)
    for axes, (title, table) in zip(grid, panels.items(), strict=True):
        _draw_heat_map(axes, table)
        axes.set_title(title)
    grid[0].set_yticks(range(len(names)), map(format_short_label, names))
    return figure


def _drop_negligible_columns(table: pd.DataFrame) -> pd.DataFrame:
    is_relevant = (table.abs() >= MIN_ANNOTATED_VALUE).any()
    return table.loc[:, is_relevant] if is_relevant.any() else table


def _draw_heat_map(axes: Axes, table: pd.DataFrame) -> None:
    values = table.to_numpy(float)
    axes.imshow(values, cmap="RdBu", vmin=-1.2, vmax=1.2, aspect="auto")
    axes.set_xticks(
        range(table.shape[1]), table.columns, rotation=35, ha="right", rotation_mode="anchor"
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for row, column in np.argwhere(abs(values) >= MIN_ANNOTATED_VALUE):
        value = values[row, column]
        color = "white" if abs(value) > 0.65 else TEXT_COLOR
        axes.text(
            column,
            row,
            format_number(value),
            ha="center",
            va="center",
            size=6,
            color=color,
            in_layout=False,
        )


def _plot_diagrams(activity: ActivityResults, reference_row: int | None) -> Figure:
    """Plot the diagram of each top material's best facet over that of the reference."""
    best_rows = {activity.facets["material"][row]: row for row in activity.best_facet_rows}
    rows = [best_rows[name] for name in activity.materials["material"] if name in best_rows]
    rows = [row for row in rows if row != reference_row][:MAX_DIAGRAMS] or [0]
    column_count, row_count = min(len(rows), 2), math.ceil(len(rows) / 2)
    figure = Figure(figsize=(7.2, 0.5 + 2.4 * row_count), layout="constrained")
    grid = figure.subplots(row_count, column_count, squeeze=False).ravel()
    labels = activity_view.get_facet_labels(activity)
    states = activity_view.get_state_labels(activity)
    transition_states = activity_view.get_transition_state_energies(activity)
    barriers = activity_view.compute_forward_barriers(activity)
    route = [index for index, _ in activity.reaction.route]
    sources = activity_view.pivot_by_facet(activity, "source", is_by_step=True)[:, route]
    is_estimated = np.isfinite(transition_states) & activity_view.is_estimated_barrier(
        activity, sources
    )
    for axes, row in zip(grid, rows, strict=False):
        for facet_row, color in {reference_row: PALE_COLOR, row: COLORS[0]}.items():
            if facet_row is None:
                continue
            rate = format_rate(activity.facets["log_rate"][facet_row])
            _draw_energy_profile(
                axes,
                activity.diagram.state_energies[facet_row],
                transition_states[facet_row],
                is_estimated[facet_row],
                color,
                f"{format_short_label(labels[facet_row])}: {rate}",
            )
        for step in np.flatnonzero(np.isfinite(transition_states[row])):
            axes.annotate(
                format_number(barriers[row, step]),
                (step + 0.5, transition_states[row, step]),
                (0, 3),
                textcoords="offset points",
                ha="center",
                size=6,
                bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.3},
            )
        axes.margins(y=0.1)
        axes.set_xticks(range(len(states)), states, rotation=35, ha="right", rotation_mode="anchor")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, columnspacing=1, fontsize=6.5)
    for unused in grid[len(rows) :]:
        unused.remove()
    note = "At zero coverage."
    if np.isfinite(transition_states[rows]).any():
        note += (
            " Numbers are barriers in eV: dashed if estimated, solid if computed or tabulated "
            "(rate_control.csv)."
        )
    figure.supxlabel(note, size=7, color=MUTED_COLOR)
    figure.supylabel(activity_view.format_diagram_axis_label(activity), size=8)
    return figure


def _draw_energy_profile(
    axes: Axes,
    state_energies: np.ndarray,
    transition_states: np.ndarray,
    is_estimated: np.ndarray,
    color: str,
    label: str,
) -> None:
    positions = np.arange(len(state_energies))
    axes.hlines(
        state_energies, positions - 0.25, positions + 0.25, color=color, linewidth=2, label=label
    )
    for step, peak in enumerate(transition_states):
        before, after = state_energies[step : step + 2]
        middle = peak if np.isfinite(peak) else (before + after) / 2
        axes.plot(
            step + np.array([0.25, 0.5, 0.75]),
            [before, middle, after],
            "--" if is_estimated[step] else "-",
            color=color,
            linewidth=0.7,
        )


def _plot_scaling_relations(plots: list[ScatterPlot]) -> Figure:
    figure = Figure(figsize=(max(7.2, 2.2 * len(plots)), 2.7), layout="constrained")
    cell_size = figure.get_size_inches() / (len(plots), 1)
    for axes, plot in zip(figure.subplots(1, len(plots), squeeze=False)[0], plots, strict=True):
        draw_scatter(axes, plot, cell_size)
        axes.set_title(plot.curves[0].label.replace(", R²", "\nR²"), size=7.5)
    if notes := plots[0].notes:
        figure.supxlabel(" ".join(notes), size=7, color=MUTED_COLOR)
    return figure

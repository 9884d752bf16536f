"""Draw a `ScatterPlot` with Matplotlib."""

from dataclasses import replace
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aedflow.report.formatting import BORDER_COLOR, TEXT_COLOR
from aedflow.report.views.scatter import ScatterPlot

REQUIRED_LABEL_COUNT = 5  # the first labels, which may cover several points
NOTE_WIDTH = 95  # characters
LABEL_FONT_SIZE = 6.5  # pt
# Candidate positions of a label's near end relative to its point, in pt, the closest first.
LABEL_OFFSETS = [(5, 5), (5, -5), (14, 13), (14, -13), (30, 4), (30, -22), (12, -31)]
LABEL_OFFSETS += [(30, 14), (45, -8), (45, -34), (20, -44), (60, 6), (60, -18)]
AXES_AREA_FRACTION = 0.75  # of the width and height of its grid cell, after the layout


def plot_scatter(plot: ScatterPlot, title: str) -> Figure:
    """Return a figure of `plot` and of any leaders, with its legend and notes below it."""
    panel_count = 2 if plot.leader_count else 1
    figure = Figure(figsize=(7.2 if plot.leader_count else 5.4, 4.1), layout="constrained")
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    cell_size = figure.get_size_inches() / (panel_count, 1)
    if plot.leader_count:
        others = [index for index in plot.label_order if index >= plot.leader_count]
        draw_scatter(panels[0], replace(plot, label_order=others), cell_size)
        leaders = [replace(point, interval=None) for point in plot.points[: plot.leader_count]]
        order = list(range(len(leaders)))
        draw_scatter(
            panels[1], replace(plot, points=leaders, label_order=order, curves=[]), cell_size
        )
        panels[0].set_title("(a) All materials", loc="left")
        panels[1].set_title(f"(b) The {len(leaders)} most active", loc="left")
    else:
        draw_scatter(panels[0], plot, cell_size)
    figure.suptitle(title, size=8.5)
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        title=fill(" ".join(plot.notes), NOTE_WIDTH) or None,
    )
    return figure


def draw_scatter(axes: Axes, plot: ScatterPlot, cell_size: np.ndarray) -> None:
    """Draw `plot` on `axes`, whose grid cell has the width and height `cell_size`, in inches."""
    coordinates = np.array([(point.x, point.y) for point in plot.points])
    x, y = coordinates.T
    areas = (18 if len(coordinates) < 200 else 6) * np.square([point.size for point in plot.points])
    for point in plot.points:
        if point.interval:
            axes.plot([point.x] * 2, point.interval, color=BORDER_COLOR, linewidth=1.2, zorder=0)
    for index, series in enumerate(plot.series):
        is_member = np.array([point.series == index for point in plot.points])
        if is_member.any():
            axes.scatter(
                x[is_member],
                y[is_member],
                s=areas[is_member],
                facecolors="white" if series.is_hollow else series.color,
                edgecolors=series.color,
                linewidths=0.8 if series.is_hollow else 0,
                label=series.label,
                zorder=2 - index / 10,
            )
    is_reference = np.array([point.is_reference for point in plot.points])
    if is_reference.any():
        axes.scatter(
            x[is_reference],
            y[is_reference],
            s=(np.sqrt(areas[is_reference]) + 2.5) ** 2,
            facecolors="none",
            edgecolors=TEXT_COLOR,
            linewidths=0.7,
            label="reference",
            zorder=3,
        )
    for curve in plot.curves:
        axes.plot(
            *np.transpose(curve.points), color=curve.color, lw=0.8, zorder=1, label=curve.label
        )
    axes.margins(0.08)  # leaves room for labels
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    _annotate_points(axes, plot, coordinates, 72 * AXES_AREA_FRACTION * cell_size)


def _annotate_points(
    axes: Axes, plot: ScatterPlot, coordinates: np.ndarray, axes_size: np.ndarray
) -> None:
    """Label points where they cover the least, and never a label. `axes_size` is in pt."""
    lower, upper = np.transpose([axes.get_xlim(), axes.get_ylim()])
    positions = (coordinates - lower) / (upper - lower) * axes_size
    curve_points = np.reshape([point for curve in plot.curves for point in curve.points], (-1, 2))
    obstacles = np.vstack([positions, (curve_points - lower) / (upper - lower) * axes_size])
    label_boxes: list[tuple[np.ndarray, np.ndarray]] = []  # center and half size
    for index in plot.label_order:
        label = plot.points[index].label
        half_size = np.array([0.33 * len(label), 0.55]) * LABEL_FONT_SIZE
        placements = []
        for offset in [(side * dx, dy) for dx, dy in LABEL_OFFSETS for side in (1, -1)]:
            center = positions[index] + offset + (np.sign(offset[0]) * half_size[0], 0)
            is_inside = (abs(center - axes_size / 2) + half_size < axes_size / 2 + 3).all()
            has_overlap = any(
                (abs(center - other) < half_size + other_size).all()
                for other, other_size in label_boxes
            )
            if is_inside and not has_overlap:
                covered_count = (abs(obstacles - center) < half_size + 2).all(axis=1).sum()
                placements.append((covered_count, offset, center))
        if not placements:
            continue
        covered_count, offset, center = min(placements, key=lambda placement: placement[0])
        if covered_count > 1 and len(label_boxes) >= REQUIRED_LABEL_COUNT:
            continue
        label_boxes.append((center, half_size))
        is_right = offset[0] > 0
        connector = {"arrowstyle": "-", "lw": 0.4, "shrinkA": 0, "relpos": (int(not is_right), 0.5)}
        axes.annotate(
            label,
            tuple(coordinates[index]),
            offset,
            textcoords="offset points",
            ha="left" if is_right else "right",
            va="center",
            size=LABEL_FONT_SIZE,
            arrowprops=connector if abs(offset[0]) > LABEL_OFFSETS[0][0] else None,
        )

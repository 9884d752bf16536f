"""Plot the figures of one cluster set, after Figs. 1 to 6 of Jäger et al."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from ase.data import chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from aedflow.nanoclusters.geometry.scans import sample_scan_positions
from aedflow.nanoclusters.report.learning import DESCRIPTOR_LABELS
from aedflow.nanoclusters.report.results import NanoclusterResults
from aedflow.nanoclusters.report.tables import (
    MISSED_MINIMUM_TOLERANCE,
    RELAXED_SITES_LABEL,
    ClusterSetResult,
    compute_accuracy_metrics,
    iter_site_images,
)
from aedflow.nanoclusters.surrogate.dataset import POSITION_COLUMNS
from aedflow.report.formatting import MUTED_COLOR, TEXT_COLOR, format_short_label, get_color

FIGURE_WIDTH = 9.0  # inches
MAP_POINTS = 2500
MASK_COLOR = "0.85"


def generate_set_figures(
    set_result: ClusterSetResult, results: NanoclusterResults
) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each plot of a set."""
    yield "map", plot_energy_map(set_result, results)
    if set_result.model:
        yield "learning", plot_learning_curves(set_result, results.target_error)
        yield "parity", plot_parity(set_result)


def plot_energy_map(set_result: ClusterSetResult, results: NanoclusterResults) -> Figure:
    """Plot the set's top-ranked cluster, and its sites and H energies from the top and the side."""
    short_names = {f"{set_result.name}/{name}": name for name in set_result.data.clusters}
    full_name = next(name for name in results.clusters if name in short_names)
    cluster = set_result.data.clusters[short_names[full_name]]
    shift = set_result.free_energy_shift
    points = results.points[results.points["cluster"] == full_name]
    if set_result.model:
        positions = sample_scan_positions(cluster, MAP_POINTS, 0)
        predictions = set_result.model.predict(cluster, positions)
        energies = mask_extrapolations(predictions, points) + (shift or 0)
    else:
        positions = points[POSITION_COLUMNS].to_numpy()
        energies = points["energy"].to_numpy(float) + (shift or 0)
    site_images = iter_site_images(cluster, points.dropna(subset="free_energy"))
    sites = np.reshape(
        [(*position, energy) for energy, images in site_images for position in images], (-1, 4)
    )
    center = cluster.positions.mean(axis=0)
    rotation = np.linalg.svd(cluster.positions - center)[2].T
    rotation[:, 2] *= np.linalg.det(rotation)  # exclude a reflection
    atom_positions = (cluster.positions - center) @ rotation
    hydrogen_positions = (positions - center) @ rotation
    sites[:, :3] = (sites[:, :3] - center) @ rotation

    figure = Figure(figsize=(FIGURE_WIDTH, 3.5), layout="constrained")
    structure_axes, *view_axes = figure.subplots(1, 3, sharex=True, sharey=True)
    for atom_index in atom_positions[:, 2].argsort():
        atomic_number = cluster.numbers[atom_index]
        disc = Circle(
            atom_positions[atom_index, :2],
            0.8 * covalent_radii[atomic_number],
            fc=jmol_colors[atomic_number],
            ec=TEXT_COLOR,
        )
        structure_axes.add_patch(disc).set_linewidth(0.4)
    for atomic_number in np.unique(cluster.numbers):
        style = {
            "color": jmol_colors[atomic_number],
            "markeredgecolor": TEXT_COLOR,
            "markeredgewidth": 0.4,
        }
        structure_axes.plot([], [], "o", label=chemical_symbols[atomic_number], **style)
    structure_axes.set(title=format_short_label(short_names[full_name]), ylabel="y (Å)")
    max_energy = np.nanquantile(np.append(energies, 0), 0.95)
    color_norm = Normalize(np.nanmin([*energies, *sites[:, 3], 0]), max_energy)
    marker_size = 5500 / np.ptp(atom_positions[:, 0]).clip(5) ** 2
    for axes, (vertical_axis, depth_axis), title in zip(
        view_axes, ((1, 2), (2, 1)), ("Top", "Side"), strict=True
    ):
        order = energies.argsort()[::-1]  # masked points first, and the lowest on top
        facing = 1 if vertical_axis == 1 else -1
        order = order[hydrogen_positions[order, depth_axis] * facing > 0]
        x, y = hydrogen_positions[order, 0], hydrogen_positions[order, vertical_axis]
        if (is_masked := np.isnan(energies[order])).any():
            label = "extrapolated" if set_result.model else "no energy"
            axes.scatter(x[is_masked], y[is_masked], marker_size, MASK_COLOR, lw=0, rasterized=True)
            axes.plot([], [], "s", color=MASK_COLOR, label=label)
        scatter = axes.scatter(
            x, y, marker_size, energies[order], norm=color_norm, lw=0, rasterized=True
        )
        _mark_sites(
            axes,
            sites[sites[:, depth_axis] * facing > -0.1],
            vertical_axis,
            results.settings.window,
        )
        axes.set(title=title, ylabel=f"{'xyz'[vertical_axis]} (Å)")
    for axes in (structure_axes, *view_axes):
        axes.set(aspect="equal", xlabel="x (Å)")
        axes.locator_params(nbins=6, integer=True)
    source = "Predicted" if set_result.model else "Computed"
    quantity = "ΔE" if shift is None else "ΔG"
    figure.colorbar(
        scatter, ax=view_axes, label=f"{source} {quantity} (eV)", shrink=0.8, extend="max"
    )
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=6)
    return figure


def mask_extrapolations(predictions: pd.DataFrame, points: pd.DataFrame) -> np.ndarray:
    """Return the predicted ΔE on one cluster, with NaN where the regression extrapolates.

    Its own flag misses some. The relaxed sites among the computed `points` are the minima, so a
    prediction far below all of them is an extrapolation too.
    """
    is_masked = predictions["extrapolation"]
    if points.loc[points["role"] == "site", "energy"].notna().any():
        lower_bound = points["energy"].min() - MISSED_MINIMUM_TOLERANCE
        is_masked = is_masked | (predictions["energy"] < lower_bound)
    return predictions["energy"].mask(is_masked).to_numpy()


def _mark_sites(axes: Axes, sites: np.ndarray, vertical_axis: int, window: float) -> None:
    """Draw a marker for each row of `sites`, which has the columns x, y, z and ΔG."""
    is_near = np.abs(sites[:, 3]) <= window
    categories = [
        ("other site", ~is_near, "o", 3.5),
        (f"site with |ΔG| ≤ {window:g} eV", is_near, "*", 9),
    ]
    for label, mask, marker, size in categories:
        if mask.any():
            style: dict[str, Any] = {
                "color": "white",
                "markeredgecolor": TEXT_COLOR,
                "markeredgewidth": 0.6,
            }
            axes.plot(
                sites[mask, 0], sites[mask, vertical_axis], marker, ms=size, label=label, **style
            )


def plot_learning_curves(set_result: ClusterSetResult, target_error: float) -> Figure:
    """Plot the learning curves by descriptor and sampling strategy, and the similarity profile."""
    figure = Figure(figsize=(FIGURE_WIDTH, 2.9), layout="constrained")
    curve_axes, similarity_axes, sampling_axes = figure.subplots(1, 3)
    learning_results = {
        DESCRIPTOR_LABELS[name][0]: result for name, result in set_result.learning_results.items()
    }
    _draw_curves(
        curve_axes,
        {name: result["curve"] for name, result in learning_results.items()},
        target_error,
    )
    curve_axes.set_title("By descriptor")
    for index, (name, result) in enumerate(learning_results.items()):
        distance, mean, std = map(np.array, result["similarity"].values())
        similarity_axes.plot(
            distance, mean, "o-", ms=3, lw=1, color=_get_series_color(index), label=name
        )
        low = np.maximum(mean - std, 0)
        similarity_axes.fill_between(
            distance, low, mean + std, color=_get_series_color(index), alpha=0.08, lw=0
        )
    similarity_axes.set(
        title="The most similar pairs of points",
        xlabel="Relative descriptor distance",
        ylabel="Difference in ΔE (eV), mean ± σ",
    )
    similarity_axes.legend()
    sampling_curves = set_result.experiments["sampling"]
    if set_result.rounds:
        sizes, errors = (
            [record[key] for record in set_result.rounds] for key in ("labels", "error")
        )
        sampling_curves = {"active, on the check points": {"size": sizes, "error": errors}}
    if sampling_curves:
        _draw_curves(sampling_axes, sampling_curves, target_error)
        sampling_axes.set_title("By sampling strategy")
    else:
        sampling_axes.set_axis_off()
    return figure


def plot_parity(set_result: ClusterSetResult) -> Figure:
    """Plot predicted against computed energies, with histograms, for each predicted subset."""
    figure = Figure(figsize=(FIGURE_WIDTH, 3.5), layout="constrained")
    column_count = max(4, len(set_result.parity_tables))
    panels = figure.subplots(2, column_count, sharex="col", height_ratios=[2.6, 1])
    for (parity_axes, histogram_axes), (label, table) in zip(
        panels.T, set_result.parity_tables.items(), strict=False
    ):
        shift = (set_result.free_energy_shift or 0) if label == RELAXED_SITES_LABEL else 0
        _draw_parity(parity_axes, histogram_axes, table, shift)
        parity_axes.set_title(
            f"{label[0].upper()}{label[1:]}\nMAE {compute_accuracy_metrics(table)['mae']:.3f} eV"
        )
        histogram_axes.set_xlabel(f"Computed {'ΔG' if label == RELAXED_SITES_LABEL else 'ΔE'} (eV)")
    for axes in panels[:, len(set_result.parity_tables) :].flat:
        axes.set_axis_off()
    panels[0, 0].set_ylabel("Predicted (eV)")
    panels[0, 0].legend(handletextpad=0, markerscale=2)
    panels[1, 0].set_ylabel("Points")
    panels[1, 0].legend()
    return figure


def _get_series_color(index: int) -> str:
    return get_color(index) if index < 6 else MUTED_COLOR


def _draw_curves(axes: Axes, curves: dict[str, dict[str, Any]], target_error: float) -> None:
    for index, (name, curve) in enumerate(curves.items()):
        axes.loglog(*curve.values(), "o-", ms=3, lw=1, color=_get_series_color(index), label=name)
    axes.axhline(target_error, color=MUTED_COLOR, lw=0.6, ls="--", label=f"{target_error:g} eV")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        # A short logarithmic axis could contain only one of the ticks 1, 2, 5, 10 and so on.
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5))
            if high > 10 * low
            else MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3)
        )
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel="Training points", ylabel="Mean absolute error (eV)")
    axes.legend()


def _draw_parity(
    parity_axes: Axes, histogram_axes: Axes, table: pd.DataFrame, shift: float
) -> None:
    computed, predicted = table["label"] + shift, table["energy"] + shift
    for index, name in enumerate(("interpolated", "extrapolated")):
        rows = table["extrapolation"] == bool(index)
        parity_axes.scatter(
            computed[rows], predicted[rows], 5, get_color(index), lw=0, label=name, rasterized=True
        )
    edges = np.histogram_bin_edges([*computed, *predicted], 25).tolist()
    diagonal = [edges[0], edges[-1]]  # gives both axes the same range
    parity_axes.plot(diagonal, diagonal, color=MUTED_COLOR, lw=0.6, ls="--")
    histogram_axes.hist(computed, edges, color=MUTED_COLOR, alpha=0.35, label="computed")
    histogram_axes.hist(predicted, edges, color=get_color(0), histtype="step", label="predicted")

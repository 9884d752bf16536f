"""Plot the candidate ranking, the AEDs and the clustermap (Pisal et al., Figs. 3, 4 and S1)."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import (
    BORDER_COLOR,
    MUTED_COLOR,
    PALE_COLOR,
    TEXT_COLOR,
    format_adsorbate_label,
    format_distance_label,
    format_percent,
    format_short_label,
    get_color,
)
from aedflow.report.views.clustermap import (
    MAX_LABELED_ROWS,
    ClustermapLayout,
    build_clustermap_layout,
)

MAX_CANDIDATES_SHOWN = 20
MAX_AEDS_SHOWN = 6
MAX_ROWS_HEIGHT = 7.2  # inches, so that the clustermap fits one page
TOP_MARGIN = 0.75  # inches, for the color bars
BOTTOM_MARGIN = 0.75  # inches, for the axes


def plot_candidates(analysis: Analysis) -> Figure:
    """Plot the top candidates' distances to their references, and their rank intervals."""
    candidates = analysis.tables["candidates"].head(MAX_CANDIDATES_SHOWN)
    rows, metric = np.arange(len(candidates)), analysis.settings.clustering.distance
    figure = Figure(figsize=(7.2, 1.2 + 0.22 * len(candidates)), layout="constrained")
    distance_axes, rank_axes = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
    if metric == "wasserstein":  # only this metric is a mean of per-adsorbate distances
        offsets = np.zeros(len(candidates))
        for name in analysis.compared_adsorbates:
            contribution = candidates[f"distance_{name}"].to_numpy() / len(
                analysis.compared_adsorbates
            )
            color = get_color(analysis.aeds.adsorbates.index(name))
            distance_axes.barh(
                rows, contribution, 0.66, offsets, color=color, label=format_adsorbate_label(name)
            )
            offsets = offsets + contribution
        figure.legend(loc="outside upper center", ncols=min(len(analysis.compared_adsorbates), 8))
    else:
        distance_axes.barh(rows, candidates["distance"], 0.66, color=MUTED_COLOR)
    for row, distance, name in zip(
        rows, candidates["distance"], candidates["nearest_reference"], strict=True
    ):
        distance_axes.text(
            distance,
            row,
            f"  to {format_short_label(name)}",
            va="center",
            size=7,
            color=MUTED_COLOR,
        )
    names = [
        format_short_label(name) + (" (tested)" if tested else "")
        for name, tested in zip(candidates["material"], candidates["tested"], strict=True)
    ]
    distance_axes.set_yticks(rows, names)
    distance_axes.set(
        xlim=(0, 1.25 * (candidates["distance"].max() or 1)), ylim=(len(candidates) - 0.4, -0.6)
    )
    distance_axes.set_xlabel(format_distance_label("Distance to the nearest reference", metric))

    has_intervals = candidates["rank_low"].notna().all()
    if has_intervals:
        low, high = candidates["rank_low"].to_numpy(float), candidates["rank_high"].to_numpy(float)
        rank_axes.hlines(rows, low, high, color="#b4c0cb", linewidth=3.5, capstyle="round")
    rank_axes.plot(candidates["rank"].to_numpy(float), rows, "o", color=TEXT_COLOR, markersize=3.5)
    rank_axes.set_xlabel("Rank and its 90% interval" if has_intervals else "Rank")
    rank_axes.margins(x=0.08)
    rank_axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    rank_axes.tick_params(left=False)
    return figure


def plot_aeds(analysis: Analysis) -> Figure:
    """Plot the top candidates' AEDs over their references', one column per adsorbate."""
    aeds, candidates = analysis.aeds, analysis.tables["candidates"].head(MAX_AEDS_SHOWN)
    reference_aeds = analysis.reference_aeds
    pairs = list(zip(candidates["material"], candidates["nearest_reference"], strict=True))
    pairs = pairs or [(name, "") for name in aeds.materials[:MAX_AEDS_SHOWN]]
    heat_maps = build_clustermap_layout(analysis).heat_maps
    size = (max(7.2, 1.2 * len(heat_maps)), 0.9 + 0.95 * len(pairs))
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(len(pairs), len(heat_maps), sharex="col", sharey="row", squeeze=False)
    bands = analysis.tables["aed"] if "band_low" in analysis.tables["aed"] else None
    for (name, reference), row in zip(pairs, grid, strict=True):
        for axes, heat_map in zip(row, heat_maps, strict=True):
            index = aeds.adsorbates.index(heat_map.adsorbate)
            probability = aeds.probability[aeds.materials.index(name), index]
            axes.stairs(probability, aeds.bin_edges, fill=True, color=get_color(index), alpha=0.75)
            if bands is not None and probability.any():
                band = bands[
                    (bands["material"] == name) & (bands["adsorbate"] == heat_map.adsorbate)
                ]
                edges = band[["band_low", "band_high"]].to_numpy()[probability > 0].T
                axes.vlines(aeds.bin_centers[probability > 0], *edges, MUTED_COLOR, linewidth=0.5)
            if reference:
                reference_probability = reference_aeds.probability[
                    reference_aeds.materials.index(reference), index
                ]
                axes.stairs(
                    reference_probability, reference_aeds.bin_edges, color=TEXT_COLOR, linewidth=0.7
                )
        title = format_short_label(name)
        if reference:
            title += f"\nline: {format_short_label(reference)}"
        row[-1].text(1.03, 0.5, title, transform=row[-1].transAxes, va="center")
    materials = [
        analysis.reference_catalysts.get_material(name) for pair in pairs for name in pair if name
    ]
    material_rows = [aeds.materials.index(name) for name in materials]
    is_truncated = False
    for axes, heat_map in zip(grid[0], heat_maps, strict=True):
        occupied = aeds.probability[material_rows, aeds.adsorbates.index(heat_map.adsorbate)].any(
            axis=0
        )
        is_inlier = (aeds.bin_centers > heat_map.low) & (aeds.bin_centers < heat_map.high)
        if len(centers := aeds.bin_centers[occupied & is_inlier]):
            is_truncated |= bool((occupied & ~is_inlier).any())
            axes.set_xlim(centers[0] - 2 * aeds.bin_width, centers[-1] + 2 * aeds.bin_width)
        axes.set_title(format_adsorbate_label(heat_map.adsorbate), fontweight="bold")
    x_label = "Adsorption energy (eV)"
    if bands is not None:
        x_label += "; error bars are 1σ"
    if is_truncated:
        x_label += "; far outliers are cut off"
    figure.supxlabel(x_label, size=8)
    figure.supylabel("Probability", size=8)
    return figure


def plot_clustermap(
    analysis: Analysis,
    label_all_rows: bool = False,
    cluster_label: str = "Cluster",
    highlighted_names: Sequence[str] = (),
) -> Figure:
    """Plot the dendrogram next to the AED heat maps.

    Parameters
    ----------
    label_all_rows
        Label every row, even if there are more than `MAX_LABELED_ROWS`.
    cluster_label
        Term for a cluster of the dendrogram; "Cluster" is ambiguous for nanoclusters.
    highlighted_names
        Top entries of a ranking outside `analysis`, labeled even if most rows are not.
    """
    layout = build_clustermap_layout(analysis, highlighted_names)
    row_count, heat_maps = len(layout.materials), layout.heat_maps
    label_all_rows |= row_count <= MAX_LABELED_ROWS
    rows_height = max(
        min(0.26 * row_count, MAX_ROWS_HEIGHT), 0.11 * row_count if label_all_rows else 0, 0.4
    )
    max_label_length = max(len(format_short_label(name)) for name in layout.materials)
    widths = [
        1.45 if row_count > 1 else 0.1,
        (0.3 if label_all_rows else 0.5) + 0.07 * max_label_length,
        0.6,
        *[max(4.0 / len(heat_maps), 0.85)] * len(heat_maps),
    ]
    height = rows_height + TOP_MARGIN + BOTTOM_MARGIN
    figure = Figure(figsize=(sum(widths) + 0.3, height))
    dendrogram_axes, label_axes, band_axes, *panels = figure.subplots(
        1,
        len(widths),
        sharey=True,
        width_ratios=widths,
        gridspec_kw={
            "left": 0.025,
            "right": 0.985,
            "bottom": BOTTOM_MARGIN / height,
            "top": 1 - TOP_MARGIN / height,
            "wspace": 0.08,
        },
    )
    _draw_dendrogram(dendrogram_axes, layout, analysis)
    _draw_row_labels(label_axes, layout, set(analysis.references), label_all_rows)
    _draw_cluster_bands(band_axes, layout, rows_height / row_count)
    has_support = analysis.tables["clusters"]["support"].notna().any()
    band_axes.set_title(f"{cluster_label}\n(support)" if has_support else cluster_label, fontsize=7)
    for axes, heat_map in zip(panels, heat_maps, strict=True):
        image = axes.imshow(
            heat_map.probability,
            cmap=heat_map.colormap,
            norm=layout.color_norm,
            extent=(heat_map.low, heat_map.high, row_count - 0.5, -0.5),
            aspect="auto",
            interpolation="none",
        )
        if len(layout.bands) <= MAX_LABELED_ROWS:
            edges = [band.last + 0.5 for band in layout.bands[:-1]]
            axes.hlines(edges, heat_map.low, heat_map.high, color=MUTED_COLOR, linewidth=0.4)
        for overflow_edge in heat_map.overflow_edges:
            axes.axvline(overflow_edge, color=MUTED_COLOR, linewidth=0.5, linestyle=":")
        axes.spines[:].set(visible=True, color=BORDER_COLOR)
        inset = 0.1 * (
            heat_map.high - heat_map.low
        )  # a label at the edge would touch the next panel's
        tick_range = (heat_map.low + inset, heat_map.high - inset)
        ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(*tick_range)
        axes.set_xticks([tick for tick in ticks if tick_range[0] <= tick <= tick_range[1]])
        colorbar_axes = axes.inset_axes((0.15, 1 + 0.26 / rows_height, 0.7, 0.06 / rows_height))
        max_probability = float(layout.color_norm.vmax or 1)
        colorbar = figure.colorbar(
            image, cax=colorbar_axes, orientation="horizontal", ticks=[0, max_probability]
        )
        colorbar.set_ticks(
            [0, max_probability],
            labels=["0", f"≥{max_probability:g}" if max_probability < 1 else "1"],
            fontsize=6,
        )
        colorbar_axes.set_title(
            format_adsorbate_label(heat_map.adsorbate), fontweight="bold", pad=4
        )
        colorbar_axes.spines[:].set_visible(False)
    x_center = (panels[0].get_position().x0 + panels[-1].get_position().x1) / 2
    figure.text(x_center, (BOTTOM_MARGIN - 0.38) / height, "Adsorption energy (eV)", ha="center")
    legend = "Color: probability per bin."
    if analysis.references:
        legend += " ★ Reference catalyst."
    if any(heat_map.overflow_edges for heat_map in heat_maps):
        legend += " The bin beyond a dotted line holds all energies farther out."
    figure.text(0.985, 0.1 / height, legend, ha="right", color=MUTED_COLOR, fontsize=6.5)
    dendrogram_axes.set(ylim=(row_count - 0.5, -0.5), yticks=[])
    return figure


def _draw_dendrogram(axes: Axes, layout: ClustermapLayout, analysis: Analysis) -> None:
    if not layout.links:
        axes.set_axis_off()
        return
    paths = [
        [
            (link.heights[0], link.rows[0]),
            (link.height, link.rows[0]),
            (link.height, link.rows[1]),
            (link.heights[1], link.rows[1]),
        ]
        for link in layout.links
    ]
    colors = [TEXT_COLOR if link.cluster else PALE_COLOR for link in layout.links]
    axes.add_collection(LineCollection(paths, colors=colors, linewidths=0.7))
    if analysis.clustering.threshold is not None:
        axes.axvline(
            analysis.clustering.threshold, color=MUTED_COLOR, linewidth=0.6, linestyle="--"
        )
    axes.set_xscale("function", functions=(lambda height: np.sqrt(np.abs(height)), np.square))
    labels = [f"{tick:g}" for tick in layout.height_ticks]
    step = 2 if max(map(len, labels)) > 4 else 1
    axes.set_xticks(layout.height_ticks[step - 1 :: step], labels[step - 1 :: step])
    axes.set_xlim(1.05 * (layout.links[-1].height or 1), 0)
    axes.set_xlabel(format_distance_label("Ward distance", analysis.settings.clustering.distance))
    axes.spines["left"].set_visible(False)


def _draw_row_labels(
    axes: Axes, layout: ClustermapLayout, references: set[str], label_all_rows: bool
) -> None:
    positions = [(row, float(row)) for row in range(len(layout.materials))]
    for row, position in positions if label_all_rows else layout.highlights:
        name = layout.materials[row]
        text = format_short_label(name) + (" ★" if name in references else "")
        weight = "bold" if name in references else "normal"
        axes.text(0 if label_all_rows else 0.24, position, text, va="center", size=7, weight=weight)
        if not label_all_rows:
            axes.plot([0, 0.2], [row, position], color=MUTED_COLOR, linewidth=0.4)
    axes.set_xlim(0, 1)
    axes.set_axis_off()


def _draw_cluster_bands(axes: Axes, layout: ClustermapLayout, row_height: float) -> None:
    for band in layout.bands:
        color = "#e3e9ef" if band.cluster % 2 else "#f3f6f9"
        axes.axhspan(band.first - 0.5, band.last + 0.5, color=color, linewidth=0)
        if (band.last - band.first + 1) * row_height > 0.09:
            support = "" if np.isnan(band.support) else f" ({format_percent(band.support)})"
            middle = (band.first + band.last) / 2
            axes.text(0.5, middle, f"{band.cluster}{support}", ha="center", va="center", size=6.5)
    axes.set_axis_off()

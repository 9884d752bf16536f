"""Plot parity against DFT and the histogram of EMAEs (Pisal et al., Fig. 2)."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from aedflow.analysis.correction.residuals import select_distinct_samples
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import (
    COLORS,
    MUTED_COLOR,
    format_adsorbate_label,
    format_short_label,
    get_color,
)
from aedflow.report.text.dft import (
    get_correction_samples,
    get_validation_method,
    is_correction_applied,
)
from aedflow.text import format_count

MAX_FULL_PANELS = 4
VALIDATION_MARKERS = "os^Dv"
EMAE_BIN_WIDTH = 0.025  # eV


def get_max_emae(analysis: Analysis) -> float | None:
    """Return the EMAE threshold, or None if the error after correction is limited instead."""
    if len(get_correction_samples(analysis)):
        return None
    return analysis.screening.provenance.get("settings", {}).get("validation", {}).get("max_emae")


def get_finished_samples(analysis: Analysis) -> pd.DataFrame:
    """Return the distinct DFT samples that have a result."""
    if "validation" in analysis.tables:
        return select_distinct_samples(analysis.tables["validation"])
    # A table of energies has its samples as columns.
    rows = analysis.screening.configurations.reindex(
        columns=["material", "adsorbate", "energy", "model_energy", "dft_energy", "relaxed_energy"]
    )
    rows["energy"] = rows["model_energy"].fillna(rows["energy"])
    rows["dft_energy"] = rows["dft_energy"].fillna(rows["relaxed_energy"])
    rows["error"] = rows["energy"] - rows["dft_energy"]
    return rows[np.isfinite(rows["error"].to_numpy(float))].assign(sample="table")


def plot_validation(analysis: Analysis) -> Figure:
    """Plot parity per fully validated material and for all samples, and the EMAE histogram."""
    samples = get_finished_samples(analysis)
    all_samples = analysis.tables.get("validation", samples)
    fully_validated = all_samples.loc[all_samples["sample"] == "full", "material"].unique()
    panels = [
        (format_short_label(name), samples[samples["material"] == name]) for name in fully_validated
    ]
    panels = [panel for panel in panels if len(panel[1])][:MAX_FULL_PANELS]
    if samples["material"].nunique() > 1 or not panels:
        panels.append(("All samples", samples))
    panel_count = len(panels) + 1
    column_count = 2 if panel_count <= 4 else 3
    row_count = math.ceil(panel_count / column_count)
    figure = Figure(
        figsize=(7.2, row_count * (2.5 if column_count == 3 else 2.8)), layout="constrained"
    )
    for index, title in enumerate([*(title for title, _ in panels), "Estimated errors"]):
        last_cell = (
            index + 1 if index < len(panels) else row_count * column_count
        )  # the histogram fills its row
        axes = figure.add_subplot(row_count, column_count, (index + 1, last_cell))
        axes.set_title(f"({'abcdef'[index]}) {title}", loc="left")
        if index < len(panels):
            _draw_parity(axes, panels[index][1], analysis)
        else:
            emaes = analysis.tables["materials"]["emae"].dropna()
            if "validation" not in analysis.tables:
                emaes = samples["error"].abs().groupby(samples["material"]).mean()
            _draw_histogram(axes, emaes.to_numpy(float), get_max_emae(analysis))
    return figure


def plot_correction(analysis: Analysis) -> Figure:
    """Plot parity with DFT before the correction and, for held-out predictions, after it."""
    samples = get_correction_samples(analysis).rename(columns={"target": "dft_energy"})
    figure = Figure(figsize=(7.2, 3.3), layout="constrained")
    corrected_title = (
        "Corrected, held out" if is_correction_applied(analysis) else "Left uncorrected"
    )
    panels = figure.subplots(1, 2)
    for axes, column, title in zip(
        panels, ("model_energy", "held_out"), ("Model", corrected_title), strict=True
    ):
        points = samples.assign(
            energy=samples[column], error=samples[column] - samples["dft_energy"]
        )
        outliers = points[points["is_outlier"]]
        _draw_parity(
            axes,
            points if len(outliers) == len(points) else points.drop(outliers.index),
            analysis,
        )
        clipped = outliers[["dft_energy", "energy"]].clip(*axes.get_xlim()).to_numpy().T
        axes.scatter(*clipped, s=14, marker="x", color=MUTED_COLOR, linewidths=0.8, clip_on=False)
        axes.set(ylabel=f"{title} (eV)")
    return figure


def _draw_parity(axes: Axes, samples: pd.DataFrame, analysis: Analysis) -> None:
    for index, adsorbate in enumerate(analysis.screening.species_names):
        if len(points := samples[samples["adsorbate"] == adsorbate]):
            axes.scatter(
                points["dft_energy"],
                points["energy"],
                s=14 if len(samples) < 200 else 5,
                color=get_color(index),
                marker=VALIDATION_MARKERS[index % len(VALIDATION_MARKERS)],
                alpha=0.75,
                linewidths=0,
                label=format_adsorbate_label(adsorbate),
            )
    energies = samples[["energy", "dft_energy"]].to_numpy(float)
    limits = (energies.min() - 0.2, energies.max() + 0.2)
    axes.plot(limits, limits, color=MUTED_COLOR, linewidth=0.6, zorder=0)
    axes.set(xlim=limits, ylim=limits, ylabel="Model (eV)")
    axes.set_xlabel(f"{get_validation_method(analysis)} (eV)")
    summary = f"MAE {samples['error'].abs().mean():.2f} eV\n{format_count(len(samples), 'point')}"
    axes.text(0.97, 0.04, summary, transform=axes.transAxes, ha="right", size=7)
    axes.legend(loc="upper left", handletextpad=0.1, borderaxespad=0.2)


def _draw_histogram(axes: Axes, emaes: np.ndarray, max_emae: float | None) -> None:
    x_max = max(0.5, 2 * (max_emae or 0), 2 * np.median(emaes) if len(emaes) else 0)
    edges = np.arange(0, x_max + EMAE_BIN_WIDTH, EMAE_BIN_WIDTH)
    axes.hist(emaes, edges.tolist(), color=COLORS[0], edgecolor="white", linewidth=0.4)
    remarks = []
    if max_emae is not None:
        axes.axvline(max_emae, color=COLORS[1], linewidth=0.9, linestyle="--")
        remarks.append(f"threshold {max_emae:g} eV")
    if overflow_count := int((emaes > edges[-1]).sum()):
        remarks.append(f"{overflow_count} above {edges[-1]:g} eV")
    axes.text(
        0.99, 0.97, "\n".join(remarks), transform=axes.transAxes, ha="right", va="top", size=7
    )
    axes.set(xlim=(0, edges[-1]), xlabel="EMAE (eV)", ylabel="Materials")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))

"""Prepare the relaxations with DFT for the HTML report and the figures."""

from typing import Any

import pandas as pd

from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import (
    COLORS,
    MUTED_COLOR,
    format_adsorbate_label,
    format_short_label,
)
from aedflow.report.html.base import to_records
from aedflow.report.views.ranking import sort_materials_by_rank
from aedflow.report.views.scatter import Curve, Point, ScatterPlot, Series

ENERGY_SOURCES = ["refined", "corrected", "model"]
MAX_GAIN_LABELS = 4  # of the points farthest from parity


def get_relaxations(analysis: Analysis) -> pd.DataFrame:
    """Return the rows of refinement.csv, or an empty table if nothing was relaxed."""
    return analysis.tables.get("refinement", pd.DataFrame(columns=["material", "status"]))


def count_energy_sources(analysis: Analysis) -> list[dict[str, Any]]:
    """Count each material's relaxations, and its facets' lowest energies by source."""
    lowest = analysis.tables["lowest"].reindex(columns=["material", "source"]).fillna("model")
    counts = pd.crosstab(lowest["material"], lowest["source"])
    names = [name for name in sort_materials_by_rank(analysis) if name in counts.index]
    counts = counts.reindex(index=names, columns=ENERGY_SOURCES, fill_value=0)
    relaxation_counts = get_relaxations(analysis)["material"].value_counts()
    counts["relaxations"] = relaxation_counts.reindex(names, fill_value=0)
    return to_records(counts.reset_index())


def build_gain_plot(analysis: Analysis) -> ScatterPlot | None:
    """Plot each relaxation's energy gain against its estimate from the first step's forces."""
    if (table := get_relaxations(analysis)).empty:
        return None
    table = table.assign(true_gain=table["dft_energy"] - table["relaxed_energy"])
    if (table := table.dropna(subset=["gain", "true_gain"])).empty:
        return None
    points = []
    for row in to_records(table):
        label = f"{format_short_label(row['material'])} {row['facet']}"
        tooltip = f"{format_adsorbate_label(row['adsorbate'])} on {label}"
        x, y = round(row["gain"], 4), round(row["true_gain"], 4)
        has_moved = row["status"] == "duplicate" or row["binding_site"] != row["model_site"]
        points.append(Point(x, y, row["material"], label, tooltip, series=int(has_moved)))
    errors = (table["true_gain"] - table["gain"]).abs().to_numpy(float)
    gains = table[["gain", "true_gain"]].to_numpy(float)
    return ScatterPlot(
        "relaxation_energies",
        "Computed vs. estimated relaxation energy",
        "Estimated from the initial forces (eV)",
        "Computed relaxation energy (eV)",
        points,
        [Series("same site", COLORS[0]), Series("changed site", COLORS[1])],
        (-errors).argsort()[:MAX_GAIN_LABELS].tolist(),
        [Curve("parity", MUTED_COLOR, [[end, end] for end in (gains.min(), gains.max())])],
        [f"The mean absolute difference is {errors.mean():.3f} eV."],
    )

"""Render all figures as PNG and PDF. A figure without data displays the reason."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

from matplotlib import style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from aedflow.analysis.pipeline import Analysis
from aedflow.report.figures.activity import ACTIVITY_FIGURES, generate_activity_figures
from aedflow.report.figures.scatter import plot_scatter
from aedflow.report.figures.similarity import plot_aeds, plot_candidates, plot_clustermap
from aedflow.report.figures.validation import get_finished_samples, plot_correction, plot_validation
from aedflow.report.formatting import MUTED_COLOR, TEXT_COLOR
from aedflow.report.text.caveats import get_unranked_reason
from aedflow.report.text.dft import get_correction_samples, get_validation_method
from aedflow.report.views.clustermap import MAX_LABELED_ROWS, MAX_ROWS_IN_FULL_FIGURE
from aedflow.report.views.refinement import build_gain_plot

FIGURE_NAMES = ["clusters", "clusters_named", "candidates", "aeds", "validation", "correction"]
FIGURE_NAMES += ["relaxation_energies", *ACTIVITY_FIGURES]
FIGURE_FORMATS = ["png", "pdf"]

MATPLOTLIB_STYLE: dict[str, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titley": 1,  # otherwise each draw measures all tick labels to position the title
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.title_fontsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.edgecolor": MUTED_COLOR,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,  # a name may contain dollar signs
    "pdf.fonttype": 42,  # journals reject Type 3 fonts
}


def draw_figures(analysis: Analysis) -> dict[str, bytes]:
    """Render a screening's figures, and return their content by file name."""
    return render_figures(_generate_figures(analysis), dpi=300)


def render_figures(figures: Iterator[tuple[str, Figure]], dpi: int) -> dict[str, bytes]:
    """Render `figures` in every format, and return their content by file name.

    `figures` must be lazy, so that each figure is created under `MATPLOTLIB_STYLE`.
    """
    files = {}
    with style.context(["default", MATPLOTLIB_STYLE]):
        for name, figure in figures:
            _freeze_layout(figure)
            for suffix in FIGURE_FORMATS:
                stream = BytesIO()
                metadata = {"CreationDate": None} if suffix == "pdf" else None
                figure.savefig(stream, format=suffix, dpi=dpi, metadata=metadata)
                files[f"{name}.{suffix}"] = stream.getvalue()
    return files


def _freeze_layout(figure: Figure) -> None:
    """Compute the layout once. With a layout engine set, each `savefig` draws twice."""
    FigureCanvasAgg(figure)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def _generate_figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    material_count, unranked_reason = len(analysis.aeds.materials), get_unranked_reason(analysis)
    yield (
        "clusters",
        plot_clustermap(analysis) if material_count else _plot_placeholder(unranked_reason),
    )
    if MAX_LABELED_ROWS < material_count <= MAX_ROWS_IN_FULL_FIGURE:
        yield "clusters_named", plot_clustermap(analysis, label_all_rows=True)
    yield (
        "candidates",
        _plot_placeholder(unranked_reason) if unranked_reason else plot_candidates(analysis),
    )
    yield "aeds", plot_aeds(analysis) if material_count else _plot_placeholder(unranked_reason)
    if len(get_correction_samples(analysis)):
        yield "correction", plot_correction(analysis)
    if len(get_finished_samples(analysis)):
        yield "validation", plot_validation(analysis)
    else:
        reason = f"No energy has been checked against {get_validation_method(analysis)}."
        yield "validation", _plot_placeholder(reason)
    if gain_plot := build_gain_plot(analysis):
        yield gain_plot.name, plot_scatter(gain_plot, gain_plot.title)
    yield from generate_activity_figures(analysis)


def _plot_placeholder(reason: str) -> Figure:
    figure = Figure(figsize=(7.2, 1))
    figure.text(0.5, 0.5, reason, ha="center", va="center", color=MUTED_COLOR)
    return figure

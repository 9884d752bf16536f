"""Draw the manual's pictures into docs/images, all from real runs.

python -m docs.pictures tutorial STUDY    # a finished `aedflow init STUDY --example ammonia`
python -m docs.pictures overview ../shared/data/activity
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase.data.colors import jmol_colors
from ase.visualize.plot import plot_atoms
from matplotlib import style
from matplotlib.figure import Figure
from PIL import Image

from aedflow import load_study
from aedflow.report.figures.render import MATPLOTLIB_STYLE
from aedflow.report.figures.scatter import draw_scatter
from aedflow.report.formatting import COLORS, format_short_label
from aedflow.report.views.activity import LOG_RATE_LABEL
from aedflow.report.views.rate_plots import build_rate_plots
from aedflow.report.views.scatter import Point, ScatterPlot, Series
from aedflow.structures.tags import ADSORBATE
from benchmarks.activity import analyze_site_energies, match_measurements

DOCS_DIRECTORY = Path(__file__).parent
IMAGE_DIRECTORY = DOCS_DIRECTORY / "images"
LABELED_METALS = {"Pt", "Cu", "Au", "Ag", "In", "V"}


def save_image(source, name):
    """Save a figure or an image file, small and quantized because git keeps every version."""
    file = IMAGE_DIRECTORY / f"{name}.png"
    if isinstance(source, Figure):
        source.savefig(file, dpi=200)
    else:
        shutil.copyfile(source, file)
    with Image.open(file) as image:
        image.thumbnail((1700, 1700))
        image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(file, optimize=True)


def compute_bin_edges(energies):
    return np.arange(round(energies.min(), 1) - 0.15, energies.max() + 0.15, 0.1)


def draw_tutorial(directory):
    study = load_study(directory)
    for name in ("aeds", "volcano", "diagrams"):
        save_image(study.results / "figures" / f"{name}.png", name)

    rows = study.select(material="Rh", adsorbate="N")
    lowest = rows.loc[rows.groupby("facet")["energy"].idxmin()].sort_values("energy")
    figure = Figure(figsize=(7.2, 2), layout="constrained")
    *views, aed = figure.subplots(1, len(lowest) + 1, width_ratios=[1] * len(lowest) + [1.6])
    for axes, row, atoms in zip(views, lowest.itertuples(), study.structures(lowest), strict=True):
        draw_top_view(axes, atoms)
        axes.set_title(f"{row.facet}, {row.binding_site}\n{row.energy:.2f} eV".replace("-", "−"))
        axes.set_anchor("N")
    fractions = rows["weight"] / rows["weight"].sum()
    aed.hist(
        rows["energy"],
        compute_bin_edges(rows["energy"]),
        weights=fractions,
        color=COLORS[0],
        rwidth=0.9,
    )
    aed.set(title=f"The AED of all {len(rows)} configurations")
    aed.set(xlabel="Adsorption energy (eV)", ylabel="Fraction")
    save_image(figure, "sites")


def draw_top_view(axes, atoms, radius=5.0):
    """Draw the surface around the adsorbate, with deeper atoms darker."""
    center = atoms.positions[-1]
    slab = atoms[atoms.get_tags() != ADSORBATE].repeat((7, 7, 1))
    slab.translate(-3 * (atoms.cell[0] + atoms.cell[1]))
    visible = slab[np.linalg.norm((slab.positions - center)[:, :2], axis=1) < radius] + atoms[-1]
    depth = slab.positions[:, 2].max() - visible.positions[:, 2]
    colors = np.outer(np.interp(depth, [0, 3], [0.88, 0.4]), [1, 1, 1])
    colors[-1] = jmol_colors[visible.numbers[-1]]
    plot_atoms(visible, axes, radii=0.95, colors=list(map(tuple, colors)), show_unit_cell=0)
    axes.set_axis_off()


def draw_overview(directory):
    """Draw hydrogen evolution from published site energies, and compare it with experiment."""
    analysis = analyze_site_energies(Path(directory))
    materials = match_measurements(analysis, Path(directory))
    figure = Figure(figsize=(8, 3.3), layout="constrained")
    left, right = figure.subfigures(1, 2)
    volcano = build_rate_plots(analysis)["volcano"]
    metals = [
        index for index, point in enumerate(volcano.points) if point.material in LABELED_METALS
    ]
    volcano = replace(volcano, curves=[], label_order=metals)
    draw_scatter(left.subplots(), volcano, np.array([4, 3.1]))
    left.legend(loc="outside lower center", ncols=3, columnspacing=0.8, handletextpad=0)
    left.suptitle(f"Hydrogen evolution on {len(materials)} metals and alloys", weight="bold")
    draw_measurements(right, materials.dropna(subset=["voltage", "log_rate"]))
    save_image(figure, "overview")


def draw_measurements(figure, materials):
    points = [
        Point(
            x=row.log_rate,
            y=row.voltage,
            material=row.Index,
            label=format_short_label(row.Index),
            tooltip="",
            series=0,
        )
        for row in materials.itertuples()
    ]
    plot = ScatterPlot(
        "experiment",
        "",
        f"Predicted {LOG_RATE_LABEL}",
        "Measured potential (V vs. SHE)",
        points,
        [Series("mean of the samples", COLORS[2])],
        list(range(len(points))),
    )
    draw_scatter(figure.subplots(), plot, np.array([4, 3.3]))
    correlation = materials["log_rate"].corr(materials["voltage"], method="spearman")
    figure.suptitle(
        f"Against experiment: Spearman {correlation:.2f}, {len(materials)} materials", weight="bold"
    )


if __name__ == "__main__":
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    with style.context(["default", MATPLOTLIB_STYLE]):
        {"tutorial": draw_tutorial, "overview": draw_overview}[sys.argv[1]](*sys.argv[2:])

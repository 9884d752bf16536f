"""Write the tables, models, figures and HTML report of a nanocluster study."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
import pandas as pd
from ase import Atoms
from matplotlib.figure import Figure

from aedflow.analysis.names import format_material_label
from aedflow.io.atomic_files import write_atomically
from aedflow.nanoclusters.geometry.builders import add_hydrogen_to_fixed_cluster
from aedflow.nanoclusters.report import tables
from aedflow.nanoclusters.report.caveats import collect_caveats
from aedflow.nanoclusters.report.conclusion import (
    build_conclusion,
    compute_rank_sensitivity,
    describe_required_labels,
)
from aedflow.nanoclusters.report.figures import generate_set_figures
from aedflow.nanoclusters.report.learning import DESCRIPTOR_LABELS, describe_learning_results
from aedflow.nanoclusters.report.methods import describe_cp2k_methods
from aedflow.nanoclusters.report.rank_sensitivity import TRIAL_COUNT
from aedflow.nanoclusters.report.results import NanoclusterResults
from aedflow.nanoclusters.report.tables import ClusterSetResult, build_error_table, iter_site_images
from aedflow.report.figures.render import render_figures
from aedflow.report.figures.similarity import plot_clustermap
from aedflow.report.html.base import Page, PageSection, render_html, to_records
from aedflow.report.html.configurations import to_milliangstroms
from aedflow.report.views.clustermap import MAX_LABELED_ROWS, MAX_ROWS_IN_FULL_FIGURE
from aedflow.simulation.adsorption.binding import BindingGeometry
from aedflow.store.layout import NANOCLUSTERS_DIRECTORY, PROVENANCE_FILE
from aedflow.store.provenance import build_provenance
from aedflow.store.publication import write_report_files
from aedflow.text import format_count

AED_TABLES = ("aed", "statistics", "distances")


def render_nanocluster_page(
    results: NanoclusterResults, figures: dict[str, bytes], provenance: dict[str, Any]
) -> str:
    """Render the report as a self-contained HTML page."""
    set_results = results.set_results
    sections = [PageSection("ranking", "Ranking"), PageSection("cluster", "One cluster")]
    if "aeds.png" in figures:
        sections.append(PageSection("groups", "Similar clusters"))
    sections += [PageSection("learning", "Learning"), PageSection("methods", "Methods")]
    cluster_count = format_count(len(results.clusters), "cluster")
    size = f"{cluster_count} in {format_count(len(set_results), 'set')}"
    page = Page(
        title="Hydrogen on nanoclusters",
        facts=[size, provenance["date"]],
        subject="cluster",
        labels={name: name for name in results.clusters},
        conclusion=build_conclusion(results),
        glossary=_build_glossary(results),
        caveats=collect_caveats(results),
        sections=sections,
        scripts=["cluster.js"],
        data={"window": results.settings.window, "clusters": list(_iter_cluster_records(results))},
        figures=figures,
    )
    target = results.settings.active.target
    return render_html(
        page,
        "aedflow.nanoclusters",
        results=results,
        settings=results.settings,
        provenance=provenance,
        other_leaders=compute_rank_sensitivity(results),
        trials=TRIAL_COUNT,
        cp2k_methods=describe_cp2k_methods(results),
        named_rows=MAX_LABELED_ROWS,
        errors=to_records(build_error_table(set_results)),
        needed={
            set_result.name: describe_required_labels(set_result, results.target_error)
            for set_result in set_results
        },
        notes={
            set_result.name: list(describe_learning_results(set_result, target))
            for set_result in set_results
        },
        descriptors=DESCRIPTOR_LABELS,
    )


def _build_glossary(results: NanoclusterResults) -> dict[str, str]:
    terms = {
        "Site": "A local energy minimum of H on a cluster. Symmetry-equivalent sites count as one "
        "distinct site.",
        "ΔE, ΔG": "The energy of ½ H₂ binding as one H atom, and its free energy: ΔE plus a "
        "constant for vibrations, entropy and any known bias. Lower means bound more strongly.",
        "Window": f"ΔG within {results.settings.window:g} eV of zero.",
        "Set": "Clusters that one model learns together. A cluster's name begins with its set's.",
        "Scan, label": "Random points around a cluster; the computed ΔE of H at one such point.",
        "Descriptor": "A numerical representation of the atoms around H: the regression's input.",
    }
    if any(
        set_result.rounds or set_result.experiments.get("sampling")
        for set_result in results.set_results
    ):
        terms["Active learning"] = "Labeling next the points that reduce the expected error most."
    return terms


def _iter_cluster_records(results: NanoclusterResults) -> Iterator[dict[str, Any]]:
    """Yield each row of the ranking, with the cluster's atoms and sites if available."""
    geometries = {
        f"{set_result.name}/{name}": atoms
        for set_result in results.set_results
        for name, atoms in set_result.data.clusters.items()
    }
    sites = results.points.dropna(subset="free_energy")
    for name, row in results.clusters.items():
        record: dict[str, Any] = row | {
            "name": name,
            "label": name,
            "structure": None,
            "distinct": [],
        }
        if atoms := geometries.get(name):
            positions = to_milliangstroms(atoms.positions)
            record["structure"] = {"numbers": atoms.numbers.tolist(), "positions": positions}
            record["distinct"] = list(_iter_site_records(atoms, sites[sites["cluster"] == name]))
        yield record


def _iter_site_records(cluster: Atoms, sites: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for free_energy, positions in iter_site_images(cluster, sites):
        [structure] = add_hydrogen_to_fixed_cluster(cluster, positions[:1])
        bonded_indices = BindingGeometry.from_atoms(structure).slab_indices
        yield {
            "free_energy": round(free_energy, 6),
            "copies": np.round(positions, 3).tolist(),
            "binding_site": {0: "none", 1: "top", 2: "bridge"}.get(len(bonded_indices), "hollow"),
            "bonded_to": format_material_label(
                cluster.symbols[bonded_indices].get_chemical_formula()
            ),
        }


def write_results(results: NanoclusterResults, timings: Callable[[], list[Any]]) -> list[Path]:
    """Write all output files of the study, and return their paths."""
    set_results, analysis = results.set_results, results.aed_analysis
    errors, curves = tables.build_error_table(set_results), tables.build_curve_table(set_results)

    csv_tables = {
        "ranking": results.ranking,
        "points": results.points,
        "errors": errors,
        "curves": curves,
    }
    contents: dict[str, Any] = {
        f"{name}.csv": table.to_csv(index=False).encode() for name, table in csv_tables.items()
    }
    contents |= _iter_file_writers(set_results)
    figures = render_figures(_generate_figures(results), dpi=200)
    contents |= {f"figures/{name}": content for name, content in figures.items()}
    provenance = build_provenance(
        results.settings.model_dump(mode="json"), results.card.description
    )
    contents["report.html"] = render_nanocluster_page(results, figures, provenance).encode(
        errors="replace"
    )
    analysis_tables = {name: analysis.tables[name] for name in AED_TABLES if analysis}
    analysis_tables["timings"] = pd.DataFrame(timings())
    return write_report_files(
        NANOCLUSTERS_DIRECTORY / PROVENANCE_FILE.name, provenance, analysis_tables, contents
    )


def _iter_file_writers(
    set_results: list[ClusterSetResult],
) -> Iterator[tuple[str, Callable[[Path], None]]]:
    """Yield the relative path and the writer function of each model and structure file."""
    for set_result in set_results:
        if set_result.model:
            yield f"models/{set_result.name}.npz", set_result.model.save
        for name, atoms in set_result.data.clusters.items():
            yield f"structures/{set_result.name}/{name}.xyz", partial(_write_cluster, atoms)


def _write_cluster(atoms: ase.Atoms, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        ase.io.write(temporary_path, atoms)


def _generate_figures(results: NanoclusterResults) -> Iterator[tuple[str, Figure]]:
    if analysis := results.aed_analysis:
        ranked_names = [row["cluster"] for row in results.ranked_clusters]
        yield (
            "aeds",
            plot_clustermap(analysis, cluster_label="Group", highlighted_names=ranked_names),
        )
        if MAX_LABELED_ROWS < len(ranked_names) <= MAX_ROWS_IN_FULL_FIGURE:
            yield (
                "aeds_named",
                plot_clustermap(analysis, label_all_rows=True, cluster_label="Group"),
            )
    for set_result in results.set_results:
        for kind, figure in generate_set_figures(set_result, results):
            yield f"{set_result.name}-{kind}", figure

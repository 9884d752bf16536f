"""Time the analysis and the report, and test their uncertainties, on synthetic energies.

    python -m benchmarks.analysis [publish] [page] [distances] [calibration] [activity]

`page` opens the report that `publish` wrote, and requires Chromium and playwright.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from aedflow.analysis.pipeline import analyze_screening
from aedflow.analysis.settings import AnalysisSettings
from aedflow.analysis.similarity.distances import compute_distance_matrix, embed_aeds
from aedflow.report.writer import write_analysis
from aedflow.thermo.harmonic import format_frequencies
from tests.support.chromium import launch_offline_browser
from tests.support.synthetic_screening import (
    MOLECULES,
    make_alloy_names,
    make_noisy_screening,
    make_synthetic_study,
    run_analysis,
)

REFERENCES = ["Cu", "CuZn"]
# Material count, facet count, and model error in eV.
CALIBRATION_CASES = [(3, 6, 0), (6, 3, 0), (6, 10, 0), (30, 3, 0), (30, 10, 0), (30, 10, 0.1)]


def make_paper_sized_study():
    return make_synthetic_study(make_alloy_names(216), facets=14, sites=75, rejected_fraction=0)


def time_publish(directory):
    study = make_paper_sized_study()
    start_time = time.perf_counter()
    settings = AnalysisSettings(references=REFERENCES, windows={"OH": (-0.5, 0)})
    write_analysis(analyze_screening(study, settings), directory)
    seconds = time.perf_counter() - start_time
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(
        f"publish: {len(study.materials)} materials, {len(study.configurations):,} energies, "
        f"{seconds:.1f} s, peak {peak_bytes / 1e9:.2f} GB, "
        f"page {(directory / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def time_activity(directory):
    """Print the CPU time of publishing one study without and with a reaction."""
    study = make_paper_sized_study()
    rows = study.configurations
    for column, value_count in {"binding_site": 5, "bonded_to": 3, "bound_by": 1}.items():
        rows[column] = (rows["start"] % value_count).map(str)
    vibrated_rows = rows[rows["start"] < 2]
    rows["frequencies"] = ""
    rows.loc[vibrated_rows.index, "frequencies"] = [
        format_frequencies(np.linspace(100, 3000 + index / 1000, 3 * len(MOLECULES[adsorbate])))
        for index, adsorbate in vibrated_rows["adsorbate"].items()
    ]
    for reaction in (None, "methanol"):
        start_time = time.process_time()
        settings = AnalysisSettings(references=REFERENCES, reaction=reaction)
        write_analysis(analyze_screening(study, settings), directory)
        seconds = time.process_time() - start_time
        print(f"activity: reaction {reaction}, {seconds:.1f} s of CPU time")


def time_page(directory):
    """Time loading the report, searching it, and rendering the search result."""
    with launch_offline_browser() as browser:
        page = browser.new_page()
        start_time = time.perf_counter()
        page.goto((directory / "report.html").as_uri())
        page.fill("#search", "ZnRh")
        page.click("#material-table tbody tr:visible a")
        page.wait_for_selector("#material-name:has-text('ZnRh')")
        page.wait_for_selector("#structure .scene")
        seconds = time.perf_counter() - start_time
        print(f"page: loaded, searched and a material opened in {seconds:.1f} s")


def time_distances(_directory):
    """Time the worst case, in which each of the paper's 99 bins is occupied."""
    probability = np.random.default_rng(0).dirichlet(np.ones(99), size=(2000, 4))
    for metric in ("wasserstein", "shape"):
        start_time = time.perf_counter()
        compute_distance_matrix(embed_aeds(probability, 0.1, metric))
        print(f"distances: 2,000 materials, {metric}, {time.perf_counter() - start_time:.2f} s")


def check_calibration(_directory):
    """Print the cluster support among identical materials, and the coverage of rank intervals."""
    for material_count, facet_count, error in CALIBRATION_CASES:
        resampling = {"samples": 100, "model_error": error}
        supports = []
        is_covered = []
        for seed in range(40):
            zero_offsets = dict.fromkeys(map(str, range(material_count)), 0)
            study = make_noisy_screening(zero_offsets, facet_count, error, seed)
            clusters = run_analysis(study, resampling=resampling).tables["clusters"]
            supports.append(clusters["support"])

            offsets = sorted(np.random.default_rng(seed).normal(0, 0.4, material_count), key=abs)
            offsets_by_rank = {str(rank): offset for rank, offset in enumerate([0, *offsets])}
            study = make_noisy_screening(offsets_by_rank, facet_count, error, seed)
            analysis = run_analysis(study, references=["0"], resampling=resampling)
            candidates = analysis.tables["candidates"]
            true_ranks = candidates["material"].astype(int)
            is_covered += list(true_ranks.between(candidates["rank_low"], candidates["rank_high"]))
        false_positive_rate = np.mean([support.max() > 0.75 for support in supports])
        print(
            f"calibration: {material_count} materials, {facet_count} facets, error {error} eV: "
            f"mean support {np.concatenate(supports).mean():.2f}, "
            f"a support above 0.75 in {false_positive_rate:.0%}, "
            f"true rank covered in {np.mean(is_covered):.0%}"
        )


PARTS = {
    "publish": time_publish,
    "page": time_page,
    "distances": time_distances,
    "calibration": check_calibration,
    "activity": time_activity,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as output_directory:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(output_directory))

"""Check the rate ranking against measured hydrogen evolution.

    python -m benchmarks.activity ../shared/data/activity

It reads `her_site_energies.csv.gz` (ulissigroup/DOE_HER) and OCx24's `ocx24_her_all.csv`.
"""

import sys
from pathlib import Path

import pandas as pd

from aedflow.analysis.names import parse_composition
from tests.support.synthetic_screening import make_screening, run_analysis

MAX_COMPOSITION_DISTANCE = 0.12  # half the summed difference of the atomic fractions
ACTIVE_METALS = ["Pt", "Pd", "Ir"]
INACTIVE_METALS = ["Cu", "Ag", "Au", "Zn", "Ga", "In"]


def find_nearest_material(composition, materials):
    """Match a `composition` such as Ag-0.4-Zn-0.6 to one of `materials`, or return None."""
    fields = composition.split("-")
    sample = dict(zip(fields[::2], map(float, fields[1::2]), strict=True))
    distances = {}
    for name in materials:
        fractions = parse_composition(name)
        differences = [sample.get(key, 0) - fractions.get(key, 0) for key in sample | fractions]
        distances[name] = sum(map(abs, differences)) / 2
    nearest = min(distances, key=distances.get)
    return nearest if distances[nearest] < MAX_COMPOSITION_DISTANCE else None


def analyze_site_energies(directory):
    rows = pd.read_csv(directory / "her_site_energies.csv.gz")
    return run_analysis(make_screening(rows), reaction="her", references=["Pt"])


def match_measurements(analysis, directory):
    """Return the ranked materials, with the mean measured `voltage` of those that have samples."""
    materials = analysis.activity.materials.set_index("material")
    samples = pd.read_csv(directory / "ocx24_her_all.csv")
    names = analysis.screening.configurations["material"].unique()
    matches = [find_nearest_material(composition, names) for composition in samples["xrf comp"]]
    return materials.assign(voltage=samples["voltage_she"].groupby(pd.Series(matches)).mean())


def rank_measured_materials(directory):
    return match_measurements(analyze_site_energies(directory), directory)


def compare_with_experiment(directory):
    materials = rank_measured_materials(Path(directory))
    correlation = materials["log_rate"].corr(materials["voltage"], method="spearman")
    print(
        f"Rank correlation {correlation:.3f} on {materials['voltage'].count()} measured "
        f"of {len(materials)} ranked materials"
    )
    ranks = materials["activity_rank"]
    for names in (ACTIVE_METALS, INACTIVE_METALS):
        print(", ".join(f"{name} {ranks[name]}" for name in names))


if __name__ == "__main__":
    compare_with_experiment(*sys.argv[1:])

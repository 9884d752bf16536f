"""Check that Cu and CuZn make more methanol than Pt and Pd, with 7net-l3i5 on (111) and (211).

Run `python -m benchmarks.methanol DIRECTORY`. A study that is already there is continued.
"""

import argparse
import subprocess
from pathlib import Path

import ase.io

from aedflow.store.tables import read_table
from aedflow.template import TEMPLATE_ROOT
from benchmarks.speed.study import BIN_DIRECTORY, create_study

MATERIALS = ("Cu", "CuZn", "Pt", "Pd")
SETTINGS = {
    "reaction": "methanol",
    "model": {"name": "7net-l3i5"},
    "bulk": {"relax": "model"},
    "facets": {"only": [111, 211], "image_distance": 6},
    "references": ["Cu"],
}
COLUMNS = ["log_rate", "selectivity", "covered_by", "limiting_step"]


def run_study(directory):
    if not (directory / "Snakefile").exists():
        crystals = {
            name: ase.io.read(TEMPLATE_ROOT / f"config/crystals/{name}.vasp") for name in MATERIALS
        }
        create_study(directory, crystals, **SETTINGS)
    subprocess.run([BIN_DIRECTORY / "snakemake"], cwd=directory, check=True)


def print_rates(results_directory):
    materials = read_table(results_directory, "materials").set_index("material")
    facets = read_table(results_directory, "activity").set_index(["material", "facet"])
    print(materials.filter([*COLUMNS, "activity_note"]).to_string(), end="\n\n")
    print(facets.filter(["turnover_frequency", *COLUMNS[1:], "status"]).to_string(), end="\n\n")
    rates = facets["turnover_frequency"].groupby(
        [facets.index.get_level_values("material"), facets.index.get_level_values("facet").str[:5]]
    )
    for facet in ("(111)", "(211)"):
        lowest, highest = (values.xs(facet, level="facet") for values in (rates.min(), rates.max()))
        is_met = lowest[["Cu", "CuZn"]].min(skipna=False) > highest[["Pt", "Pd"]].max(skipna=False)
        print(f"{facet}: every termination of Cu and CuZn is above Pt and Pd: {is_met}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where the study is kept")
    directory = parser.parse_args().directory
    run_study(directory)
    print_rates(directory / "results")


if __name__ == "__main__":
    main()

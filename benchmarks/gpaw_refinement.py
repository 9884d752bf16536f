"""Compare GPAW's relaxations with the estimated gains, and measure the uncertainties' coverage.

    python -m benchmarks.gpaw_refinement DIRECTORY [CORE_COUNT]

A study in DIRECTORY refines H on four metals through the rules; an interrupted run resumes. The
cells and settings are far too coarse for research, so that it takes minutes on one core.
"""

import subprocess
import sys
from pathlib import Path

import ase.io
import pandas as pd
import yaml
from ase.build import bulk

from aedflow import load_study
from aedflow.analysis.correction.residuals import CONFIGURATION_KEY_COLUMNS
from aedflow.cli.study import init

FACETS_BY_METAL = {"Al": "100 111", "Ag": "100", "Au": "100", "Be": "001"}
SETTINGS = {
    "materials": "config/materials.tsv",
    "adsorbates": ["H"],
    "model": {"name": "7net-0"},
    "bulk": {"relax": "model"},
    "facets": {"min_thickness": 4, "image_distance": 4, "vacuum": 12},
    "validation": {"code": "gpaw", "refine": "all"},
    "gpaw": {
        "cutoff": 250,
        "kpoint_length": 10,
        "single_point_parameters": {
            "setups": {"Ag": "11"},  # without its semicore electrons
            "convergence": {"density": 1e-3, "eigenstates": 1e-4},
        },
    },
    "references": ["Au"],
}


def run_study(directory: Path, core_count: str) -> None:
    if not (directory / "Snakefile").exists():
        init(directory)
    for metal in FACETS_BY_METAL:
        ase.io.write(directory / f"config/{metal}.vasp", bulk(metal))
    rows = [
        f"{metal}\tconfig/{metal}.vasp\t{facets}\n" for metal, facets in FACETS_BY_METAL.items()
    ]
    (directory / "config/materials.tsv").write_text("".join(["name\tsource\tfacets\n", *rows]))
    (directory / "config/config.yaml").write_text(yaml.dump(SETTINGS))
    snakemake = Path(sys.executable).with_name("snakemake")
    subprocess.run([snakemake, "--cores", core_count], cwd=directory, check=True)


def compare_gains(directory: Path) -> pd.DataFrame:
    """Return the estimated and the true gain of each relaxation, in eV."""
    study = load_study(directory)
    samples = study.table("validation").drop_duplicates(CONFIGURATION_KEY_COLUMNS)
    table = study.table("refinement").merge(
        samples[[*CONFIGURATION_KEY_COLUMNS, "gain_uncertainty"]], how="left"
    )
    table["true_gain"] = table["dft_energy"] - table["relaxed_energy"]
    columns = "material facet model_site status steps model_energy relaxed_energy true_gain gain"
    return table[[*columns.split(), "gain_uncertainty"]]


def print_coverage(label: str, errors: pd.Series, stds: pd.Series) -> None:
    errors = errors.abs().dropna()
    print(
        f"{label}: mean absolute error {errors.mean():.3f} eV; "
        f"{(errors <= stds[errors.index]).sum()} of {len(errors)} within one standard deviation"
    )


def main(directory: str, core_count: str = "1") -> None:
    run_study(Path(directory), core_count)
    gains = compare_gains(Path(directory))
    print(gains.round(3).to_string(index=False))
    print_coverage("Estimated gains", gains["gain"] - gains["true_gain"], gains["gain_uncertainty"])
    samples = load_study(directory).table("correction").query("is_relaxed")
    errors = samples["held_out"] - samples["target"]
    print_coverage("Relaxed energies, each held out", errors, samples["held_out_uncertainty"])


if __name__ == "__main__":
    main(*sys.argv[1:])

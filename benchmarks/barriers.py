"""Measure the errors of computed barriers, of their correction, and of the scaling lines.

    python -m benchmarks.transition_states search
    python -m benchmarks.barriers [transition_states.csv]

The first command writes the table that the second reads. The errors are the constants of
potentials/registry/barrier_errors.py, and docs/validation/accuracy.md explains them.
"""

import re
import sys

import numpy as np
import pandas as pd
from ase.symbols import string2symbols

from aedflow.analysis.correction.regression import regress_errors
from aedflow.potentials.registry.barrier_errors import LINE_ERRORS
from aedflow.screening.planning.transition_states import SAMPLES_PER_STEP
from aedflow.thermo.bonds import classify_bond, load_bep_lines
from benchmarks.transition_states.cases import DATABASE

DRAW_COUNT = 20


def get_bond(equation):
    whole, *fragments = re.split(r"_to_|\+", equation.lstrip("ct").replace("*", ""))
    return classify_bond(whole, fragments, string2symbols)


def compute_line_barrier(row):
    """Evaluate the default line of terraces at the DFT reaction energy, which favors the line."""
    [line] = (line for line in load_bep_lines()[row["bond"]] if line.site == "terrace")
    energy = row["dft_barrier"] - row["dft_reverse_barrier"]
    return max(line.slope * energy + line.intercept, energy, 0)


def compute_rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def draw_held_out_errors(table, seed):
    """Give the correction random DFT barriers of each step, and return the others' errors in eV."""
    samples = table.groupby("step").sample(SAMPLES_PER_STEP, random_state=seed).index
    is_sample = table.index.isin(samples)
    hosts, facets, dopants = table["surface"].str.extract(r"(\w+)(\(\d+\))\+?(\w*)").to_numpy().T
    features = pd.DataFrame(
        {"material": hosts + "15" + dopants, "facet": facets, "adsorbate": table["step"]}
    )
    errors = table["dft_barrier"] - table["barrier"]
    estimate = regress_errors(
        features.assign(energy=table["barrier"]), errors.where(is_sample), np.zeros(len(table)), {}
    )
    corrected = errors - estimate.shift
    is_chosen = estimate.std < table["bond"].map(LINE_ERRORS)
    held_out = pd.DataFrame(
        {
            "scaling line": table["line_error"],
            "model": errors,
            "corrected": corrected,
            "chosen": corrected.where(is_chosen, table["line_error"]),
            "is_chosen": is_chosen,
            "is_within_sigma": corrected.abs() < estimate.std,
        }
    )
    return held_out[~is_sample]


def report_published_model():
    searches = pd.read_csv(DATABASE.with_name("arkimede_published_searches.csv"))
    searches = searches.query("model == 'FAIRChem_UMA' and status == 'finished'")
    errors = searches["model_barrier"] - searches["dft_barrier"]
    print(f"UMA, {len(errors)} published searches: RMS {compute_rms(errors):.2f} eV")


def main(path="transition_states.csv"):
    table = pd.read_csv(path).query("status == 'verified'").reset_index(drop=True)
    table["bond"] = table["step"].map(get_bond)
    table["line_error"] = table["dft_barrier"] - table.apply(compute_line_barrier, axis=1)
    print(table.groupby("bond")["line_error"].agg(steps="size", rms=compute_rms).round(2))
    print(
        f"model, {len(table)} steps: RMS {compute_rms(table.eval('barrier - dft_barrier')):.2f} eV"
    )
    report_published_model()
    draws = pd.concat(draw_held_out_errors(table, seed) for seed in range(DRAW_COUNT))
    print(f"\n{len(draws) // DRAW_COUNT} held-out steps in each of {DRAW_COUNT} draws, eV")
    errors = draws.select_dtypes(float)
    print(pd.DataFrame({"MAE": errors.abs().mean(), "RMS": errors.apply(compute_rms)}).round(2))
    print(draws.select_dtypes(bool).mean().round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Measure how well DFT samples correct the other energies, and the coverage of the uncertainties.

    python -m benchmarks.correction [stepped] [robustness] [scale]

The first run of `stepped` relaxes its structures, which takes minutes.
docs/method/correction.md explains the results.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from benchmarks.correction_data import build_stepped_site_table
from tests.support.synthetic_dft import (
    AED_KEY_COLUMNS,
    add_dft_samples,
    compute_mean_errors,
    correct_rows,
    make_biased_rows,
)
from tests.support.synthetic_screening import make_alloy_names, make_screening, run_analysis

# The effects and their prior scales were chosen from the errors of 7net-0 on these materials.
DESIGN_MATERIALS = ["Ag", "Ag1-in-Cu", "Ir", "PtRh", "Ru"]
REPEATS = 40


def is_within_uncertainty(rows):
    return (rows["energy"] - rows["truth"]).abs() <= rows["uncertainty"]


def format_errors(corrected_rows):
    unsampled = corrected_rows[corrected_rows["dft_energy"].isna()]
    distances = [
        [wasserstein_distance(aed[column], aed["truth"]) for column in ("model_energy", "energy")]
        for _, aed in corrected_rows.groupby(AED_KEY_COLUMNS)
    ]
    error_before, error_after = compute_mean_errors(unsampled)
    distance_before, distance_after = np.mean(distances, axis=0)
    return (
        f"{len(unsampled)} unsampled, error {error_before:.3f} → {error_after:.3f} eV, "
        f"{is_within_uncertainty(unsampled).mean():.0%} within σ; "
        f"AED distance {distance_before:.3f} → {distance_after:.3f} eV"
    )


def evaluate_stepped_sites():
    for model in ("7net-0", "7net-l3i5"):
        table = build_stepped_site_table(model)
        joint_fit = correct_rows(add_dft_samples(table))
        is_design = joint_fit["material"].isin(DESIGN_MATERIALS)
        print(f"{model}, all: {format_errors(joint_fit)}")
        print(f"  design half: {format_errors(joint_fit[is_design])}")
        print(f"  other half: {format_errors(joint_fit[~is_design])}")
        separate_fits = [
            correct_rows(add_dft_samples(rows)) for _, rows in table.groupby("material")
        ]
        print(f"  each material alone: {format_errors(pd.concat(separate_fits))}")
        before, after = np.transpose([compute_mean_errors(rows) for rows in separate_fits])
        print(f"    worse in {(after > before).sum()} of {len(separate_fits)}")


def check_robustness():
    """Correct synthetic errors in the cases where a correction could increase them."""
    good_model = {"bias": 0, "noise_std": 0.05}
    one_aed = {"adsorbates": ["H"]}
    # Material count, arguments of `make_biased_rows`, and the error of one DFT sample in eV.
    cases = {
        "a good model, 8 materials": (8, good_model, 0),
        "a good model, 1 material": (1, good_model, 0),
        "a good model, 1 AED": (1, good_model | one_aed, 0),
        "a poor model, 1 material": (1, {}, 0),
        "a poor model, 1 AED": (1, one_aed, 0),
        "a good model, 8 materials, one value off by 2 eV": (8, good_model, 2),
        "a good model, 1 AED, one value off by 2 eV": (1, good_model | one_aed, 2),
        "a poor model, 8 materials, one value off by 2 eV": (8, {}, 2),
        "a poor model, 1 material, one value off by 2 eV": (1, {}, 2),
    }
    for label, (material_count, options, outlier_error) in cases.items():
        errors = []
        is_covered = []
        for seed in range(REPEATS):
            names = make_alloy_names(material_count)
            rows = add_dft_samples(make_biased_rows(names, seed=seed, **options))
            outlier_index = rows["dft_energy"].dropna().sample(random_state=seed).index
            rows.loc[outlier_index, "dft_energy"] += outlier_error
            corrected = correct_rows(rows)
            errors.append(compute_mean_errors(corrected))
            is_covered += list(is_within_uncertainty(corrected[corrected["dft_energy"].isna()]))
        before, after = np.transpose(errors)
        print(
            f"{label}: {before.mean():.3f} → {after.mean():.3f} eV; worse in "
            f"{(after > before).sum()} of {REPEATS}, by at most {max(0, *(after - before)):.3f}; "
            f"{np.mean(is_covered):.0%} within σ"
        )


def time_correction():
    """Measure CPU time and the process's peak memory at the paper's size, with 200 resamples."""
    adsorbates = ["H", "OH", "OCHO", "OCH3"]
    rows = add_dft_samples(
        make_biased_rows(make_alloy_names(216), facets=14, sites=83, adsorbates=adsorbates)
    )
    for correct in (False, True):
        screening = make_screening(rows, needs_correction=correct)
        start_time = time.process_time()
        run_analysis(screening, references=["Cu"], resampling={"samples": 200})
        seconds = time.process_time() - start_time
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{len(rows):,} energies, correct={correct}: {seconds:.1f} s, {peak_gb:.2f} GB")


PARTS = {
    "stepped": evaluate_stepped_sites,
    "robustness": check_robustness,
    "scale": time_correction,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()

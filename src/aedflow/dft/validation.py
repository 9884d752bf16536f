"""Select the configurations to validate with DFT, and derive a material's status."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd

from aedflow.dft.results import DftError
from aedflow.dft.settings import SAMPLE_KINDS

SAMPLE_COLUMNS = ["facet", "start", "energy"]
SampleRecord = dict[Any, Any]


def choose_samples(kept: pd.DataFrame, full: bool) -> pd.DataFrame:
    """Select the rows of `kept`, one material's configurations, and add the column `sample`.

    Each adsorbate has exactly one min, median and max, which may be the same configuration. For an
    even count, the median is the lower middle one. With `full`, all other rows follow.
    """
    ordered = kept.sort_values(["adsorbate", "energy", "facet", "start"], ignore_index=True)
    selected: list[tuple[int, str]] = []
    for rows in ordered.groupby("adsorbate", observed=True).groups.values():
        standard_rows = [rows[0], rows[(len(rows) - 1) // 2], rows[-1]]
        selected += zip(standard_rows, SAMPLE_KINDS, strict=True)
        if full:
            selected += [(row, "full") for row in rows if row not in standard_rows]
    samples = ordered.loc[[row for row, _ in selected]].reset_index(drop=True)
    return samples.assign(sample=[sample for _, sample in selected])


def evaluate_with_fallback(
    sample: SampleRecord, candidates: pd.DataFrame, evaluate: Callable[[SampleRecord], SampleRecord]
) -> SampleRecord:
    """Merge `sample` with the result of `evaluate`, or fall back to the nearest in energy.

    Fallbacks come from `candidates`. A second `DftError` is rarely caused by the configuration, so
    a third is tried only to leave a facet on which both failed.
    """
    try:
        return sample | evaluate(sample)
    except DftError as error:
        reason = (
            f"replaces {sample['facet']} configuration {sample['start']}, which failed: {error}"
        )
        last_error = error
    energy_gaps = (candidates["energy"] - sample["energy"]).abs().to_numpy()
    nearest = candidates.iloc[energy_gaps.argsort(kind="stable")][SAMPLE_COLUMNS].to_dict("records")
    on_other_facets = [candidate for candidate in nearest if candidate["facet"] != sample["facet"]]
    fallbacks = [candidate for candidate in nearest[:1] if candidate not in on_other_facets]
    for fallback in fallbacks + on_other_facets[:1]:
        try:
            return fallback | evaluate(fallback) | {"reason": reason}
        except DftError as error:
            last_error = error
    raise last_error


def get_validation_status(
    dft: pd.DataFrame, max_emae: float, method_name: str = "DFT"
) -> tuple[Literal["passed", "rejected", "failed"], float, str]:
    """Return the status, the EMAE in eV and the reason, from one material's DFT samples.

    The EMAE is the mean absolute error of the three samples of every adsorbate, and NaN if any is
    missing. The additional samples of a full validation are ignored, so they cannot change the
    status. An adsorbate without rows is not detected, so failed samples must have a row.
    """
    if dft.empty:
        return "failed", np.nan, f"no configuration was checked with {method_name}"
    points = dft.set_index(["adsorbate", "sample"])
    expected = pd.MultiIndex.from_product([dft["adsorbate"].unique(), SAMPLE_KINDS])
    points = points[points.index.isin(expected)].reindex(expected)
    errors = (points["energy"].astype(float) - points["dft_energy"].astype(float)).abs()
    missing = points[~np.isfinite(errors)]
    if len(missing):
        adsorbate, sample = missing.index[0]
        cause = missing["reason"].iloc[0]
        return (
            "failed",
            np.nan,
            f"{len(missing)} of {len(points)} {method_name} checks gave no energy; "
            f"{adsorbate} ({sample}): "
            f"{cause if isinstance(cause, str) and cause else 'missing'}",
        )
    emae = float(errors.mean())
    if emae > max_emae:
        return "rejected", emae, f"EMAE {emae:.3f} eV exceeds {max_emae:g} eV"
    return "passed", emae, ""

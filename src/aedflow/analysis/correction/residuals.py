"""Summarize the errors on the DFT samples: the model's (the paper's Table 1) and held-out ones."""

import numpy as np
import pandas as pd

OVERALL_LABEL = "overall"
CONFIGURATION_KEY_COLUMNS = ["material", "adsorbate", "facet", "start"]
DFT_COLUMNS = ["dft_energy", "gain", "gain_uncertainty", "relaxed_energy"]
# eV. With this gain uncertainty, a sample has half the weight of an exact one in a mean error.
HALF_WEIGHT_GAIN_STD = 0.25


def merge_dft_samples(configurations: pd.DataFrame, dft: pd.DataFrame) -> pd.DataFrame:
    """Add those of `DFT_COLUMNS` that `dft` has to the sampled configurations."""
    finished = (
        dft.dropna(subset="dft_energy")
        .drop_duplicates(CONFIGURATION_KEY_COLUMNS)
        .astype({"start": int})
    )
    columns = finished.filter([*CONFIGURATION_KEY_COLUMNS, *DFT_COLUMNS])
    dtypes = dict.fromkeys(columns.columns.difference(CONFIGURATION_KEY_COLUMNS), float)
    return configurations.merge(columns.astype(dtypes), "left", CONFIGURATION_KEY_COLUMNS)


def add_error_column(dft: pd.DataFrame) -> pd.DataFrame:
    """Add `error`, the model's energy minus DFT's. A sample that never ran may have no `start`."""
    error = dft["energy"].astype(float) - dft["dft_energy"].astype(float)
    return dft.assign(start=dft["start"].astype("Int64"), error=error)


def select_distinct_samples(samples: pd.DataFrame) -> pd.DataFrame:
    """Select the finished samples once each; one configuration may be both minimum and median."""
    return samples.dropna(subset="error").drop_duplicates(CONFIGURATION_KEY_COLUMNS)


def summarize_validation(samples: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the MAE and EMAE per material and adsorbate.

    The MAE requires a complete full validation, and the EMAE requires all of its samples.
    """
    is_first = ~samples.duplicated(CONFIGURATION_KEY_COLUMNS) | samples["start"].isna()
    is_sample = samples["sample"] != "full"
    error = samples["error"].abs()
    metrics = samples[["material", "adsorbate"]].assign(
        checked=is_first & error.notna(),
        failed=is_first & error.isna(),
        mae=error.where(is_first & samples["material"].isin(samples.loc[~is_sample, "material"])),
        emae=error.where(is_sample),
        lacks_sample=is_sample & error.isna(),
    )
    groups = pd.concat([metrics, metrics.assign(adsorbate=OVERALL_LABEL)]).groupby(
        ["material", "adsorbate"], sort=False
    )
    table = groups.agg({"checked": "sum", "failed": "sum", "mae": "mean", "emae": "mean"})
    table["emae"] = table["emae"].mask(groups["lacks_sample"].any())
    table["mae"] = table["mae"].mask(table["failed"] > 0)
    table["ratio"] = table["mae"] / table["emae"].where(table["emae"] > 0)
    table = table.reset_index()
    order = pd.factorize(table["material"])[0].argsort(kind="stable")
    return table.iloc[order].reset_index(drop=True)


def compute_sample_weights(samples: pd.DataFrame) -> pd.Series:
    """Weight `Correction.samples` for a mean error, by the inverse variance of their residuals.

    The residual of a sample with a large `gain_uncertainty` mostly measures its gain's error.
    """
    gain_stds = samples.reindex(columns=["gain_uncertainty"])["gain_uncertainty"].fillna(0)
    return 1 / (1 + (gain_stds / HALF_WEIGHT_GAIN_STD) ** 2)


def compute_mean_errors(samples: pd.DataFrame) -> tuple[float, float]:
    """Compute the weighted MAE in eV of the model and of the held-out predictions."""
    model_error, held_out_error = (
        np.average(
            (samples[name] - samples["target"]).abs(), weights=compute_sample_weights(samples)
        )
        for name in ("model_energy", "held_out")
    )
    return float(model_error), float(held_out_error)


def summarize_held_out_errors(samples: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the weighted MAE of `Correction.samples` per material and adsorbate."""
    weights = compute_sample_weights(samples)
    weights /= weights.groupby([samples["material"], samples["adsorbate"]]).transform("sum")
    errors = samples.assign(
        model_error=weights * (samples["target"] - samples["model_energy"]).abs(),
        held_out_error=weights * (samples["target"] - samples["held_out"]).abs(),
        uncertainty=weights * samples["held_out_uncertainty"],
    )
    return errors.groupby(["material", "adsorbate"], sort=False, as_index=False).agg(
        samples=("target", "size"),
        relaxed=("is_relaxed", "sum"),
        model_error=("model_error", "sum"),
        held_out_error=("held_out_error", "sum"),
        uncertainty=("uncertainty", "sum"),
    )

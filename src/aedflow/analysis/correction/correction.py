"""Correct all kept energies from a few DFT samples, and estimate their uncertainties."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, repeat

import numpy as np
import pandas as pd

from aedflow.analysis import selection
from aedflow.analysis.correction.gaussian_process import Posterior
from aedflow.analysis.correction.outliers import is_isolated_outlier
from aedflow.analysis.correction.regression import MIN_SAMPLE_COUNT, regress_errors
from aedflow.analysis.correction.residuals import compute_sample_weights
from aedflow.analysis.correction.targets import compute_targets
from aedflow.analysis.inputs import ScreeningData

# The correction worsens no AED by more than its `uncertainty`, unless the AED's mean error exceeds
# this many standard deviations.
SAFE_Z_SCORE = 3.0


@dataclass(frozen=True)
class Correction:
    """The fitted correction and the remaining error of each energy."""

    samples: pd.DataFrame
    """The configurations with a DFT energy: material, adsorbate, model_energy, target (the
    DFT-relaxed energy, or its estimate), held_out (the prediction without that sample),
    held_out_uncertainty (the σ of their difference), gain_uncertainty (the σ of the target),
    is_relaxed, is_outlier. Empty if the table only states uncertainties."""

    is_applied: bool
    """False if the held-out error shows no improvement. Only sampled energies then change."""

    # Each array has one element per row of the configurations.
    std: np.ndarray  # eV, of the whole error; the column `uncertainty` is at least this
    independent_std: np.ndarray  # eV, of the error that is independent between rows
    aed_std: np.ndarray  # eV, of the error that is fully correlated within an AED
    aed_indices: np.ndarray
    posterior: Posterior | None = None
    point_indices: np.ndarray | None = None  # into `posterior`, or -1 if DFT determines the energy
    applied_shift: np.ndarray | None = None  # eV, the correction already included in `energy`
    calibration_factor: float = 1.0  # by which the held-out samples scaled the uncertainties

    def sample_errors(self, rows: np.ndarray, count: int, seed: int) -> Iterator[np.ndarray]:
        """Yield `count` joint draws of the true energy minus `energy` at the kept `rows`, in eV."""
        rng = np.random.default_rng([seed, 1])
        rows, inverse = np.unique(rows, return_inverse=True)
        independent_std, aed_std = np.array(
            [self.independent_std[rows], self.aed_std[rows]], np.float32
        )
        aed_indices = self.aed_indices[rows].astype(np.intp)
        aed_count = self.aed_indices.max() + 1
        for errors in islice(self._generate_posterior_errors(rows, rng), count):
            independent_errors = independent_std * rng.standard_normal(len(rows), np.float32)
            aed_errors = aed_std * rng.standard_normal(aed_count, np.float32).take(aed_indices)
            yield (errors + independent_errors + aed_errors).take(inverse)

    def _generate_posterior_errors(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        if self.posterior is None or self.point_indices is None or self.applied_shift is None:
            return repeat(np.zeros(len(rows)))
        points = self.point_indices[rows]
        shift = self.applied_shift[rows].astype(np.float32)
        is_uncertain = points >= 0
        return (
            (draw - shift) * is_uncertain for draw in self.posterior.generate_draws(points, rng)
        )


def apply_correction(screening: ScreeningData) -> ScreeningData:
    """Correct the energies, add their uncertainties, and exclude materials by held-out error.

    The correction starts from `model_energy` if present, so it is never applied twice.
    """
    if not screening.needs_correction:
        return screening
    table = screening.configurations.reset_index(drop=True)
    screening = replace(screening, configurations=table, needs_correction=False)
    is_kept = (table["status"] == "kept") & np.isfinite(_get_float_column(table, "energy"))
    dft_energies = table.reindex(columns=["dft_energy", "relaxed_energy"]).astype(float)
    if not (is_kept & np.isfinite(dft_energies).any(axis=1)).any():
        return replace(screening, correction=_use_stated_uncertainties(table, is_kept))
    model_energies = _get_float_column(table, "model_energy").fillna(table["energy"])
    formulas = get_material_formulas(screening)
    correction, energies, stds = _fit_correction(
        table.assign(energy=model_energies), is_kept, formulas
    )
    if "free_energy" in table:
        table = table.assign(free_energy=table["free_energy"] + energies - table["energy"])
    return replace(
        screening,
        configurations=table.assign(energy=energies, model_energy=model_energies, uncertainty=stds),
        materials=_apply_error_threshold(
            screening.materials, correction.samples, screening.max_error
        ),
        correction=correction,
    )


def get_material_formulas(screening: ScreeningData) -> dict[str, str]:
    """Return the formulas by material name, or an empty dict if the column is missing."""
    names = screening.materials.set_index("material").filter(["formula"]).fillna("")
    return {str(name): formula for name, formula in names.get("formula", {}).items()}


def _get_float_column(table: pd.DataFrame, column: str) -> pd.Series:
    return table.get(column, pd.Series(np.nan, table.index)).astype(float)


def _get_aed_indices(table: pd.DataFrame) -> np.ndarray:
    return table.groupby(["material", "adsorbate"]).ngroup().to_numpy(np.int32)


def _use_stated_uncertainties(table: pd.DataFrame, is_kept: pd.Series) -> Correction | None:
    """Use the column `uncertainty`. Correlations are unknown, so each AED shifts as a whole."""
    stated = _get_float_column(table, "uncertainty")
    if stated[is_kept].isna().all():
        return None
    stds = stated.fillna(stated[is_kept].max()).to_numpy()
    aed_indices = _get_aed_indices(table)
    return Correction(pd.DataFrame(), False, stds, np.zeros(len(table)), stds, aed_indices)


def _fit_correction(
    table: pd.DataFrame, is_kept: pd.Series, formulas: dict[str, str]
) -> tuple[Correction, np.ndarray, np.ndarray]:
    """Return the correction and each row's energy and uncertainty. Only kept rows change."""
    rows = np.flatnonzero(is_kept)
    kept = table if is_kept.all() else table.iloc[rows]
    targets = compute_targets(kept, formulas)
    errors = targets.energies - kept["energy"].to_numpy(float)
    estimate = regress_errors(kept, errors, targets.stds, formulas, targets.error_scales)
    points = np.flatnonzero(np.isfinite(errors))
    is_relaxed = targets.is_relaxed
    # A relaxed row keeps its energy even if, as an outlier, it corrects no other.
    shift = np.where(is_relaxed, errors, estimate.shift)
    # The error that single points cannot show is as large per AED as per unsampled row.
    aed_std = np.where(is_relaxed, 0, targets.unobserved_stds)
    row_std = np.where(np.isfinite(errors), 0, targets.unobserved_stds)
    independent_std = np.where(is_relaxed, 0, np.hypot(estimate.independent_std, row_std))
    stds = np.where(is_relaxed, 0, np.sqrt(estimate.std**2 + aed_std**2 + row_std**2))
    point_indices = np.where(is_relaxed, -1, np.arange(len(kept)))
    point_indices[points[~estimate.is_outlier]] = -1

    def expand_to_rows(values: np.ndarray, fill_value: float) -> np.ndarray:
        column = np.full(len(table), fill_value, values.dtype)
        column[rows] = values
        return column

    sampled = kept.iloc[points]
    summary = sampled.filter(["material", "facet", "adsorbate", "start"]).assign(
        model_energy=sampled["energy"],
        target=targets.energies[points],
        held_out=targets.energies[points] - estimate.held_out_residuals,
        held_out_uncertainty=estimate.held_out_stds,
        gain_uncertainty=targets.stds[points],
        is_relaxed=is_relaxed[points],
        is_outlier=estimate.is_outlier,
    )
    correction = Correction(
        summary.reset_index(drop=True),
        estimate.is_applied,
        expand_to_rows(stds, np.nan),
        expand_to_rows(independent_std, 0),
        expand_to_rows(aed_std, 0),
        _get_aed_indices(table),
        estimate.posterior,
        expand_to_rows(point_indices, -1),
        expand_to_rows(shift, 0),
        estimate.calibration_factor,
    )
    energies = table["energy"].to_numpy(float) + expand_to_rows(shift, 0)
    energies[rows[is_relaxed]] = targets.energies[is_relaxed]
    weights = _get_float_column(kept, "weight").fillna(1).to_numpy()
    uncertainties = compute_uncertainties(
        shift, stds, independent_std, correction.aed_indices[rows], weights
    )
    return correction, energies, expand_to_rows(uncertainties, np.nan)


def compute_uncertainties(
    shifts: np.ndarray,
    stds: np.ndarray,
    independent_stds: np.ndarray,
    aed_indices: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Scale up the `stds` of each AED until their mean covers the harm that `shifts` could do.

    An AED's Wasserstein distance from the truth grows by at most its mean |shift|, and each part
    of the shift that is significant at `SAFE_Z_SCORE` lowers that distance instead of raising it.
    Shrinking the shifts would give the same bound, but it ranks the materials worse.
    """
    weights = weights * (stds > 0)  # the shift of an exact row does no harm
    weight_sums = np.bincount(aed_indices, weights).clip(1e-9)

    def compute_aed_means(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(aed_indices, values * weights) / weight_sums)

    common_stds = np.sqrt(compute_aed_means(stds**2 - independent_stds**2).clip(0))
    significant_shifts = (np.abs(compute_aed_means(shifts)) - SAFE_Z_SCORE * common_stds).clip(0)
    max_increases = compute_aed_means(np.abs(shifts)) - 2 * significant_shifts
    factors = max_increases / compute_aed_means(stds).clip(1e-9)
    return np.asarray(stds * factors.clip(1)[aed_indices])


def _apply_error_threshold(
    materials: pd.DataFrame, samples: pd.DataFrame, max_error: float
) -> pd.DataFrame:
    """Add `held_out_error`, and exclude the materials in which it exceeds `max_error`.

    The mean of few or uncertain samples is unreliable. They exclude a material only if it would
    still exceed `max_error` with exact predictions added up to a weight of `MIN_SAMPLE_COUNT`.
    A material with a relaxed sample stays, because its decisive energies are DFT's own.
    """
    counted_samples = samples[
        ~is_isolated_outlier(samples["material"].to_numpy(), samples["is_outlier"].to_numpy())
    ]
    weights = compute_sample_weights(counted_samples)
    residuals = (counted_samples["target"] - counted_samples["held_out"]).abs()
    residual_sums = (weights * residuals).groupby(counted_samples["material"]).sum()
    weight_sums = weights.groupby(counted_samples["material"]).sum()
    errors = residual_sums / weight_sums
    refined_names = samples.loc[samples["is_relaxed"], "material"].unique()
    excessive_errors = errors[residual_sums / weight_sums.clip(MIN_SAMPLE_COUNT) > max_error]
    excessive_errors = excessive_errors.drop(refined_names, errors="ignore")
    table = materials.assign(held_out_error=materials["material"].map(errors).astype(float))
    is_evaluated = (table["status"] == "ok") & table["held_out_error"].notna()
    conditions = {
        "passed": table["held_out_error"] <= max_error,
        "refined": table["material"].isin(refined_names),
        "rejected": table["material"].isin(excessive_errors.index),
    }
    verdicts = np.select(list(conditions.values()), list(conditions), "none")
    table.loc[is_evaluated, "validation"] = verdicts[is_evaluated]
    reasons = {
        str(name): f"its error on held-out samples, {error:.3f} eV, exceeds {max_error:g} eV"
        for name, error in excessive_errors.items()
    }
    selection.exclude_materials(table, reasons)
    return table

"""Estimate the relaxed energy of each sample, which the correction is fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from aedflow.analysis.correction.regression import (
    CALIBRATION_PRIOR_COUNT,
    compute_calibration_factor,
)
from aedflow.analysis.correction.residuals import DFT_COLUMNS
from aedflow.analysis.names import parse_composition

# eV; outside these gain uncertainties, the model's error no longer depends on them
GAIN_STD_BOUNDS = (0.02, 0.6)
# These are in √eV, and multiply the root of a gain uncertainty. The first three come from relaxing
# minima of 7net-0 with 7net-l3i5.
PRIOR_GAIN_BIAS = 0.15  # one step underestimates the gain of a structure that moves to another site
PRIOR_GAIN_BIAS_SLOPE = 0.4  # per eV above the facet's lowest state, since high states move more
UNOBSERVED_ERROR_SCALE = 0.25
MAX_GAIN_BIAS = 1.0  # that one relaxed sample counts for
HEIGHT_STD = 0.2  # eV, typical of the energies above a facet's lowest state
MAX_HEIGHT = 0.8  # eV


@dataclass(frozen=True)
class Targets:
    """The relaxed energies that the samples give. Each array has one element per kept row."""

    energies: np.ndarray  # eV, NaN if the row is not a sample
    stds: np.ndarray  # eV, zero for a relaxed row
    is_relaxed: np.ndarray
    error_scales: np.ndarray  # the relative size of the model's error in the row's AED
    unobserved_stds: np.ndarray  # eV, of the error that single points cannot show


def compute_targets(kept: pd.DataFrame, formulas: Mapping[str, str]) -> Targets:
    """Take each sample's `relaxed_energy`, or else its single point less its calibrated gain.

    If no sample has a `gain`, the single points are the targets. If only some have none, their σ is
    the RMS of the other gains.
    """
    dft = kept.reindex(columns=DFT_COLUMNS).astype(float)
    dft = dft.where(np.isfinite(dft))
    is_relaxed = dft["relaxed_energy"].notna()
    gains = dft["gain"].where(dft["dft_energy"].notna())
    gain_stds = dft["gain_uncertainty"].mask(gains.isna(), np.sqrt((gains**2).mean())).fillna(0)
    estimates = dft["dft_energy"] - gains.fillna(0)
    has_forces = (gains.notna() & (gain_stds > 0)).to_numpy()

    aeds = kept.groupby(["material", "adsorbate"], sort=False)
    aed_indices = aeds.ngroup().to_numpy()
    error_scales, unobserved_stds = np.ones(aeds.ngroups), np.zeros(aeds.ngroups)
    factor = 1.0
    if has_forces.any():
        facets = kept.groupby([*kept.filter(["material", "adsorbate", "facet"])], dropna=False)
        heights = kept["energy"] - facets["energy"].transform("min")
        estimates[has_forces], factor = _calibrate_estimates(
            estimates[has_forces],
            gain_stds[has_forces],
            dft["relaxed_energy"][has_forces],
            heights.to_numpy(float)[has_forces],
        )
        sampled_stds = gain_stds[has_forces].clip(*GAIN_STD_BOUNDS).to_numpy()
        typical_stds = _predict_gain_stds(
            aeds.size().index.to_frame(index=False), formulas, aed_indices[has_forces], sampled_stds
        )
        # A gain is quadratic in the forces, whereas the model's error is linear in them.
        error_scales = np.sqrt(typical_stds / np.median(sampled_stds))
        relaxed_counts = np.bincount(aed_indices, is_relaxed)
        unobserved_stds = UNOBSERVED_ERROR_SCALE * np.sqrt(typical_stds / (1 + relaxed_counts))
    return Targets(
        dft["relaxed_energy"].fillna(estimates).to_numpy(),
        np.where(is_relaxed, 0.0, factor * gain_stds),
        is_relaxed.to_numpy(),
        error_scales[aed_indices],
        unobserved_stds[aed_indices],
    )


def _calibrate_estimates(
    estimates: pd.Series, stds: pd.Series, relaxed_energies: pd.Series, heights: np.ndarray
) -> tuple[pd.Series, float]:
    """Return `estimates` less their bias, and the factor on `stds`, both from the relaxed rows.

    The bias is a ridge regression on `heights`, each row's model energy in eV above the lowest
    state on its facet, around the prior constant and slope.
    """
    scales = stds.clip(upper=GAIN_STD_BOUNDS[1]) ** 0.5
    heights = heights.clip(max=MAX_HEIGHT)
    estimates = estimates - (PRIOR_GAIN_BIAS + PRIOR_GAIN_BIAS_SLOPE * heights) * scales
    biases = ((estimates - relaxed_energies) / scales).clip(-MAX_GAIN_BIAS, MAX_GAIN_BIAS)
    is_relaxed = biases.notna().to_numpy()
    if not is_relaxed.any():
        return estimates, 1.0
    # Centered on the relaxed rows, so that the constant and the slope are independent.
    height_scores = (heights - heights[is_relaxed].mean()) / HEIGHT_STD
    constant = biases.sum() / (is_relaxed.sum() + CALIBRATION_PRIOR_COUNT)
    slope = (biases * height_scores).sum() / (
        (height_scores[is_relaxed] ** 2).sum() + CALIBRATION_PRIOR_COUNT
    )
    estimates = estimates - (constant + slope * height_scores) * scales
    z_scores = ((estimates - relaxed_energies) / stds).dropna().to_numpy()
    return estimates, compute_calibration_factor(z_scores, np.ones(len(z_scores)))


def _predict_gain_stds(
    aeds: pd.DataFrame, formulas: Mapping[str, str], aed_indices: np.ndarray, stds: np.ndarray
) -> np.ndarray:
    """Predict the typical gain uncertainty of each of `aeds` from the `stds` at `aed_indices`.

    This is a ridge regression of the logarithm, so an AED without samples resembles those of the
    same adsorbate and elements.
    """
    compositions = pd.DataFrame(
        [parse_composition(formulas.get(name) or name) for name in aeds["material"]]
    )
    identity = sparse.eye_array(len(aeds), format="csr")
    features = sparse.hstack(
        [
            sparse.csr_array(np.sqrt(compositions.fillna(0).to_numpy(float))),
            identity[pd.factorize(aeds["adsorbate"])[0]],
            identity[pd.factorize(aeds["material"])[0]] / 2,
            identity / 2,
        ],
        "csr",
    )
    mean = np.log(stds).mean()
    weights = lsqr(features[aed_indices], np.log(stds) - mean, damp=0.5, atol=1e-12, btol=1e-12)[0]
    return np.asarray(np.exp(mean + features @ weights).clip(*GAIN_STD_BOUNDS))

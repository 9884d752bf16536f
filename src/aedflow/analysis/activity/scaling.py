"""Fit linear scaling relations between adsorbate free energies and the descriptor's."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import median_abs_deviation

from aedflow.analysis.activity.observables import compute_reported_shifts
from aedflow.analysis.activity.site_rates import solve_site_rates
from aedflow.analysis.activity.surface_model import SurfaceModel
from aedflow.kinetics.surface_energies import SurfaceEnergies

MIN_FACET_COUNT = 4
MIN_DESCRIPTOR_RANGE = 0.2  # eV; a fit over a narrower range is not meaningful
# A facet is an outlier if its residual exceeds both of these thresholds.
MIN_OUTLIER_DEVIATION = 0.2  # eV
OUTLIER_Z_SCORE = 2.5
CURVE_POINTS = 161
CURVE_MARGIN = 0.3  # eV


@dataclass(frozen=True)
class ScalingRelations:
    """One line per reaction adsorbate; the descriptor's line is the identity."""

    slopes: np.ndarray
    intercepts: np.ndarray  # eV
    residual_std: np.ndarray  # eV, estimated from the median absolute deviation
    is_outlier: np.ndarray  # (facet, adsorbate)
    volcano_curves: dict[str, np.ndarray]  # by facet kind, (2, point): descriptor, log10 rate


def fit_scaling_relations(
    model: SurfaceModel, free_energies: np.ndarray
) -> ScalingRelations | None:
    """Fit lines to the reported `free_energies` (facet, species), and compute volcano curves.

    Returns None if there are too few facets or the descriptor's range is too narrow.
    """
    reaction, surfaces = model.reaction, model.surfaces
    descriptor = free_energies[:, reaction.species_names.index(reaction.descriptor)]
    if len(descriptor) < MIN_FACET_COUNT or np.ptp(descriptor) < MIN_DESCRIPTOR_RANGE:
        return None
    slopes, intercepts = np.polyfit(descriptor, free_energies, 1)
    residuals = free_energies - (np.outer(descriptor, slopes) + intercepts)
    residual_std = median_abs_deviation(residuals, scale="normal")
    is_outlier = np.abs(residuals) > np.maximum(
        MIN_OUTLIER_DEVIATION, OUTLIER_Z_SCORE * residual_std
    )

    grid = np.linspace(
        descriptor.min() - CURVE_MARGIN, descriptor.max() + CURVE_MARGIN, CURVE_POINTS
    )
    fitted = np.outer(grid, slopes) + intercepts - compute_reported_shifts(reaction)
    energies = fitted - (surfaces.free_energies - surfaces.energies).mean(axis=0)
    assert surfaces.interactions is not None
    interactions = np.tile(np.median(surfaces.interactions, axis=0), (CURVE_POINTS, 1))
    curves = {}
    for kind in np.unique(surfaces.facet_kinds).tolist() if model.is_structure_sensitive else [""]:
        kinds = np.full(CURVE_POINTS, kind or "terrace")
        shifts = _compute_median_barrier_shifts(surfaces, kind)
        curve_surfaces = SurfaceEnergies(
            fitted, energies, kinds, barrier_shifts=shifts, interactions=interactions
        )
        rates = solve_site_rates(reaction, curve_surfaces)
        curves[kind] = np.array([grid, rates.log_rates / np.log(10)])[:, rates.signs > 0]
    count = len(reaction.adsorbates)
    return ScalingRelations(
        slopes[:count], intercepts[:count], residual_std[:count], is_outlier[:, :count], curves
    )


def _compute_median_barrier_shifts(surfaces: SurfaceEnergies, kind: str) -> np.ndarray | None:
    """Compute the offsets of the computed barriers from the lines, shape (curve point, step).

    The median is over the facets of `kind`, or over all facets if `kind` is empty.
    """
    shifts = surfaces.barrier_shifts
    if shifts is None:
        return None
    if kind:
        shifts = shifts[surfaces.facet_kinds == kind]
    return np.tile(np.median(shifts, axis=0), (CURVE_POINTS, 1))

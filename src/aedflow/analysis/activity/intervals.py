"""Estimate the uncertainty of the materials' rates by solving them again with drawn errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aedflow.analysis.activity.averaging import SurfaceAverage
from aedflow.analysis.activity.site_rates import SiteRates
from aedflow.analysis.activity.sites import DOPANT
from aedflow.analysis.activity.surface_model import SurfaceModel
from aedflow.analysis.bootstrap import compute_shift_stds
from aedflow.analysis.correction.correction import Correction
from aedflow.analysis.names import parse_composition
from aedflow.analysis.settings import ResamplingSettings

# Above this many steady states in all draws, each group is represented by some of its sites.
MAX_RESAMPLED_STATES = 200_000
MAX_BATCH_SIZE = 20_000  # steady states in one call of the solver
# The fraction of an error's variance that comes from the elements. The rest is shared only by
# sites of one composition whose descriptor energies differ by less than the correlation length.
ELEMENT_VARIANCE_FRACTION = 0.5
CORRELATION_LENGTH = 0.1  # eV


@dataclass(frozen=True)
class EnergyErrors:
    """What is known of the errors of the adsorption energies."""

    material_errors: pd.Series  # eV, mean absolute, by material; ignored if `correction` is set
    correction: Correction | None
    formulas: Mapping[str, str]


def resample_log_rates(
    model: SurfaceModel,
    rates: SiteRates,
    errors: EnergyErrors | None,
    resampling: ResamplingSettings,
) -> np.ndarray:
    """Draw ln(rate) of each material, shape (draw, material). No draws if no error is known.

    A draw is −∞ if it makes no product, and NaN if it is unsolved.
    """
    reaction, average = model.reaction, model.material_average
    no_draws = np.empty((0, average.surface_count))
    if not errors or not resampling.samples or not len(average.areas):
        return no_draws
    representatives, members = np.unique(
        _select_representatives(average, rates, MAX_RESAMPLED_STATES // resampling.samples),
        return_inverse=True,
    )
    model_errors = errors.material_errors[model.material_names].to_numpy(float)
    if errors.correction:
        model_errors = np.zeros_like(model_errors)
    elif not (model_errors.any() or model.species_stds.any() or model.barrier_stds.any()):
        return no_draws
    shift_stds = compute_shift_stds(model_errors, reaction.species_names, resampling.seed_error)
    stds = np.hstack(
        [np.hypot(shift_stds[average.surface_indices], model.species_stds), model.barrier_stds]
    )[representatives]
    normal_draws = _generate_correlated_normals(model, representatives, errors, resampling.seed)
    correction_draws = _generate_correction_errors(
        model.sites.rows[representatives], errors.correction, resampling
    )

    log_rates = []
    species_count = len(reaction.species)
    draws_per_batch = max(1, MAX_BATCH_SIZE // len(representatives))
    for start in range(0, resampling.samples, draws_per_batch):
        draw_count = min(draws_per_batch, resampling.samples - start)
        shifts = np.vstack([stds * next(normal_draws) for _ in range(draw_count)])
        shifts[:, :species_count] += np.vstack([next(correction_draws) for _ in range(draw_count)])
        indices = np.tile(representatives, draw_count)
        surfaces = model.surfaces.select(indices).shift_energies(shifts[:, :species_count])
        barrier_shifts = shifts[:, species_count:]
        if surfaces.barrier_shifts is not None:
            barrier_shifts += surfaces.barrier_shifts
        drawn = rates.solve_other_sites(
            replace(surfaces, barrier_shifts=barrier_shifts), rates.states.log_coverages[indices]
        )
        with np.errstate(invalid="ignore"):  # both logarithms are −∞ at equilibrium
            changes = (drawn.log_rates - rates.log_rates[indices]).reshape(draw_count, -1)
        log_rates += [
            average.average_rates(
                rates.log_rates + change[members], signs[members]
            ).production_log_rates
            for change, signs in zip(changes, drawn.signs.reshape(draw_count, -1), strict=True)
        ]
    return np.array(log_rates)


def _select_representatives(
    average: SurfaceAverage, rates: SiteRates, max_count: int
) -> np.ndarray:
    """Return for each site the index of the site whose relative change of rate it takes.

    Each group is split by rate into strata of equal area, and each has its median site.
    """
    if len(average.areas) <= max_count:
        return np.arange(len(average.areas))
    table = pd.DataFrame({"group": 2 * average.groups + (rates.signs < 0), "area": average.areas})
    table = table.iloc[rates.log_rates.argsort(kind="stable")]
    stratum_count = max(1, max_count // table["group"].nunique())
    areas = table.groupby("group")["area"]
    positions = stratum_count * (areas.cumsum() - table["area"] / 2) / areas.transform("sum")
    positions = positions.fillna(0)
    strata = np.minimum(positions.astype(int), stratum_count - 1)
    distances = (positions - strata - 0.5).abs() + (table["area"] == 0)
    medians = distances.groupby([table["group"], strata]).transform("idxmin")
    return medians.sort_index().to_numpy(int)


def _generate_correlated_normals(
    model: SurfaceModel, site_indices: np.ndarray, errors: EnergyErrors, seed: int
) -> Iterator[np.ndarray]:
    """Yield standard normals of shape (site, species + step), correlated between similar sites."""
    reaction = model.reaction
    compositions = []
    for material, component in zip(
        model.material_average.surface_indices[site_indices],
        model.sites.components[site_indices],
        strict=True,
    ):
        name = model.material_names[material]
        fractions = parse_composition(errors.formulas.get(name, "")) or {f"material {name}": 1.0}
        if component == DOPANT:  # a trace in the formula, but a large part of its own sites
            fractions = dict.fromkeys(fractions, 1 / len(fractions))
        compositions.append(fractions)
    loadings, composition_indices = np.unique(
        np.sqrt(pd.DataFrame(compositions).sort_index(axis=1).fillna(0).to_numpy()),
        axis=0,
        return_inverse=True,
    )
    descriptor_index = reaction.species_names.index(reaction.descriptor)
    descriptors = model.surfaces.energies[site_indices, descriptor_index, None]
    column_count = len(reaction.species) + len(reaction.steps)
    # Assign the random numbers by name, so that the order of the steps does not change the draws.
    labels = [*reaction.species_names, *(step.text for step in reaction.steps)]
    columns = np.argsort(labels).argsort()
    # The generic barrier is one constant for all surfaces, so they share its error.
    is_common = np.isin(
        labels,
        [step.text for step in reaction.steps if step.barrier_source == "generic electrochemical"],
    )
    rng = np.random.default_rng([seed, 2])
    while True:
        shared = loadings @ rng.standard_normal((loadings.shape[1], column_count))
        # A random Fourier feature: its correlation is a Gaussian of the descriptors' difference.
        frequencies, cosine_terms, sine_terms = rng.standard_normal(
            (3, len(loadings), column_count)
        )[:, composition_indices]
        phases = frequencies * descriptors / CORRELATION_LENGTH
        local = cosine_terms * np.cos(phases) + sine_terms * np.sin(phases)
        normals = (
            np.sqrt(ELEMENT_VARIANCE_FRACTION) * shared[composition_indices]
            + np.sqrt(1 - ELEMENT_VARIANCE_FRACTION) * local
        )
        yield np.where(is_common, rng.standard_normal(column_count)[columns], normals[:, columns])


def _generate_correction_errors(
    rows: np.ndarray, correction: Correction | None, resampling: ResamplingSettings
) -> Iterator[np.ndarray]:
    """Yield the errors that remain after `correction`, in eV and in the shape of `rows`."""
    if correction is None:
        yield from [np.zeros(rows.shape)] * resampling.samples
        return
    for draw in correction.sample_errors(rows[rows >= 0], resampling.samples, resampling.seed):
        errors = np.zeros(rows.shape)
        errors[rows >= 0] = draw
        yield errors

"""Enter computed transition states into the rate model, as offsets from the scaling lines.

A facet has several site classes, but one transition state per step: the lowest. So that one is
paired with the most strongly binding class, its *anchor*, and the other classes follow the line's
slope from there. Facets without a transition state get the median offset of those with one, so that
a material neither gains nor loses rank merely by having been searched.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from ase.formula import Formula

from aedflow.analysis.activity.free_energies import FACET_KEY_COLUMNS
from aedflow.analysis.activity.sites import DOPANT, METAL, SUPPORT, Sites, is_nonmetallic
from aedflow.analysis.activity.transition_states import (
    correct_transition_states,
    reject_stated_transition_states,
    select_transition_states,
)
from aedflow.analysis.correction.correction import get_material_formulas
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.settings import BarrierChoice
from aedflow.kinetics.barriers import (
    compute_state_energies,
    compute_step_energies,
    get_line_values,
    get_transition_state_correction,
)
from aedflow.kinetics.surface_energies import SurfaceEnergies
from aedflow.simulation.transition_state.results import NO_BARRIER, VERIFIED
from aedflow.thermo.gases import compute_reference_thermal_correction
from aedflow.thermo.harmonic import compute_vibrational_free_energy, parse_frequencies
from aedflow.thermo.reaction import Reaction

CALIBRATED_SOURCE = "calibrated scaling line"
_LEADING_COLUMNS = (
    "material facet step energy barrier imaginary_frequency status source is_used reason "
    "computed_energy computed_barrier uncertainty estimated_barrier estimate_uncertainty"
)


@dataclass(frozen=True)
class ComputedBarriers:
    """The searched transition states, and the sites to which each applies."""

    rows: pd.DataFrame  # with `computed_energy` and `is_used`; a RangeIndex
    anchors: np.ndarray  # (row,): the index of its site
    steps: np.ndarray  # (row,): the index of its step
    row_indices: np.ndarray  # (site, step): the row that is used, or -1
    is_stated: np.ndarray  # (site, step): whether the user's table has the barrier

    @property
    def is_calibrated(self) -> np.ndarray:
        """Whether a site and step without a transition state has a calibrated line."""
        has_calibration = np.isin(
            np.arange(self.row_indices.shape[1]), self.steps[self._calibrates]
        )
        return has_calibration & (self.row_indices < 0) & ~self.is_stated

    @property
    def _calibrates(self) -> np.ndarray:
        return (self.rows["is_used"] & (self.rows["status"] == VERIFIED)).to_numpy(bool)

    def compute_shifts(self, reaction: Reaction, surfaces: SurfaceEnergies) -> np.ndarray:
        """Compute each transition state's free energy minus the line's, shape (site, step)."""
        anchors = replace(surfaces.select(self.anchors), barriers=None, barrier_shifts=None)
        levels = _AnchorLevels(reaction, anchors, self.steps)
        free_energies = np.full((len(self.rows), len(reaction.steps)), np.nan)
        verified = self.rows[self.rows["status"] == VERIFIED]
        free_energies[verified.index, self.steps[verified.index]] = verified["computed_energy"] + [
            _compute_thermal_correction(formula, frequencies, reaction.temperature)
            for formula, frequencies in zip(
                verified["formula"], verified["frequencies"], strict=True
            )
        ]
        computed = replace(anchors, transition_state_free_energies=free_energies)
        offsets = levels.compute_free_energies(computed) - levels.compute_free_energies(anchors)
        is_barrierless = self.rows["status"] == NO_BARRIER
        offsets = np.where(is_barrierless, levels.barrierless_offsets, offsets)
        return self._spread_offsets(offsets, surfaces.facet_kinds)

    def get_stds(self, line_stds: np.ndarray) -> np.ndarray:
        """Return `line_stds`, shape (site, step), with those of the computed barriers in eV."""
        row_stds = (
            self.rows["uncertainty"].fillna(self.rows["estimate_uncertainty"]).to_numpy(float)
        )
        stds = np.where(self.row_indices >= 0, row_stds[self.row_indices], line_stds)
        for step in np.unique(self.steps[self._calibrates]):
            samples = row_stds[self._calibrates & (self.steps == step)]
            sites = self.is_calibrated[:, step]
            stds[sites, step] = np.hypot(stds[sites, step], samples.mean() / np.sqrt(len(samples)))
        return stds

    def get_sources(self, line_sources: np.ndarray) -> np.ndarray:
        """Return `line_sources`, shape (site, step), with those of the computed barriers."""
        return np.select(
            [self.row_indices >= 0, self.is_calibrated],
            ["computed", CALIBRATED_SOURCE],
            line_sources.astype(str),
        )

    def build_table(
        self, reaction: Reaction, surfaces: SurfaceEnergies, sources: np.ndarray
    ) -> pd.DataFrame:
        """Build transition_states.csv. `sources` is the result of `get_sources`."""
        rows, cells = self.rows, (self.anchors, self.steps)
        levels = _AnchorLevels(reaction, surfaces.select(self.anchors), self.steps)
        computed = rows["computed_energy"].to_numpy(float) + levels.corrections - levels.initial
        is_barrierless = (rows["status"] == NO_BARRIER).to_numpy()
        offsets = np.where(is_barrierless, levels.barrierless_offsets, computed - levels.estimates)
        barriers = levels.estimates + self._spread_offsets(offsets, surfaces.facet_kinds)[cells]
        assert surfaces.barriers is not None
        barriers = np.where(self.is_stated[cells], surfaces.barriers[cells], barriers)
        computed = np.where(is_barrierless, levels.min_barriers, computed)
        is_used = self.row_indices[cells] >= 0
        table = rows.assign(
            energy=levels.initial + barriers - levels.corrections,
            barrier=barriers,
            is_used=is_used,
            source=np.where(is_used, rows["computed_source"], sources[cells]),
            computed_barrier=computed,
            estimated_barrier=levels.estimates,
        )
        leading_columns = _LEADING_COLUMNS.split()
        return table[[*leading_columns, *table.columns.drop(leading_columns)]]

    def _spread_offsets(self, offsets: np.ndarray, facet_kinds: np.ndarray) -> np.ndarray:
        """Assign the rows' `offsets` to their sites, and their medians to all other sites."""
        shifts = np.zeros(self.row_indices.shape)
        row_kinds = facet_kinds[self.anchors]
        for step in np.unique(self.steps[self._calibrates]):
            is_sample = self._calibrates & (self.steps == step)
            shifts[:, step] = np.median(offsets[is_sample])
            for kind in np.unique(row_kinds[is_sample]):  # steps and terraces have their own lines
                median = np.median(offsets[is_sample & (row_kinds == kind)])
                shifts[facet_kinds == kind, step] = median
        shifts = np.where(self.row_indices >= 0, offsets[self.row_indices], shifts)
        return np.where(self.is_stated, 0, shifts)


class _AnchorLevels:
    """The electronic energies in eV of one step on each of `surfaces`."""

    def __init__(self, reaction: Reaction, surfaces: SurfaceEnergies, steps: np.ndarray) -> None:
        self._reaction = reaction
        self._cells = cells = np.arange(len(steps)), steps
        self.initial, final = (
            values[cells] for values in compute_state_energies(reaction, surfaces)
        )
        slopes, intercepts, self.scatter = (
            get_line_values(reaction, surfaces, field)[cells]
            for field in ("slope", "intercept", "scatter")
        )
        self.estimates = slopes * (final - self.initial) + intercepts
        self.min_barriers = np.maximum(final - self.initial, 0)
        self.barrierless_offsets = np.minimum(self.min_barriers - self.estimates, 0)
        self.corrections = np.array(
            [get_transition_state_correction(reaction, reaction.steps[step]) for step in steps]
        )

    def compute_free_energies(self, surfaces: SurfaceEnergies) -> np.ndarray:
        energies = compute_step_energies(self._reaction, surfaces, self._reaction.potential)
        return np.asarray(energies.transition_states[self._cells])


def assign_transition_states(
    screening: ScreeningData,
    reaction: Reaction,
    sites: Sites,
    surfaces: SurfaceEnergies,
    choice: BarrierChoice,
) -> ComputedBarriers | None:
    """Pair `screening.transition_states` with `sites`, or return None if none has a site and step.

    The rows of a finished study keep their correction and choice, whatever the conditions. Only a
    stated barrier, or `clear_barrier_choice`, overrides that choice.
    """
    rows = screening.transition_states
    if rows is None:
        return None
    steps = pd.Index([step.text for step in reaction.steps]).get_indexer(pd.Index(rows["step"]))
    anchors = _find_anchors(rows, sites)
    is_matched = (steps >= 0) & (anchors >= 0)
    if not is_matched.any():
        return None
    rows = rows[is_matched].reset_index(drop=True)
    steps, anchors = steps[is_matched], anchors[is_matched]
    assert surfaces.barriers is not None
    is_stated = np.isfinite(surfaces.barriers)
    corrected = surfaces.select(anchors)
    levels = _AnchorLevels(reaction, corrected, steps)
    if "computed_energy" not in rows:
        energies = screening.configurations.reindex(columns=["energy", "model_energy"])
        changes = np.nan_to_num(sites.get_values(energies["model_energy"] - energies["energy"]))
        original = _AnchorLevels(reaction, corrected.shift_energies(changes[anchors]), steps)
        state_shifts = levels.initial + levels.estimates - original.initial - original.estimates
        rows = correct_transition_states(
            rows, state_shifts, screening.provenance, get_material_formulas(screening)
        )
    if "is_used" in rows:
        rows = reject_stated_transition_states(
            rows, reaction, levels.scatter, is_stated[anchors, steps]
        )
    else:
        rows = select_transition_states(
            rows, reaction, levels.scatter, is_stated[anchors, steps], choice
        )

    row_indices = np.full(is_stated.shape, -1)
    for index in np.flatnonzero(rows["is_used"].to_numpy(bool)):
        is_same_part = (sites.facet_indices == sites.facet_indices[anchors[index]]) & (
            sites.components == sites.components[anchors[index]]
        )
        row_indices[is_same_part, steps[index]] = index
    return ComputedBarriers(rows, anchors, steps, np.where(is_stated, -1, row_indices), is_stated)


def _find_anchors(rows: pd.DataFrame, sites: Sites) -> np.ndarray:
    """Find the first site of the facet and component on which each row lies, or -1."""
    facet_keys = pd.MultiIndex.from_frame(sites.facets[FACET_KEY_COLUMNS])
    facet_indices = facet_keys.get_indexer(pd.MultiIndex.from_frame(rows[FACET_KEY_COLUMNS]))
    anchors = np.full(len(rows), -1)
    for index, bonded_to in enumerate(rows["bonded_to"]):
        candidates = np.flatnonzero(sites.facet_indices == facet_indices[index])
        # A doped slab is searched only around its dopant.
        for component in (DOPANT, SUPPORT if is_nonmetallic(bonded_to) else METAL):
            if len(matches := candidates[sites.components[candidates] == component]):
                candidates = matches
                break
        if len(candidates):
            anchors[index] = candidates[0]
    return anchors


def _compute_thermal_correction(formula: str, frequencies: str, temperature: float) -> float:
    """Compute a transition state's free energy minus its energy, both against the gases, in eV."""
    vibrational = compute_vibrational_free_energy(parse_frequencies(frequencies), temperature)
    return vibrational - compute_reference_thermal_correction(list(Formula(formula)), temperature)

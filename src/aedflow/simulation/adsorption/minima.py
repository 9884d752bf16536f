"""Relax initial configurations to verified minima, escaping from saddle points.

A relaxation that approaches an already known minimum is stopped early.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from ase import Atoms

from aedflow.optimize.relaxation import OptimizerState, RelaxationResult
from aedflow.optimize.runner import Relaxer, copy_with_positions
from aedflow.optimize.settings import STOPPED_EARLY, DuplicateSettings
from aedflow.simulation.adsorption.binding import BindingGeometry, compute_binding_distances
from aedflow.simulation.adsorption.classification import is_duplicate_configuration
from aedflow.structures.surface.lattice import SurfaceSymmetry

BASIN_DISTANCE_TOLERANCE = 0.2  # Å, between binding atoms
# eV, relative to the minimum's energy. A relaxation predicted to end lower may find a new minimum.
CURRENT_ENERGY_TOLERANCE = 0.05
PREDICTED_ENERGY_WINDOW = (-0.005, 0.02)
# eV above the lowest known minimum; higher ones are often too shallow to trap a relaxation
MAX_BASIN_ENERGY = 0.15
MAX_SADDLE_DISPLACEMENTS = 6
MAX_FIRST_GROUP_SIZE = 12  # initial configurations
DEFAULT_DUPLICATES = DuplicateSettings()
NO_SOFT_MODES = np.empty((0, 0))  # the force vectors of a slab without soft modes

AnomalyDetector = Callable[[Atoms, np.ndarray], str | None]
"""Returns the anomaly, or None, for an initial structure and its relaxed positions."""


@dataclass
class KnownMinima:
    """The minima of one adsorbate on one slab."""

    symmetry: SurfaceSymmetry
    minima: list[tuple[RelaxationResult, BindingGeometry]] = field(default_factory=list)

    def add(self, geometry: BindingGeometry, result: RelaxationResult) -> None:
        """Register a minimum, keeping the minima sorted by energy."""
        self.minima.append((result, geometry))
        self.minima.sort(key=lambda entry: entry[0].energy)

    def find_duplicate(self, geometry: BindingGeometry, energy: float) -> RelaxationResult | None:
        """Return the known minimum that `geometry` duplicates, unless `energy` is lower."""
        for minimum, minimum_geometry in self.minima:
            energy_gap = energy - minimum.energy
            if energy_gap > PREDICTED_ENERGY_WINDOW[0] and is_duplicate_configuration(
                geometry, minimum_geometry, energy_gap, self.symmetry, DEFAULT_DUPLICATES
            ):
                return minimum
        return None

    def predict_minimum(self, state: OptimizerState) -> RelaxationResult | None:
        """Return the known minimum to which `state` will converge, or None if uncertain."""
        lower_bound, upper_bound = PREDICTED_ENERGY_WINDOW
        candidates = []
        for minimum, minimum_geometry in self.minima:
            excess = state.energy - minimum.energy
            if (
                excess < CURRENT_ENERGY_TOLERANCE
                and lower_bound < excess - state.predicted_decrease < upper_bound
                and minimum.energy < self.minima[0][0].energy + MAX_BASIN_ENERGY
                and minimum_geometry.bonds.any()
            ):
                candidates.append((minimum, minimum_geometry))
        if not candidates:
            return None
        geometry = BindingGeometry.from_atoms(state.atoms)
        for minimum, minimum_geometry in candidates:
            if (
                compute_binding_distances(geometry, minimum_geometry, self.symmetry).min()
                < BASIN_DISTANCE_TOLERANCE
            ):
                return minimum
        return None


@dataclass
class RelaxationOutcome:
    """The current result and status of one initial configuration."""

    initial_atoms: Atoms
    result: RelaxationResult
    status: str = ""  # kept, duplicate, an anomaly, unconverged or failed; empty while undecided
    reason: str = ""
    force_calls: int = 0
    displacement_count: int = 0
    displaced_positions: np.ndarray | None = None

    @property
    def atoms(self) -> Atoms:
        """The structure at the positions of `result`."""
        return copy_with_positions(self.initial_atoms, self.result.positions)

    @cached_property
    def geometry(self) -> BindingGeometry:
        """The binding geometry at the positions of `result`."""
        return BindingGeometry.from_atoms(self.initial_atoms, self.result.positions)

    def set_result(self, result: RelaxationResult) -> None:
        """Replace `result`, and count its force calls."""
        self.result, self.displaced_positions = result, None
        self.force_calls += result.force_calls
        vars(self).pop("geometry", None)


def find_minima(
    initial_structures: Sequence[Atoms],
    relaxer: Relaxer,
    detect_anomaly: AnomalyDetector,
    known_minima: KnownMinima | None = None,
    soft_mode_forces: np.ndarray = NO_SOFT_MODES,
    should_abort: Callable[[list[RelaxationOutcome]], bool] | None = None,
    relaxation_results: Sequence[RelaxationResult] = (),
) -> list[RelaxationOutcome]:
    """Relax each of `initial_structures` to a minimum, and return the outcomes in order.

    Parameters
    ----------
    known_minima
        If given, no minimum is fully relaxed or checked for curvature twice. Structures then run
        in groups, and minima are shared only between groups, so that neither the batch size nor
        a restart changes a result.
    soft_mode_forces
        The result of `Relaxer.get_soft_mode_forces` for the clean slab.
    should_abort
        Called with the outcomes so far when a group has been relaxed, before its curvature checks.
        If it returns true, only those are returned, some without a status.
    relaxation_results
        The relaxations of `initial_structures`, if they have already been run.
    """
    classifier = _OutcomeClassifier(relaxer, detect_anomaly, known_minima, soft_mode_forces)
    outcomes: dict[int, RelaxationOutcome] = {}
    count = len(initial_structures)
    groups = _partition_into_groups(count) if known_minima else [range(count)]
    for group in groups:
        if relaxation_results:
            results = [relaxation_results[index] for index in group]
        else:
            results = relaxer.relax(
                [initial_structures[index] for index in group],
                early_stopping=classifier.early_stopping,
            )
        for index, result in zip(group, results, strict=True):
            outcomes[index] = RelaxationOutcome(initial_structures[index], result)
            classifier.record_result(outcomes[index], result)
        if should_abort and should_abort(list(outcomes.values())):
            return list(outcomes.values())
        classifier.check_curvature(list(outcomes.values()))
    while undecided := [outcome for outcome in outcomes.values() if not outcome.status]:
        classifier.relax_from_saddle_points(undecided)
        classifier.check_curvature(undecided)
    return [outcomes[index] for index in range(len(initial_structures))]


def _partition_into_groups(count: int) -> list[range]:
    """Split `range(count)` into evenly strided groups, each doubling the number processed."""
    # multidentate and hollow sites first: the others tend to relax into them
    order = range(count)[::-1]
    groups, remaining = [order[1::2]], order[::2]
    while len(remaining) > MAX_FIRST_GROUP_SIZE:
        groups, remaining = [remaining[1::2], *groups], remaining[::2]
    return [remaining, *groups]


@dataclass(frozen=True)
class _OutcomeClassifier:
    """Assigns a status to each relaxation outcome."""

    relaxer: Relaxer
    detect_anomaly: AnomalyDetector
    known_minima: KnownMinima | None
    soft_mode_forces: np.ndarray

    @property
    def early_stopping(self) -> Callable | None:
        return self.known_minima.predict_minimum if self.known_minima else None

    def record_result(self, outcome: RelaxationOutcome, result: RelaxationResult) -> None:
        """Store `result` in `outcome`, and assign any status that needs no curvature check."""
        outcome.set_result(result)
        if result.failure:
            outcome.status, outcome.reason = "failed", result.failure
        elif result.stopped_early:
            outcome.status, outcome.reason = "duplicate", STOPPED_EARLY
        elif anomaly := self.detect_anomaly(outcome.initial_atoms, result.positions):
            outcome.status = anomaly
        elif not self.relaxer.is_converged(result):
            outcome.status = "unconverged"
            outcome.reason = f"a force of {result.max_force:.3f} eV/Å remains"

    def check_curvature(self, outcomes: list[RelaxationOutcome]) -> None:
        """Check the curvature of new outcomes; only of the lowest among those on one site."""
        unchecked = [
            outcome
            for outcome in outcomes
            if not outcome.status and outcome.displaced_positions is None
        ]
        unchecked.sort(key=lambda outcome: outcome.result.energy)
        representatives = self._select_distinct(self._mark_known_minima(unchecked))
        relaxed = [(outcome.atoms, outcome.result.forces) for outcome in representatives]
        curvature_results = self.relaxer.check_curvature(relaxed, self.soft_mode_forces)
        for outcome, curvature in zip(representatives, curvature_results, strict=True):
            outcome.force_calls += curvature.force_calls
            if curvature.failure:
                outcome.status, outcome.reason = "failed", curvature.failure
            elif curvature.way_down is None:
                outcome.status = "kept"
                if self.known_minima:
                    self.known_minima.add(outcome.geometry, outcome.result)
            elif outcome.displacement_count == MAX_SADDLE_DISPLACEMENTS:
                outcome.status = "unconverged"
                outcome.reason = "still at no minimum after every push"
            else:
                outcome.displaced_positions = curvature.way_down

    def relax_from_saddle_points(self, outcomes: list[RelaxationOutcome]) -> None:
        """Relax the displaced saddle points to a tighter tolerance, since their forces are weak."""
        displaced = [
            (outcome, outcome.displaced_positions)
            for outcome in outcomes
            if outcome.displaced_positions is not None
        ]
        structures = [
            copy_with_positions(outcome.initial_atoms, positions)
            for outcome, positions in displaced
        ]
        results = self.relaxer.relax(
            structures, is_reference=True, early_stopping=self.early_stopping
        )
        for (outcome, _), result in zip(displaced, results, strict=True):
            outcome.displacement_count += 1
            self.record_result(outcome, result)

    def _mark_known_minima(self, outcomes: list[RelaxationOutcome]) -> list[RelaxationOutcome]:
        """Mark the outcomes that duplicate a known minimum, and return the others."""
        for outcome in outcomes:
            if self.known_minima and (
                minimum := self.known_minima.find_duplicate(outcome.geometry, outcome.result.energy)
            ):
                self.record_result(outcome, replace(minimum, force_calls=0, stopped_early=True))
        return [outcome for outcome in outcomes if not outcome.status]

    def _select_distinct(self, outcomes: list[RelaxationOutcome]) -> list[RelaxationOutcome]:
        if not self.known_minima:
            return outcomes
        seen = KnownMinima(self.known_minima.symmetry)
        distinct = []
        for outcome in outcomes:
            if not seen.find_duplicate(outcome.geometry, outcome.result.energy):
                seen.add(outcome.geometry, outcome.result)
                distinct.append(outcome)
        return distinct

"""Find the lowest verified transition state of one step on one slab.

All initial structures climb for a few force calls. Only those that may still become the lowest
continue, and the lowest is verified. If it is rejected, the paused climbs resume.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from ase import Atoms

from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.relaxation import RelaxationResult
from aedflow.optimize.runner import Relaxer, compute_journal_key, copy_with_positions
from aedflow.optimize.saddle import (
    BOND_BROKEN,
    BOND_FORMED,
    CONVERGED,
    RUNNING,
    UNCONVERGED,
    ClimbState,
    climb_to_saddle,
)
from aedflow.simulation.adsorption.search import (
    MIN_SLAB_DISPLACEMENT,
    NEW_SLAB_ENERGY_THRESHOLD,
    SLAB_RECOVERY_TOLERANCE,
    SearchOptions,
)
from aedflow.simulation.transition_state.dissociation import Dissociation
from aedflow.simulation.transition_state.end_states import check_end_states, compute_state_energy
from aedflow.simulation.transition_state.placement import place_dissociation
from aedflow.simulation.transition_state.results import (
    NO_BARRIER,
    SEARCH_FAILED,
    SEARCH_VERSION,
    VERIFIED,
    TransitionState,
)
from aedflow.simulation.transition_state.verification import (
    OTHER_REACTION,
    Verification,
    classify_bonds,
    get_adslab_bond,
    verify_barrierless,
    verify_saddle,
)

FORCE_CALLS_PER_ROUND = 2  # per climb
# A running climb is expected to end at most this far below its energy, per eV/Å of max force.
MARGIN_PER_FORCE = 0.2  # Å
# eV, added during the first force calls, when soft modes have not relaxed despite small forces.
EARLY_MARGIN = 0.15
EARLY_FORCE_CALLS = 10
ENERGY_TOLERANCE = 0.03  # eV; a climb that can gain less is not continued
DUPLICATE_TOLERANCE = 0.005  # eV from a rejected saddle point
# eV; a path without a maximum must lie this far below all saddle points to take precedence.
BARRIERLESS_PENALTY = 0.2
MAX_NEGLIGIBLE_BARRIER = 0.1  # eV
MAX_SLAB_ROUNDS = 3
MAX_SEARCH_FORCE_CALLS = 600  # per clean slab; checked between batches
# The weight of the height in the reaction coordinate, and the bond extension in Å at which a climb
# proceeds to the next stage. The bond length alone finds a late saddle point, such as formate's on
# Pd(111). An early one, such as H2's on Cu(111), lies along the approach to the surface.
CLIMB_STAGES = ((0.0, 0.1), (1.0, 0.0), (3.0, -0.1))


def search_transition_state(
    dissociation: Dissociation, slab: Atoms, relaxer: Relaxer, options: SearchOptions | None = None
) -> TransitionState:
    """Search for the transition state of `dissociation` on the relaxed clean `slab`.

    The search is repeated if it drives the slab to a lower minimum, since the energy would
    otherwise include that of the reconstruction. Raises RelaxationError if `slab` does not relax.
    """
    force_calls = 0
    for _ in range(MAX_SLAB_ROUNDS):
        clean_result = relaxer.require_converged(
            relaxer.relax([slab], is_reference=True)[0], "the clean slab"
        )
        slab = copy_with_positions(slab, clean_result.positions)
        search = _SaddleSearch(
            dissociation, slab, clean_result, relaxer, options or SearchOptions()
        )
        result = search.run()
        force_calls += clean_result.force_calls + result.force_calls
        if search.lower_slab is None:
            break
        slab = search.lower_slab
    return replace(result, force_calls=force_calls)


class _SaddleSearch:
    """The climbs from all initial structures on one clean slab."""

    def __init__(
        self,
        dissociation: Dissociation,
        slab: Atoms,
        clean_result: RelaxationResult,
        relaxer: Relaxer,
        options: SearchOptions,
    ) -> None:
        self._dissociation = dissociation
        self._slab = slab
        self._slab_energy = clean_result.energy
        self._relaxer = relaxer
        self._options = options
        structures = place_dissociation(dissociation, slab, options.metadata, options.seed)
        self._template = (slab + dissociation.molecule) if not structures else structures[0]
        self._bond = get_adslab_bond(self._template, dissociation)
        self._climbs = {
            index: _start_stage(ClimbState.from_atoms(atoms), 0)
            for index, atoms in enumerate(structures)
        }
        self._rejections: Counter[str] = Counter()
        self._restarted_indices: set[int] = set()
        self._state_energies: dict[str, float] = {}  # by the status of the climbs that end there
        self._force_calls = 0
        self.lower_slab: Atoms | None = None

    def run(self) -> TransitionState:
        """Climb and verify until a result is verified or no climb remains."""
        self._advance_climbs(list(self._climbs), FORCE_CALLS_PER_ROUND)
        while self._climbs and self.lower_slab is None:
            if self._force_calls >= MAX_SEARCH_FORCE_CALLS:
                # A paused climb may end lower, so a converged one is not reported either.
                self._rejections["force-call limit"] += len(self._climbs)
                break
            if indices := self._select_competitive_climbs():
                self._advance_climbs(indices, FORCE_CALLS_PER_ROUND)
                continue
            index = min(self._climbs, key=lambda index: _get_priority(self._climbs[index]))
            if result := self._verify_climb(index):
                return result
        counts = ", ".join(f"{reason} ({count})" for reason, count in self._rejections.items())
        reason = (
            f"no initial configuration gave a verified saddle point: {counts or 'no free site'}"
        )
        return self._build_result(SEARCH_FAILED, reason)

    def _build_result(self, status: str, reason: str = "") -> TransitionState:
        return TransitionState(status, reason, self._slab, self._slab_energy, self._force_calls)

    def _compute_key(self, name: str, positions: np.ndarray) -> str:
        discriminator = f"{name} {self._bond} {SEARCH_VERSION}"
        return compute_journal_key(discriminator, copy_with_positions(self._template, positions))

    def _select_competitive_climbs(self) -> list[int]:
        """Select the running climbs that are the lowest or may end below it."""
        lowest = min(map(_get_priority, self._climbs.values()))
        return [
            index
            for index, climb in self._climbs.items()
            if climb.status == RUNNING
            and (climb.energy == lowest or _estimate_lower_bound(climb) < lowest - ENERGY_TOLERANCE)
        ]

    def _advance_climbs(self, indices: list[int], force_calls: int) -> None:
        """Continue the climbs at `indices` in one batch, and drop those that fail."""
        climbs = [self._climbs[index] for index in indices]
        results = self._relaxer.run_calculations(
            [climb_to_saddle(self._template, self._bond, climb, force_calls) for climb in climbs],
            [self._compute_key(f"climb {climb.force_calls}", climb.positions) for climb in climbs],
            ClimbState,
        )
        for index, result in zip(indices, results, strict=True):
            self._force_calls += result.force_calls - self._climbs[index].force_calls
            self._climbs[index] = result
            atoms = copy_with_positions(self._template, result.positions)
            if result.status == UNCONVERGED:
                self._reject_climb(index, result.failure or UNCONVERGED)
            elif classify_bonds(atoms, self._dissociation) == "other":
                self._reject_climb(index, OTHER_REACTION)
            elif result.status == BOND_FORMED and _get_stage(result) == 0:
                self._climbs[index] = _start_stage(result, 1)

    def _reject_climb(self, index: int, reason: str) -> None:
        self._rejections[reason] += 1
        del self._climbs[index]

    def _verify_climb(self, index: int) -> TransitionState | None:
        """Verify a finished climb. If it is rejected, drop or restart it and return None."""
        climb = self._climbs[index]
        atoms = copy_with_positions(self._template, climb.positions)
        on_clean_slab = atoms.copy()
        on_clean_slab.positions[: len(self._slab)] = self._slab.positions
        if anomaly := self._options.detect_anomaly(on_clean_slab, climb.positions):
            self._reject_climb(index, anomaly)
            return None
        verify = verify_saddle if climb.status == CONVERGED else verify_barrierless
        [verification] = self._relaxer.run_calculations(
            [verify(atoms, self._dissociation)],
            [self._compute_key("verify", climb.positions)],
            Verification,
        )
        self._force_calls += verification.force_calls
        if rejection := (
            verification.rejection
            or check_end_states(
                on_clean_slab,
                verification.end_positions,
                self._dissociation,
                self._options.metadata,
            )
            or self._check_end_point(climb)
            or self._check_slab(climb.positions)
        ):
            if climb.status == BOND_FORMED and _get_stage(climb) < len(CLIMB_STAGES) - 1:
                self._climbs[index] = _start_stage(climb, _get_stage(climb) + 1)
                return None
            for other_index, other in list(self._climbs.items()):
                is_same_energy = abs(other.energy - climb.energy) < DUPLICATE_TOLERANCE
                if other.status == climb.status and is_same_energy:
                    self._reject_climb(other_index, rejection)
            if verification.restart_positions is not None and index not in self._restarted_indices:
                self._restarted_indices.add(index)
                atoms.positions = verification.restart_positions
                self._climbs[index] = _start_stage(ClimbState.from_atoms(atoms), _get_stage(climb))
                self._advance_climbs([index], FORCE_CALLS_PER_ROUND)
            return None
        if climb.status != CONVERGED:
            verb = "breaks" if climb.status == BOND_FORMED else "forms"
            return self._build_result(NO_BARRIER, f"the bond {verb} during a relaxation")
        return replace(
            self._build_result(VERIFIED),
            verification_force_calls=verification.force_calls,
            atoms=atoms,
            bond=self._bond,
            energy=climb.energy,
            imaginary_frequency=float(-verification.frequencies[0]),
            frequencies=verification.frequencies[1:],
        )

    def _check_end_point(self, climb: ClimbState) -> str:
        """Return a rejection if a path without a maximum ends above the step's state on that side.

        Formate with its hydrogen turned to the surface may fall apart, but turning it costs energy.
        """
        if climb.status == CONVERGED:
            return ""
        if climb.status not in self._state_energies:
            species = [self._dissociation.molecule]
            if climb.status == BOND_BROKEN:
                species = [species[0][part] for part in self._dissociation.find_fragment_indices()]
            energy, force_calls = compute_state_energy(
                species, self._slab, self._relaxer, self._options
            )
            self._force_calls += force_calls
            self._state_energies[climb.status] = self._slab_energy + energy
        barrier = climb.energy - self._state_energies[climb.status]
        return "" if barrier < MAX_NEGLIGIBLE_BARRIER else "no maximum"

    def _check_slab(self, positions: np.ndarray) -> str:
        """Return a rejection unless the slab in `positions` relaxes back to the clean slab."""
        stripped = copy_with_positions(self._slab, positions[: len(self._slab)])
        if compute_max_norm(stripped.positions - self._slab.positions) < MIN_SLAB_DISPLACEMENT:
            return ""
        [result] = self._relaxer.relax([stripped], is_reference=True)
        self._force_calls += result.force_calls
        energy_change = result.energy - self._slab_energy
        if self._relaxer.is_converged(result) and energy_change < -NEW_SLAB_ENERGY_THRESHOLD:
            self.lower_slab = copy_with_positions(self._slab, result.positions)
            return "reconstructed"
        return "" if energy_change < SLAB_RECOVERY_TOLERANCE else "reconstructed"


def _get_stage(climb: ClimbState) -> int:
    return CLIMB_STAGES.index((climb.height_weight, climb.min_extension))


def _start_stage(climb: ClimbState, stage: int) -> ClimbState:
    """Return a new or finished `climb` as a running one in `stage`, an index of CLIMB_STAGES."""
    weight, extension = CLIMB_STAGES[stage]
    climb = replace(climb, status=RUNNING, height_weight=weight, min_extension=extension)
    if len(climb.energies) < 2:
        return climb
    # The last point is evaluated again, so it leaves the history.
    return replace(
        climb,
        coordinates=climb.coordinates[:-1],
        gradients=climb.gradients[:-1],
        energies=climb.energies[:-1],
        predicted_change=climb.energies[-1] - climb.energies[-2],
    )


def _get_priority(climb: ClimbState) -> float:
    """Return the energy in eV by which climbs are ordered."""
    if climb.status in (BOND_FORMED, BOND_BROKEN):
        return climb.energy + BARRIERLESS_PENALTY
    return climb.energy


def _estimate_lower_bound(climb: ClimbState) -> float:
    """Estimate the lowest energy in eV at which a running climb may converge."""
    margin = MARGIN_PER_FORCE * compute_max_norm(climb.gradients[-1])
    if climb.force_calls < EARLY_FORCE_CALLS:
        margin += EARLY_MARGIN
    return climb.energy - margin

"""Find the minima of one adsorbate on one slab, and their clean reference slab."""

import logging
import zlib
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.relaxation import RelaxationResult
from aedflow.optimize.runner import RelaxationError, Relaxer, copy_with_positions
from aedflow.optimize.settings import (
    RECONSTRUCTION_THRESHOLD,
    SLAB_ENERGY_TOLERANCE,
    VALID_STATUSES,
    DuplicateSettings,
)
from aedflow.simulation.adsorption.classification import (
    find_adsorbate_anomaly,
    find_distinct_configurations,
    is_slab_rearranged,
)
from aedflow.simulation.adsorption.low_states import LowStateLimits, screen_initial_configurations
from aedflow.simulation.adsorption.minima import KnownMinima, RelaxationOutcome, find_minima
from aedflow.simulation.adsorption.repeated_starts import remove_repeated_configurations
from aedflow.simulation.results import Adsorption, Configuration
from aedflow.structures.adsorbate.molecule import Adsorbate
from aedflow.structures.adsorbate.placement import InitialConfiguration
from aedflow.structures.settings import StartSettings
from aedflow.structures.surface.lattice import SurfaceSymmetry
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.surface.slab import release_layers

logger = logging.getLogger(__name__)

MAX_STRIPPED_CONFIGURATIONS = 2  # of the lowest configurations, to look for a lower clean slab
MIN_SLAB_DISPLACEMENT = 0.15  # Å; a slab that moved less has not left its minimum
NEW_SLAB_ENERGY_THRESHOLD = 0.05  # eV; a clean slab lower by this much is another surface
SLAB_RECOVERY_TOLERANCE = 0.02  # eV above the clean slab
MIN_ENERGY_IMPROVEMENT = 0.02  # eV below the lowest known configuration
MAX_ROUNDS = 4  # over all initial configurations; an aborted round counts as the fraction that ran
STRIPPED_ENERGY_SPACING = 0.02  # eV between the configurations whose slabs are relaxed


@dataclass(frozen=True)
class SearchOptions:
    """Options of the search for minima on one slab."""

    starts: StartSettings = field(default_factory=StartSettings)
    stop_early: bool = True
    surface_name: str = ""  # such as Cu(111); with it, no two facets get the same orientations
    metadata: SurfaceMetadata = field(default_factory=SurfaceMetadata)
    low_states: LowStateLimits | None = None  # if set, only the lowest states are searched

    @property
    def seed(self) -> list[int]:
        """The random seed for adsorbate orientations on this surface."""
        seed = [self.starts.seed]
        if self.surface_name:
            seed.append(zlib.crc32(self.surface_name.encode()))
        return seed

    def detect_anomaly(self, initial_atoms: Atoms, positions: np.ndarray) -> str | None:
        """Detect an anomaly other than a reconstruction, which `_CleanSlabSearch` decides."""
        if self.metadata.has_reacted(initial_atoms, positions):
            return "reacted"
        return find_adsorbate_anomaly(initial_atoms, positions)


def search_adsorption_minima(
    adsorbate: Adsorbate,
    unrelaxed_slab: Atoms,
    slab: Atoms,
    gas_energy: float,
    relaxer: Relaxer,
    options: SearchOptions,
) -> Adsorption:
    """Relax `adsorbate` from every site of `slab`, the relaxed form of `unrelaxed_slab`.

    The slab is replaced if the adsorbate binds to a fixed atom, or drives the slab to a lower
    minimum. Energies on the old and new slab are not comparable, so all initial configurations are
    then relaxed again. `gas_energy` is the adsorbate's gas-phase reference, in eV.
    """
    unrelaxed_symmetry = options.metadata.get_symmetry(unrelaxed_slab)
    discarded_force_calls = 0
    round_count = 0.0
    while True:
        clean_result = relaxer.require_converged(
            relaxer.relax([slab], is_reference=True)[0], "the clean slab"
        )
        slab = copy_with_positions(slab, clean_result.positions)
        initial_configurations, regular_count, symmetry = _generate_initial_configurations(
            adsorbate, unrelaxed_slab, slab, unrelaxed_symmetry, options
        )
        has_added_sites = symmetry is not unrelaxed_symmetry and not options.low_states
        if options.low_states:
            initial_configurations, force_calls = screen_initial_configurations(
                initial_configurations,
                regular_count,
                relaxer,
                options.detect_anomaly,
                options.low_states,
            )
            regular_count = len(initial_configurations)
            discarded_force_calls += force_calls
        known_minima = KnownMinima(symmetry) if options.stop_early else None
        initial_structures = [initial.atoms for initial in initial_configurations]
        soft_mode_forces = relaxer.get_soft_mode_forces(slab, clean_result.forces)
        slab_search = _CleanSlabSearch(slab, clean_result, relaxer)
        is_last_round = round_count >= MAX_ROUNDS - 1
        should_abort = None
        # A reconstructed slab has many sites, and often relaxes to a still lower minimum.
        if has_added_sites and not is_last_round:
            should_abort = slab_search.has_lower_slab
        outcomes = find_minima(
            initial_structures,
            relaxer,
            options.detect_anomaly,
            known_minima,
            soft_mode_forces,
            should_abort,
        )
        failures = [outcome.reason for outcome in outcomes if outcome.status == "failed"]
        if 2 * len(failures) > len(outcomes):
            raise RelaxationError(
                f"{len(failures)} of {len(outcomes)} relaxations failed: {failures[0]}"
            )
        lowest = slab_search.find_lowest_slab(outcomes)
        if has_added_sites and clean_result.energy - lowest.energy < NEW_SLAB_ENERGY_THRESHOLD:
            unreconstructed = copy_with_positions(slab, unrelaxed_slab.positions)
            on_unreconstructed = _generate_initial_configurations(
                adsorbate, unrelaxed_slab, unreconstructed, unrelaxed_symmetry, options
            )[0]
            lower_configurations, relaxed, force_calls = _find_lower_configurations(
                on_unreconstructed, outcomes, relaxer, options, known_minima
            )
            initial_structures = [initial.atoms for initial in lower_configurations]
            outcomes += find_minima(
                initial_structures,
                relaxer,
                options.detect_anomaly,
                known_minima,
                soft_mode_forces,
                relaxation_results=relaxed,
            )
            initial_configurations = initial_configurations + lower_configurations
            discarded_force_calls += force_calls
            lowest = slab_search.find_lowest_slab(outcomes)
        energy_decrease = clean_result.energy - lowest.energy
        if energy_decrease > SLAB_ENERGY_TOLERANCE:
            clean_result = lowest
            slab = copy_with_positions(slab, lowest.positions)
        bonded_indices = [] if options.metadata.keeps_frozen else _get_bonded_slab_indices(outcomes)
        released_slab = release_layers(slab, unrelaxed_slab, bonded_indices)
        if is_last_round or (energy_decrease < NEW_SLAB_ENERGY_THRESHOLD and released_slab is None):
            break
        if released_slab:
            cause = "binds to a fixed atom"
            slab = released_slab
        else:
            cause = f"led to a clean slab {energy_decrease:.2f} eV lower"
        logger.info("%s %s; restarting the search", adsorbate.name, cause)
        discarded_force_calls += sum(outcome.force_calls for outcome in outcomes)
        round_count += len(outcomes) / len(initial_configurations)
    configurations = [
        Configuration(
            initial.site_kind,
            outcome.status,
            outcome.reason,
            outcome.result.energy - clean_result.energy - gas_energy,
            # The force calls of discarded rounds are distributed evenly.
            outcome.force_calls + (discarded_force_calls + index) // len(outcomes),
            outcome.result.positions,
        )
        for index, (initial, outcome) in enumerate(
            zip(initial_configurations, outcomes, strict=True)
        )
    ]
    weight = 1.0
    # keep the total weight that the regular sites alone would give
    if has_added_sites:
        weight = min(
            1.0,
            _count_distinct(outcomes[:regular_count], unrelaxed_symmetry)
            / _count_distinct(outcomes, symmetry),
        )
    numbers = adsorbate.atoms.numbers
    return Adsorption(
        slab, clean_result.energy, gas_energy, numbers, symmetry, configurations, weight
    )


def _generate_initial_configurations(
    adsorbate: Adsorbate,
    unrelaxed_slab: Atoms,
    slab: Atoms,
    unrelaxed_symmetry: SurfaceSymmetry,
    options: SearchOptions,
) -> tuple[list[InitialConfiguration], int, SurfaceSymmetry]:
    """Return the initial configurations, the count on regular sites, and the slab's symmetry.

    Regular sites are those of the unrelaxed facet. On a reconstructed slab, the sites that have
    become distinct follow them.
    """
    generate = options.metadata.generate_initial_configurations
    orientations = options.starts.orientations
    regular_configurations = generate(
        adsorbate, unrelaxed_slab, slab, unrelaxed_symmetry, orientations, options.seed
    )
    if (
        not options.starts.every_site
        or unrelaxed_symmetry.measure_symmetry_breaking(unrelaxed_slab, slab)
        <= RECONSTRUCTION_THRESHOLD
    ):
        return regular_configurations, len(regular_configurations), unrelaxed_symmetry
    symmetry, symmetrized_slab = SurfaceSymmetry.symmetrize_slab(
        copy_with_positions(unrelaxed_slab, slab.positions)
    )
    additional = generate(adsorbate, symmetrized_slab, slab, symmetry, orientations, options.seed)
    additional = remove_repeated_configurations(additional, regular_configurations, symmetry)
    return [*regular_configurations, *additional], len(regular_configurations), symmetry


def _find_lower_configurations(
    initial_configurations: list[InitialConfiguration],
    outcomes: list[RelaxationOutcome],
    relaxer: Relaxer,
    options: SearchOptions,
    known_minima: KnownMinima | None,
) -> tuple[list[InitialConfiguration], list[RelaxationResult], int]:
    """Return the configurations that relax below all `outcomes`, and their relaxations.

    The third value is the number of force calls spent on the others. An adsorbate can lift a
    reconstruction locally, but often not from the reconstructed slab, so it is also relaxed on the
    unreconstructed one. Higher results from there may have a poorly relaxed slab.
    """
    known_energies = (outcome.result.energy for outcome in outcomes if outcome.status == "kept")
    max_energy = min(known_energies, default=np.inf) - MIN_ENERGY_IMPROVEMENT
    results = relaxer.relax(
        [initial.atoms for initial in initial_configurations],
        early_stopping=known_minima.predict_minimum if known_minima else None,
    )
    lower_configurations, relaxed, discarded_force_calls = [], [], 0
    for initial, result in zip(initial_configurations, results, strict=True):
        is_lower = relaxer.is_converged(result) and result.energy < max_energy
        if (
            is_lower
            and not result.stopped_early
            and not options.detect_anomaly(initial.atoms, result.positions)
        ):
            lower_configurations.append(initial)
            relaxed.append(result)
        else:
            discarded_force_calls += result.force_calls
    return lower_configurations, relaxed, discarded_force_calls


@dataclass
class _CleanSlabSearch:
    """Searches for a lower clean slab by removing the adsorbate and relaxing the rest."""

    slab: Atoms
    clean_result: RelaxationResult
    relaxer: Relaxer
    # By the configuration's energy, which a duplicate shares with its minimum.
    stripped_results: dict[float, RelaxationResult] = field(default_factory=dict)

    def has_lower_slab(self, outcomes: list[RelaxationOutcome]) -> bool:
        """Return whether `outcomes` lead to a clean slab so much lower that it is a new one."""
        lowest = self._relax_stripped_slabs(self._select_displaced(outcomes))
        return self.clean_result.energy - lowest.energy >= NEW_SLAB_ENERGY_THRESHOLD

    def find_lowest_slab(self, outcomes: list[RelaxationOutcome]) -> RelaxationResult:
        """Return the lowest clean slab that `outcomes` lead to.

        If slab atoms have changed neighbors and the slab does not recover without the adsorbate, it
        is a different surface, and the outcome is marked as reconstructed.
        """
        rearranged = [
            outcome
            for outcome in outcomes
            if outcome.status in VALID_STATUSES
            and is_slab_rearranged(outcome.initial_atoms, outcome.result.positions)
        ]
        lowest = self._relax_stripped_slabs(
            [*self._select_displaced(outcomes), *(outcome.result for outcome in rearranged)]
        )
        for outcome in rearranged:
            if (
                not self.stripped_results[outcome.result.energy].energy
                < self.clean_result.energy + SLAB_RECOVERY_TOLERANCE
            ):
                outcome.status, outcome.reason = "reconstructed", ""
        return lowest

    def _select_displaced(self, outcomes: list[RelaxationOutcome]) -> list[RelaxationResult]:
        """Select the lowest few results in which the slab is displaced."""
        selected: list[RelaxationResult] = []
        results = filter(self.relaxer.is_converged, (outcome.result for outcome in outcomes))
        for result in sorted(results, key=lambda candidate: candidate.energy):
            displacement = compute_max_norm(
                result.positions[: len(self.slab)] - self.slab.positions
            )
            if displacement > MIN_SLAB_DISPLACEMENT and (
                not selected or result.energy > selected[-1].energy + STRIPPED_ENERGY_SPACING
            ):
                selected.append(result)
        return selected[:MAX_STRIPPED_CONFIGURATIONS]

    def _relax_stripped_slabs(self, results: list[RelaxationResult]) -> RelaxationResult:
        stripped_slabs = {
            result.energy: copy_with_positions(self.slab, result.positions[: len(self.slab)])
            for result in results
            if result.energy not in self.stripped_results
        }
        relaxed = self.relaxer.relax(list(stripped_slabs.values()), is_reference=True)
        self.stripped_results |= zip(stripped_slabs, relaxed, strict=True)
        valid = filter(self.relaxer.is_converged, self.stripped_results.values())
        return min([self.clean_result, *valid], key=lambda candidate: candidate.energy)


def _get_bonded_slab_indices(outcomes: list[RelaxationOutcome]) -> list[int]:
    kept = (outcome for outcome in outcomes if outcome.status == "kept")
    return [atom for outcome in kept for atom in outcome.geometry.slab_indices.tolist()]


def _count_distinct(outcomes: list[RelaxationOutcome], symmetry: SurfaceSymmetry) -> int:
    """Count the distinct valid configurations, with a minimum of 1."""
    valid = [outcome for outcome in outcomes if outcome.status in VALID_STATUSES]
    structures = [outcome.atoms for outcome in valid]
    energies = [outcome.result.energy for outcome in valid]
    return max(
        1, len(find_distinct_configurations(structures, energies, symmetry, DuplicateSettings()))
    )

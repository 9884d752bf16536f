"""Compute an adsorbate's lateral interaction from the energy of an overlayer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.relaxation import RelaxationResult
from aedflow.optimize.runner import Relaxer, copy_with_positions
from aedflow.optimize.settings import RelaxSettings
from aedflow.simulation.adsorption.binding import BindingGeometry
from aedflow.simulation.adsorption.classification import find_anomaly
from aedflow.simulation.results import Adsorption, Termination
from aedflow.structures.adsorbate.molecule import BOND_TOLERANCE
from aedflow.structures.surface.lattice import compute_periodic_distances, generate_periodic_images
from aedflow.structures.tags import ADSORBATE, build_tagged_atoms

# The remaining error is shared by all adsorbates of the overlayer, so a loose criterion suffices.
OVERLAYER_RELAX_SETTINGS = RelaxSettings(fmax=0.05, max_steps=100)
SITE_ENERGY_WINDOW = 0.5  # eV above the lowest configuration; higher sites stay empty
# Adsorbates per surface atom, except for H. Repulsion rises steeply beyond it, so a linear model
# that was fitted to a full monolayer would overstate it at all realistic coverages.
MAX_COVERAGE = 0.5
CROWDING_LENGTH = 1.0  # Å; short enough that nearest neighbors dominate
# Å. Two adsorbates fit on neighboring sites of any transition metal, but no closer.
CONTACT_RADIUS = 1.2
HYDROGEN_CONTACT_RADIUS = 1.0  # Å, within a molecule
SITE_HEIGHT_TOLERANCE = 0.2  # Å, between a site and its image on a slightly distorted slab
MAX_SLAB_DISPLACEMENT = 0.75  # Å; a slab atom that moves further has left its lattice site


@dataclass(frozen=True)
class Interaction:
    """The lateral interaction of one adsorbate on one slab. The field names are serialized."""

    status: str  # "computed", or the reason that there is no value
    interaction: float | None = None  # eV; the rise of the differential energy up to saturation
    coverage: float | None = None  # adsorbates per surface atom in the overlayer
    force_calls: int = 0


@dataclass(frozen=True)
class Overlayer:
    """A slab whose low sites are filled with one adsorbate."""

    termination: Termination
    adsorption: Adsorption
    positions: np.ndarray  # (adsorbate_count, atom_count, 3)
    isolated_energies: list[float]  # eV; the adsorption energy of each adsorbate alone

    def build_atoms(self, positions: np.ndarray) -> Atoms:
        """Return the clean slab with adsorbates at `positions` (adsorbate_count, atom_count, 3)."""
        slab = self.adsorption.slab
        numbers = np.tile(self.adsorption.numbers, len(positions))
        return build_tagged_atoms(
            np.concatenate([slab.numbers, numbers]),
            np.vstack([slab.positions, *positions]),
            slab.cell[:],
            np.concatenate([slab.get_tags(), [ADSORBATE] * len(numbers)]),
        )


def compute_interactions(
    surfaces: Sequence[tuple[Termination, Adsorption]], relaxer: Relaxer
) -> list[Interaction]:
    """Relax an overlayer on each of `surfaces`, in batches, and return the interactions."""
    interactions: dict[int, Interaction] = {}
    overlayers: dict[int, Overlayer] = {}
    for index, (termination, adsorption) in enumerate(surfaces):
        overlayer = build_overlayer(termination, adsorption)
        if adsorption.find_lowest_index() is None:
            interactions[index] = Interaction("missing")
        elif not overlayer.isolated_energies:
            interactions[index] = Interaction("physisorbed")
        elif len(overlayer.isolated_energies) == 1:
            interactions[index] = Interaction("sparse")
        else:
            overlayers[index] = overlayer
    results = replace(relaxer, settings=OVERLAYER_RELAX_SETTINGS).relax(
        [overlayer.build_atoms(overlayer.positions) for overlayer in overlayers.values()]
    )
    for (index, overlayer), result in zip(overlayers.items(), results, strict=True):
        interactions[index] = evaluate_overlayer(overlayer, result)
    return [interactions[index] for index in range(len(surfaces))]


def build_overlayer(termination: Termination, adsorption: Adsorption) -> Overlayer:
    """Fill the sites from the lowest up, then remove the most crowded adsorbates."""
    numbers = adsorption.numbers
    radii = np.full(len(numbers), CONTACT_RADIUS)
    if len(numbers) > 1:
        radii[numbers == 1] = HYDROGEN_CONTACT_RADIUS
    max_count = termination.count_surface_atoms()
    occupied = np.empty((0, len(numbers), 3))
    energies: list[float] = []
    for energy, positions in _generate_sites(adsorption):
        distances = compute_periodic_distances(
            positions, occupied.reshape(-1, 3), adsorption.slab.cell[:2]
        )
        if (distances >= radii[:, None] + np.tile(radii, len(occupied))).all():
            occupied = np.concatenate([occupied, positions[None]])
            energies.append(energy)
        if len(energies) == max_count:
            break
    if numbers.tolist() != [1]:
        while len(energies) > max(2, MAX_COVERAGE * max_count):
            index = _find_most_crowded(occupied, adsorption.slab)
            occupied = np.delete(occupied, index, axis=0)
            del energies[index]
    return Overlayer(termination, adsorption, occupied, energies)


def evaluate_overlayer(overlayer: Overlayer, result: RelaxationResult) -> Interaction:
    """Return the interaction in the relaxed `overlayer`, or the reason that it has none.

    The overlayer is the saturated surface, whose coverage is 1 in the rate model's site balance.
    If the differential energy rises linearly with coverage, the mean energy rises half as much.
    Each adsorbate is compared with its own site alone, so unequal sites do not count as repulsion.
    """
    count = len(overlayer.isolated_energies)
    coverage = count / overlayer.termination.count_surface_atoms()
    if status := _find_rejection_status(overlayer, result):
        return Interaction(status, None, coverage, result.force_calls)
    adsorption = overlayer.adsorption
    mean_energy = (result.energy - adsorption.slab_energy) / count - adsorption.gas_energy
    interaction = 2 * (mean_energy - float(np.mean(overlayer.isolated_energies)))
    return Interaction("computed", interaction, coverage, result.force_calls)


def _find_most_crowded(molecules: np.ndarray, slab: Atoms) -> int:
    """Return the index of the molecule with the most close neighbors; the last among equals."""
    centers = molecules.mean(axis=1)
    distances = compute_periodic_distances(centers, centers, slab.cell[:2])
    crowding = np.exp(-distances / CROWDING_LENGTH).sum(axis=1)
    return int(np.flatnonzero(crowding > crowding.max() - 1e-3)[-1])


def _generate_sites(adsorption: Adsorption) -> Iterator[tuple[float, np.ndarray]]:
    """Yield the energy and the positions of each low configuration on all equivalent sites.

    Stops at a physisorbed configuration, since the molecule would detach from any higher site.
    """
    slab, symmetry = adsorption.slab, adsorption.symmetry
    translations = generate_periodic_images(
        np.zeros((1, 3)), symmetry.lattice, slab.cell.lengths()[:2].max()
    )
    fractions = translations[:, :2] @ np.linalg.inv(slab.cell[:2, :2])
    translations = translations[((fractions > -0.5 + 1e-3) & (fractions < 0.5 + 1e-3)).all(axis=1)]

    def compute_heights(positions: np.ndarray) -> np.ndarray:
        return compute_periodic_distances(positions, slab.positions, slab.cell[:2]).min(axis=1)

    kept = sorted(
        (configuration.energy, start)
        for start, configuration in enumerate(adsorption.configurations)
        if configuration.status == "kept"
    )
    for energy, start in kept:
        geometry = BindingGeometry.from_atoms(adsorption.get_structure(start))
        if energy > kept[0][0] + SITE_ENERGY_WINDOW or not geometry.bonds.any():
            return
        heights = compute_heights(geometry.positions)
        for image in symmetry.apply_operations(geometry.positions):
            for positions in image + translations[:, None]:
                if np.abs(compute_heights(positions) - heights).max() < SITE_HEIGHT_TOLERANCE:
                    yield energy, positions


def _find_rejection_status(overlayer: Overlayer, result: RelaxationResult) -> str | None:
    """Return why `result` is not the same adsorbates on the same surface, or None if it is."""
    if result.failure:
        return "failed"
    slab = overlayer.adsorption.slab
    slab_positions = result.positions[: len(slab)]
    molecules = result.positions[len(slab) :].reshape(overlayer.positions.shape)
    if _have_bonded(molecules, overlayer.adsorption):
        return "reacted"
    for initial_positions, molecule in zip(overlayer.positions, molecules, strict=True):
        initial_atoms = overlayer.build_atoms(initial_positions[None])
        positions = np.vstack([slab_positions, molecule])
        if overlayer.termination.scope.has_reacted(initial_atoms, positions):
            return "reacted"
        if anomaly := find_anomaly(initial_atoms, positions):
            return anomaly
        # `find_anomaly` accepts a molecule that has become physisorbed.
        relaxed_atoms = copy_with_positions(initial_atoms, positions)
        if not BindingGeometry.from_atoms(relaxed_atoms).bonds.any():
            return "desorbed"
    if compute_max_norm(slab_positions - slab.positions) > MAX_SLAB_DISPLACEMENT:
        return "reconstructed"
    if result.max_force >= OVERLAYER_RELAX_SETTINGS.fmax:
        return "unconverged"
    return None


def _have_bonded(molecules: np.ndarray, adsorption: Adsorption) -> bool:
    """Return whether atoms of two `molecules` (adsorbate_count, atom_count, 3) are bonded."""
    positions = molecules.reshape(-1, 3)
    distances = compute_periodic_distances(positions, positions, adsorption.slab.cell[:2])
    radii = np.tile(covalent_radii[adsorption.numbers], len(molecules))
    molecule_indices = np.arange(len(molecules)).repeat(len(adsorption.numbers))
    is_intermolecular = molecule_indices[:, None] != molecule_indices
    return bool((distances < BOND_TOLERANCE * (radii[:, None] + radii))[is_intermolecular].any())

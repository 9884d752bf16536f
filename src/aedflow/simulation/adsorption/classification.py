"""Classify relaxed configurations: detect anomalies, as in OC20, and duplicates."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.binding import (
    BindingGeometry,
    compute_binding_distances,
    is_closed_shell,
)
from aedflow.structures.adsorbate.molecule import MAX_SURFACE_BOND_RATIO
from aedflow.structures.geometry import generate_sphere_directions
from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    apply_minimum_image,
    compute_periodic_distances,
)
from aedflow.structures.tags import ADSORBATE, FIXED

# As in OC20: atoms are connected within their covalent radii plus SKIN, and count as separated only
# beyond BOND_BREAKING_RATIO times those radii.
SKIN = 0.6  # Å
BOND_BREAKING_RATIO = 1.5
MAX_PHYSISORPTION_DISTANCE = 5.0  # Å; a closed-shell molecule within this distance is not desorbed
# Half-angle of the neighbor-free cone above a surface atom. It is 90° in the plane of the top
# layer, 71° in a tetrahedral subsurface site and 55° in an octahedral one.
MIN_OPEN_CONE_ANGLE = np.radians(75)
LITERAL_TOLERANCE = 0.1  # Å
_UPWARD_DIRECTIONS = generate_sphere_directions(4000)[:2000]


def find_anomaly(initial_atoms: Atoms, positions: np.ndarray) -> str | None:
    """Return the anomaly at `positions`, or None. `initial_atoms` must have a relaxed slab.

    The anomalies are "dissociated", "desorbed", "intercalated" and "reconstructed".
    """
    if anomaly := find_adsorbate_anomaly(initial_atoms, positions):
        return anomaly
    return "reconstructed" if is_slab_rearranged(initial_atoms, positions) else None


def find_adsorbate_anomaly(initial_atoms: Atoms, positions: np.ndarray) -> str | None:
    """Return "dissociated", "desorbed" or "intercalated" if it applies at `positions`."""
    is_adsorbate = initial_atoms.get_tags() == ADSORBATE
    lattice = initial_atoms.cell[:2]
    radii = covalent_radii[initial_atoms.numbers]
    bond_lengths = radii[is_adsorbate, None] + radii
    molecule, initial_molecule = positions[is_adsorbate], initial_atoms.positions[is_adsorbate]
    distances = compute_periodic_distances(molecule, positions, lattice)
    if len(molecule) > 1:
        limits = bond_lengths[:, is_adsorbate] + SKIN
        initial_distances = compute_periodic_distances(initial_molecule, initial_molecule, lattice)
        if ((distances[:, is_adsorbate] < limits) != (initial_distances < limits)).any():
            return "dissociated"
    distances, bond_lengths = distances[:, ~is_adsorbate], bond_lengths[:, ~is_adsorbate]
    if (distances >= BOND_BREAKING_RATIO * bond_lengths + SKIN).all():
        is_near = distances.min() < MAX_PHYSISORPTION_DISTANCE
        if not (is_near and is_closed_shell(initial_atoms.numbers[is_adsorbate])):
            return "desorbed"
    slab_positions = positions[~is_adsorbate]
    neighbor_masks = distances < MAX_SURFACE_BOND_RATIO * bond_lengths
    has_higher_neighbor = (neighbor_masks & (slab_positions[:, 2] > molecule[:, 2, None])).any(1)
    for index in np.flatnonzero(has_higher_neighbor):
        offsets = slab_positions[neighbor_masks[index]] - molecule[index]
        if _is_subsurface(apply_minimum_image(offsets, lattice)):
            return "intercalated"
    return None


def is_slab_rearranged(initial_atoms: Atoms, positions: np.ndarray) -> bool:
    """Return whether two slab atoms went from connected to separated, or the reverse."""
    tags = initial_atoms.get_tags()
    is_slab = tags != ADSORBATE
    radii = covalent_radii[initial_atoms.numbers[is_slab]]
    initial_slab, slab = initial_atoms.positions[is_slab], positions[is_slab]
    # Most slabs move too little to form or break a bond.
    if np.linalg.norm(slab - initial_slab, axis=1).max() < (BOND_BREAKING_RATIO - 1) * radii.min():
        return False
    is_free = tags[is_slab] != FIXED
    bond_lengths = radii[is_free, None] + radii
    before, after = (
        compute_periodic_distances(coordinates[is_free], coordinates, initial_atoms.cell[:2]) - SKIN
        for coordinates in (initial_slab, slab)
    )
    was_or_is_connected = np.minimum(before, after) < bond_lengths
    was_or_is_separated = np.maximum(before, after) >= BOND_BREAKING_RATIO * bond_lengths
    return bool((was_or_is_connected & was_or_is_separated).any())


def _is_subsurface(neighbor_vectors: np.ndarray) -> bool:
    """Return whether an atom with these vectors to its slab neighbors is below the surface."""
    neighbor_vectors = neighbor_vectors / np.linalg.norm(neighbor_vectors, axis=1, keepdims=True)
    if not (neighbor_vectors[:, 2] > np.cos(MIN_OPEN_CONE_ANGLE)).any():
        return False
    return bool(
        (neighbor_vectors @ _UPWARD_DIRECTIONS.T).max(axis=0).min() > np.cos(MIN_OPEN_CONE_ANGLE)
    )


def is_duplicate_configuration(
    higher: BindingGeometry,
    lower: BindingGeometry,
    energy_gap: float,
    symmetry: SurfaceSymmetry,
    settings: DuplicateSettings,
) -> bool:
    """Return whether `higher` duplicates `lower`, which is `energy_gap` eV below it.

    Every configuration above a physisorbed one counts as its duplicate, since the molecule would
    detach there.
    """
    if not lower.bonds.any():
        return True
    is_close_in_energy = energy_gap < settings.energy
    return (
        is_close_in_energy
        and compute_binding_distances(higher, lower, symmetry).min() < settings.distance
    )


def find_distinct_configurations(
    structures: Sequence[Atoms],
    energies: Sequence[float],
    symmetry: SurfaceSymmetry,
    settings: DuplicateSettings,
) -> dict[int, float]:
    """Map the index of the lowest of each set of duplicates to its site density, in 1/Å²."""
    geometries = [BindingGeometry.from_atoms(atoms) for atoms in structures]

    def is_duplicate(index: int, other: int) -> bool:
        first, second = geometries[index], geometries[other]
        if settings.rule == "literal":
            offsets = apply_minimum_image(
                first.positions - second.positions, structures[0].cell[:2]
            )
            return bool(np.abs(offsets).max() < LITERAL_TOLERANCE)
        return is_duplicate_configuration(
            first, second, energies[index] - energies[other], symmetry, settings
        )

    densities: dict[int, float] = {}
    for index in np.argsort(energies, kind="stable").tolist():
        if not any(is_duplicate(index, other) for other in reversed(densities)):
            image_distances = compute_binding_distances(
                geometries[index], geometries[index], symmetry
            )
            densities[index] = (
                len(image_distances)
                / int((image_distances < settings.distance).sum())
                / symmetry.area
            )
    return densities

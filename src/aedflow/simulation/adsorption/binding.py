"""Determine the binding site of an adsorbate and its bonds to the slab."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.symbols import Symbols

from aedflow.structures.adsorbate.molecule import (
    BOND_TOLERANCE,
    MAX_SURFACE_BOND_RATIO,
    unwrap_molecule,
)
from aedflow.structures.neighbors import build_neighbor_list
from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    apply_minimum_image,
    compute_periodic_distances,
)
from aedflow.structures.tags import ADSORBATE, FIXED, SURFACE

# A bond ratio is a distance over the sum of covalent radii. Above MAX_SURFACE_BOND_RATIO, a
# closed-shell molecule is physisorbed. An atom or radical can bind in a wide hollow up to this
# ratio.
MAX_LOOSE_BOND_RATIO = 1.8
MAX_RELATIVE_BOND_RATIO = 1.2  # limit for a bond ratio, relative to the adsorbate's smallest
MAX_RELATIVE_LONG_BOND_RATIO = 1.05  # the same limit, for ratios above BOND_TOLERANCE
# Å; an atom does not bind a slab atom if its neighbor is closer to it by this much
SHADOWING_DISTANCE = 0.25
# times the nearest distance; includes the second shell of bcc, not of fcc
NEIGHBOR_DISTANCE_RATIO = 1.25
MAX_NEIGHBOR_DISTANCE = 6.0  # Å, between nearest neighbors
MAX_EQUILATERAL_RATIO = 1.12  # longest over shortest side; 1.15 for the triangles of bcc(110)
STACKING_TOLERANCE = 0.2  # offset from the close-packed position, as a fraction of a side
# Relative to the bulk coordination: an edge has 7 of 12 or 8 of 14, and fcc(100) 8 of 12.
EDGE_COORDINATION_FRACTION = 0.6


@dataclass(frozen=True)
class BindingGeometry:
    """The positions of an adsorbate's atoms and their bonds to the slab."""

    numbers: np.ndarray
    positions: np.ndarray  # (atom_count, 3), unwrapped
    bonds: np.ndarray  # boolean, (atom_count, slab_atom_count); all false if physisorbed

    @classmethod
    def from_atoms(cls, atoms: Atoms, all_positions: np.ndarray | None = None) -> "BindingGeometry":
        """Find the bonds of the adsorbate in `atoms`. H binds only if it is the only element.

        `all_positions` replaces the positions of `atoms`, which saves a copy.
        """
        if all_positions is None:
            all_positions = atoms.positions
        is_adsorbate = atoms.get_tags() == ADSORBATE
        lattice = atoms.cell[:2]
        numbers, positions = atoms.numbers[is_adsorbate], all_positions[is_adsorbate]
        positions = positions[0] + unwrap_molecule(
            apply_minimum_image(positions - positions[:, None], lattice)
        )
        radii = covalent_radii[numbers]
        distances = compute_periodic_distances(positions, all_positions[~is_adsorbate], lattice)
        if (numbers > 1).any():
            distances[numbers == 1] = np.inf
        bond_ratios = distances / (radii[:, None] + covalent_radii[atoms.numbers[~is_adsorbate]])
        internal_distances = np.linalg.norm(positions - positions[:, None], axis=2)
        is_neighbor = internal_distances < BOND_TOLERANCE * (radii[:, None] + radii)
        nearest = np.where(is_neighbor[:, :, None], distances, np.inf).min(axis=1)
        min_ratio = bond_ratios.min()
        max_ratio = min(
            MAX_RELATIVE_BOND_RATIO * min_ratio,
            max(BOND_TOLERANCE, MAX_RELATIVE_LONG_BOND_RATIO * min_ratio),
        )
        is_bound = min_ratio < (
            MAX_SURFACE_BOND_RATIO if is_closed_shell(numbers) else MAX_LOOSE_BOND_RATIO
        )
        bonds = (bond_ratios <= max_ratio) & (distances < nearest + SHADOWING_DISTANCE)
        return cls(numbers, positions, bonds & is_bound)

    @cached_property
    def binding_indices(self) -> np.ndarray:
        """The indices of the adsorbate's atoms that bind."""
        return np.flatnonzero(self.bonds.any(axis=1))

    @property
    def slab_indices(self) -> np.ndarray:
        """The indices of the slab atoms that are bonded to the adsorbate."""
        return np.flatnonzero(self.bonds.any(axis=0))


def is_closed_shell(numbers: np.ndarray) -> bool:
    """Return whether the atomic `numbers` form a molecule with an even electron count."""
    return len(numbers) > 1 and numbers.sum() % 2 == 0


def compute_binding_distances(
    first: BindingGeometry, second: BindingGeometry, symmetry: SurfaceSymmetry
) -> np.ndarray:
    """Compute the distance (Å) between two binding geometries under each symmetry operation.

    It is the largest distance from a binding atom of either to the nearest atom of the same element
    in the other. It is zero for two physisorbed molecules, wherever they are.
    """
    first_indices, second_indices = first.binding_indices, second.binding_indices
    if not (len(first_indices) and len(second_indices)):
        return np.full(
            len(symmetry.rotations), np.inf if len(first_indices) or len(second_indices) else 0.0
        )
    offsets = symmetry.apply_operations(first.positions)[:, :, None] - second.positions
    is_other_element = first.numbers[:, None] != second.numbers
    # All atoms share one lattice vector: try each that maps one atom near an equivalent one.
    candidate_offsets = offsets[:, first_indices[0], ~is_other_element[first_indices[0]]]
    shifts = candidate_offsets - apply_minimum_image(candidate_offsets, symmetry.lattice)
    distances = np.linalg.norm(offsets[:, None] - shifts[:, :, None, None], axis=-1)
    distances[..., is_other_element] = np.inf
    forward = distances.min(axis=3)[..., first_indices].max(axis=2)
    backward = distances.min(axis=2)[..., second_indices].max(axis=2)
    return np.maximum(forward, backward).min(axis=1)


@dataclass(frozen=True)
class BindingSite:
    """The site type and bonded atoms of a relaxed configuration."""

    binding_site: str = "none"  # or top, bridge, fcc, hcp, hollow
    bonded_to: str = ""  # the slab's atoms, as a formula
    bound_by: str = ""  # the adsorbate's binding atoms, as a formula
    coordination: float = np.nan  # mean coordination number of `bonded_to` in the clean slab


def compute_coordination_numbers(slab: Atoms) -> np.ndarray:
    """Compute the coordination number of each atom of a clean slab.

    Each element's nearest-neighbor distance comes from the fixed atoms, which have the bulk
    geometry. The shorter bonds of a relaxed surface would include or exclude the second shell of
    bcc arbitrarily.
    """
    first, second, vectors = build_neighbor_list(
        slab, NEIGHBOR_DISTANCE_RATIO * MAX_NEIGHBOR_DISTANCE
    )
    lengths = np.linalg.norm(vectors, axis=1)
    spacing = np.full(len(slab), MAX_NEIGHBOR_DISTANCE)
    np.minimum.at(spacing, first, lengths)
    fixed = slab.get_tags() == FIXED
    for number in set(slab.numbers[fixed]):
        spacing[slab.numbers == number] = np.median(spacing[fixed & (slab.numbers == number)])
    is_neighbor = lengths < NEIGHBOR_DISTANCE_RATIO * (spacing[first] + spacing[second]) / 2
    return np.bincount(first[is_neighbor], minlength=len(slab))


def classify_facet(slab: Atoms) -> str:
    """Return "step" if `slab` exposes a low-coordinated edge atom, else "terrace"."""
    coordination = compute_coordination_numbers(slab)
    bulk_coordination = {
        number: coordination[slab.numbers == number].max() for number in set(slab.numbers)
    }
    relative_coordination = coordination / np.maximum(
        [bulk_coordination[number] for number in slab.numbers], 1
    )
    return (
        "step"
        if (relative_coordination[slab.get_tags() == SURFACE] < EDGE_COORDINATION_FRACTION).any()
        else "terrace"
    )


def classify_binding_site(atoms: Atoms, coordination: np.ndarray) -> BindingSite:
    """Classify the binding site. `coordination` is for the slab atoms, first in `atoms`."""
    geometry = BindingGeometry.from_atoms(atoms)
    binding_indices, slab_indices = geometry.binding_indices, geometry.slab_indices
    if not len(binding_indices):
        return BindingSite()
    center = geometry.positions[binding_indices].mean(axis=0)
    slab = atoms.positions[: len(coordination)]
    lattice = atoms.cell[:2]
    corners = apply_minimum_image(slab[slab_indices] - center, lattice)
    if len(binding_indices) > 1:  # use the site under their centroid, as for benzene on a bridge
        distances = np.linalg.norm(corners, axis=1)
        corners = corners[distances <= MAX_RELATIVE_BOND_RATIO * distances.min()]
    site = {1: "top", 2: "bridge"}.get(len(corners), "hollow")
    return BindingSite(
        _classify_threefold_hollow(center + corners, slab, lattice) if len(corners) == 3 else site,
        Symbols(atoms.numbers[slab_indices]).get_chemical_formula(),
        Symbols(geometry.numbers[binding_indices]).get_chemical_formula(),
        float(coordination[slab_indices].mean()),
    )


def _classify_threefold_hollow(corners: np.ndarray, slab: np.ndarray, lattice: np.ndarray) -> str:
    """Return "hcp" above a subsurface atom, "fcc" above a hole, or "hollow" if not close-packed."""
    sides = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=1)
    if sides.max() > MAX_EQUILATERAL_RATIO * sides.min():
        return "hollow"
    centroid = corners.mean(axis=0)
    normal = np.cross(*(corners[1:] - corners[0]))
    normal *= np.copysign(1 / np.linalg.norm(normal), normal[2])
    subsurface_position = centroid - np.sqrt(2 / 3) * sides.mean() * normal
    for kind, expected_positions in (
        ("hcp", subsurface_position[None]),
        ("fcc", subsurface_position - (corners - centroid)),
    ):
        offsets = apply_minimum_image(expected_positions[:, None] - slab, lattice)
        residuals = np.linalg.norm(offsets, axis=2).min(axis=1)
        if residuals.max() < STACKING_TOLERANCE * sides.mean():
            return kind
    return "hollow"

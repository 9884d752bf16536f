"""Place an adsorbate on every distinct site of a slab."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from aedflow.structures.adsorbate.molecule import (
    MAX_SURFACE_BOND_RATIO,
    Adsorbate,
    compute_bond_matrix,
    find_inequivalent_atoms,
)
from aedflow.structures.adsorbate.sites import Site, find_distinct_pairs, find_distinct_sites
from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    apply_minimum_image,
    generate_periodic_images,
)
from aedflow.structures.tags import ADSORBATE, build_tagged_atoms

UP = np.array([0.0, 0.0, 1.0])
# An atom is placed where its bond orders exp((covalent length - r) / BOND_ORDER_DECAY) sum to
# TARGET_VALENCE. That gives the typical heights of H and O on top, bridge and hollow sites.
BOND_ORDER_DECAY = 0.2  # Å
TARGET_VALENCE = 1.8
CLEARANCE = 0.6  # Å added to the radii of non-binding atoms
COARSE_STRIDE = 8  # points of a path toward the slab, in the first pass over it
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True)
class InitialConfiguration:
    """A slab with an adsorbate placed on one site, before relaxation."""

    atoms: Atoms
    site_kind: str  # top, bridge, hollow, or pair for two binding atoms


def place_adsorbate(
    adsorbate: Adsorbate,
    unrelaxed_slab: Atoms,
    relaxed_slab: Atoms,
    symmetry: SurfaceSymmetry,
    orientations: int,
    seed: Sequence[int],
    center_index: int | None = None,
) -> Iterator[InitialConfiguration]:
    """Yield initial configurations on `relaxed_slab`, in a deterministic order.

    Sites are found on `unrelaxed_slab`. With `center_index`, only the sites of that atom are used.
    """
    molecule = adsorbate.atoms
    geometries = {
        binding_index: _MonodentateGeometry(molecule, binding_index)
        for binding_index in adsorbate.binding_indices
    }
    placements = list(
        _iter_placements(adsorbate, geometries, unrelaxed_slab, symmetry, center_index)
    )
    displacements = relaxed_slab.positions - unrelaxed_slab.positions
    placer = AdsorbatePlacer(relaxed_slab)
    numbers = np.concatenate([relaxed_slab.numbers, adsorbate.atoms.numbers])
    tags = np.concatenate([relaxed_slab.get_tags(), [ADSORBATE] * len(adsorbate.atoms)])
    for orientation_index in range(orientations):
        for index, (site, binding_indices, initial_azimuth) in enumerate(placements):
            angles = np.random.default_rng([*seed, index]).uniform(0, 2 * np.pi, 2)
            if initial_azimuth is not None:  # perturb it, to avoid a symmetric saddle point
                angles[0] = initial_azimuth + 0.1 * np.cos(angles[0])
            azimuth = angles[0] + 2 * np.pi * _compute_van_der_corput(orientation_index)
            spin = angles[1] + orientation_index * GOLDEN_ANGLE
            site_atom_positions = site.atom_positions + displacements[site.atom_indices]
            # Offset later orientations from the site, since rotation has no effect on an atom.
            offset_length = 0.25 if orientation_index else 0.0
            offset = offset_length * np.array([np.cos(azimuth), np.sin(azimuth), 0])
            site_position = site_atom_positions.mean(axis=0) + offset
            if len(binding_indices) == 1:
                coordinates = geometries[binding_indices[0]].orient(
                    placer, site_position, azimuth, spin
                )
            elif len(binding_indices) == 2:
                span = site_atom_positions[1] - site_atom_positions[0]
                coordinates = _orient_bidentate(molecule, binding_indices, span, azimuth)
            else:
                number = molecule.numbers[binding_indices[0]]
                normal_direction, _ = placer.compute_local_bonding(number, site_position)
                coordinates = _orient_flat(molecule, binding_indices, normal_direction, azimuth)
            positions = placer.place_at_contact(
                molecule.numbers, coordinates, binding_indices, site_position
            )
            atoms = build_tagged_atoms(
                numbers, np.vstack([relaxed_slab.positions, positions]), relaxed_slab.cell, tags
            )
            yield InitialConfiguration(atoms, _get_site_kind(site, binding_indices))


def _iter_placements(
    adsorbate: Adsorbate,
    geometries: dict[int, "_MonodentateGeometry"],
    unrelaxed_slab: Atoms,
    symmetry: SurfaceSymmetry,
    center_index: int | None,
) -> Iterator[tuple[Site, list[int], float | None]]:
    """Yield each site, its binding indices, and the initial azimuth (None for a random one)."""
    sites = find_distinct_sites(unrelaxed_slab, symmetry, center_index)
    multidentate_indices = adsorbate.multidentate_indices
    for binding_index, geometry in geometries.items():
        for site in sites:
            is_tilted = (
                geometry.is_bent
                and not multidentate_indices
                and site.kind == "bridge"
                and len(site.atom_indices) == 2
            )
            for azimuth in _find_bridge_azimuths(site, symmetry) if is_tilted else [None]:
                yield site, [binding_index], azimuth
    if len(multidentate_indices) == 2:
        order_count = len(find_inequivalent_atoms(adsorbate.atoms, multidentate_indices))
        for order in [multidentate_indices, multidentate_indices[::-1]][:order_count]:
            yield from (
                (site, order, None)
                for site in find_distinct_pairs(unrelaxed_slab, symmetry, center_index)
            )
    elif multidentate_indices:
        for azimuth_offset in (0, np.pi / 2):
            yield from (
                (site, multidentate_indices, _compute_edge_azimuth(site, symmetry) + azimuth_offset)
                for site in sites
            )


def _compute_edge_azimuth(site: Site, symmetry: SurfaceSymmetry) -> float:
    """Compute the azimuth of an edge of `site` or, for a top site, of the surface lattice."""
    edge = (
        site.atom_positions[1] - site.atom_positions[0]
        if len(site.atom_indices) > 1
        else symmetry.lattice[0]
    )
    return float(np.arctan2(edge[1], edge[0]))


def _find_bridge_azimuths(bridge: Site, symmetry: SurfaceSymmetry) -> list[float | None]:
    """Return the azimuths perpendicular to `bridge`; only one if its sides are equivalent.

    A bent molecule is stable in these directions.
    """
    azimuth = _compute_edge_azimuth(bridge, symmetry) + np.pi / 2
    offset = 0.3 * np.array([np.cos(azimuth), np.sin(azimuth), 0])
    is_equivalent = (
        symmetry.compute_image_distances(bridge.position + offset, (bridge.position - offset)[None])
        < 0.05
    )
    return [azimuth] if is_equivalent.any() else [azimuth, azimuth + np.pi]


def _compute_van_der_corput(index: int) -> float:
    """Compute a term of 0, 1/2, 1/4, 3/4, 1/8, ..., which bisects the widest remaining gap."""
    return int(f"{index:b}"[::-1], 2) / 2 ** index.bit_length()


def _get_site_kind(site: Site, binding_indices: list[int]) -> str:
    return "pair" if len(binding_indices) == 2 else site.kind


class AdsorbatePlacer:
    """Places adsorbates at bonding distance from one slab."""

    def __init__(self, slab: Atoms) -> None:
        self.positions, self.lattice = slab.positions, slab.cell[:2]
        self.radii = covalent_radii[slab.numbers]
        self._translations_by_cutoff: dict[int, np.ndarray] = {}

    def get_nearby_atoms(
        self, site_position: np.ndarray, cutoff: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return positions and radii of slab atoms and images within a lateral `cutoff` (Å)."""
        offsets = apply_minimum_image(self.positions - site_position, self.lattice)
        offsets = offsets + self._get_translations(math.ceil(cutoff))[:, None]
        is_near = offsets[..., 0] ** 2 + offsets[..., 1] ** 2 < cutoff**2
        return site_position + offsets[is_near], self.radii[is_near.nonzero()[1]]

    def _get_translations(self, cutoff: int) -> np.ndarray:
        """Return the lattice vectors that can bring a wrapped offset within `cutoff` (Å)."""
        if cutoff not in self._translations_by_cutoff:
            # Wrapped offsets lie up to half a cell from zero. Only the images of zero are kept.
            extremes = np.array([np.zeros(3), self.lattice.sum(axis=0) / 2])
            images = generate_periodic_images(extremes, self.lattice, cutoff)
            self._translations_by_cutoff[cutoff] = images[::2]
        return self._translations_by_cutoff[cutoff]

    def place_at_contact(
        self,
        numbers: np.ndarray,
        coordinates: np.ndarray,
        binding_indices: list[int],
        site_position: np.ndarray,
    ) -> np.ndarray:
        """Lower `coordinates` (n, 3) onto `site_position` until it bonds; return the positions."""
        points, radii = self.get_nearby_atoms(site_position, 4 + np.abs(coordinates).max())
        contact_radii = covalent_radii[numbers] + CLEARANCE
        contact_radii[binding_indices] -= CLEARANCE
        heights = np.arange(
            points[:, 2].max() + 4 - coordinates[:, 2].min(), site_position[2] - 0.3, -0.02
        )

        bond_lengths = contact_radii[:, None] + radii

        def compute_valences(path: np.ndarray) -> np.ndarray:
            distances = cdist(path.reshape(-1, 3), points).reshape(*path.shape[:2], -1)
            return np.exp((bond_lengths - distances) / BOND_ORDER_DECAY).sum(axis=2).max(axis=1)

        def find_first_contact(path: np.ndarray) -> np.ndarray:
            coarse = compute_valences(path[::COARSE_STRIDE])
            if (coarse >= TARGET_VALENCE).any():
                # The valence cannot grow by more than this factor within one stride.
                stride_length = COARSE_STRIDE * math.dist(path[0, 0], path[1, 0])
                max_growth = math.exp(stride_length / BOND_ORDER_DECAY)
                first = (coarse * max_growth >= TARGET_VALENCE).argmax() * COARSE_STRIDE
                last = (coarse >= TARGET_VALENCE).argmax() * COARSE_STRIDE
                path = path[first : last + 1]
            return path[np.minimum(compute_valences(path), TARGET_VALENCE).argmax()]

        positions = find_first_contact(
            coordinates + site_position * [1, 1, 0] + heights[:, None, None] * UP
        )
        offsets = points - positions[:, None]
        bond_ratios = np.linalg.norm(offsets, axis=2) / (covalent_radii[numbers, None] + radii)
        if bond_ratios.min() < MAX_SURFACE_BOND_RATIO:
            return positions
        # The adsorbate is unbonded in a wide cavity, so move it toward the nearest slab atom.
        nearest_atom_offset = offsets[binding_indices[0], bond_ratios[binding_indices[0]].argmin()]
        return find_first_contact(
            positions + np.linspace(0, 1, 100)[:, None, None] * nearest_atom_offset
        )

    def compute_local_bonding(
        self, number: int, site_position: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Compute the local surface normal and the coordination of an atom at `site_position`."""
        (position,) = self.place_at_contact(
            np.array([number]), np.zeros((1, 3)), [0], site_position
        )
        points, radii = self.get_nearby_atoms(site_position, 4)
        distances = np.linalg.norm(position - points, axis=1)
        bond_orders = np.exp((radii - distances) / (2 * BOND_ORDER_DECAY))
        normal_direction = (
            bond_orders / distances @ (position - points) / bond_orders.sum() + 0.3 * UP
        )
        coordination = bond_orders.sum() ** 2 / (bond_orders**2).sum()
        return normal_direction / np.linalg.norm(normal_direction), coordination


class _MonodentateGeometry:
    """A molecule centered on its binding atom, whose bonds point away from the surface."""

    def __init__(self, molecule: Atoms, binding_index: int) -> None:
        self.number = molecule.numbers[binding_index]
        self.coordinates = molecule.positions - molecule.positions[binding_index]
        bond_vectors = self.coordinates[compute_bond_matrix(molecule)[binding_index]]
        # Oxygen with one bond bends at a top or bridge site, and is upright in a hollow.
        self.is_bent = molecule.symbols[binding_index] == "O" and len(bond_vectors) == 1
        if len(molecule) > 1:
            axis = (bond_vectors / np.linalg.norm(bond_vectors, axis=1, keepdims=True)).sum(axis=0)
            if np.linalg.norm(axis) < 0.3:  # a linear, flat or tetrahedral center
                axis = np.linalg.svd(bond_vectors)[2][-1]
            self.coordinates = Rotation.align_vectors(UP, axis)[0].apply(self.coordinates)

    def orient(
        self, placer: AdsorbatePlacer, site_position: np.ndarray, azimuth: float, spin: float
    ) -> np.ndarray:
        """Return the coordinates, tilted from the local surface normal at `site_position`."""
        if len(self.coordinates) == 1:
            return self.coordinates
        normal_direction, coordination = placer.compute_local_bonding(self.number, site_position)
        tilt = np.interp(coordination, [1.5, 2.6, 3.4], [60, 45, 10]) if self.is_bent else 10
        x, y, z = normal_direction
        normal_azimuth = math.atan2(y, x)
        rotation = _build_euler_matrix(azimuth, math.radians(tilt), spin)
        # The shortest rotation from UP to the normal.
        alignment = _build_euler_matrix(
            normal_azimuth, math.atan2(math.hypot(x, y), z), -normal_azimuth
        )
        return self.coordinates @ (alignment @ rotation).T


def _build_euler_matrix(azimuth: float, tilt: float, spin: float) -> np.ndarray:
    """Build the matrix of intrinsic ZYZ angles (rad), without the overhead of `Rotation`."""

    def build_z_rotation(angle: float) -> np.ndarray:
        cosine, sine = math.cos(angle), math.sin(angle)
        return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])

    cosine, sine = math.cos(tilt), math.sin(tilt)
    y_rotation = np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])
    return build_z_rotation(azimuth) @ y_rotation @ build_z_rotation(spin)


def _orient_bidentate(
    molecule: Atoms, pair: list[int], span: np.ndarray, azimuth: float
) -> np.ndarray:
    """Center `molecule` between the two atoms of `pair`, and align them with `span`."""
    coordinates = molecule.positions - molecule.positions[pair].mean(axis=0)
    binding_span = coordinates[pair[1]] - coordinates[pair[0]]
    # The small offset keeps this direction off the axis of a linear molecule.
    side_direction = coordinates.sum(axis=0) + 1e-3 * np.array([0.3, 0.5, 0.8])
    alignment = Rotation.align_vectors(
        [span, UP], [binding_span, side_direction], weights=[np.inf, 1]
    )[0]
    # Tilt slightly, to avoid a symmetric saddle point.
    tilt = Rotation.from_rotvec(0.1 * np.cos(azimuth) * span / np.linalg.norm(span))
    return (tilt * alignment).apply(coordinates)


def _orient_flat(
    molecule: Atoms, binding_indices: list[int], normal_direction: np.ndarray, azimuth: float
) -> np.ndarray:
    """Center `molecule` on its binding atoms, with their plane parallel to the surface."""
    coordinates = molecule.positions - molecule.positions[binding_indices].mean(axis=0)
    normal = np.linalg.svd(coordinates[binding_indices])[2][-1]
    normal *= np.copysign(1, coordinates.sum(axis=0) @ normal)  # with the other atoms above
    binding_vectors = coordinates[binding_indices]
    longest_vector = binding_vectors[np.linalg.norm(binding_vectors, axis=1).round(2).argmax()]
    direction = [np.cos(azimuth), np.sin(azimuth), 0]
    alignment = Rotation.align_vectors(
        [normal_direction, direction], [normal, longest_vector], weights=[np.inf, 1]
    )[0]
    return alignment.apply(coordinates)

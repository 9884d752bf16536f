"""Find the symmetry-distinct adsorption sites of a slab."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import combinations

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial import KDTree, Voronoi

from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    apply_minimum_image,
    generate_periodic_images,
)
from aedflow.structures.tags import SURFACE

SITE_TOLERANCE = 0.15  # Å, in the surface plane
# A site is classified by the number of atoms that a small probe, lowered onto it, touches.
SITE_KINDS = ("top", "bridge", "hollow")
PROBE_RADIUS = 0.55  # Å
CONTACT_TOLERANCE = 0.25  # Å
MAX_LATERAL_DISTANCE = 4.0  # Å from the nearest atom; beyond it lies the vacuum between ribbons


@dataclass(frozen=True)
class Site:
    """An adsorption site, defined by one to three surface atoms."""

    atom_indices: np.ndarray  # indices of the one to three slab atoms that define it
    atom_positions: np.ndarray  # (atoms, 3) the positions of their images around it
    kind: str  # top, bridge or hollow

    @property
    def position(self) -> np.ndarray:
        """The centroid of the site's atoms."""
        return self.atom_positions.mean(axis=0)


def find_distinct_sites(
    slab: Atoms, symmetry: SurfaceSymmetry, center_index: int | None = None
) -> list[Site]:
    """Find the sites on atoms, edges and acute triangles of the surface triangulation.

    The triangulation is of the surface atoms projected onto the plane. With `center_index`, return
    only the sites that include that atom. The sites' arrays must not be modified.
    """
    arrays = (
        slab.numbers,
        slab.get_tags(),
        slab.positions,
        slab.cell.array,
        *vars(symmetry).values(),
    )
    key = center_index, *(array.tobytes() for array in arrays)
    return list(_find_cached_sites(_SiteQuery(key, slab, symmetry, center_index)))


@dataclass(frozen=True)
class _SiteQuery:
    """The arguments of `find_distinct_sites`, compared by a `key` that holds their content."""

    key: tuple
    slab: Atoms = field(compare=False)
    symmetry: SurfaceSymmetry = field(compare=False)
    center_index: int | None


@lru_cache(maxsize=64)  # every adsorbate asks for the same sites
def _find_cached_sites(query: _SiteQuery) -> list[Site]:
    slab, symmetry, center_index = query.slab, query.symmetry, query.center_index
    atom_indices, points, primitive_count = _get_surface_points(slab, symmetry, center_index)
    lateral_tree = KDTree(points[:, :2])
    voronoi = Voronoi(points[:, :2])
    groups: set[tuple[int, ...]] = {(point,) for point in range(primitive_count)}
    triplets: set[tuple[int, ...]] = set()
    for vertex in {
        c for point in range(primitive_count) for c in voronoi.regions[voronoi.point_region[point]]
    }:
        center = voronoi.vertices[vertex]
        # All atoms on one empty circle: a square has two triangulations, and both count.
        circle_indices = sorted(
            lateral_tree.query_ball_point(center, lateral_tree.query(center)[0] + 0.02)
        )
        groups.update(combinations(circle_indices, 2))
        triplets.update(combinations(circle_indices, 3))
    triangles = np.array(sorted(triplets))
    is_acute = _is_acute(points[triangles]) | _is_acute(points[triangles][..., :2])
    groups.update(map(tuple, triangles[is_acute].tolist()))
    groups = {group for group in groups if center_index is None or 0 in group}
    slab_tree = KDTree(
        generate_periodic_images(slab.positions, slab.cell[:2], 12.0 + MAX_LATERAL_DISTANCE)[:, :2]
    )
    return [
        site
        for site in _iter_distinct_sites(groups, slab, atom_indices, points, symmetry)
        if slab_tree.query(site.position[:2])[0] < MAX_LATERAL_DISTANCE
    ]


def find_distinct_pairs(
    slab: Atoms, symmetry: SurfaceSymmetry, center_index: int | None = None
) -> list[Site]:
    """Find the distinct pairs of neighboring surface atoms, for bidentate adsorbates."""
    atom_indices, points, primitive_count = _get_surface_points(slab, symmetry, center_index)
    tree = KDTree(points)
    neighbor_distances = tree.query(points[:primitive_count], k=2)[0][:, 1]
    # An atom with three or more close neighbors above it is inaccessible.
    height_differences = points[:, None, 2] - points[:primitive_count, 2]
    lateral_distances = np.linalg.norm(points[:, None, :2] - points[:primitive_count, :2], axis=2)
    is_exposed = (
        (height_differences > 0.6 * lateral_distances + 0.01)
        & (lateral_distances < 1.1 * neighbor_distances)
    ).sum(axis=0) < 3
    groups = {
        (first, second)
        for first in range(primitive_count)
        for second in tree.query_ball_point(points[first], 1.3 * neighbor_distances[first])
        if second != first and is_exposed[first] and is_exposed[second % primitive_count]
    }
    groups = {group for group in groups if center_index is None or group[0] == 0}
    return list(_iter_distinct_sites(groups, slab, atom_indices, points, symmetry))


def _get_surface_points(
    slab: Atoms, symmetry: SurfaceSymmetry, center_index: int | None
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return indices and positions of surface atoms and images, and the count per cell.

    The atoms of the primitive cell come first. The cell is centered on the first of them:
    `center_index`, or else the highest atom.
    """
    surface = np.flatnonzero(slab.get_tags() == SURFACE)
    surface = surface[np.argsort(-slab.positions[surface, 2].round(2), kind="stable")]
    surface = surface[np.argsort(surface != center_index, kind="stable")]
    projected = slab.positions[surface] * [1, 1, 0]
    distances = np.linalg.norm(
        apply_minimum_image(projected[:, None] - projected, symmetry.lattice), axis=2
    )
    visible = surface[~np.tril(distances < 0.05, -1).any(axis=1)]
    origin = slab.positions[visible[0]] * [1, 1, 0]
    primitive_positions = origin + apply_minimum_image(
        slab.positions[visible] - origin, symmetry.lattice
    )
    points = generate_periodic_images(primitive_positions, symmetry.lattice, cutoff=12.0)
    if np.linalg.matrix_rank(points[:, :2] - points[0, :2], tol=SITE_TOLERANCE) < 2:
        # The edge of a flat ribbon is a line, which can be triangulated only with its neighbors.
        cutoff = 1.01 * np.linalg.norm(symmetry.lattice, axis=1).max()
        points = generate_periodic_images(primitive_positions, symmetry.lattice, cutoff)
    # Map each image to an atom of the slab, whose displacement the adsorbate must follow.
    offsets = apply_minimum_image(points[:, None] - slab.positions[surface], slab.cell[:2])
    return surface[np.linalg.norm(offsets, axis=2).argmin(axis=1)], points, len(primitive_positions)


def _is_acute(triangles: np.ndarray) -> np.ndarray:
    sides = triangles - np.roll(triangles, 1, axis=1)
    sides /= np.linalg.norm(sides, axis=2, keepdims=True)
    return (-(sides * np.roll(sides, 1, axis=1)).sum(axis=2) > 0.005).all(axis=1)


def _classify_site(position: np.ndarray, points: np.ndarray, radii: np.ndarray) -> str:
    contact_radii = radii + PROBE_RADIUS
    lateral_distances = np.linalg.norm((points - position)[:, :2], axis=1)
    is_below = lateral_distances < contact_radii
    if not is_below.any():
        return SITE_KINDS[-1]
    height = (
        points[is_below, 2] + np.sqrt((contact_radii**2 - lateral_distances**2)[is_below])
    ).max()
    in_contact = (
        np.hypot(lateral_distances, points[:, 2] - height) < contact_radii + CONTACT_TOLERANCE
    )
    return SITE_KINDS[min(in_contact.sum(), len(SITE_KINDS)) - 1]


def _iter_distinct_sites(
    groups: set,
    slab: Atoms,
    atom_indices: np.ndarray,
    points: np.ndarray,
    symmetry: SurfaceSymmetry,
) -> Iterator[Site]:
    def get_sort_key(group: tuple[int, ...]) -> tuple:
        return len(group), -heights[group], group

    if not groups:
        return
    centroids = {group: sum(points[point] for point in group) / len(group) for group in groups}
    heights = dict(zip(centroids, np.array([*centroids.values()])[:, 2].round(2), strict=True))
    ordered = sorted(groups, key=get_sort_key)
    positions = np.array([centroids[group] for group in ordered]) * [1, 1, 0]
    images = symmetry.apply_operations(positions)
    is_repeated = np.zeros(len(ordered), bool)
    radii = covalent_radii[slab.numbers[atom_indices]]
    for index, (group, position) in enumerate(zip(map(list, ordered), positions, strict=True)):
        if not is_repeated[index]:
            offsets = apply_minimum_image(images - position, symmetry.lattice)
            is_repeated |= (np.linalg.norm(offsets, axis=2) < SITE_TOLERANCE).any(axis=0)
            yield Site(atom_indices[group], points[group], _classify_site(position, points, radii))

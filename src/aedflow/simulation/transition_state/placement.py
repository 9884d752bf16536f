"""Place a molecule with one stretched bond across diverse pairs of adjacent sites.

Each fragment has an anchor, the atom through which it binds, and each anchor rests on one site.
"""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from aedflow.optimize.saddle import measure_bond_extension
from aedflow.simulation.transition_state.dissociation import Dissociation
from aedflow.structures.adsorbate.molecule import compute_bond_matrix
from aedflow.structures.adsorbate.placement import CLEARANCE, UP
from aedflow.structures.adsorbate.sites import find_distinct_sites
from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    apply_minimum_image,
    generate_periodic_images,
)
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.surface.slab import apply_free_mask
from aedflow.structures.surface.surface_atoms import get_exposed_substrate_mask
from aedflow.structures.tags import ADSORBATE, build_tagged_atoms

MIN_START_COUNT = 16  # a pair of sites is repeated with other conformers
MIN_DIATOMIC_START_COUNT = 8
MAX_START_COUNT = 24
# Beyond the minimum, starts are added while a pair's descriptor is this far from all of them.
MIN_DESCRIPTOR_DISTANCE = 1.0
# Å beyond a single bond. The saddle point is earlier if a fragment binds by another atom.
LATE_EXTENSION = 0.5
EARLY_EXTENSION = 0.35
HYDROGEN_RADIUS = 0.41  # Å, in a bond to a metal
MIN_ANCHOR_HEIGHT = 0.6  # Å above the atoms around it
MAX_SITE_OFFSET = 0.65  # Å, from an anchor to its site
MAX_DOPANT_DISTANCE = 2.0  # Å in the surface plane, from the nearer anchor
MIN_PREADSORBED_DISTANCE = 2.0  # Å from an anchor
CUTOFF = 6.0  # Å
POSE_COUNT = 300
TILT_STDEV = 0.35  # radians
TILT_PENALTY = 0.2  # Å² of overlap per squared radian
RATTLE_STDEV = 0.03  # Å; breaks mirror symmetry, which could trap a climb at a second-order saddle
VALENCES = {"H": 1, "C": 4, "N": 3, "O": 2, "S": 2}


def place_dissociation(
    dissociation: Dissociation, slab: Atoms, metadata: SurfaceMetadata, seed: Sequence[int]
) -> list[Atoms]:
    """Build the initial structures of a search on the relaxed `slab`, with the molecule last."""
    rng = np.random.default_rng(list(seed))
    molecule = dissociation.molecule
    anchors = _find_anchors(dissociation)
    poses, pose_penalties, span = _sample_poses(dissociation, anchors, rng)
    radii = covalent_radii[molecule.numbers] + CLEARANCE
    radii[anchors] = np.maximum(radii[anchors] - CLEARANCE, HYDROGEN_RADIUS)
    points = generate_periodic_images(slab.positions, slab.cell[:2], 2 * CUTOFF)
    point_numbers = np.resize(slab.numbers, len(points))
    pairs = _find_anchor_positions(slab, metadata, span, radii[anchors])
    if not len(pairs):
        return []
    descriptors = _compute_descriptors(pairs, slab, radii[anchors])
    if len(molecule) == 2 and len(set(molecule.numbers)) == 1:
        is_reversed = descriptors[:, 0].sum(axis=1) < descriptors[:, 1].sum(axis=1)
        descriptors[is_reversed, :2] = descriptors[is_reversed, 1::-1]
    structures = []
    min_count = MIN_DIATOMIC_START_COUNT if len(molecule) == 2 else MIN_START_COUNT
    for first, second in pairs[
        _select_diverse_rows(descriptors.reshape(len(pairs), -1), min_count)
    ]:
        center = (first + second) / 2
        rotation = Rotation.align_vectors([second - first, UP], [[1, 0, 0], UP], [np.inf, 1])[0]
        placed_poses = center + poses @ rotation.as_matrix().T
        is_near = np.linalg.norm(points - center, axis=1) < CUTOFF
        distances = cdist(placed_poses.reshape(-1, 3), points[is_near])
        contact_distances = radii[:, None] + covalent_radii[point_numbers[is_near]]
        overlaps = (contact_distances - distances.reshape(*poses.shape[:2], -1)).clip(0)
        positions = placed_poses[((overlaps**2).sum(axis=(1, 2)) + pose_penalties).argmin()]
        structures.append(
            build_tagged_atoms(
                np.concatenate([slab.numbers, molecule.numbers]),
                np.vstack([slab.positions, rng.normal(positions, RATTLE_STDEV)]),
                slab.cell[:],
                np.concatenate([slab.get_tags(), [ADSORBATE] * len(molecule)]),
            )
        )
    return structures


def tag_exposed_atoms(slab: Atoms, metadata: SurfaceMetadata) -> Atoms:
    """Return a copy of a relaxed slab in which the tag `SURFACE` marks the atoms with sites."""
    return apply_free_mask(slab, get_exposed_substrate_mask(slab, metadata.cover))


def _count_free_valences(molecule: Atoms, bonds: np.ndarray) -> np.ndarray:
    """Count each atom's valences that remain after forming all possible multiple bonds."""
    valences = np.array([VALENCES.get(symbol, 1) for symbol in molecule.symbols])
    free_valences = (valences - bonds.sum(axis=1)).clip(0)
    for pair in np.argwhere(np.triu(bonds)):
        free_valences[pair] -= free_valences[pair].min()
    return free_valences


def _find_anchors(dissociation: Dissociation) -> list[int]:
    """Find each fragment's atom with the most free valences, after or else before the step.

    It is not always an atom of the bond: COH loses its hydrogen while bound through carbon.
    """
    molecule = dissociation.molecule
    before = _count_free_valences(molecule, compute_bond_matrix(molecule))
    after = _count_free_valences(molecule, dissociation.compute_fragment_bonds())
    return [
        int(max(indices, key=lambda index: (after[index], before[index], index == root)))
        for root, indices in zip(
            dissociation.bond, dissociation.find_fragment_indices(), strict=True
        )
    ]


def _sample_poses(
    dissociation: Dissociation, anchors: list[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Sample stretched geometries whose anchors lie on the x axis, centered on the origin.

    Returns positions (poses, atoms, 3), their strain penalties, and the anchors' distance in Å.
    """
    molecule, bond = dissociation.molecule, dissociation.bond
    fragments = dissociation.find_fragment_indices()
    axis = molecule.get_distance(*bond, vector=True) / molecule.get_distance(*bond)
    extension = LATE_EXTENSION if tuple(anchors) == bond else EARLY_EXTENSION
    stretched = molecule.positions.copy()
    stretched[fragments[1]] += (extension - measure_bond_extension(molecule, bond)) * axis
    span = float(np.linalg.norm(stretched[anchors[1]] - stretched[anchors[0]]))

    def sample_rotations(rotation_axis: np.ndarray) -> Rotation:
        angles = rng.uniform(0, 2 * np.pi, (POSE_COUNT, 1))
        return Rotation.from_rotvec(angles * rotation_axis / np.linalg.norm(rotation_axis))

    poses, penalties = np.empty((POSE_COUNT, len(molecule), 3)), np.zeros(POSE_COUNT)
    for root, anchor, indices in zip(bond, anchors, fragments, strict=True):
        rotations = sample_rotations(axis)
        neighbors = np.flatnonzero(dissociation.compute_fragment_bonds()[root])
        if anchor != root and len(neighbors) == 1:  # a torsion, as from cis to trans COOH
            rotations = rotations * sample_rotations(stretched[neighbors[0]] - stretched[root])
        elif anchor == root and len(neighbors):
            tilts = rng.normal(0, TILT_STDEV, (POSE_COUNT, 3))
            rotations = Rotation.from_rotvec(tilts) * rotations
            penalties += TILT_PENALTY * (tilts**2).sum(axis=1)
        offsets = stretched[indices] - stretched[root]
        poses[:, indices] = stretched[root] + offsets @ rotations.as_matrix().transpose(0, 2, 1)
    distances = np.linalg.norm(poses[:, fragments[0], None] - poses[:, None, fragments[1]], axis=3)
    initial_distances = cdist(stretched[fragments[0]], stretched[fragments[1]]).clip(max=2.2)
    penalties += ((initial_distances - distances).clip(0) ** 2).sum(axis=(1, 2))

    poses -= poses[:, anchors].mean(axis=1, keepdims=True)
    x_axes = poses[:, anchors[1]] / np.linalg.norm(poses[:, anchors[1]], axis=1, keepdims=True)
    y_axes = np.cross(x_axes, rng.normal(size=(POSE_COUNT, 3)))
    y_axes /= np.linalg.norm(y_axes, axis=1, keepdims=True)
    return poses @ np.stack([x_axes, y_axes, np.cross(x_axes, y_axes)], axis=2), penalties, span


def _find_anchor_positions(
    slab: Atoms, metadata: SurfaceMetadata, span: float, radii: np.ndarray
) -> np.ndarray:
    """Find positions (pairs, 2, 3) of two anchors of `radii`, `span` Å apart, on adjacent sites."""
    lattice = slab.cell[:2]
    no_symmetry = SurfaceSymmetry(lattice, np.eye(3)[None], np.zeros((1, 3)))
    sites = find_distinct_sites(tag_exposed_atoms(slab, metadata), no_symmetry)
    site_positions = np.array([site.position for site in sites])
    images = generate_periodic_images(site_positions, lattice, span + 2 * MAX_SITE_OFFSET)
    separations = cdist(site_positions[:, :2], images[:, :2])
    first, second = np.nonzero(
        (separations > 0.75 * span) & (separations < span + 2 * MAX_SITE_OFFSET)
    )
    axes = (images[second] - site_positions[first]) / separations[first, second, None] * [1, 1, 0]
    centers = (site_positions[first] + images[second]) / 2
    pairs = centers[:, None] + span * axes[:, None] * np.array([[-0.5], [0.5]])
    # Lower each anchor until it touches the slab, but not into a wide hollow.
    offsets = apply_minimum_image(slab.positions - pairs[:, :, None], lattice)
    contact_distances = radii[:, None] + covalent_radii[slab.numbers]
    lateral_distances = np.linalg.norm(offsets[..., :2], axis=3)
    heights = np.sqrt((contact_distances**2 - lateral_distances**2).clip(MIN_ANCHOR_HEIGHT**2))
    is_below = lateral_distances < contact_distances + MIN_ANCHOR_HEIGHT
    contact_heights = np.where(is_below, offsets[..., 2] + heights, -np.inf)
    pairs[..., 2] += contact_heights.max(axis=2).clip(0)
    pairs = pairs[np.abs(pairs[:, 0, 2] - pairs[:, 1, 2]) < 0.7 * span]
    offsets = apply_minimum_image(slab.positions - pairs[:, :, None], lattice)
    is_allowed = np.ones(len(pairs), bool)
    if metadata.dopant is not None:
        dopant_distances = np.linalg.norm(offsets[:, :, metadata.dopant, :2], axis=2)
        is_allowed &= dopant_distances.min(axis=1) < MAX_DOPANT_DISTANCE
    cover_distances = np.linalg.norm(offsets[:, :, metadata.cover], axis=3)
    return pairs[is_allowed & (cover_distances > MIN_PREADSORBED_DISTANCE).all(axis=(1, 2))]


def _compute_descriptors(pairs: np.ndarray, slab: Atoms, radii: np.ndarray) -> np.ndarray:
    """Describe the slab atoms that each anchor and both touch, with shape (pairs, 3, features).

    The features are bond orders, summed per element and weighted by undercoordination.
    """
    slab_radii = covalent_radii[slab.numbers]
    offsets = apply_minimum_image(slab.positions - pairs[:, :, None], slab.cell[:2])
    bond_orders = np.exp((radii[:, None] + slab_radii - np.linalg.norm(offsets, axis=3)) / 0.5)
    bond_orders = np.concatenate([bond_orders, bond_orders.prod(axis=1, keepdims=True)], axis=1)
    images = generate_periodic_images(slab.positions, slab.cell[:2], CUTOFF)
    bond_lengths = slab_radii[:, None] + np.resize(slab_radii, len(images))
    coordination = (cdist(slab.positions, images) < 1.2 * bond_lengths).sum(axis=1) - 1
    features = np.column_stack(
        [slab.numbers[:, None] == np.unique(slab.numbers), (9 - coordination) / 3]
    )
    return bond_orders @ features


def _select_diverse_rows(descriptors: np.ndarray, min_count: int) -> list[int]:
    """Select rows by farthest-point sampling, beginning with the most strongly bonded."""
    selected = [int(descriptors.sum(axis=1).argmax())]
    while len(selected) < MAX_START_COUNT:
        distances = cdist(descriptors, descriptors[selected]).min(axis=1)
        if len(selected) >= min_count and distances.max() < MIN_DESCRIPTOR_DISTANCE:
            break
        selected.append(int(distances.argmax()))
    return selected

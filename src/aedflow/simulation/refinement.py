"""Classify structures that DFT has relaxed from a model's minima, and merge the duplicates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from ase import Atoms

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.binding import BindingGeometry, compute_binding_distances
from aedflow.simulation.adsorption.classification import find_anomaly, find_distinct_configurations
from aedflow.simulation.slab_distortion import MAX_LATERAL_DISPLACEMENT, MAX_LIGHT_ATOMIC_NUMBER
from aedflow.structures.surface.lattice import SurfaceSymmetry, apply_minimum_image
from aedflow.structures.surface.metadata import SurfaceMetadata


@dataclass(frozen=True)
class AdslabPair:
    """An adslab and the clean slab to which its energy refers."""

    adslab: Atoms
    slab: Atoms


def find_relaxation_anomaly(
    initial: AdslabPair, relaxed: AdslabPair, metadata: SurfaceMetadata
) -> tuple[str, str] | None:
    """Return the status and reason if `relaxed` does not give the adsorption energy of `initial`.

    The status is "failed" if only the clean slab has reconstructed. The configuration may then
    exist, but it has no reference energy.
    """
    positions = relaxed.adslab.positions
    if metadata.has_reacted(initial.adslab, positions):
        return "reacted", "in its refinement"
    if anomaly := find_anomaly(initial.adslab, positions):
        return anomaly, "in its refinement"
    # Rows of atoms can slip without breaking a bond. That cancels only if both slabs do it.
    if _measure_slip(relaxed.slab, relaxed.adslab, initial.slab) <= MAX_LATERAL_DISPLACEMENT:
        return None
    clean_slip = _measure_slip(initial.slab, relaxed.slab, initial.slab)
    if clean_slip > MAX_LATERAL_DISPLACEMENT:
        return "failed", f"the clean slab reconstructs: an atom slipped by {clean_slip:.2f} Å"
    adslab_slip = _measure_slip(initial.adslab, relaxed.adslab, initial.slab)
    if adslab_slip > MAX_LATERAL_DISPLACEMENT:
        return "reconstructed", f"an atom slipped by {adslab_slip:.2f} Å in its refinement"
    return None


def _measure_slip(first: Atoms, second: Atoms, slab: Atoms) -> float:
    """Return the largest lateral move (Å) of a heavy atom of `slab` between two structures."""
    offsets = second.positions[: len(slab)] - first.positions[: len(slab)]
    offsets = apply_minimum_image(offsets, slab.cell[:2])[slab.numbers > MAX_LIGHT_ATOMIC_NUMBER]
    return float(np.linalg.norm(offsets[:, :2], axis=1).max(initial=0))


@dataclass(frozen=True)
class Assignment:
    """The configuration that a relaxed structure represents."""

    start: int
    density_ratio: float = 1.0  # its site density over that of the model's configuration


def assign_relaxed_structures(
    initial: Mapping[int, Atoms],
    relaxed: Mapping[int, Atoms],
    energies: Mapping[int, float],
    symmetry: SurfaceSymmetry,
    settings: DuplicateSettings,
) -> dict[int, Assignment]:
    """Assign each distinct structure of `relaxed` to one configuration of `initial`.

    All are of one adsorbate on one slab, and keyed by start. A structure that moved onto the site
    of another configuration represents that one, so that the site counts once. The result omits
    the duplicates.

    Parameters
    ----------
    initial
        The model's distinct minima, including those that were not relaxed.
    energies
        The adsorption energies of `relaxed`, in eV.
    """
    starts = sorted(relaxed)
    densities = find_distinct_configurations(
        [relaxed[start] for start in starts],
        [energies[start] for start in starts],
        symmetry,
        settings,
    )
    geometries = {start: BindingGeometry.from_atoms(atoms) for start, atoms in initial.items()}

    def compute_distance(start: int, initial_start: int) -> float:
        geometry = BindingGeometry.from_atoms(relaxed[start])
        return float(compute_binding_distances(geometry, geometries[initial_start], symmetry).min())

    assignments = {
        starts[index]: Assignment(starts[index])
        for index in densities
        if compute_distance(starts[index], starts[index]) < settings.distance
    }
    # The rows of the other distinct structures are not free, since those may need them.
    reserved_starts = {starts[index] for index in densities}
    for index, density in densities.items():
        start = starts[index]
        if start in assignments:
            continue
        distances = {
            other: compute_distance(start, other)
            for other in initial
            if other not in reserved_starts
        }
        nearest = min(distances, key=distances.__getitem__, default=None)
        if nearest is not None and distances[nearest] < settings.distance:
            assignments[start] = Assignment(nearest)
            reserved_starts.add(nearest)
        else:
            initial_density = find_distinct_configurations(
                [initial[start]], [0.0], symmetry, settings
            )[0]
            assignments[start] = Assignment(start, density / initial_density)
    return assignments

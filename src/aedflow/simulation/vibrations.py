"""Compute an adsorbate's harmonic frequencies on a fixed slab, and select configurations."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.vibrations import VibrationsData

from aedflow.optimize.batch import Calculation, PredictionError, run_batched
from aedflow.optimize.curvature import compute_hessian_products
from aedflow.optimize.settings import STOPPED_EARLY, VALID_STATUSES
from aedflow.potentials.base import Potential
from aedflow.structures.tags import ADSORBATE, FIXED

FORCE_CALLS_PER_ATOM = 6
ENERGY_WINDOW = 0.15  # eV above a facet's lowest; a higher configuration is hardly occupied

Row = Mapping[str, Any]


def compute_normal_modes(atoms: Atoms) -> Calculation[tuple[np.ndarray, np.ndarray]]:
    """Compute ascending frequencies in cm⁻¹, negative if imaginary, and their displacements.

    The displacements have the shape (modes, adsorbate atoms, 3).

    Uses central differences: one-sided ones are wrong by tens of cm⁻¹ for an O–H stretch.
    """
    tags = atoms.get_tags()
    in_adsorbate = (tags[tags != FIXED] == ADSORBATE).repeat(3)
    zero_forces = np.zeros((len(in_adsorbate) // 3, 3))  # the true forces cancel in the difference
    directions = np.eye(len(in_adsorbate))[in_adsorbate]
    products = yield from compute_hessian_products(
        atoms, zero_forces, np.vstack([directions, -directions])
    )
    forward, backward = np.split(products[:, in_adsorbate], 2)
    hessian = (forward - backward) / 2
    adsorbate = np.flatnonzero(tags == ADSORBATE)
    vibrations = VibrationsData.from_2d(atoms, (hessian + hessian.T) / 2, adsorbate)
    complex_frequencies = vibrations.get_frequencies()
    frequencies = complex_frequencies.real - complex_frequencies.imag
    order = np.argsort(frequencies)
    return frequencies[order], vibrations.get_modes()[order]


def run_vibration_analysis(atoms: Atoms) -> Calculation[np.ndarray | None]:
    """Compute the frequencies of `compute_normal_modes`, or None if the model fails."""
    try:
        frequencies, _ = yield from compute_normal_modes(atoms)
    except PredictionError:
        return None
    return frequencies


def compute_frequencies(
    structures: Sequence[Atoms], potential: Potential
) -> list[np.ndarray | None]:
    """Run `run_vibration_analysis` on all `structures`, in batches."""
    frequencies = dict(run_batched(enumerate(map(run_vibration_analysis, structures)), potential))
    return [frequencies[index] for index in range(len(structures))]


def select_vibration_candidates(rows: Sequence[Row]) -> list[Row]:
    """Select the rows of one adsorbate on one material that need frequencies, by priority.

    They are the occupied configurations, one per site of each facet. The first occurrence of each
    site has priority, since its correction can be imputed to the same site on other facets.
    """
    # Duplicates are included, so that the selection is independent of the duplicate rule.
    valid_rows = [row for row in rows if row["status"] in VALID_STATUSES]
    sites: dict[tuple[str, ...], Row] = {}
    for row in _iterate_occupied_rows(
        [row for row in valid_rows if row["reason"] != STOPPED_EARLY]
    ):
        site = row["binding_site"], row["bonded_to"], row["bound_by"]
        sites.setdefault((*site, row["facet"]), row)
    first_per_site = {key[:-1]: key for key in reversed(sites)}.values()
    return [sites[key] for key in sorted(sites, key=lambda key: key not in first_per_site)]


def _iterate_occupied_rows(rows: Sequence[Row]) -> Iterator[Row]:
    """Yield the rows within `ENERGY_WINDOW` of their facet's lowest, the closest first."""
    lowest: dict[str, float] = {}
    for row in sorted(rows, key=lambda row: row["energy"]):
        lowest.setdefault(row["facet"], row["energy"])
    for row in sorted(rows, key=lambda row: (row["energy"] - lowest[row["facet"]], row["energy"])):
        if row["energy"] - lowest[row["facet"]] < ENERGY_WINDOW:
            yield row

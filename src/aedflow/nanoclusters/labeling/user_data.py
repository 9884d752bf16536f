"""Read user-supplied structures and energies from multi-frame files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms

from aedflow.config.nanoclusters import MAX_POINTS
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key
from aedflow.nanoclusters.geometry.builders import extract_cluster
from aedflow.nanoclusters.geometry.scans import MAX_USER_POSITION_DISTANCE
from aedflow.nanoclusters.surrogate.dataset import POINT_COLUMNS, Dataset, split_train_test
from aedflow.structures.files.reader import read_frames
from aedflow.structures.geometry import get_periodic_cell, wrap_near_cluster

MAX_FILE_MB = 1000  # after decompression
MAX_ADSORPTION_ENERGY = 20  # eV; a larger magnitude implies a wrong unit or reference
REFERENCE_TOLERANCE = 0.01  # eV, between two files' energies of H2 or of one bare cluster


def read_labeled_frames(files: Sequence[Path], seed: int) -> Dataset:
    """Read a labeled dataset from the frames of `files`.

    A frame of a cluster with one H has `adsorption_energy` or a total `energy`. The latter requires
    frames of the bare cluster and of H2. `relaxed` marks a relaxed site.
    """
    adsorbed: list[tuple[str, Atoms, dict[str, Any]]] = []
    # By system and file. In a trajectory of H2, the last frame counts.
    references = defaultdict[str, dict[Path, float]](dict)
    for path, location, atoms, values in _iter_frames(files):
        hydrogen_count = atoms.symbols.count("H")
        if hydrogen_count == 0 or hydrogen_count == len(atoms) == 2:
            if (energy := _parse_number(values, "energy", location)) is not None:
                references["H2" if hydrogen_count else _hash_geometry(atoms)][path] = energy
        elif hydrogen_count == 1 < len(atoms):
            adsorbed.append((location, atoms, values))
        else:
            raise InputError(f"{location}: neither H2, a bare cluster, nor a cluster with one H")
        if len(adsorbed) > MAX_POINTS:
            raise InputError(f"{location}: more than the limit of {MAX_POINTS:,} points")
    if not adsorbed:
        raise InputError(f"{', '.join(map(str, files))}: no frame is a cluster with one H")

    names: dict[str, str] = {}
    clusters, rows = {}, []
    for location, atoms, values in adsorbed:
        bare = atoms[atoms.numbers != 1]
        if (geometry_hash := _hash_geometry(bare)) not in names:
            names[geometry_hash] = f"{bare.get_chemical_formula()}-{len(names) + 1}"
            clusters[names[geometry_hash]] = extract_cluster(bare, location)
        cluster = clusters[names[geometry_hash]]
        [position] = wrap_near_cluster(
            cluster, atoms.positions[atoms.numbers == 1], get_periodic_cell(atoms)
        )
        distance = np.linalg.norm(cluster.positions - position, axis=1).min()
        if not distance < MAX_USER_POSITION_DISTANCE:  # also rejects NaN
            raise InputError(
                f"{location}: H is over {MAX_USER_POSITION_DISTANCE} Å from the cluster"
            )
        energy = _get_adsorption_energy(
            values, references[geometry_hash], references["H2"], location
        )
        is_site = str(values.get("relaxed")).lower() in ("true", "t", "yes", "1")
        rows.append((names[geometry_hash], *position, "site" if is_site else "train", energy, ""))
    # A duplicate frame could otherwise be in both the training set and the test set.
    points = pd.DataFrame(rows, columns=POINT_COLUMNS).drop_duplicates(POINT_COLUMNS[:5])
    site_mask = points["role"] == "site"
    return Dataset(
        clusters, pd.concat([split_train_test(points[~site_mask], seed), points[site_mask]])
    )


def _get_adsorption_energy(
    values: dict[str, Any],
    bare_energies: dict[Path, float],
    gas_energies: dict[Path, float],
    location: str,
) -> float:
    if (energy := _parse_number(values, "adsorption_energy", location)) is None:
        if (total_energy := _parse_number(values, "energy", location)) is None:
            raise InputError(f"{location}: has neither adsorption_energy nor energy")
        gas_energy = _get_reference_energy(gas_energies, "H2", location)
        bare_energy = _get_reference_energy(
            bare_energies, "this cluster without H, its atoms at the same positions", location
        )
        energy = total_energy - bare_energy - gas_energy / 2
    if not abs(energy) < MAX_ADSORPTION_ENERGY:
        raise InputError(
            f"{location}: the adsorption energy {energy:.4g} is out of range; expected eV "
            "relative to ½ H2"
        )
    return energy


def _get_reference_energy(energies: dict[Path, float], system: str, location: str) -> float:
    """Return the energy of `system`, on which all files that have one must agree."""
    if not energies:
        raise InputError(f"{location}: a total energy needs a frame with the energy of {system}")
    values = list(energies.values())
    if max(values) - min(values) > REFERENCE_TOLERANCE:
        listed = ", ".join(f"{energy:.3f} eV in {path}" for path, energy in energies.items())
        raise InputError(
            f"{location}: the files disagree on the energy of {system} ({listed}); use the same "
            "DFT settings in all, or give adsorption_energy"
        )
    return values[-1]


def _iter_frames(files: Sequence[Path]) -> Iterator[tuple[Path, str, Atoms, dict[str, Any]]]:
    for path in files:
        for frame_number, atoms in enumerate(read_frames(path, MAX_FILE_MB), start=1):
            values = atoms.info | (atoms.calc.results if atoms.calc else {})
            yield (
                path,
                f"{path}, frame {frame_number}",
                atoms,
                {key.lower(): value for key, value in values.items()},
            )


def _parse_number(values: dict[str, Any], name: str, location: str) -> float | None:
    try:
        return float(values[name]) if name in values else None
    except (TypeError, ValueError):
        raise InputError(f"{location}: {name} is not a number") from None


def _hash_geometry(cluster: Atoms) -> str:
    return compute_cache_key(
        cluster.numbers.tolist(), np.rint(cluster.positions * 1e4).astype(int).tolist()
    )

"""Build neighbor lists with vesin."""

import sys
from importlib import import_module
from types import ModuleType

import numpy as np
from ase import Atoms


def _import_vesin() -> ModuleType:
    """Import vesin without its optional torch import, which would add seconds to every job."""
    if "torch" in sys.modules or "vesin" in sys.modules:
        return import_module("vesin")
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return import_module("vesin")
    finally:
        # Unload the modules, so that a library that imports vesin later gets torch support.
        for name in list(sys.modules):
            if name.partition(".")[0] in ("torch", "vesin"):
                del sys.modules[name]


vesin = _import_vesin()


def build_neighbor_list(atoms: Atoms, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return receivers (ascending), senders and receiver-to-sender vectors within `cutoff` (Å).

    Each pair is listed in both directions.
    """
    neighbor_list = vesin.NeighborList(cutoff=cutoff, full_list=True, sorted=False, n_threads=1)
    receivers, senders, vectors = neighbor_list.compute(
        points=atoms.positions, box=atoms.cell.array, periodic=atoms.pbc, quantities="ijD"
    )
    sort_keys = receivers.astype(np.min_scalar_type(len(atoms)))  # small types sort fastest
    edge_order = np.argsort(sort_keys, kind="stable")
    return (
        receivers.astype(np.int32)[edge_order],
        senders.astype(np.int32)[edge_order],
        vectors.take(edge_order, axis=0),
    )

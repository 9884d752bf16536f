"""Time the host's work per structure and step, in batches of 100 slabs of about 50 atoms.

The predictions are replayed by a simulated GPU without its delay. The time includes packing the
batches, building the model Hessians, the curvature checks and the journal.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase.build import fcc211

from aedflow.io.journal import Journal
from aedflow.optimize.runner import copy_with_positions
from aedflow.potentials.fused.cells import get_cell_geometry
from aedflow.potentials.fused.cpu.neighbors import find_edges
from aedflow.simulation.adsorption.minima import NO_SOFT_MODES
from aedflow.structures.tags import FIXED, build_tagged_atoms
from benchmarks.speed.aedflow_runs import build_initial_structures, make_relaxer
from benchmarks.speed.cases import ADSORBATES
from benchmarks.speed.simulated_gpu import make_simulated_gpu
from tests.support.crystals import prepare_slab

BATCH_SIZE = 100
REPEATS = 5
CUTOFF = 5.0  # Å, of 7net-0


def build_batch(free_count):
    """Build starts on (211) of Pd and Ag, with the top `free_count` of 48 slab atoms free."""
    structures = []
    for metal, lattice_constant in (("Pd", 3.95), ("Ag", 4.15)):
        slab = prepare_slab(fcc211(metal, (3, 4, 4), a=lattice_constant, vacuum=10), 20)
        tags = np.ones(len(slab), int)
        tags[np.argsort(slab.positions[:, 2])[:-free_count]] = FIXED
        slab = build_tagged_atoms(slab.numbers, slab.positions, slab.cell, tags)
        [result] = make_relaxer().relax([slab], is_reference=True)
        for adsorbate in ADSORBATES:
            relaxed_slab = copy_with_positions(slab, result.positions)
            structures += build_initial_structures(slab, relaxed_slab, adsorbate)
    return [structures[index * len(structures) // BATCH_SIZE] for index in range(BATCH_SIZE)]


def relax_and_probe(structures, potential):
    """Relax `structures` and check their curvature; return the force calls and CPU seconds."""
    with tempfile.TemporaryDirectory() as directory:
        relaxer = replace(make_relaxer(potential), journal=Journal(Path(directory) / "result"))
        start_time = time.process_time()
        results = relaxer.relax(structures)
        relaxed = [
            (copy_with_positions(atoms, result.positions), result.forces)
            for atoms, result in zip(structures, results, strict=True)
        ]
        results += relaxer.check_curvature(relaxed, NO_SOFT_MODES)
        return sum(result.force_calls for result in results), time.process_time() - start_time


def time_neighbor_search(structures):
    """Return the CPU seconds per structure of the search that precedes the CPU's kernels."""
    start_time = time.process_time()
    for atoms in structures * REPEATS:
        find_edges(atoms.positions, get_cell_geometry(atoms), CUTOFF, atoms.get_tags() == FIXED)
    return (time.process_time() - start_time) / (REPEATS * len(structures))


def time_host():
    print("Host time per structure and step (target 0.2 ms):")
    for free_count in (12, 24):
        structures, potential = build_batch(free_count), make_simulated_gpu({})
        call_count, _ = relax_and_probe(structures, potential)
        seconds = np.median([relax_and_probe(structures, potential)[1] for _ in range(REPEATS)])
        step_ms, neighbor_ms = 1e3 * seconds / call_count, 1e3 * time_neighbor_search(structures)
        print(
            f"  {free_count} of 48 slab atoms free: {step_ms:.3f} ms beside a GPU, which finds the "
            f"neighbors; {step_ms + neighbor_ms:.3f} ms with the CPU's neighbor search"
        )

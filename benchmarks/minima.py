"""Check that the kept configurations are true minima, and that they include the lowest one.

    python -m benchmarks.minima [hessians] [grid] [--stride N]

Nothing was tuned on these cases. `--stride N` checks every Nth facet. Results are cached, so a run
can be resumed; after a code change, delete `benchmarks` in aedflow's cache directory.
docs/validation/accuracy.md explains the results.
"""

import argparse
from dataclasses import replace
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal
from ase.vibrations import Vibrations

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.classification import find_anomaly
from aedflow.simulation.bulk import PotentialCalculator, relax_cell
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.adsorbate.placement import AdsorbatePlacer
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.settings import SlabSettings
from aedflow.structures.tags import ADSORBATE, FIXED
from benchmarks.speed.aedflow_runs import make_relaxer, search_minima
from benchmarks.speed.cases import cache_on_disk, format_facet_label, get_potential

SADDLE_CURVATURE = -0.05  # eV/Å²
SAMPLE_SIZE = 100  # kept configurations per adsorbate
GRID_SPACING = 0.4  # Å
ENERGY_TOLERANCE = 0.02  # eV
REJECTED_ENERGY_MARGIN = 0.3  # eV; a rejected configuration this far below the minimum is reported


def build_l12_crystal(corner_element, face_element, a):
    basis = [(0, 0, 0), (0.5, 0.5, 0)]
    return crystal([corner_element, face_element], basis, spacegroup=221, cellpar=a)


def build_l10_crystal(first_element, second_element, a, c):
    positions = [(0, 0, 0), (a / 2, a / 2, c / 2)]
    return Atoms([first_element, second_element], positions, cell=[a, a, c], pbc=True)


def parse_facets(**millers_by_material):
    return [
        (name, tuple(map(int, miller)))
        for name, millers in millers_by_material.items()
        for miller in millers.split()
    ]


CRYSTALS = {
    **{name: bulk(name) for name in ("Pd", "Rh", "Ir", "Ag", "Au", "Al", "Nb", "Ta", "Re", "Ti")},
    **{name: bulk(name) for name in ("Mg", "Sc", "Hf", "Ca")},
    "PdZn": build_l10_crystal("Pd", "Zn", 2.92, 3.41),
    "AuCu": build_l10_crystal("Au", "Cu", 2.86, 3.66),
    "CdPt": build_l10_crystal("Pt", "Cd", 3.0, 3.85),
    "IrTi": build_l10_crystal("Ir", "Ti", 2.85, 3.65),
    "Cu3Pd": build_l12_crystal("Pd", "Cu", 3.72),
    "SnPt3": build_l12_crystal("Sn", "Pt", 4.06),
    "Pt3Ti": build_l12_crystal("Ti", "Pt", 3.95),
    "Rh3Zr": build_l12_crystal("Zr", "Rh", 3.95),
    "GaIr": bulk("GaIr", "cesiumchloride", a=3.05),
    "RhY": bulk("RhY", "cesiumchloride", a=3.44),
    "AgZn": bulk("AgZn", "cesiumchloride", a=3.19),
}
FACETS = [
    *parse_facets(Pd="100 211", Rh="111 110", Ir="210", Ag="110", Au="211", Al="111", Nb="110 100"),
    *parse_facets(Ta="111 211", Re="101", Ti="001", PdZn="101", AuCu="111", Cu3Pd="110"),
    *parse_facets(SnPt3="111", GaIr="110", RhY="100"),
]
# The curvature check was tuned with OH and formate on some of `FACETS`, so those two use these.
HELD_OUT_FACETS = [
    *parse_facets(Mg="101", Sc="100", Hf="101", Ca="111", CdPt="101 100 110", IrTi="111 100 101"),
    *parse_facets(Pt3Ti="111 110 100", Rh3Zr="111 100 110", AgZn="110 100 111"),
]


@cache_on_disk
def choose_termination(name, miller):
    unrelaxed = standardize_crystal(CRYSTALS[name])
    relaxed = replace(unrelaxed, primitive=relax_cell(unrelaxed.primitive, get_potential()))
    return choose_terminations(relaxed, miller, SlabSettings(), make_relaxer(), True)[0]


@cache_on_disk
def search_facet(name, miller, adsorbate):
    termination = choose_termination(name, miller)
    return search_minima(termination.ideal, termination.relaxed, adsorbate)


def get_energies(adsorption, status="kept"):
    """Return the energies of the configurations with `status`, by configuration index."""
    rows = adsorption.to_rows(DuplicateSettings())
    return {row["start"]: row["energy"] for row in rows if row["status"] == status}


@cache_on_disk
def compute_lowest_curvature(name, miller, adsorbate, index):
    """Return the lowest eigenvalue of ASE's Hessian over all free atoms, the slab's included."""
    atoms = search_facet(name, miller, adsorbate).get_structure(index)
    atoms.calc = PotentialCalculator(get_potential())
    with TemporaryDirectory() as directory:
        vibrations = Vibrations(atoms, np.flatnonzero(atoms.get_tags() != FIXED), directory)
        vibrations.run()
        return np.linalg.eigvalsh(vibrations.get_vibrations().get_hessian_2d())[0]


def check_hessians(stride):
    for adsorbate in ("H", "N", "OH", "OCHO", "OCH3"):
        facets = (HELD_OUT_FACETS if adsorbate in ("OH", "OCHO") else FACETS)[::stride]
        kept = [
            (facet, index)
            for facet in facets
            for index in get_energies(search_facet(*facet, adsorbate))
        ]
        sample = [kept[i] for i in np.random.default_rng(0).permutation(len(kept))[:SAMPLE_SIZE]]
        saddles = []
        for facet, index in sample:
            curvature = compute_lowest_curvature(*facet, adsorbate, index)
            if curvature < SADDLE_CURVATURE:
                saddles.append(f"{format_facet_label(*facet)} {curvature:.2f}")
        print(
            f"{adsorbate}: {len(saddles)} of {len(sample)} are saddle points (target 2%) {saddles}"
        )


def generate_grid_structures(adsorption):
    """Yield the adatom at each symmetry-distinct point of a grid over the primitive cell."""
    symmetry = adsorption.symmetry
    slab = adsorption.slab
    points = np.empty((0, 3))
    grid_shape = np.ceil(np.linalg.norm(symmetry.lattice, axis=1) / GRID_SPACING).astype(int)
    for grid_index in product(*map(range, grid_shape)):
        point = (np.array(grid_index) + np.array([0.13, 0.29])) / grid_shape @ symmetry.lattice
        if not (symmetry.compute_image_distances(point, points) < GRID_SPACING / 2).any():
            points = np.vstack([points, point])
    placer = AdsorbatePlacer(slab)
    bottom = [0, 0, slab.positions[:, 2].min()]
    for point in points:
        position = placer.place_at_contact(
            adsorption.numbers, np.zeros((1, 3)), [0], point + bottom
        )
        yield slab + Atoms(adsorption.numbers, position, tags=[ADSORBATE])


@cache_on_disk
def find_grid_minimum(name, miller, adsorbate):
    adsorption = search_facet(name, miller, adsorbate)
    relaxer = make_relaxer()
    structures = list(generate_grid_structures(adsorption))
    energies = [
        result.energy - adsorption.slab_energy
        for atoms, result in zip(structures, relaxer.relax(structures), strict=True)
        if relaxer.is_converged(result) and not find_anomaly(atoms, result.positions)
    ]
    return min(energies, default=np.inf)


def compare_with_grid(stride):
    pairs = list(product(FACETS[::stride], "HCNO"))
    above_grid = {}
    rejected = {}
    for facet, adsorbate in pairs:
        adsorption = search_facet(*facet, adsorbate)
        label = f"{adsorbate} on {format_facet_label(*facet)}"
        min_energy = min(get_energies(adsorption).values(), default=np.inf)
        grid_energy = find_grid_minimum(*facet, adsorbate)
        if min_energy > grid_energy + ENERGY_TOLERANCE:
            above_grid[label] = f"{min_energy - grid_energy:.2f}"
        for status in ("dissociated", "desorbed", "intercalated", "reconstructed"):
            rejected_energy = min(get_energies(adsorption, status).values(), default=np.inf)
            if rejected_energy < min_energy - REJECTED_ENERGY_MARGIN:
                rejected[label] = f"{status}, {min_energy - rejected_energy:.2f}"
    print(
        f"The lowest energy is within {ENERGY_TOLERANCE} eV of the grid's for "
        f"{len(pairs) - len(above_grid)} of {len(pairs)} pairs (target 95%).\n"
        f"  above it by: {above_grid}\n"
        f"  rejected, and below every kept configuration by: {rejected}"
    )


PARTS = {"hessians": check_hessians, "grid": compare_with_grid}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=" or ".join(PARTS))
    parser.add_argument("--stride", type=int, default=1)
    arguments = parser.parse_args()
    for part in arguments.parts:
        PARTS[part](arguments.stride)

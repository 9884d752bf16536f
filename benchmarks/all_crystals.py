"""Build every facet of many crystals, place adsorbates on them, and check invariants.

    python -m benchmarks.all_crystals CIF_DIRECTORY OUTPUT_DIRECTORY [--placed-facets N]

No model is needed. Each crystal's result is written immediately, so an interrupted run resumes.
"""

import argparse
import math
import signal
import time
import traceback
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
from ase.build import make_supercell
from ase.data import covalent_radii
from scipy.spatial.transform import Rotation

from aedflow.config.study import PAPER_ADSORBATES
from aedflow.io.atomic_files import read_json, write_json
from aedflow.simulation.adsorption.classification import find_anomaly
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.adsorbate.placement import place_adsorbate
from aedflow.structures.adsorbate.sites import find_distinct_sites
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.files.reader import read_atoms
from aedflow.structures.settings import FacetSettings, format_miller
from aedflow.structures.surface.lattice import SurfaceSymmetry, compute_periodic_distances
from aedflow.structures.surface.slab import build_supercell
from aedflow.structures.surface.terminations import find_distinct_terminations
from aedflow.structures.tags import ADSORBATE, FIXED
from tests.support.crystals import prepare_slab

SETTINGS = FacetSettings()
TIMEOUT_SECONDS = 1200  # of CPU time, per crystal
NEIGHBOR_CELLS = np.array([cell for cell in product(range(-3, 4), repeat=2) if any(cell)])


def evaluate_crystal_invariants(crystal, facets, rng):
    transformed = make_supercell(crystal.primitive, [[1, 1, 0], [0, 1, 1], [1, 0, 1]])
    transformed = transformed[rng.permutation(len(transformed))]
    rotation = Rotation.random(random_state=rng).as_matrix()
    transformed.cell = transformed.cell[:] @ rotation
    transformed.positions = transformed.positions @ rotation + rng.random(3)
    restandardized = standardize_crystal(transformed)
    first, second = crystal.primitive, restandardized.primitive
    displacements = second.get_scaled_positions() - first.get_scaled_positions()
    index_range = range(-SETTINGS.max_miller, SETTINGS.max_miller + 1)
    families = [crystal.get_equivalent_millers(facet) for facet in facets]
    return {
        "another cell, origin and atom order give the same facets": (
            restandardized.get_distinct_millers(2) == facets
        ),
        "another cell, origin and atom order give the same crystal": (
            np.allclose(first.cell, second.cell, atol=1e-4)
            and (first.numbers == second.numbers).all()
            and np.allclose(displacements, np.rint(displacements), atol=1e-4)
        ),
        "every plane is in one facet": all(
            sum(plane in family for family in families) == 1
            for plane in product(index_range, repeat=3)
            if math.gcd(*plane) == 1
        ),
        "a higher limit renames no facet": crystal.get_distinct_millers(3)[: len(facets)] == facets,
    }


def evaluate_slab_invariants(primitive_slab, crystal):
    bulk = crystal.primitive
    heights = primitive_slab.positions[:, 2]
    depths = heights.max() - heights
    is_fixed = primitive_slab.get_tags() == FIXED
    cell_count = len(primitive_slab) // len(bulk)
    area = np.linalg.norm(np.cross(*primitive_slab.cell[:2]))
    return {
        "stoichiometric": Counter(primitive_slab.numbers)
        == Counter(np.tile(bulk.numbers, cell_count)),
        "upright and right-handed": np.allclose(primitive_slab.cell.angles()[:2], 90)
        and np.linalg.det(primitive_slab.cell) > 0,
        "thick enough": cell_count * bulk.get_volume() / area > SETTINGS.min_thickness - 1e-6,
        "contiguous": np.diff(np.sort(heights)).max() < 4.5,
        "vacuum": np.isclose(primitive_slab.cell[2, 2] - np.ptp(heights), SETTINGS.vacuum),
        "free to a depth of 2 Å": not is_fixed[depths < 2].any(),
        "fixed at the bottom": is_fixed[heights < heights.min() + 0.5].all(),
        "tags and constraint agree": np.array_equal(
            primitive_slab.constraints[0].index, np.flatnonzero(is_fixed)
        ),
    }


def evaluate_supercell_invariants(primitive_slab, slab, symmetry, sites, rng):
    flipped = primitive_slab.copy()
    flipped.positions[:, 2] += primitive_slab.cell[2, 2] * rng.random()
    flipped.wrap()
    flipped.cell = primitive_slab.cell[[1, 0, 2]] * [1, -1, -1]
    flipped.positions *= [1, -1, -1]
    flipped.cell[2] *= -1
    restored = prepare_slab(flipped, SETTINGS.vacuum)
    transformed = primitive_slab.repeat((1, 2, 1))
    transformed.center(vacuum=7, axis=2)
    transformed = build_supercell(transformed, 4)
    other_symmetry = SurfaceSymmetry.from_slab(transformed)
    other_site_counts = count_site_types(
        find_distinct_sites(transformed, other_symmetry), other_symmetry
    )
    free_positions = primitive_slab.positions[primitive_slab.get_tags() != FIXED]
    images = symmetry.apply_operations(free_positions).reshape(-1, 3)
    return {
        "image distance": np.linalg.norm(NEIGHBOR_CELLS @ slab.cell[:2], axis=1).min()
        >= SETTINGS.image_distance,
        "a flipped and wrapped slab is reoriented": np.allclose(
            restored.positions[:, 2], primitive_slab.positions[:, 2]
        ),
        "equivalent atoms have the same tag": (
            compute_periodic_distances(images, free_positions, symmetry.lattice).min(axis=1).max()
            < 0.05
        ),
        "another supercell and vacuum give the same sites": other_site_counts
        == count_site_types(sites, symmetry),
    }


def count_site_types(sites, symmetry):
    """Count the sites by kind and by the number of operations that leave them invariant."""
    counts = Counter()
    for site in sites:
        distances = symmetry.compute_image_distances(site.position, site.position[None])
        counts[site.kind, (distances < 0.05).sum()] += 1
    return counts


def evaluate_adslab_invariants(atoms, slab, adsorbate):
    is_adsorbate = atoms.get_tags() == ADSORBATE
    radii = covalent_radii[atoms.numbers]
    positions = atoms.positions[is_adsorbate]
    distances = compute_periodic_distances(positions, slab.positions, slab.cell[:2])
    bond_ratios = distances / (radii[is_adsorbate, None] + radii[~is_adsorbate])
    internal_distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    return {
        "the slab is unchanged": np.array_equal(atoms.positions[~is_adsorbate], slab.positions),
        "the molecule is intact": np.allclose(
            internal_distances, adsorbate.atoms.get_all_distances()
        ),
        "the adsorbate overlaps no atom": bond_ratios.min() > 0.8,
        "the adsorbate touches the slab": bond_ratios.min() < 1.5,
        "the adsorbate is on the free side": positions[:, 2].min() > slab.positions[:, 2].min() + 1,
    }


def check_crystal(path, placed_facet_count=None):
    """Return the counts of checked objects, and a message for each violated invariant."""
    counts = Counter()
    violations = []
    rng = np.random.default_rng(list(path.name.encode()))

    def record_violations(invariants, location):
        violations.extend(f"{name} [{location}]" for name, holds in invariants.items() if not holds)

    crystal = standardize_crystal(read_atoms(path))
    facets = crystal.get_distinct_millers(SETTINGS.max_miller)
    record_violations(evaluate_crystal_invariants(crystal, facets, rng), "bulk")
    placed_indices = rng.permutation(len(facets))[:placed_facet_count]
    for index, facet in enumerate(facets):
        name = format_miller(facet)
        terminations = find_distinct_terminations(crystal, facet)
        primitive_slabs = [
            primitive_slab
            for termination in terminations
            for primitive_slab in termination.build_slabs(SETTINGS.min_thickness, SETTINGS.vacuum)
        ]
        for primitive_slab in primitive_slabs:
            record_violations(evaluate_slab_invariants(primitive_slab, crystal), name)
        # A model would choose the termination. Here it is random.
        primitive_slab = primitive_slabs[rng.integers(len(primitive_slabs))]
        slab = build_supercell(primitive_slab, SETTINGS.image_distance)
        symmetry = SurfaceSymmetry.from_slab(slab)
        sites = find_distinct_sites(slab, symmetry)
        record_violations(
            evaluate_supercell_invariants(primitive_slab, slab, symmetry, sites, rng), name
        )
        counts.update(
            facets=1, terminations=len(terminations), slabs=len(primitive_slabs), sites=len(sites)
        )
        if index not in placed_indices:
            continue
        counts["facets with adslabs"] += 1
        for adsorbate in map(resolve_adsorbate, PAPER_ADSORBATES):
            configurations = list(place_adsorbate(adsorbate, slab, slab, symmetry, 1, [0]))
            record_violations({"there are adslabs": configurations}, f"{name} {adsorbate.name}")
            for configuration in configurations:
                record_violations(
                    evaluate_adslab_invariants(configuration.atoms, slab, adsorbate),
                    f"{name} {adsorbate.name}",
                )
                anomaly = find_anomaly(configuration.atoms, configuration.atoms.positions)
                counts["adslabs"] += 1
                if anomaly:
                    counts[f"adslabs that are initially {anomaly}"] += 1
    return counts, violations


def raise_timeout(*_):
    raise TimeoutError(f"exceeded {TIMEOUT_SECONDS} s of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cif_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument(
        "--placed-facets", type=int, help="per crystal, chosen at random; default all"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGPROF, raise_timeout)
    total_counts = Counter()
    all_violations = []
    for path in sorted(arguments.cif_directory.glob("*.cif")):
        result_path = (
            arguments.output_directory / f"{path.stem}.placed-{arguments.placed_facets}.json"
        )
        if not result_path.exists():
            start_time = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
            try:
                counts, violations = check_crystal(path, arguments.placed_facets)
            except Exception:
                counts, violations = Counter(), [traceback.format_exc()]
            counts.update(crystals=1, seconds=time.process_time() - start_time)
            write_json(result_path, {"counts": counts, "broken": violations})
        record = read_json(result_path)
        total_counts.update(record["counts"])
        for violation, occurrences in Counter(record["broken"]).items():
            all_violations.append(violation)
            print(f"{path.name}: violated {occurrences}×: {violation}", flush=True)
    print(", ".join(f"{count:.0f} {name}" for name, count in total_counts.items()))
    print(f"{len(all_violations)} violated invariants")
    raise SystemExit(1 if all_violations else 0)


if __name__ == "__main__":
    main()

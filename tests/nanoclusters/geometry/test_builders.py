"""Test cluster builders, scans and the site search."""

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Icosahedron, Octahedron, wulff_construction
from pymatgen.core import Molecule
from pymatgen.symmetry.analyzer import PointGroupAnalyzer
from scipy.spatial.distance import cdist, pdist
from support.models import get_relaxer
from support.reference_data import get_reference_data_path

from aedflow.analysis.aed.wulff import build_wulff_shape
from aedflow.analysis.inputs import CrystalLattice
from aedflow.errors import InputError
from aedflow.nanoclusters.geometry import builders
from aedflow.nanoclusters.geometry.relaxation import find_hydrogen_sites, relax_cluster
from aedflow.nanoclusters.geometry.scans import add_hydrogen, find_top_sites, sample_scan_positions
from aedflow.structures.symmetry import PointGroup


def count_neighbors(atoms, first, second, cutoff):
    positions = [atoms.positions[atoms.symbols == symbol] for symbol in (first, second)]
    return sorted((cdist(*positions) < cutoff).sum(axis=1))


def test_default_sets_match_published_sizes():
    flakes = dict(builders.generate_mos2_flakes(range(4, 12), None, [0, 25, 50, 100]))
    alloys = dict(builders.generate_aucu13_clusters(range(4, 10), 4, 0))
    assert (len(flakes), len(alloys)) == (91, 24)
    assert builders.build_au40cu40_cluster(0).get_chemical_formula() == "Au40Cu40"
    for flake in flakes.values():
        assert set(count_neighbors(flake, "Mo", "S", 2.6)) <= {2, 3, 4, 5, 6}
        assert min(count_neighbors(flake, "S", "Mo", 2.6)) >= 1
        assert pdist(flake.positions).min() > 2


def test_bare_triangle_matches_published_coordination():
    expected = ase.io.read(get_reference_data_path("nanoclusters/mos2_51.xyz"))
    actual = builders.build_mos2_flake(6, 0, 0)
    assert count_neighbors(actual, "Mo", "S", 2.9) == count_neighbors(expected, "Mo", "S", 2.9)


def test_covered_hexagon_has_equal_edges_and_saturated_metal():
    flake = builders.build_mos2_flake(7, 2, 100)
    assert count_neighbors(flake, "Mo", "S", 2.6) == [6] * 19
    assert count_neighbors(flake, "Mo", "Mo", 3.3) == [4] * 6 + [5] * 6 + [7] * 7


def test_wulff_particle_matches_ase():
    from pymatgen.symmetry.groups import PointGroup

    rotations = np.array(
        [operation.rotation_matrix for operation in PointGroup("m-3m").symmetry_ops]
    )
    facets = pd.DataFrame(
        [("(111)", 1, 1, 1, 0, 1.0), ("(100)", 1, 0, 0, 0, 1.15)],
        columns=["facet", "h", "k", "l", "cut", "surface_energy"],
    )
    faces = [
        face
        for _, face in build_wulff_shape(CrystalLattice(3.6 * np.eye(3), rotations), facets).faces
    ]
    actual = builders.build_wulff_particle(bulk("Cu", a=3.6), faces, 201)
    expected = wulff_construction(
        "Cu", [(1, 1, 1), (1, 0, 0)], [1, 1.15], 201, "fcc", latticeconstant=3.6
    )
    assert np.sort(pdist(actual.positions)) == pytest.approx(np.sort(pdist(expected.positions)))


def test_scan_respects_distance_limits_and_is_prefix_stable():
    cluster = builders.build_au40cu40_cluster(0)
    positions = sample_scan_positions(cluster, 3000, 0)
    nearest = cdist(positions, cluster.positions).min(axis=1)
    assert 1.3 <= nearest.min() < 1.31 < 2.19 < nearest.max() <= 2.2
    assert pdist(positions).min() >= 0.1
    assert np.linalg.norm(positions - cluster.positions.mean(axis=0), axis=1).min() > 4
    assert (sample_scan_positions(cluster, 100, 0) == positions[:100]).all()


def test_each_surface_atom_has_one_top_site():
    [(_, cluster)] = builders.generate_aucu13_clusters([6], 1, 0)
    assert sorted(cdist(find_top_sites(cluster, 0), cluster.positions).argmin(axis=1)) == [
        *range(1, 13)
    ]


@pytest.mark.parametrize(
    "cluster",
    [
        Icosahedron("Cu", 2),
        Octahedron("Cu", 3),
        builders.build_mos2_flake(4, 0, 0),
        builders.build_au40cu40_cluster(0),
    ],
)
def test_point_group_order_matches_pymatgen(cluster):
    analyzer = PointGroupAnalyzer(Molecule(cluster.numbers, cluster.positions), 0.05)
    assert len(PointGroup.from_cluster(cluster).rotations) == len(
        analyzer.get_symmetry_operations()
    )


def relax_and_find_sites(initial_cluster):
    relaxer = get_relaxer("7net-0")
    cluster = Atoms(**relax_cluster(initial_cluster, relaxer)["geometry"])
    sites = [
        site for site in find_hydrogen_sites(cluster, relaxer, None, 0) if site["status"] == "kept"
    ]

    def compute_energies(positions):
        structures = [
            add_hydrogen(builders.add_vacuum_box(cluster), position) for position in positions
        ]
        return np.array([result.energy for result in relaxer.potential.evaluate(structures)])

    return cluster, sites, compute_energies


@pytest.mark.slow
def test_icosahedron_faces_merge_into_one_site_of_multiplicity_20():
    _, sites, _ = relax_and_find_sites(Icosahedron("Cu", 2))

    multiplicities = [site["copies"] for site in sites]
    assert multiplicities.count(20) == 1
    assert set(multiplicities) <= {12, 20, 30}  # corners, faces and edges


@pytest.mark.slow
@pytest.mark.parametrize("gold", [4, 6])
def test_no_scanned_point_lies_below_the_lowest_site(gold):
    cluster, sites, compute_energies = relax_and_find_sites(
        dict(builders.generate_aucu13_clusters([gold], 1, 0)).popitem()[1]
    )

    [lowest] = compute_energies([sites[0]["position"]])

    assert lowest <= compute_energies(sample_scan_positions(cluster, 500, 1)).min()
    assert sum(site["copies"] for site in sites) > 12  # more than the tops


def test_extract_cluster_rejects_invalid_structures():
    flake = builders.build_mos2_flake(4, 0, 0)
    fragmented, in_nanometers, with_h = flake.copy(), flake.copy(), flake.copy()
    fragmented.positions[0] += 20
    in_nanometers.positions /= 10
    with_h.symbols[-1] = "H"
    slab = fcc111("Cu", (3, 3, 3), vacuum=10)
    for atoms, message in [
        (fragmented, "2 pieces"),
        (in_nanometers, "in Å"),
        (with_h, "H"),
        (slab, "slab"),
    ]:
        with pytest.raises(InputError, match=f"mine.xyz: .*{message}"):
            builders.extract_cluster(atoms, "mine.xyz")

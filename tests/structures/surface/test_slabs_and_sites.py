"""Orientation, tags, supercells and adsorption sites of slabs."""

from collections import Counter
from itertools import product

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc100, fcc110, fcc111, fcc211
from ase.constraints import FixAtoms
from support.crystals import (
    BRASS,
    COPPER,
    ZINC,
    count_equivalent_sites,
    make_primitive_slabs,
    make_slab,
    prepare_slab,
)

from aedflow.errors import InputError
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.adsorbate.placement import place_adsorbate
from aedflow.structures.adsorbate.sites import find_distinct_sites
from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    compute_periodic_distances,
    find_smallest_supercell,
)
from aedflow.structures.surface.slab import build_supercell
from aedflow.structures.tags import FIXED, SURFACE

CELLS = np.array([cell for cell in product(range(-6, 7), repeat=2) if any(cell)])


def get_fixed_indices(slab):
    (constraint,) = slab.constraints
    return sorted(constraint.index)


def find_sites(slab):
    return find_distinct_sites(slab, SurfaceSymmetry.from_slab(slab))


def test_input_tags_are_replaced():
    layered = fcc111("Cu", (2, 2, 4), vacuum=8)
    untagged = layered.copy()
    untagged.set_tags(0)
    for input_slab in (layered, untagged):
        slab = prepare_slab(input_slab, 20)
        assert slab.get_tags().tolist() == [FIXED] * 12 + [SURFACE] * 4
        assert get_fixed_indices(slab) == list(range(12))


def test_the_same_atoms_stay_fixed_through_a_species_sorted_poscar(tmp_path):
    slab = make_slab(BRASS, (2, 1, 1))
    ase.io.write(tmp_path / "POSCAR", slab, sort=True)
    sorted_slab = ase.io.read(tmp_path / "POSCAR")
    assert (sorted_slab.numbers != slab.numbers).any()
    before, after = (atoms.positions[get_fixed_indices(atoms)] for atoms in (slab, sorted_slab))
    assert len(before) == len(after) == (slab.get_tags() == FIXED).sum()
    assert compute_periodic_distances(before, after, slab.cell[:2]).min(axis=1).max() < 1e-6


def rotate_about_x(slab):
    slab.rotate(180, "x", rotate_cell=True)


def mirror_along_z(slab):
    slab.positions[:, 2] = slab.cell[2, 2] - slab.positions[:, 2]


def swap_lattice_vectors(slab):
    slab.cell = slab.cell[[1, 0, 2]]


def wrap_across_boundary(slab):
    slab.positions[:, 2] += slab.cell[2, 2] / 2
    slab.wrap(pbc=True)


def shear_and_rotate(slab):
    slab.cell[2] += [7, -4, 0]
    wrap_across_boundary(slab)
    slab.rotate(50, (1, 2, 3), rotate_cell=True)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(
    "transform",
    [rotate_about_x, mirror_along_z, swap_lattice_vectors, wrap_across_boundary, shear_and_rotate],
)
def test_transformed_slab_is_contiguous_with_adsorbate_above_free_surface(transform, periodic):
    input_slab = fcc111("Cu", (3, 3, 4), a=3.6, vacuum=8, periodic=periodic)
    input_slab.symbols[27:] = "Ag"
    input_slab.set_constraint(FixAtoms(range(18)))
    transform(input_slab)
    slab = prepare_slab(input_slab, 20)
    heights = slab.positions[:, 2]
    assert np.linalg.det(slab.cell) > 0
    np.testing.assert_allclose(
        heights - heights.min(), np.repeat(range(4), 9) * 3.6 / 3**0.5, atol=1e-6
    )
    assert get_fixed_indices(slab) == list(range(27))
    configurations = list(
        place_adsorbate(
            resolve_adsorbate("OH"), slab, slab, SurfaceSymmetry.from_slab(slab), 1, [0]
        )
    )
    assert configurations
    for configuration in configurations:
        assert 0.8 < configuration.atoms.positions[36:, 2].min() - heights.max() < 2.5


def test_bulk_is_rejected_as_slab():
    with pytest.raises(InputError, match="no vacuum"):
        prepare_slab(COPPER.repeat(3), 20)


def test_the_floor_of_a_deep_trough_is_free():
    missing_row = fcc110("Au", (2, 2, 8), vacuum=8)
    del missing_row[[28, 30]]
    slab = prepare_slab(missing_row, 20)
    depths = slab.positions[:, 2].max() - slab.positions[:, 2]
    third_layer = np.isclose(depths, 2.88, atol=0.02)
    covered = np.isclose(missing_row.positions[:, 0], missing_row.positions[-1, 0])
    assert slab.get_tags()[third_layer & ~covered].tolist() == [SURFACE] * 2
    assert slab.get_tags()[third_layer & covered].tolist() == [FIXED] * 2


def test_a_layer_at_exactly_the_free_depth_is_free():
    (slab,) = make_primitive_slabs(bulk("Pt", a=4.0), (1, 0, 0))
    assert slab.get_tags().sum() == 2


@pytest.mark.parametrize(
    ("atoms", "miller"),
    [
        (ZINC, (0, 0, 1)),
        (ZINC, (1, 0, 1)),
        (ZINC, (2, 1, 2)),
        (COPPER, (2, 1, 0)),
        (COPPER, (2, 1, 1)),
    ],
)
def test_thickness_vacuum_free_depth_and_image_distance_hold_along_the_normal(atoms, miller):
    for face in make_primitive_slabs(atoms, miller):
        slab = build_supercell(face, 8)
        normal = np.cross(*slab.cell[:2])
        area = np.linalg.norm(normal)
        heights = slab.positions @ normal / area
        assert len(slab) * atoms.get_volume() / len(atoms) / area >= 7
        assert slab.cell[2] @ normal / area - np.ptp(heights) == pytest.approx(20)
        assert (slab.get_tags()[heights > heights.max() - 2] == SURFACE).all()
        assert (slab.get_tags()[heights < heights.mean()] == FIXED).all()
        assert np.linalg.norm(CELLS @ slab.cell[:2], axis=1).min() >= 8


def test_fcc_211_layers_and_tags_match_ase():
    def get_layers(slab):
        depths = (slab.positions[:, 2].max() - slab.positions[:, 2]).round(3)
        return sorted(set(zip(depths, slab.get_tags(), strict=True)))[:9]

    expected = prepare_slab(fcc211("Cu", (3, 2, 4), a=3.6, vacuum=8), 20)
    assert get_layers(make_slab(COPPER, (2, 1, 1))) == get_layers(expected)


@pytest.mark.parametrize("seed", range(5))
def test_no_smaller_supercell_keeps_the_image_distance(seed):
    rng = np.random.default_rng(seed)
    lattice = np.array([[rng.uniform(2.5, 4), 0], [rng.uniform(-1, 1), rng.uniform(2.5, 9)]])
    repeats = np.array(list(product(range(-5, 6), repeat=4))).reshape(-1, 2, 2)
    nearby = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])
    vectors = nearby @ repeats @ lattice
    lengths = np.linalg.norm(vectors, axis=2)
    reduced = lengths[:, :2].max(axis=1) <= lengths[:, 2:].min(axis=1)
    sizes = np.rint(np.abs(np.linalg.det(repeats)))[reduced & (lengths.min(axis=1) >= 8)]
    matrix = find_smallest_supercell(lattice, 8)
    assert np.linalg.norm(CELLS @ matrix @ lattice, axis=1).min() >= 8
    assert round(np.linalg.det(matrix)) == sizes.min()


@pytest.mark.parametrize("noise", [0, 0.001])
@pytest.mark.parametrize(("size", "vacuum"), [((1, 1), 12), ((2, 3), 20), ((4, 4), 60)])
def test_fcc_111_has_top_bridge_fcc_and_hcp_sites_as_1_3_1_1(size, vacuum, noise):
    input_slab = fcc111("Cu", (*size, 4), a=3.6, vacuum=8)
    input_slab.rattle(noise, seed=1)
    slab = prepare_slab(input_slab, vacuum)
    second_layer = slab.positions[input_slab.get_tags() == 2] * [1, 1, 0]
    site_counts = Counter()
    for site in find_sites(slab):
        position = site.position[None] * [1, 1, 0]
        over_atom = compute_periodic_distances(position, second_layer, slab.cell[:2]).min() < 0.1
        site_counts[("hcp" if over_atom else "fcc") if site.kind == "hollow" else site.kind] += (
            count_equivalent_sites(site, SurfaceSymmetry.from_slab(slab))
        )
    assert site_counts == {"top": 1, "bridge": 3, "fcc": 1, "hcp": 1}
    assert len(find_sites(slab)) == 4


@pytest.mark.parametrize("metal", ["Cu", "Ag"])  # copper's second layer is free, silver's fixed
def test_the_fourfold_site_of_fcc_100_is_called_a_hollow(metal):
    slab = prepare_slab(fcc100(metal, (1, 1, 5), vacuum=8), 20)
    center = (slab.positions[-1] + slab.cell[:2].sum(axis=0) / 2)[None] * [1, 1, 0]
    kinds = [
        site.kind
        for site in find_sites(slab)
        if compute_periodic_distances(site.position[None] * [1, 1, 0], center, slab.cell[:2]) < 0.1
    ]
    assert kinds == ["hollow"]


def test_only_symmetry_breaking_displacements_are_measured():
    unrelaxed_slab = prepare_slab(fcc100("Cu", (3, 3, 3), vacuum=7), 14)
    symmetry = SurfaceSymmetry.from_slab(unrelaxed_slab)
    top_indices = np.flatnonzero(unrelaxed_slab.get_tags() == SURFACE)[-9:]

    def measure_breaking(indices, displacement):
        relaxed = unrelaxed_slab.copy()
        relaxed.positions[indices] += displacement
        deviation = symmetry.measure_symmetry_breaking(unrelaxed_slab, relaxed)
        assert symmetry.measure_symmetry_breaking(
            unrelaxed_slab, unrelaxed_slab, relaxed, unrelaxed_slab
        ) == pytest.approx(deviation)
        return deviation

    assert measure_breaking(top_indices, [0, 0, -0.3]) == pytest.approx(0, abs=1e-9)
    assert measure_breaking(top_indices[:1], [0, 0, 0.3]) == pytest.approx(0.3)
    # The shifted layer is compared with its mirror image.
    assert measure_breaking(top_indices, [0.3, 0, 0]) == pytest.approx(0.6)

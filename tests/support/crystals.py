"""Small crystals and slabs, built from lattice parameters."""

import numpy as np
from ase import Atoms
from ase.build import bulk, fcc100
from ase.spacegroup import crystal

from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.surface.orientation import unwrap_slab
from aedflow.structures.surface.slab import build_oriented_slab, build_supercell
from aedflow.structures.surface.terminations import find_distinct_terminations
from aedflow.structures.tags import ADSORBATE, build_tagged_atoms

COPPER = bulk("Cu", a=3.6)
ZINC = bulk("Zn", a=2.66, c=4.95)
BRASS = bulk("CuZn", "cesiumchloride", a=2.96)
GA2CU = crystal(
    ["Cu", "Ga"],
    [(0, 0, 0), (0.5, 0.5, 0.27)],
    spacegroup=123,
    cellpar=[2.83, 2.83, 5.84, 90, 90, 90],
)
# R-3m, in the hexagonal setting
CUPT = crystal(
    ["Cu", "Pt"], [(0, 0, 0), (0, 0, 0.5)], spacegroup=166, cellpar=[2.7, 2.7, 12.9, 90, 90, 120]
)


def build_l12_crystal(minority, majority, lattice_constant):
    atoms = bulk(majority, "fcc", a=lattice_constant, cubic=True)
    atoms.symbols[0] = minority
    return atoms


def prepare_slab(slab, vacuum):
    """Return `slab` upright and contiguous, with OC20's tags. Atoms keep their order."""
    return build_oriented_slab(slab.numbers, *unwrap_slab(slab), vacuum)


def make_on_top_adatom_slab():
    """Build Cu(100) at a saddle point, with an adatom held on a top site only by symmetry."""
    slab = fcc100("Cu", (2, 2, 2), a=3.6, vacuum=7)
    return prepare_slab(slab + Atoms("Cu", [slab.positions[-1] + np.array([0, 0, 2.3])]), 14)


def make_primitive_slabs(atoms, miller, thickness=7, vacuum=20):
    terminations = find_distinct_terminations(standardize_crystal(atoms), miller)
    return [
        slab for termination in terminations for slab in termination.build_slabs(thickness, vacuum)
    ]


def make_slab(atoms, miller, image_distance=8):
    return build_supercell(make_primitive_slabs(atoms, miller)[0], image_distance)


def attach_adsorbate(slab, adsorbate, position):
    """Add a molecule or library adsorbate to `slab`, with its first atom at `position`."""
    molecule = adsorbate if isinstance(adsorbate, Atoms) else resolve_adsorbate(adsorbate).atoms
    return build_tagged_atoms(
        np.concatenate([slab.numbers, molecule.numbers]),
        np.vstack([slab.positions, molecule.positions - molecule.positions[0] + position]),
        slab.cell[:],
        np.concatenate([slab.get_tags(), [ADSORBATE] * len(molecule)]),
    )


def get_top_atom_position(slab):
    return slab.positions[slab.positions[:, 2].argmax()]


def count_equivalent_sites(site, symmetry):
    """Return the multiplicity of `site` in the primitive surface cell."""
    is_invariant = symmetry.compute_image_distances(site.position, site.position[None]) < 0.05
    return len(is_invariant) // is_invariant.sum()


def make_equivalent_crystal(atoms, seed=0):
    """Return the same crystal, randomly rotated, translated and permuted."""
    rng = np.random.default_rng(seed)
    transformed = atoms[rng.permutation(len(atoms))]
    transformed.rotate(rng.uniform(20, 160), rng.normal(size=3), rotate_cell=True)
    transformed.translate(rng.normal(size=3))
    return transformed

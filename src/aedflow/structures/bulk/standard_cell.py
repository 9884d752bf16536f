"""Standardize a crystal's cell, origin and atom order, and map its Miller indices to the input."""

import math
from collections.abc import Sequence

import numpy as np
import spglib
from ase import Atoms
from ase.cell import Cell
from pymatgen.core import Structure
from pymatgen.symmetry.analyzer import SpacegroupAnalyzer

from aedflow.errors import InputError
from aedflow.structures.bulk.crystal import Crystal, get_miller_sort_key
from aedflow.structures.settings import Miller, format_miller
from aedflow.structures.symmetry import (
    STRICT_SYMPREC,
    find_symmetry_operations,
    get_pure_translations,
)

MAX_PRIMITIVE_ATOMS = 200
MILLER_NOTE_PREFIX = "Its indices are of the standard cell"
MAX_FACETS_LISTED = 6


def build_crystal(atoms: Atoms, symprec: float) -> Crystal:
    """Call `standardize_crystal`, and convert spglib's errors to InputError."""
    try:
        return standardize_crystal(atoms, symprec)
    except spglib.SpglibError as error:
        raise InputError(f"symmetry detection failed ({error})") from error


def standardize_crystal(atoms: Atoms, symprec: float = 0.01) -> Crystal:
    """Return the crystal in a primitive cell independent of the input cell and atom order."""
    structure = Structure(atoms.cell[:], atoms.numbers, atoms.get_scaled_positions())
    analyzer = SpacegroupAnalyzer(structure, symprec)
    atom_count = len(set(analyzer.get_symmetry_dataset().mapping_to_primitive))
    if atom_count > MAX_PRIMITIVE_ATOMS:
        raise InputError(
            f"{atom_count} atoms in the primitive cell, "
            f"more than the limit of {MAX_PRIMITIVE_ATOMS}"
        )
    # With a loose tolerance, spglib may accept an approximate operation and shift atoms to fit it.
    strict_analyzer = SpacegroupAnalyzer(structure, min(symprec, 1e-5))
    if len(strict_analyzer.get_symmetry_dataset().rotations) == len(
        analyzer.get_symmetry_dataset().rotations
    ):
        analyzer = strict_analyzer
    conventional = analyzer.get_conventional_standard_structure()
    cell = Cell.fromcellpar(np.round(conventional.lattice.parameters, 8))[:]
    fractions, numbers = _find_canonical_coordinates(
        cell, conventional.frac_coords, np.array(conventional.atomic_numbers)
    )
    vectors, fractions, numbers = spglib.standardize_cell(
        (cell, fractions, numbers), to_primitive=True, no_idealize=True, symprec=STRICT_SYMPREC
    )
    primitive = Atoms(numbers, scaled_positions=fractions, cell=vectors, pbc=True)
    return Crystal(primitive, np.rint(cell @ np.linalg.inv(vectors)).astype(int))


def _find_canonical_coordinates(
    cell: np.ndarray, fractions: np.ndarray, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fractions and numbers that sort first over all origins and lattice rotations.

    A conventional cell leaves these choices open, and they decide which facet is (101) and which is
    (011).
    """
    centering = get_pure_translations(
        *find_symmetry_operations(cell, fractions, numbers, STRICT_SYMPREC)
    )
    rotations = find_symmetry_operations(cell, centering, np.ones(len(centering), int), 1e-6)[0]
    origins = fractions[numbers == numbers.min()]
    best: tuple[list[int], np.ndarray, np.ndarray] | None = None
    grid = 5040  # simple fractions fall on it, far from where rounding flips
    for rotation in np.unique(rotations[np.linalg.det(rotations) > 0], axis=0):
        for origin in origins:
            transformed = (fractions - origin) @ rotation.T
            grid_indices = np.rint(transformed * grid).astype(int) % grid
            sort_keys = numbers * grid**3 + grid_indices @ [grid**2, grid, 1]
            order = np.argsort(sort_keys)
            if best is None or sort_keys[order].tolist() < best[0]:
                best = sort_keys[order].tolist(), transformed[order], numbers[order]
    assert best is not None
    return np.round(best[1], 10) % 1, best[2]


def describe_miller_mapping(
    crystal: Crystal, input_atoms: Atoms, millers: Sequence[Miller], symprec: float
) -> list[str]:
    """Return a note if any of `millers` has other indices in the cell of `input_atoms`."""
    to_input = _find_input_cell_matrix(crystal, input_atoms, symprec)
    lengths = ", ".join(
        f"{length:.3f}" for length in np.linalg.norm(crystal.conventional_cell, axis=1)
    )
    prefix = f"{MILLER_NOTE_PREFIX} ({lengths} Å), not of the cell in its file"
    if to_input is None:
        return [f"{prefix}."]
    mappings = []
    for miller in millers:
        planes = (
            np.rint(6 * np.array([*crystal.get_equivalent_millers(miller)]) @ to_input.T)
            .astype(int)
            .tolist()
        )
        input_millers = set()
        for h, k, m in planes:
            divisor = math.gcd(h, k, m)
            input_millers.add((h // divisor, k // divisor, m // divisor))
        if miller not in input_millers:
            input_miller = min(input_millers, key=get_miller_sort_key)
            mappings.append(f"{format_miller(miller)} is the file's {format_miller(input_miller)}")
    if not mappings:
        return []
    suffix = ", and so on" if len(mappings) > MAX_FACETS_LISTED else ""
    return [f"{prefix}: {', '.join(mappings[:MAX_FACETS_LISTED])}{suffix}."]


def _find_input_cell_matrix(
    crystal: Crystal, input_atoms: Atoms, symprec: float
) -> np.ndarray | None:
    """Return the input lattice vectors in the conventional basis, or None if no match exists."""
    from pymatgen.analysis.structure_matcher import StructureMatcher  # slow to import

    vectors, fractions, numbers = spglib.standardize_cell(
        (input_atoms.cell[:], input_atoms.get_scaled_positions(), input_atoms.numbers),
        to_primitive=True,
        no_idealize=True,
        symprec=symprec,
    )
    primitive = crystal.primitive
    matcher = StructureMatcher(0.01 + symprec / 2, 0.02 + symprec / 2, 1 + 10 * symprec, False)
    # Any origin will do. pymatgen's cache slows down on crystals that differ in their cell alone.
    origin = primitive.cell.volume
    supercell_matrix = matcher.get_supercell_matrix(
        Structure(vectors, numbers, (fractions + origin) % 1),
        Structure(
            primitive.cell[:], primitive.numbers, (primitive.get_scaled_positions() + origin) % 1
        ),
    )
    if supercell_matrix is None:
        return None
    return (
        input_atoms.cell[:]
        @ np.linalg.inv(vectors)
        @ supercell_matrix
        @ np.linalg.inv(crystal.to_conventional)
    )

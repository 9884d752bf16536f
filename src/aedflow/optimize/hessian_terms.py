"""Define the terms of the model Hessian, which approximates a structure's true Hessian."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii
from ase.geometry import complete_cell

from aedflow.optimize.compilation import compile_entry_point, kernel
from aedflow.structures.adsorbate.molecule import BOND_TOLERANCE
from aedflow.structures.tags import ADSORBATE, FIXED

CUTOFF = 5.0  # Å
NO_ATOM_INDEX = -1
MAX_PLANAR_HEIGHT = 0.25  # Å, of an atom above the plane of its three neighbors

# Stiffnesses in eV/Å² and decay rates in 1/Å, fitted to finite-difference Hessians of H, OH, OCHO
# and OCH3 on Cu, CuZn, ZnPt3, ZnRh, Ga2Cu and Zn. They affect the convergence rate, not the
# minimum.
BOND_STIFFNESS = 38.0
ANGLE_STIFFNESS = 14.0
HYDROGEN_ANGLE_STIFFNESS = 7.5
TORSION_STIFFNESS = 1.0
OUT_OF_PLANE_STIFFNESS = 12.0
ADSORBATE_SLAB_STIFFNESS = 8.0
ADSORBATE_SLAB_DECAY = 2.3
ADSORBATE_SLAB_DECAY_ONSET = -0.17  # Å, relative to the sum of covalent radii
SLAB_DECAY = 3.5
SLAB_DECAY_ONSET = -0.3  # Å, relative to the nearest-neighbor distance
SLAB_CUTOFF_MARGIN = 1.2  # Å, relative to the nearest-neighbor distance
ADSORBATE_RESTRAINT = 0.1
SLAB_RESTRAINT_FRACTION = 0.1  # of the stiffness of a slab bond

# GPa, rounded from the PBE values of Lejaeghere et al., Science 351, aad3000 (2016).
BULK_MODULI = {
    **{"Li": 14, "Be": 123, "B": 237, "C": 209, "Na": 7, "Mg": 36, "Al": 78, "Si": 89, "K": 4},
    **{"Ca": 17, "Sc": 54, "Ti": 112, "V": 182, "Cr": 184, "Mn": 119, "Fe": 198, "Co": 217},
    **{"Ni": 200, "Cu": 141, "Zn": 75, "Ga": 49, "Ge": 59, "Rb": 3, "Sr": 11, "Y": 42, "Zr": 94},
    **{"Nb": 171, "Mo": 259, "Tc": 299, "Ru": 313, "Rh": 258, "Pd": 169, "Ag": 90, "Cd": 46},
    **{"In": 35, "Sn": 36, "Sb": 50, "Cs": 2, "Ba": 9, "Hf": 107, "Ta": 195, "W": 302, "Re": 363},
    **{"Os": 397, "Ir": 348, "Pt": 249, "Au": 139, "Hg": 8, "Tl": 27, "Pb": 40, "Bi": 43},
}
_MODULI = np.array([BULK_MODULI.get(symbol, 60) for symbol in chemical_symbols], float)


class ModelHessianTerms(NamedTuple):
    """Harmonic terms, each with the energy q²/2 in an internal coordinate q.

    q increases with the distance between two atoms, or with the volume that four atoms span. Up to
    the decay onset, q is that quantity times the square root of the stiffness. Beyond it, q
    saturates as in a Morse potential, so that the stiffness falls by exp(-decay) per Å.
    """

    atom_indices: np.ndarray  # (terms, 4); a pair is padded with NO_ATOM_INDEX
    shifts: np.ndarray  # (terms, 4, 3), from each atom's position to its periodic image
    parameters: np.ndarray  # (terms, 3): square root of the stiffness, decay onset, decay rate
    restraints: np.ndarray  # (atoms,) stiffness on each position, for all omitted interactions

    def replace_pair(self, pair: tuple[int, int], stiffness: float) -> "ModelHessianTerms":
        """Replace the terms between two atoms by one harmonic bond of `stiffness`, in eV/Å².

        The bond joins the atoms at their positions, and not their periodic images.
        """
        is_pair = np.isin(self.atom_indices, [*pair, NO_ATOM_INDEX]).all(axis=1)
        return ModelHessianTerms(
            np.vstack([self.atom_indices[~is_pair], [*pair, NO_ATOM_INDEX, NO_ATOM_INDEX]]),
            np.vstack([self.shifts[~is_pair], np.zeros((1, 4, 3))]),
            np.vstack([self.parameters[~is_pair], [stiffness**0.5, np.inf, 0]]),
            self.restraints,
        )


def build_hessian_terms(atoms: Atoms) -> ModelHessianTerms:
    """Build the terms of a tagged structure."""
    cell, inverse, reach = _compute_cell_arrays(atoms.cell.array.tobytes(), atoms.pbc.tobytes())
    numbers = atoms.numbers
    return _build_terms(
        np.array(atoms.positions, order="C"),
        cell,
        atoms.positions @ inverse,
        reach,
        atoms.get_tags().astype(np.int64),
        covalent_radii[numbers],
        _MODULI[numbers],
        numbers == 1,
    )


@lru_cache(maxsize=1024)
def _compute_cell_arrays(cell_bytes: bytes, pbc_bytes: bytes) -> tuple[np.ndarray, ...]:
    """Return the completed cell, its inverse, and `CUTOFF` in fractional coordinates.

    The last is zero along an axis without periodic images.
    """
    cell = np.array(complete_cell(np.frombuffer(cell_bytes).reshape(3, 3)), order="C")
    inverse = np.linalg.inv(cell)
    reach = CUTOFF * np.sqrt((inverse * inverse).sum(axis=0)) * np.frombuffer(pbc_bytes, bool)
    return cell, inverse, reach


Vector = tuple[float, float, float]


class _Pair(NamedTuple):
    first: int
    second: int  # at least `first`
    vector: Vector  # Å, from the first atom to an image of the second
    length: float


@kernel
def _get_image_range(fractional_offset: float, reach: float) -> tuple[int, int]:
    """Return the start and stop of the cell translations along one axis that are within reach."""
    if reach == 0:
        return 0, 1
    return int(np.ceil(-reach - fractional_offset)), int(np.floor(reach - fractional_offset)) + 1


@kernel
def _find_pairs(
    positions: np.ndarray, cell: np.ndarray, fractional: np.ndarray, reach: np.ndarray
) -> list[_Pair]:
    """List the pairs within `CUTOFF`, including those of an atom with its own images."""
    pairs = []
    for i in range(len(positions)):
        for j in range(i, len(positions)):
            a_start, a_stop = _get_image_range(fractional[j, 0] - fractional[i, 0], reach[0])
            b_start, b_stop = _get_image_range(fractional[j, 1] - fractional[i, 1], reach[1])
            c_start, c_stop = _get_image_range(fractional[j, 2] - fractional[i, 2], reach[2])
            for c in range(c_start, c_stop):
                for b in range(b_start, b_stop):
                    for a in range(a_start, a_stop):
                        x = positions[j, 0] - positions[i, 0]
                        y = positions[j, 1] - positions[i, 1]
                        z = positions[j, 2] - positions[i, 2]
                        x += a * cell[0, 0] + b * cell[1, 0] + c * cell[2, 0]
                        y += a * cell[0, 1] + b * cell[1, 1] + c * cell[2, 1]
                        z += a * cell[0, 2] + b * cell[1, 2] + c * cell[2, 2]
                        squared = x * x + y * y + z * z
                        if 0 < squared < CUTOFF * CUTOFF:
                            pairs.append(_Pair(i, j, (x, y, z), np.sqrt(squared)))
    return pairs


@kernel
def _estimate_metal_bond_stiffness(modulus: float, length: float) -> float:
    """Estimate the stiffness of a metal bond. At a surface it depends weakly on `modulus`."""
    return 0.072 * np.sqrt(modulus) * length


@kernel
def _get_intramolecular_stiffness(
    is_bonded: np.ndarray, first: int, second: int, has_hydrogen: bool
) -> float:
    """Return the stiffness between two adsorbate atoms by the number of bonds between them."""
    if is_bonded[first, second]:
        return BOND_STIFFNESS
    stiffness = 0.0
    for neighbor in range(len(is_bonded)):
        if is_bonded[first, neighbor]:
            if is_bonded[neighbor, second]:
                return HYDROGEN_ANGLE_STIFFNESS if has_hydrogen else ANGLE_STIFFNESS
            for next_neighbor in range(len(is_bonded)):
                if is_bonded[neighbor, next_neighbor] and is_bonded[next_neighbor, second]:
                    stiffness = TORSION_STIFFNESS
    return stiffness


@kernel
def _compute_out_of_plane_stiffness(bonds: np.ndarray) -> float:
    """Compute the stiffness of the volume that three `bonds` (rows) span; zero unless planar.

    Pair terms miss this mode: to first order, no distance changes when a planar three-coordinated
    atom (formate's carbon, for example) leaves the plane.
    """
    volume = squared_base = 0.0  # the base is the volume per Å of height
    for axis in range(3):
        u, v = (axis + 1) % 3, (axis + 2) % 3
        normal = (bonds[1, u] - bonds[0, u]) * (bonds[2, v] - bonds[0, v])
        normal -= (bonds[1, v] - bonds[0, v]) * (bonds[2, u] - bonds[0, u])
        volume += normal * bonds[0, axis]
        squared_base += normal * normal
    if abs(volume) < MAX_PLANAR_HEIGHT * np.sqrt(squared_base):
        return OUT_OF_PLANE_STIFFNESS / squared_base
    return 0.0


@kernel
def _fill_planar_term(
    center: int,
    bonds: list[_Pair],
    positions: np.ndarray,
    atom_indices: np.ndarray,
    shifts: np.ndarray,
) -> float:
    """Fill one term's rows for the atom `center`; return its stiffness, or zero if it has none."""
    vectors = np.zeros((3, 3))
    bond_count = 0
    atom_indices[0] = center
    for first, second, vector, _ in bonds:
        if first != center and second != center:
            continue
        if bond_count == 3:
            return 0.0
        neighbor, sign = (second, 1.0) if first == center else (first, -1.0)
        atom_indices[1 + bond_count] = neighbor
        for axis in range(3):
            vectors[bond_count, axis] = sign * vector[axis]
            separation = positions[neighbor, axis] - positions[center, axis]
            shifts[1 + bond_count, axis] = sign * vector[axis] - separation
        bond_count += 1
    return _compute_out_of_plane_stiffness(vectors) if bond_count == 3 else 0.0


@compile_entry_point
def _build_terms(
    positions: np.ndarray,
    cell: np.ndarray,
    fractional: np.ndarray,
    reach: np.ndarray,
    tags: np.ndarray,
    radii: np.ndarray,
    moduli: np.ndarray,
    is_hydrogen: np.ndarray,
) -> ModelHessianTerms:
    """Build the terms from the geometry, and each atom's covalent radius and bulk modulus."""
    pairs = _find_pairs(positions, cell, fractional, reach)
    spacing = np.empty(len(tags))  # nearest-neighbor distance of each slab atom
    members = np.empty(len(tags), np.int64)  # index of each adsorbate atom within the adsorbate
    member_count = 0
    for atom in range(len(tags)):
        spacing[atom], members[atom] = CUTOFF, member_count
        member_count += tags[atom] == ADSORBATE
    nearest = np.full((member_count, member_count), np.inf)  # distance, over periodic images
    is_bonded = np.zeros((member_count, member_count))
    bonds = []
    for pair in pairs:
        i, j, _, length = pair
        if tags[i] != ADSORBATE and tags[j] != ADSORBATE:
            spacing[i], spacing[j] = min(spacing[i], length), min(spacing[j], length)
        elif tags[i] == tags[j] and i != j:
            nearest[members[i], members[j]] = min(nearest[members[i], members[j]], length)
            if length < BOND_TOLERANCE * (radii[i] + radii[j]):
                is_bonded[members[i], members[j]] = is_bonded[members[j], members[i]] = 1
                bonds.append(pair)

    capacity = len(pairs) + member_count
    atom_indices = np.full((capacity, 4), NO_ATOM_INDEX)
    shifts, parameters = np.zeros((capacity, 4, 3)), np.zeros((capacity, 3))
    term = 0
    for i, j, vector, length in pairs:
        if i == j or (tags[i] == FIXED and tags[j] == FIXED):
            continue
        stiffness, onset, decay = 0.0, np.inf, 0.0
        if tags[i] != ADSORBATE and tags[j] != ADSORBATE:
            rest_length = (spacing[i] + spacing[j]) / 2
            if length < rest_length + SLAB_CUTOFF_MARGIN:
                modulus = np.sqrt(moduli[i] * moduli[j])
                stiffness = _estimate_metal_bond_stiffness(modulus, rest_length)
                stiffness *= np.exp(-SLAB_DECAY * SLAB_DECAY_ONSET)
                onset, decay = rest_length + SLAB_DECAY_ONSET, SLAB_DECAY
        elif tags[i] != tags[j]:
            stiffness, decay = ADSORBATE_SLAB_STIFFNESS, ADSORBATE_SLAB_DECAY
            onset = radii[i] + radii[j] + ADSORBATE_SLAB_DECAY_ONSET
        elif length == nearest[members[i], members[j]]:
            stiffness = _get_intramolecular_stiffness(
                is_bonded, members[i], members[j], is_hydrogen[i] or is_hydrogen[j]
            )
        if stiffness > 0:
            atom_indices[term, 0], atom_indices[term, 1] = i, j
            for axis in range(3):
                shifts[term, 1, axis] = vector[axis] - (positions[j, axis] - positions[i, axis])
            parameters[term, 0] = np.sqrt(stiffness)
            parameters[term, 1], parameters[term, 2] = onset, decay
            term += 1

    restraints = np.empty(len(tags))
    for atom in range(len(tags)):
        if tags[atom] == ADSORBATE:
            restraints[atom] = ADSORBATE_RESTRAINT
            stiffness = _fill_planar_term(atom, bonds, positions, atom_indices[term], shifts[term])
            parameters[term, 0] = np.sqrt(stiffness)
            term += stiffness > 0
        else:
            stiffness = _estimate_metal_bond_stiffness(moduli[atom], spacing[atom])
            restraints[atom] = SLAB_RESTRAINT_FRACTION * stiffness
    return ModelHessianTerms(atom_indices[:term], shifts[:term], parameters[:term], restraints)

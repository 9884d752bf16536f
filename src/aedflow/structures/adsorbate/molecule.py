"""Resolve an adsorbate from a name, a SMILES or a structure file."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.formula import Formula
from scipy.sparse.csgraph import connected_components

from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key
from aedflow.io.input_files import annotate_errors
from aedflow.structures.adsorbate.binding_notation import find_starred_atoms
from aedflow.structures.adsorbate.library import (
    NITROGEN_BINDING_ALIASES,
    AdsorbateGeometry,
    find_library_isomers,
    get_library_geometry,
    list_library_adsorbates,
    load_oc20_adsorbates,
)
from aedflow.structures.adsorbate.names import (
    get_canonical_name,
    normalize_starred_name,
    strip_stars,
)
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry

MAX_ADSORBATE_ATOMS = 40
MIN_IMAGE_GAP = 2.5  # Å; minimum gap between an adsorbate and its image
# A bond ratio is a distance divided by the sum of the two atoms' covalent radii.
BOND_TOLERANCE = 1.3  # maximum bond ratio within a molecule
MAX_SURFACE_BOND_RATIO = 1.45  # maximum bond ratio between an adsorbate and the slab
# A name and a SMILES, as the settings spell {ethoxy: "*OCC"}
_NAMED_SMILES = re.compile(r"(?P<name>[^:/]+): (?P<smiles>.+)")
# Syntax that no formula has. Without it, *CO is ambiguous: CO as a name, CH2OH as a SMILES.
_ONLY_SMILES = re.compile(r"[=#\[]|[cno]1.*1")


@dataclass(frozen=True)
class Adsorbate:
    """A molecule and the atoms through which it can bind to a surface."""

    name: str  # without the star
    atoms: Atoms
    binding_indices: list[int]  # each is tried on every site
    # Atoms that also bind simultaneously: two bridge a pair of surface atoms, and more lie flat.
    multidentate_indices: list[int]


def compute_bond_matrix(atoms: Atoms) -> np.ndarray:
    """Compute the boolean (n, n) matrix of the bonds in a molecule."""
    radii = covalent_radii[atoms.numbers]
    is_bonded = atoms.get_all_distances() < BOND_TOLERANCE * (radii[:, None] + radii)
    return is_bonded & ~np.eye(len(atoms), dtype=bool)


def unwrap_molecule(offsets: np.ndarray) -> np.ndarray:
    """Return positions relative to the first atom, from minimum-image `offsets` (n, n, 3).

    `offsets[i, j]` points from atom i to atom j. Each atom is positioned from its nearest neighbor,
    since a molecule can be longer than half its cell.
    """
    if np.abs(offsets[0] - offsets[0][:, None] - offsets).max() < 1e-6:  # the images are consistent
        return offsets[0]
    distances = np.linalg.norm(offsets, axis=2)
    positions = np.zeros((len(offsets), 3))
    is_placed = np.arange(len(offsets)) == 0
    while not is_placed.all():
        frontier_distances = np.where(is_placed[:, None] & ~is_placed, distances, np.inf)
        parent, child = np.unravel_index(frontier_distances.argmin(), frontier_distances.shape)
        positions[child], is_placed[child] = positions[parent] + offsets[parent, child], True
    return positions


def check_image_distance(adsorbate: Adsorbate, image_distance: float) -> None:
    """Raise InputError if `adsorbate` could touch its periodic image at `image_distance` (Å)."""
    required_distance = adsorbate.atoms.get_all_distances().max() + MIN_IMAGE_GAP
    if required_distance > image_distance:
        raise InputError(
            f"adsorbate {adsorbate.name} could touch its periodic image; "
            f"set `facets: {{image_distance: {np.ceil(required_distance):.0f}}}` or more"
        )


def resolve_adsorbate(entry: str) -> Adsorbate:
    """Resolve a name such as HCOO, a structure file, or a SMILES. Stars mark binding atoms."""
    if geometry := get_library_geometry(get_canonical_name(entry)):
        with annotate_errors(f"adsorbate {entry}"):
            return _build_from_name(entry, *geometry)
    if os.path.isfile(entry):  # noqa: PTH113 (pathlib raises on a long SMILES)
        return _build_from_file(Path(entry))
    with annotate_errors(f"adsorbate {entry}"):
        if match := _NAMED_SMILES.fullmatch(entry):
            name = strip_stars(match["name"])
            return _build_from_smiles(match["smiles"], "" if name.lower() == "smiles" else name)
        if _ONLY_SMILES.search(entry) and not re.search(r"\.\w+$", entry):
            return _build_from_smiles(entry, "")
        raise InputError(_describe_unknown_entry(entry))


def _build_from_name(entry: str, atoms: Atoms, binding_indices: list[int]) -> Adsorbate:
    name = strip_stars(entry)
    notation = normalize_starred_name(entry).replace(" ", "")
    if name in load_oc20_adsorbates():
        starred_indices = find_starred_atoms(
            notation, list(atoms.symbols), compute_bond_matrix(atoms)
        )
        if starred_indices is None:
            raise InputError(
                "'*' marks the next atom as the binding atom, which must not be hydrogen"
            )
        return _build_starred_adsorbate(starred_indices, name, atoms, binding_indices)
    if "*" in notation.strip("*"):
        raise InputError(
            "an internal '*' is valid only in OC20 adsorbate names; specify the binding atoms "
            "with a SMILES"
        )
    if NITROGEN_BINDING_ALIASES & {name, name.lower()}:
        binding_indices = [*binding_indices, atoms.symbols.index("N")]
    return _build_adsorbate(name, atoms, binding_indices)


def _describe_unknown_entry(entry: str) -> str:
    name = strip_stars(entry)
    reason = "neither a file nor a known name"
    # Ignore case, a charge and an "ads" suffix. Only suggest the match, since Co may be cobalt.
    normalized_name = re.sub(r"[-+−]$|_?\(?ads?\)?$", "", name).strip().upper()
    if get_library_geometry(get_canonical_name(normalized_name)):
        return f"{reason}; did you mean {normalized_name}?"
    if not re.fullmatch(r"([HCNO()]\d{0,2}){1,40}", name):
        return f"{reason}, such as {', '.join(list_library_adsorbates())}"
    with suppress(ValueError):
        formula = Formula(name)
        if len(formula) <= MAX_ADSORBATE_ATOMS and (isomers := find_library_isomers(formula)):
            reason += f"; with these atoms there {'are' if len(isomers) > 1 else 'is'} "
            reason += " and ".join(isomers)
    return (
        f"{reason}. Give any other molecule as a file or as a SMILES, in which hydrogens are "
        'implied: {smiles: "*OCC"} is ethoxy'
    )


def _build_from_smiles(text: str, name: str) -> Adsorbate:
    """Build an adsorbate; an empty `name` defaults to its library name, or else its formula."""
    from aedflow.structures.adsorbate.smiles import SmilesMolecule, find_isomorphisms

    smiles = SmilesMolecule.from_string(text.strip())
    _validate_symbols(smiles.symbols)
    if set(smiles.symbols) != {"H"} and any(
        smiles.symbols[n] == "H" for n in smiles.binding_indices
    ):
        raise InputError("the binding atom must not be hydrogen")
    graph = smiles.symbols, smiles.bonds
    _validate_name(name, graph)
    for library_name in find_library_isomers(smiles.symbols):
        atoms, binding_indices = cast(AdsorbateGeometry, get_library_geometry(library_name))
        if mappings := find_isomorphisms(graph, (list(atoms.symbols), compute_bond_matrix(atoms))):
            name = name or library_name
            if smiles.has_stereochemistry:
                break
            # With the library geometry, it shares the cached results of the library name.
            starred_indices = min(
                sorted(mapping[atom] for atom in smiles.binding_indices) for mapping in mappings
            )
            return _build_starred_adsorbate(starred_indices, name, atoms, binding_indices)
    atoms = smiles.build_conformer()
    if (compute_bond_matrix(atoms) != smiles.bonds).any():
        raise InputError(
            "the conformer is too strained to infer its bonds; give it as a structure file"
        )
    if not name:
        # The hash suffix distinguishes isomers.
        name = f"{atoms.get_chemical_formula()}-{compute_cache_key(smiles.canonical_smiles)[:4]}"
    return _build_adsorbate(name, atoms, smiles.binding_indices)


def _build_from_file(path: Path) -> Adsorbate:
    from aedflow.structures.files.reader import read_atoms  # pymatgen is slow to import

    file_atoms, name = read_atoms(path), path.name.split(".")[0]
    with annotate_errors(path):
        atoms = _extract_molecule(file_atoms)
        _validate_name(name, (list(atoms.symbols), compute_bond_matrix(atoms)))
    return _build_adsorbate(name, atoms, np.flatnonzero(file_atoms.get_tags() == 1).tolist())


def _validate_symbols(symbols: list[str]) -> None:
    if len(symbols) > MAX_ADSORBATE_ATOMS:
        raise InputError(
            f"{len(symbols)} atoms exceed the limit of {MAX_ADSORBATE_ATOMS} per adsorbate"
        )
    get_gas_stoichiometry(symbols)  # raises if an element has no gas reference


def _validate_name(name: str, graph: tuple[list[str], np.ndarray]) -> None:
    """Reject a library name that denotes another molecule, since reactions match by name."""
    if geometry := get_library_geometry(get_canonical_name(name)):
        from aedflow.structures.adsorbate.smiles import find_isomorphisms

        if not find_isomorphisms(
            graph, (list(geometry[0].symbols), compute_bond_matrix(geometry[0]))
        ):
            raise InputError(f"{name} is the name of another molecule or isomer; rename it")


def _extract_molecule(file_atoms: Atoms) -> Atoms:
    _validate_symbols(list(file_atoms.symbols))
    # A molecule saved in a box may be wrapped around its edges.
    atoms = Atoms(
        file_atoms.numbers, unwrap_molecule(file_atoms.get_all_distances(mic=True, vector=True))
    )
    if connected_components(compute_bond_matrix(atoms))[0] > 1:
        raise InputError("its atoms are not one bonded molecule")
    if (atoms.get_all_distances() + np.eye(len(atoms))).min() < 0.5:
        raise InputError("atoms overlap; are the lengths in Å?")
    return atoms


def _build_starred_adsorbate(
    starred_indices: list[int], name: str, atoms: Atoms, default_indices: list[int]
) -> Adsorbate:
    """Build a library adsorbate that binds through `starred_indices` or `default_indices`."""
    if set(starred_indices) <= set(
        default_indices
    ):  # such as *OCHO, which may bind by its other oxygen too
        candidate_indices = find_inequivalent_atoms(atoms, starred_indices or default_indices)
        return replace(
            _build_adsorbate(name, atoms, default_indices), binding_indices=candidate_indices
        )
    return _build_adsorbate(name, atoms, starred_indices)


def _build_adsorbate(name: str, atoms: Atoms, binding_indices: list[int]) -> Adsorbate:
    """Build an adsorbate that binds through `binding_indices`.

    If the list is empty, each heavy atom is a binding atom, and those with fewer than four bonds
    also bind simultaneously.
    """
    is_heavy = atoms.numbers > 1
    candidate_indices = binding_indices or np.flatnonzero(is_heavy).tolist() or [0]
    multidentate_indices = (
        sorted(binding_indices)
        or np.flatnonzero(is_heavy & (compute_bond_matrix(atoms).sum(axis=1) < 4)).tolist()
    )
    if len(multidentate_indices) < 2:
        multidentate_indices = []
    return Adsorbate(
        name, atoms, find_inequivalent_atoms(atoms, candidate_indices), multidentate_indices
    )


def find_inequivalent_atoms(atoms: Atoms, indices: list[int]) -> list[int]:
    """Return the first of each set of symmetry-equivalent atoms among `indices`."""
    distances = atoms.get_all_distances().round(1)
    index_by_environment = {
        tuple(sorted(zip(distances[i], atoms.numbers, strict=True))): i for i in indices[::-1]
    }
    return sorted(index_by_environment.values())

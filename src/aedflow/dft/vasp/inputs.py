"""Build VASP's input files.

pymatgen's input sets are not used, because they add the Materials Project's spin, U and smearing.
"""

import math
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from pymatgen.core import Structure
from pymatgen.io.core import InputGenerator
from pymatgen.io.vasp import Incar, Kpoints, Poscar, VaspInput
from typing_extensions import override

from aedflow.dft.cost.estimates import choose_vasp_parallelization
from aedflow.dft.flows import CalculationAttempt, RelaxationRequest
from aedflow.dft.kpoints import get_bulk_kpoint_mesh, get_slab_kpoint_mesh
from aedflow.dft.magnetism import get_initial_moments
from aedflow.dft.results import UNCONVERGED_SCF, SinglePoint
from aedflow.dft.settings import (
    BULK_CUTOFF,
    BULK_KSPACING,
    CUTOFF,
    IVDW_D3,
    RETRY_CUTOFF_STEP,
    VaspSettings,
)
from aedflow.dft.vasp.licensed_files import LICENSED_FILES

_COMMON_TAGS = {
    "GGA": "RP",
    "ISPIN": 1,
    "ISMEAR": 1,
    "SIGMA": 0.2,
    "NELM": 120,
    "LWAVE": False,
    "LCHARG": False,
}
_BULK_TAGS = _COMMON_TAGS | {
    "ENCUT": BULK_CUTOFF,
    "PREC": "Accurate",
    "LREAL": False,
    "EDIFF": 1e-6,
    "EDIFFG": -0.02,
    "IBRION": 2,
    "ISIF": 3,
    "NSW": 99,
}
_SINGLE_POINT_TAGS = _COMMON_TAGS | {
    "ENCUT": CUTOFF,
    "LREAL": "Auto",
    "EDIFF": 1e-4,
    "ISYM": 0,
    "SYMPREC": 1e-10,
    "IBRION": -1,
    "NSW": 0,
}
_MOLECULE_TAGS = {"ISMEAR": 0, "SIGMA": 0.05, "KSPACING": None, "KPOINTS": "Gamma 1 1 1"}
# For a second attempt: the most robust solver, weaker density mixing, and more SCF steps.
_CAUTIOUS_TAGS = {"ALGO": "Normal", "IALGO": None, "NELMDL": -12, "AMIX": 0.05, "AMIN": 0.01}
_CAUTIOUS_TAGS |= {"BMIX": 0.0001, "AMIX_MAG": 0.2, "BMIX_MAG": 0.0001}
_CAUTIOUS_NELM = 300
_DIRECT_MINIMIZATION_TAGS = {"ALGO": "All", "ISEARCH": 1}  # if _CAUTIOUS_TAGS fail too
_MIN_LORBIT = 10  # from this LORBIT on, OUTCAR lists the moment of each atom
# Custodian's remedies for these end at ISYM = 0, which still looks for the lattice's symmetry.
SYMMETRY_ERRORS = (
    *("bravais", "hnform", "ibzkpt", "incorrect_shift", "inv_rot_mat", "kpoints_trans", "ksymm"),
    *("mesh_symmetry", "point_group", "posmap", "pricel", "pricelv", "rhosyg", "rot_matrix"),
    "symprec_noise",
)


class RetryStrategy(NamedTuple):
    """How an attempt differs from the first."""

    disables_symmetry: bool
    mixes_cautiously: bool
    minimizes_directly: bool


def choose_retry_strategy(failures: list[str]) -> RetryStrategy:
    """Choose the remedies for the error messages in `failures`, which are in order of attempt."""
    disables_symmetry = mixes_cautiously = minimizes_directly = False
    for failure in failures:
        is_scf_failure = UNCONVERGED_SCF in failure
        is_symmetry_failure = any(error in failure for error in SYMMETRY_ERRORS)
        minimizes_directly |= is_scf_failure and mixes_cautiously
        mixes_cautiously |= is_scf_failure or not is_symmetry_failure
        disables_symmetry |= is_symmetry_failure
    return RetryStrategy(disables_symmetry, mixes_cautiously, minimizes_directly)


class LinkedVaspInput(VaspInput):
    """Input files of which the licensed ones are symbolic links into `private_directory`."""

    private_directory: Path

    def write_input(self, output_dir: Any = ".", *args: Any, **kwargs: Any) -> None:
        """Create the links, and then write the files, the POTCAR through its link."""
        for name in LICENSED_FILES:
            Path(output_dir, name).symlink_to(self.private_directory / name)
        super().write_input(output_dir, *args, **kwargs)


@dataclass
class VaspInputSetGenerator(InputGenerator):
    """An input generator for atomate2's makers."""

    tags: dict[str, Any]
    """The INCAR tags. A value may be a dict by element. KPOINTS is a mesh, as "Gamma 4 4 1"."""

    potcars: dict[str, str]
    private_directory: Path
    is_free: list[bool] | None = None
    """Whether each atom may move, for selective dynamics. By default, all may."""

    def __repr__(self) -> str:
        return f"VaspInputSetGenerator({self.tags})"  # the potentials are licensed

    @override
    def get_input_set(self, structure: Structure, **_: Any) -> VaspInput:
        symbols = [site.specie.symbol for site in structure]
        species = [symbol for symbol, _ in groupby(symbols)]
        tags = dict(self.tags)
        mesh = tags.pop("KPOINTS", None)
        if mesh is None and "KSPACING" not in tags:
            mesh = format_kpoint_mesh(
                "Gamma", get_bulk_kpoint_mesh(structure.lattice.matrix, BULK_KSPACING)
            )
        if isinstance(tags.get("MAGMOM"), dict):
            tags["MAGMOM"] = get_initial_moments(symbols) | tags["MAGMOM"]
        for tag, value in tags.items():
            if isinstance(value, dict):
                elements = symbols if tag == "MAGMOM" else species
                tags[tag] = [
                    value.get(element, -1 if tag == "LDAUL" else 0) for element in elements
                ]
        geometry = Structure(structure.lattice, symbols, structure.frac_coords)
        kpoints = _parse_kpoints(mesh) if mesh else None
        flags = [[is_free] * 3 for is_free in self.is_free] if self.is_free else None
        poscar = Poscar(geometry, selective_dynamics=flags)
        files = LinkedVaspInput(Incar(tags), kpoints, poscar, None)
        files.private_directory = self.private_directory
        files["POTCAR"] = "".join(self.potcars[symbol] for symbol in species)
        return files


def build_bulk_incar(settings: VaspSettings, attempt: CalculationAttempt) -> dict[str, Any]:
    """Build the tags of a bulk relaxation. A retry uses a higher cutoff."""
    tags = _finalize_tags(_BULK_TAGS | settings.bulk_incar, settings, attempt)
    if attempt.failures:
        tags["ENCUT"] = float(tags.get("ENCUT", BULK_CUTOFF)) + RETRY_CUTOFF_STEP
    return tags


def build_single_point_incar(
    structure: Structure,
    settings: VaspSettings,
    attempt: CalculationAttempt,
    match: SinglePoint | None,
) -> dict[str, Any]:
    """Build the tags of a single point, with the physical settings of `match` if given."""
    tags = _SINGLE_POINT_TAGS | settings.single_point_incar
    molecule = attempt.system.shape == "molecule"
    if molecule:
        tags |= _MOLECULE_TAGS
    elif not tags.get("KSPACING"):
        tags["KPOINTS"] = format_kpoint_mesh(
            "Monkhorst", get_slab_kpoint_mesh(structure.lattice.matrix)
        )
    if match:
        tags |= match.get_shared_settings(molecule)
    return _finalize_tags(tags, settings, attempt)


def build_relaxation_tags(request: RelaxationRequest) -> dict[str, Any]:
    """Build the tags that turn a single point into a relaxation of the atoms, as in OC20."""
    tags = {"IBRION": 2, "ISIF": 2, "NSW": request.max_steps, "EDIFFG": -request.fmax}
    if request.d3_functional:
        tags["IVDW"] = IVDW_D3
    return tags


def format_kpoint_mesh(style: str, mesh: list[int]) -> str:
    """Format a mesh. An odd Monkhorst-Pack mesh is Γ-centered, so it is named Gamma."""
    return " ".join(["Gamma" if all(n % 2 for n in mesh) else style, *map(str, mesh)])


def _parse_kpoints(text: str) -> Kpoints:
    style, *mesh = text.split()
    return Kpoints(style=Kpoints.supported_modes.from_str(style), kpts=[tuple(map(int, mesh))])


def _finalize_tags(
    tags: dict[str, Any], settings: VaspSettings, attempt: CalculationAttempt
) -> dict[str, Any]:
    """Add the parallelization, retry and spin tags, and drop tags whose value is None."""
    ncore = int(tags.get("NCORE") or settings.ncore or 0)
    kpar = int(tags.get("KPAR") or settings.kpar or 0)
    tags = tags | choose_vasp_parallelization(attempt.system, attempt.command.ranks, ncore, kpar)
    if tags.get("NPAR"):  # NPAR is the reciprocal setting of NCORE, and overrides it
        group_size = attempt.command.ranks // tags["KPAR"]
        tags |= {"NPAR": math.gcd(int(tags["NPAR"]), group_size), "NCORE": None}
    strategy = choose_retry_strategy(attempt.failures)
    if strategy.disables_symmetry:
        tags["ISYM"] = -1
    if strategy.mixes_cautiously:
        tags |= _CAUTIOUS_TAGS | {"NELM": max(int(tags.get("NELM") or 0), _CAUTIOUS_NELM)}
    if strategy.minimizes_directly:
        tags |= _DIRECT_MINIMIZATION_TAGS
    if str(tags.get("ISPIN")) == "2":
        tags["MAGMOM"] = attempt.moments or tags.get("MAGMOM") or {}
        tags["LORBIT"] = max(int(tags.get("LORBIT") or 0), _MIN_LORBIT)
    return {tag: value for tag, value in tags.items() if value is not None}

"""Write calculations in the directory layout that Catalysis-Hub's `cathub folder2db` reads."""

import re
from collections import defaultdict
from pathlib import Path

import ase.io
from ase import Atoms

from aedflow.export.catmap import is_formula
from aedflow.export.deposit.calculations import Calculation
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry

PUBLICATION_FIELDS = "title authors journal volume number pages year publisher doi email tags"


class CathubWriter:
    """A writer of `CODE/FUNCTIONAL/FORMULA_N/FACET_N/REACTION/adslab.traj` under `directory`.

    cathub gives a meaning to `TS`, `neb`, `gas` and `_` in a path, so materials are numbered rather
    than named. It takes one clean slab per directory, so those are numbered too.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._numbers: dict[Path, dict[object, int]] = defaultdict(dict)
        directory.mkdir()
        # The authors fill these in.
        fields = "".join(f"{name}: null\n" for name in PUBLICATION_FIELDS.split())
        (directory / "publication.txt").write_text(fields)

    def write_calculation(self, calculation: Calculation) -> Path:
        """Write the adslab, its clean slab and its gases, and return the path of the adslab."""
        row, slab = calculation.row, calculation.slab
        theory_directory = (
            self._directory / _sanitize(calculation.code) / _sanitize(calculation.functional)
        )
        for name, molecule in calculation.gases.items():
            _write_once(theory_directory / "gas" / f"{name}.traj", molecule)
        formula = row.get("formula") or slab.get_chemical_formula("metal", empirical=True)
        material_directory = self._get_numbered_path(theory_directory, formula, row["material"])
        slab_directory = self._get_numbered_path(
            material_directory,
            re.sub(r"^\(|\)[a-z]*$", "", row["facet"]),
            (row["facet"], slab.positions.tobytes(), slab.get_tags().tobytes()),
        )
        _write_once(slab_directory / "empty_slab.traj", slab)
        name = f"{_format_reaction(calculation)}@{row.get('binding_site') or 'site'}"
        number = self._assign_number(slab_directory / name, (row["adsorbate"], row["start"]))
        path = slab_directory / f"{name}{number if number > 1 else ''}" / "adslab.traj"
        _write_once(path, calculation.adslab)
        return path

    def _get_numbered_path(self, parent: Path, name: str, identity: object) -> Path:
        return parent / f"{_sanitize(name)}_{self._assign_number(parent, identity)}"

    def _assign_number(self, scope: Path, identity: object) -> int:
        numbers = self._numbers[scope]
        return numbers.setdefault(identity, len(numbers) + 1)


def _format_reaction(calculation: Calculation) -> str:
    """Format the adsorption from the reference gases, as `H2Ogas_-0.5H2gas_star__HOstar`."""
    symbols = calculation.adslab.symbols[len(calculation.slab) :]
    gases = [
        f"{'' if amount == 1 else float(amount)}{name}gas"
        for name, amount in get_gas_stoichiometry(symbols).items()
    ]
    name = calculation.row["adsorbate"]
    if not is_formula(name, symbols.formula) or "(" in name:
        name = symbols.get_chemical_formula()
    return f"{'_'.join(gases)}_star__{name}star"


def _sanitize(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9.+-]+|^\.+", "-", name)


def _write_once(path: Path, atoms: Atoms) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        ase.io.write(path, atoms)

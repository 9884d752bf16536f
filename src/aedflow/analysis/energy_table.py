"""Read adsorption energies from a delimited text file, a workbook or a Parquet file."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from aedflow import __version__
from aedflow.analysis.facet_names import unify_facet_names
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.material_properties import PROPERTY_COLUMNS, parse_property_columns
from aedflow.analysis.names import parse_composition
from aedflow.analysis.selection import STATUSES
from aedflow.dft.settings import DEFAULT_MAX_EMAE
from aedflow.errors import InputError
from aedflow.io.tables.reader import ColumnSpec, UserTable, read_user_table
from aedflow.structures.adsorbate.names import make_name_resolver

REQUIRED_COLUMNS = ["material", "adsorbate", "energy"]
TEXT_COLUMNS = [
    "material",
    "adsorbate",
    "facet",
    "status",
    "formula",
    "material_status",
    "start_site",
    "binding_site",
    "bonded_to",
    "bound_by",
    "facet_kind",
    "frequencies",
    "surface_atoms",
]
ENERGY_COLUMNS = [
    "energy",
    "model_energy",
    "dft_energy",
    "relaxed_energy",
    "gain",
    "uncertainty",
    "gain_uncertainty",
    "free_energy",
    "interaction",
]
NUMERIC_COLUMNS = [
    *ENERGY_COLUMNS,
    "site_density",
    "copies",
    "wulff_share",
    "weight",
    "coordination",
    "surface_atom_count",
]
MATERIAL_COLUMNS = ["formula", "material_status", *PROPERTY_COLUMNS]
ENERGY_TABLE_COLUMNS = ColumnSpec(
    REQUIRED_COLUMNS,
    optional=[*TEXT_COLUMNS, *NUMERIC_COLUMNS, *PROPERTY_COLUMNS, "in_aed", "probability"],
    units=dict.fromkeys(ENERGY_COLUMNS, "eV") | {"frequencies": "cm⁻¹", "site_density": "Å⁻²"},
    aliases={"adsorption_energy": "energy"},
    fallbacks={
        "facet": r"(facets?|miller([ _.-]?ind(ex|ices))?)([ _]?[(\[]?hkl[)\]]?)?|[(\[]?hkl[)\]]?"
    },
    near_miss_patterns={
        "facet_kind": "facet.?type",
        "facet": r"facc?et|miller|hkl|\bplanes?$|^(surface|face|orientation|termination)s?$|^h$",
        "interaction": r"interaction|^lateral|repulsion",
        "frequencies": r"freq|wavenumber|^vib(ration)?s?\b",
        "free_energy": r"gibbs|free.?energ|^(δ|d|delta.?)?g(.?ads?)?\b",
        "dft_energy": r"dft.*energ|energ.*dft|^(e.?)?dft( ?[(\[/].*)?$",
    },
)
MAX_ENERGY = 25  # eV; larger values indicate another unit or total energies
MAX_TABLE_MB = 1100


def read_energy_table(path: Path) -> ScreeningData:
    """Read the materials and configurations of the energy table at `path`."""
    table = read_user_table(path, ENERGY_TABLE_COLUMNS, MAX_TABLE_MB)
    if "probability" in table.cells:
        raise InputError(
            f"{path}: its column probability makes it a histogram; give one row per energy, "
            "as in a study's configurations.parquet"
        )
    configurations = _parse_configurations(table)
    if not (configurations["status"] == "kept").any():
        raise InputError(f"{path}: no row has both an energy and, if there is one, the status kept")
    adsorbates = configurations["adsorbate"]
    if "in_aed" in configurations:
        adsorbates = adsorbates[configurations["in_aed"]]
    return ScreeningData(
        adsorbates=adsorbates.unique().tolist(),
        materials=_build_material_table(configurations),
        configurations=configurations.drop(columns=MATERIAL_COLUMNS, errors="ignore"),
        provenance={"source": path.name, "packages": {"aedflow": __version__}},
        needs_correction=True,
        # A table with `material_status` was already filtered by its study's error threshold.
        max_error=np.inf if "material_status" in configurations else DEFAULT_MAX_EMAE,
    )


def _parse_configurations(table: UserTable) -> pd.DataFrame:
    """Parse and validate the cells. Raise InputError for the first invalid row."""
    cells = table.cells
    codes, raw_names = cells["adsorbate"].factorize()
    resolved_names = raw_names.map(make_name_resolver())
    adsorbates = pd.Series(resolved_names.take(codes), cells.index)
    numeric_columns = [name for name in NUMERIC_COLUMNS if name in cells]
    rows = cells.assign(
        material=_validate_names(table, "material", cells["material"]),
        adsorbate=_validate_names(table, "adsorbate", adsorbates),
        **{
            name: table.parse_numbers(name, ENERGY_TABLE_COLUMNS.units.get(name, ""))
            for name in numeric_columns
        },
    )
    for name, values in parse_property_columns(table, rows["material"]).items():
        rows[name] = values
    if "facet" in rows:
        facets = _replace_values(cells["facet"], unify_facet_names(cells["facet"].unique()))
        rows["facet"] = _unify_spellings(table, "facet", facets)
    if "status" in rows:
        rows["status"] = rows["status"].str.lower()
        message = f"is none of {', '.join(STATUSES)}; rename the column to use every row"
        table.reject_invalid_rows(~rows["status"].isin(STATUSES), "status", message)
    else:
        rows["status"] = pd.Categorical.from_codes(
            rows["energy"].isna().astype(int), ["kept", "failed"]
        )
    is_kept = rows["status"] == "kept"
    table.reject_invalid_rows(
        is_kept & rows["energy"].isna(), "energy", "is missing, yet the status is kept"
    )
    for name in rows.filter(ENERGY_COLUMNS).columns:
        is_too_large = is_kept & (rows[name].abs() > MAX_ENERGY)
        table.reject_invalid_rows(
            is_too_large, name, f"is beyond ±{MAX_ENERGY}; give adsorption energies, in eV"
        )
    for name in rows.filter(["weight", "wulff_share", "uncertainty", "gain_uncertainty"]).columns:
        table.reject_invalid_rows(rows[name] < 0, name, "is negative")
    for name in rows.filter(["copies", "surface_atom_count"]).columns:
        table.reject_invalid_rows(rows[name] <= 0, name, "is not positive")
    if "in_aed" in rows:
        flags = rows["in_aed"].str.lower()
        table.reject_invalid_rows(
            ~flags.isin(["true", "false", ""]), "in_aed", "is neither true nor false"
        )
        rows["in_aed"] = (flags != "false").astype(bool)
    if "facet_kind" in rows:
        rows["facet_kind"] = rows["facet_kind"].str.lower()
        is_invalid = ~rows["facet_kind"].isin(["step", "terrace", ""])
        table.reject_invalid_rows(is_invalid, "facet_kind", "is neither step nor terrace")
    rows["weight"] = rows["weight"].fillna(1.0) if "weight" in rows else 1.0
    if (has_zero_weight := rows["weight"] == 0).any():  # such as the host sites of a dopant
        is_empty = has_zero_weight.groupby([rows["material"], rows["adsorbate"]]).transform("all")
        table.reject_invalid_rows(
            is_empty, "weight", "is not positive, nor is any other in its AED"
        )
    if "material_status" in rows:
        rows["material_status"] = rows["material_status"].str.lower()
        is_invalid = ~rows["material_status"].isin(["ok", "excluded", "failed"])
        table.reject_invalid_rows(is_invalid, "material_status", "is none of ok, excluded, failed")
    for name in TEXT_COLUMNS:  # in place, since each copy of a million rows takes 100 MB
        if name in rows:
            rows[name] = _intern_strings(rows[name])
    rows.index = pd.RangeIndex(len(rows))
    return rows


def _validate_names(table: UserTable, column: str, names: pd.Series) -> pd.Series:
    """Reject empty names and conflicting spellings, and return the unified names."""
    table.reject_invalid_rows(names == "", column, "is empty")
    return _unify_spellings(table, column, names)


def _unify_spellings(table: UserTable, column: str, names: pd.Series) -> pd.Series:
    """Merge each name's Unicode forms, and reject names that differ only in case or spaces."""
    # Composed and decomposed accents look identical.
    first_forms: dict[str, str] = {}
    replacements = {
        name: first_forms.setdefault(unicodedata.normalize("NFC", name), name)
        for name in names.unique()
    }
    names = _replace_values(names, replacements)
    names_by_key: dict[str, str] = {}
    for name in first_forms.values():
        folded_name = "".join(unicodedata.normalize("NFKC", name).casefold().split())
        other = names_by_key.setdefault(folded_name.rstrip(".,;:"), name)
        if other != name and not _is_different_formula(name, other):
            table.reject_invalid_rows(
                names == name, column, f"is also spelled {other!r}; choose one"
            )
    return names


def _replace_values(cells: pd.Series, replacements: dict[str, str]) -> pd.Series:
    """Map `cells` through `replacements`, which has every distinct value as a key."""
    if all(old == new for old, new in replacements.items()):
        return cells
    codes, values = cells.factorize()
    return pd.Series(values.map(replacements).take(codes), cells.index)


def _intern_strings(cells: pd.Series) -> pd.Index:
    """Share one object per distinct string; one object per cell would take a gigabyte."""
    codes, texts = cells.factorize()
    return texts.astype("str").take(codes)


def _is_different_formula(first: str, second: str) -> bool:
    """Return whether both names are formulas of different compositions.

    CoS and COs are two compounds, but CU is more likely Cu than uranium carbide.
    """
    first_composition = parse_composition(first)
    second_composition = parse_composition(second)
    return (
        bool(first_composition and second_composition)
        and first_composition != second_composition
        and not (first.isupper() or second.isupper())
    )


def _build_material_table(configurations: pd.DataFrame) -> pd.DataFrame:
    """Build the materials table, keeping any status assigned by the original study."""
    columns = configurations.filter(["material", *MATERIAL_COLUMNS])
    materials = columns.drop_duplicates("material").rename(columns={"material_status": "status"})
    if "status" not in materials:
        materials["status"] = "ok"
    reason = np.where(materials["status"] == "ok", "", "as in the study that wrote this table")
    return materials.assign(reason=reason, validation="none", emae=np.nan)

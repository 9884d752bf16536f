"""Parse the columns of an energy table that describe a material rather than a configuration."""

import pandas as pd
from ase.data import chemical_symbols

from aedflow.io.tables.reader import UserTable

PROPERTY_COLUMNS = ["formation_energy", "skin", "strain"]
MAX_FORMATION_ENERGY = 5  # eV per atom; larger values indicate another unit


def parse_property_columns(table: UserTable, material_names: pd.Series) -> dict[str, pd.Series]:
    """Parse those of PROPERTY_COLUMNS that `table` has. Raise InputError for an invalid row."""
    columns = {}
    if "formation_energy" in table.cells:
        columns["formation_energy"] = table.parse_numbers("formation_energy", "eV/atom")
        table.reject_invalid_rows(
            columns["formation_energy"].abs() > MAX_FORMATION_ENERGY,
            "formation_energy",
            f"is beyond ±{MAX_FORMATION_ENERGY}; give that of the bulk, in eV per atom",
        )
    if "skin" in table.cells:
        columns["skin"] = table.cells["skin"]
        is_valid = columns["skin"].isin(["", *chemical_symbols[1:]])
        table.reject_invalid_rows(~is_valid, "skin", "is not one element's symbol, such as Pt")
    if "strain" in table.cells:
        strains = table.parse_numbers("strain", "%").fillna(0)
        columns["strain"] = strains.mask(table.cells["strain"].str.endswith("%"), strains / 100)
    for name, values in columns.items():
        codes = pd.Series(values.factorize()[0], values.index)
        table.reject_invalid_rows(
            codes != codes.groupby(material_names).transform("first"),
            name,
            "differs from the material's first row; give one value per material, in all its rows",
        )
    return columns

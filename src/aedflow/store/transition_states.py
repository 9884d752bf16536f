"""Read a study's table of transition states, and their stored structures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from ase import Atoms

from aedflow.errors import InputError
from aedflow.io.atomic_files import read_json
from aedflow.store.layout import STORE_DIRECTORY
from aedflow.store.serialization import deserialize_slab
from aedflow.store.tables import TABLE_SCHEMAS, get_table_path, read_table


def read_transition_state_table(results_directory: Path) -> pd.DataFrame | None:
    """Read transition_states.csv, or return None if it is missing or has no rows."""
    path = get_table_path(results_directory, "transition_states")
    if not path.is_file():
        return None
    try:
        table = read_table(results_directory, "transition_states")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    if table.empty:
        return None
    schema = TABLE_SCHEMAS["transition_states"]
    columns = schema.required_columns | schema.optional_columns
    if missing_columns := [name for name in columns if name not in table]:
        raise InputError(
            f"{path} lacks the columns {', '.join(missing_columns)} of a study's table"
        )
    return table


def read_transition_state(
    results_directory: Path, sources: Mapping[str, Any], row: Mapping[Any, Any]
) -> Atoms:
    """Return the structure of a verified `row`, with its identifiers and its bond in `info`."""
    directory = results_directory / STORE_DIRECTORY.name / sources[row["material"]]["folder"]
    if not (path := directory / Path(row["store_file"]).name).is_file():
        raise InputError(f"{path}: no such file; structures need the study's store")
    record = read_json(path)
    atoms = deserialize_slab(record["atoms"])
    atoms.info = {
        "material": row["material"],
        "facet": row["facet"],
        "step": row["step"].replace("→", "->"),
        "adsorption_energy": row["computed_energy"],
        "imaginary_frequency": record["imaginary_frequency"],
        "bond_first": record["bond"][0],
        "bond_second": record["bond"][1],
        "total_energy": record["total_energy"],
        "slab_energy": record["slab_energy"],
    }
    return atoms

"""Define, write and read the tables of a results directory."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from aedflow.errors import InputError
from aedflow.io.atomic_files import (
    FORMAT_VERSION,
    check_format_version,
    read_json,
    write_atomically,
    write_bytes,
)

ANALYSIS_INDEX = "analysis.json"  # has the format version of the CSV files next to it


@dataclass(frozen=True)
class TableSchema:
    """A table's filename and column dtypes. The dtypes of other columns are inferred."""

    filename: str
    required_columns: dict[str, str]
    optional_columns: dict[str, str] = field(default_factory=dict)


def _make_dtypes(
    text: str = "", real: str = "", integer: str = "", boolean: str = ""
) -> dict[str, str]:
    """Map space-separated column names to their dtypes."""
    names_by_dtype = {"str": text, "float64": real, "Int64": integer, "boolean": boolean}
    return {name: dtype for dtype, names in names_by_dtype.items() for name in names.split()}


_ACTIVITY_COLUMNS = _make_dtypes(
    "binding limiting_step covered_by best_facet activity_note failure_mode",
    "log_rate log_rate_low log_rate_high selectivity limit overpotential descriptor_energy "
    "best_facet_share cost",
    "activity_rank activity_rank_low activity_rank_high",
    "consumes_byproducts is_stable is_pareto_optimal",
)
TABLE_SCHEMAS = {
    "materials": TableSchema(
        "materials.csv",
        _make_dtypes("material status reason validation", "emae", "cluster"),
        _make_dtypes(
            "formula log notes unexposed skin",
            "cluster_support anomaly_share held_out_error strain formation_energy",
        )
        | _ACTIVITY_COLUMNS,
    ),
    "facets": TableSchema(
        "facets.csv",
        _make_dtypes("material facet", "image_distance surface_energy"),
        _make_dtypes(
            "surface dopant_site segregation_adsorbate segregating_element skin",
            "reconstruction wulff_share largest_move sampling_error segregation_energy "
            "segregation_energy_adsorbed strain cell_length",
            "slabs layers surface_atoms",
        ),
    ),
    "configurations": TableSchema(
        "configurations.parquet", _make_dtypes("material adsorbate status", "energy")
    ),
    "lowest": TableSchema(
        "lowest.csv",
        _make_dtypes("material adsorbate", "energy"),
        _make_dtypes(
            "facet start_site binding_site bonded_to bound_by facet_kind frequencies surface_atoms "
            "source",
            "coordination weight",
        ),
    ),
    "aed": TableSchema("aed.csv", _make_dtypes("material adsorbate", "energy probability")),
    "aed_facets": TableSchema(
        "aed_facets.csv", _make_dtypes("material facet adsorbate", "energy probability")
    ),
    "statistics": TableSchema(
        "statistics.csv", _make_dtypes("material adsorbate", "min max mean median std")
    ),
    "features": TableSchema("features.csv", _make_dtypes("material formula")),
    "distances": TableSchema("distances.csv", {}),
    "clusters": TableSchema("clusters.csv", _make_dtypes("medoid", "support", "cluster")),
    "candidates": TableSchema(
        "candidates.csv",
        _make_dtypes("material nearest_reference", "distance", "rank"),
        _make_dtypes("formula validation", integer="rank_low rank_high cluster")
        | _ACTIVITY_COLUMNS,
    ),
    "facet_candidates": TableSchema(
        "facet_candidates.csv",
        _make_dtypes("material facet nearest_reference", "distance", "rank"),
        _make_dtypes("binding", "log_rate limit wulff_share"),
    ),
    "activity": TableSchema(
        "activity.csv",
        _make_dtypes("material facet limiting_step binding", "limit"),
        _make_dtypes(
            "covered_by responsible_site responsible_adsorbate facet_kind status missing",
            "turnover_frequency log_rate selectivity overpotential apparent_activation_energy "
            "wulff_share area_fraction rate_share",
            "responsible_start",
            "consumes_byproducts",
        ),
    ),
    "coverages": TableSchema(
        "coverages.csv",
        _make_dtypes("material facet species", "coverage"),
        _make_dtypes("source interaction_source", "free_energy interaction"),
    ),
    "rate_control": TableSchema(
        "rate_control.csv",
        _make_dtypes("material facet step", "degree_of_rate_control"),
        _make_dtypes("source"),
    ),
    "transition_states": TableSchema(
        "transition_states.csv",
        _make_dtypes("material facet step status source", "energy barrier imaginary_frequency"),
        _make_dtypes(
            "reason computed_source formula binding_site bonded_to bound_by frequencies bond "
            "store_file",
            "computed_energy computed_barrier uncertainty estimated_barrier estimate_uncertainty "
            "model_energy dft_energy gain gain_uncertainty coordination",
            "force_calls",
            "is_used",
        ),
    ),
    "interactions": TableSchema(
        "interactions.csv",
        _make_dtypes("material facet adsorbate", "interaction"),
        _make_dtypes("status", "coverage"),
    ),
    "stability": TableSchema(
        "stability.csv",
        _make_dtypes(
            "material failure_mode",
            "oxidation_energy dissolution_potential melting_point cost",
            boolean="is_stable",
        ),
        _make_dtypes(
            "formula reason segregating_element segregation_adsorbate cost_date",
            "nitridation_energy carburization_energy hydrogenation_energy formation_energy "
            "corrosion_potential "
            "segregation_energy melting_point_error tammann_temperature supply_risk",
            boolean="is_above_tammann",
        ),
    ),
    "surface_phases": TableSchema(
        "surface_phases.csv",
        _make_dtypes("material facet variable phase", "lower upper operating_value coverage"),
    ),
    "bulks": TableSchema(
        "bulks.csv",
        _make_dtypes("material formula lattice_source", "a b c alpha beta gamma volume_per_atom"),
    ),
    "diagrams": TableSchema(
        "diagrams.csv", _make_dtypes("material facet step state", "free_energy highest_point")
    ),
    "validation": TableSchema(
        "validation.csv",
        _make_dtypes("material adsorbate sample", "energy dft_energy"),
        _make_dtypes("facet reason", "error gain gain_uncertainty"),
    ),
    "correction": TableSchema(
        "correction.csv",
        _make_dtypes("material adsorbate", "model_energy target held_out", boolean="is_outlier"),
        _make_dtypes("facet"),
    ),
    "correction_errors": TableSchema(
        "correction_errors.csv",
        _make_dtypes("material adsorbate", "model_error held_out_error uncertainty"),
        _make_dtypes(integer="samples relaxed"),
    ),
    "refinement": TableSchema(
        "refinement.csv",
        _make_dtypes("material facet adsorbate status", "model_energy relaxed_energy", "start"),
        _make_dtypes("reason model_site binding_site", "dft_energy gain", "steps final_start"),
    ),
    "validation_summary": TableSchema(
        "validation_summary.csv", _make_dtypes("material adsorbate", "mae emae ratio")
    ),
    "timings": TableSchema(
        "timings.csv", _make_dtypes("rule material", "seconds cpu_seconds memory_mb")
    ),
}

# pandas reads floats to the last digit by itself from 3.1 on.
_PANDAS_VERSION = tuple(map(int, pd.__version__.split(".")[:2]))
_EXACT_FLOAT_OPTIONS: dict[str, Any] = (
    {"float_precision": "round_trip"} if _PANDAS_VERSION < (3, 1) else {}
)

# Text that a spreadsheet or pandas would run as a formula, or turn into another value. Plain
# whole numbers look the same either way and are left alone.
_NEEDS_ESCAPING = re.compile(
    r"""\s*[=+\-@'].*  |  [\t\r\n].*
      | (?!(0|[1-9]\d{0,10})\Z) \s*(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*
      | (?i:nan|inf|infinity|true|false|null|n/a) | NA | None | <NA> | \#N/?A.*""",
    re.VERBOSE | re.DOTALL,
)


def get_table_path(directory: Path, name: str) -> Path:
    """Return the path of the table `name`. Raise InputError if there is no such table."""
    if name not in TABLE_SCHEMAS:
        raise InputError(f"there is no table named {name}; choose from {', '.join(TABLE_SCHEMAS)}")
    return Path(directory) / TABLE_SCHEMAS[name].filename


def write_table(directory: Path, name: str, table: pd.DataFrame) -> None:
    """Write a table atomically. `distances` is square, with materials as index and columns."""
    path = get_table_path(directory, name)
    required_columns = TABLE_SCHEMAS[name].required_columns
    if missing_columns := [column for column in required_columns if column not in table]:
        raise ValueError(f"the table {name} lacks the columns {', '.join(missing_columns)}")
    if path.suffix == ".parquet":
        arrow_table = pa.Table.from_pandas(table, preserve_index=False)
        metadata = {**arrow_table.schema.metadata, b"format_version": str(FORMAT_VERSION).encode()}
        with write_atomically(path) as temporary_path:
            pq.write_table(arrow_table.replace_schema_metadata(metadata), temporary_path)
    elif name == "distances":
        escaped_table = table.rename(index=_escape_text, columns=_escape_text)
        # Avoid a duplicate heading if a material is named "material".
        index_label = "" if "material" in escaped_table else "material"
        write_bytes(path, _encode_unescaped_csv(escaped_table, index_label=index_label))
    else:
        write_bytes(path, encode_csv(table))


def encode_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` as CSV, escaping text that a spreadsheet reads as a formula or number."""
    return _encode_unescaped_csv(_map_text(table, _escape_text), index=False)


def read_table(directory: Path, name: str) -> pd.DataFrame:
    """Read a table as it was written, with empty strings for missing text."""
    path = get_table_path(directory, name)
    if not path.is_file():
        raise InputError(f"{path}: no such table; has the study run?")
    if path.suffix == ".parquet":
        arrow_table = pq.read_table(path)
        version = (arrow_table.schema.metadata or {}).get(b"format_version", FORMAT_VERSION)
        check_format_version({"format_version": int(version)}, path)
        return arrow_table.to_pandas()
    if (index_path := path.with_name(ANALYSIS_INDEX)).is_file():
        read_json(index_path)  # rejects a newer format
    dtypes = TABLE_SCHEMAS[name].required_columns | TABLE_SCHEMAS[name].optional_columns
    table = pd.read_csv(
        path,
        dtype={0: "str"} if name == "distances" else dtypes,
        keep_default_na=False,
        na_values=[""],
        **_EXACT_FLOAT_OPTIONS,
    )
    if name == "distances":
        names = pd.Index(table.iloc[:, 0].map(_unescape_text), name="material", dtype="str")
        return pd.DataFrame(table.iloc[:, 1:].to_numpy(float), names, names.rename(None))
    text_defaults = {column: "" for column in table if dtypes.get(column) == "str"}
    return _map_text(table.fillna(text_defaults), _unescape_text)


def _encode_unescaped_csv(table: pd.DataFrame, **options: Any) -> bytes:
    text = table.to_csv(lineterminator="\n", **options)
    if "\r" in text:  # the csv module quotes such a cell only if lines end that way
        text = table.to_csv(lineterminator="\r\n", **options)
    return text.encode()


def _escape_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _NEEDS_ESCAPING.fullmatch(value) else value


def _unescape_text(value: Any) -> Any:
    return value.removeprefix("'") if isinstance(value, str) else value


def _map_text(table: pd.DataFrame, transform: Callable[[Any], Any]) -> pd.DataFrame:
    """Apply `transform` to the header and to every text cell, once per distinct value."""
    result = table.copy()
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column):
            replacements = {original: transform(original) for original in column.dropna().unique()}
            if any(original != value for original, value in replacements.items()):
                result[name] = column.map(replacements)
    return result.rename(columns=transform)

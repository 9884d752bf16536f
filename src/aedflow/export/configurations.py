"""Export configurations as structure files, clean slabs and a table that links them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from ase import Atoms

from aedflow.api.study import Study
from aedflow.errors import InputError
from aedflow.io.atomic_files import write_bytes
from aedflow.io.input_files import annotate_errors
from aedflow.store.tables import encode_csv
from aedflow.structures.files.writer import ExportDestination, require_files_absent
from aedflow.text import format_count


def write_csv(
    path: Path, rows: pd.DataFrame, force: bool, noun: str = "configuration"
) -> list[str]:
    """Write `rows` as CSV, and return messages for the user."""
    require_files_absent([path], force)
    with annotate_errors(path):
        write_bytes(path, encode_csv(rows))
    return [f"Wrote a table of {format_count(len(rows), noun)}: {path}"]


def write_configurations(
    study: Study,
    rows: pd.DataFrame,
    path: Path,
    format_name: str | None,
    with_slabs: bool,
    with_table: bool,
    force: bool,
) -> list[str]:
    """Write the structures of `rows` and, if requested, their clean slabs and table.

    Without `force`, nothing is written if any of the files exists. Returns messages for the user.
    """
    adslab_destination = ExportDestination.from_path(path, len(rows), format_name)
    stem, dot, suffixes = path.name.partition(".")
    outputs: list[tuple[ExportDestination, Iterator[Atoms]]] = [
        (adslab_destination, study.structures(rows))
    ]
    table = rows.assign(**adslab_destination.get_location_columns(""))
    if with_slabs:
        slabs, slab_indices = study.get_clean_slabs(rows)
        slab_path = path.with_name(f"{stem}-slabs{dot}{suffixes}")
        slab_destination = ExportDestination.from_path(
            slab_path, len(slabs), adslab_destination.format_name, "clean slab"
        )
        outputs = [
            (adslab_destination, _add_slab_indices(study.structures(rows), slab_indices)),
            (slab_destination, iter(slabs)),
        ]
        for column, locations in slab_destination.get_location_columns("slab_").items():
            table[column] = [locations[index] for index in slab_indices]
    return _write_outputs(outputs, table if with_table else None, path, force, "configuration")


def write_transition_states(
    study: Study,
    rows: pd.DataFrame,
    path: Path,
    format_name: str | None,
    with_table: bool,
    force: bool,
) -> list[str]:
    """Write the transition states of `rows` and, if requested, their table."""
    noun = "transition state"
    destination = ExportDestination.from_path(path, len(rows), format_name, noun)
    table = rows.assign(**destination.get_location_columns("")) if with_table else None
    outputs = [(destination, study.get_transition_states(rows))]
    return _write_outputs(outputs, table, path, force, noun)


def _write_outputs(
    outputs: list[tuple[ExportDestination, Iterator[Atoms]]],
    table: pd.DataFrame | None,
    path: Path,
    force: bool,
    noun: str,
) -> list[str]:
    """Write `outputs`, and any `table` beside `path`."""
    paths = [path for destination, _ in outputs for path in destination.files]
    table_path = path.with_name(f"{path.name.partition('.')[0]}.csv")
    if table is not None and table_path in paths:
        raise InputError(
            f"{path} is also the table's output path; choose another path for the structures"
        )
    require_files_absent(paths if table is None else [*paths, table_path], force)
    messages = [line for destination, atoms in outputs for line in destination.write(atoms)]
    if table is not None:
        messages += write_csv(table_path, table, force=True, noun=noun)
    return list(dict.fromkeys(messages))


def _add_slab_indices(structures: Iterator[Atoms], slab_indices: list[int]) -> Iterator[Atoms]:
    for atoms, slab_index in zip(structures, slab_indices, strict=True):
        atoms.info["slab"] = slab_index
        yield atoms

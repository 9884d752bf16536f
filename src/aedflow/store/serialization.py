"""Serialize crystals, slabs and relaxed configurations for the store."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from ase import Atoms

from aedflow.io.atomic_files import (
    FORMAT_VERSION,
    check_format_version,
    make_damage_error,
    read_json,
    write_bytes,
    write_json,
)
from aedflow.io.checksums import decode_parquet, encode_parquet
from aedflow.simulation.results import Adsorption, Configuration, Termination
from aedflow.store.provenance import get_package_versions
from aedflow.structures.bulk.crystal import Crystal
from aedflow.structures.bulk.random_alloy import RandomAlloy
from aedflow.structures.surface.lattice import SurfaceSymmetry
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.surface.user_slab import UserSlab
from aedflow.structures.tags import build_tagged_atoms

Record = dict[str, Any]


def serialize_crystal(crystal: Crystal) -> Record:
    """Serialize `crystal`, rounded so that floating-point noise does not change its hash."""
    record = _serialize_rounded_atoms(crystal.primitive) | {
        "to_conventional": crystal.to_conventional.tolist()
    }
    if isinstance(crystal, RandomAlloy):
        record |= {"shares": crystal.composition, "is_measured": crystal.is_measured}
    return record


def deserialize_crystal(record: Record) -> Crystal:
    """Invert `serialize_crystal`."""
    primitive = Atoms(record["numbers"], record["positions"], cell=record["cell"], pbc=True)
    crystal_arguments = primitive, np.array(record["to_conventional"])
    if "shares" in record:
        return RandomAlloy(*crystal_arguments, record["shares"], record["is_measured"])
    return Crystal(*crystal_arguments)


def serialize_source(source: Crystal | UserSlab) -> Record:
    """Serialize a crystal or a user slab. Both records have numbers, positions and a cell."""
    if isinstance(source, Crystal):
        return serialize_crystal(source)
    slab, ideal = (
        _serialize_rounded_atoms(atoms) | {"tags": atoms.get_tags().tolist()}
        for atoms in (source.slab, source.ideal)
    )
    record = slab | {"ideal": ideal, "scope": asdict(source.metadata)}
    if source.opposite:  # omitted otherwise, since the record's hash names the stored results
        record["opposite"] = serialize_source(source.opposite)
    return record


def deserialize_source(record: Record) -> Crystal | UserSlab:
    """Invert `serialize_source`."""
    if "ideal" not in record:
        return deserialize_crystal(record)
    slab = deserialize_slab({name: record[name] for name in record["ideal"]})
    opposite = (
        cast(UserSlab, deserialize_source(record["opposite"])) if "opposite" in record else None
    )
    return UserSlab(
        deserialize_slab(record["ideal"]),
        slab,
        SurfaceMetadata(**record["scope"]),
        opposite=opposite,
    )


def write_terminations(path: Path, terminations: Sequence[Termination]) -> None:
    """Write a facet's terminations as JSON."""
    records = [
        vars(termination)
        | {
            "ideal": serialize_slab(termination.ideal),
            "relaxed": serialize_slab(termination.relaxed),
        }
        | {"scope": asdict(termination.scope)}
        for termination in terminations
    ]
    write_json(path, {"terminations": records})


def read_terminations(path: Path) -> list[Termination]:
    """Read the file that `write_terminations` wrote."""
    return [
        Termination(
            **record
            | {name: deserialize_slab(record[name]) for name in ("ideal", "relaxed")}
            | {"scope": SurfaceMetadata(**record.get("scope", {}))}
        )
        for record in read_json(path)["terminations"]
    ]


def write_adsorptions(path: Path, adsorptions: Sequence[Adsorption], model: Any) -> None:
    """Write one adsorbate's results on each termination or random slab of a facet, as Parquet."""
    rows = [
        {
            **vars(configuration),
            "termination": index,
            "positions": configuration.positions.ravel(),
        }
        for index, adsorption in enumerate(adsorptions)
        for configuration in adsorption.configurations
    ]
    surfaces = [
        {
            "slab": serialize_slab(adsorption.slab),
            "slab_energy": adsorption.slab_energy,
            "gas_energy": adsorption.gas_energy,
            "numbers": adsorption.numbers.tolist(),
            "weight": adsorption.weight,
            "symmetry": {
                name: array.tolist() for name, array in asdict(adsorption.symmetry).items()
            },
        }
        for adsorption in adsorptions
    ]
    write_parquet_rows(
        path, rows, {"surfaces": surfaces, "model": model, "packages": get_package_versions()}
    )


def read_adsorptions(path: Path) -> list[Adsorption]:
    """Read the file that `write_adsorptions` wrote, one `Adsorption` per slab."""
    table, header = read_parquet_rows(path)
    adsorptions = [
        Adsorption(
            deserialize_slab(surface["slab"]),
            surface["slab_energy"],
            surface["gas_energy"],
            np.array(surface["numbers"]),
            SurfaceSymmetry(
                **{name: np.array(values) for name, values in surface["symmetry"].items()}
            ),
            [],
            surface.get("weight", 1.0),
        )
        for surface in header["surfaces"]
    ]
    if "site" in table.column_names:  # format 1
        table = table.drop_columns("multiplicity").rename_columns({"site": "start_site"})
    rows = table.drop_columns("positions").to_pylist()
    for row, positions in zip(rows, table["positions"].to_numpy(), strict=True):
        configurations = adsorptions[row.pop("termination")].configurations
        configurations.append(Configuration(**row, positions=positions.reshape(-1, 3)))
    return adsorptions


def locate_configuration(source: Record, adsorbate: str, start: int) -> tuple[str, int, int]:
    """Return a configuration's filename, slab index in that file, and index on that slab.

    `source` describes one facet. If the facet has several slabs, as a random alloy does, `start`
    counts through all of them.
    """
    slabs = [(0, source["files"][adsorbate], source["termination"])]
    slabs += source.get("further", {}).get(adsorbate, [])
    first_start, filename, slab_index = next(slab for slab in reversed(slabs) if slab[0] <= start)
    return filename, slab_index, start - first_start


def write_parquet_rows(path: Path, rows: list[Record], header: Record) -> None:
    """Write `rows` atomically, with `header` as JSON in the schema's metadata."""
    metadata = {"aedflow": json.dumps({"format_version": FORMAT_VERSION, **header})}
    write_bytes(path, encode_parquet(pa.Table.from_pylist(rows, metadata=metadata)))


def read_parquet_rows(path: Path) -> tuple[pa.Table, Record]:
    """Return the table and the header. Raise InputError if the file is damaged."""
    try:
        table = decode_parquet(path.read_bytes())
    except ValueError:
        raise make_damage_error(path) from None
    return table, check_format_version(json.loads(table.schema.metadata[b"aedflow"]), path)


def _serialize_rounded_atoms(atoms: Atoms) -> Record:
    return {
        "numbers": atoms.numbers.tolist(),
        "positions": (atoms.positions.round(8) + 0.0).tolist(),
        "cell": (atoms.cell[:].round(8) + 0.0).tolist(),
    }


def serialize_slab(slab: Atoms) -> Record:
    """Serialize a tagged slab or adslab."""
    arrays = {"numbers": slab.numbers, "positions": slab.positions, "cell": slab.cell[:]}
    return {name: array.tolist() for name, array in (arrays | {"tags": slab.get_tags()}).items()}


def deserialize_slab(record: Record) -> Atoms:
    """Invert `serialize_slab`."""
    return build_tagged_atoms(**{name: np.array(values) for name, values in record.items()})

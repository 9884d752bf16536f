"""Look up the stored structure of a row of the configurations table."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from ase import Atoms

from aedflow.errors import InputError
from aedflow.io.atomic_files import read_json
from aedflow.simulation.results import Adsorption
from aedflow.store.layout import STORE_DIRECTORY
from aedflow.store.serialization import Record, locate_configuration, read_adsorptions

# In a material's sources: the files of its DFT relaxations, by facet, adsorbate and start.
RELAXED_SOURCES_KEY = "relaxed"


class StructureStore:
    """A reader of the stored structures that rows of the configurations table refer to."""

    def __init__(self, results_directory: Path, sources: dict[str, Any]) -> None:
        self._store_directory = results_directory / STORE_DIRECTORY.name
        self._sources = sources
        self._read_cached = lru_cache(maxsize=2)(self._read_adsorptions)

    def find_adsorption(self, row: Mapping[Any, Any]) -> tuple[Adsorption, int]:
        """Return the results on the slab of `row`, and the row's configuration index in them."""
        material = self._sources[row["material"]]
        source = material["facets"][row["facet"]]
        filename, slab_index, start = locate_configuration(source, row["adsorbate"], row["start"])
        return self._read_cached(material["folder"], filename)[slab_index], start

    def get_structure(self, row: Mapping[Any, Any]) -> Atoms:
        """Return the structure of `row`, with the row's identifiers in `info`.

        It is the one that DFT relaxed if there is one, and then has `info["refined"]`.
        """
        adsorption, start = self.find_adsorption(row)
        atoms = adsorption.get_structure(start)
        atoms.info = {name: row[name] for name in ("material", "facet", "adsorbate", "start")}
        if relaxation := self.read_relaxation(row):
            atoms.set_positions(relaxation["positions"], apply_constraint=False)
            atoms.info["refined"] = True
        if pd.notna(row["energy"]):
            atoms.info["adsorption_energy"] = row["energy"]
        if row.get("status", "kept") != "kept":
            atoms.info["status"] = row["status"]
        return atoms

    def get_clean_slab(self, row: Mapping[Any, Any]) -> Atoms:
        """Return the clean slab to which the energy of `row` refers."""
        slab = self.find_adsorption(row)[0].slab.copy()
        if relaxation := self.read_relaxation(row):
            slab.set_positions(relaxation["slab_positions"], apply_constraint=False)
        return slab

    def read_relaxation(self, row: Mapping[Any, Any]) -> Record | None:
        """Return the record of the DFT relaxation of `row`, or None if it has none."""
        material = self._sources[row["material"]]
        files = material.get(RELAXED_SOURCES_KEY, {}).get(row["facet"], {})
        filename = files.get(row["adsorbate"], {}).get(str(row["start"]))
        if filename is None:
            return None
        points: list[Record] = read_json(self._get_path(material["folder"], filename))["points"]
        return points[0]

    def _read_adsorptions(self, directory_name: str, filename: str) -> list[Adsorption]:
        return read_adsorptions(self._get_path(directory_name, filename))

    def _get_path(self, directory_name: str, filename: str) -> Path:
        if not (path := self._store_directory / directory_name / filename).is_file():
            raise InputError(f"{path}: no such file; structures need the study's store")
        return path

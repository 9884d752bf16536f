"""Read a study's tables and structures."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from ase import Atoms

from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.selection import REJECTED_STATUSES, get_usable_materials
from aedflow.analysis.settings import AnalysisSettings
from aedflow.errors import InputError
from aedflow.io.atomic_files import read_json
from aedflow.io.yaml_loader import validate_settings
from aedflow.simulation.transition_state.results import VERIFIED
from aedflow.store.layout import (
    ARCHIVE_DIRECTORY_NAME,
    PROVENANCE_FILE,
    RESULTS_DIRECTORY,
)
from aedflow.store.structures import StructureStore
from aedflow.store.tables import get_table_path, read_table
from aedflow.store.transition_states import read_transition_state, read_transition_state_table
from aedflow.structures.adsorbate.names import make_name_resolver
from aedflow.structures.settings import format_miller, parse_miller

if TYPE_CHECKING:
    from aedflow.analysis.activity.surface_model import SurfaceModel
    from aedflow.thermo.reaction import Reaction

MAX_CHOICES_SHOWN = 30

NameFilter = str | Iterable[str] | None


class Study:
    """The results of a study, opened read-only. Create one with `load_study`."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self.provenance = read_json(results / PROVENANCE_FILE.name)
        """The settings, the model, the reactions and the package versions."""
        store_parent = results
        if results.resolve().parent.name == ARCHIVE_DIRECTORY_NAME:
            # An archived report shares the study's store.
            store_parent = results.resolve().parents[1]
        self.directory = store_parent.resolve().parent
        sources = self.provenance.pop("materials")
        self.store = StructureStore(store_parent, sources)
        self._read_transition_state = partial(read_transition_state, store_parent, sources)

    def table(self, name: str) -> pd.DataFrame:
        """Read a table by the stem of its filename, such as "candidates"."""
        return read_table(self.results, name)

    def select(
        self,
        material: NameFilter = None,
        facet: NameFilter = None,
        adsorbate: NameFilter = None,
        min_energy: float | None = None,
        max_energy: float | None = None,
        lowest: bool = False,
        rejected: bool = False,
    ) -> pd.DataFrame:
        """Return the kept configurations; with `lowest`, one per material and adsorbate.

        Excluded and failed materials are included only if `material` names them. With `rejected`,
        return instead the rejected configurations, such as dissociated ones, of all materials.
        Energies are in eV.
        """
        rows = self.table("configurations")
        rows = rows[rows["status"].isin(REJECTED_STATUSES if rejected else ["kept"])]
        material_names = _to_name_list(material)
        if not material_names and not rejected:
            materials = self.table("materials")
            rows = rows[rows["material"].isin(materials["material"][materials["status"] == "ok"])]
        status = "rejected" if rejected else "kept"
        resolve_name = make_name_resolver(rows["adsorbate"].unique())
        names_by_column = {
            "material": material_names,
            "adsorbate": [resolve_name(name) for name in _to_name_list(adsorbate)],
            "facet": [_normalize_facet_label(name) for name in _to_name_list(facet)],
        }
        rows = self._filter_by_names(rows, names_by_column, status)
        if min_energy is not None:
            rows = rows[rows["energy"] >= min_energy]
        if max_energy is not None:
            rows = rows[rows["energy"] <= max_energy]
        if lowest:
            rows = rows.dropna(subset="energy")
            rows = rows.loc[rows.groupby(["material", "adsorbate"], sort=False)["energy"].idxmin()]
        return rows

    def structures(self, rows: pd.DataFrame | None = None, **filters: Any) -> Iterator[Atoms]:
        """Yield the structures of the configurations in `rows`, or in `select(**filters)`."""
        rows = self.select(**filters) if rows is None else rows
        return map(self.store.get_structure, _iter_row_dicts(rows))

    def get_clean_slabs(self, rows: pd.DataFrame) -> tuple[list[Atoms], list[int]]:
        """Return the distinct clean slabs that the energies refer to, and each row's slab index.

        A facet has several if an adsorbate led to a lower clean slab or unfixed more atoms, or if
        DFT relaxed some of `rows`.
        """
        slabs: dict[tuple, Atoms] = {}
        indices = []
        for row in _iter_row_dicts(rows):
            slab = self.store.get_clean_slab(row)
            material, facet = row["material"], row["facet"]
            arrays = [slab.arrays[name].tobytes() for name in ("numbers", "positions", "tags")]
            key = (material, facet, *arrays)
            if key not in slabs:
                slabs[key] = slab
                slabs[key].info = {"material": material, "facet": facet, "slab": len(slabs) - 1}
            indices.append(slabs[key].info["slab"])
        return list(slabs.values()), indices

    def select_transition_states(
        self, material: NameFilter = None, facet: NameFilter = None
    ) -> pd.DataFrame:
        """Return the verified rows of transition_states.csv: the lowest of each facet and step."""
        rows = read_transition_state_table(self.results)
        if rows is None or not (rows["status"] == VERIFIED).any():
            raise InputError(
                f"{self.results}: the study has no verified transition state; "
                "kinetics.transition_states sets how many materials are searched"
            )
        rows = rows[rows["status"] == VERIFIED]
        names_by_column = {
            "material": _to_name_list(material),
            "facet": [_normalize_facet_label(name) for name in _to_name_list(facet)],
        }
        return self._filter_by_names(rows, names_by_column, "verified")

    def get_transition_states(self, rows: pd.DataFrame | None = None) -> Iterator[Atoms]:
        """Yield the structures of `rows`, or of all of `select_transition_states()`."""
        rows = self.select_transition_states() if rows is None else rows
        return map(self._read_transition_state, rows.to_dict("records"))

    def compute_activity(
        self,
        temperature: float | None = None,
        pressures: Mapping[str, float] | None = None,
        potential: float | None = None,
    ) -> pd.DataFrame:
        """Compute the table of activity.csv at other conditions, from the stored energies.

        The units are K, bar and V vs. RHE. A condition or gas that is omitted keeps its value.
        """
        from aedflow.analysis.activity.ranking import compute_activity  # loads the solver

        inputs = self._load_rate_inputs(temperature, pressures, potential)
        return compute_activity(*inputs).to_tables()["activity"]

    def load_reaction(self) -> "Reaction | None":
        """Load the study's reaction at its conditions, or return None if it has none."""
        from aedflow.thermo.reaction import load_reaction

        if not self.provenance["settings"].get("reaction"):
            return None
        screening, _, settings = self._load_rate_inputs()
        assert settings.reaction
        return load_reaction(settings.reaction, screening.species_names)

    def build_surface_model(self) -> "SurfaceModel":
        """Build the sites, energies and barriers from which activity.csv is computed."""
        from aedflow.analysis.activity.surface_model import build_surface_model  # loads the solver

        return build_surface_model(*self._load_rate_inputs())

    def _load_rate_inputs(
        self,
        temperature: float | None = None,
        pressures: Mapping[str, float] | None = None,
        potential: float | None = None,
    ) -> tuple[ScreeningData, list[str], AnalysisSettings]:
        """Return the stored energies, the usable materials, and settings with these conditions."""
        stored = self.provenance["settings"]
        if not stored.get("reaction"):
            raise InputError(f"{self.results}: the study has no reaction; set `reaction` and rerun")
        conditions = {"temperature": temperature, "potential": potential}
        reaction = stored["reaction"] | {
            name: value for name, value in conditions.items() if value is not None
        }
        reaction["pressures"] = {**reaction.get("pressures", {}), **(pressures or {})}
        if reaction.get("file"):
            reaction["file"] = self.directory / reaction["file"]
        barriers = self.directory / stored["barriers"] if stored.get("barriers") else None
        kinetics = stored.get("kinetics", {})  # absent before format 3
        sections = {"reaction": reaction, "barriers": barriers, "kinetics": kinetics}
        settings = validate_settings(AnalysisSettings, sections, "compute_activity")
        materials, configurations = self.table("materials"), self.table("configurations")
        has_interactions = get_table_path(self.results, "interactions").is_file()
        screening = ScreeningData(
            configurations["adsorbate"].unique().tolist(),
            materials,
            configurations,
            provenance=self.provenance,
            interactions=self.table("interactions") if has_interactions else None,
            transition_states=read_transition_state_table(self.results),
        )
        return screening, get_usable_materials(materials), settings

    def _filter_by_names(
        self, rows: pd.DataFrame, names_by_column: Mapping[str, list[str]], status: str
    ) -> pd.DataFrame:
        for column, names in names_by_column.items():
            if names:
                rows = rows[rows[column].isin(self._match_names(rows[column], names, status))]
        return rows

    def _match_names(self, column: pd.Series, names: list[str], status: str) -> list[str]:
        available_names = list(column.unique())
        matched_names = []
        for name in names:
            # (100) matches (100)a and (100)b.
            is_whole_facet = column.name == "facet" and name.endswith(")")
            matches = [
                candidate
                for candidate in available_names
                if candidate == name or (is_whole_facet and candidate.startswith(name))
            ]
            if not matches:
                choices = ", ".join(available_names[:MAX_CHOICES_SHOWN])
                if len(available_names) > MAX_CHOICES_SHOWN:
                    choices += ", …"
                message = f"nothing {status} of {column.name} {name}"
                raise InputError(f"{self.results}: {message}; there are {choices or 'none'}")
            matched_names += matches
        return matched_names


def load_study(directory: str | PathLike[str] = ".") -> Study:
    """Open the results of a study, given its directory or its results directory."""
    for results in (Path(directory) / RESULTS_DIRECTORY, Path(directory)):
        if (results / PROVENANCE_FILE.name).is_file():
            return Study(results)
    raise InputError(f"{Path(directory, PROVENANCE_FILE)}: no such file; has the study run?")


def _iter_row_dicts(rows: pd.DataFrame) -> Iterator[dict[str, Any]]:
    columns = rows.filter(["material", "facet", "adsorbate", "start", "energy", "status"])
    return (row._asdict() for row in columns.itertuples(index=False))


def _to_name_list(names: NameFilter) -> list[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):  # includes a pandas Series
        return list(names)
    return [str(names)] if names else []


def _normalize_facet_label(facet: str) -> str:
    if match := re.fullmatch(r"\(?slab\)?([a-z]*)", str(facet)):
        return f"(slab){match[1]}"
    indices = str(facet).rstrip("abcdefghijklmnopqrstuvwxyz")
    try:
        return format_miller(parse_miller(indices)) + str(facet)[len(indices) :]
    except ValueError as error:
        raise InputError(f"facet {facet}: not three Miller indices, such as 211") from error

"""Write a deposit: structures, energies, settings and references in one directory."""

import json
import shutil
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
import pandas as pd

from aedflow.api.study import Study
from aedflow.errors import InputError
from aedflow.export.deposit.calculations import iter_calculations
from aedflow.export.deposit.cathub import CathubWriter
from aedflow.export.deposit.citations import format_bibliography
from aedflow.export.deposit.thermochemistry import build_thermochemistry_table
from aedflow.io.input_files import annotate_errors
from aedflow.simulation.transition_state.results import VERIFIED
from aedflow.store.tables import encode_csv, get_table_path
from aedflow.store.transition_states import read_transition_state_table
from aedflow.text import format_count
from aedflow.thermo.reaction import Reaction

ENERGY_COLUMNS = (
    "material facet adsorbate start binding_site bonded_to source model_energy dft_energy "
    "relaxed_energy energy uncertainty frequencies"
)
COPIED_TABLES = ("materials", "bulks", "facets", "activity", "transition_states", "stability")
SITE_KEYS = ("command", "scratch", "potcar_library", "path")


def write_deposit(study: Study, rows: pd.DataFrame, directory: Path) -> list[str]:
    """Write the deposit of the configurations `rows`, and return messages for the user.

    `directory` must not exist. It appears only when it is complete.
    """
    if directory.exists() or directory.is_symlink():
        raise InputError(f"{directory} exists; choose another directory")
    reaction = study.load_reaction()
    with annotate_errors(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=directory.parent, prefix=".deposit-") as parent:
            staging_directory = Path(parent) / "deposit"
            staging_directory.mkdir()
            _write_energies(study, rows, reaction, staging_directory)
            _write_transition_states(study, rows, staging_directory)
            _write_description(study, reaction, staging_directory)
            staging_directory.rename(directory)
    return [
        f"Wrote a deposit of {format_count(len(rows), 'configuration')}: {directory}",
        f"Add your title and authors to {directory / 'structures/publication.txt'}",
    ]


def _write_energies(
    study: Study, rows: pd.DataFrame, reaction: Reaction | None, directory: Path
) -> None:
    """Write the structures, and energies.csv, which links to them."""
    writer = CathubWriter(directory / "structures")
    paths: list[dict[str, str]] = []
    for calculation in iter_calculations(study, rows):
        path = writer.write_calculation(calculation).relative_to(directory).as_posix()
        if calculation.is_refined:
            paths[-1]["relaxed_file"] = path
        else:
            paths.append({"model_file": path})
    table = rows.filter(ENERGY_COLUMNS.split())
    if reaction:
        table = table.join(build_thermochemistry_table(study.table("configurations"), reaction))
    table = table.join(pd.DataFrame(paths, rows.index))
    (directory / "energies.csv").write_bytes(encode_csv(table))


def _write_transition_states(study: Study, rows: pd.DataFrame, directory: Path) -> None:
    table = read_transition_state_table(study.results)
    if table is None:
        return
    table = table[(table["status"] == VERIFIED) & table["material"].isin(rows["material"])]
    if len(table):
        structures = list(study.get_transition_states(table))
        ase.io.write(directory / "transition_states.extxyz", structures)


def _write_description(study: Study, reaction: Reaction | None, directory: Path) -> None:
    """Write the settings, the references, the report and the tables that describe the materials."""
    provenance = {key: value for key, value in study.provenance.items() if key != "checksum"}
    provenance["settings"] = _remove_site_settings(provenance["settings"])
    texts = {
        "settings.json": json.dumps(provenance, indent=2, ensure_ascii=False),
        "references.bib": format_bibliography(study, reaction),
    }
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")
    sources = [get_table_path(study.results, name) for name in COPIED_TABLES]
    sources.append(study.results / "report.html")
    if reaction_file := (provenance["settings"].get("reaction") or {}).get("file"):
        shutil.copyfile(study.directory / reaction_file, directory / "reaction.yaml")
    for source in filter(Path.is_file, sources):
        shutil.copyfile(source, directory / source.name)


def _remove_site_settings(settings: dict) -> dict:
    """Remove commands and paths of the user's cluster, which determine no result."""
    settings = deepcopy(settings)
    sections = [settings.get(name) for name in ("vasp", "gpaw", "model")]
    sections.append(settings["validation"].get("model"))
    for section in filter(None, sections):
        for key in SITE_KEYS:
            section.pop(key, None)
    return settings

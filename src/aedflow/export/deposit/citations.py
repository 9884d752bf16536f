"""Select the references of the methods, models and data that a study used."""

import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from aedflow.api.study import Study
from aedflow.export.deposit.calculations import format_dft_functional
from aedflow.store.layout import DOWNLOADS_DIRECTORY
from aedflow.store.tables import get_table_path
from aedflow.thermo.reaction import Reaction

ALWAYS_CITED = "aedflow pisal2024 snakemake ase pymatgen spglib oc20 ward1963"
# By the start of a model's name: its paper, and those of its training data.
MODEL_CITATIONS = {
    "uma": "uma",
    "7net-omni": "sevennet sevennet_omni",
    "7net": "sevennet mptrj materials_project",
    "emt": "emt",
}
# By a word of a functional's name. PE and RP are values of VASP's tag GGA.
FUNCTIONAL_CITATIONS = {
    "PBE": "pbe",
    "PE": "pbe",
    "RPBE": "rpbe",
    "RP": "rpbe",
    "D3": "d3",
    "BJ": "d3_bj",
}
DFT_CITATIONS = {"vasp": "vasp vasp_paw paw atomate2", "gpaw": "gpaw paw atomate2"}
TABLE_CITATIONS = {
    "correction": "rasmussen2006",
    "rate_control": "campbell2017 nasa1993 cantera catmap catapp",
    "stability": "janaf supcrt pourbaix miedema gaultois2013",
}


def format_bibliography(study: Study, reaction: Reaction | None) -> str:
    """Return the BibTeX entries of all that `study` used."""
    text = files(__package__).joinpath("references.bib").read_text(encoding="utf-8")
    entries = {match[1]: match[0] for match in re.finditer(r"(?ms)^@\w+\{(\w+),.*?^\}\n", text)}
    keys = dict.fromkeys(" ".join(_iter_citation_keys(study, reaction)).split())
    return "\n".join(entries[key] for key in keys)


def _iter_citation_keys(study: Study, reaction: Reaction | None) -> Iterator[str]:
    settings = study.provenance["settings"]
    yield ALWAYS_CITED
    for role in ("model", "validation_model"):
        if model := study.provenance.get(role):
            yield from _iter_model_keys(model)
    codes = {"bulk": settings["bulk"]["relax"], "single_point": settings["validation"]["code"]}
    for kind, code in codes.items():
        if code in DFT_CITATIONS:
            yield DFT_CITATIONS[code]
            yield from _iter_functional_keys(format_dft_functional(settings, code, kind))
    if (study.directory / DOWNLOADS_DIRECTORY).is_dir():
        yield "materials_project"
    if settings.get("features", {}).get("magpie"):
        yield "magpie"
    for name, keys in TABLE_CITATIONS.items():
        if get_table_path(study.results, name).is_file() and len(study.table(name)):
            yield keys
    if reaction and reaction.potential is not None:
        yield "norskov2004 peterson2010"
    if reaction and "NH" in reaction.species:
        yield "mehta2018"


def _iter_model_keys(model: dict[str, Any]) -> Iterator[str]:
    yield next(
        (keys for name, keys in MODEL_CITATIONS.items() if model["name"].startswith(name)), ""
    )
    yield from _iter_functional_keys(model["theory"])


def _iter_functional_keys(theory: str) -> Iterator[str]:
    for word in re.findall(r"\w+", theory.upper()):
        yield FUNCTIONAL_CITATIONS.get(word, "")

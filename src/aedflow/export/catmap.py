"""Write the table of formation energies and frequencies that CatMAP reads."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from ase.formula import Formula

from aedflow.analysis.activity.free_energies import impute_from_similar_sites
from aedflow.api.study import Study
from aedflow.errors import InputError
from aedflow.io.atomic_files import write_bytes
from aedflow.io.input_files import annotate_errors
from aedflow.store.transition_states import read_transition_state_table
from aedflow.structures.adsorbate.library import get_library_geometry
from aedflow.structures.adsorbate.names import get_canonical_name
from aedflow.structures.files.writer import require_files_absent
from aedflow.text import format_count
from aedflow.thermo import gases
from aedflow.thermo.harmonic import MIN_FREQUENCY, parse_frequencies

CATMAP_HEADER = "surface_name site_name species_name formation_energy frequencies reference"


def write_catmap_table(
    path: Path, study: Study, configurations: pd.DataFrame, force: bool
) -> list[str]:
    """Write the lowest of `configurations` on each facet, and return messages for the user.

    A row without frequencies takes those of the study's most similar kept row. Energies are
    relative to H2, H2O, CO and N2; those of the other gases are experimental, so an adsorbate
    gets the correction that it has in the study's reaction.
    """
    require_files_absent([path], force)
    lowest = _select_lowest_per_site(configurations)
    kept = study.table("configurations").query("status == 'kept'")
    kept = kept.sort_values("energy", kind="stable")
    computed_frequencies = kept.get("frequencies", pd.Series("", kept.index))
    imputed_frequencies = impute_from_similar_sites(
        kept, computed_frequencies.where(computed_frequencies != ""), "first"
    )[lowest.index]
    surface_names = _assign_surface_names(lowest["material"])
    species_names = _assign_species_names(study, lowest)
    corrections = _get_corrections(study, lowest)
    rows = [
        ("None", "gas", name, gases.compute_formation_energy(name), frequencies, "measured")
        for name, frequencies in gases.GAS_FREQUENCIES.items()
    ]
    rows.append(("None", "gas", "pe", 0.0, [], "computational hydrogen electrode"))
    for (_, row), text in zip(lowest.iterrows(), imputed_frequencies, strict=True):
        frequencies = []
        if pd.notna(text):
            frequencies = np.maximum(parse_frequencies(text), MIN_FREQUENCY).tolist()
        names = surface_names[row["material"]], row["site_name"], species_names[row["adsorbate"]]
        energy = row["energy"] + corrections.get(row["adsorbate"], 0)
        rows.append((*names, energy, frequencies, "aedflow"))
    table = pd.DataFrame(rows, columns=CATMAP_HEADER.split())
    with annotate_errors(path):
        text = table.to_csv(
            sep="\t", index=False, float_format="{:z.4f}".format, lineterminator="\n"
        )
        write_bytes(path, text.encode())
    messages = [f"Wrote {format_count(len(lowest), 'energy', 'energies')} for CatMAP: {path}"]
    messages += [
        f"The adsorbate {adsorbate} is {species} there, since CatMAP reads a name as a formula."
        for adsorbate, species in species_names.items()
        if species != adsorbate
    ]
    messages += [
        f"The energies of {adsorbate} include the reaction's correction of {correction:+g} eV."
        for adsorbate, correction in corrections.items()
    ]
    if imputed_frequencies.isna().any():
        messages.append("Some lack frequencies: a study computes those only if it has a reaction.")
    if read_transition_state_table(study.results) is not None:
        messages.append(
            "The table omits the barriers in transition_states.csv; --format cantera includes them."
        )
    return messages


def _get_corrections(study: Study, rows: pd.DataFrame) -> dict[str, float]:
    """Return the nonzero energy corrections that the reaction gives the adsorbates in `rows`."""
    if not (reaction := study.load_reaction()):
        return {}
    return {
        name: species.correction
        for name, species in reaction.species.items()
        if species.correction and (rows["adsorbate"] == name).any()
    }


def _select_lowest_per_site(configurations: pd.DataFrame) -> pd.DataFrame:
    """Return the lowest row per `site_name`: each facet (100) and each termination (100a).

    Energies descend, since CatMAP takes the last of the rows that match a model's `site_names`.
    """
    labels = configurations["facet"]
    termination_names = labels.str.replace("[()]", "", regex=True)
    facet_names = labels.str.replace(r"^\(|\)[a-z]*$", "", regex=True)
    candidates = pd.concat(
        configurations.assign(site_name=names) for names in (termination_names, facet_names)
    )
    candidates = candidates.sort_values(
        ["material", "adsorbate", "energy"], ascending=[True, True, False]
    )
    return candidates.drop_duplicates(["material", "adsorbate", "site_name"], keep="last")


def _assign_species_names(study: Study, rows: pd.DataFrame) -> dict[str, str]:
    """Map each adsorbate to a distinct formula, from which CatMAP derives its composition."""
    adsorbate_by_species: dict[str, str] = {}
    for adsorbate in rows["adsorbate"].unique():
        formula = _get_formula(study, rows[rows["adsorbate"] == adsorbate].head(1))
        names = [
            name for name in (adsorbate, get_canonical_name(adsorbate)) if is_formula(name, formula)
        ]
        species = names[0] if names else formula.format("hill")
        other = adsorbate_by_species.setdefault(species, adsorbate)
        if other != adsorbate:
            raise InputError(
                f"the adsorbates {other} and {adsorbate} would both be {species} in CatMAP's "
                "table; name them by different formulas, such as CH3CHOH and CH2CH2OH, or "
                "choose one with --adsorbate"
            )
    return {adsorbate: species for species, adsorbate in adsorbate_by_species.items()}


def _get_formula(study: Study, row: pd.DataFrame) -> Formula:
    """Return the formula of the adsorbate in a one-row table of configurations."""
    if geometry := get_library_geometry(get_canonical_name(row["adsorbate"].item())):
        return geometry[0].symbols.formula
    [structure], ([slab], _) = study.structures(row), study.get_clean_slabs(row)
    return Formula.from_dict(Counter(structure.symbols) - Counter(slab.symbols))


def is_formula(name: str, formula: Formula) -> bool:
    """Return whether CatMAP or cathub parses `name` as one species with the atoms of `formula`."""
    with suppress(ValueError):
        if re.fullmatch(r"[A-Z(][A-Za-z0-9()]*", name):
            return Formula(name).count() == formula.count()
    return False


def _sanitize_name(name: str) -> str:
    """Sanitize `name`: CatMAP has no quoting, and a spreadsheet evaluates a leading sign."""
    return re.sub(r"^\W+|[^\w.()-]+", "_", name)


def _assign_surface_names(materials: pd.Series) -> dict[str, str]:
    materials_by_surface = {"None": "the gases"}
    for name in materials.unique():
        surface_name = _sanitize_name(name)
        other = materials_by_surface.setdefault(surface_name, name)
        if other != name:
            raise InputError(f"{name} and {other} would both be {surface_name} in CatMAP's table")
    return {name: surface_name for surface_name, name in materials_by_surface.items()}

"""Compare the settings, lowest energies and rankings of two studies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from aedflow.analysis.aed.weights import strip_termination_suffix
from aedflow.analysis.comparison import compute_agreement_metrics
from aedflow.errors import InputError
from aedflow.structures.adsorbate.names import make_name_resolver

STUDY_LABELS = ("this", "other")
RANK_COLUMNS = {"activity": "activity_rank", "similarity": "rank"}


@dataclass(frozen=True)
class StudyTables:
    """The tables and provenance of one study in a comparison."""

    results_directory: Path  # for error messages
    provenance: Mapping[str, Any]
    configurations: pd.DataFrame  # the kept configurations of materials with status `ok`
    materials: pd.DataFrame
    candidates: pd.DataFrame


@dataclass(frozen=True)
class StudyComparison:
    """The differences between two studies, which are labeled by `STUDY_LABELS`."""

    setting_differences: pd.DataFrame
    energies: pd.DataFrame  # the minimum per material, facet and adsorbate of either study, in eV
    ranks: pd.DataFrame  # per material, a column `{ranking}_{label}` for each of `RANK_COLUMNS`
    notes: list[str]

    @classmethod
    def from_studies(cls, this: StudyTables, other: StudyTables) -> "StudyComparison":
        """Compare two studies, matching materials by name and adsorbates by any alias."""
        studies = dict(zip(STUDY_LABELS, (this, other), strict=True))
        formulas = pd.concat(
            [study.materials.set_index("material")["formula"] for study in studies.values()], axis=1
        ).dropna()
        mismatched = formulas.index[formulas.nunique(axis=1) > 1]
        energies = _join_lowest_energies(studies).drop(mismatched, level="material").reset_index()
        is_shared = energies[list(STUDY_LABELS)].notna().all(axis=1)
        if not is_shared.any():
            raise InputError(
                f"{this.results_directory} and {other.results_directory} have no material, facet "
                "and adsorbate in common; materials are matched by their names"
            )
        notes = [f"{name} has another formula in each, and is left out." for name in mismatched]
        if unshared_count := int((~is_shared).sum()):
            notes.append(
                f"{unshared_count} of the {len(energies)} lowest energies are in one study only."
            )
        ranks = _join_ranks(studies).drop(mismatched, errors="ignore").reset_index()
        return cls(_find_setting_differences(studies), energies, ranks, notes)

    @property
    def agreement(self) -> pd.DataFrame:
        """The agreement metrics of the lowest energies, per adsorbate."""
        return compute_agreement_metrics(self.energies, *STUDY_LABELS, count_column="facets")

    @property
    def rankings(self) -> dict[str, pd.DataFrame]:
        """The rank pairs of the materials that both studies rank, by ranking name."""
        pairs = {
            name: self.ranks.set_index("material")
            .reindex(columns=[f"{name}_{label}" for label in STUDY_LABELS])
            .set_axis(STUDY_LABELS, axis=1)
            .dropna()
            for name in RANK_COLUMNS
        }
        return {name: pair.astype(int) for name, pair in pairs.items() if len(pair)}


def _join_lowest_energies(studies: Mapping[str, StudyTables]) -> pd.DataFrame:
    resolve_name = make_name_resolver()
    minima = {}
    for label, study in studies.items():
        rows = study.configurations
        resolved_names = {name: resolve_name(name) for name in rows["adsorbate"].unique()}
        adsorbates = rows["adsorbate"].map(resolved_names)
        # Which termination is (100)a depends on the model, so a facet's terminations are pooled.
        facets = strip_termination_suffix(rows["facet"])
        groups = rows["energy"].groupby([rows["material"], facets, adsorbates], sort=False)
        minima[label] = groups.min()
    return pd.concat(minima, axis=1)


def _join_ranks(studies: Mapping[str, StudyTables]) -> pd.DataFrame:
    ranks = {}
    for name, column in RANK_COLUMNS.items():
        for label, study in studies.items():
            table = study.candidates if name == "similarity" else study.materials
            ranks[f"{name}_{label}"] = table.set_index("material").reindex(columns=[column])[column]
    joined = pd.concat(ranks, axis=1).astype("Int64").dropna(how="all").dropna(how="all", axis=1)
    return joined.sort_values(list(joined.columns))


def _find_setting_differences(studies: Mapping[str, StudyTables]) -> pd.DataFrame:
    settings = {}
    for label, study in studies.items():
        versions = {
            "weights": study.provenance["model"]["sha256"][:8],
            "aedflow": study.provenance["packages"]["aedflow"],
        }
        settings[label] = dict(_flatten_settings(study.provenance["settings"] | versions))
    table = pd.DataFrame(settings).fillna("-").rename_axis("setting")
    return table[table["this"] != table["other"]].reset_index()


def _flatten_settings(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and formatted value of each setting that is not None."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, ", ".join(map(str, value))
        elif value is not None:
            yield prefix + key, str(value)

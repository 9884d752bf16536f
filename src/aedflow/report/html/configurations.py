"""Serialize the configurations of each AED, and their structures, for the HTML report.

A large study exceeds a practical file size. The report then embeds the lowest-energy
configuration of every bin, and all configurations only for the highest-priority materials.
"""

import gzip
import json
from base64 import b64encode
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from aedflow.analysis.activity.free_energies import SITE_COLUMNS
from aedflow.analysis.aed.histograms import get_bin_indices
from aedflow.analysis.correction.residuals import CONFIGURATION_KEY_COLUMNS
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_chemistry
from aedflow.report.views.activity import select_responsible_configurations
from aedflow.report.views.ranking import sort_materials_by_priority

if TYPE_CHECKING:
    from ase import Atoms

MAX_CONFIGURATIONS = 250_000
MAX_STRUCTURES = 2_000  # in addition to the lowest-energy structure of each AED, and linked ones
AED_KEY_COLUMNS = ["material", "adsorbate"]
ENERGY_COLUMNS = ["energy", "uncertainty", "dft_energy"]
TEXT_COLUMNS = [*SITE_COLUMNS, "source"]


def pack_configurations(analysis: Analysis) -> dict[str, dict[str, Any]]:
    """Return each material's columns as gzipped JSON (`packed`), and an `isComplete` flag."""
    if analysis.kept_configurations.empty:
        return {}
    table, complete_materials = _select_embedded_rows(analysis)
    columns = {name: table[name].to_numpy() for name in ("facet", "bin", "fraction")}
    columns["adsorbate"] = pd.Index(analysis.aeds.adsorbates).get_indexer(table["adsorbate"])
    for name, values in table.filter([*ENERGY_COLUMNS, "start"]).items():
        numbers = pd.to_numeric(values, errors="coerce").astype(float).round(3)
        if (is_finite := np.isfinite(numbers)).any():
            columns[str(name)] = np.where(is_finite, numbers.astype(object), None)  # type: ignore[call-overload]
    for name, values in table.filter(TEXT_COLUMNS).items():
        labels = values.fillna("").astype(str)
        formatted = {label: format_chemistry(label) for label in labels.unique()}
        columns[str(name)] = labels.map(formatted).to_numpy()
    columns["structure"] = _serialize_structures(analysis, table)
    rows_by_material: Any = table.groupby("material").indices
    return {
        name: {
            "packed": _compress_columns(
                {key: values[rows].tolist() for key, values in columns.items()}
            ),
            "isComplete": name in complete_materials,
        }
        for name, rows in rows_by_material.items()
    }


def _select_embedded_rows(analysis: Analysis) -> tuple[pd.DataFrame, set[str]]:
    """Return the rows to embed, sorted by energy, and the materials with no row omitted."""
    kept, order = analysis.kept_configurations, pd.Index(sort_materials_by_priority(analysis))
    columns = [*AED_KEY_COLUMNS, "facet", "start", "weight", *ENERGY_COLUMNS, *TEXT_COLUMNS]
    table = kept.filter(columns)[kept["facet_weight"] > 0]  # other rows contribute to no bin
    table = table.sort_values("energy", kind="stable", ignore_index=True)
    table["priority"] = order.get_indexer(table["material"])
    table["bin"] = get_bin_indices(table["energy"], analysis.aeds.bin_width)
    aed_groups = table.groupby([*AED_KEY_COLUMNS, table["weight"] > 0])
    table["fraction"] = (table["weight"] / aed_groups["weight"].transform("sum")).fillna(0).round(7)
    table["is_aed_minimum"] = (aed_groups.cumcount() == 0) & (table["weight"] > 0)
    table["is_bin_minimum"] = ~table[["bin"]].assign(aed=aed_groups.ngroup()).duplicated()
    keys = table.reindex(columns=CONFIGURATION_KEY_COLUMNS)
    linked_keys = pd.MultiIndex.from_frame(select_responsible_configurations(analysis))
    table["is_linked"] = pd.MultiIndex.from_frame(keys).isin(linked_keys)
    is_within_limit = (
        np.bincount(table["priority"], minlength=len(order)).cumsum() <= MAX_CONFIGURATIONS
    )
    embedded = table[
        table["is_bin_minimum"] | table["is_linked"] | is_within_limit[table["priority"]]
    ]
    return embedded.reset_index(drop=True), set(order[is_within_limit])


def _serialize_structures(analysis: Analysis, table: pd.DataFrame) -> np.ndarray:
    """Return a structure or None for each row. Every bin gets one before any gets a second."""
    structures, load_structure = np.full(len(table), None), analysis.screening.structure_loader
    if load_structure is None:
        return structures
    is_required = table["is_aed_minimum"] | table["is_linked"]
    remaining = table[~is_required]
    remaining = remaining.sort_values(["is_bin_minimum", "priority"], ascending=[False, True])
    selected = pd.concat([table[is_required], remaining.head(MAX_STRUCTURES)])
    selected = selected.filter([*AED_KEY_COLUMNS, "facet", "start", "energy"])
    selected = selected.sort_values(selected.columns.tolist())  # so that each file is read once
    for index, row in zip(selected.index, selected.to_dict("records"), strict=True):
        structures[index] = serialize_centered_structure(load_structure(row))  # type: ignore[arg-type]
    return structures


def serialize_centered_structure(atoms: "Atoms") -> dict[str, list[Any]]:
    """Serialize `atoms` with the adsorbate unwrapped and centered in the cell.

    `positions` are in 0.001 Å. `bonds` are the adsorbate-slab index pairs, as in `bonded_to`.
    """
    from aedflow.simulation.adsorption.binding import BindingGeometry
    from aedflow.structures.surface.lattice import apply_minimum_image
    from aedflow.structures.tags import ADSORBATE

    geometry, tags, lattice = BindingGeometry.from_atoms(atoms), atoms.get_tags(), atoms.cell[:2]
    adsorbate, slab = np.flatnonzero(tags == ADSORBATE), np.flatnonzero(tags != ADSORBATE)
    binding = geometry.binding_indices if len(geometry.binding_indices) else slice(None)
    center = geometry.positions[binding].mean(axis=0) * (1, 1, 0)
    offsets = apply_minimum_image(atoms.positions - center, lattice)
    offsets[adsorbate] = geometry.positions - center
    adsorbate_indices, slab_indices = geometry.bonds.nonzero()
    return {
        "numbers": atoms.numbers.tolist(),
        "tags": tags.tolist(),
        "positions": to_milliangstroms(offsets + lattice.sum(axis=0) / 2),
        "cell": atoms.cell[:].round(6).ravel().tolist(),
        "bonds": np.column_stack([adsorbate[adsorbate_indices], slab[slab_indices]]).tolist(),
    }


def to_milliangstroms(positions: np.ndarray) -> list[int]:
    """Convert positions in Å to the flat list of integers in 0.001 Å that scenes.js reads."""
    return (positions * 1000).round().astype(int).ravel().tolist()  # type: ignore[no-any-return]


def _compress_columns(columns: dict[str, list[Any]]) -> str:
    text = json.dumps(columns, separators=(",", ":"), allow_nan=False)
    return b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()

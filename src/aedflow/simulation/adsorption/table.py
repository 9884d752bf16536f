"""Convert the relaxations on a facet into rows of the facet and configuration tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aedflow.optimize.settings import VALID_STATUSES, DuplicateSettings
from aedflow.simulation.adsorption.binding import (
    BindingGeometry,
    classify_facet,
    compute_coordination_numbers,
)
from aedflow.simulation.adsorption.host_sites import Substitution
from aedflow.simulation.random_alloy import estimate_sampling_error
from aedflow.simulation.results import Adsorption, Segregation, Termination
from aedflow.structures.settings import USER_SLAB_MILLER, Miller, format_miller
from aedflow.structures.surface.lattice import (
    SurfaceSymmetry,
    apply_minimum_image,
    compute_shortest_vector_length,
)
from aedflow.structures.surface.surface_atoms import get_exposed_substrate_mask, get_reduced_formula

Row = dict[str, Any]
AdsorptionsByAdsorbate = Mapping[str, Sequence[Adsorption]]  # values from `search_terminations`

# Dopant atoms per surface atom, for site multiplicities. The supercell's actual fraction would make
# the activity depend on a setting that only separates periodic images.
DOPANT_SURFACE_FRACTION = 0.05


@dataclass(frozen=True)
class _TerminationResults:
    """A termination and all results on it."""

    termination: Termination
    adsorptions: AdsorptionsByAdsorbate  # on one slab, or on each slab of a random alloy
    host: "_TerminationResults | None" = None  # the same termination without its dopant
    segregation: Segregation = field(default_factory=Segregation)


def _group_by_termination(
    terminations: Sequence[Termination],
    adsorptions: AdsorptionsByAdsorbate,
    hosts: Sequence[_TerminationResults] = (),
    segregations: Sequence[Segregation] = (),
) -> list[_TerminationResults]:
    return [
        _TerminationResults(
            termination,
            {
                name: slab_adsorptions if termination.scope.shares else [slab_adsorptions[index]]
                for name, slab_adsorptions in adsorptions.items()
            },
            None if termination.host is None else hosts[termination.host],
            segregations[index] if segregations else Segregation(),
        )
        for index, termination in enumerate(terminations)
    ]


def tabulate_facet(
    miller: Miller,
    terminations: Sequence[Termination],
    adsorptions: AdsorptionsByAdsorbate,
    duplicates: DuplicateSettings,
    host: tuple[Sequence[Termination], AdsorptionsByAdsorbate] = ((), {}),
    segregations: Sequence[Segregation] = (),
) -> tuple[list[Row], list[Row]]:
    """Return one row per termination, and one row per initial configuration.

    The terminations share the facet's weight equally. A doped facet also needs the results on its
    `host`, and takes a segregation for each termination.
    """
    all_results = _group_by_termination(
        terminations, adsorptions, _group_by_termination(*host), segregations
    )
    results_by_label = dict(
        zip(_make_facet_labels(miller, len(all_results)), all_results, strict=True)
    )
    indices = dict(zip("hkl", [None] * 3 if miller == USER_SLAB_MILLER else miller, strict=True))
    facet_rows = [
        {"facet": label, **indices, **_build_facet_row(results)}
        for label, results in results_by_label.items()
    ]
    kinds = {
        label: classify_facet(results.termination.ideal)
        for label, results in results_by_label.items()
    }
    rows = [
        {"facet": label, "adsorbate": name}
        | row
        | {"weight": row["weight"] / len(all_results), "facet_kind": kinds[label]}
        for name in all_results[0].adsorptions
        for label, results in results_by_label.items()
        for row in _generate_rows(results, name, duplicates)
    ]
    return facet_rows, rows


def get_exclusion_reason(rows: Sequence[Row], adsorbates: Sequence[str]) -> str:
    """Return the reason to exclude a material with these `rows`, or an empty string.

    If most configurations of an adsorbate are rejected, the rest are a biased sample.
    """
    for name in adsorbates:
        statuses = Counter(
            row["status"] for row in rows if row["adsorbate"] == name and row["weight"]
        )
        rejected = Counter(
            {status: count for status, count in statuses.items() if status not in VALID_STATUSES}
        )
        if 2 * rejected.total() > statuses.total():
            summary = ", ".join(f"{count} {status}" for status, count in rejected.most_common())
            return (
                f"{rejected.total()} of {statuses.total()} relaxations of {name} were rejected: "
                f"{summary}"
            )
    return ""


def _generate_rows(
    results: _TerminationResults, adsorbate: str, duplicates: DuplicateSettings
) -> Iterator[Row]:
    """Yield the rows of each slab of a termination, followed by those of its host.

    The column `start` is numbered across slabs, with gaps where a dopant removed a host site.
    """
    slabs = results.adsorptions[adsorbate]
    if results.termination.scope.shares:
        for start, row in enumerate(
            _generate_random_alloy_rows(results.termination, slabs, duplicates)
        ):
            yield row | {"start": start}
        return
    rows = slabs[0].to_rows(duplicates, results.termination)
    if results.host is None:
        yield from rows
        return
    assert results.termination.scope.dopant is not None
    substitution = Substitution(results.host.termination.ideal, results.termination.scope.dopant)
    dilution = (
        DOPANT_SURFACE_FRACTION * results.termination.count_surface_atoms()
        if substitution.is_dilute
        else 1
    )
    yield from (_scale_densities(row, dilution) for row in rows)
    # Host sites would dominate the AED, so they get zero weight, but they compete for the
    # adsorbate.
    [host_adsorption] = results.host.adsorptions[adsorbate]
    for row in _generate_rows(results.host, adsorbate, duplicates):
        configuration = host_adsorption.get_structure(row["start"])
        if row["status"] == "failed" or substitution.is_site_preserved(configuration):
            yield row | {"start": len(rows) + row["start"], "weight": 0.0, "force_calls": 0}


def _generate_random_alloy_rows(
    termination: Termination, slabs: Sequence[Adsorption], duplicates: DuplicateSettings
) -> Iterator[Row]:
    """Yield the rows of all random slabs, with the total weight of one primitive surface cell.

    The column `surface_atoms` lists the exposed atoms that a configuration binds to, numbered
    across all slabs.
    """
    unrelaxed_slab = termination.ideal
    exposed = get_exposed_substrate_mask(unrelaxed_slab, [])
    cell_count = round(unrelaxed_slab.cell.area(2) / SurfaceSymmetry.from_slab(unrelaxed_slab).area)
    exposed_indices = exposed.cumsum() - 1
    exposed_count = int(exposed.sum())
    for index, slab in enumerate(slabs):
        for row in slab.to_rows(duplicates, termination):
            bonded_indices = []
            if row["status"] == "kept":
                geometry = BindingGeometry.from_atoms(slab.get_structure(row["start"]))
                bonded_indices = geometry.slab_indices.tolist()
            atoms = [
                index * exposed_count + exposed_indices[atom]
                for atom in bonded_indices
                if exposed[atom]
            ]
            yield _scale_densities(row, 1 / len(slabs)) | {
                "weight": 1 / (cell_count * len(slabs)),
                "surface_atoms": " ".join(map(str, atoms)),
                "surface_atom_count": exposed_count * len(slabs),
            }


def _scale_densities(row: Row, factor: float) -> Row:
    return row | {name: row[name] * factor for name in ("site_density", "copies")}


def _build_facet_row(results: _TerminationResults) -> Row:
    termination = results.termination
    unrelaxed_slab = termination.ideal
    metadata = termination.scope
    slabs = [
        adsorption.slab
        for slab_adsorptions in results.adsorptions.values()
        for adsorption in slab_adsorptions
    ]
    exposed = get_exposed_substrate_mask(unrelaxed_slab, metadata.cover)
    exposed[metadata.cover] = True
    sampled_slabs = [adsorption.slab for adsorption in max(results.adsorptions.values(), key=len)]
    displacements = apply_minimum_image(
        np.array([slab.positions for slab in slabs]) - unrelaxed_slab.positions,
        unrelaxed_slab.cell[:2],
    )
    row = {
        "cut": termination.cut,
        "surface": get_reduced_formula(
            [symbol for slab in sampled_slabs for symbol in slab.symbols[exposed]]
        ),
        "n_atoms": len(termination.relaxed),
        "image_distance": compute_shortest_vector_length(termination.relaxed.cell[:2, :2]),
        "surface_energy": _replace_none_with_nan(termination.surface_energy),
        "reconstruction": metadata.get_symmetry(unrelaxed_slab).measure_symmetry_breaking(
            unrelaxed_slab, *slabs
        ),
        "largest_move": float(np.linalg.norm(displacements, axis=2).max()),
    }
    if termination.strain or termination.skin:
        row |= {"strain": termination.strain, "skin": termination.skin}
    if metadata.shares:
        settings = DuplicateSettings()  # the defaults, as in `search_random_slabs`
        energies = [
            [adsorption.get_distinct_energies(settings) for adsorption in slab_adsorptions]
            for slab_adsorptions in results.adsorptions.values()
        ]
        row |= {
            "slabs": len(sampled_slabs),
            "sampling_error": float(np.max([*map(estimate_sampling_error, energies)])),
        }
    if results.host:
        host = results.host.termination.ideal
        coordination = compute_coordination_numbers(host)[metadata.dopant]
        row["dopant_site"] = f"{host.symbols[metadata.dopant]} with {coordination} neighbours"
        segregation = results.segregation
        names = list(results.adsorptions)
        row["segregation_energy"] = _replace_none_with_nan(segregation.clean)
        row["segregation_adsorbate"] = (
            "" if segregation.strongest is None else names[segregation.strongest]
        )
        row["segregation_energy_adsorbed"] = _replace_none_with_nan(segregation.adsorbed)
    return row


def _replace_none_with_nan(value: float | None) -> float:
    return np.nan if value is None else value


def _make_facet_labels(miller: Miller, count: int) -> list[str]:
    letters = [chr(ord("a") + n % 26) * (1 + n // 26) for n in range(count)]
    return [format_miller(miller) + (letter if count > 1 else "") for letter in letters]

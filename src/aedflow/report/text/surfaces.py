"""Generate the report's text on user slabs, dopants, random alloys and unexposed elements."""

from collections.abc import Callable, Iterator

import pandas as pd

from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_adsorbate_label, format_number
from aedflow.report.html.base import Caveat, Remarks
from aedflow.text import format_count

MAX_SURFACE_DISPLACEMENT = 0.7  # Å; exceeds the relaxation of a stable surface


def generate_surface_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Yield caveats on surfaces that differ from what the material's name suggests."""
    materials, facets = _select_usable_tables(analysis)
    if unexposed := _get_column_remarks(materials, "unexposed"):
        yield Caveat(
            "warn",
            f"{format_count(len(unexposed), 'material')} with an element on none of the surfaces",
            "No adsorbate could reach that element, so the energies are nearly those of a surface "
            "without it. For a single-atom alloy, give the host as the source, and a dopant.",
            [(name, f"no {elements} at the surface") for name, elements in unexposed],
            "An element is on none of its surfaces",
        )
    if "dopant_site" in facets:
        yield from _generate_segregation_caveats(facets[facets["dopant_site"].fillna("") != ""])
    if "slabs" in facets:
        yield from _generate_random_alloy_caveats(analysis, facets.dropna(subset="slabs"))
    if "largest_move" in facets:
        displaced = facets[
            _is_user_slab(facets) & (facets["largest_move"] > MAX_SURFACE_DISPLACEMENT)
        ]
        if len(displacements := displaced.groupby("material", sort=False)["largest_move"].max()):
            yield Caveat(
                "warn",
                f"{format_count(len(displacements), 'slab')} changed on relaxing",
                "Energies refer to the lowest clean slab that the model found, which is no longer "
                "the one in the file. The command aedflow export --slabs writes it.",
                [
                    (str(name), f"an atom moved by {displacement:.1f} Å")
                    for name, displacement in displacements.items()
                ],
                "The slab changed on relaxing",
            )
    if notes := _get_column_remarks(materials, "notes"):
        title = f"Notes on the input of {format_count(len(notes), 'material')}"
        yield Caveat("fine", title, "", notes, "How its file was read")


def describe_surface_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the methods sentences on user slabs, single-atom alloys and random alloys."""
    facets = _select_usable_tables(analysis)[1].dropna(axis=1, how="all")
    if "surface" in facets and _is_user_slab(facets).any():
        yield (
            "Slabs from files kept their lattice and their frozen atoms; the clean reference "
            "included any adsorbates that they came with. Unless frozen atoms or the input chose "
            "one face, two inequivalent faces were computed as two terminations."
        )
    if "dopant_site" in facets:
        yield (
            "In single-atom alloys, one dopant per supercell replaced each distinct surface atom "
            "in turn. Their AEDs hold the configurations initially placed at the dopant; the "
            "host's own sites also entered the lowest energies and the activity."
        )
    if "slabs" in facets:
        yield (
            "Random alloys were sampled by quasirandom slabs at the lattice constant of the bulk, "
            f"up to {facets['slabs'].max():.0f} per facet, without segregation or ordering."
        )
    if "strain" in facets and facets["strain"].fillna(0).ne(0).any():
        yield (
            "Strained slabs were scaled equally along both directions of the surface plane, with "
            "the fixed layers at their unstrained spacing, and then relaxed."
        )
    if "skin" in facets and facets["skin"].fillna("").ne("").any():
        yield "In materials with a skin, its element replaced every atom of the top layer."
    if "segregating_element" in facets:
        yield (
            "Segregation in alloys was tested on one facet, by exchanging a surface atom under "
            "the adsorbate with a buried atom of another element."
        )


def _select_usable_tables(analysis: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    materials = analysis.tables["materials"].query("status == 'ok'")
    facets = analysis.tables.get("facets", pd.DataFrame({"material": []}))
    return materials, facets[facets["material"].isin(materials["material"])]


def _get_column_remarks(materials: pd.DataFrame, column: str) -> Remarks:
    """Return the non-empty values of `column`, which format 1 and user tables may omit."""
    texts = materials.reindex(columns=["material", column]).fillna("")
    return [(name, text) for name, text in texts.to_numpy() if text]


def _is_user_slab(facets: pd.DataFrame) -> pd.Series:
    """Return a mask of user slabs, which alone have no surface energy and no slab count."""
    return facets.reindex(columns=["surface_energy", "slabs", "strain"]).isna().all(axis=1)


def _generate_segregation_caveats(doped: pd.DataFrame) -> Iterator[Caveat]:
    if doped.empty:
        return

    def describe_facet(facet: dict) -> str:
        clean, adsorbed = facet["segregation_energy"], facet["segregation_energy_adsorbed"]
        text = f"{facet['facet']} " + (
            "unknown" if pd.isna(clean) else f"{format_number(clean)} eV"
        )
        if pd.notna(adsorbed):
            adsorbate = format_adsorbate_label(facet["segregation_adsorbate"])
            text += f", with {adsorbate} {format_number(adsorbed)} eV"
        return text

    energies = doped[["segregation_energy", "segregation_energy_adsorbed"]]
    is_surface_stable = energies.max(axis=1).lt(0).groupby(doped["material"]).transform("all")
    text = (
        "Each energy is that with the dopant in the surface, less that with it just beneath: where "
        "it is positive, the dopant prefers the subsurface layer. It is the model's, "
        "uncorrected, and unknown where a slab has too few free layers. Aggregation of dopants "
        "is not considered."
    )
    if remarks := _describe_facets_by_material(doped[~is_surface_stable], describe_facet):
        title = "The dopant may sink below the surface"
        yield Caveat(
            "warn", f"{title} in {format_count(len(remarks), 'material')}", text, remarks, title
        )
    if remarks := _describe_facets_by_material(doped[is_surface_stable], describe_facet):
        title = "The dopant stays in the surface"
        yield Caveat(
            "fine", f"{title} in {format_count(len(remarks), 'material')}", text, remarks, title
        )


def _describe_facets_by_material(
    facets: pd.DataFrame, describe_facet: Callable[[dict], str]
) -> Remarks:
    return [
        (str(name), "; ".join(map(describe_facet, rows.to_dict("records"))))
        for name, rows in facets.groupby("material", sort=False)
    ]


def _generate_random_alloy_caveats(analysis: Analysis, facets: pd.DataFrame) -> Iterator[Caveat]:
    if facets.empty:
        return
    tolerance = analysis.screening.provenance["settings"]["random_alloys"]["tolerance"]

    def describe_facet(facet: dict) -> str:
        error = facet["sampling_error"]
        warning = "" if error < tolerance else ", not settled: raise random_alloys.max_slabs"
        return f"{facet['facet']} {facet['slabs']:.0f} slabs, to {error:.3f} eV{warning}"

    remarks = _describe_facets_by_material(facets, describe_facet)
    yield Caveat(
        "warn",
        f"{format_count(len(remarks), 'random alloy')} without segregation",
        "Their surfaces have the bulk's composition, while a real one is richer in the elements "
        "of low surface energy, or in those that bind an adsorbate strongly. Their lowest "
        "energies are only the lowest that were sampled.",
        remarks,
        "Segregation is left out",
    )

"""Generate the methods sentences on the lattices, facets and slabs that were computed."""

from collections.abc import Iterator

import pandas as pd
from ase.cell import Cell

from aedflow.analysis.names import format_material_label
from aedflow.analysis.pipeline import Analysis
from aedflow.structures.settings import format_miller
from aedflow.text import format_count, format_list, format_truncated_list

MAX_LATTICES_LISTED = 10
MAX_FACETS_LISTED = 12
TERMINATION_DESCRIPTIONS = {
    "lowest": "the cut with the lowest surface energy was kept and, where its two terminations "
    "differ, the one that relaxes lower (a convention: both have the cut's surface energy)",
    "both_faces": "both terminations of the cut with the lowest surface energy were kept, each "
    "with half the facet's weight where they differ",
    "all": "every termination of every cut was kept, with equal fractions of the facet's weight",
}


def select_crystal_facets(analysis: Analysis) -> pd.DataFrame:
    """Return the computed facets that were cut from a crystal, rather than read as slabs."""
    facets = analysis.tables.get("facets", pd.DataFrame())
    return facets[facets.reindex(columns=["h"])["h"].notna()]


def describe_slab_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the sentences on lattice constants, facets, layers, supercells and coverage."""
    if len(facets := select_crystal_facets(analysis)):
        settings = analysis.screening.provenance["settings"]["facets"]
        yield from _describe_lattices(analysis)
        yield from _describe_facet_selection(analysis, facets)
        yield (
            f"They were cut as stoichiometric slabs at least {settings['min_thickness']:g} Å "
            f"thick, with {settings['vacuum']:g} Å of vacuum and at least "
            f"{settings['image_distance']:g} Å between periodic images; "
            f"{TERMINATION_DESCRIPTIONS[settings['terminations']]}."
        )
    facets = analysis.tables.get("facets", pd.DataFrame())
    if "layers" in facets and facets["layers"].notna().all():  # format 2 did not record them
        yield (
            f"The slabs had {_format_range(facets['layers'], '.0f')} atomic layers and "
            f"{_format_range(facets['n_atoms'], '.0f')} atoms, in supercells with sides of "
            f"{_format_range(pd.concat([facets['image_distance'], facets['cell_length']]), '.1f')} "
            "Å. One adsorbate per supercell was a coverage of "
            f"{_format_range(1 / facets['surface_atoms'], '.2f')} ML; facets.csv lists each slab."
        )


def _describe_lattices(analysis: Analysis) -> Iterator[str]:
    lattices = analysis.screening.lattices
    if not 0 < len(lattices) <= MAX_LATTICES_LISTED:
        yield "bulks.csv lists the lattice constants."
        return
    entries = []
    for name, lattice in lattices.items():
        a, b, c = (f"{length:.3f}" for length in Cell(lattice.cell).lengths())
        lengths = [f"a = {a}"]
        if b != a:
            lengths.append(f"b = {b}")
        if c != a:
            lengths.append(f"c = {c}")
        entries.append(f"{format_material_label(name)}, {', '.join(lengths)}")
    yield f"The lattice constants in Å were: {'; '.join(entries)} (bulks.csv)."


def _describe_facet_selection(analysis: Analysis, facets: pd.DataFrame) -> Iterator[str]:
    provenance = analysis.screening.provenance
    settings = provenance["settings"]["facets"]
    is_listed = facets["material"].isin(provenance.get("own_facets", [])) | bool(settings["only"])
    descriptions = []
    if not is_listed.all():
        count = format_count(facets.loc[~is_listed, "material"].nunique(), "material")
        descriptions.append(
            f"all distinct ones with Miller indices up to {settings['max_miller']} for {count}"
        )
    if len(listed := facets[is_listed]):
        millers = listed[["h", "k", "l"]].drop_duplicates().astype(int).itertuples(index=False)
        labels = format_truncated_list(list(map(format_miller, millers)), MAX_FACETS_LISTED)
        material_count = listed["material"].nunique()
        if listed.groupby(["h", "k", "l"])["material"].nunique().min() < material_count:
            labels = f"selected from {labels}"
        descriptions.append(f"{labels} for {format_count(material_count, 'material')}")
    yield f"The facets were {format_list(descriptions)}."


def _format_range(values: pd.Series, number_format: str) -> str:
    low, high = (format(value, number_format) for value in (values.min(), values.max()))
    return low if low == high else f"{low}–{high}"

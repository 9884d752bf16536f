"""Generate the report's text on stability: the candidates passed over, caveats and methods."""

from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_adsorbate_label, format_number
from aedflow.report.html.base import Caveat, to_records
from aedflow.report.views.stability import get_stability_reasons, has_stability_section, is_unstable
from aedflow.text import format_count

MAX_PASSED_OVER = 5  # materials named with their cause
MIN_SEGREGATION_ENERGY = 0.1  # eV; a smaller driving force is within the model's error


def describe_passed_over(
    analysis: Analysis, names: Sequence[str], format_name: Callable[[str], str] = str
) -> list[str]:
    """Return an entry such as "Ag: Ag dissolves ..." for the first `names`, and count the rest."""
    reasons = get_stability_reasons(analysis)
    entries = [f"{format_name(name)}: {reasons[name]}" for name in names[:MAX_PASSED_OVER]]
    if len(names) > MAX_PASSED_OVER:
        entries.append(f"{len(names) - MAX_PASSED_OVER:,} more; see stability.csv")
    return entries


def describe_stability_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the methods paragraph on stability, if any material was assessed."""
    if not has_stability_section(analysis):
        return
    yield (
        "Bulk stability was assessed from measured free energies of oxides, nitrides, carbides "
        "and hydrides (NIST-JANAF, FREED, CRC Handbook) against each alloy's formation energy, "
        "which was bounded with Miedema's model where it was not computed."
    )
    if analysis.activity and analysis.activity.reaction.is_electrochemical:
        yield "Dissolution was assessed with aqueous ions at 10⁻⁶ mol/L (SUPCRT92, Pourbaix)."
    yield (
        "Melting points of alloys are estimates. Prices (mostly of 2013) and supply risks "
        "(Gaultois et al., 2013) are those of pymatgen."
    )


def generate_stability_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Yield the caveats on unstable, unassessed, sintering and segregating materials."""
    if "stability" not in analysis.tables or not analysis.activity:
        return
    table, reasons = analysis.tables["stability"], get_stability_reasons(analysis)
    table = table[table["material"].isin(analysis.aeds.materials)]
    if len(names := table.loc[is_unstable(table), "material"]):
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'material')} unstable under reaction conditions",
            "Ranked, but not recommended: the rate is that of a surface that would not persist.",
            [(name, reasons[name]) for name in names],
            "Unstable under reaction conditions",
        )
    if len(names := table.loc[table["is_stable"].isna(), "material"]):
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'material')} of unknown stability",
            "",
            [(name, reasons[name]) for name in names],
            "Stability unknown",
        )
    table = table[~is_unstable(table)]
    yield from _generate_sintering_caveats(table)
    yield from _generate_segregation_caveats(table)


def _generate_sintering_caveats(table: pd.DataFrame) -> Iterator[Caveat]:
    if rows := to_records(table[table["is_above_tammann"].fillna(False).astype(bool)]):
        yield Caveat(
            "warn",
            f"{format_count(len(rows), 'material')} likely to sinter",
            "The reaction runs above the Tammann temperature, estimated from the melting point.",
            [(row["material"], f"{row['tammann_temperature']:.0f} K") for row in rows],
            "Likely to sinter",
        )


def _generate_segregation_caveats(table: pd.DataFrame) -> Iterator[Caveat]:
    remarks = [
        (
            row["material"],
            f"{row['segregating_element']} under "
            f"{format_adsorbate_label(row['segregation_adsorbate'])}, "
            f"{format_number(row['segregation_energy'])} eV",
        )
        for row in to_records(table[table["segregation_energy"] < -MIN_SEGREGATION_ENERGY])
    ]
    if remarks:
        yield Caveat(
            "warn",
            f"{format_count(len(remarks), 'alloy')} with adsorbate-induced segregation",
            "A buried element would move to the surface, which then differs from the computed one.",
            remarks,
            "Segregates under adsorbates",
        )

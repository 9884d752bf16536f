"""Generate the caveats and methods on the relaxations with DFT."""

from collections.abc import Iterator

from aedflow.analysis.pipeline import Analysis
from aedflow.optimize.settings import VALID_STATUSES
from aedflow.report.formatting import format_adsorbate_label
from aedflow.report.html.base import Caveat, group_remarks, to_records
from aedflow.report.text.dft import get_validation_method
from aedflow.report.views.refinement import get_relaxations
from aedflow.text import format_count, format_list


def format_relaxation_outcomes(analysis: Analysis) -> str:
    """Count the relaxations by status, as in "12 kept and 1 reconstructed"."""
    counts = get_relaxations(analysis)["status"].value_counts()
    return format_list([f"{count:,} {status}" for status, count in counts.items()])


def generate_refinement_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Yield the caveats on relaxations without an energy, and on incompletely refined leaders."""
    table, method = get_relaxations(analysis), get_validation_method(analysis)
    if rows := to_records(table[~table["status"].isin(VALID_STATUSES)]):
        yield Caveat(
            "warn",
            f"{len(rows):,} of {format_count(len(table), 'relaxation')} with {method} gave no "
            "energy",
            "A failed or unconverged configuration keeps its corrected energy; any other is "
            "discarded. refinement.csv has the reasons.",
            group_remarks(
                (
                    row["material"],
                    f"{format_adsorbate_label(row['adsorbate'])} on {row['facet']} {row['status']}",
                )
                for row in rows
            ),
            f"A {method} relaxation gave no energy",
        )
    if names := analysis.screening.provenance.get("refinement", {}).get("unrefined"):
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'leading material')} not completely refined",
            f"The budget or a failure left states that determine the rank without a {method} "
            "relaxation. They have corrected energies.",
            [(name, "") for name in names],
            "Not completely refined",
        )


def describe_refinement_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the methods sentences on the relaxations that ran."""
    if (table := get_relaxations(analysis)).empty:
        return
    settings = analysis.screening.provenance["settings"]["validation"]
    states = "rate-controlling" if analysis.activity else "lowest-energy"
    yield (
        f"The {states} states of the leading materials and any references, "
        f"{format_count(len(table), 'configuration')} on "
        f"{format_count(table['material'].nunique(), 'material')}, and their clean slabs were "
        f"relaxed with {get_validation_method(analysis)} from the model's minima to "
        f"{settings['refine_fmax']:g} eV/Å, with a new ranking after each round "
        f"({format_relaxation_outcomes(analysis)})."
    )

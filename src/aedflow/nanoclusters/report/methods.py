"""Generate the methods paragraph on a nanocluster study's CP2K calculations."""

from aedflow.nanoclusters.report.results import NanoclusterResults
from aedflow.text import format_count


def describe_cp2k_methods(results: NanoclusterResults) -> str:
    """Return the paragraph on the CP2K settings, or "" if CP2K computed no energy."""
    settings, cp2k = results.settings, results.settings.cp2k
    rows = [
        row for row in results.clusters.values() if settings.sets[row["set"]].build != "labelled"
    ]
    if settings.labels != "cp2k" or not rows:
        return ""
    sentences = [
        "CP2K computed single points at those geometries, with GTH pseudopotentials, cutoffs of "
        f"{cp2k.cutoff:g} and {cp2k.relative_cutoff:g} Ry, and at least {cp2k.vacuum:g} Å between "
        "periodic images."
    ]
    if smeared_count := sum(row["without_spin"] for row in rows):
        sentences.append(
            f"On {format_count(smeared_count, 'cluster')}, they had no spin polarization, and "
            f"Fermi smearing at {cp2k.electronic_temperature:g} K, extrapolated to 0 K."
        )
    if any(row["formula"] and not row["without_spin"] for row in rows):
        subject = "The others" if smeared_count else "They"
        states = format_count(cp2k.spin_states, "multiplicity", "multiplicities")
        sentences.append(
            f"{subject} were spin-polarized, and took the lowest energy of the first {states}."
        )
    if settings.counterpoise and any(row["sites"] for row in rows):
        sentences.append("Relaxed sites had a counterpoise correction for the cluster.")
    return " ".join(sentences)

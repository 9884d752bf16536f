"""Collect the caveats of a screening's report, in order of importance."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import pandas as pd

from aedflow.analysis.lowest_energy import find_low_energy_anomalies
from aedflow.analysis.pipeline import Analysis
from aedflow.analysis.selection import REJECTED_STATUSES
from aedflow.optimize.settings import RECONSTRUCTION_THRESHOLD
from aedflow.report.formatting import (
    VALIDATION_STATUS_LABELS,
    format_adsorbate_label,
    format_number,
    format_percent,
)
from aedflow.report.html.base import Caveat, group_remarks
from aedflow.report.text import dft
from aedflow.report.text.activity_caveats import generate_activity_caveats
from aedflow.report.text.dft import generate_spin_caveats
from aedflow.report.text.refinement import generate_refinement_caveats
from aedflow.report.text.stability import generate_stability_caveats
from aedflow.report.text.surfaces import generate_surface_caveats
from aedflow.report.text.transition_states import generate_transition_state_caveats
from aedflow.report.views.outliers import compute_inlier_ranges, select_outlier_rows
from aedflow.report.views.ranking import (
    find_most_active,
    find_most_similar,
    sort_materials_by_priority,
)
from aedflow.text import format_count, format_list

MAX_TITLES_SHOWN = 4  # in the terminal
MIN_ENERGY_COUNT = 5
MIN_CLUSTER_SUPPORT = 0.5
MAX_REJECTED_FRACTION = 0.2
MAX_ACCEPTABLE_ERROR = 0.15  # eV


def get_unranked_reason(analysis: Analysis) -> str:
    """Return why no candidate is ranked by similarity, or "" if any is."""
    qualifier = " by AED similarity" if analysis.activity else ""
    if not analysis.aeds.materials:
        return "No material is usable: all failed or were excluded."
    if not analysis.settings.references:
        return f"No known catalyst was named for comparison, so nothing is ranked{qualifier}."
    if not analysis.references:
        return f"None of the known catalysts is usable, so nothing is ranked{qualifier}."
    if analysis.tables["candidates"].empty:
        return "Every usable material is a known catalyst, so nothing is left to rank."
    return ""


def collect_caveats(analysis: Analysis) -> list[Caveat]:
    """Return all caveats, warnings first, each with its materials sorted by priority."""
    caveats = [
        _build_model_caveat(analysis),
        *_generate_second_model_caveats(analysis),
        *(_generate_validation_caveats(analysis) if analysis.is_study else []),
        *_generate_correction_caveats(analysis),
        *generate_refinement_caveats(analysis),
        *_generate_exclusion_caveats(analysis),
        *_generate_rank_caveats(analysis),
        *generate_stability_caveats(analysis),
        *_generate_outlier_caveats(analysis),
        *generate_spin_caveats(analysis),
        *generate_surface_caveats(analysis),
        *_generate_rejection_caveats(analysis),
        *_generate_low_anomaly_caveats(analysis),
        *_generate_empty_facet_caveats(analysis),
        *_generate_reconstruction_caveats(analysis),
        *_generate_low_support_caveats(analysis),
        *generate_activity_caveats(analysis),
        *generate_transition_state_caveats(analysis),
    ]
    priority = {name: index for index, name in enumerate(sort_materials_by_priority(analysis))}
    caveats.sort(key=lambda caveat: caveat.level == "fine")
    return [
        replace(caveat, materials=sorted(caveat.materials, key=lambda entry: priority[entry[0]]))
        for caveat in caveats
    ]


def format_caveat_summary(analysis: Analysis) -> list[str]:
    """Return the terminal's line on the caveats of a screening, if it has any."""
    return format_caveat_titles(collect_caveats(analysis))


def format_caveat_titles(caveats: list[Caveat]) -> list[str]:
    """Return a line with the titles of the first warnings among `caveats`, if there are any."""
    titles = [caveat.title for caveat in caveats if caveat.level != "fine"]
    if len(titles) > MAX_TITLES_SHOWN:
        titles[MAX_TITLES_SHOWN:] = [f"{len(titles) - MAX_TITLES_SHOWN} more in the report"]
    return [f"Caveats: {'; '.join(titles)}."] if titles else []


def _build_model_caveat(analysis: Analysis) -> Caveat:
    model, assumed_error = analysis.screening.provenance.get("model"), analysis.assumed_error
    emaes = analysis.tables["materials"].query("status == 'ok'")["emae"]
    remark = ""
    if analysis.screening.correction:
        remark = "The ranks' intervals include each energy's uncertainty."
    elif analysis.settings.clustering.distance == "shape":
        remark = "With the shape distance, the similarity intervals omit the energies' error."
    elif emaes.isna().any() and analysis.settings.resampling.samples:
        remark = "For materials that were not validated, the" if emaes.notna().any() else "The"
        if assumed_error:
            remark += f" ranks' intervals assume an error of {assumed_error:g} eV."
        else:
            remark += (
                " ranks' intervals assume exact energies, and are too narrow; set model_error."
            )
    if model is None:
        return Caveat("warn", "Energies from elsewhere", f"Their method is unknown here. {remark}")
    error = model.get("error")
    is_accurate = error is not None and error <= MAX_ACCEPTABLE_ERROR
    title = f"Model: {model['name']} ({model['theory']})"
    return Caveat("fine" if is_accurate else "warn", title, f"{model['known_error']} {remark}")


def _generate_second_model_caveats(analysis: Analysis) -> Iterator[Caveat]:
    if model := analysis.screening.provenance.get("validation_model"):
        yield Caveat(
            "warn",
            "No DFT validation",
            f"The energies were checked against a second model, {model['name']} "
            f"({model['theory']}), whose own error the correction cannot remove. "
            f"{model['known_error']}",
        )


def _generate_correction_caveats(analysis: Analysis) -> Iterator[Caveat]:
    if (samples := dft.get_correction_samples(analysis)).empty:
        return
    method = dft.get_validation_method(analysis)
    is_accurate = dft.compute_correction_errors(samples)[1] <= MAX_ACCEPTABLE_ERROR
    yield Caveat("fine" if is_accurate else "warn", *dft.summarize_correction(analysis))
    if large_force_materials := dft.find_materials_with_large_forces(analysis):
        yield Caveat(
            "warn",
            f"{format_count(len(large_force_materials), 'material')} with large {method} forces",
            "The relaxation energy is too large to estimate from one set of forces. The "
            f"uncertainties allow for that, but relax these with {method} before you rely on them.",
            large_force_materials,
            f"Has large {method} forces",
        )
    if outliers := dft.find_outliers(analysis):
        yield Caveat(
            "warn",
            f"{format_count(len(outliers), f'{method} sample')} left out of the fit",
            "Such an outlier lies far from what all the others predict, and corrects nothing. "
            "Check its calculation: if it is right, the model fails at that configuration.",
            group_remarks(outliers),
            f"A {method} sample is an outlier",
        )


def _generate_exclusion_caveats(analysis: Analysis) -> Iterator[Caveat]:
    materials = analysis.tables["materials"]
    for status in ("failed", "excluded"):
        if len(rows := materials[materials["status"] == status]):
            title = f"{format_count(len(rows), 'material')} {status}"
            reasons = list(zip(rows["material"], rows["reason"], strict=True))
            level: Literal["bad", "warn"] = "bad" if status == "failed" else "warn"
            yield Caveat(level, title, "", reasons, status.capitalize())
    if analysis.notes:
        yield Caveat("warn", "Left out", " ".join(analysis.notes))


def _generate_validation_caveats(analysis: Analysis) -> Iterator[Caveat]:
    materials, method = analysis.tables["materials"], dft.get_validation_method(analysis)
    usable = materials[materials["status"] == "ok"]
    counts = materials["validation"].value_counts()
    if set(counts.index) <= {"none"} and materials["emae"].isna().all():
        yield Caveat("warn", "Not validated", f"No energy here has been checked against {method}.")
    else:
        unvalidated = usable[~usable["validation"].isin(["passed", "refined"])]
        status_counts = [
            f"{counts[status]} {label}"
            for status, label in VALIDATION_STATUS_LABELS.items()
            if status in counts
        ]
        status_labels = unvalidated["validation"].map(VALIDATION_STATUS_LABELS)
        yield Caveat(
            "warn" if len(unvalidated) else "fine",
            f"{method} checks passed by {len(usable) - len(unvalidated):,} of "
            + format_count(len(usable), "usable material"),
            f"Of all materials: {format_list(status_counts)}.",
            list(zip(unvalidated["material"], status_labels, strict=True)),
            f"Has not passed a {method} check",
        )


def _generate_rank_caveats(analysis: Analysis) -> Iterator[Caveat]:
    remarks = defaultdict(list)
    for measure, candidate in [
        ("activity", find_most_active(analysis)),
        ("AED similarity", find_most_similar(analysis)),
    ]:
        if candidate and candidate.interval and candidate.is_rank_uncertain:
            worst_rank = f"{candidate.interval[1]:,} of {candidate.ranked_count:,}"
            remarks[candidate.name].append(f"may rank as low as {worst_rank} by {measure}")
    if remarks:
        yield Caveat(
            "warn",
            "The ranking is not settled",
            "Within the uncertainty, other materials may come first.",
            [(name, "; ".join(details)) for name, details in remarks.items()],
            "Its rank is not settled",
        )


def _generate_outlier_caveats(analysis: Analysis) -> Iterator[Caveat]:
    if (outliers := select_outlier_rows(analysis.kept_configurations, analysis)).empty:
        return
    inlier_ranges, remarks = compute_inlier_ranges(analysis), defaultdict(list)
    ranges = [
        f"{count:,} of {format_adsorbate_label(str(name))} outside "
        + " to ".join(format_number(bound, 0) for bound in inlier_ranges[str(name)])
        + " eV"
        for name, count in outliers["adsorbate"].value_counts().items()
    ]
    for (material, adsorbate), energies in outliers.groupby(["material", "adsorbate"])["energy"]:
        center = sum(inlier_ranges[str(adsorbate)]) / 2
        farthest = format_number(max(energies, key=lambda energy: abs(energy - center)))
        location = f"{'as far out as' if len(energies) > 1 else 'at'} {farthest} eV"
        remarks[str(material)].append(
            f"{len(energies):,} of {format_adsorbate_label(str(adsorbate))}, {location}"
        )
    yield Caveat(
        "warn",
        f"{format_count(len(outliers), 'energy', 'energies')} far from all others",
        f"The whole study has {format_list(ranges)}. Such an energy often comes from a failed "
        "calculation. They count in every number and rank, but lie outside the figures' axes.",
        [(name, "; ".join(details)) for name, details in remarks.items()],
        "Has energies far from all others",
    )


def _generate_rejection_caveats(analysis: Analysis) -> Iterator[Caveat]:
    counts = analysis.screening.configurations["status"].value_counts()
    if not (rejected_counts := counts[counts.index.isin(REJECTED_STATUSES)]).any():
        return
    usable = analysis.tables["materials"].query("status == 'ok'").set_index("material")
    high_fractions = usable["anomaly_share"][usable["anomaly_share"] > MAX_REJECTED_FRACTION]
    breakdown = format_list([f"{count:,} {status}" for status, count in rejected_counts.items()])
    yield Caveat(
        "warn"
        if len(high_fractions) or rejected_counts.sum() > MAX_REJECTED_FRACTION * counts.sum()
        else "fine",
        f"{rejected_counts.sum():,} of {counts.sum():,} relaxations gave no usable energy",
        f"In the whole study there are {breakdown}. None is in an AED.",
        [
            (str(name), f"{format_percent(fraction)} of its relaxations")
            for name, fraction in high_fractions.items()
        ],
        "Many of its relaxations were discarded",
    )


def _generate_low_anomaly_caveats(analysis: Analysis) -> Iterator[Caveat]:
    anomalies = find_low_energy_anomalies(
        analysis.screening.configurations, analysis.tables["lowest"]
    )
    remarks = defaultdict(list)
    for row in anomalies.to_dict("records"):
        location = f" on {row['facet']}" if row.get("facet") else ""
        description = f"{row['status']}, {row['gap']:.2f} eV lower"
        remarks[row["material"]].append(
            f"{format_adsorbate_label(row['adsorbate'])}{location}: {description}"
        )
    if remarks:
        yield Caveat(
            "warn",
            f"{format_count(len(remarks), 'material')} where a discarded result is the lowest",
            "There the energy is lower if the adsorbate dissociates, moves subsurface or "
            "reconstructs the surface than in any configuration of the AED.",
            [(name, "; ".join(details)) for name, details in remarks.items()],
            "A discarded result lies below all kept ones",
        )


def _generate_empty_facet_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Flag AEDs that omit a facet, which the fraction of rejected configurations may not show."""
    if not analysis.is_study or not analysis.compared_adsorbates or "facets" not in analysis.tables:
        return
    filled = analysis.tables["aed_facets"][["material", "facet", "adsorbate"]]
    present = set(filled.drop_duplicates().itertuples(index=False))
    usable, remarks = set(analysis.aeds.materials), defaultdict(list)
    for material, facet in analysis.tables["facets"][["material", "facet"]].to_numpy():
        for name in analysis.compared_adsorbates:
            if material in usable and (material, facet, name) not in present:
                remarks[material].append(f"{format_adsorbate_label(name)} on {facet}")
    if remarks:
        yield Caveat(
            "warn",
            f"{format_count(len(remarks), 'material')} with nothing kept on a facet",
            "The AED then describes the other facets alone.",
            [(name, ", ".join(pairs)) for name, pairs in remarks.items()],
            "A facet has no usable energy",
        )


def _generate_reconstruction_caveats(analysis: Analysis) -> Iterator[Caveat]:
    facets = analysis.tables.get("facets", pd.DataFrame())
    if "reconstruction" not in facets:
        return
    facets = facets[facets["material"].isin(analysis.aeds.materials)]
    reconstructed = facets[facets["reconstruction"] > RECONSTRUCTION_THRESHOLD].groupby(
        "material", sort=False
    )
    if len(reconstructed):
        consequence = (
            ""
            if analysis.screening.provenance["settings"]["starts"]["every_site"]
            else " With starts.every_site off, only the sites of the ideal facet were "
            "sampled, so its lowest energy may be missed."
        )
        yield Caveat(
            "warn",
            f"{format_count(len(reconstructed), 'material')} with a reconstructed facet",
            "Energies there refer to a clean surface that has lost its symmetry, which may be the "
            f"model's error.{consequence}",
            [(str(name), ", ".join(rows["facet"])) for name, rows in reconstructed],
            "A facet reconstructed",
        )


def _generate_low_support_caveats(analysis: Analysis) -> Iterator[Caveat]:
    table = analysis.tables["statistics"]
    min_counts = (
        table[table["adsorbate"].isin(analysis.compared_adsorbates)]
        .groupby("material")["count"]
        .min()
    )
    if len(undersampled := min_counts[min_counts < MIN_ENERGY_COUNT]):
        yield Caveat(
            "warn",
            f"{format_count(len(undersampled), 'material')} with few energies",
            f"An AED of fewer than {MIN_ENERGY_COUNT} is coarse, "
            "and resampling understates its error.",
            [(str(name), "") for name in undersampled.index],
            "Rests on few energies",
        )
    support, materials = analysis.tables["clusters"]["support"], analysis.tables["materials"]
    if unsupported_count := int((support < MIN_CLUSTER_SUPPORT).sum()):
        members = materials.loc[materials["cluster_support"] < MIN_CLUSTER_SUPPORT, "material"]
        yield Caveat(
            "fine",
            f"{unsupported_count} of {len(support)} clusters of similar materials have low support",
            "Fewer than half of the resamples form the same cluster.",
            [(name, "") for name in members],
            "Its cluster has low support",
        )

"""Summarize the top candidates and their uncertainty, without glossary terms."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from aedflow.analysis.names import format_facet_label, format_material_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import (
    format_chemistry,
    format_number,
    format_percent,
    format_rank_interval,
)
from aedflow.report.html.base import Conclusion, Finding, to_records
from aedflow.report.text import dft
from aedflow.report.text.activity import describe_solvation
from aedflow.report.text.caveats import get_unranked_reason
from aedflow.report.text.rates import (
    compare_with_reference,
    format_activity_summary,
    format_rate_with_interval,
    is_interval_above,
)
from aedflow.report.text.stability import describe_passed_over
from aedflow.report.views.activity import (
    compare_rankings,
    find_reference_material,
    has_selectivity,
    select_ranked_materials,
    select_unsolved_facets,
)
from aedflow.report.views.ranking import (
    TopCandidate,
    find_most_active,
    find_most_similar,
    find_passed_over,
)
from aedflow.report.views.stability import is_unstable
from aedflow.text import format_count, format_list, format_truncated_list

MAX_CANDIDATES_SHOWN = 5  # candidates, in the terminal


def build_conclusion(analysis: Analysis) -> Conclusion:
    """Build the conclusion from the top candidates by activity and by similarity."""
    most_active, most_similar = find_most_active(analysis), find_most_similar(analysis)
    findings = []
    if most_active:
        findings.append(_build_activity_finding(analysis, most_active))
    if most_similar:
        findings.append(_build_similarity_finding(analysis, most_similar))
    remarks = (
        [*_describe_ranking_agreement(analysis), _describe_accuracy(analysis)]
        if analysis.aeds.materials
        else []
    )
    if "validation_model" in analysis.screening.provenance:
        remarks.append(f"{dft.get_validation_method(analysis)} is a second model, and not DFT.")
    passed_over = _find_passed_over(analysis, 1, include_tested=False)
    if passed_over:
        entries = "; ".join(describe_passed_over(analysis, passed_over, format_material_label))
        remarks.insert(0, f"Passed over as unstable under reaction conditions. {entries}.")
    headline = _format_headline(analysis, most_active, most_similar, passed_over)
    return Conclusion(headline, findings, remarks)


def format_best_candidates(analysis: Analysis) -> list[str]:
    """Return the summary lines that are printed at the end of a run."""
    lines = list(_generate_activity_lines(analysis))
    if reason := get_unranked_reason(analysis):
        lines.append(reason)
    elif rows := _select_recommended(analysis.tables["candidates"].dropna(subset="rank")):
        lines.append("The candidates most like a reference catalyst:")
        for row in rows:
            line = f"{row['rank']:3.0f}. {row['material']}, like {row['nearest_reference']}"
            if row["rank_low"] is not None:
                line += " " + format_rank_interval(row["rank_low"], row["rank_high"])
            lines.append(line)
    if names := _find_passed_over(analysis, MAX_CANDIDATES_SHOWN, include_tested=True):
        lines.append("Passed over as unstable under reaction conditions:")
        lines += [f"     {entry}" for entry in describe_passed_over(analysis, names)]
    return lines


def _generate_activity_lines(analysis: Analysis) -> Iterator[str]:
    if not (activity := analysis.activity):
        return
    if rows := _select_recommended(select_ranked_materials(analysis)):
        yield "The most active candidates and references, by turnover frequency:"
        for row in rows:
            tag = " (reference)" if row["reference"] else ""
            summary = format_activity_summary(activity, row)
            if row["is_stable"] is None:
                summary += ", stability unknown"
            yield f"{row['activity_rank']:3.0f}. {row['material']}{tag}: {summary}"
    if solvation := describe_solvation(activity.reaction):
        yield solvation
    if names := list(activity.unranked_materials):
        yield f"No rate for {format_truncated_list(names)}; materials.csv has the reason."
    unsolved = select_unsolved_facets(activity)[["material", "facet"]].to_numpy()
    if labels := [format_facet_label(material, facet) for material, facet in unsolved]:
        yield f"No steady state was found on {format_truncated_list(labels)}."


def _select_recommended(ranked: pd.DataFrame) -> list[dict[str, Any]]:
    return to_records(ranked[~is_unstable(ranked)].head(MAX_CANDIDATES_SHOWN))


def _find_passed_over(analysis: Analysis, count: int, include_tested: bool) -> list[str]:
    """Return the unstable materials among the first `count` recommended by either ranking."""
    if not analysis.activity:
        return []
    names = []
    for table_name, column in [("materials", "activity_rank"), ("candidates", "rank")]:
        table = analysis.tables[table_name]
        if not include_tested:
            table = table[~table["tested"].astype(bool)]
        names += find_passed_over(table, column, count)
    return list(dict.fromkeys(names))


def _format_headline(
    analysis: Analysis,
    most_active: TopCandidate | None,
    most_similar: TopCandidate | None,
    passed_over: list[str],
) -> str:
    top_candidates = [candidate for candidate in (most_active, most_similar) if candidate]
    if not top_candidates and passed_over:
        return "No material is recommended: every new one is unstable under reaction conditions."
    if not top_candidates:
        return get_unranked_reason(analysis) or "You have tried every ranked material already."
    if most_active and most_similar and most_active.name == most_similar.name:
        label = format_material_label(most_active.name)
        headline = f"{label} is both the most active and the most like a known catalyst"
    else:
        claims = []
        if most_active:
            claims.append(f"{format_material_label(most_active.name)} is the most active")
        if most_similar:
            claims.append(
                f"{format_material_label(most_similar.name)} is the most like a known catalyst"
            )
        headline = ", and ".join(claims)
    restrictions = []
    if analysis.tables["materials"]["tested"].any():
        restrictions.append("not yet tried")
    if passed_over:
        restrictions.append("not known to be unstable")
    if restrictions:
        headline = f"Of the materials {format_list(restrictions)}, {headline}"
    reference = find_reference_material(analysis) if most_active else None
    if most_active and reference and is_interval_above(reference, most_active.row):
        labels = [format_material_label(name) for name in (most_active.name, reference["material"])]
        headline += ". However, {} is slower than {}".format(*labels)
    if all(
        candidate.ranked_count > 1 and candidate.interval == (1, candidate.ranked_count)
        for candidate in top_candidates
    ):
        return f"{headline}. But the uncertainty is too large to tell the materials apart."
    if any(candidate.is_rank_uncertain or candidate.tie_count for candidate in top_candidates):
        return f"{headline}. The order is not settled, so take the top ranks as a shortlist."
    return f"{headline}."


def _build_activity_finding(analysis: Analysis, candidate: TopCandidate) -> Finding:
    assert analysis.activity
    activity, row = analysis.activity, candidate.row
    sentences = [f"Its turnover frequency is {format_rate_with_interval(row)}."]
    if row.get("overpotential") is not None:
        overpotential = format_number(row["overpotential"])
        sentences.insert(0, f"Its overpotential is {overpotential} V.")
    if reference := find_reference_material(analysis):
        sentences.append(compare_with_reference(row, reference))
    detail = ""
    if (
        has_selectivity(activity)
        and not row["consumes_byproducts"]
        and row["selectivity"] is not None
    ):
        product = format_chemistry(activity.reaction.product)
        detail = f"{format_percent(row['selectivity'])} selective to {product}"
    if step := row["limiting_step"]:
        label = format_material_label(candidate.name)
        sentences.append(f"The rate-controlling step on {label} is {format_chemistry(step)}.")
    return Finding(
        "Most active",
        candidate.name,
        detail,
        " ".join(sentences),
        " ".join(_describe_rank(candidate)),
        candidate.runners_up,
        "activity",
    )


def _build_similarity_finding(analysis: Analysis, candidate: TopCandidate) -> Finding:
    reference = format_material_label(candidate.row["nearest_reference"])
    if analysis.settings.clustering.distance == "shape":
        rationale = (
            f"Its adsorption energies are spread like those on {reference}, though they may lie far"
        )
        rationale += " from them."
    else:
        rationale = f"Its adsorption energies differ from those on {reference} by"
        rationale += f" {format_number(candidate.row['distance'])} eV on average."
    measure, rank_note = "Most like a known catalyst", " ".join(_describe_rank(candidate))
    return Finding(
        measure,
        candidate.name,
        f"like {reference}",
        rationale,
        rank_note,
        candidate.runners_up,
        "candidates",
    )


def _describe_rank(candidate: TopCandidate) -> Iterator[str]:
    if candidate.ranked_count == 1:
        yield "It is the only material in this ranking."
        return
    behind = ""
    if candidate.higher_ranked:
        labels = [format_material_label(name) for name in candidate.higher_ranked]
        behind = f", behind {format_truncated_list(labels)}"
    tied = (
        f", tied with {format_count(candidate.tie_count, 'other')}" if candidate.tie_count else ""
    )
    yield f"It ranks {candidate.rank:,} of {candidate.ranked_count:,}{behind}{tied}."
    if candidate.interval is None:
        yield "The uncertainty of that rank was not estimated."
    elif candidate.interval[0] == candidate.interval[1]:
        yield "It keeps that rank within the uncertainty."
    else:
        yield "Within the uncertainty, it may rank from {:,} to {:,}.".format(*candidate.interval)


def _describe_ranking_agreement(analysis: Analysis) -> Iterator[str]:
    if (agreement := compare_rankings(analysis)) and agreement.top_count > 1:
        rank_phrase = f"among the first {agreement.top_count} by both measures"
        if agreement.shared_candidates:
            verb = "are" if len(agreement.shared_candidates) > 1 else "is"
            labels = [format_material_label(name) for name in agreement.shared_candidates]
            yield f"Known catalysts aside, {format_list(labels)} {verb} {rank_phrase}."
        else:
            yield f"Known catalysts and unstable materials aside, none is {rank_phrase}."


def _describe_accuracy(analysis: Analysis) -> str:
    provenance, error = analysis.screening.provenance, analysis.assumed_error
    method = dft.get_validation_method(analysis)
    source = "The energies were read from " + provenance.get("source", "a table")
    if analysis.is_study:
        source = f"The energies come from the model {provenance['model']['name']}"
    if len(samples := dft.get_correction_samples(analysis)):
        model_mae, held_out_mae = dft.compute_correction_errors(samples)
        count = format_count(len(samples), f"{method} calculation")
        if relaxed_count := int(samples["is_relaxed"].sum()):
            count += f", including {format_count(relaxed_count, 'relaxation')}"
        if dft.is_correction_applied(analysis):
            return (
                f"{source}, and were corrected with {count}. "
                f"Their mean absolute error on held-out samples is {held_out_mae:.2f} eV."
                + dft.describe_error_scope(analysis)
            )
        return (
            f"{source}, and were not corrected. "
            f"Their mean absolute error is {model_mae:.2f} eV on {count}."
            + dft.describe_error_scope(analysis)
        )
    emaes = analysis.tables["materials"].query("status == 'ok'")["emae"].dropna()
    if len(emaes):
        return (
            f"{source}. On the {format_count(len(emaes), 'usable material')} that {method} "
            f"checked, their mean absolute error is {emaes.mean():.2f} eV."
        )
    validation_note = f", and none was checked against {method}" if analysis.is_study else ""
    if analysis.screening.correction:
        return f"{source}{validation_note}. Each came with its uncertainty."
    if error:
        return f"{source}{validation_note}. Their error is taken to be {error:g} eV."
    return (
        f"{source}{validation_note}. "
        "Their error is not known, so the rank intervals are too narrow."
    )

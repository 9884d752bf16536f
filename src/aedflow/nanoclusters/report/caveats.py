"""Collect the caveats of the nanocluster report."""

from collections.abc import Iterator

from aedflow.nanoclusters.report.results import NanoclusterResults
from aedflow.nanoclusters.report.tables import (
    HELD_OUT_CLUSTERS_LABEL,
    RELAXED_SITES_LABEL,
    TEST_POINTS_LABEL,
    compute_accuracy_metrics,
)
from aedflow.report.formatting import format_percent
from aedflow.report.html.base import Caveat
from aedflow.text import format_count, format_list

MIN_DISTINCT_SITES = 10  # with fewer, one site is over a tenth of a cluster's sites


def collect_caveats(results: NanoclusterResults) -> list[Caveat]:
    """Collect the caveats about the energy sources, the clusters and the labels."""
    limitations = "Relaxation of the cluster and repulsion between H atoms are neglected."
    return [
        *_iter_source_caveats(results),
        *_iter_cluster_caveats(results),
        *_iter_labeling_caveats(results),
        *_iter_regression_caveats(results),
        Caveat(
            "fine", "One H at a time, on a frozen cluster", f"{limitations} No barrier is computed."
        ),
    ]


def describe_bias(results: NanoclusterResults, bias: float) -> str:
    """Return a sentence on the model's `bias` in eV, computed minus true."""
    direction = "strongly" if bias < 0 else "weakly"
    return f"On metal surfaces, {results.card.name} binds H {abs(bias):g} eV too {direction}."


def _iter_source_caveats(results: NanoclusterResults) -> Iterator[Caveat]:
    card, settings = results.card, results.settings
    if results.is_labeled_by_model:
        yield Caveat(
            "warn",
            "The energies are a force field's, not DFT",
            f"They come from {card.name}. {card.known_error} Its error on clusters may be larger. "
            "The errors of learning are against these energies, not against DFT.",
        )
    elif any(set_result.planned.clusters for set_result in results.set_results):
        text = (
            f"{card.name} relaxed the clusters and sites, and CP2K computed their energies as "
            "single points."
        )
        if settings.counterpoise:
            text += " Sites have a counterpoise correction, which scans and predictions lack."
        yield Caveat("warn", "The geometries are a force field's", text)
    if biased_sets := [name for name, error in results.errors.items() if error.bias]:
        bias = results.errors[biased_sets[0]].bias
        yield Caveat(
            "warn",
            "ΔG is corrected for the force field's bias",
            f"{describe_bias(results, bias)} In {format_list(biased_sets)}, every ΔG has that "
            "bias removed, and every ΔE keeps it. The bias on clusters may differ.",
        )
    ranked_sets = {row["set"] for row in results.ranked_clusters}
    if (
        len({result.planned.labels for result in results.set_results if result.name in ranked_sets})
        > 1
    ):
        text = "The ranking mixes them, so compare only the clusters of one set."
        yield Caveat("warn", "The sets' energies have different sources", text)


def _iter_cluster_caveats(results: NanoclusterResults) -> Iterator[Caveat]:
    rows, ranked = results.clusters.values(), results.ranked_clusters
    if len(ranked) > 1 and ranked[0]["near_zero"] and ranked[0]["rank_high"] > 1:
        remark = f"may rank as low as {ranked[0]['rank_high']} of {len(ranked)}"
        text = "An error in the energies moves sites into the window and out of it."
        affected = [(ranked[0]["cluster"], remark)]
        yield Caveat(
            "warn", "The ranking is not settled", text, affected, "Its rank is not settled"
        )
    if affected := [(row["cluster"], row["reason"]) for row in rows if row["reason"]]:
        yield Caveat(
            "bad",
            f"{format_count(len(affected), 'cluster')} not ranked",
            "",
            affected,
            "Not ranked",
        )
    displacements = [(row["cluster"], row["largest_move"]) for row in rows if row["changed_shape"]]
    if affected := [
        (name, f"an atom moved {displacement:.1f} Å") for name, displacement in displacements
    ]:
        title = f"{format_count(len(affected), 'cluster')} changed shape on relaxing"
        text = "Such a cluster is no longer what its name says, and need not be the global minimum."
        yield Caveat("warn", title, text, affected, "Changed shape on relaxing")
    if affected := [(row["cluster"], "") for row in rows if row["without_spin"]]:
        title = f"{format_count(len(affected), 'cluster')} labeled without spin"
        text = (
            "CP2K used smearing. On a small flake of MoS₂, that moved energies by tenths of an eV."
        )
        yield Caveat("warn", title, text, affected, "Computed without spin")
    sparse_rows = [row for row in ranked if row["distinct_sites"] < MIN_DISTINCT_SITES]
    if affected := [
        (row["cluster"], format_count(row["distinct_sites"], "distinct site"))
        for row in sparse_rows
    ]:
        title = f"{format_count(len(affected), 'cluster')} with few distinct sites"
        text = "A single energy then changes the fraction in the window considerably."
        yield Caveat("warn", title, text, affected, "Rests on few energies")


def _iter_labeling_caveats(results: NanoclusterResults) -> Iterator[Caveat]:
    failed = results.points[results.points["reason"] != ""]
    if len(failed):
        yield Caveat(
            "bad",
            f"{format_count(len(failed), 'point')} without an energy",
            "They are left out; points.csv has each reason.",
            [
                (
                    str(name),
                    f"{format_count(len(points), 'point')}, such as: {points['reason'].iloc[0]}",
                )
                for name, points in failed.groupby("cluster", sort=False)
            ],
            "Some of its points have no energy",
        )
    for set_result in results.set_results:
        if set_result.rounds and (error := set_result.rounds[-1]["error"]) > results.target_error:
            title = f"{set_result.name} missed its target of {results.target_error:g} eV"
            yield Caveat(
                "bad", title, f"Active learning ran out of rounds or points at {error:.3f} eV."
            )


def _iter_regression_caveats(results: NanoclusterResults) -> Iterator[Caveat]:
    for set_result in results.set_results:
        failures = []
        for label in (TEST_POINTS_LABEL, HELD_OUT_CLUSTERS_LABEL, RELAXED_SITES_LABEL):
            if label not in set_result.parity_tables:
                continue
            metrics = compute_accuracy_metrics(set_result.parity_tables[label])
            if metrics["mae"] > results.target_error:
                failures.append(
                    f"On {label}, its mean absolute error is {metrics['mae']:.2f} eV, and "
                    f"{format_percent(metrics['within_uncertainty'])} of the errors are within "
                    "its own uncertainty."
                )
        if failures:
            yield Caveat(
                "warn",
                f"Predictions for {set_result.name} are off by over {results.target_error:g} eV",
                " ".join([*failures, "This affects its energy map, and not the ranking."]),
            )

"""Generate the report's paragraphs on the accuracy of a set's regression."""

from collections.abc import Iterator
from typing import Any

from aedflow.nanoclusters.report.tables import (
    HELD_OUT_CLUSTERS_LABEL,
    RELAXED_SITES_LABEL,
    TEST_POINTS_LABEL,
    ClusterSetResult,
    compute_accuracy_metrics,
)
from aedflow.text import format_count, format_list

EQUIVALENT_ERROR_RATIO = 1.1  # descriptors within this factor of the best error count as tied
DESCRIPTOR_LABELS = {  # display name and expansion
    "soap": ("SOAP", "smooth overlap of atomic positions"),
    "mbtr": ("MBTR", "many-body tensor representation"),
    "soap_mbtr": ("SOAP + MBTR", "SOAP and the many-body tensor representation, side by side"),
    "acsf_h": ("ACSF on H", "atom-centered symmetry functions of the H atom"),
    "acsf": ("ACSF", "atom-centered symmetry functions of every atom"),
    "cm_local": ("local CM", "Coulomb matrix of the atoms near H"),
    "cm": ("CM", "Coulomb matrix of the whole cluster"),
}
SAMPLING_DESCRIPTIONS = {
    "random": "if they are chosen at random",
    "farthest point": "if they are as unlike as possible",
    "active": "if active learning chooses them",
}


def describe_learning_results(set_result: ClusterSetResult, target: float | None) -> Iterator[str]:
    """Yield a paragraph each on the descriptors, the sampling strategy and transferability."""
    if not set_result.model:
        return
    yield " ".join(_describe_descriptors(set_result))
    if set_result.rounds:
        last_round, rounds = set_result.rounds[-1], format_count(len(set_result.rounds), "round")
        status = "met" if last_round["error"] <= (target or 0) else "missed"
        yield (
            f"Active learning {status} its target of {target:g} eV. After {rounds} and "
            f"{format_count(last_round['labels'], 'label')}, the error on its check points was "
            f"{last_round['error']:.3f} eV."
        )
    elif sampling_curves := set_result.experiments["sampling"]:
        errors = [
            f"{sampling_curves[strategy]['error'][-1]:.3f} eV {description}"
            for strategy, description in SAMPLING_DESCRIPTIONS.items()
        ]
        count = sampling_curves["random"]["size"][-1]
        yield f"With {count:,} labels, the error is {format_list(errors)}."
    if paragraph := " ".join(_describe_transferability(set_result)):
        yield paragraph


def _describe_descriptors(set_result: ClusterSetResult) -> Iterator[str]:
    errors = {
        DESCRIPTOR_LABELS[descriptor][0]: result["curve"]["error"][-1]
        for descriptor, result in set_result.learning_results.items()
    }
    saved = next(iter(errors))
    best, *others = sorted(errors, key=errors.__getitem__)
    if not others:
        yield f"Only the descriptor {saved} was tried."
        return
    other_errors = format_list([f"{errors[name]:.3f} for {name}" for name in others])
    yield (
        f"The best descriptor was {best}: its error is {errors[best]:.3f} eV, "
        f"against {other_errors}."
    )
    if tied := [name for name in others if errors[name] <= EQUIVALENT_ERROR_RATIO * errors[best]]:
        yield f"Its lead over {format_list(tied)} is too small to count."
    yield f"The saved model uses {saved}."


def _describe_transferability(set_result: ClusterSetResult) -> Iterator[str]:
    errors = {
        label: compute_accuracy_metrics(table)["mae"]
        for label, table in set_result.parity_tables.items()
    }
    if HELD_OUT_CLUSTERS_LABEL in errors:
        yield (
            "On clusters that it has never seen, the error is "
            f"{errors[HELD_OUT_CLUSTERS_LABEL]:.3f} eV, against "
            f"{errors[TEST_POINTS_LABEL]:.3f} on those that it learned from."
        )
    if RELAXED_SITES_LABEL in errors:
        yield f"On the relaxed sites, the error is {errors[RELAXED_SITES_LABEL]:.3f} eV."
    comparison: dict[str, Any] = set_result.experiments.get("one_against_many") or {}
    if comparison:
        yield (
            f"Learned one by one, from {comparison['points']:.0f} labels each, "
            f"{format_count(comparison['clusters'], 'cluster')} had an error of "
            f"{comparison['alone']:.3f} eV; "
            f"learned with all the others, {comparison['together']:.3f} eV."
        )

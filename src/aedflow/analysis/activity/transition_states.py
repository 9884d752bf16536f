"""Correct computed transition states, and decide which of them replace the estimated barriers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from aedflow.analysis.correction.regression import regress_errors
from aedflow.analysis.settings import BarrierChoice
from aedflow.potentials.registry.barrier_errors import (
    LINE_ERRORS,
    TYPICAL_LINE_ERROR,
    get_barrier_error,
)
from aedflow.simulation.transition_state.results import NO_BARRIER, SEARCH_FAILED, VERIFIED
from aedflow.thermo.bonds import classify_bond
from aedflow.thermo.gases import get_gas_symbols
from aedflow.thermo.reaction import Reaction
from aedflow.thermo.steps import Step

_FEATURE_COLUMNS = ["material", "facet", "bound_by", "bonded_to", "binding_site", "coordination"]
_REJECTION_REASONS = {
    "failed": "the estimate is used",
    "stated": "the table of the setting barriers states this barrier",
    "fixed": "the reaction file states this barrier",
    "estimated": "the estimate is used, since kinetics.barriers is estimated",
    "unknown error": "the estimate is used, since the error of the model's barriers is unknown",
    "larger error": "the estimate is used, since it is expected to be the more accurate",
}


def correct_transition_states(
    rows: pd.DataFrame,
    state_shifts: np.ndarray,
    provenance: Mapping[str, Any],
    formulas: Mapping[str, str],
) -> pd.DataFrame:
    """Add the columns `computed_energy`, `uncertainty` and `computed_source` to `rows`.

    `state_shifts` is the change in eV that each transition state inherits from the correction of
    its step's adsorbates. The rest of its error is regressed on the transition states' own samples.
    """
    rows = rows.assign(
        computed_energy=rows["model_energy"] + state_shifts,
        uncertainty=_get_model_error(provenance.get("model"), np.nan),
        computed_source=np.where(np.abs(state_shifts) > 1e-9, "corrected", "model"),
    )
    verified = rows[rows["status"] == VERIFIED]
    errors = verified["dft_energy"] - verified["gain"].fillna(0) - verified["computed_energy"]
    if errors.isna().all():
        return rows
    estimate = regress_errors(
        verified[_FEATURE_COLUMNS].assign(
            adsorbate=verified["step"], energy=verified["model_energy"]
        ),
        errors.to_numpy(float),
        verified["gain_uncertainty"].fillna(0).to_numpy(float),
        formulas,
    )
    # A second model in the place of DFT passes its own error on.
    reference_error = _get_model_error(provenance.get("validation_model"), 0)
    is_sample = errors.notna().to_numpy(copy=True)
    is_sample[is_sample] = ~estimate.is_outlier
    rows.loc[verified.index, "computed_energy"] += estimate.shift
    rows.loc[verified.index, "uncertainty"] = np.hypot(estimate.std, reference_error)
    rows.loc[verified.index[estimate.shift != 0], "computed_source"] = "corrected"
    rows.loc[verified.index[is_sample], "computed_source"] = "dft"
    return rows


def select_transition_states(
    rows: pd.DataFrame,
    reaction: Reaction,
    line_scatter: np.ndarray,
    is_stated: np.ndarray,
    choice: BarrierChoice,
) -> pd.DataFrame:
    """Add `estimate_uncertainty` and `is_used` to the corrected `rows`, and extend `reason`.

    `line_scatter` is each row's in eV, and `is_stated` marks those in the user's table of barriers.
    """
    steps = {step.text: step for step in reaction.steps}
    line_errors = {text: _get_line_error(steps[text], reaction) for text in rows["step"].unique()}
    rows = rows.assign(estimate_uncertainty=np.fmax(line_scatter, rows["step"].map(line_errors)))
    is_fixed = rows["step"].map(lambda text: steps[text].barrier_source == "fixed").astype(bool)
    rows.loc[is_fixed, "estimate_uncertainty"] = 0.0
    conditions = {
        "failed": rows["status"] == SEARCH_FAILED,
        "stated": is_stated,
        "fixed": is_fixed,
        "estimated": np.full(len(rows), choice == "estimated"),
        "unknown error": rows["uncertainty"].isna() & (choice == "auto"),
        "larger error": (rows["uncertainty"] >= rows["estimate_uncertainty"]) & (choice == "auto"),
    }
    rejections = np.select(
        list(conditions.values()), [_REJECTION_REASONS[name] for name in conditions], ""
    )
    reasons = [
        "; ".join(filter(None, pair)) for pair in zip(rows["reason"], rejections, strict=True)
    ]
    is_found = rows["status"].isin([VERIFIED, NO_BARRIER])
    return rows.assign(is_used=is_found & (rejections == ""), reason=reasons)


def reject_stated_transition_states(
    rows: pd.DataFrame, reaction: Reaction, line_scatter: np.ndarray, is_stated: np.ndarray
) -> pd.DataFrame:
    """Clear `is_used` in a finished study's `rows` where the user now states the barrier.

    The parameters are those of `select_transition_states`.
    """
    selected = select_transition_states(rows, reaction, line_scatter, is_stated, "computed")
    columns = ["is_used", "reason", "estimate_uncertainty"]
    return rows.assign(
        **{name: selected[name].where(rows["is_used"], rows[name]) for name in columns}
    )


def clear_barrier_choice(rows: pd.DataFrame) -> pd.DataFrame:
    """Remove what `select_transition_states` decided from a finished study's `rows`."""
    reasons = [
        "; ".join(part for part in reason.split("; ") if part not in _REJECTION_REASONS.values())
        for reason in rows["reason"]
    ]
    return rows.drop(columns="is_used").assign(reason=reasons)


def format_transition_state_summary(table: pd.DataFrame | None) -> list[str]:
    """Return a line that counts the rows of transition_states.csv, if there are any."""
    if table is None:
        return []
    counts = ", ".join(f"{count} {name}" for name, count in table["status"].value_counts().items())
    line = f"Transition states: {counts}. {table['is_used'].sum()} of {len(table)} enter the rates"
    if not table["is_used"].all():
        line += "; transition_states.csv says why the others do not"
    return [f"{line}."]


def _get_model_error(description: Mapping[str, Any] | None, default: float) -> float:
    if not description:
        return default
    return get_barrier_error(description["name"], description.get("task")) or default


def _get_line_error(step: Step, reaction: Reaction) -> float:
    """Return the error in eV of the line of `step`, on surfaces on which it was not fitted."""
    # The C-O line was measured on formate and COOH, and was fitted on CO itself.
    if step.barrier_source != "default scaling line" or step.whole in (None, "CO"):
        return TYPICAL_LINE_ERROR

    def get_symbols(name: str) -> list[str]:
        if name in reaction.species:
            return reaction.get_adsorbate_symbols(name)
        return ["H"] if name == "H" else get_gas_symbols(name)

    bond = classify_bond(str(step.whole), step.fragments, get_symbols)
    return LINE_ERRORS.get(bond, TYPICAL_LINE_ERROR)

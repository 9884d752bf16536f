"""Identify the leading materials, and the configurations that may be their lowest states."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from aedflow.analysis.correction.rate_weights import compute_rate_weights
from aedflow.analysis.inputs import ScreeningData
from aedflow.analysis.pipeline import Analysis

AED_KEY_COLUMNS = ["material", "adsorbate"]
DEFAULT_ENERGY_STD = 0.2  # eV, before there are samples
MIN_ENERGY_STD = 0.02  # eV
MIN_SPECIES_WEIGHT_FRACTION = 0.1  # of a material's rate weights, for its lowest state to count


def list_leaders(analysis: Analysis, leader_count: int | None) -> list[str]:
    """List the references, then the first `leader_count` other materials, or all if it is None.

    The order is by rate if there is a reaction, or else by AED similarity. Without either ranking,
    every usable material is a leader.
    """
    catalysts = analysis.reference_catalysts
    references = list(dict.fromkeys(map(catalysts.get_material, catalysts.names)))
    if analysis.activity and len(analysis.activity.materials):
        ranked = analysis.activity.materials["material"].tolist()
    else:
        ranked = analysis.tables["candidates"].dropna(subset="distance")["material"].tolist()
    if leader_count is None or not ranked:
        return list(dict.fromkeys([*references, *ranked, *analysis.aeds.materials]))
    return references + [name for name in ranked if name not in references][:leader_count]


def compute_leader_rate_weights(analysis: Analysis, leaders: list[str]) -> pd.DataFrame | None:
    """Return `compute_rate_weights` of those `leaders` that have a rate, or None if none has."""
    activity = analysis.activity
    ranked = [name for name in leaders if activity and name in activity.material_coverages.index]
    return compute_rate_weights(activity, ranked) if activity and ranked else None


def tabulate_lowest_states(
    analysis: Analysis, materials: list[str], rate_weights: pd.DataFrame | None
) -> pd.DataFrame:
    """Tabulate the rows of the AEDs of `materials` whose lowest state matters.

    For a material in `rate_weights`, those are the species that control its rate. The columns are
    those of `AED_KEY_COLUMNS`, `is_lowest`, `std` (eV), and `expected_decrease`: by how much the
    row is expected to lie below the AED's lowest energy, counting zero if it lies above.
    """
    table = analysis.screening.configurations
    rows = table[(table["status"] == "kept") & table["material"].isin(materials)]
    is_relevant = rows["adsorbate"].isin(analysis.aeds.adsorbates)
    if rate_weights is not None:
        adsorbates = table["adsorbate"][rate_weights["row"]].to_numpy()
        weights = rate_weights.groupby(["material", adsorbates])["weight"].sum()
        fractions = weights / weights.groupby("material").transform("sum")
        controlling = fractions.index[fractions >= MIN_SPECIES_WEIGHT_FRACTION]
        is_relevant &= ~rows["material"].isin(rate_weights["material"])
        is_relevant |= pd.MultiIndex.from_frame(rows[AED_KEY_COLUMNS]).isin(controlling)
    rows = rows[is_relevant & (rows.get("weight", 1) > 0)]
    energies = rows.groupby(AED_KEY_COLUMNS)["energy"]
    stds = get_energy_stds(analysis.screening)[rows.index]
    z_scores = (energies.transform("min") - rows["energy"]) / stds
    densities = np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)
    return rows[AED_KEY_COLUMNS].assign(
        is_lowest=rows.index.isin(energies.idxmin()),
        std=stds,
        expected_decrease=stds * (z_scores * ndtr(z_scores) + densities),
    )


def get_energy_stds(screening: ScreeningData) -> pd.Series:
    """Return the σ of each configuration's energy in eV, with a default and a positive minimum."""
    table = screening.configurations
    stated = table.reindex(columns=["uncertainty"])["uncertainty"].astype(float)
    if screening.correction:
        stated = pd.Series(screening.correction.std, table.index)
    return stated.fillna(DEFAULT_ENERGY_STD).clip(MIN_ENERGY_STD)

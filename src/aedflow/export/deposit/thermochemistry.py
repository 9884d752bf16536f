"""Split adsorption free energies into their zero-point, thermal and entropic terms."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from ase.units import invcm

from aedflow.analysis.activity.free_energies import (
    compute_free_energies,
    compute_temperature_slopes,
    impute_from_similar_sites,
)
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry
from aedflow.thermo.gases import GAS_FREQUENCIES
from aedflow.thermo.harmonic import MIN_FREQUENCY, parse_frequencies
from aedflow.thermo.reaction import Reaction


def build_thermochemistry_table(configurations: pd.DataFrame, reaction: Reaction) -> pd.DataFrame:
    """Return the terms of ΔG = ΔE + ΔZPE + ΔH − TΔS in eV, for the reaction's kept rows.

    All are relative to the reference gases at 1 bar. The index is that of `configurations`.
    """
    free_energies = compute_free_energies(configurations, reaction)
    rows = configurations.loc[free_energies.values.index]
    slopes, _ = compute_temperature_slopes(configurations, reaction, free_energies)
    entropy_terms = -reaction.temperature * slopes
    zero_point_energies = _compute_zero_point_energies(rows, reaction)
    remainders = free_energies.values - rows["energy"] - zero_point_energies + entropy_terms
    species = rows["adsorbate"].map(reaction.species)
    return pd.DataFrame(
        {
            "temperature": reaction.temperature,
            "zero_point_energy": zero_point_energies,
            "thermal_enthalpy": remainders,
            "entropy_term": entropy_terms,
            "free_energy": free_energies.values,
            "solvation": species.map(lambda entry: entry.solvation),
            "gas_correction": species.map(lambda entry: entry.correction),
        }
    )


def _compute_zero_point_energies(rows: pd.DataFrame, reaction: Reaction) -> pd.Series:
    """Compute ΔZPE. A row without frequencies is imputed as its free energy is."""
    texts = rows.get("frequencies", pd.Series("", rows.index)).fillna("")
    computed = texts[texts != ""].map(lambda text: _sum_zero_point(parse_frequencies(text)))
    energies = impute_from_similar_sites(rows, computed.reindex(rows.index).astype(float), "mean")
    for name in rows["adsorbate"].unique():
        is_adsorbate = rows["adsorbate"] == name
        energies[is_adsorbate & energies.isna()] = _sum_zero_point(
            reaction.species[name].frequencies
        )
        for gas, amount in get_gas_stoichiometry(reaction.get_adsorbate_symbols(name)).items():
            energies[is_adsorbate] -= float(amount) * _sum_zero_point(GAS_FREQUENCIES[gas])
    return energies


def _sum_zero_point(frequencies: Sequence[float] | np.ndarray) -> float:
    return float(np.maximum(frequencies, MIN_FREQUENCY).sum() * invcm / 2)

"""Derive the chemical potentials of O, N, C and H from a reaction's conditions.

Potentials are in eV per atom, against O2, N2 and H2 at 1 bar and graphite, like the formation free
energies of the solids. A reacting mixture is not in equilibrium, so each has a range.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np

from aedflow.thermo import gases
from aedflow.thermo.reaction import Reaction

SYMBOLS = ("H", "O", "N", "C")
LIQUID_WATER_RANGE = (273.15, 600.0)  # K
MIN_PRODUCT_PRESSURE = 1e-5  # bar; a lower pressure only selects initial rates


@dataclass(frozen=True)
class Environment:
    """The chemical potentials to which a material is exposed."""

    temperature: float  # K
    # Elements that the environment lacks are absent from both.
    min_potentials: dict[str, float]
    max_potentials: dict[str, float]
    undetermined_symbols: list[str]  # in the gases, but no combination of gases supplies only it
    carbon_dioxide_potential: float | None = None
    electrode_potential: float | None = None  # V vs. RHE; None for a thermal reaction
    ph: float = 0.0


def build_environment(reaction: Reaction) -> Environment:
    """Build the environment of `reaction` at its temperature, pressures, potential and pH."""
    reaction = _replace_trace_pressures(reaction)
    temperature = reaction.temperature
    gas_potentials = {
        gas: reaction.compute_chemical_potential(gas) + _compute_reference_shift(gas, temperature)
        for gas in reaction.pressures
    }
    if reaction.is_electrochemical:
        # H2 stands for protons and electrons, so that couples such as NH3/H2 follow the potential.
        gas_potentials["H2"] = -2 * get_operating_potential(reaction)
    present_symbols = {symbol for gas in gas_potentials for symbol in gases.get_gas_symbols(gas)}
    supplies = {
        symbol: _compute_supply_potentials(symbol, gas_potentials)
        for symbol in SYMBOLS
        if symbol in present_symbols
    }
    if "H2" in gas_potentials:  # H2 dissociates fast on any metal that forms a hydride
        supplies["H"] = [gas_potentials["H2"] / 2]
    if supplies.get("C"):  # carbon may deposit as graphite instead
        supplies["C"].append(min(*supplies["C"], 0.0))
    electrode_potential = None
    if reaction.is_electrochemical:
        electrode_potential = get_operating_potential(reaction)
        supplies.pop("C", None)  # carbon does not diffuse into a metal in an electrolyte
        supplies["O"] = [compute_water_free_energy(temperature) + 2 * electrode_potential]
        supplies["H"] = [min(-electrode_potential, 0.0)]  # H2 evolves at about 1 bar
    return Environment(
        temperature,
        {symbol: min(values) for symbol, values in supplies.items() if values},
        {symbol: max(values) for symbol, values in supplies.items() if values},
        [symbol for symbol, values in supplies.items() if not values],
        gas_potentials.get("CO2") if electrode_potential is None else None,
        electrode_potential,
        reaction.ph or 0.0,
    )


def get_operating_potential(reaction: Reaction) -> float:
    """Return the potential of an electrochemical reaction, in V vs. RHE."""
    if reaction.potential is None:
        return reaction.equilibrium_potential
    return reaction.potential


def get_water_name(temperature: float) -> str:
    """Return the name of liquid water, or of its vapor outside the liquid's data."""
    lower, upper = LIQUID_WATER_RANGE
    return gases.LIQUID_WATER if lower <= temperature <= upper else "H2O"


@cache
def compute_water_free_energy(temperature: float) -> float:
    """Compute the free energy of forming water from H2 and O2, in eV."""
    water = get_water_name(temperature)
    return gases.compute_formation_free_energy(water, temperature) + _compute_reference_shift(
        water, temperature
    )


def count_atoms(symbols: list[str]) -> np.ndarray:
    """Count the atoms of each of SYMBOLS."""
    counts = Counter(symbols)
    return np.array([counts[symbol] for symbol in SYMBOLS], float)


def solve_stoichiometry(gas_names: list[str], symbols: list[str]) -> np.ndarray | None:
    """Return the amounts of the gases that sum to `symbols`, or None if there are none."""
    matrix = np.array([count_atoms(gases.get_gas_symbols(gas)) for gas in gas_names]).T
    amounts = np.linalg.lstsq(matrix, count_atoms(symbols))[0]
    return amounts if np.allclose(matrix @ amounts, count_atoms(symbols)) else None


def _replace_trace_pressures(reaction: Reaction) -> Reaction:
    """Set each product below MIN_PRODUCT_PRESSURE to 1 bar, since it accumulates in a reactor.

    Otherwise a couple such as CO2/CO would give a chemical potential that only the inlet has.
    """
    pressures = dict(reaction.pressures)
    for gas in pressures.keys() & {reaction.product, *reaction.byproducts}:
        if pressures[gas] < MIN_PRODUCT_PRESSURE:
            pressures[gas] = 1.0
    return replace(reaction, pressures=pressures)


def _compute_supply_potentials(symbol: str, gas_potentials: dict[str, float]) -> list[float]:
    """Compute the potential of `symbol` from each gas or redox couple, such as O from H2O/H2.

    Combinations of more gases are used only if no pair supplies `symbol`.
    """
    potentials: list[float] = []
    for gas_count in range(1, len(SYMBOLS) + 1):
        if potentials and gas_count > 2:
            break
        for gas_names in combinations(gas_potentials, gas_count):
            amounts = solve_stoichiometry(list(gas_names), [symbol])
            if amounts is not None:
                potentials.append(float(amounts @ [gas_potentials[gas] for gas in gas_names]))
    return potentials


def _compute_reference_shift(gas: str, temperature: float) -> float:
    """Compute the shift in eV from the references H2O and CO to O2 and graphite."""
    counts = Counter(gases.get_gas_symbols(gas))
    oxygen_energy = gases.compute_formation_free_energy("O2", temperature) / 2
    graphite_energy = gases.compute_formation_free_energy(gases.GRAPHITE, temperature)
    return -counts["O"] * oxygen_energy - counts["C"] * graphite_energy

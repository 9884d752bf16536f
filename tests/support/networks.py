"""Reaction networks with seeded random energies."""

from collections import Counter

import numpy as np

from aedflow.kinetics.network import Cases, Network
from aedflow.kinetics.steady_state import SteadyStates, compute_levels

# Each entry: steps, temperature, and each gas's pressure and free energy.
MECHANISMS = {
    "ammonia": (
        "N2 > N* N*; H2 > H* H*; N* H* > NH*; NH* H* > NH2*; NH2* H* > NH3; H2O > H2O*",
        700,
        {"N2": (25, 0), "H2": (75, 0), "NH3": (1, 0.28), "H2O": (1e-3, 0)},
    ),
    "methanol": (
        "H2 > H* H*; CO2 H* > HCOO*; HCOO* H* > HCOOH*; HCOOH* H* > H2COOH*;"
        "H2COOH* > H2CO* OH*; H2CO* H* > CH3O*; CH3O* H* > CH3OH; OH* H* > H2O;"
        "CO2 H* > COOH*; COOH* > CO* OH*; CO* > CO; CO* H* > HCO*; HCO* H* > H2CO*",
        500,
        {"CO2": (10, 0), "H2": (40, 0), "CH3OH": (0.01, 0.4), "H2O": (0.1, 0), "CO": (0.1, 0.2)},
    ),
    "co-oxidation": (
        "CO > CO*; O2 > O* O*; CO* O* > CO2",
        500,
        {"CO": (1, 0), "O2": (0.3, 0), "CO2": (0, -2.4)},
    ),
}


def build_network(text: str, gases: list[str]) -> Network:
    """Build a network from steps such as `H2 > H* H*; ...`."""
    steps = [[Counter(side.split()) for side in step.split(">")] for step in text.split(";")]
    names = {name for step in steps for side in step for name in side}
    return Network.from_steps(steps, sorted(names - set(gases)), gases)


def build_random_cases(
    name: str, case_count: int, interaction_scale: float, seed: int = 0
) -> tuple[Network, Cases]:
    """Draw energies for one of `MECHANISMS`; a fifth of the steps have no barrier."""
    text, temperature, gases = MECHANISMS[name]
    network = build_network(text, list(gases))
    rng = np.random.default_rng(seed)
    pressures, gas_energies = np.array(list(gases.values()), float).T
    shape = (case_count, len(network.adsorbates))
    energies = rng.uniform(-1.2, 0.8, (case_count, 1)) * rng.uniform(0.2, 1, shape)
    energies += rng.normal(0, 0.3, shape)
    ends = compute_levels(network, Cases(temperature, pressures, gas_energies, energies, 0))[:, :2]
    barriers = rng.uniform(0, 1.5, (case_count, network.step_count))
    barriers[rng.random(barriers.shape) < 0.2] = -np.inf
    roots = np.sqrt(interaction_scale * rng.uniform(0.1, 1, shape))
    return network, Cases(
        temperature,
        pressures,
        gas_energies,
        energies,
        ends.max(axis=1) + barriers,
        roots[:, :, None] * roots[:, None, :],
        rng.uniform(0, 1, barriers.shape),
    )


def compute_step_rates(states: SteadyStates) -> np.ndarray:
    """Compute each step's forward minus reverse rate."""
    return states.step_signs * np.exp(states.log_step_rates)


def compute_production_rates(states: SteadyStates) -> np.ndarray:
    """Compute each gas's production rate, negative if it is consumed."""
    return states.production_signs * np.exp(states.log_production_rates)

"""Solve the steady state of each site, and differentiate its rate."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from aedflow.errors import InputError
from aedflow.kinetics import sensitivity
from aedflow.kinetics.mechanism import build_cases, build_network
from aedflow.kinetics.network import Cases, Network
from aedflow.kinetics.steady_state import SteadyStates, solve_steady_states
from aedflow.kinetics.surface_energies import SurfaceEnergies
from aedflow.thermo.reaction import Reaction

BINDING_SHIFT = 1e-3  # eV per surface bond, for the side of the volcano


@dataclass(frozen=True)
class SiteRates:
    """The steady states of a batch of sites."""

    reaction: Reaction
    surfaces: SurfaceEnergies
    network: Network
    cases: Cases
    states: SteadyStates

    @property
    def log_rates(self) -> np.ndarray:
        """The natural logarithm of the product's absolute net rate; NaN if unsolved."""
        return self.states.log_production_rates[:, self.network.gases.index(self.reaction.product)]

    @property
    def signs(self) -> np.ndarray:
        """The sign of the product's net rate."""
        return self.states.production_signs[:, self.network.gases.index(self.reaction.product)]

    def solve_other_sites(
        self, surfaces: SurfaceEnergies, initial_log_coverages: np.ndarray
    ) -> "SiteRates":
        """Solve the steady states of `surfaces` with the same reaction and network."""
        cases = build_cases(self.reaction, surfaces)
        states = solve_steady_states(self.network, cases, initial_log_coverages)
        return replace(self, surfaces=surfaces, cases=cases, states=states)

    def compute_rate_control(self) -> np.ndarray:
        """Compute the degrees of rate control, shape (site, step)."""
        return sensitivity.compute_rate_control(
            self.network, self.cases, self.states, self.reaction.product
        )

    def compute_reaction_orders(self) -> np.ndarray:
        """Compute the order in each gas of `reaction.pressures`, shape (site, gas)."""
        orders = sensitivity.compute_reaction_orders(
            self.network, self.cases, self.states, self.reaction.product
        )
        return orders[:, [self.network.gases.index(gas) for gas in self.reaction.pressures]]

    def compute_activation_energies(
        self,
        temperature_slopes: np.ndarray,
        compute_barrier_shifts: Callable[[Reaction, SurfaceEnergies], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Compute apparent activation energies in eV, given dG/dT of each species in eV/K.

        `compute_barrier_shifts` is needed if `surfaces.barrier_shifts` depend on the temperature.
        """

        def build_shifted_cases(temperature_change: float) -> Cases:
            temperature = self.reaction.temperature + temperature_change
            free_energies = self.surfaces.free_energies + temperature_change * temperature_slopes
            reaction = replace(self.reaction, temperature=temperature)
            surfaces = replace(self.surfaces, free_energies=free_energies)
            if compute_barrier_shifts:
                shifts = compute_barrier_shifts(reaction, surfaces)
                surfaces = replace(surfaces, barrier_shifts=shifts)
            return build_cases(reaction, surfaces)

        try:
            colder, warmer = build_shifted_cases(-1), build_shifted_cases(1)
        except InputError:  # the temperature is at the end of a gas's data
            return np.full(len(temperature_slopes), np.nan)
        return sensitivity.compute_activation_energies(
            self.network, colder, warmer, self.states, self.reaction.product
        )

    def compute_weakening_response(self) -> np.ndarray:
        """Compute ∂ ln |rate| / ∂E in 1/eV, for an equal weakening of every surface bond."""
        bonds = np.array([species.bonds for species in self.reaction.species.values()])
        weakened = self.solve_other_sites(
            self.surfaces.shift_energies(BINDING_SHIFT * bonds),
            self.states.log_coverages,
        )
        with np.errstate(invalid="ignore"):  # both logarithms are −∞ at equilibrium
            return np.asarray((weakened.log_rates - self.log_rates) / BINDING_SHIFT)


def solve_site_rates(
    reaction: Reaction, surfaces: SurfaceEnergies, initial_log_coverages: np.ndarray | None = None
) -> SiteRates:
    """Solve the steady states, from the clean surface unless `initial_log_coverages` is given."""
    network, cases = build_network(reaction), build_cases(reaction, surfaces)
    states = solve_steady_states(network, cases, initial_log_coverages)
    return SiteRates(reaction, surfaces, network, cases, states)

"""Average the sites' rates, coverages and sensitivities into one row per facet or material."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from ase import units

from aedflow.analysis.activity.averaging import AverageRates, SurfaceAverage
from aedflow.analysis.activity.free_energies import compute_temperature_slopes
from aedflow.analysis.activity.site_rates import SiteRates
from aedflow.analysis.activity.surface_model import SurfaceModel
from aedflow.errors import InputError
from aedflow.kinetics.diagram import compute_overpotential
from aedflow.kinetics.mechanism import compute_selectivity
from aedflow.structures.gas_stoichiometry import get_gas_stoichiometry
from aedflow.thermo.gases import LIQUID_WATER
from aedflow.thermo.reaction import Reaction

PLANCK_CONSTANT = units._hplanck * units.J  # eV s
MIN_ABUNDANT_COVERAGE = 0.05  # below it, a surface is reported as covered by nothing
UNSOLVED = "unsolved"
CONSUMES_PRODUCT = "consumes product"


@dataclass(frozen=True)
class SurfaceObservables:
    """The averaged results, with one row per facet or per material."""

    rates: AverageRates
    table: pd.DataFrame
    coverages: np.ndarray  # (surface, species)
    rate_control: np.ndarray  # (surface, step)
    free_energies: np.ndarray  # (surface, species), eV, with `compute_reported_shifts`


class SiteObservables:
    """The results of every site, for averaging."""

    def __init__(self, model: SurfaceModel, rates: SiteRates, configurations: pd.DataFrame) -> None:
        self.reaction = reaction = model.reaction
        self.rates = rates
        self.free_energies = model.surfaces.free_energies + compute_reported_shifts(reaction)
        self.rate_control = rates.compute_rate_control()
        self.orders = rates.compute_reaction_orders()
        self.activation_energies = rates.compute_activation_energies(
            _get_temperature_slopes(model, configurations),
            model.computed_barriers.compute_shifts if model.computed_barriers else None,
        )
        self.weakening_response = rates.compute_weakening_response()
        selectivity = compute_selectivity(reaction, rates.states)
        self.log_selectivity = np.log(np.where(selectivity > 0, selectivity, 1))
        byproduct_columns = [rates.network.gases.index(gas) for gas in reaction.byproducts]
        is_consumed = rates.states.production_signs[:, byproduct_columns] < 0
        self.consumes_byproducts = is_consumed.all(axis=1) & bool(reaction.byproducts)

    def average_over(self, average: SurfaceAverage) -> SurfaceObservables:
        """Average over each surface. A derivative is that of the surface's average rate."""
        reaction, sites = self.reaction, self.rates
        rates = average.average_rates(sites.log_rates, sites.signs)
        is_solved = ~np.isnan(rates.log_rates)
        is_productive = is_solved & (rates.signs > 0)
        log_rates = np.where(is_productive, rates.log_rates, np.nan)
        conversion = average.average_rates(sites.log_rates - self.log_selectivity, sites.signs)
        coverages = rates.weights @ sites.states.coverages[:, 1:]
        rate_control = rates.sensitivities @ self.rate_control
        kt = units.kB * reaction.temperature
        table = pd.DataFrame(
            {
                "turnover_frequency": rates.signs * np.exp(rates.log_rates),
                "log_rate": log_rates / np.log(10),
                "selectivity": np.exp(log_rates - conversion.log_rates).clip(max=1),
                "consumes_byproducts": pd.array(
                    rates.weights @ self.consumes_byproducts > 0.5, "boolean"
                ),
                "limit": kt * (np.log(kt / PLANCK_CONSTANT) - log_rates),
            }
        )
        if reaction.is_electrochemical:
            overpotentials = rates.weights @ compute_overpotential(reaction, sites.surfaces)[0]
            table["limit"] = table["overpotential"] = np.where(
                is_productive, overpotentials, np.nan
            )
        abundant = _name_largest(coverages, [f"*{name}" for name in reaction.species_names])
        is_clean = coverages.max(axis=1) < MIN_ABUNDANT_COVERAGE
        is_overbinding = rates.sensitivities @ self.weakening_response > 0
        table = table.assign(
            limiting_step=_name_largest(rate_control, [step.text for step in reaction.steps]),
            covered_by=np.where(is_clean, "nothing", abundant),
            binding=np.select([~is_productive, is_overbinding], ["", "strong"], "weak"),
            apparent_activation_energy=rates.sensitivities @ self.activation_energies,
        )
        table[[f"order_{gas}" for gas in reaction.pressures]] = rates.sensitivities @ self.orders
        table["status"] = np.select([is_productive, is_solved], ["ok", CONSUMES_PRODUCT], UNSOLVED)
        return SurfaceObservables(
            rates, table, coverages, rate_control, rates.weights @ self.free_energies
        )


def compute_reported_shifts(reaction: Reaction) -> np.ndarray:
    """Compute each species' shift in eV: its correction, solvation, and liquid water's energy."""
    water_potential = (
        reaction.compute_chemical_potential(LIQUID_WATER)
        if LIQUID_WATER in reaction.net_gases
        else 0
    )
    return np.array(
        [
            species.correction
            + species.solvation
            - water_potential
            * float(get_gas_stoichiometry(reaction.get_adsorbate_symbols(name)).get("H2O", 0))
            for name, species in reaction.species.items()
        ]
    )


def _name_largest(values: np.ndarray, names: list[str]) -> np.ndarray:
    """Name the largest column of each row, or "" for NaN. A tie goes to the first name sorted."""
    order = np.argsort(names)
    largest = np.array(names)[order][values[:, order].round(4).argmax(axis=1)]
    return np.where(np.isnan(values).any(axis=1), "", largest)


def _get_temperature_slopes(model: SurfaceModel, configurations: pd.DataFrame) -> np.ndarray:
    """Return dG/dT in eV/K, shape (site, species); NaN where it is unknown."""
    try:
        row_slopes, default_slopes = compute_temperature_slopes(
            configurations, model.reaction, model.free_energies
        )
    except InputError:  # the temperature is at the end of a gas's data
        return np.full(model.sites.rows.shape, np.nan)
    return np.where(model.sites.rows >= 0, model.sites.get_values(row_slopes), default_slopes)

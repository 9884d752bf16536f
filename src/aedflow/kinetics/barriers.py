"""Compute the free energies of a reaction's states and transition states on a batch of surfaces."""

from dataclasses import dataclass

import numpy as np
from ase.units import kB

from aedflow.kinetics.surface_energies import SurfaceEnergies
from aedflow.thermo import gases
from aedflow.thermo.bonds import ELECTROCHEMICAL_BARRIER, ELECTROCHEMICAL_BARRIER_SCATTER
from aedflow.thermo.reaction import Reaction
from aedflow.thermo.steps import Step

TRANSFER_COEFFICIENT = 0.5


@dataclass(frozen=True)
class StepEnergies:
    """Free energies in eV at zero coverage, with gases at 1 bar and ions at 1 mol/L."""

    species: np.ndarray  # (surface, species), with solvation and corrections
    initial: np.ndarray  # (surface, step)
    final: np.ndarray  # (surface, step)
    transition_states: np.ndarray  # (surface, step); -inf without a barrier; may be below a state


def compute_standard_free_energy(reaction: Reaction, gas: str) -> float:
    """Compute μ of `gas` at 1 bar, or of an ion at 1 mol/L and the reaction's pH."""
    amount = (reaction.pressures | reaction.concentrations).get(gas, 1)
    return reaction.compute_chemical_potential(gas) - kB * reaction.temperature * np.log(amount)


def compute_step_energies(
    reaction: Reaction, surfaces: SurfaceEnergies, potential: float | None
) -> StepEnergies:
    """Compute the energies of every step at `potential`, in V vs. RHE."""
    corrections = np.array([species.correction for species in reaction.species.values()])
    solvation = np.array([[species.solvation for species in reaction.species.values()]])
    energies = surfaces.energies + corrections
    free_energies = surfaces.free_energies + corrections + solvation
    shape = (len(energies), len(reaction.steps))
    initial, final, transition_states = np.empty(shape), np.empty(shape), np.full(shape, -np.inf)
    slopes = get_line_values(reaction, surfaces, "slope")
    intercepts = get_line_values(reaction, surfaces, "intercept")
    stated_barriers = _get_optional(surfaces.barriers, shape)
    computed = _get_optional(surfaces.transition_state_free_energies, shape)

    for index, step in enumerate(reaction.steps):
        for sign, side_energies in ((-1, initial), (1, final)):
            gas_energy = sum(
                amount * compute_standard_free_energy(reaction, gas)
                for gas, amount in _get_side(step.gases, sign).items()
            )
            # μ(H+ + e-) = μ(H2, 1 bar) / 2 − eU
            electron_energy = -max(-sign * float(step.electrons), 0) * (potential or 0)
            side_energies[:, index] = (
                _sum_adsorbates(reaction, step, sign, free_energies) + gas_energy + electron_energy
            )
        barriers = stated_barriers[:, index]
        if step.electrons:
            default = intercepts[:, index] if step.barrier else ELECTROCHEMICAL_BARRIER
            transition_states[:, index] = (
                initial[:, index]
                + TRANSFER_COEFFICIENT * (final[:, index] - initial[:, index])
                + np.where(np.isnan(barriers), default, barriers)
            )
        elif step.barrier or np.isfinite(barriers).any():
            start, end = (_sum_energies(reaction, step, sign, energies) for sign in (-1, 1))
            default = slopes[:, index] * (end - start) + intercepts[:, index]
            transition_states[:, index] = (
                start
                + np.where(np.isnan(barriers), default if step.barrier else -np.inf, barriers)
                + _compute_thermal_correction(reaction, step, free_energies - energies)
            )
        transition_states[:, index] = np.where(
            np.isnan(computed[:, index]),
            transition_states[:, index],
            computed[:, index]
            + get_transition_state_correction(reaction, step)
            + _sum_adsorbates(reaction, step, _get_adsorbed_side(step), solvation),
        )
    if surfaces.barrier_shifts is not None:
        transition_states += surfaces.barrier_shifts
    return StepEnergies(free_energies, initial, final, transition_states)


def compute_state_energies(
    reaction: Reaction, surfaces: SurfaceEnergies
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the electronic energies of the reactants and products, shape (surface, step)."""
    energies = surfaces.energies + [species.correction for species in reaction.species.values()]
    initial, final = (
        np.column_stack([_sum_energies(reaction, step, sign, energies) for step in reaction.steps])
        for sign in (-1, 1)
    )
    return initial, final


def get_transition_state_correction(reaction: Reaction, step: Step) -> float:
    """Return the correction in eV of the step's O-C-O species, which a computed saddle shares."""
    return max((reaction.species[name].correction for name in step.adsorbates), key=abs)


def get_line_values(reaction: Reaction, surfaces: SurfaceEnergies, field: str) -> np.ndarray:
    """Return `field` of the BEP line of each surface's kind, or else the first line, or else 0."""
    values = np.zeros((len(surfaces.facet_kinds), len(reaction.steps)))
    is_step = np.asarray(surfaces.facet_kinds) == "step"
    for index, step in enumerate(reaction.steps):
        if step.barrier:
            values[:, index] = getattr(step.barrier[0], field)
        for line in step.barrier[1:]:
            values[is_step == (line.site == "step"), index] = getattr(line, field)
    return values


def get_barrier_scatter(reaction: Reaction, surfaces: SurfaceEnergies) -> np.ndarray:
    """Return the standard deviation in eV of each estimated barrier, and 0 for a stated one."""
    scatter = get_line_values(reaction, surfaces, "scatter")
    is_generic = [step.barrier_source == "generic electrochemical" for step in reaction.steps]
    scatter[:, is_generic] = ELECTROCHEMICAL_BARRIER_SCATTER
    scatter[np.isfinite(_get_optional(surfaces.barriers, scatter.shape))] = 0
    return scatter


def get_barrier_sources(reaction: Reaction, surfaces: SurfaceEnergies) -> np.ndarray:
    """Return the source of each stated or estimated barrier, shape (surface, step)."""
    shape = (len(surfaces.facet_kinds), len(reaction.steps))
    is_stated = np.isfinite(_get_optional(surfaces.barriers, shape))
    return np.where(is_stated, "table", np.array([step.barrier_source for step in reaction.steps]))


def _get_optional(array: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.nan if array is None else array, shape)


def _get_side(coefficients: dict, sign: int) -> dict[str, float]:
    """Return the amounts of the reactants if `sign` is -1, or of the products if it is 1."""
    return {name: float(sign * value) for name, value in coefficients.items() if sign * value > 0}


def _sum_adsorbates(reaction: Reaction, step: Step, sign: int, values: np.ndarray) -> np.ndarray:
    side = _get_side(step.adsorbates, sign)
    columns = [reaction.species_names.index(name) for name in side]
    return values[:, columns] @ np.array(list(side.values()))


def _sum_energies(reaction: Reaction, step: Step, sign: int, energies: np.ndarray) -> np.ndarray:
    return _sum_adsorbates(reaction, step, sign, energies) + sum(
        amount * gases.compute_formation_energy(gas.removesuffix("(l)"))
        for gas, amount in _get_side(step.gases, sign).items()
    )


def _get_adsorbed_side(step: Step) -> int:
    """Return the sign of the side whose vibrations and solvation the transition state resembles.

    A transition state is adsorbed, so that is the side without gas, or else that of the fragments.
    """
    if step.consumes_gas != step.produces_gas:
        return 1 if step.consumes_gas else -1
    return 1 if step.breaks_bond_forward else -1


def _compute_thermal_correction(
    reaction: Reaction, step: Step, corrections: np.ndarray
) -> np.ndarray:
    """Compute the transition state's free energy minus its energy, from one side of `step`.

    A gas on that side has lost its entropy.
    """
    sign = _get_adsorbed_side(step)
    return _sum_adsorbates(reaction, step, sign, corrections) + sum(
        amount * gases.compute_room_enthalpy(gas.removesuffix("(l)"))
        - amount
        * gases.compute_reference_thermal_correction(
            gases.get_gas_symbols(gas), reaction.temperature
        )
        for gas, amount in _get_side(step.gases, sign).items()
    )

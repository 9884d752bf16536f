"""Solve a batch of mean-field steady states."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import physical_constants

from aedflow.kinetics.kernels import solve_batch
from aedflow.kinetics.network import Cases, Network

BOLTZMANN = physical_constants["Boltzmann constant in eV/K"][0]
PLANCK = physical_constants["Planck constant in eV/Hz"][0]
MIN_PRESSURE = 1e-300  # bar; replaces zero, whose logarithm the solver cannot use
CHUNK_SIZE = 2048  # cases; bounds the memory of the kernel's inputs
MAX_DEFAULT_THREAD_COUNT = 8


@dataclass(frozen=True, eq=False)
class SteadyStates:
    """Solutions, with a row per case; all values of an unsolved case are NaN.

    Logarithms are natural ones, of absolute values. Rates are net rates per site and second.
    Column 0 of the coverages is the free site.
    """

    log_coverages: np.ndarray
    log_step_rates: np.ndarray
    step_signs: np.ndarray
    log_production_rates: np.ndarray
    production_signs: np.ndarray

    @property
    def converged(self) -> np.ndarray:
        """Whether each case was solved."""
        return np.isfinite(self.log_coverages[:, 0])

    @property
    def coverages(self) -> np.ndarray:
        """The fraction of sites that is free, and that each adsorbate occupies."""
        return np.exp(self.log_coverages)


def solve_steady_states(
    network: Network,
    cases: Cases,
    initial_log_coverages: ArrayLike | None = None,
) -> SteadyStates:
    """Solve each case for the steady state that a clean surface reaches.

    A case with a finite row in `initial_log_coverages` is solved from there, which is much faster
    and, of several steady states, usually gives the nearest. A saddle point of the dynamics is
    never returned. A case with an undefined energy is left unsolved.
    """
    case_count, step_count = len(cases), network.step_count
    log_coverages = np.full((case_count, 1 + len(network.adsorbates)), np.nan)
    if initial_log_coverages is not None:
        log_coverages[:] = initial_log_coverages
    log_rates = np.full((case_count, step_count + len(network.gases)), np.nan)
    signs = log_rates.copy()
    stoichiometry = _build_stoichiometry(network)

    def solve_chunk(start: int) -> None:
        chunk = slice(start, start + CHUNK_SIZE)
        inputs, is_defined = _build_kernel_inputs(network, cases.select(chunk))
        outputs = [array[chunk][is_defined] for array in (log_coverages, log_rates, signs)]
        solve_batch(network.surface_orders, stoichiometry, *inputs, *outputs)
        log_coverages[chunk] = np.nan
        for array, output in zip((log_coverages, log_rates, signs), outputs, strict=True):
            array[chunk][is_defined] = output

    with ThreadPoolExecutor(_count_threads()) as executor:  # the kernel releases the GIL
        list(executor.map(solve_chunk, range(0, case_count, CHUNK_SIZE)))
    return SteadyStates(
        log_coverages,
        log_rates[:, :step_count],
        signs[:, :step_count],
        log_rates[:, step_count:],
        signs[:, step_count:],
    )


def compute_levels(network: Network, cases: Cases) -> np.ndarray:
    """Return the zero-coverage free energies of reactants, products and transition states.

    The shape is (case, 3, step). A transition state may still lie below its ends.
    """
    levels = np.empty((len(cases), 3, network.step_count))
    for side in range(2):
        levels[:, side] = (
            np.asarray(cases.adsorbate_energies) @ network.surface_orders[side, :, 1:].T
            + np.asarray(cases.gas_energies) @ network.gas_orders[side].T
        )
    levels[:, 2] = cases.transition_state_energies
    return levels


def _count_threads() -> int:
    """Return OMP_NUM_THREADS, which Snakemake sets to a job's threads, or else the CPU count."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdecimal():
        return max(1, int(limit))
    return min(MAX_DEFAULT_THREAD_COUNT, os.cpu_count() or 1)


def _build_stoichiometry(network: Network) -> np.ndarray:
    """Return each species' change by each step, and by each surface species' accumulation term."""
    reactants, products = np.concatenate([network.surface_orders, network.gas_orders], axis=2)
    accumulation = np.eye(reactants.shape[1], 1 + len(network.adsorbates))
    return np.ascontiguousarray(np.hstack([(products - reactants).T, accumulation]))


def _build_kernel_inputs(network: Network, cases: Cases) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the per-case arguments of `solve_batch`, and the mask of the cases that they hold."""
    case_count, adsorbate_count = len(cases), len(network.adsorbates)
    temperature, pressures = np.asarray(cases.temperature), np.asarray(cases.pressures)
    if (temperature <= 0).any():
        raise ValueError(f"temperature must be positive, got {temperature.min()}")
    if (pressures < 0).any():
        raise ValueError(f"pressures must not be negative, got {pressures.min()}")
    thermal_energy = BOLTZMANN * temperature.reshape(-1, 1, 1)
    interactions = np.broadcast_to(
        cases.interactions / thermal_energy, (case_count, adsorbate_count, adsorbate_count)
    )
    if (np.abs(interactions - interactions.swapaxes(1, 2)) > 1e-6).any():
        raise ValueError("interactions must be a symmetric matrix")
    log_pressures = np.log(np.maximum(pressures, MIN_PRESSURE))
    log_factors = np.empty((case_count, 2, network.step_count))
    for side in range(2):
        log_factors[:, side] = log_pressures @ network.gas_orders[side].T + cases.log_prefactors
    log_factors += np.log(thermal_energy / PLANCK)
    with np.errstate(invalid="ignore"):  # an infinite energy leaves its case unsolved
        levels = compute_levels(network, cases) / thermal_energy
    weights = np.broadcast_to(cases.transition_state_weights, (case_count, network.step_count))
    is_defined = (levels[:, 2] < np.inf).all(axis=1) & np.isfinite(weights).all(axis=1)
    for array in (log_factors, levels[:, :2], interactions):
        is_defined &= np.isfinite(array).all(axis=(1, 2))
    potentials = cases.gas_energies / thermal_energy[:, 0] + log_pressures
    potentials = np.broadcast_to(potentials, (case_count, len(network.gases)))
    inputs = [log_factors, levels, interactions, weights, potentials]
    return [np.ascontiguousarray(array[is_defined], float) for array in inputs], is_defined

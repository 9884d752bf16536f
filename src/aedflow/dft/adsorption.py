"""Compute adsorption energies from calculations that parallel jobs share through a cache."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from ase import Atoms

from aedflow.dft.cache import CalculationLockedError
from aedflow.dft.moments import detect_magnetic_state_change
from aedflow.dft.results import DftError, Relaxation, SinglePoint, find_settings_mismatch
from aedflow.optimize.runner import copy_with_positions
from aedflow.simulation.gas_references import build_gas_molecule
from aedflow.structures.gas_stoichiometry import compute_gas_reference_energy, get_gas_stoichiometry

logger = logging.getLogger(__name__)

Result = TypeVar("Result", bound=SinglePoint)


class CachedCalculator(Protocol):
    """A DFT code, or a second model in its place. `CachedDftCalculator` documents the arguments."""

    @property
    def has_spin(self) -> bool:
        """Whether the calculations are spin-polarized."""
        ...

    def get_single_point(
        self,
        atoms: Atoms,
        molecule: bool = False,
        match: SinglePoint | None = None,
        wait: bool = True,
        moments: list[float] | None = None,
    ) -> SinglePoint:
        """Return the cached single point of `atoms`, or compute and cache it."""
        ...

    def get_relaxation(
        self,
        atoms: Atoms,
        molecule: bool = False,
        match: SinglePoint | None = None,
        wait: bool = True,
        moments: list[float] | None = None,
    ) -> Relaxation:
        """Return the cached relaxation of `atoms`, or compute and cache it."""
        ...


class DftAdsorption(NamedTuple):
    """An adsorption energy and the two slab calculations that it derives from."""

    energy: float  # adsorption energy, eV
    adslab: SinglePoint
    slab: SinglePoint


class RelaxedAdsorption(NamedTuple):
    """An adsorption energy after relaxing the adslab, the clean slab and the gases."""

    energy: float  # adsorption energy, eV
    adslab: Atoms
    slab: Atoms
    step_count: int  # force evaluations of the adslab
    evaluation_counts: dict[str, int]  # of `adslab`, `slab` and each gas; the basis of the cost
    initial: DftAdsorption | None  # the single points of the input; None if one of them failed
    total_energy: float  # of the adslab, eV
    slab_energy: float
    gases: dict[str, Relaxation]


def compute_dft_adsorption(
    adslab: Atoms, slab: Atoms, slab_calculator: CachedCalculator, gas_calculator: CachedCalculator
) -> DftAdsorption:
    """Compute the adsorption energy from single points of the adslab, clean slab and gases.

    If custodian changed the physical settings of one calculation, the others are rerun to match.
    With spin, the adslab starts from the moments of the clean slab. Raises `DftError` if two
    calculations still differ in their settings or magnetic state.
    """
    energy, adslab_result, slab_result, _ = _compute_adsorption(
        adslab,
        slab,
        slab_calculator.get_single_point,
        gas_calculator.get_single_point,
        slab_calculator.has_spin,
    )
    return DftAdsorption(energy, adslab_result, slab_result)


def relax_dft_adsorption(
    adslab: Atoms, slab: Atoms, slab_calculator: CachedCalculator, gas_calculator: CachedCalculator
) -> RelaxedAdsorption:
    """Compute the adsorption energy as `compute_dft_adsorption` does, but from relaxations.

    Atoms with the tag `FIXED` do not move.
    """
    energy, adslab_result, slab_result, gas_results = _compute_adsorption(
        adslab,
        slab,
        slab_calculator.get_relaxation,
        gas_calculator.get_relaxation,
        slab_calculator.has_spin,
    )
    initial = None
    try:  # last, because the relaxations cache their first steps as single points
        initial = compute_dft_adsorption(adslab, slab, slab_calculator, gas_calculator)
    except DftError as error:
        logger.warning("keeping the relaxed energy without its initial single point: %s", error)
    evaluation_counts = {
        name: result.step_count + int(not result.includes_single_point)
        for name, result in {"adslab": adslab_result, "slab": slab_result}.items()
    }
    # The single points of the gases belong to every study, with or without relaxations.
    evaluation_counts |= {name: result.step_count for name, result in gas_results.items()}
    return RelaxedAdsorption(
        energy,
        copy_with_positions(adslab, np.array(adslab_result.positions)),
        copy_with_positions(slab, np.array(slab_result.positions)),
        adslab_result.step_count,
        evaluation_counts,
        initial,
        adslab_result.energy,
        slab_result.energy,
        gas_results,
    )


def _compute_adsorption(
    adslab: Atoms,
    slab: Atoms,
    calculate_slab: Callable[..., Result],
    calculate_gas: Callable[..., Result],
    has_spin: bool,
) -> tuple[float, Result, Result, dict[str, Result]]:
    """Return the adsorption energy in eV, and the results of the adslab, slab and gases."""
    symbols = list(adslab.symbols[len(slab) :])
    slab_result = None
    # Without spin, compute the adslab first while another job holds the lock on the slab.
    with suppress(CalculationLockedError):
        slab_result = calculate_slab(slab, wait=has_spin)
    initial_moments = None
    if slab_result and slab_result.moments:
        initial_moments = slab_result.moments + [0.0] * len(symbols)
    adslab_result = calculate_slab(adslab, moments=initial_moments)
    if slab_result is None:
        slab_result = calculate_slab(slab)
    if find_settings_mismatch(adslab_result, slab_result):
        if not slab_result.corrections or adslab_result.corrections:
            slab_result = calculate_slab(slab, match=adslab_result, moments=slab_result.moments)
        if find_settings_mismatch(adslab_result, slab_result):
            adslab_result = calculate_slab(adslab, match=slab_result, moments=initial_moments)
    _raise_on_mismatch("the clean slab", find_settings_mismatch(adslab_result, slab_result))
    if adslab_result.moments and slab_result.moments:
        _raise_on_mismatch(
            "the clean slab",
            detect_magnetic_state_change(adslab, adslab_result.moments, slab_result.moments),
        )

    gas_results = {}
    for name in get_gas_stoichiometry(symbols):
        gas_result = calculate_gas(build_gas_molecule(name), molecule=True)
        target = adslab_result.with_spin_of(gas_result)
        if find_settings_mismatch(target, gas_result):
            gas_result = calculate_gas(build_gas_molecule(name), molecule=True, match=target)
        _raise_on_mismatch(name, find_settings_mismatch(target, gas_result))
        gas_results[name] = gas_result
    gas_energies = {name: result.energy for name, result in gas_results.items()}
    reference_energy = compute_gas_reference_energy(symbols, gas_energies)
    energy = adslab_result.energy - slab_result.energy - reference_energy
    return energy, adslab_result, slab_result, gas_results


def _raise_on_mismatch(system_name: str, mismatch: str | None) -> None:
    if mismatch:
        raise DftError(f"the energy of {system_name} can't be subtracted: {mismatch}")

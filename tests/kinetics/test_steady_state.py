"""Steady states against high-precision, analytic and time-integrated solutions."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.networks import (
    MECHANISMS,
    build_network,
    build_random_cases,
    compute_production_rates,
    compute_step_rates,
)

from aedflow.kinetics.network import Cases, Network
from aedflow.kinetics.steady_state import BOLTZMANN, PLANCK, solve_steady_states

pytestmark = pytest.mark.slow  # the first solve compiles the kernel


def compute_net_rates(network, case, coverages):
    """Evaluate the rate law of one case directly, in the number type of `coverages`."""
    exp = np.exp if coverages.dtype == float else np.vectorize(mpmath.exp)
    zero = 0 * coverages[0]
    thermal_energy = BOLTZMANN * case.temperature
    shifts = network.surface_orders[:, :, 1:] @ (case.interactions[0] @ coverages[1:])
    ends = shifts + network.surface_orders[:, :, 1:] @ (case.adsorbate_energies[0] + zero)
    ends += network.gas_orders @ (case.gas_energies + zero)
    saddles = shifts[0] + case.transition_state_weights[0] * (shifts[1] - shifts[0])
    saddles = np.maximum(saddles + case.transition_state_energies[0], ends.max(axis=0))
    rates = thermal_energy / PLANCK * exp((ends - saddles) / thermal_energy)
    rates *= (coverages**network.surface_orders).prod(axis=2)
    rates *= ((case.pressures + zero) ** network.gas_orders).prod(axis=2)
    return rates[0] - rates[1]


@mpmath.workdps(160)
def compute_reference(network, case, coverages):
    """Solve the plain balances by Newton's method; return the coverages and net step rates."""
    stoichiometry = (network.surface_orders[1] - network.surface_orders[0]).T

    def compute_residuals(values):
        residuals = stoichiometry @ compute_net_rates(network, case, values)
        return np.array([values.sum() - 1, *residuals[1:]])

    values = np.array([mpmath.mpf(value) for value in coverages])
    increment = mpmath.mpf(10) ** -90
    for _ in range(8):
        residuals = compute_residuals(values)
        jacobian = [
            list((compute_residuals(values + row * values * increment) - residuals) / increment)
            for row in np.eye(len(values))
        ]
        update = np.array(list(mpmath.lu_solve(mpmath.matrix(jacobian).T, list(-residuals))))
        values = values * (1 + update)
        if np.abs(update).max() < 1e-40:
            return values.astype(float), compute_net_rates(network, case, values)
    raise AssertionError("the reference did not converge")


@pytest.mark.parametrize("interaction_scale", [0, 2.5])
@pytest.mark.parametrize("name", MECHANISMS)
def test_rates_match_high_precision_solution(name, interaction_scale):
    network, cases = build_random_cases(name, 300, interaction_scale)
    states = solve_steady_states(network, cases)
    assert states.converged.all()
    by_rate = np.argsort(states.log_production_rates[:, 2])
    for index in by_rate[np.linspace(0, 299, 4 if name == "methanol" else 8, dtype=int)]:
        coverages, rates = compute_reference(network, cases.select(index), states.coverages[index])
        with mpmath.workdps(160):
            production = (rates @ (network.gas_orders[1] - network.gas_orders[0])).astype(float)
        tolerances = {"rel": 1e-6, "abs": 1e-65}
        assert states.coverages[index] == pytest.approx(coverages, rel=1e-6, abs=0)
        assert compute_step_rates(states)[index] == pytest.approx(rates.astype(float), **tolerances)
        assert compute_production_rates(states)[index] == pytest.approx(production, **tolerances)


def test_random_cases_span_the_required_rates():
    rates = [
        compute_step_rates(solve_steady_states(*build_random_cases(name, 300, 0)))
        for name in MECHANISMS
    ]
    magnitudes = np.abs(np.concatenate(rates, axis=None))
    assert magnitudes[magnitudes > 0].min() < 1e-40
    assert magnitudes.max() > 1e6


@pytest.mark.parametrize("name", MECHANISMS)
def test_order_of_steps_and_cases_changes_nothing(name):
    network, cases = build_random_cases(name, 200, 2.5)
    order = np.roll(np.random.default_rng(0).permutation(network.step_count), 1)
    assert (order != np.arange(network.step_count)).any()
    shuffled_network = replace(
        network,
        surface_orders=network.surface_orders[:, order].copy(),
        gas_orders=network.gas_orders[:, order],
    )
    shuffled_cases = replace(
        cases,
        transition_state_energies=cases.transition_state_energies[:, order],
        transition_state_weights=cases.transition_state_weights[:, order],
    )
    expected = solve_steady_states(network, cases)
    states = solve_steady_states(shuffled_network, shuffled_cases.select(slice(None, None, -1)))
    assert states.log_coverages[::-1] == pytest.approx(expected.log_coverages, abs=1e-6)
    assert compute_production_rates(states)[::-1] == pytest.approx(
        compute_production_rates(expected), 1e-6, 0
    )


def test_rates_vanish_at_equilibrium_and_reverse_beyond_it():
    network, cases = build_random_cases("ammonia", 200, 2.5)
    equilibrium_pressure = np.sqrt(25 * 75**3) * np.exp(-0.28 / (BOLTZMANN * 700))
    for factor, sign in [(1 - 1e-6, 1), (1, 0), (1 + 1e-6, -1)]:
        pressures = [25, 75, factor * equilibrium_pressure, 1e-3]
        states = solve_steady_states(network, replace(cases, pressures=pressures))
        assert (states.production_signs == [-sign, -sign, sign, 0]).all()


def test_branched_network_has_no_rate_at_equilibrium():
    network, cases = build_random_cases("methanol", 100, 2.5)
    pressures = np.exp(-cases.gas_energies / (BOLTZMANN * cases.temperature))
    states = solve_steady_states(network, replace(cases, pressures=pressures))
    assert (compute_step_rates(states) == 0).all()


def test_rate_below_the_smallest_float_keeps_its_logarithm():
    network = build_network("A > A*; A* > B", ["A", "B"])
    states = solve_steady_states(network, Cases(100, [1, 0], [0, -1], [0], [-np.inf, 8]))
    thermal_energy = BOLTZMANN * 100
    expected = np.log(0.5 * thermal_energy / PLANCK) - 8 / thermal_energy
    assert states.log_production_rates[0] == pytest.approx([expected, expected], abs=1e-9)
    assert states.production_signs.tolist() == [[-1, 1]]


def test_fractional_gas_amount_gives_langmuir_isotherm():
    network = Network.from_steps([({"H2": 0.5}, {"H*": 1})], ["H*"], ["H2"])
    states = solve_steady_states(network, Cases(300, [[9], [0]], [0], [0], [0.5]))
    assert states.coverages == pytest.approx(np.array([[0.25, 0.75], [1, 0]]))


def test_adsorbates_that_form_and_leave_in_pairs_have_equal_coverages():
    network = build_network("AB > A* B*; A* B* > BA", ["AB", "BA"])
    states = solve_steady_states(network, Cases(500, [1, 0], [0, 0], [-0.5, 0.5], [0.7, 0.7]))
    expected = np.array([np.sqrt(2), 1, 1])
    assert states.coverages[0] == pytest.approx(expected / expected.sum())


def test_bistable_case_gets_the_state_that_a_clean_surface_reaches():
    network = build_network(MECHANISMS["co-oxidation"][0], ["CO", "O2", "CO2"])
    stoichiometry = (network.surface_orders[1] - network.surface_orders[0]).T
    case = Cases(
        500,
        np.array([0.3, 1, 0]),
        np.array([0, 0, -3]),
        np.array([[-0.25, -1.0]]),
        np.array([[1.29, 1.29, -0.1]]),
        np.zeros((1, 2, 2)),
        np.zeros((1, 3)),
    )
    trajectory = solve_ivp(
        lambda _, coverages: stoichiometry @ compute_net_rates(network, case, coverages),
        (0, 1e5),
        [1.0, 0, 0],
        "LSODA",
        rtol=1e-8,
        atol=1e-12,
    )
    other_state = solve_steady_states(network, case, np.log([1e-3, 1, 1e-6])).coverages[0]
    coverages = solve_steady_states(network, case).coverages[0]
    assert coverages == pytest.approx(trajectory.y[:, -1], rel=1e-4)
    assert np.abs(other_state - coverages).max() > 0.5
    # No warm start may end on the unstable state between the two.
    fractions = np.linspace(0.01, 0.99, 50)[:, None]
    starts = np.log(fractions * coverages + (1 - fractions) * other_state)
    states = solve_steady_states(network, case.select(np.zeros(50, int)), starts)
    assert len(np.unique(states.coverages.round(6), axis=0)) == 2


def test_undefined_case_is_flagged_and_leaves_the_others_solved():
    network, cases = build_random_cases("ammonia", 4, 2.5)
    expected = solve_steady_states(network, cases)
    cases.adsorbate_energies[1, 0] = np.nan
    cases.transition_state_energies[2, 0] = np.nan
    states = solve_steady_states(network, cases, expected.log_coverages)
    assert states.converged.tolist() == [True, False, False, True]
    assert all(np.isnan(values[1:3]).all() for values in vars(states).values())
    assert compute_step_rates(states)[[0, 3]] == pytest.approx(
        compute_step_rates(expected)[[0, 3]], 1e-9, 0
    )


def test_network_without_positive_steady_state_is_flagged():
    network = build_network("A > A*; B* > C*", ["A"])
    states = solve_steady_states(network, Cases(500, [1], [0], [0, 0, 0], [0, 0]))
    assert not states.converged.any()


def test_solutions_depend_on_neither_chunk_boundaries_nor_thread_count(monkeypatch):
    network, cases = build_random_cases("co-oxidation", 5000, 2.5)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    states = solve_steady_states(network, cases)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    np.testing.assert_equal(vars(states), vars(solve_steady_states(network, cases)))
    expected = solve_steady_states(network, cases.select(slice(4000, None)))
    assert states.log_coverages[4000:] == pytest.approx(expected.log_coverages, abs=1e-8)


@pytest.mark.parametrize(
    ("field", "value"),
    [("temperature", 0), ("pressures", [1, -1, 0]), ("interactions", [[1, 0], [1, 1]])],
)
def test_invalid_input_names_the_field(field, value):
    network, cases = build_random_cases("co-oxidation", 2, 0)
    with pytest.raises(ValueError, match=field):
        solve_steady_states(network, replace(cases, **{field: value}))

"""Cantera as an independent check of the rate law and the steady states."""

import json
from dataclasses import replace

import cantera
import numpy as np
import pytest
from ase.formula import Formula
from support.networks import MECHANISMS, build_random_cases, compute_step_rates

from aedflow.kinetics.cantera_input import build_cantera_input
from aedflow.kinetics.steady_state import solve_steady_states


@pytest.mark.slow
@pytest.mark.parametrize("name", MECHANISMS)
def test_cantera_reaches_the_same_steady_state(name, tmp_path):
    network, cases = build_random_cases(name, 200, 2.5)
    cases = replace(cases, log_prefactors=np.linspace(-3, 0, network.step_count))
    # Cantera subtracts the gross rates, which leaves no digits of a slow net rate.
    cases = cases.select(np.argsort(-solve_steady_states(network, cases).log_step_rates[:, 2])[:5])
    states = solve_steady_states(network, cases)
    compositions = {
        species: Formula(species.rstrip("*")).count()
        for species in (*network.gases, *network.adsorbates)
    }
    path = tmp_path / "mechanism.yaml"
    path.write_text(json.dumps(build_cantera_input(network, cases, states, compositions, 7e-20)))
    for index, expected in enumerate(compute_step_rates(states)[:, 2]):
        surface = cantera.Interface(path, f"site-{index + 1}")
        surface.coverages = surface.coverages * np.linspace(0.9, 1.1, surface.n_species)
        surface.advance_coverages_to_steady_state()
        assert surface.coverages == pytest.approx(states.coverages[index], rel=1e-3, abs=1e-12)
        rate = surface.net_rates_of_progress[2] / surface.site_density
        assert rate == pytest.approx(expected, rel=1e-2)

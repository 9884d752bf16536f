"""Rates, barriers and diagrams that follow from a reaction file and surface energies."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from ase.units import kB
from scipy import constants
from support.networks import compute_production_rates

from aedflow.errors import InputError
from aedflow.kinetics.barriers import (
    compute_step_energies,
    get_barrier_scatter,
    get_barrier_sources,
)
from aedflow.kinetics.diagram import compute_free_energy_diagram, compute_overpotential
from aedflow.kinetics.mechanism import build_cases, build_network, compute_selectivity
from aedflow.kinetics.steady_state import solve_steady_states
from aedflow.kinetics.surface_energies import (
    SurfaceEnergies,
    compute_default_correction,
    estimate_missing_species,
)
from aedflow.thermo.bonds import classify_bond
from aedflow.thermo.reaction import load_reaction
from aedflow.thermo.settings import BUILTIN_REACTIONS, ReactionSettings
from aedflow.thermo.species import Species, get_species_symbols

# RPBE adsorption energies in eV, derived from CatApp: (211) facets, then Pt(111).
COPPER = {"H": -0.06, "OH": -0.04, "OCHO": -1.54, "OCH3": -1.43}
PLATINUM = {"H": -0.50, "OH": 0.36, "OCHO": -1.06, "OCH3": -1.31}
RUTHENIUM = {"H": -0.49, "N": -0.62, "NH": -0.94, "NH2": -1.71}
RHENIUM = {"H": -0.65, "N": -1.94, "NH": -2.02, "NH2": -2.24}
NICKEL = {"H": -0.38, "N": -0.06, "NH": -0.73, "NH2": -1.49}
PLATINUM_TERRACE = {"O": 1.62, "CO": -1.24}


@pytest.fixture
def load_definition(tmp_path):
    def load(definition, **settings):
        path = tmp_path / "mechanism.yaml"
        path.write_text(yaml.safe_dump(definition))
        return load_reaction(ReactionSettings(file=path, **settings))

    return load


def load_builtin(name, **settings):
    return load_reaction(ReactionSettings(name=name, **settings))


def build_surfaces(reaction, *rows, kind="step"):
    energies = np.array([[row.get(name, np.nan) for name in reaction.species] for row in rows])
    corrections = [compute_default_correction(reaction, name) for name in reaction.species]
    surfaces = SurfaceEnergies(energies + corrections, energies, np.full(len(rows), kind))
    return estimate_missing_species(reaction, surfaces).surfaces


def solve_states(reaction, surfaces):
    return solve_steady_states(build_network(reaction), build_cases(reaction, surfaces))


def compute_rates(reaction, surfaces):
    column = build_network(reaction).gases.index(reaction.product)
    return compute_production_rates(solve_states(reaction, surfaces))[:, column]


@pytest.mark.parametrize("seed", range(3))
def test_methanol_does_not_depend_on_step_order(load_definition, seed):
    definition = yaml.safe_load(BUILTIN_REACTIONS["methanol"].read_text())
    np.random.default_rng(seed).shuffle(definition["steps"])
    shuffled, original = load_definition(definition), load_builtin("methanol")
    expected = compute_rates(original, build_surfaces(original, COPPER, PLATINUM))
    rates = compute_rates(shuffled, build_surfaces(shuffled, COPPER, PLATINUM))
    assert np.log(rates) == pytest.approx(np.log(expected), abs=1e-6)
    assert shuffled.state_names == original.state_names
    assert rates[0] > 1e3 * rates[1]


def test_repeated_multiplied_and_reversed_steps_give_the_same_rate(load_definition):
    original = load_builtin("co-oxidation")
    expected = compute_rates(original, build_surfaces(original, PLATINUM_TERRACE))
    steps = ["CO2 <-> CO* + O*", "2 CO -> 2 CO*", "1/2 O2 -> O*", "CO* -> CO", "CO -> CO*"]
    reaction = load_definition(
        {"steps": steps, "product": "CO2", "temperature": 500, "pressures": original.pressures}
    )
    assert len(reaction.steps) == 3
    assert reaction.equation == original.equation
    rates = compute_rates(reaction, build_surfaces(reaction, PLATINUM_TERRACE))
    assert np.log(rates) == pytest.approx(np.log(expected), abs=1e-6)


@pytest.mark.parametrize(("competes", "adsorbates"), [(True, ["H", "N"]), (False, ["N"])])
def test_hydrogen_adsorbs_beside_lumped_steps(load_definition, competes, adsorbates):
    steps = ["N2 -> 2 N*", "2 N* + 3 H2 -> 2 NH3"]
    reaction = load_definition({"steps": steps, "hydrogen_competes": competes})
    assert reaction.adsorbates == adsorbates
    assert [step.is_spectator for step in reaction.steps].count(True) == competes


def test_adsorbates_that_only_form_together_have_equal_coverages(load_definition):
    steps = ["CO2 + 2 H2 -> OCH3* + OH*", "OCH3* + OH* + H2 -> CH3OH + H2O"]
    reaction = load_definition({"steps": steps, "pressures": {"H2": 40}})
    states = solve_states(reaction, build_surfaces(reaction, COPPER))
    assert reaction.species_names == ["H", "OCH3", "OH"]
    assert states.log_coverages[0, 2] == pytest.approx(states.log_coverages[0, 3])


def test_ammonia_ranks_ruthenium_first():
    reaction = load_builtin("ammonia")
    rates = compute_rates(reaction, build_surfaces(reaction, RUTHENIUM, RHENIUM, NICKEL))
    assert rates[0] > 100 * rates[1:].max() > 0


def test_spectator_blocks_sites_and_is_estimated():
    clean, poisoned = load_builtin("ammonia"), load_builtin("ammonia", pressures={"CO": 1})
    assert poisoned.adsorbates == clean.adsorbates
    assert poisoned.further_species == ["CO"]
    assert poisoned.equation == clean.equation
    rate = compute_rates(poisoned, build_surfaces(poisoned, RUTHENIUM))
    assert 0 < rate < 0.1 * compute_rates(clean, build_surfaces(clean, RUTHENIUM))


def test_species_without_energies_or_relation_is_an_error():
    reaction = load_builtin("ammonia", pressures={"NO": 1})
    with pytest.raises(InputError, match="needs energies of NO"):
        build_surfaces(reaction, RUTHENIUM)


def test_estimates_fill_only_gaps_and_follow_the_offset_of_the_table():
    reaction = load_builtin("methanol")
    column = reaction.species_names.index("CO")
    assert build_surfaces(reaction, COPPER).energies[0, column] == pytest.approx(-0.66, abs=0.1)
    surfaces = build_surfaces(reaction, *[COPPER | {"CO": -1.0}] * 3, COPPER)
    assert surfaces.energies[:, column] == pytest.approx([-1.0] * 4)


def test_default_methanol_selectivity_separates_copper_from_platinum():
    reaction = load_builtin("methanol")
    further_energies = {"CO": -0.66, "COOH": -0.57, "CHO": -0.15, "CH2O": -0.48}
    states = solve_states(reaction, build_surfaces(reaction, COPPER | further_energies, PLATINUM))
    copper, platinum = compute_selectivity(reaction, states)
    assert 0.1 < copper < 0.9
    assert 0 < platinum < 0.01


def test_default_oxygen_line_reproduces_the_mean_dft_transition_state():
    # CatApp's O and O-O transition state on (111), in eV relative to H2O and H2: Cu, Pd, Pt, Ag.
    oxygen_energies, expected = [1.07, 1.55, 1.62, 2.08], [4.74, 5.34, 5.35, 6.04]
    reaction = load_builtin("co-oxidation")
    energies = np.column_stack([oxygen_energies, np.zeros(4)])
    surfaces = SurfaceEnergies(energies, energies, np.full(4, "terrace"))
    transition_states = compute_step_energies(reaction, surfaces, None).transition_states[:, 0]
    assert transition_states.mean() == pytest.approx(np.mean(expected), abs=0.1)


def test_fixed_interactions_replace_computed_ones():
    reaction = load_builtin("orr")
    surfaces = build_surfaces(reaction, {"OOH": 4.1, "O": 1.62, "OH": 0.96})
    cases = build_cases(reaction, replace(surfaces, interactions=np.full((1, 3), 1.5)))
    interactions = dict(zip(reaction.species, np.diagonal(cases.interactions[0]), strict=True))
    assert interactions == pytest.approx({"OOH": 0, "O": 1.5, "OH": 0})


def test_selectivity_is_the_share_of_carbon():
    reaction = load_builtin("methanol")
    states = solve_states(reaction, build_surfaces(reaction, COPPER))
    rates = dict(
        zip(build_network(reaction).gases, compute_production_rates(states)[0], strict=True)
    )
    assert rates["CO"] > 0
    assert compute_selectivity(reaction, states) == pytest.approx([-rates["CH3OH"] / rates["CO2"]])


def test_selectivity_of_an_electrochemical_branch_is_faradaic(load_definition):
    steps = ["CO2 + 2 H+ + 2 e- -> CO* + H2O(l)", "CO* -> CO", "H+ + e- -> H*", "2 H* -> H2"]
    reaction = load_definition({"steps": steps, "product": "CO", "potential": -0.5})
    states = solve_states(reaction, build_surfaces(reaction, {"CO": -0.3, "H": 0.2}))
    rates = dict(
        zip(build_network(reaction).gases, compute_production_rates(states)[0], strict=True)
    )
    expected = rates["CO"] / (rates["CO"] + rates["H2"])
    assert 0 < expected < 1
    assert compute_selectivity(reaction, states) == pytest.approx([expected])


def test_hydrogen_evolution_follows_butler_volmer():
    reaction = load_builtin("her", potential=-0.1)
    zeros = np.zeros((1, 1))
    surfaces = SurfaceEnergies(zeros, zeros, np.array(["terrace"]), interactions=zeros)
    kt = kB * reaction.temperature
    rate_constant = constants.k * reaction.temperature / constants.h * np.exp(-0.48 / kt)
    # Half of the sites are covered, so each direction has half its rate constant.
    expected = rate_constant * np.sinh(0.5 * 0.1 / kt)
    assert compute_rates(reaction, surfaces) == pytest.approx([expected], rel=1e-3)


def test_overpotential_is_the_largest_rise_at_equilibrium():
    reaction = load_builtin("her")
    energies = np.array([[0.3], [-0.2]])
    surfaces = SurfaceEnergies(energies, energies, np.full(2, "terrace"))
    overpotentials, step_indices = compute_overpotential(reaction, surfaces)
    assert overpotentials == pytest.approx([0.3, 0.2])
    assert step_indices.tolist() == [0, 1]


def test_adsorption_is_no_faster_than_collisions(load_definition):
    definition = {
        "steps": ["CO -> CO*", {"step": "CO* + 1/2 O2 -> CO2", "barrier": 0}],
        "pressures": {"CO": 1e-9},
        "adsorbates": {"CO": {"interaction": 0}},
    }
    reaction = load_definition(definition)
    rate = compute_rates(reaction, build_surfaces(reaction, {"CO": -1.5}))
    # CO's flux at 298 K is 2.88e18 per m², second and nanobar.
    assert rate == pytest.approx([2.88e18 * 6.5e-20], rel=0.01)


def test_barrier_of_a_surface_overrides_the_fixed_one(load_definition):
    steps = ["N2 -> 2 N*", "H2 -> 2 H*", {"step": "N* + H* -> NH*", "barrier": 1.1}]
    reaction = load_definition({"steps": [*steps, "NH* + H2 -> NH3"]})
    barriers = np.full((2, 4), np.nan)
    barriers[1, 2] = 0.7
    surfaces = replace(build_surfaces(reaction, RUTHENIUM, RUTHENIUM), barriers=barriers)
    energies = compute_step_energies(reaction, surfaces, None)
    assert (energies.transition_states - energies.initial)[:, 2] == pytest.approx([1.1, 0.7])
    assert get_barrier_sources(reaction, surfaces)[:, 1:3].tolist() == [
        ["default scaling line", "fixed"],
        ["default scaling line", "table"],
    ]
    assert (get_barrier_scatter(reaction, surfaces) > 0).tolist() == [[True, True, False, True]] * 2


def test_computed_transition_state_has_same_solvation_as_estimated_one(load_definition):
    steps = ["O2 + H+ + e- -> OOH*", "OOH* -> O* + OH*", "O* + H+ + e- -> OH*"]
    definition = {"steps": [*steps, "OH* + H+ + e- -> H2O(l)"]}
    transition_states = []
    for solvation in (False, True):
        reaction = load_definition(definition, solvation=solvation)
        surfaces = build_surfaces(reaction, *[{"OOH": 4.0, "O": 1.6, "OH": 0.9}] * 2)
        computed = np.full((2, 4), np.nan)
        computed[1, 1] = 4.5
        surfaces = replace(surfaces, transition_state_free_energies=computed)
        transition_states.append(compute_step_energies(reaction, surfaces, 0.8).transition_states)
    hydroxyl_solvation = -0.5  # eV
    changes = transition_states[1][:, 1] - transition_states[0][:, 1]
    assert changes == pytest.approx([hydroxyl_solvation] * 2)


def test_diagram_ends_at_the_overall_free_energy_and_corrects_formate():
    corrected, raw = load_builtin("methanol"), load_builtin("methanol", oco_correction=0)
    diagram = compute_free_energy_diagram(corrected, build_surfaces(corrected, COPPER))
    raw_diagram = compute_free_energy_diagram(raw, build_surfaces(raw, COPPER))
    states = diagram.state_energies[0]
    assert states[-1] == pytest.approx(corrected.free_energy)
    assert (diagram.peak_energies[0] >= np.maximum(states[:-1], states[1:]) - 1e-12).all()
    expected = [0.2 * ("OCHO" in name or "COOH" in name) for name in corrected.state_names]
    assert states - raw_diagram.state_energies[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("whole", "fragments", "expected"),
    [
        ("CH3OH", ["CH3O", "H"], "O-H"),
        ("CH3OH", ["H", "CH2OH"], "OC-H"),
        ("HCOOH", ["HCOO", "H"], "O-H"),
        ("HCOO", ["CO2", "H"], "OCO-H"),
        ("H2COOH", ["CH2O", "OH"], "C-OH"),
        ("CO2", ["CO", "O"], "OC-O"),
        ("C2H6", ["C2H5", "H"], "C-H"),
        ("NHOH", ["NOH", "H"], "N-H"),
        ("NO", ["O", "N"], "N-O"),
    ],
)
def test_bond_is_classified_from_names(whole, fragments, expected):
    bond = classify_bond(whole, fragments, lambda name: get_species_symbols(name, Species()))
    assert bond == expected

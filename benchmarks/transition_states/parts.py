"""Run aedflow's search, and report each comparison on the first `count` steps."""

from dataclasses import replace
from itertools import islice
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from ase.build import fcc111, fcc211
from ase.vibrations import Vibrations

from aedflow.simulation.transition_state.results import VERIFIED
from aedflow.simulation.transition_state.search import search_transition_state
from aedflow.simulation.transition_state.verification import (
    MAX_SECOND_IMAGINARY_FREQUENCY,
    MIN_REACTION_FREQUENCY,
)
from aedflow.structures.tags import ADSORBATE
from benchmarks.speed.aedflow_runs import MeteredPotential
from benchmarks.speed.cases import cache_on_disk, get_stock_calculator
from benchmarks.transition_states.cases import (
    MODEL,
    get_clean_slab,
    get_relaxer,
    list_held_out_steps,
    read_steps,
    relax_atoms,
)
from benchmarks.transition_states.peers import (
    has_valid_end_points,
    relax_initial_state,
    run_neb,
    run_sella,
)
from tests.support.crystals import prepare_slab
from tests.support.dissociations import resolve_dissociation

ENERGY_TOLERANCE = 0.1  # eV
VIBRATION_SAMPLE_SIZE = 40
HARD_CASES = {
    "H2 on Cu(111)": (["H2"], ["H", "H"], fcc111("Cu", (3, 3, 3), a=3.62, vacuum=7)),
    "N2 on Ru(211)": (["N2"], ["N", "N"], fcc211("Ru", (3, 3, 3), a=3.81, vacuum=7)),
    "HCOO on Cu(111)": (["HCOO"], ["CO2", "H"], fcc111("Cu", (3, 3, 3), a=3.62, vacuum=7)),
}


@cache_on_disk
def search_published_step(name):
    step = read_steps()[name]
    slab = get_clean_slab(step.surface)
    potential = MeteredPotential(get_relaxer().potential)  # independent of the search's own count
    relaxer = replace(get_relaxer(), potential=potential)
    result = search_transition_state(step.get_dissociation(), slab, relaxer)
    return replace(result, force_calls=potential.call_count)


def build_row(name):
    step, result = read_steps()[name], search_published_step(name)
    initial_energy = relax_initial_state(name)[1]
    return {
        "surface": step.surface,
        "host": step.host,
        "step": step.equation,
        "status": result.status,
        "energy": result.energy,
        "slab_energy": result.slab_energy,
        "initial_energy": initial_energy,
        "barrier": result.energy - initial_energy,
        "dft_barrier": step.barrier,
        "dft_reverse_barrier": step.reverse_barrier,
        "imaginary_frequency": result.imaginary_frequency,
        "force_calls": result.force_calls,
        "verification_force_calls": result.verification_force_calls,
    }


def report_searches(count):
    table = pd.DataFrame(map(build_row, list_held_out_steps()[:count]))
    table.to_csv("transition_states.csv", index=False)
    print(pd.crosstab(table["step"], table["status"], margins=True))
    verified_count = (table["status"] == VERIFIED).sum()
    calls, verification_calls = table[["force_calls", "verification_force_calls"]].sum()
    print(f"all force calls per verified step: {calls / verified_count:.0f}")
    print(f"of which the final verification: {verification_calls / verified_count:.0f}")
    errors = table["barrier"] - table["dft_barrier"]
    print(f"barrier minus DFT: mean {errors.mean():.2f} eV, MAE {errors.abs().mean():.2f} eV")


def compare_with_peer(run_peer, names):
    peer_results = list(map(run_peer, names))
    differences = np.array(
        [
            search_published_step(name).energy - peer.energy
            for name, peer in zip(names, peer_results, strict=True)
            if peer.is_verified
        ]
    )
    calls = sum(peer.force_calls for peer in peer_results)
    print(f"the peer verified {len(differences)} of {len(names)} steps with {calls} force calls")
    print(
        f"aedflow is lower by over {ENERGY_TOLERANCE} eV in", sum(differences < -ENERGY_TOLERANCE)
    )
    print(f"higher by over {ENERGY_TOLERANCE} eV in", sum(differences > ENERGY_TOLERANCE))
    print("and has no saddle point in", np.isnan(differences).sum())


def compare_with_sella(count):
    compare_with_peer(run_sella, list_held_out_steps()[:count])


def compare_with_neb(count):
    names = filter(has_valid_end_points, list_held_out_steps())
    compare_with_peer(run_neb, list(islice(names, count)))


@cache_on_disk
def compute_stock_frequencies(name):
    """Compute ascending frequencies in cm⁻¹, negative if imaginary, with SevenNet's calculator."""
    atoms = search_published_step(name).atoms.copy()
    atoms.calc = get_stock_calculator(MODEL)
    with TemporaryDirectory() as directory:
        indices = np.flatnonzero(atoms.get_tags() == ADSORBATE)
        vibrations = Vibrations(atoms, indices, name=directory)
        vibrations.run()
        frequencies = vibrations.get_frequencies()
    return np.sort(frequencies.real - frequencies.imag)


def confirm_with_ase_vibrations(count):
    is_confirmed, deviations = [], []
    for name in list_held_out_steps():
        if (result := search_published_step(name)).status == VERIFIED:
            first, second, *_ = compute_stock_frequencies(name)
            is_confirmed.append(
                first < -MIN_REACTION_FREQUENCY and second > -MAX_SECOND_IMAGINARY_FREQUENCY
            )
            deviations.append(abs(first + result.imaginary_frequency))
        if len(is_confirmed) == (count or VIBRATION_SAMPLE_SIZE):
            break
    print(f"ASE confirms {sum(is_confirmed)} of {len(is_confirmed)}")
    print(f"the imaginary frequency differs by at most {max(deviations):.1f} cm⁻¹")


@cache_on_disk
def search_hard_case(label):
    reactants, products, atoms = HARD_CASES[label]
    slab, _ = relax_atoms(prepare_slab(atoms, 14), is_reference=True)
    return search_transition_state(resolve_dissociation(reactants, products), slab, get_relaxer())


def report_hard_cases(count):
    for label in list(HARD_CASES)[:count]:
        result = search_hard_case(label)
        print(f"{label}: {result.status} after {result.force_calls} force calls {result.reason}")
        if result.status == VERIFIED:
            length = result.atoms.get_distance(*result.bond)
            print(f"  bond {length:.2f} Å, {result.imaginary_frequency:.0f}i cm⁻¹", flush=True)

"""Compare time per force call, calls per relaxation, and time per facet and per material."""

import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from aedflow.optimize.settings import DuplicateSettings
from aedflow.store.tables import read_table
from aedflow.structures.bulk.standard_cell import standardize_crystal
from benchmarks.speed import aedflow_runs, recipe
from benchmarks.speed.cases import (
    ADSORBATES,
    CRYSTALS,
    FACETS,
    MODEL,
    Timer,
    format_facet_label,
    get_potential,
    get_stock_calculator,
)
from benchmarks.speed.study import BIN_DIRECTORY, create_study

MAX_MILLER_BY_MATERIAL = {"In": 2, "Ru": 1}
TARGET_BY_MATERIAL = {"In": 200, "Ru": 100}
# The sample that is timed on the stock calculator, per facet.
SAMPLED_ADSLAB_COUNT = 2
SAMPLED_STEP_COUNT = 1


class RecipeCost(NamedTuple):
    geometry_seconds: float  # building the slabs and placing the adsorbates
    adslab_counts: dict[str, int]  # by adsorbate
    seconds_per_step: float


def time_force_calls():
    rng = np.random.default_rng(0)
    structures = [
        recipe.build_initial_structures(recipe.build_slabs(*facet)[0], adsorbate)[0]
        for facet, adsorbate in zip(FACETS[::2], ADSORBATES, strict=True)
    ]
    for atoms in structures:
        atoms.rattle(0.03, rng=rng)
    atom_count = sum(map(len, structures))
    repeats = 10
    for name, target in (("7net-0", 15), ("7net-l3i5", 20)):
        calculator = get_stock_calculator(name)
        fused_potential = get_potential(name)
        fused_potential.evaluate(structures)
        with Timer() as stock_timer:
            stock_forces = [calculator.get_forces(atoms) for atoms in structures]
        with Timer() as fused_timer:
            predictions = fused_potential.evaluate(structures * repeats)
        error = max(
            np.abs(forces - prediction.forces).max()
            for forces, prediction in zip(stock_forces, predictions, strict=False)
        )
        stock_ms = 1e3 * stock_timer.seconds
        fused_ms = 1e3 * fused_timer.seconds / repeats
        print(
            f"{name}: {stock_ms / atom_count:.2f} ms per atom stock, {fused_ms / atom_count:.3f} "
            f"fused: {stock_ms / fused_ms:.0f} times (target {target}), within {error:.0e} eV/Å"
        )


@cache
def measure_recipe_cost(name, miller):
    calculator = get_stock_calculator()
    slab = recipe.relax_terminations(name, miller)[0].final_atoms
    with Timer() as geometry_timer:
        recipe.build_slabs(name, miller)
        adslabs = {
            adsorbate: recipe.build_initial_structures(slab, adsorbate) for adsorbate in ADSORBATES
        }
    pool = [atoms for structures in adslabs.values() for atoms in structures]
    indices = np.random.default_rng(0).choice(len(pool), SAMPLED_ADSLAB_COUNT, replace=False)
    with Timer() as step_timer:
        call_count = sum(
            recipe.relax_with_lbfgs(pool[index], calculator, SAMPLED_STEP_COUNT).force_calls
            for index in indices
        )
    adslab_counts = {adsorbate: len(structures) for adsorbate, structures in adslabs.items()}
    return RecipeCost(geometry_timer.seconds, adslab_counts, step_timer.seconds / call_count)


def list_recipe_force_calls(facets, adsorbate):
    return [
        relaxation.force_calls
        for facet in facets
        for relaxation in recipe.relax_adslabs(*facet, adsorbate, 0)
    ]


def estimate_recipe_seconds(name, miller):
    """Estimate the recipe's time. A facet outside `FACETS` gets its material's mean call count."""
    cost = measure_recipe_cost(name, miller)
    if (name, miller) in FACETS:
        measured_facets = [(name, miller)]
    else:
        measured_facets = [facet for facet in FACETS if facet[0] == name]
    call_count = sum(result.force_calls for result in recipe.relax_terminations(name, miller))
    for adsorbate, adslab_count in cost.adslab_counts.items():
        call_count += adslab_count * np.mean(list_recipe_force_calls(measured_facets, adsorbate))
    return cost.geometry_seconds + call_count * cost.seconds_per_step


def time_facets():
    slab = aedflow_runs.choose_termination(*FACETS[0]).relaxed
    aedflow_runs.search_minima(slab, slab, "H")  # loads the kernels
    calls_by_adsorbate = {adsorbate: [] for adsorbate in ADSORBATES}
    calls_by_material = {name: [] for name, _ in FACETS}
    model_seconds = {name: np.zeros(2) for name, _ in FACETS}  # for terminations, for adslabs
    total_call_count = 0
    total_recipe_seconds = 0.0
    total_aedflow_seconds = 0.0
    for name, miller in FACETS:
        slab_potential = aedflow_runs.MeteredPotential(get_potential())
        adslab_potential = aedflow_runs.MeteredPotential(get_potential())
        with Timer() as timer:
            termination = aedflow_runs.choose_termination(name, miller, slab_potential)
            for adsorbate in ADSORBATES:
                adsorption = aedflow_runs.search_minima(
                    termination.ideal, termination.relaxed, adsorbate, adslab_potential
                )
                calls = [row["force_calls"] for row in adsorption.to_rows(DuplicateSettings())]
                calls_by_adsorbate[adsorbate] += calls
                calls_by_material[name] += calls
        recipe_seconds = estimate_recipe_seconds(name, miller)
        total_recipe_seconds += recipe_seconds
        total_aedflow_seconds += timer.seconds
        total_call_count += slab_potential.call_count + adslab_potential.call_count
        model_seconds[name] += slab_potential.seconds, adslab_potential.seconds
        print(
            f"{format_facet_label(name, miller):11} recipe {recipe_seconds:5.0f} s (extrapolated), "
            f"aedflow {timer.seconds:4.1f} s: {recipe_seconds / timer.seconds:.0f} times"
        )
    print(f"Per facet: {total_recipe_seconds / total_aedflow_seconds:.0f} times (target 30)")
    print_force_calls(calls_by_adsorbate, calls_by_material, total_call_count)
    fractions = {name: f"{times[0] / times.sum():.1%}" for name, times in model_seconds.items()}
    print(f"Fraction of the model's time spent on terminations: {fractions} (target under 25%)")


def print_force_calls(calls_by_adsorbate, calls_by_material, total_call_count):
    for adsorbate, calls in calls_by_adsorbate.items():
        recipe_calls = list_recipe_force_calls(FACETS, adsorbate)
        print(
            f"  {adsorbate:5} force calls per start: recipe {np.mean(recipe_calls):.1f}, "
            f"aedflow {np.mean(calls):.1f}; {len(recipe_calls)} and {len(calls)} starts"
        )
    material_means = [f"{name} {np.mean(calls):.1f}" for name, calls in calls_by_material.items()]
    print("  aedflow by material:", ", ".join(material_means))
    calls = np.concatenate(list(calls_by_adsorbate.values()))
    print(
        f"Force calls per start on {len(FACETS)} facets: {calls.mean():.1f} (target 18); "
        f"{total_call_count / len(calls):.1f} with those on clean slabs and all discarded ones"
    )


def time_materials():
    for name, max_miller in MAX_MILLER_BY_MATERIAL.items():
        time_material(name, max_miller)


def time_material(name, max_miller):
    settings = {
        "model": {"name": MODEL, "device": "cpu"},
        "facets": {"max_miller": max_miller, "terminations": "lowest"},
        "reaction": "none",  # the recipe computes no frequencies
    }
    aedflow_runs.choose_termination(*FACETS[0])  # excludes compilation, done once per installation
    with tempfile.TemporaryDirectory() as directory:
        study = create_study(Path(directory), {name: CRYSTALS[name]}, **settings)
        with Timer() as timer:
            peak_bytes = measure_peak_memory([BIN_DIRECTORY / "snakemake", "--cores", "1"], study)
        adslab_count = len(read_table(study / "results", "configurations"))
    millers = standardize_crystal(CRYSTALS[name]).get_distinct_millers(max_miller)
    recipe_seconds = sum(estimate_recipe_seconds(name, miller) for miller in millers)
    recipe_count = sum(
        sum(measure_recipe_cost(name, miller).adslab_counts.values()) for miller in millers
    )
    print(
        f"{name}, {len(millers)} facets: recipe {recipe_seconds:.0f} s for {recipe_count} adslabs "
        f"(extrapolated), Snakemake {timer.seconds:.0f} s for {adslab_count}, report included: "
        f"{recipe_seconds / timer.seconds:.0f} times (target {TARGET_BY_MATERIAL[name]})\n"
        f"Memory of its largest process: {peak_bytes / 1e9:.2f} GB (target under 3)"
    )


def measure_peak_memory(command, directory):
    """Run `command`, and return the maximum resident size of any of its processes, in bytes."""
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as log:
        parent = psutil.Popen(command, cwd=directory, stdout=log, stderr=log)
        while parent.poll() is None:
            with suppress(psutil.Error):
                for process in [parent, *parent.children(recursive=True)]:
                    peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.2)
        if parent.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return peak_bytes

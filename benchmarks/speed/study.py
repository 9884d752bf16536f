"""Relax the facets of 20 small crystals through Snakemake, on a real or a simulated GPU."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
from ase.build import bulk

import aedflow
from aedflow.engine.resources import count_gpu_processes
from aedflow.io.atomic_files import compute_cache_key, compute_file_hash
from aedflow.potentials.devices import choose_device
from aedflow.potentials.registry.cache import get_cache_directory
from benchmarks.speed.cases import MODEL, Timer, get_card, get_potential
from benchmarks.speed.simulated_gpu import SECONDS_PER_ATOM, SECONDS_PER_CALL

BIN_DIRECTORY = Path(sys.executable).parent
AVAILABLE_CORES = sorted(os.sched_getaffinity(0))
METHOD_PACKAGES = ("optimize", "potentials", "simulation", "structures")
ELEMENTS = "Ag Al Au Ca Cu Ir Pb Pd Pt Rh Sr Ba K Li Na Nb Ta"
SMALL_CRYSTALS = {element: bulk(element) for element in ELEMENTS.split()} | {
    name: bulk(name, "cesiumchloride", a=lattice_constant)
    for name, lattice_constant in {"AgZn": 3.2, "AlPd": 3.07, "GaRh": 3.05}.items()
}


def create_study(directory, crystals, **settings):
    subprocess.run([BIN_DIRECTORY / "aedflow", "init", directory], check=True, capture_output=True)
    rows = ["name\tsource"]
    for name, atoms in crystals.items():
        ase.io.write(directory / f"config/{name}.vasp", atoms)
        rows.append(f"{name}\tconfig/{name}.vasp")
    (directory / "config/materials.tsv").write_text("\n".join(rows))
    defaults = {
        "materials": "config/materials.tsv",
        "bulk": {"relax": "none"},
        "validation": {"code": "none"},
    }
    (directory / "config/config.yaml").write_text(json.dumps(defaults | settings))
    return directory


def run_metered_study(records_directory, mode, crystals, cores):
    """Relax the facets of `crystals` on `cores` cores, and return the seconds that it took."""
    model = {"name": MODEL, "device": "cpu" if mode == "record" else "auto"}
    python_path = [Path(__file__).parent / "metered", Path(__file__).parents[2]]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [*python_path, os.getenv("PYTHONPATH", "")])),
        "METER_DIRECTORY": str(records_directory),
        "METER_MODE": mode,
    }
    command = ["taskset", "--cpu-list", ",".join(map(str, AVAILABLE_CORES[:cores]))]
    command += [BIN_DIRECTORY / "snakemake", "--cores", str(cores), "--until", "relax_facets"]
    with tempfile.TemporaryDirectory() as directory:
        create_study(Path(directory), crystals, model=model, reaction="none")
        with Timer() as timer:
            result = subprocess.run(
                command, cwd=directory, env=environment, capture_output=True, text=True
            )
    assert result.returncode == 0, result.stdout + result.stderr
    return timer.seconds


def measure_gpu_study(records_directory, mode, crystals, cores):
    """Return the force calls per second while any process has its model loaded, and the limit.

    The limit is that of the simulated device, for the batches that were formed.
    """
    records_path = records_directory / "processes.jsonl"
    records_path.unlink(missing_ok=True)
    study_seconds = run_metered_study(records_directory, mode, crystals, cores)
    processes = pd.read_json(records_path, lines=True).sort_values("start")
    previous_ends = processes["end"].cummax().shift(fill_value=0)
    seconds = (processes["end"] - np.maximum(processes["start"], previous_ends)).clip(0).sum()
    total = processes.sum()
    device_seconds = SECONDS_PER_CALL * total.batches + SECONDS_PER_ATOM * total.atoms
    print(
        f"  {cores} cores, {len(processes)} processes: {total.structures:.0f} force calls of "
        f"{total.atoms / total.structures:.0f} atoms in {seconds:.1f} s "
        f"({study_seconds:.0f} s with Snakemake and loading), "
        f"{total.atoms / total.batches:.0f} atoms per batch, "
        f"{1e3 * total.cpu_seconds / total.structures:.2f} ms of CPU time per force call, "
        f"{total.misses:.0f} predictions missing from the recording",
        flush=True,
    )
    return total.structures / seconds, total.structures / device_seconds


def record_predictions(crystals, cores):
    """Return a directory of a CPU's predictions for `crystals`, cached by the method's source."""
    package = Path(aedflow.__file__).parent
    sources = [file for name in METHOD_PACKAGES for file in sorted((package / name).rglob("*.py"))]
    key = compute_cache_key(list(crystals), np.__version__, list(map(compute_file_hash, sources)))
    directory = get_cache_directory() / "benchmarks/study-recording"
    if not (directory / key).exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        seconds = run_metered_study(directory, "record", crystals, cores)
        print(f"{len(crystals)} crystals on {cores} CPU cores: {seconds:.0f} s", flush=True)
        (directory / key).touch()
    return directory


def time_study(crystals=SMALL_CRYSTALS):
    """Time a real GPU if there is one, and otherwise a simulated one."""
    mode = "count" if choose_device("auto") == "cuda" else "simulate"
    get_potential(device=choose_device("auto"))  # excludes compilation, done once per installation
    default_cores = count_gpu_processes(get_card())
    cores = min(default_cores, len(AVAILABLE_CORES))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if mode == "simulate":
            directory = record_predictions(crystals, cores)
        print("On a simulated GPU:" if mode == "simulate" else "On the GPU:")
        single_rate, _ = measure_gpu_study(directory, mode, crystals, 1)
        rate, max_rate = measure_gpu_study(directory, mode, crystals, cores)
    print(f"Force calls per second with one host core: {single_rate:.0f} (target 2,500)")
    message = f"With {cores} cores: {rate:.0f}"
    if cores < default_cores:  # each doubling gains as much as those that were measured
        exponent = np.log(rate / single_rate) / np.log(max(cores, 2))
        extrapolated_rate = min(max_rate, single_rate * default_cores**exponent)
        message += f"; extrapolated to a job's default of {default_cores}: {extrapolated_rate:.0f}"
    print(f"{message} (target 7,000). The device's limit for these batches is {max_rate:.0f}")

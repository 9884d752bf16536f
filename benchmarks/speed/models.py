"""Time loading and evaluating each model, plain and accelerated, on a GPU if available.

UMA and Omni are replicas: their architectures at full size, with random weights.
"""

import tempfile
from pathlib import Path

import numpy as np
from ase.build import add_adsorbate, fcc111

from aedflow.potentials.devices import choose_device
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from benchmarks.speed.cases import Timer
from tests.support.tiny_models import write_tiny_omni, write_tiny_uma

UMA_S = {
    **dict.fromkeys(["sphere_channels", "hidden_channels", "edge_channels"], 128),
    **{"experts": 64, "num_layers": 4, "lmax": 2, "mmax": 2, "cutoff": 6.0, "max_neighbors": 300},
}
OMNI = {
    "cutoff": 6.0,
    "cutoff_function": {"cutoff_function_name": "XPLOR", "cutoff_on": 5.5},
    "num_convolution_layer": 5,
    "irreps_manual": [
        "128x0e",
        "128x0e+64x1o+32x2e+32x3o",
        "128x0e+64x1o+64x1e+32x2o+32x2e+32x3o+32x3e",
        "128x0o+128x0e+64x1o+64x1e+32x2o+32x2e+32x3o+32x3e",
        "128x0e+64x1o+32x2e+32x3o",
        "128x0e",
    ],
    "weight_nn_hidden_neurons": [64, 64],
    "conv_denominator": 20.0,
}
REPLICAS = {"UMA-S": (write_tiny_uma, UMA_S), "Omni": (write_tiny_omni, OMNI)}
BATCH_SIZES = {"cpu": (1,), "cuda": (1, 10, 30, 160)}  # structures
REPEATS = 3


def time_models():
    for name in ("7net-0", "7net-l3i5", *REPLICAS):
        with tempfile.TemporaryDirectory() as directory:
            time_model(name, Path(directory))


def make_model_settings(name, directory):
    if name not in REPLICAS:
        return ModelSettings(name=name)
    write_checkpoint, architecture = REPLICAS[name]
    return ModelSettings(path=write_checkpoint(directory / "replica.pt", **architecture))


def time_model(name, directory):
    device = choose_device("auto")
    card = resolve_model_card(make_model_settings(name, directory))
    slab = fcc111("Cu", (4, 4, 3), vacuum=10, periodic=True)
    add_adsorbate(slab, "H", 1.2, "fcc")
    slab.rattle(0.05, seed=0)
    forces = []
    for accelerate in (False, True):
        with Timer() as load_timer:
            potential = load_potential(card.model_copy(update={"accelerate": accelerate}), device)
        if accelerate and card.family == "fairchem":
            potential.enable_immediate_merging()
        with Timer() as first_call_timer:
            forces += [prediction.forces for prediction in potential.evaluate([slab])]
        milliseconds = {}
        for batch_size in BATCH_SIZES[device]:
            batch = [slab] * min(batch_size, max(1, potential.batch_atoms // len(slab)))
            for _ in range(2):  # TorchScript optimizes in the second call
                potential.evaluate(batch)
            with Timer() as timer:
                for _ in range(REPEATS):
                    potential.evaluate(batch)
            milliseconds[len(batch) * len(slab)] = round(1e3 * timer.seconds / REPEATS, 1)
        print(
            f"{name} on the {device}, accelerate {accelerate}: {load_timer.seconds:.1f} s to load "
            f"and {first_call_timer.seconds:.1f} s for the first call; "
            f"ms by atoms in the batch: {milliseconds}",
            flush=True,
        )
        del potential
    print(f"  forces up to {np.abs(forces).max():.2f} eV/Å differ by {np.ptp(forces, 0).max():.0e}")

"""The model, crystals, facets and utilities that the speed benchmarks share."""

import pickle
import time
from functools import cache, wraps
from importlib.metadata import version

from ase.build import bulk
from ase.spacegroup import crystal

from aedflow import __version__
from aedflow.io.atomic_files import compute_cache_key, write_bytes
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.cache import get_cache_directory
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.structures.settings import format_miller
from tests.support.models import build_library_calculator

MODEL = "7net-0"
FMAX = 0.03
MAX_STEPS = 300
ADSORBATES = ("H", "OH", "OCHO", "OCH3")

# Lattice parameters are close to the PBE values.
CRYSTALS = {
    "Cu": bulk("Cu", a=3.62),
    "CuZn": bulk("CuZn", "cesiumchloride", a=2.96),
    "Pt": bulk("Pt", a=3.97),
    "Ru": bulk("Ru", "hcp", a=2.733, c=4.314),
    "In": crystal("In", [(0, 0, 0)], spacegroup=139, cellpar=[3.30, 3.30, 5.05, 90, 90, 90]),
    "InPd2": crystal(
        ["In", "Pd", "Pd"],
        [(0.322, 0.25, 0.100), (0.433, 0.25, 0.769), (0.159, 0.75, 0.928)],
        spacegroup=62,
        cellpar=[5.721, 4.275, 8.387, 90, 90, 90],
    ),
    "In4Ag9": crystal(
        ["In"] * 2 + ["Ag"] * 6,
        [
            *[(0.190, 0.190, 0.534), (0.123, 0.877, 0.877), (0.682, 0.682, 0.028)],
            *[(0.5, 0.5, 0.144), (0, 0, 0.357), (0.605,) * 3, (0.831,) * 3, (0.325,) * 3],
        ],
        spacegroup=215,
        cellpar=[10.065] * 3 + [90] * 3,
    ),
}
# The optimizer was not tuned on any of these facets.
FACETS = [
    ("Ru", (0, 0, 1)),
    ("Ru", (1, 0, 0)),
    ("Ru", (1, 0, 1)),
    ("In", (0, 0, 1)),
    ("In", (1, 0, 1)),
    ("In", (1, 1, 0)),
    ("InPd2", (0, 0, 1)),
]


@cache
def get_card(name=MODEL):
    return resolve_model_card(ModelSettings(name=name))


@cache
def get_potential(name=MODEL, device="cpu"):
    return load_potential(get_card(name), device)


@cache
def get_stock_calculator(name=MODEL, device="cpu"):
    """Return SevenNet's ASE calculator, after the first calls, in which TorchScript optimizes."""
    calculator = build_library_calculator(get_card(name), device)
    for lattice_constant in (3.5, 3.6, 3.7):
        calculator.get_forces(bulk("Cu", a=lattice_constant))
    return calculator


def cache_on_disk(function):
    """Cache the results of `function` in aedflow's cache directory, by its name and arguments."""

    @wraps(function)
    def wrapper(*arguments):
        environment = MODEL, FMAX, __version__, version("ase"), version("fairchem-data-oc")
        cache_key = compute_cache_key(arguments, environment)
        filename = f"{function.__module__}.{function.__name__}-{cache_key}"
        path = get_cache_directory() / "benchmarks" / filename
        if not path.exists():
            write_bytes(path, pickle.dumps(function(*arguments)))
        return pickle.loads(path.read_bytes())

    return wrapper


class Timer:
    """A context manager that stores its elapsed wall time in `seconds`."""

    def __enter__(self):
        self._start_time = time.perf_counter()
        return self

    def __exit__(self, *exception_info):
        self.seconds = time.perf_counter() - self._start_time


def format_facet_label(name, miller):
    return name + format_miller(miller)

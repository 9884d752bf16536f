"""Metadata of the models and tasks that aedflow supports by name."""

from dataclasses import dataclass
from typing import Any

from ase.data import chemical_symbols

ALL_ELEMENTS = tuple(chemical_symbols[1:])
# Hydrogen to plutonium, without polonium to radium.
MATERIALS_PROJECT_ELEMENTS = (*chemical_symbols[1:84], *chemical_symbols[89:95])
OC20_ELEMENTS = (
    *("H", "B", "C", "N", "O", "Na", "Al", "Si", "P", "S", "Cl"),
    *chemical_symbols[19:35],  # K to Se
    *chemical_symbols[37:53],  # Rb to Te
    "Cs",
    *chemical_symbols[72:84],  # Hf to Bi
)
EMT_ELEMENTS = ("H", "C", "N", "O", "Al", "Ni", "Cu", "Pd", "Ag", "Pt", "Au")

# eV per atom, from OC20's RPBE energies of H2, H2O, CO and N2.
OC20_REFERENCES = {"H": -3.477, "O": -7.204, "C": -7.282, "N": -8.083}

DEFAULT_TASK = "oc20"
BULK_TASKS = ("omat", "mpa", "omat24", "matpes_pbe")  # PBE, in order of preference
MOLECULAR_TASKS = frozenset(
    {"omol", "omol25_low", "omol25_high", "omc", "odac", "odac23", "spice", "qcml"}
)


def _make_cost_fields(
    cpu_seconds: float, gpu_seconds: float, startup_seconds: float, memory_mb: int
) -> dict[str, Any]:
    return {
        "cpu_seconds_per_atom": cpu_seconds,
        "gpu_seconds_per_atom": gpu_seconds,
        "startup_seconds": startup_seconds,
        "memory_mb": memory_mb,
    }


# Measured, UMA-S and Omni on replicas; a calculator's are estimates. The GPU's times are of a whole
# job on an H100 or H200: UMA's with unmerged experts; SevenNet's estimated for four cores.
FAIRCHEM_COSTS = _make_cost_fields(3e-2, 2.3e-4, 40, 8000)
SEVENNET_COSTS = _make_cost_fields(5.9e-4, 1.5e-5, 15, 3000)
CALCULATOR_COSTS = _make_cost_fields(2e-2, 5e-4, 15, 4000)
EMT_COSTS = _make_cost_fields(2e-4, 2e-4, 1, 500)
D3_SECONDS_PER_ATOM = 1.2e-4  # measured on a slab; on one CPU core, also beside a GPU


@dataclass(frozen=True)
class BundledModel:
    """A checkpoint that the sevenn package includes."""

    file: str  # within the sevenn package
    sha256: str
    errors: dict[str, float]  # mean absolute, eV; from benchmarks/model_error.py
    hydroxyl_metal_count: int  # of the ten metals, those on which OH stays on its published site
    hydrogen_bias: float  # mean signed error, eV
    hydrogen_scatter: float  # mean absolute error, eV, after removing the other metals' bias
    costs: dict[str, Any]

    @property
    def known_error(self) -> str:
        """The statement on this model's accuracy, for the report."""
        errors = ", ".join(f"{error:.2f} eV for {name}" for name, error in self.errors.items())
        return (
            f"Mean absolute errors against RPBE adsorption energies on ten metals are {errors}. "
            f"That for OH leaves out {10 - self.hydroxyl_metal_count} metals, on which OH moves "
            "off its site. This model is for trying the workflow, not for ranking catalysts."
        )


BUNDLED_MODELS = {
    "7net-0": BundledModel(
        "pretrained_potentials/SevenNet_0__11Jul2024/checkpoint_sevennet_0.pth",
        "7052cb42b7b3be42b40b97fa0d21077a48c54b5548948fc4dcf346629f813c36",
        {"H": 0.52, "OH": 0.17, "O": 0.69},
        5,
        -0.5,
        0.24,
        _make_cost_fields(1.5e-4, 8e-6, 2, 1500),
    ),
    "7net-l3i5": BundledModel(
        "pretrained_potentials/SevenNet_l3i5/checkpoint_l3i5.pth",
        "a7ff190d41efe5b8317a03d20a468e4036a1a3e64e0b14fdbab64ac3f4bfc09d",
        {"H": 0.33, "OH": 0.22, "O": 0.27},
        7,
        -0.29,
        0.23,
        _make_cost_fields(3.5e-4, 1e-5, 2, 1500),
    ),
}

OMNI_NAME = "7net-omni"
OMNI_URL = (
    "https://github.com/MDIL-SNU/SevenNet/releases/download/v0.12.0.cp/checkpoint_sevennet_omni.pth"
)
OMNI_SHA256 = "ca81bd3aac9fc2696c93dd386615f5a0fe41b92ab9ed7f69fa9526baaa9bab64"
UMA_REPOSITORY = "facebook/UMA"
UMA_NAMES = ("uma-s-1p2p1", "uma-s-1p2", "uma-s-1p1", "uma-m-1p1")
MODEL_NAMES = (*UMA_NAMES, OMNI_NAME, *BUNDLED_MODELS, "emt")

_UMA_1P2_ERROR = (
    "Published errors of UMA-S-1.2 on OC20 adsorption energies are 0.048 eV in domain and "
    "0.065 eV out of it (arXiv 2506.23971).",
    0.065,
)
# (statement, mean absolute error in eV), for the oc20 task only.
PUBLISHED_ERRORS = {
    "uma-s-1p2p1": _UMA_1P2_ERROR,
    "uma-s-1p2": _UMA_1P2_ERROR,
    OMNI_NAME: (
        "SevenNet-Omni's authors report under 0.06 eV on their own test of metal surfaces (arXiv "
        "2510.11241), which is not established for the oc20 task on alloys. An independent test "
        "of that task on 2,035 binary alloys found 0.26 eV, or 0.20 eV without anomalous results, "
        "from a reference that is not RPBE (github.com/ishikawa-group/"
        "mlip-adsorption-energy-benchmark).",
        0.2,
    ),
}
UNKNOWN_ERROR = "The error of this model on adsorption energies is not known; check it with DFT."
EMT_ERROR = "EMT is a toy for testing the workflow: its adsorption energies have no meaning."

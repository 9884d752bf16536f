"""Behavior specific to the fused CPU path. The contract test checks agreement with SevenNet."""

import os
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms
from ase.cluster import Icosahedron
from filelock import FileLock
from numpy.testing import assert_allclose, assert_array_equal
from support import tiny_models
from support.models import build_library_calculator

from aedflow.errors import InputError
from aedflow.potentials.adapters.sevennet import SevenNetPotential
from aedflow.potentials.base import ONLY_FREE_FORCES_KEY
from aedflow.potentials.fused import compiler, export
from aedflow.potentials.fused.potential import FusedPotential
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.structures.tags import FIXED, SURFACE

pytestmark = pytest.mark.filterwarnings("ignore:No tensor product accelerator")


def build_custom_card(directory, **overrides):
    path = tiny_models.write_tiny_single_task_sevennet(directory / "own.pth", **overrides)
    return resolve_model_card(ModelSettings(path=path, energy="total"))


def assert_matches(potential, calculator, atoms):
    [actual] = potential.evaluate([atoms])
    assert actual.energy == pytest.approx(calculator.get_potential_energy(atoms), abs=1e-4)
    assert_allclose(actual.forces, calculator.get_forces(atoms), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["7net-0", "7net-l3i5", "omni"])
def test_supported_architectures_use_fused_kernels(models, name):
    assert isinstance(models.get_potential(name), FusedPotential)


@pytest.mark.slow
def test_unsupported_architecture_falls_back_to_library(models):
    assert isinstance(models.get_potential("unfused"), SevenNetPotential)


@pytest.mark.slow
def test_library_batches_match_calculator_for_multi_task_model(models, unequal_structures):
    library = SevenNetPotential(models.get_card("omni"), "oc20", "cpu", threads=1)

    actual = library.evaluate(unequal_structures)

    for prediction, atoms in zip(actual, unequal_structures, strict=True):
        calculator = models.get_calculator("omni")
        assert prediction.energy == pytest.approx(calculator.get_potential_energy(atoms), abs=1e-4)
        assert_allclose(prediction.forces, calculator.get_forces(atoms), atol=1e-4)


@pytest.mark.slow
def test_inaccurate_kernels_fall_back_to_library(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("AEDFLOW_CACHE", str(tmp_path))
    monkeypatch.setattr(export, "SPLINE_SPACING", 1.25)

    potential = load_potential(build_custom_card(tmp_path), "cpu")

    assert isinstance(potential, SevenNetPotential)
    assert "do not reproduce" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channels", "simd_capabilities"),
    [(6, (8, 16)), (32, (16, 32))],
    ids=["channels that fill no register", "the vectors of AVX-512"],
)
def test_other_vector_widths_match_calculator(
    tmp_path, monkeypatch, unequal_structures, channels, simd_capabilities
):
    monkeypatch.setattr(compiler, "detect_simd_capabilities", lambda: simd_capabilities)
    card = build_custom_card(tmp_path, channel=channels, use_bias_in_linear=True)

    potential = load_potential(card, "cpu")

    assert isinstance(potential, FusedPotential)
    assert_matches(potential, build_library_calculator(card), unequal_structures[0])


def test_results_are_bitwise_independent_of_batch_and_threads(models, unequal_structures):
    serial_predictions = [
        models.get_potential("7net-0").evaluate([atoms])[0] for atoms in unequal_structures
    ]
    threaded = load_potential(models.get_card("7net-0"), "cpu", threads=2)

    for actual, expected in zip(
        threaded.evaluate(unequal_structures * 8), serial_predictions * 8, strict=True
    ):
        assert actual.energy == expected.energy
        assert_array_equal(actual.forces, expected.forces)


@pytest.mark.slow
@pytest.mark.parametrize(
    "atoms",
    [
        Icosahedron("Cu", 2),
        Atoms("H2O", [(0, 0, 0), (0, 0, 0.5), (6, 6, 6)], cell=[13] * 3, pbc=True),
        Atoms("Cu", cell=[2.1] * 3, pbc=True),
    ],
    ids=["no cell", "a squeezed bond and a lone atom", "many images"],
)
def test_unusual_graphs_match_calculator(models, atoms):
    assert_matches(models.get_potential("7net-0"), models.get_calculator("7net-0"), atoms)


def test_structure_without_edges_has_zero_forces_and_stress(models):
    [actual] = models.get_potential("7net-0").evaluate([Atoms("O", cell=[12] * 3, pbc=True)], True)

    assert np.isfinite(actual.energy)
    assert not actual.forces.any()
    assert not actual.stress.any()


def test_energies_resolve_smallest_optimizer_steps(models, unequal_structures):
    """A float32 total of a large slab moves in steps of 6e-5 eV."""
    slab = unequal_structures[0].repeat((3, 3, 1))
    moved = [slab.copy() for _ in range(8)]
    heights = np.arange(8) * 2e-5
    for atoms, height in zip(moved, heights, strict=True):
        atoms.positions[-1, 2] += height

    actual = models.get_potential("7net-0").evaluate(moved)

    energy_changes = np.array([prediction.energy - actual[0].energy for prediction in actual])
    assert_allclose(energy_changes, -actual[0].forces[-1, 2] * heights, atol=1e-5)


def run_python(code, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
def test_cached_load_compiles_nothing_and_imports_no_torch(models):
    models.get_potential("7net-0")
    process = run_python(
        "import sys\n"
        "from aedflow.potentials import loader, settings\n"
        "from aedflow.potentials.registry import weights\n"
        "card = weights.resolve_model_card(settings.ModelSettings(name='7net-0'))\n"
        "loader.load_potential(card, 'cpu')\n"
        "print('torch' in sys.modules)",
        NUMBA_DEBUG_CACHE="1",
    )

    output = process.communicate()[0]

    assert output.endswith("False\n")
    assert "data loaded" in output
    assert "data saved" not in output


COMPILE_SCRIPT = """
import numpy
from aedflow.potentials.fused.cpu import geometry
geometry._add_products(*numpy.ones((3, 2, 2), dtype="f4"))
print("ready")
"""


@pytest.mark.slow
def test_concurrent_jobs_compile_once_and_replace_corrupt_kernel(tmp_path):
    def run_compilations(process_count):
        processes = [
            run_python(COMPILE_SCRIPT, AEDFLOW_CACHE=str(tmp_path), NUMBA_DEBUG_CACHE="1")
            for _ in range(process_count)
        ]
        return "".join(process.communicate()[0] for process in processes)

    concurrent_output = run_compilations(2)
    assert (concurrent_output.count("ready"), concurrent_output.count("data saved")) == (2, 1)

    [kernel] = tmp_path.glob("**/*.nbc")
    kernel.write_bytes(kernel.read_bytes()[:100])
    recompile_output = run_compilations(1)
    assert (recompile_output.count("ready"), recompile_output.count("data saved")) == (1, 1)


def test_killed_writer_leaves_no_entry_and_releases_lock(tmp_path):
    entry = tmp_path / "entry"
    process = run_python(
        "import time, pathlib\n"
        "from aedflow.potentials.registry.cache import lock_cache_entry\n"
        "from aedflow.io.atomic_files import write_atomically\n"
        f"entry = pathlib.Path({str(entry)!r})\n"
        "with lock_cache_entry(entry), write_atomically(entry) as temporary_path:\n"
        "    temporary_path.write_text('half'); print(flush=True); time.sleep(60)"
    )
    process.stdout.readline()
    process.kill()
    process.communicate()

    assert not entry.exists()
    with FileLock(f"{entry}.lock", timeout=0) as lock:
        assert lock.is_locked


def test_unwritable_cache_error_names_environment_variable(models, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AEDFLOW_CACHE", str(tmp_path / "file"))

    with pytest.raises(InputError, match="AEDFLOW_CACHE"):
        load_potential(models.get_card("7net-0"), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["7net-0", "omni"])
def test_skipping_fixed_atom_forces_preserves_free_atom_forces(models, unequal_structures, name):
    potential, atoms = models.get_potential(name), unequal_structures[0]
    atoms.set_tags([FIXED] * 4 + [SURFACE] * (len(atoms) - 4))
    free = atoms.get_tags() != FIXED
    [full] = potential.evaluate([atoms], stress=True)
    atoms.info[ONLY_FREE_FORCES_KEY] = True

    [partial], [with_stress] = (potential.evaluate([atoms], stress) for stress in (False, True))

    assert full.forces[~free].any()
    assert not partial.forces[~free].any()
    assert partial.energy == pytest.approx(full.energy, abs=1e-4)
    assert_allclose(partial.forces[free], full.forces[free], atol=1e-5)
    assert_array_equal(with_stress.stress, full.stress)

"""Calculations with the real GPAW, at settings far too coarse for research."""

import json
import shutil
import subprocess
import tarfile
from io import StringIO

import pytest
from ase import Atoms
from ase.build import bulk
from ase.io import read

from aedflow.dft.checks import validate_dft_setup
from aedflow.dft.relaxation import relax_with_dft
from aedflow.dft.results import ConvergenceError, DftError, find_settings_mismatch
from aedflow.dft.runner import relax_bulk_with_dft, run_single_point
from aedflow.dft.settings import GpawSettings, RelaxationCriteria
from aedflow.errors import InputError
from aedflow.structures.tags import ADSORBATE, FIXED

pytestmark = pytest.mark.skipif(not shutil.which("gpaw"), reason="the program gpaw is not on PATH")

LOOSE_SCF = {"convergence": {"density": 1e-3, "eigenstates": 1e-4}}
HYDROGEN = Atoms("H2", [(0, 0, 0), (0, 0, 0.75)], cell=[4, 4, 5], pbc=True)


def read_archived_files(archive, name):
    with tarfile.open(archive) as tar:
        return [tar.extractfile(member).read() for member in tar if member.name.endswith(name)]


@pytest.mark.slow
def test_single_point_matches_direct_gpaw_run(archive, tmp_path):
    script = tmp_path / "reference.py"
    script.write_text(
        "from ase import Atoms\nfrom gpaw import GPAW, PW\n"
        "atoms = Atoms('H2', [(0, 0, 0), (0, 0, 0.75)], cell=[4, 4, 5], pbc=True)\n"
        "atoms.calc = GPAW(mode=PW(200), xc='RPBE', txt=None)\n"
        "print(atoms.get_potential_energy(), atoms.get_forces()[1, 2])"
    )
    expected_energy, expected_force = map(
        float, subprocess.check_output(["gpaw", "python", script]).split()[-2:]
    )
    magnetized = HYDROGEN.copy()
    magnetized.set_initial_magnetic_moments([1, 1])

    result = run_single_point(
        magnetized, "gpaw", GpawSettings(cutoff=200), archive, [], molecule=True
    )

    assert result.energy == pytest.approx(expected_energy, abs=2e-3)
    assert (
        result.forces[1][2] == pytest.approx(expected_force, abs=0.02) and abs(expected_force) > 0.2
    )
    assert list(result.potentials) == ["H"]
    assert b"RPBE" in read_archived_files(archive, "gpaw.txt")[0]
    low_cutoff_settings = GpawSettings(cutoff=150)
    low_cutoff_result = run_single_point(
        HYDROGEN, "gpaw", low_cutoff_settings, archive, [], molecule=True
    )
    assert "mode" in find_settings_mismatch(result, low_cutoff_result)
    matched = run_single_point(
        HYDROGEN, "gpaw", low_cutoff_settings, archive, [], molecule=True, match=result
    )
    assert find_settings_mismatch(result, matched) is None
    assert matched.energy == pytest.approx(result.energy, abs=1e-4)


@pytest.mark.slow
def test_relaxation_keeps_fixed_atom_and_resumes_after_step_limit(archive):
    atoms = Atoms(HYDROGEN, tags=[FIXED, ADSORBATE])
    settings = GpawSettings(cutoff=200, single_point_parameters=LOOSE_SCF)

    def relax(fmax, max_steps, **options):
        criteria = RelaxationCriteria(fmax, max_steps)
        return relax_with_dft(atoms, "gpaw", settings, criteria, archive, [], True, **options)

    result, first_step = relax(0.05, 20)
    assert result.positions[0] == (0, 0, 0) and result.positions[1][2] > 0.76
    assert first_step.forces[1][2] > 0.2 and abs(result.forces[1][2]) < 0.05
    assert result.energy < first_step.energy
    with pytest.raises(ConvergenceError, match="refine_max_steps=2"):
        relax(0.003, 2)
    # With D3, which is negligible for H2, the optimizer runs outside GPAW.
    resumed, first_step = relax(0.1, 20, d3_functional="RPBE")
    assert first_step is None and resumed.step_count > 2
    assert resumed.positions[1][2] == pytest.approx(result.positions[1][2], abs=0.01)
    assert resumed.energy == pytest.approx(result.energy, abs=0.02)


@pytest.mark.slow
def test_spin_uses_initial_moments_and_returns_per_atom_moments(archive):
    """Stretched H2 is two atoms, whose antiparallel moments stay antiparallel."""
    stretched = Atoms("H2", [(0, 0, 0), (0, 0, 2.5)], cell=[4, 4, 6], pbc=True)
    mixer = {"backend": "pulay", "method": "separate", "beta": 0.25, "nmaxold": 3, "weight": 1}
    parameters = LOOSE_SCF | {"mixer": mixer}  # the default mixer takes ten times the steps
    settings = GpawSettings(cutoff=150, single_point_parameters=parameters).with_spin()
    result = run_single_point(
        stretched, "gpaw", settings, archive, [], molecule=True, moments=[-0.5, 0.5]
    )
    assert result.moments[1] == pytest.approx(-result.moments[0], abs=0.01)
    assert result.moments[1] > 0.05  # only the part within the small PAW sphere


@pytest.mark.slow
def test_bulk_relaxation_finds_aluminum_lattice_constant(archive):
    initial = bulk("Al", a=4.2)
    relaxed = relax_bulk_with_dft(
        initial, "gpaw", GpawSettings(bulk_cutoff=250, bulk_kspacing=0.5), archive, []
    )
    scale = relaxed.cell[0, 1] / initial.cell[0, 1]
    assert relaxed.cell[:] == pytest.approx(scale * initial.cell[:], abs=1e-9)
    assert 4.2 * scale == pytest.approx(4.07, abs=0.04)  # RPBE's converged value
    [contcar] = read_archived_files(archive, "CONTCAR")  # the restart geometry
    assert read(StringIO(contcar.decode()), format="vasp").get_volume() == pytest.approx(
        relaxed.get_volume()
    )


@pytest.mark.slow
def test_unconverged_bulk_is_retried_once_and_then_raises(archive):
    settings = GpawSettings(bulk_cutoff=150, bulk_kspacing=2, bulk_parameters={"maxiter": 2})
    with pytest.raises(DftError, match="electrons did not converge; its files are kept in"):
        relax_bulk_with_dft(bulk("Al"), "gpaw", settings, archive, [])
    requests = [json.loads(path.read_text()) for path in archive.parent.glob("*/*/request.json")]
    assert sorted(request["parameters"]["mode"]["ecut"] for request in requests) == [150, 200]
    assert not archive.exists()


@pytest.mark.slow
def test_unconverged_scf_is_retried_with_cautious_mixer(archive, tmp_path):
    slow_mixer = {"mixer": {"backend": "pulay", "beta": 1e-5, "nmaxold": 1}, "maxiter": 25}
    settings = GpawSettings(cutoff=150, single_point_parameters=slow_mixer)
    costs = tmp_path / "costs"
    result = run_single_point(
        HYDROGEN, "gpaw", settings, archive, [], molecule=True, costs_file=costs
    )
    assert result.corrections == ["second attempt"]
    assert "mixer" not in result.used
    assert json.loads(costs.read_text())["system"]["electrons"] == 2


@pytest.mark.slow
def test_mpi_rank_mismatch_raises_input_error(archive):
    launcher = ["sh", "-c", 'shift; exec "$@"', "-n", "2"]  # starts one rank without MPI
    with pytest.raises(InputError, match="1 of 2 MPI ranks"):
        run_single_point(HYDROGEN, "gpaw", GpawSettings(), archive, launcher, molecule=True)


@pytest.mark.slow
def test_crash_raises_dft_error(archive):
    settings = GpawSettings(single_point_parameters={"no_such_keyword": 1})
    with pytest.raises(DftError, match="exit code 1"):
        run_single_point(HYDROGEN, "gpaw", settings, archive, [], molecule=True)


@pytest.mark.slow
def test_setup_validation_reports_missing_dataset():
    [error] = validate_dft_setup("gpaw", GpawSettings(), {"Cu", "H", "Fm"})
    assert "no PAW dataset Fm.RPBE" in error

"""Parsing and validation of outputs from the real VASP."""

import gzip
import re
import shutil
import tarfile

import numpy as np
import pytest
from ase.io import read
from atomate2.vasp.jobs.base import get_vasp_task_document
from pymatgen.core import Structure
from pymatgen.io.vasp import Vasprun
from support.fakes.vasp_files import format_outcar
from support.reference_data import get_reference_data_path

from aedflow.dft.kpoints import get_slab_kpoint_mesh
from aedflow.dft.results import ConvergenceError, DftError
from aedflow.dft.runner import run_single_point
from aedflow.dft.vasp.jobs import count_steps
from aedflow.dft.vasp.outputs import (
    check_forces_converged,
    check_geometry_unchanged,
    check_run,
    get_step_energy,
    read_archived_forces,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RPBE = {"GGA": "RP"}


def load_task_document(vasprun, directory):
    """Load `vasprun`, with a fake OUTCAR and CONTCAR where needed; no energy comes from them."""
    shutil.copyfile(get_reference_data_path(f"vasp/{vasprun}"), directory / "vasprun.xml.gz")
    final = Vasprun(
        directory / "vasprun.xml.gz", parse_dos=False, parse_eigen=False
    ).final_structure
    final.to(directory / "CONTCAR", fmt="poscar")
    if (outcar := get_reference_data_path(f"vasp/{vasprun}").with_name("OUTCAR.gz")).exists():
        shutil.copyfile(outcar, directory / "OUTCAR.gz")
    else:
        (directory / "OUTCAR").write_text(format_outcar(final, 0.0, {}, [], tasks=1))
    return get_vasp_task_document(directory)


@pytest.mark.parametrize(
    ("run", "energy"),
    [
        ("atomate_Ir_bulk", -34.17463099),
        ("atomate_Ir_slab", -31.64703257),
        ("atomate_Ir_slab_H", -130.36848031),
        ("fairchem_Ir12Re4_slab", -140.07469344),
        ("gaspy_OH_InCuPt", -181.26595268),
    ],
)
def test_finished_runs_give_their_energies(tmp_path, run, energy):
    document = load_task_document(f"{run}/vasprun.xml.gz", tmp_path)
    check_run(document, RPBE)
    assert document.output.energy == pytest.approx(energy, abs=1e-7)
    with pytest.raises(DftError, match="GGA"):
        check_run(document, {"GGA": "PE"})
    if run == "fairchem_Ir12Re4_slab":
        check_geometry_unchanged(document.structure, document.input.structure)
    if run == "gaspy_OH_InCuPt":
        with pytest.raises(DftError, match="moved"):
            check_geometry_unchanged(document.structure, document.input.structure)


@pytest.mark.parametrize("run", ["ionic_unconverged_Ag", "scf_unconverged_static_Bi"])
def test_unconverged_runs_raise_convergence_error(tmp_path, run):
    with pytest.raises(ConvergenceError):
        check_run(load_task_document(f"custodian_failed/{run}.vasprun.xml.gz", tmp_path), {})


def test_archived_forces_are_read_only_for_matching_energy(tmp_path):
    vasprun = get_reference_data_path("vasp/fairchem_Ir12Re4_slab/vasprun.xml.gz")
    archive = tmp_path / "run"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(vasprun, "run/job/vasprun.xml.gz")
    atoms = read(vasprun)  # ASE is an independent parser
    expected = atoms.get_forces(apply_constraint=False)
    forces = read_archived_forces(archive, Structure.from_ase_atoms(atoms), -140.07469344)
    assert np.array(forces) == pytest.approx(expected, abs=1e-6) and expected.any()
    assert read_archived_forces(archive, Structure.from_ase_atoms(atoms), -140.0) is None


def make_replay_launcher(script, filename):
    """Return a launcher that runs the fake VASP, then inserts a real output file."""
    return [
        "sh",
        "-c",
        f'"$1"; {script}',
        str(get_reference_data_path(f"vasp/custodian_failed/{filename}")),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("run", ["crashed_before_first_step", "truncated_V2O5"])
def test_crashed_or_truncated_runs_raise_dft_error(vasp, slab, archive, run):
    launcher = make_replay_launcher('gzip -dc "$0" > vasprun.xml', f"{run}.vasprun.xml.gz")
    with pytest.raises(DftError, match="stopped before the end"):
        run_single_point(slab, "vasp", vasp(), archive, launcher)


@pytest.mark.slow
@pytest.mark.parametrize("error", ["brmix", "edddav", "zbrent"])
def test_runs_that_logged_an_error_raise_dft_error(vasp, slab, archive, error):
    launcher = make_replay_launcher('cat "$0"', f"stdout.{error}.txt")
    with pytest.raises(DftError, match="could not correct"):
        run_single_point(slab, "vasp", vasp(max_errors=1), archive, launcher)
    logs = [log.read_text() for log in archive.parent.glob("*/*/custodian.json")]
    assert [error in log for log in logs] == [True, True]  # of both attempts


def test_kpoint_mesh_matches_oc20():
    frames = read(get_reference_data_path("adsorption/oc20_frames.extxyz"), ":")
    assert len(frames) == 120
    for frame in frames:
        assert get_slab_kpoint_mesh(frame.cell[:]) == list(frame.info["kpts"])


def test_real_relaxation_gives_its_steps_and_forces(tmp_path):
    directory = get_reference_data_path("vasp/gaspy_OH_InCuPt/OSZICAR.gz").parent
    log = gzip.decompress((directory / "OSZICAR.gz").read_bytes())
    (tmp_path / "OSZICAR").write_bytes(log)
    run = Vasprun(directory / "vasprun.xml.gz", parse_dos=False, parse_eigen=False)
    first, *_, last = run.ionic_steps
    is_free = np.all(run.initial_structure.site_properties["selective_dynamics"], axis=1)

    expected_energies = [float(energy) for energy in re.findall(rb"E0= (\S+)", log)]
    assert list(map(get_step_energy, run.ionic_steps)) == pytest.approx(expected_energies, abs=1e-5)
    assert count_steps(tmp_path) == len(run.ionic_steps)
    check_geometry_unchanged(last["structure"], first["structure"], is_free)
    check_forces_converged(last["forces"], is_free, 0.03)  # its EDIFFG
    with pytest.raises(DftError, match="in spite of the constraints"):
        check_geometry_unchanged(last["structure"], first["structure"], ~is_free)
    with pytest.raises(ConvergenceError, match="ended the relaxation at a force of"):
        check_forces_converged(first["forces"], is_free, 0.03)

    with tarfile.open(tmp_path / "error.1.tar.gz", "w:gz") as tar:
        tar.add(tmp_path / "OSZICAR", "error.1/OSZICAR")
    assert count_steps(tmp_path) == len(run.ionic_steps)  # VASP has not restarted yet
    (tmp_path / "OSZICAR").write_bytes(log[: log.index(b"   3 F=")])
    assert count_steps(tmp_path) == len(run.ionic_steps) + 2

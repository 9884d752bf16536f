"""Recovery from VASP runs that do not converge, fail or are killed."""

import gzip
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from ase.build import fcc111
from support.fakes.vasp import read_vasp_calls, write_potcar_library
from support.studies import wait_until

from aedflow.cli.study import init
from aedflow.dft.results import DftError
from aedflow.dft.runner import run_single_point
from aedflow.dft.vasp.handlers import create_handlers
from aedflow.dft.vasp.inputs import choose_retry_strategy
from aedflow.dft.vasp.licensed_files import create_private_directory, remove_licensed_files
from aedflow.store.layout import STORE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::pymatgen.io.vasp.inputs.UnknownPotcarWarning")

SILVER_SLAB = fcc111("Ag", (1, 1, 3), vacuum=7, periodic=True)
JOB_SCRIPT = """
import sys, pathlib, ase.build
from aedflow.dft import runner, settings
vasp_settings = settings.VaspSettings.model_validate_json(sys.argv[1])
slab = ase.build.fcc111("Ag", (1, 1, 3), vacuum=7, periodic=True)
runner.run_single_point(slab, "vasp", vasp_settings, pathlib.Path(sys.argv[2]), [])
"""


def find_potcar_copies(directory):
    """List the regular files, compressed or not, that contain a potential's data."""
    copies = []
    for path in directory.rglob("*"):
        if path.is_file() and not path.is_symlink():
            content = (
                gzip.decompress(path.read_bytes()) if ".gz" in path.name else path.read_bytes()
            )
            if b"End of Dataset" in content:
                copies.append(path)
    return copies


@contextmanager
def run_until_sigkill(settings, archive):
    """Run a single point in another process, and kill it and VASP when the block ends."""
    command = [sys.executable, "-c", JOB_SCRIPT, settings.model_dump_json(), archive]
    with subprocess.Popen(command) as job:
        try:
            yield job
        finally:
            job.kill()
    with suppress(psutil.NoSuchProcess):
        psutil.Process(read_vasp_calls(archive.parents[1])[-1]["pid"]).kill()


@pytest.mark.slow
def test_each_unconverged_scf_is_followed_by_the_next_remedy(vasp, archive, tmp_path):
    result = run_single_point(SILVER_SLAB, "vasp", vasp("slow_scf"), archive, [])
    tags = [
        [call["incar"].get(tag) for tag in ("NELM", "AMIX", "ALGO")]
        for call in read_vasp_calls(tmp_path)
    ]
    assert tags == [["120", None, None], ["300", "0.05", "Normal"], ["300", "0.05", "All"]]
    assert result.corrections == ["second attempt", "third attempt"]


@pytest.mark.slow
def test_ibzkpt_disables_symmetry_and_keeps_the_mixer(vasp, archive, tmp_path):
    run_single_point(SILVER_SLAB, "vasp", vasp("ibzkpt", "sloshing"), archive, [])
    tags = [
        (call["incar"]["ISYM"], call["incar"].get("AMIX")) for call in read_vasp_calls(tmp_path)
    ]
    assert tags == [("0", None), ("-1", None), ("-1", "0.05")]


@pytest.mark.parametrize("error", ["point_group", "rot_matrix", "pricel", "kpoints_trans"])
def test_other_symmetry_errors_get_the_same_remedy(error):
    strategy = choose_retry_strategy([f"custodian could not correct; last seen: {error}"])
    assert strategy.disables_symmetry and not strategy.mixes_cautiously


@pytest.mark.parametrize(("step_counts", "is_stopped"), [([9, 9, 1], True), ([9, 4, 1], False)])
def test_relaxation_is_stopped_after_two_unconverged_scfs(tmp_path, step_counts, is_stopped):
    (tmp_path / "INCAR").write_text("NELM = 9\n")
    lines = []
    for index, step_count in enumerate(step_counts, 1):
        lines.append("       N       E       dE       d eps       ncg     rms      rms(c)")
        lines += [
            f"DAV: {step + 1:3d}  -0.1E+02  -0.1E+01  -0.1E+01  9  0.1"
            for step in range(step_count)
        ]
        lines.append(f"{index:4d} F= -.1E+02 E0= -.1E+02  d E =-.1E+01")
    (tmp_path / "OSZICAR").write_text("\n".join(lines) + "\n")
    handlers = create_handlers(is_bulk=False)
    [handler] = [handler for handler in handlers if hasattr(handler, "nionic_steps")]
    assert handler.check(str(tmp_path)) == is_stopped
    assert handler.correct(str(tmp_path))["actions"] is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "faults",
    [[{"kind": "stall", "steps": 75}], ["sloshing", {"kind": "stall", "steps": 5, "below": 0.1}]],
    ids=["late in the first attempt", "in the second attempt"],
)
def test_sigkill_leaves_no_potcar_and_the_next_job_skips_the_first_attempt(
    vasp, archive, tmp_path, faults
):
    results = archive.parent
    with run_until_sigkill(vasp(*faults), archive) as job:
        wait_until(lambda: list(results.glob("run.progress.json")), job)
        wait_until(lambda: len(read_vasp_calls(tmp_path)) == len(faults), job)
        wait_until(lambda: list(results.glob("*/*/POTCAR")), job)
        [target] = [link.resolve() for link in results.glob("*/*/POTCAR")]
        assert "PAW_PBE Ag" in target.read_text()
        assert not find_potcar_copies(results)

    result = run_single_point(SILVER_SLAB, "vasp", vasp("sloshing"), archive, [])

    assert [call["incar"].get("AMIX") for call in read_vasp_calls(tmp_path)[len(faults) :]] == [
        "0.05"
    ]
    assert result.corrections == ["second attempt"]
    assert not target.parent.exists()
    assert not [*results.rglob("POTCAR*"), *results.rglob("vaspout*")]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["crash", "pbe", "ibzkpt"])
def test_failure_leaves_no_potcar(vasp, archive, fault):
    with pytest.raises(DftError, match="kept in"):
        run_single_point(SILVER_SLAB, "vasp", vasp(fault, "moved"), archive, [])
    assert list(archive.parent.glob("*/*/INCAR"))
    assert not find_potcar_copies(archive.parent)
    assert not list(archive.parent.rglob("POTCAR*"))


@pytest.mark.parametrize(
    ("scratch", "expected_parent"),
    [(None, "home/.cache/aedflow"), ("runs", "home/.cache/aedflow"), ("../shared", "shared")],
)
def test_ranks_on_several_nodes_get_a_shared_directory_outside_the_study(
    tmp_path, monkeypatch, scratch, expected_parent
):
    (study := tmp_path / "study").mkdir()
    monkeypatch.chdir(study)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    with create_private_directory(study, 64, scratch) as private_directory:
        assert private_directory.parent == tmp_path / expected_parent
        assert private_directory.stat().st_mode & 0o777 == 0o700
    assert not private_directory.exists()


def test_cleanup_removes_old_copies_and_spares_the_library_and_running_jobs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library_file = write_potcar_library(tmp_path / "results/store/potentials", ["Ag"]) / "Ag/POTCAR"
    stems = ["results/store/Ag/bulk-1", "results/store/Ag/dft/Ag3-2", "runs/H2-3", "runs/live"]
    *ended, running = [Path(f"{stem}.run-0123456789ab/job_2026") for stem in stems]
    for directory in (*ended, running):
        directory.mkdir(parents=True)
        for name in ("POTCAR", "POTCAR.orig.gz", "vaspout.h5", "INCAR"):
            (directory / name).write_text(library_file.read_text())
    (ended[0] / "POTCAR.orig").symlink_to(library_file)
    (abandoned := tmp_path / "aedflow-potcar-x").mkdir()
    (ended[1] / "POTCAR.orig").symlink_to(abandoned / "POTCAR")

    with create_private_directory(running.parent, 1, None):
        remove_licensed_files(STORE_DIRECTORY, "runs")
        assert (running / "POTCAR").exists()

    assert [[path.name for path in directory.iterdir()] for directory in ended] == [["INCAR"]] * 3
    assert "PAW_PBE Ag" in library_file.read_text()
    assert not abandoned.exists()


def test_init_makes_git_ignore_results_and_potentials(tmp_path):
    (tmp_path / ".gitignore").write_text("notes.txt")
    init(tmp_path)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    ignored = ["notes.txt", "results/report.html", ".snakemake/log/a", "potentials/Ag/POTCAR"]
    command = ["git", "check-ignore", *ignored, "Snakefile", "config/config.yaml"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == ignored

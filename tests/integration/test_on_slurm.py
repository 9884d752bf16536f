"""Tests of `snakemake --profile slurm` on a real Slurm."""

import json
import re
import subprocess
import tarfile

import pytest
from support.fakes import vasp
from support.fakes.fault_injecting_emt import MODEL_SETTINGS
from support.slurm_cluster import PROFILE_ARGUMENTS, SHARED_CLUSTER, needs_slurm
from support.studies import StudyHarness, assert_same_configurations, wait_until

pytestmark = needs_slurm


def test_cancelled_and_oom_killed_jobs_are_retried(tmp_path, finished):
    study = SHARED_CLUSTER.configure_study(
        StudyHarness(tmp_path / "Jo's $(touch x) 100%"), cpu_partition="cpu"
    )
    study.set_faults(
        {"kind": "hang", "with": ["Cu", "H"], "after": 30, "once": True},
        {"kind": "memory", "with": ["Pt", "H"], "after": 3, "once": True, "megabytes": 5200},
    )
    marker_path = study.emt_directory / "injected-0"
    with study.run_in_background(*PROFILE_ARGUMENTS) as snakemake:
        cancelled_id = wait_until(
            lambda: marker_path.exists() and marker_path.read_text(), snakemake
        )
        status = study.run("aedflow", "status")
        # Jobs parse the Snakefile again, and must not see an edit made meanwhile.
        (study.directory / "config/config.yaml").write_text("half an edit: [")
        SHARED_CLUSTER("scancel", cancelled_id)
        assert snakemake.wait(timeout=600) == 0, study.read_console()

    assert re.search(r"Cu +facets, running", status)
    assert "Snakemake is running" in status
    assert_same_configurations(study, finished)
    jobs = {job["JobId"]: job for job in SHARED_CLUSTER.get_study_jobs(study)}
    assert jobs[cancelled_id]["JobState"] == "CANCELLED"
    killed_job = jobs[(study.emt_directory / "injected-1").read_text()]
    [retry] = [
        job
        for job in jobs.values()
        if job["Comment"] == killed_job["Comment"] and job is not killed_job
    ]
    assert killed_job["JobState"] != "COMPLETED"
    assert retry["JobState"] == "COMPLETED"
    assert int(retry["MinMemoryNode"].rstrip("M")) > int(killed_job["MinMemoryNode"].rstrip("M"))
    assert retry["TimeLimit"] > killed_job["TimeLimit"]
    assert not list(tmp_path.rglob("x"))
    assert not any("TresPerJob" in job for job in jobs.values())


def test_gpu_job_under_legacy_profile_fails_immediately_without_gpu(tmp_path):
    study = StudyHarness(tmp_path / "study", ["Cu"], model=MODEL_SETTINGS | {"device": "auto"})
    SHARED_CLUSTER.configure_study(study, gpu_partition="gpu", gpu_type="dummy-1gb", retries=0)
    study.environment["CUDA_VISIBLE_DEVICES"] = ""
    # As in release 0.4.0. The official executor would reject the hyphen in the GPU type.
    profile_path = study.directory / "profiles/slurm/config.yaml"
    text = profile_path.read_text().replace("aedflow-init", "slurm-init")
    profile_path.write_text(text.replace("executor: aedflow", "executor: slurm"))

    # --config replaces the profile's own block, which must still apply.
    study.run_snakemake(*PROFILE_ARGUMENTS, "--config", "tested=Cu", expect_success=False)

    [job] = SHARED_CLUSTER.get_study_jobs(study)
    assert (job["Partition"], job["TresPerJob"]) == ("gpu", "gres:gpu:dummy-1gb:1")
    assert "no usable GPU" in study.read_materials()["reason"]["Cu"]
    assert not study.pop_force_calls()


def test_vasp_runs_on_several_tasks_with_the_sites_modules(tmp_path):
    install_directory = tmp_path / "apps"
    settings = vasp.install_fake_vasp(install_directory) | {"command": "vasp_std"}
    study = StudyHarness(
        tmp_path / "study",
        ["Cu"],
        bulk={"relax": "vasp"},
        facets={"only": [111], "image_distance": 5},
        validation={"code": "vasp", "refine": 0},
        vasp=settings,
    )
    SHARED_CLUSTER.configure_study(study, dft_tasks=2, dft_modules="[vasp/6]", gpus="false")
    (tmp_path / "modules/vasp").mkdir(parents=True)
    (tmp_path / "modules/vasp/6").write_text(f"#%Module\nprepend-path PATH {install_directory}\n")
    study.environment |= {"MODULESHOME": "/usr/share/modules", "MODULEPATH": f"{tmp_path}/modules"}

    study.run_snakemake("results/jobs/materials/Cu/dft-H-min.json", *PROFILE_ARGUMENTS)

    ranks = {
        (call["formula"] == "H2", call["tasks"]) for call in vasp.read_vasp_calls(install_directory)
    }
    assert ranks == {(True, 1), (False, 2)}
    # The other samples are the same kind of job, and cheaper on this machine.
    study.update_settings(vasp=settings | {"command": str(install_directory / "vasp_std")})
    study.run_snakemake()
    assert study.read_materials()["validation"]["Cu"] == "passed"


def read_gpaw_runs(study, directory):
    """Unpack the study's single points, and return their result files by their elements."""
    result_paths = {}
    for archive in study.results.glob("store/*/dft/*.tar.gz"):
        with tarfile.open(archive) as tar:
            tar.extractall(directory / archive.name, filter="data")
        [path] = (directory / archive.name).rglob("result.json")
        symbols = json.loads(path.with_name("request.json").read_text())["atoms"]["symbols"]
        result_paths["".join(sorted(set(symbols)))] = path
    return result_paths


def test_gpaw_on_two_ranks_matches_serial_energy_and_reaches_report(tmp_path):
    study = StudyHarness(
        tmp_path / "study",
        ["Al"],
        bulk={"relax": "gpaw"},
        facets={"only": [100], "image_distance": 4, "min_thickness": 4, "vacuum": 12},
        duplicates={"distance": 1, "energy": 1},
        validation={"code": "gpaw", "refine": 0, "max_emae": 5},
        gpaw={"cutoff": 150, "kpoint_length": 8, "bulk_cutoff": 200, "bulk_kspacing": 0.6},
    )
    SHARED_CLUSTER.configure_study(study, dft_tasks=2, mpi="srun --mpi=pmix", retries=0)
    study.run_snakemake("--until", "collect", "compute_gas")

    study.run_snakemake("results/jobs/materials/Al/dft-H-min.json", *PROFILE_ARGUMENTS)

    result_paths = read_gpaw_runs(study, tmp_path)
    for path in (result_paths["Al"], result_paths["AlH"]):
        assert json.loads(path.read_text())["ranks"] == 2
        subprocess.run(["gpaw", "python", "run_script.py"], cwd=path.parent, check=True)
    slab, adslab, gas = (json.loads(result_paths[name].read_text()) for name in ("Al", "AlH", "H"))
    assert slab["ranks"] == adslab["ranks"] == gas["ranks"] == 1

    study.run_snakemake()

    aluminum, samples = study.read_materials().loc["Al"], study.read_table("validation")
    assert samples.query("sample == 'min'")["dft_energy"].item() == pytest.approx(
        adslab["energy"] - slab["energy"] - gas["energy"] / 2, abs=1e-3
    )
    assert aluminum["validation"] == "passed"
    assert samples["dft_energy"].between(-1, 2).all()
    errors = samples["energy"] - samples["dft_energy"]
    assert aluminum["emae"] == pytest.approx(errors.abs().mean())
    assert "GPAW" in (study.results / "report.html").read_text()
    [lattice_constant] = study.read_table("facets")["image_distance"]
    assert lattice_constant == pytest.approx(4.07, abs=0.06)
    assert lattice_constant != pytest.approx(4.05, abs=1e-4)  # the input value

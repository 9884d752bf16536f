"""Run the nanocluster rules end to end."""

import re
import shutil
import tarfile

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from ase.units import Hartree
from support.fakes import cp2k
from support.studies import StudyHarness, count_finished_rules, count_planned_rules

from aedflow.io.atomic_files import read_json
from aedflow.nanoclusters.geometry.scans import add_hydrogen
from aedflow.nanoclusters.surrogate.model import Surrogate


def read_table(study, name):
    return pd.read_csv(study.results / "nanoclusters" / f"{name}.csv")


def attach_emt(atoms):
    atoms.calc = EMT()
    return atoms


def test_active_learning_labels_ranks_and_resumes_wulff_particles(tmp_path):
    # EMT's hollow sites count as desorbed. Of these two sites, Cu13 keeps its top site.
    particle = {"build": "wulff", "material": "Cu", "atoms": [13, 19], "points": 100, "sites": 2}
    settings = {
        "sets": {"Cu": particle | {"free_energy_shift": 0.25}},
        "compare": [],
        "active": {"target": 1e-6, "batch": 25, "checks": 20, "max_rounds": 2},
    }
    study = StudyHarness(tmp_path / "study", ["Cu"], model="emt", nanoclusters=settings)
    study.run_snakemake("nanoclusters", "--cores", 1)
    output_directory, points = study.results / "nanoclusters", read_table(study, "points")
    counts = points["role"].value_counts()
    assert (counts["train"], counts["check"], counts["test"]) == (50, 20, 20)
    assert not points.duplicated(["x", "y", "z"]).any()
    assert "Cu missed its target" in (output_directory / "report.html").read_text()

    gas = attach_emt(Atoms("H2", [(0, 0, 0), (0, 0, 0.75)]))
    BFGS(gas, logfile=None).run(1e-3)
    for point in points.groupby("role").tail(2).itertuples():
        cluster = attach_emt(ase.io.read(output_directory / "structures" / f"{point.cluster}.xyz"))
        adsorbed = attach_emt(add_hydrogen(cluster, np.array([point.x, point.y, point.z])))
        total, bare, molecule = (atoms.get_potential_energy() for atoms in (adsorbed, cluster, gas))
        assert point.energy == pytest.approx(total - bare - molecule / 2, abs=1e-4)
        assert np.linalg.norm(cluster.get_forces(), axis=1).max() < 0.02
        if point.role == "site":
            assert np.linalg.norm(adsorbed.get_forces()[-1]) < 0.02
            assert point.free_energy == pytest.approx(point.energy + 0.25)
    test_error = read_table(study, "errors").set_index("predicted").loc["test points", "mae"]
    assert Surrogate.load(output_directory / "models/Cu.npz").metadata[
        "test_error"
    ] == pytest.approx(test_error)

    abs_free_energies = points["free_energy"].abs()
    study.update_settings(
        nanoclusters=settings | {"window": (window := min(abs_free_energies.mean(), 1.0))}
    )
    rules = count_finished_rules(study.run_snakemake("nanoclusters", "--cores", 1))
    assert set(rules) == {"report_nanoclusters", "nanoclusters"}
    window_counts = (
        points["copies"].where(abs_free_energies <= window, 0).groupby(points["cluster"]).sum()
    )
    fractions = window_counts / points.groupby("cluster")["copies"].sum()
    ranked = read_table(study, "ranking").query("rank > 0").set_index("cluster")
    assert len(ranked)
    assert ranked["share"].to_dict() == pytest.approx(fractions[ranked.index].to_dict())

    # Simulate a run that was killed while labeling its second round.
    for pattern in ("labels-1-*", "round-2.json", "data.json", "learn-*"):
        for manifest in study.results.glob(f"jobs/nanoclusters/Cu/{pattern}"):
            for output_file in read_json(manifest)["files"]:
                (study.directory / output_file).unlink()
            manifest.unlink()
    (output_directory / "report.html").unlink()
    assert "Nanoclusters: label_with_model, waiting" in study.run("aedflow", "status")
    rules = count_finished_rules(study.run_snakemake("nanoclusters", "--cores", 1))
    assert (rules["label_with_model"], rules["relax_nanocluster"]) == (1, 0)
    pd.testing.assert_frame_equal(read_table(study, "points"), points)

    study.run_snakemake("--report")  # without a screening report
    page = (study.directory / "report.html").read_text()
    assert "ranking.csv" in page and "timings.csv" in page
    assert set(read_table(study, "timings")["rule"]) >= {
        "relax_facets",
        "label_with_model",
        "learn",
    }
    store_mtimes = study.get_store_mtimes()
    study.run_snakemake("nanoclusters", "--delete-all-output")
    assert not (output_directory / "ranking.csv").exists()
    assert study.get_store_mtimes() == store_mtimes


@pytest.mark.skipif(not shutil.which("cp2k.psmp"), reason="CP2K is not installed")
def test_cp2k_labels_a_point(tmp_path):
    dimer = {"files": ["dimer.xyz"], "points": 1, "sites": 0, "free_energy_shift": 0.2}
    settings = {
        "sets": {"dimer": dimer},
        "compare": [],
        "labels": "cp2k",
        "cp2k": {"cutoff": 120, "relative_cutoff": 30, "vacuum": 3},
    }
    study = StudyHarness(tmp_path / "study", [], model="emt", nanoclusters=settings)
    # Of EMT's metals, Al has the fewest valence electrons.
    ase.io.write(study.directory / "dimer.xyz", Atoms("Al2", [(0, 0, 0), (0, 0, 2.6)]))
    study.run_snakemake("nanoclusters", "--cores", 1, "--config", "site={dft_tasks: 1}")
    labels = {path: time for path, time in study.get_store_mtimes().items() if "cp2k" in path.parts}
    study.run_cluster_job("label_with_cp2k", set="dimer", round=0, batch=0)
    assert "label_with_cp2k" not in count_planned_rules(
        study.run_snakemake("nanoclusters", "--dry-run")
    )
    assert labels and study.get_store_mtimes().items() >= labels.items()
    total_energies = {}
    for archive in study.results.glob("nanoclusters/store/cp2k/*/*.tar.gz"):
        with tarfile.open(archive) as tar:
            tar.extractall(tmp_path / archive.name, filter="data")
        spin_state_energies = []
        for output in (tmp_path / archive.name).rglob("multiplicity-*/cp2k.out"):
            text = output.read_text()
            for keyword in ("UKS", "PBE", "DFT-D3", "BJ Damping", "DZVP-MOLOPT-SR-GTH", "GTH-PBE"):
                assert keyword in text
            spin_state_energies.append(
                float(re.findall(r"Total FORCE_EVAL.* (\S+)", text)[-1]) * Hartree
            )
        formula = "".join(sorted(re.findall(r"Atomic kind: (\w+)", text)))
        assert len(spin_state_energies) == (1 if formula == "H" else 2)
        total_energies[formula] = min(spin_state_energies)
    [energy] = read_table(study, "points")["energy"]
    assert energy == pytest.approx(
        total_energies["AlH"] - total_energies["Al"] - total_energies["H"] / 2, abs=1e-3
    )
    assert -1 < energy < 2.3  # a free H atom lies 2.3 eV above half of H2


def test_report_lists_clusters_labeled_with_smearing(tmp_path):
    command = cp2k.install_fake_cp2k(
        tmp_path, unconverged_runs=[{"run": "multiplicity", "with": ["Au"]}]
    )
    dimers = {"files": ["Au2.xyz", "Cu2.xyz"], "points": 1, "sites": 0}
    cp2k_settings = {"command": command, "scf": "auto"}
    settings = {"sets": {"a": dimers}, "compare": [], "labels": "cp2k", "cp2k": cp2k_settings}
    study = StudyHarness(tmp_path / "study", [], model="emt", nanoclusters=settings)
    for name in ("Au2", "Cu2"):
        ase.io.write(study.directory / f"{name}.xyz", Atoms(name, [(0, 0, 0), (0, 0, 2.3)]))
    study.run_snakemake("nanoclusters", "--cores", 1, "--config", "site={dft_tasks: 1}")
    assert read_table(study, "points")["energy"].notna().tolist() == [True, True]
    assert read_table(study, "ranking").query("without_spin")["cluster"].tolist() == ["a/Au2"]
    assert (
        "1 cluster labeled without spin"
        in (study.results / "nanoclusters" / "report.html").read_text()
    )

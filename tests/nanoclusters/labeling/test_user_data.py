"""Test adsorption energies, user-labeled frames and plan validation."""

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from aedflow.config.site import ClusterConfig
from aedflow.config.study import Settings
from aedflow.dft.results import SinglePoint
from aedflow.errors import InputError
from aedflow.nanoclusters.geometry.scans import add_hydrogen
from aedflow.nanoclusters.labeling.calculations import (
    assign_adsorption_energies,
    list_required_calculations,
)
from aedflow.nanoclusters.labeling.user_data import read_labeled_frames
from aedflow.nanoclusters.plan_builder import build_nanocluster_plan
from aedflow.nanoclusters.surrogate.dataset import Dataset, build_unlabeled_points
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.snakemake_adapter.preflight import ValidationReport, check_nanoclusters

DIMER = Atoms("CuAu", [(0, 0, 0), (0, 0, 2.4)])
TOTAL_ENERGIES = {"gas": -32, "bare": -100, "adsorbed": -116.5, "ghost_hydrogen": -100.03}


def compute_labeled_points(counterpoise, **overrides):
    points = [build_unlabeled_points({"a": np.ones((1, 3))}, role) for role in ("train", "site")]
    dataset = Dataset({"a": DIMER}, pd.concat(points))
    dft_results = {
        kind: SinglePoint(code="cp2k", energy=energy, used={"CUTOFF": 550})
        for kind, energy in TOTAL_ENERGIES.items()
    }
    total_energies = {
        calculation: (dft_results | overrides)[calculation.kind]
        for calculation in list_required_calculations(dataset, counterpoise)
    }
    return assign_adsorption_energies(dataset, total_energies, counterpoise).points


def test_counterpoise_correction_applies_only_to_relaxed_sites():
    assert compute_labeled_points(False)["energy"].tolist() == pytest.approx([-0.5, -0.5])
    assert compute_labeled_points(True)["energy"].tolist() == pytest.approx([-0.5, -0.47])


def test_failed_or_mismatched_calculation_gives_nan():
    mismatched = SinglePoint(code="cp2k", energy=-100, used={"CUTOFF": 600})
    for bare, reason in [
        (mismatched, "CUTOFF 550 against 600"),
        ("not converged", "bare: not converged"),
    ]:
        scan, site = compute_labeled_points(True, bare=bare).itertuples()
        assert np.isnan(scan.energy) and reason in scan.reason
        assert np.isfinite(site.energy)


def make_frame(atoms, energy=None, **info):
    atoms = Atoms(atoms, info=info)
    if energy is not None:
        atoms.calc = SinglePointCalculator(atoms, energy=energy)
    return atoms


def write_and_read_frames(directory, *frames):
    ase.io.write(directory / "mine.extxyz", frames)
    return read_labeled_frames([directory / "mine.extxyz"], 0)


def test_files_with_different_gas_references_are_refused(tmp_path):
    paths = [tmp_path / "first.extxyz", tmp_path / "second.extxyz"]
    for path, gas_energy, height in zip(paths, (-32.0, -31.6), (4.0, 4.1), strict=True):
        frames = [
            make_frame(Atoms("H2", [(0, 0, 0), (0, 0, 0.75)]), gas_energy),
            make_frame(DIMER, -100.0),
            make_frame(add_hydrogen(DIMER, np.array([0, 0, height])), -116.5),
        ]
        ase.io.write(path, frames)
    assert read_labeled_frames(paths[:1], 0).energies == pytest.approx([-0.5])
    with pytest.raises(InputError, match=r"energy of H2 \(-32.000 eV in .*first.*second"):
        read_labeled_frames(paths, 0)


def test_total_and_adsorption_energies_give_equal_datasets(tmp_path):
    top, side = (
        add_hydrogen(DIMER, np.array(position)) for position in ([0, 0, -1.5], [1.5, 0, 1])
    )
    gas = make_frame(Atoms("H2", [(0, 0, 0), (0, 0, 0.75)]), -6.0)
    total_energy_frames = [
        make_frame(top, -13.25),
        make_frame(side, -13.5, relaxed=True),
        make_frame(top, -13.25),
    ]
    dataset = write_and_read_frames(tmp_path, *total_energy_frames, gas, make_frame(DIMER, -10.0))
    adsorption_frames = [
        make_frame(top, Adsorption_Energy=-0.25),
        make_frame(side[[2, 0, 1]], adsorption_energy=-0.5),
    ]
    adsorption_frames[1].info["Relaxed"] = "yes"
    pd.testing.assert_frame_equal(
        dataset.points, write_and_read_frames(tmp_path, *adsorption_frames).points, check_like=True
    )
    assert dict(zip(dataset.points["role"], dataset.energies, strict=True)) == {
        "train": -0.25,
        "site": -0.5,
    }
    for frames, message in [
        ((*total_energy_frames, gas), "frame 1: a total energy needs .* this cluster without H"),
        ((make_frame(top, adsorption_energy=-48.0),), "frame 1: .* -48 is out of range"),
        ((adsorption_frames[0], make_frame(top)), "frame 2: has neither"),
    ]:
        with pytest.raises(InputError, match=f"mine.extxyz, {message}"):
            write_and_read_frames(tmp_path, *frames)


def test_planning_reports_errors_of_all_sets(tmp_path):
    ase.io.write(tmp_path / "pt.xyz", Atoms("Pt2", DIMER.positions))
    sets = {"pt": {"files": [tmp_path / "pt.xyz"]}, "flake": {"build": "mos2", "edges": [4]}}
    cp2k = {"labels": "cp2k", "cp2k": {"command": "no-such-cp2k"}}
    settings = Settings(model="emt", nanoclusters={"sets": sets} | cp2k)
    check_nanoclusters(report := ValidationReport(), settings, ClusterConfig())
    for message in ("no-such-cp2k was not found", "pt: give free_energy_shift"):
        assert message in " ".join(report.errors)
    with pytest.raises(InputError) as error:
        build_nanocluster_plan(settings, resolve_model_card(settings.model), {})
    for message in ("pt: give free_energy_shift", "not cover Mo, S"):
        assert message in str(error.value)

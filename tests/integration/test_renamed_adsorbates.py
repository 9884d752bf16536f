"""Renaming an adsorbate repeats no calculation, and every name gives a valid wildcard."""

import pandas as pd
import pytest
from ase.build import bulk
from snakemake.io import PeriodicityDetector
from support.fakes import vasp
from support.studies import StudyHarness, make_screening_context

from aedflow import load_study
from aedflow.io.journal import Journal
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.store.layout import make_path_labels


def test_renaming_an_adsorbate_repeats_no_calculation(tmp_path):
    vasp_directory, material = tmp_path / "vasp", "z" * 45
    study = StudyHarness(
        tmp_path / "study",
        ["Ag"],
        adsorbates=["H", {"Ag≡N": "*#N"}],
        facets={"only": [111], "image_distance": 4},
        reaction="her",
        references=[],
        validation={"code": "vasp", "refine": 0, "budget": 1000, "max_emae": 10},
        vasp=vasp.install_fake_vasp(vasp_directory),
    )
    (study.directory / "config/materials.tsv").write_text(
        f"name\tsource\n{material}\tconfig/Ag bulk.vasp"
    )
    study.run_snakemake()
    expected = {
        name: study.read_table(name).replace("Ag≡N", "nitrido")
        for name in ("configurations", "validation")
    }
    assert "nitrido" in set(expected["validation"]["adsorbate"])
    stored_files, dft_calls = study.get_store_mtimes(), vasp.read_vasp_calls(vasp_directory)
    assert "Ag-N" in study.pop_force_calls()
    study.update_settings(adsorbates=["H", {"nitrido": "*#N"}])

    output = study.run_snakemake()

    assert "none is left to relax" in output
    assert not study.pop_force_calls()
    assert vasp.read_vasp_calls(vasp_directory) == dft_calls
    assert study.get_store_mtimes().keys() == stored_files.keys()
    for name, table in expected.items():
        pd.testing.assert_frame_equal(study.read_table(name), table)
    structures = load_study(study.directory).structures(lowest=True)
    assert {atoms.info["adsorbate"]: atoms.symbols[-1] for atoms in structures} == {
        "H": "H",
        "nitrido": "N",
    }


def get_cache_paths(*adsorbates):
    context = make_screening_context(
        {"Pd": bulk("Pd")},
        model="emt",
        adsorbates=list(adsorbates),
        facets={"only": [100]},
        bulk={"relax": "none"},
        validation={"code": "none"},
    )
    return context.get(PlanScreeningTask).cache_paths_by_label["Pd"]


def get_adsorption_paths(*adsorbates):
    return get_cache_paths(*adsorbates).facet_files[0].adsorption_files


def test_ignores_file_of_another_stage_with_same_hash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cache_paths, key = get_cache_paths("H"), "0123456789abcdef"
    cache_paths.directory.mkdir(parents=True)
    (cache_paths.directory / f"100-Au1-segregation-{key}.json").touch()

    path = get_cache_paths("H").resolve_path(f"frequencies-H-{key}.json")

    assert path.name == f"frequencies-H-{key}.json"


def test_swapped_names_resolve_by_structure_and_resume_journals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    oxygen_path, nitrogen_path = get_adsorption_paths({"first": "*=O"}, {"second": "*#N"})
    Journal(oxygen_path).add("start", 1)
    nitrogen_path.touch()

    paths = get_adsorption_paths({"first": "*#N"}, {"second": "*=O"}, {"third": "*#C"})

    assert paths[:2] == [nitrogen_path, oxygen_path]
    assert paths[2].name.startswith("100-third-")


@pytest.mark.parametrize("unit", ["q", "Cu", "1"])
def test_no_label_is_periodic_for_snakemake(unit):
    names = [unit * 20, unit * 24, f"Pt{unit * 22}", unit * 70]
    labels = make_path_labels(names).values()
    assert len(set(labels)) == len(names)
    assert not any(map(PeriodicityDetector().is_periodic, labels))

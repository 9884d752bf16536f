"""`validation.refine` through the Snakemake rules, with a second model in the place of DFT."""

import pandas as pd
import pytest
from support.deposits import compute_deposited_energy
from support.fakes import morse_emt
from support.studies import StudyHarness

from aedflow import load_study
from aedflow.analysis.energy_table import read_energy_table
from aedflow.analysis.pipeline import analyze_screening
from aedflow.analysis.settings import AnalysisSettings
from aedflow.io.atomic_files import read_json

METALS = ("Cu", "Pt")
FACETS = {"only": [111], "image_distance": 4}


def test_refined_energies_equal_those_of_a_study_with_the_second_model(tmp_path):
    truth = StudyHarness(tmp_path / "truth", model=morse_emt.MODEL_SETTINGS, facets=FACETS)
    truth.run_snakemake(*(f"results/materials/{name}/configurations.parquet" for name in METALS))
    validation = {"code": "model", "model": morse_emt.MODEL_SETTINGS, "refine": "all"}
    validation["max_emae"] = 5
    study = StudyHarness(tmp_path / "study", facets=FACETS, validation=validation)

    # A material that fails holds back no round, and joins after its repair.
    study.set_faults({"kind": "raise", "with": ["Pt"]})
    assert "Pt failed at facets" in study.run_snakemake(expect_success=False)
    assert set(study.read_table("refinement")["material"]) == {"Cu"}
    stored_files = study.get_store_mtimes()
    study.set_faults()
    assert "relaxations so far" in study.run_snakemake()
    assert stored_files.items() <= study.get_store_mtimes().items()

    lowest = study.read_table("lowest").set_index("material")
    expected = {
        path.parent.name: pd.read_parquet(path).query("status == 'kept'")["energy"].min()
        for path in truth.results.glob("materials/*/configurations.parquet")
    }
    assert lowest["energy"].to_dict() == pytest.approx(expected, abs=0.01)
    assert (lowest["energy"] - lowest["model_energy"]).abs().min() > 0.05
    assert set(lowest["source"]) == {"refined"}
    assert read_json(study.results / "study.json")["refinement"]["unrefined"] == []
    assert "refine" in set(study.read_table("timings")["rule"])

    # The exported structures are the second model's minima, and give the tables' energies.
    results = load_study(study.directory)
    rows = results.select(lowest=True)
    slabs, _ = results.get_clean_slabs(rows)
    gas_energies = []
    for atoms, slab in zip(results.structures(rows), slabs, strict=True):
        atoms.calc, slab.calc = morse_emt.MorseEMT(), morse_emt.MorseEMT()
        assert max(abs(atoms.get_forces()).max(), abs(slab.get_forces()).max()) < 0.05
        difference = atoms.get_potential_energy() - slab.get_potential_energy()
        gas_energies.append(difference - atoms.info["adsorption_energy"])
    assert gas_energies[0] == pytest.approx(gas_energies[1], abs=1e-5)

    study.run("aedflow", "deposit", tmp_path / "deposit")
    for row in pd.read_csv(tmp_path / "deposit/energies.csv").itertuples():
        energy = compute_deposited_energy(
            tmp_path / "deposit" / row.relaxed_file, morse_emt.MorseEMT
        )
        assert energy == pytest.approx(row.energy, abs=1e-4)

    screening = read_energy_table(study.results / "configurations.parquet")
    analysis = analyze_screening(screening, AnalysisSettings(resampling={"samples": 0}))
    expected_rows = study.read_table("configurations")
    assert list(analysis.tables["configurations"]["energy"]) == pytest.approx(
        list(expected_rows["energy"]), nan_ok=True
    )

    # Relaxations that fail are reported, and the rounds still end.
    study.update_settings(validation=validation | {"refine_fmax": 0.003, "refine_max_steps": 2})
    assert "Not completely refined" in study.run_snakemake()
    assert set(study.read_table("refinement")["status"]) == {"unconverged"}
    assert "refined" not in set(study.read_table("lowest")["source"])
    assert "Nothing to be done" in study.run_snakemake()

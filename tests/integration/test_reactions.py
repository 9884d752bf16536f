"""The jobs and outputs of a study with a reaction."""

import ast

import numpy as np
import pandas as pd
import pytest
from ase.calculators.emt import EMT
from ase.thermochemistry import HarmonicThermo
from ase.units import invcm
from pybtex.database import parse_string
from support.deposits import compute_deposited_energy
from support.studies import count_finished_rules

from aedflow.analysis.energy_table import read_energy_table
from aedflow.analysis.pipeline import analyze_screening
from aedflow.analysis.settings import AnalysisSettings

TAFEL = "steps: [H+ + e- -> H*, H* -> 1/2 H2]\n"


def test_frequencies_are_computed_once_and_conditions_rerun_only_the_report(study):
    relaxation_calls = study.read_table("configurations")["force_calls"].sum()
    study.update_settings(reaction="her")
    rules = count_finished_rules(study.run_snakemake("--until", "vibrate"))
    assert set(rules) == {"vibrate"}
    assert 0 < study.pop_force_calls().total() <= relaxation_calls / 4
    rules = count_finished_rules(study.run_snakemake())
    assert set(rules) == {"relax_overlayers", "aggregate", "all"}
    assert study.pop_force_calls()
    assert len(study.read_table("interactions")) == 4
    kept = study.read_table("configurations").query("status == 'kept'")
    assert kept["free_energy"].notna().all()
    assert set(kept.loc[kept["frequencies"] != "", "material"]) == {"Cu", "Pt"}
    assert study.read_table("candidates")["activity_rank"].notna().all()
    initial_activity = study.read_table("activity")
    assert len(initial_activity) == 4

    table = read_energy_table(study.results / "configurations.parquet")
    reanalyzed = analyze_screening(table, AnalysisSettings(reaction="her")).tables["activity"]
    assert reanalyzed["limit"].tolist() == pytest.approx(initial_activity["limit"].tolist())

    study.run("aedflow", "export", "catmap.txt", "--format", "catmap")
    catmap = pd.read_csv(study.directory / "catmap.txt", sep="\t", dtype=str, keep_default_na=False)
    catmap = catmap.set_index(["surface_name", "site_name", "species_name"])
    lowest = kept.query("material == 'Cu' and facet == '(111)'")["energy"].min()
    energies = catmap["formation_energy"].astype(float)
    assert energies["Cu", "111", "H"] == pytest.approx(lowest, abs=1e-4)
    assert len(ast.literal_eval(catmap.loc[("Pt", "100", "H"), "frequencies"])) == 3
    assert energies["None", "gas", "H2"] == 0
    # The formation energy of water is −2.48 eV at 0 K, including +0.24 eV of zero-point energy.
    assert energies["None", "gas", "O2"] == pytest.approx(2 * (2.476 + 0.236), abs=0.01)

    reaction_path = study.directory / "config/mine.yaml"
    reaction_path.write_text(TAFEL)
    study.update_settings(reaction="config/mine.yaml", duplicates={"energy": 0.06})
    rules = count_finished_rules(study.run_snakemake())
    assert set(rules) == {"plan", "collect", "aggregate", "all"}
    reaction_path.write_text(TAFEL + "temperature: 360\n")
    assert set(count_finished_rules(study.run_snakemake())) == {"aggregate", "all"}
    assert (study.read_table("activity")["limit"] - initial_activity["limit"]).abs().min() > 0.001
    assert not study.pop_force_calls()


def test_further_species_is_computed_without_changing_the_aeds(study):
    names = ("aed", "distances", "statistics", "facets")
    expected_tables = {name: study.read_table(name) for name in names}
    stored_files = study.get_store_mtimes()
    study.update_settings(reaction={"name": "her", "pressures": {"CO": 0.01}})

    output = study.run_snakemake()

    assert "the low states of CO" in output
    assert "Lateral interactions: roughly" in output
    assert study.get_store_mtimes().items() >= stored_files.items()
    for name, expected in expected_tables.items():
        pd.testing.assert_frame_equal(study.read_table(name), expected)
    rows = study.read_table("configurations").query("not in_aed")
    assert set(rows["adsorbate"]) == {"CO"}
    assert set(rows.loc[rows["frequencies"] != "", "material"]) == {"Cu", "Pt"}
    assert set(study.read_table("interactions")["adsorbate"]) == {"H", "CO"}
    assert "CO" in set(study.read_table("coverages")["species"].str.strip("*"))


def test_rejects_reaction_with_missing_adsorbates_before_any_job(study):
    study.update_settings(reaction="ammonia")
    assert "needs N, NH, NH2, but the adsorbates are H" in study.run_snakemake(expect_success=False)
    assert not study.pop_force_calls()


def test_deposit_has_consistent_total_energies_thermochemistry_and_references(study, tmp_path):
    study.update_settings(reaction="her", vasp={"potcar_library": "/private/potentials"})
    study.run_snakemake()
    directory = tmp_path / "new" / "deposit"

    study.run("aedflow", "deposit", directory, "--all")

    table = pd.read_csv(directory / "energies.csv")
    kept = study.read_table("configurations").query("status == 'kept'")
    assert table["free_energy"].tolist() == pytest.approx(kept["free_energy"].tolist())
    assert table["model_file"].is_unique
    for row in table.itertuples():
        path = directory / row.model_file
        assert path.parent.name.startswith(f"0.5H2gas_star__Hstar@{row.binding_site}")
        assert compute_deposited_energy(path, EMT) == pytest.approx(row.energy, abs=1e-4)
    gas_zero_point = 4401 * invcm / 4
    for row in table.dropna(subset="frequencies").itertuples():
        energies = np.array(row.frequencies.split(), float).clip(50) * invcm
        thermo = HarmonicThermo(energies)
        entropy_term = row.temperature * thermo.get_entropy(row.temperature, verbose=False)
        assert row.zero_point_energy == pytest.approx(energies.sum() / 2 - gas_zero_point)
        # The standard entropy of H2 is 130.68 J/(mol K).
        gas_entropy_term = row.temperature * 130.68 / 96485 / 2
        assert row.entropy_term == pytest.approx(entropy_term - gas_entropy_term, abs=1e-3)
    citations = parse_string((directory / "references.bib").read_text(), "bibtex").entries
    assert {"pisal2024", "norskov2004", "campbell2017"} <= set(citations)
    assert not {"vasp", "gpaw", "uma", "rasmussen2006", "materials_project"} & set(citations)
    assert "/private" not in (directory / "settings.json").read_text()
    assert "exists" in study.run("aedflow", "deposit", directory, expect_success=False)

"""The DFT rules, with atomate2 and custodian on the fake VASP."""

from collections import Counter

import pandas as pd
import pytest
from ase.calculators.emt import EMT
from ase.optimize import BFGS
from support.fakes import vasp
from support.studies import count_finished_rules

from aedflow.analysis.correction.correction import apply_correction
from aedflow.analysis.energy_table import read_energy_table
from aedflow.io.atomic_files import read_json
from aedflow.simulation.gas_references import build_gas_molecule


def test_validation_runs_only_dft_and_new_threshold_reuses_it(study, tmp_path):
    vasp_directory = tmp_path / "vasp"
    # Three facets give more than three minima.
    study.update_settings(facets=study.settings["facets"] | {"only": [111, 100, 110]})
    study.run_snakemake("--until", "collect")
    study.pop_force_calls()
    # DFT uses the unrelaxed H2, while the model relaxes it.
    hydrogen = build_gas_molecule("H2")
    hydrogen.calc = EMT()
    unrelaxed_energy = hydrogen.get_potential_energy()
    BFGS(hydrogen, logfile=None).run(1e-3)
    expected_error = 0.3 - (unrelaxed_energy - hydrogen.get_potential_energy()) / 2
    faults = [
        {"kind": "crash", "with": ["Pt", "H"]},
        {"kind": "offset", "with": ["Cu", "H"], "energy": 0.3},
    ]
    study.update_settings(
        validation={"code": "vasp", "correct": False},
        vasp=vasp.install_fake_vasp(vasp_directory, faults),
    )

    output = study.run_snakemake(expect_success=False)

    assert not study.pop_force_calls()
    materials = study.read_materials()
    assert materials["validation"].tolist() == ["rejected", "failed"]
    assert materials["status"].tolist() == ["excluded", "failed"]
    assert materials["emae"]["Cu"] == pytest.approx(expected_error, abs=0.002)
    assert "its files are kept in" in materials["reason"]["Pt"]
    assert "Pt failed at validation" in output
    facet_count = study.read_table("validation").query("material == 'Cu'")["facet"].nunique()
    formulas = Counter(call["formula"] for call in vasp.read_vasp_calls(vasp_directory))
    assert formulas["H2"] == 1
    assert (
        sum(count for formula, count in formulas.items() if "Cu" in formula and "H" not in formula)
        == facet_count
    )

    # Removing a failed material and changing the threshold runs no DFT.
    call_count = len(vasp.read_vasp_calls(vasp_directory))
    study.set_materials("Cu")
    study.update_settings(validation={"code": "vasp", "refine": 0, "max_emae": 0.1})
    assert set(count_finished_rules(study.run_snakemake())) == {"plan", "aggregate", "all"}
    assert study.read_materials()["validation"]["Cu"] == "passed"
    assert len(vasp.read_vasp_calls(vasp_directory)) == call_count

    # It passes because the offset is now corrected. Reanalyzing the table gives the same result.
    configurations = study.read_table("configurations")
    kept = configurations[configurations["status"] == "kept"]
    assert kept["dft_energy"].notna().sum() == 3 < len(kept)
    assert (kept["energy"] - kept["model_energy"]).to_numpy() == pytest.approx(
        expected_error, abs=0.02
    )
    assert study.read_materials()["emae"]["Cu"] == pytest.approx(expected_error, abs=0.002)
    assert kept["gain"].dropna().to_numpy() == pytest.approx([0] * 3, abs=0.01)  # both are EMT
    reanalyzed = apply_correction(
        read_energy_table(study.results / "configurations.parquet")
    ).configurations
    pd.testing.assert_frame_equal(
        *(table[["energy", "uncertainty"]] for table in (reanalyzed, configurations))
    )

    study.update_settings(validation={"code": "vasp", "max_emae": 0.35, "full": ["Cu"]})
    assert count_finished_rules(study.run_snakemake())["validate"] == 3
    validated_rows = study.read_table("validation").drop_duplicates(["facet", "start"])
    assert len(validated_rows) == (study.read_table("configurations")["status"] == "kept").sum() > 3
    assert study.read_table("validation_summary")["mae"].tolist() == pytest.approx(
        [expected_error] * 2, abs=2e-3
    )

    # Only forcing `validate` repeats a calculation, and a repair repeats only the damaged one.
    def run_and_list_adslab_flags(*arguments):
        call_count = len(vasp.read_vasp_calls(vasp_directory))
        study.run_snakemake("results/jobs/materials/Cu/dft-H-min.json", *arguments)
        return sorted(
            "H" in call["formula"] for call in vasp.read_vasp_calls(vasp_directory)[call_count:]
        )

    assert run_and_list_adslab_flags("--forcerun", "relax_facets") == []
    assert run_and_list_adslab_flags("--forcerun", "validate") == [
        False,
        True,
    ]  # a slab, and H on it
    manifest = read_json(study.results / "jobs/materials/Cu/dft-H-min.json")
    [adslab] = [file for file in manifest["files"] if "/dft/H" in file]
    (study.directory / adslab).write_text("")
    assert run_and_list_adslab_flags() == [True]

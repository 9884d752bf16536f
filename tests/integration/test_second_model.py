"""`validation.code: model` through the Snakemake rules."""

import pytest

from aedflow.io.atomic_files import read_json


def test_second_model_replaces_dft(study):
    """Plain EMT is another model to aedflow than the first, but has the same energies."""
    study.update_settings(validation={"code": "model", "model": {"name": "emt"}, "refine": 0})
    study.pop_force_calls()

    output = study.run_snakemake()

    samples = study.read_table("validation")
    assert len(samples) == 6
    assert list(samples["dft_energy"]) == pytest.approx(list(samples["energy"]), abs=1e-3)
    assert not study.pop_force_calls()
    assert "checked against a second model, emt, and not against DFT" in output
    assert read_json(study.results / "study.json")["validation_model"]["name"] == "emt"
    logs = [path.read_text() for path in study.directory.glob("**/dft-H-*.log")]
    assert [len(logs), sum("also computing for" in log for log in logs)] == [6, 1]
    assert "Nothing to be done" in study.run_snakemake()

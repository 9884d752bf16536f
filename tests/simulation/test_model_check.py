"""The model check accepts a valid model, and detects errors that a small study misses."""

from dataclasses import replace

import pytest
from support.models import get_relaxer
from support.studies import StudyHarness

from aedflow.errors import InputError
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.catalog import OC20_REFERENCES
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.simulation.model_check import (
    check_reference_adsorption_energies,
    measure_seconds_per_atom,
)


@pytest.mark.slow
def test_try_model_rule_reports_speed(tmp_path):
    study = StudyHarness(tmp_path / "study", ["Cu"], model={"name": "7net-0", "device": "cpu"})

    output = study.run_snakemake("try_model")

    summary = (study.results / "model_trial.txt").read_text()
    assert "7net-0 on the CPU: a force call takes" in summary
    assert summary in output
    study.run_cluster_job("try_model")
    assert "Nothing to be done" in study.run_snakemake("--dry-run", "try_model")


def test_wrong_gas_reference_raises_input_error():
    card = resolve_model_card(ModelSettings(name="7net-0"))
    unbound_carbon = card.model_copy(update={"atom_references": OC20_REFERENCES | {"C": -1.3}})

    with pytest.raises(InputError, match="CO on Cu"):
        check_reference_adsorption_energies(load_potential(card), unbound_carbon)


def test_wrong_batched_prediction_raises_input_error():
    reference_potential = get_relaxer("emt").potential

    class LastPredictionOffset:
        batch_atoms = 150

        def evaluate(self, structures):
            *correct, last = reference_potential.evaluate(structures)
            return [*correct, replace(last, energy=last.energy + 0.01)]

    with pytest.raises(InputError, match="accelerate: false"):
        measure_seconds_per_atom(LastPredictionOffset(), reference_potential)

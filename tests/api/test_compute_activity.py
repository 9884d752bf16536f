"""Rates at other conditions, from a study's stored tables."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from support.synthetic_screening import make_synthetic_study, run_analysis

from aedflow import load_study
from aedflow.analysis.activity import surface_model
from aedflow.errors import InputError
from aedflow.io.atomic_files import write_json
from aedflow.store.tables import write_table

STORED_DIRECTORY = Path(__file__).parents[1] / "integration/stored"


@pytest.mark.slow
def test_other_conditions_match_a_new_analysis(tmp_path):
    interactions = pd.DataFrame(
        {"material": ["Cu"], "facet": "(111)", "adsorbate": "OCH3", "interaction": 1.5}
    )
    screening = replace(make_synthetic_study(["Cu", "CuZn"], 3), interactions=interactions)
    reaction = {"name": "methanol", "pressures": {"H2": 30}}
    analysis = run_analysis(screening, reaction=reaction)
    for name in ("materials", "configurations", "interactions"):
        write_table(tmp_path, name, analysis.tables[name])
    settings = analysis.settings.model_dump(mode="json")
    write_json(tmp_path / "study.json", {"settings": settings, "materials": {}})
    study = load_study(tmp_path)

    reaction |= {"temperature": 550, "pressures": {"H2": 30, "CO": 5}}
    pd.testing.assert_frame_equal(
        study.compute_activity(temperature=550, pressures={"CO": 5}),
        run_analysis(screening, reaction=reaction).tables["activity"],
    )
    with pytest.raises(InputError, match="temperature"):
        study.compute_activity(temperature=25)


@pytest.mark.parametrize("choice", ["computed", "estimated"])
def test_rates_use_the_barrier_choice_of_the_study(monkeypatch, choice):
    study = load_study(STORED_DIRECTORY / "format-2")
    study.provenance["settings"]["kinetics"] = {"barriers": choice}
    assign = Mock(wraps=surface_model.assign_transition_states)
    monkeypatch.setattr(surface_model, "assign_transition_states", assign)
    study.build_surface_model()
    assert assign.call_args.args[-1] == choice


def test_study_of_format_2_gets_rates():
    study = load_study(STORED_DIRECTORY / "format-2")
    mild, driven = (
        study.compute_activity(potential=potential).set_index(["material", "facet"])["log_rate"]
        for potential in (-0.1, -0.3)
    )
    assert len(mild) == len(study.table("activity"))
    assert (driven - mild > 0).all()


def test_study_without_reaction_is_rejected():
    with pytest.raises(InputError, match="has no reaction"):
        load_study(STORED_DIRECTORY / "format-1").compute_activity()

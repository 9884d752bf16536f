"""The checks of `validation.model` that precede all calculations."""

import pytest
from ase.build import bulk
from support.studies import make_screening_context

from aedflow.config.site import ClusterConfig
from aedflow.config.study import Settings
from aedflow.errors import InputError
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.screening.planning.second_model import check_second_model
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.snakemake_adapter.preflight import ValidationReport, check_model

EMT_CARD = resolve_model_card(ModelSettings(name="emt"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "a copy"}, "a copy has the same weights and task"),
        ({"sha256": "other", "elements": ("H", "Cu")}, "cannot check Pt: emt does not cover Pt"),
    ],
)
def test_unfit_second_model_raises_input_error(changes, message):
    crystals = {name: bulk(name) for name in ("Cu", "Pt")}
    context = make_screening_context(crystals, model="emt", adsorbates=["H"])
    with pytest.raises(InputError, match=message):
        check_second_model(EMT_CARD.model_copy(update=changes), context.get(PlanScreeningTask).plan)


@pytest.mark.parametrize(
    ("name", "message"), [("emt", "emt is also `model`"), ("7net-l3i", "unknown name")]
)
def test_preflight_names_the_second_model(name, message):
    report = ValidationReport()
    settings = Settings(model="emt", validation={"code": "model", "model": name})
    check_model(report, settings, ClusterConfig(), on_cluster=False)
    [error] = report.errors
    assert error.startswith(f"validation.model: {message}")


@pytest.mark.parametrize(
    ("validation", "message"),
    [
        ({"code": "model"}, "needs a second model"),
        ({"model": "emt"}, "only with `code: model`"),
        ({"code": "model", "model": {"name": "7net-0", "device": "cuda"}}, "device of the first"),
        ({"refine": -1}, "not a number of materials"),
        ({"refine": True}, "not a number of materials"),
        ({"refine": "5", "correct": False}, "refine=5 cannot be combined with correct: false"),
    ],
)
def test_invalid_validation_settings_are_rejected(validation, message):
    with pytest.raises(ValueError, match=message):
        Settings(validation=validation)


@pytest.mark.parametrize(("dispersion", "expected"), [(None, "d3"), ("none", "none")])
def test_second_model_inherits_d3_unless_it_sets_dispersion(dispersion, expected):
    second_model = {"name": "7net-l3i5", "dispersion": dispersion}
    settings = Settings(
        model={"name": "7net-0", "dispersion": "d3"},
        validation={"code": "model", "model": second_model},
    )
    assert settings.second_model.dispersion == expected

"""`validation.refine: auto` relaxes in a new study, and spends nothing on an upgraded one."""

import shutil
from pathlib import Path

import pytest
from ase.build import bulk
from support.studies import make_screening_context

from aedflow.dft.settings import ValidationSettings
from aedflow.io.atomic_files import write_json
from aedflow.screening.planning.protocol import mark_legacy_validation, resolve_protocol
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.store.layout import GASES_DIRECTORY

pytestmark = pytest.mark.usefixtures("enter_tmp_path")

STORED_DIRECTORY = Path(__file__).parents[2] / "integration/stored"


def format_plan_summary(**validation):
    context = make_screening_context(
        {"Cu": bulk("Cu")}, model="emt", facets={"only": [111]}, validation=validation
    )
    return context.get(PlanScreeningTask).format_summary()


@pytest.mark.parametrize(
    ("settings", "leader_count", "has_default_limit"),
    [
        ({}, 5, True),
        ({"budget": 10}, 5, False),
        ({"refine": 2}, 2, False),
        ({"refine": "all"}, None, False),
        ({"correct": False}, 0, False),
        ({"full": ["Cu"]}, 0, False),
        ({"code": "none", "refine": 2}, 0, False),
    ],
)
def test_protocol_of_a_new_study(settings, leader_count, has_default_limit):
    write_json(GASES_DIRECTORY / "dft/H2-0.json", {})  # as after the smoke test

    protocol = resolve_protocol(ValidationSettings(**settings))

    assert (protocol.leader_count, protocol.has_default_limit) == (leader_count, has_default_limit)
    assert protocol.is_refining == (leader_count != 0)


@pytest.mark.parametrize("results", ["format-1-study/results", "format-2"])
def test_upgraded_study_is_refined_only_on_request(results):
    shutil.copytree(STORED_DIRECTORY / results / "store/gases", GASES_DIRECTORY)

    assert not resolve_protocol(ValidationSettings()).has_rounds
    assert "validation.refine: 5 adds them" in format_plan_summary()
    assert "to relax two states of each species" in format_plan_summary(refine=5)
    mark_legacy_validation()
    shutil.rmtree(GASES_DIRECTORY)
    assert not resolve_protocol(ValidationSettings()).has_rounds

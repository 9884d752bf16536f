"""On a GPU, one job computes for several small materials, and that changes no result."""

import os
import re
from pathlib import Path

import pytest
from support.fakes.fault_injecting_emt import MODEL_SETTINGS
from support.studies import PYTHON_PATH, StudyHarness, assert_same_configurations

from aedflow.config.site import ClusterConfig
from aedflow.engine.resources import ModelWorkload
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings

TESTS_DIRECTORY = Path(__file__).parents[1]
METALS = ("Ag", "Cu")


def make_gpu_study(directory, metals):
    study = StudyHarness(directory, metals, model=MODEL_SETTINGS | {"device": "auto"})
    study.environment["PYTHONPATH"] = os.pathsep.join(
        [PYTHON_PATH, str(TESTS_DIRECTORY / "support/fakes/gpu")]
    )
    return study


def test_leader_computes_members_once_and_failed_member_retries_alone(tmp_path):
    study = make_gpu_study(tmp_path / "gpu", (*METALS, "Ni"))
    cpu_study = StudyHarness(tmp_path / "cpu", METALS)
    for harness in (study, cpu_study):
        harness.set_faults({"kind": "raise", "with": ["Ni", "H"]})
    cpu_study.run_snakemake()

    output = study.run_snakemake("--cores", 2, expect_success=False)

    gpu_commands = set(re.findall(r'"material": "(\w+)".*"cuda", "threads": (\d)', output))
    assert gpu_commands == {("Ag", "2"), ("Ni", "1")}
    reasons = study.read_materials()["reason"].dropna()
    assert list(reasons[reasons != ""].index) == ["Ni"]
    assert "injected calculator failure" in reasons["Ni"]
    assert study.read_table("configurations")["force_calls"].equals(
        cpu_study.read_table("configurations")["force_calls"]
    )
    # The calls on H2 are left out, since Ni's attempts add to them.
    call_count, expected_count = (
        sum(count for key, count in harness.pop_force_calls().items() if key.startswith(METALS))
        for harness in (study, cpu_study)
    )
    # ASE skips a structure that equals the last one, which depends on their order.
    assert call_count == pytest.approx(expected_count, rel=0.02)
    assert_same_configurations(study, cpu_study)


def test_members_finish_after_leader_is_killed(tmp_path):
    study = make_gpu_study(tmp_path / "study", METALS)
    study.set_faults({"kind": "kill", "with": ["Ag", "H"], "once": True})

    study.run_snakemake("--retries", 1, "--cores", 1, "--until", "collect")

    assert (study.emt_directory / "injected-0").exists()
    for metal in METALS:
        assert list((study.results / "materials" / metal).glob("*.parquet"))


@pytest.mark.parametrize(
    ("task_count", "gpu", "model_cpus", "expected"),
    [(9, True, None, 4), (2, True, None, 2), (9, False, None, 1), (9, True, 6, 6)],
)
def test_batch_requests_cores_that_it_can_use(task_count, gpu, model_cpus, expected):
    workload = ModelWorkload(resolve_model_card(ModelSettings(name="7net-0")), 1e6, 50, task_count)

    assert workload.count_cores(ClusterConfig(model_cpus=model_cpus), gpu) == expected


def test_bulk_requests_gpu_only_above_cpu_time_threshold():
    card = resolve_model_card(ModelSettings(name="7net-0"))

    def get_gpu_count(seconds):
        workload = ModelWorkload(card, seconds / card.cpu_seconds_per_atom, 4, fills_batches=False)
        return workload.get_resources(ClusterConfig(), True, 1)["gpu"]

    assert (get_gpu_count(60), get_gpu_count(3600)) == (None, 1)

"""The screening plan, cache keys, facet chunks and resource estimates."""

import re
from pathlib import Path
from unittest.mock import Mock

import ase.io
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from support.studies import make_screening_context

from aedflow import relax_adsorbates
from aedflow.config.site import ClusterConfig
from aedflow.config.study import Settings
from aedflow.dft.cost.system_size import SystemSize
from aedflow.engine import resources
from aedflow.engine.logs import LogReader
from aedflow.engine.resources import DftWorkload, ModelWorkload
from aedflow.engine.runner import TaskRunner
from aedflow.errors import InputError
from aedflow.io.atomic_files import write_json
from aedflow.screening.planning import cache_keys, materials
from aedflow.screening.planning.materials import MaterialEntry
from aedflow.screening.tasks.collect import CollectTask
from aedflow.screening.tasks.facets import RelaxFacetsTask, get_facet_chunk_tasks
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.screening.tasks.validation import get_validation_tasks
from aedflow.slurm.profile import read_cluster_config
from aedflow.store.layout import make_path_labels
from aedflow.template import TEMPLATE_ROOT

pytestmark = pytest.mark.usefixtures("enter_tmp_path")

BASE_SETTINGS = {"model": "7net-0", "bulk": {"relax": "model"}, "validation": {"code": "gpaw"}}


def make_context(crystals=None, **changes):
    return make_screening_context(crystals or {"Cu": bulk("Cu")}, **BASE_SETTINGS | changes)


def make_plan(crystals=None, **changes):
    return make_context(crystals, **changes).get(PlanScreeningTask).plan


def make_collect_task(crystals=None, **changes):
    context = make_context(crystals, **changes)
    [material] = context.get(PlanScreeningTask).plan.included_materials
    return context.get(CollectTask, material=material)


def get_cache_keys_by_stage(collect):
    facets = collect.cache_paths.facet_files
    return {
        "bulk": {collect.cache_paths.bulk_file},
        "slabs": {facet.terminations_file for facet in facets},
        "adsorbates": {file for facet in facets for file in facet.adsorption_files},
        "collect": {collect.cache_key},
        "dft": {task.cache_files[0] for task in get_validation_tasks(collect)},
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "invalidated"),
    [
        ({"model": "7net-l3i5"}, "bulk slabs adsorbates collect dft"),
        ({"crystals": {"Cu": bulk("Cu", a=3.7)}}, "bulk slabs adsorbates collect dft"),
        ({"bulk": {"relax": "none"}}, "bulk slabs adsorbates collect dft"),
        ({"relax": {"fmax": 0.02}}, "slabs adsorbates collect dft"),
        ({"facets": {"vacuum": 15}}, "slabs adsorbates collect dft"),
        ({"starts": {"seed": 1}}, "adsorbates collect dft"),
        ({"starts": {"every_site": False}}, "adsorbates collect dft"),
        ({"duplicates": {"energy": 0.1}}, "collect dft"),
        ({"duplicates": {"energy": 0.01}}, "adsorbates collect dft"),
        ({"duplicates": {"stop_early": False}}, "adsorbates collect dft"),
        ({"gpaw": {"cutoff": 500}}, "dft"),
        ({"adsorbates": ["O", "H", "OH", "OCHO", "OCH3"]}, "collect"),
        ({"facets": {"max_miller": 3}}, "collect dft"),
        ({"crystals": {"renamed": bulk("Cu", cubic=True).repeat(2)}}, "collect"),
        ({"gpaw": {"command": "other"}, "model": {"name": "7net-0", "device": "cpu"}}, ""),
        ({"validation": {"code": "gpaw", "max_emae": 1}, "clustering": {"threshold": 1}}, ""),
    ],
)
def test_setting_change_invalidates_only_dependent_stages(change, invalidated):
    before = get_cache_keys_by_stage(make_collect_task())
    after = get_cache_keys_by_stage(make_collect_task(**change))
    for stage, files in before.items():
        assert files & after[stage] == (set() if stage in invalidated.split() else files), stage


def test_hubbard_metal_is_excluded_only_with_oxygen_adsorbates():
    crystals = {"Cu": bulk("Cu"), "Ni": bulk("Ni")}
    plan = make_plan(crystals)
    assert [material.name for material in plan.included_materials.values()] == ["Cu"]
    assert "Hubbard U" in plan.materials[1].exclusion
    assert len(make_plan(crystals, adsorbates=["H"]).included_materials) == 2


def test_rejects_adsorbate_that_can_overlap_its_periodic_image(tmp_path):
    ase.io.write(tmp_path / "long.xyz", Atoms("C7", [(0, 0, 1.3 * n) for n in range(7)]))
    with pytest.raises(InputError, match=r"long could touch .* \{image_distance: 11\}"):
        make_plan(adsorbates=["long.xyz"])
    with pytest.raises(InputError, match="long could touch"):
        relax_adsorbates(fcc111("Cu", (1, 1, 3), vacuum=8), "long.xyz", "emt")
    assert make_plan(adsorbates=["long.xyz"], facets={"image_distance": 11}).adsorbates


@pytest.mark.parametrize(
    ("version", "reused_stages"),
    [("SLAB_VERSION", {"bulk"}), ("ADSORPTION_VERSION", {"bulk", "slabs"})],
)
def test_stage_version_does_not_invalidate_upstream_stages(monkeypatch, version, reused_stages):
    before = get_cache_keys_by_stage(make_collect_task())
    monkeypatch.setattr(cache_keys, version, 99)
    after = get_cache_keys_by_stage(make_collect_task())
    assert {stage for stage in before if before[stage] & after[stage]} == reused_stages


def test_path_labels_are_sanitized_and_unique():
    names = ["my brass", "my_brass", "My_Brass", "CuZn₃", "../$(rm -r x) 'a'", "..", "a,b={c}"]
    expected = ["my_brass_3", "my_brass", "My_Brass_2", "CuZn3", "rm_-r_x_a", "_", "a_b_c"]
    assert make_path_labels(names) == dict(zip(names, expected, strict=True))


def test_identical_crystals_share_tasks():
    context = make_context({"Cu": bulk("Cu"), "copper": bulk("Cu", cubic=True)})
    first, second = (context.get(CollectTask, material=name) for name in ("Cu", "copper"))
    assert first.inputs == second.inputs
    assert get_validation_tasks(first) == get_validation_tasks(second)
    assert first.output != second.output


@pytest.mark.parametrize("gpu", [False, True])
def test_chunks_partition_facets_and_amortize_startup_time(gpu):
    collect = make_collect_task({"Zn": bulk("Zn")})
    collect.context.run.gpu, card = gpu, collect.plan.card
    chunks = get_facet_chunk_tasks(collect)

    assert [
        facet for chunk in chunks for facet in chunk.facet_files
    ] == collect.cache_paths.facet_files
    assert len(chunks) > 1 or gpu
    cost = card.gpu_seconds_per_atom if gpu else card.cpu_seconds_per_atom
    if len(chunks) > 1:
        for chunk in chunks:
            assert card.startup_seconds <= 0.15 * cost * chunk.workload.atom_evaluation_count


def test_preserves_finished_chunks_on_another_device(monkeypatch):
    def compute(task, runner):
        for file in task.cache_files:
            write_json(file, {})

    monkeypatch.setattr(RelaxFacetsTask, "compute", compute)
    collect = make_collect_task()
    labels = [facet.label for facet in collect.material.facets]
    finished_chunk = f"{labels[1]}_to_{labels[3]}"
    TaskRunner(collect.context.get(RelaxFacetsTask, material="Cu", facets=finished_chunk)).run()

    collect = make_collect_task()
    collect.context.run.gpu = True
    chunks = [
        (list(chunk.facet_indices), chunk.rerun_reason is None)
        for chunk in get_facet_chunk_tasks(collect)
    ]
    assert chunks == [([0], False), ([1, 2, 3], True), ([4, 5], False)]


def test_resources_scale_with_size_and_attempt_up_to_cluster_limit():
    cluster_config, card = read_cluster_config(TEMPLATE_ROOT / "slurm"), make_plan().card
    small, large = ModelWorkload(card, 1e5, 50), ModelWorkload(card, 1e7, 300)
    requests = [
        workload.get_resources(cluster_config, False, n)
        for workload, n in ((small, 1), (large, 1), (large, 2))
    ]
    for name in ("runtime", "mem_mb"):
        assert requests[0][name] < requests[1][name] < requests[2][name]
    slab = SystemSize("vasp", "slab", atoms=50, electrons=500, volume=2500, cutoff=450, kpoints=8)
    assert (
        DftWorkload(slab, 1000).get_resources(cluster_config, 3)["runtime"]
        == cluster_config.max_minutes
    )
    assert small.get_resources(cluster_config, True, 1)["gpu"] == 1
    assert (
        DftWorkload(slab, 2).get_resources(cluster_config, 1).items()
        >= {"mpi": "srun", "gpu": None}.items()
    )


@pytest.mark.parametrize(
    ("slurm_message", "cause"),
    [
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026 DUE TO TIME LIMIT ***", "of time"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.", "out of memory"),
        ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026 ***", "cancelled"),
    ],
)
def test_reads_termination_reason_from_slurm_log(slurm_message, cause):
    Path("job.log").write_text("2026-01-01 10:00:00 relax on n1, Slurm job 7\n")
    assert LogReader().read_exit_status("job.log").cause is None
    slurm_log = Path(".snakemake/slurm_logs/rule_relax_facets/Cu/7.log")
    slurm_log.parent.mkdir(parents=True)
    slurm_log.write_text(slurm_message)
    assert cause in LogReader().read_exit_status("job.log").cause


def test_recorded_timings_change_device_estimates_but_not_chunks():
    def get_estimates():
        collect = make_collect_task({"Zn": bulk("Zn")})
        workload = ModelWorkload(collect.plan.card, 1e6, 50)
        minutes = [
            workload.get_resources(ClusterConfig(), gpu, 1)["runtime"] for gpu in (False, True)
        ]
        summary = collect.context.get(PlanScreeningTask).format_summary()
        hours = re.search(r"or (\S+) CPU", summary)[1]
        return *minutes, float(hours), [chunk.wildcards for chunk in get_facet_chunk_tasks(collect)]

    cpu, gpu, hours, chunks = get_estimates()
    card = make_plan().card
    resources.MODEL_COSTS_FILE.parent.mkdir(parents=True)
    resources.MODEL_COSTS_FILE.write_text("a garbled line\n")
    for _ in range(2):
        resources.record_model_timing(card, False, 4 * card.cpu_seconds_per_atom * 1e5, 1e5)

    slow_cpu, same_gpu, more_hours, same_chunks = get_estimates()
    assert (slow_cpu - 10, more_hours) == pytest.approx((4 * (cpu - 10), 4 * hours), rel=0.15)
    assert (same_gpu, same_chunks) == (gpu, chunks)


def test_rereads_crystal_only_if_file_or_settings_changed(monkeypatch):
    file = Path("a.vasp")
    read_material = Mock(wraps=materials._read_material)
    monkeypatch.setattr(materials, "_read_material", read_material)

    def read(**settings):
        return materials.read_crystals([MaterialEntry("a", str(file))], Settings(**settings))["a"]

    ase.io.write(file, bulk("Cu"))
    assert read() == read()
    assert read_material.call_count == 1
    assert len(read(facets={"max_miller": 1}).facets) == 3
    ase.io.write(file, bulk("Ag"))
    assert read(facets={"max_miller": 1}).formula == "Ag"
    file.unlink()
    assert "no such file" in read().exclusion


@pytest.mark.slow
def test_parallel_crystal_reading_matches_serial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for element in ("Cu", "Zn", "Fe"):
        ase.io.write(f"{element}.vasp", bulk(element))
    rows = [MaterialEntry(name, f"{name}.vasp") for name in ("Zn", "missing", "Cu", "Fe")]
    expected = materials.read_crystals(rows, Settings())
    materials.CRYSTAL_CACHE_FILE.unlink()
    monkeypatch.setattr(materials, "ROWS_PER_PROCESS", 2)

    assert [*materials.read_crystals(rows, Settings()).items()] == [*expected.items()]
    assert [name for name, material in expected.items() if material.exclusion] == ["missing"]

"""Build a finished study of any size from the relaxations on one facet of CuZn.

The store's files of that facet are hard-linked for all facets and materials, and each material's
table gets its own random energy offsets. The study then runs its real rounds of samples and
relaxations against a second model, its transition-state searches and its report.
"""

import json
import os
import subprocess
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import Task, TaskContext
from aedflow.io.atomic_files import read_json, write_json
from aedflow.screening.tasks.alloy_stability import AssessAlloyTask
from aedflow.screening.tasks.collect import CollectTask
from aedflow.screening.tasks.interactions import RelaxOverlayersTask
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.screening.tasks.vibrations import VibrateTask
from aedflow.store.serialization import read_parquet_rows, write_parquet_rows
from benchmarks.planning import BIN_DIRECTORY, create_study, write_manifest

METALS = "Cu Zn Ag Al Au Cd Ga In Ir Hf Nb Os Pd Pt Re Rh Ru Sn Ta Ti Sc Zr"
COMPUTED_MATERIAL = "alloy_0"
COMPUTED_FACET = "001"
ENERGY_OFFSET_STD = 0.1  # eV, by material, facet and adsorbate
SETTINGS = {
    "model": "7net-0",
    "bulk": {"relax": "none"},
    "references": ["alloy 0"],
    "reaction": "methanol",
    "kinetics": {"transition_states": 1},
    "validation": {
        "code": "model",
        "model": "7net-l3i5",
        "budget": 1.5e-4,
        "refine": 1,
        "max_emae": 10,  # the offsets count as errors of the model
    },
}
FINAL_TASK_CLASSES = (VibrateTask, RelaxOverlayersTask, AssessAlloyTask)


def run_command(program: str, *arguments: str) -> None:
    """Run one of the environment's programs, and show its output only if it fails."""
    process = subprocess.run([BIN_DIRECTORY / program, *arguments], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"{program} {' '.join(arguments)} failed:\n{process.stderr[-3000:]}")


def build_study(material_count: int, facets: str) -> None:
    """Build the study in the working directory, unless its relaxations are current."""
    if not Path("Snakefile").exists():
        pairs = list(combinations(METALS.split(), 2))[:material_count]
        create_study(["".join(pair) for pair in pairs], validation=False)
    _, *replicas = _plan_study(facets)
    if any(task.rerun_reason for task in _get_material_tasks(replicas[-1])):
        _replicate_results(facets)
    run_command("snakemake")


def _plan_study(facets: str) -> list[CollectTask]:
    """Plan the study with `facets`, and return a task of each material."""
    config = Path("config/config.yaml")
    settings = json.loads(config.read_text()) | SETTINGS | {"facets": {"only": facets}}
    config.write_text(json.dumps(settings))
    run_command("snakemake", "plan")
    return _load_collect_tasks()


def _load_collect_tasks() -> list[CollectTask]:
    context = TaskContext(RunRecord.read())
    labels = context.get(PlanScreeningTask).plan.included_materials
    return [context.get(CollectTask, material=label) for label in labels]


def _get_material_tasks(collect: CollectTask) -> list[Task]:
    return [collect.context.get(class_, **collect.wildcards) for class_ in FINAL_TASK_CLASSES]


def _replicate_results(facets: str) -> None:
    source = _plan_study(COMPUTED_FACET)[0]
    run_command("snakemake", source.output)
    [source_facet] = source.cache_paths.facet_files
    for collect in _plan_study(facets):
        paths = collect.cache_paths
        paths.directory.mkdir(exist_ok=True)
        links = {paths.bulk_file: source.cache_paths.bulk_file}
        for facet in paths.facet_files:
            links |= dict(zip(facet.files, source_facet.files, strict=True))
        for target_path, source_path in links.items():
            if not target_path.exists():
                os.link(source_path, target_path)
    source, *replicas = _load_collect_tasks()
    run_command("snakemake", *(task.output for task in _get_material_tasks(source)))
    generator = np.random.default_rng(0)
    for replica in replicas:
        for task in replica.upstream_tasks:  # first, or Snakemake would find the table outdated
            write_manifest(task)
        _copy_material(source, replica, generator)
        for task in (replica, *_get_material_tasks(replica)):
            write_manifest(task)


def _copy_material(
    source: CollectTask, replica: CollectTask, generator: np.random.Generator
) -> None:
    """Write the replica's table and JSON results, which refer to its files by name."""
    names = {source.material.folder: replica.material.folder}
    for facets in zip(source.cache_paths.facet_files, replica.cache_paths.facet_files, strict=True):
        for source_path, replica_path in zip(*(facet.files for facet in facets), strict=True):
            names[source_path.name] = replica_path.name

    def rename_files(value):
        if isinstance(value, dict):
            return {key: rename_files(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(rename_files, value))
        return names.get(value, value)

    table, header = read_parquet_rows(Path(source.output))
    offsets = defaultdict(lambda: generator.normal(0, ENERGY_OFFSET_STD))
    rows = table.to_pylist()
    for row in rows:
        row["material"] = replica.material.name
        if row["energy"] is not None:
            row["energy"] += offsets[row["facet"], row["adsorbate"]]
    write_parquet_rows(Path(replica.output), rows, rename_files(header))
    for tasks in zip(_get_material_tasks(source), _get_material_tasks(replica), strict=True):
        for source_path, replica_path in zip(*(task.cache_files for task in tasks), strict=True):
            write_json(replica_path, rename_files(read_json(source_path)))

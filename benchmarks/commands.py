"""Time every command and the Python API, on a small input and on one of the paper's size.

    python -m benchmarks.commands DIRECTORY [small] [large] [surfaces] [predict] [python]

`small` and `large` are studies of methanol synthesis with refinement and transition states, which
`replicated_study` builds. They are kept in DIRECTORY, so a second run only measures the times.
"""

import json
import os
import shutil
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import ase.io
from ase.build import bulk, fcc111, fcc211

from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import TaskContext
from aedflow.nanoclusters.geometry.builders import build_au40cu40_cluster
from aedflow.screening.tasks.aggregate import AggregateTask
from benchmarks.planning import print_usage, time_command
from benchmarks.replicated_study import build_study, run_command

FACETS = "001 010 011 100 101 110 111 112 121 122 210 212 221 311"
SETTINGS = {"model": "7net-0", "bulk": {"relax": "none"}, "references": ["alloy 0"]}
TABLE = "results/configurations.parquet"
OUTPUT_DIRECTORY = Path("timed")
# The time of an export is proportional to its structures, so a large study's is sampled.
EXPORTED_MATERIAL_COUNT = 10
API_EXPRESSIONS = {
    "table": "len(study.table('configurations'))",
    "structures": "len(list(study.structures(material=names)))",
    "get_transition_states": "len(list(study.get_transition_states()))",
    "compute_activity": "len(study.compute_activity(temperature=550))",
}
RELAX_SCRIPT = (
    "import aedflow; from ase.build import fcc211; "
    "slab = fcc211('Cu', {}, a=3.63, vacuum=10); slab.symbols[::{}] = 'Zn'; "
    "print(len(aedflow.relax_adsorbates(slab, {}, '7net-0')), 'starts')"
)


def time_workflow():
    """Time the commands that inspect a finished study, and the jobs that analyze all of it."""
    time_command("check", "aedflow", "check", expected="ready")
    time_command("status", "aedflow", "status", expected="done")
    time_command("snakemake, no change", "snakemake", expected="Nothing to be done")
    # The last round ranks the materials, and looks for leaders that need further work.
    TaskContext(RunRecord.read()).get(AggregateTask).rounds[-1].cache_files[0].unlink()
    run_command("snakemake")
    aggregate = TaskContext(RunRecord.read()).get(AggregateTask)
    for label, task in {"last round": aggregate.rounds[-1], "aggregate": aggregate}.items():
        usage = task.manifest.timing
        print_usage(f"job: {label}", usage["seconds"], usage["cpu_seconds"], usage["memory_mb"])


def time_analysis():
    options = "--reaction", "methanol", "--reference", "alloy 0", "--out", OUTPUT_DIRECTORY
    time_command("analyze", "aedflow", "analyze", TABLE, *options, expected="The report is")
    time_command("compare", "aedflow", "compare", TABLE, expected="spearman")


def time_exports(material_names):
    materials = [f"--material={name}" for name in material_names]
    for filename, *options in [
        ("kept.extxyz", *materials),
        ("kept.traj", *materials),
        ("kept.db", *materials),
        ("POSCAR", "--lowest"),
        ("transition_states.extxyz", "--transition-states"),
        ("catmap.txt", "--format=catmap"),
        ("cantera.yaml", "--format=cantera", materials[0], "--facet=(001)a"),
    ]:
        arguments = "export", OUTPUT_DIRECTORY / filename, *options
        time_command(f"export {filename}", "aedflow", *arguments, expected="Wrote")
    arguments = "deposit", OUTPUT_DIRECTORY / "deposit", *materials
    time_command("deposit", "aedflow", *arguments, expected="Wrote")


def time_study_api(material_names):
    for name, expression in API_EXPRESSIONS.items():
        script = (
            f"import aedflow; study = aedflow.load_study(); names = {material_names}; "
            f"print({expression}, 'rows')"
        )
        output = time_command(f"Study.{name}", "python", "-c", script, expected="rows")
        print(f"    {output.splitlines()[-1]}")


def time_surfaces():
    """Time a complete study of H on each kind of surface."""
    small = fcc111("Cu", (3, 3, 4), a=3.63, vacuum=10)
    large = fcc211("Cu", (9, 4, 4), 3.63, 10)
    large.symbols[::7] = "Zn"
    files = {"small": small, "large": large, "Cu": bulk("Cu", a=3.63)}
    rows = {
        "slab, 36 atoms": "small.vasp",
        "slab, 144 atoms": "large.vasp",
        "Pt1Cu(111)": "Cu.vasp\t111\tPt",
        "Pt1Cu, four facets": "Cu.vasp\t111 100 110 211\tPt",
        "random AgAu(111)": "fcc:AgAu\t111",
    }
    for label, row in rows.items():
        with TemporaryDirectory() as directory, chdir(directory):
            run_command("aedflow", "init", ".")
            for name, atoms in files.items():
                ase.io.write(f"{name}.vasp", atoms)
            Path("materials.tsv").write_text(f"name\tsource\tfacets\tdopant\nalloy 0\t{row}\n")
            overrides = {"materials": "materials.tsv", "adsorbates": ["H"]}
            settings = SETTINGS | overrides | {"validation": {"code": "none"}}
            Path("config/config.yaml").write_text(json.dumps(settings))
            time_command(label, "snakemake", expected="The report is")


def time_predict():
    if not Path("nanoclusters/results/nanoclusters/report.html").exists():
        run_command("aedflow", "init", "nanoclusters", "--example", "nanoclusters")
        with chdir("nanoclusters"):
            run_command("snakemake", "nanoclusters")
    model = "nanoclusters/results/nanoclusters/models/Au40Cu40.npz"
    ase.io.write("cluster.xyz", build_au40cu40_cluster(0))
    for points in ("100", "50000"):
        Path("predicted.csv").unlink(missing_ok=True)
        options = model, "cluster.xyz", "--out", "predicted.csv", "--points", points
        time_command(f"predict {points}", "aedflow", "predict", *options, expected="predictions")


def time_screening(name, material_count, facets):
    Path(name).mkdir(exist_ok=True)
    with chdir(name):
        build_study(material_count, facets)
        shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
        names = [f"alloy {index}" for index in range(min(material_count, EXPORTED_MATERIAL_COUNT))]
        time_workflow()
        time_analysis()
        time_exports(names)
        time_study_api(names)


def time_python_api():
    time_command("--help", "aedflow", "--help", expected="Usage")
    for size, zinc_stride, adsorbates in [((3, 1, 4), 100, ["H"]), ((6, 4, 4), 7, ["H", "OH"])]:
        script = RELAX_SCRIPT.format(size, zinc_stride, adsorbates)
        time_command(f"relax_adsorbates {size}", "python", "-c", script, expected="starts")


PARTS = {
    "small": partial(time_screening, "small", 3, "001"),
    "large": partial(time_screening, "large", 216, FACETS),
    "surfaces": time_surfaces,
    "predict": time_predict,
    "python": time_python_api,
}


def main(directory, *parts):
    Path(directory).mkdir(parents=True, exist_ok=True)
    os.chdir(directory)
    for part in parts or PARTS:
        print(f"\n== {part}", flush=True)
        PARTS[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])

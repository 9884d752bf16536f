"""Cache keys reflect the settings and input files that a job used, locally and on a cluster."""

import json
import shutil

import ase.io
import numpy as np
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from snakemake.io import glob_wildcards
from support.fakes import vasp
from support.fakes.fault_injecting_emt import MODEL_SETTINGS
from support.fakes.materials_project import make_material_document, serve_materials_project
from support.studies import (
    StudyHarness,
    assert_same_configurations,
    count_finished_rules,
    count_planned_rules,
)

import aedflow.snakemake_adapter.status  # noqa: F401  # registers all task classes
from aedflow.api.study import load_study
from aedflow.engine.task import Task
from aedflow.store.serialization import read_adsorptions

COPPER_TABLE = "results/materials/Cu/configurations.parquet"


def test_changed_weights_in_argument_list_invalidate_results(tmp_path):
    study = StudyHarness(
        tmp_path / "study", ["Cu"], model=MODEL_SETTINGS | {"arguments": {"paths": ["w.model"]}}
    )
    weights = study.directory / "w.model"
    weights.write_text("the first")
    study.run_snakemake(COPPER_TABLE)
    weights.write_text("the other")
    study.set_materials("Cu", "Ag")
    study.pop_force_calls()

    study.run_snakemake("--until", "relax_facets")

    assert {"Cu-H", "Ag-H"} <= set(study.pop_force_calls())
    assert len(list(study.results.glob("store/Cu-*/111-H-*"))) == 2

    # A job that starts after the weights changed must fail.
    weights.write_text("the third")
    study.run_cluster_job("relax_facets", material="Cu", facets="100_to_111", expect_success=False)
    log = study.results / "logs/materials/Cu/facets-100_to_111.log"
    assert "the weights have changed" in log.read_text()


def compute_max_force(atoms):
    atoms.calc = EMT()
    return np.linalg.norm(atoms.get_forces(), axis=1).max()


def test_user_hooks_run_and_jobs_receive_current_settings(study):
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write(
            '\n\nonstart:\n    print("my start")\n\n\nonerror:\n    print("my error")\n'
        )
    study.update_settings(relax={"fmax": 0.2})
    study.set_faults({"kind": "raise", "with": ["Pt"]})

    output = study.run_snakemake(expect_success=False)

    assert "my start" in output and "my error" in output
    assert study.read_materials()["status"].tolist() == ["ok", "failed"]
    assert "is not running" in study.run("aedflow", "status")
    assert max(map(compute_max_force, load_study(study.directory).structures())) > 0.003
    study.set_faults()
    study.update_settings(relax={"fmax": 0.003})
    study.run_snakemake("--no-hooks", "--until", "keep_bulk")
    study.run_cluster_job("relax_facets", material="Cu", facets="100_to_111")
    manifest = json.loads((study.results / "jobs/materials/Cu/facets-100_to_111.json").read_text())
    output_paths = [
        study.directory / file for file in manifest["files"] if file.endswith(".parquet")
    ]
    structures = [
        adsorption.get_structure(start)
        for file in output_paths
        for adsorption in read_adsorptions(file)
        for start, configuration in enumerate(adsorption.configurations)
        if configuration.status == "kept"
    ]
    assert max(map(compute_max_force, structures)) < 0.003
    assert "relax_facets" not in count_planned_rules(study.run_snakemake("--dry-run", COPPER_TABLE))


def test_input_replaced_during_startup_is_reread(study):
    platinum = study.directory / "config/Pt bulk.vasp"
    shutil.copy2(platinum, study.directory / "saved")
    ase.io.write(study.directory / "gold.vasp", bulk("Au"))
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write(
            '\n\nonstart:\n    shell("test ! -e gold.vasp || mv gold.vasp config/Pt*")\n'
        )
    study.set_materials("Pt", "Cu")
    study.run_snakemake("plan")
    assert '"formula": "Au"' in (study.results / "work/plan.json").read_text()
    shutil.copy2(study.directory / "saved", platinum)

    study.run_snakemake()

    assert study.read_materials()["formula"].to_dict() == {"Pt": "Pt", "Cu": "Cu"}


def test_reanalyzes_finished_study_without_importing_model(finished, tmp_path):
    shutil.copytree(finished.directory, tmp_path / "copy", symlinks=True, copy_function=shutil.copy)
    study = StudyHarness(
        tmp_path / "copy",
        aed={"bin_width": 0.01},
        clustering={"threshold": 1e-6},
        duplicates={"energy": 0.06},
    )
    study.environment = {"PYTHONPATH": ""}  # the calculator can't be imported
    shutil.rmtree(study.directory / ".snakemake")
    card = study.results / "work/model.json"
    assert "support.fakes" in card.read_text()

    rules = count_finished_rules(study.run_snakemake())
    assert set(rules) == {"plan", "collect", "aggregate", "all"}

    assert study.read_materials()["cluster"].nunique() == 2
    assert_same_configurations(study, finished)
    study.set_materials("Cu", "Pt", "Ag")
    assert "the package support, which provides" in study.run_snakemake(expect_success=False)


def test_cluster_jobs_compute_same_cache_keys_as_main_process(tmp_path):
    """`label_with_cp2k` and `try_model` are covered by the tests that run the real programs."""
    particle = {"build": "wulff", "material": "Cu", "atoms": [13], "points": 5, "sites": 1}
    study = StudyHarness(
        tmp_path / "study",
        [],
        facets={"only": [111], "image_distance": 4},
        duplicates={"distance": 1, "energy": 1},
        reaction="her",
        bulk={"relax": "vasp"},
        validation={"code": "vasp", "refine": 0},
        vasp=vasp.install_fake_vasp(tmp_path / "vasp"),
        nanoclusters={"sets": {"Cu": particle | {"free_energy_shift": 0.2}}, "compare": []},
    )
    (study.directory / "config/materials.tsv").write_text("name\tsource\nCu\tmp-30")
    tested_rules = set()

    def run_and_repeat_as_cluster_jobs(*targets):
        rules = count_finished_rules(study.run_snakemake(*targets))
        cached_paths = study.get_store_mtimes().keys()
        dft_call_count = len(vasp.read_vasp_calls(tmp_path / "vasp"))
        study.pop_force_calls()
        (study.directory / "config/config.yaml").write_text("half an edit: [")
        for rule in rules:
            if rule not in Task.classes_by_rule or rule in tested_rules:
                continue
            pattern = f"{study.directory}/{Task.classes_by_rule[rule].MANIFEST}"
            wildcards = glob_wildcards(pattern)._asdict()
            study.run_cluster_job(rule, **{name: values[0] for name, values in wildcards.items()})
            tested_rules.add(rule)
        study.update_settings()
        assert not study.pop_force_calls()
        assert study.get_store_mtimes().keys() == cached_paths
        assert len(vasp.read_vasp_calls(tmp_path / "vasp")) == dft_call_count
        output = study.run_snakemake("--dry-run", *targets)
        assert "Nothing to be done" in output, output

    with serve_materials_project([make_material_document("mp-30", bulk("Cu"))]) as service:
        study.environment = service.environment
        run_and_repeat_as_cluster_jobs(
            "all", "nanoclusters", "results/materials/Cu/structures.extxyz"
        )
    # EMT has a barrier to split N2 on Cu, and only a verified transition state gets a sample.
    (study.directory / "config/nitrogen.yaml").write_text(
        "steps: [N2 -> 2 N*, {step: N* + 1.5 H2 -> NH3, barrier: 0}]\n"
    )
    study.update_settings(
        validation={"code": "vasp", "refine": 1},
        adsorbates=["H", "N"],
        reaction="config/nitrogen.yaml",
    )
    tested_rules.remove("aggregate")  # with relaxations, it also depends on the rounds
    run_and_repeat_as_cluster_jobs("all")
    study.update_settings(reaction="her")
    for relax in ("model", "none"):
        study.update_settings(bulk={"relax": relax})
        run_and_repeat_as_cluster_jobs("results/jobs/materials/Cu/bulk.json")
    ase.io.write(study.directory / "config/slab.vasp", fcc111("Cu", (2, 2, 3), vacuum=7))
    for source, step in {"config/slab.vasp": "slab", "fcc:CuNi": "lattice"}.items():
        (study.directory / "config/materials.tsv").write_text(f"name\tsource\nCu\t{source}")
        study.update_settings(bulk={"relax": "model"})
        run_and_repeat_as_cluster_jobs(f"results/jobs/materials/Cu/{step}.json")
    ase.io.write(study.directory / "config/alloy.vasp", bulk("CuPd", "cesiumchloride", a=2.96))
    (study.directory / "config/materials.tsv").write_text(
        "name\tsource\tfacets\nCu\tconfig/alloy.vasp\t110"
    )
    study.update_settings(bulk={"relax": "none"})
    run_and_repeat_as_cluster_jobs("results/jobs/materials/Cu/stability.json")

    assert tested_rules == set(Task.classes_by_rule) - {"label_with_cp2k", "try_model"}

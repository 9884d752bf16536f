"""`aedflow init`, the shipped settings, downloads and installation."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ase.build import bulk
from support.fakes.fault_injecting_emt import DIRECTORY_VARIABLE
from support.fakes.materials_project import (
    FAKE_API_KEY,
    make_material_document,
    serve_materials_project,
)
from support.studies import StudyHarness, assert_same_configurations

from aedflow.cli.study import Example, init
from aedflow.config.study import Settings, load_settings
from aedflow.errors import InputError
from aedflow.io.atomic_files import read_json
from aedflow.template import TEMPLATE_ROOT


def test_init_does_not_overwrite_files(tmp_path):
    (tmp_path / "Snakefile").write_text("mine")
    with pytest.raises(InputError, match="already has Snakefile"):
        init(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["Snakefile"]


@pytest.mark.parametrize("example", Example)
def test_init_copies_only_the_chosen_example_and_its_inputs(tmp_path, example):
    init(tmp_path, example)

    directories = {path.name for path in (tmp_path / "config").iterdir()}
    assert directories & set(Example) <= {example}
    config_text = (tmp_path / "config/config.yaml").read_text()
    assert config_text == (TEMPLATE_ROOT / f"config/{example}/config.yaml").read_text()
    texts = [config_text, *(path.read_text() for path in tmp_path.glob("config/*/*.tsv"))]
    for name in re.findall(r"config/\S+\.(?:tsv|vasp)", "\n".join(texts)):
        assert (tmp_path / name).is_file()


def test_shipped_config_equals_defaults_except_catalysts():
    shipped_settings = load_settings([TEMPLATE_ROOT / "config/config.yaml"])
    assert shipped_settings.model_copy(update={"references": [], "tested": []}) == Settings()
    assert len(shipped_settings.materials.elements) == 18


def test_dry_run_and_graph_need_no_network_api_key_or_dft_code(tmp_path):
    study = StudyHarness(tmp_path / "study")
    shutil.copy(TEMPLATE_ROOT / "config/config.yaml", study.directory / "config")
    study.environment = {"MP_API_KEY": "", "HF_HUB_OFFLINE": "1"}

    assert "fetch_materials" in study.run_snakemake("--profile", "slurm", "--dry-run")
    graph = study.run("aedflow", "graph")

    rules = "fetch_model fetch_materials plan relax_bulk_with_dft relax_facets collect compute_gas"
    rules += " vibrate relax_overlayers choose_samples validate refine aggregate"
    for rule in rules.split():
        assert f'label = "{rule}"' in graph
    assert not study.results.exists()


def test_search_downloads_once_and_never_writes_api_key(tmp_path, finished):
    study = StudyHarness(tmp_path / "study", materials=[], adsorbates=["H"])
    study.update_settings(
        materials={"elements": ["Cu", "Ni"]},
        model=study.settings["model"] | {"elements": ["Cu", "H"]},
    )
    with serve_materials_project(
        [make_material_document("mp-30", bulk("Cu")), make_material_document("mp-23", bulk("Ni"))]
    ) as service:
        study.environment = service.environment
        output = study.run_snakemake()
    study.environment = {"MP_API_KEY": ""}
    assert "Nothing to be done" in study.run_snakemake()

    materials = study.read_materials()
    assert materials["status"].to_dict() == {"Cu": "ok", "Ni": "excluded"}
    assert "does not cover Ni" in materials["reason"]["Ni"]
    assert_same_configurations(study, finished, ["Cu"])
    assert FAKE_API_KEY not in output
    files = [path for path in study.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if FAKE_API_KEY.encode() in path.read_bytes()]

    study.update_settings(materials={"elements": ["Cu", "Ni"], "exclude": ["Zn"]})
    assert "the search finds no Zn" in study.run_snakemake("plan", expect_success=False)
    study.update_settings(materials={"elements": ["Cu", "Ni"], "exclude": ["Ni"]})
    study.run_snakemake("plan")
    planned = read_json(study.results / "work/plan.json")["materials"]
    assert [material["name"] for material in planned] == ["Cu"]


def test_installed_wheel_creates_and_runs_study(tmp_path, finished):
    def run_command(*command, **options):
        process = subprocess.run(command, text=True, capture_output=True, **options)
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    # The wheel is built from the source distribution, so that is tested too.
    run_command(
        sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, TEMPLATE_ROOT
    )
    run_command(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    [wheel], [packages] = tmp_path.glob("*.whl"), tmp_path.glob("env/lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run_command(*pip, "install", "--no-deps", "--no-compile", wheel)
    # Reuse the installed dependencies. Their .pth files are not read, which hides the checkout.
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    location = run_command(python, "-c", "import aedflow.template as t; print(t.TEMPLATE_ROOT)")
    assert Path(location.strip()).is_relative_to(packages)

    run_command(tmp_path / "env/bin/aedflow", "init", tmp_path / "study")
    shutil.copytree(finished.emt_directory, tmp_path / "study/emt")
    study = StudyHarness(tmp_path / "study")
    study.set_materials("Cu")
    environment = {
        "PYTHONPATH": str(TEMPLATE_ROOT / "tests"),
        DIRECTORY_VARIABLE: str(study.emt_directory),
    }
    run_command(python, "-m", "snakemake", cwd=study.directory, env=os.environ | environment)

    assert (study.directory / "slurm/config.yaml").is_file()
    assert_same_configurations(study, finished, ["Cu"])

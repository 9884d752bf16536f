"""Cache filenames are pinned, because a changed hash silently repeats relaxations and DFT."""

import re

import ase.io
import pytest
from ase.build import bulk, fcc111
from ase.constraints import FixAtoms
from support.fakes import vasp
from support.studies import StudyHarness, make_screening_context

from aedflow.dft.cache import DftCache
from aedflow.dft.calculator import CachedDftCalculator
from aedflow.dft.settings import VaspSettings
from aedflow.screening.compute.transition_state_selection import _plan_search, _resolve_step
from aedflow.screening.tasks.refinement import RefineTask
from aedflow.screening.tasks.transition_states import (
    ValidateTransitionStateTask,
    get_transition_state_protocol,
)
from aedflow.screening.tasks.validation import ValidateTask

MATERIAL_ROWS = [
    "name\tsource\tfacets\tdopant",
    "crystal\tconfig/Cu.vasp\t111",
    "dopant\tconfig/Cu.vasp\t111\tPd",
    "slab\tconfig/slab.vasp",
    "random alloy\tfcc:AgAu\t111",
]
EXPECTED_NAMES = """
nanoclusters/store/Cu-18e5a032aa85efc8/sites-2-labels-1/data.json
nanoclusters/store/Cu-18e5a032aa85efc8/sites-2-labels-1/model-soap-1.json
nanoclusters/store/Cu-18e5a032aa85efc8/sites-2-labels-1/points-0.json
nanoclusters/store/Cu-18e5a032aa85efc8/sites-2-labels-1/round-0.json
nanoclusters/store/Cu-18e5a032aa85efc8/sites-2-labels-1/totals-HASH.json
nanoclusters/store/clusters/a30748ccc6a032ab-sites-2.json
nanoclusters/store/clusters/a30748ccc6a032ab.json
store/Ag-bb52450938/bulk-25d9fc80b4be08d1.json
store/Ag-bb52450938/dft-H-max-66b019a503d4bf9d.json
store/Ag-bb52450938/dft-H-median-975e8af974706b8c.json
store/Ag-bb52450938/dft-H-min-19bf7a827de7d4ba.json
store/Ag-bb52450938/frequencies-H-a4a75541734abb04.json
store/Ag-bb52450938/interactions-H-79ec9ee25b7b6922.json
store/Ag-bb52450938/slab-H-2ea556bb4165345b.parquet
store/Ag-bb52450938/slab-fa2585bedcc035f7.json
store/AgAu-e6da65d670/111-H-ed2599ff41942bc5.parquet
store/AgAu-e6da65d670/111-e5bb2c441cecd215.json
store/AgAu-e6da65d670/bulk-72da7e9ba67855f3.json
store/AgAu-e6da65d670/dft-H-max-0f23db70efc02e94.json
store/AgAu-e6da65d670/dft-H-median-390648ba440b6958.json
store/AgAu-e6da65d670/dft-H-min-1671833affc4fc8a.json
store/AgAu-e6da65d670/frequencies-H-23c5ba9af63e211c.json
store/AgAu-e6da65d670/interactions-H-ff5d207693054a50.json
store/AgAu-e6da65d670/stability-22f95336609dc5e0.json
store/Cu-1bc95c310c/111-6f55ded8dfff681f.json
store/Cu-1bc95c310c/111-H-bed9543398ae6ff4.parquet
store/Cu-1bc95c310c/111-Pd1-5c72a90c64eff2ba.json
store/Cu-1bc95c310c/111-Pd1-H-75091a51c95842ac.parquet
store/Cu-1bc95c310c/111-Pd1-segregation-e224e9b64726ce0c.json
store/Cu-1bc95c310c/bulk-97e436a45ee36a29.json
store/Cu-1bc95c310c/dft-H-max-89d515aa6e30a9cf.json
store/Cu-1bc95c310c/dft-H-max-f68fea1ec4445083.json
store/Cu-1bc95c310c/dft-H-median-150ea0c53dfba879.json
store/Cu-1bc95c310c/dft-H-median-369799243dd2e034.json
store/Cu-1bc95c310c/dft-H-min-1ee3c27007361c00.json
store/Cu-1bc95c310c/dft-H-min-1f0089ed734c7dcc.json
store/Cu-1bc95c310c/frequencies-H-4e82d547727b829a.json
store/Cu-1bc95c310c/frequencies-H-87dcc13d26b56608.json
store/Cu-1bc95c310c/interactions-H-3061d0c1d976b9bb.json
store/gases/H2-c0ab248dc87bab62.json
"""


def list_stored_names(results_directory):
    """List the cached files, without hashes of a relaxed geometry, which depends on the CPU."""
    paths = results_directory.glob("**/store/**/*")
    return sorted(
        re.sub(r"totals-\w+", "totals-HASH", str(path.relative_to(results_directory)))
        for path in paths
        if path.suffix in (".json", ".parquet", ".npz") and path.parent.name != "dft"
    )


def test_cache_filenames_are_stable(tmp_path):
    cluster_set = {"build": "wulff", "material": "crystal", "atoms": [13], "points": 5, "sites": 1}
    study = StudyHarness(
        tmp_path / "study",
        materials=(),
        model="emt",
        facets={"image_distance": 4},
        random_alloys={"max_slabs": 2},
        references=["crystal"],
        reaction="her",
        validation={"code": "vasp", "refine": 0},
        vasp=vasp.install_fake_vasp(tmp_path / "vasp"),
        nanoclusters={"sets": {"Cu": cluster_set | {"free_energy_shift": 0.2}}, "compare": []},
    )
    slab = fcc111("Ag", (2, 2, 3), a=4.1, vacuum=7)
    slab.set_constraint(FixAtoms(range(8)))
    ase.io.write(study.directory / "config/slab.vasp", slab)
    ase.io.write(study.directory / "config/Cu.vasp", bulk("Cu", a=3.59))
    (study.directory / "config/materials.tsv").write_text("\n".join(MATERIAL_ROWS))

    study.run_snakemake("all", "nanoclusters")

    assert list_stored_names(study.results) == EXPECTED_NAMES.split()


def test_dft_cache_filename_is_stable(tmp_path):
    slab = fcc111("Cu", (1, 1, 2), a=3.6, vacuum=6, periodic=True)
    cache = DftCache(tmp_path / "dft")
    settings = VaspSettings(**vasp.install_fake_vasp(tmp_path / "vasp"))

    CachedDftCalculator(cache, "vasp", settings, []).get_single_point(slab)

    assert [path.name for path in (tmp_path / "dft").glob("*.json")] == [
        "Cu2-6c31f49d6955ae59.json"
    ]


@pytest.fixture
def vasp_context(tmp_path, monkeypatch):
    """The planned study of ammonia synthesis on Cu(111), with the default validation by VASP."""
    monkeypatch.chdir(tmp_path)
    return make_screening_context(
        {"Cu": bulk("Cu", a=3.59)},
        model="emt",
        bulk={"relax": "none"},
        facets={"only": [111]},
        reaction="ammonia",
        validation={"code": "vasp"},
        vasp=vasp.install_fake_vasp(tmp_path / "vasp"),
    )


def test_filenames_of_selected_samples_and_relaxations_are_stable(vasp_context):
    tasks = [
        vasp_context.get(task_class, material="Cu", adsorbate="N", sample=sample)
        for task_class, sample in [(ValidateTask, "chosen_111_2"), (RefineTask, "refined_111_2")]
    ]

    assert [task.cache_files[0].name for task in tasks] == [
        "dft-N-chosen-b66a0b5284ec88d9.json",
        "dft-N-refined-de8cc69ef23faabc.json",
    ]


def test_transition_state_filenames_are_stable(vasp_context):
    task = vasp_context.get(ValidateTransitionStateTask, material="Cu", facet="111", key="0123")
    [facet] = task.cache_paths.facet_files
    files = zip(task.plan.species, facet.adsorption_files, strict=True)
    source = {"termination": 0, "files": {species.name: path.name for species, path in files}}

    filenames = {
        step.text: _plan_search("(111)", source, 36, step, _resolve_step(step, task.plan)).filename
        for step in vasp_context.get(get_transition_state_protocol).steps
    }

    assert task.cache_files[0].name == "saddle_sample-829ca7e6d59bed5d-0123.json"
    assert filenames == {
        "N2 → 2 *N": "saddle-37a06d2753fc3363.json",
        "H2 → 2 *H": "saddle-a029b41390d60bc8.json",
        "*N + *H → *NH": "saddle-f189dd509daebaa5.json",
        "*NH + *H → *NH2": "saddle-c37f0fc3f4c665a9.json",
        "*NH2 + *H → NH3": "saddle-5d2418e519366ebd.json",
    }

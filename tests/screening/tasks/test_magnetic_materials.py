"""Cache keys and the slab distortion check of magnetic materials."""

import pandas as pd
import pytest
from ase.build import bulk
from support.fakes import vasp
from support.studies import make_screening_context

from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import collect_upstream_tasks
from aedflow.io.atomic_files import compute_cache_key, read_json, write_json
from aedflow.screening.tasks.bulk import KeepBulkTask, RelaxBulkWithDftTask
from aedflow.screening.tasks.collect import CollectTask
from aedflow.screening.tasks.facets import get_facet_chunk_tasks
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.screening.tasks.validation import get_validation_tasks
from aedflow.snakemake_adapter import migration
from aedflow.store.layout import PROVENANCE_FILE

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("enter_tmp_path")]


METALS = {"Cu": bulk("Cu"), "Ni": bulk("Ni")}


def make_context(crystals=METALS, spin="auto", **settings):
    defaults = {"model": "emt", "adsorbates": ["H"], "facets": {"only": [110], "image_distance": 4}}
    return make_screening_context(crystals, validation={"spin": spin}, **defaults | settings)


def test_spin_changes_cache_keys_of_magnetic_materials_only():
    def get_dft_cache_files(spin, material):
        tasks = collect_upstream_tasks(
            get_validation_tasks(make_context(spin=spin).get(CollectTask, material=material))
        )
        return {file for task in tasks if task.compute_kind == "dft" for file in task.cache_files}

    assert get_dft_cache_files("auto", "Cu") == get_dft_cache_files("off", "Cu")
    assert [
        file.parent.name
        for file in get_dft_cache_files("auto", "Ni") & get_dft_cache_files("off", "Ni")
    ] == ["gases"]


def test_format_1_bulk_is_not_reused_with_spin():
    context = make_context(vasp={"bulk_incar": {"NELM": 200}})
    cache_paths = context.get(PlanScreeningTask).cache_paths_by_label
    legacy_settings = {"code": "vasp", "incar": {"NELM": 200}, "potcars": {}}
    write_json(PROVENANCE_FILE, {"format_version": 1})
    for paths in cache_paths.values():
        write_json(
            paths.directory
            / f"bulk-{compute_cache_key(1, paths.material.folder, legacy_settings)}.json",
            {},
        )
    migration._copy_dft_bulks(context.settings, list(cache_paths.values()))
    assert [cache_paths[metal].bulk_file.exists() for metal in METALS] == [True, False]


@pytest.mark.filterwarnings("ignore::pymatgen.io.vasp.inputs.UnknownPotcarWarning")
def test_magnetic_bulk_record_includes_moments(tmp_path):
    task = make_context(vasp=vasp.install_fake_vasp(tmp_path / "vasp")).get(
        RelaxBulkWithDftTask, material="Ni"
    )
    TaskRunner(task).run()
    assert read_json(task.cache_paths.bulk_file)["moments"] == [0.6]


def test_slab_distorted_without_spin_keeps_no_configuration():
    """EMT has no spin and favors close packing, so it mimics an OC20 model on bcc iron."""

    def collect_rows(crystal, spin="auto", moments=None):
        context = make_context({"Ni": crystal}, spin, bulk={"relax": "none"})
        plan, task = context.get(PlanScreeningTask).plan, context.get(CollectTask, material="Ni")
        plan.card = plan.card.model_copy(update={"trained_on": "oc20"})
        TaskRunner(context.get(KeepBulkTask, material="Ni")).run()
        write_json(task.cache_paths.bulk_file, task.material.crystal | {"moments": moments})
        for pending_task in [*get_facet_chunk_tasks(task), task]:
            TaskRunner(pending_task).run()
        return pd.read_parquet(task.output)

    assert "kept" in set(collect_rows(bulk("Ni", a=3.58))["status"])  # 2.5% wider than EMT's
    unstable = bulk("Ni", "bcc", a=2.92)
    rows = collect_rows(unstable)
    assert "kept" not in set(rows["status"])
    assert rows["reason"].str.contains("does not hold together on the magnetic lattice").any()
    for overrides in ({"spin": "off"}, {"moments": [0.02]}):
        assert "kept" in set(collect_rows(unstable, **overrides)["status"])

"""Results of every released format can be read. The stored/ directories are never regenerated.

Each is the `results` of H on Cu(111) and Pt(111), and of a scan of Au4Cu9, all with EMT. Format 2
also has frequencies, and samples from the fake VASP. Format 3 adds the reaction in its
nitrogen.yaml, with lateral interactions, transition states and relaxations by the fake VASP.
"""

import shutil
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.calculators.emt import EMT
from support.studies import make_screening_context

from aedflow import load_study
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import collect_upstream_tasks
from aedflow.io.atomic_files import read_json
from aedflow.nanoclusters.surrogate.model import Surrogate
from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.store.serialization import (
    deserialize_crystal,
    read_adsorptions,
    read_parquet_rows,
    read_terminations,
)
from aedflow.template import TEMPLATE_ROOT

STORED_DIRECTORY = Path(__file__).parent / "stored"
# The rules whose stored results are reused. Format 1's adsorbates are relaxed again.
REUSED_RULES = {"format-1": {"relax_bulk"}}
REUSED_RULES["format-2"] = REUSED_RULES["format-1"] | {
    "compute_gas",
    "relax_facets",
    "vibrate",
    "validate",
}
REUSED_RULES["format-3"] = REUSED_RULES["format-2"] | {
    "relax_overlayers",
    "refine",
    "search_transition_states",
    "validate_transition_state",
}


@pytest.fixture(params=[1, 2, 3])
def results_directory(request):
    return STORED_DIRECTORY / f"format-{request.param}"


def compute_emt_energy(atoms):
    return EMT().get_potential_energy(atoms)


def test_tables_and_structures_are_readable(results_directory):
    study = load_study(results_directory)

    for path in results_directory.glob("*.csv"):
        assert len(study.table(path.stem)) == len(path.read_text().splitlines()) - 1
    lowest = {
        atoms.info["material"]: atoms.info["adsorption_energy"]
        for atoms in study.structures(adsorbate="H", lowest=True)
    }
    assert lowest == pytest.approx(study.table("statistics").set_index("material")["min"].to_dict())
    assert study.provenance["model"]["name"] == "emt"


@pytest.mark.parametrize("element", ["Cu", "Pt"])
def test_stored_structures_reproduce_energies(results_directory, element):
    def find_stored_file(pattern):
        [path] = results_directory.glob(f"store/{element}-*/{pattern}")
        return path

    crystal = deserialize_crystal(read_json(find_stored_file("bulk-*.json")))
    [termination] = read_terminations(find_stored_file("111-*.json"))
    [adsorption] = read_adsorptions(find_stored_file("111-H-*.parquet"))
    table_path = results_directory / f"materials/{element}/configurations.parquet"
    if results_directory.name == "format-1":
        table_path = find_stored_file("collect-*.parquet")
    rows, _ = read_parquet_rows(table_path)

    assert crystal.primitive.get_chemical_formula() == element
    slab_energy = compute_emt_energy(termination.relaxed)
    energies = [
        compute_emt_energy(adsorption.get_structure(i)) - slab_energy - adsorption.gas_energy
        for i in range(4)
    ]
    assert rows["energy"].to_pylist()[:4] == pytest.approx(energies, abs=1e-6)


def copy_study(results_directory, study_directory):
    shutil.copytree(results_directory, study_directory / "results")
    (study_directory / "config").symlink_to(results_directory)  # for the reaction file


def test_stored_results_match_current_cache_keys(results_directory, tmp_path, monkeypatch):
    copy_study(results_directory, tmp_path)
    monkeypatch.chdir(tmp_path)
    crystals = {
        name: ase.io.read(TEMPLATE_ROOT / f"config/crystals/{name}.vasp") for name in ("Cu", "Pt")
    }
    settings = RunRecord(settings=load_study().provenance["settings"]).settings
    context = make_screening_context(crystals, **dict(settings))
    rules = REUSED_RULES[results_directory.name]

    tasks = [
        task for task in collect_upstream_tasks([context.get(AggregateTask)]) if task.rule in rules
    ]

    assert {task.rule for task in tasks} == rules
    assert [task.manifest_file for task in tasks if not task.is_cached] == []


def test_transition_states_and_rates_are_readable(tmp_path):
    copy_study(STORED_DIRECTORY / "format-3", tmp_path)
    study = load_study(tmp_path)

    energies = [atoms.info["adsorption_energy"] for atoms in study.get_transition_states()]
    activity = study.compute_activity()

    assert energies == pytest.approx(study.table("transition_states")["energy"].tolist())
    assert activity["turnover_frequency"].tolist() == pytest.approx(
        study.table("activity")["turnover_frequency"].tolist()
    )


def test_saved_surrogate_reproduces_test_error(results_directory):
    directory = results_directory / "nanoclusters"
    cluster = ase.io.read(directory / "structures/AuCu/Au4Cu9-1.xyz")
    points = pd.read_csv(directory / "points.csv").query("role == 'test'")
    model = Surrogate.load(directory / "models/AuCu.npz")

    predicted = model.predict(cluster, points[["x", "y", "z"]].to_numpy())["energy"]

    error = np.abs(predicted - points["energy"].to_numpy()).mean()
    assert error == pytest.approx(model.metadata["test_error"], abs=1e-4)

"""The rounds of a study, run in this process, and the budget that they see."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.fakes import morse_emt
from support.studies import StudyHarness

from aedflow.analysis.correction.refinement import SINGLE_POINT_FRACTION
from aedflow.config.study import load_settings
from aedflow.dft.results import DftError
from aedflow.engine.run_record import RunRecord
from aedflow.engine.runner import TaskRunner
from aedflow.engine.task import TaskContext, collect_upstream_tasks
from aedflow.optimize.runner import RelaxationError
from aedflow.screening.compute import refinement, sample_selection, transition_states
from aedflow.screening.compute.round_budget import RoundBudget, SampleRequest
from aedflow.screening.compute.study_results import StudyResults
from aedflow.screening.planning.protocol import DftProtocol
from aedflow.screening.tasks.aggregate import AggregateTask
from aedflow.screening.tasks.budget import BudgetLedger, SelectedSample
from aedflow.screening.tasks.plan import PlanScreeningTask
from aedflow.screening.tasks.transition_states import SearchTransitionStatesTask

pytestmark = pytest.mark.usefixtures("enter_tmp_path")

SAMPLES = [
    SelectedSample("Cu", "H", "chosen_111_0", "Cu.parquet", 4.0, []),
    SelectedSample("Pt", "H", "chosen_111_0", "Pt.parquet", 3.0, []),
    SelectedSample("Pt", "H", "refined_111_0", "Pt.parquet", 30.0, []),
]
MATERIAL_LIMIT = 20.0  # core-hours, of the default limit
REACTION = "steps: [N2 -> 2 N*, {step: N* + 1.5 H2 -> NH3, barrier: 0}]\n"


def make_budget(budget, names, failed_names=(), relaxations=()):
    """Return the budget after `SAMPLES`. A clean slab costs 2 core-hours, and H on it 3."""
    protocol = DftProtocol("DFT", budget, True, 5, has_default_limit=not budget)
    all_names = [*names, *failed_names]
    materials = [SimpleNamespace(name=name, label=name, folder=name) for name in all_names]
    task = SimpleNamespace(
        protocol=protocol,
        budget_ledger=BudgetLedger([{"purchases": [*map(asdict, SAMPLES)]}], protocol),
        settings=load_settings([]),
        plan=SimpleNamespace(materials=materials, species=[SimpleNamespace(name="H", symbols="H")]),
    )
    results = SimpleNamespace(
        task=task,
        sources={
            name: {"facets": {"(111)": {"files": {"H": f"{name}.parquet"}}}} for name in names
        },
        facets=[{"material": name, "facet": "(111)", "n_atoms": 2} for name in names],
        missing_materials=materials[len(names) :],
        relaxations=relaxations,
    )
    round_budget = RoundBudget(results)
    round_budget.cost_model = SimpleNamespace(
        estimate_samples_cost=lambda omitted=(): MATERIAL_LIMIT * (len(all_names) - len(omitted)),
        estimate_slab_cost=lambda material, atom_count, symbols: atom_count + len(symbols),
        estimate_gas_cost=lambda name: 0.5,
    )
    return round_budget


def test_lowered_budget_ends_the_rounds():
    budget = make_budget(20.0, ["Cu", "Pt"])
    assert budget.ledger.selected_samples == SAMPLES[:2]
    request = SampleRequest("Cu", "H", "chosen_111_1", "Cu.parquet", 1.0, {})
    assert budget.charge([request], 13) == []  # the ledger would drop it


def test_default_limit_excludes_the_cost_of_removed_materials():
    assert make_budget(None, ["Cu", "Pt"]).get_state(0).budget == 40
    replaced = make_budget(None, ["Cu", "Au"]).get_state(0)
    assert replaced.budget == 40 + 33
    assert replaced.single_point_budget == SINGLE_POINT_FRACTION * 40 + 3


@pytest.mark.parametrize(("budget", "expected"), [(None, 40), (90.0, 60)])
def test_share_of_failed_material_is_withheld(budget, expected):
    state = make_budget(budget, ["Cu", "Pt"], failed_names=["Au"]).get_state(0)
    assert state.budget == pytest.approx(expected)


def test_clean_slabs_and_gases_are_charged_once_by_their_steps():
    counts = {"adslab": 12, "slab": 9, "H2": 7}
    row = {"material": "Pt", "facet": "(111)", "adsorbate": "H", "slab_energy": -1.0}
    rows = [row | {"filename": name, "evaluation_counts": counts} for name in ("first", "second")]
    budget = make_budget(None, ["Cu", "Pt"], relaxations=rows)
    assert budget.overrun == 2 * (12 - 10) * 3 + (9 - 5) * 2 + (7 - 5) * 0.5


def run_rounds(failed_material=""):
    """Run the tasks that precede the report, except one material's, and return the report's."""
    run = RunRecord(settings=load_settings())
    for target_class in (PlanScreeningTask, AggregateTask):
        while True:
            target = TaskContext(run).get(target_class)
            tasks = [
                task
                for task in collect_upstream_tasks([target])
                if task.rerun_reason
                and not isinstance(task, AggregateTask)
                and task.wildcards.get("material") != failed_material
            ]
            if not tasks:
                break
            for task in tasks:
                TaskRunner(TaskContext(run).get(type(task), **task.wildcards)).run()
    return target


def get_round_kind(record):
    if record["facets"]:
        return "searches"
    return record["purchases"][0]["sample"].partition("_")[0] if record["purchases"] else "end"


def list_phases(rounds):
    return [kind for kind, _ in groupby(get_round_kind(task.record) for task in rounds)]


@pytest.mark.slow
def test_transition_states_precede_relaxations_within_one_budget(tmp_path, monkeypatch):
    def fail_on_gold(dissociation, slab, *arguments):
        if "Au" in slab.symbols:
            raise RelaxationError("no saddle point")
        return search(dissociation, slab, *arguments)

    def crash(*arguments):
        raise DftError("out of memory")

    def record_barriers(analysis, *arguments):
        barrier_sources.update(analysis.tables["transition_states"]["source"].dropna())
        return select_relaxations(analysis, *arguments)

    validation = {"code": "model", "model": morse_emt.MODEL_SETTINGS, "max_emae": 5}
    study = StudyHarness(
        tmp_path / "study",
        ("Cu", "Pt", "Au"),
        model="emt",
        adsorbates=["N"],
        facets={"only": [111], "image_distance": 4},
        references=["Cu(111)"],
        reaction="config/reaction.yaml",
        kinetics={"barriers": "computed"},
        validation=validation,
    )
    monkeypatch.chdir(study.directory)
    Path("config/reaction.yaml").write_text(REACTION)
    rows = [f"{name}\tconfig/{name} bulk.vasp" for name in ("Cu", "Pt", "Au")]
    rows.append("Cu2\tconfig/Cu bulk.vasp\t111 100")
    Path("config/materials.tsv").write_text("\n".join(["name\tsource\tfacets", *rows]))
    search, barrier_sources = transition_states.search_transition_state, set()
    select_relaxations = sample_selection.select_relaxations
    monkeypatch.setattr(transition_states, "search_transition_state", fail_on_gold)
    monkeypatch.setattr(sample_selection, "select_relaxations", record_barriers)

    task = run_rounds()

    # No relaxation fits the default limit, so single points get the rest of it.
    assert list_phases(task.rounds) == ["chosen", "searches", "saddle", "chosen", "end"]
    state = RoundBudget(StudyResults(task)).get_state(0)
    assert state.transition_state_cost > 0
    assert 0.85 * state.budget < state.total_cost <= state.budget
    samples = task.budget_ledger.selected_samples
    assert "Au" not in {sample.folder[:2] for sample in samples if sample.is_transition_state}
    assert {facet.name for facet in task.searched_facets["Cu"]} == {"(111)"}
    assert "(111)" in {facet.name for facet in task.searched_facets["Cu2"]}
    paths = [
        path
        for search_task in set(task.inputs["transition_states"])
        if isinstance(search_task, SearchTransitionStatesTask)
        for path in search_task.cache_files
    ]
    assert len(paths) == len(set(paths))  # no two jobs write one result

    # Relaxations are selected with the computed barriers, and stop if all of them crash.
    assert "dft" in barrier_sources
    monkeypatch.setattr(refinement, "relax_dft_adsorption", crash)
    monkeypatch.setattr(refinement, "raise_on_first_crash", lambda error, marker: None)
    study.update_settings(validation=validation | {"refine": "all"})
    with pytest.raises(DftError, match=r"relaxations so far failed.*refine.*out of memory"):
        run_rounds()


@pytest.mark.slow
def test_relaxations_wait_for_the_only_reference(tmp_path, monkeypatch):
    validation = {"code": "model", "model": morse_emt.MODEL_SETTINGS, "budget": 1}
    facets = {"only": [111], "image_distance": 4}
    study = StudyHarness(tmp_path / "study", model="emt", facets=facets, validation=validation)
    monkeypatch.chdir(study.directory)

    assert list_phases(run_rounds(failed_material="Cu").rounds) == ["chosen", "end"]

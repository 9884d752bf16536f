"""`validation.budget` through the Snakemake rules, with the fake VASP."""

import re
import shutil

import pytest
from ase.build import bulk
from support.fakes import vasp
from support.studies import count_finished_rules, make_screening_context

from aedflow.config.study import Settings
from aedflow.errors import InputError
from aedflow.io.atomic_files import read_json
from aedflow.screening.planning import dft_cost
from aedflow.screening.planning.dft_cost import DftCostModel
from aedflow.screening.tasks.plan import PlanScreeningTask

SAMPLE_ID_COLUMNS = ["material", "facet", "start"]


def read_sample_ids(study):
    return set(study.read_table("validation")[SAMPLE_ID_COLUMNS].itertuples(index=False))


def read_spent_core_hours(study):
    return read_json(study.results / "study.json")["budget"]["core_hours"]


def estimate_sample_cost(study):
    """Estimate the core-hours of one sample and its clean slab from the plan's total for six."""
    [total_cost] = re.findall(
        r"roughly ([\d.]+) core-hours for the samples", study.run_snakemake("-n")
    )
    return float(total_cost) / 5


def test_budget_is_respected_after_kill_and_extended_when_raised(study, tmp_path):
    vasp_directory = tmp_path / "vasp"
    study.update_settings(
        validation={"code": "vasp", "refine": 0}, vasp=vasp.install_fake_vasp(vasp_directory)
    )
    budget = 2 * estimate_sample_cost(study)
    study.update_settings(validation={"code": "vasp", "refine": 0, "budget": budget})

    assert "DFT budget:" in study.run_snakemake()
    initial_samples, call_count = read_sample_ids(study), len(vasp.read_vasp_calls(vasp_directory))
    assert 0.5 * budget < read_spent_core_hours(study) <= budget
    slabs = {(sample.material, sample.facet) for sample in initial_samples}
    assert call_count == len(initial_samples) + len(slabs) + 1  # and H2

    # Simulate a kill that loses the later rounds and the manifests. The rerun reproduces them.
    shutil.rmtree(study.results / "jobs/budget")
    for round_path in sorted(study.results.glob("store/budget/*"))[2:]:
        round_path.unlink()
    study.run_snakemake()
    assert read_sample_ids(study) == initial_samples

    # A new reference selects no samples; a higher budget does, and a crash blocks no round.
    study.update_settings(references=["Pt"])
    assert set(count_finished_rules(study.run_snakemake())) == {"aggregate", "all"}
    assert len(vasp.read_vasp_calls(vasp_directory)) == call_count
    vasp.install_fake_vasp(vasp_directory, [{"kind": "crash", "with": ["H"], "once": True}])
    study.update_settings(validation={"code": "vasp", "refine": 0, "budget": 1.6 * budget})
    assert "further round" in study.run("aedflow", "status")
    study.run_snakemake("--retries", "0")
    assert initial_samples < read_sample_ids(study)
    assert budget < read_spent_core_hours(study) <= 1.6 * budget
    result_paths = [*study.results.glob("store/*/dft/*.json")]
    assert (
        len(vasp.read_vasp_calls(vasp_directory)) == len(result_paths) + 1
    )  # only the crash is repeated

    study.update_settings(validation={"code": "vasp", "refine": 0, "budget": budget})
    assert set(count_finished_rules(study.run_snakemake())) == {"plan", "aggregate", "all"}
    assert initial_samples <= read_sample_ids(study)
    assert read_spent_core_hours(study) <= budget


def test_failed_sample_uses_fallback_and_budget_imports_existing_samples(study, tmp_path):
    vasp_directory = tmp_path / "vasp"
    study.set_materials("Cu")
    # Three facets give more than three minima.
    study.update_settings(facets=study.settings["facets"] | {"only": [111, 100, 110]})
    faults = [{"kind": "crash", "with": ["Cu", "H"], "once": True}]
    study.update_settings(
        validation={"code": "vasp", "refine": 0},
        vasp=vasp.install_fake_vasp(vasp_directory, faults),
    )
    study.run_snakemake()

    validation_rows = study.read_table("validation")
    assert validation_rows["dft_energy"].notna().all()
    assert study.read_materials()["validation"]["Cu"] == "passed"
    [replaced] = validation_rows[validation_rows["reason"].str.startswith("replaces")].to_dict(
        "records"
    )
    facet, start = re.match(r"replaces (\S+) configuration (\d+)", replaced["reason"]).groups()
    kept = (
        study.read_table("configurations").query("status == 'kept'").set_index(["facet", "start"])
    )
    gaps = (kept["model_energy"] - kept["model_energy"][facet, int(start)]).abs()
    fallback_gaps = gaps[kept["dft_energy"].isna()].drop((facet, int(start)))
    assert gaps[replaced["facet"], replaced["start"]] <= min([*fallback_gaps, 9])

    # With a sample that never converges, the budget is spent and the study still finishes.
    before = read_sample_ids(study)
    vasp.install_fake_vasp(vasp_directory, [{"kind": "never_scf", "with": ["H"]}])
    study.update_settings(
        validation={"code": "vasp", "refine": 0, "budget": 1e3}, vasp=study.settings["vasp"]
    )
    study.run_snakemake()
    validation_rows = study.read_table("validation")
    assert before < read_sample_ids(study)
    assert (
        validation_rows["dft_energy"].isna().tolist()
        == (validation_rows["sample"] == "chosen").tolist()
    )
    assert study.read_materials()["status"]["Cu"] == "ok"


@pytest.mark.parametrize("overrides", [{"correct": False}, {"full": ["Cu"]}, {"budget": 0}])
def test_rejects_settings_that_conflict_with_budget(overrides):
    with pytest.raises(ValueError, match="budget"):
        Settings(validation={"budget": 10} | overrides)


def test_plan_estimates_dft_cost_and_rejects_budget_below_minimum(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metals = {name: bulk(name) for name in ("Cu", "Ag", "Pt", "Ni", "Al", "Au")}
    context = make_screening_context(
        metals, model="emt", facets={"max_miller": 1}, validation={"budget": 1e-3, "refine": 0}
    )
    planner = context.get(PlanScreeningTask)
    assert re.search(r"for the bulks, and at most 0.001 core-hours", planner.format_summary())
    cost_model = DftCostModel(context.settings, planner.plan)
    with pytest.raises(InputError, match=r"validation\.budget=0\.001 .* below the minimum"):
        cost_model.check_budget()
    exact = cost_model.estimate_samples_cost()
    monkeypatch.setattr(dft_cost, "MAX_ESTIMATED_MATERIALS", 4)
    assert cost_model.estimate_samples_cost() == pytest.approx(exact, rel=0.5)
    assert cost_model.estimate_samples_cost() != exact

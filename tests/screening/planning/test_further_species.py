"""The plan and the cache keys of a reaction's species beyond `adsorbates`."""

import pytest
from ase.build import bulk
from support.studies import make_screening_context

from aedflow.errors import InputError
from aedflow.screening.tasks.collect import CollectTask
from aedflow.screening.tasks.interactions import get_interaction_tasks
from aedflow.screening.tasks.validation import get_validation_tasks
from aedflow.screening.tasks.vibrations import get_vibration_tasks

pytestmark = pytest.mark.usefixtures("enter_tmp_path")

PAPER_ADSORBATES = ["H", "OH", "OCHO", "OCH3"]


def make_collect_task(**settings):
    defaults = {"model": "emt", "bulk": {"relax": "none"}, "facets": {"only": [211]}}
    context = make_screening_context({"Cu": bulk("Cu")}, **defaults | settings)
    return context.get(CollectTask, material="Cu")


def get_cache_files(tasks):
    return [path for task in tasks for path in task.cache_files]


def get_adsorption_files(collect):
    return collect.cache_paths.facet_files[0].adsorption_files


def test_further_species_keep_relaxations_and_add_no_dft_samples():
    before, after = make_collect_task(reaction=None), make_collect_task(reaction="methanol")

    assert [adsorbate.name for adsorbate in after.plan.adsorbates] == PAPER_ADSORBATES
    assert {"CO", "HCOOH"} <= {species.name for species in after.plan.further_species}
    assert get_adsorption_files(after)[:4] == get_adsorption_files(before)
    assert get_cache_files(get_validation_tasks(after)) == get_cache_files(
        get_validation_tasks(before)
    )
    assert after.plan.total_cost > before.plan.total_cost


def test_low_states_are_not_reused_as_an_aed():
    further, full = (
        make_collect_task(adsorbates=PAPER_ADSORBATES + names) for names in ([], ["CO"])
    )
    assert get_adsorption_files(full)[4] not in get_adsorption_files(further)
    assert [species.name for species in full.plan.species].count("CO") == 1
    assert full.plan.total_cost > further.plan.total_cost


def test_conditions_change_no_cache_file():
    conditions = {"name": "methanol", "temperature": 480, "pressures": {"H2": 60}}
    default, changed = make_collect_task(), make_collect_task(reaction=conditions)
    for get_tasks in (get_interaction_tasks, get_vibration_tasks):
        assert get_cache_files(get_tasks(changed)) == get_cache_files(get_tasks(default))


def test_species_too_large_for_the_slab_is_omitted_with_a_note():
    plan = make_collect_task(facets={"only": [111], "image_distance": 5}).plan
    assert "H2COOH" not in [species.name for species in plan.species]
    assert any(note.startswith("H2COOH is estimated by scaling") for note in plan.notes)


def test_rejects_species_without_a_geometry(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "aed_adsorbates: [H]\n"
        "adsorbates: {trapped: {formula: H}}\n"
        "steps: [H+ + e- -> H*, H* -> trapped*, trapped* + H+ + e- -> H2]\n"
    )
    with pytest.raises(InputError, match=r"mine.yaml: its species trapped has no geometry"):
        make_collect_task(adsorbates=["H"], reaction="mine.yaml")

"""The species under which an alloy's segregation is tested."""

from ase.build import bulk
from support.studies import make_screening_context

from aedflow.screening.tasks.alloy_stability import AssessAlloyTask


def test_segregation_includes_further_species_but_no_adsorbate_outside_the_reaction(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    context = make_screening_context(
        {"CuPd": bulk("CuPd", "cesiumchloride", a=2.96)},
        model="emt",
        bulk={"relax": "none"},
        facets={"only": [110]},
        reaction="methanol",
        adsorbates=["N", "H", "OH", "OCHO", "OCH3"],
    )
    task = context.get(AssessAlloyTask, material="CuPd")

    names = {task.plan.species[index].name for index in task.species_indices}

    further_species = {"HCOOH", "H2COOH", "CH2O", "COOH", "CO", "CHO"}
    assert names == {"H", "OH", "OCHO", "OCH3"} | further_species
    assert names <= task.get_first_filenames().keys()

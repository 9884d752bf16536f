"""Transition states in a whole study: each kind of material, their samples, reuse and export."""

import ase.io
import pandas as pd
import pytest
from ase.build import bulk, fcc111
from ase.constraints import FixAtoms
from support.studies import StudyHarness, count_finished_rules

from aedflow.api.study import load_study
from aedflow.io.atomic_files import read_json

MATERIAL_ROWS = [
    "name\tsource\tfacets\tdopant",
    "dopant\tconfig/Ag.vasp\t111\tAu",
    "my slab\tconfig/slab.vasp",
    "random\tfcc:AgAu\t111",
]


def test_leaders_get_transition_states_that_are_sampled_reused_and_exported(tmp_path):
    study = StudyHarness(
        tmp_path / "study",
        materials=(),
        model="7net-0",  # EMT has no barrier to split H2
        facets={"image_distance": 5},
        random_alloys={"max_slabs": 2},
        references=["my slab"],
        reaction="config/tafel.yaml",
        kinetics={"transition_states": "all", "barriers": "computed"},
        validation={"code": "model", "model": "7net-l3i5", "refine": 0},
    )
    slab = fcc111("Ag", (2, 2, 3), a=4.1, vacuum=7)
    slab.set_constraint(FixAtoms(range(8)))
    ase.io.write(study.directory / "config/slab.vasp", slab)
    ase.io.write(study.directory / "config/Ag.vasp", bulk("Ag", a=4.06))
    (study.directory / "config/materials.tsv").write_text("\n".join(MATERIAL_ROWS))
    (study.directory / "config/tafel.yaml").write_text("steps: [H+ + e- -> H*, 2 H* -> H2]\n")

    output = study.run_snakemake()

    assert "Transition states, from scratch: about 3" in output
    table = study.read_table("transition_states")
    assert table["material"].tolist() == ["dopant", "my slab", "random"]
    assert set(table["step"]) == {"2 *H → H2"}
    assert set(table["status"]) == {"verified"}
    assert set(table["source"]) == {"dft"}
    assert "Au" in table["bonded_to"][0]
    targets = table["dft_energy"] - table["gain"]
    assert table["computed_energy"].tolist() == pytest.approx(targets.tolist(), abs=0.05)
    assert table["energy"].between(0.3, 1.5).all()  # eV; H2 does not split readily on Ag and Au
    assert "search_transition_states" in set(study.read_table("timings")["rule"])
    assert "Transition states: 3/3 searches done" in study.run("aedflow", "status")
    activity = study.read_table("activity")
    recomputed = load_study(study.directory).compute_activity()
    assert recomputed["log_rate"].tolist() == pytest.approx(activity["log_rate"].tolist())

    study.run("aedflow", "export", "saddles.extxyz", "--transition-states", "--table")
    structures = ase.io.read(study.directory / "saddles.extxyz", ":")
    assert [atoms.info["material"] for atoms in structures] == table["material"].tolist()
    for atoms in structures:
        bond = [atoms.info["bond_first"], atoms.info["bond_second"]]
        assert atoms.get_tags()[bond].tolist() == [2, 2]
        assert atoms.constraints
    assert pd.read_csv(study.directory / "saddles.csv")["frame"].tolist() == [0, 1, 2]

    stored_files = study.get_store_mtimes().items()
    study.update_settings(
        reaction={"file": "config/tafel.yaml", "temperature": 350},
        kinetics={"transition_states": 1, "barriers": "computed"},
    )
    assert set(count_finished_rules(study.run_snakemake())) == {
        "choose_samples",
        "aggregate",
        "all",
    }
    new_paths = sorted(path for path, _ in study.get_store_mtimes().items() ^ stored_files)
    assert {path.parent.name for path in new_paths} == {"budget"}
    # The random alloy leads only with its estimated barrier, so the dopant is selected after it.
    assert [[facet["material"] for facet in read_json(path)["facets"]] for path in new_paths] == [
        ["my_slab", "random"],
        ["dopant"],
        [],
    ]

"""One study with every kind of material, through the real commands."""

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from support.fakes import vasp
from support.studies import StudyHarness, count_finished_rules

from aedflow import load_study
from aedflow.analysis.energy_table import read_energy_table
from aedflow.analysis.pipeline import analyze_screening
from aedflow.analysis.settings import AnalysisSettings
from aedflow.report.text.surfaces import generate_surface_caveats

pytestmark = pytest.mark.xdist_group("material kinds")  # one worker runs the shared study

ROWS = [
    "name\tsource\tfacets\tdopant",
    "Cu\tconfig/Cu.vasp\t111",
    "Ni1Cu\tconfig/Cu.vasp\t111 100\tNi",
    "my skin\tconfig/skin.vasp",
    "random\tfcc:CuNi\t111",
    "buried\tconfig/buried.vasp\t001",
]


def set_rows(study, *rows):
    (study.directory / "config/materials.tsv").write_text("\n".join(rows))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = StudyHarness(
        tmp_path_factory.mktemp("surfaces") / "study",
        materials=(),
        model="emt",
        facets={"image_distance": 4.9},
        random_alloys={"max_slabs": 2},
        references=["my skin"],
        reaction="her",
    )
    skin = fcc111("Cu", (2, 2, 3), a=3.6, vacuum=7)
    skin.symbols[8:] = "Pd"
    skin.set_constraint(FixAtoms(range(4)))
    buried = bulk("Cu", a=3.58, cubic=True).repeat((1, 1, 3))
    buried.symbols[buried.positions[:, 2] < 1] = "Ni"
    for name, atoms in {"Cu": bulk("Cu", a=3.59), "skin": skin, "buried": buried}.items():
        ase.io.write(study.directory / f"config/{name}.vasp", atoms, sort=True)
    set_rows(study, *ROWS)
    study.output = study.run_snakemake("--cores", 1)
    return study


def test_ranks_all_material_kinds_against_slab_reference(finished):
    assert set(finished.read_materials()["status"]) == {"ok"}
    candidates = finished.read_table("candidates")
    assert set(candidates["material"]) == {"Cu", "Ni1Cu", "random", "buried"}
    assert set(candidates["nearest_reference"]) == {"my skin"}
    assert finished.read_materials()["limit"].notna().all()
    assert "my skin: It is a slab" in finished.output
    page = (finished.results / "report.html").read_text()
    assert "The facets were selected from (111), (100) and (001) for 4 materials" in page


def test_facets_report_composition_and_omit_undefined_energies(finished):
    facets = finished.read_table("facets").set_index(["material", "facet"])
    assert facets["surface"].to_dict() == {
        ("Cu", "(111)"): "Cu",
        ("Ni1Cu", "(100)"): "Cu3Ni",
        ("Ni1Cu", "(111)"): "Cu3Ni",
        ("my skin", "(slab)"): "Pd",
        ("random", "(111)"): "CuNi",
        ("buried", "(001)a"): "Cu",
        ("buried", "(001)b"): "Cu",
    }
    assert (
        facets.loc[["my skin", "random"], ["surface_energy", "wulff_share"]].isna().all(axis=None)
    )
    assert (facets.loc["Ni1Cu", "segregation_energy"] > 0).all()


def test_report_notes_unexposed_element_and_dopant_segregation(finished):
    assert finished.read_materials()["unexposed"].to_dict()["buried"] == "Ni"
    page = (finished.results / "report.html").read_text()
    for expected in ("no Ni at the surface", "The dopant may sink", "without segregation"):
        assert expected in page


def test_host_sites_are_in_table_but_not_in_aed(finished):
    kept = finished.read_table("configurations").query("status == 'kept' and facet == '(111)'")
    doped, host = (kept.query(f"material == '{name}'") for name in ("Ni1Cu", "Cu"))
    assert doped.query("weight == 0")["energy"].tolist() == host["energy"].tolist()
    counts = finished.read_table("statistics").set_index("material")["count"]
    doped_rows = finished.read_table("configurations").query(
        "status == 'kept' and material == 'Ni1Cu'"
    )
    assert counts["Ni1Cu"] == (doped_rows["weight"] > 0).sum() < len(doped_rows)


def test_every_facet_has_an_interaction_and_a_dopant_shares_its_hosts(finished):
    interactions = finished.read_table("interactions").set_index(["material", "facet"])
    facets = finished.read_table("facets").set_index(["material", "facet"])
    assert interactions.index.tolist() == facets.index.tolist()
    assert interactions.loc[("Cu", "(111)"), "status"] == "computed"
    assert interactions.loc["Ni1Cu", "(111)"].equals(interactions.loc["Cu", "(111)"])


def test_each_row_resolves_to_its_structure_and_clean_slab(finished):
    study = load_study(finished.directory)
    rows = study.select(material=pd.Series(["Ni1Cu", "random", "my skin"]))
    slabs, indices = study.get_clean_slabs(rows)
    reference_energies = []
    for atoms, index in zip(study.structures(rows), indices, strict=True):
        atoms.calc, slabs[index].calc = EMT(), EMT()
        difference = atoms.get_potential_energy() - slabs[index].get_potential_energy()
        reference_energies.append(difference - atoms.info["adsorption_energy"])
    assert len(slabs) >= 7
    assert np.ptp(reference_energies) < 1e-4


# Ni1Cu lacks (110), so it has no Wulff shape to weight by.
@pytest.mark.parametrize(("weighting", "excluded"), [("sites", []), ("wulff", ["Ni1Cu"])])
def test_reanalyzed_table_reproduces_activities(finished, weighting, excluded):
    screening = read_energy_table(finished.results / "configurations.parquet")
    settings = AnalysisSettings(
        reaction="her", resampling={"samples": 0}, aed={"weighting": weighting}
    )
    analysis = analyze_screening(screening, settings)
    materials = analysis.tables["materials"].set_index("material")
    assert materials.index[materials["status"] == "excluded"].tolist() == excluded
    pd.testing.assert_series_equal(
        materials["limit"].drop(excluded),
        finished.read_materials()["limit"].drop(excluded),
        check_index_type=False,
    )
    assert not [*generate_surface_caveats(analysis)]


def test_reimported_slab_reproduces_aed_without_other_reruns(finished, tmp_path):
    study = finished.copy(tmp_path / "study")
    study.run("aedflow", "export", "Cu.extxyz", "--material", "Cu", "--slabs")
    [exported] = study.directory.glob("Cu*slab*.extxyz")
    set_rows(study, *ROWS, f"again\t{exported.name}\t111")

    rules = count_finished_rules(study.run_snakemake("--cores", 1))

    assert (rules["keep_slab"], rules["relax_facets"], rules["fit_lattice"]) == (1, 1, 0)
    kept = study.read_table("configurations").query("status == 'kept'").sort_values("energy")
    original, reimported = (kept[kept["material"] == name] for name in ("Cu", "again"))
    for column in ("energy", "copies", "weight"):
        assert reimported[column].tolist() == pytest.approx(original[column].tolist(), abs=0.005)


def test_dft_sample_uses_matching_clean_slab(finished, tmp_path):
    study = finished.copy(tmp_path / "study")
    set_rows(study, ROWS[0], ROWS[4])
    study.update_settings(
        validation={"code": "vasp", "correct": False},
        vasp=vasp.install_fake_vasp(tmp_path / "vasp"),
    )
    study.run_snakemake("--cores", 1)
    validation_rows = study.read_table("validation")
    assert validation_rows["start"].max() >= 24  # on the second slab
    assert np.ptp(validation_rows["error"]) < 1e-3  # the fake VASP also uses EMT

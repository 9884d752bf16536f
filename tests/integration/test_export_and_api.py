"""Export and comparison of results through the CLI and the Python API."""

import ase.db
import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import fcc111
from ase.calculators.emt import EMT
from support.commands import run_aedflow

from aedflow import load_study, relax_adsorbates
from aedflow.errors import InputError
from aedflow.io.atomic_files import read_json
from aedflow.store.publication import write_report_files
from aedflow.store.tables import write_table
from aedflow.structures.files.writer import ExportDestination


def run_cli(study, *arguments):
    return run_aedflow(*arguments, "--study", study.directory).output


def get_fixed_positions(atoms):
    [constraint] = atoms.constraints
    return np.array(sorted(atoms.positions[constraint.index].round(4).tolist()))


def test_exported_structures_match_table_energies(finished, tmp_path):
    run_cli(finished, "export", tmp_path / "kept.extxyz")

    structures = ase.io.read(tmp_path / "kept.extxyz", ":")
    kept = finished.read_table("configurations").query("status == 'kept'")
    assert [atoms.info["adsorption_energy"] for atoms in structures] == kept["energy"].tolist()
    offsets = {}
    for atoms in structures:
        atoms.calc = EMT()
        assert np.linalg.norm(atoms.get_forces(), axis=1).max() < 0.03
        assert list(atoms.symbols[atoms.get_tags() == 2]) == [atoms.info["adsorbate"]] == ["H"]
        offset = atoms.get_potential_energy() - atoms.info["adsorption_energy"]
        surface = (atoms.info["material"], atoms.info["facet"])
        assert offset == pytest.approx(offsets.setdefault(surface, offset), abs=1e-5)


@pytest.mark.parametrize(
    "name", ["a.extxyz", "a.xyz.gz", "a.traj", "a.db", "a.json", "POSCAR", "a.vasp"]
)
def test_export_preserves_constraints_in_every_format(finished, tmp_path, name):
    atoms = next(load_study(finished.directory).structures())
    atoms.symbols[:-1:2] = "Ag"  # so that sorting by species moves atoms

    [message] = ExportDestination.from_path(tmp_path / name, 1, None).write(iter([atoms]))

    loaded = ase.io.read(tmp_path / name)
    assert get_fixed_positions(loaded) == pytest.approx(get_fixed_positions(atoms), abs=2e-4)
    assert name in message
    if "vasp" in name or name == "POSCAR":
        assert (tmp_path / name).read_text().splitlines()[5].split() == ["H", "Cu", "Ag"]


def test_export_filters_numbers_files_and_rejects_invalid_requests(finished, tmp_path):
    run_cli(finished, "export", tmp_path / "POSCAR", "--lowest")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["POSCAR-1", "POSCAR-2"]
    with pytest.raises(InputError, match="POSCAR-1 exists"):
        run_cli(finished, "export", tmp_path / "POSCAR", "--lowest")

    filters = ["--material", "Pt", "--facet", "111", "--adsorbate", "*H", "--max-energy", 9]
    run_cli(finished, "export", tmp_path / "some.db", *filters)
    rows = list(ase.db.connect(tmp_path / "some.db").select())
    assert {(row.material, row.facet, row.adsorbate) for row in rows} == {("Pt", "(111)", "H")}
    assert "doesn't keep fixed atoms" in run_cli(finished, "export", tmp_path / "a.cif")
    with pytest.raises(InputError, match="material Zn; there are Cu, Pt"):
        run_cli(finished, "export", tmp_path / "b.traj", "--material", "Zn")


def test_exported_table_and_clean_slabs_reproduce_energies(finished, tmp_path):
    def compute_energy(file, frame):
        atoms = ase.io.read(tmp_path / file, frame)
        assert len(get_fixed_positions(atoms))
        return EMT().get_potential_energy(atoms)

    for name, table in [("kept.extxyz", "kept.csv"), ("POSCAR", "POSCAR.csv")]:
        run_cli(finished, "export", tmp_path / name, "--slabs", "--table")
        rows = pd.read_csv(tmp_path / table)
        assert len(rows.drop_duplicates(["slab_file", "slab_frame"])) == 4 < len(rows)
        reference_energies = [
            compute_energy(row.file, row.frame)
            - compute_energy(row.slab_file, row.slab_frame)
            - row.energy
            for row in rows.itertuples()
        ]
        assert np.ptp(reference_energies) < 1e-5

    run_cli(finished, "export", tmp_path / "only.CSV")
    assert pd.read_csv(tmp_path / "only.CSV").equals(rows.iloc[:, :-4])
    with pytest.raises(InputError, match=r"kept\.csv exists"):
        run_cli(finished, "export", tmp_path / "kept.traj", "--table")
    assert not (tmp_path / "kept.traj").exists()


def test_exports_rejected_structures_of_excluded_material(study, tmp_path):
    with pytest.raises(InputError, match="no rejected structure"):
        run_cli(study, "export", tmp_path / "lost.db", "--rejected")
    rows = study.read_table("configurations")
    rows.loc[rows.index[-2:], ["status", "energy"]] = [("desorbed", 1.0), ("failed", np.nan)]
    write_table(study.results, "configurations", rows)
    write_table(study.results, "materials", study.read_table("materials").assign(status="excluded"))

    run_cli(study, "export", tmp_path / "lost.db", "--rejected")

    exported = [(row.status, row.start) for row in ase.db.connect(tmp_path / "lost.db").select()]
    assert exported == list(zip(["desorbed", "failed"], rows["start"][-2:], strict=True))


def test_compares_two_studies_by_facet(finished, study, tmp_path):
    rows = study.read_table("configurations")
    rows["energy"] -= np.where(rows["material"] == "Pt", 0.2, 0)
    rows["facet"] += "a"
    write_table(study.results, "configurations", rows)
    output_directory = tmp_path / "both"

    assert "0.100 0.100" in run_cli(finished, "compare", study.directory, "--out", output_directory)

    energies = pd.read_csv(output_directory / "energies.csv")
    assert (energies["this"] - energies["other"]).tolist() == pytest.approx([0, 0, 0.2, 0.2])
    assert pd.read_csv(output_directory / "ranks.csv").to_numpy().tolist() == [["Pt", 1, 1]]
    assert {"parity.png", "rankings.pdf"} <= {file.name for file in output_directory.iterdir()}
    with pytest.raises(InputError, match="2 of the energies"):
        run_cli(finished, "compare", study.directory, "--out", output_directory, "--tolerance", 0.1)
    with pytest.raises(InputError, match="contains unrelated files"):
        run_cli(finished, "compare", study.directory, "--out", study.results)


def test_archives_report_when_model_or_reaction_changes(study, capsys):
    index, report = study.results / "analysis.json", (study.results / "report.html").read_bytes()
    metadata = read_json(index)

    def publish(**changes):
        files = {name: (study.results / name).read_bytes() for name in metadata["files"]}
        write_report_files(index, metadata | changes, {}, files | {"report.html": b"new"})
        return sorted(study.results.glob("earlier/*"))

    [copy] = publish(model={"name": "another"})
    assert str(copy) in capsys.readouterr().out
    assert (copy / "report.html").read_bytes() == report
    assert list(load_study(copy).structures()) == list(load_study(study.directory).structures())
    assert publish(model={"name": "another"}, threshold=1) == [copy]
    assert len(publish(model={"name": "another"}, reaction={"name": "her"})) == 2


def test_compare_fails_for_missing_or_out_of_tolerance_energies(finished, tmp_path):
    lowest = finished.read_table("statistics").set_index("material")["min"]
    table = tmp_path / "published.csv"
    table.write_text(f"material,adsorbate,energy\nCu,H,{lowest['Cu'] + 0.1}\nPt,H,{lowest['Pt']}\n")
    assert "0.050 -0.050" in run_cli(finished, "compare", table, "--tolerance", 0.11)
    with pytest.raises(InputError, match="1 of the energies"):
        run_cli(finished, "compare", table, "--tolerance", 0.09)
    table.write_text(table.read_text() + "Ag,H,0.3\n")
    with pytest.raises(InputError, match="1 of the energies"):
        run_cli(finished, "compare", table, "--tolerance", 0.11)


def test_user_slab_reproduces_study_energies_with_any_tags(finished):
    rows = finished.read_table("configurations").query("material == 'Cu' and facet == '(111)'")
    layered = fcc111("Cu", (1, 1, 4), a=3.61, vacuum=6)
    untagged = layered.repeat((2, 2, 1))
    untagged.set_tags(0)
    for slab in (layered, untagged):
        results = relax_adsorbates(slab, "H", "emt", facets={"image_distance": 5})
        assert results["energy"].min() == pytest.approx(rows["energy"].min(), abs=0.005)
        assert (results["status"] == "kept").sum() == (rows["status"] == "kept").sum()


def test_rejects_user_slab_unsupported_by_model():
    with pytest.raises(InputError, match="Hubbard U"):
        relax_adsorbates(fcc111("Ni", (1, 1, 4), vacuum=6), ["OH"], "7net-0")

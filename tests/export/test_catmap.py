"""CatMAP's table, read the way CatMAP reads it: exact names, and the last matching row."""

from pathlib import Path

import pandas as pd
import pytest
from ase import Atoms

from aedflow.errors import InputError
from aedflow.export.catmap import write_catmap_table
from aedflow.store.tables import TABLE_SCHEMAS
from aedflow.structures.files.writer import ExportDestination
from aedflow.thermo.reaction import load_reaction
from aedflow.thermo.settings import ReactionSettings
from aedflow.thermo.species import OCO_CORRECTION


class FakeStudy:
    """Kept configurations, and the formulas of those adsorbates that have no known name."""

    def __init__(self, results, rows, formulas, reaction):
        self.results = results
        columns = ["material", "facet", "adsorbate", "energy"]
        self.configurations = pd.DataFrame(rows, columns=columns).assign(status="kept")
        self.formulas = formulas
        self.reaction = reaction

    def load_reaction(self):
        if not self.reaction:
            return None
        return load_reaction(ReactionSettings(name=self.reaction), self.configurations["adsorbate"])

    def table(self, name):
        return self.configurations

    def structures(self, rows):
        return (Atoms("Pt4O2" + self.formulas[name]) for name in rows["adsorbate"])

    def get_clean_slabs(self, rows):
        return [Atoms("Pt4O2")], [0] * len(rows)


def export_table(directory, rows, formulas=None, reaction=None):
    study, path = FakeStudy(directory, rows, formulas, reaction), directory / "energies.txt"
    messages = write_catmap_table(path, study, study.configurations, force=False)
    return pd.read_csv(path, sep="\t", dtype={"site_name": str}, keep_default_na=False), messages


@pytest.mark.parametrize(
    ("site_names", "expected"),
    [
        (["110"], {"NiAl": -0.7, "Ni": -0.3}),
        (["110", "110a", "110b"], {"NiAl": -0.7, "Ni": -0.3}),
        (["110b"], {"NiAl": 0.2}),
        (["110", "1-11"], {"NiAl": -0.7, "Ni": -0.5}),
        (["slab"], {"sheet": 0.6}),
    ],
)
def test_site_names_match_the_lowest_energy(tmp_path, site_names, expected):
    rows = [
        ("NiAl", "(110)a", "O", -0.7),
        ("NiAl", "(110)a", "O", -0.1),
        ("NiAl", "(110)b", "O", 0.2),
        ("NiAl", "(1-11)", "O", 0.1),
        ("Ni", "(1-11)", "O", -0.5),
        ("Ni", "(110)", "O", -0.3),
        ("sheet", "(slab)a", "O", 0.9),
        ("sheet", "(slab)b", "O", 0.6),
    ]
    table, _ = export_table(tmp_path, rows)
    matches = table[table["site_name"].isin(site_names)]
    assert matches.groupby("surface_name")["formation_energy"].last().to_dict() == expected
    assert not table.duplicated(["surface_name", "site_name", "species_name"]).any()


@pytest.mark.parametrize(
    ("adsorbate", "formula", "expected"),
    [
        ("HCOO", None, "HCOO"),
        ("methoxy", None, "OCH3"),
        ("C(OH)2", "CH2O2", "C(OH)2"),
        ("my_first_radical", "OC3H7", "C3H7O"),
        ("C3H7O-1f2e", "OC3H7", "C3H7O"),
        ("I2", "NH", "HN"),  # a label, which CatMAP would take for iodine
        ("2CH", "C2H2", "C2H2"),
    ],
)
def test_species_name_is_the_adsorbates_formula(tmp_path, adsorbate, formula, expected):
    rows = [("Pt", "(111)", adsorbate, 0.4)]
    table, messages = export_table(tmp_path, rows, {adsorbate: formula})
    assert table.query("surface_name == 'Pt'")["species_name"].tolist() == [expected]
    assert (f"{adsorbate} is {expected}" in "".join(messages)) == (adsorbate != expected)


def test_colliding_species_names_raise(tmp_path):
    rows = [("Pt", "(111)", "n propyl", 0.4), ("Pt", "(111)", "n+propyl", 0.1)]
    with pytest.raises(InputError, match=r"n propyl and n\+propyl would both be C3H7"):
        export_table(tmp_path, rows, {"n propyl": "C3H7", "n+propyl": "C3H7"})
    assert not list(tmp_path.iterdir())


def test_proton_electron_pair_is_a_gas_of_zero_energy(tmp_path):
    table, _ = export_table(tmp_path, [("Pt", "(111)", "H", -0.3)])
    [row] = table.query("species_name == 'pe'").to_numpy().tolist()
    assert row[:5] == ["None", "gas", "pe", 0.0, "[]"]


def test_unknown_format_error_lists_choices():
    with pytest.raises(InputError, match=r"--format katmap is unknown; use csv, catmap, .*extxyz"):
        ExportDestination.from_path(Path("energies.txt"), 1, "katmap")


@pytest.mark.parametrize("reaction", ["methanol", "oer", "co-oxidation"])
def test_every_species_of_a_reaction_is_written_with_its_correction(tmp_path, reaction):
    names = load_reaction(ReactionSettings(name=reaction)).species_names
    rows = [("Cu", "(211)", name, -1.0) for name in names]
    table, messages = export_table(tmp_path, rows, reaction=reaction)
    energies = table.query("surface_name == 'Cu'").set_index("species_name")["formation_energy"]
    assert sorted(energies.index) == sorted(names)
    if reaction == "methanol":
        assert energies["OCHO"] == pytest.approx(-1 + OCO_CORRECTION)
        assert energies["OH"] == -1
        assert "OCHO include the reaction's correction" in " ".join(messages)
    else:
        assert (energies == -1).all()


def test_omitted_barriers_are_reported(tmp_path):
    rows = [("Pt", "(111)", "H", -0.3)]
    schema = TABLE_SCHEMAS["transition_states"]
    barriers = pd.DataFrame(1, [0], list(schema.required_columns | schema.optional_columns))
    barriers.to_csv(tmp_path / "transition_states.csv", index=False)

    assert "omits the barriers" in export_table(tmp_path, rows)[1][-1]
    assert "omits the barriers" not in " ".join(export_table(tmp_path / "other", rows)[1])

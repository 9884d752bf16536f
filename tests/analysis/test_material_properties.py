"""Test that a table of energies keeps the material properties of the study that wrote it."""

from dataclasses import replace
from math import nan

import pandas as pd
import pytest

from aedflow.analysis.energy_table import read_energy_table
from aedflow.analysis.pipeline import analyze_screening
from aedflow.analysis.settings import AnalysisSettings
from aedflow.errors import InputError


@pytest.mark.slow
def test_reanalysis_of_configurations_gives_the_same_stability_table(tmp_path):
    path = tmp_path / "configurations.parquet"
    names = ["skinned", "bare", "bound", "Pt"]
    energies = [-0.2, -0.3, -0.4, -0.35]
    formulas = ["Pt3Y", "Pt3Y", "ZnPt3", "Pt"]
    pd.DataFrame(
        {"material": names, "formula": formulas, "adsorbate": "H", "model_energy": energies}
    ).assign(energy=energies).to_parquet(path)
    screening = read_energy_table(path)
    materials = screening.materials.assign(
        skin=["Pt", "", "", ""], formation_energy=[-0.95, -0.95, -0.6, nan]
    )
    settings = AnalysisSettings(reaction={"name": "her"})
    expected = analyze_screening(replace(screening, materials=materials), settings).tables
    assert expected["stability"]["failure_mode"].tolist() == ["unknown", "dissolution", "", ""]
    expected["configurations"].to_parquet(path)
    actual = analyze_screening(read_energy_table(path), settings).tables
    pd.testing.assert_frame_equal(actual["stability"], expected["stability"])


def test_formula_does_not_match_strained_material_in_table_or_its_reanalysis(tmp_path):
    path = tmp_path / "configurations.parquet"
    table = pd.DataFrame({"material": ["plain", "compressed"], "strain": ["", "-2%"]})
    table.assign(formula="Pt", adsorbate="H", energy=-0.3, model_energy=-0.3).to_parquet(path)
    settings = AnalysisSettings(references=["Pt"], resampling={"samples": 0})
    for _ in range(2):
        analysis = analyze_screening(read_energy_table(path), settings)
        assert analysis.references == ["plain"]
        assert analysis.tables["materials"]["strain"].tolist() == [0, -0.02]
        analysis.tables["configurations"].to_parquet(path)


@pytest.mark.parametrize(
    ("column", "cells", "expected_message"),
    [
        ("formation_energy", ["-0.3", "-0.4"], "'-0.4' differs from the material's first row"),
        ("formation_energy", ["-35", "-35"], "'-35' is beyond ±5"),
        ("strain", ["0", "2%"], "'2%' differs from the material's first row"),
        ("skin", ["Pt", ""], "'' differs from the material's first row"),
        ("skin", ["yes", "yes"], "'yes' is not one element's symbol"),
    ],
)
def test_invalid_cell_is_rejected(tmp_path, column, cells, expected_message):
    path = tmp_path / "energies.csv"
    table = pd.DataFrame({"material": "Pt3Y", "adsorbate": "H", "energy": -0.3, column: cells})
    table.to_csv(path, index=False)
    with pytest.raises(InputError, match=f"energies.csv.*the {column} {expected_message}"):
        read_energy_table(path)

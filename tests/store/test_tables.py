"""Tables round-trip exactly, and names stay text in a spreadsheet."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.synthetic_screening import EDGE_CASE_NAMES, make_synthetic_study, run_analysis

from aedflow.analysis.correction.residuals import merge_dft_samples
from aedflow.errors import InputError
from aedflow.store.tables import ANALYSIS_INDEX, TABLE_SCHEMAS, read_table, write_table


@pytest.fixture(scope="module")
def tables():
    study = make_synthetic_study([*EDGE_CASE_NAMES, "a", "b", "c"], with_failures=True)
    study.materials["note"] = "@here"
    rows = study.configurations
    rows.loc[(rows["facet"] == "(110)") & (rows["adsorbate"] == "OH"), "status"] = "desorbed"
    settings = {"references": ["=1+1"], "reaction": "methanol", "resampling": {"samples": 5}}
    uncorrected_study = replace(
        study, configurations=merge_dft_samples(rows, study.dft), needs_correction=True
    )
    timings = {
        "rule": "collect",
        "material": "=1+1",
        "seconds": 0.1,
        "cpu_seconds": 0.2,
        "memory_mb": 3,
    }
    interactions = {"material": "=1+1", "facet": "(111)", "adsorbate": "H", "interaction": 0.1}
    bulks = {"material": "=1+1", "formula": "Cu", "lattice_source": "model"}
    bulks |= dict.fromkeys(["a", "b", "c"], 3.6) | dict.fromkeys(["alpha", "beta", "gamma"], 90.0)
    bulks["volume_per_atom"] = 3.6**3 / 4
    study_rows = {"timings": timings, "interactions": interactions, "bulks": bulks}
    study_rows["refinement"] = {"material": "=1+1", "facet": "(111)", "adsorbate": "H", "start": 2}
    study_rows["refinement"] |= {"status": "kept", "model_energy": -0.1, "relaxed_energy": -0.3}
    study_rows["transition_states"] = {"material": "=1+1", "facet": "(111)", "step": "H2 → 2 *H"}
    study_rows["transition_states"] |= {"status": "verified", "source": "model", "energy": 0.5}
    study_rows["transition_states"] |= {"barrier": 0.5, "imaginary_frequency": 900.0}
    study_tables = {name: pd.DataFrame([row]) for name, row in study_rows.items()}
    return run_analysis(uncorrected_study, **settings).tables | study_tables


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLE_SCHEMAS)
def test_table_round_trips_exactly(tables, name, tmp_path):
    write_table(tmp_path, name, tables[name])
    pd.testing.assert_frame_equal(
        read_table(tmp_path, name),
        tables[name],
        check_exact=True,
        check_dtype=False,
        check_index_type=False,
        check_column_type=False,
    )


@pytest.mark.parametrize("name", ["materials", "distances", "candidates"])
def test_csv_escapes_formulas_and_numeric_names(tables, name, tmp_path):
    write_table(tmp_path, name, tables[name])
    with (tmp_path / f"{name}.csv").open(newline="", encoding="utf-8") as stream:
        cells = {cell for row in csv.reader(stream) for cell in row}
    assert {"'=1+1", "'NaN", "'001"} <= cells
    assert not [cell for cell in cells if cell.startswith(("=", "+", "@"))]


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("=+-'\",; \t\r\n01.eNaé", min_size=1), min_size=1, max_size=4, unique=True))
def test_arbitrary_names_round_trip(tmp_path_factory, names):
    directory = tmp_path_factory.mktemp("names")
    write_table(directory, "distances", pd.DataFrame(np.eye(len(names)), names, names))
    write_table(directory, "features", pd.DataFrame({"material": names, "formula": ""}))
    assert list(read_table(directory, "distances").columns) == names
    assert read_table(directory, "features")["material"].tolist() == names


def test_material_named_material_round_trips(tmp_path):
    names = ["material", "Cu"]
    expected = pd.DataFrame([[0, 0.1], [0.1, 0]], names, names)
    write_table(tmp_path, "distances", expected)
    pandas_table = pd.read_csv(tmp_path / "distances.csv", index_col=0)
    for actual in (pandas_table, read_table(tmp_path, "distances")):
        assert actual.to_dict() == expected.to_dict()


def test_missing_table_and_newer_format_raise(tables, tmp_path):
    with pytest.raises(InputError, match="no such table"):
        read_table(tmp_path, "materials")
    write_table(tmp_path, "materials", tables["materials"])
    (tmp_path / ANALYSIS_INDEX).write_text('{"format_version": 999}')
    with pytest.raises(InputError, match="newer"):
        read_table(tmp_path, "materials")

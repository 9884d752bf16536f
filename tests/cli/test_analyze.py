"""`aedflow analyze` on tables in the formats that users save."""

import subprocess
import sys

import pandas as pd
import pytest
from support.commands import run_aedflow
from support.synthetic_screening import make_alloy_names, make_synthetic_study, run_analysis

from aedflow.analysis.energy_table import read_energy_table
from aedflow.errors import InputError
from aedflow.store.tables import read_table, write_table

HEADER = "material,adsorbate,energy\n"
VALID_CSV = HEADER + "Cu,H,-0.25\nNaN,OCH3,-1.234\n001,H,0.5\n"


def write_file(tmp_path, text, name="energies.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", "   "),
        VALID_CSV.replace(",", ";").replace(".", ","),
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        VALID_CSV.replace("\n", ",\n,,\n\n"),
        '"Run of May, 5" wide\n\n' + VALID_CSV.replace(HEADER, " Material , ADSORBATE,Energy\n"),
        VALID_CSV.replace("NaN", HEADER + "NaN"),
        VALID_CSV.replace("energy", "Energy (eV)"),
        VALID_CSV.replace("energy", "adsorption_energy"),
        ',energy,note,adsorbate,material\n0,"−0,25","a, b",*H,Cu\n'
        '1,"-1,234 eV",,OCH₃*,NaN\n2,5E-1,,H,001',
    ],
)
def test_format_variants_yield_identical_energies(tmp_path, text):
    rows = read_energy_table(write_file(tmp_path, text)).configurations
    assert rows[["material", "adsorbate", "energy"]].to_numpy().tolist() == [
        ["Cu", "H", -0.25],
        ["NaN", "OCH3", -1.234],
        ["001", "H", 0.5],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("material,energy\nCu,1\n", "no header .* line 1 lacks adsorbate"),
        (VALID_CSV.replace("energy", "energy (kJ/mol)"), "kJ/mol.* must be in eV"),
        ("material,adsorbate,energy,adsorption_energy\nCu,H,-9,1\n", "duplicate column name"),
        ("material,adsorbate,energy,wulff_share\nCu,H,0,-1\n", "is negative"),
        ("material,adsorbate,energy,weight\nCu,H,0,0\n", "line 2: the weight '0' is not positive"),
        (VALID_CSV + "Cu,H.,0.1\n", "also spelled 'H'"),
        (HEADER, "no rows"),
        (HEADER + "Cu,H,-0,25\n", "line 2: more cells"),
        (VALID_CSV + "Cu,H,1,,,,,,,,2\n", "line 5"),
        (VALID_CSV + 'Cu,H,"1,234"\n', "line 5: the energy '1,234' has a comma"),
        ("title\n" + VALID_CSV + "\nCu,H,high\n", "line 7: the energy 'high' is not a number"),
        (VALID_CSV + "Cu,H,inf\n", "not a number"),
        (VALID_CSV + "Cu,H,-48.2\n", "in eV"),
        (VALID_CSV + ",H,0.1\n", "line 5: the material '' is empty"),
        (VALID_CSV + "CU,H,0.1\n", "also spelled 'Cu'"),
        (HEADER + "Cu,H,\n", "no row has"),
        ("material,adsorbate,energy,status\nCu,H,0,done\n", "the status 'done'"),
        ("material,adsorbate,energy,status\nCu,H,,kept\n", "is missing"),
        ("material,adsorbate,energy,probability\nCu,H,0,1\n", "histogram"),
    ],
)
def test_invalid_table_raises_with_filename_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"energies.csv.*{message}"):
        read_energy_table(write_file(tmp_path, text))


def test_weight_defaults_to_one_and_site_columns_are_kept(tmp_path):
    text = "material,adsorbate,energy,weight,bonded_to,coordination\nCu,H,0,0.5,Cu3,9\nCu,H,1,,,\n"
    rows = read_energy_table(write_file(tmp_path, text)).configurations
    assert rows[["weight", "bonded_to"]].to_numpy().tolist() == [[0.5, "Cu3"], [1, ""]]
    assert rows["coordination"][0] == 9
    assert read_energy_table(write_file(tmp_path, VALID_CSV)).configurations["weight"].tolist() == [
        1,
        1,
        1,
    ]


def test_corrupt_parquet_file_raises(tmp_path):
    with pytest.raises(InputError, match="can't be read as a Parquet"):
        read_energy_table(write_file(tmp_path, VALID_CSV, "energies.parquet"))


def test_missing_energy_has_status_failed(tmp_path):
    rows = read_energy_table(
        write_file(tmp_path, VALID_CSV + "Cu,H,\nCoS,H,NaN\nCOs,H,1\n")
    ).configurations
    assert rows["status"].tolist()[3:] == ["failed", "failed", "kept"]


@pytest.mark.parametrize("weighting", ["configurations", "sites", "wulff"])
def test_exported_configurations_reproduce_distances(tmp_path, weighting):
    study = make_synthetic_study(make_alloy_names(6), with_failures=True)
    tables = run_analysis(study, aed={"weighting": weighting}).tables
    write_table(tmp_path, "configurations", tables["configurations"])
    reanalysis = run_analysis(
        read_energy_table(tmp_path / "configurations.parquet"), aed={"weighting": weighting}
    )
    pd.testing.assert_frame_equal(reanalysis.tables["distances"], tables["distances"])


@pytest.mark.slow
def test_analyze_ranks_candidates_and_replaces_previous_output(tmp_path):
    table = write_file(tmp_path, HEADER + "CuZn,H,0\nZnRh,H,0.2\nPdZn,H,-0.1\nPdZn,OH,1\n")
    output_directory = tmp_path / "out"
    options = ["--reference", "ZnCu,Ni", "--tested", "Zn-Pd", "--window", "*H=-0.15:0"]
    result = run_aedflow(
        "analyze",
        table,
        "--out",
        output_directory,
        *options,
        "--threshold",
        "0.15",
        "--adsorbate",
        "H",
    )
    assert str(output_directory / "report.html") in result.stdout
    assert "The reference Ni is not among" in result.stderr
    columns = ["material", "rank", "tested", "window_H"]
    rows = read_table(output_directory, "candidates")[columns].to_numpy().tolist()
    assert rows == [["PdZn", 1, True, 1], ["ZnRh", 2, False, 0]]
    assert read_table(output_directory, "materials")["cluster"].nunique() == 2

    run_aedflow("analyze", table, "--out", output_directory, "--distance", "shape")
    assert not read_table(output_directory, "distances").to_numpy().any()


@pytest.mark.parametrize(
    ("existing_filename", "name", "message"),
    [
        ("study.json", "energies.csv", "a study's results"),
        ("facets.csv", "energies.csv", "did not write"),
        ("analysis.json", "energies.csv", "did not write"),
        ("notes.txt", "materials.csv", "would be overwritten"),
    ],
)
def test_analyze_never_overwrites_user_files(tmp_path, existing_filename, name, message):
    table = write_file(tmp_path, VALID_CSV, name)
    write_file(tmp_path, "mine", existing_filename)
    with pytest.raises(InputError, match=message):
        run_aedflow("analyze", table, "--out", tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        name: VALID_CSV,
        existing_filename: "mine",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--window", "H=1"], "in the form"),
        (["--window", "H=1:0"], "low < high"),
        (["--window", "CO=0:1"], "CO is not among"),
        (["--distance", "cosine"], "--distance: .*'shape'"),
        (["--barrier-choice", "computed"], "needs a --reaction"),
        (["--barrier-choice", "auto", "--reaction", "her"], "rows in transition_states.csv"),
        (["--bin-width", "0"], "--bin-width"),
        (["--weighting", "wulff"], "energies.csv: .*wulff_share"),
        (["--adsorbate", "CO"], "no energies of CO"),
    ],
)
def test_invalid_option_raises_before_writing_output(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_aedflow("analyze", write_file(tmp_path, VALID_CSV), "--out", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_imports_do_not_load_heavy_libraries():
    code = (
        "import sys, aedflow.cli.analyze, aedflow.analysis.settings;"
        "assert 'numpy' not in sys.modules;"
        "import aedflow.report.writer;"
        "assert not {'torch', 'snakemake'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

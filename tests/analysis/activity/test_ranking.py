"""Rates and their tables, compared with manual calculations and public DFT energies."""

from dataclasses import replace

import ase.db
import numpy as np
import pandas as pd
import pytest
from ase.units import kB
from support.commands import run_aedflow
from support.rate_tables import compute_activity_table, make_energy_table
from support.reference_data import get_reference_data_path
from support.synthetic_screening import (
    make_alloy_names,
    make_screening,
    make_synthetic_study,
    run_analysis,
)

from aedflow.analysis.activity import site_rates
from aedflow.analysis.energy_table import read_energy_table
from aedflow.errors import InputError
from aedflow.kinetics.steady_state import solve_steady_states
from aedflow.report.text.caveats import collect_caveats
from aedflow.store.tables import read_table, write_table
from aedflow.thermo.gases import compute_formation_free_energy
from aedflow.thermo.reaction import load_reaction
from aedflow.thermo.settings import ReactionSettings


@pytest.mark.slow
def test_orr_overpotentials_match_manual_calculation():
    """The table's free energies exclude solvation and are relative to water vapor."""
    liquid, volts = compute_formation_free_energy("H2O(l)", 298.15), 1.2291

    def remove_solvation(ooh, o, oh):
        return {"OOH": ooh + 0.35 + 2 * liquid, "O": o + liquid, "OH": oh + 0.5 + liquid}

    rows = make_energy_table(
        ideal=remove_solvation(3 * volts, 2 * volts, volts),
        Pt=remove_solvation(4, 1.6, 0.8),
        Au=remove_solvation(4.6, 2.8, 1.4),
    )
    result = compute_activity_table(rows, "orr")
    assert result["limit"].to_dict() == pytest.approx(
        {"ideal": 0, "Pt": volts - 0.8, "Au": 4.6 - 3 * volts}, abs=1e-3
    )
    assert result.loc["Pt", "free_energy_OH"] == pytest.approx(0.8)
    assert result.loc["Pt", "binding"] == "strong"
    assert result.loc["Au", ["binding", "limiting_step", "covered_by"]].tolist() == [
        "weak",
        "O2 + H+ + e- → *OOH",
        "nothing",
    ]
    assert result.index.tolist() == ["ideal", "Pt", "Au"]
    assert result["overpotential"].equals(result["limit"])


def test_potential_shifts_diagram_but_not_overpotential():
    rows = make_screening(make_energy_table(Pt={"H": -0.1}))
    tables = run_analysis(rows, reaction={"name": "her", "potential": -0.3}).tables
    assert tables["diagrams"]["free_energy"].tolist() == pytest.approx([0, -0.4, -0.6])
    assert tables["activity"]["limit"].tolist() == pytest.approx([0.1])


def test_thermal_rate_matches_langmuir_hinshelwood_solution(tmp_path):
    """One slow surface step between two fast adsorptions, without interactions."""
    (path := tmp_path / "reaction.yaml").write_text(
        "temperature: 500\npressures: {CO: 2, O2: 1, CO2: 0.01}\nsteps:\n"
        "  - CO <-> CO*\n  - {step: O2 <-> 2 O*, barrier: 0}\n"
        "  - {step: CO* + O* -> CO2, barrier: 1.5}\n"
    )
    reaction, kt = load_reaction(ReactionSettings(file=path)), kB * 500
    co, o2 = map(reaction.compute_chemical_potential, ("CO", "O2"))
    rows = make_energy_table(Pt={"CO": co - kt * np.log(6), "O": o2 / 2 - kt * np.log(3)})
    tables = run_analysis(make_screening(rows.assign(interaction=0.0)), reaction=str(path)).tables
    coverages = tables["coverages"].set_index("species")["coverage"]
    assert coverages.to_dict() == pytest.approx({"CO": 0.6, "O": 0.3}, rel=1e-3)
    [facet] = tables["activity"].to_dict("records")
    assert facet["limit"] == pytest.approx(1.5 - kt * np.log(0.6 * 0.3), abs=1e-4)
    assert facet["turnover_frequency"] == pytest.approx(
        1.04183e13 * np.exp(-facet["limit"] / kt), rel=1e-4
    )
    assert facet["order_CO"] == pytest.approx(1 - 2 * 0.6, abs=1e-3)
    assert facet["order_O2"] == pytest.approx(0.5 - 0.3, abs=1e-3)
    assert (facet["covered_by"], facet["limiting_step"]) == ("*CO", "*CO + *O → CO2")
    assert tables["rate_control"]["degree_of_rate_control"].max() == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_derivatives_are_those_of_the_averaged_rate():
    study = make_synthetic_study(make_alloy_names(2), facets=2)
    study.configurations["energy"] += study.configurations["adsorbate"].map(
        {"H": 0, "OH": 0.2, "OCHO": 0.3, "OCH3": 0.5}
    )

    def compute_facets(**conditions):
        reaction = {"name": "methanol", "pressures": {"CH3OH": 1e-9, "CO2": 10}} | conditions
        facets = run_analysis(study, reaction=reaction).activity.facets
        return facets.set_index(["material", "facet"]).sort_index()

    facets = compute_facets()
    assert len(facets) == 4
    warmer = compute_facets(temperature=500.5)["log_rate"] - facets["log_rate"]
    expected = kB * 500 * 500.5 * np.log(10) * warmer / 0.5
    assert facets["apparent_activation_energy"].tolist() == pytest.approx(expected, abs=0.01)
    denser = compute_facets(pressures={"CH3OH": 1e-9, "CO2": 10.1})["log_rate"] - facets["log_rate"]
    assert facets["order_CO2"].tolist() == pytest.approx(denser / np.log10(1.01), abs=0.01)


def test_interactions_come_from_study_or_table_or_typical_values():
    rows = make_energy_table(Pt={"H": -0.3}, Ni={"H": -0.3})
    rows = pd.concat([rows, rows[:1].assign(facet="(100)")], ignore_index=True)
    computed = rows[:1].assign(interaction=0.6)
    for screening, source in [
        (make_screening(rows, interactions=computed), "computed"),
        (make_screening(rows.assign(interaction=[0.6, np.nan, np.nan])), "table"),
    ]:
        table = run_analysis(screening, reaction="her").tables["coverages"]
        assert table["material"].tolist() == ["Pt", "Pt", "Ni"]
        assert table["interaction_source"].tolist() == [source, source, "typical"]
        assert table["interaction"].tolist() == pytest.approx([0.6, 0.6, 0.28])
        assert table["coverage"][0] < table["coverage"][2] - 0.2


def test_fixed_interaction_is_reported_instead_of_the_column():
    rows = make_energy_table(Pt={"OOH": 4.3, "O": 1.6, "OH": 1.2}).assign(interaction=0.4)
    table = run_analysis(make_screening(rows), reaction="orr").tables["coverages"]
    assert table.set_index("species")["interaction"].to_dict() == {"OOH": 0, "O": 0.4, "OH": 0}


def test_unsolved_facet_is_reported_and_its_material_is_not_ranked(monkeypatch):
    def solve_with_failure(network, cases, initial_log_coverages):
        energies = np.where(cases.adsorbate_energies > 0.4, np.nan, cases.adsorbate_energies)
        cases = replace(cases, adsorbate_energies=energies)
        return solve_steady_states(network, cases, initial_log_coverages)

    monkeypatch.setattr(site_rates, "solve_steady_states", solve_with_failure)
    rows = make_energy_table(Pt={"H": -0.1}, Au={"H": 0.5})
    rows = pd.concat([rows, rows[:1].assign(material="Au", facet="(100)")], ignore_index=True)
    resampling = {"samples": 10, "model_error": 0.05}
    tables = run_analysis(make_screening(rows), reaction="her", resampling=resampling).tables
    assert tables["activity"]["status"].tolist() == ["ok", "ok", "unsolved"]
    materials = tables["materials"].set_index("material")
    assert materials["activity_rank"].isna().tolist() == [False, True]
    assert "steady state" in materials.loc["Au", "activity_note"]


def test_material_that_consumes_the_product_is_not_ranked():
    """In a feed without CO, methanol decomposes faster than CO2 forms it."""
    rows = make_energy_table(Pt={"H": -0.3, "OH": 1.0, "OCHO": 0.0, "OCH3": -0.9, "CO": -1.2})
    reaction = {"name": "methanol", "pressures": {"CO": 1e-6, "CH3OH": 1}}
    tables = run_analysis(
        make_screening(rows.drop(columns="free_energy")), reaction=reaction
    ).tables
    assert tables["activity"]["status"].tolist() == ["consumes product"]
    assert tables["activity"]["turnover_frequency"][0] < 0
    assert tables["materials"]["activity_rank"].isna().all()
    sources = tables["coverages"].set_index("species")["source"]
    assert (sources["CO"], sources["HCOOH"]) == ("table", "scaling relation")


@pytest.mark.slow
def test_further_species_change_the_rate_but_not_the_aeds(tmp_path):
    rows = make_synthetic_study(["Cu", "Pt"], facets=1).configurations
    carbonyl = rows[rows["adsorbate"] == "H"].assign(adsorbate="CO", energy=-3.0)
    pd.concat([rows, carbonyl]).to_csv(tmp_path / "energies.csv")
    options = ["--reaction", "methanol", "--samples", "0"]
    run_aedflow("analyze", tmp_path / "energies.csv", "--out", tmp_path / "out", *options)
    assert set(read_table(tmp_path / "out", "aed")["adsorbate"]) == set(rows["adsorbate"])
    assert set(read_table(tmp_path / "out", "activity")["covered_by"]) == {"*CO"}


@pytest.mark.parametrize("reaction", ["her", "methanol"])
def test_study_without_usable_materials_has_empty_tables(reaction):
    study = make_synthetic_study(["Cu", "Pt"], facets=1)
    study.materials["status"] = "failed"
    tables = run_analysis(study, reaction=reaction, resampling={}).tables
    assert [len(tables[name]) for name in ("activity", "coverages", "rate_control")] == [0] * 3
    assert tables["materials"]["activity_rank"].isna().all()


def test_step_facets_are_inferred_from_names_and_reported():
    steps = ["211", "(211)a", "fcc211", "Ru(2,1,1)", "hcp(11−20)", "B5 Step"]
    terraces = ["", "(111)", "fcc(100)", "0001", "(111) 2x2", "slab 234"]
    flat = make_energy_table(Ru={"H": 1, "N": 0.3, "NH": 0.3, "NH2": 0.3})
    rows = pd.concat([flat.assign(facet=name) for name in steps + terraces], ignore_index=True)
    inferred = run_analysis(make_screening(rows), reaction="ammonia")
    assert set(inferred.activity.facets.query("facet_kind == 'step'")["facet"]) == set(steps)
    assert "6 of 12 facets taken to be steps" in [
        caveat.title for caveat in collect_caveats(inferred)
    ]
    stated = run_analysis(make_screening(rows.assign(facet_kind="step")), reaction="ammonia")
    assert not any("taken to be" in caveat.title for caveat in collect_caveats(stated))


def test_free_energy_is_imputed_from_most_similar_site():
    rows = pd.DataFrame(
        [
            ("Cu", "(111)", "fcc", "800 800 1000"),
            ("Cu", "(111)", "top", "-90 60 1900"),
            ("Cu", "(211)", "top", ""),
            ("Cu", "(211)", "fcc", ""),
            ("Ag", "(111)", "fcc", ""),
        ],
        columns=["material", "facet", "binding_site", "frequencies"],
    ).assign(adsorbate="H", energy=0.0, bonded_to="Cu", bound_by="H", free_energy=9.0, start=0)
    screening = make_screening(rows)
    fcc, top, *others = run_analysis(screening, reaction="her").activity.free_energies.values
    assert fcc == pytest.approx(0.18, abs=0.01)
    assert others == pytest.approx([top, fcc, (top + fcc) / 2])
    rows.loc[0, "frequencies"] = "800 1000"
    with pytest.raises(InputError, match="H has 3 frequencies on a surface, but 2 are given"):
        run_analysis(make_screening(rows), reaction="her")


def test_facet_with_missing_adsorbate_has_no_rate():
    rows = make_energy_table(Pt={"OOH": 4.3, "O": 1.6, "OH": 1.2})
    rows = pd.concat([rows, rows[1:].assign(facet="(100)")], ignore_index=True)
    result = compute_activity_table(rows, "orr").set_index("facet")
    assert result["missing"].to_dict() == {"(111)": "", "(100)": "OOH"}
    assert result["limit"].isna().tolist() == [False, True]


@pytest.mark.slow
def test_public_dft_energies_reproduce_her_volcano(tmp_path):
    database = ase.db.connect(get_reference_data_path("adsorption/cheat_rpbe.db"))
    rows = [(row.element, "H", row.e) for row in database.select(ads="H")]
    pd.DataFrame(rows, columns=["material", "adsorbate", "energy"]).to_csv(tmp_path / "h.csv")
    options = "--reaction her --reference Pt --model-error 0.05"
    result = run_aedflow("analyze", tmp_path / "h.csv", "--out", tmp_path / "out", *options.split())
    assert "Typical frequencies for *H" in result.output
    binding = read_table(tmp_path / "out", "activity").set_index("material")["binding"]
    assert set(binding[["Ag", "Au"]]) == {"weak"}
    assert set(binding[["Ni", "Co", "Ru"]]) == {"strong"}
    ranked = read_table(tmp_path / "out", "candidates").set_index("material")
    assert ranked.loc["Ir", "activity_rank_high"] < ranked.loc["Au", "activity_rank_low"]
    assert ranked.loc["Ir", "activity_rank_low"] < ranked.loc["Ir", "activity_rank_high"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--reaction ammonia", "ammonia needs N, NH, NH2, but the adsorbates are H"),
        ("--reaction ammonia --pressure NH3=90", "runs backwards"),
        ("--reaction her --pressure H2", "--pressure H2: expected GAS=PRESSURE"),
        ("--reaction her --pressure H2=0", "--pressure: .*greater than 0"),
        ("--reaction her --temperature 25", "--temperature: .*200"),
        ("--reaction haber", "--reaction: haber is none of ammonia"),
        ("--reaction absent.yaml", "absent.yaml: no such file"),
        ("--barriers absent.csv", "requires a reaction"),
        ("--reaction her --barriers absent.csv", "^absent.csv: no such file"),
        ("--seed-error -1", "--seed-error: .*0"),
        ("--potential 0", "need a --reaction"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, message):
    (tmp_path / "h.csv").write_text("material,adsorbate,energy\nPt,H,-0.3\n")
    with pytest.raises(InputError, match=message):
        run_aedflow("analyze", tmp_path / "h.csv", "--out", tmp_path / "out", *options.split())


def test_activity_uses_corrected_energy_and_uncertainty():
    rows = make_energy_table(**{f"m{i}": {"H": -0.5 + 0.1 * i} for i in range(10)})
    rows = rows.assign(free_energy=rows["energy"] + 0.2, dft_energy=rows["energy"] + 0.15)
    screening = replace(make_screening(rows), needs_correction=True)
    result = run_analysis(screening, reaction="her", resampling={"samples": 50}).tables["materials"]
    assert result["limit"].tolist() == pytest.approx((rows["dft_energy"] + 0.2).abs(), abs=0.02)
    assert result["activity_rank_low"].notna().all()


@pytest.mark.slow
def test_stored_configurations_reproduce_activity_at_other_temperature(tmp_path):
    study = make_synthetic_study(make_alloy_names(5))
    rows = study.configurations
    rows["frequencies"] = np.where((rows["adsorbate"] == "H") & (rows["start"] == 0), "7 8 900", "")
    rows["copies"], rows["facet_kind"] = 2.0, "step"
    write_table(
        tmp_path, "configurations", run_analysis(study, reaction="her").tables["configurations"]
    )
    hot_reaction = {"name": "her", "temperature": 360}
    reanalyzed = run_analysis(
        read_energy_table(tmp_path / "configurations.parquet"), reaction=hot_reaction
    )
    expected = run_analysis(study, reaction=hot_reaction)
    # That column refers to a structure in the store, which a table of energies does not have.
    pd.testing.assert_frame_equal(
        reanalyzed.tables["activity"].drop(columns="responsible_start"),
        expected.tables["activity"].drop(columns="responsible_start"),
    )
    best = expected.tables["materials"].merge(
        expected.tables["facets"],
        left_on=["material", "best_facet"],
        right_on=["material", "facet"],
    )
    assert best["best_facet_share"].tolist() == best["wulff_share"].tolist()


@pytest.mark.slow
def test_free_energies_from_default_frequencies_are_not_stored(tmp_path):
    study = make_synthetic_study(make_alloy_names(3))
    hot_reaction = {"name": "her", "temperature": 500}
    room_temperature_rows = run_analysis(study, reaction="her").tables["configurations"]
    write_table(tmp_path, "configurations", room_temperature_rows)
    reanalyzed = run_analysis(
        read_energy_table(tmp_path / "configurations.parquet"), reaction=hot_reaction
    )
    expected = run_analysis(study, reaction=hot_reaction).activity.facets["limit"]
    assert reanalyzed.activity.facets["limit"].tolist() == pytest.approx(expected.tolist())


def test_scaling_fit_finds_slopes_and_outlier():
    line = {
        f"m{i}": {"OH": energy, "O": 2 * energy, "OOH": energy + 3.2}
        for i, energy in enumerate(np.arange(20) / 10)
    }
    line["m9"]["OOH"] -= 0.6
    result = run_analysis(make_screening(make_energy_table(**line)), reaction="orr").activity
    assert result.scaling.slopes == pytest.approx([1, 2, 1], abs=0.02)
    assert result.facets["material"][result.scaling.is_outlier.any(axis=1)].tolist() == ["m9"]
    volcano_rates = np.interp(result.facets["free_energy_OH"], *result.scaling.volcano_curves[""])
    is_on_line = result.facets["material"] != "m9"
    assert volcano_rates[is_on_line] == pytest.approx(
        result.facets["log_rate"][is_on_line], abs=0.05 / (kB * 298.15 * np.log(10))
    )

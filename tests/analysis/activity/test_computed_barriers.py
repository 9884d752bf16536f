"""Computed transition states in the rate model, compared with manual calculations."""

import numpy as np
import pandas as pd
import pytest
from ase.units import kB
from support.rate_tables import make_ammonia_rows
from support.synthetic_screening import make_screening, run_analysis

from aedflow.analysis.activity.transition_states import clear_barrier_choice
from aedflow.analysis.settings import KineticsSettings
from aedflow.kinetics.barriers import compute_step_energies
from aedflow.store.tables import write_table
from aedflow.store.transition_states import read_transition_state_table
from aedflow.thermo.gases import compute_reference_thermal_correction
from aedflow.thermo.harmonic import compute_vibrational_free_energy

pytestmark = pytest.mark.slow

STEP = "N2 → 2 *N"
LINE_BARRIER = 2.33  # eV, on a terrace that binds N with 0 eV
FREQUENCIES = [100, 300, 400, 500, 600]
ACCURATE_MODEL = {"name": "uma-s-1p2", "task": "oc20"}


def make_row(material, energy, **columns):
    row = {"material": material, "facet": "(111)", "step": STEP, "status": "verified", "reason": ""}
    row |= {"formula": "N2", "model_energy": energy, "imaginary_frequency": 500.0}
    row |= {"frequencies": " ".join(map(str, FREQUENCIES)), "bond": "0 1", "store_file": ""}
    row |= {"binding_site": "hollow", "bonded_to": "Ru4", "bound_by": "N2", "coordination": 9.0}
    row |= dict.fromkeys(["dft_energy", "gain", "gain_uncertainty"], np.nan) | {"force_calls": 1}
    return row | columns


def analyze_rows(rows, model=ACCURATE_MODEL, configurations=None, **settings):
    if configurations is None:
        names = ["Ru", "Rh", "Pt", "Ir", "Os"]
        configurations = pd.concat([make_ammonia_rows(name, "(111)") for name in names])
    screening = make_screening(
        configurations.reset_index(drop=True),
        transition_states=pd.DataFrame(rows) if len(rows) else None,
        provenance={"model": model},
    )
    return run_analysis(screening, **{"reaction": "ammonia"} | settings)


def get_log_rates(analysis):
    return analysis.tables["activity"].set_index("material")["log_rate"]


def test_free_energy_enters_rate_and_other_materials_get_median_offset():
    rows = [make_row("Ru", 2.0), make_row("Rh", 2.1), make_row("Pt", 2.5)]
    analysis = analyze_rows(rows)

    model = analysis.activity.model
    energies = compute_step_energies(model.reaction, model.surfaces, None).transition_states[:, 0]
    thermal = compute_vibrational_free_energy(FREQUENCIES, 700)
    thermal -= compute_reference_thermal_correction("NN", 700)
    assert energies == pytest.approx(np.array([2.0, 2.1, 2.5, 2.1, 2.1]) + thermal)
    log_rates = get_log_rates(analysis)
    expected = 0.5 / (kB * 700 * np.log(10))
    assert log_rates["Ru"] - log_rates["Pt"] == pytest.approx(expected, abs=0.01)
    table = analysis.tables["transition_states"]
    assert table["barrier"].tolist() == pytest.approx([2.0, 2.1, 2.5])
    assert table["estimated_barrier"].tolist() == pytest.approx([LINE_BARRIER] * 3)
    sources = analysis.tables["rate_control"].query("step == @STEP").set_index("material")["source"]
    assert sources[["Ru", "Os"]].tolist() == ["computed", "calibrated scaling line"]


def test_volcano_curve_follows_median_offset_of_computed_barriers():
    shifts = {"Ru": 0.0, "Rh": 0.1, "Pt": 0.2, "Ir": 0.3}
    configurations = pd.concat([make_ammonia_rows(name, "(111)") for name in shifts])
    configurations["energy"] += configurations["material"].map(shifts)
    estimated, computed = (
        analyze_rows(rows, configurations=configurations) for rows in ([], [make_row("Ru", 1.8)])
    )

    rate_change = get_log_rates(computed)["Pt"] - get_log_rates(estimated)["Pt"]
    [before], [after] = (
        analysis.activity.scaling.volcano_curves.values() for analysis in (estimated, computed)
    )
    assert rate_change > 2
    assert np.median(after[1] - before[1]) == pytest.approx(rate_change, abs=0.05)


def test_saddle_point_below_gas_is_reported_with_negative_barrier():
    table = analyze_rows([make_row("Ru", -0.4)]).tables["transition_states"]
    assert table.loc[0, ["energy", "barrier"]].tolist() == pytest.approx([-0.4, -0.4])


def test_activation_energy_matches_finite_difference_and_interval_contains_rate():
    rows = [make_row("Ru", 1.7, frequencies="50 50 60 70 80")]
    log_rates = [
        get_log_rates(analyze_rows(rows, reaction={"name": "ammonia", "temperature": value}))["Ru"]
        for value in (699, 701)
    ]
    analysis = analyze_rows(rows, resampling={"samples": 40})
    expected = kB * 700**2 * np.log(10) * (log_rates[1] - log_rates[0]) / 2
    activity = analysis.tables["activity"].set_index("material")
    assert activity.loc["Ru", "apparent_activation_energy"] == pytest.approx(expected, abs=0.005)
    ruthenium = analysis.tables["materials"].set_index("material").loc["Ru"]
    assert ruthenium["log_rate_low"] < ruthenium["log_rate"] < ruthenium["log_rate_high"] - 0.5


def test_failed_search_uses_line_and_no_barrier_uses_higher_state():
    rows = [
        make_row("Ru", np.nan, status="search failed", reason="no saddle"),
        make_row("Rh", np.nan, status="no barrier"),
    ]
    analysis = analyze_rows(rows)

    table = analysis.tables["transition_states"]
    assert table["barrier"].tolist() == pytest.approx([LINE_BARRIER, 0])
    assert table["source"].tolist() == ["scaling line", "model"]
    assert table["reason"][0] == "no saddle; the estimate is used"
    log_rates, expected = get_log_rates(analysis), get_log_rates(analyze_rows([]))
    assert log_rates[["Ru", "Pt"]].tolist() == pytest.approx(expected[["Ru", "Pt"]].tolist())
    assert log_rates["Rh"] > expected["Rh"] + 3


@pytest.mark.parametrize(
    ("model", "choice", "expected"),
    [
        ({"name": "7net-l3i5"}, "auto", LINE_BARRIER),
        ({"name": "unmeasured"}, "auto", LINE_BARRIER),
        ({"name": "unmeasured"}, "computed", 2.0),
        (ACCURATE_MODEL, "estimated", LINE_BARRIER),
    ],
)
def test_barrier_is_chosen_by_measured_error(model, choice, expected):
    analysis = analyze_rows([make_row("Ru", 2.0)], model, kinetics={"barriers": choice})
    [row] = analysis.tables["transition_states"].to_dict("records")
    assert (row["barrier"], row["computed_barrier"]) == pytest.approx((expected, 2.0))


def test_dft_samples_correct_other_transition_states_and_survive_reanalysis(tmp_path):
    energies = {"Ru": 1.3, "Rh": 1.5, "Pt": 1.9}
    rows = [make_row(name, value, dft_energy=value + 0.6) for name, value in energies.items()]
    analysis = analyze_rows([*rows, make_row("Ir", 1.6)], {"name": "7net-l3i5"})

    table = analysis.tables["transition_states"]
    assert table["source"].tolist() == ["dft", "dft", "dft", "corrected"]
    assert table["barrier"][:3].tolist() == pytest.approx([1.9, 2.1, 2.5])
    assert table["barrier"][3] == pytest.approx(2.2, abs=0.15)
    write_table(tmp_path, "transition_states", table)
    stored = read_transition_state_table(tmp_path)
    pd.testing.assert_frame_equal(stored, table, check_exact=True, check_dtype=False)
    reanalysis = analyze_rows(stored, {"name": "unmeasured"})
    pd.testing.assert_series_equal(get_log_rates(reanalysis), get_log_rates(analysis))


@pytest.mark.parametrize(
    ("stored_choice", "choice"), [("auto", "computed"), ("computed", "auto"), ("auto", "estimated")]
)
def test_reanalysis_with_new_barrier_choice_matches_study_with_that_choice(
    tmp_path, stored_choice, choice
):
    rows = [make_row("Ru", 2.0), make_row("Rh", np.nan, status="search failed", reason="a; b")]
    stored, expected = (
        analyze_rows(rows, {"name": "7net-l3i5"}, kinetics={"barriers": name})
        for name in (stored_choice, choice)
    )
    write_table(tmp_path, "transition_states", stored.tables["transition_states"])
    assert (
        stored.tables["transition_states"]["reason"][0]
        != expected.tables["transition_states"]["reason"][0]
    )

    cleared = clear_barrier_choice(read_transition_state_table(tmp_path))
    actual = analyze_rows(cleared, {"name": "unmeasured"}, kinetics={"barriers": choice})

    pd.testing.assert_frame_equal(
        actual.tables["transition_states"], expected.tables["transition_states"], check_dtype=False
    )
    pd.testing.assert_series_equal(get_log_rates(actual), get_log_rates(expected))


def test_stated_barriers_take_precedence(tmp_path):
    (tmp_path / "barriers.csv").write_text("material,step,barrier\nRu,N2 -> 2 N*,1.5\n")
    hydrogen = {"step": "H2 → 2 *H", "formula": "H2"}
    rows = [make_row("Ru", 2.0), make_row("Ru", 0.4, **hydrogen)]
    table = analyze_rows(rows, barriers=tmp_path / "barriers.csv").tables["transition_states"]
    assert table["source"].tolist() == ["table", "fixed"]
    assert table["barrier"].tolist() == pytest.approx([1.5, 0])
    assert not table["is_used"].any()


def test_transition_state_of_doped_facet_applies_to_dopant_sites():
    host = make_ammonia_rows("Ru1Cu", "(111)", weight=0.0).assign(
        energy=lambda rows: rows.energy + 1
    )
    configurations = pd.concat([host, make_ammonia_rows("Ru1Cu", "(111)", weight=1.0)])
    analysis = analyze_rows([make_row("Ru1Cu", 2.0)], configurations=configurations)
    sources = analysis.activity.model.barrier_sources[:, 0]
    assert sources.tolist() == ["calibrated scaling line", "computed"]
    assert analysis.tables["transition_states"]["estimated_barrier"][0] == pytest.approx(
        LINE_BARRIER
    )


@pytest.mark.parametrize("value", [-1, 1.5, True, "some"])
def test_rejects_invalid_leader_count(value):
    with pytest.raises(ValueError, match="must be a whole number from 0, all or auto"):
        KineticsSettings(transition_states=value)

"""Selection of DFT samples, fallbacks, and the validation status."""

import numpy as np
import pandas as pd
import pytest

from aedflow.dft.results import DftError
from aedflow.dft.validation import choose_samples, evaluate_with_fallback, get_validation_status


def make_kept_table(**energies):
    rows = [
        (adsorbate, f"({start % 2}11)", start, energy)
        for adsorbate, values in energies.items()
        for start, energy in enumerate(values)
    ]
    return pd.DataFrame(rows, columns=["adsorbate", "facet", "start", "energy"])


def make_validated_table(errors):
    table = choose_samples(
        make_kept_table(H=[0.1, 0.2, 0.3], OH=[1.0, 1.1, 1.2, 1.3]), full=len(errors) > 6
    )
    return table.assign(dft_energy=table["energy"] + errors, reason="")


def test_samples_are_three_real_configurations():
    table = make_kept_table(H=[0.4, -0.2, 0.1, 0.0], OH=[1.0], O=[3, 1, 2])
    samples = choose_samples(table, full=False)
    assert list(samples["sample"]) == ["min", "median", "max"] * 3
    assert list(samples["energy"]) == [-0.2, 0.0, 0.4, 1, 2, 3, 1.0, 1.0, 1.0]
    assert len(samples.merge(table)) == 9


def test_full_adds_each_other_configuration_once():
    table = make_kept_table(H=[0.4, -0.2, 0.1, 0.0, 0.3], OH=[1.0, 2.0])
    samples = choose_samples(table, full=True)
    assert list(samples.loc[samples["sample"] == "full", "energy"]) == [0.0, 0.3]
    standard_samples = samples[samples["sample"] != "full"].reset_index(drop=True)
    pd.testing.assert_frame_equal(standard_samples, choose_samples(table, full=False))


def test_ties_order_and_index_change_no_choice():
    table = make_kept_table(H=[0.0] * 5 + [1.0] * 4, OH=[2.0] * 3)
    for seed in range(5):
        shuffled = table.sample(frac=1, random_state=seed).set_axis([0] * len(table))
        shuffled = shuffled.astype({"adsorbate": pd.CategoricalDtype(["H", "O", "OH"])})
        assert (
            choose_samples(shuffled, True).values.tolist()
            == choose_samples(table, True).values.tolist()
        )


def test_empty_table_gives_no_samples_and_fails_validation():
    samples = choose_samples(make_kept_table(), full=True)
    assert samples.empty
    assert get_validation_status(samples.assign(dft_energy=[], reason=[]), 0.25)[0] == "failed"


def test_emae_is_the_mean_absolute_error_over_all_adsorbates():
    table = make_validated_table([0.6, -0.3, 0.0, 0.1, -0.1, 0.1])
    assert get_validation_status(table, 0.25) == ("passed", pytest.approx(0.2), "")
    assert get_validation_status(table, 0.15) == (
        "rejected",
        pytest.approx(0.2),
        "EMAE 0.200 eV exceeds 0.15 eV",
    )


@pytest.mark.parametrize("extra_error", [9.0, np.nan])
def test_extra_samples_of_full_validation_do_not_change_status(extra_error):
    assert get_validation_status(make_validated_table([0.1] * 6 + [extra_error]), 0.25) == (
        "passed",
        pytest.approx(0.1),
        "",
    )


@pytest.mark.parametrize("energy", [np.nan, np.inf, None])
def test_sample_without_energy_fails_validation(energy):
    table = make_validated_table([0.0] * 6).astype({"dft_energy": object})
    table.loc[4, ["dft_energy", "reason"]] = [energy, "VASP did not converge"]
    validation, emae, reason = get_validation_status(table, 0.25)
    assert (validation, np.isnan(emae)) == ("failed", True)
    assert reason == "1 of 6 DFT checks gave no energy; OH (median): VASP did not converge"
    assert get_validation_status(table, 0.25, "7net-0")[2].startswith("1 of 6 7net-0 checks")


def test_missing_sample_fails_validation():
    validation, _, reason = get_validation_status(
        make_validated_table([0.0] * 6).drop(index=2), 0.25
    )
    assert validation == "failed"
    assert "H (max): missing" in reason


def test_failed_sample_falls_back_to_nearest_in_energy():
    table, attempted = make_kept_table(H=[0.0, 0.1, 0.4, 0.5, 0.52, 0.9, 1.0]), []
    median = {"facet": "(111)", "start": 3, "energy": 0.5}

    def evaluate(sample):
        attempted.append(sample["start"])
        if sample["start"] in failing:
            raise DftError("no SCF")
        return {"dft_energy": sample["energy"] + 1}

    failing = {3}
    candidates = table.iloc[[1, 2, 4, 5]].assign(facet=["(100)", "(111)", "(111)", "(100)"])
    replaced = evaluate_with_fallback(median, candidates, evaluate)
    assert (replaced["start"], replaced["dft_energy"]) == (4, 1.52)
    assert "configuration 3, which failed: no SCF" in replaced["reason"]

    failing = {3, 4}  # as if their clean slab failed
    assert evaluate_with_fallback(median, candidates, evaluate)["facet"] == "(100)"
    failing = {3, 4, 1, 5}
    for subset in (candidates, candidates[:0]):
        with pytest.raises(DftError):
            evaluate_with_fallback(median, subset, evaluate)
    assert attempted == [3, 4, 3, 4, 1, 3, 4, 1, 3]

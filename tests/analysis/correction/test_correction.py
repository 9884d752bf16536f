"""The DFT correction: its linear algebra, calibration and robustness."""

from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import multivariate_normal
from support.synthetic_dft import (
    add_dft_samples,
    compute_mean_errors,
    correct_rows,
    make_biased_rows,
)
from support.synthetic_screening import make_alloy_names, make_screening, run_analysis
from typer.testing import CliRunner

from aedflow.analysis.correction import residuals
from aedflow.analysis.correction.correction import apply_correction, compute_uncertainties
from aedflow.analysis.correction.features import build_error_features
from aedflow.analysis.correction.gaussian_process import Posterior, TrainingSamples
from aedflow.analysis.correction.regression import regress_errors
from aedflow.analysis.correction.scale_fitting import MarginalLikelihood
from aedflow.analysis.correction.targets import compute_targets
from aedflow.analysis.energy_table import read_energy_table
from aedflow.analysis.lowest_energy import find_low_energy_anomalies
from aedflow.cli import app
from aedflow.errors import InputError
from aedflow.report.text.caveats import collect_caveats
from aedflow.store.tables import read_table

NAMES = make_alloy_names(8)


@pytest.fixture(scope="module")
def rows():
    return add_dft_samples(make_biased_rows(NAMES))


def run_analyze_command(*arguments):
    return CliRunner().invoke(app, ["analyze", *map(str, arguments)], catch_exceptions=False)


def test_posterior_matches_dense_gaussian_process():
    table = make_biased_rows(NAMES[:4], facets=2, sites=3)
    rng = np.random.default_rng(0)
    features = build_error_features(table, {}, np.linspace(0.5, 2, len(table)))
    points = rng.permutation(36)[:14]  # none of the last material
    samples = TrainingSamples(features, points, rng.normal(0, 0.3, 14), rng.uniform(0, 0.1, 14))
    scales, material_scales = features.prior_scales * 1.5, np.array([1, 2, 0.5, 1.3])
    is_local = np.arange(len(features.effect_indices)) >= features.shared_count
    point_scales = material_scales[features.material_indices]

    def compute_kernels(scales, point_scales):
        scaled = features.matrix.toarray() * scales[features.effect_indices]
        scaled *= np.where(is_local, point_scales[:, None], 1)
        prior = scaled @ scaled.T
        noise = (scales[-1] * point_scales * features.point_scales)[
            points
        ] ** 2 + samples.target_stds**2
        return prior, prior[np.ix_(points, points)] + np.diag(noise)

    def compute_log_likelihood(scales):
        kernel = compute_kernels(scales, np.ones(len(table)))[1]
        return multivariate_normal(cov=kernel).logpdf(samples.targets)

    prior, kernel = compute_kernels(scales, point_scales)
    gain = np.linalg.solve(kernel, prior[points]).T
    mean, covariance = gain @ samples.targets, prior - gain @ prior[points]
    posterior, all_points = Posterior(samples, scales, material_scales), np.arange(len(table))

    np.testing.assert_allclose(
        posterior.predict(all_points), [mean, covariance.diagonal()], atol=1e-9
    )
    log_likelihood, gradient = MarginalLikelihood(samples).compute_log_likelihood(scales)
    assert log_likelihood - 7 * np.log(2 * np.pi) == pytest.approx(compute_log_likelihood(scales))
    perturbed = [
        compute_log_likelihood(scales * np.exp(1e-6 * direction))
        for direction in np.eye(len(scales))
    ]
    np.testing.assert_allclose(
        gradient, (np.array(perturbed) - compute_log_likelihood(scales)) / 1e-6, atol=1e-4
    )
    others = np.linalg.solve(kernel[1:, 1:], kernel[1:, 0])
    expected = (
        samples.targets[0] - others @ samples.targets[1:],
        kernel[0, 0] - others @ kernel[0, 1:],
    )
    held_out_residuals, stds = posterior.compute_leave_one_out_residuals()
    assert (held_out_residuals[0], stds[0] ** 2) == pytest.approx(expected)
    coefficients = sparse.csr_array(rng.normal(size=(5, len(table))))
    noise_covariance = np.diag((scales[-1] * point_scales * features.point_scales) ** 2)
    np.testing.assert_allclose(
        posterior.compute_covariance(coefficients),
        coefficients @ (covariance + noise_covariance) @ coefficients.T,
        atol=1e-5,
    )
    draws = np.array(list(islice(posterior.generate_draws(all_points, rng), 3000)))
    posterior_stds = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=0) - mean) / posterior_stds).max() < 0.08
    assert (
        np.abs((np.cov(draws.T) - covariance) / np.outer(posterior_stds, posterior_stds)).max()
        < 0.1
    )


def test_unsampled_energies_are_corrected_and_lie_within_their_uncertainty(rows):
    result = correct_rows(rows)
    samples, others = result[result["dft_energy"].notna()], result[result["dft_energy"].isna()]
    before, after = compute_mean_errors(others)
    assert after < 0.06 < 0.2 < before
    assert 0.58 < ((others["energy"] - others["truth"]).abs() < others["uncertainty"]).mean() < 0.8
    np.testing.assert_allclose(samples["energy"], samples["dft_energy"], atol=1e-12)
    assert (samples["uncertainty"] == 0).all()


@pytest.mark.parametrize("count", [2, 48])
def test_draws_have_stated_uncertainty_with_or_without_correction(rows, count):
    dft_energies = rows["dft_energy"].dropna().head(count)
    screening = apply_correction(
        make_screening(rows.assign(dft_energy=dft_energies), needs_correction=True)
    )
    assert screening.correction.is_applied == (count > 2)
    row_indices = np.array([*range(len(rows) - 1, 0, -7), 5, 5])
    draws = np.array(list(screening.correction.sample_errors(row_indices, 1500, seed=0)))
    stated = screening.correction.std[row_indices]
    assert (screening.configurations["uncertainty"] >= screening.correction.std).all()
    np.testing.assert_allclose(np.sqrt((draws**2).mean(axis=0)), stated, rtol=0.1)
    assert (draws[:, -1] == draws[:, -2]).all()


@pytest.mark.slow
@pytest.mark.parametrize("outlier_shift", [0, 2])
@pytest.mark.parametrize(("count", "bias"), [(8, 0), (1, 0), (8, 1), (1, 1)])
def test_correction_never_increases_mean_error(count, bias, outlier_shift):
    for seed in range(3):
        table = add_dft_samples(make_biased_rows(NAMES[:count], bias, noise_std=0.05, seed=seed))
        table.loc[table["dft_energy"].dropna().index[seed], "dft_energy"] += outlier_shift
        before, after = compute_mean_errors(correct_rows(table))
        assert after <= before


@pytest.mark.parametrize("shift", [0.05, 0.2, -0.3, 0.45, 0.6, -2.0])
def test_uncertainty_is_smallest_bound_on_increase_of_aed_error(shift):
    std = 0.1
    # The second row is exact, and the third is in another AED.
    shifts, stds = np.array([shift, 5, 0]), np.array([std, 0, std])
    uncertainties = compute_uncertainties(
        shifts, stds, np.zeros(3), np.array([0, 0, 1]), np.ones(3)
    )
    true_shifts = shift + std * np.linspace(-3, 3, 601)
    max_increase = (np.abs(true_shifts - shift) - np.abs(true_shifts)).max()
    assert uncertainties == pytest.approx([max(max_increase, std), 0, std])


def test_gain_bias_grows_with_height_above_lowest_state_of_facet():
    table = pd.DataFrame({"facet": ["(111)", "(111)", "(100)"], "energy": [0.0, 0.5, 0.5]})
    table = table.assign(material="Cu", adsorbate="H", dft_energy=1, gain=0, gain_uncertainty=0.04)
    assert compute_targets(table, {}).energies == pytest.approx([0.97, 0.93, 0.97])


def test_single_outlier_is_ignored_and_reported():
    table = make_biased_rows(["Cu"], bias=0)
    table.loc[3, "dft_energy"] = table.loc[3, "energy"] + 4
    analysis = run_analysis(make_screening(table, needs_correction=True))
    result = analysis.tables["configurations"]
    assert result["energy"].equals(table["energy"])
    assert result["uncertainty"].min() > 0.3
    assert any(caveat.title.startswith("1 DFT sample ") for caveat in collect_caveats(analysis))


def test_exclusion_depends_on_held_out_error_not_offset(rows):
    table, (shifted, erratic, with_outlier) = rows.copy(), NAMES[1:4]
    table.loc[table["material"] == shifted, "dft_energy"] += 1
    sample_indices = table.query("material == @erratic")["dft_energy"].dropna().index
    table.loc[sample_indices, "dft_energy"] += [0.9, -0.7, 0.8, -0.9, -0.6, 0.7]
    table.loc[table["dft_energy"][table["material"] == with_outlier].idxmin(), "dft_energy"] -= 5
    analysis = run_analysis(make_screening(table, needs_correction=True, max_error=0.25))
    materials = analysis.tables["materials"].set_index("material")
    assert materials.index[materials["status"] != "ok"].tolist() == [erratic]
    assert "held-out samples" in materials["reason"][erratic]
    shifted_rows = analysis.tables["configurations"].query("material == @shifted")
    assert (shifted_rows["energy"] - shifted_rows["truth"]).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("residual", "expected_validation"), [(0, "passed"), (0.55, "none"), (3, "rejected")]
)
def test_single_sample_residual_is_averaged_over_min_sample_count(
    rows, residual, expected_validation
):
    table, material = rows.copy(), NAMES[1]
    sample_indices = table.query("material == @material")["dft_energy"].dropna().index
    table.loc[sample_indices[0], "dft_energy"] += residual
    table.loc[sample_indices[1:], "dft_energy"] = np.nan
    materials = apply_correction(
        make_screening(table, needs_correction=True, max_error=0.25)
    ).materials
    material_row = materials.set_index("material").loc[material]
    assert (material_row["validation"], material_row["status"] == "ok") == (
        expected_validation,
        residual < 1,
    )


def test_sample_with_uncertain_gain_does_not_exclude_its_material(rows):
    table = rows.assign(gain=0.0, gain_uncertainty=0.01)
    sample_index = table.query("material == @NAMES[1]")["dft_energy"].dropna().index[0]
    table.loc[sample_index, ["gain", "gain_uncertainty"]] = 4.4, 2.2
    screening = apply_correction(make_screening(table, needs_correction=True, max_error=0.25))
    samples = screening.correction.samples
    assert (samples["target"] - samples["held_out"]).abs().max() > 4
    assert not samples["is_outlier"].any()
    assert (screening.materials["validation"] == "passed").all()
    assert residuals.compute_mean_errors(samples)[1] < 0.08
    assert residuals.summarize_held_out_errors(samples)["held_out_error"].max() < 0.25


def test_large_gain_uncertainty_has_bounded_effect(rows):
    target_stds = rows["material"].map({NAMES[1]: 5.0}).fillna(0.01)
    result = correct_rows(rows.assign(gain=0.0, gain_uncertainty=target_stds))
    stds = result.groupby("material")["uncertainty"].mean()
    assert stds.drop(NAMES[1]).max() < 0.12
    assert 0.3 < stds[NAMES[1]] < 0.6


def test_adsorbate_alias_gives_same_correction():
    table = add_dft_samples(make_biased_rows(NAMES[:3], adsorbates=["OH", "OCH3"]))
    renamed = table.replace({"adsorbate": {"OCH3": "CH3O"}})
    np.testing.assert_allclose(
        *(correct_rows(variant)["energy"] for variant in (table, renamed)), atol=1e-6
    )


def test_magnetic_error_transfers_to_unsampled_magnetic_metal():
    table = make_biased_rows(["Cu", "Pt", "Ag", "Fe", "Co", "Mn", "Ni"], bias=0)
    table["truth"] += 0.5 * table["material"].isin(["Fe", "Co", "Mn", "Ni"])
    table = add_dft_samples(table)
    table.loc[table["material"] == "Ni", "dft_energy"] = np.nan
    assert compute_mean_errors(correct_rows(table).query("material == 'Ni'"))[1] < 0.1


def test_common_error_does_not_widen_rank_intervals():
    table = make_biased_rows(NAMES, bias=0, noise_std=0.01, facets=6, sites=20)
    table["energy"] += table["material"].map(dict(zip(NAMES, range(8), strict=True))) * 0.7
    table = add_dft_samples(table.assign(truth=table["energy"] + 0.6))

    def compute_interval_width(correct):
        resampling = {"samples": 60, "model_error": 0.6}
        analysis = run_analysis(
            make_screening(table, needs_correction=correct),
            references=["Cu"],
            resampling=resampling,
        )
        return analysis.tables["candidates"].eval("rank_high - rank_low").sum()

    assert compute_interval_width(True) < compute_interval_width(False) / 5


def test_anomalies_are_compared_with_model_energies(rows):
    dropped = rows.iloc[[1]].assign(status="desorbed", dft_energy=np.nan)
    table = pd.concat([rows.assign(dft_energy=rows["dft_energy"] + 2), dropped])
    tables = run_analysis(make_screening(table, needs_correction=True)).tables
    assert tables["configurations"]["energy"].iloc[-1] == dropped["energy"].item()
    assert find_low_energy_anomalies(tables["configurations"], tables["lowest"]).empty


@pytest.mark.slow
def test_repeated_analysis_applies_correction_once(rows, tmp_path):
    table = rows.sample(frac=1, random_state=0).drop(columns=["truth", "status"])
    table.to_csv(tmp_path / "energies.csv", index=False)
    options = ["--reference", "Cu", "--samples", 20]
    first = run_analyze_command(tmp_path / "energies.csv", "--out", tmp_path / "a", *options)
    run_analyze_command(tmp_path / "a/configurations.parquet", "--out", tmp_path / "b", *options)

    assert "Corrected from 48 DFT samples" in first.output
    written = read_table(tmp_path / "a", "configurations")
    np.testing.assert_allclose(written["model_energy"], table["energy"], atol=1e-12)
    assert (written["energy"] - rows["truth"][table.index].to_numpy()).abs().mean() < 0.06
    for name in ("configurations", "candidates", "aed", "correction"):
        pd.testing.assert_frame_equal(*(read_table(tmp_path / out, name) for out in "ab"))
    aed = read_table(tmp_path / "a", "aed")
    assert (aed["band_high"] > aed["band_low"])[aed["probability"] > 0.1].all()


def test_stated_uncertainties_shift_each_aed_as_a_whole(rows, tmp_path):
    table = rows.drop(columns="dft_energy").assign(uncertainty=0.2)
    table.to_csv(tmp_path / "energies.csv", index=False)
    screening = apply_correction(read_energy_table(tmp_path / "energies.csv"))
    draws = np.array(
        list(screening.correction.sample_errors(np.array([0, 1, len(rows) - 1]), 500, 0))
    )
    assert (draws[:, 0] == draws[:, 1]).all()
    np.testing.assert_allclose(np.cov(draws[:, 1:].T), 0.04 * np.eye(2), atol=0.008)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [("dft_energy", -312.4, "give adsorption energies"), ("uncertainty", -0.1, "is negative")],
)
def test_total_energies_and_negative_uncertainties_are_rejected(tmp_path, column, value, cause):
    (tmp_path / "t.csv").write_text(f"material,adsorbate,energy,{column}\nCu,H,-0.2,{value}\n")
    with pytest.raises(InputError, match=cause):
        read_energy_table(tmp_path / "t.csv")


def test_correction_targets_relaxed_energy_and_includes_gain_uncertainty(rows):
    is_far = rows["material"] == NAMES[1]
    table = rows.assign(dft_energy=rows["dft_energy"] + 0.3, gain=0.3)
    table["gain_uncertainty"] = np.where(is_far, 0.4, 0.02)
    analysis = run_analysis(make_screening(table, needs_correction=True))
    result = analysis.tables["configurations"]
    assert result["dft_energy"].equals(table["dft_energy"])
    assert (result["energy"] - result["truth"])[~is_far].abs().mean() < 0.06
    assert result["uncertainty"][is_far].median() > 0.25 > 0.1 > result["uncertainty"].median()
    [caveat] = [
        caveat for caveat in collect_caveats(analysis) if "one set of forces" in caveat.text
    ]
    assert caveat.materials == [(NAMES[1], "6 of 6 samples")]


@pytest.mark.slow
def test_activity_and_reference_facet_use_corrected_energies(rows):
    settings = {"references": ["Cu(111)"], "reaction": "her", "resampling": {"samples": 20}}
    corrected = run_analysis(make_screening(rows, needs_correction=True), **settings).tables
    true = run_analysis(make_screening(rows.assign(energy=rows["truth"])), **settings).tables
    limits = (tables["activity"]["limit"].sort_values() for tables in (corrected, true))
    np.testing.assert_allclose(*limits, atol=0.15)
    distances = (
        tables["candidates"].set_index("material")["distance"].sort_index()
        for tables in (corrected, true)
    )
    np.testing.assert_allclose(*distances, atol=0.08)


def test_relaxed_row_keeps_its_energy_and_its_material_even_as_an_outlier(rows):
    table = rows.assign(relaxed_energy=np.nan)
    indices = table.index[table["material"] == NAMES[1]][[0, 9, 20]]
    table.loc[indices, "relaxed_energy"] = table["truth"] + pd.Series([-4, 0.9, -0.9], indices)
    screening = apply_correction(make_screening(table, needs_correction=True, max_error=0.25))
    result = screening.configurations.loc[indices]
    assert result["energy"].tolist() == table.loc[indices, "relaxed_energy"].tolist()
    assert not result["uncertainty"].any()
    assert not next(screening.correction.sample_errors(indices.to_numpy(), 1, 0)).any()
    assert screening.correction.samples.query("is_relaxed")["is_outlier"].iloc[0]
    material = screening.materials.set_index("material").loc[NAMES[1]]
    assert material["held_out_error"] > 0.25
    assert (material["status"], material["validation"]) == ("ok", "refined")


@pytest.mark.parametrize("true_gain", [0.2, 0.6])
def test_relaxed_samples_calibrate_the_gains_of_other_single_points(rows, true_gain):
    table = rows.assign(dft_energy=rows["truth"] + true_gain, gain=0.3, gain_uncertainty=0.2)
    table["relaxed_energy"] = rows["truth"][::2]
    targets = compute_targets(table, {})
    np.testing.assert_allclose(targets.energies, rows["truth"], atol=0.03)
    assert not targets.stds[targets.is_relaxed].any()
    assert targets.stds.max() < 0.11


def test_calibration_restores_the_coverage_of_heavy_tailed_errors():
    table = make_biased_rows(NAMES, noise_std=0, sites=25)
    errors = table["truth"] - table["energy"]
    errors += 0.05 * np.random.default_rng(0).standard_t(2, len(table))
    is_sample = table.index % 4 == 0
    estimate = regress_errors(table, errors.where(is_sample), np.zeros(len(table)), {})
    z_scores = ((errors - estimate.shift).abs() / estimate.std)[~is_sample]
    assert 0.62 < (z_scores < 1).mean() < 0.75 < (z_scores < 1 / estimate.calibration_factor).mean()


def test_held_out_errors_are_tabulated_by_material_and_adsorbate(rows):
    table = rows.assign(relaxed_energy=rows["dft_energy"].dropna().head(1))
    errors = run_analysis(make_screening(table, needs_correction=True)).tables["correction_errors"]
    model_errors = (
        (rows["dft_energy"] - rows["energy"]).abs().groupby([rows["material"], rows["adsorbate"]])
    )
    errors = errors.set_index(["material", "adsorbate"]).sort_index()
    np.testing.assert_allclose(errors["model_error"], model_errors.mean())
    assert (errors["samples"] == 3).all() and errors["relaxed"].sum() == 1
    assert errors["held_out_error"].mean() < errors["uncertainty"].mean() < 0.1

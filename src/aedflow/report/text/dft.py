"""Generate the report's text on the DFT correction and on spin polarization."""

from collections.abc import Iterator

import pandas as pd

from aedflow.analysis.correction.residuals import compute_mean_errors
from aedflow.analysis.names import format_material_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_adsorbate_label
from aedflow.report.html.base import Caveat, Remarks
from aedflow.text import format_count, format_list

MAX_RELAXATION_ENERGY_STD = 0.15  # eV


def get_validation_method(analysis: Analysis) -> str:
    """Return "DFT", or the name of the second model that replaced it."""
    return str(analysis.screening.provenance.get("validation_model", {}).get("name", "DFT"))


def get_correction_samples(analysis: Analysis) -> pd.DataFrame:
    """Return the DFT samples of the correction, or an empty table if there are none."""
    return analysis.tables.get("correction", pd.DataFrame())


def is_correction_applied(analysis: Analysis) -> bool:
    """Return whether the correction was applied to the energies."""
    correction = analysis.screening.correction
    return correction is not None and correction.is_applied


def compute_correction_errors(samples: pd.DataFrame) -> tuple[float, float]:
    """Return the MAE in eV of the model and of held-out predictions, excluding outliers."""
    inliers = samples if samples["is_outlier"].all() else samples[~samples["is_outlier"]]
    return compute_mean_errors(inliers)


def describe_error_scope(analysis: Analysis) -> str:
    """Return the sentences, each after a space, on what `compute_correction_errors` omits."""
    samples, text = get_correction_samples(analysis), ""
    if 0 < (outlier_count := int(samples["is_outlier"].sum())) < len(samples):
        text += f" That error omits {format_count(outlier_count, 'outlier')}."
    computed = analysis.screening.configurations["adsorbate"].unique()
    if names := [name for name in computed if name not in set(samples["adsorbate"])]:
        labels = format_list([format_adsorbate_label(name) for name in names])
        text += f" The error of {labels} was not sampled."
    return text


def summarize_correction(analysis: Analysis) -> tuple[str, str]:
    """Return a title and a short description of the correction's effect."""
    samples = get_correction_samples(analysis)
    model_mae, held_out_mae = compute_correction_errors(samples)
    count = format_count(len(samples), f"{get_validation_method(analysis)} sample")
    if is_correction_applied(analysis):
        worst = sort_correction_errors(analysis).iloc[0]
        label = format_adsorbate_label(worst["adsorbate"])
        return (
            f"Corrected from {count}",
            f"On held-out samples, the mean absolute error falls from {model_mae:.2f} to "
            f"{held_out_mae:.2f} eV.{describe_error_scope(analysis)} "
            f"Of all samples, the error is largest for {label} on "
            f"{format_material_label(worst['material'])}, at {worst['held_out_error']:.2f} eV. "
            "The energies are now at the samples' level of theory, and share its errors.",
        )
    return (
        f"Not corrected: {count} did not show that it would help",
        f"The model's mean absolute error on them is {model_mae:.2f} eV."
        f"{describe_error_scope(analysis)} Only the samples' energies have changed; the "
        "uncertainty of the others covers the correction that was not made.",
    )


def sort_correction_errors(analysis: Analysis) -> pd.DataFrame:
    """Return the errors by material and adsorbate, the largest held-out error first."""
    table = analysis.tables["correction_errors"]
    return table.sort_values("held_out_error", ascending=False, kind="stable")


def find_outliers(analysis: Analysis) -> Remarks:
    """Return the material and a remark for each outlier sample."""
    samples = get_correction_samples(analysis)
    return [
        (
            row["material"],
            f"{format_adsorbate_label(row['adsorbate'])} at {row['target']:.2f} eV, where "
            f"{row['held_out']:.2f} was expected".replace("-", "−"),
        )
        for row in samples[samples["is_outlier"]].to_dict("records")
    ]


def find_materials_with_large_forces(analysis: Analysis) -> Remarks:
    """Return the usable materials with samples whose relaxation energy is too uncertain."""
    samples = get_correction_samples(analysis)
    samples = samples[samples["material"].isin(analysis.aeds.materials)]
    is_uncertain = (samples["gain_uncertainty"] > MAX_RELAXATION_ENERGY_STD).groupby(
        samples["material"], sort=False
    )
    return [
        (str(name), f"{flags.sum()} of {len(flags)} samples")
        for name, flags in is_uncertain
        if flags.any()
    ]


def describe_correction_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the sentences of the methods paragraph on the correction."""
    samples = get_correction_samples(analysis)
    if samples.empty:
        return
    model_mae, held_out_mae = compute_correction_errors(samples)
    method = get_validation_method(analysis)
    yield (
        f"A Gaussian process was fitted to {method} minus model "
        f"on {format_count(len(samples), 'sample')}, "
        "with effects of the adsorbate, the material, the facet, the site and the model's energy."
    )
    if samples["gain_uncertainty"].any():
        yield (
            f"The relaxation energy, estimated from the {method} forces, was subtracted from each "
            "single point."
        )
    if relaxed_count := int(samples["is_relaxed"].sum()):
        yield f"Of the samples, {relaxed_count:,} entered with their relaxed energy."
    if outlier_count := int(samples["is_outlier"].sum()):
        yield f"{format_count(outlier_count, 'outlier')} entered neither the fit nor the errors."
    if is_correction_applied(analysis):
        yield (
            "The fit corrected the other energies, and lowered the leave-one-out mean absolute "
            f"error from {model_mae:.2f} to {held_out_mae:.2f} eV."
        )
    else:
        yield "The fit did not clearly lower the leave-one-out error, so only the samples changed."
    if (samples["gain_uncertainty"] > MAX_RELAXATION_ENERGY_STD).any():
        yield "Samples with a very uncertain relaxation energy had less weight in the mean errors."
    if (max_error := analysis.screening.max_error) < float("inf"):
        yield f"A material whose mean leave-one-out error exceeded {max_error:g} eV was excluded."


def get_flagged_materials(materials: pd.DataFrame, column: str) -> list[str]:
    """Return the materials for which `column` is true. Format 1 and user tables may omit it."""
    return materials["material"][materials[column].eq(True)].tolist() if column in materials else []


def generate_spin_caveats(analysis: Analysis) -> Iterator[Caveat]:
    """Yield caveats on materials that may be magnetic or antiferromagnetic."""
    usable = analysis.tables["materials"].query("status == 'ok'")
    correction = analysis.screening.correction
    spin_corrected = (
        get_flagged_materials(usable, "spin") if correction and correction.is_applied else []
    )
    if names := [
        name for name in get_flagged_materials(usable, "magnetic") if name not in spin_corrected
    ]:
        spin_validated = get_flagged_materials(usable, "spin")
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'material')} may be magnetic",
            "No DFT with spin has corrected these. A model without spin, and DFT without it, can "
            "agree and both be wrong.",
            [(name, "checked with spin" if name in spin_validated else "") for name in names],
            "May be magnetic",
        )
    if names := get_flagged_materials(usable, "antiferromagnetic"):
        yield Caveat(
            "warn",
            f"{format_count(len(names), 'material')} may be antiferromagnetic",
            "Their elements often order antiferromagnetically. No such order was computed, and "
            "the uncertainties omit its effect.",
            [(name, "") for name in names],
            "May be antiferromagnetic",
        )


def describe_spin_methods(analysis: Analysis) -> Iterator[str]:
    """Yield the methods sentences on spin-polarized DFT."""
    settings, materials = analysis.screening.provenance["settings"], analysis.screening.materials
    uses_spin = settings["validation"].get("spin") == "auto"
    has_magnetic = bool(get_flagged_materials(materials, "magnetic"))
    if uses_spin and has_magnetic and settings["bulk"]["relax"] in ("vasp", "gpaw"):
        yield "Crystals that may be magnetic were relaxed with spin, from parallel moments."
    if count := len(get_flagged_materials(materials, "spin")):
        yield (
            f"The single points of {format_count(count, 'material')} had collinear spin. "
            "A clean slab had parallel initial moments, and an adslab those of the clean slab; "
            "a pair whose moments differed far from the adsorbate was not used."
        )

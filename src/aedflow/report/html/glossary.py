"""Build the glossary of a screening's report."""

from aedflow.analysis.pipeline import Analysis
from aedflow.report.text.dft import get_validation_method


def build_glossary(analysis: Analysis) -> dict[str, str]:
    """Return the definitions of the terms that this report uses."""
    tables = analysis.tables
    glossary = {}
    glossary["AED"] = (
        "Adsorption energy distribution: the histogram of one adsorbate's energies over a "
        "material's facets and sites. A lower energy binds more strongly. "
        "A star, as in *H, means adsorbed."
    )
    glossary["Configuration"] = (
        "A relaxed structure of an adsorbate on a surface. Each distinct "
        "configuration gives the AED one energy."
    )
    glossary["Reference, candidate"] = "A good catalyst that you named; any other usable material."
    if analysis.settings.tested:
        glossary["Tested"] = "You listed it as already tried, so it is ranked but not proposed."
    if analysis.settings.clustering.distance == "shape":
        glossary["Distance"] = "The difference in shape of two materials' AEDs. It has no unit."
    else:
        glossary["Distance"] = (
            "The Wasserstein distance: the mean shift that turns one material's AEDs into "
            "another's."
        )
    if analysis.activity:
        glossary["TOF"] = (
            "Turnover frequency: product molecules per site and second, at the steady state of "
            "the microkinetic model."
        )
        glossary["Degree of rate control"] = (
            "How strongly the TOF responds to one step's barrier. The degrees add up to 1, and "
            "the rate-controlling step has the largest."
        )
        glossary["Binding regime"] = (
            "The side of the volcano: strong if weaker binding would raise the TOF, otherwise weak."
        )
    if analysis.activity and analysis.activity.reaction.is_electrochemical:
        glossary["Overpotential"] = (
            "The thermodynamic one: the free energy per electron of the potential-determining "
            "step, at the equilibrium potential. The ranking is by TOF."
        )
    if analysis.settings.resampling.samples:
        glossary["Resample, 90% interval"] = (
            "The analysis done again with the energies varied within their uncertainty; the range "
            "of a material's rank or rate in nine resamples of ten."
        )
    if analysis.settings.windows:
        glossary["Window"] = "A range of adsorption energies that you named as useful."
    reasons = tables["materials"]["reason"]
    if "validation" in tables or reasons.str.contains("EMAE").any():
        glossary["EMAE"] = (
            "Estimated mean absolute error: the model's mean deviation from "
            f"{get_validation_method(analysis)} on a material's sampled configurations."
        )
    return glossary

"""Generate the report's conclusion, and its sensitivity to the window and the energies."""

from aedflow.nanoclusters.report.caveats import collect_caveats, describe_bias
from aedflow.nanoclusters.report.rank_sensitivity import RankedSites
from aedflow.nanoclusters.report.results import NanoclusterResults
from aedflow.nanoclusters.report.tables import ClusterSetResult
from aedflow.report.formatting import format_number, format_percent, format_rank_interval
from aedflow.report.html.base import Conclusion, Finding
from aedflow.report.text.caveats import format_caveat_titles
from aedflow.report.text.conclusion import MAX_CANDIDATES_SHOWN
from aedflow.text import format_count, format_truncated_list

SIGNIFICANT_ERROR_RATIO = 2.06  # 90% of normal errors are within this multiple of their MAE


def describe_required_labels(set_result: ClusterSetResult, target_error: float) -> str:
    """Describe how many labels it took to reach `target_error`.

    The text appears in the conclusion, so it avoids the terms "label" and "descriptor".
    """
    quantity = f"the H adsorption energy on the set {set_result.name}"
    if not set_result.model:
        count = format_count(
            len(set_result.data.select_labeled("train")), "computed energy", "computed energies"
        )
        return f"With {count} to learn from, no regression of {quantity} was trained."
    sizes, errors = set_result.experiments["curve"].values()
    accuracy = (
        f"{sizes[-1]:,} computed energies predict {quantity} with a mean absolute error of "
        f"{errors[-1]:.3f} eV."
    )
    if errors[-1] > target_error:
        return f"{accuracy} It would take more to reach {target_error:g} eV."
    indices_above_target = [index for index, error in enumerate(errors) if error > target_error]
    required_count = f"at most {sizes[0]:,}"
    if indices_above_target:
        last_index = indices_above_target[-1]
        required_count = f"between {sizes[last_index]:,} and {sizes[last_index + 1]:,}"
    return f"{accuracy} It took {required_count} to reach {target_error:g} eV."


def build_conclusion(results: NanoclusterResults) -> Conclusion:
    """Build the report's headline and its finding about the best cluster."""
    remarks = [
        describe_required_labels(set_result, results.target_error)
        for set_result in results.set_results
    ]
    if not results.ranked_clusters:
        reasons = format_truncated_list(list(dict.fromkeys(results.ranking["reason"])))
        return Conclusion(f"No cluster could be ranked: {reasons}.", [], remarks)
    best = results.ranked_clusters[0]
    count = len(results.ranked_clusters)
    window = results.settings.window
    criterion = "A site evolves hydrogen best if it binds H with a free energy, ΔG, near zero."
    if not best["near_zero"]:
        sites = RankedSites.from_ranking(results.ranking, results.points)
        nearest = abs(sites.free_energy).argmin()
        name = sites.clusters[sites.cluster_indices[nearest]]
        energy = format_number(sites.free_energy[nearest])
        explanation = (
            f"{criterion} No site lies within {window:g} eV of that. The nearest has {energy} eV."
        )
        uncertainty = _describe_energy_error(results, name)
        finding = Finding(
            "Nearest to it",
            name,
            _describe_structure(results, name),
            explanation,
            uncertainty,
            [],
            "ranking",
        )
        headline = "No cluster has a site fit for hydrogen evolution"
        error = results.errors[results.clusters[name]["set"]].mean_absolute
        if abs(sites.free_energy[nearest]) - window < SIGNIFICANT_ERROR_RATIO * error:
            headline += " by these energies. But their error is large enough to change that"
        return Conclusion(f"{headline}.", [finding], remarks)

    name = best["cluster"]
    tie_count = sum(row["rank"] == 1 for row in results.ranked_clusters) - 1
    headline = f"{name} ranks first of {format_count(count, 'cluster')} for hydrogen evolution"
    headline += f", tied with {format_count(tie_count, 'other')}." if tie_count else "."
    if count == 1:
        headline = f"{name} is the only ranked cluster, and has sites fit for hydrogen evolution."
        if SIGNIFICANT_ERROR_RATIO * results.errors[best["set"]].mean_absolute > window:
            headline += " But the error of the energies is large enough to change that."
    elif leaders := results.most_frequent_leaders:
        names = format_truncated_list([row["cluster"] for row in leaders])
        verb = "ranks" if len(leaders) == 1 else "rank"
        headline += f" But given the error of the energies, {names} {verb} first more often."
    elif best["rank_high"] == count:
        headline += " But the error of the energies is large enough to reverse the order."
    elif best["rank_high"] > 1:
        headline += " But the order is uncertain, so take the first ranks as a shortlist."
    explanation = (
        f"{criterion} Of this cluster's {format_count(best['sites'], 'site')}, "
        f"{best['near_zero']:,} ({format_percent(best['share'])}) "
        f"lie within {window:g} eV of that."
    )
    uncertainty = _describe_energy_error(results, name)
    if count > 1:
        explanation += (
            f" The next cluster has {format_percent(results.ranked_clusters[1]['share'])}."
        )
        uncertainty += (
            " With such errors applied, this cluster ranks first in "
            f"{format_percent(best['chance_first'])} of the trials"
        )
        if best["rank_high"] > 1:
            uncertainty += f", and may rank as low as {best['rank_high']} of {count}"
        uncertainty += "."
    runners_up = [
        row["cluster"]
        for row in results.ranked_clusters[1:]
        if row["rank_low"] <= best["rank_high"]
    ]
    measure, description = "Most sites near ΔG = 0", _describe_structure(results, name)
    return Conclusion(
        headline,
        [Finding(measure, name, description, explanation, uncertainty, runners_up, "ranking")],
        remarks,
    )


def format_summary(results: NanoclusterResults) -> list[str]:
    """Return the lines that are printed at the end of a run."""
    lines = [build_conclusion(results).headline]
    rows = [row for row in results.ranked_clusters[:MAX_CANDIDATES_SHOWN] if row["near_zero"]]
    if rows:
        lines.append("The best clusters, by their fraction of sites near ΔG = 0:")
    for row in rows:
        line = f"{row['rank']:3d}. {row['cluster']}: {format_percent(row['share'])}"
        if len(results.ranked_clusters) > 1:
            line += " " + format_rank_interval(row["rank_low"], row["rank_high"])
        lines.append(line)
    return lines + format_caveat_titles(collect_caveats(results))


def _describe_structure(results: NanoclusterResults, name: str) -> str:
    row = results.clusters[name]
    prefix = "built as " if row["changed_shape"] else ""
    return f"{row['formula']}, {prefix}{row['description']}"


def _describe_energy_error(results: NanoclusterResults, name: str) -> str:
    error = results.errors[results.clusters[name]["set"]]
    qualifier = "about" if error.is_measured else "assumed to be"
    text = f"The energies' mean absolute error is {qualifier} {error.mean_absolute:g} eV."
    if error.bias:
        text += f" {describe_bias(results, error.bias)} ΔG is corrected for that."
    return text


def compute_rank_sensitivity(results: NanoclusterResults) -> dict[str, list[str]]:
    """Return the top clusters under a changed window or a uniform shift of ΔG."""
    if len(results.ranked_clusters) < 2:
        return {}
    sites = RankedSites.from_ranking(results.ranking, results.points)
    window = results.settings.window
    leaders = {
        f"the window were ±{window / 2:g} eV": sites.find_top_clusters(window / 2),
        f"the window were ±{window * 2:g} eV": sites.find_top_clusters(window * 2),
        f"every ΔG were {window:g} eV lower": sites.find_top_clusters(window, -window),
        f"every ΔG were {window:g} eV higher": sites.find_top_clusters(window, window),
    }
    if (biases := sites.get_biases(results.errors)).any():
        leaders["the model's known bias were not removed"] = sites.find_top_clusters(window, biases)
    return leaders

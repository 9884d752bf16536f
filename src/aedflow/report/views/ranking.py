"""Find the top candidates of both rankings, and forecast the effect of more DFT samples."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from aedflow.analysis.correction.acquisition import select_dft_samples
from aedflow.analysis.pipeline import Analysis
from aedflow.report.html.base import to_records
from aedflow.report.text.dft import is_correction_applied
from aedflow.report.views.stability import is_unstable

FORECAST_SAMPLE_COUNTS = (20, 80)  # additional DFT samples
# Smaller than in a budget round, because the forecast delays the report.
FORECAST_CANDIDATE_COUNT = 30
FORECAST_POOL_SIZE = 400
MAX_MATERIALS_LISTED = 5


@dataclass(frozen=True)
class TopCandidate:
    """The best-ranked material, other than references and tested or unstable materials."""

    row: dict[Any, Any]  # its row of the ranked table
    rank: int
    interval: tuple[int, int] | None
    ranked_count: int  # number of ranked materials
    tie_count: int  # number of other materials with the same rank
    higher_ranked: list[str]  # the references, tested and unstable materials that rank better
    runners_up: list[str]  # other eligible materials with an overlapping rank interval

    @property
    def name(self) -> str:
        """The material's name."""
        return str(self.row["material"])

    @property
    def is_rank_uncertain(self) -> bool:
        """Whether the rank interval includes a worse rank."""
        return self.interval is not None and self.interval[1] > self.rank


def find_most_similar(analysis: Analysis) -> TopCandidate | None:
    """Return the top candidate by AED similarity, if any."""
    return _find_top_candidate(analysis.tables["candidates"], "rank")


def find_most_active(analysis: Analysis) -> TopCandidate | None:
    """Return the top candidate by activity, if any."""
    return (
        _find_top_candidate(analysis.tables["materials"], "activity_rank")
        if analysis.activity
        else None
    )


def sort_materials_by_priority(analysis: Analysis) -> list[str]:
    """Return all materials: references first, then by the better of their two ranks."""
    table = analysis.tables["materials"].set_index("material")
    similarity_rank = analysis.tables["candidates"].set_index("material")["rank"]
    best_rank = (
        table.assign(rank=similarity_rank)
        .filter(["rank", "activity_rank"])
        .astype(float)
        .min(axis=1)
    )
    return (
        best_rank.mask(table["reference"].astype(bool), 0).sort_values(kind="stable").index.tolist()
    )


def sort_materials_by_rank(analysis: Analysis) -> list[str]:
    """Return all materials by activity, then references and by similarity; unusable ones last."""
    table = analysis.tables["materials"].set_index("material")
    similarity_rank = analysis.tables["candidates"].set_index("material")["rank"]
    keys = table.reindex(columns=["activity_rank"]).assign(
        is_unusable=table["status"] != "ok",
        is_candidate=~table["reference"].astype(bool),
        rank=similarity_rank,
    )
    return keys.sort_values(list(keys.columns)).index.tolist()


def find_passed_over(table: pd.DataFrame, column: str, recommended_count: int) -> list[str]:
    """Return the unstable materials that `column` ranks among the first recommended ones.

    If fewer than `recommended_count` materials are recommended, all unstable ones are returned.
    """
    ranked = table.dropna(subset=column).sort_values(column, kind="stable")
    recommended_ranks = ranked.loc[~is_unstable(ranked), column]
    if len(recommended_ranks) >= recommended_count:
        ranked = ranked[ranked[column] <= recommended_ranks.iloc[recommended_count - 1]]
    return ranked.loc[is_unstable(ranked), "material"].tolist()


def _find_top_candidate(table: pd.DataFrame, column: str) -> TopCandidate | None:
    ranked = table.dropna(subset=column).sort_values(column, kind="stable")
    eligible = ranked[~ranked["tested"].astype(bool) & ~is_unstable(ranked)]
    if eligible.empty:
        return None
    row, others = to_records(eligible.head(1))[0], eligible.iloc[1:]
    rank, low, high = (row[column + suffix] for suffix in ("", "_low", "_high"))
    is_runner_up = others[f"{column}_low"].fillna(others[column]) <= (
        rank if pd.isna(high) else high
    )
    return TopCandidate(
        row,
        int(rank),
        None if pd.isna(low) else (int(low), int(high)),
        len(ranked),
        int((ranked[column] == rank).sum()) - 1,
        ranked.loc[ranked[column] < rank, "material"].tolist(),
        others.loc[is_runner_up, "material"].tolist(),
    )


class ForecastStep(NamedTuple):
    """The cost and the remaining error for a number of additional DFT samples."""

    sample_count: int
    core_hours: float | None  # None for imported energies
    error: float  # eV, remaining after these samples


class SamplingForecast(NamedTuple):
    """The predicted decrease of the top candidates' error with additional DFT samples."""

    error: float  # eV, without additional samples
    steps: list[ForecastStep]
    materials: list[str]  # that would get the most samples


def estimate_sampling_forecast(analysis: Analysis) -> SamplingForecast | None:
    """Return the forecast, or None unless energies are corrected and materials are ranked."""
    is_ranked = analysis.activity or analysis.tables["candidates"]["rank"].notna().any()
    if not (is_correction_applied(analysis) and is_ranked):
        return None
    selection = select_dft_samples(
        analysis,
        float("inf"),
        FORECAST_SAMPLE_COUNTS[-1],
        FORECAST_CANDIDATE_COUNT,
        FORECAST_POOL_SIZE,
    )
    samples, has_costs = selection.samples, analysis.screening.cost_estimator is not None
    steps = [
        ForecastStep(
            count,
            samples["cost"].head(count).sum() if has_costs else None,
            samples["error"].iloc[count - 1],
        )
        for count in sorted({min(step, len(samples)) for step in FORECAST_SAMPLE_COUNTS} - {0})
    ]
    return SamplingForecast(
        selection.initial_error,
        steps,
        samples["material"].value_counts().index[:MAX_MATERIALS_LISTED].tolist(),
    )

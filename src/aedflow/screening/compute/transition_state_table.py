"""Read the cached transition states and their DFT samples into one table."""

from collections.abc import Iterator

import pandas as pd
from ase.formula import Formula

from aedflow.engine.progress import get_stage_progress
from aedflow.engine.task import Task
from aedflow.io.atomic_files import read_json
from aedflow.screening.planning.transition_states import PlannedSearch
from aedflow.screening.tasks.transition_states import (
    SearchTransitionStatesTask,
    ValidateTransitionStateTask,
)
from aedflow.simulation.transition_state.results import SEARCH_FAILED, VERIFIED
from aedflow.store.serialization import Record
from aedflow.thermo.harmonic import format_frequencies

_TEXT_COLUMNS = (
    "material facet step status reason formula binding_site bonded_to bound_by frequencies bond "
    "store_file"
)
_REAL_COLUMNS = (
    "model_energy dft_energy gain gain_uncertainty imaginary_frequency coordination force_calls"
)


def read_transition_state_rows(tasks: list[Task]) -> Iterator[Record]:
    """Yield a row per search, from a leader's search tasks and sample tasks."""
    samples = {
        task.wildcards["key"]: read_json(task.cache_files[0])["sample"]
        for task in tasks
        if isinstance(task, ValidateTransitionStateTask) and not task.rerun_reason
    }
    for task in tasks:
        if isinstance(task, SearchTransitionStatesTask):
            for search, record in read_search_results(task):
                yield _build_row(search, record) | samples.get(search.key, {})


def read_search_results(task: SearchTransitionStatesTask) -> Iterator[tuple[PlannedSearch, Record]]:
    """Yield each search with its result; `search failed` if a failed job left it unfinished."""
    progress = get_stage_progress([task])
    for search, path in zip(task.searches.values(), task.cache_files, strict=True):
        if progress and search in task.remaining_searches:
            yield search, {"status": SEARCH_FAILED, "reason": progress.failure_message}
        else:
            yield search, read_json(path)


def _build_row(search: PlannedSearch, record: Record) -> Record:
    row = record | {
        "facet": search.facet,
        "step": search.step,
        "formula": Formula.from_list(search.symbols).format("hill"),
    }
    if record["status"] == VERIFIED:
        row |= record["site"] | {
            "frequencies": format_frequencies(record["frequencies"]),
            "bond": " ".join(map(str, record["bond"])),
            "store_file": search.filename,
        }
    return row


def build_transition_state_table(rows: list[Record]) -> pd.DataFrame | None:
    """Build `ScreeningData.transition_states` from `rows`, which also have their `material`."""
    if not rows:
        return None
    text_columns, real_columns = _TEXT_COLUMNS.split(), _REAL_COLUMNS.split()
    table = pd.DataFrame(rows, columns=[*text_columns, *real_columns])
    table[text_columns] = table[text_columns].astype(object).fillna("").astype("str")
    return table.astype(dict.fromkeys(real_columns, float) | {"force_calls": "Int64"})

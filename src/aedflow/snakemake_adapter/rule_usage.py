"""Summarize what each rule's jobs used, for the first page of `snakemake --report`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from aedflow.store.layout import NANOCLUSTERS_DIRECTORY, RESULTS_DIRECTORY
from aedflow.store.tables import get_table_path, read_table

PEAK_COLUMNS = ["cores", "gpus", "memory_mb"]


def summarize_rule_usage(purposes: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """Return a record per rule in timings.csv, upstream rules first.

    `purposes` maps rule names to docstrings. Times are summed over a rule's jobs, and the other
    resources are those of its largest job, or None if no job recorded them.
    """
    tables = [
        read_table(directory, "timings")
        for directory in (RESULTS_DIRECTORY, NANOCLUSTERS_DIRECTORY)
        if get_table_path(directory, "timings").is_file()
    ]
    if not tables:
        return []
    return [
        {
            "name": name,
            "purpose": " ".join((purposes.get(str(name)) or "").split()),
            "job_count": len(jobs),
            "seconds": jobs["seconds"].sum(),
            **{
                column: None if pd.isna(peak) else int(peak)
                for column, peak in jobs.reindex(columns=PEAK_COLUMNS).max().items()
            },
        }
        for name, jobs in pd.concat(tables).groupby("rule", sort=False)
    ]

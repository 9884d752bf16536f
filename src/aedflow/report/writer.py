"""Write the tables, figures and HTML report of a screening to a directory."""

from pathlib import Path

import pandas as pd

from aedflow.analysis.pipeline import Analysis
from aedflow.analysis.settings import AnalysisSettings
from aedflow.io.atomic_files import compute_cache_key
from aedflow.report.figures.render import FIGURE_FORMATS, FIGURE_NAMES, draw_figures
from aedflow.report.html.page import render_page
from aedflow.store.publication import write_report_files
from aedflow.store.tables import ANALYSIS_INDEX, TABLE_SCHEMAS
from aedflow.thermo.reaction import Reaction

REPORT_FILENAME = "report.html"
REPORT_FILES = [
    *(table.filename for table in TABLE_SCHEMAS.values()),
    *(f"figures/{name}.{suffix}" for name in FIGURE_NAMES for suffix in FIGURE_FORMATS),
    REPORT_FILENAME,
]
"""Every file that `write_analysis` may write, or remove once it no longer applies."""


def write_analysis(
    analysis: Analysis, output_directory: Path, **extra_tables: pd.DataFrame
) -> list[Path]:
    """Write the tables, figures and report, and return their paths.

    All content is rendered first, so a rendering error leaves `output_directory` unchanged.
    """
    figures = draw_figures(analysis)
    contents = {f"figures/{name}": content for name, content in figures.items()}
    contents[REPORT_FILENAME] = render_page(analysis, figures).encode(errors="replace")
    analysis_fields = set(AnalysisSettings.model_fields)
    model = analysis.screening.provenance.get("model")
    model_identity = None
    if model:
        model_identity = {key: model[key] for key in ("name", "sha256", "task") if key in model}
    metadata = {
        "model": model_identity,
        "reaction": _identify_reaction(analysis.activity.reaction) if analysis.activity else None,
        "settings": analysis.settings.model_dump(mode="json", include=analysis_fields),
        "compared_adsorbates": analysis.compared_adsorbates,
        "references": analysis.references,
        "threshold": analysis.clustering.threshold,
        "assumed_error": analysis.assumed_error,
        "notes": analysis.notes,
    }
    return write_report_files(
        output_directory / ANALYSIS_INDEX, metadata, extra_tables | analysis.tables, contents
    )


def _identify_reaction(reaction: Reaction) -> dict[str, str]:
    """Return the reaction's name, and a hash of its definition and conditions."""
    return {"name": reaction.title, "hash": compute_cache_key(repr(reaction))}

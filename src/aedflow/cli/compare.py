"""`aedflow compare`: compare a study with another study, or with published energies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aedflow.cli.options import StudyDirectoryOption
from aedflow.errors import InputError
from aedflow.io.input_files import annotate_errors

if TYPE_CHECKING:
    import pandas as pd

    from aedflow.api.study import Study

COMPARISON_INDEX = "comparison.json"
MAX_RANKS_SHOWN = 20


def compare(
    other: Annotated[
        Path,
        typer.Argument(
            help="Another study's directory, or a table with the columns material, adsorbate and "
            "energy (eV)."
        ),
    ],
    tolerance: Annotated[
        float | None, typer.Option(help="Fail if an energy is missing or further off, in eV.")
    ] = None,
    out: Annotated[
        Path, typer.Option(help="The directory for the figures and tables of two studies.")
    ] = Path("comparison"),
    study: StudyDirectoryOption = Path(),
) -> None:
    """Compare the lowest energies with a table's, or energies and rankings with another study's."""
    from aedflow.api.study import load_study

    this_study = load_study(study)
    if other.is_dir():
        errors = _compare_with_study(this_study, load_study(other), out)
    else:
        errors = _compare_with_table(this_study, other)
    if tolerance is not None:
        if failure_count := int((~(errors.abs() <= tolerance)).to_numpy().sum()):  # counts NaN too
            raise InputError(
                f"{failure_count} of the energies are missing, or off by over {tolerance} eV"
            )
        typer.echo(f"All energies are within {tolerance} eV.")


def _compare_with_table(study: "Study", table: Path) -> "pd.DataFrame":
    """Print the comparison, and return the errors that `--tolerance` applies to."""
    from aedflow.analysis.comparison import build_comparison_table, compute_agreement_metrics
    from aedflow.analysis.energy_table import read_energy_table

    is_validated = study.provenance["settings"]["validation"]["code"] != "none"
    rows = build_comparison_table(
        read_energy_table(table).configurations,
        study.table("configurations"),
        study.table("validation") if is_validated else None,
    )
    if rows["model"].isna().all():
        raise InputError(f"{table}: the study has none of its materials and adsorbates")
    _print_table(rows)
    _print_table(compute_agreement_metrics(rows, "model", "published", count_column="materials"))
    checked_columns = ["corrected"] if "corrected" in rows else ["model", "dft"]
    return rows.filter(checked_columns).sub(rows["published"], axis=0)


def _compare_with_study(this: "Study", other: "Study", out: Path) -> "pd.DataFrame":
    """Write and print the comparison, and return the differences that `--tolerance` checks."""
    from aedflow.analysis.study_comparison import StudyComparison, StudyTables
    from aedflow.report.figures.comparison import generate_comparison_figures
    from aedflow.report.figures.render import render_figures
    from aedflow.store.publication import write_report_files
    from aedflow.store.tables import encode_csv

    if (
        out.exists()
        and not (out / COMPARISON_INDEX).is_file()
        and (out.is_file() or any(out.iterdir()))
    ):
        raise InputError(f"{out} contains unrelated files; choose another directory for --out")
    this_tables, other_tables = (
        StudyTables(
            study.results,
            study.provenance,
            study.select(),
            study.table("materials"),
            study.table("candidates"),
        )
        for study in (this, other)
    )
    comparison = StudyComparison.from_studies(this_tables, other_tables)
    titles = [f"This study, {_format_model_name(this)}", f"The other, {_format_model_name(other)}"]
    tables = {
        "energies": comparison.energies,
        "ranks": comparison.ranks,
        "settings": comparison.setting_differences,
    }
    contents = render_figures(generate_comparison_figures(comparison, titles), dpi=300)
    contents |= {f"{name}.csv": encode_csv(table) for name, table in tables.items()}
    with annotate_errors(out):
        metadata = {
            "this": str(this.results),
            "other": str(other.results),
            "notes": comparison.notes,
        }
        write_report_files(out / COMPARISON_INDEX, metadata, {}, contents)

    _print_table(comparison.setting_differences, "Settings that differ")
    _print_table(
        comparison.agreement, "Lowest energy on each facet, this study less the other (eV)"
    )
    ranks_title = "Ranks, the first" if len(comparison.ranks) > MAX_RANKS_SHOWN else "Ranks"
    _print_table(comparison.ranks.head(MAX_RANKS_SHOWN), ranks_title)
    for name, ranks in comparison.rankings.items():
        if len(ranks) > 2:
            correlation = ranks["this"].corr(ranks["other"], method="spearman")
            typer.echo(f"The ranks by {name} have a Spearman correlation of {correlation:.2f}.")
    typer.echo("\n".join([*comparison.notes, f"The parity plot and the tables are in {out}"]))
    return (comparison.energies["this"] - comparison.energies["other"]).to_frame()


def _format_model_name(study: "Study") -> str:
    rows = study.select()
    name = Path(study.provenance["model"]["name"]).name
    is_corrected = not rows["energy"].equals(rows.get("model_energy", rows["energy"]))
    method = Path(study.provenance.get("validation_model", {}).get("name", "DFT")).name
    return f"{name} corrected by {method}" if is_corrected else name


def _print_table(table: "pd.DataFrame", title: str = "") -> None:
    if len(table):
        display_table = table.astype(
            {name: object for name in table if table[name].dtype == "Int64"}
        )
        text = display_table.where(display_table.notna(), float("nan")).to_string(
            index=False, float_format="{:.3f}".format, na_rep="-"
        )
        typer.echo(f"{title}\n{text}\n" if title else f"{text}\n")

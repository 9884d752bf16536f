"""`aedflow deposit`: write the data that accompany a publication."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from aedflow.cli.options import RepeatableOption, StudyDirectoryOption
from aedflow.errors import InputError


def deposit(
    directory: Annotated[Path, typer.Argument(help="A directory that does not exist yet.")],
    material: Annotated[RepeatableOption, Option(help="Only this material. Repeatable.")] = None,
    all_sites: Annotated[
        bool, Option("--all", help="Every kept configuration, not only each facet's lowest.")
    ] = False,
    study: StudyDirectoryOption = Path(),
) -> None:
    """Write a paper's data: structures for Catalysis-Hub, energies, settings and BibTeX."""
    from aedflow.api.study import load_study
    from aedflow.export.deposit.writer import write_deposit

    loaded_study = load_study(study)
    rows = loaded_study.select(material)
    if rows.empty:
        raise InputError(f"{loaded_study.results}: the study has no kept configuration")
    if not all_sites:
        groups = rows.groupby(["material", "facet", "adsorbate"], sort=False)
        rows = rows.loc[groups["energy"].idxmin()]
    typer.echo("\n".join(write_deposit(loaded_study, rows, directory)))

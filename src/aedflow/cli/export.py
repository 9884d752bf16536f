"""`aedflow export`: write structures in any ASE format, a CSV file, or a kinetic model."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from aedflow.cli.options import RepeatableOption, StudyDirectoryOption
from aedflow.errors import InputError


def export(
    file: Annotated[Path, typer.Argument(help="Such as kept.extxyz, kept.db, POSCAR or kept.csv.")],
    material: Annotated[RepeatableOption, Option(help="Only this material. Repeatable.")] = None,
    facet: Annotated[
        RepeatableOption, Option(help="Only this facet, such as 211. Repeatable.")
    ] = None,
    adsorbate: Annotated[RepeatableOption, Option(help="Only this adsorbate. Repeatable.")] = None,
    min_energy: Annotated[float | None, Option(help="Lowest adsorption energy, eV.")] = None,
    max_energy: Annotated[float | None, Option(help="Highest adsorption energy, eV.")] = None,
    lowest: Annotated[
        bool, Option("--lowest", help="Only the lowest of each material and adsorbate.")
    ] = False,
    rejected: Annotated[
        bool, Option("--rejected", help="Those that dissociated, desorbed or failed, instead.")
    ] = False,
    transition_states: Annotated[
        bool,
        Option("--transition-states", help="The transition state of each facet and step, instead."),
    ] = False,
    slabs: Annotated[
        bool, Option("--slabs", help="Also write the clean slab of each, beside FILE.")
    ] = False,
    table: Annotated[
        bool, Option("--table", help="Also write a CSV file with a row for each, beside FILE.")
    ] = False,
    format_name: Annotated[
        str | None,
        Option("--format", help="An ASE format, csv, catmap or cantera; by default from FILE."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace files that exist.")] = False,
    study: StudyDirectoryOption = Path(),
) -> None:
    """Write the kept structures, with their tags, fixed atoms and adsorption energies.

    A .csv file gets their table instead, --format catmap each facet's lowest energies, and
    --format cantera the mechanism on one facet.
    """
    from aedflow.api.study import load_study
    from aedflow.export.catmap import write_catmap_table
    from aedflow.export.configurations import (
        write_configurations,
        write_csv,
        write_transition_states,
    )

    output_format = (format_name or "").lower()
    if not output_format and file.suffix.lower() == ".csv":
        output_format = "csv"
    if slabs and output_format in ("csv", "catmap"):
        raise InputError(
            f"{file}: a table format cannot store slabs; use kept.extxyz --slabs --table"
        )
    if output_format == "catmap" and (rejected or table):
        raise InputError("--format catmap takes neither --rejected nor --table")
    has_energy_filter = lowest or min_energy is not None or max_energy is not None
    if output_format == "cantera" and any([adsorbate, has_energy_filter, rejected, slabs, table]):
        raise InputError("--format cantera takes only --material, --facet, --force and --study")
    if transition_states:
        is_model_format = output_format in ("catmap", "cantera")
        if any([adsorbate, has_energy_filter, rejected, slabs, is_model_format]):
            raise InputError(
                "--transition-states takes only --material, --facet, --table, --force, --study, "
                "and csv or an ASE format"
            )
        loaded_study = load_study(study)
        rows = loaded_study.select_transition_states(material, facet)
        if output_format == "csv":
            messages = write_csv(file, rows, force, "transition state")
        else:
            messages = write_transition_states(loaded_study, rows, file, format_name, table, force)
        typer.echo("\n".join(messages))
        return
    loaded_study = load_study(study)
    rows = loaded_study.select(material, facet, adsorbate, min_energy, max_energy, lowest, rejected)
    if rows.empty:
        status = "rejected" if rejected else "kept"
        raise InputError(f"{loaded_study.results}: no {status} structure passes these filters")
    if output_format == "catmap":
        messages = write_catmap_table(file, loaded_study, rows, force)
    elif output_format == "cantera":
        from aedflow.export.cantera import write_cantera_mechanism  # loads the solver

        messages = write_cantera_mechanism(file, loaded_study.build_surface_model(), rows, force)
    elif output_format == "csv":
        messages = write_csv(file, rows, force)
    else:
        messages = write_configurations(loaded_study, rows, file, format_name, slabs, table, force)
    typer.echo("\n".join(messages))

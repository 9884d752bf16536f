"""`aedflow analyze`: analyze and report a table of energies from any source."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from aedflow.cli.options import RepeatableOption
from aedflow.errors import InputError
from aedflow.structures.adsorbate.names import make_name_resolver
from aedflow.thermo.settings import BUILTIN_REACTIONS, parse_reaction_argument

if TYPE_CHECKING:
    import pandas as pd

    from aedflow.analysis.inputs import ScreeningData
    from aedflow.analysis.settings import AnalysisSettings


def analyze(
    table: Annotated[
        Path,
        typer.Argument(
            help="CSV, TSV, Excel or Parquet with the columns material, adsorbate, energy (eV)."
        ),
    ],
    out: Annotated[Path, Option(help="Directory for the tables, figures and report.")],
    reaction: Annotated[
        str | None,
        Option(help=f"Rank by the rate of {', '.join(BUILTIN_REACTIONS)} or a .yaml file."),
    ] = None,
    temperature: Annotated[float | None, Option(help="Reaction temperature in K.")] = None,
    pressures: Annotated[
        RepeatableOption,
        Option("--pressure", help="Partial pressure of a gas in bar: H2=75. Repeatable."),
    ] = None,
    potential: Annotated[float | None, Option(help="Operating potential in V vs. RHE.")] = None,
    solvation: Annotated[
        bool | None,
        Option(help="Add typical solvation energies. By default, only orr and co2-to-co do."),
    ] = None,
    ph: Annotated[float | None, Option(help="pH of an electrochemical reaction.")] = None,
    barriers: Annotated[
        Path | None,
        Option(help="Table of your own barriers, with the columns material, step, barrier (eV)."),
    ] = None,
    barrier_choice: Annotated[
        str | None,
        Option(
            help="Where a study has transition states: computed, estimated or auto, as in "
            "kinetics.barriers. By default, the study's choice."
        ),
    ] = None,
    references: Annotated[
        RepeatableOption,
        Option("--reference", "--references", help="Good catalysts: CuZn,Cu(211). Repeatable."),
    ] = None,
    tested: Annotated[
        RepeatableOption,
        Option(help="Already tried: names, formulas or systems such as Zn-Pd. Repeatable."),
    ] = None,
    adsorbates: Annotated[
        RepeatableOption,
        Option("--adsorbate", "--adsorbates", help="Compare only these AEDs: H,OH. Repeatable."),
    ] = None,
    windows: Annotated[
        RepeatableOption, Option("--window", help="Sabatier window in eV: OH=-0.5:0. Repeatable.")
    ] = None,
    distance: Annotated[str | None, Option(help="wasserstein (the default) or shape.")] = None,
    threshold: Annotated[
        float | None, Option(help="Dendrogram cutoff. By default, chosen from the data.")
    ] = None,
    weighting: Annotated[
        str | None, Option(help="configurations (the default), sites or wulff.")
    ] = None,
    bin_width: Annotated[
        float | None, Option(help="Histogram bin width in eV; 0.1 by default.")
    ] = None,
    model_error: Annotated[
        float | None, Option(help="Mean absolute error of the energies in eV, for the intervals.")
    ] = None,
    seed_error: Annotated[
        float | None,
        Option(help="Sampling error of a molecule's AED in eV; 0.035 by default."),
    ] = None,
    correct: Annotated[
        bool, Option(help="Correct all energies from the rows that have a dft_energy.")
    ] = True,
    max_error: Annotated[
        float | None,
        Option(
            min=0,
            help="Exclude a material whose mean absolute error exceeds this; 0.25 eV by default.",
        ),
    ] = None,
    samples: Annotated[int | None, Option(help="Resamples; 200 by default, 0 for none.")] = None,
    seed: Annotated[int | None, Option(help="Seed of the resampling.")] = None,
    magpie: Annotated[
        bool, Option("--magpie", help="Add Magpie features to features.csv.")
    ] = False,
) -> None:
    """Cluster and rank materials from a table of adsorption energies, and write a report."""
    from aedflow.analysis.activity.transition_states import format_transition_state_summary
    from aedflow.analysis.correction.correction import apply_correction
    from aedflow.analysis.energy_table import read_energy_table
    from aedflow.analysis.pipeline import analyze_screening
    from aedflow.analysis.settings import validate_analysis_settings
    from aedflow.report.text.caveats import collect_caveats
    from aedflow.report.text.conclusion import format_best_candidates
    from aedflow.report.writer import REPORT_FILENAME, write_analysis

    _check_destination(table, out)
    screening = replace(
        read_energy_table(table), **_drop_unset(needs_correction=correct, max_error=max_error)
    )
    if reaction:
        transition_states = _read_transition_states(table, barrier_choice)
        screening = replace(screening, transition_states=transition_states)
    elif barrier_choice:
        raise InputError(f"--barrier-choice {barrier_choice} needs a --reaction")
    screening = apply_correction(screening)
    materials = set(screening.materials["material"])
    conditions = _drop_unset(
        temperature=temperature,
        pressures=_parse_pressures(pressures),
        potential=potential,
        solvation=solvation,
        ph=ph,
    )
    settings = _build_settings(
        reaction=_parse_reaction(reaction, conditions),
        references=_split_values(references, materials),
        tested=_split_values(tested, materials),
        windows=_parse_windows(windows or []),
        aed=_drop_unset(bin_width=bin_width, weighting=weighting),
        clustering=_drop_unset(distance=distance, threshold=threshold),
        resampling=_drop_unset(
            samples=samples, model_error=model_error, seed_error=seed_error, seed=seed
        ),
        barriers=barriers,
        kinetics=_drop_unset(barriers=barrier_choice),
        features={"magpie": magpie},
    )
    if errors := validate_analysis_settings(settings):  # these must not be attributed to the table
        raise InputError("; ".join(errors))
    screening = _select_adsorbates(screening, adsorbates, settings, table)
    try:
        analysis = analyze_screening(screening, settings)
    except InputError as error:
        raise InputError(f"{table}: {error}") from error
    try:
        write_analysis(analysis, out)
    except OSError as error:
        raise InputError(f"{out}: can't be written: {error.strerror}") from error
    for caveat in collect_caveats(analysis):
        typer.echo(f"{caveat.title}. {caveat.text}".strip(), err=True)
    lines = [
        *format_best_candidates(analysis),
        *format_transition_state_summary(analysis.tables.get("transition_states")),
        f"The report is {out / REPORT_FILENAME}",
    ]
    typer.echo("\n".join(lines))


def _read_transition_states(table_path: Path, barrier_choice: str | None) -> "pd.DataFrame | None":
    """Read the transition states beside a study's table; without its choice if one is given."""
    from aedflow.analysis.activity.transition_states import clear_barrier_choice
    from aedflow.store.tables import TABLE_SCHEMAS
    from aedflow.store.transition_states import read_transition_state_table

    rows = None
    if table_path.name == TABLE_SCHEMAS["configurations"].filename:
        rows = read_transition_state_table(table_path.parent)
    if not barrier_choice:
        return rows
    if rows is None:
        raise InputError(
            f"--barrier-choice {barrier_choice}: {table_path} is not the configurations.parquet "
            "of a study with rows in transition_states.csv"
        )
    return clear_barrier_choice(rows)


def _select_adsorbates(
    screening: "ScreeningData",
    requested: RepeatableOption,
    settings: "AnalysisSettings",
    path: Path,
) -> "ScreeningData":
    """Select the adsorbates of the AEDs, and drop the rows that neither they nor the rate need."""
    from aedflow.thermo.reaction import load_reaction

    available = screening.species_names
    reaction = load_reaction(settings.reaction, available) if settings.reaction else None
    rows = screening.configurations
    names = screening.adsorbates
    if requested:
        names = list(map(make_name_resolver(available), _split_values(requested, set(available))))
        if missing_names := [name for name in names if name not in available]:
            raise InputError(f"{path}: no energies of {', '.join(missing_names)}")
        rows = rows[rows["adsorbate"].isin([*names, *(reaction.species if reaction else [])])]
    elif reaction and "in_aed" not in rows:
        names = [name for name in names if name not in reaction.further_species]
    return replace(screening, adsorbates=list(dict.fromkeys(names)), configurations=rows)


def _check_destination(table_path: Path, out: Path) -> None:
    """Raise InputError unless `analyze` wrote every file that it would replace or remove."""
    from aedflow.io.atomic_files import read_json
    from aedflow.report.writer import REPORT_FILES
    from aedflow.store.tables import ANALYSIS_INDEX

    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: not a directory")
    if (out / "study.json").exists():
        raise InputError(f"{out} contains a study's results; choose another directory for --out")
    existing_files = [name for name in [ANALYSIS_INDEX, *REPORT_FILES] if (out / name).exists()]
    if table_path.exists() and any(table_path.samefile(out / name) for name in existing_files):
        raise InputError(f"{table_path} would be overwritten; choose another directory for --out")
    try:
        indexed_files = [ANALYSIS_INDEX, *read_json(out / ANALYSIS_INDEX)["files"]]
    except (OSError, ValueError, KeyError, TypeError):
        indexed_files = []
    if foreign_files := [name for name in existing_files if name not in indexed_files]:
        raise InputError(
            f"{out} holds {', '.join(foreign_files)}, which this command did not write and would "
            "replace or remove; choose another directory for --out"
        )


def _split_values(values: RepeatableOption, known_names: set[str]) -> list[str]:
    """Split `values` at commas, except those in `known_names`."""
    parts = []
    for value in values or []:
        parts += [value] if value in known_names else value.split(",")
    return [part.strip() for part in parts if part.strip()]


def _parse_windows(texts: list[str]) -> dict[str, tuple[float, float]]:
    windows = {}
    for text in texts:
        name, _, limits = text.replace("−", "-").rpartition("=")
        try:
            low, high = map(float, limits.split(":"))
        except ValueError:
            name = ""
        if not name or name in windows:
            raise InputError(f"--window {text}: give one per adsorbate, in the form OH=-0.5:0")
        windows[name] = (low, high)
    return windows


def _parse_reaction(argument: str | None, conditions: dict[str, Any]) -> dict[str, Any] | None:
    if argument is not None:
        return parse_reaction_argument(argument) | conditions
    if conditions:
        raise InputError(
            "--temperature, --pressure, --potential, --ph and --solvation need a --reaction"
        )
    return None


def _parse_pressures(texts: RepeatableOption) -> dict[str, float] | None:
    pressures = {}
    for text in _split_values(texts, set()):
        gas, _, bar = text.partition("=")
        try:
            pressures[gas.strip()] = float(bar)
        except ValueError:
            raise InputError(
                f"--pressure {text}: expected GAS=PRESSURE in bar, such as H2=75"
            ) from None
    return pressures or None


def _drop_unset(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _build_settings(**sections: Any) -> "AnalysisSettings":
    from pydantic import ValidationError

    from aedflow.analysis.settings import AnalysisSettings

    try:
        return AnalysisSettings(**sections)
    except ValidationError as error:
        first_error = error.errors()[0]
        repeatable_options = [
            str(key)[:-1] for key in first_error["loc"] if key in ("windows", "pressures")
        ]
        option = repeatable_options[0] if repeatable_options else str(first_error["loc"][-1])
        if first_error["loc"] == ("kinetics", "barriers"):
            option = "barrier_choice"
        message = first_error["msg"].removeprefix("Value error, ")
        raise InputError(f"--{option.replace('_', '-')}: {message}") from error

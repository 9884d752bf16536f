"""The commands that create and inspect a study: `init`, `check`, `graph` and `status`."""

import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aedflow.cli.options import StudyDirectoryOption, set_study_directory
from aedflow.errors import InputError
from aedflow.template import TEMPLATE_ROOT

if TYPE_CHECKING:
    from aedflow.config.study import Settings
    from aedflow.snakemake_adapter.preflight import ValidationReport


# Every study gets these. `config/smoke` checks a study's own model and DFT set-up.
COMMON_ENTRIES = ("Snakefile", "profiles", "config/README.md", "config/crystals", "config/smoke")
PAPER_ENTRIES = ("config/materials.tsv", "config/table2")
GITIGNORE = """\
# Written by runs
/results/
/resources/materials_project/
/.snakemake/
__pycache__/

# Licensed: VASP's potentials, and its output that contains them
POTCAR*
vaspout.h5*
"""


class Example(StrEnum):
    """The example configurations that `aedflow init` can start from."""

    paper = "paper"
    demo = "demo"
    her = "her"
    orr = "orr"
    ammonia = "ammonia"
    refine = "refine"
    nanoclusters = "nanoclusters"


def init(
    directory: Annotated[Path, typer.Argument(help="The study's directory; created if missing.")],
    example: Annotated[
        Example | None,
        typer.Option(
            help="Start config/config.yaml as this example. Without one, it screens the paper's "
            "materials with today's defaults; `paper` is that study's protocol as published."
        ),
    ] = None,
) -> None:
    """Make a study: a Snakefile, settings and profiles. Nothing is overwritten."""
    paths = [directory / name for name in ("Snakefile", "config", "profiles", "slurm")]
    if existing_names := [path.name for path in paths if path.exists() or path.is_symlink()]:
        raise InputError(
            f"{directory} already has {', '.join(existing_names)}; choose another directory"
        )
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _copy_template(directory, example)
        _extend_gitignore(directory / ".gitignore")
        # `--profile slurm` looks here, and not in profiles/.
        (directory / "slurm").symlink_to("profiles/slurm")
    except OSError as error:
        raise InputError(f"{directory}: can't be written: {error.strerror}") from error
    typer.echo(
        f"Made a study in {directory}. There, edit config/config.yaml, and run `aedflow check`, "
        "then `snakemake` or `snakemake --profile slurm`."
    )


def _copy_template(directory: Path, example: Example | None) -> None:
    """Copy the template files without their modes, since an installed package may be read-only."""
    entries = [*COMMON_ENTRIES, f"config/{example}" if example else "config/config.yaml"]
    if example in (None, Example.paper):
        entries += PAPER_ENTRIES
    for name in entries:
        entry = TEMPLATE_ROOT / name
        sources = [entry] if entry.is_file() else entry.rglob("*.*")
        for source in sources:
            destination = directory / source.relative_to(TEMPLATE_ROOT)
            if destination == directory / f"config/{example}/config.yaml":
                destination = directory / "config/config.yaml"
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)


def _extend_gitignore(path: Path) -> None:
    """Append the study's patterns, since the directory may be a repository already."""
    with path.open("a") as stream:
        stream.write(f"\n{GITIGNORE}" if stream.tell() else GITIGNORE)


def check(
    profile: Annotated[
        Path | None, typer.Option(help="Check for this cluster profile, such as slurm.")
    ] = None,
    configfile: Annotated[
        list[Path] | None, typer.Option(help="Further settings, as for Snakemake.")
    ] = None,
    study: StudyDirectoryOption = Path(),
) -> None:
    """Say all that would stop the study, and which materials it would exclude."""
    from aedflow.config.site import ClusterConfig
    from aedflow.config.study import CONFIG_FILE, load_settings
    from aedflow.slurm import checks as slurm_checks
    from aedflow.slurm.profile import read_cluster_config
    from aedflow.snakemake_adapter.preflight import (
        ValidationReport,
        check_model,
        check_nanoclusters,
        check_screening,
    )
    from aedflow.snakemake_adapter.profile_notices import get_profile_notices

    set_study_directory(study)
    settings = load_settings([CONFIG_FILE, *(configfile or [])])
    report = ValidationReport()
    cluster_config = ClusterConfig()
    slurm_settings = None
    if profile:
        with report.collect_errors():
            cluster_config = read_cluster_config(profile)
            slurm_settings = slurm_checks.read_executor_settings(profile)
    with report.collect_errors():
        for notice in get_profile_notices(profile):
            typer.echo(notice)
    job_kinds = check_model(report, settings, cluster_config, on_cluster=profile is not None)
    configured_keys = settings.model_fields_set
    if "nanoclusters" in configured_keys:
        job_kinds |= check_nanoclusters(report, settings, cluster_config)
    qualifier = ""
    if "materials" in configured_keys or "nanoclusters" not in configured_keys:
        job_kinds |= check_screening(report, settings, cluster_config)
        qualifier = _report_exclusions(report, settings)
    if slurm_settings:
        report.errors += slurm_checks.validate_slurm_requests(
            cluster_config, job_kinds, slurm_settings
        )
    report.errors += report.warnings
    report.raise_if_errors()
    typer.echo(f"The study is ready to run{qualifier}. `snakemake plan` tells its size.")


def _report_exclusions(report: "ValidationReport", settings: "Settings") -> str:
    """Print each excluded material with the cause, and return a qualifier for the last line."""
    from aedflow.screening.planning.preview import preview_plan
    from aedflow.screening.tasks.plan import format_exclusions

    try:
        plan, is_complete = preview_plan(settings)
    except InputError as error:
        if not report.errors:  # otherwise it repeats one of them
            report.errors += str(error).splitlines()
        return ""
    if plan is None:
        return ""
    lines = format_exclusions(plan)
    for line in lines:
        typer.echo(line)
    if not is_complete:
        typer.echo("Materials that are yet to be downloaded may be excluded by `snakemake plan`.")
    elif lines and not plan.included_materials:
        report.errors.append("every material is excluded; change `model` or `materials`")
    return f", without {len(lines)} of its materials" if lines else ""


def graph(
    file: Annotated[
        Path | None,
        typer.Argument(help="A .dot file; or .svg, .png or .pdf, which need Graphviz."),
    ] = None,
    study: StudyDirectoryOption = Path(),
) -> None:
    """Draw all the rules that the study's settings call for. Without a file, print it as DOT."""
    output_format = file.suffix.lower().lstrip(".") if file else "dot"
    if output_format not in ("dot", "svg", "png", "pdf"):
        raise InputError(f"{file}: the name must end in .dot, .svg, .png or .pdf")
    if output_format != "dot" and not shutil.which("dot"):
        raise InputError(f"{file}: Graphviz's program dot was not found; ask for a .dot file")
    if file:
        file = file.absolute()
    set_study_directory(study)
    # Snakemake alone stops at the checkpoint; only_graph continues with an example material.
    dot_source = _run_command(
        sys.executable, "-m", "snakemake", "--rulegraph", "--config", "only_graph=1"
    )
    if file is None:
        typer.echo(dot_source)
        return
    try:
        file.write_bytes(
            dot_source
            if output_format == "dot"
            else _run_command("dot", f"-T{output_format}", stdin=dot_source)
        )
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error


def _run_command(*command: str, stdin: bytes = b"") -> bytes:
    process = subprocess.run(command, input=stdin, capture_output=True)
    if process.returncode:
        raise InputError(process.stderr.decode(errors="replace").strip())
    return process.stdout


def status(study: StudyDirectoryOption = Path()) -> None:
    """Show each material's stage, the failures with their causes, and the time left."""
    from aedflow.snakemake_adapter.status import format_study_status

    set_study_directory(study)
    typer.echo(format_study_status())

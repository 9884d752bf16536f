"""The `aedflow` command. Each subcommand imports what it needs only when it runs."""

import gc
import sys
from typing import Annotated

import typer

from aedflow import __version__
from aedflow.cli.analyze import analyze
from aedflow.cli.compare import compare
from aedflow.cli.deposit import deposit
from aedflow.cli.export import export
from aedflow.cli.predict import predict
from aedflow.cli.study import check, graph, init, status
from aedflow.engine.fork_server import GC_THRESHOLD
from aedflow.errors import InputError

app = typer.Typer(
    help="Screen catalysts by their adsorption energy distributions. Snakemake runs the study.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # rich's help shows a value, <bool>, after flags that take none
    pretty_exceptions_enable=False,
)
for command in (init, check, status, graph, export, deposit, compare, analyze, predict):
    # Without short_help, the list of commands cuts each summary off at the terminal's width.
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"aedflow {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Declare the options that precede a subcommand; their callbacks do the work."""


def main() -> None:
    """Run the command line, and print an InputError without a traceback."""
    gc.set_threshold(GC_THRESHOLD)
    try:
        app()
    except InputError as error:
        typer.echo(str(error), err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # skips the final garbage collection

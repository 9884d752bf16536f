"""The global options of the `aedflow` command."""

from importlib.metadata import version

from typer.testing import CliRunner

from aedflow.cli import app


def test_version_needs_no_subcommand():
    result = CliRunner().invoke(app, ["--version"])

    assert (result.exit_code, result.output) == (0, f"aedflow {version('aedflow')}\n")

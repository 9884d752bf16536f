"""Run the `aedflow` command in this process."""

from typer.testing import CliRunner

from aedflow.cli import app


def run_aedflow(*arguments):
    """Return the result of a command. An `InputError` propagates."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

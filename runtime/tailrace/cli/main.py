"""The entry point. It imports only the command that was asked for, so that `tailrace run` starts fast."""

import importlib
import sys
from typing import Annotated

import typer

from tailrace.cli.output.escaping import write_any_script
from tailrace.cli.output.failures import as_exit_status
from tailrace.cli.program import add_command, program

COMMANDS = {
    "Develop": ("init", "dev", "broker"),
    "Inspect an app": ("check", "describe", "acls"),
    "Debug and repair": ("explain", "skip"),
    "Read and write topics": ("topics", "produce", "consume"),
    "Run and operate": ("run", "install", "status", "query", "state", "dlq", "reset", "delete-topics"),
}
"""By heading in the help. Each is a module of `tailrace.cli.commands`."""


def main() -> None:
    write_any_script()
    with as_exit_status():
        application(sys.argv[1:])(prog_name="tailrace")


def application(arguments: list[str]) -> typer.Typer:
    app = program(_tailrace)
    headings = {name: heading for heading, names in COMMANDS.items() for name in names}
    for name in [name for name in arguments[:1] if name in headings] or headings:
        module = name.replace("-", "_")
        function = getattr(importlib.import_module(f"tailrace.cli.commands.{module}"), module)
        if isinstance(function, typer.Typer):
            app.add_typer(function, name=name, rich_help_panel=headings[name])
        else:
            add_command(app, function, rich_help_panel=headings[name])
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(importlib.import_module("importlib.metadata").version("tailrace"))
        raise typer.Exit


def _tailrace(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Kafka Streams for Python.

    Example:

        tailrace init myapp && cd myapp && tailrace dev
    """

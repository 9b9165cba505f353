"""The entry point. It imports only the command that was asked for, so that `tailrace run` starts fast."""

import importlib
import inspect
import sys
import textwrap
from typing import Annotated

import typer

from tailrace.cli.escaping import write_any_script
from tailrace.cli.failures import as_exit_status

COMMANDS = {
    "Develop": {"init": "init", "dev": "dev", "broker": "broker"},
    "Inspect an app": {"check": "check", "describe": "describe", "acls": "acls"},
    "Read and write topics": {"topics": "topics", "produce": "produce", "consume": "consume"},
    "Run and operate": {
        "run": "run",
        "status": "status",
        "query": "query",
        "state": "state",
        "reset": "reset",
        "delete-topics": "reset",
    },
}
"""By heading in the help: each command, and the module of `tailrace.cli` that has a function of its name."""


def main() -> None:
    write_any_script()
    with as_exit_status():
        application(sys.argv[1:])(prog_name="tailrace")


def application(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_help(_tailrace))(_tailrace)
    commands = [(heading, name, module) for heading, group in COMMANDS.items() for name, module in group.items()]
    asked_for = [command for command in commands if arguments[:1] == [command[1]]]
    for heading, name, module in asked_for or commands:
        function = getattr(importlib.import_module(f"tailrace.cli.{module}"), name.replace("-", "_"))
        app.command(name, help=_help(function), rich_help_panel=heading)(function)
    return app


def _help(function: object) -> str:
    """Its docstring, with the example fenced, or typer would join those lines into a paragraph."""
    description, _, example = (inspect.getdoc(function) or "").partition("Example:")
    return f"{description}Example:\n\n```\n{textwrap.dedent(example).strip()}\n```"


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

"""Turns functions into a command line, in the same way for `tailrace` and `kubectl tailrace`."""

import inspect
import textwrap
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup


class OptionGroup:
    """A dataclass of options that several commands share. A command takes it as one parameter."""


def program(root: Callable[..., None]) -> typer.Typer:
    """`root` has the program's help as its docstring, and the options that come before any command."""
    app = typer.Typer(
        cls=_Group,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_help(root))(root)
    return app


def add_command(app: typer.Typer, function: Callable[..., None], **settings: Any) -> None:
    app.command(cls=Command, help=_help(function), **settings)(_with_groups_spread(function))


def _help(function: object) -> str:
    """Its docstring, with the example fenced, or typer would join those lines into a paragraph."""
    description, _, example = (inspect.getdoc(function) or "").partition("Example:")
    return f"{description}Example:\n\n```\n{textwrap.dedent(example).strip()}\n```"


def _with_groups_spread(function: Callable[..., None]) -> Callable[..., None]:
    """The function as typer needs it, which knows no groups: with a parameter for each of their fields."""
    groups: dict[str, type[OptionGroup]] = {}
    spread: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if isinstance(parameter.annotation, type) and issubclass(parameter.annotation, OptionGroup):
            groups[name] = parameter.annotation
            spread += inspect.signature(parameter.annotation).parameters.values()
        else:
            spread.append(parameter)

    @wraps(function)
    def command(**arguments: object) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in inspect.signature(group).parameters})
        function(**arguments)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread])
    vars(command)["__signature__"] = signature
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return command


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """typer would show `<bool>` beside each flag, as if it took a value."""
    for parameter in parameters:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    return parameters

"""A command that destroys something first shows what it would do, and then asks."""

import os
from dataclasses import dataclass
from typing import Annotated

import typer

from tailrace.cli.options import AsJson
from tailrace.cli.program import OptionGroup
from tailrace.errors import TailraceError

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


@dataclass(frozen=True)
class Caution(OptionGroup):
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would happen.")] = False
    yes: Yes = False
    as_json: AsJson = False

    def __post_init__(self) -> None:
        if self.as_json and self.must_ask:
            raise typer.BadParameter("--json leaves no room to ask, so it needs --dry-run or --yes.")

    @property
    def must_ask(self) -> bool:
        return not (self.dry_run or self.yes)


def confirm(question: str) -> None:
    if not os.isatty(0):
        raise TailraceError("Nothing was changed. There is no terminal to ask at, so pass --yes to go ahead.")
    if not typer.confirm(question, err=True):
        raise TailraceError("Nothing was changed.")

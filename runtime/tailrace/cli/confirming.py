"""A command that destroys something first shows what it would do, and then asks."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from tailrace.cli.options import AsJson
from tailrace.cli.program import OptionGroup
from tailrace.errors import TailraceError
from tailrace.logs import printable

if TYPE_CHECKING:  # they would load the whole engine
    from tailrace.sandbox import MayCall
    from tailrace.topology.graph import Node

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


def consent(*, yes: bool, may_ask: bool = True) -> "MayCall":
    """Decides whether a sandbox may call a step with side effects. With nobody to ask, it may not."""

    def may_call(step: "Node") -> bool:
        if yes or not (may_ask and os.isatty(0)):
            return yes
        place = "" if step.origin is None else " ({}:{})".format(*step.origin)
        return typer.confirm(printable(f"Step {step.name}{place} may have side effects. Call it?"), err=True)

    return may_call


def confirm(question: str) -> None:
    if not os.isatty(0):
        raise TailraceError("Nothing was changed. There is no terminal to ask at, so pass --yes to go ahead.")
    if not typer.confirm(question, err=True):
        raise TailraceError("Nothing was changed.")

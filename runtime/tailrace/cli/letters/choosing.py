"""The filters that `dlq list` and `dlq replay` share, so that what one shows is what the other takes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import typer

from tailrace.cli.letters.showing import LetterText, failed_at
from tailrace.cli.options import parse_position
from tailrace.cli.program import OptionGroup
from tailrace.coordination.replays import STATES, Standing
from tailrace.letters import Letter
from tailrace.times import NEVER

_FILTERS = "Filters"


@dataclass(frozen=True)
class Choice(OptionGroup):
    cause: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="A part of the exception, its message, file:line or step.", rich_help_panel=_FILTERS
        ),
    ] = None
    key: Annotated[
        list[str] | None,
        typer.Option("--key", metavar="KEY", help="As it is shown. May be repeated.", rich_help_panel=_FILTERS),
    ] = None
    since: Annotated[
        str,
        typer.Option(metavar="WHEN", help="Failed at or after, like 2026-01-31T09:00:00Z.", rich_help_panel=_FILTERS),
    ] = "earliest"
    until: Annotated[str, typer.Option(metavar="WHEN", help="Failed before.", rich_help_panel=_FILTERS)] = "latest"

    def __post_init__(self) -> None:
        if self._span.start >= self._span.stop:
            raise typer.BadParameter("It must be earlier than --until.", param_hint="--since")

    def among(self, standings: Iterable[Standing], text: LetterText, state: str | None = None) -> list[Standing]:
        if state not in (None, *STATES):
            raise typer.BadParameter(f"{state!r} is not one of: {', '.join(STATES)}.", param_hint="--state")
        span = self._span
        return [
            each
            for each in standings
            if state in (None, each.state) and failed_at(each.letter) in span and self._matches(each.letter, text)
        ]

    def _matches(self, letter: Letter, text: LetterText) -> bool:
        return (self.cause is None or self.cause in letter.cause) and (not self.key or text.key(letter) in self.key)

    @property
    def _span(self) -> range:
        return range(_time(self.since, "--since"), _time(self.until, "--until"))


def _time(text: str, option: str) -> int:
    position = parse_position(text, option)
    return position if isinstance(position, int) else -1 if position == "earliest" else NEVER

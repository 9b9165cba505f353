"""Output. Data goes to standard output; progress and remarks go to standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec
from rich import box
from rich.console import Console
from rich.markup import escape
from rich.progress import track
from rich.table import Table
from rich.text import Text

from tailrace.cli.output.escaping import printable_json
from tailrace.logs import printable

__all__ = ["counted", "duration", "err", "out", "plural", "print_json", "printable", "table"]

T = TypeVar("T")

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(document: object, *, indent: int | None = 2) -> None:
    print(printable_json(msgspec.to_builtins(document), indent=indent))


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """A plain table, with its cells escaped. Whole numbers get separators, and None shows as unknown."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    return grid


def counted(items: Iterable[T], doing: str, total: int | None = None) -> Iterator[T]:
    """The items, with a progress bar at a terminal while they last."""
    if err.is_terminal:
        items = track(items, escape(printable(doing)), total, console=err, transient=True)
    yield from items


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    return f"{seconds / size:,.{1 if seconds < 10 * size else 0}f}".removesuffix(".0") + f" {unit}"


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, int):
        return Text(f"{value:,}", justify="right")
    return Text("unknown", "dim") if value is None else Text(printable(str(value)))

"""What a session shows: at a terminal a panel that updates in place, and elsewhere lines."""

from collections import Counter, deque
from typing import Any

from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.text import Text

from tailrace.cli.output import status_view
from tailrace.cli.output.terminal import plural, table
from tailrace.cli.records.halves import as_json_text
from tailrace.cli.records.text import as_line, as_text
from tailrace.spec.status import PodStatus

_RECORDS_SHOWN = 10
_WIDEST_CELL = 200


class Panel:
    """A rich renderable. Other threads may set `status` and add records while it is drawn."""

    def __init__(self, footer: str) -> None:
        self.status: PodStatus | None = None
        self._footer = footer
        self._latest: deque[dict[str, Any]] = deque(maxlen=_RECORDS_SHOWN)
        self._counts: Counter[str] = Counter()

    def add(self, record: dict[str, Any]) -> None:
        self._latest.append(record)
        self._counts[record["topic"]] += 1

    def __rich__(self) -> RenderableType:
        status, counts = self.status, dict(self._counts)
        totals = ", ".join(f"{plural(count, 'record')} in {topic}" for topic, count in counts.items())
        rows = [
            (record["topic"], as_text(record["key"])[:_WIDEST_CELL], as_text(record["value"])[:_WIDEST_CELL])
            for record in self._latest.copy()
        ]
        return Group(
            Rule(style="dim"),
            Text("starting", "yellow") if status is None else status_view.render([status]),
            Text(f"\n{totals or 'No output yet'}", "bold"),
            *([table(("Topic", "Key", "Value"), rows)] if rows else []),
            Text(f"\n{self._footer}", "dim", no_wrap=False, overflow="fold"),
        )


def print_record(record: dict[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(as_json_text(record))
    else:
        print(f"{record['topic']}\t{as_line(record)}")

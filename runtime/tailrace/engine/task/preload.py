"""`preload=True`: a new task's streams wait until its tables have been read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tailrace.engine.restore.rules import Span


@dataclass(frozen=True)
class Preload:
    streams: Mapping[str, Span]
    """The inputs that wait. Their offsets are first committed once the wait is over, so a crash does not end it."""
    table_ends: Mapping[str, int]

    def is_reached(self, offset_of: Callable[[str], int | None]) -> bool:
        return all((offset_of(topic) or 0) >= end for topic, end in self.table_ends.items())

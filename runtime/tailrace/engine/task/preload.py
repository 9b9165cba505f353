"""`preload=True`: a new task's streams wait until its tables have been read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tailrace.engine.restore.rules import Span


@dataclass
class Preload:
    streams: Mapping[str, Span]
    """The inputs that wait. Their offsets are first committed once the wait is over, so a crash does not end it."""
    table_ends: dict[str, int | None]
    """None for a repartition topic, until the tasks before it have passed all the rows on."""

    @property
    def awaits_other_tasks(self) -> bool:
        return None in self.table_ends.values()

    def is_reached(self, offset_of: Callable[[str], int | None]) -> bool:
        return all(end is not None and (offset_of(topic) or 0) >= end for topic, end in self.table_ends.items())

"""Takes back the clocks of a task that were committed far in the future, as release 0.1.0 let one record do.

Left there, they would drop every record as late for years. Each starts again from the next record. A window that has
begun by now stays closed, since it may have been given as final, and its total is gone.

A clock that is less than a day ahead is left to the passing of time, because it may be this machine's that is wrong.
"""

from __future__ import annotations

from collections.abc import Iterable

from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.clocks import AHEAD
from tailrace.state import LoggedStore
from tailrace.state.offset_metadata import encode_metadata, parse_metadata
from tailrace.times import DAY_MS, NEVER, UNKNOWN
from tailrace.topology import Blueprint, SubTopology
from tailrace.topology.timing import allowance_ms, keeps_time

_EARLIEST_TRUE_WALL_CLOCK = 1_700_000_000_000  # a machine that shows an earlier time has not had its clock set


def latest_credible(blueprint: Blueprint, subtopology: SubTopology, wall_ms: int) -> int:
    if wall_ms < _EARLIEST_TRUE_WALL_CLOCK:
        return NEVER
    return wall_ms + allowance_ms(blueprint, subtopology.nodes) + DAY_MS


class FutureClocks:
    def __init__(self, blueprint: Blueprint, subtopology: SubTopology, wall_ms: int) -> None:
        self.furthest = UNKNOWN
        """The latest time that has been taken back."""
        self._now = wall_ms
        self._latest = latest_credible(blueprint, subtopology, wall_ms) if keeps_time(blueprint, subtopology) else NEVER
        operators = (node.operator for node in subtopology.nodes)
        self._windows = {each.clock_name: each.store for each in operators if isinstance(each, WindowAggregate)}

    def take_back(self, metadata: str) -> str:
        if (parsed := parse_metadata(metadata)) is None:
            return metadata
        future = {name: time for name, time in parsed.marks.items() if _is_a_time(name) and time > self._latest}
        if (furthest := max([parsed.partition_time, *future.values()])) <= self._latest:
            return metadata
        self.furthest = max(self.furthest, furthest)
        marks = {name: mark for name, mark in parsed.marks.items() if name not in future}
        marks |= {f"{store} closed": self._now for name, store in self._windows.items() if name in future}
        marks[AHEAD] = max(furthest, marks.get(AHEAD, UNKNOWN))
        time = UNKNOWN if parsed.partition_time > self._latest else parsed.partition_time
        return encode_metadata(time, marks, parsed.notes)

    def take_back_stores(self, stores: Iterable[LoggedStore]) -> None:
        for store in stores:
            if store.committed_time > self._latest:
                self.furthest = max(self.furthest, store.committed_time)
                store.forget_time()


def _is_a_time(mark: str) -> bool:
    """Other marks are counts and durations."""
    return mark.endswith((" time", " closed"))

"""The join of two tables whose windows are given only as they close.

Each side closes a window by its own clock, so one may be far ahead of the other. A side's result therefore waits until
both have closed that window, and the window then gives its one result, or none.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tailrace.processors.context import Forward
from tailrace.processors.joins.tables import TableJoin
from tailrace.processors.operator import Operator
from tailrace.processors.step import Step
from tailrace.records import Windowed
from tailrace.serdes.base import Serde
from tailrace.state.held import UnmatchedLayout
from tailrace.state.keys import TIME_BYTES, time_at
from tailrace.times import NEVER, UNKNOWN

LEFT, RIGHT = UnmatchedLayout.LEFT, UnmatchedLayout.RIGHT


class Closing(NamedTuple):
    """When an aggregation with `emit="close"` gives its windows."""

    store: str
    clock: str
    lifetime_ms: int
    size_ms: int | None
    """`None` for sessions, which close by their ends. Other windows close by their starts."""
    is_retained: bool
    """Whether `retention=` keeps a window in the store once it has closed."""
    is_suppressed: bool = False
    """Whether a `suppress` holds its windows back, so that its clock no longer says which have been given."""


class _Result(NamedTuple):
    value: Any
    timestamp: int


_NO_RESULT = _Result(None, UNKNOWN)
_Window: TypeAlias = tuple[Windowed[Any], dict[int, _Result]]
"""A key, and the result of each side that has one for it."""


@dataclass(frozen=True, eq=False)
class ClosedWindowJoin:
    """What the two sides share."""

    rows: TableJoin
    closings: tuple[Closing, ...]
    values: dict[int, Serde[Any]]
    store: str
    """Where results wait."""


@dataclass
class ClosedWindowSide(Operator):
    join: ClosedWindowJoin
    side: int

    takes_changes = gives_changes = makes_value = True

    def bind(self, step: Step) -> Forward:
        join = self.join
        waiting = step.context.once(join, lambda: _Waiting(step, join))
        # The right side is declared last, so its hooks run once every step before the join has had its turn.
        if self.side == RIGHT:
            release = self._releaser(step, waiting)
            step.after_record(join.store, release)
            step.when_idle(join.store, lambda _elapsed: release())
            # The windows' own holding counts as this step's lead, so a window is due at its own time.
            step.holds_results(waiting.earliest, lambda _time: release())
        by_end = join.closings[0].size_ms is None

        def hold(key: Windowed[Any], value: Any, _old: Any, timestamp: int) -> None:
            if value is not None:  # which is what a filter makes of a window that it declines
                waiting.add(key.end if by_end else key.start, self.side, key, _Result(value, timestamp))

        return hold

    def _releaser(self, step: Step, waiting: _Waiting) -> Callable[[], None]:
        combine, forward = self.join.rows.combiner(), step.forward()
        clocks = [(step.clock(closing.clock), closing.lifetime_ms) for closing in self.join.closings]
        by_end = self.join.closings[0].size_ms is None

        def give(key: Windowed[Any], left: Any, right: Any, timestamp: int) -> None:
            if (joined := combine(left, right)) is not None:
                forward(key, joined, None, timestamp)

        def release() -> None:
            for key, results in waiting.take(min(clock.time - lifetime - 1 for clock, lifetime in clocks), job.stops):
                left, right = (results.get(side, _NO_RESULT) for side in (LEFT, RIGHT))
                timestamp = max(left.timestamp, right.timestamp)
                pair, due = [left.value, right.value], key.end if by_end else key.start
                step.attempt("window", key, pair, timestamp, give, key, left.value, right.value, timestamp, due=due)

        job = step.job(self.join.store, release)
        return lambda: None if waiting.is_empty else job.run()


class _Waiting:
    """The results of both sides, in the join's store, until both have closed their window."""

    def __init__(self, step: Step, join: ClosedWindowJoin) -> None:
        application = step.application
        self._store = step.store(join.store)
        self._indexes = self._store.indexes
        self._values = {
            side: application.codec(
                join.values[side],
                application.internal_topic(f"{join.store}-{name}"),
                is_key=False,
                place=f"of the {name} table, which waits in store {join.store},",
            )
            for side, name in ((LEFT, "left"), (RIGHT, "right"))
        }

    @property
    def is_empty(self) -> bool:
        return all(index.next_due == NEVER for index in self._indexes)

    def earliest(self) -> int:
        return min(index.earliest() for index in self._indexes)

    def add(self, time: int, side: int, key: Windowed[Any], result: _Result) -> None:
        data = UnmatchedLayout.appended(None, side, self._values[side].round_trip(result.value)[0])
        self._store.put(UnmatchedLayout.key(time, side, self._store.encode_key(key)), data, result.timestamp)

    def take(self, until: int, stops: Callable[[], bool]) -> Iterator[_Window]:
        """The windows with a time up to `until`, earliest first."""
        store = self._store
        for time, row_key in heapq.merge(*(index.take(until) for index in store.indexes)):
            if stops():
                return
            _, encoded = UnmatchedLayout.side_and_user_key(row_key)
            results = {}
            for side, values in self._values.items():
                side_key = UnmatchedLayout.key(time, side, encoded)
                if (row := store.get(side_key)) is not None:
                    (data,) = UnmatchedLayout.items(row[TIME_BYTES:])
                    results[side] = _Result(values.decode(data), time_at(row))
                    store.put(side_key, None, time_at(row))
            if results:  # or else it left with its partner
                yield store.schema.keys.decode(encoded), results

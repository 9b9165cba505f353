"""Durable timers, one per key. A timer's changelog value is its clock, in one byte, and then its time."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, Final

from tailrace.errors import ProcessingError
from tailrace.processors.context import Postponed
from tailrace.processors.holding import hold_until_stream_time
from tailrace.processors.step import Step
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Bytes
from tailrace.state.layout import QueueLayout
from tailrace.state.schema import StoreSpec
from tailrace.state.watched import WatchedRows
from tailrace.times import NEVER

STREAM: Final = 0
WALL: Final = 1
_LONGEST_SLEEP_MS = 10_000
_TIMER = struct.Struct(">Bq")
_EARLIEST = 1  # for a task that has no time yet. A changelog record cannot be dated 0


class _TimerLayout(QueueLayout):
    kind = "timers"

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return key

    def lane(self, value: bytes) -> int:
        return value[0]

    def due(self, key: bytes, value: bytes, timestamp: int) -> int:
        at: int = _TIMER.unpack(value)[1]
        return at


def timer_store(name: str, key: Serde[Any]) -> StoreSpec:
    return StoreSpec(name, _TimerLayout(), key, Bytes, cached=False, queryable=False)


class Timers:
    """A stream timer fires before the first record that is later than it, or after one that is exactly on time."""

    def __init__(self, step: Step, store: str, fire: Callable[[Any, int], None]) -> None:
        self._step = step
        self._store = step.store(store)
        self._indexes = self._store.indexes
        self._rows = WatchedRows(self._store, step.context.failures.note_uncatchable)
        """The store, for the calls that a processor makes."""
        self._fire = fire
        self._firing: tuple[bytes, int, int] | None = None
        clocks, failures = step.context.clocks, step.context.failures
        self._clocks = clocks
        step.before_record(lambda: self._run(STREAM, clocks.stream_time - 1, may_postpone=failures.may_postpone))
        step.after_record(lambda: self._run(STREAM, clocks.stream_time, may_postpone=False))
        step.on_wall_clock(self._run_wall)
        hold_until_stream_time(step, self._indexes[STREAM].earliest)

    def set(self, key: Any, at: int, clock: int) -> None:
        encoded = self._store.encode_key(key)
        if self._firing is not None and self._firing[:2] == (encoded, clock) and at <= self._firing[2]:
            raise ProcessingError("on_timer set its own timer to a time no later than its own, so would never end")
        self._rows.put(encoded, _TIMER.pack(clock, at), max(self._clocks.stream_time, _EARLIEST))
        if clock == WALL:
            self._clocks.wake_by(self._wakeup(at))

    def cancel(self, key: Any) -> None:
        encoded = self._store.encode_key(key)
        if self._rows.get(encoded) is not None:
            self._rows.put(encoded, None, max(self._clocks.stream_time, _EARLIEST))

    def _run_wall(self) -> int:
        self._run(WALL, self._clocks.wall_time, may_postpone=True)
        return self._wakeup(self._indexes[WALL].next_due)

    def _wakeup(self, at: int) -> int:
        """From a wall-clock time to the monotonic clock. It looks again soon, since the wall clock may be set."""
        clocks = self._clocks
        return NEVER if at == NEVER else clocks.monotonic + min(at - clocks.wall_time, _LONGEST_SLEEP_MS)

    def _run(self, clock: int, until: int, *, may_postpone: bool) -> None:
        store, index = self._store, self._indexes[clock]
        if index.next_due > until:
            return
        for at, encoded in index.take(until):
            store.put(encoded, None, at)
            key = store.schema.keys.decode(encoded)
            self._firing = encoded, clock, at
            self._step.attempt(key, None, at, self._fire, key, at, due=at if clock == STREAM else NEVER)
            self._firing = None
            if may_postpone and self._step.context.needs_room(store):
                raise Postponed

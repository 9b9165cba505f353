"""Durable timers, one per key. A timer's changelog value is its clock, in one byte, and then its time."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, Final

from tailrace.errors import ProcessingError
from tailrace.processors.holding import hold_until_stream_time
from tailrace.processors.pieces import Job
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
        clocks = self._clocks = step.context.clocks
        self._passed: Job = step.job(f"{store} passed", lambda: self._run(self._passed, STREAM, clocks.stream_time - 1))
        self._reached: Job = step.job(f"{store} reached", lambda: self._run(self._reached, STREAM, clocks.stream_time))
        self._wall: Job = step.job(None, lambda: self._run(self._wall, WALL, clocks.wall_time))
        step.reenters("timer", self._store, None, lambda key, _value, at: fire(key, at))
        step.before_record(store, self._before_record)
        step.after_record(store, self._after_record)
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

    def _before_record(self) -> None:
        if self._indexes[STREAM].next_due < self._clocks.stream_time:
            self._passed.run_ahead_of_record()

    def _after_record(self) -> None:
        if self._indexes[STREAM].next_due <= self._clocks.stream_time:
            self._reached.run()

    def _run_wall(self) -> int:
        self._wall.function()
        return self._wakeup(self._indexes[WALL].next_due)

    def _wakeup(self, at: int) -> int:
        """From a wall-clock time to the monotonic clock. It looks again soon, since the wall clock may be set."""
        clocks = self._clocks
        return NEVER if at == NEVER else clocks.monotonic + min(at - clocks.wall_time, _LONGEST_SLEEP_MS)

    def _run(self, job: Job, clock: int, until: int) -> None:
        store = self._store
        for at, encoded in self._indexes[clock].take(until):
            if job.stops():
                return
            store.put(encoded, None, at)
            key = store.schema.keys.decode(encoded)
            self._firing = encoded, clock, at
            self._step.attempt("timer", key, None, at, self._fire, key, at, due=at if clock == STREAM else NEVER)
            self._firing = None

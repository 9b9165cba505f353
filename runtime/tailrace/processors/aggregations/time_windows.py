"""Tumbling and hopping windows: [start, start + size), aligned to the epoch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from tailrace.processors.aggregations.totals import Totals
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code, Names, Next
from tailrace.processors.operator import InlineOperator
from tailrace.processors.step import Step
from tailrace.state.keys import unpack_time
from tailrace.state.window import WindowLayout, window_suffix
from tailrace.times import UNKNOWN
from tailrace.windows import TimeWindows

_SUFFIX = WindowLayout.suffix_bytes


class TimeWindowAggregate(WindowAggregate[TimeWindows], InlineOperator):
    stateless = False

    @classmethod
    def layout(cls, windows: TimeWindows, retention_ms: int, *, on_close: bool) -> WindowLayout:
        return WindowLayout(windows.size_ms, retention_ms, shape=windows.shape, indexed=on_close)

    @property
    def lifetime_ms(self) -> int:
        return self.windows.size_ms + self.windows.grace_ms - 1

    def bounds(self, row_key: bytes) -> tuple[int, int]:
        (start,) = unpack_time(row_key, len(row_key) - _SUFFIX)
        return start, start + self.windows.size_ms

    def may_start_in(self, earliest: int, latest: int) -> bool:
        return latest - latest % self.windows.advance_ms >= earliest

    def prepare(self, step: Step) -> _Open:
        store = step.store(self.store)
        totals = Totals(step, store, self.rule, forwards=not self.on_close, window_ms=self.windows.size_ms)
        return _Open(self, step, totals, *self.clock(step, store, totals.settle))

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        state: _Open = step.prepared
        now, windows, clock = record.timestamp, code.constant("windows", state), code.constant("clock", state.clock)
        with self.admitting(step, code, record) as key:
            # Most records fall in the same windows as the one before, all of them still open.
            with code.block(
                f"if not {windows}.since <= {now} < {windows}.until or {clock}.time > {windows}.open_until"
            ):
                code.line(f"{windows}.move({record})")
            if self.on_close:
                code.line(f"{code.constant('close', state.close)}()")
            suffix = code.variable("suffix")
            with code.loop(f"for {suffix} in {windows}.suffixes"):
                overlap = self.windows.advance_ms < self.windows.size_ms
                own = code.copy_record(record, value=self.uses_value) if overlap else record
                state.totals.update(code, code.assign("row_key", f"{key} + {suffix}"), own)


class _Open:
    """The open windows of the timestamps in [since, until), for as long as the clock is not past `open_until`."""

    __slots__ = (
        "_drop_late",
        "_earliest",
        "_operator",
        "_step",
        "clock",
        "close",
        "open_until",
        "since",
        "suffixes",
        "totals",
        "until",
    )

    def __init__(
        self, operator: TimeWindowAggregate, step: Step, totals: Totals, clock: Clock, close: Callable[[], None]
    ) -> None:
        self.totals, self.clock, self.close = totals, clock, close
        self.since = self.until = self.open_until = 0
        self.suffixes: Sequence[bytes] = ()
        self._operator, self._step = operator, step
        self._drop_late, self._earliest = operator.dropper(step), operator.earliest_open(step)

    def move(self, key: Any, value: Any, timestamp: int) -> None:
        windows, lifetime = self._operator.windows, self._operator.lifetime_ms
        size, advance = windows.size_ms, windows.advance_ms
        last = timestamp - timestamp % advance
        first = max(0, (timestamp - size) // advance * advance + advance)
        self.since, self.until = max(last, first - advance + size if first else 0), min(last + advance, first + size)
        first_open = max(first, -(-max(self.clock.time - lifetime, self._earliest) // advance) * advance)
        self.suffixes = _suffixes(first_open, last, advance)
        # Every record that misses a window must come here, to be counted.
        self.open_until = first + lifetime if first_open == first else UNKNOWN
        if not self.suffixes:
            self._drop_late(key, value, timestamp)
        elif first_open > first:
            self._step.note_partly_late(self.clock.time - timestamp)


@lru_cache(maxsize=32)
def _suffixes(first: int, last: int, advance: int) -> Sequence[bytes]:
    return tuple(window_suffix(start) for start in range(first, last + 1, advance))

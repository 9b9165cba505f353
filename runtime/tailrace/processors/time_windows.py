"""Tumbling and hopping windows: [start, start + size), aligned to the epoch."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from tailrace.processors.operator import Forward
from tailrace.processors.step import Step
from tailrace.processors.totals import updater
from tailrace.processors.windowing import WindowAggregate
from tailrace.records import Windowed
from tailrace.state.keys import unpack_time
from tailrace.state.window import WindowLayout, window_suffix
from tailrace.windows import TimeWindows

_SUFFIX = WindowLayout.suffix_bytes


class TimeWindowAggregate(WindowAggregate[TimeWindows]):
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

    def bind(self, step: Step) -> Forward:
        store = step.store(self.store)
        size, advance, lifetime = self.windows.size_ms, self.windows.advance_ms, self.lifetime_ms

        def result_key(row_key: bytes, key: Any) -> Windowed[Any]:
            (start,) = unpack_time(row_key, len(row_key) - _SUFFIX)
            return Windowed(key, start, start + size)

        update, settle = updater(step, store, self.combiner, self.updates(step), result_key)
        clock, close = self.clock(step, store, settle)
        drop_late, on_close = self.dropper(step), self.on_close
        quick_encode, encode = store.schema.keys.quick_encode, store.schema.keys.encode_present

        @lru_cache(maxsize=64)
        def suffixes(first: int, last: int) -> list[bytes]:
            return [window_suffix(start) for start in range(first, last + 1, advance)]

        # Most records fall in the same windows as the one before: those of the timestamps in [since, until).
        since = until = first = 0
        windows: list[bytes] = []

        def aggregate(key: Any, value: Any, timestamp: int) -> None:
            nonlocal since, until, first, windows
            if key is None:
                step.drop("null_key")
                return
            try:
                encoded = quick_encode(key)
            except Exception:
                encoded = encode(key)
            if not since <= timestamp < until:
                last = timestamp - timestamp % advance
                first = max(0, (timestamp - size) // advance * advance + advance)
                since, until = max(last, first - advance + size if first else 0), min(last + advance, first + size)
                windows = suffixes(first, last)
            still_open = windows
            if timestamp > clock.time:
                clock.time = timestamp
            elif first < clock.time - lifetime:
                still_open = windows[-((first - clock.time + lifetime) // advance) :]
                if not still_open:
                    drop_late(key, value, timestamp)
            for suffix in still_open:
                update(encoded + suffix, key, value, timestamp)
            if on_close:
                close()

        return aggregate

"""Window stores: a value for each key and window start."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Generic, TypeVar

from tailrace.errors import StateError
from tailrace.records import Windowed
from tailrace.serdes.base import Serde
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.state.keys import delimit, pack_time, time_at
from tailrace.state.layout import ChangelogRecord
from tailrace.state.rows import Rows
from tailrace.state.segments import SegmentedLayout
from tailrace.state.writer import RowWriter
from tailrace.times import NEVER, instant_ms

K = TypeVar("K")
V = TypeVar("V")

NO_SEQUENCE = bytes(4)
"""Java ends a window's key with a sequence number, which only joins use."""


def window_suffix(start: int) -> bytes:
    return pack_time(start) + NO_SEQUENCE


class WindowLayout(SegmentedLayout):
    kind = "window"
    suffix_bytes = shortest_key = 12
    is_browsable = True

    def __init__(
        self, size_ms: int, retention_ms: int, *, shape: str | None = None, linger_ms: int = 0, indexed: bool = False
    ) -> None:
        super().__init__(retention_ms, linger_ms=linger_ms, indexed=indexed)
        self.size_ms = size_ms
        self._shape = shape or f"windows of {size_ms} ms"

    @property
    def shape(self) -> str:
        return self._shape

    def apply_all(self, writer: RowWriter, changes: Iterable[ChangelogRecord]) -> None:
        """As `apply`, but it makes use of most changes being to the same window as the one before."""
        if self.indexed:
            super().apply_all(writer, changes)
            return
        writes, split, last_suffix, segment = writer.writes, -self.suffix_bytes, b"", b""
        for key, value, timestamp in changes:
            suffix = key[split:]
            if suffix != last_suffix:
                last_suffix, start = suffix, time_at(suffix)
                segment = self._segment_start(start)
                if start > writer.time:
                    writer.reach(start)
            writes[segment + delimit(key[:split]) + suffix] = None if value is None else pack_time(timestamp) + value

    def window_of(self, key: bytes) -> tuple[int, int]:
        start = self.time_of(key)
        return start, start + self.size_ms

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return WindowedSerde(key, self.size_ms, padding=NO_SEQUENCE)

    def view(self, rows: Rows) -> WindowStore[object, object]:
        return WindowStore(rows, self)


class WindowStore(Generic[K, V]):
    """A window is gone once its start is the retention or more behind the latest start that was put."""

    def __init__(self, rows: Rows, layout: WindowLayout) -> None:
        self._rows = rows
        self._layout = layout

    def get(self, key: K, start: int | datetime) -> V | None:
        rows, start = self._rows, instant_ms(start)
        encoded = rows.encode_key(key)
        if start < self._layout.oldest_visible(rows.time):
            return None
        value: V | None = rows.decode_value(rows.get(encoded + window_suffix(start)))
        return value

    def put(self, key: K, value: V | None, start: int | datetime) -> None:
        """`None` deletes."""
        rows, start = self._rows, instant_ms(start)
        if start < 0:
            raise StateError(f"a window of store {rows.name} cannot start before 1970, at {start}")
        rows.put(rows.encode_key(key) + window_suffix(start), rows.encode_value(value), rows.record_time)

    def fetch(
        self, key: K, lo: int | datetime = 0, hi: int | datetime = NEVER, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """The key's windows that start in [lo, hi], by time."""
        rows = self._rows
        found = self._layout.of_key(rows, rows.encode_key(key), self._visible_from(lo), instant_ms(hi), reverse)
        return ((self._window(key, row_key), rows.decode_value(row)) for row_key, row in found)

    def all(
        self, lo: int | datetime = 0, hi: int | datetime = NEVER, reverse: bool = False
    ) -> Iterator[tuple[Windowed[K], V]]:
        """Every key's windows that start in [lo, hi], by the keys' bytes and then by time."""
        rows, layout = self._rows, self._layout
        return (
            (self._window(rows.keys.decode(layout.user_key(row_key)), row_key), rows.decode_value(row))
            for row_key, row in layout.of_all_keys(rows, self._visible_from(lo), instant_ms(hi), reverse)
        )

    def approximate_count(self) -> int:
        return self._rows.count()

    def _visible_from(self, lo: int | datetime) -> int:
        return max(instant_ms(lo), self._layout.oldest_visible(self._rows.time))

    def _window(self, key: K, row_key: bytes) -> Windowed[K]:
        start = self._layout.time_of(row_key)
        return Windowed(key, start, start + self._layout.size_ms)

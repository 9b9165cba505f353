"""Session stores: a value for each key and span of time."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, Final, Generic, TypeVar

from tailrace.errors import StateError
from tailrace.records import Windowed
from tailrace.serdes.base import Serde
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.state.keys import delimit, pack_time, unpack_time
from tailrace.state.layout import ChangelogRecord
from tailrace.state.rows import Rows
from tailrace.state.segments import SegmentedLayout
from tailrace.state.writer import RowWriter
from tailrace.times import NEVER, instant_ms

K = TypeVar("K")
V = TypeVar("V")

END_AND_START: Final = struct.Struct(">qq")


def bounds_of(key: bytes) -> tuple[int, int]:
    """The start and end of a session, from its changelog key or its local one."""
    end, start = END_AND_START.unpack_from(key, len(key) - END_AND_START.size)
    return start, end


class SessionLayout(SegmentedLayout):
    kind = "session"
    suffix_bytes = shortest_key = END_AND_START.size
    is_browsable = True

    def apply_all(self, writer: RowWriter, changes: Iterable[ChangelogRecord]) -> None:
        """As `apply`, but it makes use of most changes being to the same segment as the one before."""
        if self.indexed:
            super().apply_all(writer, changes)
            return
        writes, split, bits, segment, prefix = writer.writes, -self.suffix_bytes, self.segment_bits, None, b""
        for key, value, timestamp in changes:
            (end,) = unpack_time(key, split)
            if end > writer.time:
                writer.reach(end)
            if end >> bits != segment:
                segment, prefix = end >> bits, self._segment_start(end)
            writes[prefix + delimit(key[:split]) + key[split:]] = (
                None if value is None else pack_time(timestamp) + value
            )

    def window_of(self, key: bytes) -> tuple[int, int]:
        return bounds_of(key)

    def latest_time(self, start: int) -> int:
        return NEVER  # a session's time is its end

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return WindowedSerde(key, None)

    def view(self, rows: Rows) -> SessionStore[object, object]:
        return SessionStore(rows, self)


class SessionStore(Generic[K, V]):
    """A session is gone once its end is the retention or more behind the latest end that was put."""

    def __init__(self, rows: Rows, layout: SessionLayout) -> None:
        self._rows = rows
        self._layout = layout

    def fetch(self, key: K) -> Iterator[tuple[Windowed[K], V]]:
        return self.find(key, 0, NEVER)

    def find(
        self, key: K, earliest_end: int | datetime, latest_start: int | datetime
    ) -> Iterator[tuple[Windowed[K], V]]:
        """The key's sessions that end at or after the one time and start at or before the other, by their ends."""
        rows, latest_start = self._rows, instant_ms(latest_start)
        earliest_end = max(instant_ms(earliest_end), self._layout.oldest_visible(rows.time))
        return (
            (session, rows.decode_value(row))
            for row_key, row in self._layout.of_key(rows, rows.encode_key(key), earliest_end, NEVER)
            if (session := Windowed(key, *bounds_of(row_key))).start <= latest_start
        )

    def put(self, session: Windowed[K], value: V | None) -> None:
        """`None` deletes."""
        rows = self._rows
        if not isinstance(session, Windowed) or not 0 <= session.start <= session.end:
            raise StateError(f"store {rows.name} needs Windowed(key, start, end), with 0 <= start <= end")
        key = rows.encode_key(session.key) + END_AND_START.pack(session.end, session.start)
        rows.put(key, rows.encode_value(value), rows.record_time)

    def delete(self, session: Windowed[K]) -> V | None:
        """Returns the value that it had."""
        found = (value for other, value in self.find(session.key, session.end, session.start) if other == session)
        previous = next(found, None)
        self.put(session, None)
        return previous

    def all(self) -> Iterator[tuple[Windowed[K], V]]:
        """By the keys' bytes, and then by time."""
        rows, layout = self._rows, self._layout
        return (
            (Windowed(rows.keys.decode(layout.user_key(row_key)), *bounds_of(row_key)), rows.decode_value(row))
            for row_key, row in layout.of_all_keys(rows, layout.oldest_visible(rows.time), NEVER)
        )

    def approximate_count(self) -> int:
        return self._rows.count()

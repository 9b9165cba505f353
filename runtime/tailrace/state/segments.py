"""The layout of stores whose rows expire with time: windows, sessions and the two sides of a join.

Their changelog keys are the user's key and then a suffix that starts with a time. Locally a row is under
(segment of that time, key, suffix): one key's rows lie together, and a whole segment expires in one range delete.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from typing import ClassVar

from tailrace.state.backend import Item, Range
from tailrace.state.due import index_key
from tailrace.state.keys import (
    END_OF_ROWS,
    INDEX,
    ROWS,
    TIME_BYTES,
    delimit,
    pack_time,
    time_at,
    undelimit,
    unpack_time,
)
from tailrace.state.layout import Layout
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import Rows
from tailrace.times import NEVER

_LEAST_SEGMENT_BITS = 16  # about a minute
_SEGMENT_PREFIX = len(ROWS) + TIME_BYTES


class SegmentedLayout(Layout):
    """Reads hide a row once its time is `retention_ms` behind the store's. It stays on disk `linger_ms` longer.

    With `indexed`, the index lists the rows by their time.
    """

    suffix_bytes: ClassVar[int]
    cleanup_policy: ClassVar[str] = "compact,delete"

    def __init__(self, retention_ms: int, *, linger_ms: int = 0, indexed: bool = False) -> None:
        self.retention_ms = retention_ms
        self.indexed = indexed
        self.local_rows_per_entry = 2 if indexed else 1
        self.kept_ms = retention_ms + linger_ms
        # A power of two, so that most changes of retention leave the rows where they are.
        self.segment_bits = max(_LEAST_SEGMENT_BITS, (self.kept_ms // 2).bit_length())

    @property
    def signature(self) -> str:
        return f"{self.kind}, in segments of 2**{self.segment_bits} ms{', indexed' if self.indexed else ''}"

    def row_key(self, key: bytes) -> bytes:
        split = len(key) - self.suffix_bytes
        return ROWS + pack_time(unpack_time(key, split)[0] >> self.segment_bits) + delimit(key[:split]) + key[split:]

    def user_key(self, row_key: bytes) -> bytes:
        return undelimit(row_key[_SEGMENT_PREFIX : -self.suffix_bytes])

    def changelog_key(self, row_key: bytes) -> bytes:
        return self.user_key(row_key) + row_key[-self.suffix_bytes :]

    def time_of(self, key: bytes) -> int:
        """Of a changelog key or a local one."""
        return time_at(key, len(key) - self.suffix_bytes)

    def apply(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> None:
        split = len(key) - self.suffix_bytes
        (time,) = unpack_time(key, split)
        if time > store.time:
            store.time = time
        writes = store.buffer.writes
        row_key = ROWS + pack_time(time >> self.segment_bits) + delimit(key[:split]) + key[split:]
        writes[row_key] = None if value is None else pack_time(timestamp) + value
        if self.indexed:
            writes[index_key(time, key[split + TIME_BYTES :] + key[:split])] = None if value is None else b""

    def by_time(self, store: LoggedStore, earliest: int, latest: int) -> Iterator[bytes]:
        """From the index, the changelog keys with a time in [earliest, latest]: by their suffixes, then their keys."""
        split = self.suffix_bytes - TIME_BYTES
        for time, rest in store.indexes[0].between(earliest, latest):
            yield rest[split:] + pack_time(time) + rest[:split]

    def oldest_visible(self, store_time: int) -> int:
        return max(0, store_time - self.retention_ms + 1)

    def live_rows(self, time: int) -> Range:
        return self._segment_start(self.oldest_visible(time)), END_OF_ROWS

    def is_live(self, row_key: bytes, row: bytes, time: int) -> bool:
        return self.time_of(row_key) >= self.oldest_visible(time)

    def expired(self, before: int, now: int) -> Sequence[Range]:
        oldest = max(0, now - self.kept_ms)
        if oldest >> self.segment_bits == max(0, before - self.kept_ms) >> self.segment_bits:
            return ()
        rows = (ROWS, self._segment_start(oldest))
        return (rows, (INDEX, index_key(oldest >> self.segment_bits << self.segment_bits))) if self.indexed else (rows,)

    def _segment_start(self, time: int) -> bytes:
        return ROWS + pack_time(time >> self.segment_bits)

    def _segments(self, rows: Rows, earliest: int, latest: int) -> range:
        earliest = max(earliest, rows.time - self.kept_ms, 0)
        return range(earliest >> self.segment_bits, (min(latest, rows.time) >> self.segment_bits) + 1)

    def of_key(self, rows: Rows, key: bytes, earliest: int, latest: int, reverse: bool = False) -> Iterator[Item]:
        """One key's rows with a time in [earliest, latest], in order of time. It does not hide the lingering."""
        earliest, latest = max(earliest, rows.time - self.kept_ms, 0), min(latest, rows.time)
        if earliest > latest:
            return
        delimited, low, high = delimit(key), pack_time(earliest), pack_time(min(latest + 1, NEVER))
        segments = self._segments(rows, earliest, latest)
        for segment in reversed(segments) if reverse else segments:
            prefix = ROWS + pack_time(segment) + delimited
            yield from rows.scan(prefix + low, prefix + high, reverse)

    def of_all_keys(self, rows: Rows, earliest: int, latest: int, reverse: bool = False) -> Iterator[Item]:
        """Every row with a time in [earliest, latest], by key and then by time."""
        scans = [
            rows.scan(ROWS + pack_time(segment), ROWS + pack_time(segment + 1), reverse)
            for segment in self._segments(rows, earliest, latest)
        ]
        merged = heapq.merge(*scans, key=lambda item: item[0][_SEGMENT_PREFIX:], reverse=reverse)
        return (item for item in merged if earliest <= self.time_of(item[0]) <= latest)

"""The layout of stores whose rows expire with time: windows, sessions and the two sides of a join.

Their changelog keys are the user's key and then a suffix that starts with a time. Locally a row is under
(segment of that time, key, suffix): one key's rows lie together, and a whole segment expires in one range delete.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from copy import copy
from typing import ClassVar, Self

from tailrace.state.backend import Item, Range
from tailrace.state.browsing import Entry, Selection, least, scan_under
from tailrace.state.due import DueIndex, index_key
from tailrace.state.keys import (
    END_OF_ROWS,
    INDEX,
    ROWS,
    TIME_BYTES,
    after_prefix,
    delimit,
    pack_time,
    time_at,
    undelimit,
    unpack_time,
)
from tailrace.state.layout import Layout
from tailrace.state.rows import LocalRows, Rows
from tailrace.state.writer import RowWriter
from tailrace.times import NEVER

_LEAST_SEGMENT_BITS = 16  # about a minute
_FEW_SEGMENTS = 4
_SEGMENT_PREFIX = len(ROWS) + TIME_BYTES


class SegmentedLayout(Layout):
    """Reads hide a row once its time is `retention_ms` behind the store's. It stays on disk `linger_ms` longer.

    With `indexed`, the index lists the rows by their time.
    """

    suffix_bytes: ClassVar[int]
    has_own_time = True
    cleanup_policy: ClassVar[str] = "compact,delete"

    def __init__(self, retention_ms: int, *, linger_ms: int = 0, indexed: bool = False) -> None:
        self.retention_ms = retention_ms
        self.indexed = indexed
        self.local_rows_per_entry = 2 if indexed else 1
        self.kept_ms = retention_ms + linger_ms
        # A power of two, so that most changes of retention leave the rows where they are.
        self.segment_bits = max(_LEAST_SEGMENT_BITS, (self.kept_ms // 2).bit_length())

    def keeping_at_least(self, retention_ms: int) -> Self:
        """The same segments, and so the same rows on disk, kept for longer if need be."""
        longer, extra = copy(self), max(retention_ms - self.retention_ms, 0)
        longer.retention_ms += extra
        longer.kept_ms += extra
        return longer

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

    def apply(self, writer: RowWriter, key: bytes, value: bytes | None, timestamp: int) -> None:
        split = len(key) - self.suffix_bytes
        (time,) = unpack_time(key, split)
        if time > writer.time:
            writer.reach(time)
        writes = writer.writes
        row_key = ROWS + pack_time(time >> self.segment_bits) + delimit(key[:split]) + key[split:]
        writes[row_key] = None if value is None else pack_time(timestamp) + value
        if self.indexed:
            writes[index_key(time, key[split + TIME_BYTES :] + key[:split])] = None if value is None else b""

    def by_time(self, index: DueIndex, earliest: int, latest: int, first: bytes = b"") -> Iterator[bytes]:
        """From the index, the changelog keys with a time in [earliest, latest]: by their suffixes, then their keys.

        `first` is the key to start from, whose time is `earliest`.
        """
        split = self.suffix_bytes - TIME_BYTES
        start = first[len(first) - split :] + first[: -self.suffix_bytes]
        for time, rest in index.between(earliest, latest, start):
            yield rest[split:] + pack_time(time) + rest[:split]

    def window_of(self, key: bytes) -> tuple[int, int]:
        """The start and end of the window that a changelog key or a local one names."""
        raise NotImplementedError

    def latest_time(self, start: int) -> int:
        """The latest time that a row can have if its window starts no later than `start`."""
        return start

    def browse(
        self, rows: Rows, selection: Selection, start: bytes, end: bytes | None, reverse: bool
    ) -> Iterator[Entry]:
        earliest = max(selection.earliest, self.oldest_visible(rows.time))
        latest = min(self.latest_time(selection.latest), rows.furthest)
        if earliest > latest:
            return
        low, high = delimit(selection.low), None if selection.high is None else delimit(selection.high)
        if selection.is_one_key:
            low, high = low + pack_time(earliest), after_prefix(low + pack_time(latest))
        scans = [
            scan_under(rows, ROWS + pack_time(segment), max(low, start), least(high, end), reverse)
            for segment in self._segments(rows, earliest, latest)
        ]
        for position, row in heapq.merge(*scans, reverse=reverse):
            window = self.window_of(position)
            if earliest <= self.time_of(position) and window[0] <= selection.latest:
                yield Entry(position, undelimit(position[: -self.suffix_bytes]), row[TIME_BYTES:], time_at(row), window)
            else:
                yield Entry(position)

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

    def _segments(self, rows: LocalRows, earliest: int, latest: int) -> Sequence[int]:
        """Those that may have rows in the range. Past the store's time they can be years apart, so are sought."""
        bits = self.segment_bits
        first, last, present = earliest >> bits, latest >> bits, rows.time >> bits
        if last <= present or last - first < _FEW_SEGMENTS:
            return range(first, last + 1)
        found, segment, end = list(range(first, present + 1)), max(first, present + 1), ROWS + pack_time(last + 1)
        while (item := next(rows.scan(ROWS + pack_time(segment), end), None)) is not None:
            found.append(time_at(item[0], len(ROWS)))
            segment = found[-1] + 1
        return found

    def of_key(self, rows: LocalRows, key: bytes, earliest: int, latest: int, reverse: bool = False) -> Iterator[Item]:
        """One key's rows with a time in [earliest, latest], in order of time. It does not hide the lingering."""
        now, furthest = rows.time, rows.furthest
        oldest = now - self.kept_ms if now > self.kept_ms else 0
        # No `max` or `min`, as sessions and sliding windows come here for every record.
        earliest, latest = earliest if earliest > oldest else oldest, latest if latest < furthest else furthest
        if earliest > latest:
            return
        delimited, low, high = delimit(key), pack_time(earliest), pack_time(latest + 1 if latest < NEVER else NEVER)
        segments = self._segments(rows, earliest, latest)
        for segment in reversed(segments) if reverse else segments:
            prefix = ROWS + pack_time(segment) + delimited
            yield from rows.scan(prefix + low, prefix + high, reverse)

    def of_all_keys(self, rows: LocalRows, earliest: int, latest: int, reverse: bool = False) -> Iterator[Item]:
        """Every row with a time in [earliest, latest], by key and then by time."""
        scans = [
            rows.scan(ROWS + pack_time(segment), ROWS + pack_time(segment + 1), reverse)
            for segment in self._segments(rows, max(earliest, rows.time - self.kept_ms, 0), min(latest, rows.furthest))
        ]
        merged = heapq.merge(*scans, key=lambda item: item[0][_SEGMENT_PREFIX:], reverse=reverse)
        return (item for item in merged if earliest <= self.time_of(item[0]) <= latest)

"""Versioned stores: each key's value as of any time within the history that is kept.

A key's newest version is its row, as in a key-value store. Older versions and deletes are under `HISTORY`, by key and
time, and the index says from when each is of no more use. A key whose newest version is a delete is also under
`DELETED`, so that no write needs a scan.

Compaction would drop history by the wall clock, so the changelog is not compacted: the task writes the store to it
anew from time to time, and trims what came before. A reader that keeps each key's last record, as compaction does,
still finds the newest version: an older one is followed by the newest once more, and a late write is not logged.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby, islice
from typing import Any, Final, Generic, TypeVar

from tailrace.errors import StateError
from tailrace.records import Record
from tailrace.serdes.base import Serde
from tailrace.state.browsing import Entry, HistoryExpired, Selection, least, scan_under
from tailrace.state.due import LANES
from tailrace.state.key_value import KeyValueStore
from tailrace.state.keys import INDEX, ROWS, TIME_BYTES, after, delimit, pack_time, time_at, undelimit
from tailrace.state.layout import ChangelogRecord, Layout
from tailrace.state.rows import LocalRows, Rows
from tailrace.state.writer import RowWriter
from tailrace.times import NEVER, UNKNOWN, instant_ms

K = TypeVar("K")
V = TypeVar("V")

HISTORY: Final = bytes((INDEX[0] + LANES,))
DELETED: Final = bytes((HISTORY[0] + 1,))
_TOMBSTONE: Final = b""
_PRUNED_AT_ONCE: Final = 256
_PRUNING_SLACK_MS: Final = 1000


class VersionedLayout(Layout):
    kind = "versioned"
    is_browsable = True
    folds_by_key = False  # or a key's newest version might not be logged last
    keeps_time = False  # its time is in its rows
    has_own_time = True
    cleanup_policy = "delete"

    def __init__(self, history_ms: int) -> None:
        self.history_ms = history_ms

    def export(self, rows: LocalRows, low: bytes) -> Iterator[tuple[bytes, Sequence[ChangelogRecord]]]:
        yield from super().export(rows, low)
        for row_key, row in rows.scan(max(low, HISTORY), DELETED):
            key, time = undelimit(row_key[len(HISTORY) : -TIME_BYTES]), time_at(row_key[-TIME_BYTES:])
            newest, newest_time = self._newest(rows, key)
            older = key, None if row == _TOMBSTONE else row[TIME_BYTES:], time
            again = [(key, None if newest is None else newest[TIME_BYTES:], newest_time)] if newest_time > time else []
            yield row_key, [older, *again]

    def browse(
        self, rows: Rows, selection: Selection, start: bytes, end: bytes | None, reverse: bool
    ) -> Iterator[Entry]:
        if selection.latest == NEVER:
            return super().browse(rows, selection, start, end, reverse)
        return self._browse_as_of(
            rows, selection.latest, max(selection.low, start), least(selection.high, end), reverse
        )

    def _browse_as_of(self, rows: Rows, as_of: int, low: bytes, high: bytes | None, reverse: bool) -> Iterator[Entry]:
        is_one_key, horizon = high == after(low), self.horizon(rows.time)
        if as_of < horizon and not (is_one_key and self.version(rows, low, as_of) is not None):
            raise HistoryExpired(f"The history of store {rows.name} reaches back only to {horizon}.")
        # A key that has since been deleted may have had a value then.
        scans = ((key for key, _ in scan_under(rows, prefix, low, high, reverse)) for prefix in (ROWS, DELETED))
        for key, _ in groupby([low] if is_one_key else heapq.merge(*scans, reverse=reverse)):
            row = self.version(rows, key, as_of)
            yield Entry(key) if row is None else Entry(key, key, row[TIME_BYTES:], time_at(row))

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return key

    def view(self, rows: Rows) -> VersionedStore[object, object]:
        return VersionedStore(rows, self)

    def horizon(self, store_time: int) -> int:
        """The earliest time that can still be written, or read in the history."""
        return store_time - self.history_ms

    def version(self, rows: Rows, key: bytes, as_of: int) -> bytes | None:
        """The row that was in force at that time."""
        newest = rows.get(key)
        return newest if newest is not None and time_at(newest) <= as_of else self.older_version(rows, key, as_of)

    def older_version(self, rows: Rows, key: bytes, as_of: int) -> bytes | None:
        if as_of == NEVER or as_of < max(self.horizon(rows.time), 0):
            return None
        prefix = HISTORY + delimit(key)
        _, row = next(rows.scan(prefix, prefix + pack_time(as_of + 1), reverse=True), (None, _TOMBSTONE))
        return None if row == _TOMBSTONE else row

    def deleted_at(self, rows: LocalRows, key: bytes) -> int:
        """For a key with no row: when it was deleted, or `UNKNOWN` if that was never or is beyond the horizon."""
        time = rows.row(DELETED + key)
        return UNKNOWN if time is None else time_at(time)

    def put(self, rows: Rows, key: bytes, value: bytes | None, timestamp: int) -> bool:
        """Writes a version that is within the horizon, and says whether it is the key's newest."""
        row, newest = self._newest(rows, key)
        rows.put(key, value, timestamp)
        if timestamp < newest:
            rows.put(key, None if row is None else row[TIME_BYTES:], newest)
        return timestamp >= newest

    def apply(self, writer: RowWriter, key: bytes, value: bytes | None, timestamp: int) -> None:
        writes, timestamp = writer.writes, max(timestamp, 0)
        row = None if value is None else pack_time(timestamp) + value
        replaced, newest = self._newest(writer, key)
        if timestamp > writer.time:
            writer.reach(timestamp)
        if timestamp < newest:
            prefix = HISTORY + delimit(key)
            later = next(writer.scan(prefix + pack_time(timestamp + 1), prefix + pack_time(newest)), None)
            self._remember(
                writer, key, timestamp, row, until=newest if later is None else time_at(later[0], len(prefix))
            )
            return
        if replaced is not None and newest < timestamp:
            self._remember(writer, key, newest, replaced, until=timestamp)
        elif replaced is None and newest != UNKNOWN:
            writes[DELETED + key] = None
        writes[ROWS + key] = row
        if row is None:
            writes[DELETED + key] = pack_time(timestamp)
            # It must outlast the versions that it hides.
            self._remember(writer, key, timestamp, None, until=timestamp + 1)
        self._prune(writer)

    def _newest(self, rows: LocalRows, key: bytes) -> tuple[bytes | None, int]:
        row = rows.row(ROWS + key)
        return row, self.deleted_at(rows, key) if row is None else time_at(row)

    def _remember(self, writer: RowWriter, key: bytes, timestamp: int, row: bytes | None, *, until: int) -> None:
        writer.writes[HISTORY + delimit(key) + pack_time(timestamp)] = _TOMBSTONE if row is None else row
        writer.indexes[0].add(until, key + pack_time(timestamp) + (b"\x00" if row is None else b"\x01"))

    def _prune(self, writer: RowWriter) -> None:
        """A batch at a time, which is faster than history grows, and keeps a jump in time from filling the buffer."""
        index, horizon, writes = writer.indexes[0], self.horizon(writer.time), writer.writes
        if index.next_due > horizon - _PRUNING_SLACK_MS:
            return
        for due, entry in islice(index.take(horizon), _PRUNED_AT_ONCE):
            index.remove(due, entry)
            key, time, was_delete = entry[: -TIME_BYTES - 1], entry[-TIME_BYTES - 1 : -1], entry[-1] == 0
            version = HISTORY + delimit(key) + time
            if was_delete and writer.row(version) != _TOMBSTONE:
                continue  # a value with the same timestamp took its place, and has an entry of its own
            writes[version] = None
            if was_delete and writer.row(DELETED + key) == time:
                writes[DELETED + key] = None


class VersionedStore(Generic[K, V]):
    """History reaches back from the latest timestamp that was written. Each key's newest version is kept for ever."""

    def __init__(self, rows: Rows, layout: VersionedLayout) -> None:
        self._rows = rows
        self._layout = layout

    def get(self, key: K, as_of: int | datetime | None = None) -> Record[K, V] | None:
        """The version in force at that time, or the newest. Before the history begins, only the newest is found."""
        rows = self._rows
        row = self._layout.version(rows, rows.encode_key(key), NEVER if as_of is None else instant_ms(as_of))
        return None if row is None else Record(key, rows.decode_value(row), time_at(row))

    def put(self, key: K, value: V | None, timestamp: int | datetime | None = None) -> bool:
        """`None` deletes. The timestamp is by default the record's. False, with no change, if it is too old."""
        rows, layout = self._rows, self._layout
        timestamp = rows.record_time if timestamp is None else instant_ms(timestamp)
        if not rows.is_writable:
            raise rows.read_only_error()
        if timestamp < 0:
            raise StateError(f"a version in store {rows.name} cannot be from before 1970, at {timestamp}")
        encoded = rows.encode_key(key)
        if timestamp < layout.horizon(rows.time):
            return False
        layout.put(rows, encoded, rows.encode_value(value), timestamp)
        return True

    def delete(self, key: K, timestamp: int | datetime | None = None) -> Record[K, V] | None:
        """Returns the version that was in force at that time, unless it is too old to change."""
        previous = self.get(key, self._rows.record_time if timestamp is None else timestamp)
        return previous if self.put(key, None, timestamp) else None

    def all(self, reverse: bool = False) -> Iterator[tuple[K, V]]:
        """Each key's newest value, by the keys' bytes."""
        return KeyValueStore[K, V](self._rows).all(reverse)

    def approximate_count(self) -> int:
        """Of the keys that have a value now."""
        return self._rows.count()

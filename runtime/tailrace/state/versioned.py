"""Versioned stores: each key's value as of any time within the history that is kept.

A key's newest version is its row, as in a key-value store. Older versions and deletes are under `HISTORY`, by key and
time, and the index says from when each is of no more use. A key whose newest version is a delete is also under
`DELETED`, so that no write needs a scan.

Compaction would drop history by the wall clock, so the changelog is not compacted: the task writes the store to it
anew from time to time, and trims what came before. A reader that keeps each key's last record, as compaction does,
still finds the newest version: an older one is followed by the newest once more, and a late write is not logged.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, Final, Generic, TypeVar

from tailrace.errors import StateError
from tailrace.records import Record
from tailrace.serdes.base import Serde
from tailrace.state.due import LANES
from tailrace.state.key_value import KeyValueStore
from tailrace.state.keys import INDEX, ROWS, TIME_BYTES, delimit, pack_time, time_at, undelimit
from tailrace.state.layout import ChangelogRecord, Layout
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import Rows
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
    folds_by_key = False  # or a key's newest version might not be logged last
    keeps_time = False  # its time is in its rows
    cleanup_policy = "delete"

    def __init__(self, history_ms: int) -> None:
        self.history_ms = history_ms

    def records(self, store: LoggedStore, low: bytes) -> Iterator[tuple[bytes, Sequence[ChangelogRecord]]]:
        yield from super().records(store, low)
        for row_key, row in store.scan(max(low, HISTORY), DELETED):
            key, time = undelimit(row_key[len(HISTORY) : -TIME_BYTES]), time_at(row_key[-TIME_BYTES:])
            newest, newest_time = self._newest(store, key)
            older = key, None if row == _TOMBSTONE else row[TIME_BYTES:], time
            again = [(key, None if newest is None else newest[TIME_BYTES:], newest_time)] if newest_time > time else []
            yield row_key, [older, *again]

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

    def deleted_at(self, store: LoggedStore, key: bytes) -> int:
        """For a key with no row: when it was deleted, or `UNKNOWN` if that was never or is beyond the horizon."""
        time = store.buffer.get(DELETED + key)
        return UNKNOWN if time is None else time_at(time)

    def put(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> bool:
        """Writes a version that is within the horizon, and says whether it is the key's newest."""
        row, newest = self._newest(store, key)
        store.put(key, value, timestamp)
        if timestamp < newest:
            store.put(key, None if row is None else row[TIME_BYTES:], newest)
        return timestamp >= newest

    def apply(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> None:
        writes, timestamp = store.buffer.writes, max(timestamp, 0)
        row = None if value is None else pack_time(timestamp) + value
        replaced, newest = self._newest(store, key)
        store.time = max(store.time, timestamp)
        if timestamp < newest:
            prefix = HISTORY + delimit(key)
            later = next(store.buffer.scan(prefix + pack_time(timestamp + 1), prefix + pack_time(newest)), None)
            self._remember(
                store, key, timestamp, row, until=newest if later is None else time_at(later[0], len(prefix))
            )
            return
        if replaced is not None and newest < timestamp:
            self._remember(store, key, newest, replaced, until=timestamp)
        elif replaced is None and newest != UNKNOWN:
            writes[DELETED + key] = None
        writes[ROWS + key] = row
        if row is None:
            writes[DELETED + key] = pack_time(timestamp)
            # It must outlast the versions that it hides.
            self._remember(store, key, timestamp, None, until=timestamp + 1)
        self._prune(store)

    def _newest(self, store: LoggedStore, key: bytes) -> tuple[bytes | None, int]:
        row = store.get(key)
        return row, self.deleted_at(store, key) if row is None else time_at(row)

    def _remember(self, store: LoggedStore, key: bytes, timestamp: int, row: bytes | None, *, until: int) -> None:
        store.buffer.writes[HISTORY + delimit(key) + pack_time(timestamp)] = _TOMBSTONE if row is None else row
        store.indexes[0].add(until, key + pack_time(timestamp) + (b"\x00" if row is None else b"\x01"))

    def _prune(self, store: LoggedStore) -> None:
        """A batch at a time, which is faster than history grows, and keeps a jump in time from filling the buffer."""
        index, horizon, writes = store.indexes[0], self.horizon(store.time), store.buffer.writes
        if index.next_due > horizon - _PRUNING_SLACK_MS:
            return
        for due, entry in islice(index.take(horizon), _PRUNED_AT_ONCE):
            index.remove(due, entry)
            key, time, was_delete = entry[: -TIME_BYTES - 1], entry[-TIME_BYTES - 1 : -1], entry[-1] == 0
            version = HISTORY + delimit(key) + time
            if was_delete and store.buffer.get(version) != _TOMBSTONE:
                continue  # a value with the same timestamp took its place, and has an entry of its own
            writes[version] = None
            if was_delete and store.buffer.get(DELETED + key) == time:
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
        if not isinstance(rows, LoggedStore):
            raise StateError(f"store {rows.schema.name} is read-only here: only its own steps may write to it")
        if timestamp < 0:
            raise StateError(f"a version in store {rows.schema.name} cannot be from before 1970, at {timestamp}")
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

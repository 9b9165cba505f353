"""Key-value stores: plain, with a time to live, and least-recently-used."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from tailrace.errors import SerdeError
from tailrace.serdes.base import Serde
from tailrace.state.backend import Item
from tailrace.state.keys import END_OF_ROWS, ROWS, after, after_prefix, pack_time, time_at
from tailrace.state.layout import ChangelogRecord, Layout, QueueLayout
from tailrace.state.rows import Rows
from tailrace.state.writer import RowWriter

K = TypeVar("K")
V = TypeVar("V")


class KeyValueStore(Generic[K, V]):
    """Ranges include both ends, `None` leaves one open, and scans ascend by the keys' bytes."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def get(self, key: K) -> V | None:
        rows = self._rows
        row = rows.get(encoded := rows.encode_key(key))
        try:
            value: V | None = rows.decode_value(row)
        except SerdeError as error:
            rows.blame_global_row(error, encoded, row or b"")
            raise
        return value

    def put(self, key: K, value: V | None) -> None:
        """`None` deletes."""
        rows = self._rows
        rows.put(rows.encode_key(key), rows.encode_value(value), rows.record_time)

    def put_if_absent(self, key: K, value: V) -> V | None:
        previous = self.get(key)
        if previous is None:
            self.put(key, value)
        return previous

    def delete(self, key: K) -> V | None:
        previous = self.get(key)
        self.put(key, None)
        return previous

    def range(self, lo: K | None, hi: K | None, reverse: bool = False) -> Iterator[tuple[K, V]]:
        low = ROWS if lo is None else ROWS + self._rows.encode_key(lo)
        high = END_OF_ROWS if hi is None else after(ROWS + self._rows.encode_key(hi))
        return self._scan(low, high, reverse)

    def prefix(self, prefix: K | bytes) -> Iterator[tuple[K, V]]:
        """The rows whose keys' bytes start with those of `prefix`."""
        low = ROWS + (prefix if isinstance(prefix, bytes) else self._rows.encode_key(prefix))
        return self._scan(low, after_prefix(low), False)

    def all(self, reverse: bool = False) -> Iterator[tuple[K, V]]:
        return self.range(None, None, reverse)

    def approximate_count(self) -> int:
        return self._rows.count()

    def _scan(self, low: bytes, high: bytes, reverse: bool) -> Iterator[tuple[K, V]]:
        return self._decoded(self._rows.scan(low, high, reverse))

    def _decoded(self, items: Iterator[Item]) -> Iterator[tuple[K, V]]:
        rows = self._rows
        for key, row in items:
            try:
                yield rows.keys.decode(key[1:]), rows.decode_value(row)
            except SerdeError as error:
                rows.blame_global_row(error, key[1:], row)
                raise


class KeyValueLayout(Layout):
    kind = "key_value"
    is_browsable = True
    keeps_time = False
    may_be_global = True

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return key

    def view(self, rows: Rows) -> KeyValueStore[object, object]:
        return KeyValueStore(rows)

    def apply_all(self, writer: RowWriter, changes: Iterable[ChangelogRecord]) -> None:
        writes = writer.writes
        for key, value, timestamp in changes:
            writes[ROWS + key] = None if value is None else pack_time(timestamp) + value


class ExpiringLayout(QueueLayout):
    """Indexed by last update. The task deletes the rows that `ttl_ms` has passed, which also trims the changelog."""

    kind = "key_value"
    is_browsable = True

    def __init__(self, ttl_ms: int) -> None:
        self.ttl_ms = ttl_ms

    @property
    def signature(self) -> str:
        return "key_value, indexed by last update"

    def view(self, rows: Rows) -> KeyValueStore[object, object]:
        return KeyValueStore(rows)

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return key

    def due(self, key: bytes, value: bytes, timestamp: int) -> int:
        return timestamp


class LruStore(KeyValueStore[K, V]):
    """Reads are not logged, so after a restore or an abort the order of use is that of the rows' timestamps."""

    def __init__(self, rows: Rows, max_entries: int) -> None:
        super().__init__(rows)
        self._max_entries = max_entries
        by_time = sorted((time_at(row), key[1:]) for key, row in rows.scan(ROWS, END_OF_ROWS))
        self._by_use = OrderedDict.fromkeys(key for _, key in by_time)

    def get(self, key: K) -> V | None:
        value = super().get(key)
        if value is not None:
            self._by_use.move_to_end(self._rows.encode_key(key))
        return value

    def put(self, key: K, value: V | None) -> None:
        encoded = self._rows.encode_key(key)
        data = self._rows.encode_value(value)
        self._rows.put(encoded, data, self._rows.record_time)  # first, since it may be refused
        self._by_use.pop(encoded, None)
        if data is not None:
            self._by_use[encoded] = None
        while len(self._by_use) > self._max_entries:
            self._rows.put(self._by_use.popitem(last=False)[0], None, self._rows.record_time)


class LruLayout(KeyValueLayout):
    may_be_global = False

    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries

    def view(self, rows: Rows) -> KeyValueStore[object, object]:
        return LruStore(rows, self._max_entries) if rows.is_writable else KeyValueStore(rows)

"""Decoded rows in front of a store, within the worker's memory budget.

Rows live in two generations. When the young one is full it becomes the old one, whose rows are dropped unless they
are used again first. That is close to least-recently-used, and a hit costs one dict lookup.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tailrace.errors import SerdeError
from tailrace.records import Headers
from tailrace.state.budget import MemoryBudget
from tailrace.state.keys import TIME_BYTES, unpack_time
from tailrace.state.rows import Rows
from tailrace.times import UNKNOWN

ROW_OVERHEAD = 330
DECODED_GROWTH = 6
"""Roughly what a cached row costs: a fixed part, its key, and its value's bytes this many times over."""
_LARGE_ROW = DECODED_GROWTH * 4096


class Row:
    """`data` is the value as last stored, `None` if there is none. `key` and `headers` are for a delayed forward."""

    __slots__ = ("data", "headers", "key", "timestamp", "value")

    key: Any
    headers: Headers | None

    def __init__(self, value: Any, timestamp: int, data: bytes | None) -> None:
        self.value = value
        self.timestamp = timestamp
        self.data = data


class RowCache:
    """A row's value is the cache's own: a user's function gets a copy, by `processors.copying.row_reader`."""

    def __init__(self, store: Rows, budget: MemoryBudget) -> None:
        self.young: dict[bytes, Row] = {}
        """Always the same dict, so that the hot path may look here itself and call `load` when it misses."""
        self.lookups = 0
        self.misses = 0
        self.evictions = 0
        """How often its rows have begun to leave it for lack of room."""
        self.in_use = False
        self.note_large: Callable[[int], None] | None = None
        """Is told the size of each large row that is loaded, for a step that keeps rows after they are evicted."""
        self._old: dict[bytes, Row] = {}
        self._room = self._generation_bytes = 0
        self._old_row_bytes = 0.0
        self._store = store
        self._budget = budget
        self._values = store.values

    @property
    def hits(self) -> int:
        return max(0, self.lookups - self.misses)

    @property
    def held_bytes(self) -> int:
        return self._generation_bytes - self._room + int(self._old_row_bytes * len(self._old))

    def row(self, key: bytes) -> Row:
        self.lookups += 1
        return self.young.get(key) or self.load(key)

    def load(self, key: bytes) -> Row:
        row = self._old.pop(key, None)
        if row is None:
            self.misses += 1
            row = self.fetch(key)
        self.charge_loaded(row, ROW_OVERHEAD + len(key))
        self.young[key] = row
        return row

    def charge_loaded(self, row: Row, overhead: int = 0) -> None:
        self.charge(overhead + (size := self.size_of(row)))
        if size > _LARGE_ROW and self.note_large is not None:
            self.note_large(size)

    def add_empty(self, key: bytes) -> Row:
        """As `load`, for a key that is known to be neither here nor in the store."""
        self.misses += 1
        self.charge(ROW_OVERHEAD + len(key))
        row = self.young[key] = Row(None, UNKNOWN, None)
        return row

    def fetch(self, key: bytes) -> Row:
        stored = self._store.get(key)
        if stored is None:
            return Row(None, UNKNOWN, None)
        data = stored[TIME_BYTES:]
        try:
            return Row(self._values.decode(data), unpack_time(stored)[0], data)
        except SerdeError as error:
            self._store.blame_global_row(error, key, stored)
            raise

    def size_of(self, row: Row) -> int:
        return 0 if row.data is None else DECODED_GROWTH * len(row.data)

    def write(self, key: bytes, value: Any, timestamp: int, data: bytes | None = None) -> Row:
        """Stores a value, or deletes for `None`. Returns the row, changed in place, as its serde reads it.

        With `data`, the caller has made the round trip, and `value` is the copy that it gave.
        """
        if value is not None and data is None:
            data, value = self._values.round_trip(value)
        row = self.young.get(key)
        self._store.put(key, data, timestamp)
        if row is None:
            row = Row(None, UNKNOWN, None)
            self.charge(ROW_OVERHEAD + len(key) + DECODED_GROWTH * len(data or b""))
        elif growth := len(data or b"") - len(row.data or b""):
            self.charge(DECODED_GROWTH * growth)
        row.value, row.timestamp, row.data = value, UNKNOWN if data is None else timestamp, data
        self.young[key] = row
        return row

    def forget(self, key: bytes) -> None:
        if self.in_use:
            self.young.pop(key, None)
            self._old.pop(key, None)

    def charge(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            if not self.in_use:
                self.in_use = True
                self._budget.caches.add(self)
            self._old_row_bytes = (self._generation_bytes - self._room) / max(len(self.young), 1)
            self.rotate()
            self._room = self._generation_bytes = self._budget.bytes_per_cache // 2

    def rotate(self) -> None:
        self.evictions += bool(self.young)
        self._old = self.young.copy()
        self.young.clear()

    def clear(self) -> None:
        self.young.clear()
        self._old = {}
        self._room = self._generation_bytes = 0
        if self.in_use:
            self.in_use = False
            self._budget.caches.remove(self)

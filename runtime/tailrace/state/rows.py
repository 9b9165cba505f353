"""A store as bytes: what every typed store is written against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from tailrace.errors import StateError
from tailrace.state.backend import Backend, Item
from tailrace.state.keys import TIME_BYTES
from tailrace.state.schema import StoreSchema

if TYPE_CHECKING:
    from tailrace.state.logged import LoggedStore

EXACT_COUNT_LIMIT = 20_000


class Rows(ABC):
    """`get` and `put` take changelog keys, and `scan` local ones. A row is its timestamp, then its value."""

    schema: StoreSchema
    backend: Backend
    time: int
    """The latest time that the layout has seen, from which retention is counted."""
    record_time: int = 0
    """The timestamp of the record at hand, for a write that states none."""

    @abstractmethod
    def get(self, key: bytes) -> bytes | None: ...

    @abstractmethod
    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]: ...

    @abstractmethod
    def put(self, key: bytes, value: bytes | None, timestamp: int) -> None: ...

    def encode_key(self, key: Any) -> bytes:
        if key is None:
            raise StateError(f"store {self.schema.name} cannot take None as a key")
        return self.schema.keys.encode_present(key)

    def encode_value(self, value: Any) -> bytes | None:
        return None if value is None else self.schema.values.round_trip(value)[0]

    def decode_value(self, row: bytes | None) -> Any:
        return None if row is None else self.schema.values.decode(row[TIME_BYTES:])

    def count(self) -> int:
        """Exact up to `EXACT_COUNT_LIMIT`, and RocksDB's estimate beyond, so that it never costs a long scan."""
        layout, time = self.schema.layout, self.time
        rows = list(islice(self.scan(*layout.live_rows(time)), EXACT_COUNT_LIMIT + 1))
        live = sum(layout.is_live(key, row, time) for key, row in rows)
        if len(rows) <= EXACT_COUNT_LIMIT:
            return live
        return max(live, self.backend.estimate_rows() // layout.local_rows_per_entry)


class ReadOnlyRows(Rows):
    def put(self, key: bytes, value: bytes | None, timestamp: int) -> None:
        raise StateError(f"store {self.schema.name} is read-only here: only its own steps may write to it")


class CommittedRows(ReadOnlyRows):
    """What has been committed, for any thread to read while the task goes on."""

    def __init__(self, store: LoggedStore) -> None:
        self.schema = store.schema
        self._store = store

    @property
    def backend(self) -> Backend:  # type: ignore[override]
        return self._store.backend

    @property
    def time(self) -> int:  # type: ignore[override]
        return self._store.committed_time

    def get(self, key: bytes) -> bytes | None:
        return self.backend.get(self.schema.layout.row_key(key))

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return self.backend.scan(low, high, reverse)

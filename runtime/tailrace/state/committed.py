"""What a store has committed, for any thread to read while its task goes on."""

from __future__ import annotations

from collections.abc import Iterator

from tailrace.state.backend import Backend, Item, MemoryBackend
from tailrace.state.rows import Rows
from tailrace.state.schema import StoreSchema
from tailrace.times import UNKNOWN


class CommittedRows(Rows):
    """It lasts as long as its store, which keeps it up to date, even across a wipe."""

    time = furthest = UNKNOWN

    def __init__(self, schema: StoreSchema) -> None:
        super().__init__(schema.name, schema.keys, schema.values)
        self.backend: Backend = MemoryBackend()
        self._layout, self._respells = schema.layout, schema.respells

    def get(self, key: bytes) -> bytes | None:
        return self.backend.get(self._layout.row_key(key))

    def row(self, key: bytes, /) -> bytes | None:
        return self.backend.get(key)

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return self.backend.scan(low, high, reverse)

    def count(self) -> int:
        return self._layout.count(self, self.backend, has_origins=self._respells)

"""Notes the rows that steps read from a store, as the changelog records that would put them back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from tailrace.state import StoreSchema
from tailrace.state.backend import Backend, Item, Range
from tailrace.state.committed import CommittedRows
from tailrace.state.keys import END_OF_ROWS, ROWS
from tailrace.state.layout import ChangelogRecord
from tailrace.times import UNKNOWN

OnRead: TypeAlias = Callable[[StoreSchema, ChangelogRecord], None]

_MOST_BYTES = 1 << 20
_KEY_OVERHEAD = 200


class WatchedBackend:
    """A `Backend` that tells `on_read` of each row that is read. A key with no row comes with `None` as its value."""

    def __init__(self, schema: StoreSchema, backend: Backend, on_read: OnRead) -> None:
        self._schema, self._backend, self._on_read = schema, backend, on_read
        self._original = CommittedRows(schema)
        self._met: set[bytes] = set()
        """The keys that have been read or written. What they hold from then on may be the sandbox's own."""
        self._room = _MOST_BYTES
        self.missed_rows = False
        """Whether more was read than `rows_read` has."""

    def rows_read(self) -> list[ChangelogRecord]:
        """As they were in the application."""
        return _records(self._schema, self._original)

    def get(self, key: bytes, /) -> bytes | None:
        row = self._backend.get(key)
        if row is not None:
            self._note(key, row)
        elif self._schema.layout.is_browsable and ROWS <= key < END_OF_ROWS:
            self._on_read(self._schema, (self._schema.layout.changelog_key(key), None, UNKNOWN))
        return row

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        for key, row in self._backend.scan(low, high, reverse):
            self._note(key, row)
            yield key, row

    def write(self, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range] = ()) -> None:
        for key in rows:
            self._meet(key, 0)
        self._backend.write(rows, dropped)

    def estimate_rows(self) -> int:
        return self._backend.estimate_rows()

    def size_bytes(self) -> int:
        return self._backend.size_bytes()

    def properties(self) -> dict[str, int]:
        return self._backend.properties()

    def _note(self, key: bytes, row: bytes) -> None:
        if self._meet(key, len(row)):
            self._original.backend.write({key: row})
        else:
            self.missed_rows |= key not in self._met
        alone = CommittedRows(self._schema)
        alone.backend.write({key: row})
        for record in _records(self._schema, alone):
            self._on_read(self._schema, record)

    def _meet(self, key: bytes, size: int) -> bool:
        """Whether the key is new, and there is room to remember it."""
        if key in self._met or self._room <= 0:
            return False
        self._met.add(key)
        self._room -= len(key) + size + _KEY_OVERHEAD
        return True


def _records(schema: StoreSchema, rows: CommittedRows) -> list[ChangelogRecord]:
    return [record for _, records in schema.layout.export(rows, b"") for record in records]

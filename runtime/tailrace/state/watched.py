"""A store in the hands of a user's code, which may catch what it raises."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tailrace.errors import StateError
from tailrace.state.backend import BackendError, Item
from tailrace.state.layout import Layout
from tailrace.state.rows import Rows


def is_refusal(error: Exception) -> bool:
    """Whether a store has merely declined a write, as of a value that is too large, and so has changed nothing."""
    return isinstance(error, StateError) and not isinstance(error, BackendError)


class WatchedRows(Rows):
    """Tells `note` of each error of the disk or the changelog, before raising it."""

    def __init__(self, rows: Rows, layout: Layout, note: Callable[[Exception], None]) -> None:
        super().__init__(rows.name, rows.keys, rows.values)
        self.is_writable = rows.is_writable
        self._rows, self._layout, self._note = rows, layout, note

    @property
    def time(self) -> int:
        return self._rows.time

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._rows.row(self._layout.row_key(key))
        except Exception as error:
            self._note(error)
            raise

    def row(self, key: bytes, /) -> bytes | None:
        try:
            return self._rows.row(key)
        except Exception as error:
            self._note(error)
            raise

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        # Begun here and not at its first row, so that it does not see the keys that are added in between.
        return self._watch(self._rows.scan(low, high, reverse))

    def _watch(self, items: Iterator[Item]) -> Iterator[Item]:
        try:
            yield from items
        except Exception as error:
            self._note(error)
            raise

    def count(self) -> int:
        try:
            return self._rows.count()
        except Exception as error:
            self._note(error)
            raise

    def put(self, key: bytes, value: bytes | None, timestamp: int) -> None:
        try:
            self._rows.put(key, value, timestamp)
        except Exception as error:
            if not is_refusal(error):
                self._note(error)
            raise

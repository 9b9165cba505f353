"""A store in the hands of a user's code, which may catch what it raises."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tailrace.errors import StateError
from tailrace.state.backend import BackendError, Item
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import LocalRows, Rows


def is_refusal(error: Exception) -> bool:
    """Whether a store has merely declined a write, as of a value that is too large, and so has changed nothing."""
    return isinstance(error, StateError) and not isinstance(error, BackendError)


class WatchedRows(Rows):
    """Tells `note` of each error of the disk or the changelog, before raising it."""

    def __init__(self, store: LoggedStore, note: Callable[[Exception], None]) -> None:
        """It lasts until the store's next rollback. A global store is read-only."""
        super().__init__(store.name, store.keys, store.values)
        self.is_writable, self.global_topic = store.schema.subtopology is not None, store.global_topic
        self._rows: Rows = store if self.is_writable else store.committed
        self._local: LocalRows = store.local if self.is_writable else store.committed
        self._layout, self._note = store.schema.layout, note

    @property
    def time(self) -> int:
        return self._local.time

    @property
    def furthest(self) -> int:
        return self._local.furthest

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._local.row(self._layout.row_key(key))
        except Exception as error:
            self._note(error)
            raise

    def row(self, key: bytes, /) -> bytes | None:
        try:
            return self._local.row(key)
        except Exception as error:
            self._note(error)
            raise

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        # Begun here and not at its first row, so that it does not see the keys that are added in between.
        return self._watch(self._local.scan(low, high, reverse))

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

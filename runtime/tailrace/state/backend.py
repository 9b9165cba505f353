"""Where committed rows live: an ordered map of bytes that is written in atomic batches."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Protocol, TypeAlias, TypeVar

from sortedcontainers import SortedList

from tailrace.errors import StateError

Item: TypeAlias = tuple[bytes, bytes]
Range: TypeAlias = tuple[bytes, bytes]
"""From the first key, included, to the second, excluded."""

T = TypeVar("T")

_ROW_OVERHEAD = 130  # of a row in memory: two bytes objects, a dict slot and a place in the sorted keys


class BackendError(StateError):
    """A store cannot be read or written, through no fault of any record."""


class CorruptStoreError(BackendError):
    """A store's files are damaged. Wiping it and reading its changelog again mends it."""

    def __init__(self, message: str, store: str | None = None) -> None:
        super().__init__(message)
        self.store = store
        """None if the files are those that all of a task's stores share."""


class DiskFullError(BackendError):
    """The volume that holds the state directory has no room left."""


class Backend(Protocol):
    """One thread writes. Any thread may read."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]: ...

    def write(self, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range] = ()) -> None:
        """Puts the rows, deletes those that are `None`, and then drops the ranges, all or nothing."""

    def estimate_rows(self) -> int: ...

    def size_bytes(self) -> int: ...

    def properties(self) -> dict[str, int]: ...


class Database(Protocol):
    """A task's stores on disk."""

    def backend(self, store: str) -> Backend: ...

    def one_write(self) -> AbstractContextManager[None]:
        """What its backends are given to write meanwhile, each at most once, is written at the end, all or nothing."""

    def remove(self, store: str) -> None:
        """Deletes a store's rows, and closes the backend that it had."""

    def sync(self) -> None:
        """Makes all that has been written outlast a loss of power."""

    def close(self) -> None: ...


def paged(
    page: Callable[[bytes, bytes, bool, int], list[T]], key_of: Callable[[T], bytes], bounds: Range, reverse: bool
) -> Iterator[T]:
    """A scan as a series of short reads, so that it holds nothing open and what it scans may change meanwhile."""
    low, high = bounds
    size = 8
    while low < high:
        items = page(low, high, reverse, size)
        yield from items
        if len(items) < size:
            return
        if reverse:
            high = key_of(items[-1])
        else:
            low = key_of(items[-1]) + b"\x00"
        size = min(size * 4, 512)


def first(item: Item) -> bytes:
    return item[0]


def keys_between(keys: SortedList[bytes], low: bytes, high: bytes, reverse: bool, size: int | None) -> list[bytes]:
    found = keys.irange(low, high, (True, False), reverse)
    return list(found if size is None else islice(found, size))


class MemoryBackend:
    def __init__(self) -> None:
        self._rows: dict[bytes, bytes] = {}
        self._keys: SortedList[bytes] = SortedList()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: bytes, /) -> bytes | None:
        with self._lock:
            return self._rows.get(key)

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return paged(self._page, first, (low, high), reverse)

    def _page(self, low: bytes, high: bytes, reverse: bool, size: int) -> list[Item]:
        with self._lock:
            return [(key, self._rows[key]) for key in keys_between(self._keys, low, high, reverse, size)]

    def write(self, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range] = ()) -> None:
        with self._lock:
            for key, value in rows.items():
                self._set(key, value)
            for low, high in dropped:
                for key in keys_between(self._keys, low, high, False, None):
                    self._set(key, None)

    def _set(self, key: bytes, value: bytes | None) -> None:
        old = self._rows.pop(key, None)
        if old is not None:
            self._bytes -= len(key) + len(old)
        if value is not None:
            self._rows[key] = value
            self._bytes += len(key) + len(value)
            if old is None:
                self._keys.add(key)
        elif old is not None:
            self._keys.remove(key)

    def estimate_rows(self) -> int:
        return len(self._rows)

    def size_bytes(self) -> int:
        return self._bytes

    @property
    def held_bytes(self) -> int:
        return self._bytes + _ROW_OVERHEAD * len(self._rows)

    def properties(self) -> dict[str, int]:
        return {}

"""Uncommitted writes, which the task's own reads and scans see on top of the backend."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from sortedcontainers import SortedList

from tailrace.state.backend import Backend, Item, keys_between, paged

_ABSENT = b"absent"


class WriteBuffer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.writes: dict[bytes, bytes | None] = {}
        """Written to directly, `None` for a delete. A key is never removed, so the newest keys are the last."""
        self._sorted: SortedList[bytes] = SortedList()

    def get(self, key: bytes) -> bytes | None:
        value = self.writes.get(key, _ABSENT)
        return self.backend.get(key) if value is _ABSENT else value

    def clear(self) -> None:
        self.writes.clear()
        self._sorted.clear()

    def remember(self, size: int) -> None:
        """Its writes, of about `size` bytes, are now in the backend. A subclass may keep them at hand."""

    def forget(self) -> None:
        """What it has kept at hand may no longer be what the backend has."""

    def scan(self, low: bytes, high: bytes, reverse: bool = False, *, lazy: bool = False) -> Iterator[Item]:
        """Rows deleted or changed during a scan are seen so. Only a `lazy` one may meet rows added during it.

        A lazy scan costs the same however many buffered rows are in range, which suits reading a queue's head.
        """
        if not self.writes:
            return self._overlay(self.backend.scan(low, high, reverse))
        self._sort_new_keys()
        buffered: Iterable[bytes]
        if lazy:
            buffered = paged(partial(keys_between, self._sorted), bytes, (low, high), reverse)
        else:
            buffered = keys_between(self._sorted, low, high, reverse, None)
        return self._overlay(_interleave(self.backend.scan(low, high, reverse), iter(buffered), reverse))

    def _sort_new_keys(self) -> None:
        """Sorting waits for the first scan, so a store that is never scanned never pays for it."""
        new = len(self.writes) - len(self._sorted)
        if new == 1:  # as when each record scans and then writes
            self._sorted.add(next(reversed(self.writes)))
        elif new:
            self._sorted.update(islice(reversed(self.writes), new))

    def _overlay(self, items: Iterator[tuple[bytes, bytes | None]]) -> Iterator[Item]:
        current = self.writes.get
        for key, committed in items:
            value = current(key, committed)
            if value is not None:
                yield key, value


def _interleave(
    committed: Iterator[Item], buffered: Iterator[bytes], reverse: bool
) -> Iterator[tuple[bytes, bytes | None]]:
    key = next(buffered, None)
    for item in committed:
        while key is not None and (key >= item[0] if reverse else key <= item[0]):
            if key != item[0]:
                yield key, None
            key = next(buffered, None)
        yield item
    while key is not None:
        yield key, None
        key = next(buffered, None)

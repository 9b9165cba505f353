"""An index of when rows are due, in the same backend as the rows. A store has one for each of its two clocks."""

from __future__ import annotations

from collections.abc import Iterator

from tailrace.state.buffer import WriteBuffer
from tailrace.state.keys import INDEX, TIME_BYTES, pack_time, time_at
from tailrace.times import NEVER

LANES = 2


def index_key(due: int, key: bytes = b"", lane: int = 0) -> bytes:
    return bytes((INDEX[0] + lane,)) + pack_time(max(due, 0)) + key


def _split(entry: bytes) -> tuple[int, bytes]:
    return time_at(entry, 1), entry[1 + TIME_BYTES :]


class DueIndex:
    def __init__(self, buffer: WriteBuffer, lane: int) -> None:
        self.next_due = 0
        """No row is due before this, though none may be due then either."""
        self._buffer = buffer
        self._lane = lane
        self._floor = index_key(0, lane=lane)
        self._end = index_key(0, lane=lane + 1)
        self._additions = 0

    def add(self, due: int, key: bytes) -> None:
        entry = index_key(due, key, self._lane)
        self._buffer.writes[entry] = b""
        self._additions += 1
        if entry < self._floor:
            self._floor, self.next_due = entry, max(due, 0)

    def remove(self, due: int, key: bytes) -> None:
        self._buffer.writes[index_key(due, key, self._lane)] = None

    def earliest(self) -> int:
        """When the first row is due, which `next_due` only bounds."""
        next(self.take(NEVER), None)
        return self.next_due

    def take(self, until: int) -> Iterator[tuple[int, bytes]]:
        """The due time and key of each row due by `until`, earliest first. The caller deletes or moves each."""
        while self.next_due <= min(until, NEVER - 1):
            additions = self._additions
            # Starting from the floor steps over the tombstones of all that was taken before.
            for entry, _ in self._buffer.scan(self._floor, self._end, lazy=True):
                self._floor = entry
                self.next_due, key = _split(entry)
                if self.next_due > until:
                    return
                yield self.next_due, key
                if self._additions != additions:
                    break  # the scan has read ahead, and may have passed the new entry
            else:
                self._floor, self.next_due = self._end, NEVER

    def between(self, earliest: int, latest: int, first: bytes = b"") -> Iterator[tuple[int, bytes]]:
        """The due times and keys in [earliest, latest], from the key `first`, for rows that stay once they are due."""
        end = self._end if latest >= NEVER else index_key(latest + 1, lane=self._lane)
        entries = self._buffer.scan(index_key(earliest, first, self._lane), end, lazy=True)
        return (_split(entry) for entry, _ in entries)

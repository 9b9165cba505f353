"""The recent records of one side of a stream-stream join.

A join asks for one key's records at every input, and a seek costs RocksDB many times what a read of one row does. So a
key's records within a segment share one row, its *bundle*. Once a bundle is full it is marked so, and that key's
further records get a row each, which are scanned. Most keys have no bundle yet, which a filter in memory often knows.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

from tailrace.state.held import SEQUENCE_MASK
from tailrace.state.keys import END_OF_ROWS, ROWS, delimit, pack_time, undelimit
from tailrace.state.layout import ChangelogRecord
from tailrace.state.logged import LoggedStore
from tailrace.state.schema import StoreSchema
from tailrace.state.segments import SegmentedLayout
from tailrace.times import NEVER

Entry: TypeAlias = tuple[int, int, bytes]
"""A record's timestamp, its sequence number and its value."""

_SUFFIX: Final = struct.Struct(">qi")  # of a changelog key: the timestamp and the sequence number
_ENTRY_HEAD: Final = struct.Struct(">qiI")  # the same, and the size of the value that follows
_SUFFIX_BYTES, _HEAD_BYTES = _SUFFIX.size, _ENTRY_HEAD.size
_pack_head, _unpack_head = _ENTRY_HEAD.pack, _ENTRY_HEAD.unpack_from
_PREFIX: Final = struct.Struct(">cqB")  # ROWS, the segment, and which of these the row is:
_BUNDLE, _OVERFLOW = 0, 1
_WHOLE, _OVERFLOWED = b"\x00", b"\x01"
"""A bundle's first byte."""
_FULL_BYTES: Final = 1024
_VISIBLE_SEGMENTS: Final = 3  # a segment is more than half the retention
_LARGEST_FILTER_BYTES: Final = 1 << 18
_FILTER_SHARE: Final = 32
"""A filter takes at most one part in this many of what its task may cache."""


class JoinSideLayout(SegmentedLayout):
    kind = "join_window"
    suffix_bytes = _SUFFIX_BYTES
    cleanup_policy = "delete"

    def decode_changelog(self, schema: StoreSchema, key: bytes, value: bytes | None) -> tuple[object, object]:
        return schema.keys.decode(key[:-_SUFFIX_BYTES]), schema.values.decode(value)

    def is_live(self, row_key: bytes, row: bytes, time: int) -> bool:
        return True

    def records(self, store: LoggedStore, low: bytes) -> Iterator[tuple[bytes, Sequence[ChangelogRecord]]]:
        for row_key, row in store.scan(max(low, ROWS), END_OF_ROWS):
            rest = row_key[_PREFIX.size :]
            if row_key[_PREFIX.size - 1] == _BUNDLE:
                key, entries = rest, list(_entries(row))
            else:
                time, sequence = _SUFFIX.unpack(rest[-_SUFFIX_BYTES:])
                key, entries = undelimit(rest[:-_SUFFIX_BYTES]), [(time, sequence, row)]
            yield row_key, [(key + _SUFFIX.pack(time, sequence), value, time) for time, sequence, value in entries]

    def apply(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> None:
        if value is None:  # Java logs these, and ignores them too
            return
        key, suffix = key[:-_SUFFIX_BYTES], key[-_SUFFIX_BYTES:]
        time, sequence = _SUFFIX.unpack(suffix)
        store.time = max(store.time, time)
        segment, writes = time >> self.segment_bits, store.buffer.writes
        row_key = _PREFIX.pack(ROWS, segment, _BUNDLE) + key
        stored = store.buffer.get(row_key)
        bundle = _WHOLE if stored is None else stored
        if suffix in bundle:  # a record that is there already is replaced
            others = (entry for entry in _entries(bundle) if entry[:2] != (time, sequence))
            bundle = writes[row_key] = bundle[:1] + b"".join(_packed(*entry) for entry in others)
        if bundle.startswith(_WHOLE):
            store.buffered_bytes += len(bundle)
            if stored is None or len(bundle) + len(value) < _FULL_BYTES:
                writes[row_key] = bundle + _packed(time, sequence, value)
                return
            writes[row_key] = _OVERFLOWED + bundle[1:]
        writes[_PREFIX.pack(ROWS, segment, _OVERFLOW) + delimit(key) + suffix] = value


class JoinSide:
    """A task's reader and only writer of such a store, from the task's start to its next rollback.

    Each segment that begins meanwhile gets a filter, in which every key that has a bundle has set one bit. A crowded
    filter, or none, only means asking the store.
    """

    def __init__(self, store: LoggedStore) -> None:
        layout = store.schema.layout
        assert isinstance(layout, JoinSideLayout)
        self._store, self._bits = store, layout.segment_bits
        # With no window and no grace, Java's rule would hide even the newest record.
        self._reach = max(layout.retention_ms - 1, 0)
        self._inherited_until = store.time
        self._filters: dict[int, tuple[bytearray, bytes]] = {}
        """By segment: its filter, and what its bundles' row keys start with."""
        self._writes = store.buffer.writes
        budget = store.budget
        self._filter_bytes = min(
            budget.cache_bytes // max(budget.open_tasks, 1) // _FILTER_SHARE, _LARGEST_FILTER_BYTES
        )

    def has_expired(self, time: int) -> bool:
        return time < self._store.time - self._reach

    def add(self, key: bytes, value: bytes, time: int, number: int) -> int:
        """`number` keeps it apart from others with its key and time. Returns the number that it got."""
        store, segment = self._store, time >> self._bits
        if time > store.time:
            if segment > store.time >> self._bits:
                self._start_filter(segment)
            store.time = time
        elif time <= self._inherited_until:
            # The count may have been lost, as when the store was a Java app's or the offsets were reset.
            taken = {entry[1] for entry in self.find(key, time, time)}
            while number & SEQUENCE_MASK in taken:
                number += 1
        head = _pack_head(time, number & SEQUENCE_MASK, len(value))
        logged_key = key + head[:_SUFFIX_BYTES]
        store.append(logged_key, value, time)
        if segment in self._filters:
            seen, prefix = self._filters[segment]
            hashed = hash(key)
            byte, bit = (hashed >> 3) % self._filter_bytes, 1 << (hashed & 7)
            if not seen[byte] & bit:
                seen[byte] |= bit
                self._writes[prefix + key] = _WHOLE + head + value
                return number
        store.schema.layout.apply(store, logged_key, value, time)
        return number

    def find(self, key: bytes, earliest: int, latest: int) -> list[Entry]:
        """The key's records from one time to the other, both included, in order."""
        found: list[Entry] = []
        now, hashed = self._store.time, hash(key)
        if latest > now:
            latest = now
        if earliest < now - self._reach:
            earliest = now - self._reach
        segment, last = earliest >> self._bits if earliest > 0 else 0, latest >> self._bits
        while segment <= last:
            if segment not in self._filters:
                bundle = self._store.buffer.get(_PREFIX.pack(ROWS, segment, _BUNDLE) + key)
            else:
                seen, prefix = self._filters[segment]
                absent = not seen[(hashed >> 3) % self._filter_bytes] >> (hashed & 7) & 1
                bundle = None if absent else self._store.buffer.get(prefix + key)
            if bundle is not None:
                at, end = 1, len(bundle)
                while at < end:  # as `_entries` does, without the cost of a generator
                    time, sequence, size = _unpack_head(bundle, at)
                    at += _HEAD_BYTES + size
                    if earliest <= time <= latest:
                        found.append((time, sequence, bundle[at - size : at]))
                if bundle[0]:
                    found += self._overflow(segment, key, max(earliest, 0), min(latest + 1, NEVER))
            segment += 1
        if len(found) > 1:
            found.sort()
        return found

    def _overflow(self, segment: int, key: bytes, since: int, until: int) -> Iterator[Entry]:
        prefix = _PREFIX.pack(ROWS, segment, _OVERFLOW) + delimit(key)
        for row_key, value in self._store.scan(prefix + pack_time(since), prefix + pack_time(until)):
            time, sequence = _SUFFIX.unpack_from(row_key, len(prefix))
            yield time, sequence, value

    def _start_filter(self, segment: int) -> None:
        self._filters = {older: each for older, each in self._filters.items() if older > segment - _VISIBLE_SEGMENTS}
        if self._filter_bytes > 0:
            self._filters[segment] = bytearray(self._filter_bytes), _PREFIX.pack(ROWS, segment, _BUNDLE)


def _packed(time: int, sequence: int, value: bytes) -> bytes:
    return _pack_head(time, sequence, len(value)) + value


def _entries(bundle: bytes) -> Iterator[Entry]:
    at = 1
    while at < len(bundle):
        time, sequence, size = _unpack_head(bundle, at)
        at += _HEAD_BYTES + size
        yield time, sequence, bundle[at - size : at]

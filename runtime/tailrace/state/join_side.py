"""The recent records of one side of a stream-stream join.

A join asks for one key's records at every input, and a seek costs RocksDB many times what a read of one row does. So a
key's records within a segment share one row, its *bundle*. Once a bundle is full it is marked so, and that key's
further records get a row each, which are scanned. Most keys have no bundle yet, which a filter in memory often knows.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

from tailrace.serdes.codec import Codec
from tailrace.state.held import SEQUENCE_MASK
from tailrace.state.keys import END_OF_ROWS, ROWS, delimit, pack_time, undelimit
from tailrace.state.layout import ChangelogRecord
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import LocalRows
from tailrace.state.segments import SegmentedLayout
from tailrace.state.writer import RowWriter
from tailrace.times import NEVER

Entry: TypeAlias = tuple[int, int, bytes]
"""A record's timestamp, its sequence number and its value."""

_SUFFIX: Final = struct.Struct(">qi")  # of a changelog key: the timestamp and the sequence number
_ENTRY_HEAD: Final = struct.Struct(">qiI")  # the same, and the size of the value that follows
_SUFFIX_BYTES, _HEAD_BYTES = _SUFFIX.size, _ENTRY_HEAD.size
_pack_head, _unpack_head = _ENTRY_HEAD.pack, _ENTRY_HEAD.unpack_from
pack_suffix, _unpack_suffix = _SUFFIX.pack, _SUFFIX.unpack_from
_SUFFIX_AT = -_SUFFIX_BYTES
_pack_first_head = struct.Struct(">cqiI").pack  # a bundle's first byte, and the head of its first entry
_PREFIX: Final = struct.Struct(">cqB")  # ROWS, the segment, and which of these the row is:
_BUNDLE, _OVERFLOW = 0, 1
_WHOLE, _OVERFLOWED = b"\x00", b"\x01"
"""A bundle's first byte."""
_FULL_BYTES: Final = 1024
_VISIBLE_SEGMENTS: Final = 3  # a segment is about half the retention, or more


class JoinSideLayout(SegmentedLayout):
    kind = "join_window"
    suffix_bytes = shortest_key = _SUFFIX_BYTES
    cleanup_policy = "delete"
    is_read_soon = True
    folds_by_key = False  # no key is written twice

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        return keys.decode(key[:_SUFFIX_AT]), values.decode(value)

    def is_live(self, row_key: bytes, row: bytes, time: int) -> bool:
        return True

    def export(self, rows: LocalRows, low: bytes) -> Iterator[tuple[bytes, Sequence[ChangelogRecord]]]:
        for row_key, row in rows.scan(max(low, ROWS), END_OF_ROWS):
            rest = row_key[_PREFIX.size :]
            if row_key[_PREFIX.size - 1] == _BUNDLE:
                key, entries = rest, list(_entries(row))
            else:
                time, sequence = _SUFFIX.unpack(rest[-_SUFFIX_BYTES:])
                key, entries = undelimit(rest[:-_SUFFIX_BYTES]), [(time, sequence, row)]
            yield row_key, [(key + _SUFFIX.pack(time, sequence), value, time) for time, sequence, value in entries]

    def apply(self, writer: RowWriter, key: bytes, value: bytes | None, timestamp: int) -> None:
        if value is None:  # Java logs these, and ignores them too
            return
        time, sequence = _unpack_suffix(key, _SUFFIX_AT)
        segment, user_key = time >> self.segment_bits, key[:_SUFFIX_AT]
        if time > writer.time:
            if segment > writer.furthest >> self.segment_bits:
                _start_filter(writer, segment)
            if writer.furthest < time <= writer.held_at:  # as `reach` does, without the call
                writer.time = writer.furthest = time
            else:
                writer.reach(time)
        if segment in writer.filters:
            seen, slots, prefix = writer.filters[segment]
            slot, row_key = hash(user_key) % slots, prefix + user_key
            if not seen[slot >> 3] >> (slot & 7) & 1:
                seen[slot >> 3] |= 1 << (slot & 7)
                writer.writes[row_key] = _pack_first_head(_WHOLE, time, sequence, len(value)) + value
                return
        else:
            row_key = _PREFIX.pack(ROWS, segment, _BUNDLE) + user_key
        stored, writes, suffix = writer.row(row_key), writer.writes, key[_SUFFIX_AT:]
        bundle = _WHOLE if stored is None else stored
        if suffix in bundle:  # a record that is there already is replaced
            others = (entry for entry in _entries(bundle) if entry[:2] != (time, sequence))
            bundle = writes[row_key] = bundle[:1] + b"".join(_packed(*entry) for entry in others)
        if bundle.startswith(_WHOLE):
            writer.size += len(bundle)
            if stored is None or len(bundle) + len(value) < _FULL_BYTES:
                writes[row_key] = bundle + _pack_head(time, sequence, len(value)) + value
                return
            writes[row_key] = _OVERFLOWED + bundle[1:]
        writes[_PREFIX.pack(ROWS, segment, _OVERFLOW) + delimit(user_key) + suffix] = value


def _start_filter(writer: RowWriter, segment: int) -> None:
    """Only a segment that has no rows yet can be given one. A crowded filter, or none, only means asking the store."""
    for older in [each for each in writer.filters if each <= segment - _VISIBLE_SEGMENTS]:
        del writer.filters[older]
    if (size := writer.filter_bytes) > 0:
        writer.filters[segment] = bytearray(size), 8 * size, _PREFIX.pack(ROWS, segment, _BUNDLE)


class JoinSide:
    """A join's reader of such a store, until the next rollback. It adds a record under `key + pack_suffix(...)`."""

    def __init__(self, store: LoggedStore) -> None:
        layout = store.schema.layout
        assert isinstance(layout, JoinSideLayout)
        self.rows = store.local
        self.reach = layout.retention_ms - 1
        """A record has expired once it is more than this behind the time of the rows."""
        self._filters, self._bits = store.filters, layout.segment_bits

    def free_number(self, key: bytes, time: int, number: int) -> int:
        """The first sequence number, from that one on, that no record with this key and time has."""
        taken = {entry[1] for entry in self.find(key, time, time)}
        while number & SEQUENCE_MASK in taken:
            number += 1
        return number

    def find(self, key: bytes, earliest: int, latest: int) -> list[Entry]:
        """The key's records from one time to the other, both included, in order."""
        found: list[Entry] = []
        now = self.rows.time
        if latest > now and latest > (furthest := self.rows.furthest):
            latest = furthest
        if earliest < now - self.reach:
            earliest = now - self.reach
        segment, last = earliest >> self._bits if earliest > 0 else 0, latest >> self._bits
        while segment <= last:
            if segment not in self._filters:
                bundle = self.rows.row(_PREFIX.pack(ROWS, segment, _BUNDLE) + key)
            else:
                seen, slots, prefix = self._filters[segment]
                slot = hash(key) % slots
                bundle = self.rows.row(prefix + key) if seen[slot >> 3] >> (slot & 7) & 1 else None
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
        for row_key, value in self.rows.scan(prefix + pack_time(since), prefix + pack_time(until)):
            time, sequence = _SUFFIX.unpack_from(row_key, len(prefix))
            yield time, sequence, value


def _packed(time: int, sequence: int, value: bytes) -> bytes:
    return _pack_head(time, sequence, len(value)) + value


def _entries(bundle: bytes) -> Iterator[Entry]:
    at = 1
    while at < len(bundle):
        time, sequence, size = _unpack_head(bundle, at)
        at += _HEAD_BYTES + size
        yield time, sequence, bundle[at - size : at]

"""The recent records of one side of a stream-stream join.

A join asks for one key's records at every input, and a seek costs RocksDB ten times what a read of one row does. So a
key's records within a segment share one row, its *bundle*, and a key with none costs a look at a Bloom filter. Once a
bundle is full it is marked so, and that key's further records get a row each, which are scanned.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import Any, Final, TypeAlias

from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Bytes
from tailrace.state.keys import ROWS, delimit, pack_time
from tailrace.state.logged import LoggedStore
from tailrace.state.schema import StoreSchema
from tailrace.state.segments import SegmentedLayout
from tailrace.times import NEVER

Entry: TypeAlias = tuple[int, int, bytes]
"""A record's timestamp, its sequence number and its value."""

TIME_AND_SEQUENCE: Final = struct.Struct(">qi")
_ENTRY_HEAD: Final = struct.Struct(">qiI")  # and then the value, whose size is the last of these
_PREFIX: Final = struct.Struct(">cqB")  # ROWS, the segment, and which of these the row is:
_BUNDLE, _OVERFLOW = 0, 1
_WHOLE, _OVERFLOWED = b"\x00", b"\x01"
"""A bundle's first byte."""
_FULL_BYTES: Final = 1024


class JoinSideLayout(SegmentedLayout):
    kind = "join_window"
    suffix_bytes = TIME_AND_SEQUENCE.size

    def changelog_config(self, extra_retention_ms: int) -> dict[str, str]:
        return super().changelog_config(extra_retention_ms) | {"cleanup.policy": "delete"}

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        return Bytes

    def decode_changelog(self, schema: StoreSchema, key: bytes, value: bytes | None) -> tuple[object, object]:
        return schema.keys.decode(key[: -self.suffix_bytes]), schema.values.decode(value)

    def is_live(self, row_key: bytes, row: bytes, time: int) -> bool:
        return True

    def apply(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> None:
        if value is None:  # Java logs these, and ignores them too
            return
        key, suffix = key[:-12], key[-12:]
        time, sequence = TIME_AND_SEQUENCE.unpack(suffix)
        if time > store.time:
            store.time = time
        segment, buffer = time >> self.segment_bits, store.buffer
        row_key = _PREFIX.pack(ROWS, segment, _BUNDLE) + key
        bundle = buffer.get(row_key)
        if bundle is None:
            buffer.writes[row_key] = _WHOLE + _ENTRY_HEAD.pack(time, sequence, len(value)) + value
            return
        if suffix in bundle and any(entry[:2] == (time, sequence) for entry in _entries(bundle)):
            kept = (entry for entry in _entries(bundle) if entry[:2] != (time, sequence))
            bundle = bundle[:1] + b"".join(_ENTRY_HEAD.pack(t, n, len(data)) + data for t, n, data in kept)
            buffer.writes[row_key] = bundle
        if bundle.startswith(_WHOLE):
            store.buffered_bytes += len(bundle)
            if len(bundle) + len(value) < _FULL_BYTES:
                buffer.writes[row_key] = bundle + _ENTRY_HEAD.pack(time, sequence, len(value)) + value
                return
            buffer.writes[row_key] = _OVERFLOWED + bundle[1:]
        buffer.writes[_PREFIX.pack(ROWS, segment, _OVERFLOW) + delimit(key) + suffix] = value

    def finder(self, store: LoggedStore) -> Callable[[bytes, int, int], list[Entry]]:
        """A function that gives a key's records from one time to another, both included, in order."""
        get, bits, prefix, unpack = store.buffer.get, self.segment_bits, _PREFIX.pack, _ENTRY_HEAD.unpack_from
        # With no window and no grace, Java's rule would hide even the newest record.
        reach = max(self.retention_ms - 1, 0)

        def find(key: bytes, earliest: int, latest: int) -> list[Entry]:
            now = store.time
            if latest > now:
                latest = now
            if earliest < now - reach:
                earliest = now - reach
            found: list[Entry] = []
            segment = earliest >> bits if earliest > 0 else 0
            while segment <= latest >> bits:
                bundle = get(prefix(ROWS, segment, _BUNDLE) + key)
                if bundle is not None:
                    at, size = 1, len(bundle)
                    while at < size:  # as in `_entries`, without the cost of a generator
                        time, sequence, length = unpack(bundle, at)
                        at += 16 + length
                        if earliest <= time <= latest:
                            found.append((time, sequence, bundle[at - length : at]))
                    if bundle[0]:
                        found += _overflow(store, segment, key, earliest, latest)
                segment += 1
            if len(found) > 1:
                found.sort()
            return found

        return find


def _entries(bundle: bytes) -> Iterator[Entry]:
    at = 1
    while at < len(bundle):
        time, sequence, length = _ENTRY_HEAD.unpack_from(bundle, at)
        at += _ENTRY_HEAD.size + length
        yield time, sequence, bundle[at - length : at]


def _overflow(store: LoggedStore, segment: int, key: bytes, earliest: int, latest: int) -> Iterator[Entry]:
    prefix = _PREFIX.pack(ROWS, segment, _OVERFLOW) + delimit(key)
    for row_key, value in store.scan(prefix + pack_time(max(earliest, 0)), prefix + pack_time(min(latest + 1, NEVER))):
        time, sequence = TIME_AND_SEQUENCE.unpack_from(row_key, len(prefix))
        yield time, sequence, value

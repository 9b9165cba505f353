"""A global store's keys. Its topic has them as their producers spelt them, and look-ups go by the canonical bytes."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from itertools import islice

from tailrace.errors import SerdeError, StateError, UnavailableError
from tailrace.state.backend import Backend
from tailrace.state.buffer import WriteBuffer
from tailrace.state.keys import END_OF_ROWS, ROWS, after, time_at
from tailrace.state.layout import ChangelogRecord
from tailrace.state.schema import StoreSchema

_PIECE = 2000
_ORIGINS = b"\xfe"
"""Under this, for each key: the timestamp and the partition of the record that last set or deleted it."""
_ORIGIN = struct.Struct(">qi")


def respelt(schema: StoreSchema, data: bytes) -> bytes:
    try:
        key = schema.keys.decode(data)
        return data if key is None else schema.keys.encode_present(key)
    except SerdeError:  # no look-up can ask for it
        return data
    except UnavailableError:
        raise StateError(f"a service that the keys of store {schema.name} need is unavailable") from None


def respelt_changes(
    schema: StoreSchema, buffer: WriteBuffer, changes: Iterable[ChangelogRecord], partition: int
) -> Iterator[ChangelogRecord]:
    """Two spellings of a key may lie in different partitions, which are read in no fixed order.

    So a record is left out if another partition has had a later one for its key. Within a partition the offsets decide.
    """
    for data, value, timestamp in changes:
        key = respelt(schema, data)
        origin = buffer.get(_ORIGINS + key)
        last = None if origin is None else _ORIGIN.unpack(origin)
        if last is None or last[1] == partition or last < (timestamp, partition):
            buffer.writes[_ORIGINS + key] = _ORIGIN.pack(timestamp, partition)
            yield key, value, timestamp


def respell_rows(schema: StoreSchema, backend: Backend) -> Iterator[None]:
    """For a disk of release 0.1.0, whose topic may no longer have all its rows. It can be cut short and run again."""
    low = ROWS
    while piece := list(islice(backend.scan(low, END_OF_ROWS, False), _PIECE)):
        writes: dict[bytes, bytes | None] = {}
        for row_key, row in piece:
            if (canonical := ROWS + respelt(schema, row_key[len(ROWS) :])) != row_key:
                twin = writes.get(canonical) or backend.get(canonical)
                writes[row_key] = None
                writes[canonical] = row if twin is None or time_at(row) >= time_at(twin) else twin
        backend.write(writes)
        low = after(piece[-1][0])
        yield

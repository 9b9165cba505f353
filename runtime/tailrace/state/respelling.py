"""A global store's keys. Its topic has them as their producers spelt them, and look-ups go by the canonical bytes."""

from __future__ import annotations

from itertools import islice

from tailrace.errors import SerdeError, StateError, UnavailableError
from tailrace.state.backend import Backend
from tailrace.state.keys import END_OF_ROWS, ROWS, after, time_at
from tailrace.state.schema import StoreSchema

_PIECE = 2000


def respelt(schema: StoreSchema, data: bytes) -> bytes:
    try:
        key = schema.keys.decode(data)
        return data if key is None else schema.keys.encode_present(key)
    except SerdeError:  # no look-up can ask for it
        return data
    except UnavailableError:
        raise StateError(f"a service that the keys of store {schema.name} need is unavailable") from None


def respell_rows(schema: StoreSchema, backend: Backend) -> None:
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

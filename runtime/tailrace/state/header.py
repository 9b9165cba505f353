"""The first row of a store on disk, which says what the other rows are and how far they go."""

from __future__ import annotations

from pathlib import Path

import msgspec

from tailrace.errors import MALFORMED, StateError
from tailrace.state.backend import Backend, CorruptStoreError
from tailrace.state.keys import META
from tailrace.times import UNKNOWN

FORMAT_VERSION = 1


class Provenance(msgspec.Struct, frozen=True):
    """Which history a copy belongs to, and when it last had all of it."""

    epoch: int | None = None
    topic_id: str | None = None
    caught_up_at: int | None = None
    starts: tuple[int, ...] = ()
    """For a global store, the offset of each partition at which it began to read; 0 if there is none."""


class Checkpoint(msgspec.Struct, frozen=True):
    """A task's offset metadata at its last commit here, for when Kafka's copy has been overwritten."""

    metadata: dict[str, str]
    written_to: int
    """The sum of its stores' `written_to`. Once that has grown, the task has gone on elsewhere."""


class Header(msgspec.Struct):
    version: int
    signature: str = ""
    positions: dict[int, int] = {}
    time: int = UNKNOWN
    provenance: Provenance = Provenance()
    written_to: int = 0
    checkpoint: Checkpoint | None = None
    furthest: int = UNKNOWN
    """Later than `time` if a row is dated ahead."""
    is_respelt: bool = False
    """For a global store, whether its keys have their canonical bytes."""


def read_header(backend: Backend, store: str, path: Path, signature: str) -> Header:
    """Raises unless the rows can be read by the layout with that signature."""
    data = backend.get(META)
    if data is None:
        return Header(FORMAT_VERSION)
    header = decode_header(data, store, path)
    if header.signature != signature:
        raise CorruptStoreError(
            f"store {store} in {path} is laid out as '{header.signature}', but the topology now needs '{signature}'",
            store,
        )
    return header


def decode_header(data: bytes, store: str, path: Path) -> Header:
    try:
        header = msgspec.json.decode(data, type=Header)
    except MALFORMED as error:
        raise CorruptStoreError(f"store {store} in {path} has an unreadable header: {error}", store) from None
    if header.version > FORMAT_VERSION:
        raise StateError(f"store {store} in {path} was written by a newer Tailrace: upgrade, or delete that directory")
    return header

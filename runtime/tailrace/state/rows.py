"""A store as bytes: what every typed store is written against.

A *changelog key* is a row's key in its changelog. A *local key* is where its layout keeps it on disk.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Protocol

from tailrace.errors import GlobalRowError, SerdeError, StateError
from tailrace.serdes.codec import Codec
from tailrace.state.backend import Item
from tailrace.state.keys import TIME_BYTES, time_at
from tailrace.times import instant_text


class LocalRows(Protocol):
    """Rows to read, by their local keys."""

    @property
    def time(self) -> int:
        """From which retention is counted."""

    @property
    def furthest(self) -> int:
        """The latest time that the layout has seen. It is past `time` only if a row is dated ahead."""

    def row(self, key: bytes, /) -> bytes | None: ...

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]: ...


class Rows(ABC):
    """`LocalRows`, with `get` and `put` by changelog key. A row is its timestamp, then its value."""

    is_writable = False
    record_time = 0
    """The timestamp of the record in hand, for a write that states none."""
    global_topic: str | None = None
    """The topic whose records these rows are, if they are a global store's and are read by a task."""

    def __init__(self, name: str, keys: Codec, values: Codec) -> None:
        self.name, self.keys, self.values = name, keys, values

    @property
    @abstractmethod
    def time(self) -> int: ...

    @property
    @abstractmethod
    def furthest(self) -> int: ...

    @abstractmethod
    def row(self, key: bytes, /) -> bytes | None: ...

    @abstractmethod
    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]: ...

    @abstractmethod
    def count(self) -> int:
        """Exact for a small store, and an estimate for a large one, so that it never costs a long scan."""

    @abstractmethod
    def get(self, key: bytes) -> bytes | None: ...

    def put(self, key: bytes, value: bytes | None, timestamp: int) -> None:
        raise self.read_only_error()

    def read_only_error(self) -> StateError:
        return StateError(f"store {self.name} is read-only here: only its own steps may write to it")

    def encode_key(self, key: Any) -> bytes:
        if key is None:
            raise StateError(f"store {self.name} cannot take None as a key")
        return self.keys.encode_present(key)

    def encode_value(self, value: Any) -> bytes | None:
        return None if value is None else self.values.round_trip(value)[0]

    def decode_value(self, row: bytes | None) -> Any:
        return None if row is None else self.values.decode(row[TIME_BYTES:])

    def blame_global_row(self, error: SerdeError, key: bytes, row: bytes) -> None:
        """Call it when a row cannot be decoded. If another's record was stored as it came, it raises to name that."""
        if (topic := self.global_topic) is not None:
            time = instant_text(time_at(row))
            message = f"the record of topic {topic} with the key {key!r}, dated {time}, cannot be decoded: {error}"
            raise GlobalRowError(message, topic, time) from error.__cause__

"""The stores of records that wait for their time, in Java's bytes: suppressed, in grace, or unmatched in a join."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar, Final, NamedTuple

from tailrace.errors import SerdeError
from tailrace.records import Headers
from tailrace.serdes.codec import Codec
from tailrace.state.keys import TIME_BYTES, pack_time, time_at
from tailrace.state.layout import QueueLayout

_INT: Final = struct.Struct(">i")
_TIME_AND_OFFSET: Final = struct.Struct(">qq")
_NULL, _SAME_AS_PRIOR = -1, -2
SEQUENCE_MASK: Final = 0x7FFFFFFF


class Held(NamedTuple):
    """Java's `BufferValue`: the latest update of something that waits."""

    timestamp: int
    offset: int
    topic: str
    partition: int
    headers: Headers
    prior: bytes | None = None
    """The value before it began to wait, and so the last that was let through."""
    old: bytes | None = None
    new: bytes | None = None
    since: int = 0

    def to_bytes(self) -> bytes:
        parts = [_TIME_AND_OFFSET.pack(self.timestamp, self.offset), _sized(self.topic.encode())]
        parts += _INT.pack(self.partition), _INT.pack(len(self.headers))
        for name, value in self.headers:
            parts += _sized(name.encode()), _sized(value.encode() if isinstance(value, str) else value)
        old = _INT.pack(_SAME_AS_PRIOR) if self.old is not None and self.old == self.prior else _sized(self.old)
        return b"".join([*parts, _sized(self.prior), old, _sized(self.new), pack_time(self.since)])

    @classmethod
    def from_bytes(cls, data: bytes) -> Held:
        try:
            timestamp, offset = _TIME_AND_OFFSET.unpack_from(data)
            reader = _Reader(data, _TIME_AND_OFFSET.size)
            topic, partition = reader.text(), reader.number()
            headers = [(reader.text(), reader.sized()) for _ in range(reader.number())]
            prior = reader.sized()
            old, new = reader.sized(prior), reader.sized()
            return cls(timestamp, offset, topic, partition, headers, prior, old, new, time_at(data, reader.at))
        except (struct.error, UnicodeDecodeError):
            raise SerdeError("this is not a held record as Tailrace, or Kafka Streams from 2.6, writes it") from None


def _sized(data: bytes | None) -> bytes:
    return _INT.pack(_NULL) if data is None else _INT.pack(len(data)) + data


class _Reader:
    def __init__(self, data: bytes, at: int) -> None:
        self._data = data
        self.at = at

    def number(self) -> int:
        number: int = _INT.unpack_from(self._data, self.at)[0]
        self.at += _INT.size
        return number

    def sized(self, prior: bytes | None = None) -> bytes | None:
        size = self.number()
        if size < 0:
            return prior if size == _SAME_AS_PRIOR else None
        self.at += size
        return self._data[self.at - size : self.at]

    def text(self) -> str:
        return (self.sized() or b"").decode()


class SuppressionLayout(QueueLayout):
    """A `Held` for each key, in the order in which they began to wait."""

    kind = "suppression"
    changelog_headers: ClassVar[Headers | None] = [("v", b"\x03")]

    def due(self, key: bytes, value: bytes, timestamp: int) -> int:
        return time_at(value, len(value) - TIME_BYTES)

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        return keys.decode(key), None if value is None else values.decode(Held.from_bytes(value).new)


class GraceLayout(QueueLayout):
    """A `Held` for each record, in the order of their timestamps."""

    kind = "join_grace"
    shortest_key = 1 + TIME_BYTES + _INT.size

    @staticmethod
    def key(timestamp: int, key: bytes, sequence: int) -> bytes:
        return b"\x00" + pack_time(timestamp) + key + _INT.pack(sequence & SEQUENCE_MASK)

    @staticmethod
    def user_key(key: bytes) -> bytes:
        return key[1 + TIME_BYTES : -_INT.size]

    def due(self, key: bytes, value: bytes, timestamp: int) -> int:
        return time_at(key, 1)

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        new = None if value is None else Held.from_bytes(value).new
        return keys.decode(self.user_key(key)), values.decode(new)


class UnmatchedLayout(QueueLayout):
    """A list of values for each timestamp, side and key. Each side has its own index, as each has its own wait."""

    kind = "join_unmatched"
    shortest_key = TIME_BYTES + 1
    RIGHT: Final = 0
    LEFT: Final = 1
    _LIST: Final = struct.Struct(">Bi")
    _ITEM: Final = struct.Struct(">iB")
    _SIZE_BEFORE_EACH_ITEM: Final = 1

    @staticmethod
    def key(timestamp: int, side: int, key: bytes) -> bytes:
        return pack_time(timestamp) + bytes((side,)) + key

    @staticmethod
    def side_and_user_key(key: bytes) -> tuple[int, bytes]:
        return key[TIME_BYTES], key[TIME_BYTES + 1 :]

    @classmethod
    def appended(cls, values: bytes | None, side: int, value: bytes) -> bytes:
        count, items = (0, b"") if values is None else (cls._LIST.unpack_from(values)[1], values[cls._LIST.size :])
        head = cls._LIST.pack(cls._SIZE_BEFORE_EACH_ITEM, count + 1)
        return head + items + cls._ITEM.pack(len(value) + 1, side) + value

    @classmethod
    def items(cls, values: bytes) -> Iterator[bytes]:
        at = cls._LIST.size
        while at < len(values):
            start = at + cls._ITEM.size
            at = start + cls._ITEM.unpack_from(values, at)[0] - 1
            yield values[start:at]

    def due(self, key: bytes, value: bytes, timestamp: int) -> int:
        return time_at(key)

    def lane(self, value: bytes) -> int:
        return value[self._LIST.size + _INT.size]

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        """Its values are also in the stores of the two sides, whose serdes read them."""
        items = None if value is None else list(islice(self.items(value), len(value)))
        if value and items and self._LIST.size + sum(self._ITEM.size + len(item) for item in items) != len(value):
            raise SerdeError("this is not a list of a join's unmatched values")
        return keys.decode(self.side_and_user_key(key)[1]), items

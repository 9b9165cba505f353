"""What a regrouped table sends through its topic, in Java's bytes: a value to add, one to take away, or both."""

from __future__ import annotations

from typing import Any, NamedTuple

from tailrace.errors import SerdeError
from tailrace.serdes.base import Serde, SerdeContext, bind, format_of
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.shapes import Shape, Shaped, as_written, shape_of

_OLD, _NEW, _BOTH = b"\x00", b"\x01", b"\x02"


class Change(NamedTuple):
    new: Any
    old: Any


class ChangeSerde(Shaped):
    def __init__(self, inner: Serde[Any]) -> None:
        self.inner = inner

    @property
    def format(self) -> str:
        return f"changes of {format_of(self.inner)}"

    def bind(self, context: SerdeContext) -> Serde[Change]:
        return ChangeSerde(bind(self.inner, context))

    def shape(self) -> Shape:
        return Shape(self.format, outlines=shape_of(self.inner).outlines)

    def as_written(self, data: bytes) -> list[Any]:
        halves = [half for half in ChangeSerde(Bytes).deserialize(data) if half is not None]
        return [value for half in halves for value in as_written(self.inner, half)]

    def serialize(self, change: Change) -> bytes:
        write = self.inner.serialize
        if change.old is None:
            return b"".join((write(change.new), _NEW))
        if change.new is None:
            return b"".join((write(change.old), _OLD))
        new = write(change.new)
        return b"".join((_varint(len(new)), new, write(change.old), _BOTH))

    def deserialize(self, data: bytes) -> Change:
        read, body, kind = self.inner.deserialize, data[:-1], data[-1:]
        if kind == _NEW:
            return Change(read(body), None)
        if kind == _OLD:
            return Change(None, read(body))
        if kind != _BOTH:
            raise SerdeError("this is not a change of a table: only the application itself may write to this topic")
        size, start = _read_varint(body)
        return Change(read(body[start : start + size]), read(body[start + size :]))


def _varint(size: int) -> bytes:
    """Zigzag, which for a size is its double."""
    rest, encoded = size << 1, bytearray()
    while rest >= 0x80:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _read_varint(data: bytes) -> tuple[int, int]:
    """The size, and where what follows it starts."""
    doubled = 0
    for position, byte in enumerate(data[:5]):
        doubled |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            if doubled & 1 or position + (doubled >> 1) >= len(data):
                break
            return doubled >> 1, position + 1
    raise SerdeError("this change of a table is cut short: only the application itself may write to this topic")

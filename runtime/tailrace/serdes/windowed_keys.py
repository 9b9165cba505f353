"""Windowed keys, in Java's bytes: key and start for time windows; key, end and start for sessions."""

from __future__ import annotations

import struct
from typing import Any, Generic, TypeVar

from tailrace.errors import SerdeError
from tailrace.records import Windowed
from tailrace.serdes.base import Serde, SerdeContext, bind, format_of
from tailrace.serdes.shapes import Shape, Shaped, as_written, shape_of

K = TypeVar("K")

_START = struct.Struct(">q")
_END_AND_START = struct.Struct(">qq")


class WindowedSerde(Shaped, Generic[K]):
    """`size_ms` is `None` for sessions, whose keys hold both bounds. A window store's changelog keys have `padding`."""

    def __init__(self, inner: Serde[K], size_ms: int | None, *, padding: bytes = b"") -> None:
        self.inner = inner
        self._size_ms = size_ms
        self._padding = padding
        self.suffix_bytes = (_END_AND_START.size if size_ms is None else _START.size) + len(padding)

    @property
    def format(self) -> str:
        return f"{format_of(self.inner)} in {'sessions' if self._size_ms is None else f'windows of {self._size_ms} ms'}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WindowedSerde) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._size_ms)

    def bind(self, context: SerdeContext) -> Serde[Any]:
        return WindowedSerde(bind(self.inner, context), self._size_ms, padding=self._padding)

    def shape(self) -> Shape:
        return Shape(self.format, outlines=shape_of(self.inner).outlines)

    def as_written(self, data: bytes) -> list[Any]:
        return as_written(self.inner, data[: -self.suffix_bytes])

    def serialize(self, obj: Windowed[K]) -> bytes:
        if not isinstance(obj, Windowed):
            raise SerdeError(f"expected a Windowed key, got {type(obj).__name__}")
        bounds = _END_AND_START.pack(obj.end, obj.start) if self._size_ms is None else _START.pack(obj.start)
        return self.inner.serialize(obj.key) + bounds + self._padding

    def deserialize(self, data: bytes) -> Windowed[K]:
        split = len(data) - self.suffix_bytes
        if split < 0:
            raise SerdeError(f"a windowed key ends in {self.suffix_bytes} bytes of time, but this has only {len(data)}")
        if self._size_ms is None:
            end, start = _END_AND_START.unpack_from(data, split)
        else:
            (start,) = _START.unpack_from(data, split)
            end = start + self._size_ms
        return Windowed(self.inner.deserialize(data[:split]), start, end)

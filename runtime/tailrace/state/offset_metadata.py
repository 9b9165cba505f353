"""What is committed beside an offset, in Java's format: the partition's time, and the operators' named marks.

Java reads no further than the last mark, which leaves room after it for notes of our own. Where all that would
be too long, it is *packed*: one mark stands in Java's place, and the real ones follow with the notes, compressed.
"""

from __future__ import annotations

import base64
import struct
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from tailrace.times import UNKNOWN

_HEAD = struct.Struct(">Bq")
_INT = struct.Struct(">i")
_LONG = struct.Struct(">q")
_VERSION = 2
_PACKED = {"tailrace.packed": 1}
_LARGEST_UNPACKED = 1 << 20
_unpack = msgspec.msgpack.Decoder(tuple[list[str], list[int], bytes]).decode


class Metadata(NamedTuple):
    partition_time: int
    marks: Mapping[str, int]
    notes: bytes = b""


def encode_metadata(partition_time: int, marks: Mapping[str, int], notes: bytes = b"") -> str:
    parts = [_HEAD.pack(_VERSION, partition_time)]
    if marks or notes:
        parts.append(_INT.pack(len(marks)))
        for name, mark in marks.items():
            encoded = name.encode()
            parts += _INT.pack(len(encoded)), encoded, _LONG.pack(mark)
    return base64.b64encode(b"".join(parts) + notes).decode()


def pack_metadata(partition_time: int, marks: Mapping[str, int], notes: bytes) -> str:
    whole = msgspec.msgpack.encode([list(marks), list(marks.values()), notes])
    return encode_metadata(partition_time, _PACKED, zlib.compress(whole))


def decode_metadata(metadata: str | None) -> tuple[int, Mapping[str, int]]:
    """The partition's time and the marks. Metadata that something else wrote has neither."""
    parsed = parse_metadata(metadata)
    return (UNKNOWN, {}) if parsed is None else (parsed.partition_time, parsed.marks)


def parse_metadata(metadata: str | None) -> Metadata | None:
    """None unless Tailrace or Kafka Streams wrote it."""
    try:
        data = base64.b64decode(metadata or "", validate=True)
        version, partition_time = _HEAD.unpack_from(data)
        if version not in (1, _VERSION):
            return None
        marks, at = {}, len(data)
        if version == _VERSION and len(data) > _HEAD.size:
            at = _HEAD.size + _INT.size
            for _ in range(_INT.unpack_from(data, _HEAD.size)[0]):
                (length,) = _INT.unpack_from(data, at)
                if length < 0:
                    return None
                at += _INT.size + length
                marks[data[at - length : at].decode()] = _LONG.unpack_from(data, at)[0]
                at += _LONG.size
        if marks == _PACKED:
            names, times, notes = _unpack(zlib.decompressobj().decompress(data[at:], _LARGEST_UNPACKED))
            return Metadata(partition_time, dict(zip(names, times, strict=True)), notes)
    except (ValueError, struct.error, zlib.error, msgspec.DecodeError):
        return None
    return Metadata(partition_time, marks, data[at:])

"""What is committed beside an offset, in Java's format: the partition's time, and the operators' named marks."""

from __future__ import annotations

import base64
import struct
from collections.abc import Mapping

from tailrace.times import UNKNOWN

_HEAD = struct.Struct(">Bq")
_INT = struct.Struct(">i")
_LONG = struct.Struct(">q")
_VERSION = 2


def encode_metadata(partition_time: int, marks: Mapping[str, int]) -> str:
    parts = [_HEAD.pack(_VERSION, partition_time)]
    if marks:
        parts.append(_INT.pack(len(marks)))
        for name, mark in marks.items():
            encoded = name.encode()
            parts += _INT.pack(len(encoded)), encoded, _LONG.pack(mark)
    return base64.b64encode(b"".join(parts)).decode()


def decode_metadata(metadata: str | None) -> tuple[int, dict[str, int]]:
    """Metadata that something else wrote counts as none, as it does in Java."""
    try:
        data = base64.b64decode(metadata or "", validate=True)
        version, partition_time = _HEAD.unpack_from(data)
        if version not in (1, _VERSION):
            return UNKNOWN, {}
        marks = {}
        if version == _VERSION and len(data) > _HEAD.size:
            at = _HEAD.size + _INT.size
            for _ in range(_INT.unpack_from(data, _HEAD.size)[0]):
                (length,) = _INT.unpack_from(data, at)
                if length < 0:
                    return UNKNOWN, {}
                at += _INT.size + length
                marks[data[at - length : at].decode()] = _LONG.unpack_from(data, at)[0]
                at += _LONG.size
    except (ValueError, struct.error):
        return UNKNOWN, {}
    return partition_time, marks

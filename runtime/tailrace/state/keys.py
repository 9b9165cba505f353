"""The pieces from which local keys and values are made. Keys are compared as bytes."""

import struct
from typing import Final

META: Final = b"\x00"
ROWS: Final = b"\x01"
INDEX: Final = b"\x02"
"""The first byte of a local key says which of these it belongs to. Further indexes follow the first."""

END_OF_ROWS: Final = INDEX
END_OF_KEYS: Final = b"\xff"
"""No local key starts with this."""

TIME_BYTES: Final = 8
_TIME = struct.Struct(">q")
pack_time: Final = _TIME.pack
"""Sorts by time only for times that are not negative."""
unpack_time: Final = _TIME.unpack_from

_END_OF_KEY = b"\x00\x01"


def time_at(data: bytes, offset: int = 0) -> int:
    time: int = unpack_time(data, offset)[0]
    return time


def delimit(key: bytes) -> bytes:
    """A form of `key` that sorts as it does and is no other's prefix, so that more can follow it."""
    return key.replace(b"\x00", b"\x00\xff") + _END_OF_KEY


def undelimit(delimited: bytes) -> bytes:
    return delimited[: -len(_END_OF_KEY)].replace(b"\x00\xff", b"\x00")


def after(key: bytes) -> bytes:
    """The least key above `key`."""
    return key + b"\x00"


def after_prefix(prefix: bytes) -> bytes:
    """The least key above all that start with `prefix`, which is a local key and so not all 0xff."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])

"""Untyped JSON that nothing has changed is written with the bytes that it was read from.

Reading is not exact: a number with more digits than a float holds is rounded, and `2.50` becomes `2.5`. Whether a value
has changed is decided by what it would be written as, since `==` would miss a `1` that has become `True` or `1.0`.
"""

from __future__ import annotations

from typing import Any, Final, Literal

import msgspec

from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.choice import UNSTATED
from tailrace.serdes.codec import Codec
from tailrace.serdes.connect import ConnectJsonSerde
from tailrace.serdes.kinds import is_untyped
from tailrace.serdes.typed_json import JsonSerde

_FRAME_BYTES: Final = {b"\x00": 5, b"\x01": 17, b"\xc1": 1}
"""Schema Registry's, before an id and before a GUID, and our own where there is no schema. No JSON starts so."""

_decode = msgspec.json.Decoder().decode
_encode, _encode_sorted = msgspec.json.Encoder().encode, msgspec.json.Encoder(order="sorted").encode


def untyped_json(serde: Serde[Any]) -> Literal["bare", "framed", "connect"] | None:
    """How a serde writes untyped JSON, if that is what it writes. Connect's is written bare, but not read so."""
    if isinstance(serde, ConnectJsonSerde):
        return "connect" if serde.is_untyped else None
    if isinstance(serde, JsonSerde):
        return "bare" if is_untyped(serde.kind) else None
    return "framed" if format_of(serde) == "json-schema" and getattr(serde, "keeps_unknown_fields", False) else None


def may_be_untyped_json(serde: Serde[Any]) -> bool:
    """Of a serde that is not yet bound."""
    return serde is UNSTATED or untyped_json(serde) is not None


def read_connect(values: Codec, data: bytes | None) -> tuple[Any, bytes | None]:
    """As `values.decode`, but also gives the value's JSON, out of its envelope."""
    assert isinstance(values.serde, ConnectJsonSerde)
    try:
        return (None, None) if data is None else values.serde.read(data)
    except Exception:
        return values.decode(data), None  # which says where it has failed


def without_frame(data: bytes) -> bytes:
    return data[_FRAME_BYTES.get(data[:1], 0) :]


def as_it_came(written: bytes, original: bytes) -> bytes:
    """`written` with the JSON of `original`, if it is just what reading and writing that gives."""
    if written == original:
        return written
    frame, payload = _FRAME_BYTES.get(written[:1], 0), without_frame(original)
    try:
        rewritten = msgspec.json.format(payload, indent=-1)  # most often, only the white space differs
        if rewritten != written[frame:]:
            rewritten = (_encode_sorted if frame else _encode)(_decode(payload))
    except (ValueError, RecursionError):  # only the careful reader takes it, as with a byte order mark
        return written
    return written[:frame] + payload if rewritten == written[frame:] else written

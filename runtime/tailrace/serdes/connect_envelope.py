"""The envelope in which Kafka Connect's JsonConverter puts each key and value, unless `schemas.enable` is false."""

from __future__ import annotations

import codecs
from collections.abc import Callable
from typing import Final, TypeVar

import msgspec

from tailrace.errors import SerdeError
from tailrace.serdes.outlines import Field, Outline

T = TypeVar("T")

IN_ENVELOPE: Final = (
    'the JSON is in Kafka Connect\'s envelope, {"schema": ..., "payload": ...}: read it with serdes.connect_json(...)'
)


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw
    payload: msgspec.Raw


class _Typed(msgspec.Struct):
    type: str


_envelope = msgspec.json.Decoder(Envelope).decode
_schema = msgspec.json.Decoder(_Typed | None).decode


def envelope_of(data: bytes) -> Envelope | None:
    if b'"payload"' not in data:
        return None
    try:
        envelope = _envelope(data.removeprefix(codecs.BOM_UTF8))
        _schema(envelope.schema)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return envelope


def reads_payload(outline: Outline) -> bool:
    """Whether the type has a field of that name, and so is meant for the envelope itself."""
    return any("payload" in (name, *field.other_names) for each in _records(outline) for name, field in each.items())


def mistakes_envelope(outline: Outline) -> bool:
    """Whether the type would read an envelope without complaint, as a record with nothing but its defaults."""
    required = ({name for name, field in each.items() if field.required} for each in _records(outline))
    return any(names <= {"schema"} for names in required) and not reads_payload(outline)


def refusing_envelopes(decode: Callable[[bytes], T]) -> Callable[[bytes], T]:
    def checked(data: bytes) -> T:
        if data.partition(b'"payload"')[1] and envelope_of(data) is not None:  # the quickest search
            raise SerdeError(IN_ENVELOPE)
        return decode(data)

    return checked


def _records(outline: Outline) -> list[dict[str, Field]]:
    return [part.fields for part in map(outline.part, outline.root) if part.kind == "object"]

"""Avro records that describe themselves, for the internal topics of a serde that has no schema.

A table's rows come in any number of schemas, and a step may make one that fits none of them. So no one schema could
write them all, and they are kept as MessagePack, after a byte that no record in the registry's format starts with.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, date, datetime, time
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
from msgspec.msgpack import Ext

from tailrace.errors import SerdeError

MARK: Final = b"\xc1"


def _moment(text: str) -> datetime:
    """After an @ come its fold and the name of its zone."""
    written, _, zone = text.partition("@")
    moment = datetime.fromisoformat(written)
    return moment.replace(tzinfo=ZoneInfo(zone[1:]), fold=int(zone[0])) if zone else moment


# By the number of its extension type, each kind that is kept as text. The numbers are stored, and must not change.
_KINDS: Final[dict[int, tuple[type, Callable[[str], Any]]]] = {
    1: (Decimal, Decimal),
    2: (datetime, _moment),
    3: (date, date.fromisoformat),
    4: (time, time.fromisoformat),
    5: (UUID, UUID),
    6: (int, int),
}
_NUMBERS: Final = {kind: number for number, (kind, _) in _KINDS.items()}
_AS_THEY_ARE: Final = frozenset({str, bytes, float, bool, type(None)})
_LONGS: Final = range(-(2**63), 2**63)
_EXACT: Final = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ext_hook=lambda number, text: _KINDS[number][1](str(text, "ascii"))).decode


def pack(record: Any, *, canonical: bool) -> bytes:
    """With `canonical`, records that are equal have the same bytes, as keys must."""
    return MARK + _encode(_packable(record, canonical))


def unpack(data: bytes) -> Any:
    try:
        return _decode(memoryview(data)[len(MARK) :])
    except (msgspec.DecodeError, LookupError, ValueError, ArithmeticError):
        raise SerdeError("its bytes are damaged: only the application itself may write to this topic") from None


def _packable(item: Any, canonical: bool) -> Any:
    kind = type(item)
    if kind in _AS_THEY_ARE or (kind is int and item in _LONGS):
        return item
    if isinstance(item, dict):
        return {name: _packable(item[name], canonical) for name in (sorted(item) if canonical else item)}
    if isinstance(item, list | tuple):
        return [_packable(each, canonical) for each in item]
    if kind not in _NUMBERS:
        raise SerdeError(f"Avro has no type for a {kind.__name__}: pass value= or key= with the type of what it holds")
    if canonical and kind is Decimal:
        item = item.normalize(_EXACT) if item else Decimal(0)
    elif canonical and kind is datetime and item.tzinfo is not None:
        item = item.astimezone(UTC)
    elif kind is datetime and isinstance(item.tzinfo, ZoneInfo) and item.tzinfo.key is not None:
        return Ext(_NUMBERS[kind], f"{item}@{item.fold}{item.tzinfo.key}".encode())
    return Ext(_NUMBERS[kind], str(item).encode())

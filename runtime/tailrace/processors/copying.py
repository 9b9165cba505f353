"""Copies, by which a function may change what it is given.

A step owns the key and the value that it is given. So whatever gives one object out twice, or keeps it after giving it,
gives a copy: a fork, a cache, a loop over windows or partners, a retry, and a processor's `forward`.
"""

from __future__ import annotations

import copy
import gc
from collections.abc import Callable
from dataclasses import is_dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any, Final
from uuid import UUID

from msgspec import Struct
from msgspec.structs import astuple, force_setattr

from tailrace.serdes.codec import Codec
from tailrace.state.cache import Row

IMMUTABLE: Final = frozenset(
    {int, float, str, bytes, bool, type(None), Decimal, datetime, date, timedelta, UUID, object}
)
"""A bare `object` is a sentinel, which must keep its identity."""

_all_immutable = IMMUTABLE.issuperset


def private_copy(value: Any) -> Any:
    """As `copy.deepcopy`, and many times quicker for plain data and records."""
    try:
        return value if type(value) in IMMUTABLE else _copy(value)
    except RecursionError:  # it holds itself
        return _deep_copy(value)


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        twin = value.copy()
        for key, item in value.items():
            if type(item) not in IMMUTABLE:
                twin[key] = _copy(item)
        return twin
    if kind is list or kind is tuple:
        return kind([item if type(item) in IMMUTABLE else _copy(item) for item in value])
    if isinstance(value, Struct):
        twin, items = copy.copy(value), astuple(value)
        if not _all_immutable(map(type, items)):
            for name, item in zip(value.__struct_fields__, _copy(items), strict=True):
                force_setattr(twin, name, item)
        return twin
    if is_dataclass(kind) and hasattr(value, "__dict__") and not hasattr(value, "__slots__"):
        twin = object.__new__(kind)
        vars(twin).update(_copy(vars(value)))
        return twin
    return _deep_copy(value)


def _deep_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # such as a lock, a connection or a generator, of which there can be only one
        return value


def share_parts(one: object, other: object) -> bool:
    """Whether a change to one of them could show in the other."""
    return not _changeable_parts(one).isdisjoint(_changeable_parts(other))


def _changeable_parts(value: object) -> set[int]:
    seen: dict[int, object] = {}
    pending = [value]
    while pending:
        part = pending.pop()
        if type(part) not in IMMUTABLE and not callable(part) and id(part) not in seen:
            seen[id(part)] = part
            pending += gc.get_referents(part)
    return {identity for identity, part in seen.items() if not isinstance(part, tuple | frozenset)}


def row_reader(values: Codec) -> Callable[[Row], Any]:
    """A function from a cached row to a value that its caller owns, by the cheapest safe way for this serde."""
    if values.frozen:
        return attrgetter("value")

    if values.flat:
        return lambda row: None if row.value is None else row.value.__copy__()

    def decode_again(row: Row) -> Any:
        if row.data is None:
            return None
        try:
            return values.quick_decode(row.data)
        except Exception:
            return values.decode(row.data)

    def copy_if_plain(row: Row) -> Any:
        is_plain = type(row.value) is dict or type(row.value) in IMMUTABLE
        return private_copy(row.value) if is_plain else values.decode(row.data)

    # Our own serdes decode faster than Python can copy. Others, such as Avro's, are much slower.
    return decode_again if values.native else copy_if_plain

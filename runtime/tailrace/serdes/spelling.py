"""One spelling for each key. Stores and partitions go by bytes, so keys that are equal must have the same.

A serde settles most of that by itself, as JSON does by sorting fields. What is left are values that are equal and yet
written differently: `Decimal("2.5")` and `Decimal("2.50")`, 2 and 2.0, 0.0 and -0.0, one instant in two zones, and a
map in two orders. Each is replaced by one of them before the serde sees it.
"""

from __future__ import annotations

import copy
import dataclasses
import decimal
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec import Struct, inspect
from msgspec.structs import force_setattr

from tailrace.records import Windowed
from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.builtin import Double, Float
from tailrace.serdes.kinds import parts_of
from tailrace.serdes.registry.framing import RegistrySerde
from tailrace.serdes.typed_json import JsonSerde, is_model
from tailrace.serdes.windowed_keys import WindowedSerde

_SETTLED = frozenset({str, int, bool, bytes, type(None)})
_LARGEST_WHOLE = 2**63
_MOST_ZEROS = 40  # that are written out, since 1E+999999 would be a megabyte
_NUMBERS = (inspect.FloatType, inspect.DecimalType)


def unwindowed(serde: Serde[Any]) -> Serde[Any]:
    while isinstance(serde, WindowedSerde):
        serde = serde.inner
    return serde


def without_windows(key: Any) -> Any:
    while isinstance(key, Windowed):
        key = key.key
    return key


def has_many_spellings(serde: Serde[Any]) -> bool:
    """Whether another producer may write an equal key in other bytes, so that its partition cannot be worked out."""
    serde = unwindowed(serde)
    if isinstance(serde, JsonSerde):
        return serde.kind not in (int, bool)
    return isinstance(serde, RegistrySerde) or getattr(serde, "many_spellings", False)


def canonicalizer(serde: Serde[Any]) -> Callable[[Any], Any] | None:
    """From a key to the one that is written for all its equals. None if this bound serde can do without."""
    inner = unwindowed(serde)
    if inner in (Float, Double):
        return partial(_replaced, leaf=_unsigned_zero)
    if isinstance(inner, JsonSerde):
        return _for_json(serde, inner.kind)
    if not has_many_spellings(inner):
        return None
    if isinstance(inner, RegistrySerde) and format_of(inner).startswith("protobuf"):
        # The serde sorts a key's maps itself. Release 0.1.0 did not, so its stored keys still have to be respelt.
        return (lambda key: key) if inner.may_hold_protobuf_maps else None
    if isinstance(inner, RegistrySerde) and format_of(inner).startswith("avro"):
        # The schema fixes how a number or a time is written.
        may_differ = inner.schema is None or any(f'"{name}"' in inner.schema for name in ("map", "float", "double"))
        return partial(_replaced, leaf=_unsigned_zero) if may_differ else None
    return partial(_replaced, leaf=_untyped)


def _for_json(serde: Serde[Any], kind: Any) -> Callable[[Any], Any] | None:
    parts = list(_parts_within_models(kind, set()))
    unions = [part.types for part in parts if isinstance(part, inspect.UnionType)]
    is_open = any(isinstance(part, inspect.AnyType | inspect.CustomType) for part in parts)
    takes_either = any({inspect.IntType, inspect.FloatType} <= set(map(type, types)) for types in unions)
    replace = partial(_replaced, leaf=_untyped if is_open or takes_either else _typed)
    if not any(isinstance(part, _NUMBERS) for part in parts):
        return replace if is_open or any(isinstance(part, inspect.DateTimeType) for part in parts) else None

    def as_declared(key: Any) -> Any:
        """An int may stand where the type has a float or a Decimal, and only reading it back tells."""
        try:
            return replace(serde.deserialize(serde.serialize(replace(key))))
        except ValueError:  # it does not fit its type, which whoever reads it will say
            return replace(key)

    return as_declared


def _parts_within_models(kind: Any, seen: set[type]) -> Iterator[inspect.Type]:
    try:
        parts = parts_of(kind)
    except TypeError:  # pydantic allows unions that msgspec cannot describe
        parts = [inspect.AnyType()]
    for part in parts:
        if not (isinstance(part, inspect.CustomType) and is_model(part.cls)):
            yield part
        elif part.cls not in seen:
            seen.add(part.cls)
            for field in part.cls.model_fields.values():  # type: ignore[attr-defined]
                yield from _parts_within_models(field.annotation, seen)


def _unsigned_zero(leaf: Any) -> Any:
    return 0.0 if isinstance(leaf, float) and leaf == 0 else leaf


def _typed(leaf: Any) -> Any:
    if isinstance(leaf, Decimal) and leaf.is_finite():
        exact = decimal.Context(prec=len(leaf.as_tuple().digits), Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
        shortest = leaf.normalize(exact)
        return Decimal(int(shortest)) if 0 <= int(shortest.as_tuple().exponent) <= _MOST_ZEROS else shortest
    if isinstance(leaf, datetime) and leaf.utcoffset() is not None:
        return leaf.astimezone(UTC)
    return _unsigned_zero(leaf)


def _untyped(leaf: Any) -> Any:
    is_whole = isinstance(leaf, float) and leaf.is_integer() and abs(leaf) <= _LARGEST_WHOLE
    return int(leaf) if is_whole else _typed(leaf)


def _replaced(key: Any, leaf: Callable[[Any], Any]) -> Any:
    """A copy with each of its leaves replaced, and its dicts in order."""
    if type(key) in _SETTLED:
        return key
    if isinstance(key, dict):
        items = [(_replaced(name, leaf), _replaced(part, leaf)) for name, part in key.items()]
        items.sort(key=lambda item: str(item[0]))
        if type(key) is dict:
            return dict(items)
        twin = copy.copy(key)
        twin.clear()
        for name, part in items:
            twin[name] = part
        return twin
    if isinstance(key, list | tuple | set | frozenset):
        return getattr(key, "_make", type(key))([_replaced(part, leaf) for part in key])
    if (names := _field_names(key)) is None:
        return leaf(key)
    record, assign = copy.copy(key), force_setattr if isinstance(key, Struct) else object.__setattr__
    for name in names:
        assign(record, name, _replaced(getattr(key, name), leaf))
    return record


def _field_names(record: Any) -> list[str] | None:
    if isinstance(record, Struct):
        return list(record.__struct_fields__)
    if dataclasses.is_dataclass(record):
        return [field.name for field in dataclasses.fields(record)]
    if hasattr(record, "__attrs_attrs__"):
        return [field.name for field in record.__attrs_attrs__]
    return list(type(record).model_fields) if is_model(type(record)) else None

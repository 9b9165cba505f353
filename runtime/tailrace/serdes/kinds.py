"""What a type that is read from JSON promises about its values."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from msgspec import inspect

_ATOMS = (
    inspect.NoneType,
    inspect.BoolType,
    inspect.IntType,
    inspect.FloatType,
    inspect.StrType,
    inspect.BytesType,
    inspect.DateTimeType,
    inspect.DateType,
    inspect.TimeType,
    inspect.TimeDeltaType,
    inspect.UUIDType,
    inspect.DecimalType,
    inspect.EnumType,
    inspect.LiteralType,
)
_FIXED_HOLDERS = (
    inspect.TupleType,
    inspect.VarTupleType,
    inspect.NamedTupleType,
    inspect.FrozenSetType,
    inspect.UnionType,
    inspect.Metadata,
)
_type_info_of_class = lru_cache(256)(inspect.type_info)


def type_info(kind: Any) -> inspect.Type:
    """Remembered for classes, since a task makes its codecs again after each abort.

    Other annotations may be unhashable, or equal though their members are in another order.
    """
    return _type_info_of_class(kind) if isinstance(kind, type) else inspect.type_info(kind)


def is_frozen(kind: Any) -> bool:
    """Whether no part of such a value can be changed."""
    return all(map(_cannot_change, parts_of(kind)))


def is_flat_struct(kind: Any) -> bool:
    """Whether it is a Struct that holds nothing which can be changed, so that a shallow copy is a whole one."""
    if not isinstance(info := type_info(kind), inspect.StructType):
        return False
    may_hold_more = info.cls.__struct_config__.dict or hasattr(info.cls, "__post_init__")
    return not may_hold_more and all(map(_cannot_change, _parts_within(info.fields)))


def is_loose(kind: Any) -> bool:
    """Whether some part of it takes values that are read back as another type, as `Any` does a Decimal."""
    return any(isinstance(part, inspect.AnyType | inspect.DictType | inspect.CustomType) for part in parts_of(kind))


def has_custom_part(kind: Any) -> bool:
    """Whether msgspec leaves some part of it to a hook, as it does a pydantic model or a Counter."""
    return any(isinstance(part, inspect.CustomType) for part in parts_of(kind))


def is_untyped(kind: Any) -> bool:
    """Whether it reads all that any JSON says, as plain objects: `Any`, `dict`, `list[dict[str, Any]]` and the like."""
    plain = (
        inspect.AnyType | inspect.DictType | inspect.ListType | inspect.StrType | inspect.UnionType | inspect.NoneType
    )
    return all(isinstance(part, plain) or part == inspect.CustomType(object) for part in parts_of(kind))


def _cannot_change(part: inspect.Type) -> bool:
    if isinstance(part, inspect.StructType):
        return bool(part.cls.__struct_config__.frozen)
    if isinstance(part, inspect.DataclassType):
        # attrs classes are described the same way, but have no such parameters.
        return bool(getattr(getattr(part.cls, "__dataclass_params__", None), "frozen", False))
    return isinstance(part, _ATOMS + _FIXED_HOLDERS)


def parts_of(kind: Any) -> list[inspect.Type]:
    """The type, and every type within it. A type may hold itself, so each is visited once."""
    return _parts_within(type_info(kind))


def _parts_within(start: object) -> list[inspect.Type]:
    found: dict[int, inspect.Type] = {}
    pending = [start]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending += item
        elif isinstance(item, inspect.Field):
            pending.append(item.type)
        elif isinstance(item, inspect.Type) and id(item) not in found:
            found[id(item)] = item
            pending += (getattr(item, name) for name in item.__struct_fields__)
    return list(found.values())

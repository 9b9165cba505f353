"""What a serde's bytes look like, in enough detail to tell whether another serde can read them."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.typed_json import JsonSerde, json_schema_of


class Shape(Struct, frozen=True, omit_defaults=True):
    """For typed JSON, `types` has the JSON types of the whole, and `fields` those of its top-level fields."""

    format: str
    types: tuple[str, ...] = ()
    fields: dict[str, tuple[str, ...]] = {}
    required: tuple[str, ...] = ()


def shape_of(serde: Serde[Any]) -> Shape:
    if not isinstance(serde, JsonSerde):
        return Shape(format_of(serde))
    try:
        schema = json_schema_of(serde.kind)
    except (TypeError, ValueError, msgspec.MsgspecError):  # a type that has no schema is taken on trust
        return Shape(serde.format)
    root = _resolved(schema, schema)
    fields = {name: _types(field, schema) for name, field in root.get("properties", {}).items()}
    return Shape(serde.format, _types(root, schema), fields, tuple(sorted(root.get("required", ()))))


def misreading(old: Shape, new: Shape, *, exactly: bool = False) -> str | None:
    """Why `new` cannot read what `old` wrote. Keys must match `exactly`, as other bytes are another key."""
    if old.format != new.format:
        return f"{old.format} becomes {new.format}"
    if not _fits(old.types, new.types):
        return f"{' or '.join(old.types)} becomes {' or '.join(new.types)}"
    for name, types in new.fields.items():
        if name in old.fields and not _fits(old.fields[name], types):
            return f"field {name} goes from {' or '.join(old.fields[name])} to {' or '.join(types)}"
        if old.fields and name not in old.fields and (exactly or name in new.required):
            return f"field {name} is new{'' if exactly else ' and has no default'}"
    gone = sorted(old.fields.keys() - new.fields.keys()) if exactly and new.fields else []
    return f"field {gone[0]} is gone" if gone else None


def _fits(old: tuple[str, ...], new: tuple[str, ...]) -> bool:
    """No types means any. Only a sample of the data can tell whether that fits a narrower type."""
    return not old or not new or all(kind in new or (kind == "integer" and "number" in new) for kind in old)


def _resolved(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    reference = schema.get("$ref")
    return schema if reference is None else root["$defs"][reference.rpartition("/")[2]]


def _types(schema: dict[str, Any], root: dict[str, Any]) -> tuple[str, ...]:
    schema = _resolved(schema, root)
    options = [_types(option, root) for option in schema.get("anyOf", ())]
    if options:
        return tuple(sorted({kind for option in options for kind in option})) if all(options) else ()
    return (schema["type"],) if isinstance(schema.get("type"), str) else ()

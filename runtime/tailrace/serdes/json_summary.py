"""The top level of a type's JSON Schema, which is the part of its shape that the fingerprint covers."""

from __future__ import annotations

from typing import Any

from tailrace.serdes.shapes import Shape


def summary_of(name: str, schema: dict[str, Any]) -> Shape:
    root = _resolved(schema, schema)
    fields = {field: _types(each, schema) for field, each in root.get("properties", {}).items()}
    return Shape(name, _types(root, schema), fields, tuple(sorted(root.get("required", ()))))


def _resolved(schema: dict[str, Any], root: dict[str, Any]) -> dict[str, Any]:
    reference = schema.get("$ref")
    return schema if reference is None else root["$defs"][reference.rpartition("/")[2]]


def _types(schema: dict[str, Any], root: dict[str, Any]) -> tuple[str, ...]:
    schema = _resolved(schema, root)
    options = [_types(option, root) for option in schema.get("anyOf", ())]
    if options:
        return tuple(sorted({kind for option in options for kind in option})) if all(options) else ()
    return (schema["type"],) if isinstance(schema.get("type"), str) else ()

"""The outline of a Python type in JSON, as msgspec reads it, or pydantic within its own models."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import partial
from typing import Any, Final, get_args, get_origin

from msgspec import inspect

from tailrace.serdes.kinds import type_info
from tailrace.serdes.outlines import ANY, Field, Outline, Part, Parts, Types, either
from tailrace.serdes.type_arguments import containers_in, field_annotations

_SCALARS: Final = {
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.StrType: "string",
    inspect.BytesType: "base64",
    inspect.ByteArrayType: "base64",
    inspect.MemoryViewType: "base64",
    inspect.DateTimeType: "datetime",
    inspect.DateType: "date",
    inspect.TimeType: "time",
    inspect.TimeDeltaType: "duration",
    inspect.UUIDType: "uuid",
    inspect.DecimalType: "decimal",
}
_PYDANTIC_SCALARS: Final = {
    "none": "null",
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "str": "string",
    "bytes": "string",
    "timedelta": "duration",
    **{name: name for name in ("datetime", "date", "time", "uuid", "decimal")},
}
_PYDANTIC_RECORDS: Final = ("model-fields", "dataclass-args", "typed-dict")


def outline_of(kind: Any) -> Outline:
    parts = Parts()
    return Outline("json", _Msgspec(parts).annotation(kind), parts.drawn)


class _Msgspec:
    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    def annotation(self, kind: Any) -> Types:
        try:
            info = type_info(kind)
        except (TypeError, NameError):  # within a container, which msgspec looks into only when it has a value
            return ANY
        return self._types(info, list(containers_in(kind)))

    def _types(self, info: inspect.Type, containers: list[Any]) -> Types:
        """`containers` are those of the annotation that `info` comes from, and each is taken out as it is met."""
        within = partial(self._types, containers=containers)
        match info:
            case inspect.Metadata():
                return within(info.type)
            case inspect.UnionType():
                return either(map(within, info.types))
            case inspect.StructType() | inspect.DataclassType() | inspect.TypedDictType() | inspect.NamedTupleType():
                return self._parts.once(info.cls, lambda: self._record(info))
            case inspect.TupleType():
                return self._parts.add(_tuple(map(within, info.item_types)))
            case inspect.CollectionType():
                return self._parts.add(Part("array", items=within(info.item_type)))
            case inspect.DictType():
                return self._parts.add(Part("map", keys=within(info.key_type), items=within(info.value_type)))
            case inspect.EnumType():
                return self._parts.add(enumeration(info.cls))
            case inspect.LiteralType():
                return self._parts.add(enumeration(info.values))
            case inspect.CustomType():
                return self._custom(info.cls, containers)
        return (_SCALARS[type(info)],) if type(info) in _SCALARS else ANY

    def _record(
        self, info: inspect.StructType | inspect.DataclassType | inspect.TypedDictType | inspect.NamedTupleType
    ) -> Part:
        hints = field_annotations(info.cls)
        fields = {
            each.encode_name: Field(self._types(each.type, list(containers_in(hints.get(each.name)))), each.required)
            for each in info.fields
        }
        by_position = closed = isinstance(info, inspect.NamedTupleType)
        if isinstance(info, inspect.StructType):
            by_position, closed = info.array_like, info.forbid_unknown_fields
            if info.tag_field is not None:
                fields = {info.tag_field: Field(self._parts.add(enumeration([info.tag])), required=True), **fields}
        return _by_position(fields, closed=closed) if by_position else Part("object", fields, closed=closed)

    def _custom(self, kind: Any, containers: list[Any]) -> Types:
        """What the JSON serde reads by a hook: pydantic's models, and containers such as `Counter`."""
        if hasattr(kind, "__pydantic_generic_metadata__"):  # which every model has, and BaseModel itself has not
            return _Pydantic(self._parts).model(kind)
        stated = next((each for each in containers if (get_origin(each) or each) is kind), None)
        if stated is None:
            return ANY
        containers.remove(stated)
        first, second, *_ = *map(self.annotation, get_args(stated)), ANY, ANY
        if issubclass(kind, dict):
            return self._parts.add(Part("map", keys=first, items=second))
        return self._parts.add(Part("array", items=first))


class _Pydantic:
    """Reads a model's core schema, since its JSON Schema leaves out all but one of a field's aliases."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._definitions: dict[str, Mapping[str, Any]] = {}
        self._open: set[str] = set()

    def model(self, kind: Any) -> Types:
        kind.model_rebuild(raise_errors=False)  # a model with forward references is completed only at its first use
        return self._types(kind.__pydantic_core_schema__, {}) if kind.__pydantic_complete__ else ANY

    def _types(self, schema: Mapping[str, Any] | None, config: Mapping[str, Any]) -> Types:
        if schema is None:
            return ANY
        config, kind = schema.get("config", config), schema["type"]
        self._definitions |= {each["ref"]: each for each in schema.get("definitions", ())}
        match kind:
            case "definition-ref":
                return self._referred(schema["schema_ref"], config)
            case "model" | "dataclass" | "typed-dict" if (record := _record_in(schema)) is not None:
                identity = schema.get("ref", id(schema))
                return self._parts.once(identity, lambda: self._record(record, config))
            case "call" if "arguments_schema" in schema:
                return self._parts.once(schema.get("ref", id(schema)), lambda: self._named_tuple(schema, config))
            case "nullable":
                return either([self._types(schema["schema"], config), ("null",)])
            case "union" | "tagged-union":
                choices = schema["choices"].values() if kind == "tagged-union" else schema["choices"]
                return either(self._types(each[0] if isinstance(each, tuple) else each, config) for each in choices)
            case "tuple" if "variadic_item_index" not in schema:
                return self._parts.add(_tuple(self._types(each, config) for each in schema["items_schema"]))
            case "tuple":
                items = either(self._types(each, config) for each in schema["items_schema"])
                return self._parts.add(Part("array", items=items))
            case _ if "items_schema" in schema:
                return self._parts.add(Part("array", items=self._types(schema["items_schema"], config)))
            case _ if "values_schema" in schema:
                keys, items = (self._types(schema.get(side), config) for side in ("keys_schema", "values_schema"))
                return self._parts.add(Part("map", keys=keys, items=items))
            case "enum" | "literal":
                return self._parts.add(enumeration(schema.get("members") or schema["expected"]))
        if kind in _PYDANTIC_SCALARS:
            return (_PYDANTIC_SCALARS[kind],)
        # Defaults, validators and the like wrap the schema of what they read.
        return self._types(schema.get("schema") or schema.get("json_schema") or schema.get("lax_schema"), config)

    def _referred(self, reference: str, config: Mapping[str, Any]) -> Types:
        schema = self._definitions.get(reference)
        if schema is not None and _record_in(schema) is not None:
            return self._types(schema, config)
        # A recursive alias has no part to refer back to, so it is followed only once.
        if reference in self._open:
            return ANY
        self._open.add(reference)
        types = self._types(schema, config)
        self._open.remove(reference)
        return types

    def _record(self, schema: Mapping[str, Any], config: Mapping[str, Any]) -> Part:
        listed = schema["fields"]
        by_name = config.get("populate_by_name") or config.get("validate_by_name")
        fields = {}
        for name, field in listed.items() if isinstance(listed, dict) else ((each["name"], each) for each in listed):
            written = field.get("serialization_alias", name)
            aliases = tuple(sorted(set(_alias_names(field.get("validation_alias", name))) - {written}))
            attribute = name if by_name and name != written else None
            required = field.get("required", True) and field["schema"]["type"] != "default"
            fields[written] = Field(self._types(field["schema"], config), required, aliases, attribute)
        return Part("object", fields, closed=config.get("extra_fields_behavior") == "forbid")

    def _named_tuple(self, schema: Mapping[str, Any], config: Mapping[str, Any]) -> Part:
        fields = {
            each["name"]: Field(self._types(each["schema"], config), each["schema"]["type"] != "default")
            for each in schema["arguments_schema"].get("arguments_schema", ())
        }
        return _by_position(fields, closed=True)


def _record_in(schema: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The fields of a model, dataclass or TypedDict, from under its validators. A root model has none."""
    inner: Mapping[str, Any] | None = schema
    while inner is not None and inner["type"] not in _PYDANTIC_RECORDS:
        inner = None if inner.get("root_model") else inner.get("schema")
    return inner


def _alias_names(alias: str | list[Any]) -> list[str]:
    """An alias is a name, a path, or a list of paths. Of a path, only the first step is a field of this record."""
    if isinstance(alias, str):
        return [alias]
    return [str(path[0]) for path in (alias if isinstance(alias[0], list) else [alias])]


def enumeration(values: Iterable[Any]) -> Part:
    members = [(each.value, each.name) if isinstance(each, Enum) else (each, None) for each in values]
    return Part("enum", {json.dumps(value, default=str): Field(label=label) for value, label in members}, closed=True)


def _tuple(items: Iterable[Types]) -> Part:
    return Part("tuple", {str(place): Field(types, required=True) for place, types in enumerate(items)}, closed=True)


def _by_position(fields: Mapping[str, Field], *, closed: bool) -> Part:
    placed = {str(n): Field(field.types, field.required, label=name) for n, (name, field) in enumerate(fields.items())}
    return Part("tuple", placed, closed=closed)

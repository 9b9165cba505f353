"""Re-spells what Kafka Connect wrote as the JSON that a declared type reads.

Connect's schema says what a number or a text stands for, and the declared type says what is wanted: an `int` keeps a
timestamp's count, and a `datetime` gets its time. Where the schema is silent or absent, the type and the user's
`scales` and `units` have to say it all. Nothing is guessed.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, cached_property, lru_cache
from typing import Any, Final

import msgspec

from tailrace.errors import SerdeError
from tailrace.serdes import connect_types as logical
from tailrace.serdes.outlines import ANY, Outline, Types, either

_DECIMAL_TEXT: Final = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|NaN|-?Infinity")
_TIMES: Final = ("date", "datetime", "time", "duration")

# A number with a fraction stays as it was written, since a float could not hold all of a decimal's digits.
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


class Schema(msgspec.Struct, dict=True):
    type: str | None = None
    name: str | None = None
    parameters: dict[str, Any] = {}
    field: str | None = None
    fields: list[Schema] = []
    items: Schema | None = None
    keys: Schema | None = None
    values: Schema | None = None

    @cached_property
    def by_field(self) -> dict[str | None, Schema]:
        return {each.field: each for each in self.fields}


_UNKNOWN: Final = Schema()


@lru_cache(256)
def _parsed(schema: bytes) -> Schema:
    try:
        return msgspec.json.decode(schema, type=Schema | None) or _UNKNOWN
    except msgspec.ValidationError:
        raise SerdeError("the schema in its envelope is not one of Kafka Connect's") from None


class Payloads:
    def __init__(self, outline: Outline, scales: Mapping[str, int], units: Mapping[str, logical.Unit]) -> None:
        self._outline, self._scales, self._units = outline, scales, units
        self._members = cache(self._find_members)

    def respell(self, payload: bytes | msgspec.Raw, schema: bytes = b"null") -> bytes:
        return msgspec.json.encode(self._value(_decode(payload), _parsed(schema), self._outline.root, ""))

    def _value(self, value: Any, schema: Schema | None, types: Types, field: str) -> Any:
        """`field` is the nearest around the value that the type names, since other names may be a record's content."""
        if value is None:
            return None
        schema = schema or _UNKNOWN
        try:
            if (text := self._decimal(value, schema, types, field)) is not None:
                return _as_wanted(text, types)
            if type(value) is int:
                return self._count(value, schema, types, field)
        except SerdeError as error:
            raise SerdeError(f"{f'field {field}' if field else 'it'} {error}") from None
        if type(value) is dict:
            return self._object(value, schema, types, field)
        if type(value) is list:
            return self._array(value, schema, types, field)
        if type(value) is str and schema.name in logical.WITH_IDLE_ZONE:
            return value.removesuffix("Z")
        if type(value) is str and (schema.name == logical.ZONED_TIMESTAMP or "datetime" in types):
            return logical.INFINITIES.get(value, value)
        return value

    def _decimal(self, value: Any, schema: Schema, types: Types, field: str) -> str | None:
        is_decimal = schema.name in (logical.DECIMAL, logical.VARIABLE_SCALE_DECIMAL) or field in self._scales
        if not is_decimal and "decimal" not in types:
            return None
        if type(value) is dict and value.keys() == {"scale", "value"}:
            return logical.decimal_text(value["value"], value["scale"])
        if type(value) is msgspec.Raw or type(value) is int:
            return msgspec.json.encode(value).decode()
        if type(value) is not str or schema.type == "string":
            return None
        if (scale := schema.parameters.get("scale", self._scales.get(field))) is not None:
            return logical.decimal_text(value, scale)
        if _DECIMAL_TEXT.fullmatch(value) is None and "string" not in types:
            raise SerdeError(
                f"is no decimal number. If it is one in base64, no schema gives its scale: pass scales={{{field!r}: 2}}"
                ", or whatever its column's is"
            )
        return None

    def _count(self, count: int, schema: Schema, types: Types, field: str) -> int | str:
        if "integer" in types or "number" in types:
            return count
        if schema.name in logical.COUNTS:
            meaning, unit = logical.COUNTS[schema.name]
            return logical.time_text(count, "duration" if meaning == "time" and "duration" in types else meaning, unit)
        wanted = next((name for name in _TIMES if name in types), None)
        if wanted is None:
            return count
        if wanted != "date" and field not in self._units:
            raise SerdeError(f"is a number, and no schema gives its unit: pass units={{{field!r}: 'ms'}}, 'us' or 'ns'")
        return logical.time_text(count, wanted, None if wanted == "date" else self._units[field])

    def _object(self, record: dict[str, Any], schema: Schema, types: Types, field: str) -> dict[str, Any]:
        named, others = self._members(types)
        for name, value in record.items():
            if name in named or others is not None:
                within = schema.values or schema.by_field.get(name)
                place = name if name in named or name in schema.by_field else field
                record[name] = self._value(value, within, named.get(name, others or ANY), place)
        return record

    def _array(self, items: list[Any], schema: Schema, types: Types, field: str) -> Any:
        parts = [self._outline.part(name) for name in types]
        as_map = next((part for part in parts if part.kind == "map"), None)
        if (schema.type == "map" or as_map is not None) and all(
            type(each) is list and len(each) == 2 for each in items
        ):
            # Connect writes a map whose keys are not text as a list of pairs.
            keys, values = (ANY, ANY) if as_map is None else (as_map.keys, as_map.items)
            pairs = [
                (self._value(key, schema.keys, keys, field), self._value(value, schema.values, values, field))
                for key, value in items
            ]
            return pairs if as_map is None else {_as_name(key): value for key, value in pairs}
        if (by_position := next((part for part in parts if part.kind == "tuple"), None)) is not None:
            known = [each.types for each in by_position.fields.values()] + [ANY] * len(items)
            return [self._value(item, schema.items, each, field) for item, each in zip(items, known, strict=False)]
        held = either(part.items for part in parts if part.kind == "array")
        return [self._value(item, schema.items, held, field) for item in items]

    def _find_members(self, types: Types) -> tuple[dict[str, Types], Types | None]:
        """The types of the fields that are read by name, and those of any others, or None if others are not read."""
        named: dict[str, Types] = {}
        others = None if types else ANY
        for part in map(self._outline.part, types):
            if part.kind == "map":
                others = part.items
            elif part.kind == "object":
                for written, field in part.fields.items():
                    for name in (written, *field.other_names):
                        named[name] = either([named.get(name, field.types), field.types])
        return named, others


def _as_wanted(decimal: str, types: Types) -> str | msgspec.Raw:
    """As text, which loses nothing, unless the type wants an int or a float."""
    wants_number = "decimal" not in types and ("integer" in types or "number" in types)
    return msgspec.Raw(decimal) if wants_number else decimal


def _as_name(key: Any) -> str:
    return key if isinstance(key, str) else msgspec.json.encode(key).decode()

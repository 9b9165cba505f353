"""Why fastavro could not write or read a record, without the values that its own errors quote."""

from __future__ import annotations

import re
from typing import Any

from confluent_kafka.serialization import SerializationError
from fastavro.read import SchemaResolutionError
from fastavro.validation import ValidationError, validate

from tailrace.serdes.complaints import LONE_SURROGATE, name_or_dots

_ABOUT_THE_SCHEMA = re.compile(r"Field \w+ is specified in the schema but missing from the record|The decimal .*")
_MORE_FIELDS = "record contains more fields than the schema specifies: "
_ON_FIELDS = re.compile(r"(?: on field \w+)+\Z")


def unfit_field(record: Any, schema: Any) -> str | None:
    """The innermost field of `record` whose value is not of its type."""
    try:
        validate(record, schema, raise_errors=True)
    except ValidationError as error:
        path = max((each.field or "" for each in error.errors), key=len)
        found = [each for each in error.errors if (each.field or "") == path]
        expected = " or ".join(dict.fromkeys(_type_name(each.schema) for each in found))
        given = "missing or None" if found[0].datum is None else f"this {type(found[0].datum).__name__}"
        return f"{f'field {path}' if path else 'it'} must be {expected}, not {given}"
    except Exception:  # converting a logical type fails in ways of its own
        return None
    return None


def avro_complaint(error: Exception) -> str:
    text = str(error)
    place = found[0] if (found := _ON_FIELDS.search(text)) else ""
    text = text.removesuffix(place)
    if isinstance(error, SchemaResolutionError) and "symbol" in text:
        return "it holds a symbol that this schema's enum lacks"
    if isinstance(error, SchemaResolutionError | SerializationError) or _ABOUT_THE_SCHEMA.fullmatch(text):
        return text.partition("\n")[0] + place
    if text.startswith(_MORE_FIELDS):
        return _MORE_FIELDS + ", ".join(map(name_or_dots, text.removeprefix(_MORE_FIELDS).split(", "))) + place
    if isinstance(error, UnicodeEncodeError):
        return LONE_SURROGATE
    if isinstance(error, EOFError | IndexError | UnicodeDecodeError):
        return "its bytes are cut short or damaged"
    return f"a value is not of its field's type ({type(error).__name__}){place}"


def _type_name(schema: Any) -> str:
    if isinstance(schema, dict):
        return str(schema.get("logicalType") or schema.get("name") or schema["type"])
    return str(schema)

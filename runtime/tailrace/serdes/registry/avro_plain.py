"""An Avro value from the JSON in which `consume` prints it, which has text for decimals, times and bytes."""

from __future__ import annotations

import json
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Final
from uuid import UUID

import fastavro
import msgspec
from fastavro.validation import validate

from tailrace.errors import SerdeError
from tailrace.serdes.registry.avro_branches import BRANCH, RECORDS, resolved, without_branches
from tailrace.serdes.registry.avro_writing import short_name

_INSTANT: Final = Annotated[datetime, msgspec.Meta(tz=True)]  # fastavro would take any other in the machine's zone
_LOCAL: Final = Annotated[datetime, msgspec.Meta(tz=False)]
_LOGICAL: Final[dict[str, Any]] = {
    "decimal": Decimal,
    "uuid": UUID,
    "date": date,
    "time-millis": time,
    "time-micros": time,
    "timestamp-millis": _INSTANT,
    "timestamp-micros": _INSTANT,
    "local-timestamp-millis": _LOCAL,
    "local-timestamp-micros": _LOCAL,
}
_NON_FINITE: Final = ("NaN", "Infinity", "-Infinity")


class PlainReader:
    """What it cannot place it leaves as it is, for the serializer to refuse."""

    def __init__(self, *schemas: str) -> None:
        """The last schema is the value's, and may refer to those before it."""
        self._named: dict[str, Any] = {}
        self._schema = [fastavro.parse_schema(json.loads(schema), self._named) for schema in schemas][-1]

    def read(self, plain: Any) -> Any:
        return self._value(plain, self._schema, "")

    def _value(self, plain: Any, schema: Any, path: str) -> Any:
        if plain is None:
            return None
        if isinstance(schema, list):
            return self._branch(plain, schema, path)
        schema = resolved(schema, self._named)
        kind, logical = schema["type"], schema.get("logicalType")
        if logical in _LOGICAL and (isinstance(plain, str) or logical == "decimal"):
            try:
                return msgspec.convert(plain, _LOGICAL[logical])
            except msgspec.ValidationError as error:
                raise SerdeError(f"{f'field {path}' if path else 'it'} is not a {logical}: {error}") from None
        if kind in ("bytes", "fixed"):
            return _bytes(plain)
        if kind in ("float", "double") and (isinstance(plain, Decimal) or plain in _NON_FINITE):
            return float(plain)
        if kind == "array" and isinstance(plain, list):
            return [self._value(item, schema["items"], path) for item in plain]
        if kind == "map" and isinstance(plain, dict):
            return {name: self._value(item, schema["values"], path) for name, item in plain.items()}
        if kind in RECORDS and isinstance(plain, dict):
            types = {field["name"]: field["type"] for field in schema["fields"]}
            return {
                name: self._value(item, types[name], f"{path}.{name}".lstrip(".")) if name in types else item
                for name, item in plain.items()
            }
        return plain

    def _branch(self, plain: Any, union: list[Any], path: str) -> Any:
        """As the first branch that it fits, which is the one that would write it."""
        refusal = None
        for branch in union:
            try:
                value = self._value(plain, branch, path)
            except SerdeError as error:
                refusal = refusal or error
                continue
            if self._fits(value, branch):
                return value
        if refusal is not None:
            raise refusal
        return plain

    def _fits(self, value: Any, branch: Any) -> bool:
        branch = resolved(branch, self._named)
        if isinstance(value, dict) and branch["type"] in RECORDS:
            is_named = value.get(BRANCH) in (None, branch["name"], short_name(branch["name"]))
            if not (is_named and value.keys() <= {BRANCH, *(field["name"] for field in branch["fields"])}):
                return False
        parsed = {**branch, "__fastavro_parsed": True, "__named_schemas": self._named}
        try:
            return bool(validate(without_branches(value), parsed, raise_errors=False))
        except (ValueError, TypeError, ArithmeticError):  # a decimal that is too long for this branch, for one
            return False


plain_reader = lru_cache(32)(PlainReader)


def _bytes(plain: Any) -> Any:
    if isinstance(plain, dict) and plain.keys() == {"base64"}:
        try:
            return msgspec.convert(plain["base64"], bytes)
        except msgspec.ValidationError:
            return plain
    return plain.encode() if isinstance(plain, str) else plain

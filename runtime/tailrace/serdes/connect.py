"""JSON as Kafka Connect's JsonConverter writes it, and so as Debezium does."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from typing import Any, TypeVar, overload

import msgspec

from tailrace.errors import SerdeError, TopologyError
from tailrace.serdes.base import Serde, SerdeContext, bind
from tailrace.serdes.connect_envelope import envelope_of
from tailrace.serdes.connect_payloads import Payloads
from tailrace.serdes.connect_types import NANOSECONDS, Unit
from tailrace.serdes.kinds import is_untyped
from tailrace.serdes.outlines import Outline
from tailrace.serdes.type_outlines import outline_of
from tailrace.serdes.typed_json import JsonSerde

T = TypeVar("T")

Scales = Mapping[str, int] | None
Units = Mapping[str, Unit] | None


@overload
def connect_json(kind: type[T], *, scales: Scales = None, units: Units = None) -> Serde[T]: ...
@overload
def connect_json(kind: Any = ..., *, scales: Scales = None, units: Units = None) -> Serde[Any]: ...
def connect_json(kind: Any = Any, *, scales: Scales = None, units: Units = None) -> Serde[Any]:
    """Kafka Connect's JSON, with or without its envelope, as any type that `json` takes. It writes plain JSON.

    Where no envelope says so, `scales` has the scale of each base64 decimal, and `units` the unit of each time that is
    a number, both by the field's name.
    """
    try:
        plain: JsonSerde[Any] = JsonSerde(kind)
    except SerdeError as error:
        raise TopologyError(str(error)) from None
    outline = outline_of(kind)
    _check(outline, scales or {}, units or {})
    return ConnectJsonSerde(plain, outline, dict(scales or {}), dict(units or {}))


class ConnectJsonSerde:
    format = "connect-json"
    many_spellings = True

    def __init__(self, plain: Serde[Any], outline: Outline, scales: dict[str, int], units: dict[str, Unit]) -> None:
        self._plain, self._outline, self._scales, self._units = plain, outline, scales, units
        self._payloads = Payloads(outline, scales, units)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConnectJsonSerde):
            return False
        return (self._plain, self._scales, self._units) == (other._plain, other._scales, other._units)

    def __hash__(self) -> int:
        return hash(self._plain)

    def __repr__(self) -> str:
        return f"<serde {self.format}>"

    def bind(self, context: SerdeContext) -> Serde[Any]:
        plain = bind(self._plain, context)
        # Connect never reads or writes the application's own topics, so those are spared its forms.
        return plain if context.internal else ConnectJsonSerde(plain, self._outline, self._scales, self._units)

    def serialize(self, obj: Any) -> bytes:
        data = self._plain.serialize(obj)
        if not self._scales:
            return data
        # The text "1234" would be read back as base64.
        return msgspec.json.encode(self._with_numbers(msgspec.json.decode(data)))

    @property
    def is_untyped(self) -> bool:
        return isinstance(self._plain, JsonSerde) and is_untyped(self._plain.kind) and not self._scales

    def deserialize(self, data: bytes) -> Any:
        return self.read(data)[0]

    def read(self, data: bytes) -> tuple[Any, bytes]:
        """The value, and the plain JSON that it is read from, in which no number has been rounded."""
        try:
            if (envelope := envelope_of(data)) is None:
                payload = self._payloads.respell(data.removeprefix(codecs.BOM_UTF8))
            else:
                payload = self._payloads.respell(envelope.payload, bytes(envelope.schema))
        except (msgspec.DecodeError, UnicodeDecodeError):
            self._plain.deserialize(data)  # which says what is wrong with it
            raise SerdeError("it is not valid JSON") from None
        except RecursionError:
            raise SerdeError("the JSON is nested too deeply") from None
        return None if payload == b"null" else self._plain.deserialize(payload), payload

    def _with_numbers(self, plain: Any, field: str = "") -> Any:
        if type(plain) is dict:
            return {
                name: self._with_numbers(value, field if field in self._scales else name)
                for name, value in plain.items()
            }
        if type(plain) is list:
            return [self._with_numbers(item, field) for item in plain]
        if type(plain) is not str or field not in self._scales:
            return plain
        try:
            msgspec.json.decode(plain, type=float)
        except msgspec.DecodeError:
            raise SerdeError(f"field {field} has a scale, so it must be a finite decimal") from None
        return msgspec.Raw(plain)


def _check(outline: Outline, scales: Mapping[str, object], units: Mapping[str, object]) -> None:
    records = [part for part in outline.parts.values() if part.kind == "object"]
    names = {
        name for part in records for written, field in part.fields.items() for name in (written, *field.other_names)
    }
    for option, given in (("scales", scales), ("units", units)):
        # The empty name stands for a key or value that is no record.
        if unknown := sorted(given.keys() - (names or {""})):
            known = ", ".join(sorted(names)) or "none"
            raise TopologyError(f"{option}= names the field {unknown[0]!r}, but the type's fields are: {known}")
    for name, scale in scales.items():
        if type(scale) is not int:
            raise TopologyError(f"the scale of {name!r} is its number of decimal places, such as 2, not {scale!r}")
    for name, unit in units.items():
        if unit not in list(NANOSECONDS):
            raise TopologyError(f"the unit of {name!r} is 'ms', 'us' or 'ns', not {unit!r}")

"""The outline of a Protobuf message, and its fields as they were written. Both go by field number."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.unknown_fields import UnknownFieldSet

from tailrace.serdes.outlines import Field, Outline, Part, Parts, Types, either


def protobuf_outline(names: Mapping[Any, Iterable[str]]) -> Outline:
    """`names` has the descriptor of each message that a record may be, with the other names that it is read under."""
    parts = Parts()

    def message(of: Any) -> Types:
        def draw() -> Part:
            fields = {str(f.number): Field(types(f), _is(f, "required"), label=f.name) for f in of.fields}
            return Part("object", fields, names=(of.full_name, *names[of]) if of in names else ())

        return parts.once(of.full_name, draw)

    def types(field: Any) -> Types:
        if _is_map(field):
            key, value = field.message_type.fields
            return parts.add(Part("map", keys=single(key), items=single(value)))
        return parts.add(Part("array", items=single(field))) if _is(field, "repeated") else single(field)

    def single(field: Any) -> Types:
        if field.message_type is not None:
            return message(field.message_type)
        if (enum := field.enum_type) is not None:
            members = {str(each.number): Field(label=each.name) for each in enum.values}
            return parts.once(enum.full_name, lambda: Part("enum", members, closed=enum.is_closed))
        return (FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower(),)

    return Outline("protobuf", either(map(message, names)), parts.drawn)


def fields_by_number(message: Any) -> dict[str, Any]:
    """A field that was written with another wire type is unknown too, so it is kept apart from the known one."""
    unknown: Any = UnknownFieldSet(message)
    found: dict[str, Any] = {f"#{each.field_number}": None for each in unknown}
    for field, value in message.ListFields():
        if _is_map(field):
            found[str(field.number)] = {key: _plain(item) for key, item in value.items()}
        else:
            found[str(field.number)] = list(map(_plain, value)) if _is(field, "repeated") else _plain(value)
    return found


def _plain(value: Any) -> Any:
    return fields_by_number(value) if hasattr(value, "ListFields") else value


def _is_map(field: Any) -> bool:
    return field.message_type is not None and bool(field.message_type.GetOptions().map_entry)


def _is(field: Any, label: str) -> bool:
    """Protobuf 7 has only `is_repeated` and `is_required`, and protobuf 5 only `label`."""
    stated = getattr(field, f"is_{label}", None)
    return bool(field.label == getattr(field, f"LABEL_{label.upper()}") if stated is None else stated)

"""Serdes in Confluent's Schema Registry format. Each imports its libraries only when it is asked for."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, overload

from tailrace.errors import TopologyError
from tailrace.serdes.base import Serde
from tailrace.serdes.registry.framing import RegistrySerde

T = TypeVar("T")

Schema: TypeAlias = str | Path | Mapping[str, Any] | list[Any]
"""A schema's JSON text, the file that holds it, or the same as Python objects."""

Settings: TypeAlias = Mapping[str, Any] | None
"""For confluent-kafka's serializer, such as `{"auto.register.schemas": False}`."""


@overload
def avro(schema: Schema | None, kind: type[T], *, config: Settings = None) -> Serde[T]: ...
@overload
def avro(schema: Schema | None = None, *, config: Settings = None) -> Serde[Any]: ...
def avro(schema: Schema | None = None, kind: Any = None, *, config: Settings = None) -> Serde[Any]:
    """Avro records as dicts, or as `kind`: a dataclass, msgspec Struct or pydantic model.

    Whatever schema a record was written with, it is read as `schema`. Without one, it is read as it was written, and
    written with its subject's latest version.
    """
    return RegistrySerde(_module("avro_format", extra="avro").AvroFormat(schema, kind), config)


@overload
def json_schema(schema: Schema | None, kind: type[T], *, config: Settings = None) -> Serde[T]: ...
@overload
def json_schema(schema: Schema | None = None, *, config: Settings = None) -> Serde[Any]: ...
def json_schema(schema: Schema | None = None, kind: Any = None, *, config: Settings = None) -> Serde[Any]:
    """JSON that is checked against a JSON Schema when it is written, and read as plain objects or as `kind`."""
    return RegistrySerde(_module("json_format", extra="json-schema").JsonFormat(schema, kind), config)


def protobuf(
    message: type[T], *others: type[T], aliases: Mapping[str, type[T]] | None = None, config: Settings = None
) -> Serde[T]:
    """Instances of these generated Protobuf message classes. A record of any other message is a bad record.

    `aliases` has the full names of further messages to read, each with the class to read it as.
    """
    form = _module("protobuf_format", extra="protobuf").ProtobufFormat((message, *others), aliases or {})
    return RegistrySerde(form, config)


def _module(name: str, *, extra: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ImportError as error:
        raise TopologyError(f"this serde needs {error.name}: pip install 'tailrace[{extra}]'") from None

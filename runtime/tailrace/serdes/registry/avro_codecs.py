"""confluent-kafka's Avro serializer and deserializer, with the hooks that keep a union's branch.

The library shows the schema that it is about to use only to its private methods, so those are what is overridden.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.serde import SchemaId

from tailrace.serdes.registry.avro_branches import look_alikes, telling_branches
from tailrace.serdes.registry.avro_writing import Readier


class Writer(AvroSerializer):
    def __init__(
        self, registry: Any, schema: str | None, to_plain: Callable[[Any, Readier], Any], settings: dict[str, Any]
    ) -> None:
        super().__init__(registry, schema, lambda obj, _: self._readier.ready(to_plain(obj, self._readier)), settings)
        self._readier = Readier(self._parsed_schema)
        self._readier_id: int | None = None

    def _get_reader_schema(self, subject: str, fmt: str | None = None) -> Any:
        """The registry's schema, where the settings say to write with that one."""
        registered = super()._get_reader_schema(subject, fmt)
        if registered is not None and registered.schema_id != self._readier_id:
            self._readier = Readier(self._get_parsed_schema(registered.schema))
            self._readier_id = registered.schema_id
        return registered


class Reader:
    """Gives records as dicts, in which look-alikes tell their branches."""

    def __init__(self, registry: Any, schema: str | None, settings: dict[str, Any]) -> None:
        self._as_written = _AsWritten(registry, settings)
        self._resolving = None if schema is None else _Resolving(registry, schema, settings)
        self._by_header: dict[bytes, AvroDeserializer] = {}

    @property
    def may_tell_branches(self) -> bool:
        return (self._resolving or self._as_written).has_look_alikes

    def __call__(self, data: bytes, place: Any) -> Any:
        if self._resolving is None or not self._resolving.has_look_alikes:
            return (self._resolving or self._as_written)(data, place)
        written = SchemaId("AVRO")
        header = data[: written.from_bytes(io.BytesIO(data)).tell()]
        if header not in self._by_header:
            # Resolving a schema to itself is not neutral: it reads a long as a double, if its union has that first.
            is_same = self._resolving.is_schema_of(written, f"{place.topic}-{place.field.value}")
            self._by_header[header] = self._as_written if is_same else self._resolving
        return self._by_header[header](data, place)


class _AsWritten(AvroDeserializer):
    def __init__(self, registry: Any, settings: dict[str, Any]) -> None:
        super().__init__(registry, conf=settings)
        self.has_look_alikes = False
        self._telling: dict[Any, Any] = {}

    def _get_parsed_schema(self, schema: Any) -> Any:
        if (telling := self._telling.get(schema)) is None:
            parsed = super()._get_parsed_schema(schema)
            self.has_look_alikes |= bool(look_alikes(parsed))
            telling = self._telling[schema] = telling_branches(parsed, role="writer")
        return telling


class _Resolving(AvroDeserializer):
    def __init__(self, registry: Any, schema: str, settings: dict[str, Any]) -> None:
        super().__init__(registry, schema, conf=settings)
        self._stated = self._reader_schema
        self.has_look_alikes = bool(look_alikes(self._stated))
        self._reader_schema = telling_branches(self._stated, role="reader")

    def is_schema_of(self, written: SchemaId, subject: str) -> bool:
        return bool(self._get_parsed_schema(self._get_writer_schema(written, subject)) == self._stated)

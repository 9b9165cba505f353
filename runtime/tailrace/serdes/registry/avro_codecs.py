"""confluent-kafka's Avro serializer and deserializer, with the hooks that keep a union's branch.

The library shows the schema that it is about to use only to its private methods, so those are what is overridden.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

from tailrace.serdes.registry.avro_branches import look_alikes, telling_branches
from tailrace.serdes.registry.avro_resolving import ExactBranches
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


class Reader(AvroDeserializer):
    """Gives records as dicts, in which look-alikes tell their branches."""

    def __init__(self, registry: Any, schema: str | None, settings: dict[str, Any]) -> None:
        self._writers: dict[Any, Any] | None = None
        super().__init__(registry, schema, conf=settings)
        stated, self._writers = self._reader_schema, {}
        self._exact = None if schema is None else ExactBranches(stated)
        self.may_tell_branches = bool(look_alikes(stated))
        if self._exact is not None:
            self._reader_schema = self._exact.for_reader(telling_branches(stated, role="reader"))

    def _get_parsed_schema(self, schema: Any) -> Any:
        if self._writers is None:  # the constructor is asking for the reader's own
            return super()._get_parsed_schema(schema)
        if (writer := self._writers.get(schema)) is None:
            writer = super()._get_parsed_schema(schema)
            if self._exact is None:
                self.may_tell_branches |= bool(look_alikes(writer))
            writer = telling_branches(writer, role="writer") if self._exact is None else self._exact.for_writer(writer)
            self._writers[schema] = writer
        return writer

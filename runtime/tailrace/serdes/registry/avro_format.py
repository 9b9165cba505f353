import datetime
import decimal
import json
import uuid
from typing import Any

import fastavro
import msgspec
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer

from tailrace.errors import TopologyError
from tailrace.serdes.outlines import Outline
from tailrace.serdes.registry.avro_outline import avro_outline
from tailrace.serdes.registry.framing import BY_TOPIC, Convert, schema_text
from tailrace.serdes.type_outlines import outline_of

# What fastavro reads and writes by itself, for Avro's bytes and logical types.
_NATIVE = (bytes, datetime.datetime, datetime.date, datetime.time, decimal.Decimal, uuid.UUID)


class AvroFormat:
    name = "avro"
    keeps_unknown_fields = False

    def __init__(self, schema: object, kind: Any) -> None:
        self.schema = schema_text(schema)
        if self.schema is not None:
            _check(json.loads(self.schema))
        self._kind = kind

    def serializer(self, registry: Any, settings: dict[str, Any]) -> Convert:
        # Without this a field that the schema lacks, such as a misspelt one, would be dropped in silence.
        strict = {"validate.strict.allow.default": True}
        convert: Convert = AvroSerializer(registry, self.schema, _to_avro, strict | settings)
        return convert

    def deserializer(self, registry: Any) -> Convert:
        to_kind = None if self._kind is None else self._to_kind
        convert: Convert = AvroDeserializer(registry, self.schema, to_kind, conf=dict(BY_TOPIC))
        return convert

    def raw_deserializer(self, registry: Any) -> Convert:
        convert: Convert = AvroDeserializer(registry, conf=dict(BY_TOPIC))
        return convert

    def outlines(self) -> tuple[Outline, ...]:
        of_schema = () if self.schema is None else (avro_outline(json.loads(self.schema)),)
        return of_schema if self._kind is None else (*of_schema, outline_of(self._kind))

    def from_plain(self, plain: Any) -> Any:
        if self._kind is None:
            return plain
        if hasattr(self._kind, "model_validate"):
            return self._kind.model_validate(plain)
        return msgspec.convert(plain, self._kind)

    def _to_kind(self, record: Any, _: object) -> Any:
        if hasattr(self._kind, "model_validate"):
            return self._kind.model_validate(record)
        return msgspec.convert(record, self._kind, builtin_types=_NATIVE)


def _check(schema: Any) -> None:
    try:
        fastavro.parse_schema(schema)
    except Exception as error:  # fastavro's exceptions share no base
        raise TopologyError(f"this is not a valid Avro schema: {type(error).__name__}: {error}") from None


def _to_avro(obj: Any, _: object) -> Any:
    if type(obj) is dict:
        return obj
    return msgspec.to_builtins(obj, builtin_types=_NATIVE, enc_hook=lambda model: model.model_dump(by_alias=True))

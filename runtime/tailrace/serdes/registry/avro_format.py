import datetime
import decimal
import io
import json
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import fastavro
import msgspec
from confluent_kafka.schema_registry.avro import AvroDeserializer

from tailrace.errors import SerdeError, TopologyError, UnavailableError
from tailrace.serdes.complaints import complaint
from tailrace.serdes.outlines import Outline
from tailrace.serdes.plain import to_plain
from tailrace.serdes.registry import unframed
from tailrace.serdes.registry.avro_branches import BRANCH, telling_branches, without_branches
from tailrace.serdes.registry.avro_classes import classes_in, classes_in_unions, name_branches, with_instances
from tailrace.serdes.registry.avro_codecs import Reader, Writer
from tailrace.serdes.registry.avro_complaints import avro_complaint, unfit_field
from tailrace.serdes.registry.avro_outline import avro_outline
from tailrace.serdes.registry.avro_plain import plain_reader
from tailrace.serdes.registry.avro_writing import Readier
from tailrace.serdes.registry.framing import BY_TOPIC, Convert, schema_text
from tailrace.serdes.type_outlines import outline_of
from tailrace.serdes.typed_json import why_unwritable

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
        convert: Convert = Writer(registry, self.schema, _with_branches, strict | settings)
        return convert

    def deserializer(self, registry: Any) -> Convert:
        read = Reader(registry, self.schema, dict(BY_TOPIC))
        if self._kind is None:
            return read

        def read_as_kind(data: bytes, place: Any) -> Any:
            record = read(data, place)
            return self._as_kind(record, native=_NATIVE, has_branches=read.may_tell_branches)

        return read_as_kind

    def raw_deserializer(self, registry: Any) -> Convert:
        convert: Convert = AvroDeserializer(registry, conf=dict(BY_TOPIC))
        return convert

    def outlines(self) -> tuple[Outline, ...]:
        of_schema = () if self.schema is None else (avro_outline(json.loads(self.schema)),)
        return of_schema if self._kind is None else (*of_schema, outline_of(self._kind))

    def plain_deserializer(self, registry: Any) -> Convert:
        read = Reader(registry, self.schema, dict(BY_TOPIC))
        return lambda data, place: to_plain(read(data, place))

    def from_plain(self, plain: Any, latest: Callable[[], list[str]], /) -> Any:
        schemas = latest() if self.schema is None else [self.schema]
        record = plain_reader(*schemas).read(plain) if schemas else plain
        return record if self._kind is None else self._as_kind(record, native=())

    def pack(self, obj: Any, *, is_key: bool) -> bytes:
        record = _to_avro(obj, None)
        if record is not obj and self._branches:
            name_branches(record, obj, self._branches)
        return unframed.pack(record, canonical=is_key)

    def unpack(self, data: bytes) -> Any:
        record = unframed.unpack(data)
        if self.schema is not None:  # it was stored before the serde had one
            record = self._conform(record)
        if self._kind is None:
            return record
        return self._as_kind(record, native=_NATIVE, has_branches=BRANCH.encode() in data or self.schema is not None)

    def unpack_as_written(self, data: bytes) -> Any:
        return unframed.unpack(data)

    @cached_property
    def _conform(self) -> Callable[[Any], Any]:
        """Gives a record the schema's defaults, and drops the fields that it lacks."""
        schema = fastavro.parse_schema(json.loads(self.schema or "null"))
        ready, telling = Readier(schema).ready, telling_branches(schema, role="writer")

        def conform(record: Any) -> Any:
            fastavro.schemaless_writer(buffer := io.BytesIO(), schema, ready(record))
            return fastavro.schemaless_reader(io.BytesIO(buffer.getvalue()), telling, None)

        return conform

    @cached_property
    def _branches(self) -> dict[str, Any]:
        """With no schema to say which records are look-alikes, any that share a union are."""
        return {name: {"fields": []} for name in classes_in_unions(self._kind)}

    def complaint(self, error: Exception, written: Any) -> str:
        if written is None or self.schema is None:
            return avro_complaint(error)
        return unfit_field(without_branches(_to_avro(written, None)), json.loads(self.schema)) or avro_complaint(error)

    @cached_property
    def _classes(self) -> dict[str, type]:
        return classes_in(self._kind)

    def _as_kind(self, record: Any, *, native: tuple[type, ...], has_branches: bool = True) -> Any:
        try:
            if has_branches:
                record = with_instances(record, self._classes, partial(_converted, native=native))
                if type(record) in self._classes.values():
                    return record
            return _converted(record, self._kind, native=native)
        except UnavailableError:
            raise
        except Exception as error:
            name = getattr(self._kind, "__name__", self._kind)
            raise SerdeError(f"the Avro record does not fit {name}: {complaint(error, self._kind)}") from None


def _converted(record: Any, kind: Any, *, native: tuple[type, ...]) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(record)
    try:
        return msgspec.convert(record, kind, builtin_types=native)
    except TypeError as error:
        if "union" not in str(error).lower() or error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        raise SerdeError("in a field, a union of records needs pydantic models, or Structs with tag=True") from None


def _with_branches(obj: Any, readier: Readier) -> Any:
    plain = _to_avro(obj, None)
    if readier.look_alikes and plain is not obj:
        name_branches(plain, obj, readier.look_alikes)
    return plain


def _check(schema: Any) -> None:
    try:
        fastavro.parse_schema(schema)
    except Exception as error:  # fastavro's exceptions share no base
        raise TopologyError(f"this is not a valid Avro schema: {type(error).__name__}: {error}") from None


def _to_avro(obj: Any, _: object) -> Any:
    if type(obj) is dict:
        return obj
    try:
        return msgspec.to_builtins(obj, builtin_types=_NATIVE, enc_hook=_dumped)
    except Exception as error:
        raise SerdeError(f"cannot write this {type(obj).__name__} as Avro: {why_unwritable(error)}") from None


def _dumped(model: Any) -> Any:
    if not hasattr(model, "model_dump"):
        raise TypeError(f"{type(model).__name__} is no dataclass, Struct, pydantic model or plain type")
    return model.model_dump(by_alias=True)

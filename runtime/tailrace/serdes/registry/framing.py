"""What the three formats share: a zero byte and a schema's id before the payload, and a subject for each topic."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

from tailrace.errors import SerdeError, TopologyError, UnavailableError
from tailrace.serdes.base import Serde, SerdeContext
from tailrace.serdes.outlines import Outline
from tailrace.serdes.plain import to_plain
from tailrace.serdes.registry.unframed import MARK
from tailrace.serdes.shapes import Shape, Shaped

Convert = Callable[[Any, Any], Any]
"""One of confluent-kafka's serializers or deserializers: called with the thing to convert, and a context."""

_HEADER_BYTES = 5
_MAGIC_BYTES = (0, 1)  # before an id, and before a GUID

# The library's default first asks for the topic's associations, which only the newest registries know.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}

READ_ONLY = "tailrace.registry.read.only"
"""Among a serde's properties, it keeps new schemas out of the registry. Only a sandbox sets it, and no user can."""


class Format(Protocol):
    name: str
    schema: str | None
    """A text that changes when the schema does, or None if the serde uses the registry's latest."""
    keeps_unknown_fields: bool
    """Whether a field that the schema lacks is read along with the rest, and written again."""

    def serializer(self, registry: Any, settings: dict[str, Any]) -> Convert: ...

    def deserializer(self, registry: Any) -> Convert: ...

    def from_plain(self, plain: Any, latest: Callable[[], list[str]], /) -> Any:
        """`latest` gives the texts of the subject's latest schema and, before it, of those that it refers to."""

    def plain_deserializer(self, registry: Any) -> Convert:
        """Gives a record as `from_plain` takes it."""

    def complaint(self, error: Exception, written: Any) -> str:
        """Why a conversion failed, with nothing of the record's content. `written` is None unless it was a write."""

    def outlines(self) -> tuple[Outline, ...]: ...

    def raw_deserializer(self, registry: Any) -> Convert:
        """Gives a record as dicts and lists, with the fields that it was written with."""


class Unframed(Protocol):
    """What a format offers too if its serde can lack a schema."""

    def pack(self, obj: Any, *, is_key: bool) -> bytes:
        """Bytes that need no schema, and start with `MARK`."""

    def unpack(self, data: bytes) -> Any: ...

    def unpack_as_written(self, data: bytes) -> Any: ...


class RegistrySerde(Shaped):
    """Nothing connects until the first record, so an app can be described and checked without its registry."""

    def __init__(self, form: Format, settings: Mapping[str, Any] | None, context: SerdeContext | None = None) -> None:
        self._form = form
        self._settings = dict(settings or {})
        self._context = context
        self._is_registered: bool | None = None
        if context is None:
            self._check_settings()

    @property
    def format(self) -> str:
        # A value's schema may evolve. A key's may not: its id is in the bytes that choose its partition and its row.
        if self._context is None or not self._context.is_key or self._form.schema is None:
            return self._form.name
        return f"{self._form.name} {hashlib.sha256(self._form.schema.encode()).hexdigest()[:12]}"

    @property
    def schema(self) -> str | None:
        return self._form.schema

    def bind(self, context: SerdeContext) -> RegistrySerde:
        for_own_records = getattr(self._form, "for_own_records", None) if context.internal else None
        return RegistrySerde(self._form if for_own_records is None else for_own_records(), self._settings, context)

    @property
    def keeps_unknown_fields(self) -> bool:
        return self._form.keeps_unknown_fields

    @property
    def may_hold_instants(self) -> bool:
        return "timestamp-m" in (self._form.schema or "")

    @property
    def may_hold_protobuf_maps(self) -> bool:
        return bool(getattr(self._form, "has_maps", False))

    def shape(self) -> Shape:
        return Shape(self.format, outlines=self._form.outlines())

    def as_written(self, data: bytes) -> list[Any]:
        # Such a row may hold fields that came with an input record. They look like a rename, but cannot be one if this
        # very schema is what writes here.
        if self._is_unframed(data):
            return [self._unframed.unpack_as_written(data)]
        if self._form.keeps_unknown_fields and self._has_written_here(data):
            return []
        return [self._convert(self._raw_deserializer, data)]

    def _has_written_here(self, data: bytes) -> bool:
        from tailrace.serdes.registry.client import is_not_found

        if self._is_registered is None:
            settings = self._serializer_settings() | {"auto.register.schemas": False}
            try:
                self._convert(self._form.serializer(self._registry, settings), self.deserialize(data))
            except SerdeError:
                return False
            except UnavailableError as error:
                if not is_not_found(error):
                    raise
                self._is_registered = False
            else:
                self._is_registered = True
        return self._is_registered

    def serialize(self, obj: Any) -> bytes:
        if self._form.schema is not None:
            return self._framed(obj)
        if self._bound.internal:
            return self._for_internal_topic(obj)
        try:
            return self._framed(obj)
        except SerdeError:
            if self._subject is None or not self._registry.refresh_latest(self._subject):
                raise
        return self._framed(obj)

    def _framed(self, obj: Any) -> bytes:
        data: bytes = self._convert(self._serializer, obj, written=obj)
        return data

    def _for_internal_topic(self, obj: Any) -> bytes:
        """A subject that somebody has registered is used, as Java's stored keys can be found in no other way."""
        if self._has_subject:
            if self._bound.is_key:
                return self._framed(obj)
            with suppress(SerdeError):
                if self.deserialize(data := self._framed(obj)) == obj:
                    return data
        return self._packed(obj)

    def _packed(self, obj: Any) -> bytes:
        packed: bytes = self._convert(lambda obj, _: self._unframed.pack(obj, is_key=self._bound.is_key), obj)
        return packed

    def _is_unframed(self, data: bytes) -> bool:
        return data.startswith(MARK) and self._bound.internal and hasattr(self._form, "unpack")

    @property
    def _unframed(self) -> Unframed:
        return cast(Unframed, self._form)

    def deserialize(self, data: bytes) -> Any:
        if self._is_unframed(data):
            return self._convert(lambda data, _: self._unframed.unpack(data), data)
        if len(data) < _HEADER_BYTES or data[0] not in _MAGIC_BYTES:
            advice = "; it looks like plain JSON" if data[:1] in (b"{", b"[") else ""
            raise SerdeError(f"not in Schema Registry's format, which starts with a zero byte and an id{advice}")
        return self._convert(self._deserializer, data)

    def read_plain(self, data: bytes) -> Any:
        """What `deserialize` has read, in the form that `from_plain` takes."""
        if self._is_unframed(data):
            return to_plain(self._unframed.unpack_as_written(data))
        return self._convert(self._plain_deserializer, data)

    def from_plain(self, plain: Any) -> Any:
        return self._convert(lambda plain, _: self._form.from_plain(plain, self._latest_texts), plain)

    def _latest_texts(self) -> list[str]:
        def with_references(schema: Any) -> list[str]:
            referred = (self._registry.get_version(each.subject, each.version) for each in schema.references or ())
            return [*(text for each in referred for text in with_references(each.schema)), schema.schema_str]

        if self._subject is None:
            return []
        return list(dict.fromkeys(with_references(self._registry.get_latest_version(self._subject).schema)))

    @cached_property
    def _subject(self) -> str | None:
        """None if `config=` names subjects in some other way than by topic."""
        strategy = self._serializer_settings().get("subject.name.strategy.type")
        by_topic = getattr(strategy, "name", strategy) == "TOPIC"
        return f"{self._bound.topic}-{'key' if self._bound.is_key else 'value'}" if by_topic else None

    @cached_property
    def _has_subject(self) -> bool:
        return self._subject is None or bool(self._registry.has_subject(self._subject))

    def _convert(self, convert: Convert, thing: Any, *, written: Any = None) -> Any:
        place = self._place
        try:
            return convert(thing, place)
        except (SerdeError, UnavailableError):
            raise
        except Exception as error:
            reason = self._form.complaint(error, written)
            raise SerdeError(f"does not fit its {self._form.name} schema: {reason}") from None

    @cached_property
    def _serializer(self) -> Convert:
        return self._form.serializer(self._registry, self._serializer_settings())

    @cached_property
    def _deserializer(self) -> Convert:
        return self._form.deserializer(self._registry)

    @cached_property
    def _plain_deserializer(self) -> Convert:
        return self._form.plain_deserializer(self._registry)

    @cached_property
    def _raw_deserializer(self) -> Convert:
        return self._form.raw_deserializer(self._registry)

    @cached_property
    def _place(self) -> Any:
        from confluent_kafka.serialization import MessageField, SerializationContext

        return SerializationContext(self._bound.topic, MessageField.KEY if self._bound.is_key else MessageField.VALUE)

    @property
    def _registry(self) -> Any:
        from tailrace.serdes.registry.client import registry_for
        from tailrace.serdes.registry.read_only import read_only

        registry = registry_for(self._bound.properties)
        return read_only(registry) if READ_ONLY in self._bound.properties else registry

    @property
    def _bound(self) -> SerdeContext:
        if self._context is None:
            raise TopologyError("a Schema Registry serde works only as the key= or value= of a topic or store")
        return self._context

    def _serializer_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {} if "subject.name.strategy" in self._settings else dict(BY_TOPIC)
        if self._form.schema is None or self._settings.get("use.latest.version"):
            settings |= {"use.latest.version": True, "auto.register.schemas": False}
        return settings | self._settings

    def _check_settings(self) -> None:
        try:
            self._form.serializer(None, self._serializer_settings())
        except Exception as error:
            raise TopologyError(f"this {self._form.name} schema or its config= is not valid: {error}") from None


class GlobalKeySerde(RegistrySerde):
    """A global store's keys, where their serde has no schema. They are read as the user's topic has them.

    They are stored with no id. That of the subject's latest schema would change, and earlier rows would not be found.
    """

    @classmethod
    def replacing(cls, serde: Serde[Any]) -> Serde[Any]:
        return cls(serde._form, serde._settings) if isinstance(serde, RegistrySerde) and serde.schema is None else serde

    def bind(self, context: SerdeContext) -> RegistrySerde:
        return GlobalKeySerde(self._form, self._settings, context)

    def serialize(self, obj: Any) -> bytes:
        return self._packed(obj)

    def _is_unframed(self, data: bytes) -> bool:
        return data.startswith(MARK)


def is_schemaless(serde: object) -> bool:
    """Whether it is, or wraps, a registry's serde that has no schema of its own."""
    if isinstance(serde, RegistrySerde):
        return serde.schema is None
    inner = getattr(serde, "inner", None)
    return inner is not None and is_schemaless(inner)


def schema_text(schema: object) -> str | None:
    """One spelling of a schema, so that reformatting its file neither registers a version nor changes a key."""
    if schema is None:
        return None
    try:
        if isinstance(schema, Path):
            parsed = json.loads(schema.read_bytes())
        else:
            parsed = json.loads(schema) if isinstance(schema, str) else schema
        return json.dumps(parsed, separators=(",", ":"))
    except OSError as error:
        raise TopologyError(f"cannot read the schema {error.filename}: {error.strerror}") from None
    except (TypeError, ValueError) as error:
        if isinstance(schema, Path):
            raise TopologyError(f"the schema {schema} is not valid JSON: {error}") from None
        raise TopologyError(f"a schema is JSON text, a dict, or the Path of a file; this is not: {error}") from None

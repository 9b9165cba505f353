import json
from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import SerializationError
from jsonschema import SchemaError, ValidationError
from jsonschema.validators import validator_for
from referencing.exceptions import Unresolvable

from tailrace.errors import TopologyError
from tailrace.serdes.complaints import complaint
from tailrace.serdes.originals import without_frame
from tailrace.serdes.outlines import Outline, scalars_of
from tailrace.serdes.plain import read_json, write_json
from tailrace.serdes.registry.framing import BY_TOPIC, Convert, schema_text
from tailrace.serdes.registry.json_outline import json_outline
from tailrace.serdes.registry.unframed import MARK
from tailrace.serdes.type_outlines import outline_of
from tailrace.serdes.typed_json import JsonSerde

_LONGEST_RULE = 200


class JsonFormat:
    name = "json-schema"

    def __init__(self, schema: object, kind: Any) -> None:
        self.schema = schema_text(schema)
        if self.schema is not None:
            _check(json.loads(self.schema))
        self._json: JsonSerde[Any] = JsonSerde(Any if kind is None else kind, canonical=True)
        self.keeps_unknown_fields = kind is None

    def serializer(self, registry: Any, settings: dict[str, Any]) -> Convert:
        convert: Convert = JSONSerializer(
            self.schema, registry, self._to_plain, settings, json_encode=self._json.serialize
        )
        return convert

    def deserializer(self, registry: Any) -> Convert:
        # A record is checked against the schema that wrote it. Whether that suits this reader is for `kind` to say.
        read = JSONDeserializer(None, None, registry, dict(BY_TOPIC))
        has_decimals = "decimal" in scalars_of(outline_of(self._json.kind))

        def read_as_kind(data: bytes, place: Any) -> Any:
            plain = read(data, place)
            # The library has made floats of the numbers, so Decimals are read from the bytes.
            if has_decimals and _spells(payload := without_frame(data), plain):
                return self._json.deserialize(payload)
            return plain if self._json.kind is Any else self._json.deserialize(json.dumps(plain).encode())

        return read_as_kind

    def raw_deserializer(self, registry: Any) -> Convert:
        convert: Convert = JSONDeserializer(None, None, registry, dict(BY_TOPIC))
        return convert

    def outlines(self) -> tuple[Outline, ...]:
        if self._json.kind is not Any:
            return (outline_of(self._json.kind),)
        return () if self.schema is None else (json_outline(json.loads(self.schema)),)

    def plain_deserializer(self, registry: Any) -> Convert:
        read = self.raw_deserializer(registry)

        def read_plain(data: bytes, place: Any) -> Any:
            plain = read(data, place)
            return read_json(payload) if _spells(payload := without_frame(data), plain) else plain

        return read_plain

    def from_plain(self, plain: Any, _latest: Callable[[], list[str]], /) -> Any:
        return self._json.deserialize(write_json(plain))

    def pack(self, obj: Any, *, is_key: bool) -> bytes:
        return MARK + self._json.serialize(obj)

    def unpack(self, data: bytes) -> Any:
        return self._json.deserialize(data.removeprefix(MARK))

    def unpack_as_written(self, data: bytes) -> Any:
        return JsonSerde[Any](Any).deserialize(data.removeprefix(MARK))

    def complaint(self, error: Exception, written: Any) -> str:
        # The library keeps only the text of jsonschema's error, which quotes the value and does not name its field.
        broken = error if isinstance(error, ValidationError) else error.__context__
        if isinstance(broken, ValidationError):
            return _broken_rule(broken)
        if isinstance(error, SerializationError | json.JSONDecodeError | Unresolvable):
            return str(error).partition("\n")[0]
        return complaint(error)

    def _to_plain(self, obj: Any, _: object) -> Any:
        return json.loads(self._json.serialize(obj))


def _spells(payload: bytes, plain: Any) -> bool:
    """It does not if the schema has rules by which the library has decrypted or migrated it."""
    try:
        return bool(json.loads(payload) == plain)
    except ValueError:
        return False


def _broken_rule(error: ValidationError) -> str:
    field = _field_of(error.absolute_schema_path)
    if error.validator == "required":
        return f"in field {field}, {error.message}" if field else error.message
    rule = json.dumps({error.validator: error.validator_value})[:_LONGEST_RULE]
    return f"{f'field {field}' if field else 'it'} breaks the rule {rule}"


def _field_of(schema_path: Iterable[str | int]) -> str:
    """From the way through the schema, since the way through the record has the keys of its maps."""
    steps = iter(schema_path)
    return ".".join(str(next(steps, "")) for step in steps if step == "properties")


def _check(schema: Any) -> None:
    """The library would find out at the first record, and blame that."""
    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise TopologyError(f"this is not a valid JSON Schema: {error.message}") from None

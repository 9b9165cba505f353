import json
from typing import Any

from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from jsonschema import SchemaError
from jsonschema.validators import validator_for

from tailrace.errors import TopologyError
from tailrace.serdes.outlines import Outline
from tailrace.serdes.registry.framing import BY_TOPIC, Convert, schema_text
from tailrace.serdes.registry.json_outline import json_outline
from tailrace.serdes.type_outlines import outline_of
from tailrace.serdes.typed_json import JsonSerde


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
        convert: Convert = JSONDeserializer(None, lambda plain, _: self.from_plain(plain), registry, dict(BY_TOPIC))
        return convert

    def raw_deserializer(self, registry: Any) -> Convert:
        convert: Convert = JSONDeserializer(None, None, registry, dict(BY_TOPIC))
        return convert

    def outlines(self) -> tuple[Outline, ...]:
        if self._json.kind is not Any:
            return (outline_of(self._json.kind),)
        return () if self.schema is None else (json_outline(json.loads(self.schema)),)

    def from_plain(self, plain: Any) -> Any:
        return plain if self._json.kind is Any else self._json.deserialize(json.dumps(plain).encode())

    def _to_plain(self, obj: Any, _: object) -> Any:
        return json.loads(self._json.serialize(obj))


def _check(schema: Any) -> None:
    """The library would find out at the first record, and blame that."""
    try:
        validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise TopologyError(f"this is not a valid JSON Schema: {error.message}") from None

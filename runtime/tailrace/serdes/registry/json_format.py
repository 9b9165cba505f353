import json
from typing import Any

from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from jsonschema import SchemaError
from jsonschema.validators import validator_for

from tailrace.errors import TopologyError
from tailrace.serdes.registry.framing import BY_TOPIC, Convert, schema_text
from tailrace.serdes.typed_json import JsonSerde


class JsonFormat:
    name = "json-schema"

    def __init__(self, schema: object, kind: Any) -> None:
        self.schema = schema_text(schema)
        if self.schema is not None:
            _check(json.loads(self.schema))
        self._json: JsonSerde[Any] = JsonSerde(Any if kind is None else kind, canonical=True)

    def serializer(self, registry: Any, settings: dict[str, Any]) -> Convert:
        convert: Convert = JSONSerializer(
            self.schema, registry, self._to_plain, settings, json_encode=self._json.serialize
        )
        return convert

    def deserializer(self, registry: Any) -> Convert:
        # A record is checked against the schema that wrote it. Whether that suits this reader is for `kind` to say.
        convert: Convert = JSONDeserializer(None, lambda plain, _: self.from_plain(plain), registry, dict(BY_TOPIC))
        return convert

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

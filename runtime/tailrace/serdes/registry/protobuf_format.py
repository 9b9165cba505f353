import re
from typing import Any

from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message

from tailrace.errors import TopologyError
from tailrace.serdes.outlines import Outline
from tailrace.serdes.registry.framing import BY_TOPIC, Convert
from tailrace.serdes.registry.protobuf_outline import fields_by_number, protobuf_outline

_NAMES_THE_FIELD = re.compile(r'Failed to parse \w+ field|Message type "[\w.]+" has no field named "[^\W\d]\w*"')


class ProtobufFormat:
    name = "protobuf"
    keeps_unknown_fields = True

    def __init__(self, message: Any) -> None:
        if not (isinstance(message, type) and issubclass(message, Message)):
            raise TopologyError(f"expected a message class that protoc generated, not {message!r}")
        self._message: Any = message
        self.schema: str | None = self._message.DESCRIPTOR.file.serialized_pb.hex()

    def serializer(self, registry: Any, settings: dict[str, Any]) -> Convert:
        convert: Convert = ProtobufSerializer(self._message, registry, settings)
        return convert

    def deserializer(self, registry: Any) -> Convert:
        # Protobuf evolves by field number, so reading needs neither the writer's schema nor the registry.
        convert: Convert = ProtobufDeserializer(self._message, dict(BY_TOPIC))
        return convert

    def raw_deserializer(self, registry: Any) -> Convert:
        read = self.deserializer(registry)
        return lambda data, place: fields_by_number(read(data, place))

    def outlines(self) -> tuple[Outline, ...]:
        return (protobuf_outline(self._message.DESCRIPTOR),)

    def complaint(self, error: Exception, written: Any) -> str:
        if isinstance(error, ParseError):  # the only one that quotes a value
            named = _NAMES_THE_FIELD.match(str(error))
            return "it is not this message in JSON" if named is None else named[0]
        return str(error).partition("\n")[0] or type(error).__name__

    def from_plain(self, plain: Any) -> Any:
        return ParseDict(plain, self._message())

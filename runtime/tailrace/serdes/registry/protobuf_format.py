from typing import Any

from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message

from tailrace.errors import TopologyError
from tailrace.serdes.outlines import Outline
from tailrace.serdes.registry.framing import BY_TOPIC, Convert
from tailrace.serdes.registry.protobuf_outline import fields_by_number, protobuf_outline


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

    def from_plain(self, plain: Any) -> Any:
        return ParseDict(plain, self._message())

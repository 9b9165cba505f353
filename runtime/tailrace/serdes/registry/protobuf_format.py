import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message

from tailrace.errors import SerdeError, TopologyError
from tailrace.serdes.outlines import Outline
from tailrace.serdes.plain import to_plain
from tailrace.serdes.registry.framing import BY_TOPIC, Convert
from tailrace.serdes.registry.protobuf_names import message_names
from tailrace.serdes.registry.protobuf_outline import fields_by_number, protobuf_outline

_NAMES_THE_FIELD = re.compile(r'Failed to parse \w+ field|Message type "[\w.]+" has no field named "[^\W\d]\w*"')


class ProtobufFormat:
    name = "protobuf"
    keeps_unknown_fields = True

    def __init__(self, messages: Sequence[Any], aliases: Mapping[str, Any]) -> None:
        for message in (*messages, *aliases.values()):
            if not (isinstance(message, type) and issubclass(message, Message)):
                raise TopologyError(f"expected a message class that protoc generated, not {message!r}")
        self._messages, self._aliases = list(dict.fromkeys(messages)), dict(aliases)
        self._by_name = {message.DESCRIPTOR.full_name: message for message in self._messages}
        if len(self._by_name) < len(self._messages):
            raise TopologyError("two of these messages have the same name, so their records could not be told apart")
        for name, message in aliases.items():
            if message not in self._messages or self._by_name.setdefault(name, message) is not message:
                raise TopologyError(f"the alias {name} must be a further name for one of this serde's messages")
        files = dict.fromkeys(message.DESCRIPTOR.file.serialized_pb.hex() for message in self._messages)
        self.schema: str | None = "".join(files)
        self.has_maps = _has_maps([message.DESCRIPTOR for message in self._messages])
        self._reads_own_records = False

    def for_own_records(self) -> "ProtobufFormat":
        """The same for a store or an internal topic, where a sole message is read whatever it was once called."""
        own = ProtobufFormat(self._messages, self._aliases)
        own._reads_own_records = True
        return own

    def serializer(self, registry: Any, settings: dict[str, Any]) -> Convert:
        writers = {message: ProtobufSerializer(message, registry, settings) for message in self._messages}

        def write(obj: Any, place: Any) -> Any:
            if (writer := writers.get(type(obj))) is None:
                raise TypeError(f"expected {self._expected}, not this {type(obj).__name__}")
            data = writer(obj, place)
            if self.has_maps and place.field == MessageField.KEY and data.endswith(payload := obj.SerializeToString()):
                return data.removesuffix(payload) + obj.SerializeToString(deterministic=True)  # which sorts its maps
            return data

        return write

    def deserializer(self, registry: Any) -> Convert:
        readers: dict[Any, Convert] = {
            message: ProtobufDeserializer(message, dict(BY_TOPIC)) for message in self._messages
        }
        if self._reads_own_records and len(readers) == 1:
            return readers[self._messages[0]]
        by_header: dict[bytes, Convert] = {}

        def read(data: bytes, place: Any) -> Any:
            written = SchemaId("PROTOBUF")
            header = data[: written.from_bytes(io.BytesIO(data)).tell()]
            if header not in by_header:
                by_header[header] = readers[self._message_of(written, registry, place)]
            return by_header[header](data, place)

        return read

    def _message_of(self, written: SchemaId, registry: Any, place: Any) -> Any:
        if written.id is not None:
            schema = registry.get_schema(written.id, f"{place.topic}-{place.field.value}", "serialized")
        else:
            schema = registry.get_schema_by_guid(str(written.guid), "serialized")
        if schema.schema_type != "PROTOBUF":
            raise SerdeError(f"it names schema {written.id or written.guid}, which is not Protobuf")
        name = message_names(schema.schema_str).get(tuple(written.message_indexes or ()))
        if name is None:
            raise SerdeError(f"it names a message that schema {written.id or written.guid} does not have")
        if name not in self._by_name:
            raise SerdeError(
                f"it is a {name}, and not a {self._expected}. Pass its class to serdes.protobuf too, or name it in "
                "aliases= if it is the same message"
            )
        return self._by_name[name]

    @property
    def _expected(self) -> str:
        return " or ".join(message.DESCRIPTOR.full_name for message in self._messages)

    def raw_deserializer(self, registry: Any) -> Convert:
        read = self.deserializer(registry)
        return lambda data, place: fields_by_number(read(data, place))

    def outlines(self) -> tuple[Outline, ...]:
        aliases = {
            message.DESCRIPTOR: sorted(name for name, each in self._aliases.items() if each is message)
            for message in self._messages
        }
        return (protobuf_outline(aliases),)

    def complaint(self, error: Exception, written: Any) -> str:
        if isinstance(error, ParseError):  # the only one that quotes a value
            named = _NAMES_THE_FIELD.match(str(error))
            return "it is not this message in JSON" if named is None else named[0]
        return str(error).partition("\n")[0] or type(error).__name__

    def from_plain(self, plain: Any, _latest: Callable[[], list[str]], /) -> Any:
        if isinstance(plain, dict) and plain.get("@type") in self._by_name:
            fields = {key: item for key, item in plain.items() if key != "@type"}
            return ParseDict(fields, self._by_name[plain["@type"]]())
        if len(self._messages) > 1:
            raise SerdeError(f'say with "@type" which message it is: {self._expected}')
        return ParseDict(plain, self._messages[0]())

    def plain_deserializer(self, registry: Any) -> Convert:
        read = self.deserializer(registry)

        def read_plain(data: bytes, place: Any) -> Any:
            plain = to_plain(message := read(data, place))
            is_one_of_several = len(self._messages) > 1 and isinstance(plain, dict)
            return {"@type": message.DESCRIPTOR.full_name, **plain} if is_one_of_several else plain

        return read_plain


def _has_maps(descriptors: Sequence[Any]) -> bool:
    found = list(descriptors)
    for each in found:
        found += {field.message_type for field in each.fields}.difference([None], found)
    return any(each.GetOptions().map_entry for each in found)

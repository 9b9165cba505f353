"""Records as lines of text: what `produce` and `dev` read, and what `consume` and `dev` print."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

import msgspec

from tailrace.cli.output.escaping import printable_json
from tailrace.errors import SerdeError
from tailrace.logs import printable
from tailrace.ports import Message
from tailrace.serdes import Bytes
from tailrace.serdes.codec import Codec
from tailrace.serdes.readable import from_plain, parse_text, to_plain
from tailrace.serdes.typed_json import BARE_NON_FINITE, JsonSerde
from tailrace.times import instant_ms

_ANY_JSON: JsonSerde[Any] = JsonSerde(Any)
# As milliseconds these are three weeks of 1970; as seconds, the years 2001 to 2065.
_LIKELY_SECONDS = range(10**9, 3 * 10**9)
_Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class LineFormat(StrEnum):
    VALUES = "values"
    RECORDS = "records"


class Outgoing(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int | None = None
    headers: list[tuple[str, bytes | None]] | None = None


class _Written(msgspec.Struct, forbid_unknown_fields=True):
    key: Any
    value: msgspec.Raw
    timestamp: _Milliseconds | Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    headers: list[tuple[str, Any]] | dict[str, Any] = []
    # `consume --json` prints these too. They say where a record was, not where it goes.
    topic: Any = None
    partition: Any = None
    offset: Any = None


@dataclass(frozen=True)
class TopicText:
    """One topic's records, to and from text."""

    key: Codec
    value: Codec

    def parse_value(self, line: str, *, key_separator: str | None = None, key_field: str | None = None) -> Outgoing:
        key = None
        if key_separator is not None:
            key_text, found, line = line.partition(key_separator)
            if not found:
                raise SerdeError(f"there is no {key_separator!r} between a key and a value")
            key = parse_text(self.key.serde, key_text)
        value = parse_text(self.value.serde, line)
        if key_field is not None:
            fields = _ANY_JSON.deserialize(line.encode())
            if not isinstance(fields, dict) or key_field not in fields:
                raise SerdeError(f"the value has no field {key_field!r} to take the key from")
            key = self._parse_key(fields[key_field])
        return Outgoing(self.key.encode(key), self._encode_value(value, line.encode()))

    def parse_record(self, line: str) -> Outgoing:
        try:
            written = msgspec.json.decode(line, type=_Written)
            plain = msgspec.json.decode(written.value)
        except (msgspec.DecodeError, RecursionError) as error:
            if BARE_NON_FINITE.search(line.encode(errors="replace")) and "invalid character" in str(error):
                raise SerdeError("not a record: NaN and Infinity are not JSON. Write null, or a string") from None
            raise SerdeError(
                f'not a record like {{"key": "a", "value": 1}}: {error}. '
                "If each line is a value, name the file .txt, or pass --format values"
            ) from None
        timestamp = None if written.timestamp is None else instant_ms(written.timestamp)
        if isinstance(written.timestamp, int) and written.timestamp in _LIKELY_SECONDS:
            raise SerdeError(f"the timestamp {timestamp} looks like seconds. Write milliseconds, or an RFC 3339 time")
        if timestamp is not None and timestamp < 0:
            raise SerdeError("Kafka cannot hold a timestamp from before 1970")
        headers = written.headers.items() if isinstance(written.headers, dict) else written.headers
        return Outgoing(
            self.key.encode(self._parse_key(written.key)),
            self._encode_value(from_plain(self.value.serde, plain), bytes(written.value)),
            timestamp,
            [(name, from_plain(Bytes, value)) for name, value in headers],
        )

    def show(self, message: Message) -> dict[str, Any]:
        """A record as JSON would hold it. What its serde cannot read is shown as bytes, and `error` says why."""
        shown: dict[str, Any] = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        for half, codec, data in (("key", self.key, message.key()), ("value", self.value, message.value())):
            try:
                # JSON is shown whole, with the fields that the app's type leaves out.
                whole = data is not None and isinstance(codec.serde, JsonSerde)
                shown[half] = to_plain(_ANY_JSON.deserialize(data or b"") if whole else codec.decode(data))
            except (SerdeError, RecursionError) as error:
                shown[half], shown["error"] = to_plain(data), str(error)
        return {**shown, "timestamp": message.timestamp()[1], "headers": to_plain(message.headers() or [])}

    def _parse_key(self, plain: Any) -> Any:
        if type(plain) is int and self.key.format == "String":
            return str(plain)  # ids are often numbers in JSON, and keys are text unless stated
        return from_plain(self.key.serde, plain)

    def _encode_value(self, value: Any, as_written: bytes) -> bytes | None:
        if value is not None and isinstance(self.value.serde, JsonSerde):
            return as_written  # it has been checked, and encoding it again would drop the fields that the app ignores
        return self.value.encode(value)


def as_text(plain: Any) -> str:
    """A key or value for the eye: text bare, and anything else as JSON."""
    return printable(plain) if isinstance(plain, str) else printable_json(plain)


def as_line(shown: dict[str, Any]) -> str:
    """What `TopicText.show` gave, as the key, a tab and the value; or only the value, if there is no key."""
    value = as_text(shown["value"])
    return value if shown["key"] is None else f"{as_text(shown['key'])}\t{value}"

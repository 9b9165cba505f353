"""Records as lines of text: what `produce` and `dev` read, and what `consume` and `dev` print."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from tailrace.cli.records.halves import Half, Original, as_json_text
from tailrace.errors import SerdeError
from tailrace.letters import Letter
from tailrace.logs import printable
from tailrace.ports import Message
from tailrace.serdes import Bytes
from tailrace.serdes.codec import Codec
from tailrace.serdes.plain import read_json, to_plain, write_json
from tailrace.serdes.readable import from_plain
from tailrace.serdes.typed_json import BARE_NON_FINITE
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.times import instant_ms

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
    key: msgspec.Raw
    value: msgspec.Raw
    timestamp: _Milliseconds | Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    headers: list[tuple[str, Any]] | dict[str, Any] = []
    # `consume --json` prints the rest. The first three say where a record was, not where it goes.
    topic: Any = None
    partition: Any = None
    offset: Any = None
    error: Any = None
    undecoded: list[Literal["key", "value"]] = []
    original: dict[Literal["key", "value"], Original] = {}


class TopicText:
    """One topic's records, to and from text."""

    def __init__(self, key: Codec, value: Codec) -> None:
        self.key, self.value = key, value
        self._keys, self._values = Half(key, is_key=True), Half(value, is_key=False)

    def parse_value(self, line: str, *, key_separator: str | None = None, key_field: str | None = None) -> Outgoing:
        key = None
        if key_separator is not None:
            key_text, found, line = line.partition(key_separator)
            if not found:
                raise SerdeError(f"there is no {key_separator!r} between a key and a value")
            key = self._keys.parse_text(key_text)
        value = self._values.parse_text(line)
        if key_field is not None:
            fields = read_json(line.encode())
            if not isinstance(fields, dict) or key_field not in fields:
                raise SerdeError(f"the value has no field {key_field!r} to take the key from")
            key = self._keys.parse_json(write_json(fields[key_field]))
        return Outgoing(key, value)

    def parse_record(self, line: str) -> Outgoing:
        try:
            written = msgspec.json.decode(line, type=_Written)
        except (msgspec.DecodeError, RecursionError) as error:
            if BARE_NON_FINITE.search(line.encode(errors="replace")) and "invalid character" in str(error):
                raise SerdeError("not a record: NaN and Infinity are not JSON. Write null, or a string") from None
            raise SerdeError(
                f'not a record like {{"key": "a", "value": 1}}: {error}. '
                "If each line is a value, name the file .txt, or pass --format values"
            ) from None
        timestamp = None if written.timestamp is None else instant_ms(written.timestamp)
        if isinstance(written.timestamp, int) and written.timestamp in _LIKELY_SECONDS and written.offset is None:
            raise SerdeError(f"the timestamp {timestamp} looks like seconds. Write milliseconds, or an RFC 3339 time")
        if timestamp is not None and timestamp < 0:
            raise SerdeError("Kafka cannot hold a timestamp from before 1970")
        headers = written.headers.items() if isinstance(written.headers, dict) else written.headers
        return Outgoing(
            _parse(self._keys, "key", written),
            _parse(self._values, "value", written),
            timestamp,
            [(name, from_plain(Bytes, value)) for name, value in headers],
        )

    def show(self, message: Message) -> dict[str, Any]:
        """A record as JSON would hold it. What its serde cannot read is shown as bytes, and `error` says why."""
        shown: dict[str, Any] = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        for name, half, data in self._halves(message):
            shown[name], error = half.show(data)
            if error is not None:
                shown["error"] = error
        return {**shown, "timestamp": message.timestamp()[1], "headers": to_plain(message.headers() or [])}

    def has_key(self, message: Message, wanted: str) -> bool:
        """Whether its key is printed so, or as equal JSON. A window's key also goes by the key within it."""
        shown, error = self._keys.show(message.key())
        is_window = isinstance(self.key.serde, WindowedSerde) and shown is not None and error is None
        keys = [shown, shown["key"]] if is_window else [shown]
        if wanted in keys or wanted in map(as_text, keys):
            return True
        try:
            return wanted.startswith(("{", "[")) and read_json(wanted.encode()) in keys
        except SerdeError:
            return False

    def as_copy(self, message: Message) -> tuple[str, str | None]:
        """The line from which `parse_record` gives the same bytes, whatever its serdes, and `show`'s error."""
        printed = {name: half.print(data) for name, half, data in self._halves(message)}
        timestamp = message.timestamp()[1]
        error = printed["value"].error or printed["key"].error
        where = {"topic": message.topic(), "partition": message.partition(), "offset": message.offset()}
        rest = {"timestamp": timestamp if timestamp >= 0 else None, "headers": to_plain(message.headers() or [])}
        notes = {
            "error": error,
            "undecoded": [name for name, each in printed.items() if each.is_undecoded],
            "original": {name: each.original for name, each in printed.items() if each.original is not None},
        }
        fields = {name: as_json_text(item) for name, item in where.items()}
        fields |= {name: each.text for name, each in printed.items()}
        fields |= {name: as_json_text(item) for name, item in (rest | {n: v for n, v in notes.items() if v}).items()}
        return "{" + ", ".join(f'"{name}": {text}' for name, text in fields.items()) + "}", error

    def _halves(self, message: Message) -> tuple[tuple[str, Half, bytes | None], ...]:
        return ("key", self._keys, message.key()), ("value", self._values, message.value())


def _parse(half: Half, name: Literal["key", "value"], written: _Written) -> bytes | None:
    text = bytes(getattr(written, name))
    if name in written.undecoded:
        return half.parse_undecoded(text, check=written.error is None)
    return half.parse_json(text, written.original.get(name))


def as_text(plain: Any) -> str:
    """A key or value for the eye: text bare, and anything else as JSON."""
    return printable(plain) if isinstance(plain, str) else as_json_text(plain)


def dead_letter_cause(message: Message) -> str | None:
    """On one line. None if the record is no dead letter."""
    if (letter := Letter.of(message)) is None:
        return None
    place = "" if letter.offset is None else f"{letter.topic}/{letter.partition}@{letter.offset}: "
    return printable(place + letter.cause)


def as_line(shown: dict[str, Any]) -> str:
    """What `TopicText.show` gave, as the key, a tab and the value; or only the value, if there is no key."""
    value = as_text(shown["value"])
    return value if shown["key"] is None else f"{as_text(shown['key'])}\t{value}"

"""A topic's keys, or its values, to and from JSON.

What `consume --json` prints, `produce` must write back byte for byte, though the two may have different serdes, or
none. So where the JSON alone might give other bytes, the original ones are printed too. They are used only if the JSON
has not been edited since, and if the serde in hand reads them as that same JSON.
"""

import json
import zlib
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec

from tailrace.cli.output.escaping import escaped_json
from tailrace.errors import SerdeError
from tailrace.serdes import Bytes
from tailrace.serdes.codec import Codec
from tailrace.serdes.connect import ConnectJsonSerde
from tailrace.serdes.originals import without_frame
from tailrace.serdes.plain import read_json, to_plain, write_json
from tailrace.serdes.readable import from_plain, parse_text
from tailrace.serdes.registry.framing import RegistrySerde
from tailrace.serdes.registry.patience import SchemaAwaitedError
from tailrace.serdes.registry.unframed import MARK
from tailrace.serdes.typed_json import JsonSerde


class Original(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes
    checksum: int
    """Of the JSON that was printed for these bytes."""


class Printed(NamedTuple):
    text: str
    error: str | None = None
    is_undecoded: bool = False
    original: Original | None = None


class Half:
    def __init__(self, codec: Codec, *, is_key: bool) -> None:
        self._codec, self._is_key = codec, is_key
        self._is_json = isinstance(codec.serde, JsonSerde | ConnectJsonSerde)
        is_untyped = isinstance(codec.serde, RegistrySerde) and codec.serde.keeps_unknown_fields
        self._is_framed_json = is_untyped and codec.format == "json-schema" and not is_key

    def show(self, data: bytes | None) -> tuple[Any, str | None]:
        """For the eye: a plain value, or else the bytes and why they could not be read."""
        return self._plain(data, whole=isinstance(self._codec.serde, JsonSerde))

    def print(self, data: bytes | None) -> Printed:
        if data is None:
            return Printed("null")
        plain, error = self._plain(data, whole=self._is_json)
        if error is not None or self._codec.serde is Bytes:
            return Printed(as_json_text(plain), error, is_undecoded=True)
        text = as_json_text(plain)
        if self._is_json and (own := data.decode()).isprintable() and own == own.strip():
            text = own
        with suppress(SerdeError):
            # In this order, since a registry's serde would register a schema, and never has the bytes of no serde.
            if _without_serde(text.encode()) == data and self.parse_json(text.encode()) == data:
                return Printed(text)
        return Printed(text, original=Original(data, _checksum(plain)))

    def parse_text(self, text: str) -> bytes | None:
        return self._encode(parse_text(self._codec.serde, text), text.encode())

    def parse_json(self, text: bytes, original: Original | None = None) -> bytes | None:
        plain = read_json(text)
        if original is not None and original.checksum == _checksum(plain) and self._agrees_with(original):
            return original.base64
        if self._codec.serde is Bytes:
            return _without_serde(text)
        if self._is_key and type(plain) is int and self._codec.format == "String":
            plain = str(plain)  # ids are often numbers in JSON, and keys are text unless stated
        if self._is_json and plain is not None:
            return self._encode(self._codec.serde.deserialize(text), text)
        return self._encode(from_plain(self._codec.serde, plain), text)

    def parse_undecoded(self, text: bytes, *, check: bool) -> bytes | None:
        if not _is_bytes(plain := read_json(text)):  # it has been edited into something else
            return self.parse_json(text)
        data: bytes = from_plain(Bytes, plain)
        if check:
            self._codec.decode(data)
        return data

    def _encode(self, obj: Any, as_written: bytes) -> bytes | None:
        if obj is not None and self._is_json and not self._is_key:
            return as_written  # it has been checked, and encoding it again would drop the fields that the app ignores
        data = self._codec.encode(obj)
        if data is not None and self._is_framed_json and not data.startswith(MARK):
            return data.removesuffix(without_frame(data)) + as_written  # whose numbers have all their digits
        return data

    def _agrees_with(self, original: Original) -> bool:
        if self._codec.serde is Bytes:
            return True
        plain, error = self._plain(original.base64, whole=self._is_json)
        return error is None and _checksum(plain) == original.checksum

    def _plain(self, data: bytes | None, *, whole: bool) -> tuple[Any, str | None]:
        """`whole` is for JSON, which is then shown with the fields that the app's type leaves out."""
        if data is None:
            return None, None
        serde = self._codec.serde
        try:
            if whole:
                return read_json(data), None
            obj = self._codec.decode(data)
            if obj is not None and self._is_json:
                return read_json(serde.serialize(obj)), None
            return serde.read_plain(data) if isinstance(serde, RegistrySerde) else to_plain(obj), None
        except (SerdeError, SchemaAwaitedError, RecursionError) as error:
            return to_plain(data), str(error)


def as_json_text(plain: Any) -> str:
    try:
        return escaped_json(write_json(plain).decode())
    except SerdeError:  # only a user's serde can give a lone surrogate, which this spells as an escape
        return json.dumps(plain, default=str)


def _is_bytes(plain: Any) -> bool:
    return isinstance(plain, str) or (isinstance(plain, dict) and plain.keys() == {"base64"})


def _without_serde(text: bytes) -> bytes | None:
    plain = read_json(text)
    data: bytes | None = from_plain(Bytes, plain) if plain is None or _is_bytes(plain) else text
    return data


def _checksum(plain: Any) -> int:
    """The same after a tool has changed the spaces, the order of fields or the spelling of a number."""

    def number(text: str) -> str:
        sign, digits, exponent = Decimal(text).as_tuple()
        kept = "".join(map(str, digits)).rstrip("0")
        return f"\0{sign}:{kept}:{int(exponent) + len(digits) - len(kept) if kept else 0}"

    alike = json.loads(as_json_text(plain), parse_float=number, parse_int=number)
    return zlib.crc32(json.dumps(alike, sort_keys=True).encode())

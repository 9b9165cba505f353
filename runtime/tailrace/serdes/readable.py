"""Keys and values as people type them: for the commands and for queries.

`serde` is always a bound one, such as a `Codec`'s.
"""

import json
from decimal import Decimal
from typing import Any

import msgspec

from tailrace.errors import SerdeError
from tailrace.records import Windowed
from tailrace.serdes.base import Serde, format_of
from tailrace.serdes.plain import exact_number, write_json
from tailrace.serdes.registry.framing import RegistrySerde
from tailrace.serdes.typed_json import JsonSerde
from tailrace.serdes.windowed_keys import WindowedSerde

_SCALARS: dict[str, type] = {
    **dict.fromkeys(("Short", "Integer", "Long"), int),
    **dict.fromkeys(("Float", "Double"), float),
    "Boolean": bool,
    "String": str,
}
_NON_FINITE = ("NaN", "Infinity", "-Infinity")


def parse_text(serde: Serde[Any], text: str) -> Any:
    """The object that `text` stands for: itself for text, JSON for numbers and records, else the serde's bytes."""
    name = format_of(serde)
    if name == "String":
        return text
    if name not in _SCALARS and not isinstance(serde, WindowedSerde | RegistrySerde):
        return _deserialize(serde, _utf8(text))
    try:
        plain = json.loads(text, parse_float=exact_number)
    except (ValueError, RecursionError) as error:
        raise SerdeError(f"not a {name}" if name in _SCALARS else f"not JSON: {error}") from None
    return from_plain(serde, plain)


def from_plain(serde: Serde[Any], plain: Any) -> Any:
    """The inverse of `to_plain`, for objects of this serde."""
    if plain is None:
        return None
    if isinstance(serde, JsonSerde):
        return serde.deserialize(write_json(plain))
    if isinstance(serde, RegistrySerde):
        return serde.from_plain(plain)
    try:
        if isinstance(serde, WindowedSerde):
            window = msgspec.convert(plain, Windowed[Any])
            return Windowed(from_plain(serde.inner, window.key), window.start, window.end)
        if (kind := _SCALARS.get(format_of(serde))) is not None:
            is_other_float = kind is float and (isinstance(plain, Decimal) or plain in _NON_FINITE)
            return float(plain) if is_other_float else msgspec.convert(plain, kind)
        if isinstance(plain, dict) and plain.keys() == {"base64"}:
            return _deserialize(serde, msgspec.convert(plain["base64"], bytes))
    except msgspec.ValidationError as error:
        raise SerdeError(f"does not fit the serde {format_of(serde)}: {error}") from None
    return _deserialize(serde, _utf8(plain) if isinstance(plain, str) else write_json(plain))


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise SerdeError("the text has a lone surrogate, which UTF-8 cannot hold") from None


def _deserialize(serde: Serde[Any], data: bytes) -> Any:
    try:
        return serde.deserialize(data)
    except SerdeError:
        raise
    except Exception as error:
        raise SerdeError(f"{format_of(serde)} cannot read it: {type(error).__name__}: {error}") from error

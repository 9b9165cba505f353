"""Keys and values as people type and read them: for the commands and for queries.

A *plain* value is one that `json.loads` could return. Bytes are plain as text, or as `{"base64": ...}` where they are
not UTF-8; NaN and the infinities as their names. `serde` is always a bound one, such as a `Codec`'s.
"""

import base64
import json
import math
from typing import Any

import msgspec

from tailrace.errors import SerdeError
from tailrace.records import Windowed
from tailrace.serdes.base import Serde, format_of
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
        plain = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SerdeError(f"not a {name}" if name in _SCALARS else f"not JSON: {error}") from None
    return from_plain(serde, plain)


def from_plain(serde: Serde[Any], plain: Any) -> Any:
    """The inverse of `to_plain`, for objects of this serde."""
    if plain is None:
        return None
    if isinstance(serde, JsonSerde):
        return serde.deserialize(json.dumps(plain).encode())
    if isinstance(serde, RegistrySerde):
        return serde.from_plain(plain)
    try:
        if isinstance(serde, WindowedSerde):
            window = msgspec.convert(plain, Windowed[Any])
            return Windowed(from_plain(serde.inner, window.key), window.start, window.end)
        if (kind := _SCALARS.get(format_of(serde))) is not None:
            return float(plain) if kind is float and plain in _NON_FINITE else msgspec.convert(plain, kind)
        if isinstance(plain, dict) and plain.keys() == {"base64"}:
            return _deserialize(serde, msgspec.convert(plain["base64"], bytes))
    except msgspec.ValidationError as error:
        raise SerdeError(f"does not fit the serde {format_of(serde)}: {error}") from None
    return _deserialize(serde, _utf8(plain if isinstance(plain, str) else json.dumps(plain)))


def to_plain(obj: Any) -> Any:
    """Any key or value as a plain one. What has no structure that we know is shown by its `repr`."""
    try:
        built = msgspec.to_builtins(obj, builtin_types=(bytes, bytearray), str_keys=True, enc_hook=_unpack)
    except (TypeError, ValueError):
        return repr(obj)
    return _finish(built)


def _unpack(obj: Any) -> Any:
    if hasattr(obj, "model_dump"):
        return obj.model_dump(mode="json", by_alias=True)
    if hasattr(obj, "DESCRIPTOR"):
        from google.protobuf.json_format import MessageToDict  # an optional dependency, which made `obj`

        return MessageToDict(obj, preserving_proto_field_name=True)
    return obj.tolist() if hasattr(obj, "tolist") else repr(obj)


def _finish(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _finish(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finish(each) for each in item]
    if isinstance(item, float) and not math.isfinite(item):
        return json.dumps(item)
    if isinstance(item, bytes | bytearray):
        try:
            return item.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(item).decode()}
    return item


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

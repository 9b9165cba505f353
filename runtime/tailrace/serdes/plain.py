"""Keys and values as people read them.

A *plain* value is one that `json.loads` could return. Bytes are plain as text, or as `{"base64": ...}` where they are
not UTF-8; NaN and the infinities as their names. In what `read_json` gives, a number that a float would change is a
Decimal.
"""

import base64
import codecs
import json
import math
from decimal import Decimal
from typing import Any

import msgspec

from tailrace.errors import SerdeError
from tailrace.serdes.typed_json import JsonSerde


def exact_number(text: str) -> float | Decimal:
    try:
        return number if repr(number := float(text)) == text else Decimal(text)
    except ArithmeticError:  # an exponent beyond even a Decimal's
        raise ValueError("a number is out of range") from None


_decode = msgspec.json.Decoder(float_hook=exact_number).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def read_json(data: bytes) -> Any:
    """The plain value, with no number rounded."""
    try:
        return _decode(data.removeprefix(codecs.BOM_UTF8))
    except (ValueError, RecursionError) as error:
        JsonSerde[Any](Any).deserialize(data)  # which has a better word for most faults
        raise SerdeError(f"not JSON: {error}") from None


def write_json(plain: Any) -> bytes:
    """The inverse of `read_json`, on one line with a space after each comma and colon."""
    try:
        return msgspec.json.format(_encode(plain), indent=0)
    except UnicodeEncodeError:
        raise SerdeError("the text has a lone surrogate, which UTF-8 cannot hold") from None
    except RecursionError:
        raise SerdeError("the JSON is nested too deeply") from None


def to_plain(obj: Any) -> Any:
    """Any key or value as a plain one. What has no structure that we know is shown by its `repr`."""
    try:
        built = msgspec.to_builtins(obj, builtin_types=(bytes, bytearray), str_keys=True, enc_hook=_unpack)
    except (TypeError, ValueError):
        return repr(obj)
    return _finish(built)


def _unpack(obj: Any) -> Any:
    if hasattr(obj, "model_dump"):
        try:
            return obj.model_dump(mode="json", by_alias=True)
        except ValueError:  # it has bytes that are not UTF-8
            return obj.model_dump(by_alias=True)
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

"""JSON, checked against a type: by msgspec, or by pydantic for its own models."""

from __future__ import annotations

import codecs
import math
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin, overload

import msgspec
from msgspec.structs import replace

from tailrace.errors import SerdeError, TopologyError, UnavailableError
from tailrace.serdes.base import NativeSerde, Serde, SerdeContext
from tailrace.serdes.complaints import complaint
from tailrace.serdes.connect_envelope import (
    IN_ENVELOPE,
    envelope_of,
    mistakes_envelope,
    reads_payload,
    refusing_envelopes,
)
from tailrace.serdes.decimals import keeping_digits, with_decimals
from tailrace.serdes.json_summary import summary_of
from tailrace.serdes.kinds import has_custom_part
from tailrace.serdes.outlines import scalars_of
from tailrace.serdes.shapes import Shape, Shaped
from tailrace.serdes.type_outlines import outline_of

T = TypeVar("T")
Decimals: TypeAlias = Literal["string", "number"]

BARE_NON_FINITE = re.compile(rb"(?:^|[\[:,])\s*-?(?:NaN|Infinity)")
_PACKED_NON_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]")
_ESCAPE = re.compile(rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)
_REGISTRY_HEADER_BYTES = 5
_SCALARS = frozenset({str, int, float, bool, Any})


@overload
def json(kind: type[T], *, decimals: Decimals = ...) -> Serde[T]: ...
@overload
def json(kind: Any = ..., *, decimals: Decimals = ...) -> Serde[Any]: ...
def json(kind: Any = Any, *, decimals: Decimals = "string") -> Serde[Any]:
    """JSON as a dataclass, msgspec Struct, pydantic model or any annotation; without `kind`, as plain objects.

    `decimals` says how a Decimal in a value is written to your topics. It is read from either, with all its digits.
    """
    if decimals not in get_args(Decimals):
        raise TopologyError(f'decimals is "string" or "number", not {decimals!r}')
    return JsonSerde(kind, decimals=decimals)


class JsonSerde(NativeSerde[T], Shaped):
    format = "json"

    def __init__(self, kind: Any, *, canonical: bool = False, decimals: Decimals = "string") -> None:
        self.kind, self.decimals = kind, decimals
        encoder = msgspec.json.Encoder(enc_hook=_to_plain, order="sorted" if canonical else None)
        self._encode: Callable[[Any], bytes] = encoder.encode
        if canonical and kind is float:  # 2 and 2.0 are one key
            self._encode = lambda number: encoder.encode(float(number) if type(number) is int else number)
        if decimals == "number":
            self._encode = _encode_decimals_as_numbers
        self.quick_deserialize = _decoder(kind)
        if _reads_decimals_through_floats(kind):
            self.quick_deserialize = keeping_digits(self.quick_deserialize, outline_of(kind))
        self.quick_serialize = self.serialize
        self.unchecked_serialize: Callable[[T], bytes] = self._encode
        """Right unless the result holds `null`, which is also what msgspec makes of NaN and the infinities."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JsonSerde) and self.kind == other.kind and self.decimals == other.decimals

    def __hash__(self) -> int:
        return hash(self.kind)

    def bind(self, context: SerdeContext) -> Serde[T]:
        if self.decimals == "number" and context.is_key:
            raise TopologyError('decimals="number" is for values: a key has one spelling, in which a Decimal is text')
        if self.decimals == "number" and context.internal:
            return JsonSerde(self.kind)  # so that the option changes nothing that is stored
        bound: JsonSerde[T] = JsonSerde(self.kind, canonical=True) if context.is_key else self
        if not context.internal and mistakes_envelope(outline_of(self.kind)):
            bound = copy(bound)
            bound.quick_deserialize = refusing_envelopes(bound.quick_deserialize)
        return bound

    def shape(self) -> Shape:
        try:
            summary = summary_of(self.format, json_schema_of(self.kind))
        except (TypeError, ValueError, msgspec.MsgspecError):  # a type can have an outline and no JSON Schema
            summary = Shape(self.format)
        outline = outline_of(self.kind)
        says_more = bool(outline.parts) or outline.root != summary.types
        return replace(summary, outlines=(outline,)) if says_more else summary

    def as_written(self, data: bytes) -> list[Any]:
        return [JsonSerde[Any](Any).deserialize(data)]

    def serialize(self, obj: T) -> bytes:
        try:
            data = self._encode(obj)
        except UnavailableError:
            raise
        except RecursionError:
            raise SerdeError("cannot write as JSON a value that holds itself, or is nested this deeply") from None
        except Exception as error:  # a model's own serializers may raise anything
            raise SerdeError(f"cannot write this {type(obj).__name__} as JSON: {why_unwritable(error)}") from None
        if data.find(b"null") >= 0 and _holds_non_finite(obj):
            raise SerdeError("JSON has no NaN or infinity: use None, or a serde that can hold them")
        return data

    def deserialize(self, data: bytes) -> T:
        try:
            return self.quick_deserialize(data.removeprefix(codecs.BOM_UTF8))
        except RecursionError:
            raise SerdeError(f"the JSON is nested too deeply (the limit is near {sys.getrecursionlimit()})") from None
        except UnavailableError:
            raise
        except Exception as error:  # a type's own validators may raise anything
            raise SerdeError(self._diagnose(data, error)) from None

    def _diagnose(self, data: bytes, error: Exception) -> str:
        if data == b"":
            return "an empty value is not JSON, nor is it null: write null for a tombstone, or read it as str or bytes"
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"[\0")):
            return "the JSON is in UTF-16, and must be in UTF-8"
        if data[0] == 0 and len(data) > _REGISTRY_HEADER_BYTES:
            return "not JSON: the leading zero byte suggests Schema Registry framing or a binary number; use that serde"
        if isinstance(error, UnicodeDecodeError):
            return "the JSON is not valid UTF-8"
        lone = next((escape for escape in _ESCAPE.finditer(data) if escape[1] is not None), None)
        if lone is not None and not isinstance(error, msgspec.ValidationError):
            return (
                f"the JSON has a lone surrogate at byte {lone.start()}, which is half of a character. "
                "JavaScript leaves one when it cuts an emoji: have it call toWellFormed(), or read this as bytes"
            )
        if envelope_of(data) is not None and not reads_payload(outline_of(self.kind)):
            return IN_ENVELOPE
        if isinstance(error, msgspec.ValidationError) or not isinstance(error, msgspec.DecodeError):
            return f"the JSON does not fit {getattr(self.kind, '__name__', self.kind)}: {complaint(error, self.kind)}"
        if BARE_NON_FINITE.search(data):
            return "NaN and Infinity are not JSON: have the producer write null, or a string"
        return f"{error}; if this is plain text, pass value=str"


def why_unwritable(error: Exception) -> str:
    """msgspec's own errors tell only of types, and so does pydantic's for one that it does not know."""
    if isinstance(error, TypeError | msgspec.EncodeError) or str(error).startswith("Unable to serialize unknown type"):
        return str(error)
    return complaint(error)


def is_model(kind: Any) -> bool:
    # If pydantic was never imported there is no model, and a worker is spared the import.
    pydantic = sys.modules.get("pydantic")
    return pydantic is not None and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)


def _decoder(kind: Any) -> Callable[[bytes], Any]:
    if is_model(kind):
        validate: Callable[[bytes], Any] = kind.model_validate_json
        return validate
    try:
        return msgspec.json.Decoder(kind, dec_hook=_from_plain).decode
    except (TypeError, NameError) as error:
        raise SerdeError(f"{kind!r} cannot be read from JSON: {error}") from None


def _to_plain(obj: Any) -> Any:
    if is_model(type(obj)):
        return obj.model_dump(mode="json", by_alias=True)
    if isinstance(obj, deque):
        return list(obj)
    if type(obj).__module__ == "numpy":
        return obj.tolist()
    raise TypeError(f"{type(obj).__name__} is no dataclass, Struct, pydantic model or plain type; give it a serde")


def _to_plain_with_decimals(obj: Any) -> Any:
    plain = _to_plain(obj)
    return with_decimals(plain, obj.model_dump(by_alias=True)) if is_model(type(obj)) else plain


_with_numbers = msgspec.json.Encoder(enc_hook=_to_plain_with_decimals, decimal_format="number").encode


def _encode_decimals_as_numbers(obj: Any) -> bytes:
    try:
        data = _with_numbers(obj)
        if b"NaN" in data or b"Infinity" in data:  # which older versions of msgspec write
            msgspec.json.decode(data, type=msgspec.Raw)
    except ValueError as error:
        if isinstance(error, msgspec.DecodeError) or (type(error) is ValueError and "Decimal" in str(error)):
            raise SerdeError("JSON has no number for a Decimal that is NaN or infinite") from None
        raise
    return data


def _reads_decimals_through_floats(kind: Any) -> bool:
    return has_custom_part(kind) and "decimal" in scalars_of(outline_of(kind))


def _from_plain(kind: Any, plain: Any) -> Any:
    if is_model(kind):
        return kind.model_validate_json(msgspec.json.encode(plain))
    concrete = get_origin(kind) or kind
    if not (isinstance(concrete, type) and issubclass(concrete, dict | list | set | deque)):
        raise SerdeError(f"{kind!r} is no dataclass, Struct, pydantic model or plain type; give it a serde")
    container: Any = dict if issubclass(concrete, dict) else list
    if not isinstance(plain, container):
        raise SerdeError(f"expected {'an object' if container is dict else 'an array'}, got {type(plain).__name__}")
    held = get_args(kind)
    if held and not (_SCALARS.issuperset(held) and (container is list or held[0] is str)):
        parts = container[(*held, Any) if concrete is Counter else held]
        try:
            plain = _parts_decoder(parts)(msgspec.json.encode(plain))
        except msgspec.ValidationError as error:  # msgspec adds the container's own place only to errors of other kinds
            raise SerdeError(complaint(error, parts)) from None
    if concrete is not defaultdict:
        return concrete(plain)
    if not held:
        raise SerdeError("a defaultdict needs the type of its defaults, as in defaultdict[str, int]")
    return defaultdict(_default_factory(held[1]), plain)


def _default_factory(kind: Any) -> Callable[[], Any]:
    factory: Callable[[], Any] = get_origin(kind) or kind
    return partial(defaultdict, _default_factory(get_args(kind)[1])) if get_origin(kind) is defaultdict else factory


_parts_decoder = cache(_decoder)
_pack = msgspec.msgpack.Encoder(enc_hook=_to_plain).encode


def _holds_non_finite(obj: Any) -> bool:
    try:
        # Nulls are common and NaN is rare. MessagePack keeps a float's bits, so a search spares most values the walk.
        if _PACKED_NON_FINITE.search(_pack(obj)) is None:
            return False
    except OverflowError:
        pass
    pending = [msgspec.to_builtins(obj, enc_hook=_to_plain)]
    while pending:
        item = pending.pop()
        if isinstance(item, float) and not math.isfinite(item):
            return True
        if isinstance(item, dict | list | tuple):
            pending.extend(item.values() if isinstance(item, dict) else item)
    return False


def json_schema_of(kind: Any) -> dict[str, Any]:
    schema: dict[str, Any] = (
        kind.model_json_schema() if is_model(kind) else msgspec.json.schema(kind, schema_hook=lambda _kind: {})
    )
    return schema

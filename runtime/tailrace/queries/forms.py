"""How keys and values travel between a caller's objects and a query.

A type is read from the JSON that the routes show, so it works whatever the store's format is. A serde reads the store's
own bytes, which travel as base64.
"""

import base64
from typing import Any, Protocol

import msgspec

from tailrace.serdes.base import Serde, SerdeContext
from tailrace.serdes.builtin import Double, String
from tailrace.serdes.choice import choose
from tailrace.serdes.codec import Codec
from tailrace.serdes.outlines import scalars_of
from tailrace.serdes.plain import read_json, to_plain, write_json
from tailrace.serdes.readable import from_plain
from tailrace.serdes.registry.framing import RegistrySerde
from tailrace.serdes.type_outlines import outline_of
from tailrace.serdes.typed_json import JsonSerde


class Form(Protocol):
    @property
    def is_raw(self) -> bool: ...

    def write(self, key: Any) -> str: ...

    def read(self, json: bytes) -> Any: ...


class Raw:
    is_raw = True

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def write(self, key: Any) -> str:
        return base64.b64encode(self._codec.encode_present(key)).decode()

    def read(self, json: bytes) -> Any:
        return self._codec.decode(msgspec.json.decode(json, type=bytes))


class _Plain:
    is_raw = False

    def __init__(self, serde: Serde[Any]) -> None:
        self._serde = serde

    def write(self, key: Any) -> str:
        if self._serde is String:
            return String.serialize(key).decode()
        return write_json(to_plain(key)).decode()

    def read(self, json: bytes) -> Any:
        if isinstance(self._serde, JsonSerde):
            return self._serde.deserialize(json)
        return from_plain(self._serde, read_json(json))


def form_of(stated: object, store: str, *, is_key: bool) -> Form:
    """For what a caller gives as `key=` or `value=`."""
    if stated is None:
        stated = str if is_key else Any
    serde = Double if stated is float else choose(stated)  # as JSON, a float could not be NaN
    codec = Codec(serde, SerdeContext(store, is_key, internal=True), f"of store {store}")
    if stated is float or serde is String or isinstance(serde, RegistrySerde):  # which spares the caller a registry
        return _Plain(codec.serde)
    # The routes show bytes as text where they can, which a type that holds bytes would take for base64.
    if isinstance(serde, JsonSerde) and "base64" not in scalars_of(outline_of(serde.kind)):
        return _Plain(codec.serde)
    return Raw(codec)

"""Text, bytes and Java's fixed-width types."""

import struct
import uuid
from typing import Any, Final, TypeVar

from tailrace.errors import SerdeError
from tailrace.serdes.base import NativeSerde, Serde

T = TypeVar("T")


class _String(NativeSerde[str]):
    format = "String"
    exact = True

    def __init__(self, advice: str = "") -> None:
        self._advice = advice
        self.quick_serialize = str.encode
        self.quick_deserialize = bytes.decode

    def serialize(self, obj: str) -> bytes:
        if not isinstance(obj, str):
            raise SerdeError(f"expected text, got {type(obj).__name__}{self._advice}")
        try:
            return obj.encode()
        except UnicodeEncodeError as error:
            raise SerdeError(f"the text has a lone surrogate at {error.start}, which UTF-8 cannot hold") from None

    def deserialize(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            advice = self._advice or "; read it as bytes, or with the serde that wrote it"
            raise SerdeError(f"not valid UTF-8 at byte {error.start}{advice}") from None


class _Bytes(NativeSerde[bytes]):
    format = "Bytes"

    def __init__(self) -> None:
        self.quick_serialize = self.quick_deserialize = bytes.__bytes__

    def serialize(self, obj: bytes) -> bytes:
        if not isinstance(obj, bytes | bytearray | memoryview):
            raise SerdeError(f"expected bytes, got {type(obj).__name__}")
        return bytes(obj)

    def deserialize(self, data: bytes) -> bytes:
        return data


class _Number(NativeSerde[T]):
    def __init__(self, name: str, layout: str, *, exact: bool) -> None:
        self.format = name
        self.exact = exact
        self._struct = struct.Struct(layout)
        unpack = self._struct.unpack
        self.quick_serialize = self._struct.pack
        self.quick_deserialize = lambda data: unpack(data)[0]

    def serialize(self, obj: T) -> bytes:
        try:
            return self._struct.pack(obj)
        except (struct.error, OverflowError) as error:
            raise SerdeError(f"cannot write this {type(obj).__name__} as a {self.format}: {error}") from None

    def deserialize(self, data: bytes) -> T:
        if len(data) != self._struct.size:
            raise SerdeError(f"a {self.format} is {self._struct.size} bytes, but this is {len(data)}")
        return self.quick_deserialize(data)


class _Boolean:
    format = "Boolean"

    def __repr__(self) -> str:
        return f"<serde {self.format}>"

    def serialize(self, obj: bool) -> bytes:
        if not isinstance(obj, bool):
            raise SerdeError(f"expected a bool, got {type(obj).__name__}")
        return b"\x01" if obj else b"\x00"

    def deserialize(self, data: bytes) -> bool:
        if data not in (b"\x00", b"\x01"):
            raise SerdeError("a Boolean is one byte, 0 or 1")
        return data == b"\x01"


class _UUID:
    format = "UUID"

    def __repr__(self) -> str:
        return f"<serde {self.format}>"

    def serialize(self, obj: uuid.UUID) -> bytes:
        if not isinstance(obj, uuid.UUID):
            raise SerdeError(f"expected a UUID, got {type(obj).__name__}")
        return str(obj).encode()

    def deserialize(self, data: bytes) -> uuid.UUID:
        try:
            return uuid.UUID(data.decode())
        except ValueError:
            raise SerdeError("not a UUID in text form") from None


String: Final[Serde[str]] = _String()
Bytes: Final[Serde[bytes]] = _Bytes()
Short: Final[Serde[int]] = _Number("Short", ">h", exact=True)
Integer: Final[Serde[int]] = _Number("Integer", ">i", exact=True)
Long: Final[Serde[int]] = _Number("Long", ">q", exact=True)
Float: Final[Serde[float]] = _Number("Float", ">f", exact=False)
Double: Final[Serde[float]] = _Number("Double", ">d", exact=True)
Boolean: Final[Serde[bool]] = _Boolean()
UUID: Final[Serde[uuid.UUID]] = _UUID()

UNSTATED_KEY: Final[Serde[Any]] = _String(
    "; keys are text unless stated, so pass key= to the step that makes or reads them"
)

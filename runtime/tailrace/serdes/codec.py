"""A serde at its place of use: bound, safe for `None`, and raising only errors that say where."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tailrace.errors import SerdeError, UnavailableError
from tailrace.serdes.base import NativeSerde, Serde, SerdeContext, bind, format_of
from tailrace.serdes.changes import ChangeSerde
from tailrace.serdes.inequality import why_unequal
from tailrace.serdes.kinds import is_flat_struct, is_frozen, is_loose
from tailrace.serdes.losses import LostTypeError, find_loss
from tailrace.serdes.spelling import canonicalizer
from tailrace.serdes.typed_json import JsonSerde
from tailrace.serdes.zones import keeping_zones


class Codec:
    """`quick_encode` and `quick_decode` take no `None` and may raise anything; then ask `encode` or `decode`."""

    def __init__(self, serde: Serde[Any], context: SerdeContext, place: str) -> None:
        self.serde = bind(serde, context)
        self.format = format_of(self.serde)
        self._half = "key" if context.is_key else "value"
        self._what = f"the {self._half} {place}"
        self.wire = keeping_zones(self.serde) if context.internal and not context.is_key else self.serde
        """What reads and writes the bytes: the serde, and on the application's own topics what it would lose."""
        native = self.wire if isinstance(self.wire, NativeSerde) else None
        self._canonical = canonicalizer(self.serde) if context.is_key else None
        self.respells = self._canonical is not None
        """Whether it replaces a key by an equal one before it writes it."""
        self.exact = native is not None and native.exact and not self.respells
        self.quick_encode: Callable[[Any], Any] = self.encode if native is None else native.quick_serialize
        if self.respells:
            self.quick_encode = self.encode
        self.quick_decode: Callable[[bytes], Any] = self.decode if native is None else native.quick_deserialize
        self.native = native is not None
        self.frozen = self.exact or (isinstance(self.serde, JsonSerde) and is_frozen(self.serde.kind))
        """Whether what it reads cannot be changed, so that one object may be given to many steps."""
        self.flat = isinstance(self.serde, JsonSerde) and is_flat_struct(self.serde.kind)
        """Whether `__copy__` gives a private copy of what it reads."""
        inner = self.serde.inner if isinstance(self.serde, ChangeSerde) else self.serde
        self.loose = isinstance(inner, JsonSerde) and is_loose(inner.kind)
        """Whether it writes values that it cannot read back as they were, so that `check_types` has work to do."""

    def encode(self, obj: Any) -> bytes | None:
        return None if obj is None else self.encode_present(obj)

    def encode_present(self, obj: Any) -> bytes:
        try:
            data = self.wire.serialize(obj if self._canonical is None else self._canonical(obj))
        except UnavailableError:
            raise
        except Exception as error:
            raise self._explain("write", error) from _foreign(error)
        if type(data) is not bytes:
            if not isinstance(data, bytes | bytearray | memoryview):
                raise SerdeError(f"cannot write {self._what}: serialize() returned {type(data).__name__}, not bytes")
            return bytes(data)
        return data

    def decode(self, data: bytes | None) -> Any:
        if data is None:
            return None
        try:
            return self.wire.deserialize(data)
        except UnavailableError:
            raise
        except Exception as error:
            raise self._explain("read", error) from _foreign(error)

    def round_trip(self, obj: Any) -> tuple[bytes, Any]:
        """The bytes to store, and a copy of `obj` read back from them, which is checked to be equal."""
        try:
            data = self.quick_encode(obj)
            copy = obj if self.exact else self.quick_decode(data)
        except Exception:
            if not self.native:
                raise
            data = self.encode_present(obj)
            copy = self.decode(data)
        if not self.exact:
            self.check_same(obj, copy, data)
        return data, copy

    def check_types(self, obj: Any, copy: Any, maker: str = "the step or the store") -> None:
        """Raises if a later step would silently get another type than `maker` gave."""
        pairs = zip(obj, copy, strict=True) if isinstance(self.serde, ChangeSerde) else [(obj, copy)]
        for value, twin in pairs:
            if (loss := find_loss(value, twin)) is not None:
                explanation = f"it {loss.explain(value, self._half)} on {maker}"
                raise LostTypeError(f"{self._what} would not come back equal in type: {explanation}")

    def check_same(self, obj: Any, copy: Any, data: bytes) -> None:
        if self.loose:
            self.check_types(obj, copy)
        if not self._same(obj, copy, data) and (reason := why_unequal(obj, copy, self.serde)) is not None:
            raise (LostTypeError if self.loose else SerdeError)(
                f"{self._what} would not come back equal from {self.format}: {reason}"
            )

    def _same(self, obj: Any, copy: Any, data: bytes) -> bool:
        try:
            if obj == copy:
                return True
            comparable = defines_equality(obj) and obj == obj
        except ValueError:  # arrays compare element by element
            comparable = False
        return not comparable and type(copy) is type(obj) and self.encode(copy) == data

    def _explain(self, verb: str, error: Exception) -> SerdeError:
        reason = str(error) if isinstance(error, SerdeError) else f"{type(error).__name__}: {error}"
        return SerdeError(f"cannot {verb} {self._what}: {reason}")


def defines_equality(obj: object) -> bool:
    return any("__eq__" in vars(kind) for kind in type(obj).__mro__[:-1])


def _foreign(error: Exception) -> BaseException | None:
    """Our own message is repeated in full, so only someone else's error is worth chaining."""
    return error.__cause__ if isinstance(error, SerdeError) else error

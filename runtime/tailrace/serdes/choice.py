"""From what a user passes as `key=` or `value=` to a serde."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final, TypeAlias, TypeVar, get_origin

from tailrace.errors import SerdeError, TopologyError
from tailrace.records import Windowed
from tailrace.serdes.base import Serde, SerdeContext, bind
from tailrace.serdes.builtin import UNSTATED_KEY, Bytes, String
from tailrace.serdes.typed_json import JsonSerde
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.windows import SessionWindows, SlidingWindows, TimeWindows, Windows

T = TypeVar("T")

SerdeLike: TypeAlias = Serde[T] | type[T]


class _Unstated:
    """Stands in until the configuration is known, and is text or JSON if that names no default."""

    def bind(self, context: SerdeContext) -> Serde[Any]:
        if context.default is not None:
            return bind(context.default, context)
        return UNSTATED_KEY if context.is_key else JsonSerde(Any)

    def serialize(self, obj: Any) -> bytes:
        return UNSTATED_KEY.serialize(obj)

    def deserialize(self, data: bytes) -> Any:
        return UNSTATED_KEY.deserialize(data)


UNSTATED: Final[Serde[Any]] = _Unstated()


def choose(stated: object, inherited: Serde[Any] = UNSTATED) -> Serde[Any]:
    if stated is None:
        return inherited
    if stated is str:
        return String
    if stated is bytes:
        return Bytes
    if isinstance(stated, Serde):
        if isinstance(stated, type):
            raise TopologyError(f"{stated.__name__} is a serde class: pass an instance, {stated.__name__}()")
        return stated
    if isinstance(stated, type) or get_origin(stated) is not None or type(stated).__module__ == "typing":
        try:
            return JsonSerde(stated)
        except SerdeError as error:
            raise TopologyError(str(error)) from None
    raise TopologyError(f"expected a type, or a serde with serialize() and deserialize(), not {stated!r}")


def windowed(inner: SerdeLike[T], windows: Windows) -> Serde[Windowed[T]]:
    """The serde of the keys that an aggregation over `windows` gives."""
    if not isinstance(windows, TimeWindows | SlidingWindows | SessionWindows):
        raise TopologyError(f"expected TimeWindows, SlidingWindows or SessionWindows, not {windows!r}")
    return WindowedSerde(choose(inner), None if isinstance(windows, SessionWindows) else windows.size_ms)


def common(serdes: Sequence[Serde[Any]]) -> Serde[Any]:
    """The serde that all of these are, or the unstated one if they differ."""
    return serdes[0] if all(serde == serdes[0] for serde in serdes) else UNSTATED

"""What a serde is.

`serialize` and `deserialize` are all that one needs. The engine also looks for these, each optional:

- `bind(context) -> Serde`, called once for each topic or store, for a serde that depends on where it is used;
- `format`, a text that changes when the bytes' meaning does, which the upgrade check compares.

A serde that depends on a service raises `UnavailableError` while that is down.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

T = TypeVar("T")


@runtime_checkable
class Serde(Protocol[T]):
    """Never given `None`: a null key or value bypasses its serde."""

    def serialize(self, obj: T, /) -> bytes: ...

    def deserialize(self, data: bytes, /) -> T: ...


@dataclass(frozen=True)
class SerdeContext:
    """Where a serde is used. For a store, `topic` is the name of its changelog."""

    topic: str
    is_key: bool
    properties: Mapping[str, str] = field(default_factory=dict)
    default: Serde[Any] | None = None
    """What stands for an unstated serde here: `default.key.serde` or `default.value.serde`."""
    internal: bool = False
    """Whether only this application writes and reads the bytes: in a store, its changelog or a repartition topic."""


class NativeSerde(Generic[T]):
    """A serde of our own, which offers the hot path a shortcut.

    A quick function gives what the careful method would, or raises anything at all. The caller then asks the
    method, which copes with the odd input or explains it.
    """

    format: str
    quick_serialize: Callable[[T], bytes]
    quick_deserialize: Callable[[bytes], T]
    exact = False
    """Whether every value is immutable and comes back equal, so that stores need neither check nor copy it."""

    def __repr__(self) -> str:
        return f"<serde {self.format}>"


def bind(serde: Serde[T], context: SerdeContext) -> Serde[T]:
    binder = getattr(serde, "bind", None)
    return serde if binder is None else binder(context)


def format_of(serde: Serde[Any]) -> str:
    stated = getattr(serde, "format", None)
    return stated if isinstance(stated, str) else type(serde).__qualname__

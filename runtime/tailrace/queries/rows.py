"""What a query gives."""

from typing import Generic, TypeVar

from msgspec import Struct

K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)


class Row(Struct, Generic[K_co, V_co], frozen=True):
    key: K_co
    value: V_co
    timestamp: int
    partition: int
    stale: bool
    """Whether it came from a copy that may be behind, which only a query with `stale=True` allows."""


class WindowRow(Row[K_co, V_co], frozen=True):
    """A key's value in one window or session. `start` and `end` are as in `Windowed`."""

    start: int
    end: int

"""The values that users' functions see."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, Final, Generic, TypeAlias, TypeVar

import msgspec

K_co = TypeVar("K_co", covariant=True)
V_co = TypeVar("V_co", covariant=True)

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]


class Record(msgspec.Struct, Generic[K_co, V_co], frozen=True):
    """A key and a value, with a timestamp in epoch milliseconds and Kafka's headers."""

    key: K_co
    value: V_co
    timestamp: int
    headers: Headers = []

    def replace(self, **changes: Any) -> Record[Any, Any]:
        """A copy with some of `key`, `value`, `timestamp` and `headers` changed."""
        return msgspec.structs.replace(self, **changes)


class Windowed(msgspec.Struct, Generic[K_co], frozen=True, order=True):
    """A key within one window. `end` is excluded for time windows, and included for sliding ones and sessions."""

    key: K_co
    start: int
    end: int


class Delete(enum.Enum):
    """The type of `DELETE`."""

    DELETE = "DELETE"

    def __repr__(self) -> str:
        return "DELETE"


DELETE: Final = Delete.DELETE
"""What an aggregator returns to remove its row."""

"""Several partitions of a store, read as one."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tailrace.state.backend import Item, first
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import CommittedRows, ReadOnlyRows
from tailrace.state.schema import StoreSchema
from tailrace.times import UNKNOWN


def combine(schema: StoreSchema, parts: Callable[[], Sequence[LoggedStore]]) -> Any:
    """The typed store over the committed rows of whichever partitions `parts` gives at each read."""
    return schema.layout.view(_CombinedRows(schema, parts))


class _CombinedRows(ReadOnlyRows):
    """A key is looked for in every part, since a custom partitioner or a processor may have put it in any."""

    def __init__(self, schema: StoreSchema, parts: Callable[[], Sequence[LoggedStore]]) -> None:
        self.schema = schema
        self._stores = parts

    def _parts(self) -> list[CommittedRows]:
        return [CommittedRows(store) for store in self._stores()]

    @property
    def time(self) -> int:  # type: ignore[override]
        return max((part.time for part in self._parts()), default=UNKNOWN)

    def get(self, key: bytes) -> bytes | None:
        return next((row for part in self._parts() if (row := part.get(key)) is not None), None)

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return heapq.merge(*(part.scan(low, high, reverse) for part in self._parts()), key=first, reverse=reverse)

    def count(self) -> int:
        return sum(part.count() for part in self._parts())

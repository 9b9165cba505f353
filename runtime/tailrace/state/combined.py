"""Several partitions of a store, read as one."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypeAlias

from tailrace.records import Windowed
from tailrace.state.backend import Item, first
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import Rows
from tailrace.state.schema import StoreSchema
from tailrace.state.session import SessionLayout, SessionStore
from tailrace.state.versioned import VersionedLayout, VersionedStore
from tailrace.state.window import WindowLayout, WindowStore
from tailrace.times import NEVER, UNKNOWN

_Scan: TypeAlias = Iterator[tuple[Windowed[Any], Any]]
_Parts: TypeAlias = Callable[[], Sequence[LoggedStore]]
_AllFor: TypeAlias = Callable[[bytes | None], Sequence[LoggedStore]]


def combine(schema: StoreSchema, parts: _Parts, all_for: _AllFor | None = None) -> Any:
    """The typed store over the committed rows of whichever partitions `parts` gives at each read.

    If those may not be all that there are, a row found in them is an answer, but an absence, a scan or a count is not.
    These are read from `all_for`, which gives every partition that could hold a key (with None, any key), or raises.
    """
    rows, layout = _CombinedRows(schema, parts, all_for), schema.layout
    if isinstance(layout, WindowLayout):
        return _CombinedWindows(rows, layout)
    if isinstance(layout, SessionLayout):
        return _CombinedSessions(rows, layout)
    return _CombinedVersions(rows, layout) if isinstance(layout, VersionedLayout) else layout.view(rows)


class _CombinedRows(Rows):
    """A key is looked for in every part, since a custom partitioner or a processor may have put it in any."""

    def __init__(self, schema: StoreSchema, parts: _Parts, all_for: _AllFor | None) -> None:
        super().__init__(schema.name, schema.keys, schema.values)
        self._parts = parts
        self._all_for = all_for

    def get(self, key: bytes) -> bytes | None:
        row: bytes | None = self.find(key, lambda store: store.committed.get(key))
        return row

    @property
    def time(self) -> int:
        return max((store.committed.time for store in self._whole(None)), default=UNKNOWN)

    @property
    def furthest(self) -> int:
        return max((store.committed.furthest for store in self._whole(None)), default=UNKNOWN)

    def row(self, key: bytes, /) -> bytes | None:
        row: bytes | None = _found(store.committed.row(key) for store in self._whole(None))
        return row

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        scans = (store.committed.scan(low, high, reverse) for store in self._whole(None))
        return heapq.merge(*scans, key=first, reverse=reverse)

    def count(self) -> int:
        return sum(store.committed.count() for store in self._whole(None))

    def find(self, key: bytes, read: Callable[[LoggedStore], Any]) -> Any:
        found = _found(map(read, self._parts()))
        if found is None and self._all_for is not None:
            return _found(map(read, self._all_for(key)))
        return found

    def views(self, key: bytes | None = None) -> list[Any]:
        """For reads that depend on time. Each partition has its own, so what has expired in one has not in another."""
        return [store.reader() for store in self._whole(key)]

    def _whole(self, key: bytes | None) -> Sequence[LoggedStore]:
        return self._parts() if self._all_for is None else self._all_for(key)

    def by_key_and_time(self, scans: Iterable[_Scan], reverse: bool = False) -> _Scan:
        def place(item: tuple[Windowed[Any], Any]) -> tuple[bytes, int, int]:
            return self.encode_key(item[0].key), item[0].end, item[0].start

        return heapq.merge(*scans, key=place, reverse=reverse)


def _found(answers: Iterable[Any]) -> Any:
    return next((answer for answer in answers if answer is not None), None)


class _CombinedWindows(WindowStore[Any, Any]):
    _rows: _CombinedRows

    def get(self, key: Any, start: int | datetime) -> Any:
        return self._rows.find(self._rows.encode_key(key), lambda store: store.reader().get(key, start))

    def fetch(self, key: Any, lo: int | datetime = 0, hi: int | datetime = NEVER, reverse: bool = False) -> _Scan:
        views = self._rows.views(self._rows.encode_key(key))
        return self._rows.by_key_and_time((view.fetch(key, lo, hi, reverse) for view in views), reverse)

    def all(self, lo: int | datetime = 0, hi: int | datetime = NEVER, reverse: bool = False) -> _Scan:
        return self._rows.by_key_and_time((view.all(lo, hi, reverse) for view in self._rows.views()), reverse)


class _CombinedSessions(SessionStore[Any, Any]):
    _rows: _CombinedRows

    def find(self, key: Any, earliest_end: int | datetime, latest_start: int | datetime) -> _Scan:
        views = self._rows.views(self._rows.encode_key(key))
        return self._rows.by_key_and_time(view.find(key, earliest_end, latest_start) for view in views)

    def all(self) -> _Scan:
        return self._rows.by_key_and_time(view.all() for view in self._rows.views())


class _CombinedVersions(VersionedStore[Any, Any]):
    _rows: _CombinedRows

    def get(self, key: Any, as_of: int | datetime | None = None) -> Any:
        return self._rows.find(self._rows.encode_key(key), lambda store: store.reader().get(key, as_of))

"""How a join reads a table. One with no store of its own is worked out again from the tables before it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from tailrace.errors import ProcessingError
from tailrace.processors.code import Code, Names
from tailrace.processors.copying import row_reader
from tailrace.processors.oldest_rows import backlog_of
from tailrace.processors.originals import row_offerer
from tailrace.processors.step import Step
from tailrace.records import Windowed
from tailrace.state.cache import Row
from tailrace.state.keys import TIME_BYTES, time_at
from tailrace.state.logged import LoggedStore
from tailrace.state.segments import SegmentedLayout
from tailrace.state.session import END_AND_START, SessionLayout
from tailrace.state.versioned import VersionedLayout
from tailrace.state.window import window_suffix
from tailrace.times import UNKNOWN

Read: TypeAlias = Callable[[Any, int], Row]
"""Takes a key, and the time as of which to read a versioned table: `NEVER` for its newest version.

The row's value is the caller's own. It is `None` if there is no such row, and `data` is `None` too if no store holds
the value as it is.
"""

NO_ROW: Final = Row(None, UNKNOWN, None)


class Lookup:
    @property
    def stores(self) -> tuple[str, ...]:
        """Those that a step must be connected to in order to use it."""
        raise NotImplementedError

    def bind(self, step: Step) -> Read:
        raise NotImplementedError

    def bind_for_stream(self, step: Step) -> Read:
        """For a join whose records may be a backlog that is older than the table."""
        read, backlog = self.bind(step), backlog_of(step)
        return read if backlog is None else backlog.around_table(read)

    def offerer(self, step: Step) -> Callable[[Any, bytes | None], None] | None:
        """What a join calls with a row's value and data, if its function has returned that very value."""
        return row_offerer(step.context.in_hand, (step.store(name).schema.values for name in self.stores))

    def inline(self, step: Step, code: Code, record: Names) -> tuple[str, str]:
        """Code for the value of the record's key as of its timestamp, and for the row's data."""
        read = code.constant("read", self.bind_for_stream(step))
        row = code.assign("row", f"{read}({record.key}, {record.timestamp})")
        return f"{row}.value", f"{row}.data"


@dataclass(frozen=True)
class InStore(Lookup):
    store: str

    @property
    def stores(self) -> tuple[str, ...]:
        return (self.store,)

    def _or_oldest(self, step: Step, read: Read) -> Read:
        backlog = backlog_of(step)
        return read if backlog is None else backlog.around_store(self.store, read)


class ByKey(InStore):
    def bind(self, step: Step) -> Read:
        store = step.store(self.store)
        encode, cached, own = store.schema.keys.encode_present, store.cache.row, row_reader(store.schema.values)

        def read(key: Any, _as_of: int) -> Row:
            row = cached(encode(key))
            return Row(own(row), row.timestamp, row.data)

        return self._or_oldest(step, read)

    def inline(self, step: Step, code: Code, record: Names) -> tuple[str, str]:
        if backlog_of(step) is not None:
            return super().inline(step, code, record)
        store = step.store(self.store)
        cache, key = code.constant("cache", store.cache), code.encode_key(store.schema.keys, record)
        code.line(f"{cache}.lookups += 1")
        row = code.assign("row", f"{code.constant('cached', store.cache.young.get)}({key}) or {cache}.load({key})")
        return code.own_value(store.values, row), f"{row}.data"


class ByVersion(InStore):
    def bind(self, step: Step) -> Read:
        store = step.store(self.store)
        layout = store.schema.layout
        if not isinstance(layout, VersionedLayout):  # a scratch copy, which has one row for each key
            return ByKey(self.store).bind(step)
        own = row_reader(store.schema.values)

        def read(key: Any, as_of: int) -> Row:
            row_key = store.encode_key(key)
            newest = store.cache.row(row_key)
            if as_of >= (layout.deleted_at(store.local, row_key) if newest.data is None else newest.timestamp):
                return Row(own(newest), newest.timestamp, newest.data)
            return _decoded(store, layout.older_version(store, row_key, as_of))

        return self._or_oldest(step, read)


class ByWindow(InStore):
    def bind(self, step: Step) -> Read:
        store = step.store(self.store)
        layout = store.schema.layout
        assert isinstance(layout, SegmentedLayout)
        sessions = isinstance(layout, SessionLayout)

        def read(key: Any, _as_of: int) -> Row:
            if not isinstance(key, Windowed):
                raise ProcessingError(f"the keys of table {self.store} are Windowed, but this is {type(key).__name__}")
            if (key.end if sessions else key.start) < layout.oldest_visible(store.time):
                return NO_ROW
            suffix = END_AND_START.pack(key.end, key.start) if sessions else window_suffix(key.start)
            row = _decoded(store, store.get(store.encode_key(key.key) + suffix))
            return Row(row.value, key.end, row.data) if sessions and row is not NO_ROW else row

        return read


@dataclass(frozen=True)
class Derived(Lookup):
    parent: Lookup
    function: Callable[..., Any]

    @property
    def stores(self) -> tuple[str, ...]:
        return self.parent.stores


@dataclass(frozen=True)
class Filtered(Derived):
    keep: bool = True

    def bind(self, step: Step) -> Read:
        parent, predicate, keep = self.parent.bind(step), self.function, self.keep

        def read(key: Any, as_of: int) -> Row:
            row = parent(key, as_of)
            return row if row.value is not None and bool(predicate(key, row.value)) is keep else NO_ROW

        return read


class Mapped(Derived):
    def bind(self, step: Step) -> Read:
        parent, mapper = self.parent.bind(step), self.function

        def read(key: Any, as_of: int) -> Row:
            row = parent(key, as_of)
            value = None if row.value is None else mapper(row.value)
            return NO_ROW if value is None else Row(value, row.timestamp, None)

        return read


def _decoded(store: LoggedStore, row: bytes | None) -> Row:
    return NO_ROW if row is None else Row(store.decode_value(row), time_at(row), row[TIME_BYTES:])

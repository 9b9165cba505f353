"""How a backlog joins a table whose topic cannot tell what a row was at the backlog's time.

That is so if the topic is compacted, or if the record is older than the topic's first. A record that is also older than
its key's oldest row then joins that row. The table itself still goes by time, and so has not got there yet. The oldest
rows are therefore read ahead, into scratch copies of its stores: see `engine/task/oldest_rows.py`.

A join's backlog begins at its first start, or after an outage in which a table's topic was compacted. It ends with the
first record that is as late as all that its tables had then. Until then that time is committed as a mark, so whoever
runs the task next reads the same rows ahead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tailrace.processors.clocks import Clock
from tailrace.processors.context import Forward
from tailrace.processors.copying import row_reader
from tailrace.processors.lasting import Lasting, Position
from tailrace.processors.operator import Operator
from tailrace.processors.step import Step
from tailrace.state.cache import Row
from tailrace.state.logged import LoggedStore
from tailrace.times import NEVER, UNKNOWN

Read: TypeAlias = Callable[[Any, int], Row]


def backlog_mark(join: str) -> str:
    return f"{join} backlog"


class OldestCopy(NamedTuple):
    store: LoggedStore
    tells_from: int
    """The time from which the table's topics tell what a row was."""


class OldestRows:
    """A task's scratch copies, by the names of their stores. They are dropped once every backlog has been committed."""

    def __init__(self) -> None:
        self.copies: Mapping[str, OldestCopy] = {}
        self._backlogs: dict[str, Backlog] = {}
        self._drop: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, lasting: Lasting) -> OldestRows:
        return lasting.once("oldest rows", cls)

    def fill(self, lasting: Lasting, copies: Mapping[str, OldestCopy], drop: Callable[[], None]) -> None:
        self.copies, self._drop = copies, drop
        lasting.follow(self)

    def backlog(self, step: Step) -> Backlog | None:
        """None unless the step is a join that is still within its backlog."""
        if self.copies and step.name not in self._backlogs:
            end = step.clock(backlog_mark(step.name))
            if end.time != UNKNOWN:
                self._backlogs[step.name] = Backlog(step, end, self.copies)
        return self._backlogs.get(step.name)

    def commit(self, position: Position) -> None:
        if self._backlogs and all(backlog.is_over for backlog in self._backlogs.values()):
            self.close()

    def roll_back(self) -> None:
        self._backlogs = {}

    def close(self) -> None:
        if self.copies:
            self.copies = {}
            self._drop()


class Backlog:
    """One join's, in one attempt."""

    def __init__(self, step: Step, end: Clock, copies: Mapping[str, OldestCopy]) -> None:
        self._clocks, self._end, self._copies = step.context.clocks, end, copies
        self._timestamp = NEVER  # of the record that is being joined

    @property
    def is_over(self) -> bool:
        return self._end.time == UNKNOWN

    def around_table(self, read: Read) -> Read:
        """`read` is the whole table's, which need not pass the record's time on to each of its stores."""

        def noting_time(key: Any, timestamp: int) -> Row:
            if self._clocks.allowed(timestamp) >= self._end.time:
                self._end.time = UNKNOWN
            self._timestamp = NEVER if self.is_over or timestamp == UNKNOWN else timestamp
            return read(key, timestamp)

        return noting_time

    def around_store(self, name: str, read: Read) -> Read:
        if name not in self._copies:
            return read
        store, tells_from = self._copies[name]
        own = row_reader(store.schema.values)

        def oldest_first(key: Any, as_of: int) -> Row:
            row = read(key, as_of)
            # After an outage, the table itself may have a row that is older than any which its topic still has.
            if self._timestamp < tells_from and (row.data is None or self._timestamp < row.timestamp):
                oldest = store.cache.row(store.encode_key(key))
                if self._timestamp < oldest.timestamp:
                    return Row(own(oldest), oldest.timestamp, oldest.data)
            return row

        return oldest_first


def backlog_of(step: Step) -> Backlog | None:
    return OldestRows.of(step.context.lasting).backlog(step)


@dataclass
class KeepOldest(Operator):
    """Stands in for `Materialize` while the copies are filled."""

    store: str
    takes_changes: bool

    gives_changes = True

    def bind(self, step: Step) -> Forward:
        store, forward = step.store(self.store), step.forward()
        lend = step.lender(store.schema.values)

        def keep(key: Any, value: Any, timestamp: int) -> None:
            if key is None or value is None:
                return
            row_key = store.encode_key(key)
            row = store.cache.row(row_key)
            if row.data is None or timestamp < row.timestamp:
                old = row.value
                forward(key, lend(store.cache.write(row_key, value, timestamp)), old, timestamp)

        return (lambda key, new, _old, timestamp: keep(key, new, timestamp)) if self.takes_changes else keep

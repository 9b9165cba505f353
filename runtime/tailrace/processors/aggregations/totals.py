"""The running totals of an aggregation, keyed by bytes: what plain and time-windowed aggregations share.

Where the topology allows, a total stays decoded and is changed in place, and is encoded, logged and forwarded once
a commit. Otherwise each update is written through at once, on a fresh copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final, TypeAlias

from tailrace.errors import ProcessingError
from tailrace.processors.code import Code, Names
from tailrace.processors.copying import private_copy, row_reader
from tailrace.processors.step import Step
from tailrace.records import DELETE, Windowed
from tailrace.state.cache import DECODED_GROWTH, Row
from tailrace.state.keys import unpack_time
from tailrace.state.layout import ChangelogRecord
from tailrace.state.logged import LOG_PIECE, LoggedStore
from tailrace.state.window import WindowLayout

_WINDOW_SUFFIX = WindowLayout.suffix_bytes

Combine: TypeAlias = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Combiner:
    """How a record joins a total."""

    initializer: Callable[[], Any] | None
    aggregator: Callable[..., Any]

    @property
    def uses_value(self) -> bool:
        return True

    def functions(self) -> tuple[Callable[[Any, Any], Any], Combine]:
        """A function of the key and value for a row's first record, and one that also takes the total."""
        initializer = self.initializer
        add = self.aggregator
        assert initializer is not None
        return lambda key, value: add(key, value, initializer()), add

    def expression(self, code: Code, key: str, value: str, total: str) -> str:
        """The second of those functions, as fused code."""
        return f"{code.constant('aggregator', self.functions()[1])}({key}, {value}, {total})"


class Reducer(Combiner):
    """It has no initializer: the first value is the total. Its function takes the total first, and no key."""

    def functions(self) -> tuple[Callable[[Any, Any], Any], Combine]:
        reduce = self.aggregator

        def first(_key: Any, value: Any) -> Any:
            # The value may be an object that the user's code keeps, and the reducer may change its total in place.
            return DELETE if value is None else private_copy(value)

        return first, lambda _key, value, total: reduce(total, value)

    def expression(self, code: Code, key: str, value: str, total: str) -> str:
        return f"{code.constant('reducer', self.aggregator)}({total}, {value})"


class Counting(Combiner):
    """It adds one, or if it is `SUM` the record's value."""

    @property
    def uses_value(self) -> bool:
        return False

    def functions(self) -> tuple[Callable[[Any, Any], Any], Combine]:
        return lambda key, value: self.aggregator(key, value, 0), self.aggregator

    def expression(self, code: Code, key: str, value: str, total: str) -> str:
        return f"{total} + {value if self is SUM else 1}"


COUNT: Final = Counting(int, lambda _key, _value, total: total + 1)
SUM: Final = Counting(int, lambda _key, weight, total: total + weight)


def settled(total: Any) -> Any:
    """What to store for an aggregator's result: `None` removes the row."""
    if total is None:
        raise ProcessingError("the aggregator returned None: return the total, or DELETE to remove the row")
    return None if total is DELETE else total


class Totals:
    """One step's totals within one task. With `window_ms`, a row's key is the record's, and then a window's suffix."""

    def __init__(
        self, step: Step, store: LoggedStore, combiner: Combiner, *, forwards: bool, window_ms: int | None = None
    ) -> None:
        self._step, self._store, self._combiner = step, store, combiner
        self._forwards, self._window_ms = forwards and bool(step.children), window_ms
        self._first, self._add = combiner.functions()
        self._changed: dict[bytes, Row] = {}
        if step.traits.folds:
            self._flush_rows = self._fuse_flush()
            step.context.folded.append(self._changed)
            step.at_flush(self.settle)
        else:
            self._update = self._writing_through()

    def update(self, code: Code, row_key: str, record: Names) -> None:
        """Writes the code that adds a record to a row."""
        code.note_effect()
        if not self._step.traits.folds:
            code.line(f"{code.constant('update', self._update)}({row_key}, {record})")
            return
        cache, changed = self._store.cache, code.constant("changed", self._changed)
        key, value, timestamp = record.key, record.value, record.timestamp
        row, total = code.variable("row"), code.variable("total")
        cached = (
            f"{code.constant('cached', cache.young)}.get({row_key}) or {code.constant('load', cache.load)}({row_key})"
        )
        # Taken out and put back, so that keys leave in the order of their last updates.
        code.line(f"{row} = {changed}[{row_key}] = {changed}.pop({row_key}, None) or {cached}")
        code.line(f"{code.constant('cache', cache)}.lookups += 1")
        code.line(f"{total} = {row}.value")
        with code.block(f"if {total} is None"):
            code.line(f"{total} = {code.constant('first', self._first)}({key}, {value})")
            code.line(f"{row}.timestamp = {timestamp}")
        with code.block("else"):
            code.line(f"{total} = {self._combiner.expression(code, key, value, total)}")
            with code.block(f"if {timestamp} > {row}.timestamp"):
                code.line(f"{row}.timestamp = {timestamp}")
        if not isinstance(self._combiner, Counting):
            with code.block(f"if {total} is None or {total} is {code.constant('delete', DELETE)}"):
                code.line(f"{total} = {code.constant('settled', settled)}({total})")
        code.line(f"{row}.value, {row}.key, {row}.headers = {total}, {key}, in_hand.headers")

    def settle(self) -> None:
        """Stores and forwards all that has been held back."""
        in_hand, rows = self._step.context.in_hand, iter(self._changed.items())
        at_hand = in_hand.headers
        for _ in range(0, len(self._changed), LOG_PIECE):
            changes: list[ChangelogRecord] = []
            growth = self._flush_rows(islice(rows, LOG_PIECE), changes.append)
            self._store.write_back(changes)
            self._store.cache.charge(DECODED_GROWTH * growth)
        in_hand.headers = at_hand
        self._changed.clear()

    def _fuse_flush(self) -> Callable[[Iterable[tuple[bytes, Row]], Callable[[ChangelogRecord], None]], int]:
        """The loop over the changed rows, with the steps after it. It returns how much their bytes have grown."""
        step, keys, values = self._step, self._store.schema.keys, self._store.schema.values
        code = Code(step, "changed, log")
        code.line("growth = 0")
        with code.block("for row_key, row in changed"):
            code.line("total, stored, timestamp = row.value, row.data, row.timestamp")
            data, copy = code.round_trip(values, "total")
            code.line(f"row.data = {data}")
            code.line(f"growth += len({data} or b'') - len(stored or b'')")
            code.line(f"log((row_key, {data}, timestamp))")
            if self._forwards:
                code.line("key, in_hand.headers = row.key, row.headers")
                old = code.decode(values, "stored", "old") if step.traits.gives_old else "None"
                record = Names("key", copy, "timestamp", old, ("row_key", keys), (data, values))
                if self._window_ms is not None:
                    code.line(f"(start,) = {code.constant('unpack', unpack_time)}(row_key, {-_WINDOW_SUFFIX})")
                    window = f"{code.constant('windowed', Windowed)}(key, start, start + {self._window_ms})"
                    record = record.with_key(code.assign("key", window))
                step.inline_children(code, record)
            code.line("row.key = row.headers = None")
        code.line("return growth")
        return code.build()

    def _writing_through(self) -> Callable[[bytes, Any, Any, int], None]:
        first, add, window_ms = self._first, self._add, self._window_ms
        cache, values = self._store.cache, self._store.schema.values
        forward = self._step.forward() if self._forwards else None
        own, lend = row_reader(values), self._step.lender(values)

        def update(row_key: bytes, key: Any, value: Any, timestamp: int) -> None:
            row = cache.row(row_key)
            if row.data is None:
                total = first(key, value)
            else:
                total = add(key, value, own(row))
                timestamp = max(timestamp, row.timestamp)
            old = row.value
            written = cache.write(row_key, settled(total), timestamp)
            if forward is not None:
                if window_ms is not None:
                    (start,) = unpack_time(row_key, -_WINDOW_SUFFIX)
                    key = Windowed(key, start, start + window_ms)
                forward(key, lend(written), old, timestamp)

        return update

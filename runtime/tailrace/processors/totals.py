"""The running totals of an aggregation, keyed by bytes: what plain and time-windowed aggregations share.

Where the topology allows, a total stays decoded and is changed in place, and is encoded, logged and forwarded once
a commit. Otherwise each update is written through at once, on a fresh copy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from tailrace.errors import ProcessingError
from tailrace.processors.operator import Forward
from tailrace.processors.step import Step
from tailrace.records import DELETE
from tailrace.state.cache import DECODED_GROWTH, Row
from tailrace.state.layout import Change
from tailrace.state.logged import LoggedStore

Update: TypeAlias = Callable[[bytes, Any, Any, int], None]
"""Takes a row's key as bytes, then the record: key, value and timestamp."""
Combine: TypeAlias = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Combiner:
    """How a record joins a total."""

    initializer: Callable[[], Any] | None
    aggregator: Callable[..., Any]

    def bind(self, step: Step) -> tuple[Callable[[Any, Any], Any], Combine]:
        """A function of the key and value for a row's first record, and one that also takes the total."""
        initializer = self.initializer
        add = self.aggregator if self in (COUNT, SUM) else step.user(self.aggregator, may_change=2)
        assert initializer is not None
        return lambda key, value: add(key, value, initializer()), add


class Reducer(Combiner):
    """It has no initializer: the first value is the total. Its function takes the total first, and no key."""

    def bind(self, step: Step) -> tuple[Callable[[Any, Any], Any], Combine]:
        reduce: Callable[..., Any] = step.user(self.aggregator, may_change=0)
        return lambda _key, value: DELETE if value is None else value, lambda _key, value, total: reduce(total, value)


COUNT: Final = Combiner(int, lambda _key, _value, total: total + 1)
SUM: Final = Combiner(int, lambda _key, weight, total: total + weight)


def settled(total: Any) -> Any:
    """What to store for an aggregator's result: `None` removes the row."""
    if total is None:
        raise ProcessingError("the aggregator returned None: return the total, or DELETE to remove the row")
    return None if total is DELETE else total


def updater(
    step: Step,
    store: LoggedStore,
    combiner: Combiner,
    forward: Forward | None,
    result_key: Callable[[bytes, Any], Any] | None = None,
) -> tuple[Update, Callable[[], None]]:
    """The function that takes records, and one that puts whatever it has held back in the store.

    `result_key` makes the key to forward from the row's bytes and the record's key, if it is not the latter.
    """
    if step.traits.folds:
        return _folding(step, store, combiner, forward, result_key)
    first, add = combiner.bind(step)
    cache, values = store.cache, store.schema.values

    def update(row_key: bytes, key: Any, value: Any, timestamp: int) -> None:
        row = cache.row(row_key)
        if row.data is None:
            total = first(key, value)
        else:
            total = add(key, value, row.value if values.exact else values.decode(row.data))
            timestamp = max(timestamp, row.timestamp)
        new = cache.write(row_key, settled(total), timestamp)
        if forward is not None:
            forward(key if result_key is None else result_key(row_key, key), new, row.value, timestamp)

    return update, lambda: None


def _folding(
    step: Step,
    store: LoggedStore,
    combiner: Combiner,
    forward: Forward | None,
    result_key: Callable[[bytes, Any], Any] | None,
) -> tuple[Update, Callable[[], None]]:
    first, add = combiner.bind(step)
    context, cache, values = step.context, store.cache, store.schema.values
    shares_input, gives_old = step.traits.shares_input, step.traits.gives_old
    changed: dict[bytes, Row] = {}
    take: Callable[[bytes, None], Row | None] = changed.pop
    cached, load = cache.young.get, cache.load
    updates = 0

    def update(row_key: bytes, key: Any, value: Any, timestamp: int) -> None:
        nonlocal updates
        updates += 1
        # Taken out and put back, so that keys leave in the order of their last updates.
        row = changed[row_key] = take(row_key, None) or cached(row_key) or load(row_key)
        total = row.value
        if total is None:
            total = first(key, value)
            row.timestamp = timestamp
        else:
            total = add(key, value, total)
            if timestamp > row.timestamp:
                row.timestamp = timestamp
        if total is None or total is DELETE:
            total = settled(total)
        elif shares_input and total is value:
            total = values.copy(total)
        row.value = total
        row.key = key
        row.headers = context.headers

    def flush() -> None:
        nonlocal updates
        changes: list[Change] = []
        round_trip, growth, at_hand = values.round_trip, 0, context.headers
        for row_key, row in changed.items():
            old_data, data, copy = row.data, None, None
            if row.value is not None:
                data, copy = round_trip(row.value)
                growth += len(data)
            if old_data is not None:
                growth -= len(old_data)
            row.data = data
            changes.append((row_key, data, row.timestamp))
            if forward is not None:
                context.headers = row.headers
                key = row.key if result_key is None else result_key(row_key, row.key)
                forward(key, copy, values.decode(old_data) if gives_old else None, row.timestamp)
            row.key = row.headers = None
        store.record_all(changes)
        cache.charge(DECODED_GROWTH * growth)
        cache.lookups += updates
        updates, context.headers = 0, at_hand
        changed.clear()

    context.folded.append(changed)
    step.at_flush(flush)
    return update, flush

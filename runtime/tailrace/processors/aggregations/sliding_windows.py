"""Sliding windows: one for each distinct set of a key's records that lie within `difference` of one another.

A record at t makes the window [t - d, t] that it ends, or [0, d] if t < d. It also makes [t + 1, t + 1 + d], the first
without it, but only once that holds a record. No records are kept: a new window's total is that of a neighbour with
the same records, and a row's timestamp, the latest of its records, is what tells which records a window holds.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tailrace.processors.aggregations.kept_values import ChosenValues
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.context import Forward
from tailrace.processors.copying import private_copy
from tailrace.processors.step import Step
from tailrace.records import Windowed
from tailrace.state.keys import TIME_BYTES, time_at
from tailrace.state.window import WindowLayout, window_suffix
from tailrace.windows import SlidingWindows


class _Total(NamedTuple):
    data: bytes
    latest: int


class _WindowUpdate(NamedTuple):
    start: int
    base: _Total | None
    adds_record: bool = True


def _changes(existing: dict[int, _Total], at: int, size: int) -> list[_WindowUpdate]:
    """The windows that a record at `at` updates or makes, given those that start in [at - 2 size, at + 1].

    They come in Java's order, which differs for a record in the first window after the epoch.
    """
    own = max(0, at - size)
    holding = [_WindowUpdate(start, total) for start, total in sorted(existing.items()) if own <= start <= at]

    previous = max((total.latest for total in existing.values() if total.latest < at), default=-1)
    after_previous = [_WindowUpdate(previous + 1, None)] if previous >= own and previous + 1 not in existing else []

    # Before this record, its own window would hold what the last window that ends before it does.
    earlier = max((start for start in existing if start < own), default=None)
    base = None if earlier is None or existing[earlier].latest < own else existing[earlier]
    ending = [] if own in existing else [_WindowUpdate(own, base)]

    # The window after it holds what the last window that starts at or before it does, if that has anything later.
    last = holding[-1].base if holding else None
    needs_next = last is not None and last.latest > at and at + 1 not in existing
    following = [_WindowUpdate(at + 1, last, adds_record=False)] if needs_next else []

    if at >= size:
        return [*reversed(holding), *after_previous, *ending, *following]
    first = ending or [holding.pop(0)]
    return [*holding, *following, *after_previous, *first]


class SlidingAggregate(WindowAggregate[SlidingWindows]):
    @classmethod
    def layout(cls, windows: SlidingWindows, retention_ms: int, *, on_close: bool) -> WindowLayout:
        # A late record looks two windows back from the oldest time that is still taken.
        linger = windows.size_ms + 2
        return WindowLayout(windows.size_ms, retention_ms, shape=windows.shape, linger_ms=linger, indexed=on_close)

    @property
    def lifetime_ms(self) -> int:
        return self.windows.size_ms + self.windows.grace_ms

    def bounds(self, row_key: bytes) -> tuple[int, int]:
        start = time_at(row_key, len(row_key) - WindowLayout.suffix_bytes)
        return start, start + self.windows.size_ms

    def bind(self, step: Step) -> Forward:
        store = step.store(self.store)
        layout, keys, values = store.schema.layout, store.schema.keys, store.schema.values
        assert isinstance(layout, WindowLayout)
        size, lifetime = self.windows.size_ms, self.lifetime_ms
        chosen, in_hand = ChosenValues.of(step, values, self.rule), step.context.in_hand
        update = self.rule.function(step) if chosen is None else chosen.update
        announce, drop_late, gives_old = self.announcer(step), self.dropper(step), step.traits.gives_old
        clock, close = self.clock(step, store, lambda: None)
        earliest, drops, advance = self.earliest_open(step), step.drops, self.advancer(step).advance

        def aggregate(key: Any, value: Any, timestamp: int) -> None:
            if key is None or value is None:
                step.drop("null_key" if key is None else "null_value")
                return
            encoded = keys.encode_present(key)
            read_from = in_hand.original[1] if value is in_hand.original[0] else None
            drops.records += 1
            if timestamp > clock.time:
                advance(timestamp)
            oldest_open = max(clock.time - lifetime, earliest)
            if timestamp < oldest_open:
                drop_late(key, value, timestamp)
                return
            if max(timestamp - size, 0) < oldest_open:
                step.note_partly_late(clock.time - timestamp)
                step.context.pieces.finish_before((step.name,))  # it changes closed windows, which may be owed
            close()
            existing = {
                layout.time_of(row_key): _Total(row[TIME_BYTES:], time_at(row))
                for row_key, row in layout.of_key(store.local, encoded, timestamp - 2 * size, timestamp + 1)
            }
            for change in _changes(existing, timestamp, size):
                own = private_copy(value) if self.uses_value else value
                is_open = change.start >= oldest_open
                apply(
                    encoded, private_copy(key), own, read_from, timestamp, change, existing.get(change.start), is_open
                )

        def apply(
            encoded: bytes,
            key: Any,
            value: Any,
            read_from: bytes | None,
            timestamp: int,
            change: _WindowUpdate,
            old: _Total | None,
            is_open: bool,
        ) -> None:
            start, base, adds_record = change
            original = None if base is None else base.data
            total = former = values.decode(original)
            if adds_record:
                total = update(key, value, former)
                if chosen is not None:
                    original = chosen.original(total, value, read_from, [(former, original)])
            latest = timestamp if base is None else max(timestamp, base.latest)
            if total is None:
                data = new = None
            elif chosen is None:
                data, new = values.round_trip(total)
            else:
                data, new = chosen.originals.round_trip_from(total, original)
                chosen.originals.offer(new, data)
            # A closed window is kept up to date in silence, since open ones may yet be made from it.
            store.put(row_key := encoded + window_suffix(start), data, latest)
            if announce is not None and is_open:
                before = values.decode(old.data) if gives_old and old is not None else None
                announce(Windowed(key, start, start + size), new, before, latest, row_key, data)

        return aggregate

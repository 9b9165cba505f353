"""Stream-stream joins. Each side is a step that keeps its own records for a while and searches the other's.

T is the latest timestamp that either side has seen. In a left or outer join, a record with no partner waits until T is
past its window and the grace, and only then is given out alone. So a record that finds a partner in time never also
appears without one.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.processors.holding import follow_idle_time
from tailrace.processors.operator import Forward, Operator
from tailrace.processors.step import Step
from tailrace.state.held import UnmatchedLayout
from tailrace.state.join_side import JoinSide
from tailrace.state.keys import TIME_BYTES
from tailrace.state.logged import LoggedStore
from tailrace.windows import JoinWindows

LEFT, RIGHT = UnmatchedLayout.LEFT, UnmatchedLayout.RIGHT


@dataclass(frozen=True)
class StreamJoin:
    """What the two sides share."""

    joiner: Callable[[Any, Any], Any]
    windows: JoinWindows
    stores: dict[int, str]
    kept_alone: frozenset[int]
    """The sides whose records are given out even with no partner."""
    unmatched_store: str | None

    def reach(self, side: int) -> tuple[int, int]:
        """How far back, and how far ahead, a record of that side finds partners."""
        before, after = self.windows.before_ms, self.windows.after_ms
        return (before, after) if side == LEFT else (after, before)


@dataclass
class StreamJoinSide(Operator):
    join: StreamJoin
    side: int
    as_read: bool
    """Whether its values are just as their serde read them, and so are sure to come back equal from the store."""

    def __post_init__(self) -> None:
        self.joins_null_keys = bool(self.join.kept_alone)

    @property
    def holds_ms(self) -> int:
        waits = self.side in self.join.kept_alone
        return max(0, self.join.reach(self.side)[1]) + self.join.windows.grace_ms + 1 if waits else 0

    def bind(self, step: Step) -> Forward:
        join, side, is_left = self.join, self.side, self.side == LEFT
        other_side = RIGHT if is_left else LEFT
        own, other = step.store(join.stores[side]), step.store(join.stores[other_side])
        clock, (back, ahead) = step.clock(f"{join.stores[LEFT]} time"), join.reach(side)
        sequence = step.clock(f"{own.schema.name} sequence")
        mine, theirs = (step.context.once(store, partial(JoinSide, store)) for store in (own, other))
        joiner, forward = step.user(join.joiner), step.forward()
        quick_key = own.schema.keys.quick_encode
        encode = own.schema.values.quick_encode if self.as_read else own.encode_value
        quick_decode, decode = other.schema.values.quick_decode, other.schema.values.decode
        unmatched = None if join.unmatched_store is None else _Unmatched(step, join, step.store(join.unmatched_store))
        if unmatched is not None and is_left:
            follow_idle_time(step, clock, lambda: unmatched.release(clock.time))
        waiting = unmatched if side in join.kept_alone else None
        awaited = unmatched if other_side in join.kept_alone else None

        def take(key: Any, value: Any, timestamp: int) -> None:
            if timestamp > clock.time:
                clock.time = timestamp
            if key is None or value is None:
                if value is not None and waiting is not None:
                    waiting.give_alone(side, None, value, timestamp)
                else:
                    step.drop("null_key" if key is None else "null_value")
                    if key is not None:  # it uses up a number in Java, whose changelog keys ours are
                        sequence.time = sequence.time + 1 or 1
                return
            data: Any
            try:
                encoded, data = quick_key(key), encode(value)
            except Exception:
                encoded, data = own.encode_key(key), own.encode_value(value)
            if unmatched is not None and timestamp == clock.time:
                unmatched.release(timestamp)
            partners = theirs.find(encoded, timestamp - back, timestamp + ahead)
            for time, _, stored in partners:
                if awaited is not None:
                    awaited.forget(other_side, encoded, time, timestamp)
                try:
                    partner = quick_decode(stored)
                except Exception:
                    partner = decode(stored)
                joined = joiner(value, partner) if is_left else joiner(partner, value)
                forward(key, joined, time if time > timestamp else timestamp)
            if not partners:
                if waiting is None:
                    if mine.has_expired(timestamp):
                        step.drop("late")
                elif timestamp + ahead < clock.time:
                    waiting.give_alone(side, key, value, timestamp)
                else:
                    waiting.add(side, encoded, data, timestamp)
            sequence.time = mine.add(encoded, data, timestamp, sequence.time + 1 or 1)

        return take


class _Unmatched:
    """The records of both sides that wait for a partner."""

    def __init__(self, step: Step, join: StreamJoin, store: LoggedStore) -> None:
        self._step, self._store = step, store
        self._joiner, self._forward = step.user(join.joiner), step.forward()
        self._values = {side: step.store(name).schema.values for side, name in join.stores.items()}
        self._waits = [(store.indexes[side], join.reach(side)[1] + join.windows.grace_ms) for side in join.kept_alone]

    def add(self, side: int, key: bytes, value: bytes, timestamp: int) -> None:
        row_key = UnmatchedLayout.key(timestamp, side, key)
        row = self._store.get(row_key)
        values = UnmatchedLayout.appended(None if row is None else row[TIME_BYTES:], side, value)
        self._store.record(row_key, values, timestamp)

    def forget(self, side: int, key: bytes, timestamp: int, now: int) -> None:
        row_key = UnmatchedLayout.key(timestamp, side, key)
        if self._store.get(row_key) is not None:
            self._store.record(row_key, None, now)

    def give_alone(self, side: int, key: Any, value: Any, timestamp: int) -> None:
        self._forward(key, self._joiner(value, None) if side == LEFT else self._joiner(None, value), timestamp)

    def release(self, now: int) -> None:
        due = [index.take(now - wait - 1) for index, wait in self._waits if index.next_due < now - wait]
        if not due:
            return
        store = self._store
        for timestamp, row_key in heapq.merge(*due):
            row = store.get(row_key)
            assert row is not None
            store.record(row_key, None, now)
            side, encoded = UnmatchedLayout.side_and_user_key(row_key)
            key = store.schema.keys.decode(encoded)
            for data in UnmatchedLayout.items(row[TIME_BYTES:]):
                value = self._values[side].decode(data)
                self._step.attempt(key, value, timestamp, self.give_alone, side, key, value, timestamp)

"""Stream-stream joins. Each side is a step that keeps its own records for a while and searches the other's.

T is the latest timestamp that either side has seen. In a left or outer join, a record with no partner waits until T is
past its window and the grace, and only then is given out alone. So a record that finds a partner in time never also
appears without one.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tailrace.processors.advancing import Advancer
from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code, Line, Names, Next, Original
from tailrace.processors.holding import hold_until
from tailrace.processors.operator import InlineOperator
from tailrace.processors.originals import Originals
from tailrace.processors.step import Step
from tailrace.serdes.codec import Codec
from tailrace.serdes.originals import untyped_json
from tailrace.state.held import SEQUENCE_MASK, UnmatchedLayout
from tailrace.state.join_side import JoinSide, pack_suffix
from tailrace.state.keys import TIME_BYTES
from tailrace.state.layout import Layout
from tailrace.times import UNKNOWN
from tailrace.windows import JoinWindows

LEFT, RIGHT = UnmatchedLayout.LEFT, UnmatchedLayout.RIGHT


def retention_ms(windows: JoinWindows, grace_ms: int) -> int:
    """Java's, unless that is too short for a record at the end of its grace to reach all of its partners."""
    before, after = windows.before_ms, windows.after_ms
    return max(before + after, before + 1, after + 1) + grace_ms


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

    def earliest_open(self, side: int, closed_before: int) -> int:
        """The earliest of a side's records that a shorter grace had neither let expire nor given out alone."""
        if closed_before == UNKNOWN:
            return UNKNOWN
        if side in self.kept_alone:
            return closed_before - self.reach(side)[1]
        return closed_before - retention_ms(self.windows, 0) + 1


@dataclass
class StreamJoinSide(InlineOperator):
    join: StreamJoin
    side: int
    as_read: bool
    """Whether its values are just as their serde read them, and so are sure to come back equal from the store."""

    stateless = False
    passes_original = True
    makes_value = True

    def __post_init__(self) -> None:
        self.joins_null_keys = self.releases = bool(self.join.kept_alone)

    @property
    def holds_ms(self) -> int:
        waits = self.side in self.join.kept_alone
        return max(0, self.join.reach(self.side)[1]) + self.join.windows.grace_ms + 1 if waits else 0

    def needs_time(self, stores: Sequence[Layout]) -> bool:
        return True

    def prepare(self, step: Step) -> _Side:
        join, store = self.join, step.store(self.join.stores[self.side])
        other = step.store(join.stores[RIGHT if self.side == LEFT else LEFT])
        mine, theirs = (step.context.once(each, partial(JoinSide, each)) for each in (store, other))
        clock = step.clock(f"{join.stores[LEFT]} time")
        unmatched = None if join.unmatched_store is None else _Unmatched(step, join, self.side, clock)
        if unmatched is not None and self.side == LEFT:
            hold_until(step, clock, unmatched.next_due, unmatched.job.run)
        sequence = step.clock(f"{store.schema.name} sequence")
        closed_before = _closed_before(step, join, clock, max(store.time, other.time))
        return _Side(step, self, mine, theirs, clock, sequence, unmatched, closed_before)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        side: _Side = step.prepared
        entry = None if side.unmatched is None else step.finish_owed(code, [step.name])
        code.note_effect()
        Advancer.of(step, side.clock, list(map(step.store, self.join.stores.values()))).inline(code, record.timestamp)
        with code.block(f"if {record.key} is None or {record.value} is None"):
            _hand_on(code, record)
            code.line(f"{code.constant('take_null', side.take_null)}({record})")
        with code.block("else"):
            self._pair(step, code, record, forward, entry)

    def _pair(self, step: Step, code: Code, record: Names, forward: Next, entry: Line | None) -> None:
        """`entry` is the step's first line, which knows whether the record has had any effect by then."""
        side: _Side = step.prepared
        join, now, other_side = self.join, record.timestamp, RIGHT if self.side == LEFT else LEFT
        mine, other = (step.store(join.stores[each]).schema for each in (self.side, other_side))
        back, ahead = join.reach(self.side)
        key = code.encode_key(mine.keys, record)
        # A registry may know one schema under another id for each store.
        theirs = key if mine.keys.native else code.encode_key(other.keys, record)
        data = (
            code.encode(mine.values, record.value, "data")
            if self.as_read
            else code.round_trip(mine.values, record.value)[0]
        )
        code.as_it_came(mine.values, record, data)
        find = code.constant("find", side.theirs.find)
        since = f"max({now} - {back}, {side.earliest_partner})" if side.has_closed_partners else f"{now} - {back}"
        partners = code.assign("partners", f"{find}({theirs}, {since}, {now} + {ahead})")
        if side.unmatched is not None:
            with code.block(f"if {now} >= {code.constant('clock', side.clock)}.time"):
                release = code.constant("release", side.unmatched.release_for)
                code.line(f"{release}({partners}, {code.constant('entry', entry)})")
        code.line(f"{code.constant('drops', step.drops)}.records += 1")
        time, stored = code.variable("time"), code.variable("stored")
        with code.loop(f"for {time}, _, {stored} in {partners}"):
            if side.unmatched is not None and other_side in join.kept_alone:
                code.line(f"{code.constant('forget', side.unmatched.forget)}({other_side}, {theirs}, {time}, {now})")
            partner = code.decode(other.values, stored, "partner")
            own = replace(record, key=code.copy(record.key), value=code.assign("own", record.value))
            with code.block(f"if len({partners}) > 1"):
                code.line(f"{own.value} = {code.decode(mine.values, data, 'own')}")
            pair = (own.value, partner) if self.side == LEFT else (partner, own.value)
            joined = code.assign("value", f"{code.constant('joiner', join.joiner)}({', '.join(pair)})")
            later = code.assign("timestamp", f"{time} if {time} > {now} else {now}")
            halves = [(own.value, data, mine.values), (partner, stored, other.values)]
            forward(replace(own.with_value(joined), timestamp=later, original=_original_of(code, joined, halves)))
        with code.block(f"if not {partners}"):
            # It is too old to be kept, or the partners that it may have had are no longer kept.
            own_time, other_time = (f"{code.constant('rows', each.rows)}.time" for each in (side.mine, side.theirs))
            is_late = f"{now} + {side.mine.reach} < {own_time} or {now} + {side.theirs.reach - back} < {other_time}"
            if side.has_closed_partners:
                is_late += f" or {find}({theirs}, {now} - {back}, {now} + {ahead})"
            with code.block(f"if {is_late}"):
                count = code.constant(
                    "count", step.note_partly_late if self.side in join.kept_alone else step.drop_late
                )
                code.line(f"{count}({code.constant('clock', side.clock)}.time - {now})")
            if self.side in join.kept_alone:
                _hand_on(code, record)
                code.line(f"{code.constant('take_alone', side.take_alone)}({record}, {key}, {data})")
        self._keep(step, code, key, data, now)

    def _keep(self, step: Step, code: Code, key: str, data: str, now: str) -> None:
        """Writes the code that stores a record, with a number that keeps it apart from others of its key and time."""
        side: _Side = step.prepared
        store, sequence = step.store(self.join.stores[self.side]), f"{code.constant('sequence', side.sequence)}.time"
        number = code.assign("number", f"{sequence} + 1 or 1")
        # The count of earlier runs may be lost, as when the store was a Java app's or the offsets were reset.
        with code.block(f"if {now} <= {code.constant('inherited_until', store.furthest)}"):
            code.line(f"{number} = {code.constant('free_number', side.mine.free_number)}({key}, {now}, {number})")
        suffix = f"{code.constant('pack_suffix', pack_suffix)}({now}, {number} & {SEQUENCE_MASK})"
        code.line(f"{code.constant('put', store.put)}({key} + {suffix}, {data}, {now})")
        code.line(f"{sequence} = {number}")


def _hand_on(code: Code, record: Names) -> None:
    if record.original is not None:
        code.hand_on_original(record)


def _original_of(code: Code, joined: str, halves: list[tuple[str, str, Codec]]) -> Original | None:
    """For a joiner that returns one of its arguments. Each half is a value, its bytes and their codec."""
    choices = [f"{data} if {joined} is {value} else " for value, data, codec in halves if untyped_json(codec.serde)]
    return Original(joined, code.assign("original", f"{''.join(choices)}None"), "True") if choices else None


def _closed_before(step: Step, join: StreamJoin, clock: Clock, latest_stored: int) -> int:
    """The timestamp before which records were already late when the grace was last raised. What had closed stays so."""
    name, windows = join.stores[LEFT], join.windows
    closed, noted = step.clock(f"{name} closed"), step.clock(f"{name} grace")
    # Neither release 0.1.0 nor Java noted a grace, and Java noted no time either.
    former = windows.stated_grace_ms if noted.time == UNKNOWN else noted.time
    if former < windows.grace_ms:
        closed.time = max(closed.time, max(clock.time, latest_stored) - former)
    noted.time = windows.grace_ms
    return closed.time


@dataclass
class _Side:
    """One side within one task."""

    step: Step
    operator: StreamJoinSide
    mine: JoinSide
    theirs: JoinSide
    clock: Clock
    sequence: Clock
    unmatched: _Unmatched | None
    closed_before: int

    def __post_init__(self) -> None:
        self._side, join = self.operator.side, self.operator.join
        self._wait = join.reach(self._side)[1] + join.windows.grace_ms
        self._earliest_open = join.earliest_open(self._side, self.closed_before)
        self.earliest_partner = join.earliest_open(RIGHT if self._side == LEFT else LEFT, self.closed_before)
        self.has_closed_partners = self.earliest_partner > max(self.theirs.rows.time - self.theirs.reach, 0)
        """Whether the other side still keeps records that a shorter grace has closed."""
        self._waiting = self.unmatched if self._side in join.kept_alone else None

    def take_null(self, key: Any, value: Any, timestamp: int) -> None:
        if value is not None and self._waiting is not None:
            self._waiting.give_alone(self._side, None, value, timestamp)
            return
        self.step.drop("null_key" if key is None else "null_value")
        if key is not None:  # it uses up a number in Java, whose changelog keys ours are
            self.sequence.time = self.sequence.time + 1 or 1

    def take_alone(self, key: Any, value: Any, timestamp: int, key_bytes: bytes, value_bytes: bytes) -> None:
        assert self._waiting is not None
        if timestamp + self._wait < self.clock.time or timestamp < self._earliest_open:
            self.step.context.pieces.finish_before((self.step.name,))
            self._waiting.give_alone(self._side, key, value, timestamp)
        else:
            self._waiting.add(self._side, key_bytes, value_bytes, timestamp)


_UNMATCHED = {LEFT: "unmatched-left", RIGHT: "unmatched-right"}


class _Unmatched:
    """The records of both sides that wait for a partner."""

    def __init__(self, step: Step, join: StreamJoin, own_side: int, clock: Clock) -> None:
        assert join.unmatched_store is not None
        store = step.store(join.unmatched_store)
        self._step, self._store, self._clock = step, store, clock
        self.job = step.job(f"{join.unmatched_store} {own_side}", self._release)
        self._joiner, self._forward = join.joiner, step.forward()
        self._values = {side: step.store(name).schema.values for side, name in join.stores.items()}
        self._originals = {side: Originals.of(step.context.in_hand, values) for side, values in self._values.items()}
        self._wait_ms = {side: join.reach(side)[1] + join.windows.grace_ms for side in join.kept_alone}
        self._waits = [(store.indexes[side], wait) for side, wait in self._wait_ms.items()]
        for side in join.kept_alone:
            step.reenters(_UNMATCHED[side], store, self._values[side], partial(self.give_alone, side))

    def add(self, side: int, key: bytes, value: bytes, timestamp: int) -> None:
        row_key = UnmatchedLayout.key(timestamp, side, key)
        row = self._store.get(row_key)
        values = UnmatchedLayout.appended(None if row is None else row[TIME_BYTES:], side, value)
        self._store.put(row_key, values, timestamp)

    def forget(self, side: int, key: bytes, timestamp: int, now: int) -> None:
        row_key = UnmatchedLayout.key(timestamp, side, key)
        if self._store.get(row_key) is not None:
            self._store.put(row_key, None, now)

    def give_alone(self, side: int, key: Any, value: Any, timestamp: int) -> None:
        self._forward(key, self._joiner(value, None) if side == LEFT else self._joiner(None, value), timestamp)

    def next_due(self) -> int:
        return min(index.earliest() + wait + 1 for index, wait in self._waits)

    def release_for(self, partners: Sequence[object], entry: Line) -> None:
        """What a record has made due, which goes before its own pairs."""
        now = self._clock.time
        for index, wait in self._waits:
            if index.next_due < now - wait:
                if partners:
                    self.job.run_ahead_of_record(is_untouched=entry.harmless)
                else:
                    self.job.run()
                return

    def _release(self) -> None:
        store, now = self._store, self._clock.time
        for timestamp, row_key in heapq.merge(*(index.take(now - wait - 1) for index, wait in self._waits)):
            if self.job.stops():
                return
            row = store.get(row_key)
            assert row is not None
            store.put(row_key, None, now)
            side, encoded = UnmatchedLayout.side_and_user_key(row_key)
            due_at = timestamp + self._wait_ms[side] + 1
            for place, data in enumerate(UnmatchedLayout.items(row[TIME_BYTES:])):
                key, value = store.schema.keys.decode(encoded), self._values[side].decode(data)
                if (originals := self._originals[side]) is not None:
                    originals.offer(value, data)
                self._step.attempt(
                    _UNMATCHED[side],
                    key,
                    value,
                    timestamp,
                    self.give_alone,
                    side,
                    key,
                    value,
                    timestamp,
                    due=due_at,
                    twin=(side, place),
                )

"""Sessions: a record joins, and so merges, all of its key's sessions that are within the gap of it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from tailrace.errors import ProcessingError
from tailrace.processors.advancing import Advancer
from tailrace.processors.aggregations.kept_values import ChosenValues
from tailrace.processors.aggregations.rules import COUNT
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code, Names, Next
from tailrace.processors.context import Forward
from tailrace.processors.copying import private_copy
from tailrace.processors.operator import InlineOperator
from tailrace.processors.step import Step
from tailrace.records import Windowed
from tailrace.state.cache import DECODED_GROWTH, Row, RowCache
from tailrace.state.keys import TIME_BYTES
from tailrace.state.layout import ChangelogRecord
from tailrace.state.logged import LoggedStore
from tailrace.state.session import END_AND_START, SessionLayout, bounds_of
from tailrace.times import NEVER
from tailrace.windows import SessionWindows

_SESSION_BYTES = 200


class SessionAggregate(WindowAggregate[SessionWindows], InlineOperator):
    stateless = False

    @classmethod
    def layout(cls, windows: SessionWindows, retention_ms: int, *, on_close: bool) -> SessionLayout:
        # The oldest record that is still taken can reach one gap further back.
        return SessionLayout(retention_ms, linger_ms=windows.gap_ms + 1, indexed=on_close)

    @property
    def lifetime_ms(self) -> int:
        return self.windows.gap_ms + self.windows.grace_ms

    def bounds(self, row_key: bytes) -> tuple[int, int]:
        return bounds_of(row_key)

    def result_time(self, row_key: bytes, row: bytes) -> int:
        return bounds_of(row_key)[1]

    def last_closed_by_java(self, mark: int) -> int:
        return mark - 1  # for sessions, Java has also taken the gap off

    def prepare(self, step: Step) -> _Sessions:
        return (_Folding if step.traits.folds else _WritingThrough)(self, step)

    def inline(self, step: Step, code: Code, record: Names, forward: Next) -> None:
        with self.admitting(step, code, record) as key:
            if step.prepared.chosen is not None:
                code.line(f"{code.constant('sessions', step.prepared)}.read_from = {code.original_data(record)}")
            code.line(f"{code.constant('take', step.prepared.take)}({key}, {record})")


class _Session:
    """`stored` is the total's bytes as the store has them, if it has this session at all.

    `original` is those that it was read from, if it is untyped JSON that is to be written as it came.
    """

    __slots__ = ("changed_at", "end", "original", "start", "stored", "total")
    changed_at: int
    """The timestamp of the record that made it, while it is held back for folding."""

    def __init__(self, start: int, end: int, total: Any, stored: bytes | None = None) -> None:
        self.start, self.end, self.total, self.stored = start, end, total, stored
        self.original = stored


class _Sessions:
    """One task's session aggregation, up to how it keeps its results."""

    def __init__(self, operator: SessionAggregate, step: Step) -> None:
        self.step, self.in_hand = step, step.context.in_hand
        self.store = step.store(operator.store)
        layout = self.store.schema.layout
        assert isinstance(layout, SessionLayout)
        assert operator.merger is not None
        self.layout = layout
        self.keys, self.values = self.store.schema.keys, self.store.schema.values
        self.gap, self.lifetime = operator.windows.gap_ms, operator.lifetime_ms
        self.max_length = operator.windows.max_length_ms
        # A session that has been given as final takes no more, however long it is retained.
        self.reach = self.lifetime if operator.on_close else layout.retention_ms + self.gap
        self.on_close = operator.on_close
        self.initializer, self.counts = operator.rule.starter(), operator.rule is COUNT
        self.chosen = ChosenValues.of(step, self.values, operator.rule)
        self.read_from: bytes | None = None
        """The bytes of the value that is being taken, if `chosen` needs them."""
        self.update = operator.rule.function(step) if self.chosen is None else self.chosen.update
        self.merge = operator.merger
        self.drop_late = operator.dropper(step)
        self.clock, self.close = operator.clock(step, self.store, self.flush)
        self.earliest, self.advancer = operator.earliest_open(step), operator.advancer(step)

    def take(self, encoded: bytes, key: Any, value: Any, timestamp: int) -> None:
        """The clock has already moved on to the record."""
        clock = self.clock
        earliest_end, latest_start = timestamp - self.gap, timestamp + self.gap
        if earliest_end < clock.time - self.reach:
            earliest_end = clock.time - self.reach
        if self.on_close:
            self.close()
            earliest_end = max(earliest_end, self.earliest)
        sessions = self.sessions(encoded, earliest_end)

        # Sessions do not overlap, so those within the gap of the record are a run, most often the last one alone.
        last = len(sessions)
        while last and sessions[last - 1].start > latest_start:
            last -= 1
        first = last
        while first and sessions[first - 1].end >= earliest_end:
            first -= 1
        if self.max_length is not None:
            first, last = _within_length(sessions, first, last, timestamp, self.max_length)
        start = end = timestamp
        if first < last:
            if sessions[first].start < start:
                start = sessions[first].start
            if sessions[last - 1].end > end:
                end = sessions[last - 1].end

        if end < clock.time - self.lifetime or end < self.earliest:
            self.drop_late(key, value, timestamp)
            return
        merged = sessions[first:last]
        session = _Session(start, end, self.total(key, value, merged))
        if self.chosen is not None:
            session.original = self.original(session.total, value, merged)
        sessions[first:last] = () if session.total is None else (session,)
        self.replace(encoded, key, merged, session, timestamp)

    def total(self, key: Any, value: Any, merged: list[_Session]) -> Any:
        if not merged:
            return self.update(key, value, None)
        if self.counts:  # spares a call of the merger for each record
            return self.update(key, value, merged[0].total if len(merged) == 1 else sum(each.total for each in merged))
        total = None if self.initializer is None else self.initializer()
        for session in merged:
            total = session.total if total is None else self.merge(key, total, session.total)
            if total is None:
                raise ProcessingError("the merger returned None: return the two totals as one")
        return self.update(key, value, total)

    def original(self, total: Any, value: Any, merged: list[_Session]) -> bytes | None:
        assert self.chosen is not None
        return self.chosen.original(total, value, self.read_from, [(each.total, each.original) for each in merged])

    def round_trip(self, session: _Session) -> tuple[bytes, Any]:
        if self.chosen is None:
            return self.values.round_trip(session.total)
        return self.chosen.originals.round_trip_from(session.total, session.original)

    def load(self, encoded: bytes, earliest_end: int, latest_end: int = NEVER) -> list[_Session]:
        rows = self.layout.of_key(self.store.local, encoded, earliest_end, latest_end)
        sessions = []
        for key, row in rows:
            (start, end), stored = bounds_of(key), row[TIME_BYTES:]
            sessions.append(_Session(start, end, self.values.decode(stored), stored))
        return sessions

    def with_own_keys(self, forward: Forward | None) -> Forward | None:
        """A record's retractions and its update have one key, which a later step may change."""
        return forward if forward is None or self.keys.frozen else partial(_with_own_key, forward)

    def old_total(self, session: _Session) -> Any:
        return self.values.decode(session.stored) if self.step.traits.gives_old else None

    def sessions(self, encoded: bytes, earliest_end: int) -> list[_Session]:
        """By time, at least all of the key's sessions that end no earlier than that."""
        raise NotImplementedError

    def replace(self, encoded: bytes, key: Any, merged: list[_Session], session: _Session, timestamp: int) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        """Puts what is held back in the store."""


def _with_own_key(forward: Forward, key: Windowed[Any], *rest: Any) -> None:
    forward(private_copy(key), *rest)


def _within_length(sessions: list[_Session], first: int, last: int, at: int, max_length: int) -> tuple[int, int]:
    """Narrows a run of sessions to those that can join the record: the nearest first, and earlier before later."""
    low = high = next((index for index in range(first, last) if sessions[index].end >= at), last)
    start = end = at
    if high < last and sessions[high].start <= at:
        start, end, high = sessions[high].start, sessions[high].end, high + 1
    while low > first and end - sessions[low - 1].start <= max_length:
        low -= 1
        start = sessions[low].start
    while high < last and sessions[high].end - start <= max_length:
        high += 1
    return low, high


class _WritingThrough(_Sessions):
    def __init__(self, operator: SessionAggregate, step: Step) -> None:
        super().__init__(operator, step)
        self._announce = self.with_own_keys(operator.announcer(step))

    def sessions(self, encoded: bytes, earliest_end: int) -> list[_Session]:
        return self.load(encoded, earliest_end)

    def replace(self, encoded: bytes, key: Any, merged: list[_Session], session: _Session, timestamp: int) -> None:
        data, new = (None, None) if session.total is None else self.round_trip(session)
        old = None
        if session.start == session.end and merged:
            # As in Java, only a session of a single instant is updated in place. Any other is first retracted.
            old = self.old_total(merged.pop())
        in_hand = self.in_hand
        outer, in_hand.headers = in_hand.headers, None  # as in Java, a session's updates have none
        for gone in merged:
            self._write(encoded, key, gone, None, None, self.old_total(gone), timestamp)
        self._write(encoded, key, session, data, new, old, timestamp)
        in_hand.headers = outer

    def _write(
        self, encoded: bytes, key: Any, session: _Session, data: bytes | None, new: Any, old: Any, timestamp: int
    ) -> None:
        row_key = encoded + END_AND_START.pack(session.end, session.start)
        self.store.put(row_key, data, timestamp)
        if self._announce is not None:
            if self.chosen is not None:
                self.chosen.originals.offer(new, data)
            self._announce(Windowed(key, session.start, session.end), new, old, session.end, row_key, data)


class _SessionCache(RowCache):
    """A row's value is a key's list of sessions, and its timestamp the earliest end from which that list is whole.

    A key that is not here has no session that ends after it was evicted, which spares most misses a look at the disk.
    """

    def __init__(
        self, store: LoggedStore, clock: Clock, advancer: Advancer, changed: Mapping[bytes, tuple[Row, Any, int]]
    ) -> None:
        super().__init__(store, store.budget)
        self._clock, self._advancer, self._changed = clock, advancer, changed
        self._evicted_at = self._retired_at = store.furthest

    def fetch(self, key: bytes) -> Row:
        held = self._changed.get(key)
        return Row([], self._evicted_at + 1, None) if held is None else held[0]

    def size_of(self, row: Row) -> int:
        if not row.value:
            return _SESSION_BYTES
        return _SESSION_BYTES * len(row.value) + DECODED_GROWTH * sum(len(s.stored or b"") for s in row.value)

    def rotate(self) -> None:
        latest = max(self._retired_at, self._clock.time, self._advancer.ahead)
        self._evicted_at, self._retired_at = self._retired_at, latest
        super().rotate()


class _Folding(_Sessions):
    """Keeps each key's recent sessions decoded. One that is made and replaced between two commits is never seen."""

    def __init__(self, operator: SessionAggregate, step: Step) -> None:
        super().__init__(operator, step)
        self._forward = self.with_own_keys(step.forward() if operator.gives_updates(step) else None)
        self._changed: dict[bytes, tuple[Row, Any, int]] = {}
        self._retracted: dict[bytes, list[_Session]] = {}
        self._cache = _SessionCache(self.store, self.clock, self.advancer, self._changed)
        self._row = Row([], NEVER, None)
        self._may_stay_apart = self.max_length is not None or self.on_close
        """Whether a record within the gap of a session may yet not join it."""
        self._cache.note_large = step.context.folded.note_large
        step.context.folded.by_step.append(self._changed)
        step.at_flush(self.flush)
        step.at_close(self._cache.clear)

    def take(self, encoded: bytes, key: Any, value: Any, timestamp: int) -> None:
        """Most records only lengthen their key's last session, which is then changed in place.

        If that was made since the last flush, the record that made it has merged all others that were within the gap.
        """
        row = self._cache.young.get(encoded)
        if (
            row is None
            or not row.value
            or not (last := row.value[-1]).end <= timestamp <= last.end + self.gap
            or last.end < self.clock.time - self.lifetime
            or self._may_stay_apart
            or (last.stored is not None and not self._reopen_last(encoded, row, timestamp))
        ):
            _Sessions.take(self, encoded, key, value, timestamp)
            return
        if self.counts:
            last.total = self.update(key, value, last.total)
        else:
            total = self.total(key, value, [last])
            if self.chosen is not None:
                last.original = self.original(total, value, [last])
            last.total = total
        last.end = last.changed_at = timestamp
        if last.total is None:
            row.value.pop()
        self._changed.pop(encoded, None)  # so that keys leave in the order of their last updates
        self._changed[encoded] = row, key, timestamp

    def _reopen_last(self, encoded: bytes, row: Row, timestamp: int) -> bool:
        """Retracts the key's last session from the store, unless the record may be late or reach another as well."""
        sessions, earliest_end = row.value, timestamp - self.gap
        may_reach_more = earliest_end < row.timestamp or (len(sessions) > 1 and sessions[-2].end >= earliest_end)
        if may_reach_more or timestamp < self.earliest:
            return False
        last = sessions[-1]
        self._retracted.setdefault(encoded, []).append(_Session(last.start, last.end, None, last.stored))
        last.stored = None
        return True

    def sessions(self, encoded: bytes, earliest_end: int) -> list[_Session]:
        row = self._row = self._cache.young.get(encoded) or self._cache.load(encoded)
        sessions: list[_Session] = row.value
        if earliest_end < row.timestamp:
            since = min(earliest_end, self.clock.time - self.lifetime - self.gap)
            older = self.load(encoded, since, row.timestamp - 1)
            self._cache.charge_loaded(Row(older, since, None))
            sessions[:0], row.timestamp = older, since
        return sessions

    def replace(self, encoded: bytes, key: Any, merged: list[_Session], session: _Session, timestamp: int) -> None:
        for gone in merged:
            if gone.stored is not None:
                self._retracted.setdefault(encoded, []).append(gone)
        session.changed_at = timestamp
        self._changed.pop(encoded, None)
        self._changed[encoded] = self._row, key, timestamp

    def flush(self) -> None:
        in_hand, forward, pack, round_trip = self.in_hand, self._forward, END_AND_START.pack, self.round_trip
        retracted, gives_old = self._retracted, self.step.traits.gives_old
        changes: list[ChangelogRecord] = []
        growth = 0
        at_hand, in_hand.headers = in_hand.headers, None
        forgotten_before = self.clock.time - self.lifetime - self.gap
        for encoded, (row, key, timestamp) in self._changed.items():
            sessions = row.value
            replaced: dict[int, _Session] = {}
            for gone in retracted.get(encoded, ()):
                start, end = gone.start, gone.end
                growth -= len(gone.stored or b"")
                # As without folding, a session of a single instant is updated in place.
                if start == end and _has_instant(sessions, end):
                    replaced[end] = gone
                    continue
                changes.append((encoded + pack(end, start), None, timestamp))
                if forward is not None:
                    forward(Windowed(key, start, end), None, self.old_total(gone) if gives_old else None, end)
            for session in sessions:
                if session.stored is None:
                    start, end, (data, copy) = session.start, session.end, round_trip(session)
                    session.stored = data
                    growth += len(data)
                    changes.append((encoded + pack(end, start), data, session.changed_at))
                    if forward is not None:
                        old = self.old_total(replaced[end]) if end in replaced else None
                        if self.chosen is not None:
                            self.chosen.originals.offer(copy, data)
                        forward(Windowed(key, start, end), copy, old, end)
            if sessions and sessions[0].end < forgotten_before:
                sessions[:] = _ending_from(sessions, forgotten_before)
                row.timestamp = max(row.timestamp, forgotten_before)
        self.store.write_back(changes)
        self._cache.charge(DECODED_GROWTH * growth)
        self.step.context.folded.grown_bytes += growth
        self._changed.clear()
        retracted.clear()
        in_hand.headers = at_hand


def _has_instant(sessions: list[_Session], at: int) -> bool:
    for session in sessions:  # noqa: SIM110  (a generator would cost more than the search)
        if session.start == session.end == at:
            return True
    return False


def _ending_from(sessions: list[_Session], earliest_end: int) -> list[_Session]:
    return [session for session in sessions if session.end >= earliest_end]

"""`emit="close"`: gives each window as it closes, by time and then by key.

Closed windows stay in the store, so two clocks say how far it has got: every window up to the time `closed` has been
given, and so have the first `given` of the next time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Protocol

from tailrace.processors.advancing import Advancer
from tailrace.processors.originals import Originals
from tailrace.processors.step import Step
from tailrace.records import Windowed
from tailrace.state.keys import TIME_BYTES, time_at
from tailrace.state.logged import LoggedStore
from tailrace.state.segments import SegmentedLayout
from tailrace.times import FAR_AHEAD_MS, NEVER, UNKNOWN


class Windowing(Protocol):
    """As much of a `WindowAggregate` as is needed here."""

    store: str
    leads: bool

    @property
    def clock_name(self) -> str: ...

    @property
    def lifetime_ms(self) -> int: ...

    def advancer(self, step: Step) -> Advancer: ...

    def may_start_in(self, earliest: int, latest: int) -> bool: ...

    def bounds(self, row_key: bytes) -> tuple[int, int]: ...

    def result_time(self, row_key: bytes, row: bytes) -> int: ...


class Closer:
    def __init__(self, operator: Windowing, step: Step, store: LoggedStore, settle: Callable[[], None]) -> None:
        layout, name = store.schema.layout, operator.store
        assert isinstance(layout, SegmentedLayout)
        self._operator, self._store, self._layout, self._settle = operator, store, layout, settle
        self._clock, self._advancer = step.clock(operator.clock_name), operator.advancer(step)
        self._closed, self._given = step.clock(f"{name} closed"), step.clock(f"{name} given")
        self._release, self._failures = step.releaser("window"), step.context.failures
        forward = step.forward()
        step.reenters(
            "window", store, store.values, lambda key, total, at: forward(key, total, None, at), is_windowed=True
        )
        self._originals = Originals.of(step.context.in_hand, store.values)
        self._wait_ms = operator.lifetime_ms + 1
        self._job = step.job(name if operator.leads else step.name, self._give_closed)
        self._seen = UNKNOWN  # the clock's time when it last looked
        self._was_owed = True
        """Whether the store's time may have been held. It starts true, for a job that an earlier attempt left owed."""
        self._bookmarks: dict[tuple[int, int], bytes] = step.context.lasting.once((Closer, name), dict)
        """The next window for some values of the two clocks, which spares counting up to it."""

    def next_due(self) -> int:
        still_open = self._store.indexes[0].between(self._closed.time + 1, NEVER)
        return next((time + self._wait_ms for time, _ in still_open), NEVER)

    def close(self) -> None:
        now = self._clock.time
        if now == self._seen:
            return
        self._seen, closed, latest = now, self._closed, now - self._wait_ms
        if latest <= closed.time:
            return
        if not self._operator.may_start_in(closed.time + 1, latest):
            closed.time = latest
            return
        self._failures.flushes += 1
        self._settle()
        self._failures.flushes -= 1
        self._was_owed = self._job.is_cut
        self._job.run()
        if self._job.is_cut:
            self._was_owed = True
            self._advancer.pause()  # or the record's own row would expire windows that are still to be given

    def _give_closed(self) -> None:
        store, layout, operator = self._store, self._layout, self._operator
        start = time, given = self._closed.time + 1, max(self._given.time, 0)
        latest = max(self._clock.time - self._wait_ms, time if given else time - 1)  # the grace may have been raised
        for row_key in self._windows(time, given, latest):
            if (own_time := layout.time_of(row_key)) > time:
                time, given = own_time, 0
            if self._job.stops():
                self._closed.time, self._given.time = time - 1, given or UNKNOWN
                self._note_bookmark(start, (time, given), row_key)
                return
            given += 1
            row = store.get(row_key)
            assert row is not None
            key = Windowed(store.schema.keys.decode(row_key[: -layout.suffix_bytes]), *operator.bounds(row_key))
            total = store.decode_value(row)
            if self._originals is not None:
                self._originals.offer(total, row[TIME_BYTES:])
            self._release(key, total, None, operator.result_time(row_key, row), time + self._wait_ms)
        self._closed.time, self._given.time = latest, UNKNOWN
        if self._was_owed:
            self._catch_up()

    def _windows(self, time: int, given: int, latest: int) -> Iterator[bytes]:
        first = self._bookmarks.get((time, given), b"") if given else b""
        return islice(self._layout.by_time(self._store.indexes[0], time, latest, first), 0 if first else given, None)

    def _note_bookmark(self, start: tuple[int, int], end: tuple[int, int], row_key: bytes) -> None:
        """The bookmark of the piece's start is kept as well, since an abort goes back to there."""
        for stale in self._bookmarks.keys() - {start}:
            del self._bookmarks[stale]
        self._bookmarks[end] = row_key

    def _catch_up(self) -> None:
        """A store's time moves only with a write, so the latest row that came while it was held is written again."""
        store = self._store
        self._advancer.resume()
        now = self._clock.time
        reached = deque(self._layout.by_time(store.indexes[0], store.time + 1, now), maxlen=1)
        for key in reached or islice(self._layout.by_time(store.indexes[0], now + 1, now + FAR_AHEAD_MS), 1):
            row = store.get(key)
            assert row is not None
            store.write_back([(key, row[TIME_BYTES:], time_at(row))])

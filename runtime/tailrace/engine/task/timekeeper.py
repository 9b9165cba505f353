"""Decides how far each record moves its task's clocks, so that one producer's wrong clock costs nobody else.

A record keeps its timestamp whatever is decided here. But it moves no clock past its *present*:

1. The present is never later than the wall clock. A record that is a little ahead of it moves the clocks up to it, and
   one that is far ahead moves none.
2. On a backlog the wall clock says little, but the records that were written next are *witnesses* of when a record was
   written. If it leaps ahead of its partition's time, and those that go on from where the partition was come to
   outnumber the others, it moves no clock. A true gap in a topic has no such witnesses.
   Where the broker dates a topic's records and `timestamp=` gives another time, a leap's present is the broker's date.
3. An ordered repartition carries its writer's finding: a record that was ahead there moves the clocks to its sort time.

`max_future=` adds to what the first two allow. On a backlog the task waits for witnesses that are still to be
fetched, so no ruling depends on how batches fall. Rulings outlast an abort, so the replay does not go by a later wall
clock.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from operator import sub
from typing import NamedTuple

from tailrace.engine.task.partition_group import RecordQueue
from tailrace.processors.clocks import Clock
from tailrace.processors.context import TaskContext
from tailrace.processors.in_hand import Message
from tailrace.processors.lasting import Lasting, Position
from tailrace.processors.own_headers import is_ahead, sort_time_in
from tailrace.processors.source import LOG_APPEND_TIME
from tailrace.times import FAR_AHEAD_MS, NEVER, UNKNOWN

log = logging.getLogger(__name__)

_LEAP_MS = 10_000  # the default grace, which covers any smaller one
_WITNESSES = 128  # enough to see past a device that sends its records in batches of 50
_FEWEST_WITNESSES = 8  # fewer may be stragglers, of which an ordinary topic has some
_LONGEST_WAIT_MS = 5000  # they may be behind a transaction that stays open


class WitnessesAwaited(Exception):
    """Raised before anything is done with a record: it cannot be judged until more of its partition is fetched."""


class _Wait(NamedTuple):
    fetched: int
    """The last offset that had been fetched when it began."""
    until: int


class _Rulings:
    """By input and offset, the time to which each uncommitted record that was in doubt moves the clocks."""

    def __init__(self, lasting: Lasting) -> None:
        self.by_topic: dict[str, dict[int, int]] = {}
        self.far_ahead = 0
        lasting.follow(self)

    def commit(self, position: Position) -> None:
        for topic, times in self.by_topic.items():
            for offset in [offset for offset in times if offset < (position(topic) or 0)]:
                del times[offset]

    def roll_back(self) -> None:
        pass

    def close(self) -> None:
        pass


class Timekeeper:
    """One attempt's. It has no inputs if the task's steps go by no clock."""

    def __init__(self, context: TaskContext) -> None:
        self.context = context
        self.rulings = context.lasting.once(_Rulings, lambda: _Rulings(context.lasting))
        self._inputs: dict[str, InputTime] = {}

    def watch(
        self, queue: RecordQueue, clock: Clock | RecordQueue, allowance: int, believed_leap: int, *, witnessed: bool
    ) -> InputTime:
        """`clock` has the input's time. Only a topic that producers write to as things happen is `witnessed`."""
        leap = allowance + max(believed_leap, _LEAP_MS)
        self._inputs[queue.topic] = InputTime(self, queue, clock, allowance, leap, witnessed=witnessed)
        return self._inputs[queue.topic]

    @property
    def waits_until(self) -> int:
        return min((each.waits_until for each in self._inputs.values()), default=NEVER)

    def awaits(self, topic: str) -> bool:
        """Whether it needs more of an input than is buffered."""
        return topic in self._inputs and self._inputs[topic].waits_until != NEVER

    @contextmanager
    def without_witnesses(self, topic: str) -> Iterator[None]:
        """For a dead letter. The records that were written after it are long gone, so only the wall clock judges it."""
        witnessed = [each for name, each in self._inputs.items() if name == topic and each.witnessed]
        for each in witnessed:
            each.witnessed = False
        try:
            yield
        finally:
            for each in witnessed:
                each.witnessed = True

    def begin_turn(self) -> None:
        for each in self._inputs.values():
            each.waits_until = NEVER
            if len(self._inputs) > 1 and each.witnessed:
                each.correct_order()
            each.start_from(each.clock.time)

    def settle(self) -> None:
        """Call between records. It forgets a record that failed, and sets the limit for what no record causes."""
        clocks = self.context.clocks
        for each in self._inputs.values():
            each.start_from(each.clock.time)
        present = max((each.present for each in self._inputs.values()), default=NEVER)
        clocks.limit = present if clocks.ahead.time > present else NEVER

    def note_ahead(self, timestamp: int) -> None:
        ahead = self.context.clocks.ahead
        if timestamp > ahead.time:
            ahead.time = timestamp
            for each in self._inputs.values():
                each.start_from(each.clock.time)


class InputTime:
    """The compiled loop asks it only about a record that is dated later than `trusted`."""

    def __init__(
        self,
        keeper: Timekeeper,
        queue: RecordQueue,
        clock: Clock | RecordQueue,
        allowance: int,
        leap: int,
        *,
        witnessed: bool,
    ) -> None:
        self.clock, self.witnessed = clock, witnessed
        self.trusted, self.limit = UNKNOWN, NEVER
        self.waits_until = NEVER
        self._keeper, self._queue, self._clocks = keeper, queue, keeper.context.clocks
        self._allowance, self._leap = allowance, leap
        self._rulings = keeper.rulings.by_topic.setdefault(queue.topic, {})
        self._credible = UNKNOWN  # no record that is dated up to this is in doubt
        # Offsets. Up to the last ruling that may hold a clock back, a later wall clock must vouch for no record.
        self._last_doubted, self._last_seen = max(self._rulings, default=-1), 0
        self._wait = _Wait(-1, NEVER)
        self._ordered_to, self._ordered_time = queue.position or 0, clock.time
        self._undecided: int | None = None  # the timestamp of the record at `_ordered_to`, if its stamp is a stand-in

    @property
    def present(self) -> int:
        return self._clocks.present + self._allowance

    def start_from(self, latest: int) -> None:
        time = max(latest, self._clocks.floor.time)
        self.limit = time if self._clocks.ahead.time > time else NEVER
        self._credible = latest if self._last_doubted >= self._last_seen else min(latest + self._leap, self.present)
        self.trusted = self._credible if self.limit == NEVER else latest

    def time_of(self, message: Message, timestamp: int, latest: int) -> int:
        """The time to which a record moves the clocks, given its input's time before it."""
        if self.limit < timestamp <= self._credible and timestamp < self._clocks.ahead.time:
            # The short way, since after one record dated 2099 every record must come here to move the limit.
            self.trusted = self.limit = self._clocks.limit = timestamp
            return timestamp
        time: int | None
        self._last_seen = message.offset()
        if self._queue.topic in self._keeper.context.in_hand.repartitions and is_ahead(message):
            time = min(sort_time_in(message.headers(), UNKNOWN), timestamp, self.present)
        else:
            time = self._rule(message, timestamp, latest)
        if time is None:
            if self._wait.fetched != self._last_fetched:
                self._wait = _Wait(self._last_fetched, self._clocks.monotonic + _LONGEST_WAIT_MS)
            self.waits_until = self._wait.until
            raise WitnessesAwaited
        if time < timestamp:
            self._keeper.note_ahead(timestamp)
        self.start_from(max(latest, time))
        self._clocks.limit = self.limit
        if time == UNKNOWN < timestamp:  # the next record must come here too, to lift this limit
            self._clocks.limit, self.trusted = UNKNOWN, UNKNOWN - 1
        return time

    def correct_order(self) -> None:
        """Inputs are taken in the order of their stamps, in which a record that is ahead would hold its own back."""
        queue = self._queue
        queue.latest_believed = max(self.present, self._ordered_time, self.clock.time)
        if (start := queue.index_of(self._ordered_to)) == len(queue.messages):
            return
        stamps, latest = queue.stamps(), max(self._ordered_time, self.clock.time)
        if self._undecided is not None and queue.messages[start].offset() == self._ordered_to:
            stamps[start] = self._undecided
        self._undecided = None
        if self._is_orderly(fresh := stamps[start:]) and not self._leads_broker(start):
            # A leap among the last few may yet be contradicted by what is still to be fetched.
            may_leap = max(fresh) > latest + self._leap
            settled = max(len(fresh) - _WITNESSES, 0) if may_leap else len(fresh)
            latest, start = max([latest, *fresh[:settled]]), start + settled
        for index in range(start, len(stamps)):
            if (timestamp := stamps[index]) > latest:
                message = queue.messages[index]
                if (time := self._rule(message, timestamp, latest)) is None:
                    # It keeps its place, so the task gets to it before anything later, and waits there.
                    self._undecided, stamps[index] = timestamp, latest
                    self._ordered_to, self._ordered_time = message.offset(), latest
                    return
                latest = stamps[index] = max(latest, time)
        self._ordered_to, self._ordered_time = queue.messages[-1].offset() + 1, latest

    def _is_orderly(self, stamps: list[int]) -> bool:
        """Whether none of them is ahead of the present or contradicted by another, found without a loop in Python."""
        if max(stamps) > self.present or self._last_doubted >= self._ordered_to:
            return False
        return stamps == sorted(stamps) or max(map(sub, accumulate(stamps, max), stamps)) <= self._leap

    def _leads_broker(self, start: int) -> bool:
        """Whether a buffered record from that index on is dated later than the broker says that it was written."""
        queue = self._queue
        if queue.stamp is None or queue.messages[start].timestamp()[0] != LOG_APPEND_TIME:
            return False
        written = (message.timestamp()[1] for message in queue.messages[start:])
        lead: int = max(map(sub, queue.stamps()[start:], written))
        return lead > self._allowance

    def _rule(self, message: Message, timestamp: int, latest: int) -> int | None:
        """None while it waits for witnesses."""
        offset = message.offset()
        if (time := self._rulings.get(offset)) is not None:
            return time
        present, leaps = self.present, self.witnessed and timestamp > latest + self._leap
        if timestamp <= present and not leaps:
            return timestamp
        kind, written = message.timestamp()
        if leaps and kind == LOG_APPEND_TIME:
            present = min(present, written + self._allowance)
        is_far_ahead: bool | None = timestamp > present + FAR_AHEAD_MS
        if leaps and not is_far_ahead:
            is_far_ahead = self._is_contradicted(offset, timestamp, latest)
        if is_far_ahead is None:
            return None
        if is_far_ahead:
            self._report(offset, timestamp)
        time = self._rulings[offset] = UNKNOWN if is_far_ahead else min(timestamp, present)
        if time < timestamp:
            self._last_doubted = max(self._last_doubted, offset)
        return time

    def _is_contradicted(self, offset: int, timestamp: int, latest: int) -> bool | None:
        after = self._queue.index_of(offset) + 1
        witnesses = self._queue.stamps()[after : after + _WITNESSES]
        # A record that has only just been written is not held up, since the wall clock vouches for it.
        if len(witnesses) < _WITNESSES and timestamp < self._clocks.present - _LEAP_MS and self._may_wait():
            return None
        earliest, too_early = max(latest - self._leap, 0), timestamp - self._leap
        if min(witnesses, default=NEVER) >= too_early:
            return False
        tallies = enumerate(accumulate(earliest <= each < too_early for each in witnesses), 1)
        return any(against >= _FEWEST_WITNESSES and 2 * against > heard for heard, against in tallies)

    def _may_wait(self) -> bool:
        has_waited_in_vain = self._wait.fetched == self._last_fetched and self._clocks.monotonic >= self._wait.until
        return bool(self._queue.lag) and not has_waited_in_vain

    @property
    def _last_fetched(self) -> int:
        offset: int = self._queue.messages[-1].offset()
        return offset

    def _report(self, offset: int, timestamp: int) -> None:
        rulings, task = self._keeper.rulings, self._keeper.context.task_id
        rulings.far_ahead += 1
        if rulings.far_ahead.bit_count() == 1:  # ever more rarely, so as not to flood the log
            lead = f"{(timestamp - self._clocks.present) // 1000:,} s ahead of the wall clock"
            log.warning(
                "The record at %s/%d@%d is dated %s, so it closes no window and expires nothing (%d so far). If the "
                "topic's times really lie ahead, give its source max_future=",
                self._queue.topic,
                task[1],
                offset,
                lead if timestamp > self.present else "well ahead of when it was written",
                rulings.far_ahead,
                extra={"task": str(task)},
            )

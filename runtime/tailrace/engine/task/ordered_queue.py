"""One partition of an ordered repartition topic, whose records are held until `engine/order/rules.py` lets them go.

Records are sorted and released in batches, with no Python for each. Only a released batch is in `messages`.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from operator import itemgetter, methodcaller
from typing import NamedTuple, TypeAlias

from tailrace.coordination.offset_notes import Mark, Ordering
from tailrace.engine.order.rules import bounded_horizon, with_mark
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.processors.in_hand import Message
from tailrace.processors.ordered_output import size_of
from tailrace.processors.own_headers import sort_times
from tailrace.times import NEVER, UNKNOWN

_Entry: TypeAlias = tuple[int, int, Message]
"""A record's sort time and offset, by which it is sorted, and the record."""

_TIME, _OFFSET, _MESSAGE = itemgetter(0), itemgetter(1), itemgetter(2)
_offset_of = methodcaller("offset")
_MOST_GRANTS = 32

# A record from before a replay is given a time that is lower by `_SETBACK`, and so below any that Kafka can carry.
# Such records thus go before all others, and keep their order among themselves. Marks have the true times.
_SETBACK = 1 << 64
_LAST_SET_BACK = -(1 << 63) - 1
_BEFORE_ALL = -2 * _SETBACK


class Grant(NamedTuple):
    """What one sample allows a reader, once it has fetched up to `end`."""

    end: int = 0
    horizon: int = UNKNOWN
    """Up to which sort time its records may leave."""
    reached: int = UNKNOWN
    """How far the writers have come. The horizon may be further, for the sake of a record that waits."""
    is_drained: bool = False
    idle_until: int = UNKNOWN
    gate: int = UNKNOWN
    """Up to which time the task's other inputs may go."""


class OrderedQueue(RecordQueue):
    """Records below `in_order_to` are taken as they lie.

    It holds no more than `memory` bytes of records that nobody has paced.
    """

    def __init__(self, topic: str, position: int, time: int, noted: Ordering, *, in_order_to: int, memory: int) -> None:
        super().__init__(topic, position, time)
        self.grant = Grant()
        self.unsorted_to, self.replayed_from = noted.unsorted_to or 0, noted.replayed_from
        self._unpaced_to = max(noted.unpaced_to, noted.released)
        self._in_order_to, self._memory = in_order_to, memory
        self._record_bytes = 0  # roughly, of the latest that were held
        self._grants: deque[Grant] = deque()
        self._fresh: list[_Entry] = []
        self._runs: list[list[_Entry]] = []  # each is sorted, and they are merged only as their records leave
        self._earliest, self._latest = NEVER, UNKNOWN  # of those that are held
        self._offsets: list[int] = []  # beside `messages`
        self._batch: Mark | None = None  # what will have been taken once `messages` have, if they were sorted
        self._position: int | None = position  # None until it is next asked for

    @property
    def horizon(self) -> int:
        if (self.fetched_to or 0) < self.replayed_from and self.lag != 0:
            return _BEFORE_ALL
        return max(self.grant.horizon, min(self.grant.gate, self._earliest - 1))

    @property
    def is_holding(self) -> bool:
        return self._earliest != NEVER

    @property
    def is_drained(self) -> bool:
        """Whether it has given all that its writers had to send, as of the latest sample."""
        return self.grant.is_drained and not (self or self.is_holding or self._grants) and self.lag == 0

    @property
    def held(self) -> int:
        return len(self) + len(self._fresh) + sum(map(len, self._runs))

    @property
    def backlog(self) -> int:
        """Held records do not count while there is nothing else, since only fetching more can release them."""
        return len(self) + len(self._fresh) if self else 0

    @property
    def latest_waiting(self) -> int:
        return max(self._latest, super().latest_waiting)

    @property
    def earliest_waiting(self) -> int:
        return max(self.stamps()[self.head] if self else self._earliest, UNKNOWN)

    @property
    def released(self) -> int:
        """The sort time up to which everything has been taken."""
        return min(self.grant.horizon, self.earliest_waiting - 1)

    @property
    def position(self) -> int:
        """That of the first record which has not been taken, though later ones may have."""
        if self._position is None:
            held = (min(map(_OFFSET, run)) for run in (*self._runs, self._fresh[:1]) if run)
            self._position = min([min(self._offsets[self.head :], default=self.fetched_to or 0), *held])
        return self._position

    def note(self) -> Ordering:
        """Its part of what a commit notes."""
        is_up_to_date = self.grant != Grant() and not self._grants
        self._unpaced_to = self.released if is_up_to_date else max(self._unpaced_to, self.released)
        return Ordering(
            unsorted_to=self.unsorted_to,
            released=self.released,
            unpaced_to=self._unpaced_to if self._unpaced_to > self.released else UNKNOWN,
            replayed_from=self.replayed_from if self.position < self.replayed_from else 0,
        )

    def unread(self) -> list[Message]:
        held = (entry for run in (*self._runs, self._fresh) for entry in run)
        return sorted([*self.messages[self.head :], *map(_MESSAGE, held)], key=_offset_of)

    def clear(self) -> None:
        super().clear()
        self._fresh, self._runs, self._offsets = [], [], []

    def index_of(self, offset: int) -> int:
        """Of the released message with that very offset, or the end."""
        try:
            return self._offsets.index(offset, self.head)
        except ValueError:
            return len(self.messages)

    def place_of(self, message: Message) -> int:
        return _BEFORE_ALL if message.offset() < self._in_order_to else self._times_of([message])[0]

    def note_position(self, position: int | None, lag: int | None, *, passable: bool = False) -> None:
        super().note_position(position, lag, passable=passable)
        self._position = None

    def offer(self, grant: Grant) -> None:
        if self._grants and (self._grants[-1].end == grant.end or len(self._grants) >= _MOST_GRANTS):
            self._grants.pop()
        self._grants.append(grant)

    def release(self) -> None:
        """Takes in the samples that it can trust by now, and makes the next batch if the last has been taken."""
        fetched_to = self.fetched_to or 0
        while self._grants and self._grants[0].end <= fetched_to:
            self.grant = self._grants.popleft()
        if self or not self.is_holding:
            return
        is_before_replay = self._earliest <= _LAST_SET_BACK
        if is_before_replay:
            horizon = _LAST_SET_BACK if fetched_to >= self.replayed_from else self._overflow()
        else:
            horizon = max(self.grant.horizon, self._overflow())
        if self._earliest > horizon:
            return
        if is_before_replay:
            batch, fetched_to = self._cut(horizon), min(fetched_to, self.replayed_from)
            horizon = batch[-1][0] + _SETBACK
        else:
            horizon = bounded_horizon(self.marks, horizon)
            batch = self._cut(horizon)
        self.messages, self.head = list(map(_MESSAGE, batch)), 0
        self._stamps, self._offsets = list(map(_TIME, batch)), list(map(_OFFSET, batch))
        self._batch = Mark(fetched_to, horizon, fetched_to)

    def advance_to(self, index: int) -> None:
        if index == self.head:
            return
        is_last = index == len(self.messages)
        if (batch := self._batch) is not None:
            time, offset = self._stamps[index - 1], self._offsets[index - 1]
            time += _SETBACK if offset < self.replayed_from else 0
            self.marks = with_mark(self.marks, batch if is_last else Mark(batch.fetched_to, time, offset))
        super().advance_to(index)
        del self._offsets[: len(self._offsets) - len(self.messages)]
        self._position = None
        if is_last:
            self._batch = None
            self.release()

    def stamps(self) -> list[int]:
        if (known := len(self._stamps)) < len(self.messages):
            self._stamps += self._times_of(self.messages[known:])
        return self._stamps

    def _add(self, messages: Sequence[Message]) -> None:
        self._position = None
        offsets = list(map(type(messages[0]).offset, messages)) if messages else []
        if in_order := bisect_left(offsets, self._in_order_to):
            self.messages += messages[:in_order]
            self._offsets += offsets[:in_order]
            messages, offsets = messages[in_order:], offsets[in_order:]
        if messages:
            times, size = self._times_of(messages), size_of(messages[0])
            self._record_bytes = (3 * (self._record_bytes or size) + size) // 4
            self._fresh += zip(times, offsets, messages, strict=True)
            self._earliest, self._latest = min(self._earliest, *times), max(self._latest, *times)

    def _times_of(self, messages: Sequence[Message]) -> list[int]:
        """They must be in the order of their offsets."""
        times = sort_times(messages)
        if messages[0].offset() < self.replayed_from:
            before = bisect_left(messages, self.replayed_from, key=_offset_of)
            times[:before] = [time - _SETBACK for time in times[:before]]
        return times

    def _overflow(self) -> int:
        """If it holds too many records that nobody has paced, the time up to which half of them go."""
        runs, most = (*self._runs, self._fresh), self._memory // self._record_bytes
        latest = NEVER if (self.fetched_to or 0) < max(self.unsorted_to, self.replayed_from) else self._unpaced_to
        if self._earliest > latest or sum(map(len, runs)) <= most:
            return _BEFORE_ALL
        times: list[int] = sorted(time for run in runs for time in map(_TIME, run) if time <= latest)
        return times[len(times) // 2] if len(times) > most else _BEFORE_ALL

    def _cut(self, horizon: int) -> list[_Entry]:
        """Removes the held records that sort up to a time, and gives them in order.

        The runs are in the order of their offsets and sorting is stable, so it need not compare offsets.
        """
        self._fresh.sort(key=_TIME)
        runs, self._runs, self._fresh = [*self._runs, self._fresh], [], []
        batch: list[_Entry] = []
        for run in runs:
            end = bisect_right(run, horizon, key=_TIME)
            batch += run[:end]
            del run[:end]
            # A run joins the one before it unless that is far longer, which keeps their number logarithmic.
            while run and self._runs and len(self._runs[-1]) <= 2 * len(run):
                run[:0] = self._runs.pop()
                run.sort(key=_TIME)
            if run:
                self._runs.append(run)
        self._earliest = min((run[0][0] for run in self._runs), default=NEVER)
        self._latest = max((run[-1][0] for run in self._runs), default=UNKNOWN)
        batch.sort(key=_TIME)
        return batch

"""A task's fetched records, and the choice of which to take next.

The input whose first record is earliest goes next; within an input, offsets keep their order. Ties go to a table
before a stream, and then to the input that was declared first, so the choice never depends on how batches fall.

An ordered repartition topic that has nothing to give is a *gate*: no input goes past the time up to which it is known
to have given everything.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import accumulate, compress, count
from operator import methodcaller

from tailrace.coordination.offset_notes import Mark
from tailrace.engine.order.rules import is_taken
from tailrace.processors.in_hand import Message
from tailrace.processors.own_headers import sort_times
from tailrace.times import NEVER, UNKNOWN

_offset = methodcaller("offset")
_LOOKAHEAD = 200


class RecordQueue:
    """One partition of one topic."""

    def __init__(self, topic: str, position: int | None, time: int = UNKNOWN) -> None:
        self.topic = topic
        self.time = time
        """The latest timestamp taken from it."""
        self.lag: int | None = None
        """How much the broker has beyond what was fetched, even if an open transaction hides it."""
        self.passable = False
        """Whether that lag lies behind an open transaction which the task's other inputs need not wait for."""
        self.messages: list[Message] = []
        self.head = 0
        self.read: Callable[[Iterable[Message]], None]
        self.stamp: Callable[[Message], int] | None = None
        """The timestamp of a message, if that is not its own."""
        self.fetched_to = position
        self.marks: tuple[Mark, ...] = ()
        """Which records beyond its position have been taken. They count even if the topic is no longer ordered."""
        self.sort_time = UNKNOWN
        """That of its latest record's results, if the task writes an ordered topic."""
        self.replayed_from = 0
        """Its records below this offset are from before a replay, and their results go before the replay's."""
        self.latest_believed = NEVER
        """A later stamp is that of a record which was fetched since the last turn, and has yet to be judged."""
        self._stamps: list[int] = []

    def __len__(self) -> int:
        return len(self.messages) - self.head

    @property
    def position(self) -> int | None:
        """The next offset to process."""
        offset: int | None = self.messages[self.head].offset() if self.head < len(self.messages) else self.fetched_to
        return offset

    @property
    def taken_to(self) -> int:
        """No record has been taken at or beyond this offset."""
        return max([self.position or 0, *(mark.fetched_to for mark in self.marks)])

    @property
    def is_holding(self) -> bool:
        """Whether it has records beyond its `messages`, which may not be taken yet."""
        return False

    @property
    def horizon(self) -> int:
        """While it is empty, the time up to which it lets the task's other inputs go."""
        return NEVER

    @property
    def held(self) -> int:
        return len(self)

    @property
    def backlog(self) -> int:
        """How many of its records count towards pausing its fetch."""
        return len(self)

    @property
    def latest_waiting(self) -> int:
        """Of the next records and the last, which is as good as of all and takes no longer for a long backlog."""
        if not self:
            return UNKNOWN
        stamps = self.stamps()
        return min(max(stamps[-1], *stamps[self.head : self.head + _LOOKAHEAD]), self.latest_believed)

    def unread(self) -> list[Message]:
        """All that it has, in the order of their offsets."""
        return self.messages[self.head :]

    def clear(self) -> None:
        """For a queue that is no longer in use."""
        self.messages, self._stamps, self.head = [], [], 0

    def extend(self, messages: Sequence[Message]) -> None:
        if not messages:
            return
        self.fetched_to = messages[-1].offset() + 1
        if any(messages[0].offset() < mark.fetched_to for mark in self.marks):
            timed = zip(sort_times(messages), messages, strict=True)
            messages = [message for time, message in timed if not is_taken(self.marks, time, message.offset())]
        self._add(messages)

    def _add(self, messages: Sequence[Message]) -> None:
        self.messages += messages

    def note_position(self, position: int | None, lag: int | None, *, passable: bool = False) -> None:
        """The consumer's position also passes transaction markers and aborted records."""
        self.lag, self.passable = lag, passable
        if position is not None and position >= 0 and (self.fetched_to is None or position > self.fetched_to):
            self.fetched_to = position

    def index_of(self, offset: int) -> int:
        """Of the first buffered message at or after an offset."""
        return bisect_left(self.messages, offset, self.head, key=_offset)

    def first_of(self, offsets: Container[int], end: int) -> int:
        """The index of the first message before `end` that has one of these offsets, or else `end`."""
        found = map(offsets.__contains__, map(_offset, self.messages[self.head : end]))
        return next(compress(count(self.head), found), end)

    def place_of(self, message: Message) -> int:
        """What its messages are sorted by before their offsets."""
        return UNKNOWN

    def advance_to(self, index: int) -> None:
        self.head = index
        if 2 * index >= len(self.messages):  # so that dropping what was taken costs a constant per record
            del self.messages[:index], self._stamps[:index]
            self.head = 0

    def stamps(self) -> list[int]:
        known = len(self._stamps)
        if known < len(self.messages):
            fresh = self.messages[known:]
            self._stamps += [each.timestamp()[1] for each in fresh] if self.stamp is None else map(self.stamp, fresh)
        return self._stamps


class PartitionGroup:
    """`inputs` are in the order that breaks ties. `max_idle_ms` is `max.task.idle.ms`."""

    def __init__(self, inputs: list[RecordQueue], max_idle_ms: int) -> None:
        self.inputs = inputs
        self.waits_until = NEVER
        """When it will stop waiting for an input that is empty and has no lag."""
        self.gates: set[RecordQueue] = set()
        self.unbound: set[RecordQueue] = set()
        """The ordered topics that close a cycle. They are no gates, and none stops them."""
        self.paused: set[RecordQueue] = set()
        self.is_held_back = False
        """Whether a gate stopped an input when it was last asked."""
        self._max_idle_ms = max_idle_ms
        self._empty_since: dict[str, int] = {}

    def next_run(self, now: int, limit: int) -> tuple[RecordQueue, int] | None:
        """The input to take from, and the index that the run ends before. `None` if there is nothing to take yet."""
        ready, horizon = self._ready()
        for candidate in self.inputs:
            is_awaited = not candidate and candidate not in self.gates and candidate not in self.paused
            if is_awaited and self._must_wait_for(candidate, now):
                return None
        if len(ready) == 1 and horizon == NEVER:  # which needs no look at its timestamps
            only = ready[0]
            self._empty_since.pop(only.topic, None)
            return only, min(only.head + limit, len(only.messages))
        chosen, earliest, bound = None, NEVER, NEVER
        for candidate in ready:
            timestamp = candidate.stamps()[candidate.head]
            if chosen is None or timestamp < earliest:
                # Whoever led so far was declared earlier, and wins a tie.
                chosen, earliest, bound = candidate, timestamp, earliest - 1
            elif timestamp < bound:
                bound = timestamp
        if chosen is None:
            return None
        bound = bound if chosen in self.unbound else min(bound, horizon)
        stamps, end = chosen.stamps(), chosen.head + 1
        last = min(chosen.head + limit, len(stamps))
        while end < last and stamps[end] <= bound:
            end += 1
        if self._empty_since:
            self._empty_since.pop(chosen.topic, None)
        return chosen, end

    def turns(self, limit: int) -> list[RecordQueue]:
        """Whose record comes next, and next, for up to `limit`, and no further than an input lasts.

        Ask `next_run` first. This is the order that it would give, from one sort, for inputs that alternate often.
        """
        times: list[int] = []
        owners: list[RecordQueue] = []
        lasts = []
        ready, horizon = self._ready()
        for queue in ready:
            stamps = queue.stamps()[queue.head : queue.head + limit // len(ready) + 1]
            # A record that is older than one ahead of it follows that one at once, as if they had the same time.
            times += stamps if stamps == sorted(stamps) else accumulate(stamps, max)
            owners += [queue] * (len(times) - len(owners))
            lasts.append(len(times) - 1)
            self._empty_since.pop(queue.topic, None)
        order = sorted(range(len(times)), key=times.__getitem__)
        length = min(limit, order.index(min(lasts, key=times.__getitem__)) + 1)
        length = min(length, max(bisect_right(order, horizon, key=times.__getitem__), 1))
        return list(map(owners.__getitem__, order[:length]))

    def _ready(self) -> tuple[list[RecordQueue], int]:
        """The inputs whose first records may be taken, and the time at which the gates stand."""
        ready = [queue for queue in self.inputs if queue and queue not in self.paused]
        horizon = min((gate.horizon for gate in self.gates if not gate), default=NEVER)
        if horizon == NEVER or self._max_idle_ms < 0:
            self.is_held_back = False
            return ready, NEVER
        passing = [queue for queue in ready if queue in self.unbound or queue.stamps()[queue.head] <= horizon]
        self.is_held_back = len(passing) < len(ready)
        return passing, horizon

    def _must_wait_for(self, empty: RecordQueue, now: int) -> bool:
        self.waits_until = NEVER
        if self._max_idle_ms < 0 or not any(self.inputs):
            return False
        if empty.lag != 0 and not empty.passable:
            self._empty_since.pop(empty.topic, None)
            return True
        deadline = self._empty_since.setdefault(empty.topic, now) + self._max_idle_ms
        if now < deadline:
            self.waits_until = deadline
        return now < deadline

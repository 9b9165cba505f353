"""How the records of a repartition are put back in the order of time. No I/O.

A repartition topic mixes what several tasks wrote, each at its own pace. Its readers hold each record until no writer
can still send an earlier one, and so take them in the order that one partition would have had.

1. Sort time. A record's is the time of its writer's input when it was made, or the time at which a held result became
   due. It never falls within one writer, and is committed with the offsets. Readers go by (sort time, offset).
2. Progress. Beside its offsets, a writer commits the time below which it will send nothing more. One that reads an
   ordered topic moves on with that topic's writers even if it gets no records, and is behind for as long as they are.
   Within a worker, a writer that holds no results is known to be as far as its first record since that commit.
3. Samples. A worker reads the commits, and *then* the partitions' high watermarks. A reader trusts a sample once it
   has fetched up to its own partition's, since all that those commits wrote lies below it. While the commits
   stay the same, so does that offset. The worker knows its own tasks' commits and first records without asking.
4. Release. A record may leave once every writer is at or past its sort time, or has consumed all that its inputs held
   at a sample taken after the record existed. It takes along all that sorts before it.
5. Other inputs. A reader's other records pass the same test, and its inputs are compared by sort time. They take none
   of the topic's records along, since a table may be dated far later than a stream.
6. Pacing. A writer pauses while what it has sent, and its readers have not committed, is over its share of memory.
   The earliest writer's records can always leave, so it always goes on. A record counts as committed if it sorts no
   later than its readers had come, so a reader that is behind lets such records go early rather than hold too many.
7. Marks. A reader commits the offset of the first record that it still holds, and marks that tell which of the later
   ones it has taken.
8. Held results. A writer's progress stops where its earliest held result is due, once any writer is past that. It lets
   the result go when its own input gets there, or when it has been quiet for a while and another writer has.
   An only writer does none of this, unless there are several further on.
9. Cycles. Nothing else waits for a topic whose writers depend on its reader, and that topic waits only for them.
10. Records from before the topic was ordered have no sort times, and no writer adds to them until every reader has
    noted where they end. Before windows and joins by time they go by their timestamps, as far as memory allows.
    Elsewhere a writer's own order matters more, so they go first, as they lie.
11. Pieces. A writer that is part way through a release has come no further than that, and has not consumed its inputs.
12. Replays. A reset that goes back and keeps the state makes tasks forget their sort times, and notes each topic's end.
    The records below that go first, by their own sort times, and their results sort before all of the replay's.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from msgspec import structs

from tailrace.coordination.offset_notes import Mark, Ordering, Progress, Sent, tag
from tailrace.ports import Partition
from tailrace.times import NEVER, UNKNOWN
from tailrace.topology import TaskId

MOST_MARKS = 6
MOST_SENT = 6
_MOST_PENDING = 32
_NO_PROGRESS = Progress()

Ahead: TypeAlias = Mapping[tuple[str, int], tuple[Progress, int]]
"""By topic and writer, for this worker's: its last commit, and the earliest sort time of what comes after it."""


@dataclass(frozen=True)
class Route:
    """An ordered topic, with the partitions that there are now."""

    topic: str
    writer: int
    reader: int
    """The sub-topologies."""
    partitions: int
    feeders: Mapping[str, int]
    """The writer's inputs whose records reach the topic, with their partition counts."""
    closes_cycle: bool = False
    lead_ms: int = 0
    """How far a record's sort time can be ahead of its timestamp because steps held it back."""
    writer_idles: bool = False
    leads_to_several: bool = False
    """Whether its records go on to an ordered topic that has several writers."""

    @property
    def writers(self) -> int:
        return max(self.feeders.values(), default=0)

    @property
    def awaits_held_results(self) -> bool:
        """Rule 8 applies wherever several writers' clocks are kept in step, here or further on."""
        return self.writers > 1 or self.leads_to_several

    def inputs_of(self, writer: int) -> list[Partition]:
        return [(topic, writer) for topic, count in self.feeders.items() if writer < count]


class Commit(NamedTuple):
    """What a task has committed for one input."""

    offset: int = 0
    ordering: Ordering | None = None
    has_run: bool = False


@dataclass(frozen=True)
class Sample:
    """`ends` were read after `commits`, and the rest was noted before either."""

    commits: Mapping[Partition, Commit]
    ends: Mapping[Partition, int]
    waiting: Mapping[TaskId, Mapping[str, int]] = field(default_factory=dict)
    """For each of this worker's readers, the latest sort time that waits in each of its inputs."""
    ahead: Ahead = field(default_factory=dict)

    def commit(self, partition: Partition) -> Commit:
        return self.commits.get(partition) or Commit()

    def is_consumed(self, partition: Partition) -> bool:
        return self.commit(partition).offset >= self.ends[partition]

    def progress(self, route: Route, writer: int) -> Progress:
        """It is noted beside each feeder's offset, so it is unknown until all of them have been started."""
        noted = [self.commit(partition).ordering for partition in route.inputs_of(writer)]
        found = [_NO_PROGRESS if each is None else each.progress.get(tag(route.topic), _NO_PROGRESS) for each in noted]
        progress = min(found, key=lambda each: each.time)
        committed, time = self.ahead.get((route.topic, writer), (None, UNKNOWN))
        return structs.replace(progress, time=time) if progress == committed and time > progress.time else progress

    def released(self, partition: Partition) -> int:
        """The sort time up to which a reader has taken everything."""
        ordering = self.commit(partition).ordering
        return NEVER if self.is_consumed(partition) else UNKNOWN if ordering is None else ordering.released


class Moment(NamedTuple):
    """The sort times that were known to exist when one sample was taken."""

    number: int
    written: Mapping[str, Sequence[int]]
    """By topic, how far each writer had come."""
    waiting: Mapping[TaskId, Mapping[str, int]]


_NEVER_CAUGHT_UP = Moment(-1, {}, {})


class Writer(NamedTuple):
    progress: Progress
    caught_up: Moment
    """The latest at which its inputs held nothing that it has not consumed by now."""
    is_overdue: bool
    """It holds a result that another writer has gone past."""

    @property
    def passed(self) -> Moment:
        """It will send nothing more that belongs before a record of this moment."""
        return _NEVER_CAUGHT_UP if self.is_overdue else self.caught_up


@dataclass(frozen=True)
class Standing:
    """Where one topic's writers and readers stand, by one sample."""

    route: Route
    sample: Sample
    number: int
    writers: Sequence[Writer]
    floor: int
    """Every writer is at or past it."""
    passes: Sequence[tuple[Moment, int]]
    """Moments, each with the time up to which the writers that have not passed it have come."""
    idle_until: int
    """How far `idle=` may move a reader's time before a result that is on its way could be late."""
    released: int
    """Every reader has taken all that sorts up to it."""
    awaits_readers: bool
    """Some reader has yet to note where the records without sort times end."""

    @property
    def is_drained(self) -> bool:
        """Whether no writer has anything left to send."""
        return all(writer.passed.number == self.number for writer in self.writers)

    def horizon(self, reader: TaskId | None = None, inputs: Collection[str] = ()) -> int:
        """The sort time up to which records may leave: by the writers' own, or by those that wait in these inputs."""
        times = {self.floor}
        for moment, limit in self.passes:
            waiting = {} if reader is None else moment.waiting.get(reader, {})
            known = [*moment.written[self.route.topic], *(waiting[topic] for topic in inputs if topic in waiting)]
            times.update(time for time in known if time <= limit)
        return max(times)

    def quiet_target(self, writer: int) -> int:
        """How far the others had come when a writer last had nothing to do."""
        return max(self.writers[writer].caught_up.written.get(self.route.topic, ()), default=UNKNOWN)

    def unread(self, sent: Sequence[Sent], writer: int) -> tuple[Sent, ...]:
        """What is left of a writer's commits once those that all its readers have taken are set aside."""
        sampled = self.writers[writer].progress.total
        return tuple(each for each in sent if each.time > self.released or each.total > sampled)

    def spread(self, workers: Collection[Collection[TaskId]]) -> float:
        """Over how many workers' memory the topic's unread records lie, counting the fullest as one."""
        route, sample = self.route, self.sample
        unread = {
            TaskId(route.reader, n): sample.ends[route.topic, n] - sample.commit((route.topic, n)).offset
            for n in range(route.partitions)
        }
        fullest = max((sum(unread.get(task, 0) for task in tasks) for tasks in workers), default=0)
        return min(sum(unread.values()) / fullest, len(workers)) if fullest > 0 else 1.0


class _Consumption:
    """Up to which moment one partition has been consumed."""

    def __init__(self) -> None:
        self.caught_up = _NEVER_CAUGHT_UP
        self._pending: deque[tuple[Moment, int]] = deque()

    def note(self, moment: Moment, end: int, offset: int) -> None:
        """All that the partition is given for `moment` lies below `end`."""
        pending = self._pending
        if moment.number > (pending[-1][0] if pending else self.caught_up).number:
            if pending and (pending[-1][1] == end or len(pending) >= _MOST_PENDING):
                pending.pop()
            pending.append((moment, end))
        while pending and pending[0][1] <= offset:
            self.caught_up = pending.popleft()[0]


class Tracker:
    """Turns one sample after another into standings. Each route must come after those that feed it."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = routes
        self._ordered = {route.topic for route in routes}
        self._latest, self._now = Sample({}, {}), Moment(0, {}, {})
        self._consumed = {partition: _Consumption() for partition in partitions_of(routes)}

    def take(self, sample: Sample) -> dict[str, Standing]:
        sample = self._latest = replace(sample, ends={**sample.ends, **self._unchanged_ends(sample)})
        progress = self._progress()
        written = {topic: [each.time for each in writers] for topic, writers in progress.items()}
        self._now = Moment(self._now.number + 1, written, sample.waiting)
        self._note((p for p in self._consumed if p[0] not in self._ordered), self._now, sample)
        return self._standings(progress)

    def look_ahead(self, ahead: Ahead) -> dict[str, Standing] | None:
        """The latest sample again, if this worker's writers have come further since the commits that it shows.

        It is no new moment, since the inputs' ends were read before these times were known.
        """
        known = self._latest.ahead
        further = {
            writer: (committed, time)
            for writer, (committed, time) in ahead.items()
            if writer in known and committed == known[writer][0] and time > max(known[writer][1], committed.time)
        }
        if not further:
            return None
        self._latest = replace(self._latest, ahead={**known, **further})
        return self._standings(self._progress())

    def _progress(self) -> dict[str, list[Progress]]:
        return {r.topic: [self._latest.progress(r, writer) for writer in range(r.writers)] for r in self._routes}

    def _standings(self, progress: Mapping[str, Sequence[Progress]]) -> dict[str, Standing]:
        sample, now = self._latest, self._now
        standings: dict[str, Standing] = {}
        for route in self._routes:
            furthest = max(now.written[route.topic], default=UNKNOWN)
            writers = [
                Writer(
                    each,
                    _earliest(self._consumed[partition].caught_up for partition in route.inputs_of(number)),
                    is_overdue=route.awaits_held_results and each.due <= furthest,
                )
                for number, each in enumerate(progress[route.topic])
            ]
            # The topic has all its records of a moment only once every writer has passed that moment.
            whole = _earliest([now, *(writer.passed for writer in writers)])
            self._note(((route.topic, number) for number in range(route.partitions)), whole, sample)
            standings[route.topic] = self._standing(route, sample, writers, standings)
        return standings

    def _unchanged_ends(self, sample: Sample) -> dict[Partition, int]:
        """Whatever a topic has gained since its writers' commits were last read is in transactions that are open."""
        latest = self._latest
        ends: dict[Partition, int] = {}
        for route in self._routes if latest.ends else ():
            inputs = (partition for writer in range(route.writers) for partition in route.inputs_of(writer))
            if all(sample.commit(partition) == latest.commit(partition) for partition in inputs):
                ends |= {(route.topic, n): latest.ends[route.topic, n] for n in range(route.partitions)}
        return ends

    def _note(self, partitions: Iterable[Partition], moment: Moment, sample: Sample) -> None:
        for partition in partitions:
            offset, ordering, _ = sample.commit(partition)
            is_owing = ordering is not None and bool(ordering.owed_at)
            self._consumed[partition].note(moment, sample.ends[partition], UNKNOWN if is_owing else offset)

    def _standing(
        self, route: Route, sample: Sample, writers: Sequence[Writer], earlier: Mapping[str, Standing]
    ) -> Standing:
        floor = NEVER
        passes: dict[int, tuple[Moment, int]] = {}
        for writer in sorted(writers, key=lambda each: each.passed.number):
            if writer.passed is not _NEVER_CAUGHT_UP:
                passes.setdefault(writer.passed.number, (writer.passed, floor))
            floor = min(floor, time_of(route, writer))
        behind = [writer.progress.time for writer in writers if writer.caught_up.number < self._now.number]
        held = [writer.progress.due for writer in writers if route.writer_idles or writer.is_overdue]
        upstream = [earlier[topic].idle_until for topic in route.feeders if topic in earlier]
        readers = [(route.topic, number) for number in range(route.partitions)]
        return Standing(
            route,
            sample,
            self._now.number,
            writers,
            floor,
            list(passes.values()),
            idle_until=min([NEVER, *upstream, *(time - route.lead_ms for time in behind + held if time != NEVER)]),
            released=min(map(sample.released, readers)),
            awaits_readers=any(each.has_run and not is_in_order(each.ordering) for each in map(sample.commit, readers)),
        )


def time_of(route: Route, writer: Writer) -> int:
    """The sort time below which it will send nothing more."""
    return min(writer.progress.time, writer.progress.due if route.awaits_held_results else NEVER)


def partitions_of(routes: Iterable[Route]) -> list[Partition]:
    """Those that a sample must cover."""
    counts = {topic: n for route in routes for topic, n in {**route.feeders, route.topic: route.partitions}.items()}
    return [(topic, number) for topic, count in counts.items() for number in range(count)]


def _earliest(moments: Iterable[Moment]) -> Moment:
    return min(moments, key=lambda moment: moment.number)


def is_in_order(ordering: Ordering | None) -> bool:
    """Whether the reader that noted this was putting its topic in order."""
    return ordering is not None and ordering.unsorted_to is not None


# Marks


def is_taken(marks: Iterable[Mark], time: int, offset: int) -> bool:
    return any(offset < mark.fetched_to and (time, offset) <= (mark.time, mark.offset) for mark in marks)


def with_mark(marks: Iterable[Mark], new: Mark) -> tuple[Mark, ...]:
    """Without those that say nothing more than the new one. So marks add up only while the horizon keeps falling."""
    kept = (
        mark for mark in marks if mark.fetched_to > new.fetched_to or (mark.time, mark.offset) > (new.time, new.offset)
    )
    return (*kept, new)


def bounded_horizon(marks: Sequence[Mark], horizon: int) -> int:
    """Raised, if there is no room for another mark, so that the next one replaces the last. That time had passed."""
    return max(horizon, marks[MOST_MARKS - 1].time) if len(marks) >= MOST_MARKS else horizon


# Pacing


def with_commit(sent: Sequence[Sent], new: Sent) -> tuple[Sent, ...]:
    """Where the list would grow too long, two neighbours count as one, which is read when the later is."""
    merged = [*sent, new]
    if len(merged) > MOST_SENT:
        sizes = [earlier.size + later.size for earlier, later in pairwise(merged)]
        at = sizes.index(min(sizes))
        merged[at : at + 2] = [merged[at + 1]._replace(size=sizes[at])]
    return tuple(merged)

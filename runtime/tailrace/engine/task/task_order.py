"""One attempt's part in `engine/order/rules.py`: as the reader of ordered topics, and as their writer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.coordination.offset_notes import Ordering, Progress, Sent, tag
from tailrace.engine.order.rules import Commit, Route, Standing, with_commit
from tailrace.engine.task.ordered_queue import Grant, OrderedQueue
from tailrace.engine.task.partition_group import PartitionGroup, RecordQueue
from tailrace.processors.context import Holder, TaskContext
from tailrace.processors.ordered_output import OrderedOutput, TracedOutput
from tailrace.times import NEVER, UNKNOWN
from tailrace.topology import Blueprint, TaskId

_NOTHING = Ordering()


class News(NamedTuple):
    """What the worker has made of its latest sample. Each is by topic."""

    standings: Mapping[str, Standing]
    spreads: Mapping[str, float]
    """By how much its writers' shares of memory grow, since several workers read it. Infinite if it is not paced."""


@dataclass
class OrderState:
    """All that a task knows of order which an abort leaves standing. Each attempt's `TaskOrder` keeps it up to date."""

    routes: Sequence[Route] = ()
    """All of the application's."""
    noted: Mapping[str, Ordering] = field(default_factory=dict)
    """By input, at the last commit."""
    is_new: bool = True
    """Whether it had never run when it started, so that it can have written nothing without sort times."""
    has_committed: bool = False
    """Since it started."""
    news: News | None = None


class Wait(NamedTuple):
    topic: str
    is_paused: bool
    """True if the task waits as that topic's writer, and False if as its reader."""
    ahead_ms: int = 0
    """How far the records that it holds are ahead of the earliest writer."""


class _Output:
    """One topic that the task writes."""

    def __init__(self, route: Route, committed: Progress, sink: OrderedOutput, *, may_start: bool) -> None:
        self.route, self.committed = route, committed
        self.sink = sink
        self.time, self.due, self.unread = committed.time, committed.due, committed.unread
        """As in `Progress`. The first is kept up to date with each turn, and the last with each sample."""
        self.may_start = may_start or route.writers <= 1
        """False while a reader has yet to note where the records without sort times end."""
        self.spread, self.is_paused = 1.0, False
        self.ahead = UNKNOWN
        """Nothing that it has yet to commit sorts earlier."""
        self.quiet_target = UNKNOWN
        """How far the other writers had come when this one last had nothing to do."""
        self.fetched, self.quiet_since = -1, 0
        """The sum of its feeders' positions, and since when that has stood still with nothing to read."""


class TaskOrder:
    """Make it before the steps, whose sinks look for their outputs in the context."""

    def __init__(
        self, task: TaskId, blueprint: Blueprint, context: TaskContext, state: OrderState, memory: int, quiet_ms: int
    ) -> None:
        self._task, self._context, self._memory, self._quiet_ms = task, context, memory, quiet_ms
        self._topics, self._state = blueprint.ordered_topics, state
        self._prepared: Mapping[str, Ordering] = {}
        routes = [route for route in state.routes if route.topic in self._topics]
        self._read = {route.topic: route for route in routes if route.reader == task.subtopology}
        self._share = memory // max(sum(route.writers for route in routes if route.writers > 1), 1)
        self._queues: dict[str, RecordQueue] = {}
        self._ordered: list[OrderedQueue] = []
        self._outputs: list[_Output] = []
        for route in routes:
            if route.writer == task.subtopology:
                progress = _progress_in(state.noted, route)
                may_start = state.is_new or (progress is not None and progress.total > 0)
                progress = progress or Progress()
                sink = (
                    TracedOutput(progress.sent_to, context.letter_in_hand)
                    if context.traces
                    else OrderedOutput(progress.sent_to)
                )
                self._outputs.append(_Output(route, progress, sink, may_start=may_start))
                context.ordered_outputs[route.topic] = sink
        self.is_writer, self.takes_part = bool(self._outputs), bool(self._read or self._outputs)
        subtopology = blueprint.subtopologies[task.subtopology]
        only_passes_through = (
            len(subtopology.sources) == 1
            and subtopology.idle_ms is None
            and not self._outputs
            and all(route.writers == 1 for route in self._read.values())
        )
        writes_with_others = any(output.route.writers > 1 for output in self._outputs)
        self.needs_samples = writes_with_others or (bool(self._read) and not only_passes_through)

    def open_queue(self, topic: str, offset: int, time: int, group: PartitionGroup) -> RecordQueue:
        noted = self._state.noted.get(topic, _NOTHING)
        if (route := self._read.get(topic)) is None:
            queue = RecordQueue(topic, offset, time)
        else:
            as_they_lie = 0 if self._topics[topic].goes_by_timestamps else noted.unsorted_to or 0
            in_order_to, memory = NEVER if route.writers <= 1 else as_they_lie, 2 * self._memory // route.partitions
            queue = OrderedQueue(topic, offset, time, noted, in_order_to=in_order_to, memory=memory)
            self._ordered.append(queue)
            (group.unbound if route.closes_cycle else group.gates).add(queue)
        queue.marks, queue.sort_time = noted.marks, noted.sort_time
        self._queues[topic] = queue
        return queue

    # Samples

    def hear(self, news: News) -> None:
        self._state.news, number = news, self._task.partition
        for queue in self._ordered:
            standing = news.standings[queue.topic]
            end, horizon = standing.sample.ends[queue.topic, number], standing.horizon(self._task, [queue.topic])
            gate = standing.horizon(self._task, self._queues) if len(self._queues) > 1 else horizon
            reached = standing.horizon() if standing.writers else UNKNOWN
            queue.offer(Grant(end, horizon, reached, standing.is_drained, standing.idle_until, gate))
        for output in self._outputs:
            standing = news.standings[output.route.topic]
            output.may_start |= not standing.awaits_readers
            output.spread = news.spreads[output.route.topic]
            if number < output.route.writers:
                output.unread = standing.unread(output.unread, number)
                output.quiet_target = standing.quiet_target(number)

    def last_commits(self, offset_of: Callable[[str], int]) -> dict[str, Commit]:
        """By input, once it has committed. Until then, Kafka must be asked what its last owner left."""
        noted = self._state.noted if self._state.has_committed else {}
        return {topic: Commit(offset_of(topic), each, has_run=True) for topic, each in noted.items()}

    def ahead(self) -> Iterator[tuple[str, tuple[Progress, int]]]:
        return ((output.route.topic, (output.committed, output.ahead)) for output in self._outputs)

    def waiting_times(self) -> dict[str, int]:
        """The latest sort time that waits in each input, for the next sample to vouch for."""
        if not self._ordered:
            return {}
        return {topic: time for topic, queue in self._queues.items() if (time := queue.latest_waiting) != UNKNOWN}

    @property
    def earliest_held(self) -> int:
        return min((queue.earliest_waiting for queue in self._ordered), default=NEVER)

    @property
    def owes_results(self) -> bool:
        """Whether other writers have gone past a result that it holds."""
        return any(each.route.awaits_held_results and each.due <= each.quiet_target for each in self._outputs)

    @property
    def idle_until(self) -> int:
        return min((q.grant.idle_until for q in self._ordered if not self._read[q.topic].closes_cycle), default=NEVER)

    def wait(self, group: PartitionGroup) -> Wait | None:
        """What keeps it from taking the records that it has."""
        if (output := next((each for each in self._outputs if each.is_paused), None)) is not None:
            return Wait(output.route.topic, is_paused=True)
        holding = [queue for queue in self._ordered if not queue and (queue.is_holding or group.is_held_back)]
        if (last := min(holding, key=lambda queue: queue.horizon, default=None)) is None:
            return None
        ahead_ms = 0 if last.grant.horizon == UNKNOWN else last.latest_waiting - last.grant.horizon
        return Wait(last.topic, is_paused=False, ahead_ms=ahead_ms)

    # A turn

    @property
    def owed_at(self) -> Sequence[int]:
        """As last committed."""
        return next((each.owed_at for each in self._state.noted.values() if each.owed_at), ())

    @property
    def has_room(self) -> bool:
        """Whether the next piece of a release may go out.

        A task that waits here takes no record and moves none of its topics on. So it does not wait for room if its
        readers could be waiting for either.
        """
        may_be_awaited = len(self._outputs) > 1 or any(route.closes_cycle for route in self._read.values())
        return all(each.may_start and (may_be_awaited or not each.is_paused) for each in self._outputs)

    def begin_turn(self, group: PartitionGroup, *, is_preloading: bool) -> None:
        """A task that is preloading is not paced, since its readers wait for streams that it has yet to start."""
        for queue in self._ordered:
            queue.release()
        paused: set[RecordQueue] = set()
        for output in self._outputs:
            size = output.sink.size + sum(each.size for each in output.unread)
            is_full = output.route.writers > 1 and size > self._share * output.spread and not is_preloading
            output.is_paused = is_full or not output.may_start
            if output.is_paused:
                paused.update(self._feeders(output))
        # Inputs that are merged by time stop together, or the rest would get ahead.
        group.paused = paused if paused <= group.unbound else paused.union(set(group.inputs) - group.unbound)
        self.note_progress()

    def note_progress(self) -> None:
        """Call within a turn, while the stamps of its inputs are as the timekeeper has corrected them."""
        for output in self._outputs:
            output.time = self._short_of_owed(output, self._time_of(output))
            if self._can_look_ahead(output) and not self._context.pending:
                output.ahead = output.time

    def portions(self, limit: int) -> Iterator[int]:
        """Splits a turn, so that the sort time of its first record can tell this worker's readers how far to go."""
        outputs = () if self._context.deferrals or limit == 0 else self._outputs
        if silent := [output for output in outputs if output.route.writers > 1 and self._can_look_ahead(output)]:
            yield 1
            for output in silent:
                output.ahead = max(output.ahead, output.sink.time)
        yield limit - 1 if silent else limit

    def _can_look_ahead(self, output: _Output) -> bool:
        """Whether it has sent nothing since the commit, and can hold no result that is due before its next record."""
        return output.sink.size == 0 and not self._holders(output)

    @property
    def time(self) -> int:
        """How far it has come as a writer."""
        return min((output.time for output in self._outputs), default=UNKNOWN)

    @property
    def has_results_due(self) -> bool:
        return any(each.route.awaits_held_results and each.due <= each.time for each in self._outputs)

    def results_due(self, now: int) -> Iterator[tuple[list[Holder], int]]:
        """Steps that must let results go for the readers' sake, each with the time to move on to."""
        for output in self._outputs:
            if not output.route.awaits_held_results:
                continue
            target = min(output.time, self._reached(output))
            if self._has_been_quiet(output, now):
                target = max(target, output.quiet_target)
            if output.due <= target:
                yield self._holders(output), target
                output.due = NEVER  # until the commit that follows finds the next

    # Commits

    def has_news(self, *, is_parked: bool) -> bool:
        """Whether others wait to hear something that no offset shows.

        That includes a fall in what it has released, since writers take all that sorts up to there for read.
        """
        return (
            any(
                (max(output.time, output.sink.time), output.is_paused)
                != (output.committed.time, output.committed.is_paused)
                for output in self._outputs
                if self._feeders(output)
            )
            or any(
                (queue or queue.is_holding) and queue.released != self._state.noted.get(queue.topic, _NOTHING).released
                for queue in self._ordered
            )
            or any(each.is_parked != is_parked for each in self._state.noted.values() if self.takes_part)
        )

    def prepare_commit(self, *, is_parked: bool) -> Mapping[str, Ordering]:
        """What to note beside each input's offset. Call when the task has flushed."""
        progress = {output: self._progress(output) for output in self._outputs}
        notes, owed_at = {}, tuple(job.sort_time for job in self._context.pieces.owed)
        for topic, queue in self._queues.items():
            queue.marks = tuple(mark for mark in queue.marks if mark.fetched_to > (queue.position or 0))
            own = queue.note() if isinstance(queue, OrderedQueue) else _NOTHING
            fed = {tag(each.route.topic): progress[each] for each in self._outputs if topic in each.route.feeders}
            if self.takes_part or queue.marks:
                notes[topic] = replace(
                    own,
                    marks=queue.marks,
                    sort_time=queue.sort_time,
                    progress=fed,
                    is_parked=is_parked,
                    owed_at=owed_at,
                )
        self._prepared = notes
        return notes

    def note_commit(self) -> None:
        self._state.noted, self._state.has_committed = self._prepared, True
        for output in self._outputs:
            output.committed = progress = _progress_in(self._prepared, output.route) or output.committed
            output.due, output.unread, output.sink.size, output.ahead = progress.due, progress.unread, 0, UNKNOWN

    def _progress(self, output: _Output) -> Progress:
        sent_to, size, unread = output.sink.time, output.sink.size, output.unread
        total = output.committed.total + size
        if size > 0 and output.route.writers > 1:
            unread = with_commit(unread, Sent(sent_to, size, total))
        output.time, due = self._short_of_owed(output, output.time), self._next_due(output)
        return Progress(max(output.time, sent_to), max(due, sent_to), sent_to, total, unread, output.is_paused)

    def _next_due(self, output: _Output) -> int:
        return min((holder.next_due() for holder in self._holders(output)), default=NEVER)

    def _short_of_owed(self, output: _Output, time: int) -> int:
        if not (owed := self._context.pieces.owed):
            return time
        return min(time, self._next_due(output), *(job.sort_time for job in owed))

    # A writer's inputs

    def _feeders(self, output: _Output) -> list[RecordQueue]:
        return [self._queues[topic] for topic in output.route.feeders if topic in self._queues]

    def _holders(self, output: _Output) -> list[Holder]:
        steps = self._topics[output.route.topic].steps
        return sorted((each for each in self._context.holders if each.step in steps), key=lambda each: each.order)

    def _time_of(self, output: _Output) -> int:
        """The earliest sort time that its feeders can still give."""
        feeders, reached = self._feeders(output), self._reached(output)
        coming = [time for time in map(self._next_time, feeders) if time is not None]
        # A topic was drained when it was sampled, which says nothing of another input's records that have come since.
        vouched = (max(each.horizon, reached) for each in feeders if isinstance(each, OrderedQueue) and each.is_drained)
        return min([*coming, *vouched]) if coming else reached

    def _next_time(self, queue: RecordQueue) -> int | None:
        """The earliest sort time that an input can still give, or None if it has nothing more for now."""
        if isinstance(queue, OrderedQueue) and not queue:
            return None if queue.is_drained else max(queue.sort_time, queue.grant.reached)
        if not queue:
            return None if queue.lag == 0 else queue.sort_time
        # The next record's stamp is believed only where it has been judged: by its writer, or for a merge.
        if isinstance(queue, OrderedQueue):
            is_judged = queue.messages[queue.head].offset() >= queue.unsorted_to
        else:
            is_judged = len(self._queues) > 1
        return max(queue.sort_time, queue.stamps()[queue.head]) if is_judged else queue.sort_time

    def _reached(self, output: _Output) -> int:
        """The latest sort time that any of its feeders has come to, with records or without."""
        feeders = self._feeders(output)
        written = (queue.grant.reached for queue in feeders if isinstance(queue, OrderedQueue))
        return max([UNKNOWN, *(queue.sort_time for queue in feeders), *written])

    def _has_been_quiet(self, output: _Output, now: int) -> bool:
        feeders = self._feeders(output)
        fetched = sum(queue.fetched_to or 0 for queue in feeders)
        is_busy = any(queue or queue.is_holding or queue.lag != 0 for queue in feeders)
        if is_busy or fetched != output.fetched:
            output.fetched, output.quiet_since = fetched, now
        return not is_busy and now >= output.quiet_since + self._quiet_ms


def _progress_in(notes: Mapping[str, Ordering], route: Route) -> Progress | None:
    """It is the same beside each of the inputs that feed the topic."""
    key = tag(route.topic)
    return next((each.progress[key] for each in notes.values() if key in each.progress), None)

"""Takes the samples of `engine/order/rules.py` in the background, and tells this worker's tasks what they show."""

import math
import threading
from collections import deque
from collections.abc import Collection, Mapping
from concurrent.futures import Executor, Future

from tailrace.coordination.offset_notes import notes_of
from tailrace.engine.order.routes import routes_of
from tailrace.engine.order.rules import Ahead, Commit, Sample, Standing, Tracker, partitions_of
from tailrace.engine.order.waits import Cause, Waits
from tailrace.engine.task.stream_task import StreamTask
from tailrace.engine.task.task_order import News, Wait
from tailrace.engine.topics.preloading import loading_topics
from tailrace.ports import Admin, Clock, Committed, KafkaTrouble, Partition
from tailrace.topology import Blueprint, Partitioning, TaskId

_SOONEST = 0.01
_WHILE_BUSY = 0.05  # the tasks have other work meanwhile, and a sample takes time from it
_UNAWAITED = 0.1
_LATEST = 0.5
_ANSWER_POLL = 0.002
_PATIENCE = 0.05
_MOST_ASKED = 2
_STILL_AFTER = 5.0
_STABLE_ENDS_EVERY = 1.0


class ProgressWatch:
    """Good for one Setup. All its methods are for the data loop's thread."""

    def __init__(self, admin: Admin, pool: Executor, blueprint: Blueprint, partitioning: Partitioning) -> None:
        self.workers: Collection[Collection[TaskId]] = ()
        """Each one's active tasks."""
        self._admin, self._pool, self._group = admin, pool, blueprint.application_id
        self._routes = routes_of(blueprint, partitioning)
        self._partitions = partitions_of(self._routes)
        self._beside_preloads = _written_beside_preloads(blueprint)
        self._tasks: list[StreamTask] = []
        self._start_over()

    def _start_over(self) -> None:
        self._tracker = Tracker(self._routes)
        self._asked: deque[Future[tuple[Sample, Mapping[Partition, int] | None]]] = deque()
        self._sample = Sample({}, {})
        self._standings: Mapping[str, Standing] = {}
        self._stable_ends: Mapping[Partition, int] = {}
        self._moved_at: dict[Partition, float] = {}
        self._asked_at = self._changed_at = self._stable_at = -math.inf

    def add(self, task: StreamTask) -> None:
        if task.order.needs_samples:
            self._tasks.append(task)
            self._asked_at = -math.inf

    def remove(self, task: StreamTask) -> None:
        """A reset stops every task, and may move the offsets back, so nothing is remembered beyond the last."""
        if task in self._tasks:
            self._tasks.remove(task)
            if not self._tasks:
                self._start_over()

    def note_commit(self, clock: Clock, *, has_backlog: bool) -> None:
        """Asks for a sample at once and, unless the tasks have a backlog, waits a moment for it.

        If the next transaction's records raised the high watermarks first, the readers could not trust the sample
        until that transaction had ended too, and all that was just committed would wait one more commit interval.
        """
        if not self._tasks or len(self._asked) >= _MOST_ASKED:
            return
        self._submit(clock.monotonic())
        if not has_backlog:
            answered = threading.Event()
            self._asked[-1].add_done_callback(lambda _: answered.set())
            clock.wait(answered, _PATIENCE)

    def seconds_to_step(self, now: float) -> float:
        if not self._tasks:
            return math.inf
        return _ANSWER_POLL if self._asked else max(self._due_at(now, is_busy=False) - now, 0)

    def step(self, now: float, *, is_busy: bool) -> list[StreamTask]:
        """Returns the tasks that have news."""
        told = []
        while self._asked and self._asked[0].done():
            try:
                told += self._take(*self._asked.popleft().result(), now)
            except KafkaTrouble:  # which the topic monitor meets too, and reports
                self._asked_at = now + _LATEST
        if self._is_awaited and (standings := self._tracker.look_ahead(self._ahead())) is not None:
            self._tell(standings)
            told += [task for task in self._tasks if task.wait is not None]
        if self._tasks and not self._asked and now >= self._due_at(now, is_busy=is_busy):
            self._submit(now)
        return told

    def _submit(self, now: float) -> None:
        with_stable_ends = now >= self._stable_at + _STABLE_ENDS_EVERY and self._is_awaited
        self._asked_at, self._stable_at = now, now if with_stable_ends else self._stable_at
        self._asked.append(self._pool.submit(self._ask, self._own_sample(), with_stable_ends=with_stable_ends))

    def sample_now(self, now: float) -> None:
        """It blocks, and takes the place of any that have been asked for."""
        while self._asked:
            self._asked.pop().cancel()
        if self._tasks:
            self._take(*self._ask(self._own_sample(), with_stable_ends=False), now)

    def cause_of(self, wait: Wait, now: float) -> Cause | None:
        if not self._standings:
            return None
        sample = self._sample
        stuck = [p for p, end in self._stable_ends.items() if end <= sample.commit(p).offset < sample.ends[p]]
        still = {partition for partition, at in self._moved_at.items() if now > at + _STILL_AFTER}
        waits = Waits(self._standings, still.intersection(stuck), still)
        return waits.of_writer(wait.topic) if wait.is_paused else waits.of_reader(wait.topic)

    @property
    def _is_awaited(self) -> bool:
        return any(task.wait is not None or task.order.owes_results for task in self._tasks)

    def _due_at(self, now: float, *, is_busy: bool) -> float:
        """Ever more rarely while nothing changes, as when a writer is parked or the application is quiet."""
        if now < self._asked_at + (_WHILE_BUSY if is_busy else _SOONEST):
            return self._asked_at + (_WHILE_BUSY if is_busy else _SOONEST)
        is_awaited = self._is_awaited
        if is_awaited and not is_busy and self._waiting() != self._sample.waiting:
            return now
        unchanged_for = self._asked_at - self._changed_at if self._standings else 0
        return self._asked_at + min(max(unchanged_for / 4, _SOONEST if is_awaited else _UNAWAITED), _LATEST)

    def _waiting(self) -> dict[TaskId, Mapping[str, int]]:
        return {task.id: times for task in self._tasks if (times := task.order.waiting_times())}

    def _ahead(self) -> Ahead:
        return {(topic, task.id.partition): each for task in self._tasks for topic, each in task.order.ahead()}

    def _own_sample(self) -> Sample:
        """The part that this worker's own tasks give."""
        commits = {
            task.partition(topic): each
            for task in self._tasks
            for topic, each in task.order.last_commits(task.committed_offset).items()
        }
        return Sample(commits, {}, self._waiting(), self._ahead())

    def _ask(self, own: Sample, *, with_stable_ends: bool) -> tuple[Sample, Mapping[Partition, int] | None]:
        # Stable offsets would wait for every worker's transaction at once. An older commit only promises less.
        others = [partition for partition in self._partitions if partition not in own.commits]
        committed = self._admin.committed(self._group, others, stable=False) if others else {}
        ends = self._admin.end_offsets(self._partitions)
        stable_ends = self._admin.end_offsets(self._partitions, stable=True) if with_stable_ends else None
        commits = {partition: _commit(each) for partition, each in committed.items()}
        return Sample({**commits, **own.commits}, ends, own.waiting, own.ahead), stable_ends

    def _take(self, sample: Sample, stable_ends: Mapping[Partition, int] | None, now: float) -> list[StreamTask]:
        before, self._sample = self._sample, sample
        self._stable_ends = self._stable_ends if stable_ends is None else stable_ends
        for partition in self._partitions:
            has_moved = before.commit(partition) != sample.commit(partition) or partition not in self._moved_at
            if has_moved or sample.is_consumed(partition):
                self._moved_at[partition] = now
        self._tell(self._tracker.take(sample))
        if sample != before:
            self._changed_at = now
        return [task for task in self._tasks if sample != before or task.wait is not None or task.order.owes_results]

    def _tell(self, standings: Mapping[str, Standing]) -> None:
        self._standings = standings
        is_starting = not all(self._sample.commit(partition).has_run for partition in self._partitions)
        spreads = {
            topic: math.inf if is_starting and topic in self._beside_preloads else standing.spread(self.workers)
            for topic, standing in standings.items()
        }
        news = News(standings, spreads)
        for task in self._tasks:
            task.order.hear(news)


def _commit(committed: Committed) -> Commit:
    notes = notes_of(committed)
    return Commit(committed.offset, None if notes is None else notes.ordering, notes is None or not notes.unstarted)


def _written_beside_preloads(blueprint: Blueprint) -> set[str]:
    """Their readers may not start until their writers have passed a preloaded table on, so these must not be paced."""
    loading, topics = loading_topics(blueprint), blueprint.ordered_topics
    writers = {topic.writer for name, topic in topics.items() if name in loading}
    return {name for name, topic in topics.items() if topic.writer in writers and name not in loading}

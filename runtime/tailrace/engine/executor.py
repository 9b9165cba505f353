"""Gives the running tasks their turns, and commits or aborts them together. Nothing here runs for each record.

One transaction holds the outputs, changelog records and input offsets of all a worker's tasks:

    1. Each task flushes what it has held back, and gives its offsets, with its clocks and notes.
    2. Under at_least_once, the outputs, which are outside the transaction, are delivered.
    3. The offsets join the transaction.
    4. The transaction commits, if the inputs are still the same topics.
    5. Each store's buffer goes to disk, with the changelog position that it reflects.

A crash before 4 leaves nothing behind. After it, a disk is at worst one commit behind its changelog.

The executor decides only when things happen. What a task has done, and what an abort takes back, is the task's own.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.config import Config
from tailrace.engine.collector import RecordCollector
from tailrace.engine.fetcher import Fetcher
from tailrace.engine.pacing import BatchSize, CommitSpacing, Every
from tailrace.engine.progress_watch import ProgressWatch
from tailrace.engine.steady_clock import SteadyClock
from tailrace.engine.task.stream_task import StreamTask, buffers_are_full, pool_counts
from tailrace.engine.task.verdicts import ReplayNeeded
from tailrace.engine.topics.input_check import InputCheck
from tailrace.engine.turn_watch import TurnWatch
from tailrace.ports import Committed, Partition, TransactionFailed
from tailrace.processors.key_checks import MisplacedKeyError
from tailrace.spec.status import Counters

_TURN_SECONDS = 0.02
# Kafka expires the offsets of topics that a group does not subscribe to, which is all of ours, after seven days.
_REFRESH_OFFSETS_SECONDS = 3600.0


@dataclass(slots=True)
class _Turns:
    """When one task gets a turn, and for how many records."""

    size: BatchSize
    wakeup_ms: int | None = None
    since_commit: bool = True
    """Whether it has had one since the last commit. If not, it need not be asked whether it has changed."""


class TaskExecutor:
    def __init__(
        self,
        fetcher: Fetcher,
        progress: ProgressWatch,
        check: InputCheck,
        config: Config,
        clock: SteadyClock,
        counters: Counters,
    ) -> None:
        self.fetcher, self.progress = fetcher, progress
        self.due_at = self.due_if_caught_up_at = 0.0
        """When the next commit is due. With a backlog, the interval counts from the end of the last commit, so slow
        commits cannot crowd out processing. Once caught up it counts from the start, for lower latency."""
        self.last_commit_at: int | None = None
        self.saved_new_input = False
        """Whether the last commit gave an input its first offset, which the plan should record at once."""
        self._check, self._clock, self._counters = check, clock, counters
        self._group_metadata = fetcher.source.group_metadata()
        self._largest_turn, self._can_abort_outputs = config.max_poll_records, config.exactly_once
        self._spacing = CommitSpacing(config.commit_interval_ms / 1000, config.transaction_timeout_ms / 1000 / 8)
        self._refresh = Every(_REFRESH_OFFSETS_SECONDS, clock.monotonic() + _REFRESH_OFFSETS_SECONDS)
        self._is_busy = False  # whether the last round left records that can be taken
        self._turns: dict[StreamTask, _Turns] = {}
        self._ready: dict[StreamTask, None] = {}  # a queue without repeats
        self._round_bytes = config.memory.sending // 2
        self.turn_watch = TurnWatch(clock, config.transaction_timeout_ms)
        self.result_bytes = 0
        """The size of the last round's large results, if it had any."""

    @property
    def tasks(self) -> list[StreamTask]:
        return list(self._turns)

    def add(self, task: StreamTask, ends: Mapping[str, int]) -> None:
        self._turns[task] = _Turns(BatchSize(self._largest_turn, _TURN_SECONDS))
        self.fetcher.add(task, ends)
        self.progress.add(task)
        self.wake(task)

    def remove(self, task: StreamTask) -> None:
        del self._turns[task]
        self._ready.pop(task, None)
        self.fetcher.remove(task)
        self.progress.remove(task)

    # Processing

    def wake(self, task: StreamTask) -> None:
        self._ready[task] = None

    @property
    def has_work(self) -> bool:
        return bool(self._ready)

    def seconds_to_wakeup(self) -> float:
        soonest = min((each.wakeup_ms for each in self._turns.values() if each.wakeup_ms is not None), default=None)
        seconds = float("inf") if soonest is None else max(soonest - self._clock.monotonic_ms(), 0) / 1000
        return min(seconds, self.progress.seconds_to_step(self._clock.monotonic()))

    def fetch(self, now: float, timeout: float) -> None:
        if not (self._ready and self.fetcher.is_well_ahead(now)):
            self._ready |= dict.fromkeys(self.fetcher.fetch(now, timeout))

    def process(self) -> int:
        """Give each task that has work one turn, until a commit is due. Returns how many records they took."""
        now_ms, taken = self._clock.monotonic_ms(), 0
        for task, turns in self._turns.items():
            if turns.wakeup_ms is not None and turns.wakeup_ms <= now_ms:
                self.wake(task)
        self._ready |= dict.fromkeys(self.progress.step(self._clock.monotonic(), is_busy=self._is_busy))
        self._is_busy = False
        if not self._ready:
            return 0
        if not self._can_abort_outputs:  # so the keys are confirmed before a result is made, and not only at its commit
            self._confirm_keys([task for task in self._ready if task.has_records and task.failure is None])
        spent = self.result_bytes = 0
        for task in _earliest_first(list(self._ready)):
            taken += self._give_turn(task, self._turns[task].size.limit)
            spent += (turn := task.turn).spent
            if turn.large_items:
                self.result_bytes = max(self.result_bytes, turn.spent // turn.large_items)
            if spent > self._round_bytes:
                break
            # Turns that only took in a sample's news, in no time, must not use up the round.
            if self._clock.monotonic() >= self.due_at and (taken > 0 or self._clock.monotonic_ms() > now_ms):
                break
        self._is_busy = any(task.has_records and task.wait is None for task in self._ready)
        self.fetcher.apply_backpressure()
        return taken

    def process_each(self, limit: int) -> int:
        """Give every task a turn of that many records, in the order of their ids, whatever the time.

        The clock may have jumped since the last round, so the upstream lag that was measured before it does not hold
        for a task whose upstream has just produced results.
        """
        tasks, taken = sorted(self._turns, key=lambda task: task.id), 0
        self.progress.sample_now(self._clock.monotonic())
        for task in tasks:
            if task.upstream_lag == 0 and any(_has_more_to_give(each) for each in tasks if task.is_fed_by(each)):
                task.upstream_lag = None
            taken += self._give_turn(task, limit)
        self.fetcher.apply_backpressure()
        return taken

    def _give_turn(self, task: StreamTask, limit: int) -> int:
        self._ready.pop(task, None)
        if not task.lifecycle.may_process:
            return 0
        turns, started = self._turns[task], self._clock.monotonic()
        turns.since_commit = True
        self.turn_watch.begin(task, started)
        try:
            taken = task.process(self._clock.monotonic_ms(), limit, self._clock.wall())
        finally:
            self.turn_watch.end()
        turns.size.observe(taken, self._clock.monotonic() - started)
        turns.wakeup_ms = task.next_wakeup_ms
        if taken > 0 and task.has_records:
            self.wake(task)
        self._end_preload(task)
        return taken

    def _end_preload(self, task: StreamTask) -> None:
        if ends := task.end_preload():
            self.fetcher.add(task, ends)
            self.wake(task)

    # Committing

    @property
    def may_have_changes(self) -> bool:
        return any(turns.since_commit for turns in self._turns.values())

    def commit_is_due(self, now: float) -> bool:
        refresh = self._refresh.due(now)
        for task, turns in self._turns.items():
            if refresh or task.is_repairing:
                task.request_offsets()
                turns.since_commit = True
        tasks = [task for task, turns in self._turns.items() if turns.since_commit]
        if not tasks:
            return False
        if not self._ready and any(task.is_overdue for task in tasks):
            return True
        due_at = self.due_at if self._ready or self.fetcher.has_lag else self.due_if_caught_up_at
        return now >= due_at or any(task.wants_commit for task in tasks) or buffers_are_full(tasks)

    def commit(self, collector: RecordCollector, *, only_changes: bool = False) -> bool:
        """Says whether there was anything to commit. After any exception, abort or give up the incarnation.

        With `only_changes`, offsets that have not moved are left for a later commit.
        """
        if not (tasks := self._to_commit(only_changes)):
            return False
        started = self._clock.monotonic()
        pool_counts(tasks)
        offsets: dict[Partition, Committed] = {}
        moved: set[str] = set()
        for task in tasks:
            for topic, committed in task.prepare_commit().items():
                offsets[task.partition(topic)] = committed
                if committed.offset != task.committed_offset(topic):
                    moved.add(topic)
        self._confirm_keys(tasks)  # only now, since a store's keys are checked as it flushes
        collector.producer.commit(offsets, self._group_metadata, self._check.ask(moved))
        self._counters.commits += bool(moved)
        self.saved_new_input = any(topic not in task.saved for task in tasks for topic in task.topics)
        for task in tasks:
            self._post_commit(task)
        self._note_commit(started)
        for task in tasks:  # only now, since it can fail, and no task may then roll back behind this commit
            self._end_preload(task)
        self.progress.note_commit(self._clock.machine, has_backlog=self._is_busy and self.fetcher.has_lag)
        if collector.careful_until is not None and self._has_committed(collector.careful_until):
            collector.send_freely()
            self._roll_back()
        return True

    def abort(self, collector: RecordCollector, cause: TransactionFailed | None = None) -> None:
        """Abort the transaction, and take every task back to its last commit."""
        self._counters.aborts += 1
        if cause is not None and cause.rejection is not None and collector.careful_until is None:
            collector.send_carefully({p: task.taken_to(p[0]) for task in self._turns for p in task.partitions})
        # First, because it serves the last delivery reports, which must not reach a store that has been rolled back.
        collector.producer.abort()
        self._roll_back()
        for task in self._turns:
            self._count(task)

    def _confirm_keys(self, tasks: list[StreamTask]) -> None:
        strayed = {t.id.subtopology for t in tasks if t.failure and isinstance(t.failure.error, MisplacedKeyError)}
        if not self._check.confirms_keys({task.id.subtopology for task in tasks}, strayed):
            raise ReplayNeeded("keys are placed by another partitioner")

    def _to_commit(self, only_changes: bool) -> list[StreamTask]:
        tasks = []
        for task, turns in self._turns.items():
            if turns.since_commit and task.commit_needed(only_changes=only_changes):
                tasks.append(task)
            else:
                task.note_nothing_to_commit()
                turns.since_commit = only_changes and task.offsets_requested
        return tasks

    def _post_commit(self, task: StreamTask) -> None:
        advances, had_results = task.advances, task.has_results
        task.post_commit()
        self.turn_watch.note_commit(task.id, got_further=had_results or task.advances > advances)
        turns = self._turns[task]
        turns.since_commit, turns.wakeup_ms = False, task.next_wakeup_ms
        if task.order.has_results_due:
            self.wake(task)
        self._count(task)

    def _note_commit(self, started: float) -> None:
        finished = self._clock.monotonic()
        self._counters.commit_latency.observe(finished - started)
        spacing = self._spacing.after(finished - started)
        self.due_at, self.due_if_caught_up_at = finished + spacing, started + spacing
        self.last_commit_at = self._clock.machine.wall_ms()

    def _has_committed(self, offsets: Mapping[Partition, int]) -> bool:
        """Whether every task that is not parked has committed up to there."""
        return all(
            task.committed_offset(topic) >= offsets.get(task.partition(topic), 0)
            for task in self._turns
            if task.failure is None
            for topic in task.topics
        )

    def _roll_back(self) -> None:
        tasks = [task for task in self._turns if task.lifecycle.may_commit]
        for task in tasks:
            task.rollback()
            self.wake(task)
        self.fetcher.rewind(tasks)

    def _count(self, task: StreamTask) -> None:
        counts, counters = task.take_counts(), self._counters
        _add(counters.records_in, counts.records_in)
        _add(counters.records_out, counts.records_out)
        _add(counters.records_out_by_step, counts.records_out_by_step)
        for step, drops in counts.drops:
            counters.add_drops(step, drops)
        _add(counters.errors, counts.errors)
        if counts.first_timestamp is not None:
            counters.end_to_end_latency.observe(max(self._clock.wall_ms() - counts.first_timestamp, 0) / 1000)


def _has_more_to_give(task: StreamTask) -> bool:
    return task.has_results or task.is_releasing


def _earliest_first(tasks: list[StreamTask]) -> list[StreamTask]:
    """The writers of an ordered topic change places among themselves, since the earliest is the one that is awaited."""
    writers: dict[int, list[StreamTask]] = {}
    for task in sorted((task for task in tasks if task.order.is_writer), key=lambda task: task.order.time):
        writers.setdefault(task.id.subtopology, []).append(task)
    return [writers[task.id.subtopology].pop(0) if task.order.is_writer else task for task in tasks]


def _add(totals: dict[str, int], counts: Counter[str]) -> None:
    for name, count in counts.items():
        totals[name] = totals.get(name, 0) + count

"""Fetch records for the running tasks, and give each its turn. Nothing here runs once for each record."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from confluent_kafka import Message

from tailrace.config import Config
from tailrace.engine.copies.starting import Span
from tailrace.engine.input_check import InputCheck
from tailrace.engine.ledger.ledger import Ledger
from tailrace.engine.pacing import Backlog, Backpressure, BatchSize
from tailrace.engine.tasks.task import ReplayNeeded, Task
from tailrace.engine.upkeep.key_placement import KeyPlacement
from tailrace.kafka.clients import Partition
from tailrace.kafka.feed import Feed
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.state.backend import BackendError

_TURN_SECONDS = 0.02
_LONGEST_WITHOUT_FETCH = 0.25  # a slow task's backlog must not starve the other partitions
_MESSAGE_OVERHEAD = 250
_KEYS_SAMPLED_PER_RUN = 4


@dataclass(eq=False)
class Runner:
    """A Task, and its place in its inputs."""

    task: Task
    ledger: Ledger
    resume_from: dict[str, int]
    """Where each input that is being read stood at the last commit."""
    saved: set[str]
    """The inputs that have an offset in Kafka."""
    held_back: dict[str, Span] = field(default_factory=dict)
    """Inputs that are not read until every input in `preloading` has reached its offset."""
    preloading: dict[str, int] = field(default_factory=dict)
    size: BatchSize = field(init=False)
    touched: bool = True
    """It may have something to commit."""
    offsets_due: bool = True
    """Its offsets are to be committed even if they have not moved."""
    overdue: bool = False
    """Its output has stood still for a hand-over, so its first records do not wait for the commit interval."""
    wakeup_ms: int | None = None
    sampled_timestamp: int | None = None
    """That of the first record since the last commit."""
    latest_sample: int | None = None
    trouble: BackendError | KafkaTrouble | None = None
    """Why it must stop and start over."""
    relaunch: bool = False
    """Nothing is wrong, but a table needs something that is done only as a task starts."""

    def partition(self, topic: str) -> Partition:
        return topic, self.task.id.partition

    @property
    def partitions(self) -> list[Partition]:
        return [self.partition(topic) for topic in self.resume_from]


class Processing:
    def __init__(self, feed: Feed, config: Config, partition_counts: Mapping[str, int], check: InputCheck) -> None:
        """`partition_counts` has the topics whose keys are worth sampling."""
        self.feed, self.check = feed, check
        self.group_metadata = feed.group_metadata()
        self.runners: list[Runner] = []
        self.key_placement = KeyPlacement()
        self.record_bytes = _MESSAGE_OVERHEAD
        """Roughly what one of the latest records takes in memory."""
        self._batch, self._partition_counts = config.max_poll_records, partition_counts
        self._pressure: Backpressure[Partition] = Backpressure(2 * config.memory.fetching, config.buffered_records)
        self._owners: dict[Partition, Runner] = {}
        self._sizes: dict[Partition, int] = {}
        self._ready: dict[Runner, None] = {}  # a queue without repeats
        self._backlogged: set[Runner] = set()
        self._paused: set[Partition] = set()
        self._buffered = 0
        self._fetched_at = 0.0

    def add(self, runner: Runner, ends: Mapping[str, int]) -> None:
        runner.size = BatchSize(self._batch, _TURN_SECONDS)
        self.runners.append(runner)
        _give_missed(runner)
        self._read(runner, ends)

    def remove(self, runner: Runner) -> None:
        self.runners.remove(runner)
        self._ready.pop(runner, None)
        self._backlogged.discard(runner)
        self.feed.remove(runner.partitions)
        for partition in runner.partitions:
            del self._owners[partition]
            self._paused.discard(partition)

    def rewind(self) -> None:
        """Take every task back to its last commit, after an abort."""
        for runner in self.runners:
            if isinstance(runner.trouble, BackendError):
                continue  # it is about to be closed, and its store may not even be readable
            runner.task.rollback()
            _give_missed(runner)
            runner.sampled_timestamp = None
            starts = {runner.partition(topic): offset for topic, offset in runner.resume_from.items()}
            self.feed.restart({partition: starts[partition] for partition in starts.keys() & self.feed.cursors.keys()})
            self._note_positions(runner.partitions)
        self._paused.clear()
        self._backlogged.clear()
        self._buffered = 0

    def wake(self, runner: Runner) -> None:
        self._ready[runner] = None

    @property
    def has_work(self) -> bool:
        return bool(self._ready)

    @property
    def caught_up(self) -> bool:
        return not self._ready and not any(cursor.lag for cursor in self.feed.cursors.values())

    def seconds_to_wakeup(self) -> float:
        soonest = min((r.wakeup_ms for r in self.runners if r.wakeup_ms is not None), default=None)
        return float("inf") if soonest is None else max(soonest / 1000 - time.time(), 0)

    def fetch(self, now: float, timeout: float) -> None:
        if self._ready and self._buffered >= self._batch and now < self._fetched_at + _LONGEST_WITHOUT_FETCH:
            return
        self._fetched_at = now
        fetched = self.feed.fetch(self._batch, timeout)
        for partition, run in fetched.runs:
            runner = self._owners[partition]
            self._sample(partition, run)
            if (fill := runner.ledger.fills.get(partition[0])) is not None:
                del run[bisect_left(run, fill.committed.offset, key=lambda message: message.offset() or 0) :]
            runner.task.enqueue(partition[0], run)
            self._backlogged.add(runner)
        self._note_positions(fetched.moved)
        for partition, trouble in fetched.stopped.items():
            self._owners[partition].trouble = trouble

    def process(self, until: float) -> int:
        """Give each task that has work one turn, but start none after `until`. Returns how many records they took."""
        wall_ms, taken = int(time.time() * 1000), 0
        for runner in self.runners:
            if runner.wakeup_ms is not None and runner.wakeup_ms <= wall_ms:
                self._ready[runner] = None
        if not self._ready:
            return 0
        for runner in list(self._ready):
            taken += self._give_turn(runner)
            if time.monotonic() >= until:
                break
        self._apply_backpressure()
        return taken

    def _give_turn(self, runner: Runner) -> int:
        del self._ready[runner]
        task, limit = runner.task, runner.size.limit
        if runner.trouble is not None:
            return 0
        if runner.sampled_timestamp is None:
            stamps = (task.next_timestamp(topic) for topic in runner.resume_from)
            runner.sampled_timestamp = next((stamp for stamp in stamps if stamp is not None), None)
        runner.touched, started = True, time.monotonic()
        try:
            taken = task.process(int(time.time() * 1000), limit)
        except BackendError as error:
            runner.trouble = error
            raise ReplayNeeded(str(error)) from None
        runner.size.observe(taken, time.monotonic() - started)
        runner.wakeup_ms = task.next_wakeup_ms
        if taken > 0 and any(map(task.buffered, runner.resume_from)):
            self._ready[runner] = None
        if runner.preloading:
            self._end_preload(runner)
        return taken

    def _end_preload(self, runner: Runner) -> None:
        if all((runner.task.position(topic) or 0) >= end for topic, end in runner.preloading.items()):
            for topic, span in runner.held_back.items():
                runner.task.add_topic(topic, (span.start, ""))
                runner.resume_from[topic] = span.start
            self._read(runner, {topic: span.end for topic, span in runner.held_back.items()})
            runner.held_back, runner.preloading, runner.offsets_due = {}, {}, True

    def _read(self, runner: Runner, ends: Mapping[str, int]) -> None:
        starts = {runner.partition(topic): runner.resume_from[topic] for topic in ends}
        self.feed.add(starts, {runner.partition(topic): end for topic, end in ends.items()})
        self._owners |= dict.fromkeys(starts, runner)
        self._note_positions(starts)
        self._ready[runner] = None

    def _note_positions(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            if (cursor := self.feed.cursors.get(partition)) is not None:
                runner = self._owners[partition]
                position, lag = cursor.position, cursor.lag
                if (fill := runner.ledger.fills.get(partition[0])) is not None and position >= fill.committed.offset:
                    position, lag = fill.committed.offset, 0
                runner.task.note_position(partition[0], position, lag)
                self._ready[runner] = None

    def _sample(self, partition: Partition, run: list[Message]) -> None:
        size = len(run[0]) + len(run[0].key() or b"") + _MESSAGE_OVERHEAD
        self.record_bytes = self._sizes[partition] = (3 * self._sizes.get(partition, size) + size) // 4
        if (topic := partition[0]) in self._partition_counts:
            for message in run[:: max(1, len(run) // _KEYS_SAMPLED_PER_RUN)]:
                self.key_placement.sample(topic, partition[1], self._partition_counts[topic], message.key())

    def _apply_backpressure(self) -> None:
        backlogs = [
            Backlog(partition, records, self._sizes.get(partition, _MESSAGE_OVERHEAD))
            for runner in self._backlogged
            for partition in runner.partitions
            if (records := runner.task.buffered(partition[0])) > 0
        ]
        self._backlogged = {self._owners[backlog.key] for backlog in backlogs}
        moving = [backlog for backlog in backlogs if self._owners[backlog.key].task.failure is None]
        self._buffered = sum(backlog.records for backlog in moving)
        parked = {backlog.key for backlog in backlogs} - {backlog.key for backlog in moving}
        wanted = (parked | self._pressure.paused(moving)) & self.feed.cursors.keys()
        for partition in wanted - self._paused:
            self.feed.pause(partition)
        self.feed.refetch((self._paused - wanted) & self.feed.cursors.keys())
        self._paused = wanted


def _give_missed(runner: Runner) -> None:
    for topic, tombstones in runner.ledger.missed(runner.resume_from):
        runner.task.enqueue(topic, tombstones)

"""Fetches input for the running tasks, and pauses what they cannot keep up with. Nothing here runs for each record."""

from collections.abc import Iterable, Mapping, Sequence

from tailrace.config import Config
from tailrace.engine.open_transactions import BlockWatch, Overtaking
from tailrace.engine.pacing import Backlog, Backpressure
from tailrace.engine.task.stream_task import StreamTask
from tailrace.ports import Message, Partition, RecordSource
from tailrace.topology import Blueprint

_LONGEST_WITHOUT_FETCH = 0.25  # a slow task's backlog must not starve the other partitions
_MESSAGE_OVERHEAD = 250


class Fetcher:
    def __init__(self, source: RecordSource, blueprint: Blueprint, config: Config) -> None:
        self.source = source
        self.blocks, self._overtaking = BlockWatch(blueprint, config), Overtaking(blueprint)
        self.record_bytes = _MESSAGE_OVERHEAD
        """Roughly what one of the latest records takes in memory."""
        self._batch, self._batch_bytes = config.max_poll_records, config.memory.fetching
        self._pressure: Backpressure[Partition] = Backpressure(2 * config.memory.fetching, config.buffered_records)
        self._owners: dict[Partition, StreamTask] = {}
        self._sizes: dict[Partition, int] = {}
        self._backlogged: set[StreamTask] = set()
        self._paused: set[Partition] = set()
        self._buffered = self._buffered_bytes = 0
        self._fetched_at = 0.0

    @property
    def has_lag(self) -> bool:
        return any(cursor.fetchable for cursor in self.source.cursors.values())

    @property
    def held_bytes(self) -> int:
        """Roughly what the records that wait in the tasks take."""
        return sum(
            task.held(topic) * self._sizes.get((topic, number), 0) for (topic, number), task in self._owners.items()
        )

    def reader_of(self, partition: Partition) -> StreamTask | None:
        return self._owners.get(partition)

    def add(self, task: StreamTask, ends: Mapping[str, int]) -> None:
        """Read the inputs in `ends` from the task's committed offsets."""
        starts = {task.partition(topic): task.committed_offset(topic) for topic in ends}
        self.source.add(starts, {task.partition(topic): end for topic, end in ends.items()})
        self._owners |= dict.fromkeys(starts, task)
        self._note_positions(starts)

    def remove(self, task: StreamTask) -> None:
        self._backlogged.discard(task)
        self.source.remove(task.partitions)
        for partition in task.partitions:
            del self._owners[partition]
            self._paused.discard(partition)
            self._overtaking.forget(partition)

    def rewind(self, tasks: Iterable[StreamTask]) -> None:
        """Fetch again from the committed offsets, for tasks that have been rolled back."""
        for task in tasks:
            partitions = [partition for partition in task.partitions if partition in self.source.cursors]
            self.source.restart({partition: task.committed_offset(partition[0]) for partition in partitions})
            self._note_positions(partitions)
        self._paused.clear()
        self._backlogged.clear()
        self._buffered = self._buffered_bytes = 0

    def is_well_ahead(self, now: float) -> bool:
        """Whether the tasks have a whole batch waiting, so that a fetch can be left out."""
        has_batch = self._buffered >= self._batch or self._buffered_bytes >= self._batch_bytes
        return has_batch and now < self._fetched_at + _LONGEST_WITHOUT_FETCH

    def fetch(self, now: float, timeout: float) -> list[StreamTask]:
        """Returns the tasks that have new records, or news of their inputs' ends."""
        self._fetched_at = now
        fetched = self.source.fetch(self._batch, timeout)
        for partition, run in fetched.runs:
            task = self._owners[partition]
            self._sample(partition, run)
            task.enqueue(partition[0], run)
            self._backlogged.add(task)
        for partition, trouble in fetched.stopped.items():
            self._owners[partition].suspend(trouble)
        return self._note_positions(fetched.moved | dict.fromkeys(self._overtaking.begin_fetch(now)))

    def apply_backpressure(self) -> None:
        backlogs = [
            Backlog(partition, records, self._sizes.get(partition, _MESSAGE_OVERHEAD))
            for task in self._backlogged
            for partition in task.partitions
            if (records := task.buffered(partition[0])) > 0
        ]
        self._backlogged = {self._owners[backlog.key] for backlog in backlogs}
        moving = [backlog for backlog in backlogs if self._owners[backlog.key].failure is None]
        waiting = {task for task in self._backlogged if task.wait is not None}  # only a fetch can end their waits
        takeable = [backlog for backlog in moving if self._owners[backlog.key] not in waiting]
        self._buffered = sum(backlog.records for backlog in takeable)
        self._buffered_bytes = sum(backlog.records * backlog.record_bytes for backlog in takeable)
        parked = {backlog.key for backlog in backlogs} - {backlog.key for backlog in moving}
        wanted = (parked | self._pressure.paused(moving)) & self.source.cursors.keys()
        for partition in wanted - self._paused:
            self.source.pause(partition)
            self._overtaking.forget(partition)
        self.source.refetch((self._paused - wanted) & self.source.cursors.keys())
        self._paused = wanted

    def _note_positions(self, partitions: Iterable[Partition]) -> list[StreamTask]:
        told = []
        for partition in partitions:
            if (cursor := self.source.cursors.get(partition)) is not None:
                task = self._owners[partition]
                passable = len(task.topics) > 1 and self._overtaking.allows(task.id.subtopology, partition, cursor)
                task.note_position(partition[0], cursor.position, cursor.lag, passable=passable)
                told.append(task)
        return told

    def _sample(self, partition: Partition, run: Sequence[Message]) -> None:
        size = len(run[0].value() or b"") + len(run[0].key() or b"") + _MESSAGE_OVERHEAD
        self.record_bytes = self._sizes[partition] = (3 * self._sizes.get(partition, size) + size) // 4

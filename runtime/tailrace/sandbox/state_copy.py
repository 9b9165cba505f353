"""An application's committed state, restored task by task into a scratch directory as it is asked for."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

from tailrace.config.open_files import raise_open_file_limit
from tailrace.coordination.administration import read_plan
from tailrace.coordination.formats import Saved
from tailrace.coordination.offset_notes import Extent, notes_of, tag
from tailrace.coordination.saved_offsets import reconciled
from tailrace.engine.order.rules import is_taken
from tailrace.engine.restore.wholeness import noted_extents
from tailrace.errors import StateError
from tailrace.ports import Committed, Kafka, Message, Partition, Ports, partition_of
from tailrace.processors.own_headers import sort_times
from tailrace.sandbox.reads import OnRead, WatchedBackend
from tailrace.state import LoggedStore, MemoryBudget, StoreSchema, TaskState
from tailrace.state.backend import Backend
from tailrace.state.budget import MIB
from tailrace.state.offset_metadata import decode_metadata
from tailrace.times import UNKNOWN
from tailrace.topology import Blueprint, TaskId

Progress: TypeAlias = Callable[[Iterable[Message], str, int], Iterable[Message]]
"""Passes on the records of a long read, given what it is doing and about how many there are."""

_MEMORY_BYTES = 32 * MIB
_BATCH_BYTES = 2 * MIB
_RECORD_OVERHEAD = 500
_SPARE_DISK_BYTES = 1024 * MIB


@dataclass(frozen=True)
class Recency:
    """Where a task stood when its state was copied."""

    committed: Mapping[str, Committed]
    """By input, if it has an offset. The copy has nothing of any record from there on."""
    stores: Sequence[str]
    empty_stores: Sequence[str]
    """Those among them that have no changelog to be copied from."""
    cut_stores: Sequence[str]
    """Those whose changelogs have lost records that the task may need."""

    @property
    def time(self) -> int:
        """The latest timestamp that the task had taken."""
        return max((decode_metadata(each.metadata)[0] for each in self.committed.values()), default=UNKNOWN)

    def parked_by(self, message: Message) -> str | None:
        """The cause, if the task is parked at this record."""
        notes = notes_of(self.committed.get(message.topic()))
        parked = None if notes is None else notes.parked
        return parked.cause if parked is not None and parked.offset == message.offset() else None

    def has_taken(self, message: Message) -> bool:
        committed = self.committed.get(message.topic())
        if committed is None:
            return False
        notes = notes_of(committed)
        marks = () if notes is None or notes.ordering is None else notes.ordering.marks
        return message.offset() < committed.offset or is_taken(marks, sort_times([message])[0], message.offset())


class StateCopy:
    """Memory is bounded, as even stores that the application keeps in memory are put on disk."""

    def __init__(self, blueprint: Blueprint, kafka: Kafka, on_read: OnRead, progress: Progress) -> None:
        self._blueprint, self._kafka, self._on_read, self._progress = blueprint, kafka, on_read, progress
        self._admin = kafka.admin()
        self.plan = read_plan(kafka.config, ports=Ports(lambda _config: kafka))
        self.counts = self._admin.partition_counts()
        self.partitioning = blueprint.partitioning(self.counts)
        self.recency: dict[TaskId, Recency] = {}
        self.watched: list[tuple[str, WatchedBackend]] = []
        """Each copy's backend, with its store's name."""
        self._budget = MemoryBudget(_MEMORY_BYTES)
        self._opened = ExitStack()
        self._scratch = Path(self._opened.enter_context(TemporaryDirectory(prefix="tailrace-sandbox-")))
        raise_open_file_limit()

    def of_task(self, task: TaskId) -> TaskState:
        schemas = self._blueprint.subtopologies[task.subtopology].stores
        state = self._open(str(task), schemas)
        logged = [store for store in state.stores.values() if store.schema.changelog in self.counts]
        inputs = [(topic, task.partition) for topic in self.partitioning.topics_of(task)]
        # Once the offsets are stable, all that was logged with them lies below the changelogs' ends. They are asked
        # for again afterwards, since a running task may have committed more in between.
        self._committed(inputs)
        logs = {(str(store.schema.changelog), task.partition): (store, 0) for store in logged}
        ends = self._admin.end_offsets(logs) if logs else {}
        committed = self._committed(inputs)
        cut = self._cut(logs, committed)
        self._restore(logs, ends, f"Copying the state of task {task}")
        empty = [name for name, store in state.stores.items() if store not in logged]
        self.recency[task] = Recency(committed, list(state.stores), empty, cut)
        return self._watch(state)

    @cached_property
    def global_stores(self) -> Mapping[str, LoggedStore]:
        state = self._open("global", self._blueprint.global_stores)
        logs = {
            (topic, number): (state.stores[name], number)
            for name, topic in self._blueprint.graph.global_topics.items()
            for number in range(self.counts.get(topic, 0))
        }
        self._restore(logs, self._admin.end_offsets(logs, stable=True) if logs else {}, "Copying the global tables")
        return self._watch(state).stores

    def close(self) -> None:
        self._opened.close()

    def _committed(self, inputs: Collection[Partition]) -> dict[str, Committed]:
        topics = self._admin.describe(topic for topic, _ in inputs)
        present = [partition for partition in inputs if partition[0] in topics]
        found = self._admin.committed(self._kafka.config.application_id, present) if present else {}
        found = reconciled(Saved() if self.plan is None else self.plan.saved, found, topics)
        return {partition[0]: found[partition] for partition in present if partition in found}

    def _cut(self, logs: Mapping[Partition, tuple[LoggedStore, int]], committed: Mapping[str, Committed]) -> list[str]:
        if not logs:
            return []
        topics, noted = self._admin.describe(topic for topic, _ in logs), noted_extents(committed.values())
        needed = {log: noted.get(tag(topics[log[0]].id), Extent()).whole_from for log in logs}
        return [logs[log][0].name for log, start in self._admin.start_offsets(logs).items() if start > needed[log]]

    def _open(self, name: str, schemas: Iterable[StoreSchema]) -> TaskState:
        on_disk = [replace(schema, spec=replace(schema.spec, in_memory=False)) for schema in schemas]
        return self._opened.enter_context(closing(TaskState(self._scratch / name, on_disk, self._budget)))

    def _restore(
        self, logs: Mapping[Partition, tuple[LoggedStore, int]], ends: Mapping[Partition, int], doing: str
    ) -> None:
        """`logs` has each partition's store, and which of that store's positions it is."""
        starts = self._admin.start_offsets(logs) if logs else {}
        ranges = {log: (starts[log], ends[log]) for log in logs if starts[log] < ends[log]}
        with closing(self._kafka.read_ranges(ranges)) as messages:
            total = sum(end - start for start, end in ranges.values())
            for log, batch in _batches(self._progress(messages, doing, total)):
                self._require_room()
                store, index = logs[log]
                store.restore(batch, batch[-1].offset() + 1, index)

    def _require_room(self) -> None:
        """In a pod the scratch directory is on the application's own volume, which the copy must not fill."""
        disk = shutil.disk_usage(self._scratch)
        if disk.free < min(disk.total // 5, _SPARE_DISK_BYTES):
            raise StateError(
                f"{self._scratch.parent} has too little room for a copy of the state. Set TMPDIR to another directory, "
                "or run this on another machine"
            )

    def _watch(self, state: TaskState) -> TaskState:
        for store in state.stores.values():
            store.wrap_backend(partial(self._watched, store.schema))
        return state

    def _watched(self, schema: StoreSchema, backend: Backend) -> WatchedBackend:
        self.watched.append((schema.name, WatchedBackend(schema, backend, self._on_read)))
        return self.watched[-1][1]


def _batches(messages: Iterable[Message]) -> Iterator[tuple[Partition, list[Message]]]:
    held: dict[Partition, list[Message]] = {}
    size = 0
    for message in messages:
        held.setdefault(partition_of(message), []).append(message)
        size += len(message.key() or b"") + len(message.value() or b"") + _RECORD_OVERHEAD
        if size >= _BATCH_BYTES:
            yield from held.items()
            held, size = {}, 0
    yield from held.items()

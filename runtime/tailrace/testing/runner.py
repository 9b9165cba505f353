"""What a worker does with Kafka, done with a log in memory: it runs every task of a topology in one thread."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from tailrace.engine.tasks.task import ReplayNeeded, Task, TaskOptions, pool_counts
from tailrace.state import LoggedStore, MemoryBudget, TaskState
from tailrace.testing.log import MemoryLog, Message
from tailrace.topology import Blueprint, TaskId

_EVERYTHING = 1 << 62


class Runner:
    def __init__(
        self,
        blueprint: Blueprint,
        options: TaskOptions,
        budget: MemoryBudget,
        directory: Path,
        partitions: int | Mapping[str, int],
        now: int,
    ) -> None:
        self.now = now
        self.tasks: dict[TaskId, Task] = {}
        self.states: dict[TaskId, TaskState] = {}
        self.dropped: dict[str, int] = {}
        self._blueprint, self._options, self._budget, self._directory = blueprint, options, budget, directory
        given, default = ({}, partitions) if isinstance(partitions, int) else (partitions, 1)
        self.log = MemoryLog(given, default, options.largest_record_bytes)
        self._external = {topic: self.log.partitions(topic) for topic in [*blueprint.input_topics, *given]}
        self._partitioning = blueprint.partitioning(self._external)
        self._offsets: dict[TaskId, dict[str, tuple[int, str]]] = {}
        self._globals = TaskState(directory / "global", blueprint.global_stores, budget)

    @property
    def global_stores(self) -> Mapping[str, LoggedStore]:
        return self._globals.stores

    def start(self) -> None:
        """Opens the tasks that are not open yet, and restores their stores."""
        self.log.counts.update(self._partitioning.topics)
        for store in self.global_stores.values():
            self._restore_global(store)
        for task_id in self._partitioning.task_ids():
            topics = self._partitioning.topics_of(task_id)
            if task_id not in self.tasks:
                self._start_task(task_id, topics)
        self.process(0)

    def _start_task(self, task_id: TaskId, topics: list[str]) -> None:
        stores = self._blueprint.subtopologies[task_id.subtopology].stores
        state = self.states[task_id] = TaskState(self._directory / str(task_id), stores, self._budget)
        for store in state.stores.values():
            if store.schema.changelog is not None:
                self._restore(store, store.schema.changelog, task_id.partition, 0)
        offsets = self._offsets.setdefault(task_id, {})
        self.tasks[task_id] = Task(
            task_id,
            self._blueprint,
            state,
            self.log,
            offsets,
            self._options,
            topics=topics,
            global_stores=self.global_stores,
        )
        self._fetch(self.tasks[task_id], topics)

    def _restore(self, store: LoggedStore, topic: str, partition: int, slot: int) -> None:
        if store.damage is not None:
            store.wipe()
        position = store.positions.get(slot, 0)
        if unread := self.log.read(topic, partition, position):
            store.restore(unread, position + len(unread), slot)

    def _restore_global(self, store: LoggedStore) -> None:
        topic = str(store.schema.changelog)
        for partition in range(self.log.partitions(topic)):
            self._restore(store, topic, partition, partition)

    def _fetch(self, task: Task, topics: list[str]) -> None:
        for topic in topics:
            position = self._offsets[task.id].get(topic, (0, ""))[0]
            task.enqueue(topic, self.log.read(topic, task.id.partition, position))
            task.note_position(topic, None, 0)

    def write(self, message: Message) -> None:
        self.log.append(message)
        self._deliver(message)

    def _deliver(self, message: Message) -> None:
        topic = message.topic
        for store in self.global_stores.values():
            if store.schema.changelog == topic:
                self._restore_global(store)
        for subtopology in self._blueprint.subtopologies:
            if topic in self._partitioning.inputs[subtopology.id]:
                self.tasks[TaskId(subtopology.id, message.partition)].enqueue(topic, [message])
            elif topic not in self._blueprint.internal_topics and subtopology.source_node(topic) is not None:
                self._discover(topic, subtopology.id)

    def _discover(self, topic: str, subtopology: int) -> None:
        """A topic that matches a pattern has its first record."""
        self._external[topic] = self.log.partitions(topic)
        self._partitioning = self._blueprint.partitioning(self._external)
        for task_id, task in self.tasks.items():
            if task_id.subtopology == subtopology and topic in self._partitioning.topics_of(task_id):
                task.add_topic(topic)
                self._fetch(task, [topic])
        self.start()

    def process(self, limit: int | None) -> int:
        """Gives each task a turn of up to `limit` records, and commits nothing."""
        try:
            return sum(self._give_turn(task, _EVERYTHING if limit is None else limit) for task in self.tasks.values())
        except ReplayNeeded:
            self.abort()
            return 1

    def _give_turn(self, task: Task, limit: int) -> int:
        subtopology = self._blueprint.subtopologies[task.id.subtopology]
        if subtopology.idle_ms is not None:
            upstream = (other for other in self.tasks.values() if other.id.subtopology in subtopology.upstream)
            task.upstream_lag = None if any(other.has_results for other in upstream) else 0
        return task.process(self.now, limit)

    def commit(self) -> bool:
        """Whether there was anything to commit."""
        changed = [task for task in self.tasks.values() if task.has_changes or task.wants_commit]
        pool_counts(changed)
        try:
            offsets = [task.prepare_commit() for task in changed]
        except ReplayNeeded:
            self.abort()
            return True
        written = self.log.commit()
        for task, committed in zip(changed, offsets, strict=True):
            self._offsets[task.id].update(committed)
            task.finish_commit()
            for reason, count in task.take_counts().dropped.items():
                self.dropped[reason] = self.dropped.get(reason, 0) + count
        for message in written:
            self._deliver(message)
        return bool(changed)

    def abort(self) -> None:
        self.log.abort()
        for task in self.tasks.values():
            task.rollback()
            self._fetch(task, self._partitioning.topics_of(task.id))

    def settle(self) -> None:
        """Runs until nothing is left to do, and raises the failure that has stopped a task, if one has."""
        while self.process(1) | self.commit():
            pass
        for task in self.tasks.values():
            if task.failure is not None:
                raise task.failure.as_error()

    def stop(self) -> None:
        self.log.abort()
        for task in self.tasks.values():
            task.close()
        for state in [*self.states.values(), self._globals]:
            state.close()
        self.tasks.clear()
        self.states.clear()

    def restart(self, *, keep_disk: bool) -> None:
        self.stop()
        if not keep_disk:
            shutil.rmtree(self._directory, ignore_errors=True)
        self._globals = TaskState(self._directory / "global", self._blueprint.global_stores, self._budget)
        self.start()

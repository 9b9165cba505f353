"""Who holds whom back, for the status. No I/O.

A task waits directly for the earliest writer of a topic that it reads, or, if it is paused, for whoever keeps its
records from being read. That task may wait in turn, and the last of the chain is the one to look at.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tailrace.engine.order.rules import Standing, is_in_order, time_of
from tailrace.ports import Partition
from tailrace.spec.status import WaitReason
from tailrace.topology import TaskId


class Cause(NamedTuple):
    task: TaskId
    reason: WaitReason


class Waits:
    """`blocked` are the partitions that stand at an open transaction. No commit has moved those in `still` lately."""

    def __init__(
        self, standings: Mapping[str, Standing], blocked: Collection[Partition], still: Collection[Partition]
    ) -> None:
        self._standings, self._blocked, self._still = standings, blocked, still

    def of_reader(self, topic: str) -> Cause | None:
        return self._last_of_chain(self._earliest_writer(self._standings[topic]))

    def of_writer(self, topic: str) -> Cause | None:
        return self._last_of_chain(self._obstacle(self._standings[topic]))

    def _last_of_chain(self, task: TaskId | None) -> Cause | None:
        chain: list[TaskId] = []
        while task is not None and task not in chain:
            chain.append(task)
            task = None if self._is_parked(task) else self._awaited_by(task)
        return Cause(chain[-1], self._reason(chain[-1])) if chain else None

    def _awaited_by(self, task: TaskId) -> TaskId | None:
        for standing in self._written_by(task):
            if standing.writers[task.partition].progress.is_paused and not self._has_stopped(task, standing):
                return self._obstacle(standing)
        for standing in self._read_by(task):
            writer = self._earliest_writer(standing)
            if writer is not None and self._has_all_it_may(standing, task.partition, writer):
                return writer
        return None

    def _has_stopped(self, task: TaskId, standing: Standing) -> bool:
        """Whether it is noted as paused, although its readers have since taken all that it sent."""
        return not standing.awaits_readers and standing.released >= standing.writers[task.partition].progress.sent_to

    def _earliest_writer(self, standing: Standing) -> TaskId | None:
        behind = [
            (time_of(standing.route, writer), number)
            for number, writer in enumerate(standing.writers)
            if writer.passed.number < standing.number
        ]
        return TaskId(standing.route.writer, min(behind)[1]) if behind else None

    def _obstacle(self, standing: Standing) -> TaskId | None:
        """The reader that has taken least, unless that is all which the earliest writer lets it."""
        route, sample = standing.route, standing.sample

        def how_far(number: int) -> tuple[bool, int]:
            commit = sample.commit((route.topic, number))
            return not commit.has_run or is_in_order(commit.ordering), sample.released((route.topic, number))

        reader, writer = min(range(route.partitions), key=how_far), self._earliest_writer(standing)
        if writer is not None and not standing.awaits_readers and self._has_all_it_may(standing, reader, writer):
            return writer
        return TaskId(route.reader, reader)

    def _has_all_it_may(self, standing: Standing, reader: int, writer: TaskId) -> bool:
        limit = time_of(standing.route, standing.writers[writer.partition])
        return standing.sample.released((standing.route.topic, reader)) >= limit

    def _reason(self, task: TaskId) -> WaitReason:
        inputs = self._inputs(task)
        if self._is_parked(task):
            return WaitReason.PARKED
        if any(partition in self._blocked for partition in inputs):
            return WaitReason.OPEN_TRANSACTION
        for standing in self._written_by(task):
            writer = standing.writers[task.partition]
            if writer.is_overdue and writer.caught_up.number == standing.number:
                return WaitReason.HOLDING_RESULTS
        return WaitReason.NOT_RUNNING if all(partition in self._still for partition in inputs) else WaitReason.BEHIND

    def _is_parked(self, task: TaskId) -> bool:
        sample = next(iter(self._standings.values())).sample
        noted = (sample.commit(partition).ordering for partition in self._inputs(task))
        return any(each is not None and each.is_parked for each in noted)

    def _inputs(self, task: TaskId) -> list[Partition]:
        feeding = [partition for each in self._written_by(task) for partition in each.route.inputs_of(task.partition)]
        return feeding + [(each.route.topic, task.partition) for each in self._read_by(task)]

    def _written_by(self, task: TaskId) -> list[Standing]:
        mine = (each for each in self._standings.values() if each.route.writer == task.subtopology)
        return [each for each in mine if task.partition < each.route.writers]

    def _read_by(self, task: TaskId) -> list[Standing]:
        mine = (each for each in self._standings.values() if each.route.reader == task.subtopology)
        return [each for each in mine if task.partition < each.route.partitions]

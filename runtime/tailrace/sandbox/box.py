"""Drives real tasks through the commit cycle, one record at a time, with commits that reach only the copy's disk.

The wall clock stands still, so all that happens comes of the record. What was due already, such as a timer of a stopped
application, is run when its task starts, and is not shown.
"""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Self, TypeAlias

from tailrace.engine.blueprints import blueprint_for
from tailrace.engine.notes.writer import NoteWriter, Offsets
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.task.stream_task import StartingPoint, StreamTask
from tailrace.engine.task.verdicts import ReplayNeeded
from tailrace.errors import TopologyError
from tailrace.failure import Failure, Response
from tailrace.ports import Clock, Kafka, Message, start_on_event_loop
from tailrace.ports.system import SystemClock
from tailrace.processors.clocks import WallTime
from tailrace.processors.custom import Custom
from tailrace.sandbox.outcome import Hop, Outcome
from tailrace.sandbox.output import KeptOutput
from tailrace.sandbox.side_effects import Consent, MayCall
from tailrace.sandbox.state_copy import Progress, StateCopy
from tailrace.sandbox.tracer import Tracer
from tailrace.state import TaskState
from tailrace.testing.memory import log
from tailrace.topology import Blueprint, TaskId
from tailrace.topology.key_groups import Placed

Give: TypeAlias = Callable[[StreamTask], None]
"""Puts something in a task's input. It is called again if an abort takes that back."""

_MONOTONIC_MS = 1_000_000
_TURN_BYTES = 2 << 20
_MOST_RESULT_BYTES = 8 << 20  # which also ends a topology that feeds itself for ever
_RESULT_OVERHEAD = 1000


def _unwatched(messages: Iterable[Message], _doing: str, _total: int) -> Iterable[Message]:
    return messages


class Sandbox:
    """Each run finds the state as the earlier ones have left it.

    The application's `on_error` function is never called, since it may have side effects. Unless `on_error` is given
    here, whatever fails is left out as `"skip"` would, or with its whole record if the application would park.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        kafka: Kafka,
        may_call: MayCall = lambda _node: False,
        *,
        on_error: Response | None = None,
        progress: Progress = _unwatched,
        clock: Clock | None = None,
    ) -> None:
        topology = copy.copy(blueprint.topology)
        response = on_error or ("fail" if topology.on_error == "fail" else "skip")
        topology.on_error = "fail" if response == "fail" else partial(self._on_error, response)
        self._always_parks = on_error == "fail"
        own = blueprint_for(topology, kafka.config, registers_schemas=False)
        own.folding = False
        self._tracer = Tracer(own, Consent(own.graph, may_call))
        self.state = StateCopy(own, kafka, partial(self._tracer.used_row, "read"), progress)
        self.now_ms = (clock or SystemClock()).wall_ms()
        counts, placements = (
            self.state.partitioning.topics,
            {} if self.state.plan is None else self.state.plan.placements,
        )
        self.blueprint = own.placed_by(
            Placed({topic: each.partitioner for topic, each in placements.items()}, {}, counts)
        )
        """Its serdes can read all that a run sends, even with a schema that the registry does not have yet."""
        options = TaskOptions.of(kafka.config, start_on_event_loop)
        self._options = replace(options, max_task_idle_ms=-1, turn_bytes=_TURN_BYTES, probe=self._tracer)
        self._output = KeptOutput(own, {**self.state.counts, **counts}, options.largest_record_bytes, self._tracer)
        self._states: dict[TaskId, TaskState] = {}
        self._offsets: dict[TaskId, Offsets] = {}
        self._tasks: dict[TaskId, StreamTask] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._tasks.values():
            task.close()
        self.state.close()

    def task_of(self, topic: str, partition: int) -> TaskId | None:
        """The task that reads a partition, if any does."""
        partitioning = self.state.partitioning
        readers = (number for number, topics in partitioning.inputs.items() if topic in topics)
        return next((TaskId(n, partition) for n in readers if 0 <= partition < partitioning.topics[topic]), None)

    def run(self, message: Message) -> Outcome:
        topic = message.topic()
        return self.run_in(topic, message.partition(), lambda task: task.enqueue(topic, [message]))

    def run_in(self, topic: str, partition: int, give: Give) -> Outcome:
        """Gives something to the task that reads a partition, and then its results to the tasks that read those."""
        if (first := self.task_of(topic, partition)) is None:
            raise TopologyError(f"no task reads {topic}/{partition}")
        outcome, room = Outcome(), _MOST_RESULT_BYTES
        self._tracer.begin(outcome)
        waiting: deque[tuple[Hop, Give]] = deque([(Hop(first, topic), give)])

        def keep(message: Message) -> None:
            nonlocal room
            if room <= 0:
                outcome.results_left_out += 1
                return
            room -= len(message.key() or b"") + len(message.value() or b"") + _RESULT_OVERHEAD
            outcome.sent.append(message)
            if (reader := self.task_of(message.topic(), message.partition())) is not None:
                waiting.append((Hop(reader, message.topic()), partial(_append, message)))

        while waiting:
            hop, give = waiting.popleft()
            outcome.hops.append(hop)
            self._run_hop(outcome, hop, give, keep)
        return outcome

    def _run_hop(self, outcome: Outcome, hop: Hop, give: Give, keep: Callable[[Message], None]) -> None:
        self._tracer.enter(None)
        task = self._tasks.get(hop.task) or self._start(hop.task)
        self._tracer.enter(hop)
        if task.failure is None:
            self._settle(task, give, keep)
        if task.failure is not None:  # it is parked, so the next run needs a new one
            self._tracer.failed(task.failure)
            outcome.halt = "retries" if task.retry_at is not None else None if self._always_parks else "parks"
            self._tracer.enter(None)
            self._tasks.pop(hop.task).close()
            self._output.take()

    def _start(self, task_id: TaskId) -> StreamTask:
        topics = self.state.partitioning.topics_of(task_id)
        if task_id not in self._states:
            self._states[task_id] = self.state.of_task(task_id)
            committed = self.state.recency[task_id].committed
            self._offsets[task_id] = {topic: committed.get(topic, (0, "")) for topic in topics}
        nodes, global_topics = (
            self.blueprint.subtopologies[task_id.subtopology].nodes,
            self.blueprint.graph.global_topics,
        )
        needs_globals = any(isinstance(n.operator, Custom) or global_topics.keys() & n.stores for n in nodes)
        # The offsets' notes are never committed, so each topic's name can stand in for its id.
        start = StartingPoint(self.blueprint, self._offsets[task_id], NoteWriter({t: t for t in topics}, {}))
        global_stores = self.state.global_stores if needs_globals else {}
        task = self._tasks[task_id] = StreamTask(
            task_id, start, self._states[task_id], self._output, self._options, global_stores=global_stores
        )
        self._settle(task, None, lambda _message: None)
        return task

    def _settle(self, task: StreamTask, give: Give | None, keep: Callable[[Message], None]) -> None:
        """Gives the task turns, with a commit after each, until it has nothing left to do or is parked."""
        if give is not None:
            give(task)
        while True:
            try:
                task.process(_MONOTONIC_MS, 1, WallTime(self.now_ms, self.now_ms))
                if task.failure is not None or not (task.commit_needed() or task.is_releasing):
                    return
                offsets = task.prepare_commit()
            except ReplayNeeded:
                self._output.take()
                task.rollback()
                _require_sound_disk(task)
                if give is not None:
                    give(task)
                continue
            task.post_commit()
            _require_sound_disk(task)
            self._offsets[task.id], give = offsets, give if task.has_records else None
            for step, drops in task.take_counts().drops:
                self._tracer.committed(step, drops)
            for message in self._output.take():
                keep(message)

    def _on_error(self, response: Response, failure: Failure) -> Response:
        self._tracer.failed(failure)
        return response


def _append(message: Message, task: StreamTask) -> None:
    """Gives a task a result of another, as the next record of its partition."""
    topic, timestamp = message.topic(), message.timestamp()[1]
    parts = message.key(), message.value(), timestamp, message.headers(), task.committed_offset(topic)
    task.enqueue(topic, [log.Message(topic, message.partition(), *parts)])


def _require_sound_disk(task: StreamTask) -> None:
    if task.trouble is not None:
        raise task.trouble

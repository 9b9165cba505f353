"""One attempt of a task: its compiled steps, its inputs and its clocks, from a commit until it is rolled back.

Everything that a failure could leave half done is in here, so rolling back is making a new one.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.config import Config
from tailrace.coordination.offset_notes import Replayed
from tailrace.engine.deaths.trail import Trail
from tailrace.engine.left_out import Batch
from tailrace.engine.notes.writer import Offsets
from tailrace.engine.task.compiler import Compiler
from tailrace.engine.task.compiler.probe import Probe
from tailrace.engine.task.idling import IdleClock
from tailrace.engine.task.partition_group import PartitionGroup, RecordQueue
from tailrace.engine.task.task_order import OrderState, TaskOrder
from tailrace.engine.task.timekeeper import Timekeeper
from tailrace.errors import ConfigError
from tailrace.ports import StartCall, start_on_event_loop
from tailrace.processors.context import Output, TaskContext
from tailrace.processors.counting_ahead import Tallies
from tailrace.processors.key_checks import StoredKeyCheck
from tailrace.processors.lasting import Lasting
from tailrace.processors.pieces import is_owed_mark
from tailrace.processors.turn import LARGE
from tailrace.state import LoggedStore, TaskState
from tailrace.state.layout import ChangelogRecord
from tailrace.state.offset_metadata import decode_metadata, encode_metadata
from tailrace.times import NEVER, UNKNOWN
from tailrace.topology import Blueprint, TaskId
from tailrace.topology.timing import keeps_time

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskOptions:
    max_task_idle_ms: int = 0
    dead_letter_topic: str = "dead-letters"
    largest_record_bytes: int = 1_000_000
    transaction_timeout_ms: int = 60_000
    epoch_stand_in: int = 1
    """What is written for timestamp 0, which librdkafka takes to mean "now"."""
    idle_tick_ms: int = 500
    start_call: StartCall = start_on_event_loop
    knows_present: bool = False
    """Whether the wall clock is a real one, against which records can be found to be dated ahead."""
    holding_bytes: int = 32 << 20
    turn_bytes: int = 16 << 20
    """How much one turn may send and store, and so the size of a piece of a release."""
    quiet_ms: int = 1000
    """For how long a writer must have had nothing to do before it lets held results go for the others' sake."""
    trail: Trail | None = None
    """Where tasks leave word of their records, in case one of them kills the worker."""
    names_dead_letter_topic: bool = False
    """Whether a property names the topic, which then exists whatever `on_error` is."""
    probe: Probe | None = None
    traces: bool = False
    """Whether a replay is under way, so that records in ordered topics must say which letters they come of."""
    note_left_out: Callable[[str, Iterable[Batch]], None] = lambda _task, _batches: None
    """Is told what a task has skipped or dead-lettered, once that is committed."""

    @classmethod
    def of(cls, config: Config, start_call: StartCall) -> TaskOptions:
        return cls(
            config.max_task_idle_ms,
            config.dead_letter_topic,
            config.largest_record_bytes,
            config.transaction_timeout_ms,
            start_call=start_call,
            knows_present=True,
            holding_bytes=config.memory.holding,
            turn_bytes=config.memory.sending // 2,
            quiet_ms=max(cls.quiet_ms, config.max_task_idle_ms),
            names_dead_letter_topic=config.named_dead_letter_topic is not None,
        )


def check_options(blueprint: Blueprint, options: TaskOptions) -> None:
    """Raises `ConfigError` if the topology cannot run with these options."""
    for node in blueprint.graph.nodes.values():
        if 2 * node.operator.longest_call_ms > options.transaction_timeout_ms:
            raise ConfigError(
                f"step {node.name} may take {node.operator.longest_call_ms} ms over one record, with its retries, and "
                f"must fit in a transaction twice: shorten its timeout, or raise transaction.timeout.ms"
            )


class Attempt:
    def __init__(
        self,
        task_id: TaskId,
        blueprint: Blueprint,
        state: TaskState,
        global_stores: Mapping[str, LoggedStore],
        output: Output,
        lasting: Lasting,
        committed: Offsets,
        order: OrderState,
        options: TaskOptions,
        *,
        folding: bool,
    ) -> None:
        self._subtopology = blueprint.subtopologies[task_id.subtopology]
        self._state = state
        marks: dict[str, int] = {}
        for _, metadata in committed.values():
            for name, mark in decode_metadata(metadata)[1].items():
                marks[name] = max(mark, marks.get(name, mark))

        clocks = {name: mark for name, mark in marks.items() if not is_owed_mark(name)}
        context = self.context = TaskContext(task_id, {**global_stores, **state.stores}, output, clocks)
        context.turn.allowance = min(options.turn_bytes, state.budget.uncommitted_bytes)
        context.pieces.last_resort = state.budget.total_bytes // 2
        context.epoch_stand_in, context.start_call = options.epoch_stand_in, options.start_call
        context.lasting, context.discards = lasting, blueprint.topology.on_error != "fail"
        context.traces = options.traces
        for store in state.stores.values():
            send = partial(self._log, store, blueprint.stored_key_check(store.schema))
            store.attach(send, fold=folding, largest_record=options.largest_record_bytes)
            store.report_large(LARGE, context.turn.spend)
        self.timekeeper = Timekeeper(context)
        self.order = TaskOrder(task_id, blueprint, context, order, options.holding_bytes, options.quiet_ms)
        goes_by_time = self.order.takes_part or keeps_time(blueprint, self._subtopology)
        judge = self.timekeeper if options.knows_present and goes_by_time else None
        self.compiled = Compiler(
            blueprint, self._subtopology, context, folding=folding, timekeeper=judge, probe=options.probe
        )
        context.pieces.start_from(marks, self.order.owed_at)
        self.inputs: dict[str, RecordQueue] = {}
        self.group = PartitionGroup([], options.max_task_idle_ms)
        self.idle = IdleClock(self._subtopology.idle_ms, options.idle_tick_ms)
        self.started = False
        self.taken: Counter[str] = Counter()
        """By topic, since the last commit."""
        self.replayed: dict[str, Replayed] = {}
        """By input, how far it has got through its dead letters since the last commit."""
        self.first_timestamp: int | None = None
        """That of the first record since the last commit, by which latency is sampled."""
        self.idled = False
        """Whether time has moved on with no record since the last commit."""
        self.postponed = False
        """Whether its last turn stopped for a commit, before a record or before the clocks."""
        self.wall_clock_is_behind = False
        """Whether its last records left no room in their turn for what real time had made due."""
        for topic, (offset, metadata) in committed.items():
            self.add_input(topic, offset, metadata)
        if order.news is not None:
            self.order.hear(order.news)

    def add_input(self, topic: str, offset: int, metadata: str) -> None:
        queue = self.inputs[topic] = self.order.open_queue(topic, offset, decode_metadata(metadata)[0], self.group)
        self.compiled.connect(queue)
        nodes = self._subtopology.nodes

        def precedence(queue: RecordQueue) -> tuple[bool, int, str]:
            node = self._subtopology.source_node(queue.topic)
            return not self._subtopology.source(queue.topic).feeds_table, nodes.index(node), queue.topic

        self.group.inputs = sorted(self.inputs.values(), key=precedence)
        self.settle_stream_time()

    def advance(self, queue: RecordQueue, index: int) -> None:
        count, folded = index - queue.head, self.context.folded
        self.taken[queue.topic] += count
        if count > 0 and folded.by_step:  # the last record's size stands for all of theirs
            folded.input_bytes += count * len(queue.messages[index - 1].value() or b"")
        queue.advance_to(index)

    def settle_stream_time(self) -> None:
        """From the records that were taken whole, so that one that failed does not move it."""
        clocks = self.context.clocks
        times = [queue.time for queue in self.group.inputs if queue.topic not in clocks.preloaded]
        clocks.stream_time = max([clocks.floor.time, *times])
        self.timekeeper.settle()

    def move_time_on(self, elapsed: int) -> None:
        context, self.idled = self.context, True
        context.clocks.stream_time = context.clocks.floor.time = context.clocks.stream_time + elapsed
        context.in_hand.sort_time = max(context.clocks.stream_time, self.order.time)
        context.notify("idle", elapsed)
        self.run_time_hooks()

    def let_results_go(self, now: int) -> None:
        """Those that the readers of an ordered topic wait for."""
        if self.postponed or self.context.pending:  # they must not overtake other results
            return
        for holders, time in self.order.results_due(now):
            self.settle_stream_time()
            self.leave_record()
            self.idled, self.context.in_hand.sort_time = True, time
            for holder in holders:
                holder.move_to(time)
                if self.context.pieces.cut:  # a later step's clock must not pass what is still to reach it
                    return
            self.run_time_hooks()
            if self.context.pieces.cut:
                return

    def give_piece(self) -> None:
        """The next of a release that was cut short."""
        self.leave_record()
        if self.order.has_room:
            self.context.pieces.give_piece()
        self.leave_record()
        self.settle_stream_time()

    def run_time_hooks(self) -> None:
        self.context.notify("before_record")
        self.context.notify("after_record")

    def run_wall_clock(self) -> None:
        clocks = self.context.clocks
        clocks.wake_at = NEVER
        try:
            for hook in self.context.hooks["wall_clock"]:
                clocks.wake_by(hook.call())
        except Exception:
            clocks.wake_at = 0  # the hooks that were cut short are still due
            raise

    def leave_record(self) -> None:
        self.context.in_hand.put_down()

    @property
    def uncommitted_bytes(self) -> int:
        return self.context.folded.held_bytes + sum(store.buffered_bytes for store in self._state.stores.values())

    @property
    def has_results(self) -> bool:
        context = self.context
        return self.uncommitted_bytes > 0 or context.pending > 0 or any(cell[0] for _, _, cell in context.sent)

    def tallies(self) -> dict[str, Tallies]:
        return {step.name: step.prepared for step in self.compiled.steps.values() if isinstance(step.prepared, Tallies)}

    def flush(self) -> None:
        """Sends all that was held back for folding."""
        self.leave_record()
        self.context.failures.flushes += 1
        self.context.notify("flush")
        self.context.drain()
        for store in self._state.stores.values():
            store.flush()
        self.context.failures.flushes -= 1
        self.context.folded.note_flush()

    def reached(self) -> dict[str, int]:
        """By topic, the offset after the last record that has been begun."""
        offsets = {topic: queue.taken_to for topic, queue in self.inputs.items()}
        message, topic = self.context.in_hand.message, self.context.in_hand.topic
        if message is not None and topic is not None:
            offsets[topic] = max(offsets.get(topic, 0), message.offset() + 1)
        return offsets

    def has_reached(self, offsets: Mapping[str, int]) -> bool:
        inputs = self.inputs
        return all(topic in inputs and (inputs[topic].position or 0) >= offset for topic, offset in offsets.items())

    def place_in_hand(self) -> int:
        message, topic = self.context.in_hand.message, self.context.in_hand.topic
        return UNKNOWN if message is None or topic is None else self.inputs[topic].place_of(message)

    def offsets(self) -> dict[str, tuple[int, str]]:
        marks = self.context.clocks.marks() | self.context.pieces.marks()
        return {
            topic: (position, encode_metadata(queue.time, marks))
            for topic, queue in self.inputs.items()
            if (position := queue.position) is not None
        }

    def close(self, tell_lasting: Callable[[], None]) -> None:
        """`tell_lasting` is called before the steps are closed. Closing it again closes no step twice.

        The stores are detached first, or a write by a processor's `close` could reach the changelog in the next
        transaction. They are detached again at the end, which drops such a write.
        """
        self._detach_stores()
        tell_lasting()
        for hook in self.context.hooks.pop("close", ()):
            try:
                hook.call()
            except Exception:
                log.exception("A step of task %s failed to close", self.context.task_id)
        self._detach_stores()
        self._drop_records()

    def _drop_records(self) -> None:
        """An attempt is full of cycles, so it stays until a rare collection, or while a verdict's traceback does."""
        self.leave_record()
        self.context.turn.batch = []
        for queue in self.inputs.values():
            queue.clear()
        self.context.folded.clear()
        for deferral in self.context.deferrals:
            deferral.clear()

    def _detach_stores(self) -> None:
        for store in self._state.stores.values():
            store.detach()

    def _log(self, store: LoggedStore, check: StoredKeyCheck | None, changes: Sequence[ChangelogRecord]) -> None:
        context = self.context
        if check is not None:
            check.note(changes, context.task_id[1])
        send, topic, partition = context.output.log, store.schema.changelog, context.task_id[1]
        (headers, on_delete), zero = store.changelog_headers(), context.epoch_stand_in
        context.failures.flushes += 1
        for key, value, timestamp in changes[:-1]:
            send(topic, value, key, partition, None, None, timestamp or zero, on_delete if value is None else headers)

        def note_offset(error: object, message: Any) -> None:
            if error is None:
                store.note_logged(message.offset())

        # Only the last offset is needed, and a failed delivery of any fails the transaction.
        key, value, timestamp = changes[-1]
        send(
            topic, value, key, partition, note_offset, None, timestamp or zero, on_delete if value is None else headers
        )
        context.failures.flushes -= 1

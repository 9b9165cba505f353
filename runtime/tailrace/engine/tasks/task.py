"""An active task: one partition of one sub-topology, taking records and giving results into a transaction.

The worker drives it round one cycle: `enqueue`, `process`, `prepare_commit`, the Kafka commit, `finish_commit`.
`process` and `prepare_commit` may raise `ReplayNeeded`, or an error of the producer or the disk; after any of those,
and after any abort, call `rollback` and fetch again from the committed offsets.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from tailrace.engine.tasks.blame import is_no_records_fault
from tailrace.engine.tasks.inputs import Input
from tailrace.engine.tasks.recovery import Recovery
from tailrace.engine.tasks.run import Offsets, TaskOptions, TaskRun
from tailrace.engine.tasks.verdicts import ReplayNeeded, Verdicts
from tailrace.errors import ConfigError
from tailrace.failure import Failure
from tailrace.processors.context import Output, Postponed
from tailrace.processors.counting_ahead import Tallies
from tailrace.processors.in_hand import Message
from tailrace.spec import status
from tailrace.state import LoggedStore, TaskState
from tailrace.times import NEVER, UNKNOWN
from tailrace.topology import Blueprint, TaskId

__all__ = ["Counts", "ReplayNeeded", "Task", "TaskOptions", "buffers_are_full", "check_options", "pool_counts"]

_POLL_DEFERRED_MS = 2
_SHORT_RUN = 6


@dataclass
class Counts:
    records_in: Counter[str] = field(default_factory=Counter)
    records_out: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)


def check_options(blueprint: Blueprint, options: TaskOptions) -> None:
    """Raises `ConfigError` if the topology cannot run with these options."""
    for node in blueprint.graph.nodes.values():
        if 2 * node.operator.longest_call_ms > options.transaction_timeout_ms:
            raise ConfigError(
                f"step {node.name} may take {node.operator.longest_call_ms} ms over one record, with its retries, and "
                f"must fit in a transaction twice: shorten its timeout, or raise transaction.timeout.ms"
            )


class Task:
    """`topics` are the inputs that have this partition. `state` must be restored, and stays the caller's to close."""

    def __init__(
        self,
        task_id: TaskId,
        blueprint: Blueprint,
        state: TaskState,
        output: Output,
        committed: Offsets,
        options: TaskOptions,
        *,
        topics: Iterable[str],
        global_stores: Mapping[str, LoggedStore] | None = None,
    ) -> None:
        self.id = task_id
        self.state = state
        self.upstream_lag: int | None = None
        """Of the sub-topologies that feed this one. `idle=` moves time on only while the worker says that it is 0."""
        self._subtopology = blueprint.subtopologies[task_id.subtopology]
        self._new_run = partial(TaskRun, task_id, blueprint, state, global_stores or {}, output)
        self._output, self._options, self._folding = output, options, blueprint.folding
        self._committed = dict(committed)
        self._topics = list(topics)
        self._recovery = Recovery(Verdicts(blueprint.topology.on_error, options.dead_letter_topic))
        self._unfolded_until: Mapping[str, int] | None = None
        self._counts = Counts()
        self._prepared: Offsets = {}
        self._schedule_times: dict[tuple[str, int], int] = {}
        self._start_run()
        state.budget.open_tasks += 1

    # Input

    def add_topic(self, topic: str, committed: tuple[int, str] | None = None) -> None:
        """A topic has appeared that matches a pattern."""
        if committed is not None:
            self._committed[topic] = committed
        self._topics.append(topic)
        self._run.add_input(topic)

    def enqueue(self, topic: str, messages: Sequence[Message]) -> None:
        self._run.inputs[topic].extend(messages)

    def note_position(self, topic: str, position: int | None, lag: int | None) -> None:
        """The consumer's position after all that was enqueued, and how far the partition's end is beyond it."""
        self._run.inputs[topic].note_position(position, lag)

    def buffered(self, topic: str) -> int:
        return len(self._run.inputs[topic])

    def position(self, topic: str) -> int | None:
        """The next offset to process."""
        return self._run.inputs[topic].position

    def next_timestamp(self, topic: str) -> int | None:
        """That of the next record, as its producer set it."""
        queue = self._run.inputs[topic]
        return queue.messages[queue.head].timestamp()[1] if queue else None

    def skip(self, topic: str, offset: int) -> None:
        """Leaves a record out, by hand. It wakes the task if that is where it is parked."""
        self._recovery.skip(topic, offset)

    # Processing

    def process(self, now: int, limit: int) -> int:
        """Takes up to `limit` records and does what the wall clock makes due. Returns how many it took."""
        if self._recovery.is_halted(now):
            return 0
        run = self._run
        run.context.clocks.wall_time = now
        before = run.taken.total()
        try:
            if not run.started:
                run.started = True
                run.context.clocks.schedule_times.update(self._schedule_times)
                run.context.notify("start")
                self._schedule_times = dict(run.context.clocks.schedule_times)
            self._take_records(now, limit)
            if self.failure is None:
                self._follow_clocks(now, took_records=run.taken.total() > before)
        except Postponed:
            run.context.commit_requested = self._postponed = True
        except Exception as error:
            self._fail(error)
        return run.taken.total() - before

    def _take_records(self, now: int, limit: int) -> None:
        run, context = self._run, self._run.context
        while limit > 0 and (chosen := run.chooser.next_run(now, limit)) is not None:
            queue, end = chosen
            alternates = end - queue.head < min(_SHORT_RUN, limit) and end < len(queue.messages)
            if alternates and not context.deferrals and not self._recovery.has_verdicts:
                limit -= self._read_in_turns(run.chooser.turns(limit))
                if self.failure is not None:
                    return
                continue
            if context.deferrals and context.in_hand.topic != queue.topic:
                context.drain()  # or results would meet state from records that came after them
            if self._recovery.has_verdicts:
                end = self._recovery.stop_at_verdict(queue, end)
            if self.failure is not None:
                return
            limit -= max(end - queue.head, 1)
            if end > queue.head:
                self._read(queue, end)

    def _read(self, queue: Input, end: int) -> None:
        try:
            queue.read(queue.messages[queue.head : end])
        except Exception as error:
            self._recovery.settle(queue, error)
        else:
            self._run.advance(queue, end)

    def _read_in_turns(self, turns: list[Input]) -> int:
        """One record of each in turn, until one fails. Returns how many it tried."""
        starts = {queue: queue.head for queue in self._run.chooser.inputs}

        def advance() -> int:
            taken = 0
            for each, start in starts.items():
                end, each.head = each.head, start
                self._run.advance(each, end)
                taken += end - start
            return taken

        try:
            for queue in turns:
                queue.read((queue.messages[queue.head],))
                queue.head += 1
        except Exception as error:
            taken = advance()
            self._recovery.settle(queue, error)
            return taken + 1
        return advance()

    def _follow_clocks(self, now: int, *, took_records: bool) -> None:
        run, context = self._run, self._run.context
        for deferral in context.deferrals:
            deferral.poll()
        run.settle_stream_time()
        run.leave_record()
        if waits := self._recovery.clocks_wait_for:
            if all((self.position(topic) or 0) >= offset for topic, offset in waits.items()):
                raise Postponed
            return
        if self._postponed:
            run.run_time_hooks()
            self._postponed = False
        run.run_wall_clock()
        if self._subtopology.idle_ms is None:
            return
        waiting = context.pending > 0 or any(queue or queue.lag != 0 for queue in run.inputs.values())
        upstream_lag = self.upstream_lag if self._subtopology.upstream else 0
        if took_records or waiting or upstream_lag:
            run.idle.interrupt()
        if (
            not waiting
            and upstream_lag == 0
            and context.clocks.stream_time != UNKNOWN
            and (elapsed := run.idle.elapsed(now))
        ):
            self._idled = True
            run.move_time_on(elapsed)

    def _fail(self, error: Exception) -> NoReturn:
        folds = self._folding and self._unfolded_until is None
        if not (folds and self._run.context.failures.flushes) or is_no_records_fault(error, self._output):
            self._recovery.condemn(error)
        # Folding has lost track of which record is to blame, so go over the same ones again without it.
        self._unfolded_until = self._run.reached()
        raise ReplayNeeded(f"a folded update failed: {type(error).__name__}") from error

    @property
    def next_wakeup_ms(self) -> int | None:
        """When `process` has work even if no record comes."""
        run = self._run
        if self.failure is not None:
            return self.retry_at
        if not run.started or self._postponed:
            return 0
        deferred = run.context.clocks.wall_time + _POLL_DEFERRED_MS if run.context.pending else NEVER
        soonest = min(run.next_wall_clock, run.chooser.waits_until, run.idle.next_tick, deferred)
        return None if soonest == NEVER else soonest

    @property
    def failure(self) -> Failure | None:
        """Why it takes no records: it is parked, or, if `retry_at` is set, waiting for a service."""
        return self._recovery.failure

    @property
    def retry_at(self) -> int | None:
        return self._recovery.retry_at

    # The commit cycle

    @property
    def has_results(self) -> bool:
        """Whether it has sent, stored or held back anything since the last commit."""
        return self._run.has_results

    @property
    def has_changes(self) -> bool:
        run = self._run
        moved = any(queue.position != self._committed.get(topic, (None,))[0] for topic, queue in run.inputs.items())
        return moved or self._idled or run.has_results

    @property
    def wants_commit(self) -> bool:
        return self._run.context.commit_requested

    def prepare_commit(self) -> Offsets:
        """Puts all that is still held into the transaction, and gives the offsets that go with it."""
        run = self._run
        try:
            run.context.drain()
            run.flush()
        except Exception as error:
            self._fail(error)
        self._prepared = run.offsets()
        return self._prepared

    def finish_commit(self) -> None:
        for store in self.state.stores.values():
            store.commit()
        context, counts = self._run.context, self._counts
        self._committed.update(self._prepared)
        self._schedule_times.update(context.clocks.schedule_times)
        self._recovery.note_commit(lambda topic: self._committed.get(topic, (None,))[0])
        counts.records_in += self._run.taken
        counts.dropped += context.dropped
        for topic, cell in context.sent:
            counts.records_out[topic] += cell[0]
            cell[0] = 0
        self._run.taken.clear()
        context.dropped.clear()
        context.commit_requested = self._idled = False
        until = self._unfolded_until
        if until is not None and all((self.position(topic) or 0) >= offset for topic, offset in until.items()):
            self._unfolded_until = None
            self._restart_run(keep_inputs=True)

    def rollback(self) -> None:
        """Goes back to the last commit, and forgets what was enqueued."""
        self._recovery.note_rollback()
        self._restart_run(keep_inputs=False)

    def close(self) -> None:
        """Drops what is uncommitted, and leaves the stores as a standby's are."""
        self._run.close()
        self.state.budget.open_tasks -= 1

    def _restart_run(self, *, keep_inputs: bool) -> None:
        old = self._run
        old.close()
        self._start_run()
        if keep_inputs:
            for topic, queue in old.inputs.items():
                self.enqueue(topic, queue.messages[queue.head :])
                self.note_position(topic, None, queue.lag)

    def _start_run(self) -> None:
        folding = self._folding and self._unfolded_until is None
        self._run = self._new_run(self._committed, self._options, folding=folding)
        self._recovery.watch(self._run)
        for topic in self._topics:
            self._run.add_input(topic)
        self._idled = self._postponed = False

    # Figures

    def take_counts(self) -> Counts:
        """What was committed since the last call, and the errors since then."""
        counts, self._counts = self._counts, Counts()
        counts.errors, self._recovery.errors = self._recovery.errors, Counter()
        return counts

    def step_times(self) -> dict[str, status.Step]:
        """As found by a `StepSampler`."""
        steps = self._run.program.steps.values()
        return {step.name: status.Step(samples=step.samples, seconds=step.seconds) for step in steps}


def buffers_are_full(tasks: Sequence[Task]) -> bool:
    """Whether the tasks of one transaction have spent their budget. Records come in long runs, so they share it."""
    return bool(tasks) and sum(task._run.uncommitted_bytes for task in tasks) > tasks[0].state.budget.uncommitted_bytes


def pool_counts(tasks: Iterable[Task]) -> None:
    """Call before preparing tasks for one transaction, so that a key which they all counted ahead is sent only once."""
    first: dict[str, Tallies] = {}
    for task in tasks:
        for name, tallies in task._run.tallies().items():
            if first.setdefault(name, tallies) is not tallies:
                first[name].absorb(tallies)

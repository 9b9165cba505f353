"""A running task: one partition of one sub-topology, and the only owner of its offsets, clocks and pending work.

It has two parts. `_committed` is where it stood at the last commit: each input's offset, with the clocks. `_attempt` is
all that it has done since. A commit moves the second into the first, and an abort throws the second away whole.

The executor drives it round one cycle: `enqueue`, `process`, `prepare_commit`, the Kafka commit, `post_commit`.
`process` and `prepare_commit` may raise `ReplayNeeded`, or an error of the producer; after either, and after any
abort, call `rollback` and fetch again from the committed offsets.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NoReturn

from tailrace.coordination.formats import Replay
from tailrace.engine.notes.writer import NoteWriter, Offsets
from tailrace.engine.task.attempt import Attempt, TaskOptions
from tailrace.engine.task.blame import drop_locals, is_no_records_fault
from tailrace.engine.task.death_watch import DeathWatch
from tailrace.engine.task.failures import FailureHandler
from tailrace.engine.task.letter_writer import LetterWriter, Postmark
from tailrace.engine.task.lifecycle import Event, Lifecycle, State
from tailrace.engine.task.preload import Preload
from tailrace.engine.task.replayer import Replayer
from tailrace.engine.task.task_order import OrderState, TaskOrder, Wait
from tailrace.engine.task.turn_runner import TurnRunner
from tailrace.engine.task.verdicts import ReplayNeeded, Verdicts
from tailrace.failure import Failure
from tailrace.ports import Committed, KafkaTrouble, Partition
from tailrace.processors.clocks import WallTime
from tailrace.processors.context import Output
from tailrace.processors.counting_ahead import Tallies
from tailrace.processors.in_hand import Message
from tailrace.processors.lasting import Lasting
from tailrace.processors.turn import Turn
from tailrace.spec import status
from tailrace.state import LoggedStore, TaskState
from tailrace.state.backend import BackendError
from tailrace.times import NEVER
from tailrace.topology import Blueprint, TaskId

_POLL_DEFERRED_MS = 2


@dataclass
class Counts:
    records_in: Counter[str] = field(default_factory=Counter)
    records_out: Counter[str] = field(default_factory=Counter)
    records_out_by_step: Counter[str] = field(default_factory=Counter)
    drops: list[tuple[str, status.Drops]] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    first_timestamp: int | None = None


@dataclass(frozen=True)
class StartingPoint:
    """What a task's startup has found out."""

    blueprint: Blueprint
    offsets: Offsets
    """Of the inputs to read from the start."""
    notes: NoteWriter
    saved: Collection[str] = ()
    """The inputs that have an offset in Kafka."""
    preload: Preload | None = None
    order: OrderState = field(default_factory=OrderState)
    lasting: Lasting = field(default_factory=Lasting)
    """With whatever has been made ready for its steps."""
    postmark: Postmark = field(default_factory=Postmark)


class StreamTask:
    """`state` must be restored, and stays the caller's to close."""

    def __init__(
        self,
        task_id: TaskId,
        start: StartingPoint,
        state: TaskState,
        output: Output,
        options: TaskOptions,
        *,
        global_stores: Mapping[str, LoggedStore] | None = None,
        lifecycle: Lifecycle | None = None,
    ) -> None:
        blueprint = start.blueprint
        self.id, self.state, self.notes = task_id, state, start.notes
        self.lifecycle = lifecycle or Lifecycle(State.STARTING)
        self.saved = frozenset(start.saved)
        """The inputs that have an offset in Kafka."""
        self.preload = start.preload
        self.trouble: BackendError | KafkaTrouble | None = None
        """What has made it start over, if that is a fault."""
        self.offsets_requested = True
        """Its offsets are to be committed even if they have not moved."""
        self.latest_sample: int | None = None
        """The timestamp of a record in the last commit that had any."""
        self.upstream_lag: int | None = None
        """Of the sub-topologies that feed this one. `idle=` moves time on only while the worker says that it is 0."""
        self._subtopology = blueprint.subtopologies[task_id.subtopology]
        self._lasting = start.lasting
        self._new_attempt = partial(Attempt, task_id, blueprint, state, global_stores or {}, output, self._lasting)
        self._output, self._options, self._folding = output, options, blueprint.folding
        self._committed, self._order = dict(start.offsets), start.order
        self.last_took_at: int | None = None
        """On the monotonic clock, when it last took a record, or else had its first turn."""
        self.advances = 0
        """How many of its commits have got further through its input, or through a release."""
        self.replayer: Replayer | None = None
        """While it has dead letters to replay."""
        self._blueprint = blueprint
        self._replay: Replay | None = None
        letters = LetterWriter(options.dead_letter_topic, blueprint, start.postmark)
        verdicts = self._verdicts = Verdicts(blueprint.topology.on_error, letters)
        has_letters = options.names_dead_letter_topic or blueprint.topology.on_error not in ("fail", "skip")
        self._failures = FailureHandler(verdicts, copies_skips=has_letters)
        starts = {topic: offset for topic, (offset, _) in start.offsets.items()}
        starts |= {} if start.preload is None else {topic: span.start for topic, span in start.preload.streams.items()}
        self._death_watch = DeathWatch(
            options.trail, self._subtopology, start.notes.topic_ids, task_id.partition, starts
        )
        self._death_watch.park_at_fatal_records(verdicts)
        self._unfolded_until: Mapping[str, int] | None = self._death_watch.unfolded_until or None
        self._was_handed_over = bool(start.saved)
        self._prepared: tuple[Offsets, Mapping[str, Committed]] = {}, {}
        self._counts = Counts()
        self._begin_attempt()
        self._enqueue_missed_tombstones()
        state.budget.open_tasks += 1
        self.lifecycle.on(Event.START)

    # Input

    @property
    def topics(self) -> Collection[str]:
        """The inputs that it is reading."""
        return self._committed.keys()

    @property
    def partitions(self) -> list[Partition]:
        return [self.partition(topic) for topic in self._committed]

    def partition(self, topic: str) -> Partition:
        return topic, self.id.partition

    def is_fed_by(self, other: StreamTask) -> bool:
        return other.id.subtopology in self._subtopology.upstream

    def committed_offset(self, topic: str) -> int:
        return self._committed[topic][0]

    def enqueue(self, topic: str, messages: Sequence[Message]) -> None:
        if (fill := self.notes.fills.get(topic)) is not None:
            messages = messages[: bisect_left(messages, fill.committed.offset, key=lambda message: message.offset())]
        self._attempt.inputs[topic].extend(messages)

    def note_position(self, topic: str, position: int, lag: int, *, passable: bool = False) -> None:
        """The consumer's position after all that was enqueued, and how far the partition's end is beyond it."""
        if (fill := self.notes.fills.get(topic)) is not None and position >= fill.committed.offset:
            position, lag = fill.committed.offset, 0
        self._attempt.inputs[topic].note_position(position, lag, passable=passable)

    @property
    def awaits_preloaded_rows(self) -> bool:
        """Whether its streams wait for rows that other tasks have yet to pass on."""
        return self.preload is not None and self.preload.awaits_other_tasks

    def note_preload_ends(self, ends: Mapping[Partition, int]) -> None:
        assert self.preload is not None
        for topic, end in self.preload.table_ends.items():
            self.preload.table_ends[topic] = ends.get(self.partition(topic)) if end is None else end

    def end_preload(self) -> dict[str, int]:
        """If its tables have now been read, it takes on its streams. Returns where each of those ends.

        The rows must first be committed, or an abort would take them back and leave the streams flowing.
        """
        if self.preload is None or not self.preload.is_reached(self.position):
            return {}
        if not self.preload.is_reached(self.committed_offset):
            self._attempt.context.commit_requested = True
            return {}
        streams, self.preload = self.preload.streams, None
        for topic, span in streams.items():
            self._committed[topic] = span.start, ""
            self._attempt.add_input(topic, span.start, "")
        self._death_watch.cover(self._attempt.inputs, self._attempt.context)
        self.request_offsets()
        return {topic: span.end for topic, span in streams.items()}

    @property
    def has_records(self) -> bool:
        return any(self._attempt.inputs.values())

    def buffered(self, topic: str) -> int:
        """How many records count towards pausing an input. None do while the task cannot go on without more."""
        return 0 if self._attempt.timekeeper.awaits(topic) else self._attempt.inputs[topic].backlog

    def held(self, topic: str) -> int:
        """How many records it has been given and has yet to take."""
        return self._attempt.inputs[topic].held

    def position(self, topic: str) -> int | None:
        """The next offset to process."""
        return self._attempt.inputs[topic].position

    def taken_to(self, topic: str) -> int:
        """As `position`, but beyond any records of an ordered topic that were taken ahead of others."""
        return self._attempt.inputs[topic].taken_to

    def next_timestamp(self, topic: str) -> int | None:
        """That of the next record, as its producer set it."""
        queue = self._attempt.inputs[topic]
        return queue.messages[queue.head].timestamp()[1] if queue else None

    def skip(self, topic: str, offset: int) -> None:
        """Leaves a record out, by hand. It wakes the task if that is where it is parked."""
        self._failures.skip(topic, offset)

    def follow_replay(self, order: Replay | None) -> bool:
        """Says whether that is news to it. A task that is still loading tables does not listen yet."""
        if (order and order.number) == (self._replay and self._replay.number) or self.preload or self.notes.fills:
            return False
        self._replay, self.replayer = order, None
        inputs = self.partitions
        if order is not None and (shares := [share for share in order.shares if share.input in inputs]):
            replayer = Replayer(order, shares, self._blueprint, self._failures)
            self.replayer = None if replayer.is_finished(self.notes.replayed) else replayer
        if self.order.is_writer:  # its sinks are compiled anew after the next commit
            self._options = replace(self._options, traces=order is not None)
            self._attempt.context.commit_requested |= self._can_flush
        return True

    # Order

    @property
    def order(self) -> TaskOrder:
        return self._attempt.order

    @property
    def wait(self) -> Wait | None:
        """The ordered topic for whose sake it leaves records untaken."""
        return self.order.wait(self._attempt.group) if self.order.takes_part and self.failure is None else None

    @property
    def stream_time(self) -> int:
        return self._attempt.context.clocks.stream_time

    # Processing

    def process(self, now: int, limit: int, wall: WallTime) -> int:
        """Takes up to `limit` records and does what real time makes due. Returns how many it took.

        `now` is the monotonic clock in milliseconds.
        """
        if self._failures.is_halted(now):
            return 0
        attempt = self._attempt
        attempt.context.clocks.tick(now, wall)
        self.turn.begin()
        if attempt.first_timestamp is None:
            stamps = map(self.next_timestamp, self._committed)
            attempt.first_timestamp = next((stamp for stamp in stamps if stamp is not None), None)
        before, was_releasing = attempt.taken.total(), self.is_releasing
        try:
            self._runner.run(now, limit, self.upstream_lag, self.replayer, is_preloading=self.preload is not None)
        except Exception as error:
            self._fail(error)
        taken = attempt.taken.total() - before
        if taken > 0 or (was_releasing and self.turn.spent > 0) or self.last_took_at is None:
            self.last_took_at = now
        if was_releasing and not self.is_releasing:
            self.turn.end()  # so that it comes back for its records at once
        return taken

    @property
    def turn(self) -> Turn:
        return self._attempt.context.turn

    @property
    def is_releasing(self) -> bool:
        """Whether it is part way through a release, which it finishes before it does anything else."""
        return self._attempt.context.pieces.is_owing

    @property
    def work_in_hand(self) -> str:
        """In words, for any thread to ask."""
        place, step = self._attempt.context.in_hand.place, self.turn.releasing_step
        cause = (
            "what time has made due" if place is None else f"the record at {place[0]}/{self.id.partition}@{place[1]}"
        )
        return cause if step is None else f"{cause}, for which step {step} is giving results"

    @property
    def _folds(self) -> bool:
        return self._folding and self._unfolded_until is None

    def _fail(self, error: Exception) -> NoReturn:
        if self._folds and self._attempt.context.failures.flushes and not is_no_records_fault(error, self._output):
            # Folding has lost track of which record is to blame, so go over the same ones again without it.
            self._unfolded_until = self._attempt.reached()
            drop_locals(error)
            raise ReplayNeeded(f"a folded update failed: {type(error).__name__}") from error
        context = self._attempt.context
        is_the_letters = context.in_hand.letter is not None and not isinstance(error, ReplayNeeded)
        if self.replayer is not None and is_the_letters and not is_no_records_fault(error, self._output):
            self.replayer.fail(self._attempt, error)
        try:
            self._failures.request_replay(error)
        except BackendError as disk_error:
            self._abort_for(disk_error)

    @property
    def next_wakeup_ms(self) -> int | None:
        """On the monotonic clock, when `process` has work even if no record comes."""
        attempt = self._attempt
        if self.failure is not None:
            return self.retry_at
        if attempt.started and self.is_releasing:
            return 0 if attempt.order.has_room else None
        if not attempt.started or attempt.postponed or self.turn.is_over:
            return 0
        clocks = attempt.context.clocks
        deferred = clocks.monotonic + _POLL_DEFERRED_MS if attempt.context.pending else NEVER
        inputs = min(attempt.group.waits_until, attempt.timekeeper.waits_until)
        soonest = min(clocks.wake_at, inputs, attempt.idle.next_tick, deferred)
        return None if soonest == NEVER else soonest

    @property
    def failure(self) -> Failure | None:
        """Why it takes no records: it is parked, or, if `retry_at` is set, waits for a service or a global row."""
        return self._failures.failure

    @property
    def retry_at(self) -> int | None:
        return self._failures.retry_at

    # The commit cycle

    def request_offsets(self) -> None:
        """Have its offsets committed even if they have not moved."""
        self.offsets_requested = True

    def commit_needed(self, *, only_changes: bool = False) -> bool:
        if not self.lifecycle.may_commit:
            return False
        offsets_due = self.offsets_requested and self._can_flush and not only_changes
        has_news = self._can_flush and self.order.has_news(is_parked=self.failure is not None)
        has_changed = self._has_moved or self._attempt.idled or self.has_results
        return offsets_due or self.wants_commit or has_changed or has_news

    @property
    def has_results(self) -> bool:
        """Whether it has sent, stored or held back anything since the last commit."""
        return self._attempt.has_results

    @property
    def uncommitted_bytes(self) -> int:
        return self._attempt.uncommitted_bytes

    @property
    def wants_commit(self) -> bool:
        """Whether a step, or the handling of a failure, has asked for one before the interval is up."""
        return self._attempt.context.commit_requested

    @property
    def is_overdue(self) -> bool:
        """Its output has stood still for a hand-over, so its first records do not wait for the commit interval."""
        return self._was_handed_over and self._attempt.first_timestamp is not None

    @property
    def is_repairing(self) -> bool:
        """Whether it is writing a store to its changelog again, which it does a piece with each commit."""
        return self.notes.has_work and self._can_flush

    @property
    def _can_flush(self) -> bool:
        """A task that is parked at a record keeps its offsets alive. One that failed at no record may fail again."""
        return self.failure is None or self.failure.offset is not None

    @property
    def _has_moved(self) -> bool:
        return (
            self._attempt.taken.total() > 0
            or bool(self._attempt.replayed)
            or any(
                self.notes.real_offset(topic, self.position(topic) or 0) != offset
                for topic, (offset, _) in self._committed.items()
            )
        )

    def prepare_commit(self) -> Mapping[str, Committed]:
        """Puts all that is still held into the transaction, and gives the offsets that go with it."""
        attempt = self._attempt
        try:
            attempt.context.drain()
            attempt.flush()
        except Exception as error:
            self._fail(error)
        offsets = {
            topic: (self.notes.real_offset(topic, at), clocks) for topic, (at, clocks) in attempt.offsets().items()
        }
        orderings = attempt.order.prepare_commit(is_parked=self.failure is not None)
        try:
            noted = self.notes.prepare(offsets, orderings, self._failures.parked, attempt.replayed)
        except BackendError as error:
            self._abort_for(error)
        self._prepared = offsets, noted
        return noted

    def post_commit(self) -> None:
        """The transaction has committed."""
        offsets, noted = self._prepared
        self.advances += self._has_moved or self.is_releasing
        self._committed |= offsets
        self._death_watch.note_commit(self._committed)
        self.order.note_commit()
        self._attempt.context.pieces.note_commit()
        self.saved = self.saved.union(offsets)
        self.offsets_requested = False
        self._failures.note_commit(self.position)
        self._lasting.commit(self.position)
        self._note_replayed()
        self._count_committed()
        self._attempt.context.commit_requested = self._attempt.idled = False
        try:
            self.state.commit()
            self._compile_again_if_due()
            self.notes.finish(noted)
        except BackendError as error:
            self._note_disk_failure(error)  # Kafka has it all, so the task catches up from its changelogs
        fills = self.notes.fills
        if fills and all(self.committed_offset(topic) >= fill.committed.offset for topic, fill in fills.items()):
            self.suspend()  # its new stores are full, so it starts over with all its steps

    def _note_replayed(self) -> None:
        self.notes.replayed |= self._attempt.replayed
        self._attempt.replayed.clear()
        if self.replayer is not None:
            self.replayer.note_commit(self.notes.replayed)
            if self.replayer.is_finished(self.notes.replayed):
                self.replayer = None
                self.turn.end()  # so that it comes back for its records at once

    def note_nothing_to_commit(self) -> None:
        """What it has done since the last commit has left no result, as when a schedule found nothing to send."""
        self._lasting.commit(self.position)

    def rollback(self) -> None:
        """Goes back to the last commit, and forgets what was enqueued. If its disk fails, it is left CORRUPTED."""
        self._failures.note_rollback()
        try:
            self._start_again()
        except BackendError as error:  # a step may read its store as it is made
            self._note_disk_failure(error)
        else:
            self._enqueue_missed_tombstones()

    def _start_again(self) -> None:
        self._attempt.close(self._lasting.roll_back)
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self._attempt = self._new_attempt(self._committed, self._order, self._options, folding=self._folds)
        self._runner = TurnRunner(self._subtopology, self._attempt, self._failures)
        self._failures.watch(self._attempt)
        self._death_watch.cover(self._attempt.inputs, self._attempt.context)

    def _enqueue_missed_tombstones(self) -> None:
        for topic, tombstones in self.notes.missed(self.committed_offset):
            self._attempt.inputs[topic].extend(tombstones)

    def _compile_again_if_due(self) -> None:
        """Once it has committed past a failure that it switched folding off to find, or a replay has begun or ended."""
        until, old = self._unfolded_until, self._attempt
        if until is not None and old.has_reached(until):
            self._unfolded_until = None
        elif old.context.traces == self._options.traces:
            return
        unread = {topic: queue.unread() for topic, queue in old.inputs.items()}
        self._start_again()
        for topic, queue in old.inputs.items():
            self._attempt.inputs[topic].extend(unread[topic])
            self._attempt.inputs[topic].note_position(queue.fetched_to, queue.lag, passable=queue.passable)

    # Stopping

    def suspend(self, trouble: KafkaTrouble | None = None) -> None:
        """Take no more records, and start over after the next commit."""
        self.lifecycle.on(Event.SUSPEND)
        self.trouble = self.trouble or trouble

    def close(self) -> None:
        """Drops what is uncommitted, and leaves the stores as a standby's are."""
        self._attempt.close(self._lasting.close)
        self.state.budget.open_tasks -= 1

    def _note_disk_failure(self, error: BackendError) -> None:
        self.lifecycle.on(Event.DISK_FAILED)
        self.trouble = error

    def _abort_for(self, error: BackendError) -> NoReturn:
        """What the task has sent is in the transaction, and it cannot finish it."""
        self._note_disk_failure(error)
        raise ReplayNeeded(str(error)) from None

    # Figures

    def take_counts(self) -> Counts:
        """What was committed since the last call, and the errors since then."""
        counts, self._counts = self._counts, Counts()
        counts.errors, self._failures.errors = self._failures.errors, Counter()
        return counts

    def _count_committed(self) -> None:
        attempt, counts = self._attempt, self._counts
        counts.records_in += attempt.taken
        counts.drops += attempt.context.drops.take()
        if left_out := self._verdicts.take_left_out():
            self._options.note_left_out(str(self.id), left_out)
        for topic, step, cell in attempt.context.sent:
            counts.records_out[topic] += cell[0]
            if step is not None:
                counts.records_out_by_step[step] += cell[0]
            cell[0] = 0
        attempt.taken.clear()
        if attempt.first_timestamp is not None:
            counts.first_timestamp = self.latest_sample = attempt.first_timestamp
            attempt.first_timestamp, self._was_handed_over = None, False

    def step_times(self) -> dict[str, status.Step]:
        """As found by a `StepSampler`."""
        steps = self._attempt.compiled.steps.values()
        return {step.name: status.Step(samples=step.samples, seconds=step.seconds) for step in steps}


def buffers_are_full(tasks: Sequence[StreamTask]) -> bool:
    """Whether the tasks of one transaction have spent their budget. Records come in long runs, so they share it."""
    return bool(tasks) and sum(task.uncommitted_bytes for task in tasks) > tasks[0].state.budget.uncommitted_bytes


def pool_counts(tasks: Iterable[StreamTask]) -> None:
    """Call before preparing tasks for one transaction, so that a key which they all counted ahead is sent only once."""
    first: dict[str, Tallies] = {}
    for task in tasks:
        for name, tallies in task._attempt.tallies().items():
            if first.setdefault(name, tallies) is not tallies:
                first[name].absorb(tallies)

"""How a task gets past a failure, or stops at it: the verdicts of `verdicts.py`, applied to the attempt at hand."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import NoReturn

import msgspec

from tailrace.coordination.offset_notes import Parked
from tailrace.engine.task.attempt import Attempt
from tailrace.engine.task.blame import drop_locals, failure_of, is_no_records_fault, left_no_trace, whereabouts
from tailrace.engine.task.letter_writer import origin_of, origin_of_record
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.timekeeper import WitnessesAwaited
from tailrace.engine.task.verdicts import RETRY_MS, ReplayNeeded, Verdict, Verdicts
from tailrace.errors import ProcessingError
from tailrace.failure import Failure
from tailrace.processors.failure_state import ReleaseFailed
from tailrace.processors.pieces import Postponed

log = logging.getLogger(__name__)

_LONGEST_CAUSE = 300


class FailureHandler:
    """It lasts as long as its task, and so outlives the attempts that failures end."""

    def __init__(self, verdicts: Verdicts, *, copies_skips: bool) -> None:
        """With `copies_skips`, a record that a person skips goes to the dead letter topic."""
        self.failure: Failure | None = None
        self.retry_at: int | None = None
        """On the monotonic clock."""
        self.errors: Counter[str] = Counter()
        self.clocks_wait_for: Mapping[str, int] = {}
        """The offsets to commit before the wall clock may release anything again."""
        self._verdicts, self._copies_skips = verdicts, copies_skips
        self._given_up: Failure | None = None  # of the record last skipped by hand, for its dead letter
        self._attempt: Attempt

    def watch(self, attempt: Attempt) -> None:
        self._attempt = attempt
        attempt.context.on_late_letter = partial(self._verdicts.letters.write_late_receipt, attempt.context)
        attempt.context.failures.excused = {
            release: partial(self._excuse, release) for release in self._verdicts.by_release
        }

    def is_halted(self, now: int) -> bool:
        if self.retry_at is not None and now >= self.retry_at:
            self.failure = self.retry_at = None
        return self.failure is not None

    @property
    def has_verdicts(self) -> bool:
        """Whether some record ahead must not simply be taken."""
        return bool(self._verdicts.by_offset)

    @property
    def parked(self) -> dict[str, Parked]:
        """By topic, what to note beside its offset, so that a person can skip this record and no other."""
        failure = self.failure
        if failure is None or failure.topic is None or failure.offset is None:
            return {}
        cause = str(msgspec.structs.replace(whereabouts(failure), offset=None))
        return {failure.topic: Parked(failure.offset, cause[:_LONGEST_CAUSE], is_retried=self.retry_at is not None)}

    def skip(self, topic: str, offset: int) -> None:
        self._verdicts.remember(topic, offset, Verdict("skip"))
        if self.failure is not None and (self.failure.topic, self.failure.offset) == (topic, offset):
            self._given_up, self.failure, self.retry_at = self.failure, None, None

    def stop_at_verdict(self, queue: RecordQueue, end: int) -> int:
        """Where to end the run, short of any record that has a verdict. If the first has one, it is carried out."""
        if (index := queue.first_of(self._verdicts.by_offset.get(queue.topic, {}), end)) > queue.head:
            return index
        position = queue.messages[index].offset()
        verdict = self._verdicts.by_offset[queue.topic][position]
        if verdict.action != "commit_first":
            self._carry_out(verdict, queue)
            return queue.head
        if self._attempt.taken.total() > 0:
            raise Postponed
        del self._verdicts.by_offset[queue.topic][position]
        return queue.head + 1

    def settle(self, queue: RecordQueue, error: Exception) -> None:
        """Deals with the record at hand if its failure has left nothing half done, and otherwise raises the error."""
        attempt, context = self._attempt, self._attempt.context
        harmless = left_no_trace(error) and not is_no_records_fault(error, context.output)
        is_put_off = isinstance(error, Postponed | WitnessesAwaited)
        if context.in_hand.message is None or not (harmless or is_put_off):
            raise error
        attempt.advance(queue, queue.index_of(context.in_hand.message.offset()))
        if is_put_off:
            raise error
        verdict = self.judge(error)
        if verdict.action in ("skip", "dead_letter") and context.deferrals:
            context.drain()
        self._carry_out(verdict, queue, replayed=False)
        attempt.settle_stream_time()

    def request_replay(self, error: Exception) -> NoReturn:
        """Records what to do when the replay gets to this failure, and asks for that replay."""
        if isinstance(error, ReplayNeeded):
            raise error
        if is_no_records_fault(error, self._attempt.context.output):
            while isinstance(error, ReleaseFailed) and isinstance(error.__cause__, Exception):
                error = error.__cause__
            raise error
        verdict = replace(self.judge(error), reached=self._attempt.reached(), place=self._attempt.place_in_hand())
        failure = verdict.failure
        assert failure is not None
        # A refusal by the broker, or a deferred call's error, can come to light after later records have failed.
        if failure.topic is not None and failure.offset is not None and verdict.action in ("skip", "dead_letter"):
            self._verdicts.forget_after(failure.topic, verdict.place, failure.offset)
        if isinstance(error, ReleaseFailed) and verdict.action in ("skip", "dead_letter"):
            self._verdicts.by_release[error.identity] = verdict
            # A replay may make the result anew with, say, a fresh id. Once committed, it is known again for certain.
            if failure.topic is not None and failure.offset is not None:
                self._verdicts.remember(failure.topic, failure.offset, Verdict("commit_first"))
            else:
                self.clocks_wait_for = {
                    t: at for t, at in self._attempt.reached().items() if self._attempt.taken[t] > 0
                }
        elif failure.topic is not None and failure.offset is not None:
            self._verdicts.remember(failure.topic, failure.offset, verdict)
        else:
            self._halt(verdict)
        raise ReplayNeeded(str(failure)) from error

    def note_commit(self, position: Callable[[str], int | None]) -> None:
        self._verdicts.forget_committed(position)
        self.clocks_wait_for = {topic: at for topic, at in self.clocks_wait_for.items() if (position(topic) or 0) < at}
        self.watch(self._attempt)

    def note_rollback(self) -> None:
        """The records before a failing one are to be taken again, and the task stops there once more."""
        self._verdicts.note_rollback()
        if self.failure is not None and self.failure.topic is not None and self.failure.offset is not None:
            if self.retry_at is None:
                self._verdicts.remember(self.failure.topic, self.failure.offset, Verdict("park", self.failure))
            self.failure = self.retry_at = None

    def excuse(self, release: Hashable, verdict: Verdict) -> None:
        """For a result that failed by itself while a letter was in hand."""
        self._verdicts.by_release[release] = verdict

    def carry_out_on_letter(self, verdict: Verdict) -> bool:
        """Says whether the task has got past the letter."""
        if verdict.action == "dead_letter":
            verdict = self._verdicts.discard(verdict, self._attempt.context)
        if verdict.action != "dead_letter":
            self._halt(verdict)
            self.commit_soon()
        return self.failure is None

    def judge(self, error: Exception) -> Verdict:
        context = self._attempt.context
        failure = failure_of(error, context)
        self.errors[failure.stage] += 1
        verdict = self._verdicts.judge(failure)
        if verdict.action != "park":  # of which a task has only one, and a person may want to debug it
            drop_locals(error)
        is_by_time = isinstance(error, ReleaseFailed) and error.release.is_by_time
        return replace(verdict, origin=origin_of(error, context), is_by_time=is_by_time)

    def _carry_out(self, verdict: Verdict, queue: RecordQueue, *, replayed: bool = True) -> None:
        """The verdict is on the input's first record."""
        if verdict.action == "skip" and verdict.failure is None:
            self._skip_by_hand(queue)
        elif verdict.action in ("skip", "dead_letter"):
            verdict = self._verdicts.discard(verdict, self._attempt.context)
        if verdict.action in ("skip", "dead_letter"):
            self._attempt.advance(queue, queue.head + 1)
        else:
            self._halt(verdict)
            if verdict.action == "retry":
                self._verdicts.by_offset.get(queue.topic, {}).pop(queue.messages[queue.head].offset(), None)
        # Committing now keeps the next failure's replay from starting before this one.
        if replayed or self.failure is not None:
            self.commit_soon()

    def _skip_by_hand(self, queue: RecordQueue) -> None:
        context, failure = self._attempt.context, self._skipped_by_hand(queue)
        if self._copies_skips:
            origin = origin_of_record(queue.messages[queue.head], queue.topic, context)
            letter = Verdict("dead_letter", failure, origin=origin, is_by_hand=True)
            if self._verdicts.discard(letter, context).action != "park":
                return
            # A letter that Kafka refuses may be the very reason for the skip, so it cannot stand in the way.
            log.warning("The record that is skipped could not be written as a dead letter: %s", failure)
        self._verdicts.discard(Verdict("skip", failure, is_by_hand=True), context)

    def _skipped_by_hand(self, queue: RecordQueue) -> Failure:
        """The input's first record, with the error that it parked the task with, unless the task has since moved."""
        message, context, known = queue.messages[queue.head], self._attempt.context, self._given_up
        place = queue.topic, context.task_id[1], message.offset()
        if known is None or (known.topic, known.partition, known.offset) != place:
            known = Failure(ProcessingError("the record was skipped by hand"), "processing", None, None, None, *place)
        key, headers = context.in_hand.as_sent(message, queue.topic)
        cause = known.error, known.stage, known.step, known.file, known.line
        return Failure(*cause, *place, key, message.value(), message.timestamp()[1], headers)

    def commit_soon(self) -> None:
        self._attempt.context.commit_requested = True
        self._attempt.context.turn.use_up()

    def _excuse(self, release: Hashable) -> None:
        verdict = self._verdicts.discard(self._verdicts.by_release[release], self._attempt.context)
        self._verdicts.note_carried_out(release)
        self.commit_soon()
        if verdict.action == "park":
            self._halt(verdict)
            raise ReplayNeeded(str(verdict.failure))

    def _halt(self, verdict: Verdict) -> None:
        self.failure = verdict.failure
        self.retry_at = self._attempt.context.clocks.monotonic + RETRY_MS if verdict.action == "retry" else None

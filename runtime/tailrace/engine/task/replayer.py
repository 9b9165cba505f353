"""A task's part in replaying dead letters. `coordination/replays.py` has the whole protocol.

- A task takes its letters ahead of its records, one at a time, each with all that it defers. A record goes through its
  input's own loop, and a result goes on from its step. Nothing is written to an input.
- How far it has come is part of its `Attempt`, and is committed beside its offsets.
- A letter that fails is written as a new one, whatever `on_error` says, and leaves nothing behind.
- A letter that would overwrite a newer row is passed over, and a receipt in the dead letter topic says so.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import msgspec

from tailrace.coordination.formats import Replay, Share
from tailrace.coordination.letter_rules import writer_of
from tailrace.coordination.offset_notes import Replayed
from tailrace.engine.task.attempt import Attempt
from tailrace.engine.task.blame import is_no_records_fault, left_no_trace
from tailrace.engine.task.failures import FailureHandler
from tailrace.engine.task.letter_writer import digest_of
from tailrace.engine.task.verdicts import ReplayNeeded, Verdict
from tailrace.errors import ProcessingError
from tailrace.failure import Failure
from tailrace.letters import Letter, LetterId, Origin, Stored
from tailrace.processors.failure_state import Release, ReleaseFailed
from tailrace.processors.pieces import Postponed
from tailrace.state.keys import TIME_BYTES, time_at
from tailrace.topology import Blueprint


class Superseded(ProcessingError):
    """It is the error in the receipt for a letter that was passed over."""


class Delivery(NamedTuple):
    """A letter on its way into a task."""

    letter: Letter
    topic: str
    """The input beside whose offset it is noted."""
    superseded: str | None = None
    """Why it must be passed over, if its input has a later row of its key."""


@dataclass(frozen=True)
class Batch:
    deliveries: Sequence[Delivery]
    is_last: bool


class _LetterMessage:
    """A letter's record, as its task was first given it."""

    def __init__(self, letter: Letter) -> None:
        self._letter = letter

    def key(self) -> bytes | None:
        return self._letter.key_as_read

    def value(self) -> bytes | None:
        return self._letter.value

    def offset(self) -> int | None:
        return self._letter.offset

    def timestamp(self) -> tuple[int, int]:
        return self._letter.timestamp

    def headers(self) -> Any:
        return self._letter.headers_as_read


class _LetterRelease(Release):
    """A result that is given again. The updates that it causes are known by it."""

    letter: LetterId

    @property
    def is_by_time(self) -> bool:
        return False

    def identity(self) -> Hashable:
        return self.letter

    def record(self) -> tuple[Any, Any]:
        return None, None


class Replayer:
    """One task's share of one order. It outlives attempts, and holds nothing that an abort would have to take back."""

    def __init__(self, order: Replay, shares: Sequence[Share], blueprint: Blueprint, failures: FailureHandler) -> None:
        self.order, self.shares = order, shares
        self.is_held_up = False
        """Whether its letters cannot be read for now, so that the task's records need not wait for them."""
        self._blueprint, self._failures = blueprint, failures
        self._batch: Batch | None = None
        self._verdicts: dict[LetterId, Verdict] = {}

    def reached(self, replayed: Mapping[str, Replayed]) -> dict[str, LetterId]:
        """By input, the last letter of this order that the notes cover."""
        return {topic: each.letter for topic, each in replayed.items() if each.order == self.order.number}

    def is_finished(self, replayed: Mapping[str, Replayed]) -> bool:
        reached = self.reached(replayed)
        return all(reached.get(share.topic, (-1, -1)) >= share.last for share in self.shares)

    @property
    def needs_letters(self) -> bool:
        return self._batch is None

    def give(self, batch: Batch) -> None:
        self._batch = batch

    def note_commit(self, replayed: Mapping[str, Replayed]) -> None:
        if self._batch is None:
            return
        left = self._left(replayed)
        self._batch = replace(self._batch, deliveries=left) if left or self._batch.is_last else None
        waiting = {each.letter.id for each in left}
        self._verdicts = {letter: verdict for letter, verdict in self._verdicts.items() if letter in waiting}

    def take_turn(self, attempt: Attempt, limit: int) -> bool:
        """Returns whether the task's records must wait."""
        context = attempt.context
        if self._batch is None or not attempt.order.has_room:
            return not self.is_held_up
        # Letters open a transaction, so that after an abort they meet the same state and fail in the same way.
        if attempt.taken.total() > 0 or (attempt.order.is_writer and not context.traces):
            raise Postponed
        left = self._left(attempt.replayed)
        for delivery in left[:limit]:
            self._take(attempt, delivery)
            if context.turn.is_over or context.pieces.is_owing or self._failures.failure is not None:
                break
        if not self._left(attempt.replayed):
            if self._batch.is_last:  # retention may have taken a share's last letter
                attempt.replayed |= {share.topic: Replayed(self.order.number, share.last) for share in self.shares}
            context.commit_requested = True
        elif limit > 0:
            context.turn.end()  # so that it comes back for the rest at once
        return True

    def fail(self, attempt: Attempt, error: Exception) -> NoReturn:
        """Remembers what to do about the letter in hand when the task gets back to it, and asks for the abort."""
        (letter,) = (each.letter for each in self._left({}) if each.letter.id == attempt.context.in_hand.letter)
        verdict = self._failures.judge(error)
        is_another_result = isinstance(error, ReleaseFailed) and error.identity != letter.id
        if isinstance(error, ReleaseFailed) and is_another_result and verdict.action in ("skip", "dead_letter"):
            self._failures.excuse(error.identity, verdict)
        else:
            self._verdicts[letter.id] = _on_letter(letter, verdict)
        raise ReplayNeeded(str(verdict.failure)) from error

    def _left(self, replayed: Mapping[str, Replayed]) -> list[Delivery]:
        assert self._batch is not None
        reached = self.reached(replayed)
        return [each for each in self._batch.deliveries if each.letter.id > reached.get(each.topic, (-1, -1))]

    def _take(self, attempt: Attempt, delivery: Delivery) -> None:
        letter, context = delivery.letter, attempt.context
        if (verdict := self._verdicts.get(letter.id)) is not None:
            self._failures.commit_soon()  # so that the next failure's abort does not go back before this one
            if verdict.action == "retry":
                del self._verdicts[letter.id]
        elif (why := delivery.superseded or self._why_outdated(attempt, letter)) is not None:
            verdict = self._receipt(letter, why, attempt)
        else:
            context.in_hand.letter = letter.id
            try:
                self._enter(attempt, letter)
            except Postponed:
                context.in_hand.letter = None
                raise
            except Exception as error:
                if letter.kind != "record" or not left_no_trace(error) or is_no_records_fault(error, context.output):
                    raise
                verdict = _on_letter(letter, self._failures.judge(error))
            context.in_hand.letter = None
            attempt.leave_record()
            attempt.settle_stream_time()
        if verdict is None or self._failures.carry_out_on_letter(verdict):
            attempt.replayed[delivery.topic] = Replayed(self.order.number, letter.id)

    def _enter(self, attempt: Attempt, letter: Letter) -> None:
        context = attempt.context
        attempt.leave_record()
        if (stored := letter.origin.stored) is None:
            assert letter.topic is not None
            with attempt.timekeeper.without_witnesses(letter.topic):
                attempt.inputs[letter.topic].read((_LetterMessage(letter),))
        else:
            context.in_hand.headers = list(letter.origin.headers) or None
            context.failures.attempt(_LetterRelease(letter.id), self._give_again, (attempt, letter, stored))
        context.drain()

    def _give_again(self, attempt: Attempt, letter: Letter, stored: Stored) -> None:
        context, timestamp = attempt.context, letter.timestamp[1]
        step = attempt.compiled.steps[writer_of(self._blueprint, stored.store, letter.kind)]
        if letter.kind == "update":
            store = context.stores[stored.store]
            data = None if (row := store.get(stored.key)) is None else row[TIME_BYTES:]
            key, total = store.schema.decode_changelog(stored.key, data)
            old = store.schema.values.decode(data) if step.traits.gives_old else None
            step.own(step.forward())(key, total, old, timestamp if row is None else time_at(row))
            return
        for reentry in context.reentries:
            if (reentry.store, reentry.kind) == (stored.store, letter.kind):
                step.own(reentry.enter)(stored, letter.value, timestamp)
                return
        raise ProcessingError(f"store {stored.store} no longer gives results of the kind {letter.kind}")

    def _why_outdated(self, attempt: Attempt, letter: Letter) -> str | None:
        stored = letter.origin.stored
        if stored is None or stored.digest is None:
            return None
        row = attempt.context.stores[stored.store].get(stored.key)
        is_current = digest_of(None if row is None else row[TIME_BYTES:]) == stored.digest
        return None if is_current else f"its row in store {stored.store} has changed or expired since"

    def _receipt(self, letter: Letter, why: str, attempt: Attempt) -> Verdict:
        failure = Failure(Superseded(why), "replay", letter.step, None, None, None, attempt.context.task_id[1], None)
        return Verdict("dead_letter", _about(letter, failure), origin=Origin(replay_of=letter.id, outcome="superseded"))


def _on_letter(letter: Letter, verdict: Verdict) -> Verdict:
    """The same failure, put down to the letter. Only a service that is down is waited for."""
    assert verdict.failure is not None
    origin = msgspec.structs.replace(letter.origin, timestamp=letter.timestamp, replay_of=letter.id)
    action = verdict.action if verdict.action == "retry" else "dead_letter"
    return Verdict(action, _about(letter, verdict.failure), origin=origin)


def _about(letter: Letter, failure: Failure) -> Failure:
    return replace(
        failure,
        topic=letter.topic,
        offset=letter.offset,
        key=letter.key,
        value=letter.value,
        timestamp=letter.timestamp[1],
        headers=letter.headers,
    )

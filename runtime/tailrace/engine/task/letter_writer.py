"""Writes a task's dead letters, with what a replay will need of each."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from tailrace.errors import ProcessingError, TailraceError
from tailrace.failure import Failure
from tailrace.letters import LetterId, Origin, Stored, letter_headers
from tailrace.processors.aggregations.updates import UpdateRelease
from tailrace.processors.context import ANY_PARTITION, TaskContext
from tailrace.processors.failure_state import Release, ReleaseFailed, TimedRelease
from tailrace.processors.in_hand import Message
from tailrace.processors.own_headers import KEY
from tailrace.topology import Blueprint


class TooLate(ProcessingError):
    """Never raised: it is the error in the receipt for a letter that was replayed, and missed a window."""


@dataclass(frozen=True)
class Postmark:
    """What a letter says of the plan, by which a replay can tell whether it still fits the application's state."""

    history: str | None = None
    placements: Mapping[str, str] = field(default_factory=dict)


class LetterWriter:
    def __init__(self, topic: str, blueprint: Blueprint, postmark: Postmark) -> None:
        self._topic, self._blueprint, self._postmark = topic, blueprint, postmark

    def write(self, failure: Failure, origin: Origin, context: TaskContext) -> None:
        placed = failure.topic if origin.stored is None else self._blueprint.changelog(origin.stored.store)
        placement = self._postmark.placements.get(placed or "", "")
        origin = replace(origin, history=self._postmark.history, placement=placement)
        headers = letter_headers(failure, origin, self._blueprint.application_id, context.clocks.wall_time)
        time = context.clocks.stream_time if failure.timestamp is None else failure.timestamp
        timestamp = time or context.epoch_stand_in
        context.output.produce(self._topic, failure.value, failure.key, ANY_PARTITION, None, None, timestamp, headers)
        context.once(self._topic, partial(context.counter, self._topic))[0] += 1

    def write_late_receipt(self, context: TaskContext, step: str, letter: LetterId) -> None:
        """For the record in hand, which is that letter or has come of it."""
        error = TooLate(f"dead letter {letter} was replayed, but came too late for this step")
        topic, offset = context.in_hand.place or (None, None)
        key = value = None
        if (message := context.in_hand.message) is not None:
            key, value = context.in_hand.as_sent(message, topic)[0], message.value()
        failure = Failure(error, "replay", step, None, None, topic, context.task_id[1], offset, key, value)
        self.write(failure, Origin(replay_of=letter, outcome="late"), context)


def origin_of(error: Exception, context: TaskContext) -> Origin:
    """Of what has just failed. The record in hand is no part of a result that failed by itself."""
    message, topic, letter = context.in_hand.message, context.in_hand.topic, context.letter_in_hand()
    if isinstance(error, ReleaseFailed):
        return replace(_origin_of_release(error.release, error.value_text, context), replay_of=letter)
    if message is None or topic is None:
        return Origin("unknown")
    return replace(origin_of_record(message, topic, context), replay_of=letter)


def origin_of_record(message: Message, topic: str, context: TaskContext) -> Origin:
    own = context.in_hand.own_header(message, topic)
    own_key = message.key() if own is not None and own[0] == KEY else None
    return Origin(timestamp=message.timestamp(), own_header=own, own_key=own_key)


def _origin_of_release(release: Release, letters_value: bytes | None, context: TaskContext) -> Origin:
    if isinstance(release, UpdateRelease):
        stored: Stored | None = Stored(release.store.name, release.row_key, digest=digest_of(release.data))
        in_hand = context.in_hand
        cause = None if release.is_by_time else in_hand.message
        headers = () if cause is None else in_hand.as_sent(cause, in_hand.topic)[1]
        return Origin("update", stored=stored, headers=tuple(headers))
    if not isinstance(release, TimedRelease):  # a letter's own result, whose origin is in that letter
        return Origin("unknown")
    reentries = (each for each in context.reentries if (each.step, each.kind) == (release.step, release.kind))
    try:
        stored = next((each.pack(release.key, release.value, letters_value) for each in reentries), None)
    except TailraceError:  # the letter is still written, and shows as one that cannot be replayed
        stored = None
    return Origin(release.kind, (0, release.timestamp), stored=stored, headers=tuple(release.headers or ()))


def digest_of(data: bytes | None) -> str:
    return "" if data is None else hashlib.blake2b(data, digest_size=16).hexdigest()

"""What a task does about a failure, and what it remembers of it across the abort and replay that may follow.

A failure that has changed nothing is settled on the spot. Any other may have left outputs in the transaction or half
changed a cached total, so the transaction is aborted, and the verdict is carried out when the replay gets there.
"""

from __future__ import annotations

import logging
import traceback
from bdb import BdbQuit
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar

from tailrace.errors import GlobalRowError, ProcessingError, UnavailableError
from tailrace.failure import Failure, OnError
from tailrace.logs import redact
from tailrace.processors.context import ANY_PARTITION, TaskContext
from tailrace.processors.deferred.map_batch import MisalignedBatchError
from tailrace.processors.key_checks import MisplacedKeyError
from tailrace.records import Headers
from tailrace.serdes.losses import LostTypeError
from tailrace.times import UNKNOWN

log = logging.getLogger(__name__)

_NO_STEP = "(input)"
"""What a record that was left out is counted under if no step failed on it, as when a person skipped it."""

_Place = TypeVar("_Place")

RETRY_MS = 1000
_LONGEST_HEADER = 8192


class ReplayNeeded(Exception):
    """Abort the transaction, roll every task back, and fetch again from the committed offsets."""


@dataclass(frozen=True)
class Verdict:
    action: Literal["park", "retry", "skip", "dead_letter", "commit_first"]
    failure: Failure | None = None
    """`None` for a skip that was ordered by hand, and for a good record that is only to start a transaction."""
    reached: Mapping[str, int] = field(default_factory=dict)
    """How far each input had been taken when it failed."""
    place: int = UNKNOWN
    """The record's sort time, if its topic is taken in that order."""

    def came_after(self, topic: str, place: int, offset: int) -> bool:
        if self.failure is None:
            return False
        if self.failure.topic == topic and self.failure.offset is not None:
            return (self.place, self.failure.offset) > (place, offset)
        return self.reached.get(topic, 0) > offset


class Verdicts:
    def __init__(self, on_error: OnError, dead_letter_topic: str) -> None:
        self.by_offset: dict[str, dict[int, Verdict]] = {}
        self.by_release: dict[Hashable, Verdict] = {}
        self.dead_letter_topic = dead_letter_topic
        self._on_error = on_error
        self._discarded = 0
        self._carried_out: set[Hashable] = set()

    def judge(self, failure: Failure) -> Verdict:
        # The record in hand is not at fault, and will pass once the service is back or the row has been replaced.
        if isinstance(failure.error, UnavailableError | GlobalRowError):
            return Verdict("retry", failure)
        # Faults of the program or of a producer, which no policy may hide.
        if isinstance(failure.error, LostTypeError | MisalignedBatchError | MisplacedKeyError):
            return Verdict("park", failure)
        if _is_a_debugger_quitting(failure.error):
            return Verdict("park", replace(failure, error=_debugger_quit(failure.error)))
        try:
            response = self._on_error(failure) if callable(self._on_error) else self._on_error
            if response not in ("fail", "skip", "dead_letter"):
                raise ProcessingError(f"it returned {response!r}, not 'fail', 'skip' or 'dead_letter'")
        except Exception as error:
            return self._unhandled(failure, "on_error", error)
        return Verdict("park" if response == "fail" else response, failure)

    def discard(self, verdict: Verdict, context: TaskContext) -> Verdict:
        """Carries out a skip or a dead letter. Gives the verdict back, or one to park if the letter cannot be sent."""
        failure, topic = verdict.failure, self.dead_letter_topic
        if verdict.action == "dead_letter" and failure is not None:
            time = context.clocks.stream_time if failure.timestamp is None else failure.timestamp
            timestamp = time or context.epoch_stand_in
            headers = dead_letter_headers(failure)
            try:
                context.output.produce(topic, failure.value, failure.key, ANY_PARTITION, None, None, timestamp, headers)
            except Exception as error:
                if context.output.is_broken(error):
                    raise
                return self._unhandled(failure, "writing the dead letter", error)
            context.once(topic, partial(context.counter, topic))[0] += 1
        step = _NO_STEP if failure is None or failure.step is None else failure.step
        context.drops.add(step, "skipped" if verdict.action == "skip" else "dead_letter")
        self._discarded += 1
        if failure is not None and self._discarded.bit_count() == 1:  # ever more rarely, so as not to flood the log
            log.warning("Task %s leaves a record out (%s so far): %s", context.task_id, self._discarded, failure)
        return verdict

    @staticmethod
    def _unhandled(failure: Failure, handler: str, error: Exception) -> Verdict:
        """The handling of a failure has failed in turn, which must not lose the record."""
        both = ProcessingError(f"{type(failure.error).__name__}: {failure.error}. Then {handler} failed too: {error}")
        both.__cause__ = failure.error
        return Verdict("park", replace(failure, error=both))

    def remember(self, topic: str, offset: int, verdict: Verdict) -> None:
        self.by_offset.setdefault(topic, {})[offset] = verdict

    def forget_after(self, topic: str, place: int, offset: int) -> None:
        """Whatever failed after a record that is now left out may have failed only because of it."""

        def standing(verdicts: Mapping[_Place, Verdict]) -> dict[_Place, Verdict]:
            return {at: verdict for at, verdict in verdicts.items() if not verdict.came_after(topic, place, offset)}

        self.by_offset = {name: kept for name, verdicts in self.by_offset.items() if (kept := standing(verdicts))}
        self.by_release = standing(self.by_release)

    def note_carried_out(self, release: Hashable) -> None:
        self._carried_out.add(release)

    def note_rollback(self) -> None:
        self._carried_out.clear()

    def forget_committed(self, position: Callable[[str], int | None]) -> None:
        for topic, verdicts in list(self.by_offset.items()):
            committed = position(topic) or 0
            self.by_offset[topic] = {offset: verdict for offset, verdict in verdicts.items() if offset >= committed}
            if not self.by_offset[topic]:
                del self.by_offset[topic]
        for release in self._carried_out:
            self.by_release.pop(release, None)
        self._carried_out.clear()


def _is_a_debugger_quitting(error: BaseException | None) -> bool:
    """Looks through the errors that a serde, or the user's own `except`, has wrapped around it."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, BdbQuit):
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


def _debugger_quit(cause: Exception) -> ProcessingError:
    error = ProcessingError("a debugger was quit, or had no terminal. The record is not at fault: restart to go on")
    error.__cause__ = cause
    return error


def dead_letter_headers(failure: Failure) -> Headers:
    """The record's own headers, and those that Java adds.

    The error's text is redacted before it is cut short, since half of a credential would not be recognised.
    """
    error = failure.error
    kind = type(error)
    about = {
        "exception": kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}",
        "message": redact(str(error)),
        "stacktrace": redact("".join(traceback.format_exception(error)))[-_LONGEST_HEADER:],
        "topic": failure.topic,
        "partition": failure.partition,
        "offset": failure.offset,
    }
    added = [
        (f"__streams.errors.{name}", None if text is None else str(text)[:_LONGEST_HEADER].encode(errors="replace"))
        for name, text in about.items()
    ]
    return [*failure.headers, *added]

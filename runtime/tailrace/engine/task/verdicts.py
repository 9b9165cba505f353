"""What a task does about a failure, and what it remembers of it across the abort and replay that may follow.

A failure that has changed nothing is settled on the spot. Any other may have left outputs in the transaction or half
changed a cached total, so the transaction is aborted, and the verdict is carried out when the replay gets there.
"""

from __future__ import annotations

from bdb import BdbQuit
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from tailrace.engine.left_out import Batch, Cause
from tailrace.engine.task.blame import whereabouts
from tailrace.engine.task.letter_writer import LetterWriter
from tailrace.errors import GlobalRowError, ProcessingError, UnavailableError
from tailrace.failure import Failure, OnError
from tailrace.letters import Origin
from tailrace.processors.context import TaskContext
from tailrace.processors.deferred.map_batch import MisalignedBatchError
from tailrace.processors.key_checks import MisplacedKeyError
from tailrace.serdes.losses import LostTypeError
from tailrace.times import UNKNOWN

_NO_STEP = "(input)"
"""What a record that was left out is counted under if no step failed on it, as when a person skipped it."""

_Place = TypeVar("_Place")

RETRY_MS = 1000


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
    origin: Origin = field(default_factory=Origin)
    is_by_time: bool = False
    """Whether time released what failed. The failure's record has then only moved time on, and may be anybody's."""
    is_by_hand: bool = False

    def came_after(self, topic: str, place: int, offset: int) -> bool:
        if self.failure is None:
            return False
        if self.failure.topic == topic and self.failure.offset is not None:
            return (self.place, self.failure.offset) > (place, offset)
        return self.reached.get(topic, 0) > offset


class Verdicts:
    def __init__(self, on_error: OnError, letters: LetterWriter) -> None:
        self.by_offset: dict[str, dict[int, Verdict]] = {}
        self.by_release: dict[Hashable, Verdict] = {}
        self.letters = letters
        self._on_error = on_error
        self._left_out: dict[Cause, Batch] = {}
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
        failure, origin = verdict.failure, verdict.origin
        assert failure is not None
        blamed = replace(failure, topic=None, offset=None) if verdict.is_by_time else failure
        if verdict.action == "dead_letter":
            try:
                self.letters.write(blamed, origin, context)
            except Exception as error:
                if context.output.is_broken(error):
                    raise
                return self._unhandled(failure, "writing the dead letter", error)
        if origin.outcome is None:
            action = "skipped" if verdict.action == "skip" else "dead_letter"
            context.drops.add(_NO_STEP if failure.step is None else failure.step, action)
            cause = Cause(action, origin.kind, whereabouts(replace(blamed, offset=None)), verdict.is_by_hand)
            self._note_left_out(cause, blamed)
        return verdict

    def _note_left_out(self, cause: Cause, failure: Failure) -> None:
        if (batch := self._left_out.get(cause)) is None:
            batch = self._left_out[cause] = Batch(cause, str(failure.error))
        batch.count += 1
        if failure.offset is not None:
            batch.offsets.append(failure.offset)

    def take_left_out(self) -> Collection[Batch]:
        """Call it after a commit."""
        taken, self._left_out = self._left_out, {}
        return taken.values()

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
        self._left_out.clear()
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

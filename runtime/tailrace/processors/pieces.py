"""How a release that is too much for one transaction goes out in pieces, and still gives what it would in one go.

A *job* is a step's function that gives out all that is due, and finds that from stores and clocks alone. So it can stop
before any result, and be called again by whoever runs the task after a commit.

1. A job stops once the turn has spent its bytes or its time, and is then *owed*.
2. The record in hand is finished. Each job and time hook that it still meets is owed too, in the order of their calls.
3. If the record comes to something that could tell that results are missing, they first go out in one go.
   `topology/overtaking.py` finds those steps. A step checks by itself for a second value that comes back to it.
4. A release that goes before its record's own effects has the record put back instead of finished.
5. The owed jobs are committed with the offsets. The task runs them, a piece to a commit, before it does anything else.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Final, Protocol

from tailrace.processors.clocks import Clocks
from tailrace.processors.failure_state import FailureState
from tailrace.processors.in_hand import RecordInHand
from tailrace.processors.turn import Turn
from tailrace.times import NEVER, UNKNOWN

_RESULT_BYTES = 500  # a result's deleted row and its place in the producer's queue. A large value is counted on top
_OWED: Final = "owed "
_JOB, _RECORD = f"{_OWED}job ", f"{_OWED}record "
_STREAM_TIME, _LIMIT, _ELAPSED = (f"{_OWED}{name}" for name in ("clock", "limit", "elapsed"))


class Context(Protocol):
    """As much of a `TaskContext` as is needed here."""

    in_hand: RecordInHand
    clocks: Clocks
    failures: FailureState
    turn: Turn
    discards: bool
    commit_requested: bool

    @property
    def has_time_hooks(self) -> bool: ...

    def drain(self, steps: Collection[str] | None = None) -> None: ...


class Postponed(Exception):
    """Raised before a record has had any effect of its own: commit, and then take it again."""


def is_owed_mark(name: str) -> bool:
    return name.startswith(_OWED)


class Job:
    """Its function asks `stops` before each result.

    A job with no name goes by the wall clock. It is never owed, since what it leaves is still due in the next turn.
    """

    __slots__ = ("_pieces", "followers", "function", "may_stop", "name", "sort_time", "step")

    def __init__(
        self,
        pieces: Pieces,
        name: str | None,
        function: Callable[[], object],
        step: str = "",
        followers: Collection[str] = (),
        *,
        may_stop: bool = True,
    ) -> None:
        self._pieces, self.name, self.function = pieces, name, function
        self.step, self.followers, self.may_stop = step, followers, may_stop
        self.sort_time = UNKNOWN
        """That of the record in hand when the job came to be owed."""
        if name is not None:
            pieces.jobs[name] = self

    @property
    def is_cut(self) -> bool:
        return self in self._pieces.cut

    def run(self) -> None:
        """Call it when more has become due."""
        pieces = self._pieces
        if pieces.cut:
            # A job is in the line only once. If others are already behind it, its new results would overtake theirs.
            if self.may_stop and self not in pieces.cut[:-1]:
                pieces.owe(self)
                return
            pieces.finish()
        self.function()

    def run_ahead_of_record(self, *, is_untouched: bool = True) -> None:
        """For results that go before the record's own. Only a record that `is_untouched` so far can be put back."""
        self._pieces.run_ahead_of_record(self, is_untouched=is_untouched)

    def stops(self) -> bool:
        pieces = self._pieces
        if pieces.cut and not self.may_stop:
            pieces.finish()
        if pieces.cut or (pieces.is_spent() and self.may_stop):
            pieces.owe(self)
            return True
        return False


class Pieces:
    """The jobs of one attempt of a task, and the line of those that are owed."""

    def __init__(self, context: Context) -> None:
        self.jobs: dict[str, Job] = {}
        self.cut: list[Job] = []
        """The jobs that have come to be owed since the last commit. Compiled code keeps this very list."""
        self.last_resort = NEVER
        """The turn's allowance, in bytes, for a release that goes ahead of a record which `on_error` may yet skip."""
        self.elapsed = 0
        """The milliseconds of idle time that the hooks which are owed have yet to hear of."""
        self._context, self._turn = context, context.turn
        self._earlier: list[Job] = []  # those that were owed at the last commit, which come after `cut`
        self._at_hand: dict[str, int] = {}  # what the jobs need to know of the moment at which they were called
        self._allowance: int | None = None  # if set, it is used in place of the turn's

    @property
    def owed(self) -> list[Job]:
        return list(dict.fromkeys([*self.cut, *self._earlier]))

    @property
    def is_owing(self) -> bool:
        return bool(self.cut or self._earlier)

    # Stopping

    def is_spent(self) -> bool:
        """Whether the turn has no room for another result. If it has, as always for its first, that one is counted."""
        turn, context = self._turn, self._context
        if (allowance := self._allowance) is None:
            is_spent = turn.spent > turn.allowance or turn.is_used_up or turn.is_overdue
        else:
            is_spent = allowance != NEVER and (turn.spent > allowance or turn.is_overdue)
        # A deferred result's record cannot be put back, and the next result's hooks would overtake what is owed.
        must_go_on = context.failures.deliveries > 0 and context.has_time_hooks
        if is_spent and turn.spent > 0 and not must_go_on:
            return True
        turn.spent += _RESULT_BYTES
        return False

    def owe(self, job: Job) -> None:
        context = self._context
        in_hand, clocks = context.in_hand, context.clocks
        context.drain(job.followers)  # what it has already given must be out before the rest can be
        context.commit_requested = True
        self._turn.end()
        if job.name is None:
            return
        if not job.is_cut:
            self.cut.append(job)
        job.sort_time = in_hand.sort_time
        self._at_hand = {_STREAM_TIME: clocks.stream_time, _LIMIT: clocks.limit}
        if (place := in_hand.place) is not None:
            self._at_hand[_RECORD + place[0]] = place[1]

    def owe_hook(self, hook: Job, elapsed: int | None = None) -> None:
        """A time hook calls it in place of its own work, while jobs are owed that go before it."""
        if elapsed is not None:
            self.elapsed = elapsed
        if not hook.is_cut:
            self.owe(hook)

    def run_ahead_of_record(self, job: Job, *, is_untouched: bool) -> None:
        context, outer = self._context, self._allowance
        if context.in_hand.message is None and is_untouched:
            job.run()
            return
        if self.cut:
            self.finish()
        if not is_untouched:
            self._allowance = NEVER
        elif context.discards and outer is None:
            # A commit cannot be taken back if the record is then skipped, so it is made only when it must be.
            self._allowance = self.last_resort
        job.function()
        self._allowance = outer
        if self.cut:
            raise Postponed

    # Going on

    def finish_before(self, steps: Collection[str]) -> None:
        """For a step that could tell if those steps' results were missing."""
        if any(job.step in steps for job in self.cut):
            self.finish()

    def finish(self) -> None:
        """Gives out in one go all that the record in hand has left owed."""
        in_hand = self._context.in_hand
        outer = self._allowance, in_hand.sort_time, in_hand.original
        jobs, self._allowance = self.cut.copy(), NEVER
        self.cut.clear()
        for job in jobs:
            in_hand.sort_time = job.sort_time
            job.function()
        self._allowance, in_hand.sort_time, in_hand.original = outer

    def give_piece(self) -> None:
        """Call it with no record in hand. It does nothing until the last piece is committed."""
        if self.cut:
            return
        context, at_hand = self._context, self._at_hand
        in_hand, clocks = context.in_hand, context.clocks
        clocks.stream_time, clocks.limit = at_hand.get(_STREAM_TIME, UNKNOWN), at_hand.get(_LIMIT, UNKNOWN)
        records = ((name.removeprefix(_RECORD), at) for name, at in at_hand.items() if name.startswith(_RECORD))
        in_hand.released_by = next(records, None)
        while self._earlier and not self.cut:
            job = self._earlier.pop(0)
            in_hand.sort_time = job.sort_time
            job.function()
        context.drain()
        in_hand.released_by, context.commit_requested = None, True

    # Commits

    def marks(self) -> dict[str, int]:
        if not self.is_owing:
            return {}
        line = {f"{_JOB}{job.name}": place for place, job in enumerate(self.owed)}
        return {**line, **self._at_hand, _ELAPSED: self.elapsed}

    def note_commit(self) -> None:
        self._earlier = self.owed
        self.cut.clear()

    def start_from(self, marks: Mapping[str, int], sort_times: Sequence[int]) -> None:
        """Call once the steps have made their jobs. A job that the topology no longer has is dropped."""
        names = sorted((name for name in marks if name.startswith(_JOB)), key=marks.__getitem__)
        for place, name in enumerate(names):
            if (job := self.jobs.get(name.removeprefix(_JOB))) is not None:
                job.sort_time = sort_times[place] if place < len(sort_times) else UNKNOWN
                self._earlier.append(job)
        self._at_hand = {n: at for n, at in marks.items() if n in (_STREAM_TIME, _LIMIT) or n.startswith(_RECORD)}
        self.elapsed = marks.get(_ELAPSED, 0)

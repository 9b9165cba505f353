"""Watches the turn that is under way from a background thread, since compiled code looks at no clock.

It ends a turn that is taking too long. One record, or one release that must go out in one go, cannot be ended. So if
that comes near the transaction's timeout or the memory budget, it is named in the log before either is reached.
"""

import logging
import math
from dataclasses import dataclass

from tailrace.engine.steady_clock import SteadyClock
from tailrace.engine.task.stream_task import StreamTask
from tailrace.spec.status import Problem, Reason
from tailrace.topology import TaskId

log = logging.getLogger("tailrace.worker")

_LONGEST_BATCH_SECONDS = 0.1
_LONGEST_PIECE_SECONDS = 1.0
_WHY = "That is one call of a function, or a release that cannot be split: see 'Large releases' in docs/limits.md."


@dataclass(slots=True)
class _WatchedTurn:
    task: StreamTask
    started: float
    has_warned_of_time: bool = False
    has_warned_of_memory: bool = False


class TurnWatch:
    def __init__(self, clock: SteadyClock, transaction_timeout_ms: int) -> None:
        self.problems: dict[TaskId, Problem] = {}
        """The tasks whose long turn has cost a transaction, and which have got no further since."""
        self._clock, self._timeout = clock, transaction_timeout_ms / 1000
        self._longest_piece = min(_LONGEST_PIECE_SECONDS, self._timeout / 8)
        self._under_way: _WatchedTurn | None = None
        self._turned_at = -math.inf
        self._overlong: dict[TaskId, Problem] = {}  # within the open transaction

    def begin(self, task: StreamTask, now: float) -> None:
        self._under_way, self._turned_at = _WatchedTurn(task, now), now

    def end(self) -> None:
        self._under_way = None

    def note_commit(self, task: TaskId, *, got_further: bool) -> None:
        self._overlong.clear()
        if got_further:
            self.problems.pop(task, None)

    def note_failed_transaction(self) -> None:
        overlong, self._overlong = self._overlong, {}
        self.problems |= overlong

    def look(self) -> float:
        """For the background thread. Returns the seconds until it is due again.

        A batch's size goes by the records before it, so a run of slow ones would otherwise outlast the transaction.
        """
        now = self._clock.monotonic()
        if (watched := self._under_way) is None:
            is_idle = now > self._turned_at + self._longest_piece
            return self._longest_piece / 2 if is_idle else _LONGEST_BATCH_SECONDS / 2
        if (lasted := now - watched.started) >= min(_LONGEST_BATCH_SECONDS, self._longest_piece):
            watched.task.turn.is_overdue = lasted >= self._longest_piece
            watched.task.turn.end()
            self._warn(watched, lasted)
        return _LONGEST_BATCH_SECONDS / 2

    def _warn(self, watched: _WatchedTurn, lasted: float) -> None:
        task = watched.task
        if lasted > self._timeout / 2 and not watched.has_warned_of_time:
            watched.has_warned_of_time = True
            message = (
                f"Task {task.id} has spent over {self._timeout / 2:g} s on {task.work_in_hand}. {_WHY} It must end "
                f"within transaction.timeout.ms, {self._timeout:g} s, or it is tried again: shorten it, or raise that."
            )
            self._overlong[task.id] = Problem(reason=Reason.COMMIT_FAILING, message=message)
            log.warning("%s", message)
        if (
            size := task.uncommitted_bytes
        ) > task.state.budget.total_bytes * 2 // 3 and not watched.has_warned_of_memory:
            watched.has_warned_of_memory = True
            log.warning(
                "Task %s holds %d MB of uncommitted state for %s. %s If the worker now runs out of memory, make it "
                "smaller, or raise the memory limit and tailrace.memory.bytes.",
                task.id,
                size >> 20,
                task.work_in_hand,
                _WHY,
            )

"""One turn of a task: a piece of the release that it owes, or else some records and then what time has made due."""

from __future__ import annotations

from contextlib import suppress

from tailrace.engine.task.attempt import Attempt
from tailrace.engine.task.failures import FailureHandler
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.replayer import Replayer
from tailrace.engine.task.timekeeper import WitnessesAwaited
from tailrace.processors.pieces import Postponed
from tailrace.times import UNKNOWN
from tailrace.topology import SubTopology

_SHORT_RUN = 6


class TurnRunner:
    """It keeps nothing between turns, and lasts as long as its attempt."""

    def __init__(self, subtopology: SubTopology, attempt: Attempt, failures: FailureHandler) -> None:
        self._subtopology, self._attempt, self._failures = subtopology, attempt, failures

    def run(
        self, now: int, limit: int, upstream_lag: int | None, replayer: Replayer | None, *, is_preloading: bool
    ) -> None:
        """Takes up to `limit` records. Raises any failure that cannot be dealt with on the spot."""
        attempt = self._attempt
        before, was_releasing = attempt.taken.total(), self._is_releasing
        try:
            if not attempt.started:
                attempt.started = True
                attempt.context.notify("start")
            attempt.timekeeper.begin_turn()
            attempt.order.begin_turn(attempt.group, is_preloading=is_preloading)
            if was_releasing:
                attempt.give_piece()
            elif replayer is None or not replayer.take_turn(attempt, limit):
                with suppress(WitnessesAwaited):
                    self._take_input(now, limit)
            attempt.order.note_progress()
            if self._failures.failure is None and not was_releasing:
                self._follow_clocks(now, upstream_lag, took_records=attempt.taken.total() > before)
        except Postponed:
            attempt.context.commit_requested = attempt.postponed = True

    @property
    def _is_releasing(self) -> bool:
        return self._attempt.context.pieces.is_owing

    def _take_input(self, now: int, limit: int) -> None:
        attempt = self._attempt
        if attempt.wall_clock_is_behind and not self._failures.clocks_wait_for:
            attempt.wall_clock_is_behind = False
            attempt.leave_record()
            attempt.run_wall_clock()  # ahead of the records, or a backlog could use up every turn
            if self._is_releasing:
                return
        # A release that has failed is known again only if it follows a commit.
        if not (self._failures.clocks_wait_for and attempt.taken.total() > 0):
            attempt.let_results_go(now)
        for portion in attempt.order.portions(limit):
            if self._failures.failure is None:
                self._take_records(now, portion)

    def _take_records(self, now: int, limit: int) -> None:
        attempt, context = self._attempt, self._attempt.context
        while limit > 0 and not self._is_releasing and (chosen := attempt.group.next_run(now, limit)) is not None:
            queue, end = chosen
            alternates = end - queue.head < min(_SHORT_RUN, limit) and end < len(queue.messages)
            if alternates and not context.deferrals and not self._failures.has_verdicts:
                limit -= self._read_in_turns(attempt.group.turns(limit))
                if self._failures.failure is not None or context.turn.is_over:
                    return
                continue
            if context.deferrals and context.in_hand.topic != queue.topic:
                context.drain()  # or results would meet state from records that came after them
                if self._is_releasing:
                    return
            if self._failures.has_verdicts:
                end = self._failures.stop_at_verdict(queue, end)
            if self._failures.failure is not None:
                return
            limit -= max(end - queue.head, 1)
            if end > queue.head:
                self._read(queue, end)
            if context.turn.is_over:
                return

    def _read(self, queue: RecordQueue, end: int) -> None:
        context = self._attempt.context
        batch = context.turn.batch = queue.messages[queue.head : end]
        try:
            queue.read(batch)
        except Exception as error:
            self._failures.settle(queue, error)
        else:
            if len(batch) < end - queue.head:  # the turn has been ended
                end = next(at + 1 for at in range(queue.head, end) if queue.messages[at] is context.in_hand.message)
            self._attempt.advance(queue, end)
        context.turn.batch = []

    def _read_in_turns(self, turns: list[RecordQueue]) -> int:
        """One record of each in turn, until one fails or the turn is ended. Returns how many it tried."""
        starts = {queue: queue.head for queue in self._attempt.group.inputs}

        def advance() -> int:
            taken = 0
            for each, start in starts.items():
                end, each.head = each.head, start
                self._attempt.advance(each, end)
                taken += end - start
            return taken

        self._attempt.context.turn.batch = turns
        try:
            for queue in turns:
                queue.read((queue.messages[queue.head],))
                queue.head += 1
        except Exception as error:
            taken = advance()
            self._failures.settle(queue, error)
            return taken + 1
        return advance()

    def _follow_clocks(self, now: int, upstream_lag: int | None, *, took_records: bool) -> None:
        attempt, context = self._attempt, self._attempt.context
        for deferral in context.deferrals:
            deferral.poll()
        attempt.settle_stream_time()
        attempt.leave_record()
        if took_records:
            attempt.idle.interrupt()
        if self._is_releasing:
            attempt.wall_clock_is_behind = True
            return
        if waits := self._failures.clocks_wait_for:
            if attempt.has_reached(waits):
                raise Postponed
            return
        attempt.postponed = False
        attempt.run_wall_clock()
        attempt.wall_clock_is_behind = self._attempt.context.turn.is_over and context.clocks.wake_at <= now
        if self._subtopology.idle_ms is None or self._is_releasing:
            return
        waiting = context.pending > 0 or any(q or q.is_holding or q.lag != 0 for q in attempt.inputs.values())
        upstream_lag = upstream_lag if self._subtopology.upstream else 0
        if waiting or upstream_lag:
            attempt.idle.interrupt()
        if (
            not waiting
            and upstream_lag == 0
            and context.clocks.stream_time != UNKNOWN
            and (elapsed := attempt.idle.elapsed(now, attempt.order.idle_until - context.clocks.stream_time))
        ):
            attempt.move_time_on(elapsed)

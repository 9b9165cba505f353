"""How a record that is dated ahead is kept from expiring a store.

A store's retention counts from its latest row. So while it has a row that is later than the clocks may go, its time is
held to that of its step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code
from tailrace.processors.step import Step
from tailrace.state.logged import LoggedStore
from tailrace.times import NEVER, UNKNOWN


class Advancer:
    """Moves the clock of a window or a join. All the steps that share the clock share this."""

    __slots__ = ("_clock", "_clocks", "_is_paused", "_stores", "ahead")

    def __init__(self, step: Step, clock: Clock, stores: Sequence[LoggedStore]) -> None:
        self._clock, self._clocks, self._stores = clock, step.context.clocks, stores
        self._is_paused = False
        self.ahead = max((store.furthest for store in stores if store.furthest > store.time), default=UNKNOWN)
        """The furthest timestamp that the clock has yet to reach, though its row may not be in a store yet."""
        if self.ahead != UNKNOWN:
            self._hold(self.ahead)

    @classmethod
    def of(cls, step: Step, clock: Clock, stores: Sequence[LoggedStore]) -> Advancer:
        return step.context.once(("advancer", clock), partial(cls, step, clock, stores))

    def advance(self, timestamp: int) -> None:
        """For a timestamp that is later than the clock, before its row is written."""
        clock, limit = self._clock, self._clocks.limit
        if timestamp <= limit and self.ahead == UNKNOWN:
            clock.time = timestamp
            return
        clock.time = max(clock.time, min(timestamp, limit))
        self._hold(max(self.ahead, timestamp))

    def inline(self, code: Code, timestamp: str) -> None:
        """Writes the code that calls `advance` if need be, and spares the call while no record is ahead."""
        clock, advancer = code.constant("clock", self._clock), code.constant("advancer", self)
        with code.block(f"if {timestamp} > {clock}.time"):
            with code.block(f"if {timestamp} <= clocks.limit and {advancer}.ahead == {UNKNOWN}"):
                code.line(f"{clock}.time = {timestamp}")
            with code.block("else"):
                code.line(f"{advancer}.advance({timestamp})")

    def pause(self) -> None:
        """Holds the stores' time where it is, so that no row expires."""
        self._is_paused = True
        self._hold(self.ahead)

    def resume(self) -> None:
        self._is_paused = False
        self._hold(self.ahead)

    def _hold(self, ahead: int) -> None:
        for store in self._stores:
            store.hold_time(*((store.time, NEVER) if self._is_paused else (self._clock.time, ahead)))
        self.ahead = ahead if ahead > self._clock.time else UNKNOWN


def time_holder(step: Step, stores: Sequence[LoggedStore]) -> Callable[[int], None] | None:
    """For a step with no clock of its own: what to call with a record's timestamp before it writes to these stores."""
    clocks, timed = step.context.clocks, [store for store in stores if store.schema.layout.has_own_time]

    def hold(timestamp: int) -> None:
        for store in timed:
            if timestamp > clocks.limit or store.is_time_held:
                store.hold_time(clocks.allowed(timestamp), timestamp)

    return hold if timed else None

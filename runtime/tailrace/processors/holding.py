"""What the steps that hold records back for a while have in common."""

from __future__ import annotations

from collections.abc import Callable

from tailrace.processors.clocks import Clock
from tailrace.processors.context import TaskContext
from tailrace.processors.step import Step
from tailrace.state.held import Held
from tailrace.times import UNKNOWN


def as_held(context: TaskContext, timestamp: int, value: bytes | None) -> Held:
    """A value with the headers at hand, and the place of the input that it came of, if it came of one."""
    in_hand = context.in_hand
    topic, offset = in_hand.place or ("", -1)
    return Held(timestamp, offset, topic, context.task_id[1], in_hand.headers or (), new=value)


def hold_until(step: Step, clock: Clock, next_due: Callable[[], int], release: Callable[[], None]) -> None:
    """Declares results that wait for a clock of the step's own. `release` lets go those that are due by it."""

    def move_to(time: int) -> None:
        clock.time = max(clock.time, time)
        release()

    step.holds_results(next_due, move_to)
    follow_idle_time(step, clock, release)


def hold_until_stream_time(step: Step, next_due: Callable[[], int]) -> None:
    """Declares results that wait for stream time, and that the step lets go before or after a record."""
    clocks = step.context.clocks

    def move_to(time: int) -> None:
        if time > clocks.stream_time:
            clocks.stream_time = clocks.floor.time = time

    step.holds_results(next_due, move_to)


def follow_idle_time(step: Step, clock: Clock, release: Callable[[], None]) -> None:
    """With `idle=`, moves the clock on while no record comes, and has whatever that makes due released."""

    def move_on(elapsed: int) -> None:
        if clock.time != UNKNOWN:
            clock.time += elapsed
            release()

    step.when_idle(clock.name, move_on)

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
    message = in_hand.message
    topic, offset = ("", -1) if message is None else (in_hand.topic or "", message.offset())
    return Held(timestamp, offset, topic, context.task_id[1], in_hand.headers or (), new=value)


def follow_idle_time(step: Step, clock: Clock, release: Callable[[], None]) -> None:
    """With `idle=`, moves the clock on while no record comes, and has whatever that makes due released."""

    def move_on(elapsed: int) -> None:
        if clock.time != UNKNOWN:
            clock.time += elapsed
            release()

    step.when_idle(move_on)

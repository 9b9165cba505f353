"""What `map_batch` and `map_async` share: records that wait, in order, for their results.

When a result is delivered, its record is the one at hand again, so that a failure is put down to the right offset.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from tailrace.processors.context import Message
from tailrace.processors.step import Step
from tailrace.records import Headers


class Waiting(NamedTuple):
    key: Any
    value: Any
    timestamp: int
    headers: Headers | None
    message: Message | None
    topic: str | None
    since: int


class WaitingRecords:
    def __init__(self, step: Step) -> None:
        self.step = step
        self.waiting: deque[Waiting] = deque()
        self._forward = step.forward()
        self._fail = step.own(_raise)
        step.context.deferrals.append(self)

    @property
    def pending(self) -> int:
        return len(self.waiting)

    def poll(self) -> None:
        raise NotImplementedError

    def drain(self) -> None:
        raise NotImplementedError

    def hold(self, key: Any, value: Any, timestamp: int) -> None:
        context = self.step.context
        self.waiting.append(
            Waiting(key, value, timestamp, context.headers, context.message, context.topic, context.wall_time)
        )

    def deliver(self, result: Any = None, error: BaseException | None = None) -> None:
        """Settles the record that has waited longest."""
        context, record = self.step.context, self.waiting.popleft()
        at_hand = context.message, context.topic, context.headers
        context.message, context.topic, context.headers = record.message, record.topic, record.headers
        if error is not None:
            self._fail(error)
        if self.step.traits.carries_time:
            context.stream_time = context.time_floor.time = max(context.stream_time, record.timestamp)
            context.may_postpone = False
            context.notify("before_record")
            self._forward(record.key, result, record.timestamp)
            context.notify("after_record")
            context.may_postpone = True
        else:
            self._forward(record.key, result, record.timestamp)
        context.message, context.topic, context.headers = at_hand


def _raise(error: BaseException) -> None:
    raise error

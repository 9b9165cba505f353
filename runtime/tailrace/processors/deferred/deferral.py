"""What `map_batch` and `map_async` share: records that wait, in order, for their results.

When a result is delivered, its record is the one at hand again, so that a failure is put down to the right offset.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from tailrace.processors.context import Message
from tailrace.processors.copying import private_copy
from tailrace.processors.step import Step
from tailrace.records import Headers


class Waiting(NamedTuple):
    key: Any
    value: Any
    timestamp: int
    at_hand: tuple[Message | None, str | None, Headers | None, tuple[Step, Any, Any, int] | None]
    """The context's message, topic, headers and release, when it came."""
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
        at_hand = context.message, context.topic, context.headers, context.release
        self.waiting.append(Waiting(key, value, timestamp, at_hand, context.wall_time))

    def deliver(self, result: Any = None, error: BaseException | None = None) -> None:
        """Settles the record that has waited longest."""
        context, record = self.step.context, self.waiting.popleft()
        at_hand = context.message, context.topic, context.headers, context.release
        context.message, context.topic, context.headers, context.release = record.at_hand
        context.deliveries += 1
        if context.release is None:
            self._pass_on(record, result, error)
        else:
            releaser, key, value, timestamp = context.release
            releaser.attempt(key, value, timestamp, self._pass_on, record, result, error)
        context.deliveries -= 1
        context.message, context.topic, context.headers, context.release = at_hand

    def _pass_on(self, record: Waiting, result: Any, error: BaseException | None) -> None:
        context = self.step.context
        if error is not None:
            self._fail(error)
        if self.step.traits.lends_value:
            result = private_copy(result)  # the function may give one object for many records, as from a cache
        if not self.step.traits.carries_time:
            self._forward(record.key, result, record.timestamp)
            return
        context.stream_time = max(context.stream_time, record.timestamp)
        context.time_floor.time = context.stream_time
        # A release is already inside the hooks.
        if context.release is None:
            context.notify("before_record")
        self._forward(record.key, result, record.timestamp)
        if context.release is None:
            context.notify("after_record")


def _raise(error: BaseException) -> None:
    raise error

"""What `map_batch` and `map_async` share: records that wait, in order, for their results.

When a result is delivered, its record is the one at hand again, so that a failure is put down to the right offset.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

from tailrace.processors.copying import private_copy
from tailrace.processors.failure_state import Release
from tailrace.processors.in_hand import Message
from tailrace.processors.step import Step
from tailrace.records import Headers


class Waiting(NamedTuple):
    key: Any
    value: Any
    timestamp: int
    at_hand: tuple[Message | None, str | None, Headers | None, int, Release | None]
    """The message, topic, headers, sort time and release, when it came."""
    since: int
    """On the monotonic clock."""
    limit: int
    """How far it could move the clocks when it came."""
    original: bytes | None
    """The untyped JSON that its value was read from."""


class WaitingRecords:
    def __init__(self, step: Step) -> None:
        self.step, self.name = step, step.name
        self.waiting: deque[Waiting] = deque()
        self._forward = step.forward()
        self._fail = step.own(_raise)
        context = step.context
        self._in_hand, self._clocks, self._failures = context.in_hand, context.clocks, context.failures
        context.deferrals.append(self)

    @property
    def pending(self) -> int:
        return len(self.waiting)

    def poll(self) -> None:
        raise NotImplementedError

    def drain(self) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        self.waiting.clear()

    def hold(self, key: Any, value: Any, timestamp: int) -> None:
        in_hand = self._in_hand
        at_hand = in_hand.message, in_hand.topic, in_hand.headers, in_hand.sort_time, self._failures.release
        original = in_hand.original[1] if value is in_hand.original[0] else None
        self.waiting.append(
            Waiting(key, value, timestamp, at_hand, self._clocks.monotonic, self._clocks.limit, original)
        )

    def deliver(self, result: Any = None, error: BaseException | None = None, *, is_value: bool = True) -> None:
        """Settles the record that has waited longest. `is_value` is False if the result is surely a new object."""
        in_hand, failures, record = self._in_hand, self._failures, self.waiting.popleft()
        record = record if is_value or record.original is None else record._replace(original=None)
        at_hand = in_hand.message, in_hand.topic, in_hand.headers, in_hand.sort_time, failures.release
        in_hand.message, in_hand.topic, in_hand.headers, in_hand.sort_time, failures.release = record.at_hand
        limit, self._clocks.limit = self._clocks.limit, record.limit
        original = in_hand.original  # of a record that may be about to wait too
        failures.deliveries += 1
        if failures.release is None:
            self._pass_on(record, result, error)
        else:
            failures.attempt(failures.release, self._pass_on, (record, result, error))
        failures.deliveries -= 1
        self._clocks.limit, in_hand.original = limit, original
        in_hand.message, in_hand.topic, in_hand.headers, in_hand.sort_time, failures.release = at_hand

    def _pass_on(self, record: Waiting, result: Any, error: BaseException | None) -> None:
        if error is not None:
            self._fail(error)
        if self.step.traits.lends_value:
            result = private_copy(result)  # the function may give one object for many records, as from a cache
        if not self.step.traits.carries_time:
            self._send(record, result)
            return
        clocks, context = self._clocks, self.step.context
        if context.pieces.cut and context.has_time_hooks:
            context.pieces.finish()
        if self._in_hand.topic not in clocks.preloaded:
            clocks.floor.time = clocks.stream_time = max(clocks.stream_time, clocks.allowed(record.timestamp))
        release = self._failures.release
        is_within_hooks = release is not None and release.is_by_time
        if not is_within_hooks:
            context.notify("before_record")
        self._send(record, result)
        if not is_within_hooks:
            context.notify("after_record")

    def _send(self, record: Waiting, result: Any) -> None:
        # The function may have been given a copy, so only what the result says can tell that it is still the value.
        waiting, self._in_hand.original = self._in_hand.original, (result, record.original, True)
        self._forward(record.key, result, record.timestamp)
        self._in_hand.original = waiting  # of a record that is yet to be held


def _raise(error: BaseException) -> None:
    raise error

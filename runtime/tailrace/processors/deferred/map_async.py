"""`map_async`: calls run together on an event loop in a thread of its own, and their results leave in order."""

from __future__ import annotations

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from tailrace.errors import ProcessingError, TailraceError
from tailrace.processors.context import Forward
from tailrace.processors.copying import private_copy
from tailrace.processors.deferred.deferral import WaitingRecords
from tailrace.processors.deferred.earlier_calls import Call, EarlierCalls
from tailrace.processors.operator import Operator
from tailrace.processors.step import Step

_FIRST_BACKOFF_SECONDS = 0.05
_GRACE_SECONDS = 5.0


@dataclass
class MapAsync(Operator):
    function: Callable[[Any], Awaitable[Any]]
    concurrency: int
    timeout_ms: int
    attempts: int

    stateless = defers = passes_key = passes_original = True

    def __post_init__(self) -> None:
        self.longest_call_ms = self.timeout_ms * self.attempts

    def bind(self, step: Step) -> Forward:
        return _Calls(step, self).take

    async def call(self, value: Any) -> Any:
        """An attempt that fails early waits, with backoff, within its own time, so the total stays bounded."""
        loop, timeout = asyncio.get_running_loop(), self.timeout_ms / 1000
        for attempt in range(self.attempts - 1):
            deadline = loop.time() + timeout
            try:
                return await self._attempt(private_copy(value), timeout)  # the next attempt needs it as it was
            except _NotAwaitable:
                raise
            except Exception:
                await asyncio.sleep(min(_FIRST_BACKOFF_SECONDS * 2**attempt, deadline - loop.time()))
        return await self._attempt(value, timeout)

    async def _attempt(self, value: Any, timeout: float) -> Any:
        pending = self.function(value)
        if not inspect.isawaitable(pending):
            raise _NotAwaitable("map_async takes an async function; for a plain one, use map_values")
        try:
            async with asyncio.timeout(timeout) as limit:
                return await pending
        except TimeoutError:
            if limit.expired():
                raise TimeoutError(f"the call took longer than its timeout of {self.timeout_ms} ms") from None
            raise


class _NotAwaitable(TailraceError):
    pass


class _Calls(WaitingRecords):
    def __init__(self, step: Step, operator: MapAsync) -> None:
        super().__init__(step)
        self._operator = operator
        self._futures: deque[Future[Any]] = deque()
        lasting = step.context.lasting
        self._slots = lasting.once((asyncio.Semaphore, step.name), partial(asyncio.Semaphore, operator.concurrency))
        self._earlier = lasting.once((EarlierCalls, step.name), partial(EarlierCalls, lasting))
        self._most_pending = operator.concurrency
        self._wait = step.own(lambda future, timeout: future.exception(timeout))
        step.at_close(self._cancel)

    def take(self, key: Any, value: Any, timestamp: int) -> None:
        while self.pending >= self._most_pending:
            self._settle_first()
        self.hold(key, value, timestamp)
        self._futures.append(self._start(value))

    def _start(self, value: Any) -> Future[Any]:
        """Where `on_error` can skip, aborts are frequent enough that each call is noted for the replay."""
        context, message, topic = self.step.context, self._in_hand.message, self._in_hand.topic
        if not context.discards or message is None or topic is None:
            return context.start_call(self._call(value))
        place = topic, message.offset()
        if (call := self._earlier.take(place, value)) is None:
            call = Call(place, private_copy(value), context.start_call(self._call(value)))
        self._earlier.note(call)
        return call.future

    async def _call(self, value: Any) -> Any:
        """While calls are quick, a second round waits here, so that no slot stands idle until the task refills it.

        Slow ones get no such queue, since all that is pending must finish within the transaction.
        """
        operator, loop = self._operator, asyncio.get_running_loop()
        async with self._slots:
            started = loop.time()
            try:
                return await operator.call(value)
            finally:
                quick = (loop.time() - started) * 1000 < operator.longest_call_ms / 8
                self._most_pending = operator.concurrency * (2 if quick else 1)

    def poll(self) -> None:
        while self._futures and self._futures[0].done():
            self._settle_first()

    def drain(self) -> None:
        while self._futures:
            self._settle_first()

    def _settle_first(self) -> None:
        future = self._futures.popleft()
        try:
            error = self._wait(future, self._operator.longest_call_ms / 1000 + _GRACE_SECONDS)
        except TimeoutError:
            future.cancel()
            error = TimeoutError("the call outlasted its timeout: it blocks the event loop, or ignores cancellation")
        except Exception:
            error = ProcessingError("the call was cancelled")
        self.deliver(None if error is not None else future.result(), error)

    def _cancel(self) -> None:
        for future in set(self._futures) - self._earlier.futures():
            future.cancel()

"""A clock, background work and `map_async` calls that move only when they are told to."""

from __future__ import annotations

import asyncio
import selectors
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from tailrace.ports import KafkaTrouble
from tailrace.spec.status import Reason

_Result = TypeVar("_Result")

_UPTIME_MS = 1_000_000  # the engine takes 0 on the monotonic clock for long ago


class WouldWait(KafkaTrouble):
    """A real client would now wait for another transaction to end. A pool tries such a job again at its next step."""

    def __init__(self, what: str) -> None:
        super().__init__(Reason.BROKER_UNREACHABLE, f"Kafka could not {what}: a transaction is open.")


class SimulatedClock:
    def __init__(self, wall_ms: int = 0) -> None:
        self._wall_ms, self._uptime_ms = wall_ms, _UPTIME_MS

    def advance(self, milliseconds: int) -> None:
        self._wall_ms += milliseconds
        self._uptime_ms += milliseconds

    def jump(self, milliseconds: int) -> None:
        """Sets the wall clock ahead, or back, while no time passes."""
        self._wall_ms += milliseconds

    def monotonic(self) -> float:
        return self._uptime_ms / 1000

    def wall_ms(self) -> int:
        return self._wall_ms

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Returns at once: time is for whoever drives the workers to move."""
        return event.is_set()


class SteppedBackground:
    def __init__(self, clock: SimulatedClock) -> None:
        self._clock = clock
        self._pools: list[_Pool] = []
        self._repeating: list[_Repeating] = []

    def pool(self, name: str, size: int) -> Executor:
        self._pools.append(_Pool())
        return self._pools[-1]

    def repeat(self, name: str, work: Callable[[], float | None]) -> _Repeating:
        self._repeating.append(_Repeating(work))
        return self._repeating[-1]

    def step(self) -> None:
        """Do once all that is waiting or due."""
        self._pools = [pool for pool in self._pools if not pool.is_shut_down]
        self._repeating = [job for job in self._repeating if not job.stopped]
        for job in self._repeating:
            job.run_if_due(self._clock.monotonic())
        for pool in self._pools:
            pool.run()


class _Repeating:
    def __init__(self, work: Callable[[], float | None]) -> None:
        self.stopped = False
        self._work, self._due_at = work, 0.0

    def hurry(self) -> None:
        self._due_at = 0.0

    def stop(self) -> None:
        self.stopped = True

    def run_if_due(self, now: float) -> None:
        if now >= self._due_at:
            pause = self._work()
            self.stopped |= pause is None
            self._due_at = now + (pause or 0)


class _Pool(Executor):
    def __init__(self) -> None:
        self.is_shut_down = False
        self._jobs: list[tuple[Future[Any], Callable[[], object]]] = []

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._jobs.append((future, partial(fn, *args, **kwargs)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if not cancel_futures:
            self.run()
        for future, _ in self._jobs:
            future.cancel()
        self.is_shut_down = True

    def run(self) -> None:
        jobs, self._jobs = [job for job in self._jobs if not job[0].cancelled()], []
        for future, work in jobs:
            try:
                future.set_result(work())
            except WouldWait:
                self._jobs.append((future, work))
            except Exception as error:
                future.set_exception(error)


class SteppedCalls:
    """Runs each of `map_async`'s calls whole, when a test says so or a task waits for it. Its sleeps take no time."""

    def __init__(self) -> None:
        self._calls: list[Call] = []

    def __call__(self, coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
        self._calls.append(Call(coroutine))
        return self._calls[-1]

    @property
    def pending(self) -> list[Call]:
        """In the order that they were started."""
        self._calls = [call for call in self._calls if not call.done()]
        return list(self._calls)


class Call(Future[Any]):
    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        super().__init__()
        self._coroutine = coroutine
        self.add_done_callback(lambda _: coroutine.close())

    def finish(self) -> None:
        if self.done():
            return
        with closing(_InstantLoop()) as loop:
            try:
                self.set_result(loop.run_until_complete(self._coroutine))
            except Exception as error:
                self.set_exception(error)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.finish()
        return super().exception()

    def result(self, timeout: float | None = None) -> Any:
        self.finish()
        return super().result()


class _InstantSelector(selectors.SelectSelector):
    """Moves its own time on where a real one would sleep."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self.now += timeout or 0
        return super().select(0)


class _InstantLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._instant = _InstantSelector()
        super().__init__(self._instant)

    def time(self) -> float:
        return self._instant.now

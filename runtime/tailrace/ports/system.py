"""What the engine needs from the operating system, each with the implementation that production uses."""

import asyncio
import secrets
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Protocol, TypeAlias

from tailrace.times import wall_clock_ms

_STOP_TIMEOUT = 5.0

StartCall: TypeAlias = Callable[[Coroutine[Any, Any, Any]], Future[Any]]
"""Starts one of `map_async`'s calls, and does not wait for it."""


class Clock(Protocol):
    def monotonic(self) -> float:
        """Seconds, for durations and deadlines."""

    def wall_ms(self) -> int:
        """Epoch milliseconds, for whatever is stored or shown."""

    def wait(self, event: threading.Event, seconds: float) -> bool:
        """Wait no longer than that for the event, and say whether it is set."""


class Repeating(Protocol):
    """Work that is done over and over in the background."""

    def hurry(self) -> None:
        """Do it again as soon as possible."""

    def stop(self) -> None: ...


class Background(Protocol):
    """Runs what would otherwise make the data loop wait."""

    def pool(self, name: str, size: int) -> Executor: ...

    def repeat(self, name: str, work: Callable[[], float | None]) -> Repeating:
        """`work` returns the seconds until it is due again, or None if it has finished. It must not raise."""


class SystemClock:
    monotonic = staticmethod(time.monotonic)
    wall_ms = staticmethod(wall_clock_ms)

    def wait(self, event: threading.Event, seconds: float) -> bool:
        return event.wait(seconds)


class Threads:
    def pool(self, name: str, size: int) -> Executor:
        return ThreadPoolExecutor(size, thread_name_prefix=f"tailrace-{name}")

    def repeat(self, name: str, work: Callable[[], float | None]) -> Repeating:
        return _RepeatingThread(name, work)


class _RepeatingThread:
    def __init__(self, name: str, work: Callable[[], float | None]) -> None:
        self._wanted, self._stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._run, args=(work,), name=f"tailrace-{name}", daemon=True)
        self._thread.start()

    def hurry(self) -> None:
        self._wanted.set()

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()
        self._thread.join(_STOP_TIMEOUT)

    def _run(self, work: Callable[[], float | None]) -> None:
        while not self._stopped and (pause := work()) is not None:
            self._wanted.wait(pause)
            self._wanted.clear()


def start_on_event_loop(call: Coroutine[Any, Any, Any]) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(call, _event_loop())


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for the process, so that a client which the user's function keeps stays on one loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="tailrace-async", daemon=True).start()
    return loop


def random_id() -> str:
    """Twelve hexadecimal digits."""
    return secrets.token_hex(6)

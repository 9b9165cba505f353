"""A keyed work queue: a key waits at most once, is never worked on twice at once, and can be asked for later."""

import asyncio
import itertools
import time
from collections.abc import Hashable
from enum import IntEnum
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

_FIRST_BACKOFF = 0.05
_LONGEST_BACKOFF = 60.0


class Urgency(IntEnum):
    EDIT = 0  # a person is waiting
    CHANGE = 1
    ROUTINE = 2


class WorkQueue(Generic[Key]):
    def __init__(self) -> None:
        self._ready: asyncio.PriorityQueue[tuple[Urgency, int, Key]] = asyncio.PriorityQueue()
        self._order = itertools.count()
        self._waiting: dict[Key, tuple[Urgency, int]] = {}
        self._working: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._waiting)

    @property
    def longest_task(self) -> float:
        """For how many seconds the oldest key has been worked on."""
        return time.monotonic() - min(self._working.values(), default=time.monotonic())

    def add(self, key: Key, urgency: Urgency = Urgency.CHANGE) -> None:
        if key in self._waiting and self._waiting[key][0] <= urgency:
            return
        self._waiting[key] = place = (urgency, next(self._order))
        if key not in self._working:
            self._ready.put_nowait((*place, key))

    async def take(self) -> Key:
        while True:
            urgency, order, key = await self._ready.get()
            if self._waiting.get(key) == (urgency, order):  # else it has since moved up
                del self._waiting[key]
                self._working[key] = time.monotonic()
                return key

    def done(self, key: Key, again_in: float | None) -> None:
        self._failures.pop(key, None)
        self._release(key, again_in)

    def failed(self, key: Key) -> None:
        self._failures[key] = failures = min(self._failures.get(key, 0) + 1, 20)
        self._release(key, min(_FIRST_BACKOFF * 2**failures, _LONGEST_BACKOFF))

    def _release(self, key: Key, again_in: float | None) -> None:
        del self._working[key]
        if (timer := self._timers.pop(key, None)) is not None:
            timer.cancel()
        if again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key, Urgency.ROUTINE)
        if key in self._waiting:
            self._ready.put_nowait((*self._waiting[key], key))

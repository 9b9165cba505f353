"""Punctuation, with Java's timing: a stream schedule starts at 0, and missed intervals collapse into one call."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from itertools import count

from tailrace.times import NEVER


class Schedule:
    """What `context.schedule` returns."""

    def __init__(self, interval_ms: int, fire: Callable[[int], None], note: Callable[[int], None] | None) -> None:
        self._note = note
        self._interval_ms = interval_ms
        self._fire: Callable[[int], None] | None = fire

    def cancel(self) -> None:
        self._fire = None


class Schedules:
    """All of one task's schedules on one clock."""

    def __init__(self) -> None:
        self._queue: list[tuple[int, int, Schedule]] = []
        self._order = count()

    def add(
        self, first: int, interval_ms: int, fire: Callable[[int], None], note: Callable[[int], None] | None = None
    ) -> Schedule:
        """`note` is told each new time at which the schedule is due."""
        schedule = Schedule(interval_ms, fire, note)
        heapq.heappush(self._queue, (first, next(self._order), schedule))
        return schedule

    def run(self, now: int) -> int:
        """Fires what is due, and says when more will be."""
        queue = self._queue
        while queue and queue[0][0] <= now:
            due, order, schedule = heapq.heappop(queue)
            if schedule._fire is not None:
                interval = schedule._interval_ms
                due += ((now - due) // interval + 1) * interval
                heapq.heappush(queue, (due, order, schedule))
                if schedule._note is not None:
                    schedule._note(due)
                schedule._fire(now)
        return queue[0][0] if queue else NEVER

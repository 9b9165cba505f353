"""`idle=`: once a task has had nothing to do for that long, its time moves on at the pace of real time."""

from __future__ import annotations

from tailrace.times import NEVER


class IdleClock:
    """Time moves in steps of at least `tick_ms`, since each is committed. `now` is the monotonic clock."""

    def __init__(self, idle_ms: int | None, tick_ms: int) -> None:
        self._idle_ms = idle_ms
        self._tick_ms = tick_ms
        self._counted_to: int | None = None
        self._ticked_at = 0

    @property
    def next_tick(self) -> int:
        return NEVER if self._counted_to is None else max(self._counted_to, self._ticked_at) + self._tick_ms

    def interrupt(self) -> None:
        """A record came, or one is waiting somewhere."""
        self._counted_to = None

    def elapsed(self, now: int, most: int = NEVER) -> int:
        """How far to move time on, given that the task is caught up now. What is over `most` is kept for later."""
        if self._idle_ms is None:
            return 0
        if self._counted_to is None:
            self._counted_to = now + self._idle_ms
        if now < self._counted_to + self._tick_ms:
            return 0
        elapsed, self._ticked_at = max(min(now - self._counted_to, most), 0), now
        self._counted_to += elapsed
        return elapsed

"""A task's clocks. The named ones are committed with its offsets, so that a replay sees the same times."""

from __future__ import annotations

from collections.abc import Mapping

from tailrace.times import NEVER, UNKNOWN

_STREAM_TIME = "stream time"


class Clock:
    """The latest timestamp that an operator has seen, or some other mark."""

    __slots__ = ("time",)

    def __init__(self, time: int = UNKNOWN) -> None:
        self.time = time


class Clocks:
    __slots__ = ("_named", "floor", "stream_time", "wake_at", "wall_time")

    def __init__(self, marks: Mapping[str, int]) -> None:
        self._named = {name: Clock(time) for name, time in marks.items()}
        self.stream_time = UNKNOWN
        self.wall_time = 0
        self.wake_at = NEVER
        """When the wall clock next makes something due, or earlier."""
        self.floor = self.named(_STREAM_TIME)
        """Stream time as far as it has been moved by other means than the inputs' own timestamps."""

    def wake_by(self, wall_time: int) -> None:
        if wall_time < self.wake_at:
            self.wake_at = wall_time

    def named(self, name: str) -> Clock:
        """All who ask for one name share a clock."""
        return self._named.setdefault(name, Clock())

    def marks(self) -> dict[str, int]:
        """What to commit, and to start the next `Clocks` from."""
        return {name: clock.time for name, clock in self._named.items() if clock.time != UNKNOWN}

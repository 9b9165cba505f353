"""A task's clocks. The named ones are committed with its offsets, so that a replay sees the same times."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

from tailrace.times import NEVER, UNKNOWN

STREAM_TIME: Final = "stream time"
AHEAD: Final = "ahead"


class WallTime(NamedTuple):
    steadied: int
    """It does not follow a jump of the machine's clock at once."""
    present: int
    """The later of that and the machine's clock, since either may be the one that is right."""


class Clock:
    """The latest timestamp that an operator has seen, or some other mark."""

    __slots__ = ("name", "time")

    def __init__(self, name: str, time: int = UNKNOWN) -> None:
        self.name, self.time = name, time


class Clocks:
    __slots__ = (
        "_named",
        "ahead",
        "floor",
        "limit",
        "monotonic",
        "preloaded",
        "present",
        "stream_time",
        "wake_at",
        "wall_time",
    )

    def __init__(self, marks: Mapping[str, int]) -> None:
        self._named = {name: Clock(name, time) for name, time in marks.items()}
        self.stream_time = UNKNOWN
        self.monotonic = 0
        """Milliseconds, for every duration. It means nothing to another process, so it is never stored."""
        self.wall_time = self.present = 0
        self.wake_at = NEVER
        """On the monotonic clock, when the passing of real time next makes something due, or earlier."""
        self.floor = self.named(STREAM_TIME)
        """Stream time as far as it has been moved by other means than the inputs' own timestamps."""
        self.ahead = self.named(AHEAD)
        """The furthest timestamp that was ahead of its present. State may hold it, and pass it on to later results."""
        self.limit = NEVER
        """The latest time to which the record in hand may move a clock.

        It is `UNKNOWN` for a record that is far ahead. For any other it is its input's time, until that passes `ahead`.
        """
        self.preloaded: Collection[str] = ()
        """The inputs that do not move stream time."""

    def tick(self, monotonic: int, wall: WallTime) -> None:
        self.monotonic, (self.wall_time, self.present) = monotonic, wall

    def allowed(self, timestamp: int) -> int:
        """How far a timestamp may move a clock now."""
        return timestamp if timestamp <= self.limit else self.limit

    def wake_by(self, monotonic: int) -> None:
        if monotonic < self.wake_at:
            self.wake_at = monotonic

    def named(self, name: str) -> Clock:
        """All who ask for one name share a clock."""
        return self._named.setdefault(name, Clock(name))

    def marks(self) -> dict[str, int]:
        """What to commit, and to start the next `Clocks` from."""
        return {name: clock.time for name, clock in self._named.items() if clock.time != UNKNOWN}

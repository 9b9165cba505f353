"""Notice a partition that has records to give and gives none. No I/O.

Time counts against a partition only between two looks at which it had committed records beyond its position, did not
move, and was not simply queueing behind others. A stalled partition is refetched every so often, and reported if that
does not help.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)

REFETCH_AFTER = 10.0


@dataclass(slots=True)
class _Stall:
    position: int
    seconds: float = 0.0
    refetches: int = 0


class StallWatch(Generic[_Key]):
    def __init__(self, report_after: float) -> None:
        self._report_after = max(report_after, 2 * REFETCH_AFTER)
        self._stalls: dict[_Key, _Stall] = {}
        self._looked_at = 0.0

    def look(self, now: float, behind: Mapping[_Key, int], *, starved: bool) -> list[_Key]:
        """The partitions to refetch.

        `behind` has the position of each that has records to give. `starved` says that since the last look the
        consumer has, at some point, had nothing more to hand over.
        """
        elapsed, self._looked_at = min(now - self._looked_at, REFETCH_AFTER / 2), now
        before, self._stalls = self._stalls, {}
        refetch = []
        for key, position in behind.items():
            stall = before.get(key)
            if stall is None or stall.position != position:
                stall = _Stall(position)
            elif starved:
                stall.seconds += elapsed
            if stall.seconds >= (stall.refetches + 1) * REFETCH_AFTER:
                stall.refetches += 1
                refetch.append(key)
            self._stalls[key] = stall
        return refetch

    @property
    def stalled(self) -> list[_Key]:
        return [key for key, stall in self._stalls.items() if stall.seconds >= self._report_after]

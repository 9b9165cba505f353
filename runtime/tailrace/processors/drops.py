"""What a step has dropped since the last commit, and how late the late ones were."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from typing import Final

from tailrace.times import DAY_MS

_SECOND, _MINUTE, _HOUR = 1000, 60_000, 3_600_000
ROUND_DURATIONS_MS: Final = (
    *(10, 100),
    *(count * unit for unit in (_SECOND, _MINUTE) for count in (1, 2, 5, 10, 15, 20, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY_MS for count in (1, 2, 7, 30)),
)
_YEAR = 365 * DAY_MS


def rounded_up(milliseconds: int) -> int:
    """To a duration that a person would write as a grace."""
    index = bisect_left(ROUND_DURATIONS_MS, milliseconds)
    return ROUND_DURATIONS_MS[index] if index < len(ROUND_DURATIONS_MS) else -(-milliseconds // _YEAR) * _YEAR


class StepDrops:
    __slots__ = ("by_reason", "lateness", "most_late_ms", "option", "records")

    def __init__(self) -> None:
        self.by_reason: Counter[str] = Counter()
        self.records = 0
        """How many records it has judged by their time. Only a step that can find one late counts them."""
        self.lateness: Counter[int] = Counter()
        """The late records, by how far each was behind the step's time, rounded up."""
        self.most_late_ms = 0
        self.option = "grace"
        """The step's option that says how late a record may be."""

    def __bool__(self) -> bool:
        return self.records > 0 or bool(self.by_reason)

    def add_late(self, behind_ms: int) -> None:
        self.by_reason["late"] += 1
        self.lateness[rounded_up(behind_ms)] += 1
        self.most_late_ms = max(self.most_late_ms, behind_ms)

    def add(self, other: StepDrops) -> None:
        self.by_reason.update(other.by_reason)
        self.lateness.update(other.lateness)
        self.records += other.records
        self.most_late_ms, self.option = max(self.most_late_ms, other.most_late_ms), other.option

    def clear(self) -> None:
        self.by_reason.clear()
        self.lateness.clear()
        self.records = self.most_late_ms = 0

"""How much work to take on at a time. No I/O."""

from collections.abc import Hashable, Iterable, Set
from typing import Generic, NamedTuple, TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class BatchSize:
    """As many records as fit a time slice, so that a slow function outlasts no transaction and delays no hand-over."""

    def __init__(self, largest: int, seconds: float) -> None:
        self._largest, self._seconds = largest, seconds
        self.limit = 1

    def observe(self, records: int, seconds: float) -> None:
        if seconds > 2 * self._seconds:
            self.limit = max(1, min(self.limit, int(records * self._seconds / seconds)))
        elif records >= self.limit and seconds < self._seconds / 2:
            self.limit = min(self._largest, self.limit * (8 if seconds < self._seconds / 16 else 2))


class Backlog(NamedTuple, Generic[_Key]):
    key: _Key
    records: int
    record_bytes: int


class Backpressure(Generic[_Key]):
    """Which partitions to stop fetching, given the records that wait in their tasks.

    A pause throws away what was prefetched. So partitions share one budget, the fullest are paused only once that is
    spent, and each stays paused until half its backlog is gone. An empty partition, which a join may be waiting for,
    is never paused.
    """

    def __init__(self, budget_bytes: int, records_per_partition: int | None) -> None:
        self._budget = budget_bytes
        self._per_partition = records_per_partition
        self._resume_at: dict[_Key, int] = {}

    def paused(self, backlogs: Iterable[Backlog[_Key]]) -> Set[_Key]:
        """Those that should be paused now. A partition that is not listed has no backlog."""
        waiting = [backlog for backlog in backlogs if backlog.records > 0]
        total = sum(backlog.records * backlog.record_bytes for backlog in waiting)
        before, self._resume_at = self._resume_at, {}
        for key, records, record_bytes in waiting:
            too_many = self._per_partition is not None and records > self._per_partition
            too_large = total > self._budget and records * record_bytes * len(waiting) >= self._budget
            if key in before and records > before[key]:
                self._resume_at[key] = before[key]
            elif too_many or too_large:
                self._resume_at[key] = records // 2
        return self._resume_at.keys()


class CommitSpacing:
    """How long to work between commits. Where they stay slower than the interval, they get only half of the time."""

    def __init__(self, interval: float, longest: float) -> None:
        self._interval, self._longest = interval, longest
        self._previous = 0.0

    def after(self, commit_seconds: float) -> float:
        sustained, self._previous = min(commit_seconds, self._previous), commit_seconds
        return max(self._interval, min(sustained, self._longest))


class Every:
    """A deadline that repeats."""

    def __init__(self, seconds: float, first_at: float = 0.0) -> None:
        self._seconds = seconds
        self.next_at = first_at

    def due(self, now: float) -> bool:
        if now < self.next_at:
            return False
        self.next_at = now + self._seconds
        return True

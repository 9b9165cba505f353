"""What a task does about records that exist, and that an open transaction keeps it from reading. No I/O.

They are always lag, so they are never taken for idleness. Two questions remain.

May the task's other inputs go ahead? If they ran far ahead, the hidden records would come too late for their windows
and joins. But a busy transactional producer always has a transaction open, and waiting for each would delay everything.
So the others go ahead only while the hidden records are known to be young: under `PATIENCE` old, and under a fifth of
the least grace that they will meet, which leaves the rest for their own delay. The others always go ahead of our own
workers' transactions, which the order of a repartition deals with, and in a task where order decides nothing.

Is it a problem? Once the partition has stood still for `task.timeout.ms`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tailrace.config import Config
from tailrace.ports import Cursor, Partition
from tailrace.topology import Blueprint
from tailrace.topology.ordering import order_sensitive
from tailrace.topology.timing import least_grace_ms

PATIENCE = 2.0
"""In seconds. It is long for a transaction that commits as it goes, and well within the default grace period."""


@dataclass(slots=True)
class _Age:
    """A bound on the age of a partition's unread records, from the ends that it has been seen to have."""

    patience: float
    end: int
    end_seen_at: float
    written_after: float = -math.inf
    is_caught_up: bool = False


class Overtaking:
    """Says whether a task's other inputs may go ahead of one that is blocked."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._patience = {
            number: min(PATIENCE, least_grace_ms(blueprint, blueprint.subtopologies[number]) / 1000 / 5)
            for number in order_sensitive(blueprint.structure, blueprint.subtopology_of)
        }
        self._internal = frozenset(blueprint.internal_topics)
        self._ages: dict[Partition, _Age] = {}
        self._allowed: set[Partition] = set()
        self._now = self._before = -math.inf

    def begin_fetch(self, now: float) -> list[Partition]:
        """Returns the partitions that were being overtaken, and may be no longer."""
        self._before, self._now = self._now, now
        return [partition for partition in self._allowed if not self._is_young(self._ages[partition])]

    def allows(self, subtopology: int, partition: Partition, cursor: Cursor) -> bool:
        """Ask whenever the cursor has changed."""
        if subtopology not in self._patience or partition[0] in self._internal:
            return cursor.is_blocked
        age = self._ages.get(partition)
        if age is None:
            age = self._ages[partition] = _Age(self._patience[subtopology], cursor.end, self._now)
        elif age.is_caught_up or cursor.position >= age.end:
            age.written_after = self._before if age.is_caught_up else age.end_seen_at
            age.end, age.end_seen_at = cursor.end, self._now
        age.is_caught_up = cursor.position == cursor.end == cursor.end_when_drained
        if cursor.is_blocked and self._is_young(age):
            self._allowed.add(partition)
            return True
        self._allowed.discard(partition)
        return False

    def forget(self, partition: Partition) -> None:
        """It is no longer being fetched, so whatever is found in it next may be of any age."""
        self._ages.pop(partition, None)
        self._allowed.discard(partition)

    def _is_young(self, age: _Age) -> bool:
        return self._now - age.written_after < age.patience


class BlockWatch:
    """Finds the partitions that have stood at one open transaction for too long."""

    def __init__(self, blueprint: Blueprint, config: Config) -> None:
        self._internal = frozenset(blueprint.internal_topics)
        self._timeout = max(config.task_timeout_ms / 1000, PATIENCE)
        # Our own workers may keep a transaction open until it times out.
        self._own_timeout = max(self._timeout, config.transaction_timeout_ms / 1000)
        self._since: dict[tuple[Partition, int], float] = {}
        self.overdue: list[tuple[Partition, int]] = []
        """Each with the offset at which the transaction begins."""

    def look(self, now: float, cursors: Mapping[Partition, Cursor], stable_ends: Mapping[Partition, int]) -> None:
        blocked = [
            (p, each.position) for p, each in cursors.items() if each.lag and each.position == stable_ends.get(p)
        ]
        self._since = {place: self._since.get(place, now) for place in blocked}
        self.overdue = [
            (partition, offset)
            for (partition, offset), since in self._since.items()
            if now - since >= (self._own_timeout if partition[0] in self._internal else self._timeout)
        ]

    def is_blocked(self, partition: Partition) -> bool:
        """As of the last look, whether or not it is overdue yet."""
        return any(blocked == partition for blocked, _ in self._since)

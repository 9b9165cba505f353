"""A running task's account of a topic whose rows it stores: since when it may have missed tombstones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tailrace.engine.notes.key_scan import Deletion

_LOG_APPEND_TIME = 2  # the only kind of timestamp that every `timestamp=` accepts
_LEAST_SCAN_INTERVAL_MS = 60_000


@dataclass(frozen=True, slots=True)
class Tombstone:
    """Stands in for one that is gone."""

    deletion: Deletion
    number: int
    """Negative, so that it passes for no real offset."""
    time: int

    def key(self) -> bytes:
        return self.deletion.key

    def value(self) -> None:
        return None

    def offset(self) -> int:
        return self.number

    def timestamp(self) -> tuple[int, int]:
        return _LOG_APPEND_TIME, self.time

    def headers(self) -> None:
        return None

    @property
    def is_applied(self) -> bool:
        return self.deletion.store.get(self.deletion.stored_key) is None


@dataclass
class TableAccount:
    caught_up_at: int
    """Every tombstone from before this time has been read, or is in `missed`, or lies in `doubt`."""
    doubt: tuple[int, int] | None = None
    missed: Sequence[Tombstone] = ()
    missed_before: int = 0
    """The offset of the record that they go before."""
    inherited: bool = False
    """Whether the stores already had rows when this topic was first read."""
    _goal: tuple[int, int] | None = field(default=None, init=False)

    def look(self, position: int, end: int, asked_at_ms: int) -> None:
        """The topic ended at `end` at that time. A task that always lags a little reaches each end in turn."""
        self._goal = self._goal or (end, asked_at_ms)
        if position >= self._goal[0]:
            self.caught_up_at, self._goal = max(self.caught_up_at, self._goal[1]), None

    def needs_key_scan(self, position: int, end: int, now_ms: int, tombstone_retention_ms: int) -> bool:
        behind_for_ms = now_ms - self.caught_up_at if position < end else 0
        past_doubt = self.doubt is not None and position >= self.doubt[1] and not self.missed
        return past_doubt or behind_for_ms > max(tombstone_retention_ms, _LEAST_SCAN_INTERVAL_MS)

    def unapplied(self, position: int) -> Sequence[Tombstone]:
        """They are processed in order, so the last tells whether any is left."""
        if not self.missed or position > self.missed_before or self.missed[-1].is_applied:
            return ()
        return self.missed

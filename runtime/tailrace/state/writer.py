"""The one way to change a store's local rows. Only `Layout.apply` is given it."""

from __future__ import annotations

from typing import TypeAlias

from tailrace.state.buffer import WriteBuffer
from tailrace.state.due import LANES, DueIndex
from tailrace.times import FAR_AHEAD_MS, NEVER

KeyFilters: TypeAlias = dict[int, tuple[bytearray, int, bytes]]
"""By segment: bits in which each key that has a row there has set one, their number, and those rows' prefix."""


class RowWriter:
    """All that it holds is uncommitted or derived from that, so a rollback makes a new one."""

    __slots__ = ("filter_bytes", "filters", "furthest", "held_at", "indexes", "row", "scan", "size", "time", "writes")

    def __init__(self, buffer: WriteBuffer, time: int, furthest: int) -> None:
        self.writes = buffer.writes
        """Assign a row to its local key here, or `None` to delete it. A method would cost a call for every row."""
        self.row, self.scan = buffer.get, buffer.scan
        self.time = time
        """From which retention is counted: that of the latest row that was not ahead of `held_at`."""
        self.furthest = furthest
        """The latest time that the layout has seen."""
        self.held_at = time if time < furthest else NEVER
        self.indexes = [DueIndex(buffer, lane) for lane in range(LANES)]
        self.size = 0
        """Roughly how many bytes of memory the uncommitted changes take."""
        self.filters: KeyFilters = {}
        self.filter_bytes = 0
        """How large a layout may make each filter. Only the active copy of a store has room for any."""

    def reach(self, time: int) -> None:
        """For a row that is later than `time`."""
        if time > self.furthest:
            self.furthest = time
        if time <= self.held_at:
            self.time = time
        elif time <= self.held_at + FAR_AHEAD_MS:  # or nothing would expire if every record were a little ahead
            self.time = self.held_at

"""How much memory the updates take that a task's steps hold back for folding."""

from __future__ import annotations

from typing import Any

from tailrace.processors.turn import Turn
from tailrace.state.cache import DECODED_GROWTH, ROW_OVERHEAD


class FoldedUpdates:
    """A total's size is known only when it is encoded, at a flush.

    Until then, totals are taken to grow by as much for each byte of input as they did before the last flush.
    """

    def __init__(self, turn: Turn) -> None:
        self.by_step: list[dict[Any, Any]] = []
        self.input_bytes = 0
        """Of the records taken since the last flush."""
        self.grown_bytes = 0
        """How much the totals that have been encoded since then have grown."""
        self._turn = turn
        self._large_bytes = 0
        self._growth_per_input_byte = 1.0

    @property
    def held_bytes(self) -> int:
        if not (count := sum(map(len, self.by_step))):
            return 0
        growth = int(DECODED_GROWTH * self._growth_per_input_byte * self.input_bytes)
        return 2 * ROW_OVERHEAD * count + self._large_bytes + growth

    def note_large(self, size: int) -> None:
        """For a total that was large already when it was loaded."""
        self._large_bytes += size
        self._turn.spend(size)

    def note_flush(self) -> None:
        if self.input_bytes > 0:
            self._growth_per_input_byte = max(self.grown_bytes, 0) / self.input_bytes
        self.input_bytes = self.grown_bytes = self._large_bytes = 0

    def clear(self) -> None:
        for updates in self.by_step:
            updates.clear()

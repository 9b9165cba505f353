"""What is left of a task's turn, and the way to end it early at no cost to the records.

The compiled loop runs over a list, and looks at no clock and no flag. To stop it, the list is cut short.
"""

from __future__ import annotations

from typing import Any, Final

from tailrace.times import NEVER

LARGE: Final = 512
"""A result or a row counts against the turn if it has more bytes. Smaller ones run out of time before memory."""


class Turn:
    __slots__ = ("allowance", "batch", "is_over", "is_overdue", "is_used_up", "large_items", "releasing_step", "spent")

    def __init__(self) -> None:
        self.allowance = NEVER
        """How many bytes one turn may send and store."""
        self.batch: list[Any] = []
        """What is being gone through, an item for each record."""
        self.begin()

    def begin(self) -> None:
        self.spent = self.large_items = 0
        self.is_over = False
        """Whether the record in hand is its last."""
        self.is_used_up = False
        """Whether a commit is needed so soon that even a release must stop."""
        self.releasing_step: str | None = None
        """The last to have given a result that time released."""
        self.is_overdue = False
        """Whether it has lasted so long that even a release must stop, for the transaction's sake."""

    def spend(self, size: int) -> None:
        """For a large result or row."""
        self.large_items += 1
        self.spent += size
        if self.spent > self.allowance:
            self.end()

    def use_up(self) -> None:
        self.is_used_up = True
        self.end()

    def end(self) -> None:
        """Any thread may call it. The first record stays, so that every turn gets somewhere."""
        self.is_over = True
        del self.batch[1:]

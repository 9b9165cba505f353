from __future__ import annotations

from typing import NamedTuple


class TaskId(NamedTuple):
    """One partition of one sub-topology."""

    subtopology: int
    partition: int

    def __str__(self) -> str:
        return f"{self.subtopology}_{self.partition}"

    @classmethod
    def parse(cls, text: str) -> TaskId:
        """Raises `ValueError` unless it reads like `0_1`."""
        subtopology, _, partition = text.partition("_")
        if not (subtopology.isdecimal() and partition.isdecimal()):
            raise ValueError(f"{text!r} is not a task id such as 0_1")
        return cls(int(subtopology), int(partition))

"""The way to watch a record go from step to step. Without a probe no code is written for it, so it costs nothing."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Protocol

from tailrace.processors.code import Code, Names


class Probe(Protocol):
    """It writes lines of its own into a task's functions. The step that they are about is `code.step`."""

    def taking(self, code: Code, record: Names) -> AbstractContextManager[None]:
        """Goes around the code that gives the step a record, and that runs all the steps after it."""

    def giving(self, code: Code, record: Names) -> None:
        """Goes before the code that passes one of the step's results on, even if no step follows."""

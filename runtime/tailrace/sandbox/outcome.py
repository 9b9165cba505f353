"""What became of one record in a sandbox."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import UNSET, Struct

from tailrace.failure import Failure
from tailrace.ports import Message
from tailrace.topology import TaskId


class Event(Struct, omit_defaults=True):
    """One thing that a step did. The key and the value are plain data, as they were at that moment."""

    step: str | None
    kind: str
    """With a record: `gave`, `sent`, `read` or `wrote`. A verdict: `filtered`, `unmatched`, `held`, `no_result`,
    `not_called`, `failed`, or a reason for a drop, such as `late`."""
    key: Any = UNSET
    value: Any = UNSET
    timestamp: int | None = None
    place: str | None = None
    """The topic that it sent to, or the store that it used."""
    detail: str | None = None
    by_time: bool = False
    """Whether the record only moved the time that released this, as with another key's closed window."""


@dataclass
class Hop:
    """One record's way through one task."""

    task: TaskId
    topic: str
    events: list[Event] = field(default_factory=list)


@dataclass
class Outcome:
    hops: list[Hop] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    halt: Literal["parks", "retries"] | None = None
    """What the application would do at the last failure, if it would not get past it."""
    sent: list[Message] = field(default_factory=list)
    """What would have been committed to any topic but a changelog."""
    dropped: Counter[str] = field(default_factory=Counter)
    """By reason."""
    unmatched: Counter[str] = field(default_factory=Counter)
    """By step."""
    not_called: list[str] = field(default_factory=list)
    """The steps with side effects that were refused."""
    events_left_out: int = 0
    results_left_out: int = 0
    """Memory is bounded, so beyond a limit events are only counted, and results are neither kept nor followed."""

    @property
    def verdict(self) -> Literal["failed", "late", "passed"]:
        return "failed" if self.failures else "late" if self.dropped["late"] else "passed"

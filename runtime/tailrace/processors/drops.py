"""What a task's steps have dropped since its last commit, and how late the late records were."""

from __future__ import annotations

from collections import Counter, defaultdict

from tailrace.spec.status import Drops, Lateness


class StepDrops:
    __slots__ = ("by_reason", "lateness", "option", "records", "unmatched")

    def __init__(self) -> None:
        self.by_reason: Counter[str] = Counter()
        self.records = 0
        """How many records it has judged by their time. Only a step that can find one late counts them."""
        self.lateness: Lateness | None = None
        self.option = "grace"
        """The step's option that says how late a record may be."""
        self.unmatched = 0
        """How many records an inner join has found no partner for. That is its job, so they count as no drops."""

    def add_late(self, behind_ms: int, reason: str = "late") -> None:
        self.by_reason[reason] += 1
        if self.lateness is None:
            self.lateness = Lateness(option=self.option)
        self.lateness.observe(behind_ms / 1000)

    def take(self) -> Drops:
        taken = Drops(
            by_reason=dict(self.by_reason), timed_records=self.records, lateness=self.lateness, unmatched=self.unmatched
        )
        self.by_reason.clear()
        self.records, self.lateness, self.unmatched = 0, None, 0
        return taken


class TaskDrops:
    def __init__(self) -> None:
        self.by_step: defaultdict[str, StepDrops] = defaultdict(StepDrops)

    def add(self, step: str, reason: str) -> None:
        self.by_step[step].by_reason[reason] += 1

    def take(self) -> list[tuple[str, Drops]]:
        """The counts of each step that has any, which then start again from zero."""
        return [
            (step, drops.take())
            for step, drops in self.by_step.items()
            if drops.records or drops.by_reason or drops.unmatched
        ]

"""The records that a worker has skipped or dead-lettered: each in the log once that is committed, and in the status."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.ports import Clock
from tailrace.spec import status
from tailrace.spec.status import LeftOut, Problem, Reason, Severity

log = logging.getLogger("tailrace.worker")

_RECENT_MINUTES = 15
_MOST_WARNINGS = 5


class Cause(NamedTuple):
    action: str
    kind: str
    failure: status.Failure
    """With no offset."""
    by_hand: bool


@dataclass
class Batch:
    """What one task has left out for one cause, in one transaction."""

    cause: Cause
    error: str
    """The first one's text, which is for the log alone."""
    offsets: list[int] = field(default_factory=list)
    count: int = 0


class RecentlyLeftOut:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._by_cause: dict[Cause, tuple[float, LeftOut]] = {}

    def add(self, task: str, batches: Iterable[Batch]) -> None:
        self._forget_old()
        now, now_ms = self._clock.monotonic(), self._clock.wall_ms()
        for batch in batches:
            log.warning("Task %s %s", task, _in_words(batch), extra={"task": task})
            cause = batch.cause._replace(failure=_anywhere(batch.cause.failure))
            earlier = self._by_cause[cause][1] if cause in self._by_cause else None
            self._by_cause[cause] = (
                now,
                LeftOut(
                    action=cause.action,
                    kind=cause.kind,
                    failure=replace(batch.cause.failure, offset=batch.offsets[-1] if batch.offsets else None),
                    count=batch.count + (0 if earlier is None else earlier.count),
                    first_at=now_ms if earlier is None else earlier.first_at,
                    last_at=now_ms,
                    by_hand=cause.by_hand,
                ),
            )

    def causes(self) -> list[LeftOut]:
        """The commonest first."""
        self._forget_old()
        return sorted((each for _, each in self._by_cause.values()), key=lambda each: -each.count)

    def _forget_old(self) -> None:
        since = self._clock.monotonic() - 60 * _RECENT_MINUTES
        self._by_cause = {cause: each for cause, each in self._by_cause.items() if each[0] >= since}


def warnings_of(causes: Sequence[LeftOut]) -> list[Problem]:
    """A skip by hand gives none: it is the repair, and a warning would keep the StreamApp `Degraded` after it."""
    unattended = [each for each in causes if not each.by_hand]
    return [
        Problem(reason=Reason.RECORDS_LEFT_OUT, message=_warning(each), severity=Severity.WARNING)
        for each in unattended[:_MOST_WARNINGS]
    ]


def _warning(each: LeftOut) -> str:
    """The figures come last, in brackets, since the log repeats a warning only when the part before those changes."""
    failure = each.failure
    if each.action == "skipped":
        fate, remedy = "skipped", "The log has each offset"
    else:
        fate, remedy = "dead-lettered", "`tailrace dlq list` shows them, and after a fix `dlq replay` processes them"
    latest = "" if failure.offset is None else f" The latest was {failure.topic}/{failure.partition}@{failure.offset}."
    what = "Records" if each.kind == "record" else f"Results of the kind {each.kind}"
    return f"{what} were {fate} after {_anywhere(failure)}. {remedy}. ({each.count:,} lately.{latest})"


def _anywhere(failure: status.Failure) -> status.Failure:
    return replace(failure, topic=None, partition=None, offset=None)


def _in_words(batch: Batch) -> str:
    action, kind, failure, _ = batch.cause
    verb = "skipped" if action == "skipped" else "dead-lettered"
    what = "record(s)" if kind == "record" else f"result(s) of the kind {kind}"
    where = f", from {failure.topic}/{failure.partition}@{as_ranges(batch.offsets)}" if batch.offsets else ""
    return f"{verb} {batch.count:,} {what}{where}, after {failure}: {batch.error}"


def as_ranges(offsets: Iterable[int]) -> str:
    """Such as `3,7-9`."""
    ranges: list[list[int]] = []
    for offset in sorted(set(offsets)):
        if ranges and ranges[-1][1] == offset - 1:
            ranges[-1][1] = offset
        else:
            ranges.append([offset, offset])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)

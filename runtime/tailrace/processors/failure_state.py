"""What a failure would be put down to at this moment, and what is left out because it failed before.

By default the record in hand is to blame. A *release* is a result that fails by itself instead, because skipping that
record would not get the task past it. The next record would close the same window, or reach the same total, and be
skipped too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from typing import Any

import msgspec

from tailrace.records import Headers

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Release(msgspec.Struct, kw_only=True):
    updates: dict[str, int] | None = None
    """By aggregation, how many updates it has caused so far."""

    @property
    def is_by_time(self) -> bool:
        """Whether time has released it, or has released what caused it."""
        raise NotImplementedError

    def identity(self) -> Hashable:
        """By which a replay knows it again."""
        raise NotImplementedError

    def record(self) -> tuple[Any, Any]:
        """Its key and value as they were released, though later steps may have changed theirs."""
        raise NotImplementedError

    def count_update(self, step: str) -> int:
        updates = self.updates = self.updates or {}
        updates[step] = updates.get(step, 0) + 1
        return updates[step]


class TimedRelease(Release):
    """A closed window, a held record, an expired row, or a firing of a timer or a schedule."""

    step: str
    kind: str
    """As its dead letter would name it."""
    key: Any
    value: Any
    timestamp: int
    twin: Hashable = None
    """What tells it from others with the same key, value and timestamp, where a step can have such."""
    headers: Headers | None = None

    @property
    def is_by_time(self) -> bool:
        return True

    def identity(self) -> Hashable:
        # Keys and values need not be hashable, and the addresses in a default repr differ on a replay.
        return self.step, _ADDRESS.sub("", repr((self.key, self.value))), self.timestamp, self.twin

    def record(self) -> tuple[Any, Any]:
        return self.key, self.value


class ReleaseFailed(Exception):
    """A release has failed, and the record in hand is not to blame. `__cause__` is what was raised."""

    def __init__(self, release: Release) -> None:
        self.release, self.identity = release, release.identity()
        self.key_text, self.value_text = map(_as_text, release.record())


def _as_text(item: Any) -> bytes | None:
    """A release has no input bytes, so its dead letter shows it as JSON."""
    try:
        return None if item is None else msgspec.json.encode(item, enc_hook=repr)
    except (TypeError, ValueError, RecursionError):
        return repr(item).encode(errors="replace")


class FailureState:
    """Nothing here is put back when an error passes through, so that it still tells where the error was raised."""

    __slots__ = ("deliveries", "excused", "flushes", "release", "uncatchable")

    def __init__(self) -> None:
        self.release: Release | None = None
        """The innermost one that is under way."""
        self.flushes = 0
        """How many flushes are under way. What fails in one came of earlier records, not of the one in hand."""
        self.deliveries = 0
        """How many deferred results are being delivered, one within another."""
        self.excused: dict[Hashable, Callable[[], None]] = {}
        """The identities of the releases that failed before, each with what to do in its place."""
        self.uncatchable: Exception | None = None
        """The first error to pass through a processor that only a rollback mends. It is raised again if caught."""

    def note_uncatchable(self, error: Exception) -> None:
        if self.uncatchable is None:
            self.uncatchable = error

    def attempt(self, release: Release, action: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        """Runs the action, unless the release is excused. Raises `ReleaseFailed` if it fails."""
        if self.excused and (instead := self.excused.get(release.identity())) is not None:
            instead()
            return
        outer, deliveries = self.release, self.deliveries
        self.release = release
        try:
            action(*arguments)
        except ReleaseFailed:
            raise
        except Exception as error:
            if self.deliveries > deliveries:  # an earlier record's result, which this one merely pushed out
                raise
            raise ReleaseFailed(release) from error
        self.release = outer

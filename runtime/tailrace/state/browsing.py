"""The terms in which a layout is browsed: bytes, in an order that all partitions share and a scan can resume from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tailrace.errors import StateError
from tailrace.state.backend import Item
from tailrace.state.keys import after, after_prefix
from tailrace.state.rows import LocalRows
from tailrace.times import NEVER


class HistoryExpired(StateError):
    """The versions of that time are no longer kept, which is not to say that there were none."""


class Selection(NamedTuple):
    low: bytes = b""
    high: bytes | None = None
    """Keys from `low`, included, to `high`, excluded."""
    earliest: int = 0
    latest: int = NEVER
    """Windows that start, and sessions that overlap, between these. Versions are read as of `latest`."""

    @property
    def is_one_key(self) -> bool:
        return self.high == after(self.low)


class Entry(NamedTuple):
    position: bytes
    """Entries ascend by this: by key, and then by time."""
    key: bytes = b""
    value: bytes | None = None
    """`None` for a row that was looked at and does not match, so that a caller can stop a long search."""
    timestamp: int = 0
    window: tuple[int, int] | None = None


def scan_under(rows: LocalRows, prefix: bytes, low: bytes, high: bytes | None, reverse: bool) -> Iterator[Item]:
    """The rows whose local keys are the prefix and then something in [low, high), keyed by that something."""
    found = rows.scan(prefix + low, after_prefix(prefix) if high is None else prefix + high, reverse)
    return ((key[len(prefix) :], row) for key, row in found)


def least(one: bytes | None, other: bytes | None) -> bytes | None:
    """Of two upper bounds, where `None` is no bound."""
    return min((bound for bound in (one, other) if bound is not None), default=None)

"""A store's committed rows as bytes, in an order that every partition shares and that a scan can resume from."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from tailrace.errors import StateError
from tailrace.state.keys import ROWS, TIME_BYTES, after, after_prefix, delimit, pack_time, time_at, undelimit
from tailrace.state.logged import LoggedStore
from tailrace.state.rows import CommittedRows
from tailrace.state.segments import SegmentedLayout
from tailrace.state.session import bounds_of
from tailrace.state.versioned import DELETED, VersionedLayout
from tailrace.state.window import WindowLayout
from tailrace.times import NEVER

BROWSABLE = ("key_value", "versioned", "window", "session")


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


def browse(
    store: LoggedStore, selection: Selection, *, start: bytes = b"", end: bytes | None = None, reverse: bool = False
) -> Iterator[Entry]:
    """The selected entries whose position is in [start, end). Any thread may call this."""
    layout = store.schema.layout
    if isinstance(layout, SegmentedLayout):
        return _windows(store, layout, selection, start, end, reverse)
    low, high = max(selection.low, start), _least(selection.high, end)
    if isinstance(layout, VersionedLayout) and selection.latest != NEVER:
        return _versions(store, layout, selection.latest, low, high, reverse)
    return _values(store, low, high, reverse)


def _values(store: LoggedStore, low: bytes, high: bytes | None, reverse: bool) -> Iterator[Entry]:
    if high == after(low):  # a lookup can use the Bloom filters
        row = store.backend.get(ROWS + low)
        rows = iter(() if row is None else [(low, row)])
    else:
        rows = _scan(store, ROWS, low, high, reverse)
    return (Entry(key, key, row[TIME_BYTES:], time_at(row)) for key, row in rows)


def _versions(
    store: LoggedStore, layout: VersionedLayout, as_of: int, low: bytes, high: bytes | None, reverse: bool
) -> Iterator[Entry]:
    rows = CommittedRows(store)
    is_one_key, horizon = high == after(low), layout.horizon(rows.time)
    if as_of < horizon and not (is_one_key and layout.version(rows, low, as_of) is not None):
        raise HistoryExpired(f"The history of store {store.schema.name} reaches back only to {horizon}.")
    # A key that has since been deleted may have had a value then.
    scans = ((key for key, _ in _scan(store, prefix, low, high, reverse)) for prefix in (ROWS, DELETED))
    for key, _ in groupby([low] if is_one_key else heapq.merge(*scans, reverse=reverse)):
        row = layout.version(rows, key, as_of)
        yield Entry(key) if row is None else Entry(key, key, row[TIME_BYTES:], time_at(row))


def _windows(
    store: LoggedStore, layout: SegmentedLayout, selection: Selection, start: bytes, end: bytes | None, reverse: bool
) -> Iterator[Entry]:
    # A row's time is a window's start, but a session's end.
    now = store.committed_time
    earliest = max(selection.earliest, layout.oldest_visible(now))
    latest = min(selection.latest, now) if isinstance(layout, WindowLayout) else now
    if earliest > latest:
        return
    low, high = delimit(selection.low), None if selection.high is None else delimit(selection.high)
    if selection.is_one_key:
        low, high = low + pack_time(earliest), after_prefix(low + pack_time(latest))
    segments = [
        ROWS + pack_time(n) for n in range(earliest >> layout.segment_bits, (latest >> layout.segment_bits) + 1)
    ]
    scans = [_scan(store, segment, max(low, start), _least(high, end), reverse) for segment in segments]
    for position, row in heapq.merge(*scans, reverse=reverse):
        time = layout.time_of(position)
        window = (time, time + layout.size_ms) if isinstance(layout, WindowLayout) else bounds_of(position)
        if earliest <= time and window[0] <= selection.latest:
            yield Entry(position, undelimit(position[: -layout.suffix_bytes]), row[TIME_BYTES:], time_at(row), window)
        else:
            yield Entry(position)


def _scan(
    store: LoggedStore, prefix: bytes, low: bytes, high: bytes | None, reverse: bool
) -> Iterator[tuple[bytes, bytes]]:
    rows = store.backend.scan(prefix + low, after_prefix(prefix) if high is None else prefix + high, reverse)
    return ((key[len(prefix) :], row) for key, row in rows)


def _least(one: bytes | None, other: bytes | None) -> bytes | None:
    return min((bound for bound in (one, other) if bound is not None), default=None)

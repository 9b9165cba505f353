"""Keeps a fetch within the memory budget however tightly its records are compressed.

librdkafka bounds a fetch by its compressed size, and unpacks all of it at once, so a megabyte can become a gigabyte.
That bound is fixed for a consumer's life. So beside the usual, *wide* consumer there is at times a *narrow* one, whose
fetches bring little more than one batch. It reads a topic

- that starts with a backlog, until its first records have been seen;
- whose records pack tightly, until they have not done so for a while.

The client does not tell how large records were on the wire, so samples of them are compressed again here.
"""

import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from confluent_kafka import Message

from tailrace.kafka.feed import Feed
from tailrace.ports import Cursor, Fetched, Partition

NARROW = {"fetch.max.bytes": 8192, "message.max.bytes": 8192}
"""The narrow consumer's settings. A broker sends a larger batch whole. librdkafka wants the second no higher."""
NARROW_ARRIVAL_SECONDS = 1.0
"""A narrow fetch tells of every partition's end, but has room for the records of only one or two."""

_HARMLESS_BACKLOG = 16  # records
_SMALL_RECORD = 512  # bytes; the framing of smaller ones keeps them from packing very tightly
_TIGHT = 24  # times smaller
_SAMPLE_BYTES = 1 << 16
_SAMPLE_EVERY_SECONDS = 2.0
_STAYS_TIGHT_SECONDS = 60.0
_LONGEST_WAIT_FOR_ONE = 0.01  # of two consumers, since the other may have records meanwhile


@dataclass(slots=True)
class Packing:
    """What one topic's latest records were like."""

    is_tight: bool = False
    _record_bytes: int = 0
    _sample_at: float = 0.0
    _tight_until: float = 0.0

    def observe(self, run: Sequence[Message], now: float) -> None:
        size = max(len(run[0]), len(run[-1]))
        if now < self._sample_at and size <= max(4 * self._record_bytes, _SMALL_RECORD):
            return
        self._record_bytes, self._sample_at = size, now + _SAMPLE_EVERY_SECONDS
        if size > _SMALL_RECORD and _packs_tightly(run if len(run[0]) == size else run[::-1]):
            self._tight_until = now + _STAYS_TIGHT_SECONDS
        self.is_tight = now < self._tight_until


def _packs_tightly(run: Sequence[Message]) -> bool:
    sample = bytearray()
    for message in run:
        value = message.value() or b""
        start = max(len(value) - _SAMPLE_BYTES, 0) // 2  # the ends of a large value are the least like the rest
        sample += value[start : start + _SAMPLE_BYTES]
        if len(sample) >= _SAMPLE_BYTES:
            break
    return len(sample) > _TIGHT * len(zlib.compress(sample))


class TwoFeeds:
    """A `RecordSource`. A partition's cursor stays the same object as it moves from one consumer to the other."""

    def __init__(self, wide: Feed, open_narrow: Callable[[], Feed]) -> None:
        self.cursors: dict[Partition, Cursor] = {}
        self.drains = 0
        self.wide = wide
        self.narrow: Feed | None = None
        self._open_narrow = open_narrow
        self._packings: dict[str, Packing] = {}
        self._narrow_first = False

    def add(self, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None:
        def may_be_tight(partition: Partition) -> bool:
            packing = self._packings.get(partition[0])
            return ends[partition] - starts[partition] > _HARMLESS_BACKLOG if packing is None else packing.is_tight

        narrow = {partition: start for partition, start in starts.items() if may_be_tight(partition)}
        if narrow:
            self._narrow().add(narrow, ends)
        self.wide.add({partition: start for partition, start in starts.items() if partition not in narrow}, ends)
        self.cursors |= {partition: self._feed_of(partition).cursors[partition] for partition in starts}

    def remove(self, partitions: Iterable[Partition]) -> None:
        removed = [partition for partition in list(partitions) if self.cursors.pop(partition, None) is not None]
        for feed in self._feeds():
            feed.remove(removed)
        self._close_narrow_if_unused()

    def restart(self, starts: Mapping[Partition, int]) -> None:
        for feed in self._feeds():
            feed.restart({partition: start for partition, start in starts.items() if self._feed_of(partition) is feed})

    def pause(self, partition: Partition) -> None:
        self._feed_of(partition).pause(partition)

    def refetch(self, partitions: Iterable[Partition]) -> None:
        wanted = list(partitions)
        for feed in self._feeds():
            feed.refetch([partition for partition in wanted if self._feed_of(partition) is feed])

    def fetch(self, limit: int, timeout: float = 0) -> Fetched:
        drains = {feed: feed.drains for feed in self._feeds()}
        if self.narrow is None:
            fetched = self.wide.fetch(limit, timeout)
        else:
            fetched = self._fetch_from_both(self.narrow, limit, timeout)
        self.drains += all(feed.drains > before for feed, before in drains.items())
        if fetched.stopped:
            self.remove(fetched.stopped)
        now = time.monotonic()
        for (topic, _), run in fetched.runs:
            self._observe(topic, cast(Sequence[Message], run), now)
        return fetched

    def group_metadata(self) -> bytes:
        return self.wide.group_metadata()

    def close(self) -> None:
        for feed in self._feeds():
            feed.close()

    def _fetch_from_both(self, narrow: Feed, limit: int, timeout: float) -> Fetched:
        """They take turns to go first, so that neither starves the other."""
        self._narrow_first = not self._narrow_first or not self.wide.cursors
        first, second = (narrow, self.wide) if self._narrow_first else (self.wide, narrow)
        fetched = first.fetch(limit, min(timeout, _LONGEST_WAIT_FOR_ONE) if second.cursors else timeout)
        if fetched.count < limit:
            more = second.fetch(limit - fetched.count)
            fetched.runs += more.runs
            fetched.moved |= more.moved
            fetched.stopped |= more.stopped
            fetched.count += more.count
        return fetched

    def _observe(self, topic: str, run: Sequence[Message], now: float) -> None:
        packing = self._packings.get(topic)
        was_tight = None if packing is None else packing.is_tight
        if packing is None:
            packing = self._packings[topic] = Packing()
        packing.observe(run, now)
        if packing.is_tight == was_tight:
            return
        source = self.wide if packing.is_tight else self.narrow
        if source is not None and (moving := [partition for partition in source.cursors if partition[0] == topic]):
            source.hand_over(moving, self._narrow() if packing.is_tight else self.wide)
            self._close_narrow_if_unused()

    def _feeds(self) -> list[Feed]:
        return [self.wide] if self.narrow is None else [self.wide, self.narrow]

    def _feed_of(self, partition: Partition) -> Feed:
        return self.narrow if self.narrow is not None and partition in self.narrow.cursors else self.wide

    def _narrow(self) -> Feed:
        if self.narrow is None:
            self.narrow = self._open_narrow()
        return self.narrow

    def _close_narrow_if_unused(self) -> None:
        if self.narrow is not None and not self.narrow.cursors:
            narrow, self.narrow = self.narrow, None
            narrow.close()

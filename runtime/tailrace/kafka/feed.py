"""A consumer of explicitly assigned partitions that hands over whole runs of records, and knows how far each has come.

Nothing here runs Python code for each record.
"""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress, count, groupby
from operator import lt
from typing import cast

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from tailrace.kafka.clients import Partition, introduce
from tailrace.kafka.records import partition_of
from tailrace.kafka.trouble import KafkaTrouble, fetch_trouble

log = logging.getLogger(__name__)

_ERROR, _TOPIC, _PARTITION = Message.error, Message.topic, Message.partition
_OFFSET = cast(Callable[[Message], int], Message.offset)  # only an event has none

_METADATA_SECONDS = 86_400

SETTINGS = {"enable.partition.eof": True, "metadata.max.age.ms": _METADATA_SECONDS * 1000}
"""What a Feed needs of its consumer."""


@dataclass(slots=True)
class Cursor:
    """Where one partition stands."""

    handle: TopicPartition
    position: int  # the offset after everything handed over, transaction markers included
    end: int  # the high watermark, as last heard
    last_record: int = -1  # the offset of the last record handed over
    paused: bool = False
    end_when_drained: int | None = None  # `end`, when Kafka last said that nothing more was committed

    @property
    def lag(self) -> int:
        """Offsets that could be fetched. Those that an open transaction holds back do not count."""
        return 0 if self.end_when_drained == self.end else max(self.end - self.position, 0)


@dataclass(slots=True)
class Fetched:
    runs: list[tuple[Partition, list[Message]]] = field(default_factory=list)
    moved: set[Partition] = field(default_factory=set)  # position or lag changed, with or without records
    stopped: dict[Partition, KafkaTrouble] = field(default_factory=dict)  # no longer assigned
    count: int = 0


class Feed:
    def __init__(self, consumer: Consumer, topics: Iterable[str]) -> None:
        """`topics` are those that it may be given. Looking one up later would wait behind a fetch."""
        self._consumer = consumer
        self.cursors: dict[Partition, Cursor] = {}
        self.drains = 0  # how often everything prefetched has been taken
        self._one_topic = True
        self._known_until: dict[str, float] = {}
        self._introduce(topics)

    def add(self, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None:
        self._assign({p: Cursor(TopicPartition(*p, start), start, ends[p]) for p, start in starts.items()})

    def remove(self, partitions: Iterable[Partition]) -> None:
        """Also discards whatever was prefetched for them. Partitions that are not assigned are ignored."""
        removed = [self.cursors.pop(partition) for partition in list(partitions) if partition in self.cursors]
        if not removed:
            return
        # librdkafka would remember the pause when the partition is next assigned.
        self._consumer.resume([cursor.handle for cursor in removed])
        self._consumer.incremental_unassign([cursor.handle for cursor in removed])
        self._note_assignment()

    def restart(self, starts: Mapping[Partition, int]) -> None:
        """Fetch from these offsets. Unlike `seek`, this works whatever state the fetcher is in."""
        cursors = {partition: self.cursors[partition] for partition in starts}
        self.remove(starts)
        for partition, cursor in cursors.items():
            cursor.handle.offset = cursor.position = starts[partition]
            cursor.last_record, cursor.paused, cursor.end_when_drained = -1, False, None
        self._assign(cursors)

    def pause(self, partition: Partition) -> None:
        cursor = self.cursors[partition]
        self._consumer.pause([cursor.handle])
        cursor.paused, cursor.end_when_drained = True, None

    def refetch(self, partitions: Iterable[Partition]) -> None:
        """Start afresh from the present positions. This ends a pause at once, where `resume` takes up to a second."""
        self.restart({partition: self.cursors[partition].position for partition in partitions})

    def fetch(self, limit: int, timeout: float = 0) -> Fetched:
        """What has been prefetched, waiting up to `timeout` only if that is nothing."""
        messages = self._consumer.consume(limit, 0)
        if not messages and timeout > 0 and (first := self._consumer.poll(timeout)) is not None:
            messages = [first, *self._consumer.consume(limit - 1, 0)] if limit > 1 else [first]
        self.drains += len(messages) < limit
        fetched = Fetched()
        drained: dict[Partition, int] = {}
        events = list(compress(count(), map(_ERROR, messages))) if any(map(_ERROR, messages)) else []
        for index in reversed(events):
            event = messages.pop(index)
            partition, error = partition_of(event), event.error()
            assert error is not None
            if error.code() == KafkaError._PARTITION_EOF:
                drained.setdefault(partition, event.offset() or 0)
            elif partition in self.cursors and (trouble := fetch_trouble(error, partition)) is not None:
                fetched.stopped[partition] = trouble
        fetched.count = len(messages)
        for same_topic in [messages] if self._one_topic else (run for _, run in groupby(messages, _TOPIC)):
            for _, same_partition in groupby(same_topic, _PARTITION):
                self._accept(list(same_partition), fetched)
        self.remove(fetched.stopped)
        if messages or drained or any(cursor.lag and not cursor.paused for cursor in self.cursors.values()):
            self._note_positions(fetched, drained)
        return fetched

    def group_metadata(self) -> bytes:
        """That of a consumer outside the group, with which a transaction may commit any partition's offset."""
        metadata: bytes = self._consumer.consumer_group_metadata()
        return metadata

    def behind(self, ends: Mapping[Partition, int]) -> dict[Partition, int]:
        """The position of each partition that is being fetched, and has not reached the given end."""
        return {p: c.position for p, c in self.cursors.items() if not c.paused and c.position < ends.get(p, 0)}

    def close(self) -> None:
        self._consumer.close()

    def _assign(self, cursors: Mapping[Partition, Cursor]) -> None:
        if cursors:
            self._introduce({topic for topic, _ in cursors})
            self._consumer.incremental_assign([cursor.handle for cursor in cursors.values()])
            self.cursors |= cursors
            self._note_assignment()

    def _introduce(self, topics: Iterable[str]) -> None:
        for topic in topics:
            if time.monotonic() >= self._known_until.get(topic, 0):
                if not introduce(self._consumer, topic):
                    return
                self._known_until[topic] = time.monotonic() + _METADATA_SECONDS

    def _accept(self, run: list[Message], fetched: Fetched) -> None:
        partition = partition_of(run[-1])
        if partition in fetched.stopped:
            return  # these may lie beyond a gap
        cursor = self.cursors[partition]
        if not (run := _without_repeats(run, cursor.last_record)):
            return
        cursor.last_record = _OFFSET(run[-1])
        cursor.position = cursor.last_record + 1
        cursor.end_when_drained = None
        fetched.runs.append((partition, run))
        fetched.moved.add(partition)

    def _note_positions(self, fetched: Fetched, drained: Mapping[Partition, int]) -> None:
        """Markers, aborted records and compaction all move a position without a record to show for it."""
        handles = [cursor.handle for cursor in self.cursors.values()]
        positions = self._consumer.position(handles) if handles else []
        for (partition, cursor), reached in zip(self.cursors.items(), positions, strict=True):
            position = max(cursor.position, reached.offset, drained.get(partition, 0))
            if reached.offset < 0 and partition not in drained:
                continue  # nothing fetched since it was assigned, so the cached watermark is from an earlier time
            end = max(position, self._consumer.get_watermark_offsets(cursor.handle, cached=True)[1])
            if (position, end) != (cursor.position, cursor.end) or partition in drained:
                cursor.position, cursor.end = position, end
                fetched.moved.add(partition)
            if drained.get(partition) == position:
                cursor.end_when_drained = end

    def _note_assignment(self) -> None:
        self._one_topic = len({topic for topic, _ in self.cursors}) <= 1


def _without_repeats(run: list[Message], last: int) -> list[Message]:
    """librdkafka has been known to go back unasked, as a leader changes or a partition resumes (its 4261 and 4637)."""
    offsets = list(map(_OFFSET, run))
    if last < offsets[0] and all(map(lt, offsets, offsets[1:])):
        return run
    fresh = []
    for offset, message in zip(offsets, run, strict=True):
        if offset > last:
            fresh.append(message)
            last = offset
    log.warning("Leaving out %d records of %s/%d that came twice.", len(run) - len(fresh), *partition_of(run[0]))
    return fresh

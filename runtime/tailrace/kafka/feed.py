"""A consumer of explicitly assigned partitions that hands over whole runs of records, and knows how far each has come.

Nothing here runs Python code for each record.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import compress, count, groupby
from operator import lt
from typing import cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.errors import TailraceError
from tailrace.kafka.clients import introduce
from tailrace.kafka.trouble import error_of, fetch_trouble
from tailrace.ports import Cursor, Fetched, Partition, partition_of

log = logging.getLogger(__name__)

_ERROR, _TOPIC, _PARTITION = Message.error, Message.topic, Message.partition
_OFFSET = cast(Callable[[Message], int], Message.offset)  # only an event has none

_METADATA_SECONDS = 86_400
_LOOK_AT_ENDS_SECONDS = 0.1  # an open transaction moves a partition's end with no record or event to show for it
_ARRIVAL_SECONDS = 0.01  # librdkafka notes a response's end first, and queues its records once it has parsed them

SETTINGS = {"enable.partition.eof": True, "metadata.max.age.ms": _METADATA_SECONDS * 1000}
"""What a Feed needs of its consumer."""


class Feed:
    def __init__(self, consumer: Consumer, topics: Iterable[str], *, arrival_seconds: float = _ARRIVAL_SECONDS) -> None:
        """`topics` are those that it may be given. Looking one up later would wait behind a fetch.

        `arrival_seconds` is for how long committed records may trail the news that their partition's end has moved.
        """
        self._consumer, self._arrival_seconds = consumer, arrival_seconds
        self.cursors: dict[Partition, Cursor] = {}
        self._handles: dict[Partition, TopicPartition] = {}  # in the same order
        self.drains = 0  # how often everything prefetched has been taken
        self._one_topic = True
        self._known_until: dict[str, float] = {}
        self._stable_ends: dict[Partition, int] = {}  # where Kafka last said that nothing more was committed
        self._expected_by: dict[Partition, float] = {}  # when records beyond that would have come, if committed
        self._looked_at = 0.0
        self._is_out_of_step = False  # the consumer has refused a change that the cursors already show
        self._introduce(topics)

    def add(self, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None:
        self._assign({p: Cursor(start, ends[p], last_record=start - 1) for p, start in starts.items()})

    def remove(self, partitions: Iterable[Partition]) -> None:
        """Also discards whatever was prefetched for them. Partitions that are not assigned are ignored."""
        removed = [partition for partition in list(partitions) if self.cursors.pop(partition, None) is not None]
        if not removed:
            return
        handles = [self._handles.pop(partition) for partition in removed]
        for partition in removed:
            self._stable_ends.pop(partition, None)
            self._expected_by.pop(partition, None)
        with self._changing():
            self._unassign(handles)
        self._note_assignment()

    def restart(self, starts: Mapping[Partition, int]) -> None:
        """Fetch from these offsets. Unlike `seek`, this works whatever state the fetcher is in."""
        cursors = {partition: self.cursors[partition] for partition in starts}
        self.remove(starts)
        for partition, cursor in cursors.items():
            cursor.restart_at(starts[partition])
        self._assign(cursors)

    def pause(self, partition: Partition) -> None:
        cursor = self.cursors[partition]
        with self._changing():
            self._consumer.pause([self._handles[partition]])
        cursor.paused, cursor.end_when_drained = True, None

    def refetch(self, partitions: Iterable[Partition]) -> None:
        """Start afresh from the present positions. This ends a pause at once, where `resume` takes up to a second."""
        self.restart({partition: self.cursors[partition].position for partition in partitions})

    def hand_over(self, partitions: Iterable[Partition], other: "Feed") -> None:
        """The other goes on from their present positions, with the same cursors."""
        cursors = {partition: self.cursors[partition] for partition in partitions}
        self.remove(cursors)
        other._assign(cursors)
        for partition, cursor in cursors.items():
            cursor.last_record, cursor.end_when_drained = cursor.position - 1, None
            if cursor.paused:
                other.pause(partition)

    def fetch(self, limit: int, timeout: float = 0) -> Fetched:
        """What has been prefetched, waiting up to `timeout` only if that is nothing."""
        if self._is_out_of_step:
            self._assign_afresh()
        messages = self._consumer.consume(limit, 0)
        if not messages and timeout > 0 and (first := self._consumer.poll(timeout)) is not None:
            messages = [first, *self._consumer.consume(limit - 1, 0)] if limit > 1 else [first]
        took_all, now = len(messages) < limit, time.monotonic()
        self.drains += took_all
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
        is_due = now >= self._looked_at + _LOOK_AT_ENDS_SECONDS
        if messages or drained or is_due or any(each.fetchable and not each.paused for each in self.cursors.values()):
            self._looked_at = now
            self._note_positions(fetched, drained, took_all=took_all)
        return fetched

    def group_metadata(self) -> bytes:
        """That of a consumer outside the group, with which a transaction may commit any partition's offset."""
        metadata: bytes = self._consumer.consumer_group_metadata()
        return metadata

    def close(self) -> None:
        self._consumer.close()

    def _assign(self, cursors: Mapping[Partition, Cursor]) -> None:
        if cursors:
            self._introduce({topic for topic, _ in cursors})
            handles = {partition: TopicPartition(*partition, cursor.position) for partition, cursor in cursors.items()}
            with self._changing():
                self._consumer.incremental_assign(list(handles.values()))
            self.cursors |= cursors
            self._handles |= handles
            self._note_assignment()

    def _unassign(self, handles: list[TopicPartition]) -> None:
        # librdkafka would remember the pause when the partition is next assigned.
        self._consumer.resume(handles)
        self._consumer.incremental_unassign(handles)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """The next fetch makes up for a change that fails. The caller may be half way through an abort."""
        try:
            yield
        except KafkaException as exception:
            log.warning("A consumer's partitions are assigned afresh, after: %s", error_of(exception).str())
            self._is_out_of_step = True

    def _assign_afresh(self) -> None:
        try:
            if assigned := self._consumer.assignment():
                self._unassign(assigned)
            if self.cursors:
                self._consumer.incremental_assign([TopicPartition(*p, at.position) for p, at in self.cursors.items()])
            if paused := [self._handles[partition] for partition, cursor in self.cursors.items() if cursor.paused]:
                self._consumer.pause(paused)
        except KafkaException as exception:
            raise TailraceError(f"a Kafka consumer refuses its partitions: {error_of(exception).str()}") from None
        self._is_out_of_step = False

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
        fetched.moved[partition] = None

    def _note_positions(self, fetched: Fetched, drained: Mapping[Partition, int], *, took_all: bool) -> None:
        """Markers, aborted records and compaction all move a position without a record to show for it."""
        handles = list(self._handles.values())
        positions = self._consumer.position(handles) if handles else []
        for (partition, cursor), reached in zip(self.cursors.items(), positions, strict=True):
            position = max(cursor.position, reached.offset, drained.get(partition, 0))
            if partition in drained:
                self._stable_ends[partition] = drained[partition]
                self._expected_by.pop(partition, None)
            elif reached.offset < 0 and partition not in self._stable_ends:
                continue  # nothing fetched since it was assigned, so the cached watermark is from an earlier time
            end = max(position, self._consumer.get_watermark_offsets(self._handles[partition], cached=True)[1])
            if (position, end) != (cursor.position, cursor.end) or partition in drained:
                cursor.position, cursor.end = position, end
                fetched.moved[partition] = None
            if drained.get(partition) == position:
                cursor.end_when_drained = end
            elif took_all and cursor.fetchable and self._has_found_nothing(partition, cursor):
                cursor.end_when_drained = end
                fetched.moved[partition] = None

    def _has_found_nothing(self, partition: Partition, cursor: Cursor) -> bool:
        """Whether the end has moved on and brought no record. Kafka reports each last stable offset only once."""
        if cursor.paused or self._stable_ends.get(partition) != cursor.position:
            return False
        return self._looked_at >= self._expected_by.setdefault(partition, self._looked_at + self._arrival_seconds)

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

"""Where tasks write: normally straight to the producer, with no Python in between.

A broker rejects a whole batch, long after `produce` returned, so nobody knows which input was to blame. To find out,
the worker aborts and replays *carefully*: each record is sent alone. The one that is rejected is remembered, and on
the next replay it raises from `produce`, where its task can apply `on_error` to the right input.
"""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from tailrace.engine.rejections import RecordRejected, remedy_for
from tailrace.ports import AbortNeeded, KafkaTrouble, Partition, Producer, Send, TransactionFailed


class RecordCollector:
    """Lasts as long as its producer. `known_topics` are those that the topology names: no record is blamed for one."""

    produce: Send
    log: Send

    def __init__(
        self,
        producer: Producer,
        known_topics: Collection[str],
        partitions: Callable[[str], int],
        wall_ms: Callable[[], int],
    ) -> None:
        self.producer = producer
        self.partitions = partitions
        self._known_topics = known_topics
        self._wall_ms = wall_ms
        self._rejected: dict[tuple[object, ...], tuple[str, str | None]] = {}
        self._too_far_ahead: dict[tuple[object, ...], int] = {}
        self.send_freely()

    def send_carefully(self, until: Mapping[Partition, int]) -> None:
        """`until` is how far the inputs had been read. This takes effect for a task at its next rollback."""
        self.careful_until: Mapping[Partition, int] | None = until
        self.produce = partial(self._send_alone, self.producer.send_output)
        self.log = partial(self._send_alone, self.producer.send_internal)

    def send_freely(self) -> None:
        """This too takes effect for a task at its next rollback."""
        self.careful_until = None
        self.produce, self.log = self.producer.send_output, self.producer.send_internal
        self._rejected.clear()
        self._too_far_ahead.clear()

    def is_broken(self, error: Exception) -> bool:
        """Whether an exception from `produce` or `log` is about the transaction, and not about the record."""
        return isinstance(error, TransactionFailed | KafkaTrouble) or self.producer.is_broken(error)

    def _send_alone(self, send: Send, *arguments: Any) -> None:
        topic, value, key, partition, _, _, timestamp, headers = arguments
        # A record is known by its value's size, since the value itself may differ from one replay to the next.
        header_bytes = sum(len(name) + len(data or b"") for name, data in headers or ())
        record = (topic, key, None if value is None else len(value), header_bytes)
        # A step that dates its results by the wall clock gives a later time on each replay, which is no better.
        dated = min(timestamp, self._too_far_ahead.get(record, timestamp))
        marks = {
            "topic": (topic,),
            "partition": (topic, partition),
            "record": record,
            "timestamp": (*record, dated),
        }
        for mark in marks.values():
            if mark in self._rejected:
                answer, remedy = self._rejected[mark]
                raise RecordRejected(f"Kafka rejected a record for topic {topic}: {answer}", remedy)
        try:
            self.producer.send_alone(send, *arguments)
        except AbortNeeded as failure:
            waited_out = failure.rejection in ("topic", "partition") and topic in self._known_topics
            if failure.rejection in marks and not waited_out:
                size = len(key or b"") + len(value or b"") + header_bytes
                self._rejected[marks[failure.rejection]] = str(failure), remedy_for(failure, key, size)
                if failure.rejection == "timestamp" and timestamp > self._wall_ms():
                    self._too_far_ahead[record] = timestamp
            raise

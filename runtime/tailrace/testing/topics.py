"""The two ends of a topology under test."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from tailrace.processors.context import ANY_PARTITION
from tailrace.records import Headers, Record
from tailrace.serdes.codec import Codec
from tailrace.testing.memory import MemoryCluster
from tailrace.testing.memory.log import Message
from tailrace.testing.stepping import SoleWorker
from tailrace.times import instant_ms


class InputTopic:
    def __init__(self, topic: str, codecs: tuple[Codec, Codec], worker: SoleWorker) -> None:
        self._topic, self._codecs, self._worker = topic, codecs, worker

    def pipe(
        self,
        key: Any,
        value: Any,
        timestamp: int | datetime | None = None,
        headers: Headers | Mapping[str, bytes | None] | None = None,
        partition: int | None = None,
    ) -> None:
        """Processes one record and commits. Bytes go in unencoded, and the timestamp is by default the wall clock."""
        self.write(key, value, timestamp, headers, partition)
        self._worker.settle()

    def write(
        self,
        key: Any,
        value: Any,
        timestamp: int | datetime | None = None,
        headers: Headers | Mapping[str, bytes | None] | None = None,
        partition: int | None = None,
    ) -> None:
        """As `pipe`, but the record waits in the topic for `driver.process()`, or for the next `pipe`."""
        worker, (keys, values) = self._worker, self._codecs
        if partition is not None and not 0 <= partition < worker.partitions(self._topic):
            raise ValueError(f"{self._topic} has no partition {partition}: see the driver's partitions=")
        worker.ensure_topic(self._topic)
        worker.cluster.write(
            self._topic,
            key if isinstance(key, bytes) else keys.encode(key),
            value if isinstance(value, bytes) else values.encode(value),
            None if timestamp is None else instant_ms(timestamp),
            list(headers.items()) if isinstance(headers, Mapping) else headers,
            ANY_PARTITION if partition is None else partition,
        )


class OutputTopic:
    def __init__(
        self, topic: str, codecs: Callable[[], tuple[Codec, Codec]], cluster: MemoryCluster, positions: dict[str, int]
    ) -> None:
        self._topic, self._codecs, self._cluster, self._positions = topic, codecs, cluster, positions

    def read(self, raw: bool = False) -> list[Record[Any, Any]]:
        """The committed records since the last read: decoded, or as bytes if `raw`."""
        return [record for _, record in self.read_with_partitions(raw)]

    def read_with_partitions(self, raw: bool = False) -> list[tuple[int, Record[Any, Any]]]:
        topic = self._cluster.topics.get(self._topic)
        written = [] if topic is None else topic.history
        codecs = None if raw else self._codecs()
        unread = written[self._positions.get(self._topic, 0) :]
        records = [(message.partition(), _record(message, codecs)) for message in unread]
        self._positions[self._topic] = len(written)
        return records


def _record(message: Message, codecs: tuple[Codec, Codec] | None) -> Record[Any, Any]:
    key, value = message.key(), message.value()
    if codecs is not None:
        key, value = codecs[0].decode(key), codecs[1].decode(value)
    return Record(key, value, message.timestamp()[1], message.headers() or [])

"""The driver's stand-in for Kafka: partitioned topics in memory, written in transactions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from tailrace.errors import ProcessingError
from tailrace.partitioner import partition_of
from tailrace.processors.context import ANY_PARTITION
from tailrace.records import Headers

_CREATE_TIME = 1


class Message:
    """Answers as the consumer's messages do."""

    __slots__ = ("_headers", "_key", "_offset", "_timestamp", "_value", "partition", "topic")

    def __init__(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        timestamp: int,
        headers: Headers | None,
    ) -> None:
        self.topic, self.partition = topic, partition
        self._key, self._value, self._timestamp, self._offset = key, value, timestamp, -1
        self._headers = [(name, _header_bytes(name, data)) for name, data in headers or ()]

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return _CREATE_TIME, self._timestamp

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        return list(self._headers) or None


def _header_bytes(name: str, data: object) -> bytes | None:
    if data is None or isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode()
    raise ProcessingError(f"the value of header {name!r} must be bytes, text or None, not {type(data).__name__}")


class MemoryLog:
    """It is a task's `Output`. Nothing that is produced can be read until it is committed."""

    def __init__(self, counts: Mapping[str, int], default_count: int, largest_record: int) -> None:
        self.topics: dict[str, list[Message]] = defaultdict(list)
        """Each topic's messages in the order that they were written, whatever their partitions."""
        self.counts = dict(counts)
        self._default_count = default_count
        self._largest_record = largest_record
        self._partitions: dict[tuple[str, int], list[Message]] = defaultdict(list)
        self._open: list[tuple[Message, Callable[[None, Message], None] | None]] = []
        self._spread = count()

    def partitions(self, topic: str) -> int:
        return self.counts.get(topic, self._default_count)

    def is_broken(self, error: Exception) -> bool:
        return False

    def produce(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int,
        callback: Callable[[None, Message], None] | None,
        _on_delivery: Any,
        timestamp: int,
        headers: Headers | None,
    ) -> None:
        assert headers is None or isinstance(headers, list), "the real producer takes no other sequence"
        size = len(key or b"") + len(value or b"")
        if size > self._largest_record:
            raise ProcessingError(f"a record of {size:,} bytes is over the limit of {self._largest_record:,}")
        self._open.append((self.message(topic, partition, key, value, timestamp, headers), callback))

    log = produce

    def message(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        timestamp: int,
        headers: Headers | None,
    ) -> Message:
        if partition == ANY_PARTITION:
            partitions = self.partitions(topic)
            partition = next(self._spread) % partitions if key is None else partition_of(key, partitions)
        return Message(topic, partition, key, value, timestamp, headers)

    def append(self, message: Message) -> None:
        partition = self._partitions[message.topic, message.partition]
        message._offset = len(partition)
        partition.append(message)
        self.topics[message.topic].append(message)

    def commit(self) -> list[Message]:
        written, self._open = self._open, []
        for message, callback in written:
            self.append(message)
            if callback is not None:
                callback(None, message)
        return [message for message, _ in written]

    def abort(self) -> None:
        self._open.clear()

    def read(self, topic: str, partition: int, start: int = 0) -> list[Message]:
        return self._partitions[topic, partition][start:]

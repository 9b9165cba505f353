"""The two ends of a topology under test."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from tailrace.processors.context import ANY_PARTITION
from tailrace.records import Headers, Record
from tailrace.serdes.codec import Codec
from tailrace.testing.log import MemoryLog, Message
from tailrace.times import instant_ms

if TYPE_CHECKING:
    from tailrace.testing.runner import Runner


class InputTopic:
    def __init__(self, topic: str, codecs: tuple[Codec, Codec], runner: Runner) -> None:
        self._topic, self._codecs, self._runner = topic, codecs, runner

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
        self._runner.settle()

    def write(
        self,
        key: Any,
        value: Any,
        timestamp: int | datetime | None = None,
        headers: Headers | Mapping[str, bytes | None] | None = None,
        partition: int | None = None,
    ) -> None:
        """As `pipe`, but the record waits in the topic for `driver.process()`, or for the next `pipe`."""
        runner, (keys, values) = self._runner, self._codecs
        if partition is not None and not 0 <= partition < runner.log.partitions(self._topic):
            raise ValueError(f"{self._topic} has no partition {partition}: see the driver's partitions=")
        message = runner.log.message(
            self._topic,
            ANY_PARTITION if partition is None else partition,
            key if isinstance(key, bytes) else keys.encode(key),
            value if isinstance(value, bytes) else values.encode(value),
            runner.now if timestamp is None else instant_ms(timestamp),
            list(headers.items()) if isinstance(headers, Mapping) else headers,
        )
        runner.write(message)


class OutputTopic:
    def __init__(
        self, topic: str, codecs: Callable[[], tuple[Codec, Codec]], log: MemoryLog, positions: dict[str, int]
    ) -> None:
        self._topic, self._codecs, self._log, self._positions = topic, codecs, log, positions

    def read(self, raw: bool = False) -> list[Record[Any, Any]]:
        """The committed records since the last read: decoded, or as bytes if `raw`."""
        return [record for _, record in self.read_with_partitions(raw)]

    def read_with_partitions(self, raw: bool = False) -> list[tuple[int, Record[Any, Any]]]:
        written = self._log.topics[self._topic]
        codecs = None if raw else self._codecs()
        unread = written[self._positions.get(self._topic, 0) :]
        records = [(message.partition, _record(message, codecs)) for message in unread]
        self._positions[self._topic] = len(written)
        return records


def _record(message: Message, codecs: tuple[Codec, Codec] | None) -> Record[Any, Any]:
    key, value = message.key(), message.value()
    if codecs is not None:
        key, value = codecs[0].decode(key), codecs[1].decode(value)
    return Record(key, value, message.timestamp()[1], message.headers() or [])

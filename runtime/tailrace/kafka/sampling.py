"""Look into topics from a worker's background thread, within a time limit."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients, introduce
from tailrace.kafka.records import partition_of
from tailrace.kafka.trouble import trouble_with, unreachable

_TIME_LIMIT = 30.0


def read_committed(
    clients: Clients, admin: Admin, topics: Iterable[str], *, last: int | None = None
) -> Iterator[Message]:
    """The committed records: all, or those in each partition's `last` offsets."""
    partitions = [(name, n) for name, topic in admin.describe(topics).items() for n in range(topic.partitions)]
    starts, ends = admin.start_offsets(partitions), admin.end_offsets(partitions, stable=True)
    unread = {partition for partition in partitions if starts[partition] < ends[partition]}
    if not unread:
        return
    deadline = time.monotonic() + _TIME_LIMIT
    with closing(
        clients.consumer("restore", {"enable.partition.eof": True, "auto.offset.reset": "earliest"})
    ) as reader:
        for topic in {topic for topic, _ in unread}:
            introduce(reader, topic)
        reader.assign([TopicPartition(*p, max(starts[p], 0 if last is None else ends[p] - last)) for p in unread])
        while unread:
            if time.monotonic() > deadline:
                raise unreachable(clients.config.bootstrap_servers, "could not read a sample of the changelogs")
            for message in reader.consume(1000, 0.02):
                partition, error = partition_of(message), message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise trouble_with(clients, KafkaException(error), f"read topic {partition[0]}")
                if error is not None or (message.offset() or 0) >= ends[partition]:
                    unread.discard(partition)
                else:
                    yield message

"""Look into topics from a background thread or a command."""

import threading
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from itertools import groupby

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.kafka.clients import Clients, introduce
from tailrace.kafka.trouble import unreachable
from tailrace.kafka.two_feeds import NARROW, Packing
from tailrace.ports import Partition, partition_of

_LONGEST_SILENCE = 30.0
_SHORT_RANGE = 100  # offsets
_SETTINGS: dict[str, object] = {"enable.partition.eof": True, "auto.offset.reset": "earliest"}
_SMALL_FETCHES: dict[str, object] = {"max.partition.fetch.bytes": 16 << 10}
"""The usual megabyte unpacks to tens of thousands of records. A batch that is larger than this still comes whole."""


def read_ranges(
    clients: Clients, ranges: Mapping[Partition, tuple[int, int]], cancelled: threading.Event | None = None
) -> Generator[Message, None, None]:
    """The committed records from each partition's first offset up to its second."""
    unread = {partition: (start, end) for partition, (start, end) in ranges.items() if start < end}
    # Fetches stay narrow, as `two_feeds` explains, until every topic that is left is known not to pack tightly.
    packings: dict[str, Packing] = {}
    with closing(_read(clients, NARROW, unread, cancelled)) as batches:
        for batch in batches:
            yield from batch
            for (topic, _), run in groupby(batch, partition_of):
                packings.setdefault(topic, Packing()).observe(list(run), time.monotonic())
            if all(topic in packings and not packings[topic].is_tight for topic, _ in unread):
                break
    is_short = all(end - start <= _SHORT_RANGE for start, end in unread.values())
    with closing(_read(clients, _SMALL_FETCHES if is_short else {}, unread, cancelled)) as batches:
        for batch in batches:
            yield from batch


def _read(
    clients: Clients,
    settings: Mapping[str, object],
    unread: dict[Partition, tuple[int, int]],
    cancelled: threading.Event | None,
) -> Generator[list[Message], None, None]:
    """Takes each batch out of `unread` as it gives it."""
    if not unread:
        return
    with closing(clients.consumer("restore", {**_SETTINGS, **settings})) as reader:
        for topic in {topic for topic, _ in unread}:
            introduce(reader, topic)
        reader.assign([TopicPartition(*partition, start) for partition, (start, _) in unread.items()])
        heard_at = time.monotonic()
        while unread:
            if time.monotonic() > heard_at + _LONGEST_SILENCE or (cancelled is not None and cancelled.is_set()):
                raise unreachable(clients.config.bootstrap_servers, f"could not read {min(unread)[0]}")
            batch = []
            for message in (messages := _next_messages(reader)):
                partition, error, offset = partition_of(message), message.error(), message.offset() or 0
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise clients.trouble_with(KafkaException(error), f"read topic {partition[0]}")
                if partition not in unread:
                    continue
                if error is None and offset < (end := unread[partition][1]):
                    batch.append(message)
                    unread[partition] = offset + 1, end
                if error is not None or offset + 1 >= unread[partition][1]:
                    del unread[partition]
                    reader.pause([TopicPartition(*partition)])  # or it is fetched until the others have ended too
            yield batch
            heard_at = time.monotonic() if messages else heard_at


def _next_messages(reader: Consumer) -> list[Message]:
    """`consume` waits out its whole timeout unless its batch is full, so only `poll` is let wait."""
    if messages := reader.consume(1000, 0):
        return messages
    return [] if (message := reader.poll(0.02)) is None else [message]

"""What the parts of a move share: where each key is to go, and the way to read and write."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from tempfile import NamedTemporaryFile
from typing import Any

from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.key_survey import KeySurvey
from tailrace.errors import TailraceError
from tailrace.ports import Admin, Committed, Kafka, Message, Partition, Producer
from tailrace.records import Headers
from tailrace.serdes.subscriptions import Subscription
from tailrace.topology import Blueprint
from tailrace.topology.key_groups import Keyed, KeyGroup, left_keys

ROWS_PER_TRANSACTION = 20_000
_QUEUED_RECORDS = 5000


class Obstacle(TailraceError):
    """The move would lose or repeat something, so a person must decide."""


class NotYet(Exception):
    """The last transaction of a task has yet to show in a topic."""


@dataclass
class Move:
    """Without a `producer` it writes nothing, and only raises the obstacles that there are."""

    kafka: Kafka
    admin: Admin
    blueprint: Blueprint
    setup: Setup
    survey: KeySurvey
    cancelled: threading.Event
    producer: Producer | None = None
    group_metadata: bytes = b""
    _codecs: dict[str, Any] = field(default_factory=dict)

    def partitions(self, topic: str) -> list[Partition]:
        return [(topic, number) for number in range(self.setup.partitioning.topics[topic])]

    def committed(self, topic: str) -> dict[Partition, Committed]:
        group = self.blueprint.application_id
        return self.admin.committed(group, self.partitions(topic), stable=self.producer is not None)

    def spans(self, topic: str) -> dict[Partition, tuple[int, int]]:
        partitions = self.partitions(topic)
        starts, ends = self.admin.start_offsets(partitions), self.admin.end_offsets(partitions, stable=True)
        is_ours = topic in self.blueprint.internal_topics
        if self.producer is not None and is_ours and ends != self.admin.end_offsets(partitions):
            raise NotYet
        return {partition: (starts[partition], ends[partition]) for partition in partitions}

    def read(self, spans: Mapping[Partition, tuple[int, int]]) -> Iterator[Message]:
        return self.kafka.read_ranges(spans, self.cancelled)

    def home(self, group: KeyGroup | None, key: Any, present: int) -> int:
        if group is None or key is None:
            return present
        return group.place(self.setup.keys.partitioner(group))(key, self.setup.partitioning.topics[group.ours[0]])

    def subscription(self, keyed: Keyed, old: Subscription) -> Subscription:
        """With its left row's key as that is now spelt, and the partition that the row is now in."""
        assert keyed.join is not None
        if keyed.join.store not in self._codecs:
            self._codecs[keyed.join.store] = left_keys(self.blueprint, keyed.join)
        keys = self._codecs[keyed.join.store]
        key = keys.decode(old.key)
        partition = old.partition if keyed.left is None else self.home(keyed.left, key, 0)
        return old._replace(key=keys.encode_present(key), partition=partition)

    def refuse(self, reason: str, remedy: str) -> None:
        """Returns only if state loss is allowed."""
        if not self.kafka.config.allow_state_loss:
            raise Obstacle(f"Keys must move so that equal ones meet, but {reason}. Nothing is lost so far. {remedy}")

    def send(
        self, partition: Partition, key: bytes | None, value: bytes | None, timestamp: int, headers: Headers | None
    ) -> None:
        if self.producer is not None:
            # librdkafka takes a timestamp of 0 to mean "now".
            self.producer.send_internal(partition[0], value, key, partition[1], None, None, timestamp or 1, headers)
            self.producer.wait_for_queue(_QUEUED_RECORDS)

    def commit(self, offsets: Mapping[Partition, Committed] | None = None) -> None:
        if self.producer is not None:
            self.producer.commit(offsets or {}, self.group_metadata)

    @contextmanager
    def scratch(self) -> Iterator[sqlite3.Connection]:
        """A database on the state's disk, since a topic need not fit in memory."""
        parent = self.kafka.config.state_dir
        try:
            with (
                NamedTemporaryFile(prefix=".move-", dir=parent) as file,
                closing(sqlite3.connect(file.name)) as database,
            ):
                database.execute("PRAGMA journal_mode = OFF")
                database.execute("PRAGMA synchronous = OFF")
                file.close()  # which takes its name away, so that a kill leaves nothing behind
                yield database
        except (sqlite3.Error, OSError) as error:
            raise Obstacle(f"Keys must move, which needs room for a copy of one store in {parent}: {error}.") from None

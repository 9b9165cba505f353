"""What the brokers hold: topics, transactions, offsets and groups.

A broker's timers are methods here. Retention, compaction and the timeout of transactions act only when called.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from tailrace.partitioner import partition_of
from tailrace.ports import Committed, Partition
from tailrace.processors.context import ANY_PARTITION
from tailrace.records import Headers
from tailrace.testing.memory.group import Group
from tailrace.testing.memory.log import Message, PartitionLog
from tailrace.testing.memory.system import SimulatedClock
from tailrace.times import DAY_MS

_DEFAULT_SETTINGS = {
    "cleanup.policy": "delete",
    "retention.ms": str(7 * DAY_MS),
    "retention.bytes": "-1",
    "delete.retention.ms": str(DAY_MS),
    "message.timestamp.type": "CreateTime",
}


@dataclass(eq=False)
class Topic:
    id: str
    settings: dict[str, str]
    logs: list[PartitionLog]
    history: list[Message] = field(default_factory=list)
    """Every record that was ever committed to it, in that order, whatever has been deleted since."""


class Transaction:
    """One producer's hold on a transactional id, with whatever it has written since its last commit."""

    def __init__(self, cluster: MemoryCluster, timeout: float) -> None:
        self.fenced = False
        self.offsets: dict[tuple[str, Partition], Committed] = {}
        """By group and partition."""
        self._cluster, self._timeout = cluster, timeout
        self._written: list[tuple[Topic, Message]] = []
        self._began_at: float | None = None

    @property
    def is_open(self) -> bool:
        return self._began_at is not None

    @property
    def has_timed_out(self) -> bool:
        return self._began_at is not None and self._cluster.clock.monotonic() > self._began_at + self._timeout

    def add(self, topic: Topic, message: Message) -> None:
        self._begin()
        self._written.append((topic, message))

    def add_offsets(self, group: str, offsets: Mapping[Partition, Committed]) -> None:
        self._begin()
        self.offsets |= {(group, partition): committed for partition, committed in offsets.items()}

    def end(self, *, commit: bool) -> None:
        for log in {topic.logs[message.partition()] for topic, message in self._written}:
            log.end_transaction(self, commit=commit)
        if commit:
            for topic, message in self._written:
                topic.history.append(message)
            for (group, partition), committed in self.offsets.items():
                if partition[0] in self._cluster.topics:
                    self._cluster.offsets[group][partition] = committed
        self._written, self.offsets, self._began_at = [], {}, None

    def fence(self) -> None:
        self.end(commit=False)
        self.fenced = True

    def _begin(self) -> None:
        if self._began_at is None:
            self._began_at = self._cluster.clock.monotonic()


class MemoryCluster:
    def __init__(self, clock: SimulatedClock | None = None) -> None:
        self.clock = clock or SimulatedClock()
        self.topics: dict[str, Topic] = {}
        self.offsets: defaultdict[str, dict[Partition, Committed]] = defaultdict(dict)
        """By group."""
        self.groups: defaultdict[str, Group] = defaultdict(lambda: Group(self.clock))
        self.transactions: dict[str, Transaction] = {}
        """By transactional id."""
        self._creations: Counter[str] = Counter()
        self._spread, self._ids = count(), count(1)

    def new_id(self) -> str:
        """In place of a random one."""
        return f"{next(self._ids):012x}"

    # Topics

    def create_topic(self, name: str, partitions: int = 1, settings: Mapping[str, str] | None = None) -> Topic:
        """One that exists is left as it is."""
        if name not in self.topics:
            self._creations[name] += 1
            logs = [PartitionLog() for _ in range(partitions)]
            self.topics[name] = Topic(
                f"{name}#{self._creations[name]}", {**_DEFAULT_SETTINGS, **(settings or {})}, logs
            )
        return self.topics[name]

    def delete_topic(self, name: str) -> None:
        self.topics.pop(name, None)
        for offsets in self.offsets.values():
            for partition in [partition for partition in offsets if partition[0] == name]:
                del offsets[partition]

    def log(self, partition: Partition) -> PartitionLog | None:
        topic = self.topics.get(partition[0])
        return topic.logs[partition[1]] if topic is not None and 0 <= partition[1] < len(topic.logs) else None

    def write(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        timestamp: int | None = None,
        headers: Headers | None = None,
        partition: int = ANY_PARTITION,
        transaction: Transaction | None = None,
    ) -> Message:
        """Keys are placed as by Java's producer, and records without one go to each partition in turn."""
        target = self.topics[topic]
        if partition == ANY_PARTITION:
            partitions = len(target.logs)
            partition = next(self._spread) % partitions if key is None else partition_of(key, partitions)
        dated_by_broker = target.settings["message.timestamp.type"] == "LogAppendTime"
        if timestamp is None or dated_by_broker:
            timestamp = self.clock.wall_ms()
        log = target.logs[partition]
        message = Message(topic, partition, key, value, timestamp, headers, log.end, dated_by_broker=dated_by_broker)
        log.append(message, transaction)
        if transaction is None:
            target.history.append(message)
        else:
            transaction.add(target, message)
        return message

    def apply_retention(self) -> None:
        for topic in self.topics.values():
            retention_ms = int(topic.settings["retention.ms"])
            if "delete" in topic.settings["cleanup.policy"] and retention_ms >= 0:
                for log in topic.logs:
                    log.delete_older_than(self.clock.wall_ms() - retention_ms)

    def compact(self) -> None:
        for topic in self.topics.values():
            if "compact" in topic.settings["cleanup.policy"]:
                for log in topic.logs:
                    log.compact(self.clock.wall_ms(), int(topic.settings["delete.retention.ms"]))

    # Transactions

    def take_over(self, transactional_id: str, timeout: float = 60.0) -> Transaction:
        """Fences whoever had the id, and aborts their open transaction."""
        if (before := self.transactions.get(transactional_id)) is not None:
            before.fence()
        transaction = self.transactions[transactional_id] = Transaction(self, timeout)
        return transaction

    def expire_transactions(self) -> None:
        """To its producer, a transaction that has timed out looks like being fenced."""
        for transaction in self.transactions.values():
            if transaction.has_timed_out:
                transaction.fence()

    def has_open_offset(self, group: str, partition: Partition) -> bool:
        return any((group, partition) in transaction.offsets for transaction in self.transactions.values())

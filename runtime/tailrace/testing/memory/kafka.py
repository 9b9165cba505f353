"""The engine's port to Kafka, in memory."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from threading import Event

from tailrace.config import Config, Role
from tailrace.ports import Admin, Committed, Partition, Superseded, plan_topic
from tailrace.testing.memory.admin import MemoryAdmin
from tailrace.testing.memory.cluster import MemoryCluster
from tailrace.testing.memory.faults import Faults
from tailrace.testing.memory.log import Message
from tailrace.testing.memory.producer import MemoryProducer
from tailrace.testing.memory.source import MemorySource

_PLAN_KEY = b"plan"


class MemoryKafka:
    rejections = 0

    def __init__(self, cluster: MemoryCluster, config: Config, faults: Faults | None = None) -> None:
        self.config = config
        self._cluster, self._faults = cluster, faults or Faults()

    def admin(self, *, timeout: float = 30, cancelled: Event | None = None) -> MemoryAdmin:
        return MemoryAdmin(self._cluster, self._faults)

    def source(self, role: Role, topics: Iterable[str]) -> MemorySource:
        return MemorySource(self._cluster, self.config.application_id, self._faults)

    def producer(self, transactional_id: str, keep_waiting: Callable[[], bool]) -> MemoryProducer:
        return MemoryProducer(self._cluster, self.config, transactional_id, self._faults)

    def outcome_of(self, error: Exception) -> None:
        """These clients raise nothing in terms of their own."""

    def fence(self, transactional_ids: Collection[str], cancelled: Event) -> None:
        for transactional_id in transactional_ids:
            self._cluster.take_over(transactional_id)

    def read_ranges(
        self, ranges: Mapping[Partition, tuple[int, int]], cancelled: Event | None = None
    ) -> Generator[Message, None, None]:
        for partition, (start, end) in sorted(ranges.items()):
            if (log := self._cluster.log(partition)) is not None:
                yield from (message for message in log.read(start) if message.offset() < end)

    def plan_reader(self, admin: Admin, cancelled: Event, topic: str | None = None) -> "_PlanReader":
        return _PlanReader(self, admin, topic or plan_topic(self.config).name)

    def plan_writer(self, cancelled: Event) -> "_PlanWriter":
        return _PlanWriter(self._cluster, self.config, self._faults)


class _PlanReader:
    def __init__(self, kafka: MemoryKafka, admin: Admin, topic: str) -> None:
        self.group_metadata = kafka.config.application_id.encode()
        self._kafka, self._admin, self._partition = kafka, admin, (topic, 0)

    def latest(self, *, stable: bool) -> bytes | None:
        """A write is never under way here, so `stable` changes nothing."""
        end = self._admin.end_offsets([self._partition])[self._partition]
        messages = self._kafka.read_ranges({self._partition: (0, end)})
        return {message.key(): message.value() for message in messages}.get(_PLAN_KEY)

    def close(self) -> None:
        """It holds nothing open."""


class _PlanWriter:
    def __init__(self, cluster: MemoryCluster, config: Config, faults: Faults) -> None:
        self._cluster, self._faults, self._topic = cluster, faults, plan_topic(config).name
        self._transaction = cluster.take_over(f"{config.application_id}-leader")

    def write(self, plan: bytes, offsets: Mapping[Partition, Committed], group_metadata: bytes) -> None:
        self._faults.at("write plan")
        if self._transaction.fenced:
            raise Superseded("the writer has been fenced")
        self._cluster.write(self._topic, _PLAN_KEY, plan, partition=0, transaction=self._transaction)
        self._transaction.add_offsets(group_metadata.decode(), offsets)
        self._transaction.end(commit=True)
        self._faults.at("plan written")

"""The engine's port to Kafka, on confluent-kafka."""

import gc
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from threading import Event

from confluent_kafka import KafkaException

from tailrace import ports
from tailrace.config import Config, Role
from tailrace.kafka import feed
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.fencing import fence
from tailrace.kafka.incarnation import Incarnation, outcome_of
from tailrace.kafka.plan_log import PlanReader, PlanWriter
from tailrace.kafka.sampling import read_ranges
from tailrace.kafka.two_feeds import NARROW, NARROW_ARRIVAL_SECONDS, TwoFeeds
from tailrace.ports import AbortNeeded, Message, Partition, TransactionFailed, plan_topic


class ConfluentKafka:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.clients = Clients(config)
        self._has_opened_producer = False

    @property
    def rejections(self) -> int:
        return self.clients.rejections

    def admin(self, *, timeout: float = 30, cancelled: Event | None = None) -> Admin:
        return Admin(self.clients, timeout=timeout, cancelled=cancelled)

    def source(self, role: Role, topics: Iterable[str]) -> TwoFeeds:
        def open_narrow() -> feed.Feed:
            consumer = self.clients.consumer(role, feed.SETTINGS | NARROW)
            return feed.Feed(consumer, (), arrival_seconds=NARROW_ARRIVAL_SECONDS)

        return TwoFeeds(feed.Feed(self.clients.consumer(role, feed.SETTINGS), topics), open_narrow)

    def producer(self, transactional_id: str, keep_waiting: Callable[[], bool]) -> Incarnation:
        if self._has_opened_producer:
            gc.collect()  # the last producer keeps its threads and connections until it is collected
        self._has_opened_producer = True
        incarnation = Incarnation(self.clients, transactional_id, keep_waiting)
        try:
            incarnation.open(plan_topic(self.config).name)
        except AbortNeeded as failure:
            raise failure.as_lost() from None
        return incarnation

    def outcome_of(self, error: Exception) -> TransactionFailed | None:
        return outcome_of(error) if isinstance(error, KafkaException) else None

    def fence(self, transactional_ids: Collection[str], cancelled: Event) -> None:
        fence(self.clients, transactional_ids, cancelled)

    def read_ranges(
        self, ranges: Mapping[Partition, tuple[int, int]], cancelled: Event | None = None
    ) -> Generator[Message, None, None]:
        return read_ranges(self.clients, ranges, cancelled)

    def plan_reader(self, admin: ports.Admin, cancelled: Event, topic: str | None = None) -> PlanReader:
        return PlanReader(self.clients, admin, cancelled, topic=topic)

    def plan_writer(self, cancelled: Event) -> PlanWriter:
        return PlanWriter(self.clients, cancelled)

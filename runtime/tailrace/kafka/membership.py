"""The consumer group, which tells who is alive and picks a leader: whoever is given the plan's partition."""

import threading
import time
from collections.abc import Callable

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition

from tailrace.kafka.clients import Clients
from tailrace.ports import KafkaTrouble, plan_topic
from tailrace.spec.status import Reason

# A member learns of a rebalance only from a heartbeat's answer, so this is part of every change of leader.
HEARTBEAT_INTERVAL_MS = 100
_TIME_LIMIT = 5.0


class Displaced(Exception):
    """Another consumer has joined under this member's id."""


class Membership:
    """A static member. `on_rebalance` is called, from `poll`, with whether it now holds the plan's partition."""

    def __init__(self, clients: Clients, worker: str, on_rebalance: Callable[[bool], None]) -> None:
        config = clients.config
        self._clients = clients
        self._on_rebalance = on_rebalance
        self._holding = False
        self.joined = False
        self._consumer = clients.consumer(
            "member",
            {
                "group.instance.id": worker,
                "group.protocol": "classic",
                # The leader keeps its partition, and so goes on leading, while others come and go.
                "partition.assignment.strategy": "cooperative-sticky",
                "heartbeat.interval.ms": config.heartbeat_interval_ms or HEARTBEAT_INTERVAL_MS,
                "auto.offset.reset": "latest",
            },
        )
        topics = [plan_topic(config).name]
        self._consumer.subscribe(topics, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._revoked)

    def poll(self, timeout: float) -> None:
        try:
            # librdkafka sends a heartbeat only when its main thread wakes, by itself twice a second. This wakes it.
            self._consumer.memberid()
            message = self._consumer.poll(timeout)
            error = None if message is None else message.error()
        except KafkaException as exception:
            error = exception.args[0]
        if error is None or error.code() == KafkaError._MAX_POLL_EXCEEDED:
            return
        if error.fatal() or error.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
            raise Displaced(error.str())
        group = self._clients.config.application_id
        if error.code() in (KafkaError.INCONSISTENT_GROUP_PROTOCOL, KafkaError.GROUP_ID_NOT_FOUND):
            raise KafkaTrouble(
                Reason.APPLICATION_ID_IN_USE,
                f"Group {group} has members of another kind, such as a Java Kafka Streams application. Stop it: this "
                "application starts once they have left or timed out.",
            )
        if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
            raise KafkaTrouble(
                Reason.INVALID_CONFIG,
                f"The brokers do not allow a session.timeout.ms of {self._clients.config.session_timeout_ms}. Choose "
                "one between their group.min.session.timeout.ms and group.max.session.timeout.ms.",
            )
        raise self._clients.trouble_with(KafkaException(error), f"join group {group}")

    def close(self, *, leave: bool) -> None:
        """Unless it leaves, a static member keeps its place until the session times out."""
        try:
            if leave and self.joined:
                self._consumer.unsubscribe()
                deadline = time.monotonic() + _TIME_LIMIT
                while self._consumer.memberid() and time.monotonic() < deadline:
                    self.poll(0.005)
        except (KafkaException, Displaced):
            pass  # it is out of the group already
        finally:
            self._consumer.close()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions])
        consumer.pause(partitions)
        self._holding |= any(each.partition == 0 for each in partitions)
        self.joined = True
        self._on_rebalance(self._holding)

    def _revoked(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._holding &= not any(each.partition == 0 for each in partitions)
        self._on_rebalance(self._holding)


def evict(clients: Clients, worker: str, cancelled: threading.Event) -> None:
    """Take a dead worker out of the group by joining under its id and leaving. Were it alive, it would just rejoin."""
    stand_in = Membership(clients, worker, lambda _holding: None)
    try:
        # By then the session has timed out anyway.
        deadline = time.monotonic() + clients.config.session_timeout_ms / 1000
        while not stand_in.joined and not cancelled.is_set() and time.monotonic() < deadline:
            stand_in.poll(0.005)
    except Displaced:
        pass  # it is back
    finally:
        stand_in.close(leave=True)

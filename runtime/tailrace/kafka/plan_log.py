"""The plan topic: one compacted partition, written in transactions under one id, and read by everyone."""

import threading
import time
from collections.abc import Mapping
from functools import partial

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from tailrace.kafka.abandoning import finishes
from tailrace.kafka.clients import Clients, introduce
from tailrace.kafka.fencing import take_over
from tailrace.kafka.resending import ResendWatch
from tailrace.kafka.trouble import PRODUCER_ERRORS, error_of, unreachable
from tailrace.ports import Admin, Committed, KafkaTrouble, Partition, Superseded, plan_topic

_KEY = b"plan"
_TIME_LIMIT = 30.0
_OFFSETS_TIMEOUT = 15.0
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


class PlanReader:
    """Only one that is `following` has a `next`. Its long fetches would hold up another call of `latest`."""

    def __init__(
        self,
        clients: Clients,
        admin: Admin,
        cancelled: threading.Event,
        *,
        following: bool = False,
        topic: str | None = None,
    ) -> None:
        self._clients, self._admin, self._cancelled, self._following = clients, admin, cancelled, following
        self._topic = topic or plan_topic(clients.config).name
        wait_ms = 500 if following else 5
        settings = {"auto.offset.reset": "earliest", "enable.partition.eof": True, "fetch.wait.max.ms": wait_ms}
        self._consumer = clients.consumer("restore", settings)
        self.group_metadata = self._consumer.consumer_group_metadata()
        self.position = 0
        """No plan below this offset is yet to be returned."""

    def latest(self, *, stable: bool) -> bytes | None:
        """The last committed plan. With `stable`, do not wait for a write that is under way."""
        end = self._admin.end_offsets([(self._topic, 0)], stable=stable)[self._topic, 0]
        if end == 0 and not self._following:
            return None  # a partition that is unassigned while its start is being looked up is fetched for ever
        introduce(self._consumer, self._topic)
        span = 2  # a plan and its commit marker
        while True:
            self._consumer.assign([TopicPartition(self._topic, 0, end - span if span < end else OFFSET_BEGINNING)])
            plan = self._read_up_to(end)
            done = plan is not None or span >= end
            if not (done and self._following):
                self._consumer.unassign()  # a new assignment alone may leave the old position standing for a moment
            if done:
                return plan
            span *= 16

    def next(self, timeout: float) -> bytes | None:
        """The plan after the last one returned, as soon as there is one."""
        return self._poll(timeout)

    def close(self) -> None:
        self._consumer.close()

    def _read_up_to(self, end: int) -> bytes | None:
        plan, self.position, deadline = None, 0, time.monotonic() + _TIME_LIMIT
        while self.position < end:
            if self._cancelled.is_set() or time.monotonic() > deadline:
                raise unreachable(self._clients.config.bootstrap_servers, f"could not read {self._topic} to its end")
            if (found := self._poll(0.005)) is not None:
                plan = found
        return plan

    def _poll(self, timeout: float) -> bytes | None:
        message = self._consumer.poll(timeout)
        plan = self._plan_in(message)
        consumed = self._consumer.position([TopicPartition(self._topic, 0)])[0].offset
        # The end of the partition comes as a message, whose offset may lie past markers and aborted plans.
        self.position = max(consumed, self.position if message is None else message.offset() or 0)
        return plan

    def _plan_in(self, message: Message | None) -> bytes | None:
        if message is None:
            return None
        error = message.error()
        if error is None:
            return message.value() if message.key() == _KEY else None
        if error.code() == KafkaError._PARTITION_EOF:
            return None
        raise self._clients.trouble_with(KafkaException(error), f"read topic {self._topic}")


class PlanWriter:
    """Making one fences every earlier one. After any failure it is finished."""

    def __init__(self, clients: Clients, cancelled: threading.Event) -> None:
        self._clients, self._cancelled = clients, cancelled
        self._topic = plan_topic(clients.config).name
        self._resends = ResendWatch()
        self._producer = take_over(clients, f"{clients.config.application_id}-leader", cancelled, self._resends.hear)

    def write(self, plan: bytes, offsets: Mapping[Partition, Committed], group_metadata: bytes) -> None:
        """Commit a plan and, atomically with it, offsets for the application's group."""
        producer = self._producer
        try:
            producer.begin_transaction()
            producer.produce(self._topic, plan, _KEY, 0)
            if offsets:
                self._send_offsets(offsets, group_metadata)
            with self._resends.ending(producer):
                self._commit()
        except PRODUCER_ERRORS as exception:
            raise self._failure(exception) from None
        if self._resends.may_have_resent:
            raise Superseded("its connection to the transaction's coordinator has failed")

    def _send_offsets(self, offsets: Mapping[Partition, Committed], group_metadata: bytes) -> None:
        positions = [TopicPartition(*partition, *committed) for partition, committed in offsets.items()]
        send = partial(self._producer.send_offsets_to_transaction, positions, group_metadata, _OFFSETS_TIMEOUT)
        if not finishes(send, _OFFSETS_TIMEOUT, lambda: not self._cancelled.is_set()):
            raise unreachable(self._clients.config.bootstrap_servers, "it did not take the offsets in time")

    def _commit(self) -> None:
        deadline = time.monotonic() + _TIME_LIMIT
        while True:
            try:
                return self._producer.commit_transaction(0.5)
            except KafkaException as exception:
                if not error_of(exception).retriable() or time.monotonic() > deadline or self._cancelled.is_set():
                    raise

    def _failure(self, exception: Exception) -> Superseded | KafkaTrouble:
        error = error_of(exception)
        if error.code() in (*_FENCED, KafkaError._FATAL, KafkaError.INVALID_TXN_STATE):
            return Superseded(error.str())
        return self._clients.trouble_with(exception, f"write to topic {self._topic}")

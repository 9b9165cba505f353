"""One transactional producer, from its opening to its end.

A transaction is always open, which costs nothing until a record or an offset joins it. Every call ends in one of three
ways: it worked; `AbortNeeded`, and nothing was committed; or `IncarnationLost`, and the outcome may be unknown.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from tailrace.kafka.abandoning import finishes
from tailrace.kafka.clients import Clients, introduce
from tailrace.kafka.resending import ResendWatch
from tailrace.kafka.trouble import PRODUCER_ERRORS, denial, error_of, ignoring_errors
from tailrace.ports import (
    AbortNeeded,
    Committed,
    IncarnationLost,
    KafkaTrouble,
    Partition,
    Rejection,
    Send,
    TransactionFailed,
)
from tailrace.spec.status import Reason

_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
# The request may yet arrive, and join a later transaction of the same producer.
_UNANSWERED = (KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT, KafkaError._TRANSPORT, KafkaError.REQUEST_TIMED_OUT)
_REJECTIONS: dict[int, Rejection] = {
    KafkaError.MSG_SIZE_TOO_LARGE: "record",
    KafkaError.RECORD_LIST_TOO_LARGE: "record",
    KafkaError.INVALID_RECORD: "record",
    KafkaError.INVALID_TIMESTAMP: "timestamp",
    KafkaError.UNKNOWN_TOPIC_OR_PART: "topic",
    KafkaError._UNKNOWN_TOPIC: "topic",
    KafkaError.TOPIC_EXCEPTION: "topic",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "topic",
    KafkaError._UNKNOWN_PARTITION: "partition",
    KafkaError._STATE: "unknown",
}
_SLICE = 0.5
_OFFSETS_TIMEOUT = 15.0
_DELIVERY_BEFORE_ABORT = 2.0
_PURGE_SECONDS = 0.2


def outcome_of(exception: Exception) -> TransactionFailed:
    """What an exception from a producer means for its transaction."""
    error = error_of(exception)
    # Fencing sometimes arrives marked as abortable. _STATE is how produce() reports an earlier failed delivery.
    abortable = error.txn_requires_abort() or error.code() in (
        KafkaError._STATE,
        KafkaError._UNKNOWN_TOPIC,
        KafkaError._UNKNOWN_PARTITION,
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
    )
    if abortable and not error.fatal() and error.code() not in (*_FENCED, *_UNANSWERED):
        return _failure(AbortNeeded, error)
    return _failure(IncarnationLost, error)


def _failure(kind: type[TransactionFailed], error: KafkaError) -> TransactionFailed:
    code, problem = error.code(), denial(error, "carry out a transaction")
    if code == KafkaError.INVALID_TRANSACTION_TIMEOUT:
        advice = "transaction.timeout.ms is above the broker's transaction.max.timeout.ms. Lower it."
        problem = KafkaTrouble(Reason.COMMIT_FAILING, advice)
    fenced, rejection = code == KafkaError._FENCED, _REJECTIONS.get(code)
    return kind(error.str(), error.name(), fenced=fenced, rejection=rejection, problem=problem)


class Incarnation:
    """`keep_waiting` is called during every long wait, and ends it by returning False."""

    def __init__(self, clients: Clients, transactional_id: str, keep_waiting: Callable[[], bool]) -> None:
        config = clients.config
        self.id = transactional_id
        self._keep_waiting = keep_waiting
        self._patience = config.transaction_timeout_ms / 1000
        self._undelivered: KafkaError | None = None
        self._resends = ResendWatch()
        self.transactional = self.outputs = clients.producer(
            {"transactional.id": transactional_id, "transaction.timeout.ms": config.transaction_timeout_ms},
            self._resends.hear,
        )
        if not config.exactly_once:
            reports = {"delivery.report.only.error": True, "on_delivery": self._note_undelivered}
            self.outputs = clients.producer(reports)
        self._producers = [self.outputs] if config.exactly_once else [self.outputs, self.transactional]
        self.send_output: Send = self.outputs.produce
        self.send_internal: Send = self.transactional.produce

    def open(self, any_topic: str) -> None:
        for producer in self._producers:
            introduce(producer, any_topic)
        self._resume(self.transactional.init_transactions)
        self._attempt(self.transactional.begin_transaction)

    def send_alone(self, send: Send, *record: Any) -> None:
        topic, value, key, partition, callback, _, timestamp, headers = record
        errors: list[KafkaError] = []

        def report(error: KafkaError | None, message: Message) -> None:
            errors.extend([] if error is None else [error])
            if callback is not None:
                callback(error, message)

        try:
            send(topic, value, key, partition, report, None, timestamp, headers)
        except KafkaException as exception:
            if _REJECTIONS.get(error_of(exception).code()) not in ("topic", "partition"):
                raise
            errors.append(error_of(exception))
        self.wait_for_queue(0)
        if errors:
            raise _failure(AbortNeeded, errors[0])

    def is_broken(self, error: Exception) -> bool:
        return isinstance(error, KafkaException) and error_of(error).code() != KafkaError.MSG_SIZE_TOO_LARGE

    def commit(
        self, offsets: Mapping[Partition, Committed], group: bytes, confirm: Callable[[], None] = lambda: None
    ) -> None:
        """`confirm` has the last word, and raises if the transaction must be aborted."""
        if self.outputs is not self.transactional:
            self.wait_for_queue(0)
        if offsets:
            positions = [TopicPartition(*partition, *committed) for partition, committed in offsets.items()]
            # Sends what is lingering, so that it travels while the offsets do.
            self._attempt(self.transactional.flush, 0)
            self._send_offsets(positions, group)
        confirm()
        self._end(self.transactional.commit_transaction)

    def abort(self) -> None:
        try:
            if self.outputs is not self.transactional:
                self.outputs.purge(in_flight=False)
                self._drain(self.outputs, 0)
                self._undelivered = None
            self._deliver_before_abort()
            self._end(self.transactional.abort_transaction)
        except AbortNeeded as failure:
            raise failure.as_lost() from None

    def _deliver_before_abort(self) -> None:
        """librdkafka's abort drops requests that already have their sequence numbers, and the broker then refuses the
        next transaction for the gap. So the records are first given a moment to go out.
        """
        deadline = time.monotonic() + _DELIVERY_BEFORE_ABORT
        while len(self.transactional) > 0 and time.monotonic() < deadline:
            self._attempt(self.transactional.flush, _SLICE)

    def wait_for_queue(self, limit: int) -> None:
        """Serve delivery reports, and wait until no producer holds more than `limit` records."""
        for producer in self._producers:
            self._drain(producer, limit)
        if self._undelivered is not None:
            raise _failure(AbortNeeded, self._undelivered)

    def discard(self) -> None:
        """Send nothing more. `Producer.close` would wait for a broker without a time limit."""
        for producer in self._producers:
            with ignoring_errors():
                producer.purge(blocking=False)
            # A callback that is never served is never freed, and a changelog's callback refers to its store.
            deadline = time.monotonic() + _PURGE_SECONDS
            while len(producer) > 0 and time.monotonic() < deadline:
                with ignoring_errors():
                    producer.poll(0.001)

    def _end(self, end_transaction: Callable[[float], None]) -> None:
        """End the transaction and begin the next, unless a late copy of the request could end that one too."""
        try:
            with self._resends.ending(self.transactional):
                self._resume(end_transaction)
        except PRODUCER_ERRORS as exception:
            raise outcome_of(exception).as_lost() from None
        if self._resends.may_have_resent:
            raise IncarnationLost("its connection to the transaction's coordinator has failed", "_TRANSPORT")
        self._attempt(self.transactional.begin_transaction)

    def _send_offsets(self, positions: list[TopicPartition], group: bytes) -> None:
        """It is not repeated after a timeout, since the first request might still land, in a later transaction."""
        send = partial(
            self._attempt, self.transactional.send_offsets_to_transaction, positions, group, _OFFSETS_TIMEOUT
        )
        if not finishes(send, _OFFSETS_TIMEOUT, self._keep_waiting):
            raise _failure(IncarnationLost, KafkaError(KafkaError._TIMED_OUT, "Kafka did not take the offsets in time"))

    def _drain(self, producer: Producer, limit: int) -> None:
        self._attempt(producer.poll, 0)
        started = checked = time.monotonic()
        while len(producer) > limit:
            self._attempt(producer.flush, 0.005 if limit else _SLICE)
            if time.monotonic() - checked >= _SLICE:
                checked = time.monotonic()
                self._check_patience(started, KafkaError(KafkaError._TIMED_OUT, "Records are not being delivered"))

    def _resume(self, call: Callable[[float], None]) -> None:
        """Make a call that librdkafka lets us repeat until it has an outcome."""
        started = time.monotonic()
        while True:
            try:
                return call(_SLICE)
            except PRODUCER_ERRORS as exception:
                if not error_of(exception).retriable():
                    raise outcome_of(exception) from None
                self._check_patience(started, error_of(exception))

    def _check_patience(self, started: float, error: KafkaError) -> None:
        if time.monotonic() - started > self._patience or not self._keep_waiting():
            raise _failure(IncarnationLost, error)

    def _attempt(self, call: Callable[..., object], *arguments: object) -> None:
        try:
            call(*arguments)
        except PRODUCER_ERRORS as exception:
            raise outcome_of(exception) from None

    def _note_undelivered(self, error: KafkaError, _message: Message) -> None:
        self._undelivered = self._undelivered or error

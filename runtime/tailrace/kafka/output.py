"""Where tasks write: normally straight to the producers, with no Python in between.

A broker rejects a whole batch, long after `produce` returned, so nobody knows which input was to blame. To find out,
the worker aborts and replays *carefully*: each record is sent alone. The one that is rejected is remembered, and on
the next replay it raises from `produce`, where its task can apply `on_error` to the right input.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tailrace.errors import TailraceError
from tailrace.kafka.incarnation import AbortNeeded, Incarnation, TransactionFailed
from tailrace.kafka.trouble import KafkaTrouble, error_of

_BAD_RECORD = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
)
_BAD_DESTINATION = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
)


class RecordRejected(TailraceError):
    """The broker does not accept this record."""


def may_be_one_records_fault(error: KafkaError) -> bool:
    return error.code() in (*_BAD_RECORD, *_BAD_DESTINATION, KafkaError._STATE)


class Output:
    """`known_topics` are those that the topology names. Trouble with one is waited out, and blames no record."""

    produce: Callable[..., None]
    log: Callable[..., None]

    def __init__(
        self, incarnation: Incarnation, known_topics: Collection[str], partitions: Callable[[str], int]
    ) -> None:
        self.partitions = partitions
        self._incarnation = incarnation
        self._known_topics = known_topics
        self._rejected: dict[tuple[object, ...], str] = {}
        self.set_careful(False)

    def set_careful(self, careful: bool) -> None:
        """Takes effect for a task at its next rollback."""
        self.careful = careful
        outputs, changelogs = self._incarnation.outputs, self._incarnation.transactional
        if careful:
            self.produce, self.log = partial(self._send_alone, outputs), partial(self._send_alone, changelogs)
        else:
            self.produce, self.log = outputs.produce, changelogs.produce
            self._rejected.clear()

    @staticmethod
    def is_broken(error: Exception) -> bool:
        """Whether an exception from `produce` or `log` is about the transaction, and not about the record."""
        if isinstance(error, KafkaException):
            return error_of(error).code() != KafkaError.MSG_SIZE_TOO_LARGE
        return isinstance(error, TransactionFailed | KafkaTrouble)

    def _send_alone(
        self,
        producer: Producer,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int = -1,
        callback: Any = None,
        on_delivery: Any = None,
        timestamp: int = 0,
        headers: Any = None,
    ) -> None:
        # Not the value itself, which may differ from one replay to the next.
        header_bytes = sum(len(name) + len(data or b"") for name, data in headers or ())
        record = (topic, key, None if value is None else len(value), header_bytes)
        for mark in ((topic,), (topic, partition), record, (*record, timestamp)):
            if mark in self._rejected:
                raise RecordRejected(f"Kafka rejected a record for topic {topic}: {self._rejected[mark]}")
        errors: list[KafkaError] = []

        def report(error: KafkaError | None, message: Message) -> None:
            errors.extend([] if error is None else [error])
            if (theirs := callback or on_delivery) is not None:
                theirs(error, message)

        try:
            producer.produce(topic, value, key, partition, report, None, timestamp, headers)
        except KafkaException as exception:
            if error_of(exception).code() not in _BAD_DESTINATION:
                raise
            errors.append(error_of(exception))
        self._incarnation.wait_for_queue(0)
        if not errors:
            return
        code, reason = errors[0].code(), errors[0].str()
        if code in _BAD_RECORD:
            self._rejected[(*record, timestamp) if code == KafkaError.INVALID_TIMESTAMP else record] = reason
        elif code in _BAD_DESTINATION and topic not in self._known_topics:
            self._rejected[(topic, partition) if code == KafkaError._UNKNOWN_PARTITION else (topic,)] = reason
        raise AbortNeeded(errors[0])

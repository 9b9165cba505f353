"""The reports topic: one partition with a short retention, written by every worker and read by the leader."""

import time
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients, introduce
from tailrace.kafka.trouble import ignoring_errors
from tailrace.ports import KafkaTrouble, report_topic


class ReportWriter:
    """Never blocks. A report that is lost is made good by the next one."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._topic = report_topic(clients.config.application_id).name
        self._producer = self._open()
        self.trouble: KafkaTrouble | None = None
        """Why the last report was not delivered."""

    def send(self, worker: str, report: bytes) -> None:
        try:
            self._producer.produce(self._topic, report, worker, 0, on_delivery=self._note_delivery)
            self._producer.poll(0)
        except KafkaException as exception:
            self.trouble = self._clients.trouble_with(exception, f"write to topic {self._topic}")
            self._producer = self._open()

    def flush(self, timeout: float) -> None:
        with ignoring_errors():
            self._producer.flush(timeout)

    def discard(self) -> None:
        with ignoring_errors():
            self._producer.purge(blocking=False)
            self._producer.poll(0)

    def _open(self) -> Producer:
        # One request at a time keeps the order, without the half second that an idempotent producer may take to start.
        settings = {"enable.idempotence": False, "max.in.flight.requests.per.connection": 1, "acks": "all"}
        return self._clients.producer(settings | {"linger.ms": 0, "message.timeout.ms": 10_000})

    def _note_delivery(self, error: KafkaError | None, _message: Message) -> None:
        doing = f"write to topic {self._topic}"
        self.trouble = None if error is None else self._clients.trouble_with(KafkaException(error), doing)


class Received(NamedTuple):
    report: bytes
    age: float
    """In seconds, for a report that was written before the reader was opened; otherwise 0."""


class ReportReader:
    """Reads the last `history` reports, and then each new one as it comes."""

    def __init__(self, clients: Clients, admin: Admin, history: int) -> None:
        self._clients = clients
        self._topic = report_topic(clients.config.application_id).name
        settings = {"auto.offset.reset": "earliest", "enable.partition.eof": True, "fetch.wait.max.ms": 500}
        self._consumer = clients.consumer("restore", settings)
        self._end = admin.end_offsets([(self._topic, 0)])[self._topic, 0]
        start = max(admin.start_offsets([(self._topic, 0)])[self._topic, 0], self._end - history)
        self.replayed = start >= self._end
        introduce(self._consumer, self._topic)
        self._consumer.assign([TopicPartition(self._topic, 0, start)])

    def read(self, timeout: float) -> list[Received]:
        first = self._consumer.poll(timeout)
        received = []
        for message in [] if first is None else [first, *self._consumer.consume(1000, 0)]:
            error, offset = message.error(), message.offset() or 0
            if error is None:
                age = max(0.0, time.time() - message.timestamp()[1] / 1000) if not self.replayed else 0.0
                received.append(Received(message.value() or b"", age))
            elif error.code() != KafkaError._PARTITION_EOF:
                raise self._clients.trouble_with(KafkaException(error), f"read topic {self._topic}")
            self.replayed |= error is not None or offset + 1 >= self._end
        return received

    def close(self) -> None:
        self._consumer.close()

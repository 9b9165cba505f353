"""Write and read a topic's raw records, for the commands."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Literal, Self

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from tailrace import ports
from tailrace.config import Config
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.trouble import denial, error_of
from tailrace.ports import KafkaTrouble, partition_of
from tailrace.spec.status import Reason

Start = Literal["earliest", "latest"] | int
"""Where to begin reading; a number is a time in epoch milliseconds."""

_QUEUED_RECORDS = 20_000


class Writer:
    """Partitions keys as Java does. Leaving the `with` block waits until every record has been delivered."""

    def __init__(self, config: Config) -> None:
        self._clients = Clients(config)
        self._admin = Admin(self._clients)
        self._producer = self._clients.producer({"delivery.report.only.error": True, "on_delivery": self._note_failure})
        self._partitions: dict[str, int] = {}
        self._failure: KafkaTrouble | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.flush()
        else:
            self._producer.flush(5)  # what came before a bad line is still wanted

    def write(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        *,
        timestamp: int | None = None,
        headers: Sequence[tuple[str, bytes | None]] | None = None,
        partition: int | None = None,
    ) -> None:
        if topic not in self._partitions:
            self._partitions |= partition_counts(self._admin, [topic])
        if partition is not None and not 0 <= partition < self._partitions[topic]:
            message = f"Topic {topic} has no partition {partition}: its last is {self._partitions[topic] - 1}."
            raise KafkaTrouble(Reason.TOPIC_MISMATCH, message)
        try:
            self._producer.produce(
                topic,
                value,
                key,
                -1 if partition is None else partition,
                timestamp=0 if timestamp is None else timestamp or 1,  # librdkafka takes 0 for "now"
                headers=list(headers or ()),
            )
        except KafkaException as error:
            raise _refusal(error_of(error), f"write to topic {topic}") from None
        self._producer.poll(0)
        while len(self._producer) > _QUEUED_RECORDS:
            self._producer.poll(0.1)
        if self._failure is not None:
            raise self._failure

    def flush(self) -> None:
        while self._producer.flush(1) > 0:
            self._admin.describe(self._partitions)  # raises if Kafka has gone
        if self._failure is not None:
            raise self._failure

    def _note_failure(self, error: KafkaError, message: Message) -> None:
        self._failure = self._failure or _refusal(error, f"write to topic {message.topic()}")


def read(
    config: Config,
    topics: Iterable[str],
    *,
    start: Start = "earliest",
    follow: bool = False,
    only: int | None = None,
    offsets: range | None = None,
) -> Iterator[Message]:
    """The committed records of these topics, up to where they end now, or for ever with `follow`.

    It can be narrowed to `only` one partition, and to a range of `offsets`, whose end counts only without `follow`.
    """
    clients = Clients(config)
    admin = Admin(clients)
    counts = partition_counts(admin, topics)
    partitions = [
        (topic, number) for topic, count in counts.items() for number in range(count) if only in (None, number)
    ]
    if only is not None and not partitions:
        advice = f"There is no partition {only}: the last is {max(counts.values()) - 1}."
        raise KafkaTrouble(Reason.TOPIC_MISMATCH, advice)
    ends = admin.end_offsets(partitions, stable=True)
    if isinstance(start, int):
        starts = admin.offsets_at(partitions, start)
    else:
        starts = admin.start_offsets(partitions) if start == "earliest" else ends
    if offsets is not None:
        # Beyond the end, the consumer would go back to the beginning.
        starts = {partition: min(max(starts[partition], offsets.start), ends[partition]) for partition in partitions}
        ends = {partition: min(ends[partition], offsets.stop) for partition in partitions}
    unfinished = {partition for partition in partitions if follow or starts[partition] < ends[partition]}
    settings = {"enable.partition.eof": not follow, "auto.offset.reset": "earliest"}
    with closing(clients.consumer("consumer", settings)) as consumer:
        consumer.assign([TopicPartition(*partition, starts[partition]) for partition in unfinished])
        quiet_polls = 0
        while unfinished:
            messages = consumer.consume(1000, 0.05)
            quiet_polls = 0 if messages else quiet_polls + 1
            if quiet_polls == 100 and not follow:
                partition_counts(admin, counts)  # raises if Kafka or a topic has gone
                quiet_polls = 0
            for message in messages:
                partition, error = partition_of(message), message.error()
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    raise _refusal(error, f"read topic {partition[0]}")
                if not follow and (error is not None or (message.offset() or 0) >= ends[partition]):
                    unfinished.discard(partition)
                elif partition in unfinished and (offsets is None or (message.offset() or 0) >= offsets.start):
                    yield message


def partition_counts(admin: ports.Admin, topics: Iterable[str]) -> dict[str, int]:
    """Raises if one of the topics is missing."""
    names = list(topics)
    found = admin.describe(names)
    for name in names:
        if name not in found:
            raise KafkaTrouble(Reason.TOPIC_MISSING, f"Topic {name} does not exist. Create it, or check its spelling.")
    return {name: found[name].partitions for name in names}


def _refusal(error: KafkaError, doing: str) -> KafkaTrouble:
    return denial(error, doing) or KafkaTrouble(Reason.BROKER_UNREACHABLE, f"Could not {doing}: {error.str()}.")

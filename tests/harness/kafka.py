"""A test's own view of Kafka, on plain confluent-kafka, so that it shares no code with what it checks."""

import time
import uuid
from contextlib import closing, suppress
from functools import partial

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from tests.harness.waiting import wait_until

TIMEOUT = 60
LEADER_CHANGED = (KafkaError.UNKNOWN_LEADER_EPOCH, KafkaError.FENCED_LEADER_EPOCH)

TEST_BROKER_PROPERTIES = {
    "group.min.session.timeout.ms": 1000,
    # Tests write records dated 1970, which a retention check would delete under them.
    "log.retention.ms": -1,
    "log.retention.check.interval.ms": 86_400_000,
}
"""What the suite's broker sets beyond `Broker`'s defaults."""

HASTY_BROKER_PROPERTIES = TEST_BROKER_PROPERTIES | {
    "log.retention.ms": 7 * 86_400_000,
    "log.retention.check.interval.ms": 100,
    "log.initial.task.delay.ms": 100,
    "log.cleaner.backoff.ms": 100,
}
"""For a broker that does within a second what retention and compaction do over days."""


def unique(prefix="test"):
    """A name for a topic or an application that no other test uses."""
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


class Kafka:
    """Keys and values go in as bytes, str or None, and come out as confluent-kafka's Messages."""

    unique = staticmethod(unique)

    def __init__(self, bootstrap, config=None):
        self.bootstrap = bootstrap
        self.config = {"bootstrap.servers": bootstrap, "log_level": 2, "reconnect.backoff.ms": 20, **(config or {})}
        self.admin = AdminClient(self.config)

    def create_topic(self, name=None, partitions=1, config=None, replicas=-1):
        """Create a topic, with a unique name unless given one; wait until it has leaders, and return its name."""
        name = name or unique("topic")
        topic = NewTopic(name, partitions, replicas, config={key: str(value) for key, value in (config or {}).items()})
        self.admin.create_topics([topic])[name].result(TIMEOUT)
        wait_until(lambda: len(self.end_offsets(name)) == partitions, f"topic {name}", ignoring=(KafkaException,))
        return name

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result(TIMEOUT)
        wait_until(lambda: name not in self.topics(), f"the deletion of {name}")

    def topics(self):
        return set(self.admin.list_topics(timeout=TIMEOUT).topics)

    def partitions(self, topic):
        """How many partitions the topic has: 0 if it does not exist."""
        return len(self.admin.list_topics(topic, timeout=TIMEOUT).topics[topic].partitions)

    def topic_config(self, topic):
        (future,) = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in future.result(TIMEOUT).items()}

    def producer(self, config=None):
        """A producer that partitions as Java's does."""
        return Producer({**self.config, "partitioner": "murmur2_random", "enable.idempotence": True, **(config or {})})

    def produce(self, topic, records, *, partition=-1):
        """Write and flush records: each a `(key, value)`, with a timestamp and then headers if wanted."""
        errors = []
        producer = self.producer({"delivery.report.only.error": True, "queue.buffering.max.messages": 0})
        _connect(producer, topic)
        for key, value, *rest in records:
            extras = dict(zip(("timestamp", "headers"), rest, strict=False))
            producer.produce(topic, value, key, partition, on_delivery=lambda error, _: errors.append(error), **extras)
        assert producer.flush(TIMEOUT) == 0, f"records for {topic} were not delivered"
        assert not errors, errors[0]

    def read(self, topic, *, committed=True):
        """Every Message in the topic now, ordered by partition and offset. A missing topic is empty."""
        unfinished = set(range(self.partitions(topic)))
        ends = self.end_offsets(topic)
        consumer = Consumer(
            {
                **self.config,
                "group.id": unique("reader"),
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "isolation.level": "read_committed" if committed else "read_uncommitted",
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 10,
            }
        )
        messages = []
        deadline = time.monotonic() + TIMEOUT
        try:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in unfinished])
            while unfinished:
                assert time.monotonic() < deadline, f"partitions {unfinished} of {topic} were not read to their end"
                for message in consumer.consume(10_000, 0.02):
                    error = message.error()
                    if error is not None and error.code() in LEADER_CHANGED:
                        continue
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    if error is None:
                        messages.append(message)
                    if error is not None or message.offset() >= ends.get(message.partition(), 0):
                        unfinished.discard(message.partition())
        finally:
            consumer.close()
        return sorted(messages, key=lambda message: (message.partition(), message.offset()))

    def latest(self, topic, key=bytes.decode, value=bytes):
        """The topic as a table: each key's last committed value, both decoded. Tombstones remove their key."""
        last = {message.key(): message.value() for message in self.read(topic)}
        return {key(k): value(v) for k, v in last.items() if v is not None}

    def counts(self, topic):
        """`latest` for text keys and Java's Longs."""
        return self.latest(topic, value=lambda data: int.from_bytes(data, signed=True))

    def end_offsets(self, topic):
        """{partition: high watermark}"""
        return self._offsets(topic, OffsetSpec.latest())

    def start_offsets(self, topic):
        return self._offsets(topic, OffsetSpec.earliest())

    def committed(self, group):
        """{(topic, partition): offset}"""
        # The admin call can abort the process while the group has no coordinator, and a consumer's waits for one.
        with closing(Consumer({**self.config, "group.id": group, "isolation.level": "read_uncommitted"})) as consumer:
            ask = partial(consumer.committed, [TopicPartition("any", 0)], TIMEOUT)
            wait_until(ask, "the group's coordinator", ignoring=(KafkaException,))
        future = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group]
        found = future.result(TIMEOUT).topic_partitions
        return {(each.topic, each.partition): each.offset for each in found if each.offset >= 0}

    def _offsets(self, topic, spec):
        request = {TopicPartition(topic, partition): spec for partition in range(self.partitions(topic))}
        if not request:
            return {}
        futures = self.admin.list_offsets(request, isolation_level=IsolationLevel.READ_UNCOMMITTED)
        return {each.partition: future.result(TIMEOUT).offset for each, future in futures.items()}


def _connect(producer, topic):
    """Left to itself, a new producer waits half a second or more for a timer before it asks for its id."""
    with suppress(KafkaException):  # only a short cut: the delivery reports tell of any failure
        for _ in range(3):
            if producer.list_topics(topic, timeout=1).orig_broker_id >= 0:  # the bootstrap connection is dropped
                return

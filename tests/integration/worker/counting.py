"""The job that most of these tests run: count the records of each key."""

from confluent_kafka import TopicPartition

from tailrace import Application, StateError, StreamsBuilder, serdes
from tailrace.config import Config
from tests.harness.waiting import wait_for_value, wait_until


class Counting:
    def __init__(self, kafka, instances, partitions=1, **source):
        self.kafka, self._instances = kafka, instances
        self.id = instances.id
        self.input = kafka.create_topic(partitions=partitions)
        self.output = kafka.create_topic()
        self.changelog = f"{self.id}-counts-changelog"
        self.config = Config.parse({"application.id": self.id, "bootstrap.servers": kafka.bootstrap})
        self.builder = StreamsBuilder()
        counts = self.builder.stream(self.input, value=str, **source).group_by_key().count(name="counts")
        counts.to_stream().to(self.output, value=serdes.Long)

    def start(self, properties=None, **options) -> Application:
        return self._instances(self.builder, properties, **options)

    def send(self, keys, **options):
        self.kafka.produce(self.input, [(key, "") for key in keys], **options)

    def expect(self, **counts):
        wait_for_value(lambda: self.kafka.counts(self.output), counts)

    def run(self, keys, properties=None, disk="disk", **counts):
        """Start an instance, see it arrive at these counts, and stop it."""
        self.send(keys)
        instance = self.start(properties, disk=disk)
        self.expect(**counts)
        instance.close()
        return instance


def long(number):
    return number.to_bytes(8)


def contents(instance, store="counts", **options):
    return wait_until(lambda: [dict(instance.store(store, **options).all())], ignoring=(StateError,))[0]


def problem(instance, reason, containing=""):
    """Wait for a problem to show in the status."""
    __tracebackhide__ = True

    def find():
        problems = instance.status().problems
        found = [each for each in problems if each.reason == reason and containing in each.message]
        assert found, problems
        return found[0]

    return wait_until(find, f"a {reason} problem containing {containing!r}")


def tasks(instance, role="active", state="running"):
    return [task for task in instance.status().tasks if task.role == role and task.state == state]


def trim(kafka, topic, before, partition=0):
    (future,) = kafka.admin.delete_records([TopicPartition(topic, partition, before)]).values()
    future.result(60)


def transact(kafka, topic, records, *, commit=True):
    producer = kafka.producer({"transactional.id": kafka.unique(), "reconnect.backoff.ms": 20})
    producer.init_transactions(60)
    producer.begin_transaction()
    for key, value in records:
        producer.produce(topic, value, key)
    producer.flush(60)
    (producer.commit_transaction if commit else producer.abort_transaction)(60)

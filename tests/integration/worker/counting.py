"""The job that most of these tests run: count the records of each key."""

from contextlib import closing

from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from tailrace import Application, StateError, StreamsBuilder, serdes
from tailrace.config import Config
from tailrace.state.offset_metadata import decode_metadata, encode_metadata
from tests.harness.waiting import wait_for_value, wait_until


class Counting:
    def __init__(self, kafka, instances, partitions=1, **source):
        self.kafka, self._instances = kafka, instances
        self.id = instances.id
        self.input = kafka.create_topic(partitions=partitions)
        self.output = kafka.create_topic()
        self.changelog = f"{self.id}-counts-changelog"
        self.config = config_of(kafka, self.id)
        self.builder = StreamsBuilder()
        counts = self.builder.stream(self.input, value=str, **source).group_by_key().count(name="counts")
        counts.to_stream().to(self.output, value=serdes.Long)

    def start(self, properties=None, **options) -> Application:
        return self._instances(self.builder, properties, **options)

    def send(self, keys, **options):
        self.kafka.produce(self.input, [(key, "") for key in keys], **options)

    def expect(self, **counts):
        wait_for_value(lambda: self.kafka.counts(self.output), counts)

    def seed(self, records, **options):
        """Put state in the changelog, once the application has made it and so knows it for its own."""
        if self.changelog not in self.kafka.topics():
            first = self.start(disk="seeding")
            wait_until(lambda: self.kafka.committed(self.id))
            first.close()
        self.kafka.produce(self.changelog, records, **options)

    def run(self, keys, properties=None, disk="disk", **counts):
        """Start an instance, see it arrive at these counts, and stop it."""
        self.send(keys)
        instance = self.start(properties, disk=disk)
        self.expect(**counts)
        instance.close()
        return instance


def config_of(kafka, application_id):
    return Config.parse({"application.id": application_id, "bootstrap.servers": kafka.bootstrap})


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
    producer = kafka.producer({"transactional.id": kafka.unique()})
    producer.init_transactions(60)
    producer.begin_transaction()
    for key, value in records:
        producer.produce(topic, value, key)
    producer.flush(60)
    (producer.commit_transaction if commit else producer.abort_transaction)(60)


def add_partitions(kafka, topic, total):
    kafka.admin.create_partitions([NewPartitions(topic, total)])[topic].result(60)
    wait_until(lambda: len(kafka.end_offsets(topic)) == total, ignoring=(Exception,))


def commit(kafka, group, offsets):
    """As an admin's tool does, once the group is empty. Each is (topic, partition, offset), and perhaps metadata."""
    with closing(Consumer({**kafka.config, "group.id": group})) as consumer:
        positions = [TopicPartition(*each) for each in offsets]
        wait_until(lambda: consumer.commit(offsets=positions, asynchronous=False), ignoring=(KafkaException,))


def as_java_left_it(kafka, application_id):
    """With no plan, and only the clocks beside each offset."""
    with closing(Consumer({**kafka.config, "group.id": application_id})) as consumer:
        found = consumer.committed([TopicPartition(*each) for each in kafka.committed(application_id)], 60)
    clocks = [(p.topic, p.partition, p.offset, encode_metadata(*decode_metadata(p.metadata))) for p in found]
    commit(kafka, application_id, clocks)
    for suffix in ("plan", "reports"):
        kafka.delete_topic(f"{application_id}-{suffix}")


def configure(kafka, topic, settings):
    entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in settings.items()]
    (future,) = kafka.admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=entries)]
    ).values()
    future.result(60)
    wait_until(lambda: settings.items() <= kafka.topic_config(topic).items())

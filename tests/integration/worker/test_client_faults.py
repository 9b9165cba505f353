"""Exactly-once where Kafka's client misleads the engine."""

from contextlib import closing

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from tailrace.config import Config
from tailrace.errors import TailraceError
from tailrace.kafka import feed
from tailrace.kafka.clients import Clients
from tests.harness.chaos.false_answers import CommitDenier
from tests.harness.kafka import Kafka
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import Counting, transact

# librdkafka calls each of these abortable.
DENIALS = [KafkaError.INVALID_PRODUCER_ID_MAPPING, KafkaError.UNKNOWN_PRODUCER_ID, KafkaError.UNKNOWN]


def test_a_commit_that_happened_and_was_answered_with_an_error_is_not_repeated(instances):
    with CommitDenier() as cluster:
        kafka = Kafka(cluster.bootstrap)
        job = Counting(kafka, instances)
        with job.start({"bootstrap.servers": cluster.relayed_bootstrap}, start=False) as instance:
            job.send("a")
            job.expect(a=1)
            for round_, code in enumerate(DENIALS, start=1):
                cluster.denials.append(code)
                job.send("a")
                wait_until(lambda: not cluster.denials, "a commit to deny")
                job.send("b")
                wait_for_value(lambda: kafka.counts(job.output).get("b"), round_)
            assert instance.status().counters.errors["commit"] >= len(DENIALS)
        updates = [int.from_bytes(message.value()) for message in kafka.read(job.output) if message.key() == b"a"]
        assert updates == [1, 2, 3, 4]


class Repeating:
    """A real consumer that goes back by itself, between two batches or within one."""

    def __init__(self, consumer, topic):
        self._consumer, self._topic = consumer, topic
        self.batches = []
        """For each call of `consume`, the stretches of offsets that it returns, as a start and a count."""

    def consume(self, _limit, _timeout):
        messages = []
        for start, count in self.batches.pop(0):
            place = TopicPartition(self._topic, 0, start)
            wait_until(lambda at=place: [self._consumer.seek(at)], "the fetcher to start", ignoring=(KafkaException,))
            for _ in range(count):
                while (message := self._consumer.poll(60)).error() is not None:
                    pass
                messages.append(message)
        return messages

    def __getattr__(self, name):
        return getattr(self._consumer, name)


def test_a_record_that_the_consumer_delivers_again_is_handed_over_once(kafka):
    topic = kafka.create_topic()
    for _ in range(3):  # at offsets 0-2, 4-6 and 8-10, between markers
        transact(kafka, topic, [("k", "")] * 3)
    config = Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap})
    consumer = Repeating(Clients(config).consumer("consumer", feed.SETTINGS), topic)
    source = feed.Feed(consumer, [topic])
    source.add({(topic, 0): 0}, {(topic, 0): 12})

    def fetch(*stretches):
        consumer.batches.append(stretches)
        fetched = source.fetch(100)
        offsets = [message.offset() for _, run in fetched.runs for message in run]
        assert all(run for _, run in fetched.runs)
        return offsets

    try:
        assert fetch((0, 3), (2, 2)) == [0, 1, 2, 4]  # the repeat hides the marker's gap
        assert fetch((1, 2)) == []
        assert source.cursors[topic, 0].position == 5
        assert fetch((2, 5)) == [5, 6, 8]
        source.restart({(topic, 0): 1})
        assert fetch((1, 2)) == [1, 2]
    finally:
        source.close()


@pytest.mark.parametrize("how", ["add", "restart", "refetch"])
def test_a_consumer_that_goes_back_before_its_first_record_repeats_nothing(kafka, how):
    """As when a paused partition resumes. The records before its start have been processed already."""
    topic = kafka.create_topic()
    kafka.produce(topic, [("k", "")] * 6)
    config = Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap})
    consumer = Repeating(Clients(config).consumer("consumer", feed.SETTINGS), topic)
    with closing(feed.Feed(consumer, [topic])) as source:
        source.add({(topic, 0): 3}, {(topic, 0): 6})
        if how == "restart":
            source.restart({(topic, 0): 3})
        elif how == "refetch":
            source.pause((topic, 0))
            source.refetch([(topic, 0)])
        consumer.batches.append([(1, 4)])
        assert [message.offset() for _, run in source.fetch(100).runs for message in run] == [3, 4]


class Refusing:
    """A consumer that fails at the next calls of the methods in `refusals`."""

    def __init__(self, consumer):
        self._consumer, self.refusals = consumer, []

    def __getattr__(self, name):
        if name in self.refusals:
            self.refusals.remove(name)
            raise KafkaException(KafkaError(KafkaError._STATE, "not now"))
        return getattr(self._consumer, name)


@pytest.mark.parametrize("call", ["resume", "incremental_unassign", "incremental_assign"])
def test_a_consumer_that_fails_as_it_goes_back_is_put_right_once_and_then_given_up(kafka, call):
    """It goes back in the middle of an abort, where nothing could deal with an error."""
    topic = kafka.create_topic()
    kafka.produce(topic, [("k", "")] * 6)
    config = Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap})
    consumer = Refusing(Clients(config).consumer("consumer", feed.SETTINGS))

    def read_to_the_end():
        offsets = []

        def has_all():
            offsets.extend(message.offset() for _, run in source.fetch(100, 0.1).runs for message in run)
            return 5 in offsets

        wait_until(has_all, "the last record")
        return offsets

    with closing(feed.Feed(consumer, [topic])) as source:
        source.add({(topic, 0): 0}, {(topic, 0): 6})
        read_to_the_end()
        consumer.refusals = [call]
        source.restart({(topic, 0): 2})
        assert (consumer.refusals, read_to_the_end()) == ([], [2, 3, 4, 5])

        consumer.refusals = [call, call]
        source.restart({(topic, 0): 2})
        with pytest.raises(TailraceError, match="refuses its partitions: not now"):
            source.fetch(100)

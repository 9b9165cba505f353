"""An abort leaves the producer fit for the next transaction."""

import itertools
import time

import pytest
from confluent_kafka import KafkaException

from tailrace.config import Config
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import IncarnationLost


def test_an_abort_with_records_on_their_way_does_not_spoil_the_next_transaction(kafka):
    topic, partitions, rounds = kafka.create_topic(partitions=8), 8, 4
    settings = {"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap, "batch.num.messages": 5}
    producer = ConfluentKafka(Config.parse(settings)).producer(kafka.unique(), lambda: True)
    for _ in range(rounds):
        for number in range(2000):
            producer.send_output(topic, b"aborted", None, number % partitions)
        producer.wait_for_queue(1900)
        producer.abort()
        for partition in range(partitions):
            producer.send_output(topic, b"kept", None, partition)
        producer.commit({}, b"")
    assert [message.value() for message in kafka.read(topic)] == [b"kept"] * rounds * partitions


def test_an_abort_that_finds_the_producer_fenced_says_so(kafka):
    topic, name = kafka.create_topic(partitions=4), kafka.unique()
    port = ConfluentKafka(Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap}))
    producer, reports = port.producer(name, lambda: True), []
    producer.send_internal(topic, b"first")
    producer.wait_for_queue(0)
    port.producer(name, lambda: True)
    with pytest.raises(KafkaException):
        for number in itertools.count():  # so that reports and lines of the log wait behind the fatal error
            producer.send_internal(topic, b"fenced", None, number % 4, lambda error, _: reports.append(str(error)))
            time.sleep(0.001)

    with pytest.raises(IncarnationLost) as lost:
        producer.abort()
    assert lost.value.fenced

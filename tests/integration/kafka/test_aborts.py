"""An abort leaves the producer fit for the next transaction."""

from tailrace.config import Config
from tailrace.kafka.supplier import ConfluentKafka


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

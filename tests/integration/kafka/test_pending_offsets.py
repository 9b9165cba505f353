from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from tailrace.config import Config
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.ports import KafkaTrouble


def test_offsets_that_a_transaction_holds_are_not_blamed_on_the_broker(kafka):
    group, topic = kafka.unique(), kafka.create_topic()
    producer = kafka.producer({"transactional.id": kafka.unique(), "transaction.timeout.ms": 300_000})
    producer.init_transactions()
    producer.begin_transaction()
    with closing(Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": group})) as consumer:
        producer.send_offsets_to_transaction([TopicPartition(topic, 0, 3)], consumer.consumer_group_metadata())
    clients = Clients(Config.parse({"application.id": group, "bootstrap.servers": kafka.bootstrap}))

    with pytest.raises(KafkaTrouble, match=f"offsets of group {group} .* an open transaction") as raised:
        Admin(clients, timeout=0.1).committed(group, [(topic, 0)])
    assert raised.value.reason == "OpenTransaction"

    producer.commit_transaction()
    assert Admin(clients).committed(group, [(topic, 0)])[topic, 0].offset == 3

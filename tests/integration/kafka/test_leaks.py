import gc
import time
import weakref

from confluent_kafka import KafkaException, Uuid

from tailrace.config import Config
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.supplier import ConfluentKafka


def ids_in_memory():
    gc.collect()
    return sum(type(each) is Uuid for each in gc.get_objects())


def test_watching_a_topic_leaves_nothing_behind(kafka):
    topic = kafka.create_topic()
    admin = Admin(Clients(Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap})))
    before = ids_in_memory()

    described = {admin.describe([topic])[topic].id for _ in range(20)}
    asked = {admin.ask_about([topic])[topic].result().id for _ in range(20)}

    assert len(described) == 1 and asked == described
    assert ids_in_memory() <= before


def test_a_fenced_producer_is_freed_with_its_callbacks(kafka):
    topic, name = kafka.create_topic(), kafka.unique()
    port = ConfluentKafka(Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap}))
    alive = weakref.WeakSet()

    def lose_a_producer():
        producer = port.producer(name, lambda: True)
        producer.send_internal(topic, b"first")
        producer.wait_for_queue(0)
        port.producer(name, lambda: True)

        def delivered(_error, _message):
            pass

        alive.update([producer, delivered])
        try:
            while True:  # until the broker has refused one
                producer.send_internal(topic, b"fenced", None, 0, delivered)
                time.sleep(0.001)
        except KafkaException:
            producer.discard()  # while the failure is being handled, as the data loop does

    lose_a_producer()
    gc.collect()
    assert list(alive) == []

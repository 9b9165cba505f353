import gc

from confluent_kafka import Uuid

from tailrace.config import Config
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients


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

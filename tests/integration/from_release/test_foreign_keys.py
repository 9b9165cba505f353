"""Keys from a plain Python producer meet on a real broker, in a new application and in one of the release."""

import json
import sys
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.harness import release
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import App

NUMBERS = range(200)
TOPICS = ("orders", "customers", "products", "with-customer", "with-product", "linked", "by-price")


class Shop:
    def __init__(self, kafka, app):
        self.kafka, self.app = kafka, app
        for name in TOPICS:
            kafka.create_topic(f"{app.id}.{name}", 4)

    def write(self, topic, key_of, value_of):
        producer = Producer(self.kafka.config)  # with librdkafka's own partitioner
        for number in NUMBERS:
            producer.produce(f"{self.app.id}.{topic}", json.dumps(value_of(number)), key_of(number))
        assert producer.flush(60) == 0

    def write_tables(self):
        self.write("customers", "customer-{}".format, "row {}".format)
        self.write("products", lambda number: json.dumps({"shop": "north", "item": number}), "row {}".format)

    def write_orders(self):
        self.write("orders", lambda _: None, int)

    def latest(self, topic, value=json.loads):
        return self.kafka.latest(f"{self.app.id}.{topic}", value=value)

    def wait_for_every_match(self, orders):
        counted = {f"customer-{number}": [orders, f"row {number}"] for number in NUMBERS}
        wait_for_value(lambda: self.latest("with-customer"), counted, timeout=120)
        wait_for_value(lambda: sorted(self.latest("with-product").values()), [[n, f"row {n}"] for n in NUMBERS])
        wait_for_value(lambda: self.latest("linked"), {str(number): f"row {number}" for number in NUMBERS})
        wait_for_value(lambda: self.latest("by-price", int.from_bytes).get('"2.5"'), orders * len(NUMBERS))

    def has_caught_up(self):
        committed = self.kafka.committed(self.app.id)
        ends = {topic: self.kafka.end_offsets(topic) for topic, _ in committed}
        return len(ends) == 9 and all(offset == ends[topic][number] for (topic, number), offset in committed.items())


@pytest.fixture
def shop(kafka, tmp_path):
    name, here = kafka.unique("shop"), [Path(__file__).parent]
    properties = {"application.id": name}
    with App(kafka.bootstrap, tmp_path, "foreign_keys:builder", properties, search_path=here, SHOP_ID=name) as app:
        yield Shop(kafka, app)


def test_all_200_keys_meet_in_an_application_that_started_before_its_tables_had_a_row(shop):
    shop.app.start().wait_until_running()
    shop.write_tables()
    shop.write_orders()
    shop.wait_for_every_match(orders=1)


def test_an_application_of_the_release_keeps_its_state_and_gets_the_fix(shop):
    shop.write_tables()
    pod = shop.app.pod()
    pod.python = release.python()
    pod.start().wait_until_running()
    shop.write_orders()
    wait_until(lambda: sum(shop.latest("by-price", int.from_bytes).values()) == len(NUMBERS) and shop.has_caught_up())
    assert len(shop.latest("by-price", int.from_bytes)) == 4
    assert all(0 < len(shop.latest(topic)) < 100 for topic in ("with-customer", "with-product", "linked"))

    successor = shop.app.pod()
    successor.python = sys.executable
    successor.start().wait_until_running()  # it takes over from the release, with an empty disk
    pod.kill()
    shop.write_orders()
    shop.wait_for_every_match(orders=2)

import threading
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Producer

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.coordination.coordinator import Coordinator
from tailrace.coordination.formats import Identity
from tailrace.engine.blueprints import blueprint_for
from tailrace.kafka import plan_log, supplier
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.plan_log import PlanReader, PlanWriter
from tailrace.kafka.trouble import unreachable
from tailrace.ports import Committed, KafkaTrouble, plan_topic
from tests.harness.waiting import wait_until


def test_a_leader_that_cannot_write_plans_says_so_and_makes_way(kafka, monkeypatch):
    def writer_unless_unlucky(clients, cancelled):
        if clients.config.client_id == "unlucky":
            raise unreachable(kafka.bootstrap, "this worker alone cannot reach the transaction coordinator")
        return PlanWriter(clients, cancelled)

    monkeypatch.setattr(supplier, "PlanWriter", writer_unless_unlucky)
    builder = StreamsBuilder()
    builder.stream("input").to("output")
    properties = {"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap, "session.timeout.ms": 2000}
    with ExitStack() as stack:

        def start(name):
            config = Config.parse(properties | {"client.id": name})
            coordinator = Coordinator(config, blueprint_for(builder.build(), config), Identity(name, name))
            stack.callback(coordinator.close)
            coordinator.start()
            return coordinator

        unlucky = start("unlucky")
        wait_until(lambda: unlucky.is_leader and "alone" in str(unlucky.trouble), "the first worker to fail to lead")
        start("other")
        wait_until(lambda: (assignment := unlucky.poll()) is not None and assignment.plan.leader == "other", "a plan")


def test_a_plan_writer_gives_up_on_a_call_that_never_returns_and_the_next_one_writes(kafka, monkeypatch):
    released, never = threading.Event(), threading.Event()

    class Hanging(Producer):
        def send_offsets_to_transaction(self, *_):
            released.wait()

    config = Config.parse({"application.id": kafka.unique(), "bootstrap.servers": kafka.bootstrap})
    clients, topic = Clients(config), kafka.create_topic()
    admin, offsets = Admin(clients), {(topic, 0): Committed(3, "")}
    admin.create([plan_topic(config)])
    with closing(PlanReader(clients, admin, never)) as reader:
        with monkeypatch.context() as patch, pytest.raises(KafkaTrouble, match="did not take the offsets"):
            patch.setattr("tailrace.kafka.clients.Producer", Hanging)
            patch.setattr(plan_log, "_OFFSETS_TIMEOUT", 0.1)
            PlanWriter(clients, never).write(b"lost", offsets, reader.group_metadata)
        PlanWriter(clients, never).write(b"kept", offsets, reader.group_metadata)
    released.set()
    wait_until(lambda: [each.value() for each in kafka.read(plan_topic(config).name)] == [b"kept"])
    assert admin.committed(config.application_id, offsets) == offsets

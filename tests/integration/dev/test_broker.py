import subprocess
import sys

import psutil
import pytest

from tailrace.dev.broker import Broker, BrokerError
from tailrace.dev.ports import is_listening
from tests.harness.kafka import Kafka
from tests.harness.waiting import wait_until


def test_the_suites_broker_hides_aborted_records(kafka):
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [("a", "1"), ("b", "2", 1000, [("h", b"x")]), ("a", None)])
    producer = kafka.producer({"transactional.id": kafka.unique()})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, "aborted", "c")
    producer.flush(60)
    producer.abort_transaction(60)

    assert kafka.latest(topic) == {"b": b"2"}
    assert len(kafka.read(topic, committed=False)) == 4


def test_a_directory_keeps_its_data_for_a_broker_on_other_ports(tmp_path):
    directory = tmp_path / "données \\ kafka"
    with Broker(directory, listeners={"OTHER": "PLAINTEXT"}) as first:
        kafka = Kafka(first.address("OTHER"))
        topic = kafka.create_topic()
        kafka.produce(topic, [("k", "v")])
        with pytest.raises(BrokerError, match=r"Port \d+ is in use"):
            Broker(port=first.nodes[0].ports["PLAINTEXT"]).start()
    assert not is_listening(first.nodes[0].ports["PLAINTEXT"])

    with Broker(directory) as second:
        assert Kafka(second.bootstrap).latest(topic) == {"k": b"v"}


def test_a_bad_setting_is_reported_and_leaves_no_directory():
    broker = Broker(properties={"num.partitions": "many"})
    with pytest.raises(BrokerError, match=r"many.*num\.partitions"):
        broker.start()
    assert not broker.directory.exists()


def test_a_child_dies_with_a_parent_that_is_killed(tmp_path):
    program = (
        "import pathlib, sys; from tailrace.dev.child import Child\n"
        "child = Child(['sleep', '600'], pathlib.Path(sys.argv[1])); print(child.pid, flush=True); input()"
    )
    command = [sys.executable, "-c", program, tmp_path / "log"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)

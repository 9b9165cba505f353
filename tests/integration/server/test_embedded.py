"""An `Application` inside another program: beside a `tailrace run`, and as the FastAPI example."""

import asyncio
import itertools
import json
import os
import socket
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tailrace import Application, ConfigError, StreamsBuilder, TailraceError, UnavailableError
from tailrace.dev.child import Child
from tailrace.dev.ports import free_port
from tailrace.loading import load_topology
from tests.harness.kafka import unique
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.web import OUTSIDE, call, samples
from tests.harness.workers import app  # noqa: F401

EXAMPLE = Path(__file__).parents[3] / "examples" / "fastapi"
KEYS = [f"key-{number:02}" for number in range(12)]
TOTALS = """
    import os
    from tailrace import StreamsBuilder

    class Hex:
        '''Its bytes are not what a row's JSON shows.'''

        def serialize(self, number):
            return hex(number).encode()

        def deserialize(self, data):
            return int(data, 16)

    builder = StreamsBuilder()
    numbers = builder.stream(os.environ["INPUT"], value=int)
    numbers.group_by_key().aggregate(int, lambda _, number, total: total + number, value=Hex(), name="totals")
"""


class Port:
    def __init__(self, address):
        self.address = address


def test_beside_a_pod_it_asks_and_answers_and_shows_and_skips_a_parked_record(kafka, app, tmp_path, monkeypatch):  # noqa: F811
    topic = kafka.create_topic(partitions=2)
    kafka.produce(topic, [(key, "17") for key in KEYS])
    monkeypatch.setenv("INPUT", topic)
    (tmp_path / "embedded_totals.py").write_text(textwrap.dedent(TOTALS))
    totals = app("embedded_totals", search_path=[tmp_path], INPUT=topic)
    pod = totals.start()
    config = totals.properties | {"state.dir": tmp_path / "embedded"}
    embedded = Application(load_topology("embedded_totals", tmp_path), config, listen="127.0.0.1:0")
    view, port = embedded.query("totals"), Port(embedded.endpoint)
    assert not embedded.health()

    with embedded:
        pod.wait_for(lambda status: status.workers[0].settled and len(status.active_tasks) == 1)
        wait_until(embedded.health)
        wait_for_value(lambda: {row.key: row.value for row in view.scan(page_size=5)}, dict.fromkeys(KEYS, 17))
        assert [view.get(key) for key in (*KEYS, "absent")] == [17] * len(KEYS) + [None]
        assert asyncio.run(embedded.query_async("totals").get(KEYS[0])) == 17
        answers = [call(pod, f"/stores/totals/keys/{key}").json for key in KEYS]
        assert {(each["value"], each["pod"]) for each in answers} == {(17, pod.name), (17, embedded.endpoint)}
        assert {each["endpoint"] for each in call(pod, "/pods").json["pods"]} == {pod.address, embedded.endpoint}
        assert call(port, "/stores/totals/keys", source=OUTSIDE).json["reason"] == "NoTokenConfigured"
        assert call(port, "/admin/rebuild", b"").json["reason"] == "RebuildRefused"

        here = next(each for each in answers if each["pod"] == embedded.endpoint)
        offset = kafka.end_offsets(topic)[here["partition"]]
        kafka.produce(topic, [(here["key"], "not a number"), (here["key"], "3")])
        wait_until(lambda: not embedded.health())
        health = embedded.health()
        (failure,) = (problem.failure for problem in health.problems if problem.reason == "RecordFailed")
        assert (health.alive, failure.partition, failure.offset) == (True, here["partition"], offset)
        assert samples(port, "tailrace_problems", reason="RecordFailed") == [1]
        assert b'reason="RecordFailed"' in embedded.metrics()
        with pytest.raises(TailraceError, match="no-such-topic"):
            embedded.skip("no-such-topic", 0, 0)
        embedded.skip(failure.topic, failure.partition, failure.offset)
        wait_for_value(lambda: view.get(here["key"]), 20)
        wait_until(embedded.health)

    assert (embedded.health().ok, embedded.health().alive) == (False, False)
    assert not [thread.name for thread in threading.enumerate() if thread.name.startswith(("tailrace-s", "tailrace-q"))]
    with pytest.raises(UnavailableError, match="not running"):
        view.get(KEYS[0])
    with pytest.raises(ConnectionRefusedError):
        call(port, "/status")


def test_a_missing_or_wrong_address_is_named_and_an_unused_one_is_given_back(tmp_path):
    builder = StreamsBuilder()
    builder.table("in", name="rows")
    config = {"application.id": "unused", "bootstrap.servers": f"127.0.0.1:{free_port()}", "state.dir": tmp_path}
    with pytest.raises(ConfigError, match="listen="):
        Application(builder, config).query("rows")
    with pytest.raises(ConfigError, match=r"listen= is '8080'\. Write HOST:PORT"):
        Application(builder, config, listen="8080")
    address = f"127.0.0.1:{(port := free_port())}"
    first = Application(builder, config, listen=address)
    with pytest.raises(ConfigError, match=f"Cannot listen on {address}"):
        Application(builder, config, listen=address)
    first.close()
    socket.create_server(("127.0.0.1", port)).close()


class Instance(Port):
    """The example under uvicorn."""

    def __init__(self, directory, environment):
        super().__init__(f"127.0.0.1:{(port := free_port())}")
        command = [sys.executable, "-m", "uvicorn", "service:api", "--port", str(port), "--no-access-log"]
        environment = {**os.environ, **environment, "STATE_DIR": str(directory / str(port))}
        self.child = Child(command, directory / f"{port}.log", environment=environment, directory=EXAMPLE)

    def running_tasks(self):
        return samples(self, "tailrace_tasks", role="active", state="running")[0]

    def end(self):
        self.child.kill()
        print(*self.child.last_lines(60), sep="\n")


def test_the_fastapi_example_answers_for_every_account_through_a_hand_over(kafka, tmp_path, request):
    topic = kafka.create_topic(partitions=4)
    environment = {"BOOTSTRAP_SERVERS": kafka.bootstrap, "PAYMENTS_TOPIC": topic, "APPLICATION_ID": unique("balances")}
    staying, leaving = both = [Instance(tmp_path, environment) for _ in range(2)]
    for instance in both:
        request.addfinalizer(instance.end)
    done, rounds = threading.Event(), [0]

    def pay():
        rounds[0] += 1
        kafka.produce(topic, [(key, json.dumps({"cents": 5})) for key in KEYS])

    def everything():
        return dict.fromkeys(KEYS, {"cents": 5 * rounds[0], "payments": rounds[0]})  # noqa: RUF024

    pay()
    wait_until(lambda: [each.running_tasks() for each in both] == [2, 2], ignoring=(OSError,), timeout=120)
    for instance in both:
        wait_for_value(lambda instance=instance: call(instance, "/accounts").json, everything())
        assert [call(instance, path).status for path in ("/health", "/accounts/absent")] == [200, 404]

    def feed():
        while not done.wait(0.2):
            pay()

    def ask():
        """Every answer is a balance, which can only rise, and never past what has been paid."""
        seen = dict.fromkeys(KEYS, 1)
        for asked, key in enumerate(itertools.cycle(KEYS)):
            if done.wait(0.01):
                return asked
            answer = call(staying, f"/accounts/{key}")
            assert answer.status == 200, answer.text
            assert seen[key] <= answer.json["payments"] == answer.json["cents"] / 5 <= rounds[0]
            seen[key] = answer.json["payments"]
        raise AssertionError("a cycle has no end")

    with ThreadPoolExecutor(2) as threads:
        feeding, asking = threads.submit(feed), threads.submit(ask)
        try:
            wait_until(lambda: rounds[0] > 3)
            leaving.child.stop(120)
            wait_for_value(staying.running_tasks, 4)
        finally:
            done.set()
    feeding.result()
    assert asking.result() > 0
    assert "Application shutdown complete" in leaving.child.log.read_text()
    wait_for_value(lambda: call(staying, "/accounts").json, everything())

    kafka.produce(topic, [(KEYS[0], '{"cents": "many"}')])
    wait_for_value(lambda: call(staying, "/health").status, 503)
    assert "is parked" in call(staying, "/health").json["problems"][0]

"""The topic that dead letters go to when no property names one."""

import json
import re

import pytest

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.coordination import administration
from tests.harness.waiting import wait_for_value, wait_until


def inverting(source, sink, on_error="dead_letter"):
    builder = StreamsBuilder(on_error=on_error)
    builder.stream(source).map_values(lambda number: 1 / number).to(sink)
    return builder


def values(kafka, topic):
    return [json.loads(message.value()) for message in kafka.read(topic)]


@pytest.mark.parametrize("on_error", ["dead_letter", lambda failure: "dead_letter"], ids=["word", "function"])
def test_the_application_creates_it_and_deleting_its_topics_keeps_it(kafka, instances, on_error):
    source, sink, letters = kafka.create_topic(), kafka.create_topic(), f"{instances.id}-dead-letters"
    kafka.produce(source, [("a", "2"), ("b", "0"), ("c", "4")])
    instance = instances(inverting(source, sink, on_error), {"topic.cleanup.policy": "compact"})

    wait_for_value(lambda: (values(kafka, sink), values(kafka, letters)), ([0.5, 0.25], [0]))
    assert kafka.topic_config(letters).items() >= {"cleanup.policy": "delete", "retention.ms": "-1"}.items()
    instance.close()
    administration.delete_topics(Config.parse({"application.id": instances.id, "bootstrap.servers": kafka.bootstrap}))
    wait_for_value(lambda: [topic for topic in kafka.topics() if topic.startswith(instances.id)], [letters])


def test_the_applications_own_pattern_does_not_read_it(kafka, instances):
    sink, letters = kafka.create_topic(), f"{instances.id}-dead-letters"
    kafka.produce(kafka.create_topic(f"{instances.id}-in"), [("a", "0")])
    instances(inverting(re.compile(f"{instances.id}-.*"), sink))
    wait_until(lambda: values(kafka, letters))

    # Once this later topic has been read, the pattern has been matched against a list that has the dead letters' topic.
    kafka.produce(kafka.create_topic(f"{instances.id}-later"), [("b", "2")])
    wait_for_value(lambda: values(kafka, sink), [0.5])
    assert values(kafka, letters) == [0]
    assert letters not in {topic for topic, _ in kafka.committed(instances.id)}


def test_an_application_keeps_credentials_out_of_the_headers_and_out_of_its_hosts_log(kafka, instances, caplog):
    password = kafka.unique("hunter")

    def call(_value):
        raise ConnectionError(f"https://svc:hunter2@host/?token=hunter3 refused {password}")

    source, builder = kafka.create_topic(), StreamsBuilder(on_error="dead_letter")
    builder.stream(source).foreach(lambda _key, value: call(value))
    kafka.produce(source, [("a", "1")])
    instances(builder, {"ssl.key.password": password})

    (letter,) = wait_until(lambda: kafka.read(f"{instances.id}-dead-letters"))
    redacted = "https://svc:[hidden]@host/?token=[hidden] refused [hidden]"
    assert dict(letter.headers())["__streams.errors.message"] == redacted.encode()
    wait_until(lambda: redacted in caplog.text, "the log line that follows the commit")
    assert password not in f"{letter.headers()} {caplog.text}"

"""A record that the broker refuses is told by the setting that refused it."""

import os
import time

from tailrace import StreamsBuilder
from tests.harness.waiting import wait_for_value
from tests.integration.worker.counting import contents, problem

LARGE = {"max.request.size": 4_000_000}


def copy(source, sink, **options):
    builder = StreamsBuilder()
    builder.stream(source, value=bytes, **options).to(sink)
    return builder


def send_large(kafka, topic):
    """Random bytes, since the broker's limit is on what compression leaves."""
    producer, value = kafka.producer({"message.max.bytes": 4_000_000}), os.urandom(2_000_000)
    producer.produce(topic, value, "large")
    assert producer.flush(30) == 0
    return value


def roomy_topic(kafka):
    return kafka.create_topic(config={"max.message.bytes": 4_000_000})


def test_a_record_with_no_key_for_a_compacted_topic(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic(config={"cleanup.policy": "compact"})
    kafka.produce(source, [("k", "keyed"), (None, "keyless")])

    assert problem(instances(copy(source, sink)), "RecordFailed", "compaction needs one").failure.offset == 1


def test_a_record_that_is_dated_two_hours_ahead(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic()
    kafka.produce(source, [("k", "ahead")])
    ahead = copy(source, sink, timestamp=lambda _record: int(time.time() * 1000) + 2 * 3_600_000)

    assert problem(instances(ahead), "RecordFailed", "message.timestamp.after.max.ms").failure.offset == 0


def test_a_record_that_is_too_large_for_an_output(kafka, instances):
    source, sink = roomy_topic(kafka), kafka.create_topic()
    send_large(kafka, source)

    failure = problem(instances(copy(source, sink), LARGE), "RecordFailed", "the topic's max.message.bytes").failure

    assert failure.offset == 0


def test_a_record_that_is_too_large_for_the_client(kafka, instances):
    source, sink = roomy_topic(kafka), roomy_topic(kafka)
    send_large(kafka, source)

    assert problem(instances(copy(source, sink)), "RecordFailed", "raise max.request.size").failure.offset == 0


def test_our_own_topics_follow_the_size_of_a_request_whether_or_not_they_exist(kafka, instances):
    def build(*stores):
        builder = StreamsBuilder(on_error="dead_letter")
        rows = builder.stream(source, value=bytes).repartition(name="all")
        for store in stores:
            rows.to_table(name=store)
        builder.stream(failing, value=bytes).foreach(lambda _key, _value: 1 / 0)
        return builder

    source, failing = roomy_topic(kafka), roomy_topic(kafka)
    kafka.produce(source, [("small", "1")])
    before = instances(build("old"))
    wait_for_value(lambda: contents(before, "old"), {"small": b"1"})
    before.close()
    row, letter = send_large(kafka, source), send_large(kafka, failing)

    instances(build("old", "new"), LARGE)

    for store in ("old", "new"):
        changelog = f"{instances.id}-{store}-changelog"
        wait_for_value(
            lambda topic=changelog: topic in kafka.topics() and kafka.latest(topic).get("large") == row, True
        )
    wait_for_value(lambda: kafka.latest(f"{instances.id}-dead-letters").get("large") == letter, True)

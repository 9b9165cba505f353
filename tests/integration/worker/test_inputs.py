import re
import threading
import time
import zlib
from datetime import timedelta

import pytest
from confluent_kafka import TopicPartition

from tailrace import JoinWindows, StreamsBuilder, TimeWindows
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.engine import stalls
from tailrace.engine.task.stream_task import StreamTask
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import Counting, add_partitions, problem, tasks, trim


def values(kafka, topic):
    return [message.value().decode() for message in kafka.read(topic)]


def test_each_source_starts_where_its_policy_says(kafka, instances):
    old, new, sink = (kafka.create_topic() for _ in range(3))
    for topic in (old, new):
        kafka.produce(topic, [("k", "before")])
    builder = StreamsBuilder()
    builder.stream(old, value=str, offset_reset="earliest").map_values(lambda value: f"old {value}", value=str).to(sink)
    builder.stream(new, value=str).map_values(lambda value: f"new {value}", value=str).to(sink)
    instance = instances(builder, {"auto.offset.reset": "latest"})
    wait_for_value(lambda: kafka.committed(instances.id), {(old, 0): 1, (new, 0): 1})
    instance.close()

    kafka.produce(new, [("k", "while stopped")])
    instances(builder, {"auto.offset.reset": "latest"})
    wait_for_value(lambda: values(kafka, sink), ["old before", "new while stopped"])


def test_records_deleted_before_they_were_read_stop_the_task_unless_a_policy_is_set(kafka, job):
    job.run("a" * 5, a=5)
    job.send("a" * 15)
    trim(kafka, job.input, 10)
    instance = job.start()
    stopped = problem(instance, "OffsetsLost", f"Offsets 5 to 9 of {job.input}/0")
    assert (stopped.severity, stopped.task) == ("error", "0_0")
    instance.close()
    assert kafka.counts(job.output) == {"a": 5}

    instance = job.start({"auto.offset.reset": "earliest"})
    job.expect(a=15)
    assert problem(instance, "OffsetsLost", "Offsets 5 to 9").severity == "warning"


def test_retention_overtaking_a_running_task_is_noticed(kafka, job):
    little = {"main.consumer.queued.min.messages": 1, "main.consumer.max.partition.fetch.bytes": 1}
    instance = job.start(little)
    job.send("a")
    job.expect(a=1)
    instance.pause()
    wait_for_value(lambda: instance.state, "paused")
    for _ in range(10):
        job.send("b")
    trim(kafka, job.input, 10)
    instance.resume()
    assert "were deleted before they were processed" in problem(instance, "OffsetsLost").message


def test_an_expired_offset_stops_the_task_instead_of_counting_twice(kafka, app):
    source, sink = kafka.create_topic(), kafka.create_topic()
    topology = f"""
        from tailrace import StreamsBuilder, serdes
        builder = StreamsBuilder()
        builder.stream({source!r}, value=str).group_by_key().count(name="n").to_stream().to({sink!r}, value=serdes.Long)
    """
    kafka.produce(source, [("a", "")] * 3)
    pod = app(topology, {"session.timeout.ms": 2000, "auto.offset.reset": "earliest"}).start()
    config = Config.parse(pod.app.properties)
    wait_for_value(lambda: kafka.counts(sink), {"a": 3})
    wait_until(lambda: administration.read_plan(config).consumed == {source: (0,)})
    pod.kill()  # a clean stop would have saved the offsets

    def forget_offsets():
        return kafka.admin.delete_consumer_groups([pod.app.id])[pod.app.id].exception(60) is None

    wait_until(forget_offsets, "the dead worker's session to end")
    pod.start().wait_for_problem("OffsetsLost", f"The committed offset of {source}/0 is gone")
    assert kafka.counts(sink) == {"a": 3}

    administration.reset(config, "go-on", to="latest", state="keep")
    kafka.produce(source, [("a", "")])
    wait_for_value(lambda: kafka.counts(sink), {"a": 4})


def test_a_stateless_app_takes_up_new_topics_and_partitions(kafka, instances):
    prefix, sink = kafka.unique("sensor"), kafka.create_topic()
    builder = StreamsBuilder()
    builder.stream(re.compile(f"{prefix}-.*"), value=str).to(sink)
    instance = instances(builder)
    assert problem(instance, "TopicMissing", "No topic matches").severity == "warning"

    kafka.produce(first := kafka.create_topic(f"{prefix}-1"), [("k", "first")])
    wait_for_value(lambda: values(kafka, sink), ["first"])
    kafka.produce(kafka.create_topic(f"{prefix}-2"), [("k", "new topic")])
    add_partitions(kafka, first, 2)
    kafka.produce(first, [("k", "new partition")], partition=1)
    wait_for_value(lambda: sorted(values(kafka, sink)), ["first", "new partition", "new topic"])

    kafka.delete_topic(first)
    kafka.produce(f"{prefix}-2", [("k", "the rest go on")])
    wait_until(lambda: [i.topic for task in tasks(instance) for i in task.inputs] == [f"{prefix}-2"])
    wait_for_value(lambda: len(values(kafka, sink)), 4)


def test_new_partitions_stop_a_stateful_app_until_it_is_reset(kafka, job):
    job.send("a")
    instance = job.start()
    job.expect(a=1)
    add_partitions(kafka, job.input, 2)
    assert "tailrace reset" in problem(instance, "PartitionsChanged", f"{job.input} now has 2 partitions").message
    wait_until(lambda: instance.state == "failed" and not tasks(instance))
    job.send("b", partition=1)
    administration.reset(job.config, "wider")
    job.expect(a=1, b=1)


def test_small_buffers_pause_without_dropping_or_reordering(kafka, instances, monkeypatch):
    left, right, sink = (kafka.create_topic() for _ in range(3))
    kafka.produce(left, [("k", str(time), time) for time in range(1, 1000, 2)])
    kafka.produce(right, [("k", str(time), time) for time in range(2, 1001, 2)])
    fullest = []

    def enqueue(task, topic, messages, original=StreamTask.enqueue):
        original(task, topic, messages)
        fullest.append(task.buffered(topic))

    monkeypatch.setattr(StreamTask, "enqueue", enqueue)
    builder = StreamsBuilder()
    builder.stream([left, right], value=str).to(sink)
    instances(builder, {"buffered.records.per.partition": 50, "max.poll.records": 20, "fetch.wait.max.ms": 5})
    wait_for_value(lambda: values(kafka, sink), [str(time) for time in range(1, 1001)])
    assert 50 < max(fullest) <= 50 + 2 * 20


def test_an_open_transaction_on_one_input_does_not_hold_a_stateless_task_up(kafka, instances):
    quiet, busy, sink = (kafka.create_topic() for _ in range(3))
    producer = kafka.producer({"transactional.id": kafka.unique(), "transaction.timeout.ms": 600_000})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(quiet, "uncommitted")
    producer.flush(60)
    kafka.produce(busy, [("k", "committed")])
    builder = StreamsBuilder()
    builder.stream([quiet, busy], value=str).to(sink)
    instances(builder)
    wait_for_value(lambda: values(kafka, sink), ["committed"])
    producer.abort_transaction(60)


def test_records_behind_an_open_transaction_are_lag_and_then_a_problem_and_none_comes_late(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic()
    builder = StreamsBuilder()
    stream = builder.stream(source, key=str, value=str, idle=timedelta(seconds=2))
    windows = stream.group_by_key().windowed_by(TimeWindows(timedelta(milliseconds=100), grace=timedelta(0)))
    windows.count(emit="close").to_stream().map(lambda _, count: ("", str(count)), key=str, value=str).to(sink)
    upstream, ordinary = kafka.producer({"transactional.id": kafka.unique()}), kafka.producer()
    upstream.init_transactions(60)
    instance = instances(builder, {"task.timeout.ms": 3000})
    wait_until(lambda: [each.lag for task in tasks(instance) for each in task.inputs] == [0])
    kafka.produce(source, [("k", "first")])
    upstream.begin_transaction()
    upstream.produce(source, "never", "k")
    upstream.flush(60)
    kafka.produce(source, [("k", "waiting")] * 5000)
    for _ in range(500):
        ordinary.produce(source, "punctual", "k")
        ordinary.poll(0.01)
    ordinary.flush(60)

    problem(instance, "OpenTransaction", f"{source}/0 cannot be read from offset 1 on")
    wait_for_value(lambda: [each.lag for task in tasks(instance) for each in task.inputs], [5501])
    upstream.abort_transaction(60)
    wait_for_value(lambda: sum(map(int, values(kafka, sink))), 5501)


def test_a_partition_that_stops_fetching_is_fetched_afresh(kafka, instances, monkeypatch, caplog):
    monkeypatch.setattr(stalls, "REFETCH_AFTER", 0.5)
    job = Counting(kafka, instances, partitions=2)
    instance = job.start()
    wait_until(lambda: len(tasks(instance)) == 2)
    # Behind the worker's back, as a fault in the client would.
    instance._worker._session.tasks.pipeline.executor.fetcher.source.wide._consumer.pause(
        [TopicPartition(job.input, 1)]
    )
    job.send("a", partition=0)
    job.send("b", partition=1)
    job.expect(a=1, b=1)
    assert f"{job.input}/1 has records that do not arrive" in caplog.text


def test_a_hung_function_is_reported_with_its_line(kafka, instances):
    source, released = kafka.create_topic(), threading.Event()
    kafka.produce(source, [("k", "v")])
    builder = StreamsBuilder()
    builder.stream(source, value=str).foreach(hang := lambda *_: released.wait())
    instance = instances(builder, {"session.timeout.ms": 2000, "max.poll.interval.ms": 2000})
    try:
        problem(instance, "Stalled", f"{__file__}:{hang.__code__.co_firstlineno}")
    finally:
        released.set()
    wait_for_value(lambda: kafka.committed(instances.id), {(source, 0): 1})
    wait_for_value(lambda: instance.status().problems, [])


def test_idle_time_passes_after_a_repartition_only_once_upstream_has_caught_up(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic()
    kafka.produce(source, [("k", "a", 1000), *[("k", "slow", 1001)] * 60, ("k", "a", 1002)])
    builder = StreamsBuilder()
    (
        builder.stream(source, value=str, idle=timedelta(milliseconds=100))
        .filter(lambda _, value: value == "a" or time.sleep(0.04))
        .group_by(lambda _, value: value)
        .windowed_by(TimeWindows(timedelta(milliseconds=200), grace=timedelta(0)))
        .count(name="n", emit="close")
        .to_stream()
        .map(lambda window, count: (window.key, count))
        .to(sink)
    )
    instances(builder)
    assert wait_until(lambda: values(kafka, sink)) == ["2"]


@pytest.mark.parametrize("misplaced", [True, False])
def test_keys_placed_by_librdkafkas_default_stop_a_join_with_javas(kafka, instances, misplaced):
    left, right, sink = (kafka.create_topic(partitions=4) for _ in range(3))
    keys = [f"customer-{number}" for number in range(200)]
    kafka.produce(left, [(key, "left") for key in keys])
    producer = kafka.producer({"partitioner": "consistent_random"} if misplaced else {})
    for key in keys:
        producer.produce(right, "right", key)
    producer.flush(60)
    assert all(zlib.crc32(m.key()) % 4 == m.partition() for m in kafka.read(right)) == misplaced
    builder = StreamsBuilder()
    window = JoinWindows(timedelta(hours=1))
    builder.stream(left, value=str).join(builder.stream(right, value=str), max, window=window).to(sink, value=str)
    instance = instances(builder)
    if misplaced:
        found = wait_until(lambda: [each for each in instance.status().problems if each.reason == "KeysMisplaced"])
        assert f"topic {right} are placed by CRC32" in found[0].message
    wait_for_value(lambda: len(values(kafka, sink)), 0 if misplaced else 200)

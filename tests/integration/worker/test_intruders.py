"""Others that touch an application's offsets, topics or id."""

import re
import threading
from contextlib import closing
from datetime import timedelta

import pytest
from confluent_kafka import Consumer, TopicPartition, murmur2
from msgspec.structs import replace

from tailrace import StreamsBuilder, TimeWindows, serdes
from tailrace.coordination import administration
from tailrace.coordination.administration import AdministrationError
from tailrace.coordination.formats import Plan, decode, encode
from tailrace.coordination.rewinding import Uses
from tailrace.engine import loop
from tailrace.engine.blueprints import blueprint_for
from tailrace.engine.topics import monitor
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import Counting, add_partitions, commit, config_of, problem, tasks

SHORT_SESSION = {"session.timeout.ms": 2000, "heartbeat.interval.ms": 300}


def copying(source, sink, step=lambda _key, _value: None):
    builder = StreamsBuilder()
    builder.stream(source, value=str).peek(step).to(sink, value=str)
    return builder


def values(kafka, topic):
    return sorted(message.value().decode() for message in kafka.read(topic))


def numbered(prefix, count):
    return [(f"{prefix}{n}", f"{prefix}{n:04}") for n in range(count)]


def reset(kafka, config, builder, **request):
    uses = Uses.of(blueprint_for(builder.build(), config))
    return administration.reset(config, kafka.unique(), uses=uses, **request)


def forget_saved_offsets(kafka, application_id):
    """As after a crash, when nobody was left to save them in the plan."""
    last = kafka.read(f"{application_id}-plan")[-1]
    plan = replace(decode(last.value(), Plan), saved_offsets=(), saved_topics={})
    kafka.produce(f"{application_id}-plan", [(last.key(), encode(plan))])


def test_an_input_that_is_created_again_while_the_app_is_busy(kafka, instances, monkeypatch):
    monkeypatch.setattr(monitor, "_INTERVAL", 3600)  # so that only a commit can notice
    source, sink = kafka.create_topic(), kafka.create_topic()
    busy, refilled = threading.Event(), threading.Event()

    def slow(key, _value):
        if key == "old49":
            busy.set()
            refilled.wait(50)

    builder = copying(source, sink, slow)
    instance = instances(builder, {"repartition.purge.interval.ms": 3_600_000})
    kafka.produce(source, numbered("old", 50))
    assert busy.wait(60)
    kafka.delete_topic(source)
    kafka.create_topic(source)
    kafka.produce(source, numbered("new", 1000))
    refilled.set()

    def new():
        return [value for value in values(kafka, sink) if value.startswith("new")]

    wait_until(lambda: len(new()) == 1000 or any(each.reason == "OffsetsLost" for each in instance.status().problems))
    if not new():
        reset(kafka, config_of(kafka, instances.id), builder, state="keep")
    wait_for_value(new, [value for _, value in numbered("new", 1000)])


def test_an_offset_of_the_old_topic_is_not_used_on_the_new_one(kafka, job):
    job.run("aaa", a=3)
    with closing(Consumer({**kafka.config, "group.id": job.id})) as consumer:
        (old,) = consumer.committed([TopicPartition(job.input, 0)], 60)
    kafka.delete_topic(job.input)
    kafka.create_topic(job.input)
    job.send("b" * 10)
    commit(kafka, job.id, [(job.input, 0, old.offset, old.metadata)])  # as a commit that was under way would

    problem(job.start(), "OffsetsLost", "its committed offset is the old topic's")
    reset(kafka, job.config, job.builder, state="keep")
    job.expect(a=3, b=10)


@pytest.mark.parametrize(("to", "total"), [("processed", 300), ("committed", 200)])
def test_a_plain_consumer_commits_under_the_stopped_apps_id(kafka, instances, to, total):
    job = Counting(kafka, instances, partitions=3)
    job.run("a" * 100, a=100)
    job.send("a" * 100)
    with closing(Consumer({**kafka.config, "group.id": job.id, "enable.auto.commit": False})) as consumer:
        consumer.subscribe([job.input])
        read = []
        wait_until(lambda: read.extend(consumer.consume(100, 0.2)) or len(read) == 100)
        consumer.commit(asynchronous=False)
    job.send("a" * 100)

    problem(job.start(), "OffsetsLost", "moved from 100 to 200")
    assert kafka.counts(job.output) == {"a": 100}
    with pytest.raises(AdministrationError, match="cannot clear it"):
        reset(kafka, job.config, job.builder, to=to)
    reset(kafka, job.config, job.builder, to=to, state="keep")
    job.expect(a=total)


def test_a_moved_offset_can_be_accepted_after_a_dropped_input_has_lost_its_own(kafka, instances):
    kept, dropped, sink = (kafka.create_topic() for _ in range(3))
    first = instances(copying([kept, dropped], sink))
    wait_until(lambda: tasks(first) and dropped in administration.read_plan(config_of(kafka, instances.id)).consumed)
    first.close()
    builder = copying(kept, sink)
    second = instances(builder)
    wait_until(lambda: tasks(second))
    second.close()
    kafka.delete_topic(dropped)  # which takes its offset with it, as a week without a commit would
    kafka.create_topic(dropped)
    kafka.produce(kept, numbered("r", 2))
    commit(kafka, instances.id, [(kept, 0, 1)])

    reset(kafka, config_of(kafka, instances.id), builder, to="committed", state="keep")
    instances(builder)
    wait_for_value(lambda: values(kafka, sink), ["r0001"])


@pytest.mark.parametrize("stop", ["clean", "crash", "crash and lost disk"])
def test_an_offset_that_an_admin_moves_on_keeps_its_clocks(kafka, instances, stop):
    source, sink = kafka.create_topic(), kafka.create_topic()
    builder = StreamsBuilder()
    grouped = (
        builder.stream(source, value=str)
        .group_by_key()
        .windowed_by(TimeWindows(timedelta(seconds=10), grace=timedelta(0)))
    )
    counts = grouped.count(name="n", emit="close", retention=timedelta(hours=1)).to_stream()
    counts.select_key(lambda window, _: str(window.start), key=str).to(sink, value=serdes.Long)
    kafka.produce(source, [("k", "", 1000), ("k", "", 11_000), ("k", "", 21_000)])
    first = instances(builder)
    wait_for_value(lambda: kafka.counts(sink), {"0": 1, "10000": 1})
    first.close()
    if stop != "clean":
        forget_saved_offsets(kafka, instances.id)
    kafka.produce(source, [("k", b"\xff", 22_000), ("k", "", 12_000), ("k", "", 31_000)])
    commit(kafka, instances.id, [(source, 0, 4)])

    second = instances(builder, disk="empty" if "lost" in stop else "disk")
    problem(second, "OffsetsLost", "--to committed --state keep")
    reset(kafka, config_of(kafka, instances.id), builder, to="committed", state="keep")
    if "lost" in stop:
        problem(second, "OffsetsLost", "this disk has no copy of them")
        second.close()
        instances(builder)
    wait_until(lambda: "20000" in kafka.counts(sink))
    assert [(m.key(), int.from_bytes(m.value())) for m in kafka.read(sink)] == [(b"0", 1), (b"10000", 1), (b"20000", 1)]


@pytest.mark.parametrize("running", [True, False])
def test_a_task_goes_to_the_disk_that_has_its_clocks_and_not_to_its_standby(kafka, instances, running):
    source, sink = kafka.create_topic(partitions=6), kafka.create_topic()
    builder, settings = StreamsBuilder(), {"num.standby.replicas": 1}
    grouped = builder.stream(source, value=str).group_by_key().windowed_by(TimeWindows(timedelta(hours=1)))
    grouped.count(name="n").to_stream().select_key(lambda window, _: window.key, key=str).to(sink, value=serdes.Long)
    records = [(f"k{n}", "", 1000) for n in range(100)]
    pods = [instances(builder, settings, disk=disk) for disk in "ab"]
    wait_until(lambda: all(len(tasks(pod)) == len(tasks(pod, "standby")) == 3 for pod in pods))
    kafka.produce(source, records)
    wait_for_value(lambda: list(kafka.counts(sink).values()), [1] * 100)
    wait_until(lambda: all(pod.status().counters.restored_records > 0 for pod in pods))
    if not running:
        for pod in pods:
            pod.close(0)
        assert all(pod.close(60) for pod in pods)
    kafka.delete_topic(source)
    kafka.create_topic(source, partitions=6)

    reset(kafka, config_of(kafka, instances.id), builder, state="keep")
    if not running:
        pods = [instances(builder, settings, disk=disk) for disk in "ab"]
    kafka.produce(source, records)
    wait_for_value(lambda: list(kafka.counts(sink).values()), [2] * 100)
    wait_until(lambda: all(len(tasks(pod)) == len(tasks(pod, "standby")) == 3 for pod in pods))


@pytest.mark.parametrize("running", [True, False])
def test_latest_does_not_apply_to_partitions_that_come_later(kafka, instances, running):
    source, sink = kafka.create_topic(partitions=2), kafka.create_topic()
    kafka.produce(source, numbered("before", 10))
    instance = instances(copying(source, sink), {"auto.offset.reset": "latest"})
    wait_until(lambda: len(kafka.committed(instances.id)) == 2)
    if not running:
        instance.close()
    add_partitions(kafka, source, 4)
    for partition in range(4):
        kafka.produce(source, numbered("after", 100), partition=partition)
    if not running:
        instances(copying(source, sink), {"auto.offset.reset": "latest"})
    wait_for_value(lambda: values(kafka, sink), sorted([value for _, value in numbered("after", 100)] * 4))


def test_latest_does_not_apply_to_a_topic_that_comes_to_match_a_pattern(kafka, instances):
    prefix, sink = kafka.unique(), kafka.create_topic()
    kafka.produce(kafka.create_topic(f"{prefix}.1"), numbered("before", 10))
    instances(copying(re.compile(rf"{prefix}\.\d"), sink), {"auto.offset.reset": "latest"})
    wait_until(lambda: kafka.committed(instances.id))
    kafka.produce(kafka.create_topic(f"{prefix}.2"), numbered("after", 100))
    wait_for_value(lambda: values(kafka, sink), [value for _, value in numbered("after", 100)])


def test_a_reset_after_an_input_has_grown_is_refused_until_keys_are_repartitioned(kafka, job):
    key = next(key for key in "abcdefgh" if murmur2(key.encode(), 2) == 1)
    job.send(key * 10)
    instance = job.start()
    job.expect(**{key: 10})
    add_partitions(kafka, job.input, 2)
    job.send(key)
    problem(instance, "PartitionsChanged", "add .repartition()")
    with pytest.raises(AdministrationError, match="grown from 1 to 2 partitions"):
        reset(kafka, job.config, job.builder)
    instance.close()

    job.builder = StreamsBuilder()
    spread = job.builder.stream(job.input, value=str).repartition(name="spread")
    spread.group_by_key().count(name="counts").to_stream().to(job.output, value=serdes.Long)
    reset(kafka, job.config, job.builder)
    job.start()
    job.expect(**{key: 11})


def test_a_moved_offset_can_be_accepted_long_after_an_input_has_grown(kafka, job):
    job.run("a", a=1)
    add_partitions(kafka, job.input, 2)
    reset(kafka, job.config, job.builder, to="latest")
    keys = [f"k{n}" for n in range(20)]
    job.send(["passed over", *keys], partition=1)  # as a partitioner of the producer's own might place them
    commit(kafka, job.id, [(job.input, 1, 1)])

    reset(kafka, job.config, job.builder, to="committed", state="keep")
    job.start()
    job.expect(a=1, **dict.fromkeys(keys, 1))


def test_nothing_is_committed_once_a_stateful_apps_input_has_grown(kafka, instances, monkeypatch):
    monkeypatch.setattr(monitor, "_INTERVAL", 3600)  # so that only a commit can notice
    job = Counting(kafka, instances, partitions=2)
    key = next(k for k in "abcdefghijklmnop" if murmur2(k.encode(), 2) != murmur2(k.encode(), 3) != 2)
    job.send(key * 10)
    instance = job.start({"repartition.purge.interval.ms": 3_600_000})
    job.expect(**{key: 10})
    add_partitions(kafka, job.input, 3)
    job.send(key)
    problem(instance, "PartitionsChanged")
    assert kafka.counts(job.output) == {key: 10}


def test_an_output_that_is_created_again_with_fewer_partitions(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic(partitions=6)
    instances(copying(source, sink))
    kafka.produce(source, numbered("old", 100))
    wait_until(lambda: len(values(kafka, sink)) == 100)
    kafka.delete_topic(sink)
    kafka.create_topic(sink, partitions=2)
    kafka.produce(source, numbered("new", 100))
    # Half of transaction.timeout.ms, after which it would start over anyway.
    wait_for_value(lambda: values(kafka, sink), [value for _, value in numbered("new", 100)], timeout=30)


def test_a_commit_that_waits_for_a_topic_is_shown(kafka, instances, monkeypatch):
    monkeypatch.setattr(loop, "_LONG_WAIT", 1)
    source, sink = kafka.create_topic(), kafka.create_topic(partitions=6)
    builder = StreamsBuilder()
    builder.stream(source, value=str).to(lambda _key, _value: sink, value=str)
    instance = instances(builder)
    kafka.produce(source, numbered("old", 100))
    wait_until(lambda: len(values(kafka, sink)) == 100)
    kafka.delete_topic(sink)
    kafka.create_topic(sink, partitions=2)
    kafka.produce(source, numbered("new", 100))
    wait_until(
        lambda: len(values(kafka, sink)) == 100 or any(p.reason == "CommitFailing" for p in instance.status().problems),
        timeout=30,
    )


@pytest.mark.parametrize("same_input", [False, True])
def test_two_programs_that_share_an_id_both_say_so_and_the_first_goes_on(kafka, instances, same_input):
    source, sink, other_sink = (kafka.create_topic(partitions=4) for _ in range(3))
    other_source = source if same_input else kafka.create_topic(partitions=4)
    first = instances(copying(source, sink), SHORT_SESSION)
    wait_until(lambda: len(tasks(first)) == 4)
    second = instances(copying(other_source, other_sink), SHORT_SESSION, disk="other")

    assert problem(second, "ApplicationIdInUse", f"writes {sink}").severity == "error"
    problem(first, "ApplicationIdInUse", f"writes {other_sink}")
    kafka.produce(source, numbered("r", 400))
    wait_until(lambda: len(values(kafka, sink)) == 400)
    assert values(kafka, other_sink) == []
    second.close()
    wait_for_value(lambda: first.status().problems, [])


def counting(source, sink, store):
    builder = StreamsBuilder()
    builder.stream(source, value=str).group_by_key().count(name=store).to_stream().to(sink, value=serdes.Long)
    return builder


@pytest.mark.parametrize("records", [0, 10])
def test_another_apps_changelog_of_the_same_name_is_neither_adopted_nor_deleted(kafka, instances, records):
    eu_in, eu_out, source, sink = (kafka.create_topic() for _ in range(4))
    kafka.produce(eu_in, [("k", "")] * records)
    kafka.produce(source, [("k", "")])
    eu = instances(counting(eu_in, eu_out, "totals"), {"application.id": f"{instances.id}-eu"})
    wait_until(lambda: tasks(eu) and kafka.counts(eu_out).get("k", 0) == records)

    builder = counting(source, sink, "eu-totals")
    shop = instances(builder, disk="other")
    problem(shop, "TopicMismatch", f"belongs to application {instances.id}-eu")
    assert reset(kafka, config_of(kafka, instances.id), builder).deleted_topics == ()
    kafka.produce(eu_in, [("k", "")])
    wait_for_value(lambda: kafka.counts(eu_out), {"k": records + 1})
    assert kafka.counts(sink) == {}


def test_a_changelog_with_records_and_no_offsets_is_not_counted_on_top_of(kafka, job):
    kafka.produce(kafka.create_topic(job.changelog, config={"cleanup.policy": "compact"}), [("a", (10).to_bytes(8))])
    job.send("a")
    problem(job.start(), "TopicMismatch", "no committed offset says which input")
    reset(kafka, job.config, job.builder)
    job.expect(a=1)

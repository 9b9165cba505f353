import time
from collections import Counter
from pathlib import Path

from tailrace import StreamsBuilder
from tailrace.coordination.administration import read_plan
from tailrace.engine import executor
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import problem, tasks, transact

HERE = Path(__file__).parent
UNCOMMITTED = ["processed", "one task flushed", "records delivered", "offsets sent"]
STEPS = [*UNCOMMITTED, "commit in flight", "committed", "one store written"]
WORD_COUNT = """
    import os
    import crashing
    from tailrace import StreamsBuilder, serdes

    builder = StreamsBuilder()
    words = builder.stream(os.environ["INPUT"], value=str).flat_map_values(str.split).group_by(lambda _, word: word)
    words.count(name="counts").to_stream().to(os.environ["OUTPUT"], value=serdes.Long)
"""


def values(kafka, topic, **options):
    return [message.value().decode() for message in kafka.read(topic, **options)]


def copy(source, sink, step=str, **options):
    builder = StreamsBuilder(**options)
    builder.stream(source, value=str).map_values(step, value=str).to(sink)
    return builder


def test_a_kill_at_each_step_keeps_counts_exact_and_replays_only_the_tail(kafka, app, tmp_path):
    source, sink, crash = kafka.create_topic(partitions=2), kafka.create_topic(), tmp_path / "crash"
    pod = app(WORD_COUNT, search_path=[HERE], INPUT=source, OUTPUT=sink, CRASH_FILE=crash).start()
    expected, tail = Counter(), [f"word{number}" for number in range(10)]

    def send(lines):
        kafka.produce(source, [(str(number), line) for number, line in enumerate(lines)])
        expected.update(word for line in lines for word in line.split())

    send([f"word{number}" for number in range(3000)])
    wait_for_value(lambda: kafka.counts(sink), expected)
    replayed = {}
    for step in STEPS:
        pod.wait_for(lambda status: status.lag == 0 and status.ready)
        crash.write_text(step)
        send([" ".join(tail)] * 100)
        wait_until(lambda: not pod.running, f"the pod to die at {step!r}")
        assert not crash.exists(), pod.log
        pod.start().wait_until_running(tasks=4)
        wait_for_value(lambda: kafka.counts(sink), expected, f"exact counts after a kill at {step!r}")
        replayed[step] = pod.status().workers[0].counters.restored_records

    assert [replayed[step] for step in UNCOMMITTED] == [0] * len(UNCOMMITTED)
    assert replayed["committed"] > 0
    assert max(replayed.values()) <= len(tail)
    assert len(kafka.read(sink, committed=False)) > len(kafka.read(sink)), "no kill left anything to abort"
    # An update that was committed twice would leave the final count right, and show here.
    updates = [int.from_bytes(message.value()) for message in kafka.read(sink) if message.key() == b"word0"]
    assert updates == sorted(set(updates))
    assert kafka.counts(f"{pod.app.id}-counts-changelog") == expected


def test_at_least_once_shows_outputs_before_the_commit_and_loses_none(kafka, app):
    source, sink = kafka.create_topic(), kafka.create_topic()
    topology = f"""
        from tailrace import StreamsBuilder
        builder = StreamsBuilder()
        builder.stream({source!r}, value=str).to({sink!r})
    """
    pod = app(topology, {"processing.guarantee": "at_least_once", "commit.interval.ms": 300_000}).start()
    wait_for_value(lambda: kafka.committed(pod.app.id), {(source, 0): 0}, "the commit at the task's start")
    kafka.produce(source, [("k", "a"), ("k", "b")])
    wait_for_value(lambda: values(kafka, sink), ["a", "b"])
    assert kafka.committed(pod.app.id) == {(source, 0): 0}

    pod.kill()
    pod.start()
    wait_for_value(lambda: values(kafka, sink), ["a", "b", "a", "b"])
    pod.stop()
    assert kafka.committed(pod.app.id) == {(source, 0): 2}


def test_offsets_pass_markers_and_aborted_records_and_then_nothing_is_written(kafka, job):
    transact(kafka, job.input, [("a", "")] * 2)
    transact(kafka, job.input, [("a", "")] * 5000, commit=False)
    transact(kafka, job.input, [("a", "")])
    instance = job.start()
    job.expect(a=3)
    wait_for_value(lambda: kafka.committed(job.id), {(job.input, 0): 5006})

    def counters_at_the_end():
        (task,) = tasks(instance)
        assert (task.inputs[0].offset, task.inputs[0].lag) == (5006, 0)
        return instance.status().counters

    wait_until(lambda: counters_at_the_end().records_in == {job.input: 3}, ignoring=(ValueError,))
    time.sleep(1.1)  # for the status to catch up with the last commit
    before = sum(counters_at_the_end().commit_latency.counts)
    time.sleep(1.1)  # ten commit intervals
    assert sum(counters_at_the_end().commit_latency.counts) == before


def test_offsets_that_do_not_move_are_committed_again_before_they_expire(kafka, instances, monkeypatch):
    monkeypatch.setattr(executor, "_REFRESH_OFFSETS_SECONDS", 0.2)
    source, sink = kafka.create_topic(), kafka.create_topic()
    kafka.produce(source, [("k", "not a number")])
    instance = instances(copy(source, sink, int))
    problem(instance, "RecordFailed")
    wait_until(
        lambda: sum(instance.status().counters.commit_latency.counts) > 5, "a parked task's offset to be renewed"
    )
    assert (kafka.committed(instances.id), instance.status().counters.commits) == ({(source, 0): 0}, 0)


def test_a_fenced_worker_drops_its_buffers_and_starts_a_new_incarnation(kafka, job):
    instance = job.start({"commit.interval.ms": 1000})
    job.send("aa")
    job.expect(a=2)
    (member,) = read_plan(job.config).members
    kafka.producer({"transactional.id": member.incarnation}).init_transactions(60)
    job.send("aab")
    job.expect(a=4, b=1)
    assert [each.incarnation == member.incarnation for each in read_plan(job.config).members] == [False]
    wait_for_value(lambda: instance.status().counters.handovers, {"gained": 2, "lost": 1})


def test_a_slow_function_is_committed_as_it_goes(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic()
    kafka.produce(source, [("k", str(number)) for number in range(60)])
    instance = instances(copy(source, sink, lambda value: time.sleep(0.03) or value))
    wait_for_value(lambda: values(kafka, sink), [str(number) for number in range(60)])
    instance.close()
    assert instance.status().counters.commits >= 5


def test_a_record_that_the_broker_rejects_is_traced_to_its_input(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic(config={"max.message.bytes": 2000})
    kafka.produce(source, [("k", "before"), ("k", "x" * 5000), ("k", "after")])
    uncompressed = {"compression.type": "none"}
    parked = instances(copy(source, sink), uncompressed)
    failure = problem(parked, "RecordFailed").failure
    assert (failure.type, failure.topic, failure.offset) == ("RecordRejected", source, 1)
    wait_for_value(lambda: values(kafka, sink), ["before"])
    parked.close()

    instances(copy(source, sink, on_error="skip"), uncompressed)
    wait_for_value(lambda: values(kafka, sink), ["before", "after"])
    kafka.produce(source, [("k", "y" * 5000), ("k", "again")])
    wait_for_value(lambda: values(kafka, sink), ["before", "after", "again"])


def test_a_record_rejected_for_its_headers_is_not_taken_for_its_twin_without_them(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic(config={"max.message.bytes": 2000})
    producer = kafka.producer({})
    for value, headers in [("one", []), ("two", [("large", b"x" * 5000)]), ("six", [])]:
        producer.produce(source, value, "k", headers=headers)
    producer.flush()
    instances(copy(source, sink, on_error="skip"), {"compression.type": "none"})
    wait_for_value(lambda: values(kafka, sink), ["one", "six"])


def test_a_record_routed_to_a_missing_topic_becomes_a_dead_letter(kafka, instances):
    source, sink, letters = (kafka.create_topic() for _ in range(3))
    kafka.produce(source, [(sink, "1"), (kafka.unique("missing"), "2"), (sink, "3")])
    builder = StreamsBuilder(on_error="dead_letter")
    builder.stream(source, value=str).to(lambda key, _: key)
    instances(builder, {"errors.dead.letter.queue.topic.name": letters, "topic.metadata.propagation.max.ms": 100})
    wait_for_value(lambda: (values(kafka, sink), values(kafka, letters)), (["1", "3"], ["2"]))


def test_internal_topics_have_javas_settings_and_consumed_records_are_purged(kafka, instances):
    source, sink = kafka.create_topic(partitions=3), kafka.create_topic()
    builder = StreamsBuilder()
    builder.stream(source, value=str).group_by(lambda _, word: word).count(name="n").to_stream().to(sink)
    kafka.produce(source, [(None, word) for word in "abcdefgh"])
    instances(builder, {"repartition.purge.interval.ms": 100, "topic.segment.ms": 86_400_001})
    wait_until(lambda: len(kafka.read(sink)) == 8)

    repartition, changelog = f"{instances.id}-n-repartition", f"{instances.id}-n-changelog"
    assert kafka.partitions(repartition) == kafka.partitions(changelog) == 3
    assert kafka.topic_config(repartition).items() >= {"retention.ms": "-1", "segment.bytes": "52428800"}.items()
    assert kafka.topic_config(changelog).items() >= {"cleanup.policy": "compact", "segment.ms": "86400001"}.items()
    wait_until(lambda: kafka.start_offsets(repartition) == kafka.end_offsets(repartition))
    assert set(kafka.start_offsets(source).values()) == set(kafka.start_offsets(changelog).values()) == {0}


def test_keys_go_to_the_partitions_that_java_chooses(kafka, instances):
    source, sink = kafka.create_topic(), kafka.create_topic(partitions=4)
    kafka.produce(source, [(key, "") for key in "abcd"])
    instances(copy(source, sink))
    wait_for_value(lambda: {m.key(): m.partition() for m in kafka.read(sink)}, {b"a": 0, b"b": 0, b"c": 2, b"d": 1})

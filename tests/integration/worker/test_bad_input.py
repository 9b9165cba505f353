import pytest
from confluent_kafka import KafkaError, KafkaException

from tailrace import StreamsBuilder, UnavailableError
from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.dev.broker import Broker
from tests.harness.kafka import Kafka
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import App
from tests.integration.worker.counting import problem

DIVIDING = """
    import os
    from tailrace import StreamsBuilder, serdes

    builder = StreamsBuilder()
    (builder.stream(os.environ["INPUT"], value=int)
        .group_by_key()
        .aggregate(int, lambda _key, divisor, total: total + 60 // divisor, name="totals")
        .to_stream()
        .to(os.environ["OUTPUT"], value=serdes.Long))
"""


def test_missing_topics_are_named_once_and_waited_for(kafka, app):
    source, sink = kafka.unique("source"), kafka.unique("sink")
    pod = app(DIVIDING, INPUT=source, OUTPUT=sink).start()
    pod.wait_for_problem("TopicMissing", f"Source topic {source} and output topic {sink} do not exist. Create them")
    status = pod.status()
    assert (status.state, status.alive, status.ready) == ("waiting", True, False)
    assert not {source, sink} & kafka.topics()

    kafka.create_topic(sink)
    kafka.produce(kafka.create_topic(source), [("a", "1")])
    wait_for_value(lambda: kafka.counts(sink), {"a": 60})

    kafka.delete_topic(sink)
    kafka.produce(source, [("a", "2")])
    pod.wait_for_problem("TopicMissing", f"Output topic {sink} does not exist")
    kafka.create_topic(sink)
    wait_for_value(lambda: kafka.counts(sink), {"a": 90})
    pod.wait_for(lambda status: status.ready and not status.problems and status.workers[0].restarts == 0)
    assert pod.log.count("do not exist") == 1


def test_an_internal_topic_with_the_wrong_partition_count_is_named(kafka, job):
    kafka.create_topic(job.changelog, partitions=2, config={"cleanup.policy": "compact"})
    job.send("a")
    instance = job.start()
    message = problem(instance, "TopicMismatch").message
    assert f"{job.changelog} has 2 partitions, but needs 1 to match {job.input}" in message
    assert instance.state == "failed"

    kafka.delete_topic(job.changelog)
    job.expect(a=1)


@pytest.mark.parametrize(("bad", "kind"), [("top secret", "SerdeError"), ("0", "ZeroDivisionError")])
def test_a_bad_record_parks_its_task_and_nothing_from_it_on_is_committed(kafka, app, bad, kind):
    source, sink = kafka.create_topic(partitions=2), kafka.create_topic()
    kafka.produce(source, [("a", "1"), ("a", "2"), ("a", bad), ("a", "3")], partition=0)
    pod = app(DIVIDING, INPUT=source, OUTPUT=sink).start()
    found = pod.wait_for_problem("RecordFailed", f"{source}/0@2")
    assert (found.task, found.failure.type) == ("0_0", kind)
    kafka.produce(source, [("b", "6")], partition=1)
    wait_for_value(lambda: kafka.counts(sink), {"a": 90, "b": 10})
    wait_for_value(lambda: kafka.committed(pod.app.id), {(source, 0): 2, (source, 1): 1})
    kafka.produce(source, [("a", "4")], partition=0)
    pod.wait_for(lambda status: status.alive and status.lag == 3, "the parked task's lag to grow")
    assert b"top secret" not in pod.get("/status")
    assert pod.log.count(f"topic {source}, partition 0, offset 2") == 1

    administration.skip(Config.parse(pod.app.properties), source, 0, 2)
    wait_for_value(lambda: kafka.counts(sink), {"a": 125, "b": 10})
    pod.wait_for(lambda status: not status.problems)


@pytest.mark.parametrize(
    ("properties", "reason", "advice"),
    [
        ({"transaction.timeout.ms": 10**9}, "CommitFailing", "transaction.max.timeout.ms"),
        ({"replication.factor": 9}, "InvalidConfig", "replication factor"),
    ],
)
def test_properties_that_the_broker_refuses_are_named(job, properties, reason, advice):
    assert advice in problem(job.start(properties), reason).message


def test_an_absent_broker_is_named_and_waited_for(tmp_path):
    broker = Broker()
    with App(broker.bootstrap, tmp_path, DIVIDING, INPUT="in", OUTPUT="out") as app:
        pod, impatient = app.start(), app.start()
        pod.wait_for_problem("BrokerUnreachable", f"Cannot reach Kafka at {broker.bootstrap}. Check bootstrap.servers")
        assert pod.status().alive
        impatient.wait_for_problem("BrokerUnreachable")
        impatient.stop()
        assert pod.log.count("Cannot reach Kafka") == 1
        assert "Traceback" not in pod.log + impatient.log

        with broker:
            kafka = Kafka(broker.bootstrap)
            kafka.create_topic("out")
            kafka.produce(kafka.create_topic("in"), [("a", "1")] * 1000)
            wait_for_value(lambda: kafka.counts("out"), {"a": 60_000})

            kafka.produce("in", [("a", "1")] * 1000)
            broker.nodes[0].kill()
            pod.wait_for_problem("BrokerUnreachable")
            broker.nodes[0].start()
            kafka.produce("in", [("a", "1")])
            wait_for_value(lambda: kafka.counts("out"), {"a": 120_060}, timeout=120, ignoring=(Exception,))
            pod.wait_for(lambda status: status.ready and not status.problems and status.workers[0].restarts == 0)
            pod.wait_for(lambda status: status.lag == 0)

            broker.nodes[0].kill()
            pod.wait_for_problem("BrokerUnreachable")
            assert pod.status().active_tasks and pod.status().lag is None
            assert "tailrace_lag_" not in str(pod.get("/metrics"))
            pod.stop()


def test_a_service_outage_is_waited_out_and_skips_nothing(kafka, instances):
    source, sink, up = kafka.create_topic(), kafka.create_topic(), []

    def call(value):
        if not up:
            raise UnavailableError("the scorer is down")
        return value

    builder = StreamsBuilder(on_error="skip")
    builder.stream(source, value=str).map_values(call, value=str).to(sink)
    kafka.produce(source, [("k", "1"), ("k", "2")])
    instance = instances(builder)
    problem(instance, "ServiceUnavailable")
    up.append(True)
    wait_for_value(lambda: [message.value() for message in kafka.read(sink)], [b"1", b"2"])
    wait_until(lambda: not instance.status().problems)


def test_an_error_of_the_users_own_kafka_client_fails_the_record_and_not_the_transaction(kafka, instances):
    def look_up(value):
        if value == "bad":
            raise KafkaException(KafkaError(KafkaError._TRANSPORT))
        return value

    source, sink = kafka.create_topic(), kafka.create_topic()
    kafka.produce(source, [("k", "bad"), ("k", "good")])
    builder = StreamsBuilder(on_error="skip")
    builder.stream(source, value=str).map_values(look_up).to(sink, value=str)
    instance = instances(builder)
    wait_for_value(lambda: [message.value() for message in kafka.read(sink)], [b"good"])
    wait_for_value(lambda: instance.status().counters.errors, {"processing": 1})

from tailrace import Application, StreamsBuilder, serdes
from tailrace.dev.broker import Broker
from tests.harness.kafka import TEST_BROKER_PROPERTIES, Kafka
from tests.harness.waiting import wait_for_value, wait_until

KEYS = [f"k{n}" for n in range(60)]


def test_an_application_outlives_a_broker_as_its_input_does(tmp_path):
    with Broker(nodes=3, properties=TEST_BROKER_PROPERTIES | {"default.replication.factor": 1}) as broker:
        kafka = Kafka(broker.bootstrap)
        source, sink = (kafka.create_topic(partitions=3, replicas=3) for _ in range(2))
        builder = StreamsBuilder(on_error="dead_letter")
        counts = builder.stream(source, value=str).group_by(lambda _, value: value).count(name="n")
        counts.to_stream().to(sink, value=serdes.Long)
        properties = {"application.id": "app", "bootstrap.servers": broker.bootstrap}

        kafka.produce(source, [(None, key) for key in KEYS])
        with Application(builder, properties | {"state.dir": tmp_path / "first"}):
            wait_for_value(lambda: kafka.counts(sink), dict.fromkeys(KEYS, 1))
        topics = kafka.admin.list_topics(timeout=60).topics
        ours = {name: topic.partitions.values() for name, topic in topics.items() if name.startswith("app-")}
        assert {name: {len(each.replicas) for each in partitions} for name, partitions in ours.items()} == {
            f"app-{name}": {3} for name in ("plan", "reports", "dead-letters", "n-repartition", "n-changelog")
        }

        lost = broker.nodes[0]
        lost.kill()
        kafka = Kafka(",".join(node.address() for node in broker.nodes[1:]))
        wait_until(lambda: lost.id not in kafka.admin.list_topics(timeout=60).brokers)
        kafka.produce(source, [(None, key) for key in KEYS])
        with Application(builder, properties | {"state.dir": tmp_path / "empty"}):
            wait_for_value(lambda: kafka.counts(sink), dict.fromkeys(KEYS, 2))

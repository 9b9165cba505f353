"""What a broker's retention and compaction do over days, on one that does them within a second."""

import threading
from datetime import timedelta

import pytest

from tailrace import JoinWindows, Processor, StreamsBuilder, serdes
from tailrace.coordination import administration
from tailrace.coordination.rewinding import Uses
from tailrace.dev.broker import Broker
from tailrace.engine.notes.key_scan import KeyScan
from tailrace.errors import UnavailableError
from tailrace.partitioner import partition_of
from tests.harness.commands import tailrace
from tests.harness.kafka import HASTY_BROKER_PROPERTIES, Kafka
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import config_of, contents, problem, tasks, trim
from tests.integration.worker.timed import FOREVER, KINDS, Timed, days_ago

COMPACTED = {"cleanup.policy": "compact", "segment.ms": 50, "min.cleanable.dirty.ratio": 0, "delete.retention.ms": 50}


@pytest.fixture(scope="module")
def kafka():
    with Broker(properties=HASTY_BROKER_PROPERTIES) as broker:
        yield Kafka(broker.bootstrap)


def let_retention_pass(kafka):
    """Twice, so that one whole pass has begun after this call."""
    for _ in range(2):
        canary = kafka.create_topic()
        kafka.produce(canary, [("k", "v", days_ago(30))])
        wait_for_value(lambda canary=canary: kafka.start_offsets(canary), {0: 1})


def compact_away(kafka, topic, keys):
    """Write tombstones, and keep the log rolling until the broker has dropped them."""
    kafka.produce(topic, [(key, None) for key in keys])
    gone, partitions = {key.encode() for key in keys}, kafka.partitions(topic)
    ticks = {partition_of(b"tick%d" % n, partitions): f"tick{n}" for n in reversed(range(100))}  # one for each

    def compacted():
        kafka.produce(topic, [(key, "tick") for key in ticks.values()])
        return gone.isdisjoint(message.key() for message in kafka.read(topic))

    wait_until(compacted, interval=0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_store_holds_outlives_any_wait(kafka, instances, kind):
    """Records dated 30 days ago are a backfill, and to the broker also the last ones before a very long weekend."""
    job, then = Timed(kafka, instances, kind), days_ago(30)
    job.hold(100, then)
    first = job.start()
    job.settle()
    first.close()
    let_retention_pass(kafka)

    intact = job.start()
    job.expect(100, then)
    intact.close()
    let_retention_pass(kafka)

    empty = job.start(disk="empty")
    job.expect(100, then)
    assert empty.status().problems == []


def test_orders_that_wait_in_a_left_join_are_paid_after_a_long_weekend(kafka, instances):
    orders, payments, settled = (kafka.create_topic(partitions=2, config=FOREVER) for _ in range(3))
    builder, then = StreamsBuilder(), days_ago(30)
    window = JoinWindows(before=timedelta(0), after=timedelta(minutes=30))
    builder.stream(orders, value=str).left_join(
        builder.stream(payments, value=str), lambda _, paid: paid or "unpaid", window=window, name="paid"
    ).to(settled, value=str)
    kafka.produce(orders, [(f"o{n}", "order", then) for n in range(100)])
    first = instances(builder)
    wait_until(lambda: sum(kafka.committed(instances.id).values()) == 100)
    first.close()
    let_retention_pass(kafka)

    kafka.produce(payments, [(f"o{n}", "paid", then + 1000) for n in range(100)])
    instances(builder)
    wait_for_value(lambda: [message.value() for message in kafka.read(settled)], [b"paid"] * 100)


def shop(source, sink, **options):
    builder = StreamsBuilder()
    rows = builder.table(source, value=str, name="rows", **options).filter(lambda _key, value: value != "tick")
    rows.group_by(lambda _key, value: ("all", value)).count(name="n").to_stream().to(sink, value=serdes.Long)
    return builder


def rows_of(instance):
    return {key for key in contents(instance, "rows") if not key.startswith("tick")}


@pytest.mark.parametrize("disk", ["disk", "empty"])
def test_rows_whose_tombstones_went_unread_are_deleted(kafka, instances, disk):
    source, sink = kafka.create_topic(partitions=3, config=COMPACTED), kafka.create_topic()
    keys = [f"row{n}" for n in range(100)]
    kafka.produce(source, [(key, "v") for key in keys])
    first = instances(shop(source, sink))
    wait_for_value(lambda: kafka.counts(sink), {"all": 100})
    first.close()
    compact_away(kafka, source, keys[:50])
    kafka.produce(source, [("row0", "back again")])

    second = instances(shop(source, sink), disk=disk)
    wait_for_value(lambda: kafka.counts(sink), {"all": 51})
    assert rows_of(second) == {"row0", *keys[50:]}
    assert second.status().problems == []


def test_missed_deletions_are_each_applied_once_across_an_abort(kafka, instances):
    source, sink = kafka.create_topic(config=COMPACTED), kafka.create_topic()
    keys = [f"row{n:02}" for n in range(100)]

    def choke(key, value):
        if (key, value) == ("row25", None):
            raise ValueError

    builder = StreamsBuilder(on_error="skip")
    builder.table(source, value=str, name="rows").to_stream().peek(choke).to(sink, value=str)
    kafka.produce(source, [(key, "v") for key in keys])
    first = instances(builder)
    wait_until(lambda: len(kafka.read(sink)) == 100)
    first.close()
    compact_away(kafka, source, keys[:50])

    second = instances(builder, {"max.poll.records": 10, "commit.interval.ms": 1})
    wait_for_value(lambda: [m.key().decode() for m in kafka.read(sink) if m.value() is None], keys[:25] + keys[26:50])
    wait_until(lambda: second.status().counters.aborts > 0)


def test_a_row_that_may_only_have_aged_out_is_not_guessed_at(kafka, instances):
    source, sink = kafka.create_topic(config=COMPACTED | {"cleanup.policy": "compact,delete"}), kafka.create_topic()
    kafka.produce(source, [("old", "v"), ("deleted", "v")])
    first = instances(shop(source, sink))
    wait_for_value(lambda: kafka.counts(sink), {"all": 2})
    first.close()
    trim(kafka, source, 1)
    compact_away(kafka, source, ["deleted"])

    second = instances(shop(source, sink))
    problem(second, "OffsetsLost", "2 stored rows are no longer in it")
    assert kafka.counts(sink) == {"all": 2}


def stopped_with_rows(kafka, instances, keys, config=COMPACTED, **options):
    source, sink = kafka.create_topic(config=config), kafka.create_topic()
    kafka.produce(source, [(key, "v") for key in keys])
    first = instances(shop(source, sink, **options))
    wait_for_value(lambda: kafka.counts(sink), {"all": len(keys)})
    first.close()
    return source, sink


def test_a_table_on_ingestion_time_makes_up_for_missed_tombstones(kafka, instances):
    config = COMPACTED | {"message.timestamp.type": "LogAppendTime"}
    source, sink = stopped_with_rows(kafka, instances, ["kept", "deleted"], config, timestamp="ingestion")
    compact_away(kafka, source, ["deleted"])
    instances(shop(source, sink, timestamp="ingestion"))
    wait_for_value(lambda: kafka.counts(sink), {"all": 1})


class Keys:
    """Text, unless it has been told to fail."""

    def __init__(self):
        self.errors = {}

    def serialize(self, key):
        return key.encode()

    def deserialize(self, data):
        if data in self.errors:
            raise self.errors[data]
        return data.decode()


def test_missed_tombstones_wait_for_a_registry_that_is_down(kafka, instances):
    keys = Keys()
    source, sink = stopped_with_rows(kafka, instances, ["kept", "deleted"], key=keys)
    compact_away(kafka, source, ["deleted"])
    keys.errors[b"kept"] = UnavailableError("The registry is down.")

    problem(instances(shop(source, sink, key=keys)), "ServiceUnavailable")
    keys.errors.clear()
    wait_for_value(lambda: kafka.counts(sink), {"all": 1})


def test_a_key_that_can_no_longer_be_read_does_not_pass_for_deleted(kafka, instances):
    keys = Keys()
    source, sink = stopped_with_rows(kafka, instances, ["kept", "deleted"], key=keys)
    compact_away(kafka, source, ["deleted"])
    keys.errors[b"kept"] = ValueError()

    second = instances(shop(source, sink, key=keys))
    wait_for_value(lambda: kafka.counts(sink), {"all": 1})
    keys.errors.clear()
    assert rows_of(second) == {"kept"}


def test_a_row_that_is_updated_while_its_task_starts_does_not_pass_for_deleted(kafka, instances, monkeypatch):
    source, sink = stopped_with_rows(kafka, instances, ["updated", "deleted"])
    compact_away(kafka, source, ["deleted"])
    starting, compacted, take = threading.Event(), threading.Event(), KeyScan._take

    def take_late(scan, table):
        starting.set()
        compacted.wait(60)
        return take(scan, table)

    monkeypatch.setattr(KeyScan, "_take", take_late)
    builder, updates = StreamsBuilder(), []
    rows = builder.table(source, value=str, name="rows")
    rows.to_stream().foreach(lambda *update: updates.append(update))
    rows.filter(lambda _key, value: value != "tick").group_by(lambda _key, value: ("all", value)).count(
        name="n"
    ).to_stream().to(sink, value=serdes.Long)
    instances(builder)
    assert starting.wait(60)
    kafka.produce(source, [("updated", "new")])
    compact_away(kafka, source, ["other"])
    compacted.set()

    wait_until(lambda: ("updated", "new") in updates)
    assert [key for key, value in updates if value is None] == ["deleted"]


def test_rows_that_a_reset_kept_from_an_earlier_topic_do_not_pass_for_deleted(kafka, instances):
    source, sink = stopped_with_rows(kafka, instances, ["old"])
    kafka.delete_topic(source)
    kafka.create_topic(source, config=COMPACTED)
    kafka.produce(source, [("new", "v")])
    administration.reset(config_of(kafka, instances.id), "recreated", state="keep", uses=Uses([source]))
    second = instances(shop(source, sink))
    wait_for_value(lambda: kafka.counts(sink), {"all": 2})
    second.close()
    compact_away(kafka, source, ["other"])

    third = instances(shop(source, sink))
    wait_until(lambda: third.status().problems or kafka.counts(sink) != {"all": 2})
    assert kafka.counts(sink) == {"all": 2}
    problem(third, "OffsetsLost", "were kept from before the topic was first read")


def test_rows_that_a_processor_put_in_a_table_do_not_pass_for_deleted(kafka, instances):
    class Put(Processor):
        def process(self, record):
            self.context.store("rows").put(record.key, record.value)

    source, extras = kafka.create_topic(config=COMPACTED), kafka.create_topic()
    builder = StreamsBuilder()
    builder.table(source, value=str, name="rows")
    builder.stream(extras, value=str).process(Put, stores=["rows"], name="put")
    kafka.produce(extras, [("extra", "v")])
    first = instances(builder)
    wait_for_value(lambda: rows_of(first), {"extra"})
    first.close()
    compact_away(kafka, source, ["other"])

    second = instances(builder)
    changelog = f"{instances.id}-rows-changelog"
    wait_until(lambda: second.status().problems or "tick0" in kafka.latest(changelog))
    assert "extra" in kafka.latest(changelog)
    problem(second, "OffsetsLost", "were put there by processor put")


APP = """
from tailrace import StreamsBuilder

builder = StreamsBuilder()
names, prices = builder.table("{id}.names", value=str), builder.global_table("{id}.prices", value=str)
named = builder.stream("{id}.orders", value=str).join(names, lambda _order, name: name)
named.join(prices, lambda name, price: name + price, on=lambda key, _: key).to("{id}.out", value=str)
"""


def test_the_topics_that_are_made_for_tables_keep_their_rows(kafka, instances, tmp_path):
    id, program = instances.id, {}
    (tmp_path / "shop.py").write_text(APP.format(id=id))
    tailrace("topics", "shop", "--create", "--application-id", id, "-b", kafka.bootstrap, cwd=tmp_path)
    policies = [kafka.topic_config(f"{id}.{name}")["cleanup.policy"] for name in ("names", "prices", "orders", "out")]
    assert policies == ["compact", "compact", "delete", "delete"]

    exec(APP.format(id=id), program)
    for table in ("names", "prices"):
        kafka.produce(f"{id}.{table}", [(f"k{n}", table, days_ago(30)) for n in range(200)])
    let_retention_pass(kafka)
    pods = [instances(program["builder"], disk=disk) for disk in ("one", "two")]
    wait_until(lambda: [len(tasks(pod)) for pod in pods] == [2, 2])
    kafka.produce(f"{id}.orders", [(f"k{n}", "order") for n in range(200)])
    wait_for_value(lambda: len(kafka.read(f"{id}.out")), 200)

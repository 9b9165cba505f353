"""The obvious program gives the right answer on a broker too, where a backlog is folded and transactions abort."""

from collections import Counter
from decimal import Decimal

import pytest

from tailrace import StreamsBuilder, TimeWindows, serdes
from tailrace.times import wall_clock_ms
from tests.harness.driving import ms
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import problem

KEYS = [f"key-{number}" for number in range(100)]


def results(kafka, topic):
    return sorted((message.key().decode(), message.value().decode()) for message in kafka.read(topic))


def abort_at(stream, key):
    """The record with that key fails after its other steps have run, so skipping it takes an abort and a replay."""
    stream.foreach(lambda each, _value: 1 / (each != key))


def add_up(total, more):
    if isinstance(total, dict):
        total.update(more)
        return total
    return total + more


@pytest.mark.parametrize(
    ("kind", "texts", "expected"),
    [(Decimal, ["9.50", "10.25"], b'"19.75"'), (Counter, ["aab"] * 3, b'{"a":6,"b":3}')],
    ids=["Decimal", "Counter"],
)
def test_a_type_that_would_be_lost_parks_until_it_is_stated(kafka, instances, caplog, kind, texts, expected):
    source, sink = kafka.create_topic(partitions=3), kafka.create_topic()
    kafka.produce(source, [(str(number), text) for number, text in enumerate(texts)])

    def program(stated):
        builder = StreamsBuilder(on_error="skip")
        parts = builder.stream(source, value=str).map(lambda _id, text: ("ada", kind(text)), name="parts", value=stated)
        parts.group_by_key().reduce(add_up, name="totals").to_stream().to(sink)
        return builder

    unstated = instances(program(None))
    problem(unstated, "RecordFailed", "State value= as the log says")
    wait_until(lambda: f"value={kind.__name__} on step parts" in caplog.text)
    unstated.close()

    instances(program(kind))
    wait_for_value(lambda: kafka.latest(sink), {"ada": expected})


def test_a_dip_within_a_backlog_raises_one_alert(kafka, instances):
    source, sink = kafka.create_topic(partitions=3), kafka.create_topic()
    kafka.produce(source, [(key, change) for change in ("100", "-150", "200") for key in KEYS] + [("bad", "1")])
    builder = StreamsBuilder(on_error="skip")
    changes = builder.stream(source)
    changes.group_by_key().reduce(add_up, name="balances").to_stream().filter(lambda _key, total: total < 0).to(sink)
    abort_at(changes, "bad")
    instances(builder)

    wait_for_value(lambda: sum(kafka.committed(instances.id).values()), 301)
    assert results(kafka, sink) == sorted((key, "-50") for key in KEYS)


def test_a_joiner_that_changes_a_row_gives_no_order_anothers_card(kafka, instances):
    def enrich(order, product):
        product.update(order)
        return product

    orders, products, sink = (kafka.create_topic(partitions=3) for _ in range(3))
    kafka.produce(products, [(key, '{"price":3}', 1) for key in KEYS])
    kafka.produce(orders, [(key, order, 2) for order in ('{"card":1}', "{}") for key in KEYS] + [("bad", "{}", 3)])
    builder = StreamsBuilder(on_error="skip")
    stream = builder.stream(orders)
    stream.join(builder.table(products, name="products"), enrich).to(sink)
    abort_at(stream, "bad")
    instances(builder)

    expected = sorted((key, value) for key in KEYS for value in ('{"price":3,"card":1}', '{"price":3}'))
    wait_for_value(lambda: results(kafka, sink), expected)


def test_a_merge_of_four_partitions_and_six_counts_only_once_it_is_repartitioned(kafka, instances):
    web, app, sink = kafka.create_topic(partitions=4), kafka.create_topic(partitions=6), kafka.create_topic()
    for topic in (web, app):
        kafka.produce(topic, [(key, "1") for key in KEYS])

    def program(*, repartitioned):
        builder = StreamsBuilder()
        merged = builder.stream(web).merge(builder.stream(app))
        counts = (merged.repartition() if repartitioned else merged).group_by_key().count(name="visits")
        counts.to_stream().to(sink, value=serdes.Long)
        return builder

    split = instances(program(repartitioned=False))
    assert ".repartition()" in problem(split, "TopicMismatch", f"{web} has 4").message
    split.close()
    assert kafka.read(sink) == []

    instances(program(repartitioned=True))
    wait_for_value(lambda: kafka.counts(sink), dict.fromkeys(KEYS, 2))


def test_closed_windows_wait_for_the_slower_side_across_an_abort_and_a_lost_disk(kafka, instances):
    left, right, sink = (kafka.create_topic(partitions=3) for _ in range(3))
    builder = StreamsBuilder(on_error="skip")
    streams = [builder.stream(topic) for topic in (left, right)]
    one, other = (
        stream.group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(0))).count(emit="close") for stream in streams
    )
    one.join(other, lambda a, b: [a, b]).to_stream().select_key(lambda window, _pair: window.key).to(sink)
    abort_at(streams[1], "bad")

    start = wall_clock_ms() // 10 * 10 - 600_000  # so that no record is dated ahead
    kafka.produce(left, [(key, "1", start + time) for time in (1, 500_000) for key in KEYS])
    kafka.produce(right, [(key, "1", start + 2) for key in KEYS])
    first = instances(builder)
    wait_for_value(lambda: sum(kafka.committed(instances.id).values()), 300)
    first.close()
    assert kafka.read(sink) == []

    later = [(key, "1", start + time) for time in (3, 15) for key in KEYS]
    kafka.produce(right, [*later, ("bad", "1", start + 16)])
    instances(builder, disk="another")
    wait_for_value(lambda: sum(kafka.committed(instances.id).values()), 501)
    assert results(kafka, sink) == sorted((key, "[1,2]") for key in KEYS)


def test_a_record_with_no_timestamp_is_copied_and_counted_and_parks_only_a_window(kafka, instances):
    source, copies, counts = (kafka.create_topic() for _ in range(3))
    kafka.produce(source, [("a", "1", 1000), ("a", "2", -1), ("b", "3", -1)])
    builder = StreamsBuilder()
    stream = builder.stream(source)
    stream.to(copies)
    stream.group_by(lambda key, _value: key).count(name="counts").to_stream().to(counts, value=serdes.Long)
    stream.repartition().group_by_key().windowed_by(TimeWindows(ms(10))).count(name="windows")
    first = instances(builder)

    problem(first, "RecordFailed", "in step windows")
    wait_for_value(lambda: kafka.counts(counts), {"a": 2, "b": 1})
    assert [each.timestamp()[1] for each in kafka.read(copies)] == [1000, -1, -1]

    first.close()
    kafka.produce(source, [("b", "4", -1)])
    instances(builder, disk="another")
    wait_for_value(lambda: kafka.counts(counts), {"a": 2, "b": 2})

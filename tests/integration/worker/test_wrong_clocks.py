"""Records that are dated ahead, and backlogs that are older than their tables, on a real broker."""

import json
from datetime import timedelta

import pytest

from tailrace import StreamsBuilder, TimeWindows
from tailrace.times import DAY_MS, wall_clock_ms
from tests.harness.waiting import wait_for_value

IN_2099 = 4_070_908_800_000


def test_a_payload_dated_2099_costs_no_row_and_no_abort(kafka, instances):
    source, totals, daily = (kafka.create_topic(partitions=2) for _ in range(3))
    with pytest.raises(Exception, match="INVALID_TIMESTAMP"):
        kafka.produce(totals, [("refused", "", IN_2099)])
    builder = StreamsBuilder(on_error="skip")
    events = builder.stream(source, timestamp=lambda record: record.value["at"])
    events.group_by_key().count(ttl=timedelta(days=30), name="totals").to_stream().to(totals)
    windows = events.group_by(lambda _key, _value: "all", key=str).windowed_by(TimeWindows(timedelta(days=1)))
    windows.count(name="daily").to_stream().select_key(lambda window, _: str(window.start), key=str).to(daily)
    day = wall_clock_ms() // DAY_MS * DAY_MS - DAY_MS
    keys = [f"k{number}" for number in range(200)]

    def send(keys, at):
        kafka.produce(source, [(key, json.dumps({"at": at})) for key in keys])

    send(keys, day)
    send(["k0"], IN_2099)
    send(keys, day + 1)
    instance = instances(builder)
    wait_for_value(lambda: kafka.counts(totals), dict.fromkeys(keys, 2) | {"k0": 3})
    wait_for_value(lambda: kafka.counts(daily), {str(day): 400, str(IN_2099): 1})
    assert (instance.status().counters.aborts, instance.status().counters.dropped) == (0, {})


def test_a_backlog_joins_the_oldest_rows_of_a_table_that_was_loaded_today(kafka, instances):
    orders, prices, sink = (kafka.create_topic(partitions=2) for _ in range(3))
    keys = [f"k{number}" for number in range(100)]
    kafka.produce(orders, [(key, "order", wall_clock_ms() - DAY_MS) for key in keys])
    kafka.produce(prices, [(key, price) for key in keys for price in ("old", "new")])
    builder = StreamsBuilder()
    rows = builder.table(prices, value=str)
    builder.stream(orders, value=str).left_join(rows, lambda _order, price: str(price)).to(sink, value=str)
    instances(builder)
    wait_for_value(lambda: kafka.latest(sink), dict.fromkeys(keys, b"old"))

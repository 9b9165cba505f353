"""Mistakes are refused where they are made, and calls leave their receivers alone."""

import io
import re
import traceback
from datetime import timedelta

import pytest

from tailrace import (
    JoinWindows,
    Processor,
    SessionWindows,
    StreamsBuilder,
    TimeWindows,
    Topology,
    TopologyError,
    serdes,
    stores,
)
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import ms, pairs, pipe, values


class Idle(Processor):
    def process(self, record):
        pass


async def coroutine(value):
    return value


MISTAKES = {
    r"function of \(value\)": lambda s: s.map_values(lambda key, value: value),
    r"function of \(key, value\), not 5": lambda s: s.filter(5),
    "only map_async": lambda s: s.map_values(coroutine),
    "did you mean name=": lambda s: s.group_by_key().count(nme="x"),
    "no option retention=": lambda s: s.group_by_key().count(retention=ms(5)),
    "cannot name a topic": lambda s: s.to("no spaces"),
    "cannot name a stateful step": lambda s: s.group_by_key().count(name="a/b"),
    "already a store named 'x'": lambda s: [s.group_by_key().count(name="x") for _ in range(2)],
    "already a step named 'x'": lambda s: s.peek(print, name="x").peek(print, name="x"),
    "expected a type, or a serde": lambda s: s.to("out", value="json"),
    "must be a timedelta": lambda s: TimeWindows(60),
    "must not exceed size": lambda s: TimeWindows(ms(5), advance=ms(6)),
    "whole number of milliseconds": lambda s: TimeWindows(timedelta(microseconds=1500)),
    "needs a difference": lambda s: JoinWindows(),
    "needs merger=": lambda s: s.group_by_key().windowed_by(SessionWindows(ms(5))).aggregate(int, lambda k, v, t: t),
    "at least 10 ms": lambda s: s.group_by_key().windowed_by(TimeWindows(ms(10))).count(retention=ms(9)),
    "emit must be": lambda s: s.group_by_key().windowed_by(TimeWindows(ms(10))).count(emit="final"),
    "pass Idle, not an instance": lambda s: s.process(Idle()),
    "must define process": lambda s: s.process(Processor),
    "no store named 'x' yet": lambda s: s.process(Idle, stores=["x"]),
    "another builder": lambda s: s.merge(StreamsBuilder().stream("other")),
    "unknown parent 'x'": lambda s: Topology().add_sink("sink", "out", parents=["x"]),
    "already read by": lambda s: Topology().add_source("a", "in").add_source("b", re.compile("i.")),
    "on_error": lambda s: StreamsBuilder(on_error="ignore"),
    "changelog must be True or False": lambda s: s.group_by_key().count(changelog="false"),
    "cache must be True or False": lambda s: stores.key_value("x", cache="no"),
    "store must be 'rocksdb' or 'memory'": lambda s: s.to_table(store="disk"),
    "partitions must be a whole number": lambda s: s.repartition(0),
    "always in memory": lambda s: stores.lru("x", 5, store="rocksdb"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_raises_at_the_users_line(message):
    with pytest.raises(TopologyError, match=message) as raised:
        MISTAKES[message](StreamsBuilder().stream("in"))

    assert MISTAKES[message].__code__.co_firstlineno in [frame.lineno for frame in traceback.extract_tb(raised.tb)]


def test_no_call_changes_its_receiver_nor_a_topology_already_built():
    builder = StreamsBuilder()
    stream = builder.stream("in")
    stream.map_values(lambda number: -number)
    stream.to("out")
    topology = builder.build()
    builder.stream("in").to("later")

    with TopologyTestDriver(topology) as driver:
        pipe(driver, "a=1")
        assert (values(driver), values(driver, "later")) == ([1], [])


def test_serdes_carry_on_until_their_half_is_replaced():
    builder = StreamsBuilder()
    stream = builder.stream("in", key=serdes.Short, value=str).filter(lambda _key, _value: True)
    stream.to("same")
    stream.map_values(str.upper).to("new-value")
    stream.select_key(lambda _key, value: value).to("new-key")

    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe(1, "x")
        written = [driver.output(topic).read(raw=True)[0] for topic in ("same", "new-value", "new-key")]
    assert [(r.key, r.value) for r in written] == [(b"\0\1", b"x"), (b"\0\1", b'"X"'), (b"x", b"x")]


def test_javas_default_serdes_stand_for_the_unstated_ones():
    builder = StreamsBuilder()
    builder.stream("in").map(lambda key, text: (key + 1, text.upper())).to("out")
    java = "org.apache.kafka.common.serialization.Serdes$"
    config = {"default.key.serde": f"{java}IntegerSerde", "default.value.serde": f"{java}StringSerde"}

    with TopologyTestDriver(builder, config) as driver:
        driver.input("in").pipe(b"\0\0\0\1", b"x")
        assert [(r.key, r.value) for r in driver.output("out").read(raw=True)] == [(b"\0\0\0\2", b"X")]


def test_a_tombstone_stays_null_through_typed_json():
    builder = StreamsBuilder()
    builder.stream("in", value=dict[str, int]).to("out")

    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe("a", None)
        assert driver.output("out").read(raw=True)[0].value is None


def test_a_very_long_or_deeply_nested_chain_runs():
    builder = StreamsBuilder()
    stream = builder.stream("in")
    for _ in range(40):
        stream = stream.flat_map_values(lambda n: [n + 1]).filter(lambda _key, n: n > 0).map_values(abs)
    stream.to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1")
        assert values(driver) == [41]


def test_print_writes_as_javas_does():
    file, builder = io.StringIO(), StreamsBuilder()
    builder.stream("in").print(label="seen", file=file)

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1")
    assert file.getvalue() == "[seen]: a, 1\n"


def test_a_pattern_finds_new_topics_and_a_partitioner_may_multicast():
    builder = StreamsBuilder()
    builder.stream(re.compile("in-.*")).to("out", partitioner=lambda _key, n, count: range(min(n, count)))

    with TopologyTestDriver(builder, partitions=2) as driver:
        pipe(driver, "a=0 b=1", "in-one")
        pipe(driver, "c=5", "in-two")
        written = driver.output("out").read_with_partitions()
    assert [(partition, record.key) for partition, record in written] == [(0, "b"), (0, "c"), (1, "c")]


def test_a_processor_with_a_store_meets_all_of_a_changed_key():
    class Count(Processor):
        def process(self, record):
            store = self.context.store("seen")
            store.put(record.key, (store.get(record.key) or 0) + 1)
            self.context.forward(record.replace(value=store.get(record.key)))

    builder = StreamsBuilder()
    builder.stream("in").select_key(lambda _key, _n: "all").process(Count, stores=[stores.key_value("seen")]).to("out")

    with TopologyTestDriver(builder, partitions=4) as driver:
        pipe(driver, "a c d")
        assert pairs(driver) == [("all", 1), ("all", 2), ("all", 3)]


def test_a_factory_is_called_once_for_each_task():
    made = []
    builder = StreamsBuilder()
    builder.stream("in").process(lambda: made.append(Idle()) or made[-1])

    with TopologyTestDriver(builder, partitions=3):
        assert sorted(str(processor.context.task_id) for processor in made) == ["0_0", "0_1", "0_2"]


def test_the_inputs_of_a_cogroup_meet_whatever_key_serdes_they_state():
    def add(_key, _value, total):
        return total + 1

    builder = StreamsBuilder()
    rekeyed = builder.stream("other").group_by(lambda _key, number: number, key=int)
    builder.stream("in", key=serdes.Long).group_by_key().cogroup(add).cogroup(rekeyed, add).aggregate(int, name="s")

    with TopologyTestDriver(builder, partitions=4) as driver:
        for number in range(6):
            driver.input("in").pipe(number, 0)
            driver.input("other").pipe("x", number)
        assert list(driver.store("s").all()) == [(number, 2) for number in range(6)]


def test_text_keys_cannot_be_joined_with_json_ones():
    builder = StreamsBuilder()
    with pytest.raises(TopologyError, match="written as text and the right ones as json"):
        builder.stream("in").left_join(builder.table("rows", key=int), lambda left, _right: left)


def test_a_whole_number_and_its_float_are_one_key():
    builder = StreamsBuilder()
    builder.stream("in").group_by(lambda _key, number: number, key=float).count(name="s")

    with TopologyTestDriver(builder, partitions=4) as driver:
        pipe(driver, "a=2 a=2.0")
        assert driver.store("s").get(2) == 2


def test_calls_that_add_no_step_name_the_one_that_aggregates_and_nothing_that_is_stored():
    def topology(*names):
        def add(_key, _value, total):
            return total + 1

        builder = StreamsBuilder()
        grouped = builder.stream("in").group_by_key(name=names[0])
        hourly = grouped.windowed_by(TimeWindows(ms(10)), name=names[1])
        hourly.count(name="counts").to_stream().group_by_key().count(name="after")
        hourly.reduce(max, name="peaks")
        other = builder.stream("other").group_by_key()
        grouped.cogroup(add, name=names[2]).cogroup(other, add, name=names[3]).aggregate(int, name="both")
        return builder.build()

    named, unnamed = topology("user", "hour", "clicks", "views"), topology(None, None, None, None)

    steps = {
        "user-hour-counts",
        "user-hour-peaks",
        "after",
        "user-clicks-both-cogroup-agg-0",
        "views-both-cogroup-agg-1",
    }
    assert steps <= set(re.findall(r"Processor: (\S+)", named.describe()))
    assert Blueprint(named, "app").lock() == Blueprint(unnamed, "app").lock()

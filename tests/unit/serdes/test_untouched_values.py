"""Untyped JSON leaves as it came, unless a step has replaced it or changed it in place."""

import json
import operator
from dataclasses import dataclass

import pytest

from tailrace import JoinWindows, StreamsBuilder, TimeWindows, serdes
from tailrace.errors import SerdeError
from tailrace.processors.read_only import only_reads
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import ms

CAME = b'{"amount": 1.234567890123456789, "price": 2.50, "n": 1, "tags": [], "name": "\\u00e5", "id": "x"}'
REGISTRY = {"schema.registry.url": "mock://untouched"}
WINDOW = JoinWindows(ms(10), grace=ms(0))


class Forwarder:
    def init(self, context):
        self.context = context

    def process(self, record):
        self.context.forward(record)


def yes(_key, _value):
    return bool(operator.truth(1))


def first(left, _right):
    return left


def second(_left, right):
    return right


PATHS = {
    "nothing": lambda b, s: s,
    "a filter that only reads": lambda b, s: s.filter(lambda _key, value: value.get("n") is not None),
    "any filter": lambda b, s: s.filter(yes),
    "peek": lambda b, s: s.peek(yes),
    "a fork": lambda b, s: (forked := s.filter(yes), s.foreach(lambda _key, value: value.clear()))[0].merge(
        forked.filter_not(yes)
    ),
    "a branch": lambda b, s: s.branch(lambda _key, value: value.pop("id"))[0],
    "a merge": lambda b, s: s.merge(b.stream("other").map_values(str)),
    "a new key": lambda b, s: s.select_key(lambda _key, value: value["id"]).repartition().filter(yes),
    "a map": lambda b, s: s.map(lambda _key, value: (value["id"], value)).repartition(partitioner=lambda *_: 0),
    "a flat map": lambda b, s: s.flat_map_values(lambda value: [value]).filter(yes),
    "a long chain": lambda b, s: [s := s.filter(yes) for _ in range(30)][-1],
    "a table": lambda b, s: s.to_table(name="rows").filter(yes, name="kept").to_stream(),
    "a versioned table": lambda b, s: s.to_table(name="rows", versioned=ms(1000)).to_stream(),
    "suppress": lambda b, s: s.to_table().suppress(ms(10)).to_stream(),
    "deduplicate": lambda b, s: s.deduplicate(within=ms(10), by=lambda _key, value: value["id"]),
    "a processor": lambda b, s: s.process(Forwarder).filter(yes),
    "a table join": lambda b, s: s.left_join(b.table("other"), first),
    "a patient table join": lambda b, s: s.left_join(b.table("other", versioned=ms(1000)), first, grace=ms(10)),
    "a join with no partner": lambda b, s: s.left_join(b.stream("other"), first, window=WINDOW),
    "a join's own half": lambda b, s: s.join(b.stream("early"), first, window=WINDOW),
    "a join's stored half": lambda b, s: b.stream("late").join(s, second, window=WINDOW),
}


def through(path, change=None, came=CAME, **source):
    builder = StreamsBuilder()
    stream = builder.stream("in", **source)
    PATHS[path](builder, stream if change is None else stream.peek(lambda _key, value: change(value))).to("out")
    inputs = builder.build().describe()
    with TopologyTestDriver(builder.build()) as driver:
        if "[early]" in inputs:
            driver.input("early").pipe("a", 1, 1)
        driver.input("in").pipe("a", came, 1)
        driver.restart()
        if "[late]" in inputs:
            driver.input("late").pipe("a", 1, 1)
        # It moves time on, and differs from the first only in a digit that no float has.
        driver.input("in").pipe("b", CAME.replace(b"789,", b"788,"), 100)
        return driver.output("out", value=bytes).read()[0].value


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_a_value_that_no_step_changed_leaves_as_it_came(path):
    assert through(path) == CAME


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_a_change_in_place_shows_though_the_value_is_still_equal(path):
    assert json.loads(through(path, lambda value: value.update(n=True)))["n"] is True


@pytest.mark.parametrize(
    "change",
    [
        lambda value: value.update(n=1.0),
        lambda value: value["tags"].append(1),
        lambda value: value.pop("name"),
        lambda value: value.update(n=value.pop("n")),
    ],
)
def test_every_kind_of_change_shows(change):
    change(expected := json.loads(CAME))

    assert through("nothing", change).decode() == json.dumps(expected, separators=(",", ":"), ensure_ascii=False)


def test_a_change_by_the_timestamp_function_or_to_nan_is_not_missed():
    assert b'"n"' not in through("nothing", timestamp=lambda record: record.value.pop("n"))
    with pytest.raises(SerdeError, match="NaN"):
        through("nothing", lambda value: value.update(n=float("nan")), came=b'{"n":null}')


def test_one_branchs_change_does_not_show_in_another_that_meets_it_again():
    builder = StreamsBuilder()
    stream = builder.stream("in")
    stream.merge(stream.peek(lambda _key, value: value.clear())).to("out")

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", CAME)
        assert sorted(record.value for record in driver.output("out", value=bytes).read()) == [CAME, b"{}"]


@pytest.mark.parametrize("source", [None, bytes])
def test_a_change_between_two_tables_shows(source):
    builder = StreamsBuilder()
    rows = builder.stream("in", value=source).map_values(lambda _value: {"n": 1}).to_table(name="before").to_stream()
    rows.peek(lambda _key, value: value.update(n=2)).to_table(name="after")

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("in").pipe("a", CAME)
        assert [driver.store(name).get("a") for name in ("before", "after")] == [{"n": 1}, {"n": 2}]


def test_a_routed_record_and_a_late_one_leave_as_they_came():
    builder = StreamsBuilder()
    stream = builder.stream("in", value=dict)
    stream.to(lambda _key, _value: "out")
    stream.group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(0)), late="late").count()

    with TopologyTestDriver(builder.build()) as driver:
        for timestamp in (100, 1):
            driver.input("in").pipe("a", CAME, timestamp)
        assert [each.value for topic in ("out", "late") for each in driver.output(topic, value=bytes).read()] == [
            CAME
        ] * 3


def test_a_declared_type_still_withholds_the_fields_that_it_does_not_name():
    @dataclass
    class Public:
        n: int

    assert through("any filter", value=Public) == through("a table", value=Public) == b'{"n":1}'


@pytest.mark.parametrize("stored", [None, serdes.json_schema()])
def test_json_under_a_schema_keeps_its_digits_and_gets_its_topics_id(stored):
    builder, framed = StreamsBuilder(), serdes.json_schema({"title": "Any", "type": "object"})
    builder.stream("in").through("framed", value=framed).to_table(name="rows", value=stored).to_stream().to(
        "out", value=serdes.json()
    )

    with TopologyTestDriver(builder.build(), config=REGISTRY) as driver:
        driver.input("in").pipe("a", CAME)
        assert [each.value for each in driver.output("out", value=bytes).read()] == [CAME]


LIMIT, KINDS, HOOK, SEEN = 5, ("a", "b"), None, []


def grow(_key, value):
    value["tags"] += [1]


def extend(_key, value):
    tags = value["tags"]
    tags += [1]


def forget(_key, value):
    del value["n"]


def test_only_a_function_that_cannot_change_its_value_is_trusted():
    readers = [
        lambda _key, value: value["n"] > LIMIT and value.get("kind", "").lower() in KINDS,
        lambda key, value: (f"{key}-{len(value['tags'])}", value),
    ]
    others = [
        grow,
        extend,
        forget,
        operator.contains,
        lambda _key, value: value.pop("n"),
        lambda _key, value: dict.clear(value),
        lambda _key, value: HOOK and HOOK(value),
        lambda _key, value: SEEN[0](value),
        lambda _key, value, change=forget: change(None, value),
        lambda _key, value: readers[0](None, value),
        lambda _key, value: any(tag.clear() for tag in value["tags"]),
        lambda _key, value: getattr(value, KINDS[0])(),
    ]

    assert [only_reads(each) for each in (*readers, *others)] == [True] * len(readers) + [False] * len(others)

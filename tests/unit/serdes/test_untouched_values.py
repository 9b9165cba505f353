"""Untyped JSON leaves as it came, unless a step has replaced it or changed it in place."""

import json
import operator
from dataclasses import dataclass

import pytest

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows, serdes
from tailrace.errors import SerdeError
from tailrace.processors.read_only import only_reads
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import ms
from tests.harness.foreign import deploy, put
from tests.harness.stepped import START_MS, stepped  # noqa: F401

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


async def same(value):
    return value


def with_one_key(_key, _value):
    return "a"


def windowed(stream, kind=TimeWindows, size=10):
    return stream.group_by_key().windowed_by(kind(ms(size), grace=ms(0)))


def unwindowed(table):
    return table.to_stream().select_key(lambda window, _value: window.key)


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
    "a table join's row": lambda b, s: b.stream("late").join(s.to_table(), second),
    "a patient table join's row": lambda b, s: b.stream("late").join(
        s.to_table(name="rows", versioned=ms(1000)), second, grace=ms(0)
    ),
    "a join of tables' own half": lambda b, s: s.to_table().join(b.table("early"), first).to_stream(),
    "a join of tables' stored half": lambda b, s: b.table("late").join(s.to_table(), second).to_stream(),
    "a foreign key's left row": lambda b, s: s.to_table().join(b.table("early"), first, on=with_one_key).to_stream(),
    "a foreign key's old row": lambda b, s: b.table("late").join(s.to_table(), second, on=with_one_key).to_stream(),
    "a foreign key's new row": lambda b, s: b.table("early").join(s.to_table(), second, on=with_one_key).to_stream(),
    "map_async": lambda b, s: s.map_async(same).filter(yes),
    "map_batch": lambda b, s: s.map_batch(list).to_table(name="rows").to_stream(),
    "reduce": lambda b, s: s.group_by_key().reduce(second).to_stream().filter(yes),
    "aggregate": lambda b, s: s.group_by_key().aggregate(dict, lambda _key, value, _total: value).to_stream(),
    "a window": lambda b, s: unwindowed(windowed(s).reduce(second)),
    "a closed window": lambda b, s: unwindowed(windowed(s).reduce(second, emit="close")),
    "a session": lambda b, s: unwindowed(windowed(s, SessionWindows).reduce(second)),
    "a closed session": lambda b, s: unwindowed(windowed(s, SessionWindows).reduce(second, emit="close")),
    "a sliding window": lambda b, s: unwindowed(windowed(s, SlidingWindows).reduce(second)),
    "a sliding aggregate": lambda b, s: unwindowed(
        windowed(s, SlidingWindows).aggregate(dict, lambda _key, value, _total: value)
    ),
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


@pytest.mark.slow
@pytest.mark.parametrize(("on_error", "is_folded"), [("fail", True), ("fail", False), ("skip", False)])
@pytest.mark.parametrize(
    ("reducer", "kept"),
    [
        (first, 0),
        (second, 3),
        (lambda total, value: max(total, value, key=lambda each: each["n"]), 1),
        (lambda total, value: total.update(n=total["n"] + value["n"]) or total, None),
    ],
)
def test_a_reduce_keeps_the_digits_of_the_very_value_that_it_chose(stepped, reducer, kept, on_error, is_folded):  # noqa: F811
    values = [b'{"amount": 1.23456789012345678%d, "n": %d}' % each for each in enumerate([1, 5, 1, 5])]
    builder = StreamsBuilder(on_error)
    totals = builder.stream("in").group_by_key().reduce(reducer, name="totals").to_stream()
    (totals if is_folded else totals.peek(yes)).to("out")
    app = stepped(builder)
    app.start()
    for part in (values[:3], values[3:]):
        for value in part:
            put(app, "in", "a", value)
        app.settle()
        deploy(app, builder)
    assert app.read(value=bytes)[-1][1] == (b'{"amount":1.2345678901234567,"n":12}' if kept is None else values[kept])


def add_in_place(total, value):
    total["n"] += value["n"]
    return total


def add_to_value(total, value):
    return add_in_place(total, value) if value["n"] < 0 else add_in_place(value, total)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [None, SessionWindows, SlidingWindows])
@pytest.mark.parametrize(
    ("reducer", "numbers", "kept"),
    [
        (add_in_place, [1, 5, -5], b'{"amount":1.2345678901234567,"n":1}'),
        (add_to_value, [1, 5, -1], b'{"amount":1.2345678901234567,"n":5}'),
        (add_in_place, [1, 0, 0], b'{"amount": 1.234567890123456780, "n": 1}'),
        (first, [1, 2, 3], b'{"amount": 1.234567890123456780, "n": 1}'),
        (second, [1, 2, 3], b'{"amount": 1.234567890123456782, "n": 3}'),
    ],
)
def test_a_totals_digits_do_not_depend_on_where_commits_fall(stepped, kind, reducer, numbers, kept):  # noqa: F811
    builder = StreamsBuilder()
    stream = builder.stream("in")
    totals = (stream.group_by_key() if kind is None else windowed(stream, kind, 100_000)).reduce(reducer, name="totals")
    (totals.to_stream() if kind is None else unwindowed(totals)).to("out")
    app = stepped(builder)
    app.start()
    for key in ("together", "apart"):
        for each in enumerate(numbers):
            put(app, "in", key, b'{"amount": 1.23456789012345678%d, "n": %d}' % each, timestamp=START_MS)
            if key == "apart":
                app.settle()
    assert list(dict(app.read(value=bytes)).values()) == [kept, kept]


@pytest.mark.parametrize("form", [b"%b", b'{"schema":{"type":"struct","fields":[]},"payload":%b}'])
@pytest.mark.parametrize("path", ["nothing", "any filter", "a table"])
def test_connects_untyped_payload_keeps_its_digits(path, form):
    payload = b'{"amount":1.234567890123456789,"price":2.50}'

    assert through(path, came=form % payload, value=serdes.connect_json()) == payload
    assert b'"n":1' in through(path, lambda value: value.update(n=1), form % payload, value=serdes.connect_json())


@pytest.mark.parametrize("is_enveloped", [False, True])
def test_a_global_tables_row_keeps_its_digits(is_enveloped):
    builder, row = StreamsBuilder(), b'{"amount":1.234567890123456789}'
    rows = builder.global_table("rows", value=serdes.connect_json() if is_enveloped else None)
    builder.stream("in").join(rows, second, on=with_one_key).to("out")

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("rows").pipe("a", b'{"schema":null,"payload":%b}' % row if is_enveloped else row)
        driver.input("in").pipe("b", 1)
        assert [each.value for each in driver.output("out", value=bytes).read()] == [row]


@pytest.mark.parametrize("is_global", [False, True])
def test_a_row_keeps_its_digits_though_the_other_side_has_a_type(is_global):
    builder = StreamsBuilder()
    if is_global:
        joined = builder.stream("in", value=int).join(builder.global_table("rows"), second, on=with_one_key)
    else:
        joined = builder.table("in", value=int).join(builder.table("rows"), second, on=with_one_key).to_stream()
    joined.to("out")

    with TopologyTestDriver(builder.build()) as driver:
        driver.input("rows").pipe("a", CAME)
        driver.input("in").pipe("b", 1)
        assert [each.value for each in driver.output("out", value=bytes).read()] == [CAME]


def test_a_value_that_waits_for_a_free_call_leaves_as_it_came(stepped):  # noqa: F811
    builder = StreamsBuilder()
    builder.stream("in").map_async(same, concurrency=1).to("out")
    app = stepped(builder)
    for _ in range(5):
        put(app, "in", "a", CAME)
    app.start()
    app.settle()
    assert [value for _, value in app.read(value=bytes)] == [CAME] * 5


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

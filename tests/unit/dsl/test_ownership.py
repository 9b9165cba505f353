"""A function may change what it is given, and no store, other branch or later call sees that."""

import json
import threading
from dataclasses import dataclass, field

import pytest
from msgspec import Struct

from tailrace import (
    JoinWindows,
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TimeWindows,
)
from tailrace.serdes.kinds import is_flat_struct
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, ms, pairs, pipe, values

either_way = pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])


class OwnJson:
    def serialize(self, obj):
        return json.dumps(obj).encode()

    def deserialize(self, data):
        return json.loads(data)


def enrich(order, product):
    product.update(order)
    return product


def marked(value):
    value["marks"].append("x")
    return value


PRODUCTS = {
    "table": lambda builder: builder.table("products"),
    "global": lambda builder: builder.global_table("products"),
    "versioned": lambda builder: builder.table("products", versioned=ms(100)),
    "filtered": lambda builder: builder.table("products").filter(lambda _key, _product: True),
    "aggregated": lambda builder: builder.stream("products").group_by_key().reduce(lambda _old, new: new),
    "a serde of the user's": lambda builder: builder.table("products", value=OwnJson()),
}


@either_way
@pytest.mark.parametrize("table", PRODUCTS)
def test_a_joiner_that_changes_a_row_gives_no_order_anothers_card(table, config):
    builder = StreamsBuilder()
    builder.stream("orders").join(PRODUCTS[table](builder), enrich).to("out")

    with TopologyTestDriver(builder, config) as driver:
        driver.input("products").pipe("tea", {"price": 3})
        driver.input("orders").pipe("tea", {"who": "Ada", "card": "4111"})
        driver.input("orders").pipe("tea", {"who": "Bob"})
        assert values(driver) == [{"price": 3, "who": "Ada", "card": "4111"}, {"price": 3, "who": "Bob"}]


@pytest.mark.parametrize("on", [None, lambda _key, order: order.pop("of")], ids=["by key", "by foreign key"])
def test_nor_does_the_joiner_of_two_tables(on):
    builder = StreamsBuilder()
    joined = builder.table("orders").join(builder.table("products"), enrich, on)
    joined.to_stream().to("out")
    joined.group_by(lambda _key, row: (row.get("card", "none"), 1)).count(name="cards")

    with TopologyTestDriver(builder) as driver:
        driver.input("products").pipe("tea", {"price": 3})
        driver.input("orders").pipe("tea", {"of": "tea", "card": "4111"})
        driver.input("orders").pipe("tea", {"of": "tea"})
        assert values(driver)[-1] == {"price": 3, "of": "tea"}
        assert dict(driver.store("cards").all()) == {"4111": 0, "none": 1}


def test_a_record_meets_each_of_its_partners_as_it_came():
    builder = StreamsBuilder()
    builder.stream("orders").join(builder.stream("products"), enrich, JoinWindows(ms(10))).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'tea={"card":1}@1 tea={}@2', "orders")
        pipe(driver, 'tea={"price":3}@3', "products")
        assert values(driver) == [{"price": 3, "card": 1}, {"price": 3}]


@dataclass(frozen=True)
class Shelf:
    marks: list[str] = field(default_factory=list)


class Rack(Struct, frozen=True):
    marks: list[str] = []


@pytest.mark.parametrize("kind", [Shelf, Rack])
def test_a_frozen_record_with_a_list_in_it_is_still_copied(kind):
    def mark(_key, value):
        value.marks.append("x")
        return len(value.marks)

    builder = StreamsBuilder()
    rows = builder.table("rows", value=kind)
    rows.to_stream().foreach(mark)
    rows.to_stream().to("copies")
    builder.stream("in").join(rows, mark).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a={}", "rows")
        pipe(driver, "a a")
        assert (values(driver, "copies"), values(driver)) == ([kind()], [1, 1])


class Stock(Struct):
    count: int = 0


class Crate(Struct):
    stock: Stock


class Tagged(Struct):
    stock: int

    def __post_init__(self):
        self.stock = Stock(self.stock) if isinstance(self.stock, int) else self.stock


@pytest.mark.parametrize("derived", [False, True], ids=["stored", "derived"])
@pytest.mark.parametrize(("kind", "row"), [(Stock, "{}"), (Crate, '{"stock":{}}')])
def test_a_joiner_may_change_a_struct_at_any_depth(kind, row, derived):
    def take_one(_order, value):
        stock = getattr(value, "stock", value)
        stock.count -= 1
        return stock.count

    builder = StreamsBuilder()
    rows = builder.table("rows", value=kind)
    builder.stream("in").join(rows.filter(lambda *_: True) if derived else rows, take_one).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, f"a={row}", "rows")
        pipe(driver, "a b a")
        assert values(driver) == [-1, -1]


def test_a_struct_that_may_hold_more_than_its_fields_say_is_not_copied_shallowly():
    assert [is_flat_struct(kind) for kind in (Stock, Crate, Tagged, dict)] == [True, False, False, False]


def test_a_row_that_nothing_could_change_is_not_copied():
    class Price(Struct, frozen=True):
        cents: int
        tags: tuple[str, ...] = ()

    seen = []
    builder = StreamsBuilder()
    builder.stream("in").join(builder.table("rows", value=Price), lambda _order, price: seen.append(price))

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'a={"cents":1}', "rows")
        pipe(driver, "a a")
    assert seen[0] is seen[1]


class Twice(Processor):
    def process(self, record):
        self.context.forward(record)
        self.context.forward(record)


TWICE = {
    "a fork": lambda s: s.map_values(marked).merge(s.map_values(marked)),
    "a merge with itself": lambda s: s.merge(s).map_values(marked),
    "flat_map": lambda s: s.flat_map(lambda key, value: [(key, value)] * 2).map_values(marked),
    "flat_map_values": lambda s: s.flat_map_values(lambda value: [{**value}, {**value}]).map_values(marked),
    "a processor": lambda s: s.process(Twice).map_values(marked),
    "a table's fork": lambda s: (
        (t := s.to_table(name="t")).map_values(marked).to_stream().merge(t.map_values(marked).to_stream())
    ),
}


@pytest.mark.parametrize("step", TWICE)
def test_each_way_that_a_record_takes_has_its_own_value(step):
    builder = StreamsBuilder()
    TWICE[step](builder.stream("in")).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'a={"marks":[]}')
        assert values(driver) == [{"marks": ["x"]}] * 2


def test_and_its_own_key():
    builder = StreamsBuilder()
    stream = builder.stream("in", key=list[int])
    stream.foreach(lambda key, _value: key.clear())
    stream.to("out")

    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe([1], 2)
        assert pairs(driver) == [([1], 2)]


def test_a_predicate_that_declines_a_record_leaves_it_whole():
    builder = StreamsBuilder()
    builder.stream("in").branch(lambda _key, value: value.pop("urgent"))[1].to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'a={"urgent":false}')
        assert values(driver) == [{"urgent": False}]


@either_way
def test_a_step_after_a_table_leaves_its_rows_and_old_values_alone(config):
    builder = StreamsBuilder()
    rows = builder.table("in")
    rows.group_by(lambda _key, row: (row.pop("group"), 1)).count(name="sizes")
    builder.stream("asks").join(rows, lambda _ask, row: row).to("out")

    with TopologyTestDriver(builder, config) as driver:
        pipe(driver, 'a={"group":"x"} a={"group":"y"}')
        pipe(driver, "a", "asks")
        assert (dict(driver.store("sizes").all()), values(driver)) == ({"x": 0, "y": 1}, [{"group": "y"}])


@either_way
def test_a_step_after_an_aggregation_changes_what_it_sends_and_not_the_total(config):
    builder = StreamsBuilder()
    totals = builder.stream("in").group_by_key().reduce(lambda total, more: total + more, name="s", cache=True)
    totals.to_stream().peek(lambda _key, total: total.append(0)).to("out")

    with TopologyTestDriver(builder, config) as driver:
        pipe(driver, "a=[1] a=[2]")
        assert (values(driver), driver.store("s").get("a")) == ([[1, 0], [1, 2, 0]], [1, 2])


@either_way
@pytest.mark.parametrize("windows", [TimeWindows(ms(10), advance=ms(5)), SlidingWindows(ms(10)), SessionWindows(ms(5))])
def test_each_window_gets_the_value_as_it_came(windows, config):
    def run(take):
        builder = StreamsBuilder()
        grouped = builder.stream("in").group_by_key().windowed_by(windows)
        grouped.aggregate(int, lambda _k, value, total: total + take(value), lambda _k, a, b: a + b, name="s")
        with TopologyTestDriver(builder, config) as driver:
            as_one_batch(driver, "a=[1]@27 a=[2]@28 a=[4]@29")
            return list(driver.store("s").all())

    assert run(list.pop) == run(sum) != []


@either_way
def test_a_reducer_does_not_change_an_object_that_the_program_keeps(config):
    one = [1]
    builder = StreamsBuilder()
    builder.stream("in").map_values(lambda _value: one).group_by_key().reduce(list.__iadd__, name="s")

    with TopologyTestDriver(builder, config) as driver:
        as_one_batch(driver, "a a a")
        assert (driver.store("s").get("a"), one) == ([1, 1, 1], [1])


def test_a_retried_call_starts_from_the_value_as_it_came():
    failures = [ConnectionError()]

    async def flaky(value):
        marked(value)
        if failures:
            raise failures.pop()
        return value

    builder = StreamsBuilder()
    builder.stream("in").map_async(flaky, retries=1).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'a={"marks":[]}')
        assert values(driver) == [{"marks": ["x"]}]


def test_so_do_the_halves_of_a_batch_that_failed():
    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").map_batch(lambda batch: [marked(value) for value in batch]).to("out")

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, 'a={"marks":[]} b={}')
        assert values(driver) == [{"marks": ["x"]}]


def test_a_closed_window_that_is_changed_before_it_fails_is_skipped_once():
    builder = StreamsBuilder(on_error="dead_letter")
    closed = builder.stream("in").group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(0))).reduce(max, emit="close")
    closed.to_stream().map_values(lambda total: 1 / total.pop()).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=[0]@1 b=[2]@2 a=[1]@15")
        assert (values(driver), values(driver, "test-dead-letters")) == ([0.5], [b"[0]"])


def loop():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("awkward", [threading.Lock, loop])
def test_a_value_that_holds_a_lock_or_itself_still_reaches_every_branch(awkward):
    builder = StreamsBuilder()
    stream = builder.stream("in").map_values(lambda number: {"number": number, "part": awkward()})
    for _ in range(2):
        stream.map_values(lambda value: value.pop("number")).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=7")
        assert values(driver) == [7, 7]

"""What becomes of a value's type on its way through a store or a topic."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from typing import Any, TypedDict
from uuid import UUID

import msgspec
import pytest

from tailrace import ProcessingError, Processor, SerdeError, StreamsBuilder, TimeWindows, TopologyError, stores
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, ms, pipe, values


@dataclass(frozen=True)
class Stats:
    words: Counter[str] = field(default_factory=Counter)


class Summary(msgspec.Struct, frozen=True):
    words: defaultdict[str, int] = msgspec.field(default_factory=lambda: defaultdict(int))


def no_words():
    return Counter()


class Words(TypedDict):
    words: Counter[str]


TOTALS = {
    "Counter": (no_words, None, lambda total: total),
    "defaultdict": (lambda: defaultdict(int), None, lambda total: total),
    "in a dict": (lambda: {"words": Counter()}, Words, lambda total: total["words"]),
    "in a tuple": (lambda: (0, Counter()), tuple[int, Counter[str]], lambda total: total[1]),
    "in a defaultdict": (lambda: defaultdict(Counter), None, lambda total: total["en"]),
    "in two": (lambda: defaultdict(lambda: defaultdict(int)), None, lambda total: total["en"]),
    "in a dataclass": (Stats, None, lambda total: total.words),
    "in a Struct": (Summary, None, lambda total: total.words),
}


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
@pytest.mark.parametrize("kind", TOTALS)
def test_a_total_keeps_the_defaults_of_its_dicts(kind, config):
    initializer, stated, counts_in = TOTALS[kind]

    def add(_key, word, total):
        counts_in(total)[str(word)] += 1
        return total

    builder = StreamsBuilder()
    builder.stream("in").group_by_key().aggregate(initializer, add, name="s", value=stated)

    with TopologyTestDriver(builder, config) as driver:
        pipe(driver, "a=1 a=2")
        driver.restart()
        pipe(driver, "a=3 a=1")
        assert counts_in(driver.store("s").get("a")) == {"1": 2, "2": 1, "3": 1}


def test_so_do_the_totals_of_windows_and_of_a_regrouped_table():
    def add(_key, word, total):
        return total + Counter(str(word))

    builder = StreamsBuilder()
    words = builder.stream("in")
    words.group_by_key().windowed_by(TimeWindows(ms(10))).aggregate(no_words, add).to_stream().to("windows")
    regrouped = words.to_table().group_by(lambda _key, word: ("all", word))
    regrouped.aggregate(no_words, add, lambda _key, word, total: total - Counter(str(word)), name="s")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1 b=1 a=2")
        assert values(driver, "windows")[-1] == driver.store("s").get("all") == {"1": 1, "2": 1}


class CountWords(Processor):
    def process(self, record):
        store = self.context.store("s")
        counts = store.get(record.key) or defaultdict(int)
        counts[str(record.value)] += 1
        store.put(record.key, counts)


def test_a_processors_store_keeps_a_defaultdict_once_it_is_told_to():
    def driver_for(value):
        builder = StreamsBuilder()
        builder.stream("in").process(CountWords, stores=[stores.key_value("s", value=value)])
        return TopologyTestDriver(builder)

    with driver_for(None) as driver, pytest.raises(SerdeError, match=r"store s.*value=defaultdict\[str, int\]"):
        pipe(driver, "a=1 a=2")
    with driver_for(defaultdict[str, int]) as driver:
        pipe(driver, "a=1 a=2")
        assert driver.store("s").get("a") == {"1": 1, "2": 1}


@dataclass
class Order:
    amount: int


def test_a_dataclass_that_a_repartition_has_made_a_dict_says_to_state_its_class():
    def driver_for(value):
        builder = StreamsBuilder()
        builder.stream("in").map_values(Order, value=value).repartition().map_values(lambda o: o.amount).to("out")
        return TopologyTestDriver(builder)

    with driver_for(None) as driver, pytest.raises(ProcessingError, match=r"'amount'.*repartitioned.*pass value="):
        pipe(driver, "a=5")
    with driver_for(Order) as driver:
        pipe(driver, "a=5")
        assert values(driver) == [5]


@dataclass
class Vague:
    words: dict[str, int] = field(default_factory=Counter)


@pytest.mark.parametrize(
    ("initializer", "cause"),
    [
        (lambda: {"words": Counter()}, "holds a value of type Counter.*value="),
        (lambda: [0, defaultdict(int)], "holds a value of type defaultdict.*value="),
        (Vague, "holds a value of type Counter.*value="),
        (lambda: defaultdict(lambda: 100), "not empty or zero"),
    ],
)
def test_an_initializer_whose_defaults_would_be_lost_is_refused_at_once(initializer, cause):
    with pytest.raises(TopologyError, match=cause):
        StreamsBuilder().stream("in").group_by_key().aggregate(initializer, lambda _key, _value, total: total)


def spending(stated, on_error="fail"):
    builder = StreamsBuilder(on_error=on_error)
    amounts = builder.stream("in").map(lambda _id, price: ("ada", Decimal(price)), name="amounts", value=stated)
    amounts.group_by_key().reduce(lambda total, amount: total + amount, name="s")
    return builder


@pytest.mark.parametrize("on_error", ["fail", "skip", "dead_letter"])
def test_decimals_are_never_added_up_as_text(on_error):
    with TopologyTestDriver(spending(None, on_error)) as driver:
        with pytest.raises(SerdeError, match=r"value=Decimal on step amounts \(at .*test_types\.py:\d+\)"):
            pipe(driver, '1="9.50"')
        assert driver.dropped == {}
    with TopologyTestDriver(spending(Decimal, on_error)) as driver:
        pipe(driver, '1="9.50" 2="10.25"')
        assert driver.store("s").get("ada") == Decimal("19.75")


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
@pytest.mark.parametrize("repartitioned", [False, True])
def test_counters_are_never_reduced_as_dicts(repartitioned, config):
    def update(total, more):
        total.update(more)
        return total

    def words_of(stated):
        builder = StreamsBuilder(on_error="skip")
        counters = builder.stream("in").map_values(Counter, value=stated)
        (counters.repartition() if repartitioned else counters).group_by_key().reduce(update, name="s")
        with TopologyTestDriver(builder, config) as driver:
            for _ in range(3):
                as_one_batch(driver, 'k="aab"')
            return driver.store("s").get("k")

    with pytest.raises(SerdeError, match=r"step .*value=Counter"):
        words_of(None)
    assert words_of(Counter) == {"a": 6, "b": 3}


class Colour(Enum):
    RED = "red"


@dataclass
class Line:
    part: Any


class Renamed(msgspec.Struct, rename="camel"):
    unit_price: Any


def same(value):
    return value


def pair(left, right):
    return [left, right]


ROUTES = {
    "repartition": lambda s, make: s.map_values(make).repartition().map_values(same),
    "partitioner": lambda s, make: s.map_values(make).repartition(partitioner=lambda *_: 0).map_values(same),
    "through": lambda s, make: s.map_values(make).through("between").map_values(same),
    "to_table": lambda s, make: s.map(lambda key, n: (key, make(n))).to_table(name="t"),
    "deduplicate": lambda s, make: s.map_values(make).deduplicate(ms(5), by=lambda key, _v: key).map_values(same),
    "grouped table": lambda s, make: s.to_table().group_by(lambda key, n: (key, make(n))).reduce(max, min),
    "foreign key": lambda s, make: (t := s.to_table()).join(t.map_values(make), pair, on=lambda key, _row: key),
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_topic_of_the_applications_own_changes_a_type_in_silence(route):
    builder = StreamsBuilder()
    ROUTES[route](builder.stream("in"), Decimal)

    with TopologyTestDriver(builder) as driver, pytest.raises(SerdeError, match="value=Decimal"):
        pipe(driver, "a=1")


@pytest.mark.parametrize(
    ("value", "stated", "lost"),
    [
        (date(2026, 1, 1), None, "date"),
        (UUID(int=1), None, "UUID"),
        (Colour.RED, None, "Colour"),
        (StrEnum("Status", "PAID").PAID, None, "Status"),
        ({"level": IntEnum("Level", "LOW").LOW}, None, "Level"),
        ({Decimal(1)}, set, "Decimal"),
        (b"raw", None, "bytes"),
        ({1, 2}, None, "set"),
        ({1: "one"}, None, "int"),
        ({"lines": [("tea", Decimal(1))]}, None, "Decimal"),
        ({"price": Decimal(1)}, dict, "Decimal"),
        (Line(Decimal(1)), None, "Decimal"),
        (Line(Counter("a")), Line, "Counter"),
        (Renamed(Decimal(1)), None, "Decimal"),
    ],
)
def test_the_error_names_the_type_that_would_be_lost(value, stated, lost):
    builder = StreamsBuilder()
    builder.stream("in").map_values(lambda _n: value, value=stated).repartition().map_values(same)

    with TopologyTestDriver(builder) as driver, pytest.raises(SerdeError, match=f"of type {lost},"):
        pipe(driver, "a=1")


def test_a_value_that_is_only_counted_or_written_out_needs_no_type():
    builder = StreamsBuilder()
    amounts = builder.stream("in").map(lambda key, price: (key, Decimal(price)))
    amounts.group_by_key().count(name="s")
    amounts.repartition().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'a="9.50"')
        assert (driver.store("s").get("a"), values(driver)) == (1, ["9.50"])


def test_a_tuple_still_goes_on_as_a_list():
    builder = StreamsBuilder()
    builder.stream("in").map_values(lambda n: (n, {"n": n})).repartition().map_values(repr).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1")
        assert values(driver) == ["[1, {'n': 1}]"]


def test_a_value_nested_hundreds_deep_is_checked_and_stored():
    builder = StreamsBuilder()
    builder.stream("in").repartition().to_table(name="s").to_stream().map_values(len).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=" + "[" * 700 + "]" * 700)
        assert values(driver) == [1]


class Door(StrEnum):
    OPEN = "open"


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
def test_a_stored_enum_never_comes_back_as_its_text(config):
    def stored(stated):
        builder = StreamsBuilder()
        builder.stream("in").map_values(Door, value=stated).group_by_key().reduce(max, name="s")
        with TopologyTestDriver(builder, config) as driver:
            pipe(driver, 'a="open"')
            return driver.store("s").get("a")

    with pytest.raises(SerdeError, match="value=Door"):
        stored(None)
    assert stored(Door) is Door.OPEN


@dataclass
class Recent:
    readings: deque[int] = field(default_factory=lambda: deque(maxlen=2))


@pytest.mark.parametrize(
    ("initializer", "stated"), [(lambda: deque(maxlen=2), None), (lambda: deque(maxlen=2), deque[int]), (Recent, None)]
)
def test_a_total_that_would_lose_its_maxlen_is_refused_at_once(initializer, stated):
    with pytest.raises(TopologyError, match=r"maxlen.*Use a list"):
        StreamsBuilder().stream("in").group_by_key().aggregate(initializer, lambda *given: given[2], value=stated)


def test_a_store_takes_a_deque_only_if_it_has_no_maxlen():
    def stored(maxlen):
        builder = StreamsBuilder()
        builder.stream("in").map_values(lambda n: deque([n], maxlen), value=deque[int]).to_table(name="s")
        with TopologyTestDriver(builder) as driver:
            pipe(driver, "a=1")
            return driver.store("s").get("a")

    with pytest.raises(SerdeError, match=r"store s.*maxlen"):
        stored(2)
    assert stored(None) == deque([1])


def daily(key):
    builder = StreamsBuilder()
    days = builder.stream("in").group_by(lambda shop, day: (shop, date(2026, 1, day)), key=key)
    return builder, days.count(name="n").to_stream()


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
def test_a_key_never_reaches_a_function_as_another_type(config):
    builder, counts = daily(tuple)
    counts.filter(lambda key, _count: key[1] == date(2026, 1, 1)).to("out")

    with TopologyTestDriver(builder, config) as driver, pytest.raises(SerdeError, match=r"date.*State as key="):
        pipe(driver, "a=1")


def test_nor_does_it_behind_a_partitioner():
    builder = StreamsBuilder()
    days = builder.stream("in").select_key(lambda shop, day: (shop, date(2026, 1, day)), key=tuple)
    days.repartition(partitioner=lambda *_: 0).filter(lambda key, _day: key[1] == date(2026, 1, 1)).to("out")

    with TopologyTestDriver(builder) as driver, pytest.raises(SerdeError, match=r"date.*State as key="):
        pipe(driver, "a=1")


def test_a_key_of_a_stated_type_reaches_a_function_as_it_was_made():
    builder, counts = daily(tuple[str, date])
    counts.filter(lambda key, _count: key[1] == date(2026, 1, 1)).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1 a=2 a=1")
        assert values(driver) == [1, 2]


def test_a_key_that_is_only_counted_and_written_out_needs_no_exact_type():
    builder, counts = daily(tuple)
    counts.to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1 a=1")
        assert values(driver) == [1, 2]

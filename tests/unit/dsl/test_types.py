"""What becomes of a value's type on its way through a store or a topic."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
import pytest

from tailrace import ProcessingError, Processor, StreamsBuilder, TimeWindows, stores
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, ms, pipe, values


@dataclass(frozen=True)
class Stats:
    words: dict[str, int] = field(default_factory=Counter)


class Summary(msgspec.Struct, frozen=True):
    words: dict[str, int] = msgspec.field(default_factory=lambda: defaultdict(int))


def no_words():
    return Counter()


TOTALS = {
    "Counter": (no_words, lambda total: total),
    "defaultdict": (lambda: defaultdict(int), lambda total: total),
    "in a dict": (lambda: {"words": Counter()}, lambda total: total["words"]),
    "in a list": (lambda: [0, Counter()], lambda total: total[1]),
    "in a defaultdict": (lambda: defaultdict(Counter), lambda total: total["en"]),
    "in a dataclass": (Stats, lambda total: total.words),
    "in a Struct": (Summary, lambda total: total.words),
}


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
@pytest.mark.parametrize("kind", TOTALS)
def test_a_total_keeps_the_defaults_of_its_dicts(kind, config):
    initializer, counts_in = TOTALS[kind]

    def add(_key, word, total):
        counts_in(total)[str(word)] += 1
        return total

    builder = StreamsBuilder()
    builder.stream("in").group_by_key().aggregate(initializer, add, name="s")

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

    with driver_for(None) as driver, pytest.raises(ProcessingError, match=r"KeyError.*value=defaultdict\[str, int\]"):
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

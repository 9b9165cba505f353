"""An aggregation that adds in place never takes an object that the program holds for its total."""

import copy
from dataclasses import dataclass

import pytest

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tests.harness.backlog import every_pace, one_quick, open_driver, poison, take_all, with_aborts
from tests.harness.driving import FOLDING, ms

KEYS = "abcdef"

WINDOWS = {
    "plain": lambda grouped: grouped,
    "hopping": lambda grouped: grouped.windowed_by(TimeWindows(ms(10), advance=ms(5))),
    "sliding": lambda grouped: grouped.windowed_by(SlidingWindows(ms(10))),
    "sessions": lambda grouped: grouped.windowed_by(SessionWindows(ms(10))),
}


def add(total, value):
    total["n"] += value["n"]
    return total


def take_or_add(total, value):
    """The value itself becomes the total, also when it is not the key's first."""
    return value if total["n"] == 0 else add(total, value)


def totals_after(builder, config, per_commit, records=(0, 1, 1, 1), topic="in"):
    with open_driver(builder, config) as driver:
        if topic != "in":
            for key in KEYS:
                driver.input("in").pipe(key, 0, 17)
        for number in records:
            for key in KEYS:
                driver.input(topic).write(key, number, 17)
        poison(driver)
        take_all(driver, per_commit)
        return [(getattr(key, "key", key), total) for key, total in driver.store("s").all()]


@every_pace
@pytest.mark.parametrize("windows", one_quick(WINDOWS))
@pytest.mark.parametrize("records", [(1, 1, 1), (0, 1, 1, 1)], ids=["as the first value", "returned later"])
def test_a_reducer_counts_each_key_apart(windows, records, config, per_commit):
    shared = [{"n": 0}, {"n": 1}]
    builder = StreamsBuilder(on_error="skip")
    grouped = with_aborts(builder.stream("in")).map_values(shared.__getitem__).group_by_key()
    WINDOWS[windows](grouped).reduce(take_or_add, name="s", store="memory")

    totals = totals_after(builder, config, per_commit, records)
    assert {(key, total["n"]) for key, total in totals} == {(key, 3) for key in KEYS}
    assert shared == [{"n": 0}, {"n": 1}]


MAKERS = {
    "map_values": lambda b, stream, make: stream.map_values(make),
    "a table's map_values": lambda b, stream, make: stream.to_table().map_values(make).to_stream(),
    "a left join": lambda b, stream, make: stream.left_join(b.table("rows"), lambda number, _row: make(number)),
    "a join of tables": lambda b, stream, make: (
        stream.to_table().left_join(b.table("rows"), lambda number, _row: make(number)).to_stream()
    ),
    "a join of streams": lambda b, stream, make: stream.join(
        b.stream("later"), lambda _number, later: make(later), JoinWindows(ms(10))
    ),
}


@pytest.mark.parametrize("maker", one_quick(MAKERS))
def test_so_does_an_aggregator_whichever_function_made_the_value(maker):
    shared = [{"n": 0}, {"n": 1}]
    builder = StreamsBuilder(on_error="skip")
    made = MAKERS[maker](builder, with_aborts(builder.stream("in")), shared.__getitem__)
    made.group_by_key().aggregate(lambda: {"n": 0}, lambda _key, value, total: take_or_add(total, value), name="s")

    totals = totals_after(builder, FOLDING, None, topic="later" if maker == "a join of streams" else "in")
    assert (totals, shared) == ([(key, {"n": 3}) for key in KEYS], [{"n": 0}, {"n": 1}])


@dataclass
class Seen:
    numbers: list[int]


def note(_key, number, total):
    total.numbers.append(number)
    return total


def merge(_key, total, other):
    total.numbers += other.numbers
    return total


@every_pace
@pytest.mark.parametrize("windows", one_quick([*WINDOWS, "cogroup"]))
@pytest.mark.parametrize("give", [lambda empty: empty, copy.copy], ids=["itself", "a shallow copy"])
def test_an_initializer_may_give_one_object_for_every_key(windows, give, config, per_commit):
    empty, builder = Seen([]), StreamsBuilder(on_error="skip")
    grouped, options = with_aborts(builder.stream("in")).group_by_key(), {"name": "s", "value": Seen, "store": "memory"}
    if windows == "cogroup":
        grouped.cogroup(note).cogroup(builder.stream("other").group_by_key(), note).aggregate(
            lambda: give(empty), **options
        )
    else:
        merger = {"merger": merge} if windows == "sessions" else {}
        WINDOWS[windows](grouped).aggregate(lambda: give(empty), note, **merger, **options)

    totals = totals_after(builder, config, per_commit, (1, 2))
    assert {(key, *total.numbers) for key, total in totals} == {(key, 1, 2) for key in KEYS}
    assert empty == Seen([])


@every_pace
def test_so_may_that_of_a_grouped_table(config, per_commit):
    empty, builder = Seen([]), StreamsBuilder(on_error="skip")
    grouped = with_aborts(builder.stream("in")).to_table().group_by(lambda key, number: (key, number))
    grouped.aggregate(lambda: empty, note, lambda _key, _number, total: total, name="s", value=Seen)

    assert totals_after(builder, config, per_commit, (1, 2)) == [(key, Seen([1, 2])) for key in KEYS]

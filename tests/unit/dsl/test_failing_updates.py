"""An aggregation's update that a later step fails on is left out by itself, and the total keeps the record."""

import json
import uuid

import pytest

from tailrace import JoinWindows, ProcessingError, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tests.harness.backlog import every_pace, one_quick, open_driver, poison, take_all, with_aborts
from tests.harness.driving import ms, pairs, pipe

KEYS = "abcdef"


def not_two(count):
    if count == 2:
        raise ValueError("two")
    return count


def add(_key, value, total):
    return total + value


def backlog(driver, per_commit, *, rounds=6, value=1):
    for number in range(rounds):
        for key in KEYS:
            driver.input("in").write(key, value, 17)
        if number == 3:
            poison(driver, 17)
    take_all(driver, per_commit)


def bare(key):
    return getattr(key, "key", key)


def totals(driver, store="s"):
    return {(bare(key), total) for key, total in driver.store(store).all()}


def results(driver, key):
    return [value for each, value in pairs(driver) if bare(each) == key]


def windowed(windows):
    return lambda b, s: s.group_by_key().windowed_by(windows).count(name="s")


AGGREGATIONS = {
    "count": lambda b, s: s.group_by_key().count(name="s"),
    "count with a ttl": lambda b, s: s.group_by_key().count(name="s", ttl=ms(1000)),
    "a regrouped count": lambda b, s: s.group_by(lambda key, _value: key).count(name="s"),
    "reduce": lambda b, s: s.group_by_key().reduce(int.__add__, name="s"),
    "aggregate": lambda b, s: s.group_by_key().aggregate(int, add, name="s"),
    "cogroup": lambda b, s: (
        s.group_by_key().cogroup(add).cogroup(b.stream("other").group_by_key(), add).aggregate(int, name="s")
    ),
    "a grouped table": lambda b, s: (
        s.group_by_key().count().group_by(lambda *row: row).reduce(int.__add__, int.__sub__, name="s")
    ),
    "tumbling": windowed(TimeWindows(ms(10))),
    "hopping": windowed(TimeWindows(ms(10), advance=ms(5))),
    "sliding": windowed(SlidingWindows(ms(10))),
    "sessions": windowed(SessionWindows(ms(10))),
}


@every_pace
@pytest.mark.parametrize("aggregation", one_quick(AGGREGATIONS))
def test_six_records_make_six(aggregation, config, per_commit):
    builder = StreamsBuilder(on_error="skip")
    AGGREGATIONS[aggregation](builder, with_aborts(builder.stream("in"))).to_stream().map_values(not_two).to("out")

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit)
        assert totals(driver) == {(key, 6) for key in KEYS}
        assert {bare(key): count for key, count in pairs(driver)} == dict.fromkeys(KEYS, 6)


async def not_two_later(count):
    return not_two(count)


LATER_STEPS = {
    "peek": lambda s: s.peek(lambda _key, count: not_two(count)),
    "map_async": lambda s: s.map_async(not_two_later),
    "map_batch": lambda s: s.map_batch(lambda counts: [not_two(count) for count in counts]),
    "an aggregator": lambda s: s.group_by_key().reduce(lambda _last, count: not_two(count), cache=False).to_stream(),
    "a second aggregation's update": lambda s: s.group_by_key().reduce(max).to_stream().peek(lambda _k, n: not_two(n)),
}


@every_pace
@pytest.mark.parametrize("step", one_quick(LATER_STEPS))
@pytest.mark.parametrize("records", [6, 1], ids=["six records", "six parts of one"])
def test_only_that_update_is_missing_and_it_is_the_dead_letter(step, records, config, per_commit):
    builder = StreamsBuilder(on_error=lambda failure: "skip" if str(failure.error) == "poison" else "dead_letter")
    counts = with_aborts(builder.stream("in")).flat_map_values(range).group_by_key().count(name="s")
    LATER_STEPS[step](counts.to_stream()).to("out")

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit, rounds=records, value=6 // records)
        assert totals(driver) == {(key, 6) for key in KEYS}
        assert sorted(pairs(driver)) == [(key, count) for key in KEYS for count in (1, 3, 4, 5, 6)]
        assert sorted(pairs(driver, "dead")) == [(b'"%s"' % key.encode(), b"2") for key in KEYS]


def test_an_update_that_fails_twice_over_costs_no_other():
    builder = StreamsBuilder(on_error="skip")
    updates = builder.stream("in").flat_map_values(range).group_by_key().count().to_stream()
    updates.group_by_key().reduce(max).to_stream().peek(lambda _key, count: not_two(count)).to("out")
    updates.foreach(lambda _key, count: not_two(count))

    with open_driver(builder, {}) as driver:
        pipe(driver, "a=4")
        assert results(driver, "a") == [1, 3, 4]


def test_two_equal_records_that_time_releases_make_two_updates():
    builder = StreamsBuilder(on_error="skip")
    alone = builder.stream("in").left_join(
        builder.stream("other"), lambda left, _right: left, JoinWindows(ms(5), grace=ms(0))
    )
    alone.group_by_key().count().to_stream().peek(lambda _key, count: not_two(count)).to("out")

    with open_driver(builder, {}) as driver:
        pipe(driver, "a@1 a@1 a@1 a@20")
        assert results(driver, "a") == [1, 3]


def test_a_total_that_no_replay_repeats_is_still_known_again():
    builder = StreamsBuilder(on_error="dead_letter")
    ids = (
        builder.stream("in").group_by_key().aggregate(list, lambda _k, _v, total: [*total, uuid.uuid4().hex], name="s")
    )
    ids.to_stream().map_values(lambda total: not_two(len([total.pop() for _ in total[:]]))).to("out")

    with open_driver(builder, {}) as driver:
        pipe(driver, "a a a")
        ((_, letter),) = pairs(driver, "dead")
        assert (results(driver, "a"), len(json.loads(letter)), len(driver.store("s").get("a"))) == ([1, 3], 2, 3)


@pytest.mark.slow
@every_pace
@pytest.mark.parametrize(("stored", "count"), [({}, 1), ({"name": "checked"}, 6)], ids=["as it is", "stored"])
def test_a_regrouping_never_subtracts_what_it_was_not_given(stored, count, config, per_commit):
    """Without a store of its own to give the old values, the whole record is left out."""
    builder = StreamsBuilder(on_error="skip")
    counts = with_aborts(builder.stream("in")).group_by_key().count(name="s")
    regrouped = counts.map_values(not_two, **stored).group_by(lambda _key, count: ("all", count))
    regrouped.reduce(int.__add__, int.__sub__, name="sum")

    with open_driver(builder, config) as driver:
        backlog(driver, per_commit)
        assert totals(driver) == {(key, count) for key in KEYS}
        assert totals(driver, "sum") == {("all", count * len(KEYS))}


def test_a_task_that_parks_stops_before_the_record():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().count(name="s").to_stream().map_values(not_two).to("out")

    with open_driver(builder, {}) as driver:
        with pytest.raises(ProcessingError, match="offset 1"):
            pipe(driver, "a a a")
        assert totals(driver) == {("a", 1)}

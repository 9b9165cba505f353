"""Two tables with emit="close" give one result for each window, whichever closes it first."""

import random
from collections import Counter

import pytest

from tailrace import SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows, TopologyError
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, ms, pipe, values, windows

TENS = TimeWindows(ms(10), grace=ms(0))


def pair(left, right):
    return [left, right]


def closed(stream, kind=TENS, **store):
    return stream.group_by_key().windowed_by(kind).count(emit="close", **store)


def joined(how="join", kind=TENS, on_error="fail", joiner=pair, **source):
    builder = StreamsBuilder(on_error=on_error)
    left, right = (closed(builder.stream(topic, **source), kind) for topic in ("left", "right"))
    getattr(left, how)(right, joiner).to_stream().to("out")
    return builder


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
def test_a_window_waits_for_the_slower_side_even_across_a_restart(config):
    with TopologyTestDriver(joined(), config) as driver:
        pipe(driver, "a@2", "right")
        pipe(driver, "a@1 a@15 a@500000", "left")
        assert windows(driver) == []

        driver.restart()
        pipe(driver, "a@3 a@16", "right")
        assert [(r.key.start, r.value, r.timestamp) for r in driver.output("out").read()] == [(0, [1, 2], 3)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("how", ["join", "left_join", "outer_join"])
def test_each_window_gives_what_its_whole_records_do(how, seed):
    chance = random.Random(seed)
    unsent = {topic: [(chance.choice("abc"), now) for now in range(1, 100, 4)] for topic in ("left", "right")}
    left, right = (Counter((key, now - now % 10) for key, now in records) for records in unsent.values())
    wanted = {"join": left & right, "left_join": left, "outer_join": left | right}[how]

    with TopologyTestDriver(joined(how), FOLDING) as driver:
        while topics := [topic for topic in unsent if unsent[topic]]:
            key, now = unsent[topic := chance.choice(topics)].pop(0)
            driver.input(topic).pipe(key, 1, now)
        for topic in unsent:
            pipe(driver, "z@1000", topic)
        results = sorted(((key, start), value) for key, start, _, value in windows(driver))

    assert results == sorted((window, [left.get(window), right.get(window)]) for window in wanted)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (SessionWindows(ms(5), grace=ms(0)), ("a", 20, 22, [2, 2])),
        (SlidingWindows(ms(5), grace=ms(0)), ("a", 17, 22, [2, 2])),
    ],
)
def test_so_do_sessions_and_sliding_windows(kind, expected):
    with TopologyTestDriver(joined(kind=kind)) as driver:
        for topic in ("left", "right"):
            pipe(driver, "a@20 a@22 z@100", topic)
        results = windows(driver)

    assert expected in results
    assert len({result[:3] for result in results}) == len(results)


def test_idle_time_closes_the_last_window_of_both():
    with TopologyTestDriver(joined("left_join", idle=ms(100))) as driver:
        pipe(driver, "a@1 b@1", "left")
        pipe(driver, "a@2", "right")
        for _ in range(3):
            driver.advance_wall_clock(ms(100))
        assert sorted(windows(driver)) == [("a", 0, 10, [1, 1]), ("b", 0, 10, [1, None])]


def test_a_joiner_that_fails_costs_only_its_window():
    with TopologyTestDriver(joined(on_error="skip", joiner=lambda left, right: 1 / (left - right))) as driver:
        pipe(driver, "a@1 b@1 b@2 z@50", "left")
        pipe(driver, "a@1 b@1 z@50", "right")
        assert (windows(driver), driver.dropped) == ([("b", 0, 10, 1.0)], {"skipped": 1})


def test_filters_other_graces_and_a_third_table_may_come_between():
    builder = StreamsBuilder()
    left = closed(builder.stream("left")).filter(lambda _window, count: count > 1).map_values(str)
    right, third = closed(builder.stream("right"), TimeWindows(ms(10), grace=ms(20))), closed(builder.stream("third"))
    left.join(right, pair).left_join(third, pair, name="all").to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@1 a@2 b@2 z@50", "left")
        pipe(driver, "a@1 z@50", "third")
        pipe(driver, "a@1 b@1 z@15 a@2 z@50", "right")
        assert values(driver) == [[["2", 2], 1]]


@pytest.mark.parametrize("retention", [None, ms(1000)])
def test_two_aggregations_of_one_stream_are_joined_by_the_record_that_closes_them(retention):
    builder = StreamsBuilder()
    grouped = builder.stream("in").group_by_key().windowed_by(TENS)
    counts = grouped.count(name="counts", emit="close", retention=retention)
    sums = grouped.reduce(lambda total, more: total + more, name="sums", emit="close", retention=retention)
    sums.outer_join(counts, lambda total, count: total / count).to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1@1 a=2@2 b=5@3 a=9@15")
        assert windows(driver) == [("a", 0, 10, 1.5), ("b", 0, 10, 5.0)]


def by_user(window, _count):
    return window.key


@pytest.mark.parametrize(
    ("join", "cause"),
    [
        (lambda b, t: t.join(b.stream("right").group_by_key().windowed_by(TENS).count(), pair), "only one of these"),
        (lambda b, t: t.join(closed(b.stream("right"), TimeWindows(ms(20), grace=ms(0))), pair), "different sizes"),
        (lambda b, t: t.join(b.table("users"), pair, on=by_user), "foreign-key join.*select_key"),
        (lambda b, t: b.table("users").join(t, pair, on=pair), "foreign-key join.*to_table"),
        (lambda b, t: t.to_stream().join(closed(b.stream("right")), pair), "Join the two tables"),
        (lambda b, t: t.suppress(ms(5)).join(closed(b.stream("right")).suppress(ms(5)), pair), "remove suppress"),
        (lambda b, t: t.suppress(ms(5)).join(b.table("users"), pair, on=by_user), "foreign-key join"),
    ],
)
def test_a_join_that_would_meet_a_window_half_done_or_gone_is_refused(join, cause):
    builder = StreamsBuilder()

    with pytest.raises(TopologyError, match=cause):
        join(builder, closed(builder.stream("left")))


def test_closed_windows_that_are_retained_join_by_foreign_key():
    builder = StreamsBuilder()
    counts = closed(builder.stream("in"), retention=ms(1000))
    counts.join(builder.table("users"), pair, on=by_user).to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, 'a="Ada"', "users")
        pipe(driver, "a@1 a@2 a@15")
        assert windows(driver) == [("a", 0, 10, [2, "Ada"])]


def test_a_stream_finds_closed_windows_that_are_retained():
    builder = StreamsBuilder()
    right = closed(builder.stream("right"), retention=ms(1000))
    closed(builder.stream("left")).to_stream().join(right, pair).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@1 a@2 a@15", "right")
        pipe(driver, "a@1 a@15", "left")
        assert windows(driver) == [("a", 0, 10, [1, 2])]

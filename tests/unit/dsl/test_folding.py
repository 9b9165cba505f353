"""Updates are folded only where nothing could tell, and a cached value is never shared."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest
from msgspec import Struct

from tailrace import DELETE, SessionWindows, StreamsBuilder, TimeWindows
from tailrace.state.logged import LoggedStore
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, ms, pairs, pipe, values, windows


def word_count():
    builder = StreamsBuilder()
    counts = builder.stream("in").flat_map_values(lambda words: words).group_by(lambda _k, word: word).count(name="c")
    return builder, counts


def append(_key, value, total):
    total.append(value)
    return total


def test_counts_are_folded_before_and_after_the_repartition_in_the_order_of_last_updates():
    builder, counts = word_count()
    counts.to_stream().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        driver.input("in").pipe(None, ["a", "b", "a", "c", "a"], timestamp=5, headers=[("h", b"1")])
        shuffled, out = driver.output("test-c-repartition").read(), driver.output("out").read()

    assert [(r.key, dict(r.headers).get("tailrace.weight")) for r in shuffled] == [
        ("b", None),
        ("c", None),
        ("a", b"3"),
    ]
    assert [(r.key, r.value, r.timestamp, r.headers) for r in out] == [
        (word, count, 5, [("h", b"1")]) for word, count in [("b", 1), ("c", 1), ("a", 3)]
    ]


def test_nothing_is_folded_before_state_even_across_a_repartition():
    builder, counts = word_count()
    counts.to_stream().group_by(lambda _word, _n: "all").aggregate(list, append, name="seen")

    with TopologyTestDriver(builder, FOLDING) as driver:
        driver.input("in").pipe(None, ["a", "a", "a"])
        assert driver.store("seen").get("all") == [1, 2, 3]


def test_cache_false_gives_every_update():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().count(cache=False).to_stream().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a a a")
        assert values(driver) == [1, 2, 3]


def test_a_forwarded_total_is_not_changed_by_later_records():
    kept = []
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().aggregate(list, append, cache=True).to_stream().foreach(
        lambda _k, total: kept.append(total)
    )

    for config in (None, FOLDING):
        with TopologyTestDriver(builder, config) as driver:
            pipe(driver, "a=1 a=2")
    assert kept == [[1], [1, 2]] * 2


def test_two_reducers_do_not_share_their_first_value():
    def extend(total, more):
        total.extend(more)
        return total

    builder = StreamsBuilder()
    grouped = builder.stream("in").group_by_key()
    grouped.reduce(extend, name="one")
    grouped.reduce(extend, name="other")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a=[1] a=[2]")
        assert driver.store("one").get("a") == driver.store("other").get("a") == [1, 2]


def test_a_deleted_row_starts_afresh_within_one_commit():
    builder = StreamsBuilder()
    totals = builder.stream("in").group_by_key().reduce(lambda total, n: total + n if n else DELETE)
    totals.to_stream().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a=5@9 a=0@9 a=2@3 b=1@4 b=0@4")
        assert [(r.key, r.value, r.timestamp) for r in driver.output("out").read()] == [("a", 2, 3), ("b", None, 4)]


def test_a_session_that_was_never_committed_is_never_retracted():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(SessionWindows(ms(5))).count().to_stream().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a@1 a@2")
        as_one_batch(driver, "a@3 a@4")
        assert windows(driver) == [("a", 1, 2, 2), ("a", 1, 2, None), ("a", 1, 4, 4)]


def test_totals_stay_right_when_the_cache_holds_almost_nothing():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().count().to_stream().to("out")

    with TopologyTestDriver(builder, {"statestore.cache.max.bytes": 1}) as driver:
        for _ in range(3):
            as_one_batch(driver, "a b c a b a")
        assert dict(pairs(driver)) == {"a": 9, "b": 6, "c": 3}


@pytest.mark.parametrize("cache_bytes", [1, 3000, 10_000_000])
def test_windows_stay_right_whatever_the_cache_has_lost_or_never_had(cache_bytes):
    builder, rng = StreamsBuilder(), random.Random(1)
    builder.stream("in").group_by_key().windowed_by(TimeWindows(ms(10), grace=ms(100))).count().to_stream().to("out")
    records = [(rng.choice("abcdef"), time // 4 + rng.randrange(10)) for time in range(240)]

    with TopologyTestDriver(builder, {"statestore.cache.max.bytes": cache_bytes}) as driver:
        for start in range(0, 240, 30):
            as_one_batch(driver, " ".join(f"{key}@{time}" for key, time in records[start : start + 30]))
            if start == 120:
                driver.restart()
        counts = {(key, start): count for key, start, _, count in windows(driver)}
    assert counts == Counter((key, time // 10 * 10) for key, time in records)


def test_the_store_is_not_asked_for_the_rows_of_a_window_that_has_just_begun(monkeypatch):
    builder, asked = StreamsBuilder(), []
    builder.stream("in").group_by_key().windowed_by(TimeWindows(ms(10))).count().to_stream().to("out")
    monkeypatch.setattr(LoggedStore, "get", lambda _store, key: asked.append(key))

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a@1 b@2 a@11")
        as_one_batch(driver, "c@3 a@12")
        assert (windows(driver)[-2:], asked) == ([("c", 0, 10, 1), ("a", 10, 20, 2)], [])


@pytest.mark.parametrize("cache_bytes", [1, 10_000_000])
def test_folded_sessions_end_as_those_that_are_written_through(cache_bytes):
    def add(_key, value, total):
        return DELETE if value == 0 else [*total, value]

    def last_sessions(config):
        builder, rng = StreamsBuilder(), random.Random(1)
        grouped = builder.stream("in").group_by_key().windowed_by(SessionWindows(ms(4), grace=ms(3)))
        grouped.aggregate(list, add, merger=lambda _key, one, other: one + other).to_stream().to("out")
        script = [f"{rng.choice('aaabbc')}={rng.randrange(9)}@{time + rng.randrange(10)}" for time in range(300)]
        with TopologyTestDriver(builder, config) as driver:
            for start in range(0, 300, 15):
                as_one_batch(driver, " ".join(script[start : start + 15]))
            last = {session[:3]: session[3] for session in windows(driver)}
        return {session: total for session, total in last.items() if total is not None}

    written_through = last_sessions({})
    assert len(written_through) > 20
    assert last_sessions({"statestore.cache.max.bytes": cache_bytes}) == written_through


def test_the_tasks_of_one_transaction_send_a_key_once():
    builder, _ = word_count()

    with TopologyTestDriver(builder, FOLDING, partitions=4) as driver:
        as_one_batch(driver, 'a=["w"]@7 c=["w","w"]@3 d=["w"]@5')
        (sent,) = driver.output("test-c-repartition").read()
        assert (sent.headers, sent.timestamp, driver.store("c").get("w")) == ([("tailrace.weight", b"4")], 7, 4)


def test_a_word_that_cannot_be_encoded_is_traced_to_its_own_task_and_record():
    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").group_by(lambda _key, code: chr(code)).count(name="c")

    with TopologyTestDriver(builder, FOLDING, partitions=4) as driver:
        as_one_batch(driver, f"a=119 c=119 d={0xD800} d=119")
        assert (dict(driver.store("c").all()), driver.dropped) == ({"w": 3}, {"skipped": 1})


def test_a_folded_table_aggregate_still_subtracts():
    builder = StreamsBuilder()
    builder.table("in").group_by(lambda _key, group: (str(group), 1)).count(name="sizes")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a=1 b=1 a=2")
        assert dict(driver.store("sizes").all()) == {"1": 1, "2": 1}


def test_overlapping_windows_do_not_share_a_first_value():
    def add(total, more):
        total["n"] += more["n"]
        return total

    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(TimeWindows(ms(10), advance=ms(5))).reduce(add).to_stream().to(
        "out"
    )

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, 'a={"n":1}@7 a={"n":1}@8')
        assert values(driver) == [{"n": 2}, {"n": 2}]


@dataclass
class Basket:
    items: list[int]


class Crate(Struct):
    items: list[int]


@pytest.mark.parametrize("kind", [Basket, Crate])
def test_two_totals_do_not_share_part_of_a_value(kind):
    def gather(_key, basket, total):
        if not total:
            return basket.items
        total.extend(basket.items)
        return total

    builder = StreamsBuilder()
    grouped = builder.stream("in", value=kind).group_by_key()
    grouped.aggregate(list, gather, name="one")
    grouped.aggregate(list, gather, name="other")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, 'a={"items":[1]} a={"items":[2]}')
        assert driver.store("one").get("a") == driver.store("other").get("a") == [1, 2]


def test_a_skip_after_a_count_costs_none_of_the_records_that_were_counted_ahead():
    builder = StreamsBuilder(on_error="skip")
    counts = builder.stream("in").group_by(lambda key, _value: key).count(name="c")
    counts.to_stream().map_values(lambda count: 1 / (5 - count)).to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a a a a a")
        assert driver.store("c").get("a") == 5


BALANCE = "a=100 a=-150 a=200"


def balances(builder, **store):
    return builder.stream("in").group_by_key().reduce(lambda total, change: total + change, **store)


def overdrawn(_account, total):
    return total < 0


def by_sign(*record):
    return "out" if record[1] < 0 else "fine"


async def echo(total):
    return total


ALERTS = {
    "filter": lambda t: t.to_stream().filter(overdrawn).to("out"),
    "filter of the table": lambda t: t.filter(overdrawn).to_stream().drop_nulls().to("out"),
    "branch": lambda t: t.to_stream().branch(overdrawn)[0].to("out"),
    "flat_map": lambda t: t.to_stream().flat_map(lambda k, n: [(k, n)] * (n < 0)).to("out"),
    "flat_map_values": lambda t: t.to_stream().flat_map_values(lambda n: [n] * (n < 0)).to("out"),
    "drop_nulls": lambda t: t.to_stream().map_values(lambda n: n if n < 0 else None).drop_nulls().to("out"),
    "routed": lambda t: t.to_stream().to(by_sign),
    "partitioner": lambda t: t.to_stream().to("out", partitioner=lambda _k, n, _count: [0] * (n < 0)),
    "past a topic": lambda t: t.to_stream().repartition().filter(overdrawn).to("out"),
}


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["the driver's defaults", "a worker's"])
@pytest.mark.parametrize("step", ALERTS)
def test_a_balance_that_dips_between_two_commits_raises_its_alert(step, config):
    builder = StreamsBuilder()
    ALERTS[step](balances(builder))

    with TopologyTestDriver(builder, config) as driver:
        as_one_batch(driver, BALANCE)
        assert values(driver) == [-50]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda s: s.peek(overdrawn), [100, -50, 150]),
        (lambda s: s.map(lambda k, n: (k, n)), [100, -50, 150]),
        (lambda s: s.map_async(echo), [100, -50, 150]),
        (lambda s: s.select_key(lambda k, n: k + str(n)), [100, -50, 150]),
        (lambda s: s.select_key(lambda _k, n: "".join(str(n) for _ in "a")), [100, -50, 150]),
        (lambda s: s.select_key(by_sign), [100, -50, 150]),
        (lambda s: s.select_key(lambda key, _total: key.upper()), [150]),
        (lambda s: s.map_values(abs), [150]),
    ],
)
def test_updates_are_folded_only_before_steps_that_cannot_tell(step, expected):
    builder = StreamsBuilder()
    step(balances(builder).to_stream()).to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, BALANCE)
        assert values(driver) == expected


def test_cache_true_folds_before_a_filter():
    builder = StreamsBuilder()
    balances(builder, cache=True).to_stream().filter_not(overdrawn).to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, BALANCE)
        assert values(driver) == [150]


def test_a_count_before_a_filter_is_not_counted_ahead():
    builder, counts = word_count()
    counts.to_stream().filter(lambda _word, count: count == 2).to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        driver.input("in").pipe(None, ["a", "a", "a"])
        assert pairs(driver) == [("a", 2)]


def test_sessions_are_folded_before_their_retractions_are_dropped():
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(SessionWindows(ms(5))).count().to_stream().drop_nulls().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a@1 a@2 a@3")
        assert windows(driver) == [("a", 1, 3, 3)]


@pytest.mark.parametrize("cache", [True, False])
def test_a_session_is_logged_with_the_time_of_its_own_last_record(cache):
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(SessionWindows(ms(2), grace=ms(9))).count(name="s", cache=cache)

    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a@33 a@30")
        logged = driver.output("test-s-changelog").read()

    assert sorted((record.key.end, record.timestamp) for record in logged) == [(30, 30), (33, 33)]


@pytest.mark.parametrize("cache", [True, False])
def test_a_session_of_one_instant_is_updated_and_not_retracted(cache):
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(SessionWindows(ms(2))).count(cache=cache).to_stream().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        pipe(driver, "a@5 a@5 a@6")
        assert windows(driver) == [("a", 5, 5, 1), ("a", 5, 5, 2), ("a", 5, 5, None), ("a", 5, 6, 3)]

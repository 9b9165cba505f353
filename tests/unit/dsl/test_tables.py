"""Tables, in what the differential tests cannot judge: which get stores, expiry, idleness and Java's defects."""

import random
from collections import Counter

import pytest

from tailrace import DELETE, Processor, SerdeError, SessionWindows, StreamsBuilder, TimeWindows, TopologyError, stores
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import FOLDING, as_one_batch, ms, pairs, pipe, values, windows


def both(left, right):
    return [left, right]


def stores_of(topology):
    return sorted(Blueprint(topology, "app").stores)


def test_a_table_gets_a_store_only_when_something_needs_it_and_earlier_builds_do_not_change():
    builder = StreamsBuilder()
    rows = builder.table("rows").filter(both).map_values(str)
    rows.to_stream().group_by_key().count()
    before = builder.build()
    (count,) = stores_of(before)

    builder.stream("in").join(rows, both)

    assert stores_of(before) == [count]
    assert [name.partition("-")[0] for name in stores_of(builder.build()) if name != count] == ["table"]
    assert count in stores_of(builder.build())


def test_preload_and_precedence_reach_the_source():
    builder = StreamsBuilder()
    builder.table("rows", preload=True)
    source = Blueprint(builder.build(), "app").subtopologies[0].source("rows")
    assert (source.preload, source.feeds_table) == (True, True)


class Repeat(Processor):
    def process(self, record):
        self.context.forward(record)


EXPIRING = {
    "table": lambda builder, **store: builder.table("in", **store),
    "to_table": lambda builder, **store: builder.stream("in").to_table(**store),
    "filter": lambda builder, **store: builder.table("in").filter(both, **store),
    "map_values": lambda builder, **store: builder.table("in").map_values(int, **store),
    "process_values": lambda builder, **store: builder.table("in").process_values(Repeat, **store),
    "join": lambda builder, **store: builder.table("in").left_join(builder.table("r"), lambda a, _: a, **store),
    "foreign key": lambda builder, **store: builder.table("in").left_join(
        builder.table("r"), lambda a, _: a, on=lambda key, _: key, **store
    ),
    "group_by": lambda builder, **store: builder.table("in").group_by(both).reduce(max, min).map_values(int, **store),
}


@pytest.mark.parametrize("name", [None, "rows"])
@pytest.mark.parametrize("step", EXPIRING.values(), ids=EXPIRING)
def test_an_expired_row_is_forwarded_as_a_delete(step, name):
    builder = StreamsBuilder()
    step(builder, ttl=ms(10), name=name).to_stream().to("out")
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@0 b@9")
        driver.restart()
        pipe(driver, "c@10")
        assert pairs(driver) == [("a", 1), ("b", 1), ("a", None), ("c", 1)]
        assert name is None or list(driver.store(name).all()) == [("b", 1), ("c", 1)]


def test_an_expired_row_leaves_its_group_and_is_no_longer_found():
    builder = StreamsBuilder()
    rows = builder.table("rows", ttl=ms(10))
    rows.group_by(lambda _key, value: ("all", value)).count(name="live")
    builder.stream("in").left_join(rows, both).to("out")
    with TopologyTestDriver(builder, FOLDING) as driver:
        pipe(driver, "a=7@0 b@5", "rows")
        pipe(driver, "a@9 a@10")
        assert values(driver) == [[1, 7], [1, None]]
        assert driver.store("live").get("all") == 1


def test_a_delete_stays_a_delete_on_the_way_out():
    builder = StreamsBuilder()
    builder.table("in").map_values(lambda value: {"was": value}).to_stream().to("out")
    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe("a", None)
        assert [record.value for record in driver.output("out").read(raw=True)] == [None]


def test_a_row_that_would_not_come_back_equal_is_refused():
    builder = StreamsBuilder()
    builder.table("in").map_values(lambda value: {value}, name="sets")
    with TopologyTestDriver(builder) as driver, pytest.raises(SerdeError, match="would not come back equal"):
        pipe(driver, "a")


def test_a_folded_count_reaches_its_sink_through_table_steps():
    builder = StreamsBuilder()
    counts = builder.stream("in").group_by_key().count(cache=True)
    counts.filter(lambda _key, count: count < 3).map_values(lambda count: -count).to_stream().to("out")
    with TopologyTestDriver(builder, FOLDING) as driver:
        as_one_batch(driver, "a a b b b")
        as_one_batch(driver, "a")
        assert pairs(driver) == [("a", -2), ("a", None)]


def test_a_processor_of_rows_is_not_run_again_for_a_look_up():
    class Numbering(Processor):
        def process(self, record):
            state = self.context.store("state")
            state.put("n", (state.get("n") or 0) + 1)
            self.context.forward(record.replace(value=state.get("n")))

    builder = StreamsBuilder()
    numbered = builder.table("rows").process_values(Numbering, stores=[stores.key_value("state")])
    builder.stream("in").join(numbered, both).to("out")
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a b", "rows")
        pipe(driver, "a a b")
        assert values(driver) == [[1, 1], [1, 1], [1, 2]]


@pytest.mark.parametrize("shape", [TimeWindows(ms(10)), SessionWindows(ms(10))])
def test_windowed_tables_join_by_window(shape):
    builder = StreamsBuilder()
    left, right = (builder.stream(topic).group_by_key().windowed_by(shape).count() for topic in ("in", "right"))
    left.join(right, both).to_stream().to("out")
    with TopologyTestDriver(builder, FOLDING) as driver:
        pipe(driver, "a@0 a@0")
        pipe(driver, "a@0 a@50", "right")
        assert [(key, start, value) for key, start, _, value in windows(driver)] == [("a", 0, [2, 1])]


@pytest.mark.parametrize("config", [None, FOLDING])
@pytest.mark.slow
def test_groups_of_a_suppressed_table_add_up_across_partitions_and_restarts(config):
    """Java takes away the last value but one, which the suppression may never have let through."""
    builder = StreamsBuilder()
    calm = builder.table("in", idle=ms(100)).suppress(ms(20), max_records=3)
    calm.group_by(lambda key, value: (value, key)).count(name="sizes")
    chance, rows = random.Random(1), {}
    with TopologyTestDriver(builder, config, partitions=2) as driver:
        for time in range(150):
            key = chance.choice("abcdefghij")
            rows[key] = chance.choice(["x", "y", "z", None])
            driver.input("in").pipe(key, rows[key], time)
            if time % 60 == 59:
                driver.restart()
        driver.advance_wall_clock(ms(200))
        assert Counter(dict(driver.store("sizes").all())) == Counter(row for row in rows.values() if row is not None)


def test_max_records_counts_what_was_held_before_a_restart():
    builder = StreamsBuilder()
    builder.table("in").suppress(ms(100), max_records=2).to_stream().to("out")
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "b@1 a@2 b=2@3")
        driver.restart()
        assert pairs(driver) == []
        pipe(driver, "c@4")
        assert pairs(driver) == [("b", 2)]


def test_a_subtractor_may_remove_its_group():
    def leave(_group, name, names):
        names.remove(name)
        return names or DELETE

    builder = StreamsBuilder()
    teams = builder.table("in", value=str).group_by(lambda name, team: (team, name))
    teams.aggregate(list, lambda _group, name, names: [*names, name], leave).to_stream().to("out")
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "ann=red ann=red ann=blue")
        assert pairs(driver) == [("red", ["ann"]), ("red", ["ann"]), ("red", None), ("blue", ["ann"])]


def test_dropped_updates_are_counted_by_reason():
    builder = StreamsBuilder()
    builder.table("in", versioned=ms(10)).map_values(str).group_by(both).count()
    with TopologyTestDriver(builder) as driver:
        driver.input("in").pipe(None, 1)
        pipe(driver, "a@20 a@15 a@9")
        assert driver.dropped == {"null_key": 1, "out_of_order": 1, "late": 1}


@pytest.mark.parametrize(
    "total",
    [
        lambda grouped, **store: grouped.count(**store),
        lambda grouped, **store: grouped.reduce(max, min, **store),
        lambda grouped, **store: grouped.aggregate(int, lambda k, v, n: n + 1, lambda k, v, n: n - 1, **store),
    ],
    ids=["count", "reduce", "aggregate"],
)
def test_the_totals_of_a_grouped_table_cannot_expire_under_their_rows(total):
    grouped = StreamsBuilder().table("in").group_by(lambda _key, row: ("all", row))

    with pytest.raises(TopologyError, match=r"no ttl=.*before group_by"):
        total(grouped, ttl=ms(10))


def test_rows_that_expire_leave_their_group_once():
    builder = StreamsBuilder()
    builder.table("in", ttl=ms(10)).group_by(lambda _key, row: ("all", row)).count(name="sizes")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a@1 b@1 c@1 d@50")
        for key in "abc":
            driver.input("in").pipe(key, None, 51)
        assert driver.store("sizes").get("all") == 1

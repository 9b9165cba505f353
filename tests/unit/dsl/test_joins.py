"""Joins of streams, in what the differential tests cannot judge: restarts, partitions, idleness, failures and scale."""

import random

import pytest

from tailrace import JoinWindows, StreamsBuilder, serdes
from tailrace.state.offset_metadata import encode_metadata
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tailrace.topology.partitioning import TopicMismatchError
from tests.harness.driving import FOLDING, as_one_batch, ms, pairs, pipe, values


def both(left, right):
    return [left, right]


def streams_joined(how="join", window=None, joiner=both, on_error="fail", **source):
    builder = StreamsBuilder(on_error)
    join = getattr(builder.stream("in", **source), how)
    join(builder.stream("right"), joiner, window=window or JoinWindows(ms(10), grace=ms(0)), name="j").to("out")
    return builder


def with_grace(on_error="fail", joiner=both, **source):
    builder = StreamsBuilder(on_error)
    rows = builder.table("right", versioned=ms(1000))
    builder.stream("in", **source).left_join(rows, joiner, grace=ms(10), name="j").to("out")
    return builder


def forget_offset_metadata(driver):
    """As when the state was a Java app's, which keeps its counters in memory."""
    offsets = driver._worker.cluster.offsets["test"]
    offsets |= {partition: each._replace(metadata=encode_metadata(-1, {})) for partition, each in offsets.items()}


@pytest.mark.parametrize("order", [("in", "right"), ("right", "in")])
def test_a_pair_matches_whichever_arrives_first(order):
    with TopologyTestDriver(streams_joined()) as driver:
        for topic in order:
            pipe(driver, {"in": "a=1@100", "right": "a=2@105"}[topic], topic)
        assert [(r.value, r.timestamp) for r in driver.output("out").read()] == [([1, 2], 105)]


def test_a_left_join_never_reports_a_record_alone_that_then_finds_its_partner():
    with TopologyTestDriver(streams_joined("left_join")) as driver:
        pipe(driver, "paid=1@100 unpaid=2@100")
        pipe(driver, "paid=3@110", "right")
        assert pairs(driver) == [("paid", [1, 3])]
        driver.restart()
        pipe(driver, "other@111", "right")
        assert pairs(driver) == [("unpaid", [2, None])]


@pytest.mark.parametrize("falsy", [0, False, "", [], {}])
@pytest.mark.parametrize("kind", ["stream", "table", "versioned", "global"])
def test_a_falsy_value_is_a_match(kind, falsy):
    builder = StreamsBuilder()
    other, options = {
        "stream": lambda: (builder.stream("right"), {"window": JoinWindows(ms(5), grace=ms(0))}),
        "table": lambda: (builder.table("right"), {}),
        "versioned": lambda: (builder.table("right", versioned=ms(5)), {}),
        "global": lambda: (builder.global_table("right"), {}),
    }[kind]()
    builder.stream("in").join(other, both, **options).to("out")
    with TopologyTestDriver(builder) as driver:
        driver.input("right").pipe("", falsy)
        driver.input("in").pipe("", falsy)
        assert pairs(driver) == [("", [falsy, falsy])]


def test_a_window_of_no_width_matches_equal_timestamps():
    with TopologyTestDriver(streams_joined(window=JoinWindows(ms(0), grace=ms(0)))) as driver:
        pipe(driver, "a=1@5")
        pipe(driver, "a=2@5 a=3@6", "right")
        assert values(driver) == [[1, 2]]


@pytest.mark.parametrize("metadata", ["kept", "lost"])
def test_a_restart_overwrites_no_record_with_the_same_key_and_time(metadata):
    with TopologyTestDriver(streams_joined()) as driver:
        for value in range(3):
            pipe(driver, f"a={value}@5")
            if metadata == "lost":
                forget_offset_metadata(driver)
            driver.restart()
        pipe(driver, "a=9@5", "right")
        assert values(driver) == [[0, 9], [1, 9], [2, 9]]


@pytest.mark.parametrize("metadata", ["kept", "lost"])
def test_a_restart_overwrites_no_record_that_is_in_its_grace(metadata):
    with TopologyTestDriver(with_grace()) as driver:
        for value in range(3):
            pipe(driver, f"a={value}@5")
            if metadata == "lost":
                forget_offset_metadata(driver)
            driver.restart()
        pipe(driver, "b@15")
        assert values(driver) == [[0, None], [1, None], [2, None]]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("config", [None, FOLDING], ids=["unfiltered", "filtered"])
@pytest.mark.slow
def test_busy_keys_and_large_values_match_across_segments_and_restarts(config, seed):
    chance, reach, now = random.Random(seed), 20_000, 30_000
    seen, expected = {"in": [], "right": []}, []
    window = JoinWindows(ms(reach), grace=ms(reach))
    with TopologyTestDriver(streams_joined(window=window, joiner=lambda a, b: [a[0], b[0]]), config) as driver:
        for number in range(400):
            now += chance.randrange(1500)
            topic, other = chance.sample(["in", "right"], 2)
            key, time = chance.choice(["hot", "hot", "h\0", f"k{number // 5}"]), now - chance.randrange(10_000)
            driver.input(topic).write(key, [number, "x" * chance.choice([0, 0, 100, 1500])], time)
            driver.process()
            for _, partner in sorted((t, n) for k, t, n in seen[other] if k == key and abs(t - time) <= reach):
                expected.append([number, partner] if topic == "in" else [partner, number])
            seen[topic].append((key, time, number))
            if chance.random() < 0.1:
                driver.commit()
                if chance.random() < 0.1:
                    driver.restart(keep_disk=chance.random() < 0.5)
        driver.settle()
        assert values(driver) == expected


def test_a_join_needs_no_scan_and_keeps_only_its_recent_records(monkeypatch):
    with TopologyTestDriver(streams_joined(), FOLDING) as driver:
        (task,) = driver._worker.tasks
        for store in task.state.stores.values():
            monkeypatch.setattr(store, "scan", None)
        for minute in range(30):
            script = " ".join(f"k{minute}-{number}@{minute * 60_000}" for number in range(10))
            as_one_batch(driver, script)
            as_one_batch(driver, script, "right")
        assert len(values(driver)) == 300
        for store in task.state.stores.values():
            assert 10 <= len(list(store.backend.scan(b"\x01", b"\xff"))) <= 30


@pytest.mark.parametrize(
    "build", [lambda: streams_joined("left_join", idle=ms(1000)), lambda: with_grace(idle=ms(1000))]
)
def test_idle_time_releases_what_waits(build):
    with TopologyTestDriver(build()) as driver:
        pipe(driver, "a=1@100")
        driver.advance_wall_clock(ms(1005))
        assert values(driver) == []
        driver.advance_wall_clock(ms(6))
        assert values(driver) == [[1, None]]
        driver.restart()
        driver.advance_wall_clock(ms(5000))
        assert values(driver) == []


def refuse_13(left, right):
    if left == 13:
        raise ValueError("unlucky")
    return [left, right]


@pytest.mark.parametrize(
    "build",
    [lambda: streams_joined("left_join", joiner=refuse_13, on_error="skip"), lambda: with_grace("skip", refuse_13)],
)
def test_a_released_record_that_fails_is_skipped_alone(build):
    with TopologyTestDriver(build()) as driver:
        pipe(driver, "a=13@1 b=2@2 c=3@50 d=4@100")
        assert values(driver) == [[2, None], [3, None]]
        assert driver.dropped == {"skipped": 1}


def test_a_failure_among_interleaved_inputs_skips_only_its_record():
    with TopologyTestDriver(streams_joined(joiner=refuse_13, on_error="skip")) as driver:
        pipe(driver, "a=1@1 b=2@3 c=3@5 d=4@7", "right", batched=True)
        as_one_batch(driver, "a=1@2 b=13@4 c=broken@6 d=4@8")
        assert pairs(driver) == [("a", [1, 1]), ("d", [4, 4])]
        assert driver.dropped == {"skipped": 2}


def test_dropped_records_are_counted_by_reason():
    with TopologyTestDriver(streams_joined()) as driver:
        driver.input("in").pipe(None, 1)
        driver.input("right").pipe("a", None)
        pipe(driver, "a@100 b@50")
        assert driver.dropped == {"null_key": 1, "null_value": 1, "late": 1}


def test_a_left_join_lets_records_with_no_key_through_its_repartition():
    builder = StreamsBuilder()
    moved = builder.stream("in").select_key(lambda _key, _value: None)
    moved.left_join(builder.table("right"), both).to("out")
    with TopologyTestDriver(builder, partitions=3) as driver:
        pipe(driver, "a=1")
        assert pairs(driver) == [(None, [1, None])]


def test_a_rekeyed_stream_is_partitioned_like_its_table_and_with_its_serde():
    builder = StreamsBuilder()
    rows = builder.table("right", key=serdes.Long)
    builder.stream("in").select_key(lambda _key, value: value).join(rows, both).to("out")
    with TopologyTestDriver(builder, partitions={"in": 2, "right": 5}) as driver:
        for number in range(20):
            driver.input("right").pipe(number, -number)
            driver.input("in").pipe("any", number)
        assert pairs(driver) == [(number, [number, -number]) for number in range(20)]


@pytest.mark.parametrize("kind", ["streams", "stream and table", "tables"])
def test_unequal_partition_counts_are_refused_with_both_topics(kind):
    builder = StreamsBuilder()
    left = builder.table("in") if kind == "tables" else builder.stream("in")
    if kind == "streams":
        left.join(builder.stream("right"), both, window=JoinWindows(ms(1), grace=ms(0)))
    else:
        left.join(builder.table("right").filter(both), both)
    with pytest.raises(TopicMismatchError, match=r"(?=.*in has 2)(?=.*right has 3)"):
        Blueprint(builder.build(), "app").partitioning({"in": 2, "right": 3})


def test_a_global_table_needs_no_co_partitioning_and_follows_its_topic():
    builder = StreamsBuilder()
    builder.stream("in").left_join(builder.global_table("right"), both, on=lambda _key, value: f"r{value}").to("out")
    with TopologyTestDriver(builder, FOLDING, partitions={"in": 2, "right": 3}) as driver:
        for row in (None, "old", "new", None):
            driver.input("right").pipe("r1", row)
            pipe(driver, "a=1")
            assert values(driver) == [[1, row]]


@pytest.mark.parametrize("made_of_a_stream", [False, True])
def test_a_row_is_found_by_a_record_with_the_same_timestamp(made_of_a_stream):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    stream.join(builder.stream("right").to_table() if made_of_a_stream else builder.table("right"), both).to("out")
    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1@5", batched=True)
        as_one_batch(driver, "a=2@5", "right")
        assert values(driver) == [[1, 2]]


def test_a_row_that_reaches_a_reducer_is_not_changed_in_the_table():
    builder = StreamsBuilder()
    found = builder.stream("in").join(builder.table("right"), lambda _left, row: row)
    found.group_by_key().reduce(lambda total, row: total.__iadd__(row), name="all")
    with TopologyTestDriver(builder, FOLDING) as driver:
        driver.input("right").pipe("a", [1])
        as_one_batch(driver, "a a a")
        assert driver.store("all").get("a") == [1, 1, 1]

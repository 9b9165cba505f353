"""The test driver itself: what it reads back, and what it catches."""

import re

import pytest

from tailrace import SessionWindows, StateError, StreamsBuilder, TimeWindows, TopologyError, serdes
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import ms, pipe, values


def test_each_routed_topic_is_read_with_the_serdes_of_the_sink_that_chose_it():
    def by_type(_key, value):
        return type(value).__name__

    builder = StreamsBuilder()
    numbers = builder.stream("in")
    numbers.to(by_type, value=serdes.Short)
    numbers.map_values(lambda number: number / 2).to(by_type, value=serdes.Double)

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=3")
        assert (values(driver, "int"), values(driver, "float")) == ([3], [1.5])


@pytest.mark.parametrize(
    "shape", [TimeWindows(ms(10), grace=ms(0)), SessionWindows(ms(10), grace=ms(0))], ids=["windows", "sessions"]
)
def test_windows_expire_by_their_own_partitions_time(shape):
    builder = StreamsBuilder()
    builder.stream("in").group_by_key().windowed_by(shape).count(name="s")

    with TopologyTestDriver(builder, partitions=2) as driver:
        for key, timestamp, partition in [("b", 0, 0), ("a", 0, 1), ("c", 10**12, 1), ("a", 10**12, 1)]:
            driver.input("in").pipe(key, 1, timestamp, partition=partition)
        store = driver.store("s")
        assert [(window.key, window.start) for window, _ in store.all()] == [("a", 10**12), ("b", 0), ("c", 10**12)]
        assert [(window.start, count) for window, count in store.fetch("b")] == [(0, 1)]
        assert store.approximate_count() == 3
        if isinstance(shape, TimeWindows):
            assert (store.get("b", 0), store.get("a", 0)) == (1, None)
            assert list(store.all(reverse=True)) == list(store.all())[::-1]


def test_history_reaches_back_from_its_own_partitions_time():
    builder = StreamsBuilder()
    builder.table("in", versioned=ms(10), name="s")

    with TopologyTestDriver(builder, partitions=2) as driver:
        for key, timestamp, partition in [("a", 1, 0), ("a", 5, 0), ("b", 1000, 1)]:
            driver.input("in").pipe(key, timestamp, timestamp, partition=partition)
        assert driver.store("s").get("a", as_of=3).value == 1


def test_a_suppress_step_says_how_to_read_what_it_lets_through():
    builder = StreamsBuilder()
    builder.table("in").suppress(ms(10), name="calm").to_stream().to_table(name="settled")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1@0 a=2@5 b=3@10")
        assert list(driver.store("settled").all()) == [("a", 2)]
        with pytest.raises(StateError, match=r"to_stream\(\).to_table\(name="):
            driver.store("calm")
        with pytest.raises(StateError, match="only for its own step"):
            driver.store("calm-store")


def test_a_partition_that_cannot_exist_is_refused():
    builder = StreamsBuilder()
    builder.table("in", name="s")

    for partitions in (0, {"in": "2"}):
        with pytest.raises(TopologyError, match="partitions must be a whole number"):
            TopologyTestDriver(builder, partitions=partitions)
    with TopologyTestDriver(builder) as driver, pytest.raises(StateError, match="no partition 1"):
        driver.store("s", partition=1)


def test_a_topic_that_comes_to_match_a_pattern_is_read_from_its_first_record():
    builder = StreamsBuilder()
    builder.stream(re.compile("in-.*"), offset_reset="latest").group_by_key().count(name="n")

    with TopologyTestDriver(builder, partitions=2) as driver:
        pipe(driver, "a b", "in-1")
        pipe(driver, "a", "in-2")
        assert dict(driver.store("n").all()) == {"a": 2, "b": 1}


def test_what_would_stop_the_application_is_raised_with_its_reason():
    builder = StreamsBuilder()
    builder.stream(re.compile("in-.*")).group_by_key().count(name="n")

    with TopologyTestDriver(builder) as driver:
        driver.settle()
        driver._worker.cluster.delete_topic("test-n-changelog")
        with pytest.raises(StateError, match="Changelog test-n-changelog was deleted"):
            pipe(driver, "a", "in-1")

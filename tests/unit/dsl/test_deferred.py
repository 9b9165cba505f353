"""`map_batch` and `map_async`."""

import asyncio
from datetime import timedelta

import pytest

from tailrace import ConfigError, ProcessingError, Processor, Record, StreamsBuilder, TimeWindows
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.driving import as_one_batch, ms, pairs, pipe, values


async def invert(number):
    await asyncio.sleep(0.001 * (5 - number))  # so that later calls finish first
    return 1 / number


def inverting(kind, on_error="fail"):
    builder = StreamsBuilder(on_error)
    stream = builder.stream("in")
    mapped = stream.map_async(invert) if kind == "async" else stream.map_batch(lambda ns: [1 / n for n in ns], size=3)
    mapped.to("out")
    return builder


either = pytest.mark.parametrize("kind", ["batch", "async"])


@either
def test_results_keep_their_order_key_time_and_headers(kind):
    with TopologyTestDriver(inverting(kind)) as driver:
        for number in (1, 2, 4, 5):
            driver.input("in").write(f"k{number}", number, number * 10, [("n", b"%d" % number)])
        driver.process()
        driver.commit()
        expected = [Record(f"k{n}", 1 / n, n * 10, [("n", b"%d" % n)]) for n in (1, 2, 4, 5)]
        assert driver.output("out").read() == expected


@either
def test_one_bad_row_is_isolated(kind):
    with TopologyTestDriver(inverting(kind, "skip")) as driver:
        as_one_batch(driver, "a=1 b=0 c=2 d=4 e=0")
        assert pairs(driver) == [("a", 1), ("c", 0.5), ("d", 0.25)]


@either
def test_only_the_finished_prefix_is_committed(kind):
    with TopologyTestDriver(inverting(kind)) as driver:
        with pytest.raises(ProcessingError, match="offset 1: ZeroDivisionError"):
            as_one_batch(driver, "a=1 b=0 c=2")
        assert pairs(driver) == [("a", 1)]


@either
def test_what_was_in_flight_at_a_crash_is_taken_again_exactly_once(kind):
    with TopologyTestDriver(inverting(kind)) as driver:
        pipe(driver, "a=1 b=2", batched=True)
        driver.process()
        driver.restart()
        driver.settle()
        assert values(driver) == [1, 0.5]


def test_a_batch_ends_when_it_is_full_or_at_a_commit():
    sizes = []
    builder = StreamsBuilder()
    builder.stream("in").map_batch(lambda rows: sizes.append(len(rows)) or rows, size=3, wait=timedelta(hours=10)).to(
        "out"
    )

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a " * 7)
        assert (sizes, len(values(driver))) == ([3, 3, 1], 7)


def test_a_batch_function_must_keep_the_length_whatever_on_error_says():
    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").map_batch(lambda rows: rows[1:]).to("out")

    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError, match="given 2 values and returned 1"):
        as_one_batch(driver, "a b")


def test_calls_overlap_up_to_the_concurrency():
    running, most, enough = 0, 0, asyncio.Event()

    async def call(number):
        nonlocal running, most
        running += 1
        most = max(most, running)
        if running == 4:
            enough.set()
        await enough.wait()
        running -= 1
        return number

    builder = StreamsBuilder()
    builder.stream("in").map_async(call, concurrency=4).to("out")

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a " * 20)
        assert (most, len(values(driver))) == (4, 20)


def test_a_call_that_hangs_is_timed_out_and_retried():
    attempts = []

    async def hang(number):
        attempts.append(number)
        await asyncio.Event().wait()

    builder = StreamsBuilder()
    builder.stream("in").map_async(hang, timeout=ms(10), retries=2).to("out")

    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError, match="timeout of 10 ms"):
        pipe(driver, "a=7")
    assert attempts == [7, 7, 7]


def test_a_call_that_could_outlive_the_transaction_is_refused_at_start():
    builder = StreamsBuilder()
    builder.stream("in").map_async(invert, timeout=timedelta(seconds=40), name="slow").to("out")

    with pytest.raises(ConfigError, match=r"step slow .* transaction\.timeout\.ms"):
        TopologyTestDriver(builder)


@pytest.mark.parametrize(("state_before", "repartitions"), [(False, []), (True, ["app-after-repartition"])])
def test_late_results_never_meet_later_state(state_before, repartitions):
    builder = StreamsBuilder()
    stream = builder.stream("in")
    (stream.deduplicate(ms(5)) if state_before else stream).map_async(invert).group_by_key().count(name="after")

    topics = Blueprint(builder.build(), "app").internal_topics.values()
    assert [topic.name for topic in topics if topic.kind == "repartition"] == repartitions


def same(rows):
    return rows


def test_state_before_a_batch_keeps_its_time_when_more_state_follows():
    builder = StreamsBuilder()
    fresh = builder.stream("in").deduplicate(ms(10)).map_batch(same)
    fresh.left_join(builder.global_table("names"), lambda number, _name: number, on=lambda key, _n: key).to("out")

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a=1@0 a=2@5 a=3@100 a=4@200")
        assert values(driver) == [1, 3, 4]


def test_time_moves_with_the_last_of_two_batches():
    builder = StreamsBuilder()
    builder.stream("in").map_batch(same).map_batch(same).deduplicate(ms(10)).to("out")

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a@0 a@1 a@2 b@100")
        assert [key for key, _ in pairs(driver)] == ["a", "b"]


def test_branches_that_merge_again_keep_their_order():
    builder = StreamsBuilder()
    odd, even = builder.stream("in").branch(lambda _key, number: number % 2)
    odd.map_batch(same).merge(even).to("out")

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a=1 a=2 a=3 a=4")
        assert values(driver) == [1, 2, 3, 4]


@pytest.mark.parametrize("feed", [pipe, as_one_batch])
def test_a_closed_window_that_fails_in_a_batch_is_skipped_by_itself(feed):
    builder = StreamsBuilder(on_error="skip")
    counts = (
        builder.stream("in")
        .group_by_key()
        .windowed_by(TimeWindows(ms(10), grace=ms(0)))
        .count(emit="close")
        .to_stream()
    )
    counts.map_batch(lambda rows: [1 / (2 - n) for n in rows], size=2).map(lambda w, n: (w.key, n)).to("out")

    with TopologyTestDriver(builder) as driver:
        feed(driver, "a@1 a@2 b@11 c@21 d@31 e@41")
        assert (pairs(driver), driver.dropped) == ([("b", 1), ("c", 1), ("d", 1)], {"skipped": 1})


def test_a_processor_may_reuse_what_it_has_forwarded_to_a_batch():
    class Reusing(Processor):
        def process(self, record):
            buffer = [record.value]
            self.context.forward(record.replace(value=buffer))
            buffer.clear()

    builder = StreamsBuilder()
    builder.stream("in").process_values(Reusing).map_batch(lambda lists: [sum(each) for each in lists]).to("out")
    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a=1 b=2")
        assert values(driver) == [1, 2]

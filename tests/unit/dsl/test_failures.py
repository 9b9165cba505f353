"""What becomes of a record that fails, and of the records around it."""

import itertools
from datetime import timedelta

import pytest

from tailrace import (
    ProcessingError,
    Processor,
    Record,
    SerdeError,
    StateError,
    StreamsBuilder,
    TimeWindows,
    UnavailableError,
)
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, as_one_batch, ms, pairs, pipe, values

DEAD_LETTERS = {"errors.dead.letter.queue.topic.name": "dead"}


def invert(value):
    return 1 / value


def test_a_failure_names_the_step_the_line_and_the_record():
    builder = StreamsBuilder()
    builder.stream("in").map_values(invert, name="inverse").to("out")
    line = invert.__code__.co_firstlineno + 1

    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError) as raised:
        pipe(driver, "a=1 a=0")

    assert str(raised.value) == (
        f"step inverse ({__file__}:{line}) failed on topic in, partition 0, offset 1: "
        "ZeroDivisionError: division by zero"
    )
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("config", [None, FOLDING])
@pytest.mark.parametrize("bad", ["a=0", "a={"])
def test_nothing_is_committed_from_a_failing_record_on(config, bad):
    builder = StreamsBuilder()
    numbers = builder.stream("in")
    numbers.group_by_key().count(name="counts")
    numbers.map_values(invert).to("out")

    with TopologyTestDriver(builder, config) as driver:
        with pytest.raises((ProcessingError, SerdeError), match="offset 2"):
            as_one_batch(driver, f"a=1 a=2 {bad} a=4")
        assert values(driver) == [1, 0.5]
        assert driver.store("counts").get("a") == 2


def test_other_tasks_go_on():
    builder = StreamsBuilder()
    builder.stream("in").map_values(invert).to("out")

    with TopologyTestDriver(builder, partitions=4) as driver:
        with pytest.raises(ProcessingError):
            as_one_batch(driver, "a=0 c=2 d=4")
        assert sorted(pairs(driver)) == [("c", 0.5), ("d", 0.25)]


@pytest.mark.parametrize("config", [{}, FOLDING])
def test_a_skipped_record_leaves_no_half_made_change(config):
    def add(_key, number, total):
        total.append(number)
        invert(number)
        return total

    builder = StreamsBuilder(on_error="skip")
    numbers = builder.stream("in").flat_map_values(lambda numbers: numbers)
    numbers.to("copies")
    numbers.group_by_key().aggregate(list, add, name="lists")

    with TopologyTestDriver(builder, config) as driver:
        as_one_batch(driver, "a=[1] a=[2,0,3] a=[4] a=[0] a=[5]")
        assert driver.store("lists").get("a") == values(driver, "copies") == [1, 4, 5]
        assert driver.dropped == {"skipped": 2}


def test_skipping_a_record_that_has_changed_nothing_replays_nothing():
    seen = []
    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").peek(lambda _key, number: seen.append(number)).map_values(invert).to("out")

    with TopologyTestDriver(builder) as driver:
        as_one_batch(driver, "a=1 a=0 a={ a=2")
        assert (seen, values(driver)) == ([1, 0, 2], [1, 0.5])


def test_a_failure_at_flush_time_is_traced_to_its_record():
    builder = StreamsBuilder()
    totals = builder.stream("in").group_by_key().aggregate(list, lambda _key, n, total: [*total, n or (0,)], name="s")
    totals.to_stream().to("out")

    with TopologyTestDriver(builder, FOLDING) as driver:
        with pytest.raises(SerdeError, match=r"offset 1: .*would not come back equal"):
            as_one_batch(driver, "a=1 a=0 a=2")
        assert values(driver) == [[1]]


def test_a_dead_letter_has_the_input_bytes_and_javas_headers():
    builder = StreamsBuilder(on_error="dead_letter")
    builder.stream("in").map_values(invert).to("out")

    with TopologyTestDriver(builder, DEAD_LETTERS) as driver:
        driver.input("in").pipe("a", b" 0 ", timestamp=7, headers=[("trace", b"t")])
        (letter,) = driver.output("dead").read()

    headers = {name.removeprefix("__streams.errors."): value for name, value in letter.headers}
    assert (letter.key, letter.value, letter.timestamp) == (b"a", b" 0 ", 7)
    assert b"in invert" in headers.pop("stacktrace")
    ours = {name.removeprefix("tailrace."): headers.pop(name) for name in list(headers) if "tailrace." in name}
    assert list(ours) == ["app", "step", "stage", "kind", "file", "line", "time", "origin"]
    assert (ours["app"], ours["stage"], ours["kind"]) == (b"test", b"processing", b"record")
    assert headers == {
        "trace": b"t",
        "exception": b"ZeroDivisionError",
        "message": b"division by zero",
        "topic": b"in",
        "partition": b"0",
        "offset": b"0",
    }


@pytest.mark.parametrize("on_error", ["dead_letter", lambda failure: "dead_letter"])
def test_dead_letters_have_a_topic_by_default(on_error):
    builder = StreamsBuilder(on_error=on_error)
    builder.stream("in").map_values(invert).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=0 b=2")
        assert (pairs(driver), pairs(driver, "test-dead-letters")) == ([("b", 0.5)], [(b"a", b"0")])


def test_a_function_decides_by_stage():
    stages = []
    builder = StreamsBuilder(on_error=lambda failure: stages.append((failure.stage, failure.offset)) or "skip")
    builder.stream("in").map_values(invert).map_values(lambda n: "x" * 2_000_000 if n == 0.5 else n).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a={ a=0 a=2 a=4")
        assert values(driver) == [0.25]
    assert stages == [("deserialization", 0), ("processing", 1), ("production", 2)]


@pytest.mark.parametrize("handler", [lambda failure: "ignore", lambda failure: 1 / 0])
def test_a_handler_that_fails_loses_no_record(handler):
    builder = StreamsBuilder(on_error=handler)
    builder.stream("in").map_values(invert).to("out")

    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError, match="on_error failed too"):
        pipe(driver, "a=0")


def test_a_closed_window_that_fails_is_set_aside_and_not_the_record_that_closed_it():
    builder = StreamsBuilder(on_error="dead_letter")
    sums = (
        builder.stream("in")
        .group_by_key()
        .windowed_by(TimeWindows(ms(10), grace=ms(0)))
        .reduce(lambda a, b: a + b, emit="close")
    )
    sums.to_stream().map(lambda window, total: (window.key, invert(total))).to("out")

    with TopologyTestDriver(builder, DEAD_LETTERS) as driver:
        pipe(driver, "a=0@1 b=2@2 c=4@11 d=1@21")
        assert pairs(driver) == [("b", 0.5), ("c", 0.25)]
        assert pairs(driver, "dead") == [(b'{"key":"a","start":0,"end":10}', b"0")]


def test_a_failing_wall_clock_punctuation_can_be_skipped():
    class Failing(Processor):
        def init(self, context):
            context.schedule(ms(10), lambda _now: invert(0), clock="wall")

        def process(self, record):
            self.context.forward(record)

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").process(Failing).to("out")

    with TopologyTestDriver(builder) as driver:
        for _ in range(3):
            driver.advance_wall_clock(ms(10))
            pipe(driver, "a=1")
        assert values(driver) == [1, 1, 1]


def test_an_outage_is_waited_for_and_never_skipped():
    down = True

    def look_up(number):
        if down:
            raise UnavailableError("the service is down")
        return number

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").map_values(look_up).to("out")

    with TopologyTestDriver(builder) as driver:
        with pytest.raises(UnavailableError):
            pipe(driver, "a=1")
        down = False
        driver.advance_wall_clock(timedelta(seconds=1))
        assert values(driver) == [1]


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (
            lambda s: s.select_key(lambda _k, n: n, name="renumber").to("out", name="sink"),
            SerdeError,
            "sink.*pass key=",
        ),
        (lambda s: s.group_by(lambda _k, n: n).count(name="by-number"), SerdeError, "by-number.*pass key="),
        (lambda s: s.map(lambda _k, _n: "ab").to("out"), ProcessingError, r"\(key, value\) pair"),
        (lambda s: s.flat_map_values(lambda _n: None).to("out"), ProcessingError, "empty list"),
        (lambda s: s.flat_map_values(itertools.count).filter(lambda k, n: False), ProcessingError, "1,000,000 results"),
        (lambda s: s.map_values(lambda _n: "x" * 10**6).to("out"), ProcessingError, "over the limit of 999,900"),
        (lambda s: s.group_by_key().aggregate(list, lambda _k, n, t: t.append(n)), ProcessingError, "returned None"),
        (
            lambda s: s.group_by_key().aggregate(str, lambda _k, n, t: "x" * 10**6, name="s"),
            StateError,
            "offset 0: a value in store s has grown",
        ),
        (lambda s: s.map_values(lambda _n: float("nan")).to("out"), SerdeError, "NaN"),
        (lambda s: s.to("out", partitioner=lambda _k, _v, count: count), ProcessingError, "partitions 0 to 0"),
    ],
)
def test_a_mistake_that_only_a_record_reveals_says_what_to_do(step, error, message):
    builder = StreamsBuilder()
    step(builder.stream("in"))

    with TopologyTestDriver(builder) as driver, pytest.raises(error, match=message):
        pipe(driver, "a=1")


@pytest.mark.parametrize(("clock", "expected"), [("wall", [75, 125]), ("stream", [0, 75, 125])])
def test_skips_neither_starve_nor_hurry_a_schedule(clock, expected):
    class Ticking(Processor):
        def init(self, context):
            context.schedule(ms(60), lambda now: context.forward(Record("tick", now, now)), clock)

        def process(self, record):
            invert(record.value)

    builder = StreamsBuilder(on_error="skip")
    builder.stream("in").process(Ticking).to("out")

    with TopologyTestDriver(builder) as driver:
        for now in range(0, 150, 25):
            pipe(driver, f"a=1@{now} a=0@{now}")
            driver.advance_wall_clock(ms(25))
        assert values(driver) == expected

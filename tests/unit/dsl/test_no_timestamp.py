"""A record with no timestamp passes every step that does not need one, and fails at those that do."""

import pytest

from tailrace import (
    JoinWindows,
    ProcessingError,
    Processor,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TimeWindows,
    stores,
)
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, ms, pipe, values


class Relay(Processor):
    def process(self, record):
        self.context.forward(record)


class Timed(Relay):
    def on_timer(self, key, timestamp):
        self.context.cancel_timer(key)


def first(left, _right):
    return left


TIMELESS = {
    "copy": lambda _b, s: s,
    "count": lambda _b, s: s.group_by(lambda key, _value: key).count().to_stream(),
    "reduce": lambda _b, s: s.group_by_key().reduce(max).to_stream(),
    "table": lambda _b, s: s.to_table(name="t").to_stream(),
    "join with a table": lambda b, s: s.left_join(b.table("right", ttl=ms(5)), first),
    "processor": lambda _b, s: s.process(Relay, stores=[stores.key_value("s")]),
}
BY_TIME = {
    "time windows": lambda _b, s: s.group_by_key().windowed_by(TimeWindows(ms(5))).count(name="timed"),
    "sliding windows": lambda _b, s: s.group_by_key().windowed_by(SlidingWindows(ms(5))).count(name="timed"),
    "sessions": lambda _b, s: s.repartition().group_by_key().windowed_by(SessionWindows(ms(5))).count(name="timed"),
    "ttl on a total": lambda _b, s: s.group_by_key().count(ttl=ms(5), name="timed"),
    "ttl on a table": lambda _b, s: s.to_table(ttl=ms(5), name="timed"),
    "versions": lambda _b, s: s.to_table(versioned=ms(5), name="timed"),
    "join with versions": lambda b, s: s.join(b.table("right", versioned=ms(5)), first, name="timed"),
    "join with grace": lambda b, s: s.join(b.table("right", versioned=ms(5)), first, grace=ms(1), name="timed"),
    "join of streams": lambda b, s: s.join(b.stream("right"), first, JoinWindows(ms(5)), name="timed"),
    "suppress": lambda _b, s: s.to_table().suppress(ms(5), name="timed"),
    "deduplicate": lambda _b, s: s.deduplicate(ms(5), name="timed"),
    "timers": lambda _b, s: s.process(Timed, name="timed"),
    "ttl on a store": lambda _b, s: s.process(Relay, stores=[stores.key_value("s", ttl=ms(5))], name="timed"),
}


@pytest.mark.parametrize("config", [{}, FOLDING], ids=["written through", "folded"])
@pytest.mark.parametrize("step", TIMELESS)
def test_it_passes_and_still_has_none(step, config):
    builder = StreamsBuilder()
    TIMELESS[step](builder, builder.stream("in")).to("out")

    with TopologyTestDriver(builder, config) as driver:
        pipe(driver, "a@-1 b@-5")
        assert [(r.key, r.value, r.timestamp) for r in driver.output("out").read()] == [("a", 1, -1), ("b", 1, -1)]
        assert driver.dropped == {}


@pytest.mark.parametrize("step", BY_TIME)
def test_it_fails_at_a_step_that_needs_its_time(step):
    builder = StreamsBuilder()
    BY_TIME[step](builder, builder.stream("in"))

    with TopologyTestDriver(builder) as driver, pytest.raises(ProcessingError, match=r"step timed.*no timestamp"):
        pipe(driver, "a@-1")


def test_on_error_decides_and_the_windows_take_the_rest():
    builder = StreamsBuilder(on_error="dead_letter")
    BY_TIME["time windows"](builder, builder.stream("in")).to_stream().to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "a=1@1 a=2@-1 a=3@2")
        assert values(driver) == [1, 2]
        assert [(r.value, r.timestamp) for r in driver.output("test-dead-letters").read()] == [(b"2", -1)]


def test_a_timestamp_function_drops_only_a_record_whose_timestamp_it_takes_away():
    builder = StreamsBuilder()
    builder.stream("in", timestamp=lambda record: record.value).to("out")

    with TopologyTestDriver(builder) as driver:
        pipe(driver, "dropped=-1@5 old=-86400000@5 none=-1@-1")
        assert [(r.key, r.timestamp) for r in driver.output("out").read()] == [("old", -1), ("none", -1)]
        assert driver.dropped == {"bad_timestamp": 1}

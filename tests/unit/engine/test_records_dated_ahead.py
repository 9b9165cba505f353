"""One producer's wrong clock costs nobody else: live, on a backlog, and across an abort or a restart."""

from datetime import timedelta
from functools import partial

import pytest

from tailrace import (
    JoinWindows,
    Processor,
    Record,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TimeWindows,
    stores,
)
from tailrace.ports import AbortNeeded
from tailrace.testing import TopologyTestDriver
from tailrace.times import DAY_MS
from tests.harness.stepped import START_MS as NOW
from tests.harness.stepped import running

SECOND, MINUTE, HOUR = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)
FAST = 50 * 60_000
IN_2099 = 4_070_908_800_000
YESTERDAY = NOW - DAY_MS
PUNCTUAL = 40


def counts(windows, stream, **options):
    grouped = stream.group_by_key().windowed_by(windows)
    totals = grouped.count(name="counts", **options).to_stream().drop_nulls()
    totals.map(lambda window, count: (window.key, str(count))).to("out", key=str, value=str)


def joined(stream):
    left, right = stream.filter(lambda _key, value: value != "1"), stream.filter(lambda _key, value: value == "1")
    left.left_join(right, lambda _a, b: str(b), window=JoinWindows(MINUTE), name="pairs").to("out", value=str)


def with_ttl(stream):
    stream.group_by_key().count(ttl=10 * MINUTE, name="counts").to_stream().map_values(str).to("out", value=str)


def deduplicated(stream):
    stream.deduplicate(within=10 * MINUTE, name="seen").to("out")


def suppressed(stream):
    stream.to_table(name="rows").suppress(for_=10 * MINUTE, name="held").to_stream().to("out")


def versioned(stream, **options):
    rows = stream.filter(lambda _key, value: value != "1").to_table(versioned=10 * MINUTE, name="rows")
    stream.filter(lambda _key, value: value == "1").join(rows, lambda _a, row: row, **options).to("out", value=str)


class Reminder(Processor):
    def init(self, context):
        context.schedule(10 * MINUTE, lambda now: context.forward(Record("tick", str(now // 600_000), now)))

    def process(self, record):
        self.context.set_timer(record.key, record.timestamp + 600_000)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, "due", timestamp))


class Recent(Processor):
    def process(self, record):
        store = self.context.store("recent")
        store.put(record.key, record.value, record.timestamp)
        self.context.forward(record.replace(value=str(len(list(store.fetch(record.key))))))


def batched(stream):
    deduplicated(stream.map_batch(list, size=1000, value=str))


TOPOLOGIES = {
    "tumbling": partial(counts, TimeWindows(MINUTE)),
    "final": partial(counts, TimeWindows(5 * SECOND), emit="close"),
    "sliding": partial(counts, SlidingWindows(MINUTE)),
    "sessions": partial(counts, SessionWindows(MINUTE)),
    "folded sessions": partial(counts, SessionWindows(MINUTE), cache=True),
    "join": joined,
    "ttl": with_ttl,
    "deduplicate": deduplicated,
    "suppress": suppressed,
    "versioned": versioned,
    "patient join": partial(versioned, grace=5 * SECOND),
    "timers": lambda stream: stream.process(Reminder, name="reminder").to("out", key=str, value=str),
    "window store": lambda stream: stream.process(
        Recent, stores=[stores.window("recent", MINUTE, retention=MINUTE)]
    ).to("out", key=str, value=str),
    "map_batch": batched,
}


def build(steps, on_error="fail", **source):
    builder = StreamsBuilder(on_error)
    steps(builder.stream("in", key=str, value=str, **source))
    return builder


def records(start):
    """Ten keys, each with the values 0 to 3, a second apart."""
    return [(f"k{n % 10}", str(n // 10), start + 1000 * n) for n in range(PUNCTUAL)]


def of_others(results):
    return [(key, value) for key, value in results if not key.startswith("phone")]


def run_live(steps, wrong_time=None):
    with TopologyTestDriver(build(steps), {"statestore.cache.max.bytes": 1 << 20}, wall_clock=NOW) as driver:
        for number, (key, value, timestamp) in enumerate(records(NOW)):
            if number == 12 and wrong_time is not None:
                driver.input("in").pipe("phone", "0", wrong_time)
            if number in (14, 25):
                driver.restart(keep_disk=number == 14)
            driver.input("in").pipe(key, value, timestamp)
            driver.advance_wall_clock(SECOND)
        return of_others((each.key, each.value) for each in driver.output("out").read()), driver.dropped


def run_backlog(steps, wrong_time=None):
    with TopologyTestDriver(build(steps), wall_clock=NOW) as driver:
        for number, record in enumerate(records(YESTERDAY)):
            if number == 12 and wrong_time is not None:
                driver.input("in").write("phone", "0", wrong_time)
            driver.input("in").write(*record)
        driver.process(14)
        driver.commit()
        driver.restart()
        driver.process()
        driver.settle()
        return of_others((each.key, each.value) for each in driver.output("out").read()), driver.dropped


@pytest.mark.parametrize(
    "name", [name if name in ("join", "ttl") else pytest.param(name, marks=pytest.mark.slow) for name in TOPOLOGIES]
)
def test_on_a_backlog_the_others_results_are_as_without_the_wrong_record(name):
    steps = TOPOLOGIES[name]
    expected = run_backlog(steps)
    assert run_backlog(steps, YESTERDAY + FAST) == expected


@pytest.mark.slow
@pytest.mark.parametrize("steps", TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_live_and_for_2099_too(steps):
    expected = run_live(steps)
    assert run_live(steps, NOW + FAST) == expected
    assert run_live(steps, IN_2099) == expected
    assert run_backlog(steps, IN_2099) == run_backlog(steps)


@pytest.mark.parametrize("name", ["tumbling", "sliding", "folded sessions"])
def test_a_record_that_is_ahead_is_counted_in_its_own_window(name):
    with TopologyTestDriver(build(TOPOLOGIES[name]), {"statestore.cache.max.bytes": 1000}, wall_clock=NOW) as driver:
        for timestamp in (NOW, IN_2099, NOW + FAST, NOW):
            driver.input("in").pipe("phone", "0", timestamp)
        driver.restart()
        driver.input("in").pipe("phone", "0", IN_2099)
        assert [count for _, count in driver.store("counts").fetch("phone")] == [2, 1, 2]
        assert driver.dropped == {}


def test_a_phone_that_is_fast_costs_no_punctual_record_and_passes_no_copy():
    def steps(stream):
        stream.group_by_key().windowed_by(TimeWindows(MINUTE)).count(name="counts")
        deduplicated(stream)

    with TopologyTestDriver(build(steps), wall_clock=NOW) as driver:
        driver.input("in").pipe("phone", "0", NOW + FAST)
        for key in ["copy"] * 3 + ["punctual"] * 100:
            driver.input("in").write(key, "0")
        driver.process()
        driver.settle()
        assert [count for _, count in driver.store("counts").fetch("punctual")] == [100]
        assert [each.key for each in driver.output("out").read()] == ["phone", "copy", "punctual"]


def test_a_record_that_is_a_little_ahead_moves_time_to_the_present():
    steps = partial(counts, TimeWindows(10 * SECOND, grace=timedelta(0)), emit="close")
    with TopologyTestDriver(build(steps), wall_clock=NOW + 1000) as driver:
        for key, offset in [("before", -1000), ("phone", 30_000)]:
            driver.input("in").pipe(key, "0", NOW + offset)
        assert [each.key for each in driver.output("out").read()] == ["before"]
        driver.input("in").pipe("punctual", "0")
        assert driver.dropped == {}


def test_a_total_that_is_dated_ahead_is_still_released_and_is_written_at_the_present():
    def steps(stream):
        totals = stream.group_by_key().count(name="counts").suppress(for_=MINUTE, name="held")
        totals.to_stream().to("out")

    with TopologyTestDriver(build(steps), wall_clock=NOW) as driver:
        for timestamp in (NOW, IN_2099):
            driver.input("in").pipe("a", "0", timestamp)
        for _ in range(4):
            driver.advance_wall_clock(MINUTE)
            driver.input("in").pipe("a", "0")
        released = [(each.value, each.timestamp - NOW) for each in driver.output("out").read()]
        assert released == [(3, 60_000), (5, 180_000)]


def test_max_future_lets_times_lie_ahead():
    steps = partial(counts, TimeWindows(MINUTE), emit="close")
    with TopologyTestDriver(build(steps, max_future=48 * HOUR), wall_clock=NOW) as driver:
        for offset in (0, DAY_MS, DAY_MS + FAST):
            driver.input("in").pipe("a", "0", NOW + offset)
        assert [each.timestamp - NOW for each in driver.output("out").read()] == [0, DAY_MS]


def test_a_payload_dated_2099_that_is_filtered_out_expires_nothing():
    def steps(stream):
        stream.filter(lambda _key, at: int(at) < IN_2099).group_by_key().count(ttl=timedelta(days=30), name="counts")

    with TopologyTestDriver(build(steps, timestamp=lambda record: int(record.value)), wall_clock=NOW) as driver:
        for key, at in [*((f"k{n}", NOW - 20 * DAY_MS) for n in range(200)), ("x", IN_2099), ("new", NOW)]:
            driver.input("in").write(key, str(at))
        driver.process()
        driver.settle()
        assert len(list(driver.store("counts").all())) == 201


def test_a_true_gap_in_a_backlog_moves_time_on():
    with TopologyTestDriver(build(TOPOLOGIES["deduplicate"]), wall_clock=NOW) as driver:
        for record in [*records(YESTERDAY), *records(YESTERDAY + FAST)]:
            driver.input("in").write(*record)
        driver.process()
        driver.settle()
        assert len(driver.output("out").read()) == 20


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.slow), 13, 500])
def test_no_ruling_depends_on_how_batches_fall(stepped, batch):
    properties = {"max.poll.records": batch, "buffered.records.per.partition": 2}
    app = stepped(build(TOPOLOGIES["tumbling"]), properties, partitions=2)
    for partition in range(2):
        for number, (key, value, timestamp) in enumerate(records(YESTERDAY)):
            for _ in range(3 if number == 12 else 0):
                app.send("in", f"phone-{partition}", 0, YESTERDAY + FAST, partition=partition)
            app.send("in", f"{key}-{partition}", value, timestamp, partition=partition)
    app.start()
    app.settle()
    assert dict(of_others(app.read())) == {f"k{n}-{partition}": "4" for n in range(10) for partition in range(2)}


@pytest.mark.slow
@pytest.mark.parametrize("wrong_time", [YESTERDAY + FAST, IN_2099])
@pytest.mark.parametrize("batch", [5, 500])
def test_a_record_that_is_ahead_does_not_hold_its_input_back(stepped, batch, wrong_time):
    builder = StreamsBuilder()
    prices = builder.table("prices", key=str, value=str, versioned=5 * SECOND)
    builder.stream("in", key=str, value=str).join(prices, lambda _order, price: price).to("out", value=str)
    app = stepped(builder, {"max.poll.records": batch})
    for second in range(60):
        app.send("prices", "tea", second, YESTERDAY + 1000 * second)
        if second == 4:
            app.send("in", "phone", 0, wrong_time)
        app.send("in", "tea", 0, YESTERDAY + 1000 * second)
    app.start()
    app.settle()
    assert app.read() == [("tea", str(second)) for second in range(60)]


@pytest.mark.slow
@pytest.mark.parametrize("wrong_time", [YESTERDAY + FAST, IN_2099])
@pytest.mark.parametrize("name", ["tumbling", "sessions", "ttl", "deduplicate"])
def test_the_finding_crosses_two_repartitions(stepped, name, wrong_time):
    def results(wrong_time):
        app = stepped(build(lambda stream: TOPOLOGIES[name](stream.repartition().repartition())), partitions=3)
        for partition in range(3):
            for number, (key, value, timestamp) in enumerate(records(YESTERDAY)):
                for _ in range(number == 12 and wrong_time is not None):
                    app.send("in", "phone", 0, wrong_time, partition=partition)
                app.send("in", f"{key}-{partition}", value, timestamp, partition=partition)
        app.start()
        app.start()
        app.settle()
        return sorted(of_others(app.read()))

    assert results(wrong_time) == results(None) != []


def test_a_replay_after_an_abort_does_not_go_by_the_later_wall_clock(stepped):
    app = stepped(build(TOPOLOGIES["tumbling"]), {"transaction.timeout.ms": 200_000, "session.timeout.ms": 200_000})
    worker = app.start()
    app.run_until(lambda: running(worker))
    app.settle()
    now = app.cluster.clock.wall_ms()
    for key, timestamp in [("a", now), ("phone", now + 120_000), ("a", now)]:
        app.send("in", key, 0, timestamp)

    def abort_once(point):
        if point == "commit" and not worker.worker.counters.aborts:
            app.cluster.clock.advance(130_000)
            raise AbortNeeded("once")

    worker.faults.at = abort_once
    app.settle()
    assert (worker.worker.counters.aborts, dict(app.read())) == (1, {"a": "2", "phone": "1"})


def test_clocks_that_were_committed_in_the_future_start_again(stepped):
    """The first worker lets the record through, as release 0.1.0 did."""

    def steps(stream):
        TOPOLOGIES["tumbling"](stream)
        stream.deduplicate(within=HOUR, name="seen").to("unique")

    app = stepped(build(steps))
    app._topology, usual = build(steps, max_future=timedelta(days=36_500)).build(), app._topology
    app.send("in", "early", 0, NOW)
    app.send("in", "phone", 0, IN_2099)
    first = app.start()
    app.settle()
    first.kill(noticed=True)
    app._topology = usual

    for expected in ("2", "4"):  # on a new disk each time, so the store's time comes from its changelog
        worker = app.start()
        app.run_until(partial(running, worker))
        app.send("in", "early", 0, NOW)
        for _ in range(2):
            app.send("in", "a", 0, NOW + 60_000)
        app.settle()
        assert dict(app.read()) == {"early": "1", "phone": "1", "a": expected}
        worker.kill(noticed=True)
    assert [key for key, _ in app.read("unique")].count("a") == 1


BACKLOGS = {
    "a burst": lambda number: [FAST] * 50 if number == 20 else [],
    "every other record": lambda number: [FAST] if number < 100 else [],
    "the others soon catch up": lambda number: [330_000] if number == 90 else [],
}


@pytest.mark.parametrize("name", BACKLOGS)
def test_a_fast_phone_is_found_however_much_of_a_backlog_it_wrote(name):
    with TopologyTestDriver(build(TOPOLOGIES["tumbling"]), wall_clock=NOW) as driver:
        for number in range(130):
            time = YESTERDAY + 30_000 * number
            driver.input("in").write("punctual", "0", time)
            for lead in BACKLOGS[name](number):
                driver.input("in").write("phone", "0", time + lead)
        driver.process()
        driver.settle()
        assert driver.dropped == {}


@pytest.mark.slow
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(("fast", "punctual"), [(300, 20), (1, 3)], ids=["a long run", "few witnesses"])
def test_the_brokers_date_finds_what_witnesses_cannot(stepped, fast, punctual, merged):
    builder, source = StreamsBuilder(), {"key": str, "value": str, "timestamp": lambda record: int(record.value)}
    stream = builder.stream("in", **source)
    counts(TimeWindows(HOUR // 6), stream.merge(builder.stream("other", **source)) if merged else stream)
    app = stepped(builder, {"max.poll.records": 50})
    for name in app.blueprint.input_topics:
        app.cluster.topics[name].settings["message.timestamp.type"] = "LogAppendTime"
    clock = app.cluster.clock
    for key, lead in [("punctual", 0), *[("phone", FAST)] * fast, *[("punctual", 0)] * punctual]:
        app.send("in", key, clock.wall_ms() + lead)
        clock.advance(10)
    clock.advance(FAST // 2)
    if merged:
        app.send("other", "later", clock.wall_ms())
    clock.advance(DAY_MS)
    app.start()
    app.settle()
    assert dict(app.read())["punctual"] == str(1 + punctual)


@pytest.mark.parametrize(
    ("rekey", "join"), [(False, {}), (False, {"grace": MINUTE}), pytest.param(True, {}, marks=pytest.mark.slow)]
)
def test_a_record_that_is_followed_by_a_backfill_joins_the_version_of_its_own_time(stepped, rekey, join):
    builder = StreamsBuilder()
    prices = builder.table("prices", key=str, value=str, versioned=2 * HOUR)
    orders = builder.stream("in", key=str, value=str)
    orders = orders.repartition() if rekey else orders
    orders.join(prices, lambda order, price: f"{order} at {price}", **join).to("out", value=str)
    app = stepped(builder, partitions=2)
    for minute in range(70):
        app.send("prices", "tea", minute, YESTERDAY + 60_000 * minute)
    minutes = [0, 60, *range(1, 21)]
    for minute in [*minutes, 69]:
        app.send("in", "tea", minute, YESTERDAY + 60_000 * minute)
    app.start()
    app.settle()
    assert {value for _, value in app.read()} >= {f"{minute} at {minute}" for minute in minutes}

"""A batch, or a release, that would outlast its transaction or outgrow the budget is committed part way."""

import gc
import weakref

import pytest

from tailrace import Processor, Record, SessionWindows, StreamsBuilder, TimeWindows
from tailrace.spec.status import Reason
from tests.harness.driving import ms
from tests.harness.stepped import START_MS

TEN_SECONDS = {"transaction.timeout.ms": 10_000}


def take_time(app, milliseconds):
    """While the worker's other threads and the broker go on."""
    app.cluster.clock.advance(milliseconds)
    app.cluster.expire_transactions()
    app.workers[0].coordinate()
    app.workers[0].run_background()


def run_slowly(stepped, define, records, milliseconds):
    """Each value "slow" takes that long."""

    def work(_key, value):
        if value == "slow":
            take_time(app, milliseconds)

    builder = StreamsBuilder()
    define(builder.stream("in", key=str, value=str)).peek(work).to("out", key=str, value=str)
    app = stepped(builder, TEN_SECONDS)
    for record in records:
        app.send("in", *record)
    worker = app.start()
    app.run_until(lambda: "done" in dict(app.read()), seconds=10)
    assert (worker.worker.counters.aborts, worker.worker.counters.errors) == (0, {})
    return app.read()


@pytest.mark.parametrize(("count", "milliseconds"), [pytest.param(200, 100, marks=pytest.mark.slow), (6, 4000)])
def test_a_run_of_slow_records_after_quick_ones(stepped, count, milliseconds):
    records = [("k", "quick")] * 100 + [("k", "slow")] * count + [("done", "quick")]
    assert run_slowly(stepped, lambda stream: stream, records, milliseconds) == records


def test_slow_results_of_one_record(stepped):
    def define(stream):
        windows = stream.group_by_key().windowed_by(TimeWindows(ms(1000), grace=ms(0)))
        return windows.count(name="counts", emit="close").to_stream().map(lambda window, _: (window.key, "slow"))

    keys = [*(f"{number:03}" for number in range(120)), "done"]
    records = [*((key, "", START_MS - 9000) for key in keys), ("last", "", START_MS)]
    assert run_slowly(stepped, define, records, 100) == [(key, "slow") for key in keys]


@pytest.mark.slow
@pytest.mark.parametrize("keep", [lambda stream: stream.to("out"), lambda stream: stream.to_table(name="rows")])
def test_large_results_or_rows_end_a_batch(stepped, keep):
    made, builder = [], StreamsBuilder()

    def grow(value):
        made.append(len(value))
        return value * 900_000

    keep(builder.stream("in", key=str, value=bytes).map_values(grow, value=bytes))
    app = stepped(builder)
    for number in range(140):
        app.send("in", number, "" if number < 100 else "x")
    worker, most = app.start(), 0
    while sum(made) < 40:
        before = sum(made)
        app.step()
        most = max(most, sum(made) - before)
    assert most * 900_000 < app.config.memory.sending
    app.settle()
    assert worker.worker.counters.records_in == {"in": 140}


def plain_totals(grouped, add):
    return grouped.aggregate(bytes, add, name="totals", value=bytes)


def session_totals(grouped, add):
    sessions = grouped.windowed_by(SessionWindows(ms(3_600_000), grace=ms(0)))
    return sessions.aggregate(bytes, add, merger=lambda _key, a, b: a + b, name="totals", value=bytes)


@pytest.mark.slow
@pytest.mark.parametrize("aggregate", [plain_totals, session_totals])
def test_large_totals_that_are_held_for_folding_end_a_batch_too(stepped, aggregate):
    touched, builder = [], StreamsBuilder()

    def add(_key, value, total):
        touched.append(bool(total))
        return total or value * 900_000

    aggregate(builder.stream("in", key=str, value=bytes).group_by_key(), add)
    app = stepped(builder)
    app.start()
    for number in range(40):
        app.send("in", number, "x")
        app.settle()
    for key in ["small"] * 100 + list(range(40)):
        app.send("in", key, "")
    most = 0
    while (before := sum(touched)) < 40:
        app.step()
        most = max(most, sum(touched) - before)
    assert most * 900_000 < app.config.memory.sending


@pytest.mark.slow
@pytest.mark.parametrize("aggregate", [plain_totals, session_totals])
@pytest.mark.parametrize("keeps_values", [True, False])
def test_folded_totals_are_committed_early_only_if_they_grow(stepped, aggregate, keeps_values):
    builder = StreamsBuilder()
    grouped = builder.stream("in", key=str, value=bytes).group_by_key()
    aggregate(grouped, lambda _key, value, total: total + value if keeps_values else b"small")
    app = stepped(builder, {"commit.interval.ms": 20_000, "statestore.uncommitted.max.bytes": 300_000})
    app.send("in", "first", "x" * 10_000)
    worker = app.start()
    app.settle()
    before = worker.worker.counters.commits
    for number in range(60):
        app.send("in", number // 2, "x" * 10_000)
        app.step()
    commits = worker.worker.counters.commits - before
    assert commits >= 6 if keeps_values else commits == 0


@pytest.mark.parametrize("by", ["schedule", "timer"])
def test_a_backlog_that_uses_up_every_turn_does_not_starve_the_wall_clock(stepped, by):
    class Ticking(Processor):
        def init(self, context):
            if by == "schedule":
                context.schedule(ms(2000), lambda now: self.on_timer("k", now), clock="wall")

        def process(self, record):
            take_time(app, 1500)
            self.context.forward(record)
            if by == "timer":
                self.context.set_timer(record.key, self.context.wall_time + 2000, clock="wall")

        def on_timer(self, key, timestamp):
            self.context.forward(Record("tick", "", timestamp))

    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).process(Ticking, name="ticking").to("out", key=str, value=str)
    app = stepped(builder)
    for number in range(12):
        app.send("in", number, "x" * 1000)
    app.start()
    app.settle()
    keys = [key for key, _ in app.read()]
    assert keys[: keys.index("11")].count("tick") >= 4


def forwarding_all(stepped, each, properties):
    """A stream schedule that gives 40 results in one call."""

    class Report(Processor):
        def init(self, context):
            context.schedule(ms(1000), self.report)

        def process(self, record):
            pass

        def report(self, now):
            for number in range(40):
                self.context.forward(Record(str(number), "x" * 900_000 if each(app) else "", now))

    builder = StreamsBuilder()
    results = builder.stream("in", key=str, value=str).process_values(Report, name="report")
    results.to_table(name="rows", key=str, value=str).to_stream().map_values(len, value=int).to("out")
    app = stepped(builder, properties)
    app.send("in", "k", "v")
    return app, app.start().worker


@pytest.mark.slow
def test_a_call_that_outlasts_the_transaction_is_named_until_it_gets_through(stepped, caplog):
    milliseconds = 400
    app, worker = forwarding_all(stepped, lambda app: take_time(app, milliseconds), TEN_SECONDS)
    app.run_until(lambda: worker.counters.errors.get("commit", 0) >= 2)
    (problem,) = worker.status().problems
    assert problem.reason == Reason.COMMIT_FAILING
    for words in "in/0@0", "step report", "transaction.timeout.ms":
        assert words in problem.message
        assert words in caplog.text
    milliseconds = 0
    app.settle()
    assert worker.status().problems == []


@pytest.mark.slow
def test_a_call_that_outgrows_the_budget_is_named_in_the_log_before_it_ends(stepped, caplog):
    logged = []

    def each(app):
        take_time(app, 100)
        logged.append([record.getMessage() for record in caplog.records if "in/0@0" in record.getMessage()])
        return True

    app, worker = forwarding_all(stepped, each, {})
    app.settle()
    (message,) = logged[-1]
    assert "step report" in message
    assert "tailrace.memory.bytes" in message
    assert (logged[5], worker.status().problems) == ([], [])


def test_a_generator_that_has_handed_its_error_to_a_record_goes_on(stepped):
    def parse():
        outcome = None
        while True:
            text = yield outcome
            try:
                outcome = int(text)
            except ValueError as error:
                outcome = error

    def call(value):
        if isinstance(outcome := parser.send(value), Exception):
            raise outcome
        return str(outcome)

    builder, parser = StreamsBuilder(on_error="skip"), parse()
    next(parser)
    builder.stream("in", key=str, value=str).map_values(call).to("out", value=str)
    app = stepped(builder)
    for value in "1", "bad", "2":
        app.send("in", "k", value)
    app.start()
    app.settle()
    assert app.read() == [("k", "1"), ("k", "2")]


class Large:
    pass


@pytest.mark.parametrize("on_error", ["skip", "dead_letter"])
def test_failures_keep_neither_their_variables_nor_the_work_of_their_attempts(stepped, on_error):
    alive, counts, builder = weakref.WeakSet(), [], StreamsBuilder(on_error=on_error)

    def add(_key, value, total):
        alive.add(large := Large())
        counts.append(len(alive))
        if value == "bad":
            raise ValueError(type(large))
        return total + 1

    builder.stream("in", key=str, value=str).group_by_key().aggregate(int, add, name="totals", value=int)
    app = stepped(builder)
    for value in ["good"] * 100 + ["bad"] * 20:
        app.send("in", "k", value)
    app.start()
    gc.disable()  # a worker collects rarely
    try:
        app.settle()
    finally:
        gc.enable()
    assert max(counts) == 1
    assert len(counts) < 300, "each failure's replay starts after the one before"

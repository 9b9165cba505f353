"""A batch, or a release, that would outlast its transaction or outgrow the budget is committed part way."""

import gc
import weakref

import pytest

from tailrace import StreamsBuilder, TimeWindows
from tests.harness.driving import ms
from tests.harness.stepped import START_MS

TEN_SECONDS = {"transaction.timeout.ms": 10_000}


def run_slowly(stepped, define, records, milliseconds):
    """Each value "slow" takes that long, while the worker's other threads and the broker go on."""

    def work(_key, value):
        if value == "slow":
            app.cluster.clock.advance(milliseconds)
            app.cluster.expire_transactions()
            worker.coordinate()
            worker.run_background()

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


@pytest.mark.slow
def test_large_totals_that_are_held_for_folding_end_a_batch_too(stepped):
    touched, builder = [], StreamsBuilder()

    def add(_key, value, total):
        touched.append(bool(total))
        return total or value * 900_000

    builder.stream("in", key=str, value=bytes).group_by_key().aggregate(bytes, add, name="totals", value=bytes)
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

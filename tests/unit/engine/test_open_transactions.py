"""Records behind another producer's open transaction are lag, are never idleness, and in time are a problem."""

from datetime import timedelta

import pytest

from tailrace import StreamsBuilder, TimeWindows
from tailrace.engine.open_transactions import PATIENCE
from tests.harness.stepped import STEP_MS, running

SECOND = timedelta(seconds=1)


def windowed_count(topics="in", *, regroup=False, grace=timedelta(0), **source):
    builder = StreamsBuilder()
    stream = builder.stream(topics, key=str, value=str, **source)
    grouped = stream.group_by(lambda _, value: value, key=str) if regroup else stream.group_by_key()
    counts = grouped.windowed_by(TimeWindows(SECOND, grace=grace)).count(emit="close")
    counts.to_stream().map(lambda window, count: (window.key, str(count)), key=str, value=str).to("out")
    return builder


def started(app):
    worker = app.start()
    app.settle()
    return worker


def left_open(app, topic, **options):
    transaction = app.cluster.take_over("upstream")
    app.send(topic, "never", "never", transaction=transaction, **options)
    return transaction


def run_for(app, seconds):
    until = app.cluster.clock.monotonic() + seconds
    app.run_until(lambda: app.cluster.clock.monotonic() >= until)


def counted(app, key="k"):
    return sum(int(count) for each, count in app.read() if each == key)


def lag(worker, topic="in"):
    return sum(each.lag for task in worker.worker.status().tasks for each in task.inputs if each.topic == topic)


def problems(worker):
    return [(problem.reason, problem.task) for problem in worker.worker.status().problems]


@pytest.mark.parametrize(
    "repartition", [None, *(pytest.param(each, marks=pytest.mark.slow) for each in ("ordered", "unordered"))]
)
def test_time_does_not_run_on_while_records_wait_behind_an_open_transaction(stepped, repartition):
    properties = {"task.timeout.ms": 5000, "tailrace.repartition.ordered": repartition == "ordered"}
    app = stepped(windowed_count(regroup=repartition is not None, idle=SECOND), properties, partitions=2)
    worker = started(app)
    app.send("in", "k", "k", partition=1)
    app.settle()
    transaction = left_open(app, "in", partition=1)
    for _ in range(5000):
        app.send("in", "waiting", "waiting", partition=1)
    for number in range(500):
        app.send("in", "k", "k", partition=1)
        app.step()
        assert number > 200 or problems(worker) == []
    app.run_until(lambda: problems(worker))
    assert problems(worker) == [("OpenTransaction", "0_1")]
    assert "in/1 cannot be read from offset 1 on" in worker.worker.status().problems[0].message
    app.run_until(lambda: lag(worker) == 5501)

    transaction.end(commit=False)
    app.run_until(lambda: counted(app) == 501)
    assert (counted(app, "waiting"), counted(app, "never")) == (5000, 0)
    status = worker.worker.status()
    assert (status.problems, status.counters.dropped, lag(worker)) == ([], {}, 0)


@pytest.mark.parametrize("grace", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in (0.5, PATIENCE))])
def test_another_input_does_not_run_so_far_ahead_that_the_hidden_records_come_late(stepped, grace):
    app = stepped(windowed_count(["in", "other"], grace=timedelta(seconds=grace)))
    worker = started(app)
    transaction = left_open(app, "in")
    for _ in range(300):
        app.send("in", "k", "")
        app.send("other", "k", "")
        app.step()
    transaction.end(commit=False)
    app.settle()
    run_for(app, 4)
    app.send("other", "end", "")
    app.settle()
    assert (counted(app), worker.worker.status().counters.dropped) == (600, {})


def test_a_backlog_does_not_go_ahead_of_a_transaction_that_was_open_before_the_start(stepped):
    app = stepped(windowed_count(["in", "other"]))
    now = app.cluster.clock.wall_ms()
    transaction = left_open(app, "in")
    for minutes in range(60, 0, -1):
        app.send("in", "k", "", now - minutes * 60_000)
        app.send("other", "k", "", now - minutes * 60_000)
    worker = app.start()
    app.run_until(lambda: running(worker))
    run_for(app, 0.5)
    transaction.end(commit=False)
    app.settle()
    app.send("other", "end", "")
    app.settle()
    assert counted(app) == 120


def joined():
    builder = StreamsBuilder()
    table = builder.table("in", key=str, value=str)
    builder.stream("other", key=str, value=str).left_join(table, lambda value, _: value, value=str).to("out")
    return builder


@pytest.mark.slow
def test_a_producer_that_always_has_a_transaction_open_delays_nothing_and_is_no_problem(stepped):
    app = stepped(joined(), {"task.timeout.ms": 0, "commit.interval.ms": 0})
    worker = started(app)
    producers = [app.cluster.take_over(name) for name in ("one", "another")]
    for step in range(500):
        if step % 10 == 0:  # each lasts for 400 ms, and they overlap
            producer = producers[step // 10 % 2]
            producer.end(commit=True)
            app.send("in", "row", "", timestamp=1, transaction=producer)
        app.send("other", "k", step)
        app.step()
        assert (len(app.read()), problems(worker)) == (step + 1, [])
    assert lag(worker) > 0


def test_a_task_in_which_order_decides_nothing_does_not_wait(stepped):
    builder = StreamsBuilder()
    builder.stream(["in", "other"], key=str, value=str).group_by_key().count().to_stream().to("out")
    app = stepped(builder)
    left_open(app, "in")
    app.send("other", "k", "")
    app.start()
    app.run_until(lambda: app.counts() == {"k": 1})


@pytest.mark.slow
def test_our_own_open_transaction_on_a_repartition_topic_holds_nobody_back_and_is_no_problem(stepped):
    builder = StreamsBuilder()
    moved = builder.stream("in", key=str, value=str).repartition(name="moved")
    moved.merge(builder.stream("other", key=str, value=str)).group_by_key().count(ttl=3600 * SECOND).to_stream().to(
        "out"
    )
    app = stepped(builder, {"task.timeout.ms": 0, "tailrace.repartition.ordered": False})
    worker = started(app)
    left_open(app, "app-moved-repartition")
    for count in range(1, 11):
        app.send("other", "k", "")
        run_for(app, 50 * STEP_MS / 1000)
        assert (app.counts(), problems(worker)) == ({"k": count}, [])

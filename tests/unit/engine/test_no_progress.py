"""A task that has lag and commits none of it is a problem within task.timeout.ms, whatever the cause."""

import pytest

from tailrace import StreamsBuilder
from tailrace.ports import AbortNeeded
from tailrace.server.supervisor.health import is_deadly
from tests.harness import troubles
from tests.harness.stepped import running

TIMEOUT = {"task.timeout.ms": 6000}


def stuck(worker):
    return [problem for problem in worker.worker.status().problems if problem.reason == "NoProgress"]


def started(stepped, function, properties=None):
    builder = StreamsBuilder()
    builder.stream("in", value=str).merge(builder.stream("other", value=str)).peek(function, name="look").to("out")
    app = stepped(builder, TIMEOUT | (properties or {}), partitions=2)
    worker = app.start()
    app.settle()
    return app, worker


def pass_seconds(app, seconds):
    for _ in range(2 * seconds):
        app.cluster.clock.advance(480)
        app.step()


def test_a_task_that_waits_too_long_is_named_until_it_goes_on_and_an_idle_one_is_not(stepped):
    app, worker = started(stepped, lambda *_: None, {"max.task.idle.ms": 600_000})
    pass_seconds(app, 10)
    app.send("in", "key", "waits for the other input", partition=1)
    pass_seconds(app, 4)
    assert stuck(worker) == []
    pass_seconds(app, 3)
    assert [(each.task, each.severity, is_deadly(each)) for each in stuck(worker)] == [("0_1", "error", False)]
    assert running(worker) == {"0_0", "0_1"}

    app.send("other", "key", "later", partition=1)
    app.run_until(lambda: app.read() and not stuck(worker), seconds=2)


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_slow_backlog_or_a_pause_is_no_problem(stepped, is_paused):
    app, worker = started(stepped, lambda *_: app.cluster.clock.advance(500))
    if is_paused:
        worker.worker.pause()
    for number in range(100):
        app.send("in", "key", number, partition=0)
    for _ in range(24):
        app.cluster.clock.advance(500)
        app.step()
        assert stuck(worker) == []
    assert len(app.read()) == 0 if is_paused else 0 < len(app.read()) < 100


def test_a_step_that_holds_the_data_loop_is_named_with_its_record(stepped):
    seen = []

    def block(*_):
        for milliseconds in (5000, 1000):
            app.cluster.clock.advance(milliseconds)
            seen.append(stuck(worker))

    app, worker = started(stepped, block)
    app.send("in", "key", "blocks", partition=1)
    app.run_until(lambda: seen)
    assert seen[0] == []
    assert "in step look of task 0_1 on in/1@0" in seen[1][0].message


def test_a_task_that_is_aborted_over_and_over_makes_no_progress(stepped, monkeypatch):
    def refuse(*_):
        raise AbortNeeded("it has timed out")

    app, worker = started(stepped, lambda *_: app.cluster.clock.advance(1000))
    monkeypatch.setattr(worker.session.loop.collector.producer, "commit", refuse)
    app.send("in", "key", "slow", partition=1)
    sent_at = app.cluster.clock.monotonic()
    assert [each.task for each in app.run_until(lambda: stuck(worker))] == ["0_1"]
    assert app.cluster.clock.monotonic() - sent_at < 8


@pytest.mark.slow
def test_only_the_cause_is_reported_where_one_task_waits_for_another_that_is_parked(stepped):
    assert [(each.reason, each.task) for each in troubles.with_parked_writer(stepped).problems] == [
        ("RecordFailed", "0_1")
    ]

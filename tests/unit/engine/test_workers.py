"""Real workers under the real leader, in memory: each kind of fault once, at a chosen point."""

import threading
from itertools import count

import pytest

from tailrace import StreamsBuilder
from tailrace.engine.task.lifecycle import State
from tailrace.ports import AbortNeeded, IncarnationLost
from tailrace.state.backend import DiskFullError
from tailrace.testing.memory import Killed
from tests.harness.stepped import running

KEYS = "abcdef"


@pytest.fixture
def app(stepped):
    """A count behind a repartition, on two partitions."""
    builder = StreamsBuilder()
    words = builder.stream("in", key=str, value=str).group_by(lambda _key, word: word)
    words.count(name="n").to_stream().to("out")
    return stepped(builder, partitions=2)


def send_round(app):
    for key in KEYS:
        app.send("in", None, key)


def each(total):
    return dict.fromkeys(KEYS, total)


def fail_once(worker, point, failure):
    """Returns a list that is empty once it has happened."""
    left = [failure]

    def at(reached):
        if reached == point and left:
            raise left.pop()

    worker.faults.at = at
    return left


def started(app, workers=1, properties=None):
    for _ in range(workers):
        app.start(properties)
    send_round(app)
    app.settle()
    app.run_until(lambda: all(len(running(worker)) == 4 // workers for worker in app.workers))
    return app.workers[0] if workers == 1 else app.workers


def test_workers_share_the_tasks_and_start_no_thread(app):
    before = set(threading.enumerate())
    first, second = started(app, 2)
    assert running(first) | running(second) == {"0_0", "0_1", "1_0", "1_1"}
    assert app.counts() == each(1)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("point", ["commit", "offsets sent", "committed"])
@pytest.mark.parametrize("keep_disk", [True, False], ids=["disk kept", "disk lost"])
def test_a_kill_at_any_point_of_a_commit_loses_and_doubles_nothing(app, point, keep_disk):
    worker = started(app)
    send_round(app)
    fail_once(worker, point, Killed())
    app.run_until(lambda: not worker.is_alive)
    if not keep_disk:
        app.wipe(worker)
    worker.start()
    send_round(app)
    app.settle()
    assert app.counts() == each(3)


@pytest.mark.parametrize(
    ("point", "failure"),
    [
        pytest.param("offsets sent", AbortNeeded("refused"), id="refused"),
        pytest.param("offsets sent", IncarnationLost("no answer"), id="unknown, and it did not happen"),
        pytest.param("committed", IncarnationLost("no answer"), id="unknown, and it happened"),
    ],
)
def test_a_commit_that_fails_loses_and_doubles_nothing(app, point, failure):
    left = fail_once(started(app), point, failure)
    send_round(app)
    app.run_until(lambda: not left)
    send_round(app)
    app.settle()
    assert app.counts() == each(3)


def test_a_worker_that_freezes_within_a_commit_is_fenced_and_joins_again(app):
    frozen, other = started(app, 2)

    def freeze(point):
        if point == "offsets sent":
            frozen.faults.at = lambda _point: None
            app.run_until(lambda: len(running(other)) == 4, other)

    frozen.faults.at = freeze
    send_round(app)
    app.run_until(lambda: frozen.worker.counters.handovers.get("lost") == 2)
    send_round(app)
    app.run_until(lambda: len(running(frozen)) == 2)
    app.settle()
    assert app.counts() == each(3)


def test_a_stopped_worker_hands_its_tasks_over_with_no_abort(app):
    leaving, staying = started(app, 2)
    leaving.stop()
    rounds = count(1)
    app.run_until(lambda: send_round(app) or (next(rounds) and not leaving.is_alive))
    app.settle()
    assert app.counts() == each(next(rounds))
    assert (len(running(staying)), leaving.worker.counters.aborts, staying.worker.counters.aborts) == (4, 0, 0)


def test_a_task_whose_disk_fails_after_a_commit_catches_up_from_its_changelog(app, monkeypatch):
    worker = started(app)
    managed = worker.session.tasks.held[1, 0]

    def full(*_):
        raise DiskFullError("the disk is full")

    monkeypatch.setattr(managed.state_manager.stores["n"].backend, "write", full)
    send_round(app)
    app.run_until(lambda: managed.lifecycle.state is State.CORRUPTED)
    send_round(app)
    app.settle()
    assert app.counts() == each(3)


def test_a_reset_under_running_workers_counts_the_input_again_from_nothing(app):
    started(app, 2)
    send_round(app)
    app.settle()
    before = len(app.read())
    app.reset("again")
    app.settle()
    assert dict(app.read(value=int.from_bytes)[before:]) == each(2)


def test_a_record_that_the_broker_refuses_is_found_and_skipped(stepped):
    builder = StreamsBuilder(on_error="skip")
    builder.stream("in", key=str, value=str).to("out")
    app = stepped(builder)
    app.cluster.topics["out"].settings["max.message.bytes"] = "100"
    for value in ("first", "x" * 200, "last"):
        app.send("in", "k", value)
    worker = app.start()
    app.settle()
    assert app.read() == [("k", "first"), ("k", "last")]
    assert worker.session.loop.collector.careful_until is None


def test_async_results_leave_in_order_whichever_call_ends_first(stepped):
    ended = []

    async def note(value):
        ended.append(value)
        return value

    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).map_async(note).to("out", value=str)
    app = stepped(builder, {"commit.interval.ms": 10_000})
    worker = app.start()
    app.settle()
    for value in "123":
        app.send("in", "k", value)
    app.run_until(lambda: len(worker.calls.pending) == 3)
    for call in reversed(worker.calls.pending):
        call.finish()
    app.settle()
    assert (ended, [value for _, value in app.read()]) == (list("321"), list("123"))

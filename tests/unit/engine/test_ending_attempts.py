"""What a real worker does as it rolls a task back, or stops it."""

from datetime import timedelta

import pytest

from tailrace import Processor, StreamsBuilder, stores
from tailrace.engine.restore.state_manager import RETRY_SECONDS
from tailrace.ports import AbortNeeded
from tailrace.spec.status import Reason
from tailrace.state.backend import BackendError, DiskFullError
from tests.harness.stepped import running


def refuse_next_commit(worker, then=lambda: None):
    def at(point):
        if point == "offsets sent":
            worker.faults.at = lambda _point: None
            then()
            raise AbortNeeded("refused")

    worker.faults.at = at


def raising(error):
    def fail(*_):
        raise error

    return fail


def reasons(worker):
    return {problem.reason for problem in worker.worker.status().problems}


def test_a_task_whose_disk_has_failed_shows_that_and_waits_before_it_tries_again(stepped, monkeypatch):
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).group_by_key().count(name="n").to_stream().to("out")
    app = stepped(builder)
    worker = app.start()
    app.settle()
    backend = worker.session.tasks.held[0, 0].state_manager.stores["n"].backend
    monkeypatch.setattr(backend, "write", raising(DiskFullError("the disk is full")))
    app.send("in", "a", "x")
    app.run_until(lambda: not running(worker))
    stopped_at = app.cluster.clock.monotonic()

    app.run_until(lambda: app.cluster.clock.monotonic() > stopped_at + RETRY_SECONDS / 2)
    assert (running(worker), reasons(worker)) == (set(), {Reason.DISK_FULL})

    app.send("in", "a", "x")
    app.settle()
    assert (app.counts(), reasons(worker)) == ({"a": 2}, set())


def test_a_disk_that_fails_during_a_rollback_stops_only_its_task(stepped, monkeypatch):
    closed = []

    class Relay(Processor):
        def process(self, record):
            self.context.forward(record)

        def close(self):
            closed.append(self)

    builder = StreamsBuilder()
    # With a limit, the step counts its waiting rows on the disk each time that it is made.
    held = builder.table("in", key=str, value=str).suppress(timedelta(days=1), max_records=1)
    held.to_stream().process(Relay).to("out", key=str, value=str)
    app = stepped(builder, partitions=2)
    worker = app.start()
    app.send("in", "a", "1", partition=0)
    app.settle()
    closed.clear()

    def break_the_disk():
        for store in worker.session.tasks.held[0, 0].state_manager.stores.values():
            monkeypatch.setattr(store.backend, "scan", raising(BackendError("cannot read")))

    refuse_next_commit(worker, then=break_the_disk)
    app.send("in", "b", "2", partition=0)
    app.run_until(lambda: running(worker) == {"0_1"})
    assert reasons(worker) == {Reason.STATE_UNUSABLE}
    assert len(closed) == len(set(closed)) == 2

    app.send("in", "c", "3", partition=0)
    app.settle()
    assert app.read() == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20], ids=["not folded", "folded"])
def test_what_a_processor_stores_as_it_is_closed_never_reaches_the_changelog(stepped, cache_bytes):
    class Counter(Processor):
        def process(self, record):
            counts = self.context.store("n")
            counts.put(record.key, (counts.get(record.key) or 0) + 1)

        def close(self):
            self.context.store("n").put("too late", 1)

    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).process(Counter, stores=[stores.key_value("n", key=str, value=int)])
    app = stepped(builder, {"statestore.cache.max.bytes": cache_bytes})
    worker = app.start()
    app.settle()
    refuse_next_commit(worker)
    app.send("in", "a", "x")
    app.settle()
    assert worker.worker.counters.aborts == 1
    assert [message.key() for message in app.cluster.topics["app-n-changelog"].history] == [b"a"]

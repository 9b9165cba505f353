"""The machine's clock jumps by an hour. Durations go on as they were, and nothing of the jump is committed."""

from datetime import timedelta

import pytest

from tailrace import Processor, Record, StreamsBuilder, TimeWindows, UnavailableError
from tailrace.engine.steady_clock import PATIENCE_MS, SteadyClock
from tailrace.testing.memory import SimulatedClock
from tests.harness.stepped import running

SECOND, HOUR_MS = timedelta(seconds=1), 3_600_000
EITHER_WAY = pytest.mark.parametrize("jump", [HOUR_MS, -HOUR_MS])


def started(stepped, builder, properties=None, partitions=1):
    app = stepped(builder, properties, partitions)
    worker = app.start()
    app.run_until(lambda: running(worker))
    app.settle()
    return app, worker


def pass_time(app, seconds):
    until = app.cluster.clock.monotonic() + seconds
    app.run_until(lambda: app.cluster.clock.monotonic() >= until)


@pytest.mark.slow
@EITHER_WAY
@pytest.mark.parametrize("source", [{"idle": SECOND}, {"timestamp": "processing"}], ids=["idle", "processing time"])
def test_no_record_is_late_once_the_clock_has_been_put_right(stepped, jump, source):
    builder = StreamsBuilder()
    by_value = builder.stream("in", key=str, value=str, **source).group_by(lambda _key, value: value, key=str)
    totals = by_value.windowed_by(TimeWindows(timedelta(minutes=10))).count(name="counts")
    totals.to_stream().select_key(lambda window, _count: window.key).to("out", key=str)
    app, worker = started(stepped, builder, partitions=2)
    clock = app.cluster.clock
    app.send("in", "a", "all")
    app.settle()
    clock.jump(jump)
    app.send("in", "b", "all", clock.wall_ms() - jump)
    pass_time(app, 4)
    clock.jump(-jump)
    app.send("in", "c", "all")
    app.settle()
    worker.kill(noticed=True)
    app.start()
    app.send("in", "d", "all")
    app.settle()
    assert app.counts() == {"all": 4}


class Alarms(Processor):
    def init(self, context):
        context.schedule(2 * SECOND, lambda now: context.forward(Record("tick", str(now), now)), clock="wall")

    def process(self, record):
        self.context.set_timer(record.key, self.context.wall_time + 3000, clock="wall")

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, str(timestamp), timestamp))


@EITHER_WAY
def test_wall_clock_schedules_and_timers_keep_their_pace(stepped, jump):
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).process(Alarms, name="alarms").to("out", key=str, value=str)
    app, _ = started(stepped, builder)
    began = app.cluster.clock.wall_ms()
    app.send("in", "timer", "")
    app.settle()
    app.cluster.clock.jump(jump)
    pass_time(app, 5)
    assert [key for key, _ in app.read()] == ["tick", "timer", "tick"]
    assert all(0 < int(time) - began < 5000 for _, time in app.read())


def test_a_retry_comes_though_the_clock_was_set_back(stepped):
    calls = []

    def call(value):
        calls.append(value)
        if len(calls) == 1:
            raise UnavailableError("down")
        return value

    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).map_values(call).to("out", value=str)
    app, _ = started(stepped, builder)
    app.send("in", "a", "1")
    app.run_until(lambda: calls)
    app.cluster.clock.jump(-HOUR_MS)
    app.run_until(app.read, seconds=3)


@EITHER_WAY
def test_the_wait_for_an_empty_input_lasts_as_long_as_stated(stepped, jump):
    builder = StreamsBuilder()
    builder.stream(["in", "quiet"], key=str, value=str).to("out")
    app, _ = started(stepped, builder, {"max.task.idle.ms": 2000})
    app.send("in", "a", "1")
    pass_time(app, 0.5)
    app.cluster.clock.jump(jump)
    pass_time(app, 1)
    assert app.read() == []
    app.run_until(app.read, seconds=1)


@EITHER_WAY
def test_a_jump_is_followed_once_it_has_lasted(jump):
    machine = SimulatedClock(10 * HOUR_MS)
    clock = SteadyClock(machine)
    machine.jump(jump)
    assert clock.wall() == (10 * HOUR_MS, 10 * HOUR_MS + max(jump, 0))
    machine.advance(PATIENCE_MS - 1)
    assert clock.wall_ms() == machine.wall_ms() - jump
    machine.advance(1)
    assert clock.wall_ms() == machine.wall_ms()

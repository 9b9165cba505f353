"""Whatever fails, and however, only that is left out, it leaves no trace, and the task gets past it."""

import contextlib
import uuid
from datetime import timedelta

import pytest

from tailrace import JoinWindows, Processor, Record, SessionWindows, StreamsBuilder, TimeWindows, stores
from tailrace.state import MemoryBudget
from tailrace.state.logged import LOG_PIECE
from tests.harness.one_task import run_task

SECOND = timedelta(seconds=1)


@pytest.fixture
def builder():
    return StreamsBuilder(on_error="skip")


def checked(value):
    if value.startswith("bad"):
        raise ValueError(value)
    return value


def joined(builder, stream):
    stream.join(builder.stream("other", value=str), max, window=JoinWindows(SECOND, grace=SECOND)).to("out")


def last_when_closed(stream, windows):
    return stream.group_by_key().windowed_by(windows).reduce(lambda _old, new: new, emit="close").to_stream()


def closed(windows):
    return lambda _, stream: last_when_closed(stream, windows).foreach(lambda *_: None)


class Forgiving(Processor):
    def process(self, record):
        with contextlib.suppress(Exception):
            self.context.forward(record)


@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize(
    "build",
    [joined, closed(TimeWindows(SECOND, grace=SECOND)), closed(SessionWindows(SECOND, grace=SECOND))],
    ids=["a join's changelog", "a window that closes", "a session that closes"],
)
def test_a_held_back_write_that_is_refused_costs_its_own_record_and_no_later_one(tmp_path, build, forgiving):
    blamed = set()
    builder = StreamsBuilder(on_error=lambda failure: blamed.add(failure.offset) or "skip")
    stream = builder.stream("in", value=str)
    build(builder, stream.process_values(Forgiving) if forgiving else stream)
    records = [(str(number), "x" * (2000 if number == 10 else 1), 10 * number) for number in range(2 * LOG_PIECE)]
    run_task(builder, records, tmp_path)
    assert blamed == {10}


def test_a_processor_that_catches_a_failed_window_loses_none_that_closed_with_it(tmp_path, builder):
    stream = builder.stream("in", value=str).process_values(Forgiving)
    last_when_closed(stream, TimeWindows(SECOND, grace=timedelta(0))).map_values(checked).to("out", value=str)
    records = [("a", "bad", 1), ("b", "two", 2), ("c", "three", 3), ("d", "later", 5000)]
    assert run_task(builder, records, tmp_path) == ["two", "three"]


def test_a_processor_that_catches_an_aggregators_error_keeps_no_half_changed_total(tmp_path, builder):
    def add(_key, value, total):
        total.append(value)
        checked(value)
        return total

    totals = builder.stream("in", value=str).process_values(Forgiving).group_by_key().aggregate(list, add)
    totals.to_stream().map_values("".join).to("out", value=str)
    assert run_task(builder, [("a", "x", 1), ("a", "bad", 2), ("a", "y", 3)], tmp_path) == ["x", "xy"]


@pytest.mark.parametrize("batch", [1, 100])
def test_a_failed_window_that_differs_on_each_replay_is_got_past(tmp_path, builder, batch):
    stamped = builder.stream("in", value=str).map_values(lambda value: f"{value}:{uuid.uuid4()}", value=str)
    results = last_when_closed(stamped, TimeWindows(SECOND, grace=timedelta(0)))
    results.map_values(lambda value: checked(value).partition(":")[0]).to("out", value=str)
    assert run_task(builder, [("a", "bad", 1), ("b", "good", 2), ("c", "", 5000)], tmp_path, batch=batch) == ["good"]


@pytest.mark.parametrize("batch", [1, 100])
def test_so_is_a_failed_timer_that_was_set_by_the_wall_clock(tmp_path, builder, batch):
    class AtOnce(Processor):
        def process(self, record):
            self.context.set_timer(record.key, self.context.wall_time, clock="wall")

        def on_timer(self, key, timestamp):
            self.context.forward(Record(key, checked(key), timestamp))

    builder.stream("in", value=str).process(AtOnce).to("out", value=str)
    assert run_task(builder, [("bad", "", 1), ("good", "", 2)], tmp_path, batch=batch) == ["good"]


def test_timers_that_fail_together_while_records_flow_are_each_judged_once(tmp_path):
    judged = []

    class Alarms(Processor):
        def process(self, record):
            for number in range(5 if record.key == "set" else 0):
                self.context.set_timer(f"bad{number}", self.context.wall_time + 1, clock="wall")

        def on_timer(self, key, _timestamp):
            checked(key)

    builder = StreamsBuilder(on_error=lambda failure: judged.append(str(failure.error)) or "skip")
    builder.stream("in", value=str).process(Alarms)
    run_task(builder, [("set", "", 1), *[("other", "", 2)] * 50], tmp_path, batch=1)
    assert judged == [f"bad{number}" for number in range(5)]


def test_a_skipped_record_that_had_to_wait_for_a_commit_does_not_leave_its_time_behind(tmp_path, builder):
    class Timeouts(Processor):
        def process(self, record):
            self.context.set_timer(checked(record.key), record.timestamp + 100)

        def on_timer(self, key, timestamp):
            self.context.forward(Record(key, key, timestamp))

    builder.stream("in", value=str).process(Timeouts).to("out", value=str)
    records = [("a", "", 1), ("b", "", 2), ("bad", "", 10**9), ("later", "", 3)]
    assert "later" not in run_task(builder, records, tmp_path, budget=MemoryBudget(uncommitted_bytes=1))


def test_one_exception_object_raised_in_two_steps_is_judged_by_the_second(tmp_path, builder):
    error = ValueError()

    def refusing(word):
        def check(value):
            if value == word:
                raise error
            return value

        return check

    stream = builder.stream("in", value=str).map_values(refusing("early"))
    stream.to("out", value=str)
    stream.map_values(refusing("late")).to("other", value=str)
    assert run_task(builder, [("a", "early", 1), ("b", "late", 2), ("c", "good", 3)], tmp_path) == ["good"]


def test_a_failed_schedule_is_not_taken_for_one_that_another_record_made(tmp_path, builder):
    class Later(Processor):
        def process(self, record):
            def fire(_now):
                schedule.cancel()
                self.context.forward(record.replace(value=checked(record.value)))

            schedule = self.context.schedule(timedelta(milliseconds=5), fire, clock="wall")

    builder.stream("in", value=str).process_values(Later).to("out", value=str)
    assert run_task(builder, [("a", "bad", 1), ("b", "good", 2)], tmp_path, batch=1) == ["good"]


def test_a_put_that_an_lru_store_refuses_evicts_nothing(tmp_path, builder):
    class Keeping(Processor):
        def process(self, record):
            recent = self.context.store("recent")
            with contextlib.suppress(Exception):
                recent.put(record.key, record.value)
            self.context.forward(record.replace(value="".join(key for key, _ in recent.all())))

    builder.stream("in", value=str).process_values(Keeping, stores=[stores.lru("recent", 2)]).to("out", value=str)
    records = [("a", "", 1), ("b", "", 2), ("c", "x" * 2_000_000, 3), ("d", "", 4)]
    assert run_task(builder, records, tmp_path) == ["a", "ab", "ab", "bd"]

"""Drops are counted by step and reason, and a step that drops many as late is a warning."""

from datetime import timedelta

import pytest

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tailrace.engine.late_records import LateRecordWatch
from tailrace.processors.drops import StepDrops
from tailrace.spec import status

SECOND = timedelta(seconds=1)


def count_in(shape):
    return lambda builder, stream: stream.group_by_key().windowed_by(shape(SECOND)).count(name="timed")


STEPS = {
    "time windows": (count_in(TimeWindows), "timed", "grace"),
    "sliding windows": (count_in(SlidingWindows), "timed", "grace"),
    "sessions": (count_in(SessionWindows), "timed", "grace"),
    "a join": (lambda b, s: s.join(b.stream("other"), max, JoinWindows(SECOND), name="j"), "j-this-join", "grace"),
    "a versioned table": (lambda b, s: s.to_table(name="timed", versioned=10 * SECOND), "timed", "versioned"),
}


def warnings(worker):
    return [problem for problem in worker.worker.status().problems if problem.reason == "LateRecords"]


@pytest.mark.parametrize(("define", "step", "option"), STEPS.values(), ids=STEPS)
def test_the_warning_says_how_late_they_were_and_what_would_have_kept_them(stepped, caplog, define, step, option):
    builder = StreamsBuilder()
    define(builder, builder.stream("in").filter(lambda _key, value: value > 0))
    app = stepped(builder)
    for value, time in [(0, 100_000)] * 500 + [(1, 100_000)] * 7 + [(1, 82_000), (1, 82_000), (1, 55_000)]:
        app.send("in", "a", value, time)
    worker = app.start()

    (warning,) = app.run_until(lambda: warnings(worker))

    assert warning.message == (
        f"Step {step} drops more than 1% of its records as late, and {option}=timedelta(minutes=1) would have kept "
        "them. (3 of 10 in the last 15 minutes. They were at most 45 s late, and half of them at most 20 s.)"
    )
    assert (warning.severity, worker.worker.status().state) == ("warning", "running")
    app.send("in", "a", 1, 82_000)
    app.run_until(lambda: "4 of 11" in warnings(worker)[0].message)
    assert [record.message for record in caplog.records if "as late" in record.message] == [warning.message]


MINUTE = 60 * SECOND
PARTLY = {
    "hopping": lambda _, s: s.group_by_key().windowed_by(TimeWindows(5 * MINUTE, MINUTE)).count(),
    "sliding": lambda _, s: s.group_by_key().windowed_by(SlidingWindows(5 * MINUTE)).count(),
    "left join": lambda b, s: s.left_join(b.stream("other"), lambda a, _: a, JoinWindows(SECOND)).to("out"),
}


@pytest.mark.parametrize("define", PARTLY.values(), ids=PARTLY)
def test_a_record_that_is_missing_from_only_some_results_is_counted_too(stepped, define):
    builder = StreamsBuilder()
    define(builder, builder.stream("in"))
    app = stepped(builder)
    if "other" in app.cluster.topics:
        app.send("other", "b", 1, 1_000_000)
    for time in (1_000_000, 995_000, 910_000, 910_000):
        app.send("in", "a", 1, time)
    worker = app.start()

    (warning,) = app.run_until(lambda: warnings(worker))

    assert "grace=timedelta(minutes=2) would have kept them. (2 of 4 " in warning.message
    assert worker.worker.status().counters.dropped == {"partly_late": 2}


def test_drops_are_counted_once_over_all_partitions_whatever_is_aborted(stepped):
    builder = StreamsBuilder(on_error="skip")
    stream = builder.stream("in")
    stream.group_by_key().windowed_by(TimeWindows(SECOND)).count(name="seconds")
    stream.group_by_key().count(name="totals")
    stream.map_values(lambda value: 1 / value, name="inverse").to("out")
    app = stepped(builder, partitions=2)
    for partition in range(2):
        for key, value, time in [("a", 1, 90_000), ("a", 1, 1000), (None, 1, 90_000), ("a", 0, 2000), ("a", 1, 3000)]:
            app.send("in", key and f"{key}{partition}", value, time, partition=partition)
    worker = app.start()
    app.settle()

    counters = worker.worker.counters
    assert counters.aborts >= 2
    assert {step: drops.by_reason for step, drops in counters.drops.items()} == {
        "seconds": {"late": 4, "null_key": 2},
        "totals": {"null_key": 2},
        "inverse": {"skipped": 2},
    }
    seconds = counters.drops["seconds"]
    assert (seconds.timed_records, sum(seconds.lateness.counts), seconds.lateness.most) == (6, 4, 89)
    served = status.decode(status.encode(status.PodStatus(workers=[status.WorkerStatus(id="w", counters=counters)])))
    assert served.workers[0].counters.drops == counters.drops


class Watched:
    def __init__(self):
        self._counters, self._now = status.Counters(), 0
        self._watch = LateRecordWatch(self._counters.drops, self._now)

    def minute(self, records, *late_ms):
        drops = StepDrops()
        drops.records = records
        for each in late_ms:
            drops.add_late(each)
        self._counters.add_drops("step", drops.take())
        self._now += 60
        return [problem.message for problem in self._watch.problems(self._now)]


def test_one_percent_is_tolerated_and_no_more():
    assert not Watched().minute(100, 5)
    assert Watched().minute(99, 5)


def test_a_long_good_past_hides_no_trouble_and_trouble_that_is_over_is_forgotten():
    watched = Watched()
    watched.minute(1_000_000, 86_400_000)
    assert not any(watched.minute(0) for _ in range(15))

    assert "timedelta(seconds=15) would have kept them. (2 of 100 " in watched.minute(100, 12_000, 12_000)[0]
    assert [bool(watched.minute(0)) for _ in range(17)] == [True] * 15 + [False] * 2


@pytest.mark.parametrize(
    ("late_ms", "grace", "words"),
    [
        (1, "milliseconds=10", "1 ms"),
        (10_001, "seconds=15", "10.1 s"),
        (3_600_000, "hours=1", "1 h"),
        (400 * 86_400_000 + 1, "days=401", "400.1 d"),
    ],
)
def test_the_grace_is_rounded_up(late_ms, grace, words):
    (message,) = Watched().minute(1, late_ms)
    assert f"timedelta({grace})" in message
    assert f"at most {words} late." in message
